#![doc = include_str!("../README.md")]

mod api;
mod capture;
mod memory;
mod order;
mod profile;
mod scope;
mod setup;

pub use api::arguments::{
    ByValue, Indirect, KernelArgument, KernelArguments, Null, Nullable, Uses,
};
pub use api::buffer::Buffer;
#[doc(hidden)]
pub use api::collectives::Stopper;
pub use api::copy::Rows;
pub use api::device::Device;
pub use api::graph::Graph;
pub use api::graph_pool::GraphPool;
pub use api::kernel::{Kernel, Module};
pub use api::mark::{Mark, MarkFuture};
pub use api::pinned::PinnedBuffer;
pub use api::raw::Raw;
pub use api::staging::{Download, DownloadFuture};
pub use api::stream::Stream;
pub use api::timestamp::Timestamp;
pub use api::variable::Variable;
pub use api::view::{View, ViewMut};
pub use bytemuck::{Pod, Zeroable};
pub use setup::*;
pub use strex_bfc::{Cause as OutOfMemoryCause, OutOfMemory, Stats as MemoryStats};
pub use strex_desc::{ByteSize, Capability, Family, GfxTarget, ParseError};
pub use strex_platform::{
    Architecture, Check, Checks, ContextHandle, Description, DeviceInfo, Error, ErrorKind, Finding,
    FunctionHandle, Grid, KernelLimits, MemoryInfo, Parameter, Platform, Priority, Registry,
    Result, RustParameter, RustParameters, Source, StreamHandle, ThreadBlock,
};

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
