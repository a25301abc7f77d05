//! A whole backend, and the conformance suite run on it: `cargo run --example backend`.
//!
//! Its memory is the heap, its kernels are Rust functions, and it does each piece of work inside the
//! call that queues it. So streams need no state, and every event is already complete. It offers no
//! optional capability, and the suite skips the checks for those.

use std::alloc::{self, Layout};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use strex_platform::{
    Argument, Description, DeviceInfo, Error, ErrorKind, EventHandle, EventKind, Events, Executor,
    Function, FunctionHandle, Grid, Memory, MemoryInfo, ModuleHandle, Modules, Platform, Priority,
    Result, RustKernel, StreamHandle, Streams, Transfer,
};
use strex_test::conformance::{Outcome, Suite};

const TOTAL: u64 = 1 << 30;

/// Executors of one device share its memory and its handles, so the counts are not theirs.
static USED: AtomicU64 = AtomicU64::new(0);
static STREAMS: AtomicUsize = AtomicUsize::new(1);

/// The platform, and the executor of its one device.
#[derive(Debug)]
struct Inline;

// SAFETY: there is one device, and all of its executors are alike.
unsafe impl Platform for Inline {
    fn name(&self) -> &str {
        "inline"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        if ordinal > 0 {
            return Err(Error::new(ErrorKind::NotFound, "the inline platform has one device"));
        }
        let mut info = DeviceInfo::new(Description::new(0, "The calling thread"), TOTAL);
        info.is_gpu = false;
        Ok(info)
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>> {
        self.describe(ordinal)?;
        Ok(Arc::new(Self))
    }
}

// SAFETY: work is complete when its call returns, so it is in order and never reported early.
unsafe impl Executor for Inline {}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 256).ok()
}

fn no_room(bytes: u64) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the inline device has no room for {bytes} bytes"))
}

impl Memory for Inline {
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo { free: TOTAL - USED.load(Relaxed), total: TOTAL })
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        Ok(self.allocate_pinned(bytes as usize)?.as_ptr().expose_provenance() as u64)
    }

    unsafe fn free(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: `allocate` made the address from such a block.
        unsafe { self.free_pinned(NonNull::new_unchecked(address as *mut u8), bytes as usize) }
    }

    fn allocate_pinned(&self, size: usize) -> Result<NonNull<u8>> {
        let bytes = size as u64;
        let take = |used: u64| used.checked_add(bytes).filter(|&used| used <= TOTAL);
        USED.fetch_update(Relaxed, Relaxed, take).map_err(|_| no_room(bytes))?;
        // SAFETY: the layout's size is not zero.
        let block =
            layout(size).and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        block.ok_or_else(|| no_room(bytes)).inspect_err(|_| _ = USED.fetch_sub(bytes, Relaxed))
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, size: usize) -> Result<()> {
        // SAFETY: the block was allocated with this layout, which therefore exists.
        unsafe { alloc::dealloc(pointer.as_ptr(), layout(size).unwrap_unchecked()) };
        USED.fetch_sub(size as u64, Relaxed);
        Ok(())
    }
}

impl Streams for Inline {
    fn create_stream(&self, _: Priority) -> Result<StreamHandle> {
        Ok(StreamHandle(STREAMS.fetch_add(1, Relaxed)))
    }

    unsafe fn destroy_stream(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn synchronize_stream(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: StreamHandle, transfer: &Transfer) -> Result<()> {
        let bytes = transfer.row_bytes as usize;
        for (to, from) in transfer.row_addresses() {
            // SAFETY: the caller keeps both rows in bounds, apart and free of races.
            unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        }
        Ok(())
    }

    unsafe fn fill(&self, _: StreamHandle, address: u64, pattern: &[u8], count: u64) -> Result<()> {
        let bytes = pattern.repeat(count as usize);
        // SAFETY: the caller keeps the range in bounds and free of races.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }
}

/// An event is a boxed `Instant`: the time of its last record.
impl Events for Inline {
    fn create_event(&self, _: EventKind) -> Result<EventHandle> {
        Ok(EventHandle(Box::into_raw(Box::new(Instant::now())).expose_provenance()))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is a box, and is not used again.
        drop(unsafe { Box::<Instant>::from_raw(event.as_ptr()) });
        Ok(())
    }

    unsafe fn record_event(&self, event: EventHandle, _: StreamHandle) -> Result<()> {
        // SAFETY: the event is live, and no other thread is using it.
        unsafe { *event.as_ptr() = Instant::now() };
        Ok(())
    }

    unsafe fn wait_event(&self, _: StreamHandle, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn query_event(&self, _: EventHandle) -> Result<bool> {
        Ok(true)
    }

    unsafe fn synchronize_event(&self, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        // SAFETY: both events are live, and neither is being recorded.
        Ok(unsafe { Instant::saturating_duration_since(&*end.as_ptr(), *start.as_ptr()) })
    }
}

/// A module is a boxed `RustKernel`, and its function is the same pointer.
impl Modules for Inline {
    unsafe fn load_module(&self, _: &[u8]) -> Result<ModuleHandle> {
        Err(Error::new(ErrorKind::Unsupported, "the inline device runs only Rust functions"))
    }

    fn load_rust_kernel(&self, kernel: RustKernel) -> Result<ModuleHandle> {
        Ok(ModuleHandle(Box::into_raw(Box::new(kernel)).expose_provenance()))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is a box, and is not used again.
        drop(unsafe { Box::<RustKernel>::from_raw(module.as_ptr()) });
        Ok(())
    }

    unsafe fn function(&self, module: ModuleHandle, _: &str) -> Result<Function> {
        // SAFETY: the module is loaded.
        let kernel: &RustKernel = unsafe { &*module.as_ptr() };
        let sizes = kernel.parameters().iter().map(|parameter| parameter.size()).collect();
        Ok(Function::new(FunctionHandle(module.0), Some(sizes)))
    }

    unsafe fn launch(
        &self,
        _: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()> {
        let values: Vec<_> = arguments.iter().map(|argument| argument.value).collect();
        let [nx, ny, nz] = grid.blocks;
        let blocks =
            (0..nz).flat_map(|z| (0..ny).flat_map(move |y| (0..nx).map(move |x| [x, y, z])));
        // SAFETY: the module is loaded, and the arguments match its parameters.
        let run = |block| unsafe { RustKernel::run(&*function.as_ptr(), grid, block, &values) };
        catch_unwind(AssertUnwindSafe(|| blocks.for_each(run)))
            .map_err(|_| Error::new(ErrorKind::DeviceLost, "a kernel panicked"))
    }
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for (name, outcome) in Suite::new(Arc::new(Inline), 0).run_all() {
        println!("{name}: {outcome:?}");
        if matches!(outcome, Outcome::Failed(_)) {
            status = ExitCode::FAILURE;
        }
    }
    status
}

#[test]
fn it_passes_every_check_of_what_it_offers() {
    for (name, outcome) in Suite::new(Arc::new(Inline), 0).run_all() {
        let needs_more = ["kernel/", "capture", "pages", "between-cards", "adopted-stream"];
        let may_skip = needs_more.iter().any(|part| name.contains(part));
        let skipped = matches!(outcome, Outcome::Skipped(_));
        assert!(outcome == Outcome::Passed || (skipped && may_skip), "{name}: {outcome:?}");
    }
}
