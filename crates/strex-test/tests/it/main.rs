//! The helpers, as a test author uses them.

mod close;
mod gpu;
mod skip;
#[cfg(target_os = "linux")]
mod slots;
mod threads;
