//! What a backend may offer besides the core. The rules of [`Executor`](crate::Executor) hold here.

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

use crate::{
    Error, ErrorKind, EventHandle, FunctionHandle, GraphHandle, KernelLimits, ModuleHandle,
    NodeHandle, Result, Source, StreamHandle,
};

/// Address ranges whose memory is mapped piece by piece.
///
/// A driver that has no memory left refuses with [`OutOfMemory`](crate::ErrorKind::OutOfMemory). One
/// that will not reserve or map for another reason refuses with
/// [`Unsupported`](crate::ErrorKind::Unsupported), and the allocator then goes on with regions.
pub trait VirtualMemory {
    /// The unit of every address and size here: a power of two.
    fn page_size(&self) -> u64;

    /// Whether the allocator uses pages unless it is told otherwise.
    fn is_default(&self) -> bool {
        true
    }

    /// Reserves a range of addresses, with no memory behind it.
    fn reserve(&self, bytes: u64) -> Result<u64>;

    /// Gives a reserved range back.
    ///
    /// # Safety
    ///
    /// The address and size are those of one `reserve`, and nothing in the range is mapped.
    unsafe fn unreserve(&self, address: u64, bytes: u64) -> Result<()>;

    /// Puts new, readable and writable memory behind part of a range. A buffer may span mappings.
    ///
    /// # Safety
    ///
    /// The pages are reserved, and none is mapped.
    unsafe fn map(&self, address: u64, bytes: u64) -> Result<()>;

    /// Removes a mapping and frees its memory.
    ///
    /// # Safety
    ///
    /// The address and size are those of one `map`, and no queued work uses the memory.
    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<()>;
}

/// Recording a stream's copies, fills and launches, to run them later as one graph.
///
/// A capture restricts no other stream and no thread, as in CUDA's relaxed mode: allocating,
/// loading modules and waiting on other streams' events all go on.
pub trait Capture {
    /// Starts to record the stream's work instead of running it.
    ///
    /// # Safety
    ///
    /// The stream came from `create_stream`, and is not being captured.
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()>;

    /// Stops recording, on any thread and even if it fails, and makes the graph, which may be empty.
    ///
    /// # Safety
    ///
    /// The stream is being captured.
    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle>;

    /// Queues the graph's work, in order, on any stream of the device.
    ///
    /// # Safety
    ///
    /// Each operation in the graph is as sound now as if it were queued by itself, and no other
    /// thread is using the graph.
    unsafe fn launch_graph(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()>;

    /// Destroys a graph.
    ///
    /// # Safety
    ///
    /// No launch of it is pending, and it is not used again.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;
}

/// Shaping a graph while it is being [captured](Capture).
///
/// Each piece of captured work is a node. A new node follows the nodes of its stream's *frontier*, and
/// then becomes the frontier itself. A caller makes branches by setting the frontier. A backend may
/// still run the nodes one at a time, in the order in which they were recorded.
pub trait GraphNodes {
    /// The nodes that the stream's next work will follow.
    ///
    /// # Safety
    ///
    /// The stream is being captured.
    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>>;

    /// Makes the stream's next work follow these nodes, and no others.
    ///
    /// # Safety
    ///
    /// The stream is being captured. The nodes came from `frontier` in this capture, and none is
    /// listed twice.
    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()>;

    /// Records all the work of another graph as one node.
    ///
    /// # Safety
    ///
    /// The stream is being captured, and no other thread is using the graph. Whatever that graph needs
    /// lasts as long as the new one.
    unsafe fn record_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()>;

    /// Records a node that notes the time in an event at each launch, for
    /// [`Events::elapsed`](crate::Events::elapsed).
    ///
    /// # Safety
    ///
    /// The stream is being captured. The event is a new timing event, which is given to no other
    /// method but `elapsed`, and lasts as long as the graph.
    unsafe fn record_time(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;
}

/// Direct links to the platform's other devices.
pub trait Peer {
    /// Sets up direct copies from the device with that ordinal, or says that there is no such link.
    /// It may be called again.
    fn enable_peer(&self, peer: usize) -> Result<bool>;

    /// Lets work on this device and on the one with that ordinal use each other's memory, mapped or
    /// not, from now on. Says whether the two can do that. It may be called again.
    fn share_memory(&self, peer: usize) -> Result<bool> {
        let _ = peer;
        Ok(false)
    }

    /// Queues a copy of at least one byte from a peer's memory to this device's.
    ///
    /// # Safety
    ///
    /// `enable_peer` gave true, and the rules of [`Streams::copy`](crate::Streams::copy) hold.
    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        destination: u64,
        peer: usize,
        source: u64,
        bytes: u64,
    ) -> Result<()>;
}

/// Compiling CUDA C++ for the device.
pub trait Compiler {
    /// Compiles kernels, with options such as `-DN=4`, to an image.
    ///
    /// The image meets the contract of [`Modules::load_module`](crate::Modules::load_module), and
    /// loading it runs none of the source's code. A rejected source is
    /// [`ErrorKind::Compile`](crate::ErrorKind::Compile), with a log in the source's own line numbers.
    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>>;

    /// As [`compile`](Self::compile), for a source that may have headers in memory and template
    /// kernels. In a module of the image, each such kernel has the name that it was asked for by.
    fn compile_source(&self, source: &Source) -> Result<Vec<u8>> {
        if source.headers().next().is_some() || !source.kernels().is_empty() {
            let message = "this backend's compiler takes no headers in memory or template kernels";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.compile(source.text(), &Vec::from_iter(source.options().iter().map(String::as_str)))
    }
}

/// Finding the `__device__` and `__constant__` variables of a module.
pub trait Variables {
    /// The addresses of a variable, whose name may have namespaces, as in `ops::table`. An unknown
    /// name is [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    ///
    /// The range is device memory that copies can read and write until the module is unloaded.
    ///
    /// # Safety
    ///
    /// The module is loaded.
    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Range<u64>>;
}

/// What a kernel needs of the device, and how many of its blocks run at once.
pub trait Occupancy {
    /// The kernel's limits.
    ///
    /// # Safety
    ///
    /// The function's module is loaded.
    unsafe fn limits(&self, function: FunctionHandle) -> Result<KernelLimits>;

    /// How many blocks of the kernel one multiprocessor runs at once.
    ///
    /// # Safety
    ///
    /// The function's module is loaded. A block has at least one thread, and its threads and dynamic
    /// shared memory are within the kernel's [`limits`](Self::limits).
    unsafe fn blocks_per_multiprocessor(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32>;
}

/// The clock of a backend whose events do not keep real time, such as a simulator.
pub trait VirtualClock {
    /// The calling thread's time, on the scale of [`Events::elapsed`](crate::Events::elapsed).
    fn now(&self) -> Duration;

    /// The latest time to which the start of the stream's work was delayed, for a reason that no
    /// event shows. A simulator delays work that a real thread could not have queued any sooner.
    fn held_until(&self, stream: StreamHandle) -> Duration;
}

/// Named ranges of a thread's time, for a vendor's profiler that is attached to the process.
pub trait LabelRanges {
    /// Starts a range on the calling thread, inside any that is open there.
    fn push(&self, name: &CStr);

    /// Ends the calling thread's innermost range. It does nothing if there is none.
    fn pop(&self);
}
