//! Blocks and holes: finding, cutting, freeing and merging. Nothing here calls the source.
//!
//! A *span* is a region or a reserved range. Its nodes form a list: an empty *edge* node, and then
//! nodes that tile the span in address order.
//!
//! Invariants between calls:
//! - Every hole is *filed*, which means that a search can find it. The hole that ends at `frontier`
//!   is `tail`. Any other is in the bins that serve the lane which its state names.
//! - Neighbouring holes are merged, unless their lanes differ and [lanes are kept
//!   apart](crate::lanes).

use std::mem::take;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::bins::Bins;
use crate::lanes::Lanes;
use crate::nodes::{Id, NIL, Node, Nodes, State};
use crate::{Block, FreeError, GRANULE, Lane, MAX_BYTES, Options, Policy, Request, Stats, Tag};

/// How many badly aligned holes the tight policy tries, before it skips to holes that are large
/// enough for any alignment.
const ALIGNMENT_PROBES: usize = 32;

/// The half of an allocator that hands out blocks and takes them back.
#[derive(Debug)]
pub struct Heap<T> {
    pub(crate) nodes: Nodes<T>,
    /// The idle holes and, until lanes are kept apart, all others too.
    common: Box<Bins>,
    pub(crate) lanes: Lanes,
    /// The figures that are kept up to date. Those that need a search are left at zero.
    pub(crate) stats: Stats,
    /// The limit, in whole granules or pages, and at most `MAX_BYTES`.
    pub(crate) ceiling: u64,
    /// The policy's limit on badly aligned holes, for `search`.
    pub(crate) probes: usize,
    /// With pages, where the mapped memory ends.
    frontier: u64,
    /// The hole that ends at `frontier`, or `NIL`. More pages can extend it, so it counts as the
    /// largest hole. Placement then does not depend on how much is mapped.
    pub(crate) tail: Id,
    /// A hole is split if the remainder would be at least this large, or as large as the request.
    waste_cap: u64,
    /// Tells this heap's blocks from those of other heaps.
    owner: u32,
}

impl<T: Tag> Heap<T> {
    /// Whether tags carry information. A zero-sized tag is always idle, so the code for lanes
    /// compiles away.
    pub(crate) const TAGGED: bool = size_of::<T>() != 0;

    pub(crate) fn new(options: &Options, ceiling: u64) -> Self {
        static OWNERS: AtomicU32 = AtomicU32::new(0);
        let is_tight = options.policy == Policy::Tight;
        let waste_cap = match options.fragmentation_fraction {
            _ if is_tight => GRANULE,
            fraction if fraction > 0.0 => ((fraction * options.limit as f64) as u64).max(1),
            _ => 128 << 20,
        };
        let limit_bytes = Some(options.limit).filter(|&limit| limit != u64::MAX);
        Self {
            nodes: Nodes::new(),
            common: Bins::new(),
            lanes: Lanes::default(),
            stats: Stats { limit_bytes, ..Stats::default() },
            ceiling,
            probes: if is_tight { ALIGNMENT_PROBES } else { usize::MAX },
            frontier: 0,
            tail: NIL,
            waste_cap,
            owner: OWNERS.fetch_add(1, Ordering::Relaxed),
        }
    }

    #[inline(always)]
    fn has_own_bins(&self, lane: State) -> bool {
        Self::TAGGED && self.lanes.apart && lane != State::IDLE
    }

    #[inline(always)]
    pub(crate) fn bins(&self, lane: State) -> &Bins {
        if self.has_own_bins(lane) { &self.lanes[lane].bins } else { &self.common }
    }

    #[inline(always)]
    fn bins_and_nodes(&mut self, lane: State) -> (&mut Bins, &Nodes<T>) {
        let busy = self.has_own_bins(lane);
        (if busy { &mut self.lanes[lane].bins } else { &mut self.common }, &self.nodes)
    }

    /// Makes a node free in a lane, without merging it.
    #[inline(always)]
    pub(crate) fn file(&mut self, id: Id, lane: State) {
        self.nodes[id].state = lane;
        if self.nodes[id].end() == self.frontier {
            self.tail = id;
        } else {
            let (bins, nodes) = self.bins_and_nodes(lane);
            bins.insert(nodes, id);
        }
    }

    /// Undoes `file`, and gives the hole's lane.
    #[inline(always)]
    pub(crate) fn unfile(&mut self, id: Id) -> State {
        let lane = self.nodes[id].state;
        if id == self.tail {
            self.tail = NIL;
        } else {
            let (bins, nodes) = self.bins_and_nodes(lane);
            bins.remove(nodes, id);
        }
        lane
    }

    /// Lets a filed hole's size and address be changed in place. The change must not move its end
    /// to or from the frontier.
    #[inline(always)]
    fn make_resizable(&mut self, id: Id, lane: State) {
        if id != self.tail {
            let (bins, nodes) = self.bins_and_nodes(lane);
            bins.make_resizable(nodes, id);
        }
    }

    /// The holes of a lane, from about the smallest up.
    pub(crate) fn holes(&self, lane: State) -> impl Iterator<Item = Id> {
        let holes = self.bins(lane).iter(&self.nodes).chain([self.tail]);
        holes.filter(move |&id| self.nodes[id].state == lane)
    }

    /// The idle holes of at least `least` bytes, a power of two: the tail, then about the largest first.
    pub(crate) fn large_idle_holes(&self, least: u64) -> impl Iterator<Item = Id> {
        let from = |size, address| {
            Some(self.common.first_from(&self.nodes, size, address)).filter(|&id| id != NIL)
        };
        let binned = (least.ilog2()..=MAX_BYTES.ilog2()).rev().flat_map(move |power| {
            let next = move |&id: &Id| from(self.nodes[id].size, self.nodes[id].address + GRANULE);
            std::iter::successors(from(1 << power, 0), next)
                .take_while(move |&id| self.nodes[id].size < 2 << power)
        });
        std::iter::once(self.tail).chain(binned).filter(|&id| self.nodes[id].state == State::IDLE)
    }

    /// As [`Allocator::take`](crate::Allocator::take).
    #[inline(always)]
    pub fn take(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        let lane = self.ready_lane(lane);
        self.carve_if_any(self.find(request, lane, self.probes), request)
    }

    #[inline(always)]
    pub(crate) fn carve_if_any(&mut self, hole: Id, request: Request) -> Option<(Block, T)> {
        if hole == NIL { None } else { Some(self.carve(hole, request)) }
    }

    /// The best hole that is idle or in `lane`, or `NIL`. See `search` for `probes`.
    #[inline(always)]
    pub(crate) fn find(&self, request: Request, lane: State, probes: usize) -> Id {
        if request.align > GRANULE {
            return self.search(request, [State::IDLE, lane].into_iter(), probes);
        }
        let mut id = self.common.first_from(&self.nodes, request.need(), 0);
        if self.has_own_bins(lane) {
            let own = self.lanes[lane].bins.first_from(&self.nodes, request.need(), 0);
            id = self.nodes.lower(id, own);
        }
        if id != NIL {
            return id;
        }
        let tail = &self.nodes[self.tail];
        let ready = !Self::TAGGED || tail.state == lane || tail.state == State::IDLE;
        if ready && tail.size >= request.need() { self.tail } else { NIL }
    }

    /// The best hole of these lanes, or `NIL`. After `probes` holes that are large enough but badly
    /// aligned, it skips to those that fit at any alignment.
    #[inline(never)]
    pub(crate) fn search(
        &self,
        request: Request,
        mut lanes: impl Iterator<Item = State> + Clone,
        mut probes: usize,
    ) -> Id {
        let fits = |id: Id| request.fits(self.nodes[id].address, self.nodes[id].size);
        let (mut size, mut address) = (request.need(), 0);
        loop {
            let firsts = lanes.clone().map(|l| self.bins(l).first_from(&self.nodes, size, address));
            let id = firsts.fold(NIL, |a, b| self.nodes.lower(a, b));
            if id == NIL {
                let ready = lanes.any(|lane| lane == self.nodes[self.tail].state);
                return if ready && fits(self.tail) { self.tail } else { NIL };
            }
            if fits(id) {
                return id;
            }
            probes = probes.saturating_sub(1);
            (size, address) = match probes {
                0 => (request.padded().min(2 * MAX_BYTES), 0),
                _ => (self.nodes[id].size, self.nodes[id].address + GRANULE),
            };
        }
    }

    /// Cuts a block from the low end of a hole that fits it.
    #[inline(always)]
    pub(crate) fn carve(&mut self, mut hole: Id, request: Request) -> (Block, T) {
        if request.align > GRANULE {
            hole = self.split_off_padding(hole, request);
        }
        let Node { address, size: whole, state: lane, .. } = self.nodes[hole];
        let need = request.need();
        let (id, size, tag) = if whole - need >= need.min(self.waste_cap) {
            self.make_resizable(hole, lane);
            let (id, prev) = (self.nodes.create(), self.nodes[hole].prev);
            (self.nodes[hole].address, self.nodes[hole].size) = (address + need, whole - need);
            self.nodes[id].address = address;
            self.nodes.link(prev, id);
            self.nodes.link(id, hole);
            (id, need, self.nodes[hole].tag.clone())
        } else {
            self.unfile(hole);
            (hole, whole, take(&mut self.nodes[hole].tag))
        };
        let stats = &mut self.stats;
        let serial = State::LIVE_BIT | stats.allocations;
        stats.allocations += 1;
        stats.requested_bytes += request.bytes;
        stats.in_use_bytes += size;
        raise(&mut stats.peak_requested_bytes, stats.requested_bytes);
        raise(&mut stats.peak_in_use_bytes, stats.in_use_bytes);
        raise(&mut stats.largest_block_bytes, size);
        let node = &mut self.nodes[id];
        (node.state, node.size) = (State(serial.get()), request.bytes);
        (Block { address, size, serial, node: id.number(), owner: self.owner }, tag)
    }

    /// Leaves what precedes the aligned start as a hole of its own, and gives the rest.
    #[inline(never)]
    fn split_off_padding(&mut self, hole: Id, request: Request) -> Id {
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

    /// Shortens an unfiled node to `size`. Gives the rest as a new node with the same tag, whose
    /// state the caller sets.
    pub(crate) fn split(&mut self, id: Id, size: u64) -> Id {
        let rest = self.nodes.create();
        let node = &mut self.nodes[id];
        let (address, excess, next) = (node.address + size, node.size - size, node.next);
        let tag = node.tag.clone();
        node.size = size;
        let node = &mut self.nodes[rest];
        (node.address, node.size, node.tag) = (address, excess, tag);
        self.nodes.link(rest, next);
        self.nodes.link(id, rest);
        rest
    }

    /// Cuts a stretch out of an unfiled node. Gives the stretch as a [held](State::HELD) node, and
    /// what is left below and above it. The lowest part keeps the id.
    pub(crate) fn cut(&mut self, id: Id, address: u64, size: u64) -> (Id, [Option<Id>; 2]) {
        let offset = address - self.nodes[id].address;
        let middle = if offset > 0 { self.split(id, offset) } else { id };
        let above = (self.nodes[middle].size > size).then(|| self.split(middle, size));
        self.nodes[middle].state = State::HELD;
        (middle, [(offset > 0).then_some(id), above])
    }

    /// Cuts a stretch out of a hole, and hides it from searches and merges until `restore`.
    pub(crate) fn hold(&mut self, hole: Id, address: u64, size: u64) -> Id {
        let lane = self.unfile(hole);
        let (held, rest) = self.cut(hole, address, size);
        rest.into_iter().flatten().for_each(|hole| self.file(hole, lane));
        held
    }

    /// Makes a held node a hole in its tag's lane, and gives the hole that it becomes part of.
    pub(crate) fn restore(&mut self, id: Id) -> Id {
        let lane = self.lane_of(self.nodes[id].tag.lane());
        if lane != State::IDLE {
            raise(&mut self.lanes.idle_from, self.nodes[id].end());
        }
        self.coalesce(id, lane)
    }

    /// The node that follows a live block in its span, or `NIL`.
    pub(crate) fn node_after(&self, block: Block) -> Id {
        let is_live =
            |&id: &Id| block.owner == self.owner && self.nodes[id].state.0 == block.serial.get();
        self.nodes.lookup(block.node).filter(is_live).map_or(NIL, |id| self.nodes[id].next)
    }

    /// Whether two live blocks are neighbours in one span, in this order.
    pub fn are_neighbours(&self, low: Block, high: Block) -> bool {
        self.node_after(low).number() == high.node
    }

    /// Checks that a block is live, counts it as freed, and gives its node.
    #[inline(always)]
    pub(crate) fn end_life(&mut self, block: Block) -> Result<Id, FreeError> {
        let Some(id) = self.nodes.lookup(block.node).filter(|_| block.owner == self.owner) else {
            return Err(FreeError::Foreign(block.address));
        };
        let Node { size: requested, state, .. } = self.nodes[id];
        if state.0 != block.serial.get() {
            return Err(FreeError::AlreadyFreed(block.address));
        }
        self.stats.frees += 1;
        self.stats.requested_bytes -= requested;
        self.stats.in_use_bytes -= block.size;
        Ok(id)
    }

    /// As [`Allocator::free_tagged`](crate::Allocator::free_tagged).
    #[inline(always)]
    pub fn free(&mut self, block: Block, mut tag: T) -> Result<(), FreeError> {
        let id = self.end_life(block)?;
        let Node { prev, next, .. } = self.nodes[id];
        let Block { address, size, .. } = block;
        let lane = self.lane_of(tag.lane());
        if Self::TAGGED && lane != State::IDLE {
            raise(&mut self.lanes.idle_from, address + size);
        }

        // The usual cases, in which a neighbour in the same lane grows in place or none is free.
        let (below, above) = (self.nodes[prev].state, self.nodes[next].state);
        let other_lane = |state: State| Self::TAGGED && state != lane && state.is_free();
        if other_lane(below) || other_lane(above) || address + size == self.frontier {
            (self.nodes[id].size, self.nodes[id].tag) = (size, tag);
            self.coalesce(id, lane);
        } else if above == lane {
            let (mut start, mut before) = (address, prev);
            if below == lane {
                self.unfile(prev);
                (start, before) = (self.nodes[prev].address, self.nodes[prev].prev);
                tag.join(&take(&mut self.nodes[prev].tag));
                self.nodes.retire(prev);
            }
            self.make_resizable(next, lane);
            let hole = &mut self.nodes[next];
            hole.tag.join(&tag);
            (hole.address, hole.size) = (start, hole.end() - start);
            self.nodes.link(before, next);
            self.nodes.retire(id);
        } else if below == lane {
            self.make_resizable(prev, lane);
            let hole = &mut self.nodes[prev];
            hole.size += size;
            hole.tag.join(&tag);
            self.nodes.link(prev, next);
            self.nodes.retire(id);
        } else {
            (self.nodes[id].size, self.nodes[id].tag) = (size, tag);
            self.file(id, lane);
        }
        Ok(())
    }

    /// Files an unfiled node in a lane, merged with the neighbours that it may merge with.
    #[inline(never)]
    pub(crate) fn coalesce(&mut self, mut id: Id, mut lane: State) -> Id {
        let (prev, next) = (self.nodes[id].prev, self.nodes[id].next);
        if self.merges_with(next, lane) {
            let other = self.unfile(next);
            self.absorb_next(id);
            lane = lane.max(other);
        }
        if self.merges_with(prev, lane) {
            let other = self.unfile(prev);
            self.absorb_next(prev);
            (id, lane) = (prev, lane.max(other));
        }
        self.file(id, lane);
        id
    }

    fn merges_with(&mut self, neighbour: Id, lane: State) -> bool {
        let state = self.nodes[neighbour].state;
        state.is_free() && (state == lane || !self.lanes.keep_apart())
    }

    /// Extends an unfiled node over the next, which is unfiled too.
    pub(crate) fn absorb_next(&mut self, id: Id) {
        let next = self.nodes[id].next;
        let high = &mut self.nodes[next];
        let (size, after, tag) = (high.size, high.next, take(&mut high.tag));
        let low = &mut self.nodes[id];
        low.size += size;
        low.tag.join(&tag);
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

    /// Forgets a span that has one node, held or a gap.
    pub(crate) fn remove_span(&mut self, edge: Id) {
        let body = self.nodes[edge].next;
        self.nodes[body].tag = T::default();
        self.nodes.retire(body);
        self.nodes.retire(edge);
    }

    /// Moves the frontier to the start of a gap. With `NIL`, there is no frontier.
    pub(crate) fn set_frontier(&mut self, gap: Id) {
        let last = if gap == NIL { NIL } else { self.nodes[gap].prev };
        // A gap that starts its range gives no frontier, because a hole that ends at that address
        // belongs to another range.
        let inside = self.nodes[last].state != State::EDGE;
        self.frontier = if inside { self.nodes[gap].address } else { 0 };
        for id in [self.tail, last] {
            if self.nodes[id].state.is_free() {
                let lane = self.unfile(id);
                self.file(id, lane);
            }
        }
    }
}

/// Raises a peak to `value`. It stores only on a change, which is rare, because the lock's next
/// atomic operation waits for all earlier stores.
#[inline(always)]
fn raise(peak: &mut u64, value: u64) {
    if value > *peak {
        *peak = value;
    }
}
