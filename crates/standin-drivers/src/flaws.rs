//! Which release of a driver to stand in for, and which of the real ones' flaws to show.

use std::ffi::c_int;
use std::sync::LazyLock;

use crate::gate::die;

/// A number such as `60300000` from a variable, or the default.
fn version(variable: &str, default: c_int) -> c_int {
    let Ok(text) = std::env::var(variable) else { return default };
    text.trim().parse().unwrap_or_else(|_| die(variable, format_args!("{text:?} is not a number")))
}

/// What `cuDriverGetVersion` gives.
pub(crate) static CUDA_VERSION: LazyLock<c_int> =
    LazyLock::new(|| version("STANDIN_CUDA_VERSION", 13_000));

/// What `hipRuntimeGetVersion` gives. The default is 6.3, which has the most rules.
pub(crate) static HIP_VERSION: LazyLock<c_int> =
    LazyLock::new(|| version("STANDIN_HIP_VERSION", 60_342_134));

/// What `ncclGetVersion` gives.
pub(crate) static NCCL_VERSION: LazyLock<c_int> =
    LazyLock::new(|| version("STANDIN_NCCL_VERSION", 21_801));

/// HIP's major and minor version.
pub(crate) fn hip_release() -> (c_int, c_int) {
    (*HIP_VERSION / 10_000_000, *HIP_VERSION / 100_000 % 100)
}

/// A way in which some real machines misbehave. `STANDIN_FLAWS` lists those to show.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    /// The kernel driver refuses every mapping. HIP does not pass that on.
    RefusedMappings,
    /// As on WSL2, access cannot be set on memory that is marked for GPUDirect RDMA.
    RefusedRdma,
    /// hipRTC is from ROCm 6.1, and ends the process when it compiles.
    FatalCompiler,
}

impl Flaw {
    pub(crate) fn is_on(self) -> bool {
        static FLAWS: LazyLock<Vec<Flaw>> = LazyLock::new(|| {
            let list = std::env::var("STANDIN_FLAWS").unwrap_or_default();
            let parse = |name| match name {
                "refused-mappings" => Flaw::RefusedMappings,
                "refused-rdma" => Flaw::RefusedRdma,
                "fatal-compiler" => Flaw::FatalCompiler,
                _ => die("STANDIN_FLAWS", format_args!("there is no flaw {name:?}")),
            };
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(parse).collect()
        });
        FLAWS.contains(&self)
    }
}
