//! What strex does where real drivers misbehave. The stand-ins abort if a vendor's rule is broken.

use std::sync::mpsc;
use std::time::Duration;

use standin_kit::Standins;
use strex::{Device, ErrorKind, Grid, MemoryKind, Options, StreamHandle};

use crate::case::assert_has;
use crate::raw::Raw;
use crate::{Case, SAXPY, saxpy};

for_each_vendor! {
    a_foreign_stream_may_be_destroyed_with_its_work_pending,
    a_mark_stays_usable_while_a_thread_sleeps_on_it,
    a_driver_that_refuses_pages_gets_regions_with_one_warning,
    regions_take_over_beside_the_pages_that_are_in_use,
    a_refusal_with_memory_to_spare_blames_nobody_else,
    a_peer_copy_makes_only_the_copy_once_the_cards_are_linked,
    a_fault_on_one_card_loses_the_others,
    a_capture_that_foreign_code_breaks_says_so,
    an_integrated_gpu_is_marked,
}

mod nvidia {
    use super::*;
    for_each_vendor!(cuda, Cuda:
        pages_are_marked_for_rdma_unless_the_driver_then_refuses_them
        pressure_on_wsl2_is_running_out_of_memory
        cards_with_no_link_left_copy_through_the_host
        an_undocumented_status_that_lasts_loses_the_device
        an_old_card_is_compiled_for_by_the_nvrtc_that_knows_it
    );
}

mod amd {
    use super::*;
    for_each_vendor!(rocm, Rocm:
        the_suite_passes_on_each_release_of_hip
        pages_before_hip_6_2_are_an_error_that_says_why
        a_fault_that_rocm_7_calls_an_invalid_value_loses_the_device
        a_compiler_that_would_end_the_process_is_an_error
    );
}

const MIB: usize = 1 << 20;
const RESERVE: [&str; 2] = ["cuMemAddressReserve", "hipMemAddressReserve"];
const CREATE: [&str; 2] = ["cuMemCreate", "hipMemCreate"];
const MAP: [&str; 2] = ["cuMemMap", "hipMemMap"];
const SET_ACCESS: [&str; 2] = ["cuMemSetAccess", "hipMemSetAccess"];
const ALLOCATE: [&str; 2] = ["cuMemAlloc_v2", "hipMalloc"];

fn open(case: &Case, index: usize, kind: MemoryKind) -> strex::Result<Device> {
    let platform = strex::registry().platform(case.vendor.name())?;
    Device::open_with(platform, index, Options::new().memory_kind(kind))
}

fn count(case: &Case, call: [&str; 2]) -> usize {
    let name = format!("{} ", call[case.vendor as usize]);
    case.calls().iter().filter(|line| line.starts_with(&name)).count()
}

fn a_foreign_stream_may_be_destroyed_with_its_work_pending(mut case: Case) {
    case.env("STREX_SIM_SCHEDULE", "late");
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        raw.select(0);
        let (main, handle) = (device.stream(), raw.stream(1));
        raw.hold(&main);
        let mut x = main.zeros::<u32>(4).unwrap();
        // SAFETY: the stream is this device's, and is destroyed only after strex has let go of it.
        let adopted = unsafe { device.adopt_stream(StreamHandle(handle)) }.unwrap();
        let (start, (send, called)) = (adopted.timestamp().unwrap(), mpsc::channel());
        adopted.fill(&mut x, 7).unwrap();
        adopted.then(move |outcome| send.send(outcome).unwrap()).unwrap();
        let end = adopted.timestamp().unwrap();
        // This must not wait: the work is behind a stream that is held.
        drop(adopted);
        raw.call(["cuStreamDestroy_v2", "hipStreamDestroy"], &[handle]);

        let other = device.new_stream().unwrap();
        let download = other.download_async(&x).unwrap();
        assert!(called.recv_timeout(Duration::from_millis(20)).is_err());
        raw.release(&main);
        assert_eq!(download.wait().unwrap(), [7; 4]);
        called.recv().unwrap().unwrap();
        end.since(&start).unwrap();
    })
    .is_clean();
}

fn a_mark_stays_usable_while_a_thread_sleeps_on_it(mut case: Case) {
    case.logged();
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        let (stream, other) = (device.stream(), device.new_stream().unwrap());
        raw.hold(&stream);
        let _buffer = stream.zeros::<u8>(1).unwrap();
        let mark = stream.mark().unwrap();
        std::thread::scope(|scope| {
            let sleeper = scope.spawn(|| mark.wait());
            std::thread::sleep(Duration::from_millis(200));
            assert!(!mark.is_complete().unwrap());
            other.wait_for(&mark).unwrap();
            raw.release(&stream);
            sleeper.join().unwrap().unwrap();
        });
    })
    .is_clean();
    // Polling for 200 ms would take about 300 queries.
    assert!(count(&case, ["cuEventQuery", "hipEventQuery"]) < 50);
}

fn a_driver_that_refuses_pages_gets_regions_with_one_warning(mut case: Case) {
    case.env("STREX_MEMORY_KIND", "pages");
    let mut refusals = vec![("STANDIN_FLAWS", "refused-mappings".to_owned())];
    for call in [RESERVE, CREATE, MAP, SET_ACCESS].map(|call| call[case.vendor as usize]) {
        refusals
            .extend([2, 600, 801, 999].map(|status| ("STANDIN_FAIL", format!("{call}={status}"))));
    }
    for (variable, value) in refusals {
        case.env("STANDIN_FLAWS", "").env(variable, &value);
        let ended = case.child(|| {
            let device = strex::open(0).unwrap();
            let free = device.memory_info().unwrap().free;
            let buffers =
                [1, 30, 90].map(|size| device.stream().upload(&vec![7u8; size * MIB / 10]));
            for buffer in buffers {
                assert!(device.stream().download(&buffer.unwrap()).unwrap().ends_with(&[7]));
            }
            device.trim().unwrap();
            assert_eq!(device.memory_info().unwrap().free, free);
        });
        ended.succeeds().says(&["warning", "the driver refused", "using regions instead of pages"]);
        assert_eq!(ended.stderr.lines().count(), 1, "{value}: {ended}");
    }
}

fn regions_take_over_beside_the_pages_that_are_in_use(case: Case) {
    let ended = case.child(|| {
        let (raw, device) = (Raw::open(&case), open(&case, 0, MemoryKind::Pages).unwrap());
        let stream = device.stream();
        let in_pages = stream.upload(&vec![1u8; 3 * MIB]).unwrap();
        raw.fail(SET_ACCESS, 999);
        let mut in_a_region = stream.alloc::<u8>(3 * MIB).unwrap();
        stream.copy(&mut in_a_region, &in_pages).unwrap();
        let _more = stream.alloc::<u8>(50 * MIB).unwrap();
        assert_eq!(stream.download(&in_a_region).unwrap(), vec![1; 3 * MIB]);
        drop((in_pages, in_a_region, _more));
        device.trim().unwrap();
        assert_eq!(device.memory_stats().reserved_bytes, 0);
    });
    assert_eq!(ended.succeeds().stderr.matches("using regions").count(), 1, "{ended}");
}

fn a_refusal_with_memory_to_spare_blames_nobody_else(case: Case) {
    case.child(|| {
        let (raw, device) = (Raw::open(&case), open(&case, 0, MemoryKind::Pages).unwrap());
        let pin = ["cuMemHostAlloc", "hipHostMalloc"];
        [RESERVE, ALLOCATE, pin].into_iter().for_each(|call| raw.fail(call, 2));
        let errors = [
            (device.stream().alloc::<u8>(MIB).unwrap_err(), ALLOCATE),
            (device.alloc_pinned::<u8>(MIB).unwrap_err(), pin),
        ];
        for (error, call) in errors {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert_has(&error, &["the driver refused", call[case.vendor as usize]]);
            let text = error.to_string();
            assert!(!["exhausted", "other"].iter().any(|word| text.contains(word)), "{text}");
        }
    })
    .is_clean();
}

fn a_peer_copy_makes_only_the_copy_once_the_cards_are_linked(mut case: Case) {
    case.cards("*2").logged();
    case.child(|| {
        let [here, there] =
            [0, 1].map(|card| open(&case, card, MemoryKind::Pages).unwrap().stream());
        let (x, mut y) = (here.upload(&[1, 2]).unwrap(), there.alloc(2).unwrap());
        (0..20).for_each(|_| there.copy(&mut y, &x).unwrap());
        assert_eq!(there.download(&y).unwrap(), [1, 2]);
    })
    .is_clean();
    assert_eq!(count(&case, ["cuCtxEnablePeerAccess", "hipDeviceEnablePeerAccess"]), 2);
    assert_eq!(count(&case, ["cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer"]), 2);
    assert!(count(&case, ["cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"]) < 20);
}

/// Makes a kernel fault, and gives the error.
fn fault(device: &Device) -> strex::Error {
    let kernel = device.compile(SAXPY).unwrap().kernel("fault").unwrap();
    // SAFETY: the kernel takes no arguments, and touches no memory.
    let launched = unsafe { device.stream().launch(&kernel, Grid::linear(1), ()) };
    launched.and_then(|()| device.synchronize()).unwrap_err()
}

fn a_fault_on_one_card_loses_the_others(mut case: Case) {
    case.cards("*2");
    case.child(|| {
        let [first, second] = [0, 1].map(|index| strex::open(index).unwrap());
        for error in [fault(&first), second.stream().upload(&[1]).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
            assert_has(error, &["one of this process's cards", "new process"]);
        }
    })
    .is_clean();
}

fn a_fault_that_rocm_7_calls_an_invalid_value_loses_the_device(mut case: Case) {
    case.env("STANDIN_HIP_VERSION", "70253211");
    a_fault_on_one_card_loses_the_others(case);
}

fn a_capture_that_foreign_code_breaks_says_so(case: Case) {
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        raw.select(0);
        let (stream, theirs) = (device.stream(), raw.allocate(4));
        let mut x = stream.zeros::<u8>(4).unwrap();
        let captured = stream.capture(|| {
            assert_ne!(raw.status(["cuCtxSynchronize", "hipMemset"], &[theirs, 0, 4]), 0);
            stream.fill(&mut x, 1)
        });
        let cause = case.pick("synchronizes the whole device", "blocking copy or fill");
        assert_has(captured.unwrap_err(), &["other code broke the capture", cause]);
        assert_eq!(stream.download(&x).unwrap(), [0; 4]);
    })
    .is_clean();
}

fn an_integrated_gpu_is_marked(mut case: Case) {
    let model = case.pick("h100", "mi300x");
    case.env("STANDIN_DEVICES", format!("{model}(integrated, memory=1GiB),{model}"));
    let listing = case.strex(&["devices", "--json"]).succeeds().json();
    let marks = [0, 1].map(|index| listing["devices"][index]["integrated"].as_bool());
    assert_eq!(marks, [Some(true), Some(false)]);
    let advice = ["comes before the discrete /device:GPU:1", "STREX_VISIBLE_DEVICES=1"];
    assert_has(&listing["devices"][0]["note"], &advice);
    assert_has(&case.strex(&["devices"]).stdout, &["(integrated)", advice[0]]);

    let listing = case.env("STREX_VISIBLE_DEVICES", "1,0").strex(&["devices", "--json"]).json();
    assert!(listing["devices"][1]["note"].is_null(), "{listing}");
}

fn pages_are_marked_for_rdma_unless_the_driver_then_refuses_them(mut case: Case) {
    case.logged().env("STANDIN_FLAWS", "refused-rdma");
    case.child(|| _ = strex::open(0).unwrap().stream().zeros::<u8>(6 * MIB).unwrap()).is_clean();
    let created = case.calls().into_iter().filter(|call| call.starts_with("cuMemCreate"));
    let marked = Vec::from_iter(created.map(|call| call.contains("is_rdma_capable: 1")));
    assert_eq!(marked, [true, false, false, false]);
    assert_eq!(count(&case, ALLOCATE), 0);
}

fn pressure_on_wsl2_is_running_out_of_memory(case: Case) {
    case.child(|| {
        let (raw, stream) = (Raw::open(&case), strex::open(0).unwrap().stream());
        drop(stream.zeros::<u8>(8 * MIB).unwrap());
        [SET_ACCESS, ALLOCATE].into_iter().for_each(|call| raw.fail(call, 600));
        assert_eq!(stream.alloc::<u8>(9 * MIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
        [SET_ACCESS, ALLOCATE].into_iter().for_each(|call| raw.fail(call, 0));
        stream.zeros::<u8>(9 * MIB).unwrap();
    })
    .is_clean();
}

fn cards_with_no_link_left_copy_through_the_host(mut case: Case) {
    case.cards("*2").env("STANDIN_FAIL", "cuCtxEnablePeerAccess=711");
    case.child(|| {
        let [here, there] = [0, 1].map(|index| strex::open(index).unwrap());
        assert!(!here.enable_peer_access(&there).unwrap());
        let mut y = there.stream().alloc(2).unwrap();
        there.stream().copy(&mut y, &here.stream().upload(&[1, 2]).unwrap()).unwrap();
        assert_eq!(there.stream().download(&y).unwrap(), [1, 2]);
    })
    .is_clean();
}

fn an_undocumented_status_that_lasts_loses_the_device(case: Case) {
    case.child(|| {
        let (raw, stream) = (Raw::open(&case), strex::open(0).unwrap().stream());
        let mut x = stream.alloc::<u8>(1).unwrap();
        raw.fail(["cuMemsetD8Async", ""], 214);
        assert_eq!(stream.fill(&mut x, 1).unwrap_err().kind(), ErrorKind::Driver);
        raw.fail(["cuMemGetInfo_v2", ""], 214);
        assert_eq!(stream.fill(&mut x, 1).unwrap_err().kind(), ErrorKind::DeviceLost);
    })
    .is_clean();
}

fn an_old_card_is_compiled_for_by_the_nvrtc_that_knows_it(mut case: Case) {
    case.standins(Standins::with_nvrtc_13).cards("(arch=7.0)").logged();
    case.child(|| saxpy(&strex::open(0).unwrap())).is_clean();
    assert_eq!(count(&case, ["nvrtcVersion", ""]).min(2), 2, "NVRTC 13 was not tried first");
}

fn the_suite_passes_on_each_release_of_hip(mut case: Case) {
    case.cards("*2").env("STREX_MEMORY_KIND", "pages");
    for (version, has_pages) in [
        ("60032831", false),
        ("60140091", false),
        ("60241134", true),
        ("60443484", true),
        ("70253211", true),
    ] {
        let arguments =
            ["check", "--json", "backend", "pages", "raw", "event", "kernel/dynamic-shared-memory"];
        let report = case.env("STANDIN_HIP_VERSION", version).strex(&arguments).succeeds().json();
        assert_eq!(report["skipped"] == 0, has_pages, "{version}: {report}");
    }
}

fn pages_before_hip_6_2_are_an_error_that_says_why(mut case: Case) {
    for (version, name) in [("60032831", "HIP 6.0"), ("60140091", "HIP 6.1")] {
        case.env("STANDIN_HIP_VERSION", version);
        let ended = case.child(|| {
            let error = open(&case, 0, MemoryKind::Pages).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            println!("{error}");
            saxpy(&strex::open(0).unwrap());
        });
        assert_has(&ended.is_clean().stdout, &["asks for pages", name, "use regions"]);
    }
}

fn a_compiler_that_would_end_the_process_is_an_error(mut case: Case) {
    case.env("STANDIN_FLAWS", "fatal-compiler");
    case.child(|| {
        let device = strex::open(0).unwrap();
        let error = device.compile(SAXPY).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_has(error, &["hipRTC", "ends the process", "cannot compile anything"]);
        assert_eq!(device.stream().download(&device.stream().upload(&[1]).unwrap()).unwrap(), [1]);
    })
    .is_clean();
}
