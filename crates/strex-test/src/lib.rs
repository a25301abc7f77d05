#![doc = include_str!("../README.md")]

mod close;
pub mod conformance;
mod gpu;
mod skip;

pub use close::{Mismatch, Tolerance, assert_close};
pub use gpu::{Gpu, gpu_available};
#[doc(hidden)]
pub use skip::{Skipped, skipped};
pub use strex_desc::{Architecture, Family};

/// Shares of a GPU, agreed among processes. These are the items of [`strex_slots`].
#[cfg(target_os = "linux")]
pub mod slots {
    pub use strex_slots::*;
}
