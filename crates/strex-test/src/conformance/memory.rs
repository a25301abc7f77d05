//! The allocator, over the backend's real memory.

use strex::{Buffer, Checks, ErrorKind, Grid, MemoryKind, Options, OutOfMemory, Stream};

use super::rig::{Check, Checked, MIB, Rig, ensure, equal, pattern, refused, same, skip};

pub(super) const CHECKS: &[Check] = &[
    ("memory/statistics", statistics),
    ("memory/growth-in-regions", |rig| growth(rig, MemoryKind::Regions)),
    ("memory/growth-in-pages", |rig| growth(rig, MemoryKind::Pages)),
    ("memory/whole-limit-at-once", whole_limit_at_once),
    ("memory/trim", trim),
    ("memory/exhaustion", exhaustion),
    ("memory/regions-shared-between-cards", |rig| shared(rig, MemoryKind::Regions)),
    ("memory/pages-shared-between-cards", |rig| shared(rig, MemoryKind::Pages)),
];

fn statistics(rig: &Rig) -> Checked {
    let (device, stream) = (&rig.device, &rig.stream);
    let _kept = stream.alloc::<u8>(1000)?;
    drop(stream.alloc::<u32>(500)?);
    let warm = device.memory_stats();
    // The sanitizer asks for a gap after each buffer.
    let gap = if device.settings().sanitize() == Checks::none() { 0 } else { 4096 };
    let requested = (warm.requested_bytes, warm.peak_requested_bytes);
    equal("the bytes requested", requested, (1000 + gap, 3000 + 2 * gap))?;
    device.reset_peaks();
    equal("the peak after a reset", device.memory_stats().peak_requested_bytes, 1000 + gap)?;
    (0..100).try_for_each(|_| stream.zeros::<u32>(500).map(drop))?;
    equal("the driver calls once warm", device.memory_stats().source_calls, warm.source_calls)
}

/// No size is a whole number of pages, so buffers span the boundaries between mappings.
fn growth(rig: &Rig, kind: MemoryKind) -> Checked {
    let device = rig.open_kind(rig.suite.ordinal, kind)?;
    let (stream, mut held) = (device.stream(), Vec::new());
    for len in [1000, MIB + 1, 3 * MIB + 5, 7 * MIB + 9, 13 * MIB + 3] {
        let data = pattern(len);
        held.push((stream.upload(&data)?, data));
    }
    let stats = device.memory_stats();
    ensure(stats.source_calls > 1, format_args!("the pool did not grow: {stats:?}"))?;
    for (buffer, data) in &held {
        let mut copy = stream.zeros(data.len())?;
        stream.copy(&mut copy, buffer)?;
        same("data from before the pool grew", &stream.download(&copy)?, data)?;
    }
    Ok(())
}

fn whole_limit_at_once(rig: &Rig) -> Checked {
    let device = rig.open(32 * MIB, Options::tensorflow())?;
    let small = device.stream().upload(&[1u8, 2, 3])?;
    let reserved = device.memory_stats().reserved_bytes;
    ensure(reserved > 31 * MIB as u64, format_args!("{reserved} bytes of 32 MiB were taken"))?;
    same("the data", &device.stream().download(&small)?, &[1, 2, 3])
}

/// Memory that has been written at both ends, by work that may still be pending.
pub(super) fn touched(stream: &Stream, len: usize) -> strex::Result<Buffer<u8>> {
    let mut buffer = stream.alloc(len)?;
    stream.fill(buffer.view_mut(..1)?, 1)?;
    stream.fill(buffer.view_mut(len - 1..)?, 2)?;
    Ok(buffer)
}

pub(super) fn ends(stream: &Stream, buffer: &Buffer<u8>) -> Checked {
    let last = buffer.len() - 1;
    let ends = [stream.download(buffer.view(..1)?)?, stream.download(buffer.view(last..)?)?];
    same("the first and last bytes", &ends.concat(), &[1, 2])
}

fn trim(rig: &Rig) -> Checked {
    let (device, stream) = (&rig.device, &rig.stream);
    let kept = touched(stream, 1000)?;
    drop(touched(stream, 60 * MIB)?);
    let released = device.trim()?;
    ensure(released > 0, "nothing was given back")?;
    ends(stream, &kept)?;
    drop(kept);
    device.trim()?;
    equal("the bytes held with no buffer", device.memory_stats().reserved_bytes, 0)?;
    ends(stream, &touched(stream, 60 * MIB)?)
}

fn exhaustion(rig: &Rig) -> Checked {
    let stream = rig.open(32 * MIB, rig.options())?.stream();
    let held: Vec<_> = (0..9).map_while(|_| touched(&stream, 4 * MIB).ok()).collect();
    ensure((4..=8).contains(&held.len()), format_args!("32 MiB held {} of 4 MiB", held.len()))?;
    let error = refused("a full pool", stream.alloc::<u8>(4 * MIB), ErrorKind::OutOfMemory)?;
    let requested = error.detail::<OutOfMemory>().map(OutOfMemory::requested_bytes);
    equal("the request in the error", requested, Some(4 * MIB as u64))?;
    held.iter().try_for_each(|buffer| ends(&stream, buffer))?;
    drop(held);
    ends(&stream, &touched(&stream, 28 * MIB)?)
}

/// Each card's kernel reads the other's memory, some from before the cards were linked and some from
/// after, as NCCL's kernels do. No copy between the cards comes first.
fn shared(rig: &Rig, kind: MemoryKind) -> Checked {
    // No launch can declare another card's buffer.
    let checks = rig.suite.checks.without(strex::Check::Declarations);
    let open = |ordinal| rig.open_checked(ordinal, kind, checks);
    let cards = [open(rig.suite.ordinal)?, open(rig.peer()?)?];
    let fill = |len, value| -> strex::Result<Vec<Buffer<u32>>> {
        let streams = cards.iter().map(|card| card.stream()).zip([value, value + 1]);
        streams.map(|(stream, value)| stream.upload(&vec![value; len])).collect()
    };
    let early = fill(1, 10)?;
    if !cards[0].enable_peer_access(&cards[1])? {
        return Err(skip("the two cards have no link"));
    }
    let late = fill(3 * MIB, 20)?;
    cards.iter().try_for_each(|card| card.synchronize())?;
    for (card, other) in cards.iter().zip([1, 0]) {
        let (stream, gather) = (card.stream(), rig.module_on(card)?.kernel("gather")?);
        let table =
            stream.upload(&[early[other].address(), late[other].view(3 * MIB - 1..)?.address()])?;
        let mut out = stream.zeros::<u32>(2)?;
        // SAFETY: the table has two addresses, of memory that this card may use and that has no work.
        unsafe { stream.launch(&gather, Grid::new([1, 1, 1], [2, 1, 1]), (&table, &mut out)) }?;
        same(
            "the other card's values",
            &stream.download(&out)?,
            &[10 + other as u32, 20 + other as u32],
        )?;
    }
    Ok(())
}
