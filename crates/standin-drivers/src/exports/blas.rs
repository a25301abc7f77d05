//! `libcublas`, after `cublas_api.h` of CUDA 12, and `librocblas`, after `rocblas.h`.

use std::ffi::{c_int, c_void};

use super::{Out, enqueue};
use crate::Vendor::{self, Amd, Nvidia};
use crate::model::blas::{BF16, F16, F32, F64, Matrix, TF32};
use crate::model::lock;
use crate::status::{Fault, Result};

fn unknown_value(what: &str, value: c_int) -> Fault {
    Fault::Violation(format!("the stand-in does not know the {what} {value}"))
}

fn element(vendor: Vendor, code: c_int) -> Result<u64> {
    match (vendor, code) {
        (Nvidia, 2) | (Amd, 150) => Ok(F16),
        (Nvidia, 14) | (Amd, 168) => Ok(BF16),
        (Nvidia, 0) | (Amd, 151) => Ok(F32),
        (Nvidia, 1) | (Amd, 152) => Ok(F64),
        _ => Err(unknown_value("data type", code)),
    }
}

/// A matrix from its operation, if it has one, and its address, type, leading dimension and stride.
fn matrix(
    vendor: Vendor,
    operation: Option<c_int>,
    (address, code, leading, stride): (u64, c_int, c_int, i64),
) -> Result<Matrix> {
    let is_transposed = match (vendor, operation) {
        (_, None) | (Nvidia, Some(0)) | (Amd, Some(111)) => 0,
        (Nvidia, Some(1)) | (Amd, Some(112)) => 1,
        (_, Some(other)) => return Err(unknown_value("operation", other)),
    };
    let element = element(vendor, code)?;
    Ok(Matrix { address, element, is_transposed, leading: leading.into(), stride })
}

exports! {
    Some(Nvidia);

    fn cublasCreate_v2(handle: Out<usize>) { handle.set(lock(Nvidia)?.create_blas()?) }
    fn cublasSetMathMode(handle: usize, mode: c_int) {
        rule!(mode & !16 == 0, "the math mode {mode} would change the precision of every product");
        lock(Nvidia)?.check_blas(handle)
    }
    fn cublasSetStream_v2(handle: usize, stream: usize) {
        lock(Nvidia)?.set_blas_stream(handle, stream)
    }
    fn cublasSetWorkspace_v2(handle: usize, address: u64, bytes: u64) {
        lock(Nvidia)?.set_blas_workspace(handle, address, bytes)
    }
    fn cublasGemmStridedBatchedEx(
        handle: usize, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha: *const c_void,
        a: u64, a_type: c_int, lda: c_int, stride_a: i64,
        b: u64, b_type: c_int, ldb: c_int, stride_b: i64,
        beta: *const c_void,
        c: u64, c_type: c_int, ldc: c_int, stride_c: i64,
        count: c_int, compute_type: c_int, algorithm: c_int
    ) {
        rule!(algorithm == -1, "the stand-in has only the default algorithm");
        let sums = match compute_type {
            68 => F32,
            70 => F64,
            77 => TF32,
            other => return Err(unknown_value("compute type", other)),
        };
        let matrices = [
            matrix(Nvidia, Some(transa), (a, a_type, lda, stride_a))?,
            matrix(Nvidia, Some(transb), (b, b_type, ldb, stride_b))?,
            matrix(Nvidia, None, (c, c_type, ldc, stride_c))?,
        ];
        // SAFETY: the caller gives scalars of the compute type.
        enqueue(Nvidia, |driver| unsafe {
            driver.gemm(handle, [m, n, k, count], matrices, (sums, [alpha, beta]))
        })
    }
}

exports! {
    Some(Amd);

    fn rocblas_create_handle(handle: Out<usize>) { handle.set(lock(Amd)?.create_blas()?) }
    fn rocblas_set_stream(handle: usize, stream: usize) {
        lock(Amd)?.set_blas_stream(handle, stream)
    }
    fn rocblas_set_workspace(handle: usize, address: u64, bytes: u64) {
        lock(Amd)?.set_blas_workspace(handle, address, bytes)
    }
    fn rocblas_gemm_strided_batched_ex(
        handle: usize, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha: *const c_void,
        a: u64, a_type: c_int, lda: c_int, stride_a: i64,
        b: u64, b_type: c_int, ldb: c_int, stride_b: i64,
        beta: *const c_void,
        c: u64, c_type: c_int, ldc: c_int, stride_c: i64,
        d: u64, d_type: c_int, ldd: c_int, stride_d: i64,
        count: c_int, compute_type: c_int, algorithm: c_int, solution: c_int, flags: u32
    ) {
        rule!((algorithm, solution, flags) == (0, 0, 0), "the stand-in has only the default algorithm");
        let output = (d, d_type, ldd, stride_d);
        rule!((c, c_type, ldc, stride_c) == output, "the stand-in needs c and d to be the same");
        let matrices = [
            matrix(Amd, Some(transa), (a, a_type, lda, stride_a))?,
            matrix(Amd, Some(transb), (b, b_type, ldb, stride_b))?,
            matrix(Amd, None, output)?,
        ];
        let sums = element(Amd, compute_type)?;
        // SAFETY: the caller gives scalars of the compute type.
        enqueue(Amd, |driver| unsafe {
            driver.gemm(handle, [m, n, k, count], matrices, (sums, [alpha, beta]))
        })
    }
}
