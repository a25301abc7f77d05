//! The folder `kernels`, which release 0.1.0 wrote with `strex_driver::precompiled::store`.
//!
//! Each image is a line of text that names its target. The files' names depend on that release's
//! kernel prelude, so a backend has to find them under those names even after the prelude changes.

use standin_kit::Standins;

use crate::{FILES, child};

const SOURCE: &str = "extern \"C\" __global__ void fill(float* x) { x[threadIdx.x] = 1; }\n";

#[test]
fn backends_without_a_compiler_find_the_stored_kernels() {
    let mut variables = Standins::built().unwrap().without_compilers().env().unwrap();
    variables.push(("STANDIN_DEVICES", "h100,mi300x".into()));
    variables.push(("STREX_PRECOMPILED_DIR", format!("{FILES}/kernels").into()));
    let (passed, output) = child("kernels::compiles", variables);
    assert!(passed, "{output}");
}

#[test]
#[ignore = "backends_without_a_compiler_find_the_stored_kernels runs it"]
fn compiles() {
    let defines = &["-DWIDTH=4", "-DFAST"][..];
    for (platform, options, target) in [
        ("cuda", &[][..], "compute_75"),
        ("cuda", defines, "sm_90"),
        ("rocm", &[], "gfx942"),
        ("rocm", defines, "gfx942"),
    ] {
        let executor = strex::registry().platform(platform).unwrap().open(0).unwrap();
        let image = executor.compiler().unwrap().compile(SOURCE, options).unwrap();
        let stored = format!("an image for {target} with {} options", options.len());
        assert_eq!(String::from_utf8_lossy(&image), stored);
    }
}
