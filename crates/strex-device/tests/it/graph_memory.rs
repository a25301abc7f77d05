//! How much memory graphs hold, alone and in a pool.

use strex_device::{Buffer, ErrorKind, GraphPool, MemoryKind, Options, Result, Stream};

use crate::support::*;

/// One step of a model, whose buffers have the sizes of an 8B transformer's. It gives one token a row.
fn step(rig: &Rig, stream: &Stream, batch: usize) -> Result<Buffer<u32>> {
    let next = |x: &Buffer<u32>, width: usize| {
        let mut y = stream.alloc(batch * width)?;
        rig.mix.run(stream, y.view_mut(..1)?, x).map(|()| y)
    };
    let mut hidden = stream.alloc(batch * 4096)?;
    stream.fill(hidden.view_mut(..1)?, batch as u32)?;
    for _ in 0..4 {
        let attended = next(&next(&next(&hidden, 4096)?, 6144)?, 4096)?;
        hidden = next(&next(&next(&attended, 28672)?, 14336)?, 4096)?;
    }
    let logits = next(&hidden, 128_256)?;
    let mut tokens = stream.zeros(batch)?;
    stream.fill(&mut tokens, batch as u32)?;
    drop((hidden, logits));
    Ok(tokens)
}

fn in_use(rig: &Rig) -> u64 {
    rig.device.memory_stats().in_use_bytes
}

#[test]
fn graphs_in_a_pool_hold_what_the_largest_needs() -> Result<()> {
    let ascending = Vec::from_iter([1, 2, 4].into_iter().chain((8..=256).step_by(8)));
    let descending = Vec::from_iter(ascending.iter().copied().rev());
    let peak = 256 * (128_256 + 4096) * 4;
    for (kind, sizes) in [
        (MemoryKind::Pages, &ascending),
        (MemoryKind::Pages, &descending),
        (MemoryKind::Regions, &descending),
    ] {
        let rig = rig_with(Options::new().memory_kind(kind));
        let ((a, b), pool) = (rig.streams(), GraphPool::new(&rig.device));
        let capture = |&batch| a.capture_in(&pool, || step(&rig, &a, batch));
        let graphs = sizes.iter().map(capture).collect::<Result<Vec<_>>>()?;
        assert_eq!(pool.bytes(), peak);
        assert!(in_use(&rig) < peak + 3 * MIB, "{kind}: {}", in_use(&rig));
        if kind == MemoryKind::Pages {
            assert!(rig.device.memory_stats().reserved_bytes < peak + peak / 10);
        }
        graphs
            .iter()
            .zip([&a, &b].into_iter().cycle())
            .try_for_each(|((graph, _), on)| on.replay(graph))?;
        for ((_, tokens), &batch) in graphs.iter().zip(sizes) {
            assert_eq!(a.download(tokens)?, vec![batch as u32; batch]);
        }
        drop((pool, graphs));
        assert_eq!(in_use(&rig), 0);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_graph_splits_joins_and_continues_its_memory() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let held = |rounds: &[&[u64]]| {
        let together = |sizes: &&[u64]| {
            sizes
                .iter()
                .map(|size| stream.alloc::<u8>((size * MIB) as usize))
                .collect::<Result<Vec<_>>>()
                .map(drop)
        };
        stream.capture(|| rounds.iter().try_for_each(together)).map(|_graph| in_use(&rig) / MIB)
    };
    assert_eq!(held(&[&[64], &[4; 16]])?, 64);
    assert_eq!(held(&[&[4; 16], &[64]])?, 64);
    assert_eq!(held(&[&[10], &[20], &[30], &[15, 25], &[41]])?, 41);
    let (graph, _) = stream.capture(|| step(&rig, &stream, 256))?;
    assert!(in_use(&rig) < 256 * (128_256 + 4096) * 4 * 105 / 100, "{}", in_use(&rig));
    drop(graph);
    rig.finish();
    Ok(())
}

#[test]
fn a_small_result_does_not_keep_a_dropped_graphs_memory() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (graph, mut result) = stream.capture(|| {
        stream.alloc::<u8>(100 << 20).map(drop).and_then(|()| stream.upload(&[1u32, 2]))
    })?;
    stream.replay(&graph)?;
    drop(graph);
    assert_eq!(in_use(&rig), 256);
    assert_eq!(stream.download(&result.split_off(1)?)?, [2]);
    rig.finish();
    Ok(())
}

#[test]
fn a_body_that_does_not_repeat_itself_is_refused() -> Result<()> {
    let rig = rig();
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let (mut x, mut kept) = (stream.zeros::<u32>(1)?, Vec::new());
    let alloc = |bytes| stream.alloc::<u8>(bytes);
    let mut refused = Vec::new();
    let mut check = |body: &mut dyn FnMut(bool) -> Result<()>| {
        let mut is_first = true;
        let outcome = stream.capture_in(&pool, || body(std::mem::take(&mut is_first)));
        refused.push(outcome.is_err_and(|error| error.to_string().contains("runs its body twice")));
    };
    check(&mut |is_first| alloc(if is_first { 1 } else { 1000 }).map(drop));
    check(&mut |is_first| is_first.then(|| alloc(1)).transpose().map(drop));
    check(&mut |is_first| (!is_first).then(|| alloc(1)).transpose().map(drop));
    check(&mut |is_first| is_first.then(|| stream.fill(&mut x, 1)).transpose().map(drop));
    check(&mut |is_first| alloc(1).map(|new| kept.extend((!is_first).then_some(new))));
    check(&mut |is_first| {
        let _held = (!is_first).then_some(alloc(1)?);
        alloc(1).map(drop)
    });
    check(&mut |_| alloc(1).map(|new| kept.push(new)));
    assert_eq!(refused, [true; 7]);
    // A buffer that got out of a refused capture still takes turns with the pool's graphs.
    let (graph, ()) = stream.capture_in(&pool, || stream.zeros::<u8>(256).map(drop))?;
    let other = rig.device.new_stream()?;
    for buffer in &mut kept {
        stream.replay(&graph)?;
        other.fill(buffer, 1)?;
    }
    rig.finish();
    Ok(())
}

#[test]
fn a_pool_serves_one_device_and_none_of_its_own_graphs_twice_at_once() -> Result<()> {
    let (rig, other) = (rig(), rig());
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let (inner, _) = stream.capture_in(&pool, || step(&rig, &stream, 1))?;
    let (middle, ()) = stream.capture(|| stream.replay(&inner))?;
    let error = stream.capture_in(&pool, || stream.replay(&middle)).unwrap_err();
    assert!(error.to_string().contains("same pool"), "{error}");
    let error = other.device.stream().capture_in(&pool, || Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    rig.finish();
    Ok(())
}

#[test]
fn a_second_run_cannot_use_a_buffer_of_the_first() -> Result<()> {
    let rig = rig();
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let _earlier = stream.capture_in(&pool, || stream.zeros::<u32>(4096).map(drop))?;
    let mut state = stream.upload(&[5u32; 4096])?;
    let outcome = stream.capture_in(&pool, || {
        let mut next = stream.zeros::<u32>(4096)?;
        rig.mix.run(&stream, &mut next, &state).map(|()| state = next)
    });
    assert!(outcome.unwrap_err().to_string().contains("first run was kept"));
    Ok(())
}

#[test]
fn more_temporaries_than_can_be_packed_keep_their_first_places() -> Result<()> {
    let rig = rig();
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let round =
        |_| (0..6000).map(|_| stream.alloc::<u8>(256)).collect::<Result<Vec<_>>>().map(drop);
    stream.capture_in(&pool, || (0..2).try_for_each(round))?;
    assert!((6000..6100).contains(&(pool.bytes() / 256)), "{pool:?}");
    Ok(())
}

#[test]
fn a_preallocated_pool_stays_so_after_a_capture_in_a_pool() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(256 * MIB).allow_growth(false));
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let _x = stream.zeros::<u8>(1)?;
    let before = rig.device.memory_stats().reserved_bytes;
    let _graph = stream.capture_in(&pool, || stream.zeros::<u8>(256).map(drop))?;
    assert_eq!(rig.device.memory_stats().reserved_bytes, before);
    Ok(())
}

#[test]
fn a_pool_that_cannot_grow_keeps_its_memory() -> Result<()> {
    let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions).memory_cap(100 * MIB));
    let (stream, pool) = (rig.device.stream(), GraphPool::new(&rig.device));
    let both = |a: usize, b: usize| {
        stream.capture_in(&pool, || {
            let (_a, _b) = (stream.alloc::<u8>(a << 20)?, stream.alloc::<u8>(b << 20)?);
            Ok(())
        })
    };
    let _first = both(30, 30)?;
    assert_eq!(both(60, 10).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let after = pool.bytes();
    let again = both(25, 25).map(drop).map_err(|error| error.kind());
    assert_eq!((after, again), (60 * MIB, Ok(())));
    Ok(())
}
