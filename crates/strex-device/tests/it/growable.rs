//! Buffers that grow and shrink in place.

use strex_device::{Device, ErrorKind, MemoryKind, Options, Result};
use strex_sim::{Call, Card, Sim};

use crate::support::*;

const M: usize = MIB as usize;

fn in_use(rig: &Rig) -> u64 {
    rig.device.memory_stats().in_use_bytes / MIB
}

#[test]
fn growing_waits_for_nothing_and_shrinking_only_for_the_pages_that_go() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let mut cache = a.alloc_growable::<u8>(1, 1 << 50)?;
    assert_eq!((cache.capacity(), cache.backed_len(), in_use(&rig)), (1 << 50, 2 * M, 2));
    a.fill(&mut cache, 1)?;
    a.resize(&mut cache, 9 * M)?;
    assert_eq!((rig.sim.pending(), in_use(&rig)), (1, 10));
    b.fill(cache.view_mut(8 * M..)?, 2)?;
    a.resize(&mut cache, 3 * M)?;
    assert_eq!(
        (cache.len(), in_use(&rig), rig.device.memory_stats().reserved_bytes),
        (3 * M, 4, 4 * MIB)
    );
    assert_eq!(b.download(cache.view(..1)?)?, [1]);
    rig.finish();
    Ok(())
}

#[test]
fn a_graph_keeps_the_memory_that_it_captured() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let mut cache = stream.alloc_growable::<u8>(10 * M, 100 * M)?;
    let (inner, ()) = stream.capture(|| stream.fill(cache.view_mut(..5 * M)?, 7))?;
    let (graph, ()) = stream.capture(|| stream.replay(&inner))?;
    drop(inner);
    stream.resize(&mut cache, 1)?;
    stream.replay(&graph)?;
    assert_eq!((stream.download(&cache)?, in_use(&rig)), (vec![7], 6));
    stream.replay(&graph)?;
    drop(graph);
    stream.resize(&mut cache, 1)?;
    assert_eq!(in_use(&rig), 2);
    rig.finish();
    Ok(())
}

#[test]
fn growth_that_fails_changes_nothing() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(20 * MIB));
    let stream = rig.device.stream();
    let (mut cache, _other) =
        (stream.alloc_growable::<u8>(M, 100 * M)?, stream.alloc::<u8>(10 * M)?);
    stream.fill(&mut cache, 3)?;
    let kinds =
        [11 * M, 50 * M, 101 * M].map(|len| stream.resize(&mut cache, len).unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::OutOfMemory, ErrorKind::OutOfMemory, ErrorKind::InvalidArgument]);
    assert_eq!(
        stream.alloc_growable::<u8>(9 * M, 9 * M).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
    assert_eq!((stream.download(&cache)?, in_use(&rig)), (vec![3; M], 12));
    stream.resize(&mut cache, 10 * M)?;
    rig.finish();
    Ok(())
}

#[test]
fn one_buffer_after_another_does_not_pile_up_memory() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    for _ in 0..20 {
        let mut cache = stream.alloc_growable::<u8>(4 * M, 100 * M)?;
        stream.fill(cache.view_mut(..1)?, 1)?;
        rig.sim.clear_calls();
        drop(cache);
        assert_eq!(rig.sim.total_calls(), 0);
        stream.synchronize()?;
    }
    assert_eq!(rig.device.memory_stats().peak_reserved_bytes, 4 * MIB);
    assert_eq!((rig.device.trim()?, rig.sim.count(Call::Unreserve)), (4 * MIB, 1));
    rig.finish();
    Ok(())
}

#[test]
fn without_pages_it_takes_its_capacity_and_says_so() -> Result<()> {
    let sim = Sim::builder().card(Card::h100()).build();
    let options = Options::new().memory_kind(MemoryKind::Regions).memory_cap(20 * MIB);
    let stream = Device::open_with(sim.platform(), 0, options)?.stream();
    let mut cache = stream.alloc_growable::<u32>(1, 3 * M)?;
    stream.resize(&mut cache, 3 * M)?;
    stream.resize(&mut cache, 0)?;
    assert_eq!((cache.len(), cache.backed_len()), (0, 3 * M));
    let error = stream.alloc_growable::<u32>(1, 3 * M).unwrap_err();
    assert!(
        error.to_string().contains("has no pages, so a growable buffer takes its whole"),
        "{error}"
    );
    Ok(())
}

#[test]
fn misuse_is_refused() -> Result<()> {
    let (rig, other) = (rig(), rig());
    let stream = rig.device.stream();
    let mut cache = stream.alloc_growable::<u32>(2, 4)?;
    let refused = [
        stream.alloc_growable::<u8>(2, 1).map(drop),
        stream.resize(&mut stream.alloc::<u8>(2)?, 1),
        other.device.stream().resize(&mut cache, 3),
        cache.split_off(1).map(drop),
        stream.capture(|| stream.alloc_growable::<u8>(1, 1)).map(drop),
    ];
    assert_eq!(refused.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::InvalidArgument; 5]);
    assert_eq!(cache.cast::<u8>()?.capacity(), 16);
    Ok(())
}

#[test]
fn the_largest_lengths_are_out_of_memory() -> Result<()> {
    let stream = rig().device.stream();
    let mut cache = stream.alloc_growable::<u8>(1, usize::MAX)?;
    for len in [1 << 40, 1 << 63, usize::MAX] {
        let outcomes =
            [stream.alloc_growable::<u8>(len, len).map(drop), stream.resize(&mut cache, len)];
        assert_eq!(
            outcomes.map(|outcome| outcome.unwrap_err().kind()),
            [ErrorKind::OutOfMemory; 2]
        );
    }
    Ok(())
}

#[test]
fn without_garbage_collection_it_takes_a_block_of_a_full_pool() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(256 * MIB).garbage_collection(false));
    let stream = rig.device.stream();
    drop(stream.alloc::<u8>(256 * M)?);
    assert_eq!(stream.alloc_growable::<u8>(1, 5 * M)?.backed_len(), 5 * M);
    Ok(())
}
