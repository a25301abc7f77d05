//! An ordered set that is quick while it is small and logarithmic when it is not.
//!
//! Invariant: every key in `near` is below every key in `far`.

use std::collections::BTreeSet;

const NEAR: usize = 96;

#[derive(Debug, Default)]
pub(crate) struct Crowd {
    /// The lowest keys, descending.
    near: Vec<u128>,
    far: BTreeSet<u128>,
}

impl Crowd {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.near.is_empty() && self.far.is_empty()
    }

    #[inline]
    fn belongs_far(&self, key: u128) -> bool {
        !self.far.is_empty() && self.near.first().is_none_or(|&highest| key > highest)
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: u128) {
        if self.belongs_far(key) {
            self.far.insert(key);
            return;
        }
        if self.near.last().is_none_or(|&lowest| key < lowest) {
            self.near.push(key);
        } else {
            self.near.insert(self.near.partition_point(|&held| held > key), key);
        }
        if self.near.len() > NEAR {
            self.far.extend(self.near.drain(..NEAR / 2));
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: u128) {
        if self.belongs_far(key) {
            self.far.remove(&key);
        } else {
            self.near.remove(self.near.partition_point(|&held| held > key));
        }
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<u128> {
        self.near.pop().or_else(|| self.far.pop_first())
    }

    /// The lowest key that is not below `key`.
    pub(crate) fn first_from(&self, key: u128) -> Option<u128> {
        let above = &self.near[..self.near.partition_point(|&held| held >= key)];
        above.last().or_else(|| self.far.range(key..).next()).copied()
    }

    /// The keys, ascending.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = u128> {
        self.near.iter().rev().chain(&self.far).copied()
    }
}
