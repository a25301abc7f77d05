//! The half of an allocator that calls the source: it grows the heap, and gives memory back.
//!
//! Other threads may use the heap during any call to the source. So the nodes that a call concerns
//! are *held* first, which hides them from searches and merges. The id of any other hole is not
//! kept across a call, because another thread may take or merge that hole.

use crate::error::Report;
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::pages::Pages;
use crate::regions::Regions;
use crate::source::granted;
use crate::{
    Block, Cause, GRANULE, Lane, MAX_BYTES, MemoryKind, Options, OutOfMemory, Policy, Request,
    Source, SourceError, Tag, round_down,
};

/// Gives a [`Supply`] its heap and its source.
///
/// # Safety
///
/// `heap` always gives the heap that was made together with the supply.
pub unsafe trait Holder {
    /// What free memory remembers.
    type Tag: Tag;
    /// Where memory comes from.
    type Source: Source;

    /// The heap.
    fn heap(&mut self) -> &mut Heap<Self::Tag>;

    /// Makes a call to the source. Other threads may take and free blocks meanwhile.
    fn call<R>(&mut self, call: impl FnOnce(&mut Self::Source) -> R) -> R;
}

/// A result whose error is that of the holder's source.
pub(crate) type Outcome<V, H> = Result<V, <<H as Holder>::Source as Source>::Error>;

/// A block and the tag that it inherits, if there was room.
type Found<H> = Option<(Block, <H as Holder>::Tag)>;

/// The half of an allocator that calls the source. It keeps the regions and mappings behind a
/// [`Heap`].
#[derive(Debug)]
pub struct Supply {
    pub(crate) terms: Terms,
    /// How it grows. This changes from pages to regions if the source stops mapping.
    pub(crate) memory: MemoryKind,
    regions: Regions,
    /// Present if it started with pages.
    pub(crate) pages: Option<Pages>,
}

/// The state that growth by regions and growth by pages share.
#[derive(Debug)]
pub(crate) struct Terms {
    pub(crate) options: Options,
    /// Whether the last request to the source was refused.
    pub(crate) refused: bool,
}

impl Terms {
    pub(crate) fn preallocates(&self) -> bool {
        !self.options.growth && self.options.limit <= MAX_BYTES
    }

    /// Makes one call that the source may refuse.
    pub(crate) fn ask<H: Holder, V>(
        &mut self,
        holder: &mut H,
        call: impl FnOnce(&mut H::Source) -> Result<V, SourceError<<H::Source as Source>::Error>>,
    ) -> Outcome<Option<V>, H> {
        let answer = granted(counted(holder, call))?;
        self.refused = answer.is_none();
        Ok(answer)
    }
}

/// Makes one call that the statistics count.
pub(crate) fn counted<H: Holder, R>(holder: &mut H, call: impl FnOnce(&mut H::Source) -> R) -> R {
    holder.heap().stats.source_calls += 1;
    holder.call(call)
}

impl Supply {
    /// Makes both halves of an allocator, for a source with that [page size](Source::page_size).
    pub fn new<T: Tag>(options: Options, page_size: Option<u64>) -> (Self, Heap<T>) {
        let by_default = |page| options.policy == Policy::Tight && options.limit >= page;
        let page_size = page_size.filter(|&page| {
            let usable = page.is_power_of_two() && (GRANULE..=MAX_BYTES).contains(&page);
            usable && options.memory.map_or(by_default(page), |kind| kind == MemoryKind::Pages)
        });
        let ceiling = round_down(options.limit.min(MAX_BYTES), page_size.unwrap_or(GRANULE));
        let (heap, terms) = (Heap::new(&options, ceiling), Terms { options, refused: false });
        let memory = page_size.map_or(MemoryKind::Regions, |_| MemoryKind::Pages);
        let (regions, pages) = (Regions::new(&terms), page_size.map(Pages::new));
        (Self { terms, memory, regions, pages }, heap)
    }

    /// The kind of memory that it grows by.
    pub fn memory(&self) -> MemoryKind {
        self.memory
    }

    /// Says whether to [give back](Self::release_free_regions) the free regions before growing, for
    /// a request that none of them fits.
    ///
    /// `Some` means that doing so would save memory. The tag is the work in `lane` that still uses
    /// those regions, and may be idle. The caller decides, because a driver's free waits for every
    /// stream of the device.
    pub fn outgrown<T: Tag>(&self, heap: &mut Heap<T>, request: Request, lane: Lane) -> Option<T> {
        let Options { policy, garbage_collection, .. } = self.terms.options;
        let is_useful = policy == Policy::Tight && garbage_collection && heap.has_room_for(request);
        let lane = heap.ready_lane(lane);
        is_useful.then(|| self.regions.work_on_free(heap, lane)).flatten()
    }

    /// Gives back the regions that are wholly free and idle.
    pub fn release_free_regions<H: Holder>(&mut self, holder: &mut H) -> Outcome<(), H> {
        self.regions.trim(holder)
    }

    /// Gets more memory from the source for a block that needs no wait. It gives none back.
    pub fn grow<H: Holder>(
        &mut self,
        holder: &mut H,
        request: Request,
        lane: Lane,
    ) -> Outcome<Found<H>, H> {
        let ready = holder.heap().ready_lane(lane);
        let hole = self.grow_hole(holder, request, ready)?;
        Ok(holder.heap().carve_if_any(hole, request))
    }

    /// Takes the memory that directly follows a live block, if it needs no wait and is free or can be
    /// mapped. It gives none back to make room.
    pub fn take_after<H: Holder>(
        &mut self,
        holder: &mut H,
        block: Block,
        request: Request,
        lane: Lane,
    ) -> Outcome<Found<H>, H> {
        let heap = holder.heap();
        let (ready, mut hole) = (heap.ready_lane(lane), heap.node_after(block));
        let usable = |state| state == State::IDLE || state == ready;
        if usable(heap.nodes[hole].state) {
            hole = heap.merge_run(hole, usable);
        }
        if !(usable(heap.nodes[hole].state) && heap.nodes[hole].size >= request.need()) {
            hole = match self.pages.as_mut().filter(|_| self.memory == MemoryKind::Pages) {
                Some(pages) => pages.grow_at(&mut self.terms, holder, (request, hole), usable)?,
                None => NIL,
            };
        }
        Ok(holder.heap().carve_if_any(hole, request))
    }

    /// The slow path of an untagged allocator: grows, or else collects garbage. Gives a hole, or
    /// `NIL`.
    pub(crate) fn make_room<H: Holder<Tag = ()>>(
        &mut self,
        holder: &mut H,
        request: Request,
    ) -> Outcome<Id, H> {
        if self.outgrown(holder.heap(), request, Lane::Idle).is_some() {
            self.release_free_regions(holder)?;
        }
        let mut hole = self.grow_hole(holder, request, State::IDLE)?;
        if hole == NIL {
            hole = holder.heap().any_hole(request);
        }
        if hole == NIL { self.reclaim_hole(holder, request) } else { Ok(hole) }
    }

    fn grow_hole<H: Holder>(
        &mut self,
        holder: &mut H,
        request: Request,
        ready: State,
    ) -> Outcome<Id, H> {
        let terms = &mut self.terms;
        terms.refused = false;
        match &mut self.pages {
            Some(pages) if self.memory == MemoryKind::Pages => {
                pages.grow(terms, holder, request, ready)
            }
            _ => self.regions.grow(terms, holder, request),
        }
    }

    /// As [`Allocator::reclaim`](crate::Allocator::reclaim).
    pub fn reclaim<H: Holder>(&mut self, holder: &mut H, request: Request) -> Outcome<Found<H>, H> {
        let hole = self.reclaim_hole(holder, request)?;
        Ok(holder.heap().carve_if_any(hole, request))
    }

    fn reclaim_hole<H: Holder>(&mut self, holder: &mut H, request: Request) -> Outcome<Id, H> {
        let terms = &mut self.terms;
        let mut hole = match &mut self.pages {
            _ if !terms.options.garbage_collection => NIL,
            None => self.regions.reclaim(terms, holder, request)?,
            Some(pages) if self.memory == MemoryKind::Pages => {
                pages.reclaim(terms, holder, request)?
            }
            Some(pages) => {
                pages.trim(holder)?;
                self.regions.trim(holder)?;
                self.regions.grow(terms, holder, request)?
            }
        };
        let wanted_pages = hole == NIL && terms.refused && self.memory == MemoryKind::Pages;
        if wanted_pages && holder.call(|source| source.page_size()).is_none() {
            hole = self.regions.grow(terms, holder, request)?;
            if hole != NIL {
                self.memory = MemoryKind::Regions;
            }
        }
        Ok(hole)
    }

    /// As [`Allocator::trim`](crate::Allocator::trim).
    pub fn trim<H: Holder>(&mut self, holder: &mut H) -> Outcome<u64, H> {
        let before = holder.heap().stats.reserved_bytes;
        if let Some(pages) = &mut self.pages {
            pages.trim(holder)?;
        }
        self.regions.trim(holder)?;
        Ok(before - holder.heap().stats.reserved_bytes)
    }

    /// Whether the source refused its last request.
    pub fn was_refused(&self) -> bool {
        self.terms.refused
    }

    /// As [`Allocator::out_of_memory`](crate::Allocator::out_of_memory).
    pub fn out_of_memory<T: Tag>(
        &self,
        heap: &Heap<T>,
        source: &impl Source,
        request: Request,
    ) -> OutOfMemory {
        let stats = heap.stats();
        let cause = if !heap.has_room_for(request) {
            Cause::Exhausted
        } else if self.terms.refused && stats.free_bytes() < request.need() {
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
            garbage_collection: self.terms.options.garbage_collection,
            refusal: (cause == Cause::Refused).then(|| source.refusal()).flatten(),
        }))
    }

    /// Gives back all memory, live blocks included, and ignores the source's errors. Call it once.
    pub fn abandon(&self, source: &mut impl Source) {
        if let Some(pages) = &self.pages {
            pages.abandon(source);
        }
        self.regions.abandon(source);
    }
}
