//! The backend traits, each method as one logged call on the machine's state.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use strex_host::program::{self, Program};
use strex_host::sanitizer::{self, Effect};
use strex_platform::{
    Argument, Capture, Checks, Compiler, ContextHandle, Declarations, DeviceInfo, Direction,
    EventHandle, EventKind, Events, Executor, Function, FunctionHandle, GraphHandle, GraphNodes,
    Grid, KernelLimits, Memory, MemoryInfo, ModuleHandle, Modules, NodeHandle, Occupancy, Peer,
    Platform, Priority, Result, RustKernel, Sanitizer, Source, StreamHandle, Streams, Transfer,
    Variables, VirtualClock, VirtualMemory,
};

use crate::address_space::Kind;
use crate::card::invalid;
use crate::command::{Command, Route};
use crate::host_memory::pointer;
use crate::state::{self, Guard, State, synchronize};
use crate::violation::Outcome;
use crate::{Call, Record};

pub(crate) struct SimPlatform(pub(crate) Arc<Mutex<State>>);

impl fmt::Debug for SimPlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimPlatform")
    }
}

// SAFETY: every executor is of the one machine, whose cards keep their ordinals.
unsafe impl Platform for SimPlatform {
    fn name(&self) -> &str {
        "sim"
    }

    fn device_count(&self) -> Result<usize> {
        state::call(&self.0, Record::new(Call::DeviceCount, 0), |state| Ok(state.devices.len()))
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        let record = Record::new(Call::Describe, ordinal);
        state::call(&self.0, record, |state| Ok(state.device(ordinal)?.info.clone()))
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>> {
        let open = |state: &mut Guard<'_>| {
            state.device(ordinal)?;
            let device = &mut state.devices[ordinal];
            device.contexts += 1;
            device.contexts_opened += 1;
            Ok((device.card.page_size, device.card.is_amd(), device.info.wave_width))
        };
        let (page_size, is_amd, wave_width) =
            state::call(&self.0, Record::new(Call::Open, ordinal), open)?;
        let machine = self.0.clone();
        Ok(Arc::new(SimDevice { machine, ordinal, page_size, is_amd, wave_width }))
    }
}

struct SimDevice {
    machine: Arc<Mutex<State>>,
    ordinal: usize,
    page_size: Option<u64>,
    is_amd: bool,
    wave_width: u32,
}

impl SimDevice {
    fn record(&self, call: Call) -> Record {
        Record::new(call, self.ordinal)
    }

    /// Makes a call whose body gets the state and this device's ordinal.
    fn call<T>(
        &self,
        record: Record,
        body: impl FnOnce(&mut Guard<'_>, usize) -> Outcome<T>,
    ) -> Result<T> {
        state::call(&self.machine, record, |state| body(state, self.ordinal))
    }

    fn acquire(&self, call: Call, kind: Kind, bytes: u64) -> Result<u64> {
        self.call(self.record(call).sized(bytes), |state, device| {
            state.acquire(device, kind, bytes)
        })
    }

    fn release(&self, call: Call, kind: Kind, address: u64, bytes: u64) -> Result<()> {
        let record = self.record(call).at(address, bytes);
        self.call(record, |state, device| state.release(device, kind, address, bytes))
    }

    /// Queues a note for the sanitizer. This is not a driver call, so it is not logged, and no
    /// fault is injected into it.
    fn note(&self, stream: StreamHandle, effect: Option<Box<Effect>>) {
        // This fails only for a stream that is not live. The work that the note follows has
        // reported that already.
        let _ = self.machine.lock().note(self.ordinal, stream, effect);
    }

    /// Loads a clone of the program. The caller keeps the original, so that a refused program is
    /// not dropped under the lock.
    fn load(&self, record: Record, program: &Result<Program>) -> Result<ModuleHandle> {
        self.call(record, |state, device| Ok(state.load(device, program.clone()?)))
    }
}

impl Drop for SimDevice {
    fn drop(&mut self) {
        // A forked child may have inherited the lock from a thread that it does not have.
        if strex_platform::process::check().is_ok() {
            self.machine.lock().devices[self.ordinal].contexts -= 1;
        }
    }
}

impl fmt::Debug for SimDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SimDevice").field(&self.ordinal).finish()
    }
}

// SAFETY: each stream's operations run from the front of its queue, whole and under the machine's
// lock, and one is reported complete only once it has left the queue. A lost device's queues are
// emptied under the same lock, before any call returns the error.
unsafe impl Executor for SimDevice {
    fn make_current(&self) -> Result<ContextHandle> {
        self.call(self.record(Call::MakeCurrent), |_, _| Ok(ContextHandle(0)))
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.page_size.is_some().then_some(self)
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }

    fn graph_nodes(&self) -> Option<&dyn GraphNodes> {
        Some(self)
    }

    fn peer(&self) -> Option<&dyn Peer> {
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

    fn virtual_clock(&self) -> Option<&dyn VirtualClock> {
        Some(self)
    }
}

impl VirtualClock for SimDevice {
    /// This is no call to a driver, so it is not logged, and no work runs in it.
    fn now(&self) -> Duration {
        Duration::from_nanos(self.machine.lock().time.peek())
    }

    fn held_until(&self, stream: StreamHandle) -> Duration {
        let machine = self.machine.lock();
        Duration::from_nanos(machine.queues.streams.get(&stream).map_or(0, |it| it.held_until))
    }
}

impl Memory for SimDevice {
    fn memory_info(&self) -> Result<MemoryInfo> {
        self.call(self.record(Call::MemoryInfo), |state, device| Ok(state.memory_info(device)))
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        self.acquire(Call::Allocate, Kind::Allocation, bytes)
    }

    unsafe fn free(&self, address: u64, bytes: u64) -> Result<()> {
        self.release(Call::Free, Kind::Allocation, address, bytes)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        let address = self.acquire(Call::AllocatePinned, Kind::Pinned, bytes as u64)?;
        Ok(NonNull::new(pointer(address)).expect("the system maps nothing at address 0"))
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, bytes: usize) -> Result<()> {
        self.release(Call::FreePinned, Kind::Pinned, pointer.addr().get() as u64, bytes as u64)
    }
}

impl VirtualMemory for SimDevice {
    fn page_size(&self) -> u64 {
        self.page_size.expect("only a card with pages offers virtual memory")
    }

    fn is_default(&self) -> bool {
        !self.is_amd
    }

    fn reserve(&self, bytes: u64) -> Result<u64> {
        self.acquire(Call::Reserve, Kind::Reservation, bytes)
    }

    unsafe fn unreserve(&self, address: u64, bytes: u64) -> Result<()> {
        self.release(Call::Unreserve, Kind::Reservation, address, bytes)
    }

    unsafe fn map(&self, address: u64, bytes: u64) -> Result<()> {
        let record = self.record(Call::Map).at(address, bytes);
        self.call(record, |state, device| state.map(device, address, bytes))
    }

    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<()> {
        let record = self.record(Call::Unmap).at(address, bytes);
        self.call(record, |state, device| state.unmap(device, address, bytes))
    }
}

impl Streams for SimDevice {
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle> {
        self.call(self.record(Call::CreateStream), |state, device| {
            let stream = StreamHandle(state.new_handle());
            state.queues.create(stream, device, priority);
            Ok(stream)
        })
    }

    unsafe fn check_foreign_stream(&self, stream: StreamHandle) -> Result<()> {
        self.call(self.record(Call::CheckForeignStream).on(stream), |state, device| {
            let refusal =
                |_| invalid(format!("{:#x} is not a stream of device {device}", stream.0));
            Ok(state.queues.live(device, stream).map(drop).map_err(refusal)?)
        })
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        let record = self.record(Call::DestroyStream).on(stream);
        self.call(record, |state, device| state.queues.destroy(device, stream))
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.call(self.record(Call::SynchronizeStream).on(stream), |state, device| {
            state.queues.running(device, stream)?;
            let end = state.queues.end(stream);
            synchronize(state, device, &end);
            Ok(())
        })
    }

    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()> {
        let bytes = transfer.row_bytes.saturating_mul(transfer.rows);
        let record = self.record(Call::Copy).on(stream).at(transfer.destination, bytes);
        let route = Route::Local(transfer.direction);
        self.call(record, |state, device| state.copy(device, stream, *transfer, route))
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<()> {
        let bytes = count.saturating_mul(pattern.len() as u64);
        self.call(self.record(Call::Fill).on(stream).at(address, bytes), |state, device| {
            let (work, spans) = Command::fill(device, address, pattern, count)?;
            state.submit(device, stream, work, spans)?;
            state.note(device, stream, Effect::of_write(address, bytes))
        })
    }
}

impl Events for SimDevice {
    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        self.call(self.record(Call::CreateEvent), |state, device| {
            Ok(state.create_event(device, kind))
        })
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        let record = self.record(Call::DestroyEvent).of(event.0);
        self.call(record, |state, device| state.destroy_event(device, event))
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        let record = self.record(Call::RecordEvent).on(stream).of(event.0);
        self.call(record, |state, device| state.record(device, event, stream))
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let record = self.record(Call::WaitEvent).on(stream).of(event.0);
        state::call_unless_ignored(&self.machine, record, |state, is_ignored| {
            if is_ignored { Ok(()) } else { state.wait(self.ordinal, stream, event) }
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        self.call(self.record(Call::QueryEvent).of(event.0), |state, device| {
            state.query(device, event)
        })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        self.call(self.record(Call::SynchronizeEvent).of(event.0), |state, device| {
            if let Some(point) = state.point(device, event)? {
                synchronize(state, device, &point);
            }
            Ok(())
        })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let record = self.record(Call::Elapsed).of(end.0);
        self.call(record, |state, device| state.elapsed(device, start, end))
    }
}

impl Modules for SimDevice {
    unsafe fn load_module(&self, image: &[u8]) -> Result<ModuleHandle> {
        // SAFETY: the caller vouches for the image.
        let program = unsafe { Program::load(image) };
        self.load(self.record(Call::LoadModule).sized(image.len() as u64), &program)
    }

    fn load_rust_kernel(&self, kernel: RustKernel) -> Result<ModuleHandle> {
        self.load(self.record(Call::LoadRustKernel), &Ok(Program::from_rust(kernel)))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        let mut unloaded = None;
        self.call(self.record(Call::UnloadModule).of(module.0), |state, device| {
            state.unload(device, module).map(|module| unloaded = module)
        })
    }

    unsafe fn function(&self, module: ModuleHandle, name: &str) -> Result<Function> {
        self.call(self.record(Call::Function), |state, device| {
            state.find_function(device, module, name)
        })
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()> {
        self.call(self.record(Call::Launch).on(stream).of(function.0), |state, device| {
            // SAFETY: the caller vouches for the arguments.
            unsafe { state.launch(device, stream, function, grid, arguments, None) }
        })
    }
}

impl Variables for SimDevice {
    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Range<u64>> {
        self.call(self.record(Call::Variable).of(module.0), |state, device| {
            state.find_variable(device, module, name)
        })
    }
}

impl Occupancy for SimDevice {
    unsafe fn limits(&self, function: FunctionHandle) -> Result<KernelLimits> {
        self.call(self.record(Call::Limits).of(function.0), |state, device| {
            state.limits(device, function)
        })
    }

    unsafe fn blocks_per_multiprocessor(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        self.call(self.record(Call::BlocksPerMultiprocessor).of(function.0), |state, device| {
            state.blocks_per_multiprocessor(device, function, threads, shared_bytes)
        })
    }
}

impl Capture for SimDevice {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        let record = self.record(Call::BeginCapture).on(stream);
        self.call(record, |state, device| state.begin_capture(device, stream))
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let record = self.record(Call::EndCapture).on(stream);
        self.call(record, |state, device| state.end_capture(device, stream))
    }

    unsafe fn launch_graph(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        let record = self.record(Call::LaunchGraph).on(stream).of(graph.0);
        self.call(record, |state, device| state.launch_graph(device, graph, stream))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        let record = self.record(Call::DestroyGraph).of(graph.0);
        self.call(record, |state, device| state.destroy_graph(device, graph))
    }
}

impl GraphNodes for SimDevice {
    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>> {
        let record = self.record(Call::Frontier).on(stream);
        self.call(record, |state, device| state.frontier(device, stream))
    }

    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()> {
        let record = self.record(Call::SetFrontier).on(stream);
        self.call(record, |state, device| state.set_frontier(device, stream, nodes))
    }

    unsafe fn record_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()> {
        let record = self.record(Call::RecordGraph).on(stream).of(graph.0);
        self.call(record, |state, device| state.record_graph(device, stream, graph))
    }

    unsafe fn record_time(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let record = self.record(Call::RecordTime).on(stream).of(event.0);
        self.call(record, |state, device| state.record_time(device, stream, event))
    }
}

impl Peer for SimDevice {
    fn enable_peer(&self, peer: usize) -> Result<bool> {
        let record = self.record(Call::EnablePeer).of(peer);
        self.call(record, |state, device| Ok(state.enable_peer(device, peer)?))
    }

    fn share_memory(&self, peer: usize) -> Result<bool> {
        let record = self.record(Call::EnablePeer).of(peer);
        self.call(record, |state, device| {
            Ok(state.enable_peer(device, peer)? && state.enable_peer(peer, device)?)
        })
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        destination: u64,
        peer: usize,
        source: u64,
        bytes: u64,
    ) -> Result<()> {
        let record = self.record(Call::CopyFromPeer).on(stream).of(peer).at(destination, bytes);
        let transfer = Transfer::new(Direction::DeviceToDevice, destination, source, bytes);
        self.call(record, |state, device| {
            state.copy(device, stream, transfer, Route::FromPeer(peer))
        })
    }
}

impl Compiler for SimDevice {
    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        self.compile_source(&Source::new(source).with_options(options))
    }

    fn compile_source(&self, source: &Source) -> Result<Vec<u8>> {
        // The compiler runs outside the lock.
        let image = program::compile_source(source, self.wave_width);
        self.call(self.record(Call::Compile), |_, _| Ok(image?))
    }
}

impl Sanitizer for SimDevice {
    fn compile_checked(&self, source: &Source) -> Result<Vec<u8>> {
        let image = sanitizer::compile(source, self.wave_width);
        self.call(self.record(Call::Compile), |_, _| Ok(image?))
    }

    fn wants_labels(&self) -> bool {
        true
    }

    fn watch(&self, range: Range<u64>, label: Option<String>, unwritten: bool) {
        sanitizer::watch(range, label, unwritten);
    }

    fn unwatch(&self, address: u64) {
        sanitizer::unwatch(address);
    }

    unsafe fn assume_written(&self, stream: StreamHandle, range: Range<u64>) -> Result<()> {
        self.note(stream, Effect::of_write(range.start, range.end - range.start));
        Ok(())
    }

    unsafe fn set_length(&self, stream: StreamHandle, range: Range<u64>) -> Result<()> {
        self.note(stream, Effect::of_length(range));
        Ok(())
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
        self.call(self.record(Call::Launch).on(stream).of(function.0), |state, device| {
            let checking = Some((declarations, checks));
            // SAFETY: the caller vouches for the arguments.
            unsafe { state.launch(device, stream, function, grid, arguments, checking) }
        })
    }
}
