#![doc = include_str!("../README.md")]

pub mod cache;
#[doc(hidden)] // Shared by `strex-cuda` and `strex-rocm`, which pin this crate's version.
pub mod gpu;
mod library;
pub mod precompiled;
pub mod prelude;
mod symbols;

pub use library::Library;
#[doc(hidden)]
pub use strex_platform::Result as __Result;
#[doc(hidden)]
pub use symbols::{Declaration, Failure, Outcome, text};
