//! The record of the work that has used a buffer: as a whole, or range by range.

use std::ops::Range;

use strex_event::{Stamp, Stamps};

use super::ranges::{EVERYWHERE, Operations, Ranges, Turns};

/// With fewer ranges than this, none is forgotten.
const FEW_RANGES: usize = 64;

impl Operations for Stamps {
    #[inline]
    fn is_empty(&self) -> bool {
        self.is_empty()
    }

    fn join(&mut self, other: &Self) {
        self.join(other);
    }
}

/// The operations that a new use of some memory has to follow.
///
/// Most buffers are only used whole, and have one record. A use of a part divides the record into
/// ranges, and the next use of the whole joins them again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    /// Empty while there are `parts`.
    whole: Turns<Stamps>,
    parts: Option<Box<Parts>>,
}

#[derive(Clone, Debug)]
struct Parts {
    ranges: Ranges<Stamps>,
    /// How many ranges there were when complete work was last forgotten.
    kept: usize,
    /// What the operation that holds the lock uses, and whether it writes there.
    claimed: Vec<(Range<u64>, bool)>,
}

impl Access {
    #[inline]
    pub(crate) fn is_divided(&self) -> bool {
        self.parts.is_some()
    }

    #[inline]
    fn whole(&mut self) -> &mut Turns<Stamps> {
        if self.parts.is_some() {
            self.join_parts();
        }
        &mut self.whole
    }

    #[cold]
    fn join_parts(&mut self) {
        self.whole =
            self.parts.take().map(|parts| parts.ranges.joined(EVERYWHERE)).unwrap_or_default();
    }

    /// What a read, or a write, of the whole has to follow.
    #[inline]
    pub(crate) fn before(&mut self, write: bool) -> &Stamps {
        self.whole().before(write)
    }

    /// What a read, or a write, of some addresses has to follow.
    pub(crate) fn before_part(&self, range: Range<u64>, write: bool) -> Stamps {
        match &self.parts {
            Some(parts) => parts.ranges.before(range, write),
            None => self.whole.before(write).clone(),
        }
    }

    /// Notes an operation that followed `before(write)`.
    #[inline]
    pub(crate) fn stamp(&mut self, write: bool, stamp: Stamp) {
        if write {
            *self.whole() = Stamps::from(stamp).into();
        } else {
            self.whole().reads.insert(stamp);
        }
    }

    /// Gives what an operation on these parts has to follow, and keeps them for `stamp_claimed`.
    pub(crate) fn claim(&mut self, uses: impl Iterator<Item = (Range<u64>, bool)>) -> Stamps {
        let Parts { ranges, claimed, .. } = &mut **self.parts.get_or_insert_with(|| {
            let ranges = Ranges::from(std::mem::take(&mut self.whole));
            Box::new(Parts { ranges, kept: 0, claimed: Vec::new() })
        });
        claimed.clear();
        claimed.extend(uses);
        let mut before = Stamps::new();
        claimed
            .iter()
            .for_each(|(range, write)| before.join(&ranges.before(range.clone(), *write)));
        before
    }

    /// Notes the operation that followed what `claim` gave.
    pub(crate) fn stamp_claimed(&mut self, stamp: Stamp) {
        let Parts { ranges, kept, claimed } =
            &mut **self.parts.as_mut().expect("parts are claimed");
        claimed.drain(..).for_each(|(range, write)| ranges.note(range, write, &stamp.into()));
        if ranges.len() >= FEW_RANGES.max(2 * *kept) {
            ranges.simplify(Stamps::prune);
            *kept = ranges.len();
        }
    }

    /// Notes operations that followed nothing in particular. Every later use follows them.
    pub(crate) fn join(&mut self, stamps: &Stamps) {
        let mut all = self.take();
        all.join(stamps);
        self.whole.writes = all;
    }

    /// Starts an empty record with the work that came with its memory.
    #[inline]
    pub(super) fn inherit(&mut self, stamps: Stamps) {
        self.whole.writes = stamps;
    }

    /// Empties the record, and gives what the memory's next owner has to follow.
    #[inline]
    pub(super) fn take(&mut self) -> Stamps {
        let Turns { writes, reads } = std::mem::take(self.whole());
        if reads.is_empty() { writes } else { reads }
    }
}

impl From<Stamps> for Access {
    #[inline]
    fn from(writes: Stamps) -> Self {
        Self { whole: writes.into(), parts: None }
    }
}
