//! The arena of nodes. A node is a piece of address space, linked to its neighbours by index.
//!
//! Indexing is unchecked. That is sound whatever the other modules, a tag or a source do, even if
//! they panic halfway through an update: an [`Id`] is made only here, for a node that exists, the
//! arena never shrinks, and no `Id` leaves its allocator (a block carries a plain number).

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

/// Names a node by its offset in the arena, in 8-byte words. The processor's addressing modes
/// multiply by 8 at no cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(u32);

/// Stands for no node. It is a real edge node, so code can write its links without checking for it.
pub(crate) const NIL: Id = Id(0);

impl Id {
    #[inline]
    pub(crate) fn number(self) -> u32 {
        self.0
    }
}

/// What a node is:
///
/// - A hole has the number of its lane.
/// - A live block has the number of its allocation, with the top bit set.
/// - Any other node is a `GAP`, an `EDGE` or `HELD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct State(pub(crate) u64);

impl State {
    pub(crate) const IDLE: Self = Self(0);
    pub(crate) const MIXED: Self = Self(1);
    /// Reserved addresses with no memory.
    pub(crate) const GAP: Self = Self(1 << 30);
    /// The empty node at the start of a span, `NIL`, or an unused node.
    pub(crate) const EDGE: Self = Self(Self::GAP.0 + 1);
    /// Free, but hidden from searches and merges: it is in a queue, or part of a call to the source.
    pub(crate) const HELD: Self = Self(Self::GAP.0 + 2);
    pub(crate) const LIVE_BIT: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

    #[inline]
    pub(crate) fn is_free(self) -> bool {
        self.0 < Self::GAP.0
    }
}

/// A block, a hole, a gap or an edge. Without a tag it takes half a cache line.
///
/// The order of the fields keeps `address` and `size` apart. Side by side they would be loaded as
/// one vector right after separate stores, which stalls the processor.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Node<T> {
    pub(crate) address: u64,
    pub(crate) state: State,
    /// While the node is live, the bytes requested; its size is in the block.
    pub(crate) size: u64,
    pub(crate) prev: Id,
    pub(crate) next: Id,
    /// The default unless the node is free or held.
    pub(crate) tag: T,
}

impl<T> Node<T> {
    const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// The end of a node that is not live.
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }
}

#[derive(Debug)]
pub(crate) struct Nodes<T> {
    all: Vec<Node<T>>,
    /// Unused nodes, chained through `next`.
    spare: Id,
}

impl<T: Default> Nodes<T> {
    pub(crate) fn new() -> Self {
        let mut nodes = Self { all: Vec::new(), spare: NIL };
        nodes.push();
        nodes
    }

    /// Makes a node with the state `EDGE` and a default tag. The caller sets its address, size and
    /// neighbours.
    #[inline]
    pub(crate) fn create(&mut self) -> Id {
        let id = self.spare;
        if id == NIL {
            return self.push();
        }
        self.spare = self[id].next;
        id
    }

    /// Keeps a node for reuse. It is in no span or bin, and its tag is the default.
    #[inline]
    pub(crate) fn retire(&mut self, id: Id) {
        let spare = std::mem::replace(&mut self.spare, id);
        let node = &mut self[id];
        node.state = State::EDGE;
        node.next = spare;
    }

    #[cold]
    fn push(&mut self) -> Id {
        // The offset overflows only at 32 GiB of nodes.
        let number = u32::try_from(self.all.len() * Node::<T>::WORDS).expect("too many blocks");
        self.all.push(Node {
            address: 0,
            size: 0,
            prev: NIL,
            next: NIL,
            state: State::EDGE,
            tag: T::default(),
        });
        Id(number)
    }
}

impl<T> Nodes<T> {
    #[inline]
    pub(crate) fn lookup(&self, number: u32) -> Option<Id> {
        let (words, offset) = (Node::<T>::WORDS, number as usize);
        (offset.is_multiple_of(words) && offset < self.all.len() * words).then_some(Id(number))
    }

    /// Of two holes, the one to use first: the smaller, or else the one at the lower address. Either
    /// may be `NIL`.
    #[inline(always)]
    pub(crate) fn lower(&self, a: Id, b: Id) -> Id {
        // `NIL` has size zero, which wraps to the highest rank, so it loses to any hole.
        let rank = |id: Id| (self[id].size.wrapping_sub(1), self[id].address);
        if rank(b) < rank(a) { b } else { a }
    }

    /// Makes `low` and `high` neighbours.
    #[inline]
    pub(crate) fn link(&mut self, low: Id, high: Id) {
        self[low].next = high;
        self[high].prev = low;
    }
}

impl<T> Index<Id> for Nodes<T> {
    type Output = Node<T>;

    #[inline]
    fn index(&self, id: Id) -> &Node<T> {
        debug_assert!(self.lookup(id.0).is_some());
        // SAFETY: every `Id` is the offset of a node, as the header says.
        unsafe { &*self.all.as_ptr().byte_add(id.0 as usize * size_of::<u64>()) }
    }
}

impl<T> IndexMut<Id> for Nodes<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Node<T> {
        debug_assert!(self.lookup(id.0).is_some());
        // SAFETY: every `Id` is the offset of a node, as the header says.
        unsafe { &mut *self.all.as_mut_ptr().byte_add(id.0 as usize * size_of::<u64>()) }
    }
}
