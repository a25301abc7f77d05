//! The helpers, as a test author uses them.

mod broken;
mod close;
mod conformance;
mod gpu;
mod skip;
#[cfg(target_os = "linux")]
mod slots;
mod threads;
