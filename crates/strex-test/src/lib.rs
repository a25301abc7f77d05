#![doc = include_str!("../README.md")]

mod close;
pub mod conformance;
mod gpu;
mod skip;
#[cfg(target_os = "linux")]
pub mod slots;

pub use close::{Mismatch, Tolerance, assert_close};
pub use gpu::{Gpu, gpu_available};
#[doc(hidden)]
pub use skip::{Skipped, skipped};
pub use strex_desc::{Architecture, Family};
