//! Growth and remapping in reserved address ranges.
//!
//! A request that no hole fits gets the [window](crate::gaps) that needs the least mapping. If the limit
//! or the source has no room for that, idle mappings outside the window are unmapped first. Live blocks
//! never move.
//!
//! Invariants between calls:
//! - `mappings` and the gaps tile every range.
//! - The heap's frontier is the start of the gap that ends the newest range, if there is one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::gaps::{Gaps, Window};
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::private::PrivateRange;
use crate::supply::{Holder, Outcome, Terms, counted};
use crate::{MAX_BYTES, Request, Source, Tag, round_down, round_up};

/// A mapping is at most the limit divided by this, or the pool's size divided by this if that is
/// larger.
///
/// Each driver call is slow, which favours large mappings. But drivers unmap only whole mappings,
/// so one live byte pins all of its mapping. That waste matters only near the limit.
const MAPPING_DIVISOR: u64 = 1024;

/// When sizing a mapping, a higher limit, or none, counts as this much.
const LARGE_LIMIT: u64 = 80 << 30;

/// A mapping is also at most the pool's size divided by this, so that trimming a small pool gives
/// most of it back.
const SMALL_POOL_DIVISOR: u64 = 16;

/// A reserved range is this many times the limit. The spare addresses let a request go where no
/// live block is in its way.
const RANGE_FACTOR: u64 = 4;

/// The size of a range without a limit. When one is used up, another is reserved.
const UNLIMITED_RANGE: u64 = 1 << 40;

/// The search for mappings to unmap sorts this many holes at a time, to avoid sorting all the holes
/// of a large pool.
const HOLES_AT_A_TIME: usize = 128;

#[derive(Clone, Copy, Debug)]
struct Reservation {
    address: u64,
    size: u64,
    edge: Id,
    /// Whether it began as a [private range](crate::private).
    was_private: bool,
}

/// A mapping that can be unmapped, because it lies wholly in an idle hole.
struct Victim {
    hole: Id,
    address: u64,
    size: u64,
}

#[derive(Debug)]
pub(crate) struct Pages {
    page: u64,
    ranges: Vec<Reservation>,
    /// Sizes by address.
    mappings: BTreeMap<u64, u64>,
    gaps: Gaps,
}

impl Pages {
    pub(crate) fn new(page: u64) -> Self {
        Self { page, ranges: Vec::new(), mappings: BTreeMap::new(), gaps: Gaps::default() }
    }

    pub(crate) fn page_size(&self) -> u64 {
        self.page
    }

    /// Maps memory for a request, and gives its hole or `NIL`. The hole may include existing ones
    /// that are idle or in `lane`.
    pub(crate) fn grow<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        request: Request,
        lane: State,
    ) -> Outcome<Id, H> {
        if terms.preallocates() && self.mappings.is_empty() && holder.heap().has_room_for(request) {
            self.preallocate(terms, holder)?;
            let hole = holder.heap().find(request, State::IDLE, usize::MAX);
            if hole != NIL {
                return Ok(hole);
            }
        }
        if holder.heap().room() == 0 {
            return Ok(NIL);
        }
        let usable = |state| state == State::IDLE || state == lane;
        match self.find_window(terms, holder, request, usable)? {
            Some(window) => self.map_window(terms, holder, (request, window), usable, false),
            None => Ok(NIL),
        }
    }

    /// As `grow`, for a request that has to start where the node `first` does.
    pub(crate) fn grow_at<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        (request, first): (Request, Id),
        usable: impl Fn(State) -> bool,
    ) -> Outcome<Id, H> {
        let nodes = &holder.heap().nodes;
        let (start, mut id, mut cost) = (nodes[first].address, first, 0);
        let end = start + request.need();
        loop {
            let node = &nodes[id];
            if node.state == State::GAP {
                cost += node.end().min(round_up(end, self.page)) - node.address;
            } else if !usable(node.state) {
                return Ok(NIL);
            }
            if node.end() >= end {
                return self.map_window(
                    terms,
                    holder,
                    (request, Window { cost, start }),
                    usable,
                    false,
                );
            }
            id = node.next;
        }
    }

    /// As `grow`, but it may use holes of any lane, and unmaps idle memory elsewhere to make room.
    pub(crate) fn reclaim<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        request: Request,
    ) -> Outcome<Id, H> {
        let mut hole = NIL;
        if let Some(window) = self.find_window(terms, holder, request, State::is_free)? {
            hole = self.map_window(terms, holder, (request, window), State::is_free, true)?;
        }
        // Before a request fails, every gap is tried.
        if hole == NIL
            && self.gaps.are_many()
            && holder.heap().has_room_for(request)
            && let Some(window) =
                self.gaps.best_window(holder.heap(), (request, self.page), State::is_free, false)
        {
            hole = self.map_window(terms, holder, (request, window), State::is_free, true)?;
        }
        if hole == NIL && terms.refused {
            // The request has failed, so give back the idle memory, including what was just mapped
            // for it. Other users of the device may need it.
            self.trim(holder)?;
        }
        Ok(hole)
    }

    /// A window for the request, in a new range if there is no other.
    fn find_window<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        request: Request,
        usable: impl Fn(State) -> bool,
    ) -> Outcome<Option<Window>, H> {
        if !holder.heap().has_room_for(request) {
            return Ok(None);
        }
        let wanted = (request, self.page);
        let window = self.gaps.best_window(holder.heap(), wanted, &usable, true);
        if window.is_none() && self.reserve(terms, holder, request.padded())? {
            return Ok(self.gaps.best_window(holder.heap(), wanted, &usable, true));
        }
        Ok(window)
    }

    /// Maps a window's gaps, and gives the hole that it becomes, or `NIL`.
    fn map_window<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        (request, Window { cost, start }): (Request, Window),
        usable: impl Fn(State) -> bool,
        may_unmap: bool,
    ) -> Outcome<Id, H> {
        let (heap, end) = (holder.heap(), start + request.need());
        let pages = round_down(start, self.page)..round_up(end, self.page);
        let Some((mut id, _)) =
            self.gaps.first(heap, &pages).filter(|_| may_unmap || cost <= heap.room())
        else {
            return Ok(NIL);
        };
        // The window's holes are held, so that no other thread takes them while the gaps are mapped.
        let mut held = Vec::new();
        while heap.nodes[id].address > start {
            id = heap.nodes[id].prev;
        }
        while id != NIL && heap.nodes[id].address < end {
            if heap.nodes[id].state.is_free() {
                let from = heap.nodes[id].address.max(start);
                id = heap.hold(id, from, heap.nodes[id].end().min(end) - from);
                held.push(id);
            }
            id = heap.nodes[id].next;
        }
        let filled = self.map_gaps(terms, holder, (&pages, cost), may_unmap, &mut held);
        let heap = holder.heap();
        let first = held.iter().copied().min_by_key(|&id| heap.nodes[id].address);
        let (Ok(true), Some(first)) = (&filled, first) else {
            held.into_iter().for_each(|id| _ = heap.restore(id));
            return filled.map(|_| NIL);
        };
        (1..held.len()).for_each(|_| heap.absorb_next(first));
        let hole = heap.restore(first);
        Ok(heap.merge_run(hole, usable))
    }

    /// Maps the `cost` bytes of gaps among `pages`, and adds them to `held`. Says whether it mapped all.
    fn map_gaps<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        (pages, mut cost): (&Range<u64>, u64),
        may_unmap: bool,
        held: &mut Vec<Id>,
    ) -> Outcome<bool, H> {
        let deficit = cost.saturating_sub(holder.heap().room());
        let victims = self.victims(holder.heap(), pages, deficit);
        if victims.iter().map(|victim| victim.size).sum::<u64>() < deficit {
            return Ok(false);
        }
        self.unmap_all(holder, victims)?;
        let pool = holder.heap().stats.reserved_bytes + cost;
        let scale = holder
            .heap()
            .ceiling
            .min(LARGE_LIMIT)
            .min(pool * (MAPPING_DIVISOR / SMALL_POOL_DIVISOR));
        let most = self.mapping_size(scale.max(pool));
        while let Some((gap, stretch)) = self.gaps.first(holder.heap(), pages) {
            let size = most.min(stretch.end - stretch.start);
            if let Some(mapped) = self.map(terms, holder, gap, stretch.start, size)? {
                held.push(mapped);
                cost -= size;
                continue;
            }
            let victims = self.victims(holder.heap(), pages, if may_unmap { cost } else { 0 });
            if victims.is_empty() {
                return Ok(false);
            }
            self.unmap_all(holder, victims)?;
        }
        Ok(true)
    }

    /// Maps the whole limit, or as much as the source gives.
    fn preallocate<H: Holder>(&mut self, terms: &mut Terms, holder: &mut H) -> Outcome<(), H> {
        if self.ranges.is_empty() && !self.reserve(terms, holder, self.page)? {
            return Ok(());
        }
        let mut most = self.mapping_size(holder.heap().ceiling);
        while let Some((gap, stretch)) = self.gaps.first(holder.heap(), &(0..u64::MAX)) {
            let size = most.min(stretch.end - stretch.start).min(holder.heap().room());
            if size == 0 {
                break;
            }
            match self.map(terms, holder, gap, stretch.start, size)? {
                Some(mapped) => _ = holder.heap().restore(mapped),
                None => most = round_down(size / 2, self.page),
            }
        }
        Ok(())
    }

    /// The most to map in one call, for a limit or a pool of `bytes`.
    pub(crate) fn mapping_size(&self, bytes: u64) -> u64 {
        round_down(bytes / MAPPING_DIVISOR, self.page).max(self.page)
    }

    /// Reserves another range of at least `least` bytes, if the source has one.
    fn reserve<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        least: u64,
    ) -> Outcome<bool, H> {
        let (least, ceiling) = (round_up(least, self.page), holder.heap().ceiling);
        if least > 2 * MAX_BYTES {
            return Ok(false);
        }
        let usual = if ceiling < MAX_BYTES { ceiling * RANGE_FACTOR } else { UNLIMITED_RANGE };
        let mut size = round_up(usual, self.page).max(least);
        let address = loop {
            match terms.ask(holder, |source| source.reserve(size))? {
                Some(address) => break address,
                None if size == least => return Ok(false),
                None => size = round_down(size / 2, self.page).max(least),
            }
        };
        let heap = holder.heap();
        let (edge, gap) = heap.add_span(address, size);
        self.ranges.push(Reservation { address, size, edge, was_private: false });
        self.gaps.add(heap, gap);
        self.update_frontier(heap);
        Ok(true)
    }

    /// Chooses idle mappings outside `keep` to unmap, until they add up to `bytes` or there are no
    /// more.
    ///
    /// Within each batch of holes, the highest addresses come first, because they are the least
    /// used. `unmap_all` relies on that order within a hole: cutting a mapping out leaves the
    /// hole's id with the part below it.
    fn victims<T: Tag>(&self, heap: &Heap<T>, keep: &Range<u64>, mut bytes: u64) -> Vec<Victim> {
        let (mut large, mut victims) = (heap.large_idle_holes(self.page).peekable(), Vec::new());
        while bytes > 0 && large.peek().is_some() {
            let mut holes = Vec::from_iter(large.by_ref().take(HOLES_AT_A_TIME));
            holes.sort_unstable_by_key(|&id| Reverse(heap.nodes[id].address));
            for hole in holes {
                let node = &heap.nodes[hole];
                for (&address, &size) in self.mappings.range(node.address..node.end()).rev() {
                    if bytes == 0 {
                        return victims;
                    }
                    let end = address + size;
                    if end <= node.end() && (address >= keep.end || end <= keep.start) {
                        victims.push(Victim { hole, address, size });
                        bytes = bytes.saturating_sub(size);
                    }
                }
            }
        }
        victims
    }

    /// Maps part of a gap, and gives it as a held node.
    fn map<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        gap: Id,
        address: u64,
        size: u64,
    ) -> Outcome<Option<Id>, H> {
        if terms.ask(holder, |source| source.map(address, size))?.is_none() {
            return Ok(None);
        }
        let heap = holder.heap();
        self.mappings.insert(address, size);
        heap.acquired(size);
        self.gaps.remove(heap, gap);
        let (mapped, rest) = heap.cut(gap, address, size);
        rest.into_iter().flatten().for_each(|gap| self.gaps.add(heap, gap));
        self.update_frontier(heap);
        Ok(Some(mapped))
    }

    fn unmap_all<H: Holder>(&mut self, holder: &mut H, victims: Vec<Victim>) -> Outcome<(), H> {
        let hold = |victim: &Victim| holder.heap().hold(victim.hole, victim.address, victim.size);
        let (held, mut outcome) = (Vec::from_iter(victims.iter().map(hold)), Ok(()));
        for (id, Victim { address, size, .. }) in held.into_iter().zip(victims) {
            outcome = outcome.and_then(|()| counted(holder, |source| source.unmap(address, size)));
            let heap = holder.heap();
            if outcome.is_err() {
                heap.restore(id);
                continue;
            }
            self.mappings.remove(&address);
            heap.released(size);
            self.gaps.add(heap, id);
            self.update_frontier(heap);
        }
        outcome
    }

    fn update_frontier<T: Tag>(&self, heap: &mut Heap<T>) {
        let newest = self.ranges.last().map(|range| range.address..range.address + range.size);
        let gap = newest.and_then(|range| self.gaps.last(range));
        heap.set_frontier(gap.filter(|&gap| heap.nodes[gap].next == NIL).unwrap_or(NIL));
    }

    /// Unmaps every idle mapping, and gives back the ranges that are then empty.
    pub(crate) fn trim<H: Holder>(&mut self, holder: &mut H) -> Outcome<(), H> {
        let victims = self.victims(holder.heap(), &(0..0), u64::MAX);
        self.unmap_all(holder, victims)?;
        self.unreserve_empty(holder, |_| true)
    }

    /// As `trim`, for the ranges that began as private ones.
    pub(crate) fn trim_returned<H: Holder>(&mut self, holder: &mut H) -> Outcome<(), H> {
        let returned = self.ranges.iter().filter(|range| range.was_private);
        let ends =
            BTreeMap::from_iter(returned.map(|range| (range.address, range.address + range.size)));
        let is_returned = |at| ends.range(..=at).next_back().is_some_and(|(_, &end)| at < end);
        let mut victims =
            self.victims(holder.heap(), &(0..0), if ends.is_empty() { 0 } else { u64::MAX });
        victims.retain(|victim| is_returned(victim.address));
        self.unmap_all(holder, victims)?;
        self.unreserve_empty(holder, |range| range.was_private)
    }

    /// Unmaps at least `bytes` of idle memory, and says whether there was that much. If not, it
    /// unmaps nothing.
    pub(crate) fn unmap_idle<H: Holder>(&mut self, holder: &mut H, bytes: u64) -> Outcome<bool, H> {
        let victims = self.victims(holder.heap(), &(0..0), bytes);
        if victims.iter().map(|victim| victim.size).sum::<u64>() < bytes {
            return Ok(false);
        }
        self.unmap_all(holder, victims).map(|()| true)
    }

    /// Makes a private range an ordinary one, whose memory is a hole with that tag.
    pub(crate) fn adopt<T: Tag>(&mut self, heap: &mut Heap<T>, range: PrivateRange, tag: T) {
        let (mapped, PrivateRange { address, size, mappings }) = (range.mapped_bytes(), range);
        let (edge, body) = heap.add_span(address, size);
        // The newest range, which has the frontier, stays the last.
        self.ranges.insert(0, Reservation { address, size, edge, was_private: true });
        self.mappings.extend(mappings);
        if mapped == 0 {
            self.gaps.add(heap, body);
        } else {
            let (hole, [_, above]) = heap.cut(body, address, mapped);
            above.into_iter().for_each(|gap| self.gaps.add(heap, gap));
            heap.nodes[hole].tag = tag;
            heap.restore(hole);
        }
        self.update_frontier(heap);
    }

    /// Gives back the `chosen` ranges that have no mapping.
    fn unreserve_empty<H: Holder>(
        &mut self,
        holder: &mut H,
        chosen: impl Fn(&Reservation) -> bool,
    ) -> Outcome<(), H> {
        for index in (0..self.ranges.len()).rev() {
            let Reservation { address, size, edge, .. } = self.ranges[index];
            if chosen(&self.ranges[index])
                && self.mappings.range(address..address + size).next().is_none()
            {
                counted(holder, |source| source.unreserve(address, size))?;
                let heap = holder.heap();
                self.gaps.remove(heap, heap.nodes[edge].next);
                heap.remove_span(edge);
                self.ranges.remove(index);
                self.update_frontier(heap);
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
