//! The CUDA and ROCm backends over the stand-in drivers. Every test runs in a child process, once for
//! each vendor.
//!
//! Some run the `strex` command, which a test of the whole workspace builds. Before a test of this
//! package alone, run `cargo build -p strex-cli`.

#![cfg(target_os = "linux")]

/// Makes the tests `cuda::NAME` and `rocm::NAME` from each function of a [`Case`].
macro_rules! for_each_vendor {
    ($($test:ident,)*) => {
        for_each_vendor!(cuda, Cuda: $($test)*);
        for_each_vendor!(rocm, Rocm: $($test)*);
    };
    ($module:ident, $vendor:ident: $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                let path = concat!(module_path!(), "::", stringify!($test));
                super::$test(crate::Case::new(standin_kit::Vendor::$vendor, path));
            }
        )*}
    };
}

mod blas;
mod caps;
mod case;
mod collectives;
mod contexts;
mod executor;
mod exit;
mod failures;
mod loading;
mod profiles;
mod programs;
mod quirks;
mod raw;
mod rules;

use case::Case;

const SAXPY: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, size_t n) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void fault() { __builtin_trap(); }"#;

/// Uploads on one stream, computes on another, and checks the result.
fn saxpy(device: &strex::Device) {
    let kernel = device.compile(SAXPY).unwrap().kernel("saxpy").unwrap();
    let (copy, compute) = (device.new_stream().unwrap(), device.stream());
    let x = copy.upload(&[1.0f32, 2.0, 3.0]).unwrap();
    let mut y = copy.upload(&[10.0f32, 20.0, 30.0]).unwrap();
    let arguments = (2.0f32, &x, &mut y, x.len());
    // SAFETY: the arguments match the kernel, which stays within three elements.
    unsafe { compute.launch(&kernel, strex::Grid::linear(3), arguments) }.unwrap();
    assert_eq!(compute.download(&y).unwrap(), [12.0, 24.0, 36.0]);
}
