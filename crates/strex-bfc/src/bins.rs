//! One lane's holes, in order of size and then address.
//!
//! Sizes fall into 64 bins per power of two, and two levels of bitmap find the next bin that is not
//! empty. Most bins hold one hole or none, and that case is inline. Each bin is a treap, so that a
//! crowded one costs logarithmic time and the order stays exact.
//!
//! Invariant: a bin's bit is set exactly when it has a root, and a word's bit in `summary` exactly
//! when the word is not zero.

use crate::nodes::{Id, NIL, Nodes, key};
use crate::{GRANULE, MAX_BYTES};

const BIN_BITS: u32 = 6;
const BINS: usize = 64 * 64;

/// A bin above that of every size, for a hole that is used only when no other fits.
pub(crate) const LAST_RESORT: u32 = bin_of(MAX_BYTES * 2) + 1;

/// The bin of a size from `GRANULE` to `2 * MAX_BYTES`: the top bits of its floating-point form.
#[inline]
pub(crate) const fn bin_of(size: u64) -> u32 {
    const SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - BIN_BITS;
    const FIRST: u64 = (GRANULE as f64).to_bits() >> SHIFT;
    ((size as i64 as f64).to_bits() >> SHIFT).wrapping_sub(FIRST) as u32
}

#[derive(Debug)]
pub(crate) struct Bins {
    summary: u64,
    words: [u64; 64],
    roots: [Id; BINS],
}

impl Bins {
    pub(crate) fn new() -> Self {
        Self { summary: 0, words: [0; 64], roots: [NIL; BINS] }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.summary == 0
    }

    #[inline(always)]
    pub(crate) fn insert<T>(&mut self, nodes: &mut Nodes<T>, id: Id, bin: u32) {
        nodes[id].bin = bin;
        let bin = bin as usize % BINS;
        if self.roots[bin] != NIL {
            return insert_into_tree(nodes, &mut self.roots[bin], id);
        }
        self.roots[bin] = id;
        self.words[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    #[inline(always)]
    pub(crate) fn remove<T>(&mut self, nodes: &mut Nodes<T>, id: Id) {
        let node = &nodes[id];
        let bin = node.bin as usize % BINS;
        if node.parent.number() | node.children[0].number() | node.children[1].number() != 0 {
            return remove_from_tree(nodes, &mut self.roots[bin], id);
        }
        self.roots[bin] = NIL;
        let word = &mut self.words[bin / 64];
        *word ^= 1 << (bin % 64);
        self.summary ^= u64::from(*word == 0) << (bin / 64);
    }

    /// The first hole whose size and address are not below these. If there is none, the last resort,
    /// whatever its size, or `NIL`.
    #[inline(always)]
    pub(crate) fn first_from<T>(&self, nodes: &Nodes<T>, size: u64, address: u64) -> Id {
        let bin = bin_of(size) as usize % BINS;
        let (mut best, mut id) = (NIL, self.roots[bin]);
        while id != NIL {
            let node = &nodes[id];
            let below =
                if address == 0 { node.size < size } else { node.key() < key(size, address) };
            best = if below { best } else { id };
            id = node.children[usize::from(below)];
        }
        if best != NIL {
            return best;
        }
        let mut word = bin / 64;
        let mut bits = self.words[word] & (!1 << (bin % 64));
        if bits == 0 {
            let words = self.summary & (!1 << word);
            if words == 0 {
                return NIL;
            }
            word = words.trailing_zeros() as usize;
            bits = self.words[word];
        }
        outermost(nodes, self.roots[(word * 64 + bits.trailing_zeros() as usize) % BINS], 0)
    }

    /// The size of the largest hole, or zero.
    pub(crate) fn largest<T>(&self, nodes: &Nodes<T>) -> u64 {
        // Two bins, since the last resort may be small.
        let roots = self.roots().rev().take(2);
        roots.map(|root| nodes[outermost(nodes, root, 1)].size).max().unwrap_or(0)
    }

    /// Every hole, in order.
    pub(crate) fn iter<T>(&self, nodes: &Nodes<T>) -> impl Iterator<Item = Id> {
        self.roots().flat_map(move |root| {
            std::iter::successors(Some(outermost(nodes, root, 0)), |&id| successor(nodes, id))
        })
    }

    fn roots(&self) -> impl DoubleEndedIterator<Item = Id> {
        SetBits(self.summary).flat_map(move |word| {
            SetBits(self.words[word]).map(move |bit| self.roots[word * 64 + bit])
        })
    }
}

struct SetBits(u64);

impl Iterator for SetBits {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let bit = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 ^= 1 << bit;
        Some(bit as usize)
    }
}

impl DoubleEndedIterator for SetBits {
    fn next_back(&mut self) -> Option<usize> {
        let bit = self.0.checked_ilog2()?;
        self.0 ^= 1 << bit;
        Some(bit as usize)
    }
}

/// The first (side 0) or last (side 1) node of a tree.
#[inline(always)]
fn outermost<T>(nodes: &Nodes<T>, mut id: Id, side: usize) -> Id {
    while nodes[id].children[side] != NIL {
        id = nodes[id].children[side];
    }
    id
}

fn successor<T>(nodes: &Nodes<T>, mut id: Id) -> Option<Id> {
    if nodes[id].children[1] != NIL {
        return Some(outermost(nodes, nodes[id].children[1], 0));
    }
    loop {
        let parent = nodes[id].parent;
        if parent == NIL {
            return None;
        }
        if nodes[parent].children[0] == id {
            return Some(parent);
        }
        id = parent;
    }
}

/// Puts `new` where `old` hangs from `parent`, or at the root.
#[inline(always)]
fn replace_child<T>(nodes: &mut Nodes<T>, root: &mut Id, parent: Id, old: Id, new: Id) {
    nodes[new].parent = parent;
    if parent == NIL {
        *root = new;
    } else {
        let children = &mut nodes[parent].children;
        children[usize::from(children[1] == old)] = new;
    }
}

/// Lifts the child on `side` of `parent` above it.
#[inline(always)]
fn rotate<T>(nodes: &mut Nodes<T>, root: &mut Id, parent: Id, side: usize) {
    let child = nodes[parent].children[side];
    let inner = std::mem::replace(&mut nodes[child].children[side ^ 1], parent);
    nodes[parent].children[side] = inner;
    nodes[inner].parent = parent;
    let grandparent = std::mem::replace(&mut nodes[parent].parent, child);
    replace_child(nodes, root, grandparent, parent, child);
}

#[inline(never)]
fn insert_into_tree<T>(nodes: &mut Nodes<T>, root: &mut Id, id: Id) {
    let key = nodes[id].key();
    let mut parent = *root;
    loop {
        let side = usize::from(nodes[parent].key() < key);
        let child = nodes[parent].children[side];
        if child == NIL {
            nodes[parent].children[side] = id;
            nodes[id].parent = parent;
            break;
        }
        parent = child;
    }
    while parent != NIL && nodes[parent].priority < nodes[id].priority {
        rotate(nodes, root, parent, usize::from(nodes[parent].children[1] == id));
        parent = nodes[id].parent;
    }
}

/// Removes a node from a tree that has others.
#[inline(never)]
fn remove_from_tree<T>(nodes: &mut Nodes<T>, root: &mut Id, id: Id) {
    let heir = loop {
        let [left, right] = nodes[id].children;
        if left == NIL || right == NIL {
            break if left == NIL { right } else { left };
        }
        rotate(nodes, root, id, usize::from(nodes[left].priority < nodes[right].priority));
    };
    nodes[id].children = [NIL; 2];
    let parent = std::mem::replace(&mut nodes[id].parent, NIL);
    replace_child(nodes, root, parent, id, heir);
}
