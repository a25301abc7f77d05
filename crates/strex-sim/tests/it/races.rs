use strex_platform::Direction::{DeviceToDevice, DeviceToHost, HostToDevice};
use strex_platform::{Argument, ErrorKind, EventKind, Grid, Transfer};
use strex_sim::ViolationKind::{
    BadCall, BadHandle, OutOfBounds, PendingEvent, Race, SourceChanged,
};
use strex_sim::{Card, Schedule, Sim};

use crate::rig::{Rig, SCHEDULES, checked, peek, poke};

#[test]
fn a_race_names_both_operations_and_the_seed_under_every_schedule() {
    for schedule in SCHEDULES {
        let rig = Rig::new(Sim::builder().seed(4242).schedule(schedule));
        let x = rig.allocate(512);
        rig.fill(rig.a, x, 1, 256).unwrap();
        rig.add(rig.b, x + 256, x + 255, 1).unwrap();
        assert_eq!(rig.violations(), [Race]);
        let (message, calls) = (rig.sim.violations()[0].to_string(), rig.sim.total_calls());
        let fill = format!("a fill (call {}, stream {:#x}) writes", calls - 2, rig.a.0);
        let kernel = format!("kernel `add` (call {}, stream {:#x}) reads", calls - 1, rig.b.0);
        for part in [&fill, &kernel, "seed 4242", &schedule.to_string()] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn shared_reads_and_neighbouring_writes_do_not_race() {
    let rig = Rig::late();
    let x = rig.allocate(300);
    rig.add(rig.a, x + 100, x, 100).unwrap();
    rig.add(rig.b, x + 200, x, 100).unwrap();
    rig.sim.assert_clean();
}

#[test]
fn a_write_must_follow_every_reader() {
    let rig = Rig::late();
    let (x, c) = (rig.allocate(300), rig.stream());
    rig.add(rig.a, x + 100, x, 100).unwrap();
    rig.add(rig.b, x + 200, x, 100).unwrap();
    rig.wait(c, rig.mark(rig.b));
    rig.fill(c, x, 0, 100).unwrap();
    rig.wait(c, rig.mark(rig.a));
    rig.fill(c, x, 0, 100).unwrap();
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn a_wait_covers_its_record_and_what_that_follows_but_nothing_later() {
    let rig = Rig::late();
    let (x, c) = (rig.allocate(2), rig.stream());
    rig.fill(rig.a, x, 1, 1).unwrap();
    let early = rig.mark(rig.a);
    rig.fill(rig.a, x + 1, 1, 1).unwrap();
    rig.wait(rig.b, early);
    rig.wait(c, rig.mark(rig.b));
    rig.fill(c, x, 2, 1).unwrap();
    rig.sim.assert_clean();
    rig.fill(c, x + 1, 2, 1).unwrap();
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn finished_work_orders_nothing_until_the_host_is_told() {
    let rig = Rig::late();
    let x = rig.allocate(1);
    rig.fill(rig.a, x, 1, 1).unwrap();
    let done = rig.mark(rig.a);
    rig.sim.run_all();
    rig.fill(rig.b, x, 2, 1).unwrap();
    rig.sync(rig.b).unwrap();
    assert_eq!(peek(x, 1), [1], "the racing fill is skipped");
    assert!(rig.query(done));
    rig.fill(rig.b, x, 2, 1).unwrap();
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn a_dropped_wait_is_caught() {
    for dropped in 0..4 {
        let rig = Rig::new(Sim::builder());
        let x = rig.allocate(1);
        rig.sim.drop_wait(dropped);
        let mut last = rig.a;
        rig.fill(last, x, 1, 1).unwrap();
        for _ in 0..3 {
            let next = rig.stream();
            rig.wait(next, rig.mark(last));
            rig.fill(next, x, 1, 1).unwrap();
            last = next;
        }
        assert_eq!(rig.violations().first(), (dropped < 3).then_some(&Race));
        assert_eq!(rig.sim.injected().len(), usize::from(dropped < 3));
    }
}

#[test]
fn a_destroyed_stream_and_event_still_run_and_still_order() {
    let rig = Rig::late();
    let (x, c) = (rig.allocate(1), rig.stream());
    rig.fill(rig.a, x, 7, 1).unwrap();
    let event = rig.mark(rig.a);
    rig.wait(rig.b, event);
    checked!(rig.device.destroy_event(event)).unwrap();
    checked!(rig.device.destroy_stream(rig.a)).unwrap();
    rig.fill(c, x, 8, 1).unwrap();
    rig.sync(rig.b).unwrap();
    assert_eq!(peek(x, 1), [7]);
    rig.fill(c, x, 8, 1).unwrap();
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn pinned_memory_is_watched_too() {
    let rig = Rig::late();
    let (x, host) = (rig.allocate(16), rig.pin(&[0; 8]));
    rig.copy(rig.a, HostToDevice, x, host, 8).unwrap();
    rig.copy(rig.b, DeviceToHost, host, x + 8, 8).unwrap();
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn pitched_copies_touch_their_rows_only() {
    let rig = Rig::late();
    let (x, host) = (rig.allocate(12), rig.pin(&[1, 2, 3, 4, 5, 6]));
    let rows = |to| Transfer::new(HostToDevice, to, host, 2).pitched(3, 4, 2);
    checked!(rig.device.copy(rig.a, &rows(x))).unwrap();
    checked!(rig.device.copy(rig.b, &rows(x + 2))).unwrap();
    rig.sim.assert_clean();
    rig.fill(rig.a, x + 11, 0, 1).unwrap();
    assert_eq!(rig.violations(), [Race]);
    rig.sim.run_all();
    assert_eq!(peek(x, 12), [1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6]);

    rig.sync(rig.b).unwrap();
    let within = |to| Transfer::new(DeviceToDevice, to, x, 2).pitched(3, 4, 4);
    checked!(rig.device.copy(rig.a, &within(x + 2))).unwrap();
    rig.refuses(BadCall, checked!(rig.device.copy(rig.a, &within(x + 1))));
    rig.refuses(OutOfBounds, checked!(rig.device.copy(rig.a, &rows(x).pitched(u64::MAX, 4, 3))));
}

#[test]
fn peer_copies_need_a_link_and_an_order() {
    let cards = [Card::h100(), Card::h100(), Card::mi300x(), Card::h100().without_peer_access()];
    let sim = cards.into_iter().fold(Sim::builder(), |builder, card| builder.card(card)).build();
    let (here, there) = (Rig::open(&sim, 0), Rig::open(&sim, 1));
    let (to, from) = (here.allocate(4), there.allocate(4));
    let peer = here.device.peer().unwrap();
    let copy = || checked!(peer.copy_from_peer(here.a, to, 1, from, 4));
    there.fill(there.a, from, 9, 4).unwrap();
    here.refuses(BadCall, copy());
    here.refuses(OutOfBounds, here.add(here.a, to, from, 4));
    assert_eq!(
        [0, 1, 2, 3].map(|other| peer.enable_peer(other).unwrap()),
        [false, true, false, false]
    );
    assert_eq!(peer.enable_peer(4).unwrap_err().kind(), ErrorKind::NotFound);
    copy().unwrap();
    here.wait(here.a, there.mark(there.a));
    copy().unwrap();
    here.sync(here.a).unwrap();
    assert_eq!(peek(to, 4), [9; 4]);
    assert_eq!(here.violations(), [BadCall, OutOfBounds, Race]);
    here.refuses(BadHandle, here.sync(there.a));
}

#[test]
fn a_pointer_with_no_extent_covers_its_first_byte() {
    let rig = Rig::late();
    let x = rig.allocate(64);
    let launch = |to: u64, from: u64| {
        let arguments = [Argument::of(&to), Argument::of(&from), Argument::of(&0usize)];
        checked!(rig.device.launch(rig.b, rig.kernel, &Grid::linear(1), &arguments)).unwrap();
    };
    rig.fill(rig.a, x + 1, 0, 8).unwrap();
    launch(x, 0);
    launch(x + 9, x + 64);
    rig.sim.assert_clean();
    launch(x + 8, 0);
    assert_eq!(rig.violations(), [Race]);
}

#[test]
fn changing_a_pending_upload_is_reported() {
    for changed in [0, 4095] {
        let rig = Rig::late();
        let (x, host) = (rig.allocate(4096), rig.pin(&[1; 4096]));
        rig.copy(rig.a, HostToDevice, x, host, 4096).unwrap();
        poke(host + changed, &[2]);
        rig.sync(rig.a).unwrap();
        assert_eq!(rig.violations(), [SourceChanged]);
    }
}

#[test]
fn an_upload_may_take_what_an_earlier_download_brings() {
    let rig = Rig::late();
    let (x, host) = (rig.allocate(16), rig.pin(&[0; 8]));
    rig.fill(rig.a, x, 5, 8).unwrap();
    rig.copy(rig.a, DeviceToHost, host, x, 8).unwrap();
    rig.copy(rig.a, HostToDevice, x + 8, host, 8).unwrap();
    rig.sync(rig.a).unwrap();
    assert_eq!(peek(x, 16), [5; 16]);
    rig.sim.assert_clean();
}

#[test]
fn an_event_is_recorded_again_only_once_known_complete() {
    let rig = Rig::new(Sim::builder().schedule(Schedule::Eager));
    let event = rig.mark(rig.a);
    rig.refuses(PendingEvent, checked!(rig.device.record_event(event, rig.b)));
    rig.refuses(PendingEvent, checked!(rig.device.elapsed(event, event)));
    assert!(rig.query(rig.mark(rig.a)));
    checked!(rig.device.record_event(event, rig.b)).unwrap();

    let fresh = rig.device.create_event(EventKind::Order).unwrap();
    assert!(rig.query(fresh));
    rig.refuses(BadCall, checked!(rig.device.elapsed(fresh, fresh)));
}

#[test]
fn released_handles_are_refused() {
    let rig = Rig::late();
    let (x, event) = (rig.allocate(2), rig.mark(rig.a));
    checked!(rig.device.destroy_event(event)).unwrap();
    checked!(rig.device.check_foreign_stream(rig.a)).unwrap();
    checked!(rig.device.destroy_stream(rig.a)).unwrap();
    checked!(rig.device.unload_module(rig.module)).unwrap();
    assert!(checked!(rig.device.check_foreign_stream(rig.a)).is_err());
    rig.sim.assert_clean();
    rig.refuses(BadHandle, checked!(rig.device.wait_event(rig.b, event)));
    rig.refuses(BadHandle, checked!(rig.device.destroy_event(event)));
    rig.refuses(BadHandle, rig.fill(rig.a, x, 0, 1));
    rig.refuses(BadHandle, rig.add(rig.b, x, x + 1, 1));
    rig.refuses(BadHandle, checked!(rig.device.unload_module(rig.module)));
}
