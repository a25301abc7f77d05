//! The allocator behind a lock.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use crate::lock::{Lock, Locked, Pauses};
use crate::nodes::{Id, NIL};
use crate::{Allocator, Block, Error, FreeError, GRANULE, Options, Request, Source, Stats, Tag};

/// An [`Allocator`] for many threads. A panic in a source or a tag does not poison it.
///
/// It has one lock, which it also holds while it calls the source.
pub struct SharedAllocator<S: Source, T: Tag = ()>(Lock<Allocator<S, T>>);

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
    #[allow(clippy::type_complexity)]
    fn make_room<'a>(
        &'a self,
        core: Locked<'a, Allocator<S>>,
        bytes: u64,
        align: u64,
    ) -> Result<(Locked<'a, Allocator<S>>, Id), Error<S::Error>> {
        let (request, start) = (Request::aligned(bytes, align)?, Instant::now());
        let mut core = Guard { shared: self, core: Some(core) };
        let mut hole = NIL;
        while hole == NIL {
            let left = core.supply.terms.options.wait.saturating_sub(start.elapsed());
            hole = match core.make_room(bytes, align) {
                Err(Error::OutOfMemory(_))
                    if request.need() <= core.heap.ceiling && !left.is_zero() =>
                {
                    core.wait_for_free(left);
                    core.find(request)
                }
                result => result?,
            };
        }
        Ok((core.core.take().expect(HELD), hole))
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
        Guard { shared: self, core: Some(self.0.lock()) }
    }

    /// The present figures.
    pub fn stats(&self) -> Stats {
        self.lock().stats()
    }
}

impl<S: Source, T: Tag> fmt::Debug for SharedAllocator<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedAllocator").finish_non_exhaustive()
    }
}

const HELD: &str = "a guard lets go of the lock only inside `wait_for_free`";

/// Exclusive use of a [`SharedAllocator`].
#[must_use]
pub struct Guard<'a, S: Source, T: Tag = ()> {
    shared: &'a SharedAllocator<S, T>,
    core: Option<Locked<'a, Allocator<S, T>>>,
}

impl<S: Source, T: Tag> Guard<'_, S, T> {
    /// Releases the lock until another thread has freed a block or the time is up, then takes it again.
    /// Says whether a block was freed, which it notices within about a millisecond. Make the last search
    /// under the same guard, so that no free falls between it and the wait.
    pub fn wait_for_free(&mut self, timeout: Duration) -> bool {
        let (seen, start, mut pauses) = (self.heap.stats.frees, Instant::now(), Pauses::default());
        while self.heap.stats.frees == seen && start.elapsed() < timeout {
            self.core = None;
            pauses.pause();
            self.core = Some(self.shared.0.lock());
        }
        self.heap.stats.frees != seen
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
