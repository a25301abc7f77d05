#![doc = include_str!("../README.md")]

mod capability;
mod error;
mod executor;
mod handle;
mod launch;
mod platform;
pub mod process;
mod registry;
mod rust_kernel;
mod sanitizer;
mod source;
mod transfer;

pub use capability::{
    Capture, Compiler, GraphNodes, LabelRanges, Occupancy, Peer, Variables, VirtualClock,
    VirtualMemory,
};
pub use error::{Error, ErrorKind, Result};
pub use executor::{EventKind, Events, Executor, Memory, MemoryInfo, Modules, Priority, Streams};
pub use handle::{
    ContextHandle, EventHandle, FunctionHandle, GraphHandle, ModuleHandle, NodeHandle, StreamHandle,
};
pub use launch::{Argument, Function, Grid, KernelLimits};
pub use platform::{DeviceInfo, Platform};
pub use registry::Registry;
pub use rust_kernel::{Parameter, RustKernel, RustParameter, RustParameters, ThreadBlock};
pub use sanitizer::{
    ArgumentType, Check, Checks, Declarations, DeclaredBuffer, Finding, Sanitizer,
};
pub use source::Source;
pub use strex_desc::{Architecture, Description};
pub use transfer::{Direction, Transfer};
