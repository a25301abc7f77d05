//! Two streams on parts of one buffer.

use strex_device::{Grid, Result, Stream};
use strex_sim::Call;

use crate::support::*;

#[test]
fn parts_that_do_not_overlap_cost_what_two_buffers_do() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (x, pool) = (a.zeros::<u32>(4)?, a.zeros::<u32>(4000)?);
    let own = [a.zeros::<u32>(2000)?, a.zeros::<u32>(2000)?];
    let cost = |is_shared: bool| -> Result<_> {
        rig.device.synchronize()?;
        rig.sim.clear_calls();
        let start = rig.sim.now();
        for (page, stream) in (0..1000).zip([&a, &b].into_iter().cycle()) {
            let (buffer, at) =
                if is_shared { (&pool, page * 4) } else { (&own[page % 2], page * 2) };
            rig.mix.run(stream, buffer.shared_mut().view_mut(at..at + 2)?, &x)?;
        }
        let calls = rig.sim.total_calls();
        rig.device.synchronize()?;
        Ok((calls, rig.sim.now() - start))
    };
    assert_eq!(cost(true)?, cost(false)?);
    rig.finish();
    Ok(())
}

#[test]
fn only_work_that_overlaps_waits() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (x, mut out) = (a.zeros::<u32>(8)?, a.zeros::<u32>(8)?);
    let mut waits = |stream: &Stream, write: bool, range: std::ops::Range<usize>| -> Result<u64> {
        rig.sim.clear_calls();
        match write {
            true => stream.fill(x.shared_mut().view_mut(range)?, 1)?,
            false => rig.mix.run(stream, out.view_mut(range.clone())?, x.view(range)?)?,
        }
        Ok(rig.sim.count(Call::WaitEvent))
    };
    rig.device.synchronize()?;
    let seen = [
        waits(&a, true, 0..4)?,
        waits(&b, true, 4..8)?,
        waits(&b, false, 3..5)?,
        waits(&a, true, 0..3)?,
        waits(&a, true, 3..4)?,
        waits(&b, false, 0..8)?,
    ];
    assert_eq!(seen, [0, 0, 1, 0, 1, 1]);
    rig.finish();
    Ok(())
}

#[test]
fn a_launch_that_reads_a_whole_buffer_and_writes_a_part_waits_for_no_reader_of_the_rest()
-> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (x, mut out) = (a.zeros::<u32>(8)?, b.zeros::<u32>(4)?);
    let kernel = rig.device.rust_kernel("both", |_, _: (*const u32, *mut u32)| {})?;
    rig.device.synchronize()?;
    rig.mix.run(&b, &mut out, x.view(4..8)?)?;
    rig.sim.clear_calls();
    // SAFETY: the arguments match the kernel, which touches no memory.
    unsafe { a.launch(&kernel, Grid::linear(1), (&x, x.shared_mut().view_mut(0..4)?))? };
    assert_eq!(rig.sim.count(Call::WaitEvent), 0);
    rig.finish();
    Ok(())
}

#[test]
fn graphs_on_their_own_parts_of_a_buffer_do_not_take_turns() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let cache = a.zeros::<u32>(8)?;
    let fill = |pages: [usize; 2]| {
        a.capture(|| {
            pages
                .iter()
                .try_for_each(|&at| a.fill(cache.shared_mut().view_mut(at..at + 2)?, at as u32))
        })
    };
    let (even, odd) = (fill([0, 4])?.0, fill([2, 6])?.0);
    rig.device.synchronize()?;
    rig.sim.clear_calls();
    (0..3).try_for_each(|_| a.replay(&even).and_then(|()| b.replay(&odd)))?;
    assert_eq!(Vec::from_iter(rig.sim.counts()), [(Call::LaunchGraph, 6)]);
    assert_eq!(a.download(&cache)?, [0, 0, 2, 2, 4, 4, 6, 6]);
    rig.finish();
    Ok(())
}
