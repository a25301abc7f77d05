//! The allocator, over the backend's real memory.

use strex::{Buffer, ErrorKind, MemoryKind, Options, OutOfMemory, Stream};

use super::rig::{Check, Checked, MIB, Rig, ensure, equal, pattern, refused, same, skip};

pub(super) const CHECKS: &[Check] = &[
    ("memory/statistics", statistics),
    ("memory/growth-in-regions", |rig| growth(rig, MemoryKind::Regions)),
    ("memory/growth-in-pages", growth_in_pages),
    ("memory/whole-limit-at-once", whole_limit_at_once),
    ("memory/trim", trim),
    ("memory/exhaustion", exhaustion),
];

fn statistics(rig: &Rig) -> Checked {
    let (device, stream) = (&rig.device, &rig.stream);
    let _kept = stream.alloc::<u8>(1000)?;
    drop(stream.alloc::<u32>(500)?);
    let warm = device.memory_stats();
    equal("the bytes requested", (warm.requested_bytes, warm.peak_requested_bytes), (1000, 3000))?;
    device.reset_peaks();
    equal("the peak after a reset", device.memory_stats().peak_requested_bytes, 1000)?;
    (0..100).try_for_each(|_| stream.zeros::<u32>(500).map(drop))?;
    equal("the driver calls once warm", device.memory_stats().source_calls, warm.source_calls)
}

fn growth_in_pages(rig: &Rig) -> Checked {
    rig.executor()?.virtual_memory().ok_or_else(|| skip("the device cannot map pages"))?;
    growth(rig, MemoryKind::Pages)
}

/// No size is a whole number of pages, so buffers lie across the seams between mappings.
fn growth(rig: &Rig, kind: MemoryKind) -> Checked {
    let device = rig.open(128 * MIB, Options::new().memory_kind(kind))?;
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
fn touched(stream: &Stream, len: usize) -> strex::Result<Buffer<u8>> {
    let mut buffer = stream.alloc(len)?;
    stream.fill(buffer.view_mut(..1)?, 1)?;
    stream.fill(buffer.view_mut(len - 1..)?, 2)?;
    Ok(buffer)
}

fn ends(stream: &Stream, buffer: &Buffer<u8>) -> Checked {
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
    let stream = rig.open(32 * MIB, Options::new())?.stream();
    let held: Vec<_> = (0..9).map_while(|_| touched(&stream, 4 * MIB).ok()).collect();
    ensure((4..=8).contains(&held.len()), format_args!("32 MiB held {} of 4 MiB", held.len()))?;
    let error = refused("a full pool", stream.alloc::<u8>(4 * MIB), ErrorKind::OutOfMemory)?;
    let requested = error.detail::<OutOfMemory>().map(OutOfMemory::requested_bytes);
    equal("the request in the error", requested, Some(4 * MIB as u64))?;
    held.iter().try_for_each(|buffer| ends(&stream, buffer))?;
    drop(held);
    ends(&stream, &touched(&stream, 28 * MIB)?)
}
