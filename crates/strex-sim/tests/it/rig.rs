//! Short, safe names for the backend's calls.
//!
//! They are sound here for any arguments, because the simulator checks each call and skips those
//! that break the rules, and because `add` stays within the extents that it is given.

use std::sync::Arc;

use strex_platform::{
    Argument, Direction, EventHandle, EventKind, Executor, FunctionHandle, GraphHandle, Grid,
    ModuleHandle, Priority, Result, RustKernel, StreamHandle, Transfer,
};
use strex_sim::{Builder, Schedule, Sim, ViolationKind};

pub(crate) const PAGE: u64 = 2 << 20;
pub(crate) const SCHEDULES: [Schedule; 3] = [Schedule::Late, Schedule::Random, Schedule::Eager];

/// Makes an unsafe call that the simulator checks.
macro_rules! checked {
    ($call:expr) => {
        // SAFETY: see the header of `rig`.
        unsafe { $call }
    };
}
pub(crate) use checked;

/// One device, with two streams and a kernel.
pub(crate) struct Rig {
    pub(crate) sim: Sim,
    pub(crate) device: Arc<dyn Executor>,
    pub(crate) a: StreamHandle,
    pub(crate) b: StreamHandle,
    pub(crate) module: ModuleHandle,
    pub(crate) kernel: FunctionHandle,
}

impl Rig {
    pub(crate) fn late() -> Self {
        Self::new(Sim::builder().schedule(Schedule::Late))
    }

    pub(crate) fn new(builder: Builder) -> Self {
        Self::open(&builder.build(), 0)
    }

    pub(crate) fn open(sim: &Sim, ordinal: usize) -> Self {
        let device = sim.platform().open(ordinal).unwrap();
        let [a, b] = [(); 2].map(|()| device.create_stream(Priority::Normal).unwrap());
        let add = RustKernel::new(|_, (to, from, n): (*mut u8, *const u8, usize)| {
            // SAFETY: both have `n` bytes.
            (0..n).for_each(|i| unsafe { *to.add(i) = (*to.add(i)).wrapping_add(*from.add(i)) });
        });
        let module = device.load_rust_kernel(add).unwrap();
        let kernel = checked!(device.function(module, "add")).unwrap().handle;
        Self { sim: sim.clone(), device, a, b, module, kernel }
    }

    pub(crate) fn stream(&self) -> StreamHandle {
        self.device.create_stream(Priority::Normal).unwrap()
    }

    pub(crate) fn allocate(&self, bytes: u64) -> u64 {
        self.device.allocate(bytes).unwrap()
    }

    pub(crate) fn pin(&self, contents: &[u8]) -> u64 {
        let pinned = self.device.allocate_pinned(contents.len()).unwrap().as_ptr();
        let address = pinned.expose_provenance() as u64;
        poke(address, contents);
        address
    }

    pub(crate) fn fill(&self, stream: StreamHandle, at: u64, byte: u8, bytes: u64) -> Result<()> {
        checked!(self.device.fill(stream, at, &[byte], bytes))
    }

    pub(crate) fn copy(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: u64,
        from: u64,
        bytes: u64,
    ) -> Result<()> {
        checked!(self.device.copy(stream, &Transfer::new(direction, to, from, bytes)))
    }

    /// Launches `to[i] += from[i]`.
    pub(crate) fn add(&self, stream: StreamHandle, to: u64, from: u64, n: u64) -> Result<()> {
        let arguments = [
            Argument::of(&to).with_extent(n),
            Argument::of(&from).with_extent(n),
            Argument::of(&n),
        ];
        checked!(self.device.launch(stream, self.kernel, &Grid::linear(1), &arguments))
    }

    pub(crate) fn mark(&self, stream: StreamHandle) -> EventHandle {
        let event = self.device.create_event(EventKind::Timing).unwrap();
        checked!(self.device.record_event(event, stream)).unwrap();
        event
    }

    pub(crate) fn wait(&self, stream: StreamHandle, event: EventHandle) {
        checked!(self.device.wait_event(stream, event)).unwrap();
    }

    pub(crate) fn query(&self, event: EventHandle) -> bool {
        checked!(self.device.query_event(event)).unwrap()
    }

    pub(crate) fn sync(&self, stream: StreamHandle) -> Result<()> {
        checked!(self.device.synchronize_stream(stream))
    }

    pub(crate) fn capture(&self, stream: StreamHandle, work: impl FnOnce()) -> GraphHandle {
        let capture = self.device.capture().unwrap();
        checked!(capture.begin_capture(stream)).unwrap();
        work();
        checked!(capture.end_capture(stream)).unwrap()
    }

    pub(crate) fn replay(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        checked!(self.device.capture().unwrap().launch_graph(graph, stream))
    }

    pub(crate) fn violations(&self) -> Vec<ViolationKind> {
        self.sim.violations().iter().map(|violation| violation.kind()).collect()
    }

    /// Asserts that the call was refused, for the latest violation, which has that kind.
    #[track_caller]
    pub(crate) fn refuses<T: std::fmt::Debug>(&self, kind: ViolationKind, result: Result<T>) {
        let error = result.unwrap_err();
        assert_eq!(error.detail(), self.sim.violations().last(), "{error}");
        assert_eq!(self.violations().last(), Some(&kind), "{error}");
    }
}

/// Reads memory of the simulator's as it is now: device addresses are host addresses.
pub(crate) fn peek(address: u64, bytes: usize) -> Vec<u8> {
    // SAFETY: tests pass live memory, and no other thread is running work on it.
    unsafe { std::slice::from_raw_parts(address as *const u8, bytes).to_vec() }
}

pub(crate) fn poke(address: u64, contents: &[u8]) {
    // SAFETY: as in `peek`.
    unsafe { (address as *mut u8).copy_from(contents.as_ptr(), contents.len()) }
}
