//! Whole graphs: results, memory, failures and size.

use strex::sim::{Call, Schedule};
use strex::{ErrorKind, Options};
use strex_exec::{Op, OpGraph, Plan, Role, StreamPolicy};

use crate::support::*;

/// A graph with every kind of node and edge, and the values of its fetches for a feed of 5.
fn random_graph(rig: &Rig, seed: u64, threads: bool) -> (OpGraph, Vec<u32>) {
    let (mut graph, mut rng) = (OpGraph::new(), fastrand::Rng::with_seed(seed));
    let (mut values, mut nodes) = (vec![(graph.feed("x"), 5)], Vec::new());
    for index in 0..rng.usize(10..50) {
        let (name, start, mix) = (format!("n{index}"), rng.u32(..1000), rig.mix.clone());
        let recent = &values[values.len().saturating_sub(8)..];
        let (inputs, given): (Vec<_>, Vec<_>) =
            (0..rng.usize(..4)).map(|_| recent[rng.usize(..recent.len())]).unzip();
        let result = |start| given.iter().copied().fold(start, mixed);
        let (op, results) = match rng.u32(..8) {
            0 => (Op::constant(&name, rig.tensor(start)), vec![start]),
            1 if !given.is_empty() => (identity(&name), vec![given[0]]),
            2 => {
                let both = Op::from_fn(&name, "Pair", move |op| {
                    mix_output(op, &mix, 0, start).and_then(|()| mix_output(op, &mix, 1, 7))
                });
                (both.outputs(2), vec![result(start), result(7)])
            }
            3 => {
                let late = Op::from_async_fn(&name, "Late", move |op| {
                    let mix = mix.clone();
                    let complete = move || op.complete(|op| mix_output(op, &mix, 0, start));
                    if threads { drop(std::thread::spawn(complete)) } else { complete() }
                });
                (late.role(Role::Receive), vec![result(start)])
            }
            _ => (rig.op(&name, start), vec![result(start)]),
        };
        let node = graph.add(op, &inputs);
        if !nodes.is_empty() && rng.u32(..8) == 0 {
            graph.add_control_edge(nodes[rng.usize(..nodes.len())], node);
        }
        nodes.push(node);
        values.extend(results.into_iter().enumerate().map(|(i, value)| (node.output(i), value)));
    }
    let fetched: Vec<_> = values.iter().rev().step_by(3).collect();
    fetched.iter().for_each(|(output, _)| graph.fetch(*output));
    (graph, fetched.iter().map(|(_, value)| *value).collect())
}

#[test]
fn random_graphs_give_the_same_results_on_one_stream_and_on_four() {
    let (one, four) = (StreamPolicy::new(), StreamPolicy::new().max_streams(4));
    let pinned = four.clone().pin(Role::Constant, 0).pin(Role::Receive, 3);
    let mut waits = 0;
    for seed in 0..60 {
        let schedule = [Schedule::Random, Schedule::Late][seed as usize % 2];
        let rig = rig_with(schedule, seed, Options::new());
        for policy in [&one, &four, &pinned] {
            let (graph, expected) = random_graph(&rig, seed, true);
            let plan = Plan::new(graph, policy).unwrap();
            // The second run reuses memory that the first one's work still holds.
            let runs = [(); 2].map(|()| rig.executor.run(&plan, [rig.tensor(5)]).unwrap());
            for outputs in runs {
                assert_eq!(outputs.iter().map(value).collect::<Vec<_>>(), expected, "seed {seed}");
            }
        }
        waits += rig.sim.count(Call::WaitEvent);
        rig.finish();
    }
    assert!(waits > 500, "the graphs hardly crossed streams: {waits} waits");
}

#[test]
fn intermediates_are_freed_at_their_last_use() {
    let (rig, mut graph) = (rig(), OpGraph::new());
    let last = (0..100).fold(graph.feed("x"), |x, _| {
        graph.add(rig.op("unused", 0), &[x]);
        graph.add(rig.op("link", 1), &[x, x]).output(0)
    });
    graph.fetch(last);
    drop(rig.executor.run(&plan(graph, 1), [rig.tensor(1)]).unwrap());
    assert_eq!(rig.device.memory_stats().peak_in_use_bytes, 2 * BYTES);
    assert_eq!(rig.sim.count(Call::WaitEvent), 0);
    rig.finish();
}

#[test]
fn a_failure_of_any_driver_call_leaks_nothing() {
    let mut failures = 0;
    for call in 0.. {
        let rig = rig();
        let (graph, expected) = random_graph(&rig, 3, false);
        let (plan, x) = (plan(graph, 4), rig.tensor(5));
        rig.sim.fail_call(call, ErrorKind::Driver);
        failures += u32::from(rig.executor.run(&plan, [x.clone()]).is_err());
        if rig.sim.injected().is_empty() {
            break;
        }
        let outputs = rig.executor.run(&plan, [x]).unwrap();
        assert_eq!(outputs.iter().map(value).collect::<Vec<_>>(), expected, "call {call}");
        drop((outputs, plan));
        rig.finish();
    }
    assert!(failures > 10, "{failures}");
}

#[test]
fn sync_every_op_blames_a_fault_on_the_op_that_caused_it() {
    for streams in [1, 4] {
        let (rig, mut graph) = (rig(), OpGraph::new());
        let trap =
            rig.device.rust_kernel("trap", |_, _: (*mut u32, *const u32, usize)| {}).unwrap();
        rig.sim.fault_on_kernel("trap");
        let x = graph.feed("x");
        let fine = graph.add(rig.op("fine", 0), &[x]).output(0);
        let bad =
            graph.add(Op::from_fn("bad", "Trap", move |op| mix_output(op, &trap, 0, 0)), &[x]);
        graph.add(rig.op("after", 0), &[fine, bad.output(0)]);
        let (plan, x) = (plan(graph, streams), rig.tensor(1));
        let executor = rig.executor.clone().sync_every_op(true);
        let error = executor.run(&plan, [x.clone()]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceLost);
        assert!(error.to_string().starts_with("op `bad` (Trap): "), "{error}");
        assert_fails(executor.run(&plan, [x.clone()]), "before the first op");
        assert_fails(rig.executor.compute(&rig.op("next", 0), [x]), "at or before op `next`");
    }
}

#[test]
fn a_cycle_is_an_error_that_names_it() {
    let mut graph = OpGraph::new();
    let [_, a, b, c] = ["outside", "a", "b", "c"].map(|name| graph.add(identity(name), &[]));
    graph.add_input(b, a.output(0));
    graph.add_input(c, b.output(0));
    graph.add_control_edge(c, a);
    assert_fails(Plan::new(graph, &StreamPolicy::new()), "cycle: `a` -> `b` -> `c` -> `a`");

    let mut graph = OpGraph::new();
    let first = graph.add(identity("n"), &[]);
    let last = (1..100_000).fold(first.output(0), |x, _| graph.add(identity("n"), &[x]).output(0));
    graph.add_input(first, last);
    assert_fails(Plan::new(graph, &StreamPolicy::new()), "99992 more -> `n`");
}

#[test]
fn a_malformed_graph_or_policy_is_an_error() {
    let fails = |policy: StreamPolicy, build: &dyn Fn(&mut OpGraph), text| {
        let mut graph = OpGraph::new();
        build(&mut graph);
        assert_fails(Plan::new(graph, &policy), text);
    };
    let one = StreamPolicy::new;
    fails(one().max_streams(0), &|_| {}, "max_streams is 0");
    fails(one().max_streams(usize::MAX), &|_| {}, "from 1 to 256");
    fails(one().max_streams(2).pin(Role::Send, 2), &|_| {}, "Send ops are pinned to stream 2");
    fails(one(), &|graph| graph.fetch(OpGraph::new().feed("x")), "another graph");
    fails(one(), &|graph| _ = graph.add(identity("a").outputs(usize::MAX), &[]), "the limit");
    let beyond = |graph: &mut OpGraph| {
        let a = graph.add(identity("a"), &[]);
        graph.add(identity("b"), &[a.output(1)]);
    };
    fails(one(), &beyond, "an input of op `b` (Identity): op `a` (Identity) has no output 1");

    let mut graph = OpGraph::new();
    graph.feed("x");
    assert_fails(rig().executor.run(&plan(graph, 1), []), "`x` has no value");
    assert!(rig().executor.run(&plan(OpGraph::new(), 4), []).unwrap().is_empty());
}

#[test]
fn a_chain_of_100_000_nodes_runs_on_a_small_stack_with_no_driver_call() {
    let rig = rig();
    let (x, executor) = (rig.tensor(9), rig.executor.clone());
    rig.sim.clear_calls();
    let run = move || {
        // The whole chain waits behind an asynchronous op, and is released by its completion.
        let head = Op::from_async_fn("head", "Late", |op| {
            std::thread::spawn(|| {
                op.complete(|op| op.set_output(0, op.input(0)?.clone()).map(drop))
            });
        });
        let (mut graph, link) = (OpGraph::new(), identity("link"));
        let feed = graph.feed("x");
        let head = graph.add(head, &[feed]).output(0);
        let last = (0..100_000).fold(head, |x, _| graph.add(link.clone(), &[x]).output(0));
        graph.fetch(last);
        executor.run(&plan(graph, 4), [x]).unwrap()
    };
    let outputs = std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join();
    assert_eq!(rig.sim.total_calls(), 0);
    assert_eq!(value(&outputs.unwrap()[0]), 9);
}
