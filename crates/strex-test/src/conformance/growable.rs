//! Buffers that grow and shrink in place.

use strex::{ErrorKind, MemoryKind};

use super::rig::{
    Check, Checked, LEN, MIB, Rig, Slow, equal, optional, pattern, ramp, refused, same,
};

pub(super) const CHECKS: &[Check] = &[
    ("growable/in-regions", |rig| keeps_its_contents(rig, MemoryKind::Regions)),
    ("growable/in-pages", |rig| keeps_its_contents(rig, MemoryKind::Pages)),
    ("growable/graph-follows-pages", graph_follows),
    ("growable/pages-share-the-limit", share_the_limit),
];

fn keeps_its_contents(rig: &Rig, kind: MemoryKind) -> Checked {
    let (stream, data) = (rig.open_kind(rig.suite.ordinal, kind)?.stream(), pattern(9 * MIB));
    let mut buffer = stream.alloc_growable::<u8>(0, 40 * MIB)?;
    let address = buffer.address();
    for len in [1000, 2 * MIB, 7 * MIB + 3, 3 * MIB, 9 * MIB, 1] {
        let kept = buffer.len().min(len);
        stream.resize(&mut buffer, len)?;
        stream.upload_into(buffer.view_mut(kept..)?, &data[kept..len])?;
        equal("the address", buffer.address(), address)?;
        same("the contents", &stream.download(&buffer)?, &data[..len])?;
    }
    equal(
        "whether it holds its capacity",
        buffer.backed_len() == 40 * MIB,
        kind == MemoryKind::Regions,
    )
}

/// A kernel reaches pages that were mapped after it was captured, and while replays were running.
fn graph_follows(rig: &Rig) -> Checked {
    let device = rig.open_kind(rig.suite.ordinal, MemoryKind::Pages)?;
    let (stream, append) = (device.stream(), rig.module_on(&device)?.kernel("append")?);
    let (mut cache, mut position) =
        (stream.alloc_growable::<u32>(1, 8 * MIB)?, stream.zeros::<u32>(1)?);
    // SAFETY: the arguments match the kernel, and each replay's position is within the cache.
    let body = || unsafe { stream.launch(&append, Slow::GRID, (&mut cache, &position)) };
    let (graph, ()) = optional(stream.capture(body))?;
    for positions in [&[0, MIB, 3 * MIB + 1][..], &[5, 2 * MIB]] {
        for &at in positions {
            stream.resize(&mut cache, at + 1)?;
            stream.fill(&mut position, at as u32)?;
            stream.replay(&graph)?;
        }
        for &at in positions {
            same(
                "what a replay appended",
                &stream.download(cache.view(at..=at)?)?,
                &[at as u32 + 1],
            )?;
        }
    }
    Ok(())
}

/// Memory passes between a growable buffer and ordinary ones, both ways, while work still uses it.
fn share_the_limit(rig: &Rig) -> Checked {
    let device = rig.open_kind(rig.suite.ordinal, MemoryKind::Pages)?;
    let (a, b, slow) = (device.stream(), device.new_stream()?, rig.slow_on(&device)?);
    let (most, mut result) = (device.memory_limit() as usize / 4 * 3 / 4, a.alloc::<u32>(LEN)?);
    let mut cache = a.alloc_growable::<u32>(LEN, 1 << 40)?;
    a.upload_into(&mut cache, &ramp(0))?;
    let mut ordinary = b.alloc::<u32>(most)?;
    refused("growth past the limit", a.resize(&mut cache, most), ErrorKind::OutOfMemory)?;
    slow.increment(&b, &mut ordinary, &cache)?;
    slow.increment(&b, &mut cache, &ordinary)?;
    drop(ordinary);
    a.resize(&mut cache, most)?;
    refused("an allocation beside it", b.alloc::<u32>(most), ErrorKind::OutOfMemory)?;
    slow.increment(&a, &mut result, &cache)?;
    drop(cache);
    b.zeros::<u32>(most)?;
    same("what was read before the memory moved on", &b.download(&result)?, &ramp(3))
}
