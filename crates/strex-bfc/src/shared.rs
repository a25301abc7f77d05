//! The allocator behind a lock.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use crate::heap::Heap;
use crate::lock::{Lock, Locked, Pauses};
use crate::nodes::{Id, NIL};
use crate::supply::Holder;
use crate::{Allocator, Block, Error, FreeError, GRANULE, Options, Request, Source, Stats, Tag};

/// An [`Allocator`] for many threads. A panic in a source or a tag does not poison it.
///
/// While [`allocate`](Self::allocate) calls the source, other threads go on freeing, and allocating
/// what is already free. A [`Guard`] keeps them all out for as long as it lives.
pub struct SharedAllocator<S: Source, T: Tag = ()>(Lock<Allocator<S, T>>);

type Core<'a, S, T = ()> = Locked<'a, Allocator<S, T>>;

impl<S: Source> SharedAllocator<S> {
    /// An allocator without tags.
    pub fn new(source: S, options: Options) -> Self {
        Self::tagged(source, options)
    }

    /// Allocates at least one byte, aligned to [`GRANULE`]. When memory runs out, it tries again
    /// after each free, for as long as [`Options::wait`] says.
    #[inline]
    pub fn allocate(&self, bytes: u64) -> Result<Block, Error<S::Error>> {
        self.allocate_aligned(bytes, GRANULE)
    }

    /// Allocates at a multiple of `align`, a power of two.
    #[inline(always)]
    pub fn allocate_aligned(&self, bytes: u64, align: u64) -> Result<Block, Error<S::Error>> {
        let request = Request::aligned(bytes, align)?;
        let mut core = self.0.lock();
        let mut hole = core.find(request);
        if hole == NIL {
            (core, hole) = self.make_room(core, bytes, align)?;
        }
        Ok(core.heap.carve(hole, request).0)
    }

    #[cold]
    fn make_room<'a>(
        &'a self,
        core: Core<'a, S>,
        bytes: u64,
        align: u64,
    ) -> Result<(Core<'a, S>, Id), Error<S::Error>> {
        let (request, start) = (Request::aligned(bytes, align)?, Instant::now());
        let mut guard = Guard { shared: self, core: Some(core) };
        loop {
            guard.wait_for_source();
            let mut hole = guard.find(request);
            if hole == NIL {
                hole = guard.make_room_unlocked(request).map_err(Error::Source)?;
            }
            if hole == NIL {
                // A block may have been freed during the last call to the source.
                hole = guard.find(request);
            }
            if hole != NIL {
                return Ok((guard.core.take().expect(HELD), hole));
            }
            let left = guard.supply().terms.options.wait.saturating_sub(start.elapsed());
            if request.need() > guard.heap.ceiling || left.is_zero() {
                return Err(guard.out_of_memory(request).into());
            }
            guard.wait_for_free(left);
        }
    }

    /// Frees a block. It never calls the source.
    #[inline(always)]
    pub fn free(&self, block: Block) -> Result<(), FreeError> {
        self.0.lock().free_tagged(block, ())
    }
}

impl<S: Source, T: Tag> SharedAllocator<S, T> {
    /// An allocator whose free memory carries tags.
    pub fn tagged(source: S, options: Options) -> Self {
        Self(Lock::new(Allocator::tagged(source, options)))
    }

    /// Exclusive use of the allocator. The lock is not reentrant.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, S, T> {
        let mut guard = Guard { shared: self, core: Some(self.0.lock()) };
        if guard.supply_and_source.is_none() {
            guard.wait_for_source();
        }
        guard
    }

    /// The present figures.
    pub fn stats(&self) -> Stats {
        self.0.lock().stats()
    }
}

impl<S: Source, T: Tag> fmt::Debug for SharedAllocator<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedAllocator").finish_non_exhaustive()
    }
}

const HELD: &str = "a guard lets go of the lock only inside its own methods";

/// Exclusive use of a [`SharedAllocator`].
#[must_use]
pub struct Guard<'a, S: Source, T: Tag = ()> {
    shared: &'a SharedAllocator<S, T>,
    core: Option<Core<'a, S, T>>,
}

impl<S: Source, T: Tag> Guard<'_, S, T> {
    /// Releases the lock until another thread has freed a block or the time is up, then takes it
    /// again. Says whether a block was freed, which it notices within about a millisecond.
    ///
    /// Use the same guard for the search that failed and for this wait. Otherwise a free between
    /// the two would be missed.
    pub fn wait_for_free(&mut self, timeout: Duration) -> bool {
        let (seen, start) = (self.heap.stats.frees, Instant::now());
        self.wait_until(|core| core.heap.stats.frees != seen || start.elapsed() >= timeout);
        self.heap.stats.frees != seen
    }

    #[cold]
    fn wait_for_source(&mut self) {
        self.wait_until(|_| true);
    }

    /// Releases the lock until a condition holds, and no other thread is using the source.
    fn wait_until(&mut self, condition: impl Fn(&Allocator<S, T>) -> bool) {
        let mut pauses = Pauses::default();
        while self.supply_and_source.is_none() || !condition(self) {
            self.core = None;
            pauses.pause();
            self.core = Some(self.shared.0.lock());
        }
    }
}

impl<S: Source> Guard<'_, S> {
    /// Grows without holding the lock across calls to the source. It takes the supply and the
    /// source out of the allocator meanwhile, so other threads that need them wait.
    fn make_room_unlocked(&mut self, request: Request) -> Result<Id, S::Error> {
        let (mut supply, mut source) =
            self.supply_and_source.take().expect("the caller waited for it");
        let grow = || supply.make_room(&mut Unlocking(self, &mut source), request);
        let outcome = catch_unwind(AssertUnwindSafe(grow));
        self.core.get_or_insert_with(|| self.shared.0.lock()).supply_and_source =
            Some((supply, source));
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// A [`Holder`] that releases the lock for each call to the source.
struct Unlocking<'a, 'b, S: Source>(&'a mut Guard<'b, S>, &'a mut S);

// SAFETY: only `make_room_unlocked` makes one, for the supply that it took from this heap's
// allocator. Another guard could replace the allocator, but none is given out until the supply is
// back.
unsafe impl<S: Source> Holder for Unlocking<'_, '_, S> {
    type Tag = ();
    type Source = S;

    fn heap(&mut self) -> &mut Heap<()> {
        &mut self.0.heap
    }

    fn call<R>(&mut self, call: impl FnOnce(&mut S) -> R) -> R {
        self.0.core = None;
        let result = call(self.1);
        self.0.core = Some(self.0.shared.0.lock());
        result
    }
}

impl<S: Source, T: Tag> Deref for Guard<'_, S, T> {
    type Target = Allocator<S, T>;

    #[inline(always)]
    fn deref(&self) -> &Allocator<S, T> {
        self.core.as_ref().expect(HELD)
    }
}

impl<S: Source, T: Tag> DerefMut for Guard<'_, S, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Allocator<S, T> {
        self.core.as_mut().expect(HELD)
    }
}

impl<S: Source, T: Tag> fmt::Debug for Guard<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
