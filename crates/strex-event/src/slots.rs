//! The process-wide table of timelines, so that a stamp means the same on every device.
//!
//! A slot is reused only once all of its work is complete, and its numbering goes on from there. An
//! old stamp therefore stays complete for ever.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use strex_bfc::halves::Pauses;
use strex_platform::{Error, ErrorKind, Result};

use crate::{Stamp, Timeline};

const SLOTS: usize = 1 << u16::BITS;

/// The newest stamp of each slot that is known to be complete.
static COMPLETE: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// How many timelines the process had made before the one in each slot.
static BIRTHS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

static TABLE: RwLock<Table> =
    RwLock::new(Table { timelines: Vec::new(), spare: Vec::new(), made: 0 });

struct Table {
    timelines: Vec<Weak<Timeline>>,
    spare: Vec<u16>,
    made: u64,
}

#[inline]
pub(crate) fn is_complete(stamp: Stamp) -> bool {
    stamp.bits() <= COMPLETE[usize::from(stamp.timeline())].load(Acquire)
}

/// The place of a pending stamp's timeline in the order of creation.
pub(crate) fn birth(stamp: Stamp) -> u64 {
    BIRTHS[usize::from(stamp.timeline())].load(Relaxed)
}

pub(crate) fn complete(stamp: Stamp) {
    COMPLETE[usize::from(stamp.timeline())].fetch_max(stamp.bits(), AcqRel);
}

/// Takes a slot for the timeline that `make` builds from the complete stamp that it starts at.
pub(crate) fn claim(make: impl FnOnce(Stamp) -> Timeline) -> Result<Arc<Timeline>> {
    let mut table = TABLE.write();
    let slot = match table.spare.pop() {
        Some(slot) => slot,
        None => {
            let slot = u16::try_from(table.timelines.len()).map_err(|_| {
                Error::new(
                    ErrorKind::Unsupported,
                    format!("a process can have {SLOTS} streams at once"),
                )
            })?;
            table.timelines.push(Weak::new());
            complete(Stamp::origin(slot));
            slot
        }
    };
    BIRTHS[usize::from(slot)].store(table.made, Relaxed);
    table.made += 1;
    let timeline = Arc::new(make(Stamp::from_bits(COMPLETE[usize::from(slot)].load(Acquire))));
    table.timelines[usize::from(slot)] = Arc::downgrade(&timeline);
    Ok(timeline)
}

/// Gives a slot back, with its last stamp.
pub(crate) fn vacate(last: Stamp) {
    complete(last);
    TABLE.write().spare.push(last.timeline());
}

/// The timeline of a stamp, unless the stamp is known to be complete or the timeline is being dropped.
pub(crate) fn timeline(stamp: Stamp) -> Option<Arc<Timeline>> {
    let table = TABLE.read();
    // The check is under the lock, so the slot cannot have gone to another timeline since.
    table.timelines.get(usize::from(stamp.timeline())).filter(|_| !is_complete(stamp))?.upgrade()
}

/// The timeline of a stamp, unless the stamp is known to be complete. If another thread is dropping
/// the timeline, this waits for that, which completes the stamp.
pub(crate) fn pending(stamp: Stamp) -> Option<Arc<Timeline>> {
    let mut pauses = Pauses::default();
    while !is_complete(stamp) {
        if let Some(timeline) = timeline(stamp) {
            return Some(timeline);
        }
        pauses.pause();
    }
    None
}
