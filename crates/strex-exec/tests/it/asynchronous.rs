//! Ops that complete later, or never.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use strex_exec::{AsyncContext, Op, OpGraph};

use crate::support::*;

/// A receive that hands its context over.
fn receive() -> (Op, Receiver<AsyncContext>) {
    let (sender, contexts) = channel();
    (Op::from_async_fn("receive", "_Recv", move |op| sender.send(op).unwrap()), contexts)
}

#[test]
fn an_asynchronous_op_cannot_be_run_synchronously() {
    let (rig, (op, contexts)) = (rig(), receive());
    assert_fails(rig.executor.compute(&op, []), "op `receive` (_Recv) can only be asynchronous");
    assert!(contexts.try_recv().is_err());

    let pending = rig.executor.start(&op, [rig.tensor(4)]).unwrap();
    contexts.recv().unwrap().complete(|op| mix_output(op, &rig.mix, 0, 1));
    assert_eq!(value(&pending.wait().unwrap()[0]), mixed(1, 4));
    rig.finish();
}

#[test]
fn a_receive_does_not_hold_up_the_send_that_it_needs() {
    let (rig, (receive, contexts), mut graph) = (rig(), receive(), OpGraph::new());
    let received = graph.add(receive, &[]).output(0);
    let consumer = graph.add(rig.op("consumer", 1), &[received]);
    let made = graph.add(rig.op("producer", 6), &[]).output(0);
    let contexts = Mutex::new(contexts);
    let send = Op::from_fn("send", "_Send", move |op| {
        let (waiting, tensor) =
            (contexts.lock().unwrap().try_recv().unwrap(), op.input(0)?.clone());
        waiting.complete(|other| other.set_output(0, tensor).map(drop));
        Ok(())
    });
    graph.add(send.outputs(0), &[made]);
    graph.fetch(consumer.output(0));
    assert_eq!(value(&rig.executor.run(&plan(graph, 2), []).unwrap()[0]), mixed(1, 6));
    rig.finish();
}

#[test]
fn an_op_that_never_completes_fails_the_run_and_leaks_nothing() {
    type Start = fn(AsyncContext);
    let cases: [(Start, &str); 6] = [
        (drop, "it dropped its context before it was complete"),
        (|op| drop(std::thread::spawn(move || drop(op))), "it dropped its context"),
        (|_| panic!("at the start"), "it panicked: at the start"),
        (|op| drop(std::thread::spawn(move || panic!("in {op:?}"))), "it panicked before"),
        (|op| op.complete(|_| panic!("at the end")), "it panicked: at the end"),
        (|op| op.complete(|_| Ok(())), "it did not set output 0"),
    ];
    for (start, text) in cases {
        let (rig, mut graph) = (rig(), OpGraph::new());
        let op = Op::from_async_fn("lost", "_Recv", start);
        let x = graph.add(rig.op("before", 0), &[]).output(0);
        let lost = graph.add(op.clone(), &[x]).output(0);
        graph.add(rig.op("after", 0), &[x, lost]);
        let text = format!("op `lost` (_Recv): {text}");
        assert_fails(rig.executor.run(&plan(graph, 2), []), &text);
        assert_fails(rig.executor.start(&op, [rig.tensor(1)]).and_then(|op| op.wait()), &text);
        rig.finish();
    }
}

#[test]
fn a_failure_cancels_the_ops_that_are_still_waiting() {
    let (rig, (receive, contexts), mut graph) = (rig(), receive(), OpGraph::new());
    graph.add(receive.clone(), &[]);
    graph.add(identity("broken"), &[]);
    assert_fails(rig.executor.run(&plan(graph, 1), []), "op `broken`");
    let context = contexts.recv().unwrap();
    assert!(context.is_cancelled());
    context.complete(|op| mix_output(op, &rig.mix, 0, 1));

    let _pending = rig.executor.start(&receive, []).unwrap();
    assert!(!contexts.recv().unwrap().is_cancelled());
    rig.finish();
}

#[test]
fn a_timeout_names_the_op_that_keeps_its_context() {
    let (rig, (receive, _contexts), mut graph) = (rig(), receive(), OpGraph::new());
    graph.add(rig.op("fine", 0), &[]);
    graph.add(receive, &[]);
    let executor = rig.executor.async_timeout(Duration::from_millis(1));
    assert_fails(executor.run(&plan(graph, 1), []), "op `receive` (_Recv): it was not complete");
}
