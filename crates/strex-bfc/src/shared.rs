//! The allocator behind a lock.
//!
//! The lock is held for some ten nanoseconds at a time, so it is taken with one swap and released
//! with a plain store, where a mutex needs a second read-modify-write to learn of sleepers. The price
//! is that a thread which goes to sleep just as the lock is released may not be woken, so it sleeps for
//! at most `NAP` at a time. Exclusion rests on `locked` alone.
//!
//! Threads that wait for a free register while they hold the lock, so no free misses them.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::nodes::{Id, NIL};
use crate::{Allocator, Block, Error, FreeError, GRANULE, Options, Request, Source, Stats, Tag};

const NAP: Duration = Duration::from_millis(2);

/// In `attention`: one thread asleep until the lock is released, and not yet woken.
const SLEEPER: u64 = 1;
/// In `attention`: one thread waiting for a free.
const WAITER: u64 = 1 << 32;

/// An [`Allocator`] for many threads. A panic in a source or a tag does not poison it.
pub struct SharedAllocator<S: Source, T: Tag = ()> {
    locked: AtomicBool,
    /// Nonzero if whoever unlocks may have someone to wake.
    attention: AtomicU64,
    core: UnsafeCell<Allocator<S, T>>,
    /// The number of frees that waiters have been told of; it also guards both condition variables.
    frees: Mutex<u64>,
    unlocked: Condvar,
    freed: Condvar,
}

// SAFETY: the core is reached only through a `Guard`, of which `locked` allows one at a time.
unsafe impl<S: Source + Send, T: Tag + Send> Sync for SharedAllocator<S, T> {}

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
        let mut core = self.lock();
        let mut hole = core.find(request);
        if hole == NIL {
            hole = Self::make_room(&mut core, bytes, align)?;
        }
        Ok(core.cut(hole, request))
    }

    #[cold]
    fn make_room(core: &mut Guard<'_, S>, bytes: u64, align: u64) -> Result<Id, Error<S::Error>> {
        let (request, start) = (Request::aligned(bytes, align)?, Instant::now());
        loop {
            let result = core.make_room(bytes, align);
            let left = core.pool().options.wait.saturating_sub(start.elapsed());
            let hopeful = request.need() <= core.pool().ceiling && !left.is_zero();
            if !hopeful || !matches!(result, Err(Error::OutOfMemory(_))) {
                return result;
            }
            core.wait_for_free(left);
            let hole = core.find(request);
            if hole != NIL {
                return Ok(hole);
            }
        }
    }

    /// Frees a block. It never calls the source.
    #[inline(always)]
    pub fn free(&self, block: Block) -> Result<(), FreeError> {
        self.lock().free_tagged(block, ())
    }
}

impl<S: Source, T: Tag> SharedAllocator<S, T> {
    /// An allocator whose free memory carries tags.
    pub fn tagged(source: S, options: Options) -> Self {
        Self {
            locked: AtomicBool::new(false),
            attention: AtomicU64::new(0),
            core: UnsafeCell::new(Allocator::tagged(source, options)),
            frees: Mutex::new(0),
            unlocked: Condvar::new(),
            freed: Condvar::new(),
        }
    }

    /// Exclusive use of the allocator. The lock is not reentrant.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, S, T> {
        self.acquire();
        Guard { shared: self, core: PhantomData }
    }

    /// The present figures.
    pub fn stats(&self) -> Stats {
        self.lock().stats()
    }

    #[inline(always)]
    fn acquire(&self) {
        if self.locked.swap(true, Acquire) {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        let try_acquire = || !self.locked.load(Relaxed) && !self.locked.swap(true, Acquire);
        loop {
            // Long pauses let the holder do a batch of work while the allocator is in its cache.
            for round in 3..9 {
                (0..1 << round).for_each(|_| std::hint::spin_loop());
                if try_acquire() {
                    return;
                }
            }
            let mutex = self.mutex();
            self.attention.fetch_or(SLEEPER, Relaxed);
            if try_acquire() {
                return;
            }
            drop(self.unlocked.wait_timeout(mutex, NAP));
        }
    }

    fn mutex(&self) -> MutexGuard<'_, u64> {
        self.frees.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Releases the lock and wakes whom it concerns, given the number of frees so far.
    #[cold]
    fn release_and_wake(&self, frees: u64) {
        let mut told = self.mutex();
        let attention = self.attention.fetch_and(!SLEEPER, Relaxed);
        let freed = std::mem::replace(&mut *told, frees) != frees;
        self.locked.store(false, Release);
        drop(told);
        if attention & SLEEPER != 0 {
            self.unlocked.notify_all();
        }
        if freed && attention >= WAITER {
            self.freed.notify_all();
        }
    }
}

impl<S: Source, T: Tag> fmt::Debug for SharedAllocator<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedAllocator").finish_non_exhaustive()
    }
}

/// Exclusive use of a [`SharedAllocator`]. Frees through it wake waiting threads when it is dropped.
#[must_use]
pub struct Guard<'a, S: Source, T: Tag = ()> {
    shared: &'a SharedAllocator<S, T>,
    /// Makes the guard `Sync` only if the allocator is.
    core: PhantomData<&'a mut Allocator<S, T>>,
}

impl<S: Source, T: Tag> Guard<'_, S, T> {
    /// Releases the lock until another thread has freed a block or the time is up, then takes it again.
    /// Says whether a block was freed. Make the last search under the same guard, so that no free falls
    /// between it and the wait.
    pub fn wait_for_free(&mut self, timeout: Duration) -> bool {
        let (shared, seen) = (self.shared, self.frees());
        shared.attention.fetch_add(WAITER, Relaxed);
        shared.release_and_wake(seen);
        drop(shared.freed.wait_timeout_while(shared.mutex(), timeout, |frees| *frees == seen));
        shared.attention.fetch_sub(WAITER, Relaxed);
        shared.acquire();
        self.frees() != seen
    }

    fn frees(&self) -> u64 {
        self.pool().heap.stats.frees
    }
}

impl<S: Source, T: Tag> Deref for Guard<'_, S, T> {
    type Target = Allocator<S, T>;

    #[inline(always)]
    fn deref(&self) -> &Allocator<S, T> {
        // SAFETY: this guard holds the lock, except inside `wait_for_free`, which borrows it mutably.
        unsafe { &*self.shared.core.get() }
    }
}

impl<S: Source, T: Tag> DerefMut for Guard<'_, S, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Allocator<S, T> {
        // SAFETY: as in `deref`, and the guard is borrowed mutably.
        unsafe { &mut *self.shared.core.get() }
    }
}

impl<S: Source, T: Tag> Drop for Guard<'_, S, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.shared.attention.load(Relaxed) == 0 {
            self.shared.locked.store(false, Release);
        } else {
            self.shared.release_and_wake(self.frees());
        }
    }
}

impl<S: Source, T: Tag> fmt::Debug for Guard<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
