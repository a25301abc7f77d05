//! Blocks and holes: finding, cutting, freeing and merging. Nothing here calls the source.
//!
//! A *span* is a region or a reserved range: an edge node, then nodes that tile it in address order.
//!
//! Invariants between calls:
//! - A free node is *filed*: it is in the bins of the lane that its state names.
//! - Free neighbours are merged, unless `apart` is set and their lanes differ.
//! - The free node that ends at `frontier` is filed as the last resort.

use std::mem::take;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::bins::{Bins, LAST_RESORT, bin_of};
use crate::lanes::Lanes;
use crate::nodes::{Id, NIL, Nodes, State};
use crate::{Block, FreeError, GRANULE, MAX_BYTES, Request, Stats, Tag};

#[derive(Debug)]
pub(crate) struct Heap<T> {
    pub(crate) nodes: Nodes<T>,
    pub(crate) idle: Box<Bins>,
    pub(crate) lanes: Lanes,
    /// The running figures; those that take a search are left zero.
    pub(crate) stats: Stats,
    /// With pages, where the mapped memory ends. The hole before it really goes on into the unmapped
    /// range, so it counts as the largest, and placement does not depend on how much is mapped.
    frontier: u64,
    /// A hole is split if what is left is this much, or as much as the request.
    waste_cap: u64,
    owner: u32,
}

impl<T: Tag> Heap<T> {
    /// A tag of no size has one value, the idle default, so lanes compile away.
    pub(crate) const TAGGED: bool = size_of::<T>() != 0;

    pub(crate) fn new(waste_cap: u64) -> Self {
        static OWNERS: AtomicU32 = AtomicU32::new(0);
        Self {
            nodes: Nodes::new(),
            idle: Box::new(Bins::new()),
            lanes: Lanes::default(),
            stats: Stats::default(),
            frontier: 0,
            waste_cap,
            owner: OWNERS.fetch_add(1, Ordering::Relaxed),
        }
    }

    #[inline(always)]
    pub(crate) fn bins(&self, lane: State) -> &Bins {
        if Self::TAGGED && lane != State::IDLE { &self.lanes[lane].bins } else { &self.idle }
    }

    #[inline(always)]
    fn bins_and_nodes(&mut self, lane: State) -> (&mut Bins, &mut Nodes<T>) {
        let busy = Self::TAGGED && lane != State::IDLE;
        (if busy { &mut self.lanes[lane].bins } else { &mut self.idle }, &mut self.nodes)
    }

    /// Makes a node free in a lane, without merging it.
    #[inline(always)]
    pub(crate) fn file(&mut self, id: Id, lane: State) {
        let node = &mut self.nodes[id];
        node.state = lane;
        let bin = if node.end() == self.frontier { LAST_RESORT } else { bin_of(node.size) };
        let (bins, nodes) = self.bins_and_nodes(lane);
        bins.insert(nodes, id, bin);
    }

    /// Takes a free node out of its bins, and gives its lane.
    #[inline(always)]
    pub(crate) fn unfile(&mut self, id: Id) -> State {
        let lane = self.nodes[id].state;
        let (bins, nodes) = self.bins_and_nodes(lane);
        bins.remove(nodes, id);
        lane
    }

    /// Of two holes, either of which may be `NIL`, the one to use first.
    #[inline(always)]
    fn better(&self, a: Id, b: Id) -> Id {
        let rank = |id: Id| (self.nodes[id].bin, self.nodes[id].key());
        if a == NIL || (b != NIL && rank(b) < rank(a)) { b } else { a }
    }

    /// The best hole that is idle or in `lane`, or `NIL`. See `search` for `probes`.
    #[inline(always)]
    pub(crate) fn find(&self, request: Request, lane: State, probes: usize) -> Id {
        if request.align > GRANULE {
            return self.search(request, [State::IDLE, lane].into_iter(), probes);
        }
        let mut id = NIL;
        if !Self::TAGGED || !self.idle.is_empty() {
            id = self.idle.first_from(&self.nodes, request.need, 0);
        }
        if Self::TAGGED && lane != State::IDLE {
            id = self.better(id, self.bins(lane).first_from(&self.nodes, request.need, 0));
        }
        if self.nodes[id].size >= request.need { id } else { NIL }
    }

    /// The best hole of these lanes, or `NIL`. Once `probes` holes have been large enough but badly
    /// aligned, it goes on to those that fit wherever they start.
    #[inline(never)]
    pub(crate) fn search(
        &self,
        request: Request,
        lanes: impl Iterator<Item = State> + Clone,
        mut probes: usize,
    ) -> Id {
        let (mut size, mut address) = (request.need, 0);
        loop {
            let firsts = lanes.clone().map(|l| self.bins(l).first_from(&self.nodes, size, address));
            let id = firsts.fold(NIL, |a, b| self.better(a, b));
            let node = &self.nodes[id];
            if request.fits(node.address, node.size) {
                return id;
            }
            if id == NIL || node.bin == LAST_RESORT {
                return NIL;
            }
            probes = probes.saturating_sub(1);
            (size, address) = match probes {
                0 => (request.padded().min(2 * MAX_BYTES), 0),
                _ => (node.size, node.address + 1),
            };
        }
    }

    /// Cuts a block from the low end of a hole that fits it.
    #[inline(always)]
    pub(crate) fn carve(&mut self, mut hole: Id, request: Request) -> (Block, T) {
        if request.align > GRANULE {
            hole = self.shed_padding(hole, request);
        }
        let lane = self.unfile(hole);
        let excess = self.nodes[hole].size - request.need;
        if excess >= request.need.min(self.waste_cap) {
            let rest = self.split(hole, request.need);
            self.file(rest, lane);
        }
        let tag = take(&mut self.nodes[hole].tag);
        let stats = &mut self.stats;
        let serial = NonZeroU64::MIN.saturating_add(stats.allocations);
        let node = &mut self.nodes[hole];
        node.state = State::LIVE;
        node.serial = serial.get();
        node.note = request.bytes;
        let (address, size) = (node.address, node.size);
        stats.allocations = serial.get();
        stats.requested_bytes += request.bytes;
        stats.in_use_bytes += size;
        stats.peak_requested_bytes = stats.peak_requested_bytes.max(stats.requested_bytes);
        stats.peak_in_use_bytes = stats.peak_in_use_bytes.max(stats.in_use_bytes);
        stats.largest_block_bytes = stats.largest_block_bytes.max(size);
        (Block { address, size, serial, node: hole.number(), owner: self.owner }, tag)
    }

    /// Leaves what precedes the aligned start as a hole of its own, and gives the rest.
    #[inline(never)]
    fn shed_padding(&mut self, hole: Id, request: Request) -> Id {
        let address = self.nodes[hole].address;
        let padding = request.start_from(address) - address;
        if padding == 0 {
            return hole;
        }
        let lane = self.unfile(hole);
        let rest = self.split(hole, padding);
        self.file(hole, lane);
        self.file(rest, lane);
        rest
    }

    /// Shortens an unfiled node to `size`, and gives the rest as an edge with the same tag.
    #[inline(always)]
    pub(crate) fn split(&mut self, id: Id, size: u64) -> Id {
        let rest = self.nodes.create();
        let node = &mut self.nodes[id];
        let (address, excess, next) = (node.address + size, node.size - size, node.next);
        let (note, tag) = (node.note, node.tag.clone());
        node.size = size;
        let node = &mut self.nodes[rest];
        (node.address, node.size, node.tag) = (address, excess, tag);
        if Self::TAGGED {
            node.note = note;
        }
        self.nodes.link(rest, next);
        self.nodes.link(id, rest);
        rest
    }

    #[inline(always)]
    pub(crate) fn free(&mut self, block: Block, tag: T) -> Result<(), FreeError> {
        let Some(id) = self.nodes.lookup(block.node).filter(|_| block.owner == self.owner) else {
            return Err(FreeError::Foreign(block.address));
        };
        if self.nodes[id].serial != block.serial.get() {
            return Err(FreeError::AlreadyFreed(block.address));
        }
        let lane = self.lane_of(tag.lane());
        let node = &mut self.nodes[id];
        self.stats.frees += 1;
        self.stats.requested_bytes -= node.note;
        self.stats.in_use_bytes -= node.size;
        node.serial = 0;
        if Self::TAGGED {
            (node.note, node.tag) = (node.end(), tag);
        }
        self.coalesce(id, lane);
        Ok(())
    }

    /// Files an unfiled node in a lane, merged with the neighbours that it may merge with.
    #[inline(always)]
    pub(crate) fn coalesce(&mut self, mut id: Id, mut lane: State) -> Id {
        let (prev, next) = (self.nodes[id].prev, self.nodes[id].next);
        if self.merges_with(next, lane) {
            let other = self.unfile(next);
            self.absorb_next(id, other);
            lane = lane.max(other);
        }
        if self.merges_with(prev, lane) {
            let other = self.unfile(prev);
            self.absorb_next(prev, lane);
            (id, lane) = (prev, lane.max(other));
        }
        self.file(id, lane);
        id
    }

    #[inline(always)]
    fn merges_with(&mut self, neighbour: Id, lane: State) -> bool {
        let state = self.nodes[neighbour].state;
        if !Self::TAGGED {
            return state == State::IDLE;
        }
        state.is_free() && (state == lane || !self.lanes.keep_apart())
    }

    /// Extends an unfiled node over the next, which is unfiled too and was in `next_lane`.
    #[inline(always)]
    pub(crate) fn absorb_next(&mut self, id: Id, next_lane: State) {
        let next = self.nodes[id].next;
        let high = &mut self.nodes[next];
        let (size, after, tag) = (high.size, high.next, take(&mut high.tag));
        let idle_from = high.address.max(if next_lane == State::IDLE { 0 } else { high.note });
        let low = &mut self.nodes[id];
        low.size += size;
        if Self::TAGGED {
            low.note = idle_from;
            low.tag.join(&tag);
        }
        self.nodes.link(id, after);
        self.nodes.retire(next);
    }

    /// Starts a span. Gives its edge, and its one node, which the caller files or makes a gap.
    pub(crate) fn add_span(&mut self, address: u64, size: u64) -> (Id, Id) {
        let (edge, body) = (self.nodes.create(), self.nodes.create());
        (self.nodes[body].address, self.nodes[body].size) = (address, size);
        self.nodes.link(edge, body);
        self.nodes.link(body, NIL);
        (edge, body)
    }

    /// Forgets a span that has one node, idle or a gap.
    pub(crate) fn remove_span(&mut self, edge: Id) {
        let body = self.nodes[edge].next;
        if self.nodes[body].state.is_free() {
            self.unfile(body);
            self.nodes[body].tag = T::default();
        }
        self.nodes.retire(body);
        self.nodes.retire(edge);
    }

    /// Moves the frontier to the end of `last`, which may be an edge.
    pub(crate) fn set_frontier(&mut self, last: Id) {
        let state = self.nodes[last].state;
        self.frontier = if state == State::EDGE { 0 } else { self.nodes[last].end() };
        let olds = self.all_lanes().map(|l| self.bins(l).first_from(&self.nodes, 2 * MAX_BYTES, 0));
        let old = olds.fold(NIL, |a, b| self.better(a, b));
        for id in [old, last] {
            if self.nodes[id].state.is_free() {
                let lane = self.unfile(id);
                self.file(id, lane);
            }
        }
    }

    /// Counts a region or a mapping that the source gave.
    pub(crate) fn acquired(&mut self, bytes: u64) {
        let stats = &mut self.stats;
        stats.segments += 1;
        stats.reserved_bytes += bytes;
        stats.peak_reserved_bytes = stats.peak_reserved_bytes.max(stats.reserved_bytes);
    }

    /// Counts a region or a mapping that the source took back.
    pub(crate) fn released(&mut self, bytes: u64) {
        self.stats.segments -= 1;
        self.stats.reserved_bytes -= bytes;
    }
}
