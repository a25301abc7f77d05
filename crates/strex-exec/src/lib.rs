#![doc = include_str!("../README.md")]

mod assign;
mod context;
mod dtype;
mod executor;
mod graph;
mod op;
mod order;
mod plan;
#[cfg(feature = "tensor-proto")]
mod proto;
mod run;
mod tensor;

pub use assign::StreamPolicy;
pub use context::{AsyncContext, OpContext};
pub use dtype::{DataType, Element};
pub use executor::{OpExecutor, Pending};
pub use graph::{NodeId, OpGraph, Output};
pub use op::{AsyncOpKernel, Op, OpKernel, Role};
pub use plan::Plan;
#[cfg(feature = "tensor-proto")]
pub use proto::TensorProto;
pub use tensor::Tensor;

use strex_device::{Error, ErrorKind};

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

fn aborted(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Aborted, message)
}
