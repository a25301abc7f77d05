//! Stream assignment, and the overlap and the order that it gives in virtual time.

use std::time::Duration;

use strex_exec::{NodeId, Op, OpGraph, Plan, Role, StreamPolicy};

use crate::support::*;

const KERNEL: Duration = Duration::from_micros(100);

/// Four branches of eight layers from one stem, each layer with a constant as its first input.
fn towers(rig: &Rig, layer_by_layer: bool) -> (OpGraph, [Vec<NodeId>; 4]) {
    let mut graph = OpGraph::new();
    let x = graph.feed("x");
    let mut tops = [graph.add(rig.op("stem", 0), &[x]).output(0); 4];
    let mut layers = [const { Vec::new() }; 4];
    for step in 0..32 {
        let tower = if layer_by_layer { step % 4 } else { step / 8 };
        let weights = graph.add(Op::constant("weights", rig.tensor(1)), &[]).output(0);
        let layer = graph.add(rig.op("layer", 0), &[weights, tops[tower]]);
        tops[tower] = layer.output(0);
        layers[tower].push(layer);
    }
    let sum = graph.add(rig.op("sum", 0), &tops);
    graph.fetch(sum.output(0));
    (graph, layers)
}

/// The virtual time of one run with one feed.
fn time(rig: &Rig, plan: &Plan) -> Duration {
    rig.sim.set_default_kernel_time(KERNEL);
    let x = rig.tensor(1);
    rig.device.synchronize().unwrap();
    let start = rig.sim.now();
    rig.executor.run(plan, [x]).unwrap();
    let end = rig.sim.now();
    rig.device.synchronize().unwrap();
    rig.sim.assert_clean();
    end - start
}

#[test]
fn four_equal_branches_finish_at_least_three_times_sooner_on_four_streams() {
    let four = StreamPolicy::new().max_streams(4);
    for policy in [four.clone(), four.pin(Role::Constant, 0)] {
        for layer_by_layer in [false, true] {
            let [serial, spread] = [&StreamPolicy::new(), &policy].map(|policy| {
                let rig = rig();
                time(&rig, &Plan::new(towers(&rig, layer_by_layer).0, policy).unwrap())
            });
            println!("{serial:?} on one stream, {spread:?} on four");
            assert!(spread * 3 <= serial, "{serial:?} on one stream, {spread:?} on four");
        }
    }
}

#[test]
fn chains_stay_on_one_stream_and_branches_spread() {
    let (graph, layers) = towers(&rig(), false);
    let plan = plan(graph, 4);
    for (tower, layers) in layers.iter().enumerate() {
        assert!(layers.iter().all(|&layer| plan.stream_of(layer) == Some(tower)));
    }
    assert_eq!(Plan::new(towers(&rig(), false).0, &<_>::default()).unwrap().stream_count(), 1);
}

#[test]
fn constants_sends_and_receives_can_be_pinned() {
    let mut graph = OpGraph::new();
    let constant = graph.add(identity("constant").role(Role::Constant), &[]);
    let receive = graph.add(identity("receive").role(Role::Receive), &[]);
    let compute = graph.add(identity("compute"), &[constant.output(0), receive.output(0)]);
    let send = graph.add(identity("send").role(Role::Send), &[compute.output(0)]);
    let policy = StreamPolicy::new().max_streams(4).pin(Role::Constant, 1).pin(Role::Receive, 2);
    let plan = Plan::new(graph, &policy.pin(Role::Send, 3)).unwrap();
    let streams = [compute, constant, receive, send].map(|node| plan.stream_of(node).unwrap());
    assert_eq!(streams, [0, 1, 2, 3]);
}

#[test]
fn branches_do_not_wait_for_work_that_is_queued_behind_their_feed() {
    let (rig, mut graph) = (rig(), OpGraph::new());
    let x = graph.feed("x");
    for _ in 0..4 {
        (0..10).fold(x, |x, _| graph.add(rig.op("layer", 0), &[x]).output(0));
    }
    rig.sim.set_default_kernel_time(KERNEL);
    let x = rig.executor.compute(&rig.op("earlier", 0), [rig.tensor(1)]).unwrap();
    rig.executor.run(&plan(graph, 4), x).unwrap();
    assert!(rig.sim.now() < 12 * KERNEL, "{:?}", rig.sim.now());
    rig.finish();
}

#[test]
fn a_control_edge_orders_work_across_streams_even_through_ops_that_queue_none() {
    for is_joined in [false, true] {
        let (rig, mut graph) = (rig(), OpGraph::new());
        let x = graph.feed("x");
        // The two ends share only a buffer that both read, so nothing but the edges orders them.
        let first = graph.add(rig.op("first", 0), &[x]);
        let before = graph.add(identity("before").role(Role::Send), &[x, first.output(0)]);
        let after = graph.add(identity("after").role(Role::Receive), &[x]);
        graph.add(rig.op("last", 0).role(Role::Constant), &[after.output(0)]);
        if is_joined {
            graph.add_control_edge(before, after);
        }
        let policy = StreamPolicy::new().max_streams(4).pin(Role::Send, 1).pin(Role::Receive, 2);
        let time = time(&rig, &Plan::new(graph, &policy.pin(Role::Constant, 3)).unwrap());
        assert_eq!(time.as_nanos() / KERNEL.as_nanos(), if is_joined { 2 } else { 1 });
    }
}
