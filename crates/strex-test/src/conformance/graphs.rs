//! What a graph can hold besides one line of work: branches, other graphs, timestamps, pinned memory,
//! and temporaries that it shares.

use std::time::Duration;

use strex::{GraphPool, MemoryKind};

use super::rig::{
    Check, Checked, LEN, MIB, Rig, Slow, ensure, equal, invalid, optional, ramp, same,
};

pub(super) const CHECKS: &[Check] = &[
    ("capture/branches", branches),
    ("capture/temporaries-in-branches", temporaries_in_branches),
    ("capture/tangled-branches", tangled_branches),
    ("capture/inner-graphs", inner_graphs),
    ("capture/timestamps", timestamps),
    ("capture/pinned-memory", pinned_memory),
    ("capture/pool-in-regions", |rig| pool(rig, MemoryKind::Regions, [5, 3, 1])),
    ("capture/pool-in-pages", |rig| pool(rig, MemoryKind::Pages, [3, 5, 1])),
];

/// The work forks to two streams and joins again, and a third branch never joins.
fn branches(rig: &Rig) -> Checked {
    let (a, b, c) = (&rig.stream, rig.device.new_stream()?, rig.device.new_stream()?);
    let (slow, x, mut apart) = (rig.slow()?, a.upload(&ramp(0))?, a.zeros::<u32>(LEN)?);
    let (graph, both) = optional(a.capture(|| {
        c.fill(&mut apart, 5)?;
        slow.bump(a, &x)?;
        let (left, right) = (slow.next(a, &x)?, slow.next(&b, &slow.next(&b, &x)?)?);
        let mut both = a.alloc(2 * LEN)?;
        a.copy(both.view_mut(..LEN)?, &right)?;
        b.copy(both.view_mut(LEN..)?, &left)?;
        slow.bump(&c, &apart)?;
        slow.bump(&b, &x).map(|()| both)
    }))?;
    same("a branch's buffer before any replay", &c.download(&apart)?, &[0; LEN])?;
    for (round, stream) in (0..).zip([a, &b, a]) {
        c.fill(&mut apart, 0)?;
        stream.replay(&graph)?;
        let wanted = [ramp(2 * round + 3), ramp(2 * round + 2)].concat();
        same("what two branches made", &stream.download(&both)?, &wanted)?;
        same("what a branch that never joins made", &stream.download(&apart)?, &[6; LEN])?;
    }
    Ok(())
}

/// Each branch drops buffers that the other could take while the first still uses them.
fn temporaries_in_branches(rig: &Rig) -> Checked {
    let (a, b, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let inputs = [a.upload(&ramp(0))?, a.upload(&ramp(100))?];
    let chain = |stream, x| (0..3).try_fold(slow.next(stream, x)?, |x, _| slow.next(stream, &x));
    let body = || Ok([chain(a, &inputs[0])?, chain(&b, &inputs[1])?]);
    let pool = GraphPool::new(&rig.device);
    for (graph, [left, right]) in [optional(a.capture(body))?, a.capture_in(&pool, body)?] {
        a.replay(&graph)?;
        same("one branch's result", &a.download(&left)?, &ramp(4))?;
        same("the other branch's result", &a.download(&right)?, &ramp(104))?;
    }
    Ok(())
}

/// Drivers spread a graph over streams of their own, and must keep every edge and wait for every end.
fn tangled_branches(rig: &Rig) -> Checked {
    let (slow, new) = (rig.slow()?, || rig.device.new_stream());
    let streams = [rig.stream.clone(), new()?, new()?, new()?, new()?, new()?];
    let mut seed = 1u32;
    let mut pick = |count: usize| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (seed >> 16) as usize % count
    };
    for _ in 0..4 {
        let mut wanted = Vec::from_iter((0..12).map(|index| index * 100));
        let cells = rig.stream.upload(&wanted)?;
        let (graph, ()) = optional(rig.stream.capture(|| {
            (0..24).try_for_each(|_| {
                let (stream, to, from) = (&streams[pick(6)], pick(12), pick(12));
                wanted[to] = wanted[from] + 1;
                let (x, y) = (cells.view(from..=from)?, cells.shared_mut().view_mut(to..=to)?);
                let rounds = Slow::ROUNDS / [1000, 100, 10][pick(3)];
                // SAFETY: the arguments match the kernel, whose one thread writes one element.
                unsafe { stream.launch(&slow.0, Slow::GRID, (x, y, 1u32, rounds, 0u32)) }
            })
        }))?;
        rig.stream.replay(&graph)?;
        same("the result of six branches", &rig.stream.download(&cells)?, &wanted)?;
    }
    Ok(())
}

fn inner_graphs(rig: &Rig) -> Checked {
    let (a, b, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = a.upload(&ramp(0))?;
    let (empty, ()) = optional(a.capture(|| Ok(())))?;
    let (inner, ()) = a.capture(|| slow.increment(a, x.shared_mut(), &slow.next(a, &x)?))?;
    let (middle, ()) = optional(a.capture(|| {
        a.replay(&inner)?;
        a.replay(&empty)?;
        slow.bump(a, &x)?;
        b.replay(&inner)
    }))?;
    let (outer, last) = a.capture(|| a.replay(&middle).and_then(|()| slow.next(a, &x)))?;
    a.replay(&inner)?;
    drop((inner, middle, empty));
    rig.device.trim()?;
    [a, &b].into_iter().try_for_each(|stream| stream.replay(&outer))?;
    same("the result of graphs inside graphs", &a.download(&last)?, &ramp(13))
}

fn timestamps(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    let (graph, (start, end)) = optional(stream.capture(|| {
        let start = stream.timestamp()?;
        slow.bump(stream, &x)?;
        Ok((start, stream.timestamp()?))
    }))?;
    invalid("a time before any replay", end.since(&start))?;
    for _ in 0..2 {
        let before = stream.timestamp()?;
        (0..3).try_for_each(|_| stream.replay(&graph))?;
        let (last, all) = (end.since(&start)?, end.since(&before)?);
        let is_last = Duration::ZERO < last && last < all;
        ensure(is_last, format_args!("the last replay took {last:?} of three replays' {all:?}"))?;
    }
    let took = end.since(&start)?;
    drop(graph);
    rig.device.synchronize()?;
    equal("the time once the graph is gone", end.since(&start)?, took)
}

/// One value goes by copies, and the other by a kernel that reads and writes the host's memory.
fn pinned_memory(rig: &Rig) -> Checked {
    let (stream, slow, pinned) = (&rig.stream, rig.slow()?, || rig.device.alloc_pinned::<u32>(LEN));
    let (mut input, mut copied, mut direct) = (pinned()?, pinned()?, pinned()?);
    let (graph, ()) = optional(stream.capture(|| {
        let mut x = stream.alloc(LEN)?;
        stream.copy(&mut x, &input)?;
        stream.copy(&mut copied, &slow.next(stream, &x)?)?;
        slow.increment(stream, &mut direct, &input)
    }))?;
    invalid("a slice of a graph's pinned buffer", copied.read())?;
    for round in [10, 20] {
        input.write_with(|input| input.copy_from_slice(&ramp(round)))?;
        stream.replay(&graph)?;
        input.write_with(|input| input.fill(0))?;
        copied.read_with(|got| same("what a replay copied out", got, &ramp(round + 1)))??;
        direct.read_with(|got| same("what a replay's kernel wrote", got, &ramp(round + 1)))??;
    }
    stream.replay(&graph)?;
    drop(graph);
    same("the last replay's result", copied.read()?, &[1; LEN])
}

/// A graph for each size, in MiB of elements. Their results must survive each other's replays.
fn pool(rig: &Rig, kind: MemoryKind, sizes: [usize; 3]) -> Checked {
    let device = rig.open_kind(rig.suite.ordinal, kind)?;
    let (a, b, slow) = (device.stream(), device.new_stream()?, rig.slow_on(&device)?);
    let (pool, mut graphs) = (GraphPool::new(&device), Vec::new());
    for size in sizes {
        graphs.push(optional(a.capture_in(&pool, || {
            let mut wide = a.alloc(size * MIB)?;
            a.fill(&mut wide, size as u32)?;
            let first = slow.next(&a, &a.zeros(LEN)?)?;
            slow.increment(&a, first.shared_mut(), wide.view(size * MIB - LEN..)?)?;
            drop(wide);
            slow.next(&a, &first)
        }))?);
    }
    let used = device.memory_stats().in_use_bytes as usize;
    ensure(used <= 22 * MIB + 100_000, format_args!("three graphs hold {used} bytes"))?;
    drop(pool);
    for order in [[0, 1, 2], [2, 1, 0]] {
        order
            .iter()
            .zip([&a, &b, &a])
            .try_for_each(|(&at, stream)| stream.replay(&graphs[at].0))?;
        for ((_, result), size) in graphs.iter().zip(sizes) {
            same("a graph's result", &b.download(result)?, &[size as u32 + 2; LEN])?;
        }
    }
    Ok(())
}
