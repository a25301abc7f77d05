use std::time::Duration;

use strex_platform::Direction::{DeviceToHost, HostToDevice};
use strex_sim::{Card, Schedule, Sim};

use crate::rig::{Rig, SCHEDULES, checked};

const MS: Duration = Duration::from_millis(1);

/// A kernel takes a millisecond, and so does a copy of 100 bytes.
fn rig(schedule: Schedule, seed: u64) -> Rig {
    let card = Card::h100().with_bandwidth(100_000);
    let rig = Rig::new(Sim::builder().card(card).schedule(schedule).seed(seed));
    rig.sim.set_default_kernel_time(MS);
    rig
}

#[test]
fn double_buffering_overlaps_the_same_under_every_schedule_and_seed() {
    for (schedule, seed) in SCHEDULES.into_iter().flat_map(|s| (0..8).map(move |seed| (s, seed))) {
        let rig = rig(schedule, seed);
        let (x, sum, host) = (rig.allocate(200), rig.allocate(100), rig.pin(&[1; 100]));
        let (start, mut used) = (rig.mark(rig.a), Vec::new());
        for n in 0..10 {
            let slot = x + 100 * (n as u64 % 2);
            if n >= 2 && !rig.query(used[n - 2]) {
                rig.wait(rig.a, used[n - 2]);
            }
            rig.copy(rig.a, HostToDevice, slot, host, 100).unwrap();
            rig.wait(rig.b, rig.mark(rig.a));
            rig.add(rig.b, sum, slot, 100).unwrap();
            used.push(rig.mark(rig.b));
        }
        rig.sync(rig.b).unwrap();
        assert_eq!(rig.sim.now(), 11 * MS);
        assert_eq!(checked!(rig.device.elapsed(start, used[9])).unwrap(), 11 * MS);
        assert_eq!(checked!(rig.device.elapsed(used[9], start)).unwrap(), Duration::ZERO);
        rig.sim.assert_clean();
    }
}

#[test]
fn kernels_overlap_across_streams_and_take_their_own_time() {
    let rig = rig(Schedule::Late, 0);
    let x = rig.allocate(5);
    rig.sim.set_kernel_time("add", 7 * MS);
    (1..5).for_each(|n| rig.add(rig.stream(), x + n, x, 1).unwrap());
    assert_eq!(rig.sim.now(), 7 * MS);
}

#[test]
fn each_direction_has_one_engine_which_fills_its_gaps() {
    let rig = rig(Schedule::Late, 0);
    let (x, host) = (rig.allocate(900), rig.pin(&[0; 900]));
    let copy = |stream, direction, slot: u64| {
        let (device, host) = (x + 100 * slot, host + 100 * slot);
        let (to, from) = if direction == HostToDevice { (device, host) } else { (host, device) };
        rig.copy(stream, direction, to, from, 100).unwrap();
        rig.sim.now()
    };
    (0..2).for_each(|_| rig.add(rig.a, x, x + 1, 1).unwrap());
    assert_eq!(copy(rig.a, HostToDevice, 1), 3 * MS);
    let uploads = [2, 3, 4, 5].map(|slot| copy(rig.stream(), HostToDevice, slot));
    assert_eq!(uploads, [3 * MS, 3 * MS, 4 * MS, 5 * MS]);
    assert_eq!(copy(rig.stream(), DeviceToHost, 6), 5 * MS);
}

#[test]
fn waiting_on_the_host_delays_that_threads_later_work_only() {
    let rig = rig(Schedule::Late, 0);
    let (x, c, d) = (rig.allocate(5), rig.stream(), rig.stream());
    rig.add(rig.a, x + 1, x, 1).unwrap();
    std::thread::scope(|scope| scope.spawn(|| rig.sync(rig.a).unwrap()).join()).unwrap();
    rig.add(rig.b, x + 2, x, 1).unwrap();
    assert_eq!(rig.sim.now(), MS);
    rig.sync(rig.b).unwrap();
    rig.add(c, x + 3, x, 1).unwrap();
    assert_eq!(rig.sim.now(), 2 * MS);
    let event = rig.mark(c);
    while !rig.query(event) {}
    rig.add(d, x + 4, x, 1).unwrap();
    assert_eq!(rig.sim.now(), 3 * MS);
}

#[test]
fn work_starts_after_its_inputs_even_if_only_a_query_orders_them() {
    let rig = rig(Schedule::Eager, 0);
    let x = rig.allocate(3);
    rig.add(rig.a, x + 1, x, 1).unwrap();
    assert!(rig.query(rig.mark(rig.a)));
    rig.add(rig.b, x + 2, x + 1, 1).unwrap();
    assert_eq!(rig.sim.now(), 2 * MS);
}
