#![doc = include_str!("../README.md")]

pub mod cache;
#[doc(hidden)] // As `names`.
pub mod debug;
mod dialect;
mod explain;
mod includes;
#[doc(hidden)] // Shared by the backends, which pin this crate's version.
pub mod names;
mod options;
#[doc(hidden)] // As `names`.
pub mod pipeline;
pub mod precompiled;
pub mod prelude;
mod scan;
mod tree;

#[doc(hidden)]
pub use dialect::{VECTORS, is_own_header};
