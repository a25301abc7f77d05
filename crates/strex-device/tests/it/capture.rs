//! Capturing and replaying graphs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use strex_device::{ErrorKind, Result};
use strex_sim::Call;

use crate::support::*;

#[test]
fn a_graph_allocates_uploads_and_follows_its_inputs() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let mut input = a.alloc::<u32>(2)?;
    let (graph, output) = a.capture(|| {
        let mut y = a.upload(&[10u32, 20])?;
        rig.mix.run(&a, &mut y, &input)?;
        Ok(y)
    })?;
    assert_eq!(rig.sim.pending(), 0);
    for (round, stream) in [&a, &b, &b, &a].into_iter().enumerate() {
        b.fill(&mut input, round as u32)?;
        // Neither these nor their staging may take the graph's memory.
        let _others = [a.upload(&[99u32; 2])?, b.upload(&[99u32; 2])?];
        stream.replay(&graph)?;
        assert_eq!(b.download(&output)?, [30 + round as u32, 60 + round as u32]);
    }
    rig.finish();
    Ok(())
}

#[test]
fn temporaries_share_memory_within_a_capture() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (graph, last) = stream.capture(|| {
        (0..50).try_fold(stream.upload(&[1u32; 64])?, |x, _| {
            let mut y = stream.zeros(64)?;
            rig.mix.run(&stream, &mut y, &x).map(|()| y)
        })
    })?;
    assert_eq!(rig.device.memory_stats().in_use_bytes, 512);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&last)?, [1; 64]);
    rig.finish();
    Ok(())
}

#[test]
fn a_graph_keeps_its_buffers_and_modules_and_may_be_dropped_in_flight() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let stream = device.stream();
    let (x, mut y) = (stream.upload(&[2u32])?, stream.upload(&[1u32])?);
    let (graph, ()) = stream.capture(|| mix.run(&stream, &mut y, &x))?;
    assert_eq!(y.split_off(0).unwrap_err().kind(), ErrorKind::InvalidArgument);
    drop((x, mix));
    let _other = stream.upload(&[99u32])?;
    device.synchronize()?;
    sim.clear_calls();
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    assert_eq!(Vec::from_iter(sim.counts()), [(Call::LaunchGraph, 2)]);
    drop(graph);
    assert_eq!(stream.download(&y)?, [17]);
    device.synchronize()?;
    assert_eq!((sim.resources().graphs, sim.resources().modules), (0, 0));
    sim.assert_clean();
    Ok(())
}

#[test]
fn other_threads_keep_using_the_stream_during_a_capture() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (x, mut y) = (stream.upload(&[1u32])?, stream.zeros::<u32>(1)?);
    let (graph, ()) = stream.capture(|| {
        rig.mix.run(&stream, &mut y, &x)?;
        let other = || block_on(stream.download_async(&stream.upload(&[5u32])?)?);
        assert_eq!(std::thread::scope(|scope| scope.spawn(other).join().unwrap())?, [5]);
        rig.mix.run(&stream, &mut y, &x)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [4]);
    rig.finish();
    Ok(())
}

#[test]
fn what_cannot_be_captured_is_an_error_that_spoils_nothing() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (mut x, mut growable) = (a.zeros::<u32>(1)?, a.alloc_growable::<u32>(1, 2)?);
    let (graph, ()) = a.capture(|| {
        a.fill(&mut x, 7)?;
        let refused = [
            a.download(&x).map(drop),
            a.synchronize(),
            a.mark().map(drop),
            a.then(drop),
            a.download_async(&growable).map(drop),
            b.resize(&mut growable, 2),
            b.capture(|| Ok(())).map(drop),
            b.download(&x).map(drop),
        ];
        assert_eq!(
            refused.map(|outcome| outcome.unwrap_err().kind()),
            [ErrorKind::InvalidArgument; 8]
        );
        b.zeros::<u32>(1).map(drop)
    })?;
    a.replay(&graph)?;
    assert_eq!(a.download(&x)?, [7]);
    rig.finish();
    Ok(())
}

#[test]
fn an_abandoned_capture_runs_nothing_and_leaks_nothing() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.zeros::<u32>(1)?;
    let scribble = || stream.zeros::<u8>(1000).and_then(|_| stream.fill(x.shared_mut(), 1));
    assert!(stream.capture(|| scribble().and_then(|()| x.view(5..).map(drop))).is_err());
    let panics = || stream.capture(|| scribble().map(|()| panic!("a deliberate panic")));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert!(!stream.is_capturing());
    assert_eq!(stream.download(&x)?, [0]);
    let held = rig.sim.resources();
    assert_eq!((held.streams, held.graphs, rig.device.memory_stats().in_use_bytes), (1, 0, 256));
    rig.finish();
    Ok(())
}

#[test]
fn an_upload_to_pinned_memory_cannot_be_captured() -> Result<()> {
    let rig = rig();
    let (stream, mut pinned) = (rig.device.stream(), rig.device.alloc_pinned::<u8>(1)?);
    let error = stream.capture(|| stream.upload_into(&mut pinned, &[1])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn a_thread_may_capture_while_its_locals_are_destroyed() {
    struct Last(strex_device::Stream);
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.capture(|| self.0.zeros::<u8>(1)).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::OnceCell<Last> = const { std::cell::OnceCell::new() });
    let rig = rig();
    let stream = rig.device.stream();
    let thread = std::thread::spawn(move || {
        LAST.with(|last| drop(last.set(Last(stream.clone()))));
        stream.capture(|| Ok(())).unwrap();
    });
    thread.join().unwrap();
    assert_eq!(rig.sim.count(strex_sim::Call::EndCapture), 2);
}

#[test]
fn a_graph_holds_other_graphs_up_to_a_depth_and_outlives_them() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (x, y) = (stream.upload(&[1u32])?, stream.zeros::<u32>(1)?);
    let mut graph = stream.capture(|| rig.mix.run(&stream, y.shared_mut(), &x))?.0;
    for _ in 1..32 {
        graph = stream.capture(|| stream.replay(&graph))?.0;
    }
    let error = stream.capture(|| stream.replay(&graph)).unwrap_err();
    assert!(error.to_string().contains("at most 32 graphs"), "{error}");
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [4]);
    rig.finish();
    Ok(())
}

#[test]
fn the_host_takes_turns_with_replays_on_a_pinned_buffer() -> Result<()> {
    let rig = rig();
    let (stream, mut pinned) = (rig.device.stream(), rig.device.alloc_pinned::<u32>(1)?);
    let x = stream.upload(&[1u32])?;
    pinned.write()?[0] = 0;
    let (graph, early) = stream.capture(|| {
        rig.mix.run(&stream, &mut pinned, &x)?;
        Ok(pinned.read_with(|_| ()))
    })?;
    assert!(early.unwrap_err().to_string().contains("before the captured work"));
    assert!(pinned.read().unwrap_err().to_string().contains("read_with"));
    assert!(pinned.write().is_err());
    assert!(pinned.read_with(|_| stream.replay(&graph))?.is_err());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..200)
                .for_each(|_| stream.replay(&graph).and_then(|()| stream.synchronize()).unwrap())
        });
        (0..200).try_for_each(|_| {
            pinned.write_with(|held| {
                held[0] = 5;
                std::thread::yield_now();
                assert_eq!(*std::hint::black_box(held), [5]);
            })
        })
    })?;
    let mut other = rig.device.alloc_pinned::<u32>(1)?;
    stream.upload_into(&mut pinned, &[2])?;
    stream.replay(&graph)?;
    stream.copy(&mut other, &pinned)?;
    assert_eq!(other.read()?, [7]);
    stream.replay(&graph)?;
    drop(graph);
    assert_eq!(pinned.read()?, [22]);
    rig.finish();
    Ok(())
}

#[test]
fn a_timestamp_of_a_replay_that_failed_has_no_time() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (graph, (start, end)) =
        stream.capture(|| Ok((stream.timestamp()?, stream.timestamp()?)))?;
    rig.sim.fail_next(Call::LaunchGraph, ErrorKind::OutOfMemory);
    assert!(stream.replay(&graph).is_err());
    assert!(end.since(&start).is_err());
    rig.finish();
    Ok(())
}
