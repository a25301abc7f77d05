//! CubeCL's own test suites, from its published crates.

#![allow(missing_docs, unreachable_pub)]

mod suite {
    use half::{bf16, f16};

    pub type TestRuntime = strex_cubecl::StrexRuntime;

    cubecl_core::testgen_all!(f32: [f16, bf16, f32, f64], i32: [i32], u32: [u32]);
    cubecl_core::testgen_complex_validation!();
    cubecl_core::testgen_launch_dynamic_count!();
    cubecl_std::testgen!();
    cubecl_std::testgen_tensor_identity!([f16, bf16, f32, u32]);
    cubecl_std::testgen_tensor_into_contiguous!();
    cubecl_std::testgen_quantized_view!(f32);
}

/// These compare durations, which other programs can stretch on the CPU. So `cargo xtask test-burn` runs
/// them on the simulator, whose virtual time is the same on every run.
mod timed {
    use cubecl_server::runtime::Runtime;

    pub type TestRuntime = strex_cubecl::StrexRuntime;

    cubecl_core::testgen_profiling!();
    cubecl_core::testgen_profiling_nested!();
}
