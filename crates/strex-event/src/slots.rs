//! The process-wide table of timelines, so that a stamp means the same on every device.
//!
//! A slot is reused only once all of its work is complete, and its numbering goes on from there. An
//! old stamp therefore stays complete for ever.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use strex_platform::{Error, ErrorKind, Result};

use crate::{Stamp, Timeline};

const SLOTS: usize = 1 << u16::BITS;

/// The newest stamp of each slot that is known to be complete.
static COMPLETE: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

static TABLE: RwLock<Table> = RwLock::new(Table { timelines: Vec::new(), spare: Vec::new() });

struct Table {
    timelines: Vec<Weak<Timeline>>,
    spare: Vec<u16>,
}

#[inline]
pub(crate) fn is_complete(stamp: Stamp) -> bool {
    stamp.bits() <= COMPLETE[usize::from(stamp.timeline())].load(Acquire)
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
    let timeline = Arc::new(make(Stamp::from_bits(COMPLETE[usize::from(slot)].load(Acquire))));
    table.timelines[usize::from(slot)] = Arc::downgrade(&timeline);
    Ok(timeline)
}

/// Gives a slot back, with its last stamp.
pub(crate) fn vacate(last: Stamp) {
    complete(last);
    TABLE.write().spare.push(last.timeline());
}

/// The timeline of a stamp, unless the stamp is known to be complete.
pub(crate) fn pending(stamp: Stamp) -> Option<Arc<Timeline>> {
    while !is_complete(stamp) {
        if let Some(timeline) = TABLE.read().timelines[usize::from(stamp.timeline())].upgrade() {
            return Some(timeline);
        }
        // Another thread is dropping the timeline, and completes the stamp when its wait ends.
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    None
}
