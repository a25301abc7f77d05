//! Statuses that a running driver returns.

use std::sync::mpsc;

use strex::{ErrorKind, Grid, MemoryKind, Options};

use crate::case::assert_has;
use crate::raw::Raw;
use crate::{Case, SAXPY, saxpy};

for_each_vendor! {
    not_ready_means_pending,
    an_unknown_status_reaches_every_waiting_callback,
    an_unknown_status_from_any_call_is_an_error_that_names_it,
    a_failed_drop_is_logged_and_spoils_no_later_call,
    a_fault_in_a_kernel_loses_the_device,
    memory_that_another_process_took_is_a_recoverable_error,
    the_sanitizer_is_refused_with_where_it_works,
}

fn the_sanitizer_is_refused_with_where_it_works(mut case: Case) {
    case.env("STREX_SANITIZE", "1");
    let opening = case.child(|| {
        let error = strex::open(0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_has(error, &["STREX_SANITIZE", "only on the CPU and the simulator"]);
    });
    opening.is_clean();
}

fn not_ready_means_pending(mut case: Case) {
    case.logged();
    case.child(|| {
        let (raw, stream) = (Raw::open(&case), strex::open(0).unwrap().stream());
        raw.hold(&stream);
        let _buffer = stream.zeros::<u8>(1).unwrap();
        let (mark, (send, outcome)) = (stream.mark().unwrap(), mpsc::channel());
        mark.then(move |result| send.send(result).unwrap()).unwrap();
        assert!(!mark.is_complete().unwrap());
        assert!(outcome.try_recv().is_err());
        raw.release(&stream);
        outcome.recv().unwrap().unwrap();
    })
    .is_clean();
    assert!(case.calls().iter().any(|call| call.ends_with("-> 600")));
}

fn an_unknown_status_reaches_every_waiting_callback(case: Case) {
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        raw.fail(["cuEventQuery", "hipEventQuery"], 12345);
        raw.fail(["cuEventSynchronize", "hipEventSynchronize"], 12345);
        let (send, outcomes) = mpsc::channel();
        let streams = [device.stream(), device.new_stream().unwrap()];
        for stream in streams.iter().cycle().take(6) {
            let (send, direct) = (send.clone(), send.clone());
            let then = |_| stream.then(move |result| send.send(result).unwrap());
            // Once the failure is known, the call itself may report it.
            if let Err(error) = stream.zeros::<u8>(1).and_then(then) {
                direct.send(Err(error)).unwrap();
            }
        }
        for outcome in outcomes.iter().take(6) {
            assert_has(outcome.unwrap_err(), &["12345"]);
        }
    })
    .succeeds();
}

fn an_unknown_status_from_any_call_is_an_error_that_names_it(mut case: Case) {
    case.env("STREX_MEMORY_KIND", "regions");
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        let stream = device.stream();
        let attempts: [(_, &dyn Fn() -> Option<strex::Error>); 6] = [
            (["cuMemHostAlloc", "hipHostMalloc"], &|| stream.upload(&[1]).err()),
            (["cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"], &|| stream.upload(&[1]).err()),
            (["cuMemAlloc_v2", "hipMalloc"], &|| stream.alloc::<u8>(1 << 30).err()),
            (["cuStreamCreateWithPriority", "hipStreamCreateWithPriority"], &|| {
                device.new_stream().err()
            }),
            (["cuModuleLoadDataEx", "hipModuleLoadData"], &|| device.compile(SAXPY).err()),
            (["cuStreamBeginCapture_v2", "hipStreamBeginCapture"], &|| {
                stream.capture(|| Ok(())).err()
            }),
        ];
        for (names, attempt) in attempts {
            raw.fail(names, 12345);
            assert_has(attempt().unwrap(), &[names[case.vendor as usize], "12345"]);
            raw.fail(names, 0);
            assert!(attempt().is_none());
        }
        saxpy(&device);
    })
    .succeeds();
}

fn a_failed_drop_is_logged_and_spoils_no_later_call(case: Case) {
    let unload = ["cuModuleUnload", "hipModuleUnload"];
    let ended = case.child(|| {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        raw.fail(unload, 999);
        drop(device.compile(SAXPY).unwrap());
        device.synchronize().unwrap();
        raw.fail(unload, 0);
        saxpy(&device);
    });
    ended.succeeds().says(&["releasing a module", unload[case.vendor as usize], "999"]);
}

fn a_fault_in_a_kernel_loses_the_device(case: Case) {
    case.child(|| {
        let device = strex::open(0).unwrap();
        let (stream, fault) =
            (device.stream(), device.compile(SAXPY).unwrap().kernel("fault").unwrap());
        // SAFETY: the kernel takes no arguments, and touches no memory.
        let launched = unsafe { stream.launch(&fault, Grid::linear(1), ()) };
        let error = launched.and_then(|()| stream.synchronize()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
        assert_eq!(stream.upload(&[1]).unwrap_err().kind(), ErrorKind::DeviceLost);
    })
    .succeeds();
}

fn memory_that_another_process_took_is_a_recoverable_error(mut case: Case) {
    case.cards("(memory=4GiB)");
    case.child(|| {
        let raw = Raw::open(&case);
        raw.select(0);
        for kind in [MemoryKind::Regions, MemoryKind::Pages] {
            let platform = strex::registry().platform(case.vendor.name()).unwrap();
            let device =
                strex::Device::open_with(platform, 0, Options::new().memory_kind(kind)).unwrap();
            let theirs = raw.allocate(3 << 30);
            let error = device.stream().alloc::<u8>(2 << 30).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
            raw.call(["cuMemFree_v2", "hipFree"], &[theirs]);
            device.stream().alloc::<u8>(2 << 30).unwrap();
        }
    })
    .is_clean();
}
