use std::time::Duration;

use strex_platform::Direction::HostToDevice;
use strex_platform::ErrorKind;
use strex_sim::ViolationKind::{BadHandle, Capture, Race, ReleasedInUse, UseAfterFree};
use strex_sim::{Call, Schedule, Sim};

use crate::rig::{Rig, checked, peek, poke};

#[test]
fn captured_work_runs_only_when_replayed_and_reads_its_source_then() {
    let rig = Rig::new(Sim::builder().schedule(Schedule::Eager));
    let (x, host) = (rig.allocate(2), rig.pin(&[1]));
    poke(x, &[0, 0]);
    let graph = rig.capture(rig.a, || {
        rig.copy(rig.a, HostToDevice, x + 1, host, 1).unwrap();
        rig.add(rig.a, x, x + 1, 1).unwrap();
    });
    assert_eq!((peek(x, 2), rig.sim.now()), (vec![0, 0], Duration::ZERO));
    for step in [3, 4] {
        poke(host, &[step]);
        rig.replay(graph, rig.b).unwrap();
        rig.sync(rig.b).unwrap();
    }
    assert_eq!(peek(x, 2), [7, 4]);
    rig.sim.assert_clean();
}

#[test]
fn replays_race_with_other_work_and_with_each_other() {
    let rig = Rig::late();
    let x = rig.allocate(2);
    let graph = rig.capture(rig.a, || rig.add(rig.a, x, x + 1, 1).unwrap());
    rig.replay(graph, rig.a).unwrap();
    rig.replay(graph, rig.a).unwrap();
    rig.sim.assert_clean();
    rig.replay(graph, rig.b).unwrap();
    rig.fill(rig.b, x + 1, 0, 1).unwrap();
    assert_eq!(rig.violations(), [Race, Race]);
    let message = rig.sim.violations()[1].to_string();
    assert!(message.contains(&format!("kernel `add` in graph {:#x}", graph.0)), "{message}");
}

#[test]
fn a_graph_needs_its_memory_and_its_module() {
    let rig = Rig::late();
    let x = rig.allocate(2);
    let graph = rig.capture(rig.a, || rig.add(rig.a, x, x + 1, 1).unwrap());
    let destroy = || checked!(rig.device.capture().unwrap().destroy_graph(graph));
    rig.refuses(ReleasedInUse, checked!(rig.device.unload_module(rig.module)));
    rig.replay(graph, rig.b).unwrap();
    rig.refuses(ReleasedInUse, destroy());
    rig.refuses(ReleasedInUse, checked!(rig.device.free(x, 2)));
    rig.sync(rig.b).unwrap();
    checked!(rig.device.free(x, 2)).unwrap();
    rig.refuses(UseAfterFree, rig.replay(graph, rig.b));
    destroy().unwrap();
    rig.refuses(BadHandle, rig.replay(graph, rig.b));
    checked!(rig.device.unload_module(rig.module)).unwrap();
}

#[test]
fn a_capture_restricts_its_own_stream_only() {
    let rig = Rig::late();
    let capture = rig.device.capture().unwrap();
    let (before, empty) = (rig.mark(rig.a), rig.capture(rig.a, || {}));
    rig.capture(rig.a, || {
        rig.fill(rig.b, rig.allocate(1), 0, 1).unwrap();
        rig.wait(rig.b, before);
        rig.sync(rig.b).unwrap();
        rig.sim.assert_clean();
        rig.refuses(Capture, rig.sync(rig.a));
        rig.refuses(Capture, rig.replay(empty, rig.a));
        rig.refuses(Capture, checked!(rig.device.wait_event(rig.a, before)));
        rig.refuses(Capture, checked!(rig.device.query_event(rig.mark(rig.a))));
        rig.refuses(Capture, checked!(rig.device.destroy_stream(rig.a)));
        rig.refuses(Capture, checked!(capture.begin_capture(rig.a)));
    });
    rig.refuses(Capture, checked!(capture.end_capture(rig.a)));
}

#[test]
fn a_failed_end_still_stops_the_capture() {
    let rig = Rig::late();
    let capture = rig.device.capture().unwrap();
    checked!(capture.begin_capture(rig.a)).unwrap();
    rig.sim.fail_next(Call::EndCapture, ErrorKind::Driver);
    assert!(checked!(capture.end_capture(rig.a)).is_err());
    rig.sync(rig.a).unwrap();
    assert_eq!(rig.sim.resources().graphs, 0);
}

#[test]
fn a_graph_of_100_000_nodes_replays() {
    let rig = Rig::late();
    let x = rig.allocate(1001);
    poke(x, &[[0; 1000].as_slice(), &[1]].concat());
    let nodes = || (0..100_000).for_each(|n| rig.add(rig.a, x + n % 1000, x + 1000, 1).unwrap());
    let graph = rig.capture(rig.a, nodes);
    rig.replay(graph, rig.a).unwrap();
    rig.sync(rig.a).unwrap();
    assert_eq!((peek(x, 1000), rig.sim.now()), (vec![100; 1000], Duration::from_secs(1)));
}

#[test]
fn branches_of_a_graph_race_unless_one_follows_the_other() {
    let rig = Rig::late();
    let (x, nodes) = (rig.allocate(2), rig.device.graph_nodes().unwrap());
    let fill_after = |after: &[_], at| {
        checked!(nodes.set_frontier(rig.a, after)).unwrap();
        rig.fill(rig.a, at, 0, 1).unwrap();
        checked!(nodes.frontier(rig.a)).unwrap()
    };
    rig.capture(rig.a, || {
        let (left, right) = (fill_after(&[], x), fill_after(&[], x + 1));
        let later = fill_after(&left, x);
        let both = fill_after(&[later, right.clone()].concat(), x + 1);
        rig.sim.assert_clean();
        fill_after(&right, x);
        rig.refuses(BadHandle, checked!(nodes.set_frontier(rig.a, &both.repeat(2))));
    });
    assert_eq!(rig.violations(), [Race, BadHandle]);
    assert!(rig.sim.violations()[0].to_string().contains("in another branch"));
}
