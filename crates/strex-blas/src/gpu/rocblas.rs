//! AMD's rocBLAS.

use std::ffi::c_int;

use strex_device::{Device, ErrorKind, Result, StreamHandle};
use strex_driver::{Failure, Library, Outcome, installed};

use super::sys::{self, Handle, Rocblas};
use super::{Calls, Matrix, Place, Product};
use crate::element::Type;

pub(super) const REMEDY: &str =
    "install ROCm's `rocblas` package, and set ROCM_PATH if ROCm is not in /opt/rocm";

pub(super) fn load() -> Result<Box<dyn Calls>> {
    // SAFETY: a library of these names is rocBLAS, whose signatures `sys` declares.
    unsafe {
        let library = Library::find(sys::ROCBLAS_FILES, &installed::rocm_libraries())?;
        Ok(Box::new(Rocblas::load(&library)?))
    }
}

fn data_type(of: Type) -> c_int {
    match of {
        Type::F16 => sys::rocblas_datatype_f16_r,
        Type::Bf16 => sys::rocblas_datatype_bf16_r,
        Type::F32 => sys::rocblas_datatype_f32_r,
        Type::F64 => sys::rocblas_datatype_f64_r,
    }
}

fn operation(matrix: Matrix) -> c_int {
    if matrix.is_transposed {
        sys::rocblas_operation_transpose
    } else {
        sys::rocblas_operation_none
    }
}

impl Calls for Rocblas {
    fn workspace_bytes(&self, _: &Device) -> usize {
        32 << 20
    }

    unsafe fn create(&self) -> Outcome<Handle> {
        let mut handle = 0;
        // SAFETY: the card is current, and the pointer is to a local.
        unsafe { self.rocblas_create_handle(&mut handle) }.map(|()| handle)
    }

    /// This frees the workspace that rocBLAS made for itself, which a capture would not survive.
    unsafe fn prepare(&self, handle: Handle, place: Place) -> Outcome {
        // SAFETY: the caller has the handle to itself, and every product declares the workspace.
        unsafe { self.rocblas_set_workspace(handle, place.workspace, place.workspace_bytes) }
    }

    #[rustfmt::skip]
    unsafe fn gemm(&self, handle: Handle, place: Place, product: &Product) -> Outcome {
        let &Product { m, n, k, batch, a, b, c, alpha, beta, types, .. } = product;
        let (input, output) = (data_type(types.input), data_type(types.output));
        let sums = data_type(if types.input == Type::F64 { Type::F64 } else { Type::F32 });
        // SAFETY: the caller vouches for the handle, the memory and the stream.
        let (queued, reset) = unsafe {
            self.rocblas_set_stream(handle, place.stream)?;
            let queued = self.rocblas_gemm_strided_batched_ex(
                handle, operation(a), operation(b), m, n, k, alpha,
                a.first, input, a.leading, a.stride,
                b.first, input, b.leading, b.stride, beta,
                c.first, output, c.leading, c.stride,
                c.first, output, c.leading, c.stride,
                batch, sums, sys::rocblas_gemm_algo_standard, 0, sys::rocblas_gemm_flags_none,
            );
            // rocBLAS may look at its old stream when it gets a new one, and this one may be gone by then.
            (queued, self.rocblas_set_stream(handle, StreamHandle(0)))
        };
        match queued {
            // The product is queued, with a slower kernel than a larger workspace would allow.
            Ok(()) | Err(Failure { status: sys::rocblas_status_perf_degraded, .. }) => reset,
            failure => failure,
        }
    }

    fn diagnose(&self, status: c_int) -> (ErrorKind, &'static str) {
        match status {
            sys::rocblas_status_not_implemented => {
                (ErrorKind::Unsupported, "rocBLAS has no such product for this card")
            }
            sys::rocblas_status_memory_error => (
                ErrorKind::OutOfMemory,
                "rocBLAS needs memory of its own; leave it some with `memory_reserve`",
            ),
            _ => (ErrorKind::Driver, ""),
        }
    }
}
