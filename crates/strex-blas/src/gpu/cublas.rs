//! NVIDIA's cuBLAS.

use std::ffi::c_int;

use strex_device::{Device, ErrorKind, Result};
use strex_driver::{Library, Outcome, installed};

use super::sys::{self, Cublas, Handle};
use super::{Calls, Matrix, Place, Product};
use crate::element::Type;

pub(super) const REMEDY: &str = "install cuBLAS 12 or 13, from the CUDA toolkit or with `pip install \
     nvidia-cublas-cu12`, and put its folder on LD_LIBRARY_PATH or set CUDA_HOME";

pub(super) fn load() -> Result<Box<dyn Calls>> {
    // SAFETY: a library of these names is cuBLAS, whose signatures `sys` declares.
    unsafe {
        let library = Library::find(sys::CUBLAS_FILES, &installed::cuda_libraries())?;
        Ok(Box::new(Cublas::load(&library)?))
    }
}

fn data_type(of: Type) -> c_int {
    match of {
        Type::F16 => sys::CUDA_R_16F,
        Type::Bf16 => sys::CUDA_R_16BF,
        Type::F32 => sys::CUDA_R_32F,
        Type::F64 => sys::CUDA_R_64F,
    }
}

fn operation(matrix: Matrix) -> c_int {
    if matrix.is_transposed { sys::CUBLAS_OP_T } else { sys::CUBLAS_OP_N }
}

impl Calls for Cublas {
    /// The sizes that NVIDIA recommends: more from Hopper on.
    fn workspace_bytes(&self, device: &Device) -> usize {
        let architecture = device.info().description.architecture();
        if architecture.is_cuda_at_least(9, 0) { 32 << 20 } else { 4 << 20 }
    }

    unsafe fn create(&self) -> Outcome<Handle> {
        let mut handle = 0;
        // SAFETY: the card is current, and the pointer is to a local.
        unsafe { self.cublasCreate_v2(&mut handle) }.map(|()| handle)
    }

    /// Makes cuBLAS sum in full precision. By default, it may add up the parts of a long sum in the
    /// output's 16 bits.
    unsafe fn prepare(&self, handle: Handle, _: Place) -> Outcome {
        let mode = sys::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the caller has the handle to itself.
        unsafe { self.cublasSetMathMode(handle, mode) }
    }

    #[rustfmt::skip]
    unsafe fn gemm(&self, handle: Handle, place: Place, product: &Product) -> Outcome {
        let &Product { m, n, k, batch, a, b, c, alpha, beta, types, allows_tf32 } = product;
        let (input, output) = (data_type(types.input), data_type(types.output));
        let sums = match types.input {
            Type::F64 => sys::CUBLAS_COMPUTE_64F,
            Type::F32 if allows_tf32 => sys::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => sys::CUBLAS_COMPUTE_32F,
        };
        // SAFETY: the caller vouches for the handle, the memory and the stream.
        unsafe {
            // Setting the stream forgets the workspace, so the order matters.
            self.cublasSetStream_v2(handle, place.stream)?;
            self.cublasSetWorkspace_v2(handle, place.workspace, place.workspace_bytes)?;
            self.cublasGemmStridedBatchedEx(
                handle, operation(a), operation(b), m, n, k, alpha,
                a.first, input, a.leading, a.stride,
                b.first, input, b.leading, b.stride, beta,
                c.first, output, c.leading, c.stride,
                batch, sums, sys::CUBLAS_GEMM_DEFAULT,
            )
        }
    }

    fn diagnose(&self, status: c_int) -> (ErrorKind, &'static str) {
        match status {
            sys::CUBLAS_STATUS_NOT_INITIALIZED => (
                ErrorKind::BrokenDriver,
                "cuBLAS could not start; it may be newer than the driver, or short of memory",
            ),
            sys::CUBLAS_STATUS_ALLOC_FAILED => (
                ErrorKind::OutOfMemory,
                "cuBLAS needs memory of its own; leave it some with `memory_reserve`",
            ),
            sys::CUBLAS_STATUS_ARCH_MISMATCH | sys::CUBLAS_STATUS_NOT_SUPPORTED => {
                (ErrorKind::Unsupported, "cuBLAS has no such product for this card")
            }
            sys::CUBLAS_STATUS_EXECUTION_FAILED => (ErrorKind::Driver, "its kernel did not launch"),
            _ => (ErrorKind::Driver, ""),
        }
    }
}
