#![doc = include_str!("../README.md")]

#[doc(hidden)] // Shared by `strex-cuda` and `strex-rocm`, which pin this crate's version.
pub mod gpu;
#[doc(hidden)] // Shared by the crates that load a vendor's library, which pin it too.
pub mod installed;
mod library;
mod symbols;

pub use library::Library;
pub use strex_compile::{cache, precompiled, prelude};
#[doc(hidden)]
pub use strex_platform::Result as __Result;
#[doc(hidden)]
pub use symbols::{Declaration, Failure, Outcome, text};
