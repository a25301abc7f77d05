//! The conformance suite fails a backend that has one flaw.
//!
//! The backend wraps the simulator, whose late schedule lets work overtake on every run.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use strex::sim::{Schedule, Sim};
use strex_platform::{
    Argument, Compiler, DeviceInfo, Error, ErrorKind, EventHandle, EventKind, Events, Executor,
    Function, FunctionHandle, Grid, Memory, MemoryInfo, ModuleHandle, Modules, Platform, Priority,
    Result, StreamHandle, Streams, Transfer,
};
use strex_test::conformance::{Outcome, Suite};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    DropsWaits,
    CompletesEarly,
    FillsOneShort,
    IgnoresPitch,
    FlattensGrids,
    MisstatesWaveWidth,
    PanicsInFills,
    RefusesFills,
}

#[derive(Debug)]
struct Flawed<T: ?Sized>(Arc<T>, Flaw);

// SAFETY: it wraps the executors of one platform, under their own ordinals.
unsafe impl Platform for Flawed<dyn Platform> {
    fn name(&self) -> &str {
        "flawed"
    }

    fn device_count(&self) -> Result<usize> {
        self.0.device_count()
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        let mut info = self.0.describe(ordinal)?;
        info.wave_width *= if self.1 == Flaw::MisstatesWaveWidth { 2 } else { 1 };
        Ok(info)
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>> {
        Ok(Arc::new(Flawed(self.0.open(ordinal)?, self.1)))
    }
}

// SAFETY: the flaws break the contract on purpose. The simulator runs work only inside its calls, and
// refuses what would touch freed memory, so they give wrong data and no more.
unsafe impl Executor for Flawed<dyn Executor> {
    fn compiler(&self) -> Option<&dyn Compiler> {
        self.0.compiler()
    }
}

macro_rules! forward {
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        unsafe fn $name(&self, $($argument: $type),*) -> Result<$output> {
            // SAFETY: the caller's promise is the same.
            unsafe { self.0.$name($($argument),*) }
        }
    )*};
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> Result<$output> {
            self.0.$name($($argument),*)
        }
    )*};
}

impl Memory for Flawed<dyn Executor> {
    forward! {
        fn memory_info() -> MemoryInfo;
        fn allocate(bytes: u64) -> u64;
        fn allocate_pinned(bytes: usize) -> NonNull<u8>;
    }
    forward! {
        unsafe fn free(address: u64, bytes: u64) -> ();
        unsafe fn free_pinned(pointer: NonNull<u8>, bytes: usize) -> ();
    }
}

impl Streams for Flawed<dyn Executor> {
    forward! { fn create_stream(priority: Priority) -> StreamHandle; }
    forward! {
        unsafe fn destroy_stream(stream: StreamHandle) -> ();
        unsafe fn synchronize_stream(stream: StreamHandle) -> ();
    }

    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()> {
        let mut transfer = *transfer;
        if self.1 == Flaw::IgnoresPitch {
            transfer.source_pitch = transfer.row_bytes;
        }
        // SAFETY: it reads within what the caller vouches for.
        unsafe { self.0.copy(stream, &transfer) }
    }

    unsafe fn fill(&self, stream: StreamHandle, to: u64, pattern: &[u8], count: u64) -> Result<()> {
        let count = match self.1 {
            Flaw::PanicsInFills => panic!("fills are not written"),
            Flaw::RefusesFills => return Err(Error::new(ErrorKind::Unsupported, "no fills here")),
            Flaw::FillsOneShort if count > 1 => count - 1,
            _ => count,
        };
        // SAFETY: it writes within what the caller vouches for.
        unsafe { self.0.fill(stream, to, pattern, count) }
    }
}

impl Events for Flawed<dyn Executor> {
    forward! { fn create_event(kind: EventKind) -> EventHandle; }
    forward! {
        unsafe fn destroy_event(event: EventHandle) -> ();
        unsafe fn record_event(event: EventHandle, stream: StreamHandle) -> ();
        unsafe fn synchronize_event(event: EventHandle) -> ();
        unsafe fn elapsed(start: EventHandle, end: EventHandle) -> Duration;
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        if self.1 == Flaw::DropsWaits {
            return Ok(());
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.wait_event(stream, event) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the caller's promise is the same.
        Ok(self.1 == Flaw::CompletesEarly || unsafe { self.0.query_event(event) }?)
    }
}

impl Modules for Flawed<dyn Executor> {
    forward! {
        unsafe fn load_module(image: &[u8]) -> ModuleHandle;
        unsafe fn unload_module(module: ModuleHandle) -> ();
        unsafe fn function(module: ModuleHandle, name: &str) -> Function;
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()> {
        let mut grid = *grid;
        if self.1 == Flaw::FlattensGrids {
            grid.blocks[2] = 1;
        }
        // SAFETY: it runs some of the blocks that the caller vouches for.
        unsafe { self.0.launch(stream, function, &grid, arguments) }
    }
}

fn suite(flaw: Flaw) -> Suite {
    let sim = Sim::builder().schedule(Schedule::Late).build();
    Suite::new(Arc::new(Flawed(sim.platform(), flaw)), 0)
}

#[test]
fn each_flaw_fails_a_check_that_passes_without_it() {
    // No cause is given where the simulator may refuse a call before any data is wrong.
    for (flaw, check, cause) in [
        (Flaw::DropsWaits, "stream/read-after-write", "a read on another stream: element 0"),
        (Flaw::DropsWaits, "stream/write-after-reads", ""),
        (Flaw::DropsWaits, "stream/write-after-write", ""),
        (Flaw::DropsWaits, "event/marks", ""),
        (Flaw::DropsWaits, "raw/scope", ""),
        (Flaw::CompletesEarly, "stream/host-takes-its-turn", ""),
        (Flaw::FillsOneShort, "copy/fills", "u8: element 2 of 3 is 255, not 0 (copies.rs:"),
        (Flaw::IgnoresPitch, "copy/pitched", "rows from the host"),
        (Flaw::FlattensGrids, "kernel/three-dimensions", "coordinates"),
        (Flaw::MisstatesWaveWidth, "kernel/waves", "shuffles"),
        (Flaw::PanicsInFills, "copy/fills", "it panicked: fills are not written"),
        (Flaw::RefusesFills, "copy/fills", "Unsupported: no fills here (copies.rs:"),
    ] {
        assert_eq!(suite(Flaw::None).run(check), Some(Outcome::Passed), "{check}");
        let outcome = suite(flaw).run(check).unwrap();
        let as_expected = matches!(&outcome, Outcome::Failed(text) if text.contains(cause));
        assert!(as_expected, "{flaw:?} in {check}: {outcome:?}");
    }
}

#[test]
fn checks_go_on_after_a_panic_and_missing_capabilities_are_skips() {
    let outcomes: Vec<_> = suite(Flaw::PanicsInFills).run_all().collect();
    let outcome = |name| &outcomes.iter().find(|check| check.0 == name).unwrap().1;
    assert!(matches!(outcome("backend/allocation"), Outcome::Failed(_)));
    assert_eq!(*outcome("event/futures"), Outcome::Passed);
    let no_capture = Outcome::Skipped("this device cannot capture graphs".to_owned());
    assert_eq!(*outcome("capture/replay"), no_capture);
}
