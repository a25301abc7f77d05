#![doc = include_str!("../README.md")]

#[cfg(feature = "cudarc")]
pub mod cudarc;
mod default;

pub use default::{init, open, registry, runtime};
#[cfg(feature = "blas")]
pub use strex_blas as blas;
#[cfg(feature = "collective")]
pub use strex_collective as collective;
#[cfg(feature = "cuda")]
pub use strex_cuda as cuda;
pub use strex_device::*;
#[cfg(feature = "exec")]
pub use strex_exec as exec;
#[cfg(feature = "host")]
pub use strex_host as host;
#[cfg(feature = "rocm")]
pub use strex_rocm as rocm;
#[cfg(feature = "sim")]
pub use strex_sim as sim;
