//! The time to plan and to run large graphs, and what an op's span costs when tracing is off.
//!
//! The ops pass a tensor on and queue nothing, so the times are the executor's own.

use std::hint::black_box;
use std::time::Duration;

use strex::{Device, Options};
use strex_exec::{Op, OpExecutor, OpGraph, Plan, StreamPolicy, Tensor};
use tracing::Level;

/// The least of several times, in nanoseconds for each of `count` things.
fn best(count: usize, mut measure: impl FnMut() -> Duration) -> f64 {
    let least = (0..(200_000 / count).clamp(5, 100)).map(|_| measure()).min();
    least.unwrap().as_nanos() as f64 / count as f64
}

/// This thread's CPU time, which other programs on the machine hardly change.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn timed<R>(body: impl FnOnce() -> R) -> Duration {
    let start = cpu_time();
    let result = black_box(body());
    let time = cpu_time() - start;
    drop(result);
    time
}

/// Each node takes `fan_in` of the 16 values before it, or with a `fan_in` of 1 the last.
fn graph(nodes: usize, fan_in: usize) -> OpGraph {
    let (mut graph, mut rng) = (OpGraph::new(), fastrand::Rng::with_seed(1));
    let mut values = vec![graph.feed("x")];
    let reach = if fan_in == 1 { 1 } else { 16 };
    for node in 0..nodes {
        let recent = &values[values.len().saturating_sub(reach)..];
        let inputs: Vec<_> = (0..fan_in).map(|_| recent[rng.usize(..recent.len())]).collect();
        let op = Op::from_fn(&format!("node{node}"), "Identity", |op| {
            op.set_output(0, op.input(0)?.clone()).map(drop)
        });
        values.push(graph.add(op, &inputs).output(0));
    }
    graph
}

/// The span that the executor opens for an op.
fn span_cost() -> f64 {
    const SPANS: usize = 100_000;
    let span = |stream: usize| {
        let (name, type_name) = black_box(("node", "Identity"));
        let span = tracing::debug_span!("op", name, "type" = type_name, stream);
        let _entered = black_box(&span).enter();
    };
    best(SPANS, || timed(|| (0..SPANS).for_each(span)))
}

fn main() -> strex::Result<()> {
    let device = Device::open_with(strex::host::platform()?, 0, Options::new())?;
    let (executor, policy) = (OpExecutor::new(&device), StreamPolicy::new().max_streams(4));
    let x = Tensor::upload(&device.stream(), &[], &[1.0f32])?;
    let run_cost = |nodes, fan_in| {
        let plan = Plan::new(graph(nodes, fan_in), &policy).unwrap();
        best(nodes, || timed(|| executor.run(&plan, [x.clone()]).unwrap()))
    };

    println!("graph     nodes  plan, ns a node  run, ns a node");
    for (shape, fan_in) in [("chain", 1), ("random", 3)] {
        for nodes in [1_000, 10_000, 100_000] {
            let plan = best(nodes, || {
                let graph = graph(nodes, fan_in);
                timed(|| Plan::new(graph, &policy).unwrap())
            });
            println!("{shape:6} {nodes:8} {plan:16.0} {:15.0}", run_cost(nodes, fan_in));
        }
    }

    println!("\ntracing               span, ns  op with its span, ns");
    let row = |name: &str| println!("{name:20} {:9.1} {:21.0}", span_cost(), run_cost(1_000, 1));
    row("no subscriber");
    for (name, level) in
        [("subscriber at info", Level::INFO), ("subscriber at debug", Level::DEBUG)]
    {
        let subscriber = tracing_subscriber::fmt().with_max_level(level).finish();
        tracing::subscriber::with_default(subscriber, || row(name));
    }
    Ok(())
}
