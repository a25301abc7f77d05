//! Ops, graphs and tensors on the simulator.

mod asynchronous;
mod graphs;
mod ops;
#[cfg(feature = "tensor-proto")]
mod proto;
mod streams;
mod support;
