#![doc = include_str!("../README.md")]

mod allocator;
mod api;
mod status;
mod torch;

pub use api::*;
pub use status::{Status, strex_last_error};
