//! Growth and remapping in reserved address ranges.
//!
//! Addresses without memory are *gaps*. A request that no hole fits gets the *window* of holes and
//! gaps that needs the least mapping. If the limit or the source has no room for that, idle mappings
//! outside the window are unmapped first. Live blocks never move.
//!
//! Invariants between calls:
//! - `mappings` and the gaps tile every range, and no two gaps are neighbours.
//! - The heap's frontier is the start of the gap that ends the newest range, if there is one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::allocator::Pool;
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::{MAX_BYTES, Request, Source, Tag, round_down, round_up};

/// A mapping is at most this part of the pool. Drivers charge by the call, which favours large
/// mappings, but unmap only whole ones, so one live byte pins all of its mapping.
const MAPPING_DIVISOR: u64 = 1024;

/// A range is this many times the limit: the slack lets a request go where nothing is in its way.
const RANGE_FACTOR: u64 = 4;

/// The size of a range without a limit. When one is used up, another is reserved.
const UNLIMITED_RANGE: u64 = 1 << 40;

struct Reservation {
    address: u64,
    size: u64,
    edge: Id,
}

/// Where a request could go, in order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Window {
    /// The bytes to map.
    cost: u64,
    start: u64,
}

pub(crate) struct Pages {
    page: u64,
    ranges: Vec<Reservation>,
    /// Sizes by address.
    mappings: BTreeMap<u64, u64>,
    /// Nodes by address.
    gaps: BTreeMap<u64, Id>,
}

impl Pages {
    pub(crate) fn new(page: u64) -> Self {
        Self { page, ranges: Vec::new(), mappings: BTreeMap::new(), gaps: BTreeMap::new() }
    }

    pub(crate) fn page_size(&self) -> u64 {
        self.page
    }

    /// Maps what the request needs beside holes that are idle or in `lane`. Gives its hole, or `NIL`.
    pub(crate) fn grow<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        request: Request,
        lane: State,
    ) -> Result<Id, S::Error> {
        if pool.preallocates() && self.mappings.is_empty() && request.need() <= pool.ceiling {
            self.preallocate(pool)?;
            let hole = pool.heap.find(request, State::IDLE, usize::MAX);
            if hole != NIL {
                return Ok(hole);
            }
        }
        if pool.room() == 0 {
            return Ok(NIL);
        }
        self.place(pool, request, |state| state == State::IDLE || state == lane, false)
    }

    /// The same beside any holes, and unmapping idle memory elsewhere to make room.
    pub(crate) fn reclaim<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        request: Request,
    ) -> Result<Id, S::Error> {
        let hole = self.place(pool, request, State::is_free, true)?;
        if hole == NIL && pool.refused {
            // What was mapped for a request that failed would only starve the device's other users.
            self.trim(pool)?;
        }
        Ok(hole)
    }

    fn place<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        request: Request,
        usable: impl Fn(State) -> bool + Copy,
        may_unmap: bool,
    ) -> Result<Id, S::Error> {
        if pool.heap.stats.in_use_bytes + request.need() > pool.ceiling {
            return Ok(NIL);
        }
        let mut window = self.best_window(&pool.heap, request, usable);
        if window.is_none() && self.reserve(pool, request.padded())? {
            window = self.best_window(&pool.heap, request, usable);
        }
        let Some(Window { mut cost, start }) = window else { return Ok(NIL) };
        let pages = round_down(start, self.page)..round_up(start + request.need(), self.page);
        if cost > pool.room() {
            if !may_unmap {
                return Ok(NIL);
            }
            let deficit = cost - pool.room();
            let victims = self.victims(&pool.heap, &pages, deficit);
            if victims.iter().map(|victim| victim.size).sum::<u64>() < deficit {
                return Ok(NIL);
            }
            self.unmap_all(pool, victims)?;
        }
        let most = self.mapping_size(pool.heap.stats.reserved_bytes + cost);
        let mut hole = NIL;
        while let Some(gap) = self.first_gap(&pool.heap, &pages) {
            let size = most.min(gap.end - gap.start);
            if let Some(mapped) = self.map(pool, gap.start, size)? {
                (hole, cost) = (mapped, cost - size);
                continue;
            }
            if !may_unmap {
                return Ok(NIL);
            }
            let victims = self.victims(&pool.heap, &pages, cost);
            if victims.is_empty() {
                return Ok(NIL);
            }
            self.unmap_all(pool, victims)?;
        }
        Ok(pool.heap.fuse(hole, usable))
    }

    /// Maps the whole limit, or as much as the source gives.
    fn preallocate<S: Source, T: Tag>(&mut self, pool: &mut Pool<S, T>) -> Result<(), S::Error> {
        if self.ranges.is_empty() && !self.reserve(pool, self.page)? {
            return Ok(());
        }
        let mut most = self.mapping_size(pool.ceiling);
        while let Some(gap) = self.first_gap(&pool.heap, &(0..u64::MAX)) {
            let size = most.min(gap.end - gap.start).min(pool.room());
            if size == 0 {
                break;
            }
            if self.map(pool, gap.start, size)?.is_none() {
                most = round_down(size / 2, self.page);
            }
        }
        Ok(())
    }

    /// The most to map in one call, for a pool of `bytes`.
    fn mapping_size(&self, bytes: u64) -> u64 {
        round_down(bytes / MAPPING_DIVISOR, self.page).max(self.page)
    }

    /// Reserves another range of at least `least` bytes, if the source has one.
    fn reserve<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        least: u64,
    ) -> Result<bool, S::Error> {
        let least = round_up(least, self.page);
        if least > 2 * MAX_BYTES {
            return Ok(false);
        }
        let usual =
            if pool.ceiling < MAX_BYTES { pool.ceiling * RANGE_FACTOR } else { UNLIMITED_RANGE };
        let mut size = round_up(usual, self.page).max(least);
        let address = loop {
            match pool.ask(|source| source.reserve(size))? {
                Some(address) => break address,
                None if size == least => return Ok(false),
                None => size = round_down(size / 2, self.page).max(least),
            }
        };
        let (edge, gap) = pool.heap.add_span(address, size);
        self.ranges.push(Reservation { address, size, edge });
        self.add_gap(&mut pool.heap, gap);
        self.update_frontier(&mut pool.heap);
        Ok(true)
    }

    /// The cheapest window that includes a gap. It starts or ends with a hole or a gap.
    fn best_window<T: Tag>(
        &self,
        heap: &Heap<T>,
        request: Request,
        usable: impl Fn(State) -> bool,
    ) -> Option<Window> {
        let nodes = &heap.nodes;
        let open = |id: Id| nodes[id].state == State::GAP || usable(nodes[id].state);
        let mut best: Option<Window> = None;
        // A run of open nodes, each with the unmapped bytes before it in the run.
        let mut run: Vec<(Id, u64)> = Vec::new();
        let mut end = 0;
        for (&address, &gap) in &self.gaps {
            if address < end {
                continue;
            }
            let mut id = gap;
            while open(nodes[id].prev) {
                id = nodes[id].prev;
            }
            let begin = nodes[id].address;
            let mut unmapped = 0;
            run.clear();
            while open(id) {
                run.push((id, unmapped));
                unmapped += if nodes[id].state == State::GAP { nodes[id].size } else { 0 };
                (end, id) = (nodes[id].end(), nodes[id].next);
            }
            if !request.fits(begin, end - begin) {
                continue;
            }
            let unmapped_below = |address: u64| {
                let index = run.partition_point(|&(id, _)| nodes[id].address <= address);
                index.checked_sub(1).map_or(0, |index| {
                    let (node, before) = (&nodes[run[index].0], run[index].1);
                    let inside = address.min(node.end()) - node.address;
                    before + if node.state == State::GAP { inside } else { 0 }
                })
            };
            let starts = run.iter().flat_map(|&(id, _)| {
                let flush_with_end = nodes[id].end().saturating_sub(request.need());
                [request.start_from(nodes[id].address), round_down(flush_with_end, request.align)]
            });
            let windows = starts.filter(|start| (begin..=end - request.need()).contains(start));
            let windows = windows.map(|start| {
                let high = unmapped_below(round_up(start + request.need(), self.page));
                Window { cost: high - unmapped_below(round_down(start, self.page)), start }
            });
            best = windows.filter(|window| window.cost > 0).chain(best).min();
        }
        best
    }

    /// The first stretch of `within` that is a gap.
    fn first_gap<T: Tag>(&self, heap: &Heap<T>, within: &Range<u64>) -> Option<Range<u64>> {
        let before = self.gaps.range(..within.start).next_back();
        let gaps = before.into_iter().chain(self.gaps.range(within.clone()));
        gaps.map(|(&start, &id)| start.max(within.start)..heap.nodes[id].end().min(within.end))
            .find(|stretch| !stretch.is_empty())
    }

    /// Idle mappings outside `keep`, until they add up to `bytes` or there are no more. They descend:
    /// high addresses are the least used, and unmapping one leaves the next in the same node.
    fn victims<T: Tag>(&self, heap: &Heap<T>, keep: &Range<u64>, mut bytes: u64) -> Vec<Victim> {
        let holes = heap.holes(State::IDLE).filter(|&id| heap.nodes[id].size >= self.page);
        let mut holes: Vec<Id> = holes.collect();
        holes.sort_unstable_by_key(|&id| Reverse(heap.nodes[id].address));
        let mappings = holes.into_iter().flat_map(|hole| {
            let node = &heap.nodes[hole];
            let inside = self.mappings.range(node.address..node.end()).rev();
            inside
                .map(move |(&address, &size)| Victim { hole, address, size })
                .filter(move |victim| victim.address + victim.size <= node.end())
        });
        mappings
            .filter(|victim| {
                victim.address >= keep.end || victim.address + victim.size <= keep.start
            })
            .take_while(|victim| {
                let wanted = bytes > 0;
                bytes = bytes.saturating_sub(victim.size);
                wanted
            })
            .collect()
    }

    /// Maps part of a gap, and gives the hole that it becomes part of.
    fn map<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        address: u64,
        size: u64,
    ) -> Result<Option<Id>, S::Error> {
        if pool.ask(|source| source.map(address, size))?.is_none() {
            return Ok(None);
        }
        let heap = &mut pool.heap;
        self.mappings.insert(address, size);
        heap.acquired(size);
        let (&start, &gap) = self.gaps.range(..=address).next_back().expect("a gap was mapped");
        self.gaps.remove(&start);
        let (mapped, rest) = cut(heap, gap, address, size);
        heap.nodes[mapped].state = State::EDGE;
        for gap in rest.into_iter().flatten() {
            self.add_gap(heap, gap);
        }
        let hole = heap.coalesce(mapped, State::IDLE);
        self.update_frontier(heap);
        Ok(Some(hole))
    }

    fn unmap_all<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        victims: Vec<Victim>,
    ) -> Result<(), S::Error> {
        for Victim { hole, address, size } in victims {
            pool.call().unmap(address, size)?;
            let heap = &mut pool.heap;
            self.mappings.remove(&address);
            heap.released(size);
            heap.unfile(hole);
            let (gap, rest) = cut(heap, hole, address, size);
            for hole in rest.into_iter().flatten() {
                heap.file(hole, State::IDLE);
            }
            self.add_gap(heap, gap);
            self.update_frontier(heap);
        }
        Ok(())
    }

    /// Makes an unfiled node a gap, merged with those beside it.
    fn add_gap<T: Tag>(&mut self, heap: &mut Heap<T>, mut id: Id) {
        let (prev, next) = (heap.nodes[id].prev, heap.nodes[id].next);
        if heap.nodes[next].state == State::GAP {
            self.gaps.remove(&heap.nodes[next].address);
            heap.absorb_next(id);
        }
        if heap.nodes[prev].state == State::GAP {
            heap.absorb_next(prev);
            id = prev;
        }
        (heap.nodes[id].state, heap.nodes[id].tag) = (State::GAP, T::default());
        self.gaps.insert(heap.nodes[id].address, id);
    }

    fn update_frontier<T: Tag>(&self, heap: &mut Heap<T>) {
        let gap = self.ranges.last().and_then(|range| {
            let (_, &gap) =
                self.gaps.range(range.address..range.address + range.size).next_back()?;
            (heap.nodes[gap].next == NIL).then_some(gap)
        });
        heap.set_frontier(gap.unwrap_or(NIL));
    }

    /// Unmaps every idle mapping, and gives back the ranges that are then empty.
    pub(crate) fn trim<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
    ) -> Result<(), S::Error> {
        self.unmap_all(pool, self.victims(&pool.heap, &(0..0), u64::MAX))?;
        for index in (0..self.ranges.len()).rev() {
            let Reservation { address, size, edge } = self.ranges[index];
            if self.mappings.range(address..address + size).next().is_none() {
                pool.call().unreserve(address, size)?;
                pool.heap.remove_span(edge);
                self.gaps.remove(&address);
                self.ranges.remove(index);
                self.update_frontier(&mut pool.heap);
            }
        }
        Ok(())
    }

    /// Releases everything, for an allocator that is being dropped.
    pub(crate) fn abandon(&self, source: &mut impl Source) {
        for &Reservation { address, size, .. } in &self.ranges {
            let mappings = self.mappings.range(address..address + size);
            let failures = mappings.filter(|&(&at, &size)| source.unmap(at, size).is_err()).count();
            if failures == 0 {
                let _ = source.unreserve(address, size);
            }
        }
    }
}

/// A mapping that lies wholly in an idle hole.
struct Victim {
    hole: Id,
    address: u64,
    size: u64,
}

/// Cuts a stretch out of an unfiled node. Gives the stretch, and what is left below and above it; the
/// lowest part keeps the node.
fn cut<T: Tag>(heap: &mut Heap<T>, id: Id, address: u64, size: u64) -> (Id, [Option<Id>; 2]) {
    let offset = address - heap.nodes[id].address;
    let middle = if offset > 0 { heap.split(id, offset) } else { id };
    let above = (heap.nodes[middle].size > size).then(|| heap.split(middle, size));
    (middle, [(offset > 0).then_some(id), above])
}
