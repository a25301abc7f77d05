//! The backend traits, over this crate's streams, mappings and programs.
//!
//! Every handle is a pointer from `Arc::into_raw`, but for a function's, which points into its
//! module. Calls that release something succeed even on a lost device.

use std::collections::HashSet;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use strex_platform::{
    Argument, Capture, Checks, Compiler, Declarations, Error, ErrorKind, EventHandle, EventKind,
    Events, Executor, Function, FunctionHandle, GraphHandle, GraphNodes, Grid, KernelLimits,
    Memory, MemoryInfo, ModuleHandle, Modules, NodeHandle, Occupancy, Priority, Result, RustKernel,
    Sanitizer, Source, StreamHandle, Streams, Transfer, Variables, VirtualMemory, process,
};

use crate::health::Health;
use crate::memory::{self, Mapping};
use crate::pool::Launch;
use crate::program::{self, Kernel, Program};
use crate::sanitizer::{self, Card, Effect, Plan};
use crate::stream::{Point, Stream};
use crate::work::{Graph, Time, Work};
use crate::{WAVE_WIDTH, machine};

#[derive(Debug, Default)]
pub(crate) struct Device {
    health: Arc<Health>,
    streams: Mutex<HashSet<StreamHandle>>,
    /// The bytes handed out. The system counts only those that have been touched.
    held: AtomicU64,
}

struct Event {
    kind: EventKind,
    record: Mutex<Record>,
}

#[derive(Clone, Default)]
struct Record {
    point: Option<Point>,
    time: Option<Time>,
}

fn into_handle<T>(value: impl Into<Arc<T>>) -> usize {
    Arc::into_raw(value.into()).expose_provenance()
}

/// # Safety
///
/// The handle is a live `T`'s.
unsafe fn borrow<'a, T>(handle: usize) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*(handle as *const T) }
}

/// # Safety
///
/// The handle is a live `T`'s, from [`into_handle`].
unsafe fn share<T>(handle: usize) -> Arc<T> {
    // SAFETY: the count goes up for the `Arc` that is made.
    unsafe {
        Arc::increment_strong_count(handle as *const T);
        Arc::from_raw(handle as *const T)
    }
}

/// # Safety
///
/// As for [`share`], and the handle is not used again.
unsafe fn release<T>(handle: usize) -> Result<()> {
    process::check()?;
    // SAFETY: this takes over the handle's count.
    drop(unsafe { Arc::from_raw(handle as *const T) });
    Ok(())
}

/// # Safety
///
/// The event is live.
unsafe fn record_of(event: EventHandle) -> Result<Record> {
    process::check()?;
    // SAFETY: the caller's promise.
    Ok(unsafe { borrow::<Event>(event.0) }.record.lock().clone())
}

impl Device {
    /// Takes memory if there is that much. The system would agree to more, and kill the process later.
    fn claim<T>(&self, bytes: u64, take: impl FnOnce() -> Result<T>) -> Result<T> {
        let MemoryInfo { free, total } = self.memory_info()?;
        let add =
            |held: u64| held.checked_add(bytes).filter(|&held| bytes <= free && held <= total);
        self.held.fetch_update(Relaxed, Relaxed, add).map_err(|_| {
            let message =
                format!("{bytes} bytes were requested, but {free} of the host's {total} are free");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        take().inspect_err(|_| _ = self.held.fetch_sub(bytes, Relaxed))
    }

    /// # Safety
    ///
    /// The stream is live, and the work is sound until it is complete.
    unsafe fn submit(&self, stream: StreamHandle, work: Work) -> Result<()> {
        self.health.check()?;
        // SAFETY: the caller's promise.
        unsafe { borrow::<Stream>(stream.0) }.submit(work)
    }

    /// # Safety
    ///
    /// The stream is live.
    unsafe fn note(&self, stream: StreamHandle, effect: Option<Box<Effect>>) -> Result<()> {
        // SAFETY: the caller's promise, and an effect touches no device memory.
        effect.map_or(Ok(()), |effect| unsafe { self.submit(stream, Work::Effect(effect)) })
    }
}

// SAFETY: one thread runs each stream's operations in order and publishes each after it has ended,
// and `Health` reports a fault only when no operation is running or can start.
unsafe impl Executor for Device {
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(self)
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }

    fn graph_nodes(&self) -> Option<&dyn GraphNodes> {
        Some(self)
    }

    fn compiler(&self) -> Option<&dyn Compiler> {
        Some(self)
    }

    fn variables(&self) -> Option<&dyn Variables> {
        Some(self)
    }

    fn occupancy(&self) -> Option<&dyn Occupancy> {
        Some(self)
    }

    fn sanitizer(&self) -> Option<&dyn Sanitizer> {
        Some(self)
    }
}

impl Memory for Device {
    fn memory_info(&self) -> Result<MemoryInfo> {
        self.health.check()?;
        let MemoryInfo { free, total } = machine::memory();
        Ok(MemoryInfo { free: free.min(total.saturating_sub(self.held.load(Relaxed))), total })
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        Ok(self.allocate_pinned(bytes as usize)?.as_ptr() as u64)
    }

    unsafe fn free(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: `allocate` got the address from `allocate_pinned`.
        unsafe { self.free_pinned(NonNull::new_unchecked(address as *mut u8), bytes as usize) }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.claim(bytes as u64, || Mapping::zeroed(bytes).map(Mapping::leak))
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the range is one that `allocate_pinned` leaked, and is idle.
        drop(unsafe { Mapping::from_raw(pointer, bytes) });
        self.held.fetch_sub(bytes as u64, Relaxed);
        Ok(())
    }
}

impl VirtualMemory for Device {
    fn page_size(&self) -> u64 {
        memory::PAGE as u64
    }

    fn reserve(&self, bytes: u64) -> Result<u64> {
        self.health.check()?;
        if bytes == 0 || !bytes.is_multiple_of(self.page_size()) {
            let message = format!("a reservation is a number of 2 MiB pages, not {bytes} bytes");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Mapping::reserved(bytes as usize)?.leak().as_ptr() as u64)
    }

    unsafe fn unreserve(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the range is one that `reserve` leaked, and nothing is mapped in it.
        drop(unsafe {
            Mapping::from_raw(NonNull::new_unchecked(address as *mut u8), bytes as usize)
        });
        Ok(())
    }

    unsafe fn map(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller has reserved the pages.
        self.claim(bytes, || unsafe { memory::commit(address, bytes as usize) })
    }

    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller has mapped the pages, and they are idle.
        unsafe { memory::decommit(address, bytes as usize) }?;
        self.held.fetch_sub(bytes, Relaxed);
        Ok(())
    }
}

impl Streams for Device {
    fn create_stream(&self, _: Priority) -> Result<StreamHandle> {
        self.health.check()?;
        let stream = StreamHandle(into_handle::<Stream>(Stream::spawn(self.health.clone())?));
        self.streams.lock().insert(stream);
        Ok(stream)
    }

    unsafe fn check_foreign_stream(&self, stream: StreamHandle) -> Result<()> {
        self.health.check()?;
        if self.streams.lock().contains(&stream) {
            return Ok(());
        }
        let message = format!("{:#x} is not a stream of this host device", stream.0);
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        process::check()?;
        self.streams.lock().remove(&stream);
        // SAFETY: the stream is live, and not used again.
        unsafe {
            borrow::<Stream>(stream.0).close();
            release::<Stream>(stream.0)
        }
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.health.check()?;
        // SAFETY: the stream is live.
        unsafe { share::<Stream>(stream.0) }.point().wait();
        self.health.check()
    }

    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.submit(stream, Work::Copy(*transfer))?;
            self.note(stream, Effect::of_copy(transfer))
        }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.submit(stream, Work::fill(address, pattern, count)?)?;
            self.note(stream, Effect::of_write(address, count * pattern.len() as u64))
        }
    }
}

impl Events for Device {
    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        self.health.check()?;
        Ok(EventHandle(into_handle::<Event>(Event { kind, record: Mutex::default() })))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live, and not used again.
        unsafe { release::<Event>(event.0) }
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        self.health.check()?;
        // SAFETY: both are live.
        let (event, stream) = unsafe { (borrow::<Event>(event.0), share::<Stream>(stream.0)) };
        let time = (event.kind == EventKind::Timing).then(Time::default);
        time.iter().try_for_each(|time| stream.submit(Work::NoteTime(time.clone())))?;
        *event.record.lock() = Record { point: Some(stream.point()), time };
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.health.check()?;
        // SAFETY: both are live.
        let (stream, record) = unsafe { (borrow::<Stream>(stream.0), record_of(event)?) };
        if let Some(point) = record.point {
            stream.wait_for(point);
        }
        Ok(())
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the event is live.
        let is_complete = unsafe { record_of(event) }?.point.is_none_or(|point| point.is_reached());
        self.health.check().map(|()| is_complete)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live.
        if let Some(point) = unsafe { record_of(event) }?.point {
            point.wait();
        }
        self.health.check()
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        self.health.check()?;
        let time = |event| {
            // SAFETY: the event is live.
            unsafe { record_of(event) }?.time.and_then(|time| *time.lock()).ok_or_else(|| {
                Error::new(ErrorKind::InvalidArgument, "the event is not a completed timing event")
            })
        };
        Ok(time(end)?.saturating_duration_since(time(start)?))
    }
}

impl Modules for Device {
    unsafe fn load_module(&self, image: &[u8]) -> Result<ModuleHandle> {
        self.health.check()?;
        // SAFETY: the caller vouches for the image.
        Ok(ModuleHandle(into_handle::<Program>(unsafe { Program::load(image) }?)))
    }

    fn load_rust_kernel(&self, kernel: RustKernel) -> Result<ModuleHandle> {
        self.health.check()?;
        Ok(ModuleHandle(into_handle::<Program>(Program::from_rust(kernel))))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live, and not used again.
        unsafe { release::<Program>(module.0) }
    }

    unsafe fn function(&self, module: ModuleHandle, name: &str) -> Result<Function> {
        self.health.check()?;
        // SAFETY: the module is live.
        let kernel = unsafe { borrow::<Program>(module.0) }.find(name)?;
        let sizes = kernel.parameters().iter().map(|parameter| parameter.size()).collect();
        Ok(Function::new(
            FunctionHandle(std::ptr::from_ref(kernel).expose_provenance()),
            Some(sizes),
        ))
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()> {
        // SAFETY: the function's module is loaded, and the caller vouches for the launch.
        unsafe {
            let launch = Launch::new(borrow::<Kernel>(function.0), grid, arguments)?;
            self.submit(stream, Work::Launch(Arc::new(launch)))
        }
    }
}

impl Variables for Device {
    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Range<u64>> {
        self.health.check()?;
        // SAFETY: the module is live.
        unsafe { borrow::<Program>(module.0) }.variable(name)
    }
}

/// A core runs one block at a time.
impl Occupancy for Device {
    unsafe fn limits(&self, function: FunctionHandle) -> Result<KernelLimits> {
        self.health.check()?;
        // SAFETY: the function's module is loaded.
        let bounds = unsafe { borrow::<Kernel>(function.0) }.launch_bounds().unwrap_or(u32::MAX);
        Ok(KernelLimits::new(bounds.min(program::MAX_THREADS), program::MAX_SHARED_BYTES))
    }

    unsafe fn blocks_per_multiprocessor(&self, _: FunctionHandle, _: u32, _: u32) -> Result<u32> {
        self.health.check().map(|()| 1)
    }
}

impl Capture for Device {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        self.health.check()?;
        // SAFETY: the stream is live.
        unsafe { borrow::<Stream>(stream.0) }.replace_capture(Some(Vec::new()));
        Ok(())
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        process::check()?;
        // SAFETY: the stream is live.
        let graph = unsafe { borrow::<Stream>(stream.0) }.replace_capture(None);
        self.health.check()?;
        Ok(GraphHandle(into_handle::<Graph>(Graph::new(graph.unwrap_or_default()))))
    }

    unsafe fn launch_graph(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the graph is live, and the caller vouches for its work.
        unsafe { self.submit(stream, Work::Graph(share(graph.0))) }
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live, and not used again.
        unsafe { release::<Graph>(graph.0) }
    }
}

/// A graph runs on its stream's thread in the order of its recording, so nodes need no names.
impl GraphNodes for Device {
    unsafe fn frontier(&self, _: StreamHandle) -> Result<Vec<NodeHandle>> {
        self.health.check().map(|()| Vec::new())
    }

    unsafe fn set_frontier(&self, _: StreamHandle, _: &[NodeHandle]) -> Result<()> {
        self.health.check()
    }

    unsafe fn record_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()> {
        // SAFETY: both are live, and the caller vouches for the work in each launch.
        unsafe { self.launch_graph(graph, stream) }
    }

    unsafe fn record_time(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let time = Time::default();
        // SAFETY: both are live, and the work touches no device memory.
        unsafe {
            self.submit(stream, Work::NoteTime(time.clone()))?;
            borrow::<Event>(event.0).record.lock().time = Some(time);
        }
        Ok(())
    }
}

impl Compiler for Device {
    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        self.compile_source(&Source::new(source).with_options(options))
    }

    fn compile_source(&self, source: &Source) -> Result<Vec<u8>> {
        program::compile_for_device(source, WAVE_WIDTH)
    }
}

impl Sanitizer for Device {
    fn compile_checked(&self, source: &Source) -> Result<Vec<u8>> {
        sanitizer::compile(source, WAVE_WIDTH)
    }

    fn watch(&self, range: Range<u64>, label: Option<String>, unwritten: bool) {
        sanitizer::watch(range, label, unwritten);
    }

    fn unwatch(&self, address: u64) {
        sanitizer::unwatch(address);
    }

    unsafe fn assume_written(&self, stream: StreamHandle, range: Range<u64>) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.note(stream, Effect::of_write(range.start, range.end - range.start)) }
    }

    unsafe fn set_length(&self, stream: StreamHandle, range: Range<u64>) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.note(stream, Effect::of_length(range)) }
    }

    unsafe fn launch_checked(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
        declarations: Declarations,
        checks: Checks,
    ) -> Result<()> {
        static CARD: LazyLock<Card> = LazyLock::new(|| Card::from(&crate::describe()));
        // SAFETY: the function's module is loaded, and the caller vouches for the launch.
        unsafe {
            let kernel = borrow::<Kernel>(function.0);
            let mut launch = Launch::new(kernel, grid, arguments)?;
            let plan = Plan::new(kernel, grid, arguments, declarations, checks, *CARD)?;
            launch.plan = Some(Box::new(plan));
            self.submit(stream, Work::Launch(Arc::new(launch)))
        }
    }
}
