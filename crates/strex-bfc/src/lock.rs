//! The lock around a heap, and how threads wait for it and for frees.
//!
//! A heap is usually locked for some tens of nanoseconds at a time. An ordinary mutex needs a
//! second atomic read-modify-write to unlock, which would add a quarter to that. So this is a spin
//! lock, and unlocking wakes nobody. A waiter spins, then yields, and then tries again between
//! short naps.

use std::time::Duration;

use crossbeam_utils::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

const FIRST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Pauses that grow longer, for a thread that waits for another.
#[derive(Debug, Default)]
pub struct Pauses {
    backoff: Backoff,
    nap: Duration,
}

impl Pauses {
    /// Spins or yields at first, and later sleeps for up to a millisecond.
    pub fn pause(&mut self) {
        if self.backoff.is_completed() {
            self.nap = (2 * self.nap).clamp(FIRST_NAP, LONGEST_NAP);
            std::thread::sleep(self.nap);
        } else {
            self.backoff.snooze();
        }
    }
}

/// Exclusive use of the value in a [`Lock`].
///
/// Unlocking is a single store, and does not touch the lock afterwards. So the next thread to take
/// the lock may destroy it at once.
pub type Locked<'a, T> = SpinMutexGuard<'a, T>;

/// A lock for short work. A panic does not poison it.
#[derive(Debug)]
pub struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    /// Puts a value behind a lock.
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Takes the lock, which is not reentrant.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Takes the lock, if nobody holds it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Locked<'_, T>> {
        self.0.try_lock()
    }

    /// The value, for its only owner.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    #[cold]
    fn lock_contended(&self) -> Locked<'_, T> {
        let mut pauses = Pauses::default();
        loop {
            // A long first pause lets the holder do a batch of work while the heap is in its cache.
            (0..32).for_each(|_| std::hint::spin_loop());
            if !self.0.is_locked()
                && let Some(locked) = self.0.try_lock()
            {
                return locked;
            }
            pauses.pause();
        }
    }
}
