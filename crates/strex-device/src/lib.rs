#![doc = include_str!("../README.md")]

mod arguments;
mod buffer;
mod capture;
mod copy;
mod device;
mod kernel;
mod mark;
mod memory;
#[cfg(doctest)]
mod misuse;
mod operation;
mod peer;
mod pinned;
mod raw;
mod scope;
mod setup;
mod staging;
mod storage;
mod stream;
mod view;
mod work;

pub use arguments::{Indirect, KernelArgument, KernelArguments, Null, Uses};
pub use buffer::Buffer;
pub use bytemuck::{Pod, Zeroable};
pub use capture::Graph;
pub use copy::Rows;
pub use device::Device;
pub use kernel::{Kernel, Module};
pub use mark::{Mark, MarkFuture, Timestamp};
pub use pinned::PinnedBuffer;
pub use raw::Raw;
pub use setup::*;
pub use staging::{Download, DownloadFuture};
pub use stream::Stream;
pub use strex_bfc::{Cause as OutOfMemoryCause, OutOfMemory, Stats as MemoryStats};
pub use strex_desc::{ByteSize, Capability, Family, GfxTarget, ParseError};
pub use strex_platform::{
    Architecture, ContextHandle, Description, DeviceInfo, Error, ErrorKind, FunctionHandle, Grid,
    MemoryInfo, Parameter, Platform, Priority, Registry, Result, RustParameter, RustParameters,
    StreamHandle, ThreadBlock,
};
pub use view::{View, ViewMut};

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
