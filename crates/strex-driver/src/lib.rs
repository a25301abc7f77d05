#![doc = include_str!("../README.md")]

pub mod cache;
pub mod gpu;
mod library;
pub mod precompiled;
pub mod prelude;
mod symbols;

pub use library::Library;
#[doc(hidden)]
pub use strex_platform::Result as __Result;
pub use symbols::{Declaration, Failure, Outcome, text};
