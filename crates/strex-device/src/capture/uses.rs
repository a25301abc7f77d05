//! The buffers that a graph uses. Each replay declares them, as any operation declares its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::{Storage, Use};

/// A [`Use`] that keeps its storage alive.
pub(crate) struct HeldUse {
    storage: Arc<Storage>,
    range: Range<u64>,
    is_whole: bool,
    write: bool,
}

impl HeldUse {
    pub(crate) fn borrow(&self) -> Use<'_> {
        let Self { ref storage, range: Range { start, end }, is_whole, write } = *self;
        Use { storage, start, end, is_whole, write }
    }
}

/// The distinct uses of a graph. The key is `(serial, is_part, is_read, start, end)`, so whole uses
/// sort before parts, and writes before reads.
#[derive(Default)]
pub(super) struct GraphUses(BTreeMap<(u64, bool, bool, u64, u64), Arc<Storage>>);

impl GraphUses {
    pub(super) fn add(&mut self, used: Use<'_>) {
        let Use { storage, start, end, is_whole, write } = used;
        if let Some(growable) = storage.growable() {
            growable.captured_end.fetch_max(end, Relaxed);
        }
        self.0
            .entry((storage.serial, !is_whole, !write, start, end))
            .or_insert_with(|| storage.clone());
    }

    /// Joins uses that overlap or imply one another, since a replay takes time for each entry.
    pub(super) fn merged(self) -> Vec<HeldUse> {
        let mut all = Vec::<HeldUse>::new();
        for ((serial, is_part, reads, start, end), storage) in self.0 {
            let absorbs = |last: &&mut HeldUse| match last.is_whole {
                _ if last.storage.serial != serial => false,
                true => last.write || reads,
                false => last.write != reads && start <= last.range.end,
            };
            match all.last_mut().filter(absorbs) {
                Some(last) => last.range = last.range.start.min(start)..last.range.end.max(end),
                None => all.push(HeldUse {
                    storage,
                    range: start..end,
                    is_whole: !is_part,
                    write: !reads,
                }),
            }
        }
        all
    }
}
