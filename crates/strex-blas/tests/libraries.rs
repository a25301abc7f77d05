//! The declarations against the vendors' headers and libraries. `ci/libraries.sh` runs these.

#[allow(dead_code)]
#[path = "../../strex-driver/tests/vendor/support.rs"]
mod support;
#[allow(dead_code)]
#[path = "../src/gpu/sys.rs"]
mod sys;

use strex_driver::Declaration;
use support::{assert_listed, check_declarations, empty_headers, exports, values, vendor};
use sys::{Cublas, Rocblas};

/// Both headers are read as C. As C++ one overloads a function, and the other needs HIP's compiler.
const AS_C: &str = "#include <math.h>\n#include <stdbool.h>\n#undef __cplusplus";

fn check_cublas(version: &str, cuda: &str, calls: &[Declaration]) -> Result<(), String> {
    let empty = empty_headers(&["driver_types.h", "cuComplex.h", "cuda_fp16.h", "cuda_bf16.h"]);
    let header = format!(
        "{AS_C}
        #define __host__
        #define __device__
        struct __half; struct cuComplex; struct cuDoubleComplex; typedef struct Stream* cudaStream_t;
        #include <cublas_v2.h>
        using Handle = cublasHandle_t; using StreamHandle = cudaStream_t;"
    );
    let cublas = vendor(&format!("cublas-{version}/targets/x86_64-linux/include"));
    let folders = [empty.path(), &cublas, &vendor(cuda)];
    check_declarations(&header, &folders, calls, &values(sys::CUBLAS_CONSTANTS))
}

const CUDA: [(&str, &str); 2] =
    [("12", "nvrtc-12/nvidia/cuda_runtime/include"), ("13", "nvrtc-13/nvidia/cu13/include")];

#[test]
#[ignore = "needs NVIDIA's software"]
fn every_call_and_constant_matches_cublas_12_and_13() {
    for (version, cuda) in CUDA {
        check_cublas(version, cuda, &Cublas::declarations()).unwrap_or_else(|log| panic!("{log}"));
        let stub = format!("cublas-{version}/targets/x86_64-linux/lib/stubs/libcublas.so");
        assert_listed(&exports(&vendor(&stub)), &Cublas::declarations());
    }
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn a_wrong_signature_is_noticed() {
    let parameters = &["Handle", "*mut c_void", "c_int"];
    let wrong = Declaration { name: "cublasSetWorkspace_v2", parameters };
    let log = check_cublas(CUDA[0].0, CUDA[0].1, &[wrong]).unwrap_err();
    assert!(log.contains("static assertion failed: cublasSetWorkspace_v2"), "{log}");
}

#[test]
#[ignore = "needs AMD's software"]
fn every_call_and_constant_matches_rocblas() {
    let header = format!(
        "{AS_C}
        #include <rocblas/rocblas.h>
        using Handle = rocblas_handle; using StreamHandle = hipStream_t;"
    );
    let (calls, constants) = (Rocblas::declarations(), values(sys::ROCBLAS_CONSTANTS));
    check_declarations(&header, &[&vendor("rocm-libraries/usr/include")], &calls, &constants)
        .unwrap_or_else(|log| panic!("{log}"));
    assert_listed(&std::fs::read_to_string(vendor("rocm-libraries/symbols")).unwrap(), &calls);
}
