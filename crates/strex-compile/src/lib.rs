#![doc = include_str!("../README.md")]

pub mod cache;
pub mod precompiled;
pub mod prelude;
