//! Captures over several streams.

use std::time::Duration;

use strex_device::{Buffer, GraphPool, Options, Result, Stream};
use strex_sim::Card;

use crate::support::*;

/// The virtual time that some work takes.
fn time(rig: &Rig, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    rig.device.synchronize()?;
    let start = rig.sim.now();
    work()?;
    rig.device.synchronize()?;
    Ok(rig.sim.now() - start)
}

/// Ten kernels in a row, each into a new buffer.
fn chain(rig: &Rig, stream: &Stream, x: &Buffer<u32>) -> Result<Buffer<u32>> {
    let next = |x: &Buffer<u32>| {
        let mut y = stream.zeros(x.len())?;
        rig.mix.run(stream, &mut y, x).map(|()| y)
    };
    (1..10).try_fold(next(x)?, |x, _| next(&x))
}

#[test]
fn work_on_a_second_stream_is_part_of_the_graph() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (mut y, mut out) = (a.zeros::<u32>(4)?, a.zeros::<u32>(4)?);
    let (graph, ()) = a.capture(|| b.fill(&mut y, 5).and_then(|()| a.copy(&mut out, &y)))?;
    assert_eq!(b.download(&y)?, [0; 4]);
    a.replay(&graph)?;
    assert_eq!(a.download(&out)?, [5; 4]);
    rig.finish();
    Ok(())
}

#[test]
fn branches_overlap_although_each_drops_memory_that_the_other_could_take() -> Result<()> {
    let rig = rig();
    let ((a, b), pool) = (rig.streams(), GraphPool::new(&rig.device));
    let x = a.upload(&[7u32; 64])?;
    let body = |second: &Stream| {
        rig.mix.run(&a, x.shared_mut().view_mut(..1)?, x.view(1..)?)?;
        let (mut left, right) = (chain(&rig, &a, &x)?, chain(&rig, second, &x)?);
        rig.mix.run(&a, &mut left, &right).map(|()| left)
    };
    let line = a.capture(|| body(&a))?.0;
    let in_line = time(&rig, || a.replay(&line))?;
    for (graph, result) in [a.capture(|| body(&b))?, a.capture_in(&pool, || body(&b))?] {
        let forked = time(&rig, || a.replay(&graph))?;
        assert!(forked < in_line.mul_f64(0.6), "{forked:?} against {in_line:?}");
        assert_eq!(a.download(result.view(1..)?)?, [28; 63]);
    }
    assert_eq!(pool.bytes(), 4 * 256);
    rig.finish();
    Ok(())
}

#[test]
fn a_stream_that_has_no_part_in_the_capture_can_still_be_waited_for() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (mut x, y) = (a.zeros::<u32>(2)?, a.upload(&[3u32])?);
    let (graph, ()) = a.capture(|| {
        a.copy(x.view_mut(..1)?, &y)?;
        assert_eq!([b.download(&y)?, b.download_async(x.view(1..)?)?.wait()?], [[3], [0]]);
        b.mark()?.wait()?;
        rig.device.synchronize()?;
        b.fill(x.view_mut(1..)?, 4)?;
        assert!(b.download(&y).is_err() && b.mark().is_err() && b.synchronize().is_err());
        assert!(rig.device.synchronize().unwrap_err().to_string().contains("outside_capture"));
        Ok(())
    })?;
    a.replay(&graph)?;
    assert_eq!(a.download(&x)?, [3, 4]);
    rig.finish();
    Ok(())
}

#[test]
fn work_outside_the_capture_runs_once_and_at_once() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (one, mut count, mut seen) = (a.upload(&[1u32])?, a.zeros::<u32>(1)?, a.zeros::<u32>(1)?);
    let (graph, ()) = a.capture(|| {
        b.outside_capture(|| rig.mix.run(&b, &mut count, &one))?;
        assert_eq!(b.download(&count)?, [1]);
        a.copy(&mut seen, &count)?;
        assert!(b.outside_capture(|| b.fill(&mut count, 0)).is_err());
        assert!(a.outside_capture(|| Ok(())).is_err());
        Ok(())
    })?;
    a.replay(&graph)?;
    assert_eq!([a.download(&count)?, a.download(&seen)?], [[1], [1]]);
    rig.finish();
    Ok(())
}

#[test]
fn a_raw_scopes_scratch_is_not_shared_with_another_branch() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let scratch = |stream: &Stream| stream.raw((), |raw, ()| raw.scratch::<u8>(100))?;
    let (_graph, [first, second, third]) =
        a.capture(|| Ok([scratch(&a)?, scratch(&b)?, scratch(&a)?]))?;
    assert!(first != second && first == third);
    rig.finish();
    Ok(())
}

#[test]
fn another_devices_work_runs_at_once() -> Result<()> {
    let (sim, first, second) = two_cards(Card::h100(), Options::new());
    let (a, b) = (first.stream(), second.stream());
    let mut x = b.zeros::<u32>(1)?;
    a.capture(|| b.fill(&mut x, 1).map(|()| assert!(!b.is_capturing())))?;
    assert_eq!(b.download(&x)?, [1]);
    sim.assert_clean();
    Ok(())
}
