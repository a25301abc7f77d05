//! Takes the place of CubeCL's CUDA runtime, so that Burn's CUDA device is whatever strex opens.
//!
//! Burn's list of devices is closed, so a new runtime can reach it only under an old one's name:
//!
//! ```toml
//! [patch.crates-io]
//! cubecl-cuda = { git = "<the strex repository>" }
//! ```

pub use strex_cubecl::{StrexDevice as CudaDevice, StrexRuntime as CudaRuntime};
