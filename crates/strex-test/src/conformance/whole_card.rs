//! Running the card itself out of memory, so that the refusal is the driver's and not a limit's.
//!
//! These checks starve the card's other users for a moment, so they run only when they are named.

use strex::{ErrorKind, MemoryKind, OutOfMemory, OutOfMemoryCause};

use super::memory::{ends, touched};
use super::rig::{Check, Checked, MIB, Rig, ensure, refused, skip};

pub(super) const CHECKS: &[Check] = &[
    ("whole-card/regions", |rig| exhaust(rig, MemoryKind::Regions)),
    ("whole-card/pages", |rig| exhaust(rig, MemoryKind::Pages)),
];

/// The card is filled with this many buffers at most.
const PARTS: usize = 16;

fn exhaust(rig: &Rig, kind: MemoryKind) -> Checked {
    let info = rig.device.info();
    if !info.is_gpu || info.is_integrated {
        return Err(skip("the device's memory is the system's"));
    }
    rig.require(rig.suite.ordinal, kind)?;
    // With this held elsewhere, the driver runs out before a limit of the whole card does.
    let part = (info.total_memory as usize / PARTS).next_multiple_of(2 * MIB);
    let elsewhere = rig.open(2 * part, rig.options().memory_kind(kind))?.stream();
    let _elsewhere = elsewhere.alloc::<u8>(part + part / 2)?;
    let limit = info.total_memory as usize;
    let stream = rig.open(limit, rig.options().memory_kind(kind))?.stream();

    let mut held: Vec<_> = (0..PARTS).map_while(|_| touched(&stream, part).ok()).collect();
    ensure(held.len() >= 2, format_args!("the card had room for {} of {PARTS} parts", held.len()))?;
    let error = refused("a full card", stream.alloc::<u8>(part), ErrorKind::OutOfMemory)?;
    let is_the_drivers = |report: &OutOfMemory| {
        report.cause() != OutOfMemoryCause::Exhausted && report.memory() == kind
    };
    let wanted = format_args!("the driver was to run out of {kind}, but the error is: {error}");
    ensure(error.detail().is_some_and(is_the_drivers), wanted)?;
    held.iter().try_for_each(|buffer| ends(&stream, buffer))?;
    // Pages can move from two holes to a new place. Regions come back only when they are empty.
    if kind == MemoryKind::Pages {
        held.swap_remove(0);
        held.pop();
    } else {
        held.clear();
    }
    ends(&stream, &touched(&stream, 2 * part - 4 * MIB)?)
}
