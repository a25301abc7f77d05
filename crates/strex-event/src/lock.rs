//! The lock of a timeline and of a buffer, which may be held across a call to a driver.
//!
//! A launch takes several of these. An ordinary mutex needs a second atomic read-modify-write to
//! unlock, which would add a third to strex's share of a launch. So the value is behind a spin lock,
//! and an ordinary mutex is used only to keep the waiting threads in line.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strex_bfc::halves::{Lock, Locked};

/// A waiter yields for this long before it starts to nap. An ordinary driver call takes less.
const SPIN_TIME: Duration = Duration::from_micros(50);

/// A nap lasts for the wait so far divided by this, so it makes any wait only a little longer.
const NAP_DIVISOR: u32 = 64;

const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A lock that threads get in turn, and that may be held for a long time. A panic does not poison
/// it.
///
/// Only the first thread in line polls the lock: it yields at first, and later naps between tries.
/// A newcomer joins the line if there is one, so a thread that takes the lock again and again
/// cannot keep the others out.
#[derive(Debug)]
pub struct FairLock<T> {
    line: Mutex<()>,
    value: Lock<T>,
}

impl<T> FairLock<T> {
    /// Puts a value behind a lock.
    #[inline]
    pub fn new(value: T) -> Self {
        Self { line: Mutex::new(()), value: Lock::new(value) }
    }

    /// Takes the lock, which is not reentrant.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait_in_line())
    }

    /// Takes the lock, if nobody holds it or waits for it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Locked<'_, T>> {
        if self.line.is_locked() { None } else { self.value.try_lock() }
    }

    #[cold]
    fn wait_in_line(&self) -> Locked<'_, T> {
        let _first = self.line.lock();
        self.poll_until_free(None).expect("there is no deadline")
    }

    /// Takes the lock, unless that takes longer than `timeout`.
    pub fn try_lock_for(&self, timeout: Duration) -> Option<Locked<'_, T>> {
        let deadline = Instant::now() + timeout;
        let _first = self.line.try_lock_until(deadline)?;
        self.poll_until_free(Some(deadline))
    }

    /// Tries the lock until it is free or the deadline passes. Only the first thread in line calls
    /// this. Its naps delay every thread behind it, so they stay short.
    fn poll_until_free(&self, deadline: Option<Instant>) -> Option<Locked<'_, T>> {
        let start = Instant::now();
        loop {
            let (locked, now) = (self.value.try_lock(), Instant::now());
            if locked.is_some() || deadline.is_some_and(|deadline| now >= deadline) {
                return locked;
            }
            match now - start {
                waited if waited < SPIN_TIME => thread::yield_now(),
                waited => thread::sleep((waited / NAP_DIVISOR).min(LONGEST_NAP)),
            }
        }
    }

    /// The value, for its only owner.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_thread_goes_before_the_holder_s_next_turn() {
        let turns = FairLock::new(Vec::new());
        thread::scope(|scope| {
            let held = turns.lock();
            scope.spawn(|| turns.lock().push("waiter"));
            while !turns.line.is_locked() {
                thread::yield_now();
            }
            drop(held);
            turns.lock().push("holder");
        });
        assert_eq!(*turns.lock(), ["waiter", "holder"]);
    }

    #[test]
    fn threads_take_turns() {
        let count = FairLock::new(0);
        let add = || {
            let mut count = count.lock();
            let seen = *count;
            thread::yield_now();
            *count = seen + 1;
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..50).for_each(|_| add()))));
        });
        assert_eq!(*count.lock(), 200);
    }

    #[test]
    fn a_wait_with_a_timeout_gives_up_and_leaves_the_line() {
        let lock = FairLock::new(());
        let held = lock.lock();
        assert!(lock.try_lock_for(Duration::from_millis(2)).is_none());
        drop(held);
        assert!(lock.try_lock_for(Duration::ZERO).is_some());
    }
}
