//! For each address, its last write and the reads since.
//!
//! A buffer keeps this with stamps, for work that is queued. A capture keeps it with the numbers of its
//! own operations.

use std::collections::BTreeMap;
use std::ops::Range;

/// Every address.
pub(crate) const EVERYWHERE: Range<u64> = 0..u64::MAX;

/// A read of more ranges than this joins them, so that the next such read finds only one.
const MOST_READ_APART: usize = 32;

/// A set that holds the newest of some operations on each of some streams.
pub(crate) trait Operations: Clone + Default {
    fn is_empty(&self) -> bool;
    fn join(&mut self, other: &Self);
}

/// The operations on some addresses that were all used alike.
#[derive(Clone, Debug, Default)]
pub(crate) struct Turns<S> {
    /// The last write, or the uses that came with the memory.
    pub(super) writes: S,
    /// Each stream's last read since. Whatever follows them all also follows `writes`.
    pub(super) reads: S,
}

impl<S: Operations> Turns<S> {
    /// What a read, or a write, has to follow.
    #[inline]
    pub(super) fn before(&self, write: bool) -> &S {
        if write && !self.reads.is_empty() { &self.reads } else { &self.writes }
    }
}

impl<S: Operations> From<S> for Turns<S> {
    #[inline]
    fn from(writes: S) -> Self {
        Self { writes, reads: S::default() }
    }
}

/// Each entry reaches from its key to the next. The first key is zero.
#[derive(Clone, Debug)]
pub(crate) struct Ranges<S>(BTreeMap<u64, Turns<S>>);

impl<S: Operations> From<Turns<S>> for Ranges<S> {
    fn from(everywhere: Turns<S>) -> Self {
        Self(BTreeMap::from([(0, everywhere)]))
    }
}

impl<S: Operations> Default for Ranges<S> {
    fn default() -> Self {
        Turns::default().into()
    }
}

impl<S: Operations> Ranges<S> {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// What a read, or a write, of the range has to follow.
    pub(crate) fn before(&self, range: Range<u64>, write: bool) -> S {
        let mut before = S::default();
        for (&start, turns) in self.0.range(..range.end).rev().take_while(|_| !range.is_empty()) {
            before.join(turns.before(write));
            if start <= range.start {
                break;
            }
        }
        before
    }

    /// Notes an operation that followed `before`.
    pub(crate) fn note(&mut self, range: Range<u64>, write: bool, operation: &S) {
        if range.is_empty() {
            return;
        }
        self.split(range.start);
        self.split(range.end);
        let turns = if write {
            operation.clone().into()
        } else if self.0.range(range.clone()).nth(MOST_READ_APART).is_some() {
            let mut joined = self.joined(range.clone());
            joined.reads.join(operation);
            joined
        } else {
            return self.0.range_mut(range).for_each(|(_, turns)| turns.reads.join(operation));
        };
        while let Some((&inner, _)) = self.0.range(range.start + 1..range.end).next() {
            self.0.remove(&inner);
        }
        self.0.insert(range.start, turns);
    }

    fn split(&mut self, at: u64) {
        let (&start, turns) = self.0.range(..=at).next_back().expect("the first key is zero");
        if start != at {
            self.0.insert(at, turns.clone());
        }
    }

    /// Lets `prune` drop the operations that are complete, and merges the neighbours that have none left.
    pub(super) fn simplify(&mut self, prune: impl Fn(&mut S)) {
        let mut follows_idle = false;
        self.0.retain(|_, turns| {
            prune(&mut turns.writes);
            prune(&mut turns.reads);
            let is_idle = turns.before(true).is_empty();
            !(std::mem::replace(&mut follows_idle, is_idle) && is_idle)
        });
    }

    /// One record that is safe for every address of the range.
    pub(super) fn joined(&self, range: Range<u64>) -> Turns<S> {
        Turns { writes: self.before(range.clone(), false), reads: self.before(range, true) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Operations for BTreeSet<u32> {
        fn is_empty(&self) -> bool {
            self.is_empty()
        }

        fn join(&mut self, other: &Self) {
            self.extend(other);
        }
    }

    #[test]
    fn reading_an_ever_longer_prefix_keeps_few_ranges_and_forgets_no_write() {
        let mut ranges = Ranges::<BTreeSet<u32>>::default();
        for page in 0..200 {
            ranges.note(page.into()..u64::from(page) + 1, true, &[2 * page].into());
            ranges.note(0..u64::from(page) + 1, false, &[2 * page + 1].into());
            assert!(ranges.len() <= MOST_READ_APART + 2);
        }
        assert!(
            ranges.before(7..8, false).contains(&14) && ranges.before(7..8, true).contains(&399)
        );
    }

    #[test]
    fn ranges_answer_as_a_record_for_each_address_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut ranges = Ranges::<BTreeSet<u32>>::default();
            let mut model = vec![Turns::<BTreeSet<u32>>::default(); 24];
            for number in 0..40 {
                let (start, write, operation) =
                    (rng.usize(..24), rng.bool(), BTreeSet::from([number]));
                let end = rng.usize(start..=24.min(start + 8));
                let (range, each) = (start as u64..end as u64, &mut model[start..end]);
                let wanted = each.iter().flat_map(|turns| turns.before(write)).copied().collect();
                assert_eq!(ranges.before(range.clone(), write), wanted);
                ranges.note(range, write, &operation);
                for turns in each {
                    match write {
                        true => *turns = operation.clone().into(),
                        false => turns.reads.join(&operation),
                    }
                }
                let prune = |set: &mut BTreeSet<u32>| set.retain(|old| old + 10 > number);
                if rng.u8(..5) == 0 {
                    ranges.simplify(prune);
                    model.iter_mut().for_each(|turns| {
                        [&mut turns.writes, &mut turns.reads].into_iter().for_each(prune)
                    });
                }
            }
            ranges.simplify(BTreeSet::clear);
            assert_eq!(ranges.len(), 1);
        }
    }
}
