//! The process-wide table of timelines, so that a stamp means the same on every device.
//!
//! Each timeline has a *slot* in the table, whose index is the timeline's id. A slot is reused only
//! once all of its work is complete, and the new timeline continues the old one's numbers. So an
//! old stamp stays complete for ever.
//!
//! A memory pool knows a stream by its id, so a slot's new timeline inherits the free blocks of the
//! old one. To keep a device's allocations independent of other devices' streams, a device reuses
//! its own slots. It takes another open device's spare slot only when the table is full.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use strex_bfc::halves::Pauses;
use strex_platform::{Error, ErrorKind, Result};

use crate::{Hub, Stamp, Timeline};

const SLOTS: usize = 1 << u16::BITS;

/// The newest stamp of each slot that is known to be complete.
static COMPLETE: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// How many timelines the process had made before the one in each slot.
static CREATION_ORDER: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

static TABLE: RwLock<Table> =
    RwLock::new(Table { timelines: Vec::new(), spare: BTreeMap::new(), made: 0 });

struct Table {
    timelines: Vec<Weak<Timeline>>,
    /// The slots that are free to reuse, by the address of the hub that last had them. The key is
    /// zero if that hub has been dropped.
    spare: BTreeMap<usize, Vec<u16>>,
    made: u64,
}

impl Table {
    fn take_spare(&mut self, hub: &Hub) -> Option<u16> {
        let is_full = self.timelines.len() == SLOTS;
        let near = [key(hub), 0].into_iter().find_map(|key| self.spare.get_mut(&key)?.pop());
        near.or_else(|| self.spare.values_mut().take_while(|_| is_full).find_map(Vec::pop))
    }
}

fn key(hub: &Hub) -> usize {
    std::ptr::from_ref(hub).addr()
}

#[inline]
pub(crate) fn is_complete(stamp: Stamp) -> bool {
    stamp.bits() <= COMPLETE[usize::from(stamp.timeline())].load(Acquire)
}

/// The place of a pending stamp's timeline in the order of creation.
pub(crate) fn creation_order(stamp: Stamp) -> u64 {
    CREATION_ORDER[usize::from(stamp.timeline())].load(Relaxed)
}

pub(crate) fn complete(stamp: Stamp) {
    COMPLETE[usize::from(stamp.timeline())].fetch_max(stamp.bits(), AcqRel);
}

/// Gives a new timeline a slot. `make` builds the timeline from its starting stamp, which is
/// complete.
pub(crate) fn claim(hub: &Hub, make: impl FnOnce(Stamp) -> Timeline) -> Result<Arc<Timeline>> {
    let mut table = TABLE.write();
    let slot = match table.take_spare(hub) {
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
    CREATION_ORDER[usize::from(slot)].store(table.made, Relaxed);
    table.made += 1;
    let timeline = Arc::new(make(Stamp::from_bits(COMPLETE[usize::from(slot)].load(Acquire))));
    table.timelines[usize::from(slot)] = Arc::downgrade(&timeline);
    Ok(timeline)
}

/// Frees a timeline's slot for reuse, and counts all of its stamps up to `last` as complete.
pub(crate) fn vacate(hub: &Hub, last: Stamp) {
    complete(last);
    TABLE.write().spare.entry(key(hub)).or_default().push(last.timeline());
}

/// Lets any device have the spare slots of a hub that is going away.
pub(crate) fn share_spare_slots(hub: &Hub) {
    let mut table = TABLE.write();
    let slots = table.spare.remove(&key(hub)).unwrap_or_default();
    table.spare.entry(0).or_default().extend(slots);
}

/// The timeline of a stamp, unless the stamp is known to be complete or the timeline is being dropped.
pub(crate) fn timeline(stamp: Stamp) -> Option<Arc<Timeline>> {
    let table = TABLE.read();
    // The check is under the lock, so the slot cannot have gone to another timeline since.
    table.timelines.get(usize::from(stamp.timeline())).filter(|_| !is_complete(stamp))?.upgrade()
}

/// The timeline of a stamp, unless the stamp is known to be complete. If another thread is dropping
/// the timeline, this blocks until the drop has completed the stamp.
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
