//! The few calls and constants of cuBLAS and rocBLAS that a product needs.
//!
//! `tests/libraries.rs` checks each against the vendor's header. Enums are plain integers, so that a
//! status from a newer library is never an invalid value.

use std::ffi::{c_int, c_void};

use strex_platform::StreamHandle;

/// A `cublasHandle_t` or a `rocblas_handle`.
pub(crate) type Handle = usize;

/// cuBLAS 13 needs a CUDA 13 driver, and cuBLAS 12 runs on both.
pub(crate) const CUBLAS_FILES: &[&str] = &["libcublas.so.12", "libcublas.so.13"];

/// Those of ROCm 7 and 6, and the name that a development package has.
pub(crate) const ROCBLAS_FILES: &[&str] = &["librocblas.so.5", "librocblas.so.4", "librocblas.so"];

strex_driver::symbols! {
    pub(crate) struct Cublas {
        fn cublasCreate_v2(handle: *mut Handle);
        fn cublasSetMathMode(handle: Handle, mode: c_int);
        fn cublasSetStream_v2(handle: Handle, stream: StreamHandle);
        fn cublasSetWorkspace_v2(handle: Handle, workspace: *mut c_void, bytes: usize);
        fn cublasGemmStridedBatchedEx(
            handle: Handle, transpose_a: c_int, transpose_b: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const c_void,
            a: *const c_void, a_type: c_int, a_leading: c_int, a_stride: i64,
            b: *const c_void, b_type: c_int, b_leading: c_int, b_stride: i64,
            beta: *const c_void,
            c: *mut c_void, c_type: c_int, c_leading: c_int, c_stride: i64,
            batch: c_int, sum_type: c_int, algorithm: c_int
        );
    }

    pub(crate) struct Rocblas {
        fn rocblas_create_handle(handle: *mut Handle);
        fn rocblas_set_stream(handle: Handle, stream: StreamHandle);
        fn rocblas_set_workspace(handle: Handle, workspace: *mut c_void, bytes: usize);
        fn rocblas_gemm_strided_batched_ex(
            handle: Handle, transpose_a: c_int, transpose_b: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const c_void,
            a: *const c_void, a_type: c_int, a_leading: c_int, a_stride: i64,
            b: *const c_void, b_type: c_int, b_leading: c_int, b_stride: i64,
            beta: *const c_void,
            c: *const c_void, c_type: c_int, c_leading: c_int, c_stride: i64,
            d: *mut c_void, d_type: c_int, d_leading: c_int, d_stride: i64,
            batch: c_int, sum_type: c_int, algorithm: c_int, solution: c_int, flags: u32
        );
    }
}

strex_driver::constants! {
    pub(crate) const CUBLAS_CONSTANTS;
    CUBLAS_OP_N: c_int = 0;
    CUBLAS_OP_T: c_int = 1;
    CUDA_R_32F: c_int = 0;
    CUDA_R_64F: c_int = 1;
    CUDA_R_16F: c_int = 2;
    CUDA_R_16BF: c_int = 14;
    CUBLAS_COMPUTE_32F: c_int = 68;
    CUBLAS_COMPUTE_64F: c_int = 70;
    CUBLAS_COMPUTE_32F_FAST_TF32: c_int = 77;
    CUBLAS_GEMM_DEFAULT: c_int = -1;
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION: c_int = 16;
    CUBLAS_STATUS_NOT_INITIALIZED: c_int = 1;
    CUBLAS_STATUS_ALLOC_FAILED: c_int = 3;
    CUBLAS_STATUS_ARCH_MISMATCH: c_int = 8;
    CUBLAS_STATUS_EXECUTION_FAILED: c_int = 13;
    CUBLAS_STATUS_NOT_SUPPORTED: c_int = 15;
}

strex_driver::constants! {
    pub(crate) const ROCBLAS_CONSTANTS;
    rocblas_operation_none: c_int = 111;
    rocblas_operation_transpose: c_int = 112;
    rocblas_datatype_f16_r: c_int = 150;
    rocblas_datatype_f32_r: c_int = 151;
    rocblas_datatype_f64_r: c_int = 152;
    rocblas_datatype_bf16_r: c_int = 168;
    rocblas_gemm_algo_standard: c_int = 0;
    rocblas_gemm_flags_none: u32 = 0;
    rocblas_status_not_implemented: c_int = 2;
    rocblas_status_memory_error: c_int = 5;
    rocblas_status_perf_degraded: c_int = 7;
}
