//! Ordering, memory, capture and faults.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use strex_platform::{
    Argument, Direction, ErrorKind, EventKind, Grid, RustKernel, StreamHandle, Transfer,
};

use crate::rig::Rig;

const ONE: Grid = Grid::new([1; 3], [1; 3]);

fn enqueue(rig: &Rig, work: impl Fn() + Send + Sync + 'static) {
    rig.launch(rig.rust(RustKernel::new(move |_, ()| work())), ONE, &[]);
}

/// Returns once the stream is inside a kernel, which runs until the result is called.
fn hold(rig: &Rig) -> impl FnOnce() + use<> {
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    enqueue(rig, move || _ = (inside.wait(), inside.wait()));
    gate.wait();
    move || _ = gate.wait()
}

#[test]
fn a_wait_holds_even_when_its_event_and_stream_are_destroyed() {
    static VALUE: AtomicU32 = AtomicU32::new(0);
    let (first, second) = (Rig::new(), Rig::new());
    let release = hold(&first);
    enqueue(&first, || VALUE.store(3, SeqCst));
    let event = first.record(EventKind::Order);
    unsafe { second.device.wait_event(second.stream, event) }.unwrap();
    unsafe { first.device.destroy_event(event) }.unwrap();
    drop(first);
    enqueue(&second, || VALUE.store(VALUE.load(SeqCst) * 2, SeqCst));
    let end = second.record(EventKind::Order);
    assert!(!unsafe { second.device.query_event(end) }.unwrap());
    release();
    unsafe { second.device.synchronize_event(end) }.unwrap();
    assert_eq!(VALUE.load(SeqCst), 6);
}

#[test]
fn no_wake_up_is_lost_among_many_waiters() {
    let (rig, count) = (Rig::new(), Arc::new(AtomicU32::new(0)));
    let counted = count.clone();
    let add = rig.rust(RustKernel::new(move |_, ()| _ = counted.fetch_add(1, SeqCst)));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..500 {
                    let before = count.load(SeqCst);
                    rig.launch(add, Grid::new([3, 1, 1], [1; 3]), &[]);
                    rig.synchronize().unwrap();
                    assert!(count.load(SeqCst) >= before + 3);
                }
            });
        }
    });
    assert_eq!(count.load(SeqCst), 6000);
}

#[test]
fn timing_events_span_the_work_between_them() {
    let (rig, pause) = (Rig::new(), std::time::Duration::from_millis(5));
    let start = rig.record(EventKind::Timing);
    enqueue(&rig, move || std::thread::sleep(pause));
    let end = rig.record(EventKind::Timing);
    rig.synchronize().unwrap();
    assert!(unsafe { rig.device.elapsed(start, end) }.unwrap() >= pause);
    assert!(unsafe { rig.device.elapsed(end, start) }.unwrap().is_zero());
}

#[test]
fn blocks_run_at_once_on_different_cores() {
    let rig = Rig::new();
    let cores = std::thread::available_parallelism().unwrap().get().min(2);
    let meeting = Barrier::new(cores);
    let meet = rig.rust(RustKernel::new(move |_, ()| _ = meeting.wait()));
    rig.launch(meet, Grid::new([cores as u32, 1, 1], [1; 3]), &[]);
    rig.synchronize().unwrap();
}

#[test]
fn fills_and_pitched_copies_span_mapped_pages() {
    let rig = Rig::new();
    let (device, pages) = (&rig.device, rig.device.virtual_memory().unwrap());
    let (page, mut out) = (pages.page_size(), [0u8; 8]);
    let start = pages.reserve(64 * page).unwrap();
    assert_eq!(start % page, 0);
    let rows = Transfer::new(Direction::DeviceToHost, out.as_mut_ptr() as u64, start + page - 2, 3);
    unsafe {
        pages.map(start, page).unwrap();
        pages.map(start + page, page).unwrap();
        device.fill(rig.stream, start, &[1, 2, 3, 4], page / 2).unwrap();
        device.fill(rig.stream, start + page + 4, &[9], 1).unwrap();
        device.copy(rig.stream, &rows.pitched(2, 4, 5)).unwrap();
        rig.synchronize().unwrap();
        assert_eq!(out, [3, 4, 1, 0, 4, 9, 2, 0]);
        pages.unmap(start, page).unwrap();
        pages.map(start, page).unwrap();
        assert_eq!(*(start as *const u32), 0, "the old page was not given back");
        pages.unmap(start, page).unwrap();
        pages.unmap(start + page, page).unwrap();
        pages.unreserve(start, 64 * page).unwrap();
    }
}

#[test]
fn memory_runs_out_before_the_machines_does_even_if_it_is_untouched() {
    let device = &Rig::new().device.clone();
    let total = device.memory_info().unwrap().total;
    assert_eq!(device.allocate(u64::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let bytes = total / 64;
    let blocks: Vec<_> = (0..70).map_while(|_| device.allocate(bytes).ok()).collect();
    assert!((1..=64).contains(&blocks.len()));
    blocks.into_iter().for_each(|address| unsafe { device.free(address, bytes) }.unwrap());
    unsafe { device.free(device.allocate(bytes).unwrap(), bytes) }.unwrap();
}

#[test]
fn a_graph_runs_only_when_launched_with_the_arguments_that_it_captured() {
    static SUM: AtomicU32 = AtomicU32::new(0);
    let rig = Rig::new();
    let capture = rig.device.capture().unwrap();
    let add = rig.rust(RustKernel::new(|_, (n,): (u32,)| _ = SUM.fetch_add(n, SeqCst)));
    unsafe {
        capture.begin_capture(rig.stream).unwrap();
        (1..=3u32).for_each(|n| rig.launch(add, ONE, &[Argument::of(&n)]));
        let graph = capture.end_capture(rig.stream).unwrap();
        for replays in 0..3 {
            rig.synchronize().unwrap();
            assert_eq!(SUM.load(SeqCst), 6 * replays);
            capture.launch_graph(graph, rig.stream).unwrap();
        }
        rig.synchronize().unwrap();
        capture.destroy_graph(graph).unwrap();
    }
}

#[test]
fn a_launch_that_does_not_fit_its_kernel_is_refused() {
    let rig = Rig::new();
    let (kernel, good) = (rig.rust(RustKernel::new(|_, (_,): (u32,)| {})), [Argument::of(&1u32)]);
    for (grid, arguments, cause) in [
        (ONE, &[][..], "takes 1 arguments, but was given 0"),
        (ONE, &[Argument::of(&1u64)], "argument 1 has 8 bytes, not 4"),
        (Grid::new([1; 3], [1 << 16, 1 << 16, 1]), &good, "1 to 1024 threads"),
        (Grid::linear(usize::MAX), &good, "blocks"),
        (ONE.with_shared_bytes(1 << 20), &good, "shared bytes"),
    ] {
        let error = unsafe { rig.device.launch(rig.stream, kernel, &grid, arguments) }.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause));
    }
    rig.synchronize().unwrap();
}

#[test]
fn only_the_devices_own_streams_can_be_adopted() {
    let (rig, other) = (Rig::new(), Rig::new());
    let check = |stream| unsafe { rig.device.check_foreign_stream(stream) }.is_ok();
    assert_eq!([rig.stream, other.stream, StreamHandle(0)].map(check), [true, false, false]);
}

#[test]
fn a_panic_reaches_every_waiter_once_nothing_is_running() {
    static LATER: AtomicU32 = AtomicU32::new(0);
    let faulty = Rig::new();
    let busy = Rig::on(faulty.device.clone());
    let (release_faulty, release_busy) = (hold(&faulty), hold(&busy));
    let (panicking, panicked) = std::sync::mpsc::channel();
    enqueue(&faulty, move || {
        panicking.send(()).unwrap();
        panic!("on purpose");
    });
    enqueue(&faulty, || LATER.store(1, SeqCst));
    let event = faulty.record(EventKind::Order);
    release_faulty();
    panicked.recv().unwrap();
    assert!(!unsafe { faulty.device.query_event(event) }.unwrap(), "a kernel is still running");
    release_busy();
    let waited = unsafe { faulty.device.synchronize_event(event) };
    for result in [waited, busy.synchronize(), busy.device.allocate(1).map(drop)] {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::DeviceLost && error.to_string().contains("on purpose"));
    }
    assert_eq!(LATER.load(SeqCst), 0);
    Rig::new().synchronize().unwrap();
}

#[test]
fn a_panic_whose_payload_panics_too_is_still_a_fault() {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let rig = Rig::new();
    enqueue(&rig, || std::panic::panic_any(Payload));
    let waited = unsafe { rig.device.synchronize_stream(rig.stream) };
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::DeviceLost);
}
