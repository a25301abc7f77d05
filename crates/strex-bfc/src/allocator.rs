//! The allocator's public face: a heap, its supply and a source, for one thread at a time.

use std::fmt;

use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::supply::{Holder, Supply};
use crate::{
    Block, Error, FreeError, GRANULE, Hole, Lane, MemoryKind, Options, OutOfMemory, Request,
    Source, Stats, Tag,
};

/// A best-fit allocator over a [`Source`], for one thread at a time.
///
/// Without a tag, use [`allocate`](Self::allocate) and [`free`](Self::free). With one, only the caller
/// can poll or wait for the work behind a tag. So it tries these steps itself, and stops at the first
/// that gives a block:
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
    pub(crate) heap: Heap<T>,
    /// Absent only while a [`SharedAllocator`](crate::SharedAllocator) has taken it out to grow.
    pub(crate) backing: Option<(Supply, S)>,
}

const IN_PLACE: &str = "no guard is given out while the source is in use";

struct Parts<'a, S, T>(&'a mut Heap<T>, &'a mut S);

// SAFETY: only `Allocator::parts` makes one, from the heap that was made with the supply beside it.
unsafe impl<S: Source, T: Tag> Holder for Parts<'_, S, T> {
    type Tag = T;
    type Source = S;

    fn heap(&mut self) -> &mut Heap<T> {
        self.0
    }

    fn call<R>(&mut self, call: impl FnOnce(&mut S) -> R) -> R {
        call(self.1)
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
        Ok(self.heap.carve(hole, request).0)
    }

    #[inline(always)]
    pub(crate) fn find(&self, request: Request) -> Id {
        self.heap.find(request, State::IDLE, self.heap.probes)
    }

    /// What follows a miss. It takes numbers and gives a hole, so that the request and the block stay
    /// in registers on its callers' fast paths.
    #[cold]
    fn make_room(&mut self, bytes: u64, align: u64) -> Result<Id, Error<S::Error>> {
        let (request, (supply, mut parts)) = (Request::aligned(bytes, align)?, self.parts());
        let hole = supply.make_room(&mut parts, request).map_err(Error::Source)?;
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
        let (supply, heap) = Supply::new(options, source.page_size());
        Self { heap, backing: Some((supply, source)) }
    }

    fn parts(&mut self) -> (&mut Supply, Parts<'_, S, T>) {
        let (supply, source) = self.backing.as_mut().expect(IN_PLACE);
        (supply, Parts(&mut self.heap, source))
    }

    pub(crate) fn supply(&self) -> &Supply {
        &self.backing.as_ref().expect(IN_PLACE).0
    }

    /// Takes the best fit among the holes that are idle or in this stream's lane, with the tag that it
    /// inherits. Any other `lane` gets idle holes only. Logarithmic at worst; never calls the source.
    #[inline(always)]
    pub fn take(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        self.heap.take(request, lane)
    }

    /// Frees a block on which the work in `tag` may be unfinished. It never calls the source.
    #[inline(always)]
    pub fn free_tagged(&mut self, block: Block, tag: T) -> Result<(), FreeError> {
        self.heap.free(block, tag)
    }

    /// Lets `prune` remove finished work from the tag of every hole that is not idle, then files and
    /// merges the holes by their new lanes.
    pub fn settle(&mut self, prune: impl FnMut(&mut T)) {
        self.heap.settle(prune);
    }

    /// [`settle`](Self::settle) in amortised constant time, for use on every miss. Says whether it ran.
    ///
    /// After a run that left holes pending, the next waits for one allocation or one call of this
    /// function for every 64 of those holes.
    pub fn settle_if_due(&mut self, prune: impl FnMut(&mut T)) -> bool {
        self.heap.settle_if_due(prune)
    }

    /// After a miss, makes room for a block that needs no wait: by merging the lane's holes with
    /// their idle neighbours, or else with more memory from the source.
    pub fn grow(&mut self, request: Request, lane: Lane) -> Result<Growth<T>, S::Error> {
        let (supply, mut parts) = self.parts();
        if let Some((block, tag)) = parts.0.take_merged(request, lane) {
            return Ok(Growth::Block(block, tag));
        }
        match supply.outgrown(parts.0, request, lane) {
            Some(work) if work.lane() != Lane::Idle => return Ok(Growth::Wait(work)),
            Some(_) => supply.release_free_regions(&mut parts)?,
            None => {}
        }
        let found = supply.grow(&mut parts, request, lane)?;
        Ok(found.map_or(Growth::Full, |(block, tag)| Growth::Block(block, tag)))
    }

    /// Takes the best fit whatever its tag, merging holes of different lanes if no single one fits.
    pub fn take_any(&mut self, request: Request) -> Option<(Block, T)> {
        self.heap.take_any(request)
    }

    /// The join of the tags of all holes that are not idle, if there are any.
    pub fn pending(&self) -> Option<T> {
        self.heap.pending()
    }

    /// Gives idle regions or pages back to the source and grows again, if garbage collection is on. If
    /// the source [has stopped mapping](Source::page_size), this is where regions take over.
    /// Like that of [`take_any`](Self::take_any), the block's tag may be in any lane.
    pub fn reclaim(&mut self, request: Request) -> Result<Option<(Block, T)>, S::Error> {
        let (supply, mut parts) = self.parts();
        supply.reclaim(&mut parts, request)
    }

    /// The report on a request for which every step has just failed.
    pub fn out_of_memory(&self, request: Request) -> OutOfMemory {
        self.supply().out_of_memory(&self.heap, self.source(), request)
    }

    /// Gives back every region or mapping that is wholly free and idle, and says how many bytes that
    /// was. It stops at the source's first error, and still holds what it did not give back.
    pub fn trim(&mut self) -> Result<u64, S::Error> {
        let (supply, mut parts) = self.parts();
        supply.trim(&mut parts)
    }

    /// The present figures. While any hole is not idle, it takes time in proportion to the holes.
    pub fn stats(&self) -> Stats {
        self.heap.stats()
    }

    /// Lowers the peaks to the present figures, and forgets the largest block.
    pub fn reset_peaks(&mut self) {
        self.heap.reset_peaks();
    }

    /// The free memory, in address order.
    pub fn holes(&self) -> Vec<Hole> {
        let heap = &self.heap;
        let ids = heap.holes(State::IDLE).chain(heap.busy_holes());
        let mut holes: Vec<_> = ids
            .map(|id| &heap.nodes[id])
            .map(|n| Hole { address: n.address, size: n.size, lane: heap.lanes.name(n.state) })
            .collect();
        holes.sort_unstable_by_key(|hole| hole.address);
        holes
    }

    /// The kind of memory that it grows by.
    pub fn memory(&self) -> MemoryKind {
        self.supply().memory()
    }

    /// The source.
    pub fn source(&self) -> &S {
        &self.backing.as_ref().expect(IN_PLACE).1
    }

    /// The source, to change.
    pub fn source_mut(&mut self) -> &mut S {
        self.parts().1.1
    }
}

impl<S: Source, T: Tag> Drop for Allocator<S, T> {
    fn drop(&mut self) {
        let (supply, parts) = self.parts();
        supply.abandon(parts.1);
    }
}

impl<S: Source, T: Tag> fmt::Debug for Allocator<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator")
            .field("options", &self.supply().terms.options)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
