use std::thread;

use strex_platform::ErrorKind::{DeviceLost, Driver, OutOfMemory};
use strex_sim::{Call, Card, Schedule, Sim};

use crate::rig::{Rig, checked, peek};

#[test]
fn the_log_has_each_call_with_its_handles_and_sizes() {
    let rig = Rig::late();
    rig.sim.clear_calls();
    let x = rig.allocate(64);
    rig.add(rig.a, x, x + 8, 8).unwrap();
    let event = rig.mark(rig.a);
    rig.device.allocate(u64::MAX).unwrap_err();

    let calls = rig.sim.calls();
    let kinds: Vec<_> = calls.iter().map(|record| record.call).collect();
    assert_eq!(
        kinds,
        [Call::Allocate, Call::Launch, Call::CreateEvent, Call::RecordEvent, Call::Allocate]
    );
    assert_eq!((calls[0].address, calls[0].bytes, calls[0].error), (Some(x), 64, None));
    assert_eq!((calls[1].stream, calls[1].kernel.as_deref()), (Some(rig.a), Some("add")));
    assert_eq!([calls[2].handle, calls[3].handle], [Some(event.0); 2]);
    assert_eq!(calls[4].error, Some(OutOfMemory));
    assert_eq!((rig.sim.count(Call::Allocate), rig.sim.total_calls()), (2, 5));
}

#[test]
fn a_bounded_log_keeps_the_latest_calls_and_counts_all() {
    let rig = Rig::new(Sim::builder().log_capacity(2));
    (1..=5).for_each(|bytes| _ = rig.allocate(bytes));
    assert_eq!(rig.sim.calls().iter().map(|record| record.bytes).collect::<Vec<_>>(), [4, 5]);
    assert_eq!(rig.sim.count(Call::Allocate), 5);
}

#[test]
fn the_chosen_calls_fail_and_have_no_effect() {
    let rig = Rig::late();
    let outcomes = || [(); 3].map(|()| rig.device.allocate(1).err().map(|error| error.kind()));
    rig.sim.fail_call(2, Driver);
    rig.stream();
    assert_eq!(outcomes(), [None, Some(Driver), None]);
    rig.sim.fail_nth(Call::Allocate, 2, OutOfMemory);
    rig.stream();
    assert_eq!(outcomes(), [None, None, Some(OutOfMemory)]);
    rig.sim.fail_every(Call::Allocate, Driver);
    assert_eq!(outcomes(), [Some(Driver); 3]);
    rig.sim.clear_faults();
    let x = rig.allocate(1);
    rig.sim.fail_next(Call::Free, Driver);
    assert!(checked!(rig.device.free(x, 1)).is_err());
    assert_eq!(rig.sim.resources().allocations, 5);
    assert_eq!(rig.sim.injected(), [&[Call::Allocate; 5][..], &[Call::Free]].concat());
}

#[test]
fn a_kernels_fault_is_sticky_cancels_later_work_and_lets_releases_through() {
    let rig = Rig::late();
    let x = rig.allocate(2);
    rig.sim.fault_on_kernel("add");
    rig.fill(rig.a, x, 1, 2).unwrap();
    rig.add(rig.a, x, x + 1, 1).unwrap();
    rig.fill(rig.a, x, 9, 2).unwrap();
    let error = rig.sync(rig.a).unwrap_err();
    assert!(error.kind() == DeviceLost && error.to_string().contains("`add`"), "{error}");
    rig.sim.run_all();
    assert_eq!(peek(x, 2), [1, 1]);
    assert_eq!(rig.device.memory_info().unwrap_err().to_string(), error.to_string());
    assert_eq!(rig.sim.platform().open(0).unwrap_err().kind(), DeviceLost);
    rig.sim.platform().describe(0).unwrap();
    assert_eq!(checked!(rig.device.free(x, 2)).unwrap_err().kind(), DeviceLost);
    assert_eq!(rig.sim.resources().allocations, 0);
    rig.sim.assert_clean();
}

#[test]
fn an_injected_device_loss_is_sticky() {
    let rig = Rig::late();
    rig.sim.fail_call(0, DeviceLost);
    assert_eq!([rig.sync(rig.a), rig.sync(rig.b)].map(|r| r.unwrap_err().kind()), [DeviceLost; 2]);
}

#[test]
fn a_loss_wakes_blocked_threads_and_reaches_only_the_devices_that_wait_for_it() {
    let sim =
        (0..3).fold(Sim::builder().schedule(Schedule::Late), |b, _| b.card(Card::t4())).build();
    let [lost, waiter, other] = [0, 1, 2].map(|ordinal| Rig::open(&sim, ordinal));
    sim.hold(lost.a);
    waiter.wait(waiter.a, lost.mark(lost.a));
    thread::scope(|scope| {
        let threads =
            [&lost, &waiter].map(|rig| scope.spawn(|| rig.sync(rig.a).unwrap_err().kind()));
        sim.wait_until_blocked(2);
        sim.lose_device(0);
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [DeviceLost; 2]);
    });
    other.sync(other.a).unwrap();
}
