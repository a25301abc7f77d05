//! The arena of nodes. A node is a piece of address space, linked to its neighbours by index.
//!
//! Indexing is unchecked. That is sound whatever the other modules, a tag or a source do, even if
//! they panic halfway through an update: an [`Id`] is made only here, for a node that exists, the
//! arena never shrinks, and no `Id` leaves its allocator (a block carries a plain number).

use std::ops::{Index, IndexMut};

/// A node of the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(u32);

/// No node. It exists as an edge, so that its links can be written without a test.
pub(crate) const NIL: Id = Id(0);

impl Id {
    #[inline]
    pub(crate) fn number(self) -> u32 {
        self.0
    }
}

/// What a node is: free, as the number of its lane, or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct State(pub(crate) u32);

impl State {
    pub(crate) const IDLE: Self = Self(0);
    pub(crate) const MIXED: Self = Self(1);
    pub(crate) const LIVE: Self = Self(u32::MAX - 2);
    /// Reserved addresses with no memory.
    pub(crate) const GAP: Self = Self(u32::MAX - 1);
    /// The empty node at the start of a span, `NIL`, or an unused node.
    pub(crate) const EDGE: Self = Self(u32::MAX);

    #[inline]
    pub(crate) fn is_free(self) -> bool {
        self.0 < Self::LIVE.0
    }
}

#[derive(Debug)]
pub(crate) struct Node<T> {
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// Live: the bytes requested. Free and not idle: the address from which it is idle after all.
    pub(crate) note: u64,
    /// The number of the allocation while it is live, and otherwise zero.
    pub(crate) serial: u64,
    pub(crate) prev: Id,
    pub(crate) next: Id,
    /// Links in a bin's tree; all `NIL` outside one.
    pub(crate) children: [Id; 2],
    pub(crate) parent: Id,
    pub(crate) priority: u32,
    pub(crate) state: State,
    pub(crate) bin: u32,
    /// The default unless the node is free.
    pub(crate) tag: T,
}

impl<T> Node<T> {
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }

    /// The order within a bin.
    #[inline]
    pub(crate) fn key(&self) -> u128 {
        key(self.size, self.address)
    }
}

#[inline]
pub(crate) fn key(size: u64, address: u64) -> u128 {
    u128::from(size) << 64 | u128::from(address)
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

    /// An edge with a default tag, whose address, size and neighbours the caller sets.
    #[inline]
    pub(crate) fn create(&mut self) -> Id {
        let id = self.spare;
        if id == NIL {
            return self.push();
        }
        self.spare = self[id].next;
        id
    }

    /// Keeps a node for reuse. It is in no list or tree, and its tag is the default.
    #[inline]
    pub(crate) fn retire(&mut self, id: Id) {
        let spare = std::mem::replace(&mut self.spare, id);
        let node = &mut self[id];
        node.state = State::EDGE;
        node.next = spare;
    }

    #[cold]
    fn push(&mut self) -> Id {
        // Over 256 GiB of nodes come before this.
        let number = u32::try_from(self.all.len()).expect("fewer than 2^32 blocks and holes");
        let mixed = u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        self.all.push(Node {
            address: 0,
            size: 0,
            note: 0,
            serial: 0,
            prev: NIL,
            next: NIL,
            children: [NIL; 2],
            parent: NIL,
            priority: (mixed >> 32) as u32,
            state: State::EDGE,
            bin: 0,
            tag: T::default(),
        });
        Id(number)
    }
}

impl<T> Nodes<T> {
    #[inline]
    pub(crate) fn lookup(&self, number: u32) -> Option<Id> {
        ((number as usize) < self.all.len()).then_some(Id(number))
    }

    /// Makes `low` and `high` neighbours.
    #[inline]
    pub(crate) fn link(&mut self, low: Id, high: Id) {
        self[low].next = high;
        self[high].prev = low;
    }

    /// The nodes that follow `id` in its span.
    pub(crate) fn after(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(self[id].next), |&id| Some(self[id].next))
            .take_while(|&id| id != NIL)
    }
}

impl<T> Index<Id> for Nodes<T> {
    type Output = Node<T>;

    #[inline]
    fn index(&self, id: Id) -> &Node<T> {
        debug_assert!((id.0 as usize) < self.all.len());
        // SAFETY: every `Id` is in bounds, as the header says.
        unsafe { &*self.all.as_ptr().add(id.0 as usize) }
    }
}

impl<T> IndexMut<Id> for Nodes<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Node<T> {
        debug_assert!((id.0 as usize) < self.all.len());
        // SAFETY: every `Id` is in bounds, as the header says.
        unsafe { &mut *self.all.as_mut_ptr().add(id.0 as usize) }
    }
}
