//! One op: its context, its tensors, its failures, its span and its label.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use strex::sim::{Call, Schedule};
use strex::{ErrorKind, Options, OutOfMemory, Result};
use strex_exec::{DataType, Op, OpContext, OpGraph, Tensor};

use crate::support::*;

#[test]
fn a_failed_op_is_named_and_leaks_nothing() {
    type Ending = fn(&OpContext) -> Result<()>;
    let cases: [(Ending, &str); 7] = [
        (|op| op.input(1).map(drop), "there is no input 1: it was given 1"),
        (|op| op.input(0)?.view::<f32>().map(drop), "U32[64] on /device:GPU:0 is used as F32"),
        (|op| op.alloc_output::<u8>(0, &[1]).map(drop), "output 0 is set twice"),
        (|op| op.alloc_output::<u8>(2, &[1]).map(drop), "there is no output 2: it declares 2"),
        (|op| op.alloc_output::<u8>(1, &[usize::MAX, 2]).map(drop), "a shape of"),
        (|_| Ok(()), "it did not set output 1"),
        (|op| panic!("in {}", op.name()), "it panicked: in bad"),
    ];
    for (ending, text) in cases {
        let (rig, token) = (rig(), Arc::new(()));
        let (mix, kept) = (rig.mix.clone(), Arc::downgrade(&token));
        let op = Op::from_fn("bad", "Test", move |op| {
            let _temporary = op.temporary::<u8>(1000)?;
            op.keep(kept.upgrade());
            mix_output(op, &mix, 0, 0).and_then(|()| ending(op))
        });
        let result = rig.executor.compute(&op.outputs(2), [rig.tensor(1)]);
        assert_fails(result, &format!("op `bad` (Test): {text}"));
        rig.finish();
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
fn a_panic_is_told_from_a_bad_argument() {
    let op = Op::from_fn("bad", "Test", |_| panic!("on purpose"));
    assert_eq!(rig().executor.compute(&op, []).unwrap_err().kind(), ErrorKind::Aborted);
}

#[test]
fn running_out_of_memory_keeps_its_report() {
    let op = Op::from_fn("big", "Test", |op| op.alloc_output::<u8>(0, &[1 << 40]).map(drop));
    let error = rig().executor.compute(&op, []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(error.detail::<OutOfMemory>().unwrap().requested_bytes(), 1 << 40);
}

#[test]
fn all_that_an_op_touched_lives_until_its_work_is_done() {
    let (rig, token, (sender, touched)) = (rig(), Arc::new(()), channel());
    let kept = Arc::downgrade(&token);
    let op = Op::from_fn("library", "Test", move |op| {
        op.keep(kept.upgrade());
        let mut temporary = op.temporary::<u32>(LEN)?;
        op.with_scratch((op.input(0)?.view::<u32>()?, &mut temporary), |raw, (x, y)| {
            let all = [x.cast_mut(), y, raw.scratch(LEN)?, raw.scratch(LEN)?];
            sender.send(all.map(|pointer| pointer as u64)).unwrap();
            Ok(())
        })
    });
    let (stream, other) = (rig.device.stream().handle(), rig.device.new_stream().unwrap());
    let reuses = |touched: [u64; 4]| {
        let buffers = [(); 4].map(|()| other.alloc::<u32>(LEN).unwrap());
        buffers.iter().filter(|buffer| touched.contains(&buffer.address())).count()
    };
    rig.sim.hold(stream);
    rig.executor.compute(&op.outputs(0), [rig.tensor(1)]).unwrap();
    let touched = touched.recv().unwrap();
    let meanwhile = (reuses(touched), Arc::strong_count(&token));
    rig.sim.release(stream);
    assert_eq!(meanwhile, (0, 2));
    rig.finish();
    assert_eq!((reuses(touched), Arc::strong_count(&token)), (4, 1));
}

#[test]
fn a_tensor_checks_its_size_and_its_place() {
    let rig = rig();
    let host = Tensor::on_host(&[2, 2], &[1i16, 2, 3, 4]).unwrap();
    assert_eq!(rig.sim.count(Call::Copy), 0);
    assert_fails(host.view::<i16>(), "I16[2, 2] on the host is needed on a device");
    assert_fails(Tensor::on_host(&[3], &[1u8]), "U8[3] needs 3 bytes, not 1");
    assert_fails(host.reinterpret(DataType::I32, &[4]), "needs 16 bytes, not 8");
    let device = host.to_device(&rig.device.stream()).unwrap();
    assert_fails(device.host::<i16>(), "is needed on the host");
    let wide = device.reinterpret(DataType::I32, &[2]).unwrap();
    assert_eq!(wide.to_vec::<i32>().unwrap(), [0x2_0001, 0x4_0003]);
    let other = crate::support::rig();
    let moved = device.to_device(&other.device.stream()).unwrap();
    assert_eq!(moved.device(), Some(&other.device));
    assert_eq!(moved.to_vec::<i16>().unwrap(), host.host::<i16>().unwrap());
}

#[test]
fn a_recording_labels_each_allocation_with_its_op() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ops.trace");
    {
        let rig = rig_with(Schedule::Late, 0, Options::new().record(&path));
        let direct = Op::from_fn("direct", "Test", |op| op.stream().alloc::<u8>(1).map(drop));
        rig.executor.compute(&direct.outputs(0), []).unwrap();
        let elsewhere = Op::from_async_fn("elsewhere", "Test", |op| {
            let work = move || {
                op.temporary::<u8>(1).unwrap();
                op.complete(|op| op.stream().alloc::<u8>(1).map(drop));
            };
            std::thread::spawn(work).join().unwrap();
        });
        rig.executor.start(&elsewhere.outputs(0), []).unwrap().wait().unwrap();
    }
    let trace = std::fs::read_to_string(path).unwrap();
    let allocations = trace.lines().filter(|line| line.starts_with("a "));
    let labels: Vec<_> = allocations.filter_map(|line| line.rsplit(' ').next()).collect();
    assert_eq!(labels, ["direct", "elsewhere", "elsewhere"]);
}

#[test]
fn each_op_has_a_span_with_its_name_type_and_stream() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(Mutex::new(log.reopen().unwrap()));
    // Whether a span is on is cached for the process, so a subscriber for this thread would race.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let mut graph = OpGraph::new();
    for name in ["left", "right"] {
        let op = Op::from_fn(name, "Log", |_| {
            tracing::info!("inside");
            Ok(())
        });
        graph.add(op.outputs(0), &[]);
    }
    rig().executor.run(&plan(graph, 2), []).unwrap();
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.contains(r#"op{name="left" type="Log" stream=0}"#), "{log}");
    assert!(log.contains(r#"op{name="right" type="Log" stream=1}"#), "{log}");
}
