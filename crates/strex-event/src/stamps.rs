//! Sets of stamps.

use std::fmt;

use smallvec::SmallVec;
use strex_bfc::{Lane, Tag};
use strex_platform::Result;

use crate::{Stamp, slots};

/// A set with up to this many stamps is joined by inserting each. A larger one is merged.
const FEW: usize = 8;

type List = SmallVec<[Stamp; 3]>;

/// A set of stamps that keeps only the newest of each timeline. It serves as a vector clock, and as
/// the allocator's tag for a free block.
///
/// It takes two words, and allocates only for a second timeline.
#[derive(Clone, Default)]
pub struct Stamps {
    first: Option<Stamp>,
    /// The others, sorted by timeline. Never empty, and absent unless there is a `first`.
    rest: Option<Box<List>>,
}

impl Stamps {
    /// The empty set.
    #[inline]
    pub const fn new() -> Self {
        Self { first: None, rest: None }
    }

    /// Whether it has no stamp.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Its stamps.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Stamp> + '_ {
        self.first.into_iter().chain(self.rest().iter().copied())
    }

    #[inline]
    fn rest(&self) -> &[Stamp] {
        self.rest.as_deref().map_or(&[], |rest| rest)
    }

    /// Its stamp, if it has just one.
    #[inline]
    pub(crate) fn only(&self) -> Option<Stamp> {
        self.first.filter(|_| self.rest.is_none())
    }

    /// The stamps that `wanted` accepts and that are not known to be complete.
    ///
    /// They are sorted by when their timelines were created, so that a seeded simulator sees the
    /// same calls on every run. The order of ids would depend on what else the process has done.
    #[inline]
    pub(crate) fn pending(&self, wanted: impl Fn(Stamp) -> bool) -> List {
        let mut list = List::new();
        self.iter().filter(|&s| !s.is_complete() && wanted(s)).for_each(|stamp| list.push(stamp));
        list.sort_unstable_by_key(|&stamp| slots::creation_order(stamp));
        list
    }

    /// Whether it holds this stamp, or a later one of the same timeline.
    #[inline]
    pub fn covers(&self, stamp: Stamp) -> bool {
        let later = self.rest().partition_point(|held| held.bits() < stamp.bits());
        let covers = |held: &Stamp| held.covers(stamp);
        self.first.as_ref().is_some_and(covers) || self.rest().get(later).is_some_and(covers)
    }

    /// Whether all of its stamps, if it has any, are of this timeline.
    #[inline]
    pub fn is_within(&self, timeline: u16) -> bool {
        self.rest.is_none() && self.first.is_none_or(|first| first.timeline() == timeline)
    }

    /// Adds a stamp, unless it is covered.
    #[inline]
    pub fn insert(&mut self, stamp: Stamp) {
        match &mut self.first {
            None => self.first = Some(stamp),
            Some(first) if first.timeline() == stamp.timeline() => *first = first.later(stamp),
            Some(_) => self.insert_other(stamp),
        }
    }

    #[inline(never)]
    fn insert_other(&mut self, stamp: Stamp) {
        let rest = self.rest.get_or_insert_default();
        let place = |rest: &List| rest.binary_search_by_key(&stamp.timeline(), |s| s.timeline());
        if let Ok(index) = place(rest) {
            rest[index] = rest[index].later(stamp);
            return;
        }
        // Drop complete stamps before growing, or a long-lived set would gain an entry for every
        // stream that ever used it.
        if rest.len() == rest.capacity() {
            rest.retain(|held| !held.is_complete());
        }
        rest.insert(place(rest).unwrap_or_else(|index| index), stamp);
    }

    /// Adds another set's stamps.
    #[inline]
    pub fn join(&mut self, other: &Self) {
        if other.rest.is_some() {
            self.join_several(other);
        } else if let Some(only) = other.first {
            self.insert(only);
        }
    }

    #[inline(never)]
    fn join_several(&mut self, other: &Self) {
        if other.rest().len() < FEW {
            return other.iter().for_each(|stamp| self.insert(stamp));
        }
        // The sort finds the two sorted runs, and merges them in linear time.
        let mut all = List::from_iter(self.iter().chain(other.iter()));
        all.sort_by_key(|stamp| stamp.bits());
        all.reverse();
        all.dedup_by_key(|stamp| stamp.timeline());
        all.reverse();
        self.first = all.pop();
        self.rest = Some(Box::new(all));
    }

    /// [Polls](Stamp::poll) each stamp, so that those which have finished become known to be
    /// complete. If a driver fails to answer, its stamp stays pending.
    pub fn poll(&self) {
        self.pending(|_| true).into_iter().for_each(|stamp| drop(stamp.poll()));
    }

    /// Blocks until all the operations are complete.
    pub fn wait(&self) -> Result<()> {
        self.pending(|_| true).into_iter().try_for_each(Stamp::wait)
    }

    /// Blocks until none of the operations can touch memory; see [`Stamp::outlast`].
    pub fn outlast(&self) -> Result<()> {
        self.pending(|_| true).into_iter().try_for_each(Stamp::outlast)
    }

    /// Takes out the stamps of devices that are known to be lost, and says whether there were any.
    ///
    /// A lost device's work will never run. But its stamp also implied the work that it followed,
    /// which other devices may still be running. So the stamps of that work take its place.
    pub fn forget_lost(&mut self) -> bool {
        let lost = |stamp| slots::pending(stamp).filter(|timeline| timeline.is_lost());
        let mut forgotten = Self::new();
        while let Some((stamp, timeline)) =
            self.pending(|_| true).into_iter().find_map(|s| Some((s, lost(s)?)))
        {
            forgotten.insert(stamp);
            self.join(&timeline.clock());
            self.retain(|stamp| !forgotten.covers(stamp));
        }
        !forgotten.is_empty()
    }

    /// Drops the stamps that are known to be complete.
    pub fn prune(&mut self) {
        self.retain(|stamp| !stamp.is_complete());
    }

    /// Keeps the stamps that `keep` accepts.
    #[inline]
    pub fn retain(&mut self, keep: impl Fn(Stamp) -> bool) {
        self.first = self.first.filter(|&stamp| keep(stamp));
        if let Some(rest) = &mut self.rest {
            rest.retain(|stamp| keep(*stamp));
            self.first = self.first.or_else(|| rest.pop());
            self.rest.take_if(|rest| rest.is_empty());
        }
    }
}

impl Tag for Stamps {
    #[inline]
    fn join(&mut self, other: &Self) {
        Self::join(self, other);
    }

    #[inline]
    fn lane(&self) -> Lane {
        match (self.first, &self.rest) {
            (None, _) => Lane::Idle,
            (Some(only), None) => Lane::Stream(only.timeline().into()),
            (Some(_), Some(_)) => Lane::Mixed,
        }
    }
}

impl From<Stamp> for Stamps {
    #[inline]
    fn from(stamp: Stamp) -> Self {
        Self { first: Some(stamp), rest: None }
    }
}

impl FromIterator<Stamp> for Stamps {
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut set = Self::new();
        stamps.into_iter().for_each(|stamp| set.insert(stamp));
        set
    }
}

impl fmt::Debug for Stamps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stamp::NUMBER_BITS;

    fn stamp(timeline: u16, number: u64) -> Stamp {
        Stamp::from_bits(u64::from(timeline) << NUMBER_BITS | number)
    }

    #[test]
    fn a_set_keeps_the_newest_stamp_of_each_timeline() {
        let mut set = Stamps::from_iter([stamp(900, 5), stamp(901, 2), stamp(900, 3)]);
        set.join(&Stamps::from_iter([stamp(902, 1), stamp(901, 7)]));
        assert_eq!(format!("{set:?}"), "{900:5, 901:7, 902:1}");
        assert!(set.covers(stamp(901, 7)) && set.covers(stamp(900, 4)));
        assert!(!set.covers(stamp(901, 8)) && !set.covers(stamp(903, 1)));
    }

    #[test]
    fn sets_of_any_size_join_and_cover_as_a_map_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut set, mut model) = (Stamps::new(), std::collections::BTreeMap::new());
            for _ in 0..4 {
                let other = (0..rng.usize(..30)).map(|_| (rng.u16(1000..1040), rng.u64(1..9)));
                let other = Vec::from_iter(other);
                set.join(&other.iter().map(|&(id, number)| stamp(id, number)).collect());
                for (id, number) in other {
                    model.insert(id, number.max(model.get(&id).copied().unwrap_or(0)));
                }
                let dropped = rng.u16(1000..1040);
                set.retain(|stamp| stamp.timeline() != dropped);
                model.remove(&dropped);
            }
            assert_eq!(set.iter().count(), model.len());
            for (id, number) in (1000..1040).flat_map(|id| (1..10).map(move |number| (id, number)))
            {
                let expected = model.get(&id).is_some_and(|&held| held >= number);
                assert_eq!(set.covers(stamp(id, number)), expected, "{id}:{number} in {set:?}");
            }
        }
    }

    #[test]
    fn a_set_does_not_grow_with_timelines_that_have_finished() {
        let mut set = Stamps::from(stamp(1100, 1));
        for id in 1101..1200 {
            set.insert(stamp(id, 1));
            slots::complete(stamp(id, 1));
        }
        assert!(set.iter().count() <= 4 && set.covers(stamp(1100, 1)), "{set:?}");
    }

    #[test]
    fn pruning_leaves_what_is_pending() {
        let mut set = Stamps::from_iter([stamp(910, 5), stamp(911, 5), stamp(912, 5)]);
        slots::complete(stamp(910, 5));
        slots::complete(stamp(911, 4));
        slots::complete(stamp(912, 6));
        set.prune();
        assert_eq!(format!("{set:?}"), "{911:5}");
        assert!(set.is_within(911) && !set.is_within(910));
    }
}
