use std::collections::HashSet;
use std::thread;

use strex_sim::{Schedule, Sim};

use crate::rig::{Rig, SCHEDULES, checked, peek};

#[test]
fn late_runs_only_what_a_synchronize_needs() {
    let rig = Rig::late();
    let (x, c) = (rig.allocate(4), rig.stream());
    rig.fill(rig.a, x, 1, 1).unwrap();
    rig.wait(rig.b, rig.mark(rig.a));
    rig.fill(rig.a, x + 1, 1, 1).unwrap();
    rig.fill(rig.b, x + 2, 1, 1).unwrap();
    rig.fill(c, x + 3, 1, 1).unwrap();
    assert_eq!((peek(x, 4), rig.sim.pending()), (vec![0xff; 4], 6));
    rig.sync(rig.b).unwrap();
    assert_eq!((peek(x, 4), rig.sim.pending()), (vec![1, 0xff, 1, 0xff], 2));
    rig.sim.run_all();
    assert_eq!(peek(x, 4), [1; 4]);
}

#[test]
fn a_seed_fixes_the_interleaving_and_seeds_differ() {
    let history = |seed| {
        let rig = Rig::new(Sim::builder().seed(seed));
        let x = rig.allocate(2);
        let step = |n: u8| {
            rig.fill(rig.a, x, n, 1).unwrap();
            rig.fill(rig.b, x + 1, n, 1).unwrap();
            peek(x, 2)
        };
        (0..30).map(step).collect::<Vec<_>>()
    };
    assert_eq!(history(1), history(1));
    assert!((0..20).map(history).collect::<HashSet<_>>().len() >= 15);
}

#[test]
fn a_loop_of_queries_ends_under_every_schedule() {
    for schedule in SCHEDULES {
        let rig = Rig::new(Sim::builder().schedule(schedule));
        let x = rig.allocate(1);
        (0..=255).for_each(|n| rig.fill(rig.a, x, n ^ 1, 1).unwrap());
        let event = rig.mark(rig.a);
        let queries = (1..=64).find(|_| rig.query(event)).unwrap();
        assert_eq!(peek(x, 1), [254]);
        assert!(schedule != Schedule::Late || queries == 64);
    }
}

#[test]
fn a_hold_blocks_every_thread_that_needs_the_stream_and_no_other() {
    for schedule in SCHEDULES {
        let rig = Rig::new(Sim::builder().schedule(schedule));
        let (x, free) = (rig.allocate(2), rig.stream());
        rig.sim.hold(rig.a);
        rig.fill(rig.a, x, 1, 1).unwrap();
        let event = rig.mark(rig.a);
        rig.wait(rig.b, event);
        thread::scope(|scope| {
            scope.spawn(|| rig.sync(rig.a).unwrap());
            scope.spawn(|| rig.sync(rig.b).unwrap());
            scope.spawn(|| checked!(rig.device.synchronize_event(event)).unwrap());
            rig.sim.wait_until_blocked(3);
            rig.fill(free, x + 1, 2, 1).unwrap();
            rig.sync(free).unwrap();
            rig.sim.release(free);
            rig.sim.wait_until_blocked(3);
            rig.sim.run_all();
            let seen = ((0..100).any(|_| rig.query(event)), peek(x, 2));
            rig.sim.release(rig.a);
            assert_eq!(seen, (false, vec![0xff, 2]));
        });
        assert_eq!(peek(x, 2), [1, 2]);
    }
}

#[test]
fn threads_queue_and_synchronize_at_once() {
    let rig = Rig::new(Sim::builder());
    let one = rig.pin(&[1]);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let (stream, x) = (rig.stream(), rig.allocate(1));
                for n in 0..200 {
                    rig.add(stream, x, one, 1).unwrap();
                    rig.sync(stream).unwrap();
                    assert_eq!(peek(x, 1), [n]);
                }
            });
        }
    });
    rig.sim.assert_clean();
}

#[test]
fn a_queue_that_nobody_waits_for_stays_bounded() {
    let rig = Rig::new(Sim::builder().schedule(Schedule::Late).log_capacity(0));
    let event = rig.mark(rig.b);
    (0..(1 << 18) + 10).for_each(|_| rig.wait(rig.a, event));
    assert_eq!(rig.sim.pending(), 1 << 18);
}
