//! A platform over any driver with the shape that CUDA's and HIP's have in common.
//!
//! A backend names the calls of [`api`], implements [`Vendor`] for what differs, and calls [`start`].

pub mod api;
mod copies;
mod device;
mod driver;
mod events;
mod graphs;
mod mappings;
mod memory;
mod modules;
mod pages;
mod peer;
mod queries;
mod ranges;
mod records;
pub mod rtc;
mod streams;

use std::ffi::{c_int, c_void};
use std::fmt::Debug;

pub use driver::start;
pub use ranges::{PopRange, PushRange, Ranges};
use strex_platform::{
    ContextHandle, DeviceInfo, ErrorKind, FunctionHandle, Grid, ModuleHandle, Result, Source,
    StreamHandle, Transfer,
};

use crate::{Failure, Outcome};

/// What a driver calls a device, given its ordinal.
pub type DeviceId = c_int;

/// What a thread makes current to use a device. Zero is none.
pub type Context = usize;

/// The behaviour that differs between drivers, or between versions of one.
#[derive(Clone, Debug)]
pub struct Quirks {
    /// Whether virtual memory is dependable enough to be the allocator's default.
    pub pages_by_default: bool,
    /// Why virtual memory must not be used, although the driver offers it.
    pub pages_flaw: Option<String>,
    /// Whether a fill or a plain copy may span two mappings.
    pub runs_span_mappings: bool,
    /// Whether a pitched copy may span two mappings.
    pub rows_span_mappings: bool,
    /// Whether a graph may have branches. If not, its nodes run in the order of their recording.
    pub graphs_branch: bool,
    /// Whether an event is usable only while the stream of its last record exists.
    pub events_need_streams: bool,
    /// How the driver waits for an event.
    pub sleep: Sleep,
}

/// How a driver waits for an event that was made with the blocking flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// It sleeps, and other threads can use the event meanwhile.
    Freely,
    /// It sleeps, but blocks every other call on the event meanwhile. So strex records a second
    /// event, the *twin*, and sleeps on that.
    LocksEvent,
    /// It spins. So strex polls, and naps between the polls.
    Never,
}

/// What one vendor does differently.
///
/// An `unsafe` method is called with the device's context current, and under the rules of the
/// [`Executor`](strex_platform::Executor) method that it serves.
///
/// # Safety
///
/// The names are of functions with the signatures and meanings in [`api`], and each method does what
/// it says.
pub unsafe trait Vendor: Debug + Send + Sync + 'static {
    /// The platform's name.
    const NAME: &str;
    /// The symbols that every usable driver has.
    const CORE: api::CoreNames;
    /// The symbols for virtual memory.
    const PAGING: api::PagingNames;
    /// The symbols for capture.
    const GRAPHS: api::GraphNames;
    /// The symbols that shape a graph during its capture.
    const NODES: api::NodeNames;
    /// The symbols for variables and occupancy.
    const QUERIES: api::QueryNames;
    /// What to do about a library that is broken.
    const REMEDY: &str;
    /// Which foreign calls invalidate a relaxed capture.
    const CAPTURE_HAZARD: &str;

    /// What this version of the driver needs.
    fn quirks(&self) -> Quirks;

    /// The kind of a failure to start, and what to do about it.
    fn diagnose(status: c_int) -> (ErrorKind, &'static str);

    /// The kind of a failure that is particular to this vendor, such as a sticky one.
    fn kind(failure: Failure) -> Option<ErrorKind>;

    /// Whether a failure comes from a fault, which every later call will report too. This finds the
    /// faults that the status alone does not show.
    fn is_sticky(&self, core: &api::Core, failure: Failure) -> bool;

    /// Whether enabling a peer failed because a card has all the peers that it can have.
    fn is_out_of_links(failure: Failure) -> bool {
        let _ = failure;
        false
    }

    /// Forgets a failure that strex has reported, so that foreign code does not take it for its own.
    fn clear_failure(&self) {}

    /// The device with that ordinal.
    fn device(&self, ordinal: c_int) -> Outcome<DeviceId>;

    /// Describes a device, all but its bus id, without creating a context.
    fn describe(&self, ordinal: usize, device: DeviceId) -> Outcome<DeviceInfo>;

    /// Whether the device has virtual memory.
    fn has_pages(&self, device: DeviceId) -> Outcome<bool>;

    /// Whether the device's pages can be marked so that a network card may reach them directly.
    fn has_rdma_pages(&self, device: DeviceId) -> bool {
        let _ = device;
        false
    }

    /// Called before each mapping is made. A mapping may still exist when the process exits.
    fn before_map(&self) {}

    /// Checks whether a map call that reported success really mapped the memory. If it did not,
    /// this undoes whatever the call did.
    ///
    /// # Safety
    ///
    /// `memory` was just given to that call, and is not released yet.
    unsafe fn confirm_map(&self, address: api::Address, memory: api::Pages, on: DeviceId) -> bool {
        let _ = (address, memory, on);
        true
    }

    /// The device's context, which then lasts as long as the process.
    fn open(&self, device: DeviceId) -> Outcome<Context>;

    /// A context as foreign code knows it.
    fn handle(context: Context) -> ContextHandle;

    /// This thread's context.
    fn current(&self) -> Outcome<Context>;

    /// Sets this thread's context.
    ///
    /// # Safety
    ///
    /// The context came from `open` or `current`.
    unsafe fn set_current(&self, context: Context) -> Outcome;

    /// Lets the current context use a peer's memory.
    ///
    /// # Safety
    ///
    /// The context came from `open`.
    unsafe fn enable_peer(&self, peer: Context) -> Outcome;

    /// The context that a stream belongs to.
    ///
    /// # Safety
    ///
    /// The stream is live.
    unsafe fn stream_context(&self, stream: StreamHandle) -> Outcome<Context>;

    /// Queues a copy of several rows.
    ///
    /// # Safety
    ///
    /// As for [`Streams::copy`](strex_platform::Streams::copy).
    unsafe fn copy_rows(&self, stream: StreamHandle, transfer: &Transfer) -> Outcome;

    /// Loads an image, and may write text into `log` to explain a failure.
    ///
    /// # Safety
    ///
    /// The image is well formed, aligned, followed by a NUL, and kept until the module is unloaded.
    unsafe fn load_module(&self, image: *const c_void, log: &mut [u8]) -> Outcome<ModuleHandle>;

    /// Lets a kernel use all of a block's shared memory, and gives its parameters' sizes if known.
    ///
    /// # Safety
    ///
    /// The function is live.
    unsafe fn prepare(
        &self,
        function: FunctionHandle,
        device: &DeviceInfo,
    ) -> Outcome<Option<Vec<usize>>>;

    /// Refuses a grid that the driver would misread.
    fn check_grid(grid: &Grid) -> Result<()> {
        let _ = grid;
        Ok(())
    }

    /// The calls of the vendor's profiler, if one is attached to the process.
    fn ranges(&self) -> Option<&Ranges>;

    /// As [`Compiler::compile_source`](strex_platform::Compiler::compile_source).
    fn compile(&self, device: &DeviceInfo, source: &Source) -> Result<Vec<u8>>;
}
