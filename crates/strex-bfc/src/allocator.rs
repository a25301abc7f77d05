//! The allocator's public face: the rungs of the ladder, and the whole ladder for untagged use.

use std::fmt;

use crate::error::Report;
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::pages::Pages;
use crate::regions::Regions;
use crate::source::granted;
use crate::{
    Block, Cause, Error, FreeError, GRANULE, Hole, Lane, MAX_BYTES, MemoryKind, Options,
    OutOfMemory, Policy, Request, Source, SourceError, Stats, Tag, round_down,
};

/// How many badly aligned holes the tight policy looks at before it goes on to ones that must fit.
const ALIGNMENT_PROBES: usize = 32;

/// A best-fit allocator over a [`Source`], for one thread at a time.
///
/// Without a tag, use [`allocate`](Self::allocate) and [`free`](Self::free). With one, the caller
/// alone can poll or wait for the work behind a tag, so it climbs the ladder itself, and stops at the
/// first rung that gives a block:
///
/// 1. [`take`](Self::take) a block that needs no wait;
/// 2. poll, [`settle_if_due`](Self::settle_if_due), and `take` again;
/// 3. [`grow`](Self::grow);
/// 4. [`take_any`](Self::take_any), and order the new work behind the block's tag;
/// 5. wait for [`pending`](Self::pending), [`settle`](Self::settle), and `take_any` again;
/// 6. [`reclaim`](Self::reclaim);
/// 7. report [`out_of_memory`](Self::out_of_memory).
///
/// With one stream, that places every block where an untagged allocator does, whatever has completed.
///
/// Dropping the allocator gives **all** its memory back, live and pending blocks included, and ignores
/// the source's errors. To see them, free every block and [`trim`](Self::trim) first.
pub struct Allocator<S: Source, T: Tag = ()> {
    pool: Pool<S, T>,
    /// How it grows. This changes from pages to regions if the source stops mapping.
    memory: MemoryKind,
    regions: Regions,
    /// Present if it started with pages.
    pages: Option<Pages>,
    probes: usize,
}

/// What both kinds of memory work on.
pub(crate) struct Pool<S, T> {
    pub(crate) heap: Heap<T>,
    source: S,
    pub(crate) options: Options,
    /// The limit, in whole granules or pages, and at most `MAX_BYTES`.
    pub(crate) ceiling: u64,
    /// Whether the last request to the source was refused.
    pub(crate) refused: bool,
}

impl<S: Source, T: Tag> Pool<S, T> {
    /// How much more the limit allows.
    pub(crate) fn room(&self) -> u64 {
        self.ceiling - self.heap.stats.reserved_bytes
    }

    pub(crate) fn preallocates(&self) -> bool {
        !self.options.growth && self.options.limit <= MAX_BYTES
    }

    /// The source, for one call.
    pub(crate) fn call(&mut self) -> &mut S {
        self.heap.stats.source_calls += 1;
        &mut self.source
    }

    /// Makes one call that the source may refuse.
    pub(crate) fn ask<V>(
        &mut self,
        call: impl FnOnce(&mut S) -> Result<V, SourceError<S::Error>>,
    ) -> Result<Option<V>, S::Error> {
        let answer = granted(call(self.call()))?;
        self.refused = answer.is_none();
        Ok(answer)
    }
}

/// What came of [`Allocator::grow`].
#[derive(Debug)]
#[must_use]
pub enum Growth<T> {
    /// A block that needs no wait, with the tag that it inherits.
    Block(Block, T),
    /// Growth starts by giving back free regions, and the requester's own work still uses some. Wait
    /// for this tag, [`settle`](Allocator::settle), and start again from [`take`](Allocator::take).
    Wait(T),
    /// The limit or the source allows no more.
    Full,
}

impl<S: Source> Allocator<S> {
    /// An allocator without tags. It does not call the source before the first allocation.
    pub fn new(source: S, options: Options) -> Self {
        Self::tagged(source, options)
    }

    /// Allocates at least one byte, aligned to [`GRANULE`].
    #[inline]
    pub fn allocate(&mut self, bytes: u64) -> Result<Block, Error<S::Error>> {
        self.allocate_aligned(bytes, GRANULE)
    }

    /// Allocates at a multiple of `align`, a power of two.
    #[inline(always)]
    pub fn allocate_aligned(&mut self, bytes: u64, align: u64) -> Result<Block, Error<S::Error>> {
        let request = Request::aligned(bytes, align)?;
        let mut hole = self.find(request);
        if hole == NIL {
            hole = self.make_room(bytes, align)?;
        }
        Ok(self.cut(hole, request))
    }

    #[inline(always)]
    pub(crate) fn find(&self, request: Request) -> Id {
        self.pool.heap.find(request, State::IDLE, self.probes)
    }

    #[inline(always)]
    pub(crate) fn cut(&mut self, hole: Id, request: Request) -> Block {
        self.pool.heap.carve(hole, request).0
    }

    /// The ladder after a miss. It takes numbers and gives a hole, so that the request and the block
    /// stay in registers on its callers' fast paths.
    #[cold]
    pub(crate) fn make_room(&mut self, bytes: u64, align: u64) -> Result<Id, Error<S::Error>> {
        let request = Request::aligned(bytes, align)?;
        let mut hole = self.grow_hole(request, State::IDLE).map_err(Error::Source)?;
        if hole == NIL {
            hole = self.any_hole(request);
        }
        if hole == NIL {
            hole = self.reclaim_hole(request).map_err(Error::Source)?;
        }
        if hole == NIL { Err(self.out_of_memory(request).into()) } else { Ok(hole) }
    }

    /// Frees a block. It never calls the source.
    #[inline]
    pub fn free(&mut self, block: Block) -> Result<(), FreeError> {
        self.free_tagged(block, ())
    }
}

impl<S: Source, T: Tag> Allocator<S, T> {
    /// An allocator whose free memory carries tags.
    pub fn tagged(source: S, options: Options) -> Self {
        let tight = options.policy == Policy::Tight;
        let page_size = source.page_size().filter(|&page| {
            let usable = page.is_power_of_two() && (GRANULE..=MAX_BYTES).contains(&page);
            usable
                && options.memory.map_or(tight && options.limit >= page, |m| m == MemoryKind::Pages)
        });
        let waste_cap = match options.fragmentation_fraction {
            _ if tight => GRANULE,
            fraction if fraction > 0.0 => ((fraction * options.limit as f64) as u64).max(1),
            _ => 128 << 20,
        };
        let ceiling = round_down(options.limit.min(MAX_BYTES), page_size.unwrap_or(GRANULE));
        let pool = Pool { heap: Heap::new(waste_cap), source, options, ceiling, refused: false };
        Self {
            memory: page_size.map_or(MemoryKind::Regions, |_| MemoryKind::Pages),
            regions: Regions::new(&pool),
            pages: page_size.map(Pages::new),
            probes: if tight { ALIGNMENT_PROBES } else { usize::MAX },
            pool,
        }
    }

    /// Takes the best fit among the holes that are idle or in this stream's lane, with the tag that it
    /// inherits. Any other `lane` gets idle holes only. Logarithmic at worst; never calls the source.
    #[inline(always)]
    pub fn take(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        let heap = &mut self.pool.heap;
        let lane = heap.ready_lane(lane);
        let hole = heap.find(request, lane, self.probes);
        if hole == NIL { None } else { Some(heap.carve(hole, request)) }
    }

    /// Frees a block on which the work in `tag` may be unfinished. It never calls the source.
    #[inline(always)]
    pub fn free_tagged(&mut self, block: Block, tag: T) -> Result<(), FreeError> {
        self.pool.heap.free(block, tag)
    }

    /// Lets `prune` remove finished work from the tag of every hole that is not idle, then files and
    /// merges the holes by their new lanes.
    pub fn settle(&mut self, prune: impl FnMut(&mut T)) {
        self.pool.heap.settle(prune);
    }

    /// [`settle`](Self::settle) in amortised constant time, for use on every miss: after a sweep that
    /// left many holes pending, it skips a call or an allocation for every 64. Says whether it swept.
    pub fn settle_if_due(&mut self, prune: impl FnMut(&mut T)) -> bool {
        let due = self.pool.heap.settling_is_due();
        if due {
            self.settle(prune);
        }
        due
    }

    /// After a miss, makes room for a block that needs no wait: by merging the lane's holes with
    /// their idle neighbours, or else with more memory from the source.
    pub fn grow(&mut self, request: Request, lane: Lane) -> Result<Growth<T>, S::Error> {
        let ready = self.pool.heap.ready_lane(lane);
        if self.pool.heap.fuse_ready(ready)
            && let Some((block, tag)) = self.take(request, lane)
        {
            return Ok(Growth::Block(block, tag));
        }
        if self.memory == MemoryKind::Regions
            && let Some(tag) = self.regions.in_the_way(&self.pool, request, ready)
        {
            return Ok(Growth::Wait(tag));
        }
        let hole = self.grow_hole(request, ready)?;
        Ok(self.carve(hole, request).map_or(Growth::Full, |(block, tag)| Growth::Block(block, tag)))
    }

    fn grow_hole(&mut self, request: Request, ready: State) -> Result<Id, S::Error> {
        self.pool.refused = false;
        match &mut self.pages {
            Some(pages) if self.memory == MemoryKind::Pages => {
                pages.grow(&mut self.pool, request, ready)
            }
            _ => self.regions.grow(&mut self.pool, request),
        }
    }

    /// Takes the best fit whatever its tag, merging holes of different lanes if no single one fits.
    pub fn take_any(&mut self, request: Request) -> Option<(Block, T)> {
        let hole = self.any_hole(request);
        self.carve(hole, request)
    }

    fn any_hole(&mut self, request: Request) -> Id {
        let heap = &mut self.pool.heap;
        let hole = heap.search(request, heap.all_lanes(), self.probes);
        if hole == NIL && (heap.fuse_all() || request.align > GRANULE) {
            return heap.search(request, heap.all_lanes(), usize::MAX);
        }
        hole
    }

    /// The join of the tags of all holes that are not idle, if there are any.
    pub fn pending(&self) -> Option<T> {
        let heap = &self.pool.heap;
        let mut tags = heap.pending().map(|id| &heap.nodes[id].tag);
        let mut joined = tags.next()?.clone();
        tags.for_each(|tag| joined.join(tag));
        Some(joined)
    }

    /// Gives idle regions or pages back to the source and grows again, if garbage collection is on. If
    /// the source [has stopped mapping](Source::page_size), this is where regions take over.
    /// Like that of [`take_any`](Self::take_any), the block's tag may be in any lane.
    pub fn reclaim(&mut self, request: Request) -> Result<Option<(Block, T)>, S::Error> {
        let hole = self.reclaim_hole(request)?;
        Ok(self.carve(hole, request))
    }

    fn reclaim_hole(&mut self, request: Request) -> Result<Id, S::Error> {
        let pool = &mut self.pool;
        let mut hole = match &mut self.pages {
            _ if !pool.options.garbage_collection => NIL,
            None => self.regions.reclaim(pool, request)?,
            Some(pages) if self.memory == MemoryKind::Pages => pages.reclaim(pool, request)?,
            Some(pages) => {
                pages.trim(pool)?;
                self.regions.trim(pool)?;
                self.regions.grow(pool, request)?
            }
        };
        let wanted_pages = hole == NIL && pool.refused && self.memory == MemoryKind::Pages;
        if wanted_pages && pool.source.page_size().is_none() {
            hole = self.regions.grow(pool, request)?;
            if hole != NIL {
                self.memory = MemoryKind::Regions;
            }
        }
        Ok(hole)
    }

    fn carve(&mut self, hole: Id, request: Request) -> Option<(Block, T)> {
        (hole != NIL).then(|| self.pool.heap.carve(hole, request))
    }

    /// The report on a request for which every rung has just failed.
    pub fn out_of_memory(&self, request: Request) -> OutOfMemory {
        let stats = self.stats();
        let cause = if stats.in_use_bytes + request.need() > self.pool.ceiling {
            Cause::Exhausted
        } else if self.pool.refused && stats.free_bytes() < request.need() {
            Cause::Refused
        } else {
            Cause::Fragmented
        };
        let pages = self.pages.as_ref().filter(|_| self.memory == MemoryKind::Pages);
        OutOfMemory(Box::new(Report {
            cause,
            requested: request.bytes,
            stats,
            page_size: pages.map(Pages::page_size),
            garbage_collection: self.pool.options.garbage_collection,
            refusal: (cause == Cause::Refused).then(|| self.pool.source.refusal()).flatten(),
        }))
    }

    /// Gives back every region or mapping that is wholly free and idle, and says how many bytes that
    /// was. It stops at the source's first error, and still holds what it did not give back.
    pub fn trim(&mut self) -> Result<u64, S::Error> {
        let before = self.pool.heap.stats.reserved_bytes;
        if let Some(pages) = &mut self.pages {
            pages.trim(&mut self.pool)?;
        }
        self.regions.trim(&mut self.pool)?;
        Ok(before - self.pool.heap.stats.reserved_bytes)
    }

    /// The present figures. While any hole is not idle, it takes time in proportion to the holes.
    pub fn stats(&self) -> Stats {
        let heap = &self.pool.heap;
        let largest = heap.all_lanes().map(|lane| heap.bins(lane).largest(&heap.nodes)).max();
        Stats {
            limit_bytes: Some(self.pool.options.limit).filter(|&limit| limit != u64::MAX),
            pending_bytes: heap.pending().map(|id| heap.nodes[id].size).sum(),
            largest_free_bytes: largest.unwrap_or(0).max(heap.nodes[heap.tail].size),
            ..heap.stats
        }
    }

    /// Lowers the peaks to the present figures, and forgets the largest block.
    pub fn reset_peaks(&mut self) {
        let stats = &mut self.pool.heap.stats;
        stats.peak_requested_bytes = stats.requested_bytes;
        stats.peak_in_use_bytes = stats.in_use_bytes;
        stats.peak_reserved_bytes = stats.reserved_bytes;
        stats.largest_block_bytes = 0;
    }

    /// The free memory, in address order.
    pub fn holes(&self) -> Vec<Hole> {
        let heap = &self.pool.heap;
        let ids = heap.holes(State::IDLE).chain(heap.pending());
        let mut holes: Vec<_> = ids
            .map(|id| &heap.nodes[id])
            .map(|n| Hole { address: n.address, size: n.size, lane: heap.lanes.name(n.state) })
            .collect();
        holes.sort_unstable_by_key(|hole| hole.address);
        holes
    }

    /// The kind of memory that it grows by.
    pub fn memory(&self) -> MemoryKind {
        self.memory
    }

    /// The source.
    pub fn source(&self) -> &S {
        &self.pool.source
    }

    /// The source, to change.
    pub fn source_mut(&mut self) -> &mut S {
        &mut self.pool.source
    }

    pub(crate) fn pool(&self) -> &Pool<S, T> {
        &self.pool
    }
}

impl<S: Source, T: Tag> Drop for Allocator<S, T> {
    fn drop(&mut self) {
        if let Some(pages) = &self.pages {
            pages.abandon(&mut self.pool.source);
        }
        self.regions.abandon(&mut self.pool.source);
    }
}

impl<S: Source, T: Tag> fmt::Debug for Allocator<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator")
            .field("options", &self.pool.options)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
