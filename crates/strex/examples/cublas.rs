//! A matrix product by cuBLAS, on strex's buffers and between two strex streams.
//!
//! `cargo run --example cublas --features cudarc`. Without an NVIDIA card or cuBLAS it says so, and
//! exits with 77.

use std::error::Error;
use std::process::ExitCode;

use cudarc::cublas::sys::{self, cublasOperation_t::CUBLAS_OP_N};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use strex::cudarc::Bridge;

const M: usize = 48;
const K: usize = 64;
const N: usize = 32;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let device = strex::open(0)?;
    if device.platform_name() != "cuda" {
        eprintln!("not run: cuBLAS needs an NVIDIA card, and strex found {device}");
        return Ok(ExitCode::from(77));
    }
    // cudarc panics at the first call into a library that is missing.
    // SAFETY: this loads NVIDIA's library, whose initialisers are trusted.
    if !unsafe { sys::is_culib_present() } {
        eprintln!(
            "not run: libcublas.so is not on the library path; it comes with the CUDA toolkit"
        );
        return Ok(ExitCode::from(77));
    }

    let (copy, compute) = (device.new_stream()?, device.stream());
    // SAFETY: `blas` holds the only clone of cudarc's stream, and is dropped before the bridge.
    let bridge = unsafe { Bridge::new(&compute) }?;
    let blas = CudaBlas::new(bridge.cuda_stream().clone())?;

    // The matrices are column-major. Small whole numbers make the product exact.
    let matrix = |len| (0..len).map(|i| (i % 7) as f32 - 3.0).collect::<Vec<_>>();
    let (left, right) = (matrix(M * K), matrix(K * N));
    let (a, b) = (copy.upload(&left)?, copy.upload(&right)?);
    let mut c = compute.alloc::<f32>(M * N)?;
    let (m, n, k) = (M as i32, N as i32, K as i32);
    let (transa, transb, alpha, beta) = (CUBLAS_OP_N, CUBLAS_OP_N, 1.0f32, 0.0);
    let shape = GemmConfig { transa, transb, m, n, k, alpha, lda: m, ldb: k, beta, ldc: m };

    // The product waits for the uploads, and the download for the product.
    // SAFETY: the three buffers have the sizes that `shape` states.
    bridge.scope((&a, &b, &mut c), |_, (a, b, mut c)| unsafe {
        blas.gemm(shape, &a, &b, &mut c)
    })??;
    drop((a, b));
    let product = copy.download(&c)?;

    let element = |at: usize| (0..K).map(|i| left[i * M + at % M] * right[at / M * K + i]).sum();
    if product != (0..M * N).map(element).collect::<Vec<f32>>() {
        return Err("the product differs from the host's".into());
    }
    println!("cuBLAS multiplied {M}x{K} by {K}x{N} on {device}");
    Ok(ExitCode::SUCCESS)
}
