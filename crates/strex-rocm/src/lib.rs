#![doc = include_str!("../README.md")]

mod compiler;
mod driver;
mod roctx;
mod sys;
mod trial;

use std::sync::{Arc, OnceLock};

use strex_platform::{Platform, Result, process};

pub use compiler::{compile, compile_source};

/// The process's one `rocm` platform, which the first call loads and starts.
///
/// With no driver or no device the error is [`Absent`](strex_platform::ErrorKind::Absent), and with
/// an unusable driver it is [`BrokenDriver`](strex_platform::ErrorKind::BrokenDriver).
pub fn platform() -> Result<Arc<dyn Platform>> {
    static PLATFORM: OnceLock<Result<Arc<dyn Platform>>> = OnceLock::new();
    process::check()?;
    PLATFORM.get_or_init(driver::start).clone()
}
