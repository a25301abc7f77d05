//! The lock of a timeline and of a buffer, which may be held across a call to a driver.
//!
//! A launch takes several of these. An ordinary mutex needs a second atomic read-modify-write to
//! unlock, which would add a third to strex's share of a launch. So the value is behind a spin lock,
//! and an ordinary mutex is used only to keep the waiting threads in line.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strex_bfc::halves::{Lock, Locked, Pauses};

/// A lock that may be held for long. A panic does not poison it.
///
/// Only the first thread in line watches the lock: it spins, and then naps for up to a millisecond at a
/// time. A newcomer joins the line if there is one, so a thread that takes the lock again and again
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
        self.value.lock()
    }

    /// Takes the lock, unless that takes longer than `timeout`.
    pub fn try_lock_for(&self, timeout: Duration) -> Option<Locked<'_, T>> {
        let (deadline, mut pauses) = (Instant::now() + timeout, Pauses::default());
        let _first = self.line.try_lock_until(deadline)?;
        loop {
            match self.value.try_lock() {
                None if Instant::now() < deadline => pauses.pause(),
                outcome => return outcome,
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
    use std::thread;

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
