//! The public allocator: a heap, its supply and a source, for one thread at a time.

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
/// Without a tag, use [`allocate`](Self::allocate) and [`free`](Self::free).
///
/// With a [`Tag`], free memory remembers the unfinished work on it. The allocator cannot poll or
/// wait for that work, so the caller drives each allocation. It tries these steps in order, and
/// stops at the first that gives a block:
///
/// 1. [`take`](Self::take) a block that needs no wait;
/// 2. poll, [`settle_if_due`](Self::settle_if_due), and `take` again;
/// 3. [`grow`](Self::grow);
/// 4. [`take_any`](Self::take_any), and order the new work behind the block's tag;
/// 5. wait for [`pending`](Self::pending), [`settle`](Self::settle), and `take_any` again;
/// 6. [`reclaim`](Self::reclaim);
/// 7. report [`out_of_memory`](Self::out_of_memory).
///
/// With one stream, these steps place every block where an untagged allocator would, however much
/// of the work has completed.
///
/// Dropping the allocator gives **all** its memory back, live and pending blocks included, and ignores
/// the source's errors. To see them, free every block and [`trim`](Self::trim) first.
pub struct Allocator<S: Source, T: Tag = ()> {
    pub(crate) heap: Heap<T>,
    /// Absent only while a [`SharedAllocator`](crate::SharedAllocator) has taken it out to grow.
    pub(crate) supply_and_source: Option<(Supply, S)>,
}

const IN_PLACE: &str = "no guard is given out while the source is in use";

/// A [`Holder`] that has the heap and the source to itself, and so needs no lock.
struct Parts<'a, S, T>(&'a mut Heap<T>, &'a mut S);

// SAFETY: only `Allocator::parts` makes one. It pairs the allocator's supply with the allocator's
// heap, and the two were made together.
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
    /// The allocator would give back free regions before it grows, but the requester's own work
    /// still uses some. Wait for this tag, [`settle`](Allocator::settle), and start again from
    /// [`take`](Allocator::take).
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

    /// The slow path, for when no hole fits. It takes plain numbers and gives a hole, so that the
    /// request and the block can stay in registers on the fast path.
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
        Self { heap, supply_and_source: Some((supply, source)) }
    }

    fn parts(&mut self) -> (&mut Supply, Parts<'_, S, T>) {
        let (supply, source) = self.supply_and_source.as_mut().expect(IN_PLACE);
        (supply, Parts(&mut self.heap, source))
    }

    pub(crate) fn supply(&self) -> &Supply {
        &self.supply_and_source.as_ref().expect(IN_PLACE).0
    }

    /// Takes the best-fitting block that needs no wait, and gives the tag that it inherits.
    ///
    /// For a [`Lane::Stream`] it searches the idle holes and that stream's. For any other `lane` it
    /// searches only idle holes. It takes logarithmic time at worst, and never calls the source.
    #[inline(always)]
    pub fn take(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        self.heap.take(request, lane)
    }

    /// Frees a block on which the work in `tag` may be unfinished. It never calls the source.
    #[inline(always)]
    pub fn free_tagged(&mut self, block: Block, tag: T) -> Result<(), FreeError> {
        self.heap.free(block, tag)
    }

    /// Tells the allocator which work has finished, so that other streams can reuse that memory.
    /// Call it after polling or waiting.
    ///
    /// `prune` gets the tag of every hole that is not idle, and must remove the finished work from
    /// it. Each hole then moves to its tag's new lane, and merges with its neighbours there.
    pub fn settle(&mut self, prune: impl FnMut(&mut T)) {
        self.heap.settle(prune);
    }

    /// Calls [`settle`](Self::settle), unless that ran too recently. Says whether it ran. It takes
    /// amortised constant time, so it can be called whenever [`take`](Self::take) finds nothing.
    ///
    /// A run that leaves `n` holes pending puts off the next run for about `n / 64` allocations or
    /// calls of this function.
    pub fn settle_if_due(&mut self, prune: impl FnMut(&mut T)) -> bool {
        self.heap.settle_if_due(prune)
    }

    /// Makes room for a block that needs no wait, after [`take`](Self::take) has found none. It
    /// first merges the lane's holes with their idle neighbours. If that is not enough, it asks the
    /// source for memory.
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

    /// All the unfinished work on free memory, joined into one tag. Gives `None` if all free memory
    /// is idle.
    pub fn pending(&self) -> Option<T> {
        self.heap.pending()
    }

    /// The last resort. If garbage collection is on, it gives idle regions or pages back to the
    /// source, and grows again. If the source [has stopped mapping](Source::page_size), it switches
    /// to regions.
    ///
    /// As with [`take_any`](Self::take_any), the block's tag may be in any lane.
    pub fn reclaim(&mut self, request: Request) -> Result<Option<(Block, T)>, S::Error> {
        let (supply, mut parts) = self.parts();
        supply.reclaim(&mut parts, request)
    }

    /// Makes the error for a request, once every step has failed.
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
        &self.supply_and_source.as_ref().expect(IN_PLACE).1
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
