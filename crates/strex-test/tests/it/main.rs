//! The helpers, as a test author uses them.

mod broken;
mod close;
mod conformance;
mod gpu;
mod skip;
mod threads;
