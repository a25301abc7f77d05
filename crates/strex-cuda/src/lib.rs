#![doc = include_str!("../README.md")]

mod compiler;
mod driver;
mod nvtx;
mod sys;
mod toolkit;

use std::sync::{Arc, OnceLock};

use strex_platform::{Platform, Result, process};

pub use compiler::{compile, compile_source};

/// The process's one `cuda` platform, which the first call loads and starts.
///
/// # Errors
///
/// [`Absent`](strex_platform::ErrorKind::Absent) if there is no driver or no device, and
/// [`BrokenDriver`](strex_platform::ErrorKind::BrokenDriver) if the driver is unusable.
pub fn platform() -> Result<Arc<dyn Platform>> {
    static PLATFORM: OnceLock<Result<Arc<dyn Platform>>> = OnceLock::new();
    process::check()?;
    PLATFORM.get_or_init(driver::start).clone()
}
