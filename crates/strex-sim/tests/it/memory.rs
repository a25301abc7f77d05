use std::ptr::NonNull;

use strex_platform::Direction::{DeviceToDevice, HostToDevice};
use strex_platform::ErrorKind::{InvalidArgument, OutOfMemory};
use strex_sim::ViolationKind::{BadCall, OutOfBounds, ReleasedInUse, UseAfterFree};
use strex_sim::{Card, Sim};

use crate::rig::{PAGE, Rig, SCHEDULES, checked, peek, poke};

#[test]
fn a_whole_large_card_can_be_allocated_and_zeroed() {
    let rig = Rig::new(Sim::builder().card(Card::mi300x()));
    let all = 192 << 30;
    let x = rig.allocate(all);
    assert_eq!((x % 256, rig.device.memory_info().unwrap().free), (0, 0));
    assert_eq!(rig.device.allocate(1).unwrap_err().kind(), OutOfMemory);
    rig.fill(rig.a, x + all - 4, 7, 4).unwrap();
    rig.fill(rig.a, x + 1, 0, all - 3).unwrap();
    rig.sync(rig.a).unwrap();
    assert_eq!((peek(x, 3), peek(x + all - 4, 4)), (vec![0xff, 0, 0], vec![0, 0, 7, 7]));
    checked!(rig.device.free(x, all)).unwrap();
    assert_eq!(rig.sim.resources().peak_device_bytes, all);
    assert_eq!(rig.device.memory_info().unwrap().free, all);
}

#[test]
fn exhaustion_is_an_error_and_no_violation() {
    let card = Card::t4().with_memory(4 * PAGE).with_free_memory(PAGE);
    let rig = Rig::new(Sim::builder().card(card).pinned_limit(100));
    let pages = rig.device.virtual_memory().unwrap();
    let range = pages.reserve(1 << 40).unwrap();
    let errors = [
        rig.device.allocate(PAGE + 1).unwrap_err(),
        rig.device.allocate(u64::MAX).unwrap_err(),
        rig.device.allocate_pinned(101).unwrap_err(),
        pages.reserve(u64::MAX - PAGE + 1).unwrap_err(),
        pages.reserve(1 << 62).unwrap_err(),
        checked!(pages.map(range, 2 * PAGE)).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == OutOfMemory), "{errors:?}");
    assert_eq!(rig.device.allocate(0).unwrap_err().kind(), InvalidArgument);
    assert_eq!(checked!(pages.map(range + 1, PAGE)).unwrap_err().kind(), InvalidArgument);
    checked!(pages.map(range, PAGE)).unwrap();
    rig.sim.assert_clean();
}

#[test]
fn free_memory_above_the_total_is_reported_but_cannot_be_allocated() {
    let rig = Rig::new(Sim::builder().card(Card::t4().with_memory(10).with_free_memory(20)));
    assert_eq!(rig.device.memory_info().unwrap().free, 20);
    assert_eq!(rig.device.allocate(11).unwrap_err().kind(), OutOfMemory);
}

#[test]
fn fills_repeat_their_pattern() {
    let rig = Rig::late();
    let x = rig.allocate(32);
    checked!(rig.device.fill(rig.a, x, &[1, 2, 3, 4], 3)).unwrap();
    checked!(rig.device.fill(rig.a, x + 12, &[5, 6], 1)).unwrap();
    rig.sync(rig.a).unwrap();
    assert_eq!(peek(x, 15), [1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 5, 6, 0xff]);
    rig.refuses(BadCall, checked!(rig.device.fill(rig.a, x + 2, &[0; 4], 1)));
    rig.refuses(BadCall, checked!(rig.device.fill(rig.a, x, &[0; 3], 1)));
    rig.refuses(BadCall, rig.fill(rig.a, x, 0, 0));
}

#[test]
fn ranges_must_lie_in_the_right_memory() {
    let rig = Rig::late();
    let (x, host, pageable) = (rig.allocate(256), rig.pin(&[0; 8]), [0u8; 8]);
    rig.refuses(OutOfBounds, rig.fill(rig.a, x + 1, 0, 256));
    rig.refuses(OutOfBounds, rig.fill(rig.a, x, 0, u64::MAX));
    rig.refuses(OutOfBounds, rig.add(rig.a, x, x + 200, 57));
    rig.refuses(OutOfBounds, rig.copy(rig.a, HostToDevice, x, pageable.as_ptr() as u64, 8));
    rig.refuses(OutOfBounds, rig.copy(rig.a, HostToDevice, x, x + 8, 8));
    rig.refuses(OutOfBounds, rig.copy(rig.a, DeviceToDevice, x, host, 8));
    rig.refuses(BadCall, rig.copy(rig.a, DeviceToDevice, x, x + 7, 8));
    assert_eq!(rig.sim.pending(), 0);
}

#[test]
fn freed_memory_is_recognised_after_other_allocations() {
    let rig = Rig::late();
    let x = rig.allocate(256);
    rig.refuses(BadCall, checked!(rig.device.free(x, 128)));
    checked!(rig.device.free(x, 256)).unwrap();
    let y = rig.allocate(256);
    rig.refuses(UseAfterFree, rig.add(rig.a, y, x, 256));
    rig.refuses(UseAfterFree, checked!(rig.device.free(x, 256)));
}

#[test]
fn nothing_is_released_until_its_work_is_known_complete() {
    for schedule in SCHEDULES {
        let rig = Rig::new(Sim::builder().schedule(schedule));
        let pages = rig.device.virtual_memory().unwrap();
        let (x, host, range) = (rig.allocate(8), rig.pin(&[0; 8]), pages.reserve(PAGE).unwrap());
        checked!(pages.map(range, PAGE)).unwrap();
        rig.copy(rig.a, HostToDevice, x, host, 8).unwrap();
        rig.add(rig.a, x, range + 99, 8).unwrap();
        let releases = || {
            checked!([
                rig.device.unload_module(rig.module),
                pages.unmap(range, PAGE),
                rig.device.free(x, 8),
                rig.device.free_pinned(NonNull::new(host as *mut u8).unwrap(), 8),
            ])
        };
        assert!(releases().iter().all(Result::is_err));
        rig.sync(rig.a).unwrap();
        assert!(releases().iter().all(Result::is_ok));
        assert_eq!(rig.violations(), [ReleasedInUse; 4]);
    }
}

#[test]
fn buffers_span_mappings_which_go_only_whole() {
    let rig = Rig::late();
    let pages = rig.device.virtual_memory().unwrap();
    let range = pages.reserve(8 * PAGE).unwrap();
    assert_eq!(range % PAGE, 0);
    checked!(pages.map(range, 2 * PAGE)).unwrap();
    let across = || rig.fill(rig.a, range + 2 * PAGE - 1, 3, 2);
    rig.refuses(UseAfterFree, across());
    rig.refuses(BadCall, checked!(pages.map(range + PAGE, 2 * PAGE)));
    rig.refuses(OutOfBounds, checked!(pages.map(range + 7 * PAGE, 2 * PAGE)));
    checked!(pages.map(range + 2 * PAGE, PAGE)).unwrap();
    across().unwrap();
    rig.sync(rig.a).unwrap();
    assert_eq!(peek(range + 2 * PAGE - 1, 3), [3, 3, 0xff]);

    rig.refuses(BadCall, checked!(pages.unmap(range, PAGE)));
    rig.refuses(BadCall, checked!(pages.unmap(range, 3 * PAGE)));
    rig.refuses(BadCall, checked!(pages.unreserve(range, 8 * PAGE)));
    poke(range + PAGE, &[9]);
    checked!(pages.unmap(range, 2 * PAGE)).unwrap();
    rig.refuses(UseAfterFree, across());
    checked!(pages.map(range + PAGE, PAGE)).unwrap();
    assert_eq!(peek(range + PAGE, 1), [0xff]);
}

#[test]
fn resources_are_counted_for_each_device_and_return_to_nothing() {
    let sim = Sim::builder().card(Card::t4()).card(Card::t4()).build();
    let rig = Rig::open(&sim, 1);
    let pages = rig.device.virtual_memory().unwrap();
    let (x, host) = (rig.allocate(100), rig.device.allocate_pinned(10).unwrap());
    let (range, event) = (pages.reserve(4 * PAGE).unwrap(), rig.mark(rig.a));
    checked!(pages.map(range, PAGE)).unwrap();
    let graph = rig.capture(rig.a, || {});

    let live = sim.device_resources(1);
    assert_eq!(live, sim.resources());
    assert_eq!([live.allocations, live.mappings, live.reservations, live.pinned], [1; 4]);
    assert_eq!(
        [live.streams, live.events, live.modules, live.graphs, live.contexts],
        [2, 1, 1, 1, 1]
    );
    assert_eq!(
        [live.device_bytes, live.reserved_bytes, live.pinned_bytes],
        [PAGE + 100, 4 * PAGE, 10]
    );
    assert!(!live.is_empty() && sim.device_resources(0).is_empty());
    assert_eq!(sim.device_resources(0).contexts_opened, 0);

    let releases = checked!([
        rig.device.capture().unwrap().destroy_graph(graph),
        pages.unmap(range, PAGE),
        pages.unreserve(range, 4 * PAGE),
        rig.device.free(x, 100),
        rig.device.free_pinned(host, 10),
        rig.device.destroy_event(event),
        rig.device.unload_module(rig.module),
        rig.device.destroy_stream(rig.a),
        rig.device.destroy_stream(rig.b),
    ]);
    assert!(releases.iter().all(Result::is_ok), "{releases:?}");
    drop(rig);
    let left = sim.resources();
    assert!(left.is_empty(), "{left:?}");
    assert_eq!((left.contexts, left.contexts_opened), (0, 1));
}
