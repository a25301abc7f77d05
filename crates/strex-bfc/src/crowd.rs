//! The ordered set for a bin's further holes. It is quick while it is small, and takes amortised
//! logarithmic time when it is large.
//!
//! A large set only logs its changes, and sorts them in when it is next read. A run of frees then
//! has no unpredictable branches, so the processor overlaps their cache misses.
//!
//! Invariants: every key in `near` is below every key in `far`, and a key is in the set exactly when
//! it occurs an odd number of times in `near`, `far` and `log` together.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The longest array that is edited in place.
const NEAR: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Crowd {
    len: usize,
    /// The lowest keys, descending.
    near: Vec<u128>,
    far: BTreeSet<u128>,
    log: Vec<u128>,
}

impl Crowd {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a key that is absent.
    #[inline]
    pub(crate) fn insert(&mut self, key: u128) {
        self.len += 1;
        if !self.is_small() {
            self.defer(key);
        } else if self.near.last().is_none_or(|&lowest| key < lowest) {
            self.near.push(key);
        } else {
            self.near.insert(self.position(key), key);
        }
    }

    /// Removes a key that is present.
    #[inline]
    pub(crate) fn remove(&mut self, key: u128) {
        self.len -= 1;
        if self.is_small() {
            self.near.remove(self.position(key));
        } else {
            self.defer(key);
        }
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<u128> {
        self.catch_up();
        self.len = self.len.checked_sub(1)?;
        self.near.pop().or_else(|| self.far.pop_first())
    }

    /// The lowest key that is not below `key`.
    pub(crate) fn first_from(&mut self, key: u128) -> Option<u128> {
        self.catch_up();
        let above = &self.near[..self.near.partition_point(|&held| held >= key)];
        above.last().or_else(|| self.far.range(key..).next()).copied()
    }

    /// The keys, ascending.
    pub(crate) fn iter(&mut self) -> impl DoubleEndedIterator<Item = u128> {
        self.catch_up();
        self.near.iter().rev().chain(&self.far).copied()
    }

    #[inline]
    fn is_small(&self) -> bool {
        self.near.len() < NEAR && self.log.is_empty() && self.far.is_empty()
    }

    #[inline]
    fn position(&self, key: u128) -> usize {
        self.near.partition_point(|&held| held > key)
    }

    #[inline]
    fn defer(&mut self, key: u128) {
        self.log.push(key);
        if self.log.len() > 4 * self.len {
            self.apply_log();
        }
    }

    #[inline]
    fn catch_up(&mut self) {
        if !self.log.is_empty() {
            self.apply_log();
        }
    }

    /// Applies the logged changes: by rebuilding the set if it is small or they are many, and
    /// otherwise one by one.
    #[inline(never)]
    fn apply_log(&mut self) {
        let mut log = std::mem::take(&mut self.log);
        if self.len < NEAR / 2 || log.len() * 8 >= self.len {
            log.append(&mut self.near);
            log.extend(std::mem::take(&mut self.far));
            log.sort_unstable_by_key(|&key| Reverse(key));
            let odd = log.chunk_by(|a, b| a == b).filter(|same| same.len() % 2 == 1);
            self.near.extend(odd.map(|same| same[0]));
        } else {
            log.iter().for_each(|&key| self.toggle(key));
        }
        log.clear();
        self.log = log;
    }

    /// Adds the key if it is absent, and removes it if it is present.
    fn toggle(&mut self, key: u128) {
        if self.near.len() > NEAR {
            self.far.extend(self.near.drain(..self.near.len() - NEAR / 2));
        }
        if self.far.first().is_some_and(|&first| key >= first) {
            if !self.far.insert(key) {
                self.far.remove(&key);
            }
            return;
        }
        let position = self.position(key);
        if self.near.get(position) == Some(&key) {
            self.near.remove(position);
        } else {
            self.near.insert(position, key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_list_at_every_size_and_length_of_log() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut crowd, mut model) = (Crowd::default(), Vec::new());
        for round in 0..3000 {
            let shrinking = round / 500 % 2 == 1;
            for _ in 0..if rng.u32(..50) == 0 { rng.u32(..300) } else { rng.u32(..6) } {
                let mut key = rng.u128(..2000);
                if shrinking && !model.is_empty() && rng.u32(..8) > 0 {
                    key = model[rng.usize(..model.len())];
                }
                match model.binary_search(&key) {
                    Ok(index) => crowd.remove(model.remove(index)),
                    Err(index) => {
                        model.insert(index, key);
                        crowd.insert(key);
                    }
                }
                assert_eq!(crowd.is_empty(), model.is_empty());
            }
            let key = rng.u128(..2000);
            match rng.u32(..3) {
                0 => assert_eq!(crowd.pop_first(), (!model.is_empty()).then(|| model.remove(0))),
                1 => assert_eq!(crowd.first_from(key), model.iter().copied().find(|&k| k >= key)),
                _ => assert!(crowd.iter().eq(model.iter().copied())),
            }
        }
    }
}
