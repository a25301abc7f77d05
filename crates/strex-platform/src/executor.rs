//! What every backend implements for an open device.

use std::fmt::Debug;
use std::ptr::NonNull;
use std::time::Duration;

use crate::{
    Argument, Capture, Compiler, ContextHandle, Error, ErrorKind, EventHandle, Function,
    FunctionHandle, GraphNodes, Grid, LabelRanges, ModuleHandle, Occupancy, Peer, Result,
    RustKernel, Sanitizer, StreamHandle, Transfer, Variables, VirtualClock, VirtualMemory,
};

/// An open device, as a backend implements it. Programs use the safe `strex::Device`, which is
/// built on this.
///
/// Any method may be called on any thread, and makes the device's context current by itself.
///
/// A method that fails has no effect, unless its error is [`ErrorKind::DeviceLost`]. A failure that
/// no other [`ErrorKind`] describes is [`ErrorKind::Driver`].
///
/// An `unsafe` method requires, besides what it states, that every handle and address came from
/// this device and has not been released.
///
/// # Safety
///
/// The safe API relies on each method of this trait, its supertraits and its capabilities doing what
/// its documentation says. Above all, a stream runs its work in order, and work is never reported
/// complete while it can still touch memory. After `DeviceLost`, no queued work touches memory again.
pub unsafe trait Executor:
    Memory + Streams + Events + Modules + Debug + Send + Sync + 'static
{
    /// Makes the device current on this thread, for foreign code.
    fn make_current(&self) -> Result<ContextHandle> {
        Ok(ContextHandle(0))
    }

    /// Reserving and mapping address ranges, if the device can.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }

    /// Why [`virtual_memory`](Self::virtual_memory) is withheld although the driver offers it, such as
    /// a version that crashes with it. A program that asks for pages gets this as an error.
    fn virtual_memory_flaw(&self) -> Option<&str> {
        None
    }

    /// Recording work as a graph, if the device can.
    fn capture(&self) -> Option<&dyn Capture> {
        None
    }

    /// Branches, timing events and other graphs inside a capture, if the device can.
    fn graph_nodes(&self) -> Option<&dyn GraphNodes> {
        None
    }

    /// Copying from the platform's other devices, if the device can.
    fn peer(&self) -> Option<&dyn Peer> {
        None
    }

    /// Compiling kernels at run time, if the backend can.
    fn compiler(&self) -> Option<&dyn Compiler> {
        None
    }

    /// Finding a module's variables, if the backend can.
    fn variables(&self) -> Option<&dyn Variables> {
        None
    }

    /// Kernels' limits and occupancy, if the backend knows them.
    fn occupancy(&self) -> Option<&dyn Occupancy> {
        None
    }

    /// Checking every access of a kernel, if the backend can.
    fn sanitizer(&self) -> Option<&dyn Sanitizer> {
        None
    }

    /// The backend's own clock, if its events do not keep real time.
    fn virtual_clock(&self) -> Option<&dyn VirtualClock> {
        None
    }

    /// Showing labels in the vendor's profiler, if one is attached.
    fn label_ranges(&self) -> Option<&dyn LabelRanges> {
        None
    }
}

/// A device's memory, as its driver sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// The bytes that no process holds.
    pub free: u64,
    /// The bytes that the device has.
    pub total: u64,
}

/// Device memory and pinned host memory. A refusal is [`ErrorKind::OutOfMemory`].
pub trait Memory {
    /// Free and total device memory.
    fn memory_info(&self) -> Result<MemoryInfo>;

    /// Allocates device memory, aligned to 256 bytes, with any contents, and gives its address.
    fn allocate(&self, bytes: u64) -> Result<u64>;

    /// Frees device memory. This may wait for all of the device's work.
    ///
    /// # Safety
    ///
    /// The address and size are those of one `allocate`, and no queued work uses the memory.
    unsafe fn free(&self, address: u64, bytes: u64) -> Result<()>;

    /// Allocates host memory, aligned to 256 bytes, that every device of the platform can copy to
    /// and from asynchronously. Its bytes are initialised, to any value.
    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// Frees pinned memory. This may wait for all of the device's work.
    ///
    /// # Safety
    ///
    /// The pointer and size are those of one `allocate_pinned`, and no queued work uses the memory.
    unsafe fn free_pinned(&self, pointer: NonNull<u8>, bytes: usize) -> Result<()>;
}

/// Which stream's work a device prefers when several have some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// The lowest that the driver has. On CUDA that is the same as `Normal`.
    Low,
    /// The driver's default.
    #[default]
    Normal,
    /// The highest that the driver has.
    High,
}

/// Queues that run their work in order, and apart from the caller and from each other.
pub trait Streams {
    /// Creates a stream that does not synchronise with any other.
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle>;

    /// Checks that a stream that foreign code made is one queue, on this device.
    ///
    /// # Safety
    ///
    /// The handle is a live stream of this platform's driver, or one of its special values.
    unsafe fn check_foreign_stream(&self, stream: StreamHandle) -> Result<()> {
        let _ = stream;
        Err(Error::new(ErrorKind::Unsupported, "this backend cannot adopt a foreign stream"))
    }

    /// Gets ready for the owner of a foreign stream to destroy it, without waiting for its work.
    /// Events that were recorded on it stay usable, but may now complete as late as all of that work.
    ///
    /// # Safety
    ///
    /// The stream passed `check_foreign_stream`, is still alive, and is not being captured.
    unsafe fn release_foreign_stream(&self, stream: StreamHandle) -> Result<()> {
        let _ = stream;
        Ok(())
    }

    /// Destroys a stream without waiting. Work that is queued on it still runs.
    ///
    /// # Safety
    ///
    /// The stream came from `create_stream`, and is not used again.
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;

    /// Blocks until the work queued so far is complete.
    ///
    /// # Safety
    ///
    /// The stream is not being captured.
    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()>;

    /// Queues a copy of at least one byte.
    ///
    /// # Safety
    ///
    /// Both sides are in bounds and share no byte, a host side is pinned, and until the copy is
    /// complete they stay allocated and nothing races with it.
    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()>;

    /// Queues `count` repeats, at least one, of a pattern of 1, 2 or 4 bytes.
    ///
    /// # Safety
    ///
    /// The range is in bounds and aligned to the pattern's size, and until the fill is complete it
    /// stays allocated and nothing races with it.
    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<()>;
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// It orders work, and keeps no time.
    Order,
    /// It also keeps the time at which it completed.
    Timing,
}

/// Points in streams. An event that was never recorded is complete.
pub trait Events {
    /// Creates an event.
    fn create_event(&self, kind: EventKind) -> Result<EventHandle>;

    /// Destroys an event without waiting, even a pending one. Waits that are queued on it still hold.
    ///
    /// # Safety
    ///
    /// The event is not used again.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;

    /// Sets the event to complete when the work queued so far on the stream is complete.
    ///
    /// # Safety
    ///
    /// The event is not pending (HIP leaves that undefined), and no other thread is using it.
    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()>;

    /// As [`record_event`](Self::record_event), for an event that a thread will probably wait for with
    /// [`synchronize_event`](Self::synchronize_event). A backend may spend more here to make that
    /// wait end sooner.
    ///
    /// # Safety
    ///
    /// As for `record_event`.
    unsafe fn record_awaited_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.record_event(event, stream) }
    }

    /// Makes the stream's later work wait for the event's present record. The event may belong to
    /// any device of the platform, and may be recorded again once it is complete.
    ///
    /// # Safety
    ///
    /// The stream is not being captured.
    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    /// Whether the event is complete. Never blocks.
    ///
    /// # Safety
    ///
    /// The event was not recorded in a capture.
    unsafe fn query_event(&self, event: EventHandle) -> Result<bool>;

    /// Sleeps, without spinning, until the event is complete. Other calls go on meanwhile.
    ///
    /// # Safety
    ///
    /// The event was not recorded in a capture.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()>;

    /// The device's time from `start` to `end`, or zero if `end` came first.
    ///
    /// # Safety
    ///
    /// Both are recorded and complete [`EventKind::Timing`] events. One that a
    /// [graph records](GraphNodes::record_time) is complete when the last launch of that graph is.
    /// If no launch of it has succeeded, this fails.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration>;
}

/// Loading and launching kernels.
pub trait Modules {
    /// Loads an image: what the backend's [`Compiler`] gives, or a precompiled equivalent.
    ///
    /// # Safety
    ///
    /// The image is whole and well formed: drivers trust the sizes inside it.
    unsafe fn load_module(&self, image: &[u8]) -> Result<ModuleHandle>;

    /// Loads a Rust function as a module whose one kernel answers to any name.
    fn load_rust_kernel(&self, kernel: RustKernel) -> Result<ModuleHandle> {
        let _ = kernel;
        Err(Error::new(
            ErrorKind::Unsupported,
            "a Rust function is a kernel only on the CPU and the simulator",
        ))
    }

    /// Unloads a module. This may wait for all of the device's work.
    ///
    /// # Safety
    ///
    /// No queued work or live graph uses the module, and it is not used again.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;

    /// Finds a kernel, which lives as long as its module. An unknown name is
    /// [`ErrorKind::NotFound`].
    ///
    /// # Safety
    ///
    /// The module is loaded.
    unsafe fn function(&self, module: ModuleHandle, name: &str) -> Result<Function>;

    /// Queues a kernel. The arguments' values are copied before this returns.
    ///
    /// # Safety
    ///
    /// The arguments match the kernel's parameters, and no dimension of the grid is zero. The kernel
    /// is sound for them, and until it is complete the memory that it uses stays allocated and
    /// nothing races with it.
    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()>;
}
