//! One lane's holes, in order of size and then address.
//!
//! Sizes fall into 32 bins per power of two, and two levels of bitmap find the next bin that is not
//! empty. Most bins hold one hole or none, so a bin stores its first hole inline. Any further holes
//! go into an ordered set, the bin's [`Crowd`], so the order stays exact at logarithmic cost.
//!
//! The hole that changed last is *hot*, and is kept outside the bins. The next allocation or free
//! often cuts or extends that same hole, and can then do so in place.
//!
//! Invariants:
//! - A bin's bit in `words` is set exactly when it has a hole, and `first` is its lowest.
//! - A word's bit in `summary` is set exactly when the word is not zero.
//! - A bin has a crowd exactly when it has more than one hole.

use std::cell::{RefCell, RefMut};

use crate::GRANULE;
use crate::crowd::Crowd;
use crate::nodes::{Id, NIL, Nodes};

const BIN_BITS: u32 = 5;
const BINS: usize = 2048;

/// The bin of a size from `GRANULE` to `2 * MAX_BYTES`. The index comes from the size as an `f64`:
/// the exponent's lowest six bits, and then the mantissa's highest five.
#[inline(always)]
fn bin_of(size: u64) -> usize {
    ((size as i64 as f64).to_bits() >> (f64::MANTISSA_DIGITS - 1 - BIN_BITS)) as usize % BINS
}

/// Packs a hole into a key that sorts by size and then address: 40 bits of size, 56 of address and
/// 32 of node.
#[inline]
fn pack(size: u64, address: u64, id: Id) -> u128 {
    u128::from(size / GRANULE) << 88 | u128::from(address / GRANULE) << 32 | u128::from(id.number())
}

#[inline]
fn unpack<T>(nodes: &Nodes<T>, key: Option<u128>) -> Id {
    key.and_then(|key| nodes.lookup(key as u32)).unwrap_or(NIL)
}

#[derive(Clone, Copy, Debug)]
struct Bin {
    first: Id,
    /// One more than its index in `crowds`, or zero.
    crowd: u16,
}

#[derive(Debug)]
pub(crate) struct Bins {
    hot: Id,
    summary: u64,
    words: [u64; BINS / 64],
    bins: [Bin; BINS],
    /// In cells, since reading a crowd sorts it.
    crowds: Vec<RefCell<Crowd>>,
    spare_crowds: Vec<u16>,
}

impl Bins {
    pub(crate) fn new() -> Box<Self> {
        Box::new(Self {
            hot: NIL,
            summary: 0,
            words: [0; BINS / 64],
            bins: [Bin { first: NIL, crowd: 0 }; BINS],
            crowds: Vec::new(),
            spare_crowds: Vec::new(),
        })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.summary == 0 && self.hot == NIL
    }

    /// Adds a hole as the hot one, and moves the previous hot hole into its bin.
    #[inline(always)]
    pub(crate) fn insert<T>(&mut self, nodes: &Nodes<T>, id: Id) {
        let id = std::mem::replace(&mut self.hot, id);
        if id == NIL {
            return;
        }
        let bin = bin_of(nodes[id].size);
        if self.bins[bin].first != NIL {
            return self.join_crowd(nodes, id, bin);
        }
        self.bins[bin].first = id;
        self.words[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    #[inline(always)]
    pub(crate) fn remove<T>(&mut self, nodes: &Nodes<T>, id: Id) {
        if id == self.hot {
            self.hot = NIL;
        } else {
            self.remove_from_bin(nodes, id);
        }
    }

    /// Makes one of its holes the hot one, so that its size and address may change.
    #[inline(always)]
    pub(crate) fn make_resizable<T>(&mut self, nodes: &Nodes<T>, id: Id) {
        if id != self.hot {
            self.remove_from_bin(nodes, id);
            self.insert(nodes, id);
        }
    }

    #[inline(always)]
    fn remove_from_bin<T>(&mut self, nodes: &Nodes<T>, id: Id) {
        let bin = bin_of(nodes[id].size);
        if self.bins[bin].crowd != 0 {
            return self.leave_crowd(nodes, id, bin);
        }
        self.bins[bin].first = NIL;
        let word = &mut self.words[bin / 64];
        *word ^= 1 << (bin % 64);
        self.summary ^= u64::from(*word == 0) << (bin / 64);
    }

    #[inline(never)]
    fn join_crowd<T>(&mut self, nodes: &Nodes<T>, id: Id, bin: usize) {
        let bin = &mut self.bins[bin];
        if bin.crowd == 0 {
            bin.crowd = self.spare_crowds.pop().unwrap_or_else(|| {
                self.crowds.push(RefCell::default());
                self.crowds.len() as u16
            });
        }
        let first = bin.first;
        bin.first = nodes.lower(first, id);
        let id = if bin.first == id { first } else { id };
        self.crowds[usize::from(bin.crowd) - 1].get_mut().insert(pack(
            nodes[id].size,
            nodes[id].address,
            id,
        ));
    }

    #[inline(never)]
    fn leave_crowd<T>(&mut self, nodes: &Nodes<T>, id: Id, bin: usize) {
        let bin = &mut self.bins[bin];
        let crowd = self.crowds[usize::from(bin.crowd) - 1].get_mut();
        if bin.first == id {
            bin.first = unpack(nodes, crowd.pop_first());
        } else {
            crowd.remove(pack(nodes[id].size, nodes[id].address, id));
        }
        if crowd.is_empty() {
            self.spare_crowds.push(std::mem::take(&mut bin.crowd));
        }
    }

    fn crowd(&self, bin: usize) -> Option<RefMut<'_, Crowd>> {
        self.crowds.get(usize::from(self.bins[bin].crowd).checked_sub(1)?).map(RefCell::borrow_mut)
    }

    /// The first hole at or after `(size, address)` in the order, or `NIL`.
    #[inline(always)]
    pub(crate) fn first_from<T>(&self, nodes: &Nodes<T>, size: u64, address: u64) -> Id {
        let reaches = |id: Id| (nodes[id].size, nodes[id].address) >= (size, address);
        let binned = 'found: {
            let bin = bin_of(size);
            let Bin { first, crowd } = self.bins[bin];
            if reaches(first) {
                break 'found first;
            }
            if crowd != 0 {
                let id = self.first_in_crowd(nodes, size, address);
                if id != NIL {
                    break 'found id;
                }
            }
            let mut word = bin / 64;
            let mut bits = self.words[word] & (!1 << (bin % 64));
            if bits == 0 {
                let words = self.summary & (!1 << word);
                if words == 0 {
                    break 'found NIL;
                }
                word = words.trailing_zeros() as usize % self.words.len();
                bits = self.words[word];
            }
            self.bins[(word * 64 + bits.trailing_zeros() as usize) % BINS].first
        };
        if reaches(self.hot) { nodes.lower(binned, self.hot) } else { binned }
    }

    #[inline(never)]
    fn first_in_crowd<T>(&self, nodes: &Nodes<T>, size: u64, address: u64) -> Id {
        let crowd = self.crowd(bin_of(size));
        unpack(nodes, crowd.and_then(|mut crowd| crowd.first_from(pack(size, address, NIL))))
    }

    /// The size of the largest hole, or zero.
    pub(crate) fn largest<T>(&self, nodes: &Nodes<T>) -> u64 {
        let last = self.summary.checked_ilog2().map_or(NIL, |word| {
            let bin = word as usize * 64 + self.words[word as usize].ilog2() as usize;
            let crowd = self.crowd(bin);
            crowd.map_or(self.bins[bin].first, |mut crowd| unpack(nodes, crowd.iter().next_back()))
        });
        nodes[last].size.max(nodes[self.hot].size)
    }

    /// Every hole: in order, and then the hot one.
    pub(crate) fn iter<T>(&self, nodes: &Nodes<T>) -> impl Iterator<Item = Id> {
        let words = set_bits(self.summary);
        let bins =
            words.flat_map(|word| set_bits(self.words[word]).map(move |bit| word * 64 + bit));
        let binned = bins.flat_map(move |bin| {
            let rest = self.crowd(bin).map_or(Vec::new(), |mut crowd| {
                crowd.iter().map(|key| unpack(nodes, Some(key))).collect()
            });
            std::iter::once(self.bins[bin].first).chain(rest)
        });
        binned.chain((self.hot != NIL).then_some(self.hot))
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word ^= 1 << bit;
        Some(bit as usize)
    })
}
