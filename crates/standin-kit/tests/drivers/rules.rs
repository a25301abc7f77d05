//! The stand-ins themselves: each rule is enforced, so the other tests mean something by passing.

use std::os::unix::process::ExitStatusExt;

use standin_kit::Vendor;

use crate::Case;
use crate::raw::{Raw, at};

for_each_vendor! {
    an_object_needs_its_own_context,
    only_cuda_may_record_a_pending_event,
    part_of_a_mapping_cannot_be_unmapped,
    a_mapping_is_unusable_until_access_is_set,
    the_legacy_stream_cannot_be_captured,
    a_global_capture_forbids_a_query_on_another_thread,
    a_race_between_streams_is_a_violation,
    the_legacy_stream_orders_blocking_streams,
    a_call_after_the_exit_handler_is_a_violation,
    a_call_in_a_forked_child_is_a_violation,
    an_idle_driver_does_no_work,
    only_cuda_may_query_an_event_whose_stream_is_gone,
    only_cuda_may_query_an_event_that_a_thread_sleeps_on,
    only_hip_6_3_refuses_a_fill_across_mappings,
}

const PAGE: usize = 2 << 20;
const NON_BLOCKING: usize = 1;
const RECORD: [&str; 2] = ["cuEventRecord", "hipEventRecord"];
const QUERY: [&str; 2] = ["cuEventQuery", "hipEventQuery"];
const BEGIN_CAPTURE: [&str; 2] = ["cuStreamBeginCapture_v2", "hipStreamBeginCapture"];

fn on_device(case: &Case) -> Raw {
    let raw = Raw::open(case);
    raw.select(0);
    raw
}

#[track_caller]
fn violates(case: &Case, rule: &str, body: impl FnOnce(&Raw)) {
    let ended = case.child(|| body(&on_device(case)));
    ended.says(&["stand-in driver: violation in", rule]);
    assert_eq!(ended.status.signal(), Some(libc::SIGABRT));
}

fn map_two_pages(raw: &Raw) -> usize {
    let on_device_0: [u32; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
    let address = raw.get(["cuMemAddressReserve", "hipMemAddressReserve"], &[2 * PAGE]);
    let handle = raw.get(["cuMemCreate", "hipMemCreate"], &[2 * PAGE, at(&on_device_0)]);
    raw.call(["cuMemMap", "hipMemMap"], &[address, 2 * PAGE, 0, handle]);
    address
}

fn download(raw: &Raw, address: usize, stream: usize) -> [u8; 4] {
    let mut bytes = [0; 4];
    let arguments = [bytes.as_mut_ptr().expose_provenance(), address, 4, stream];
    raw.call(["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"], &arguments);
    bytes
}

fn an_object_needs_its_own_context(mut case: Case) {
    violates(case.cards("*2"), "on device 1 is current", |raw| {
        let (address, stream) = (raw.allocate(4), raw.stream(NON_BLOCKING));
        raw.select(1);
        raw.fill(address, 0, 4, stream);
    });
}

fn only_cuda_may_record_a_pending_event(case: Case) {
    let record_twice = |raw: &Raw| {
        let (address, stream, event) = (raw.allocate(4), raw.stream(NON_BLOCKING), raw.event());
        raw.fill(address, 0, 4, stream);
        raw.call(RECORD, &[event, stream]);
        raw.call(RECORD, &[event, stream]);
    };
    only_hip_forbids(&case, "hipEventRecord", record_twice);
}

fn part_of_a_mapping_cannot_be_unmapped(case: Case) {
    violates(&case, "not one whole mapping", |raw| {
        raw.call(["cuMemUnmap", "hipMemUnmap"], &[map_two_pages(raw), PAGE]);
    });
}

fn a_mapping_is_unusable_until_access_is_set(case: Case) {
    violates(&case, "was not given access", |raw| raw.fill(map_two_pages(raw), 0, 4, 0));
}

fn the_legacy_stream_cannot_be_captured(case: Case) {
    violates(&case, "legacy stream cannot be captured", |raw| raw.call(BEGIN_CAPTURE, &[0, 2]));
}

fn a_global_capture_forbids_a_query_on_another_thread(case: Case) {
    violates(&case, "invalidates a capture", |raw| {
        let event = raw.event();
        raw.call(BEGIN_CAPTURE, &[raw.stream(NON_BLOCKING), 0]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                raw.select(0);
                raw.call(QUERY, &[event]);
            });
        });
    });
}

fn a_race_between_streams_is_a_violation(case: Case) {
    violates(&case, "MemsetD8Async", |raw| {
        let address = raw.allocate(4);
        raw.fill(address, 1, 4, 0);
        raw.fill(address, 2, 4, raw.stream(NON_BLOCKING));
    });
}

fn the_legacy_stream_orders_blocking_streams(case: Case) {
    case.child(|| {
        let raw = on_device(&case);
        let (address, per_thread) = (raw.allocate(4), 2);
        raw.fill(address, 1, 4, raw.stream(0));
        raw.fill(address, 2, 3, 0);
        raw.fill(address, 3, 2, per_thread);
        assert_eq!(download(&raw, address, 0), [3, 3, 2, 1]);
    })
    .is_clean();
}

fn a_call_after_the_exit_handler_is_a_violation(case: Case) {
    static RAW: std::sync::OnceLock<Raw> = std::sync::OnceLock::new();
    extern "C" fn late() {
        RAW.get().unwrap().current();
    }
    let ended = case.child(|| {
        // SAFETY: the handler is a function of this program.
        unsafe { libc::atexit(late) };
        RAW.get_or_init(|| on_device(&case));
    });
    assert!(!ended.says(&["after the driver's exit handler"]).status.success());
}

fn a_call_in_a_forked_child_is_a_violation(case: Case) {
    let ended = case.child(|| {
        let raw = on_device(&case);
        let status = crate::exit::forked(|| _ = raw.current());
        assert_eq!(status.signal(), Some(libc::SIGABRT));
    });
    ended.succeeds().says(&["in a child forked after initialisation"]);
}

fn an_idle_driver_does_no_work(mut case: Case) {
    case.env("STANDIN_IDLE", "1");
    case.child(|| {
        let raw = on_device(&case);
        let address = raw.allocate(4);
        raw.fill(address, 1, 4, 0);
        assert_eq!(download(&raw, address, 0), [0; 4]);

        let device = strex::open(0).unwrap();
        let fault = device.compile(crate::SAXPY).unwrap().kernel("fault").unwrap();
        // SAFETY: the kernel takes no arguments.
        unsafe { device.stream().launch(&fault, strex::Grid::linear(1), ()) }.unwrap();
        device.synchronize().unwrap();
    })
    .is_clean();
}

/// The body is fine on CUDA, and breaks a rule of HIP's.
fn only_hip_forbids(case: &Case, rule: &str, body: impl FnOnce(&Raw)) {
    match case.vendor {
        Vendor::Cuda => _ = case.child(|| body(&on_device(case))).is_clean(),
        Vendor::Rocm => violates(case, rule, body),
    }
}

fn only_cuda_may_query_an_event_whose_stream_is_gone(case: Case) {
    only_hip_forbids(&case, "is destroyed", |raw| {
        let (stream, event) = (raw.stream(NON_BLOCKING), raw.event());
        raw.call(RECORD, &[event, stream]);
        raw.call(["cuStreamDestroy_v2", "hipStreamDestroy"], &[stream]);
        raw.status(QUERY, &[event]);
    });
}

fn only_cuda_may_query_an_event_that_a_thread_sleeps_on(case: Case) {
    only_hip_forbids(&case, "a thread sleeps on the event", |raw| {
        let (address, stream, event) = (raw.allocate(4), raw.stream(NON_BLOCKING), raw.event());
        let control = |name| raw.call([name; 2], &[case.vendor as usize, stream]);
        control("standinHold");
        raw.fill(address, 0, 4, stream);
        raw.call(RECORD, &[event, stream]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                raw.select(0);
                raw.call(["cuEventSynchronize", "hipEventSynchronize"], &[event]);
            });
            // On HIP this ends the process as soon as the other thread sleeps.
            for _ in 0..case.pick(10, u32::MAX) {
                assert_eq!(raw.status(QUERY, &[event]), 600);
                std::thread::yield_now();
            }
            control("standinRelease");
        });
    });
}

fn only_hip_6_3_refuses_a_fill_across_mappings(case: Case) {
    case.child(|| {
        let (raw, on_device_0) = (on_device(&case), [1u32, 0, 1, 0, 0, 0, 0, 0]);
        let base = raw.get(["cuMemAddressReserve", "hipMemAddressReserve"], &[2 * PAGE]);
        for address in [base, base + PAGE] {
            let handle = raw.get(["cuMemCreate", "hipMemCreate"], &[PAGE, at(&on_device_0)]);
            raw.call(["cuMemMap", "hipMemMap"], &[address, PAGE, 0, handle]);
            raw.call(["cuMemSetAccess", "hipMemSetAccess"], &[address, PAGE, at(&[1u32, 0, 3]), 1]);
        }
        let status =
            raw.status(["cuMemsetD8Async", "hipMemsetD8Async"], &[base + PAGE - 1, 0, 2, 0]);
        assert_eq!(status, case.pick(0, 1));
    })
    .is_clean();
}
