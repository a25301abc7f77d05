//! The host backend, through the backend traits and through `program`.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each test keeps its own calls' contracts")]

mod compiling;
mod dialect;
mod process;
mod rig;
mod streams;
mod waiting;
