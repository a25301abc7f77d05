#![doc = include_str!("../README.md")]
#![cfg(target_os = "linux")]

mod abi;
mod boundary;
#[cfg(feature = "example-kernel")]
mod example;
mod executor;
mod memory;
mod op;
mod plugin;
mod stats;
#[cfg(test)]
mod tests;

pub use op::{Element, OpContext, OpKernel, Tensor, register};
