//! The event manager: it runs callbacks once a stream reaches a stamp.
//!
//! Each timeline that has had a callback has one thread, so no slow stream or slow callback delays
//! another stream's. The thread is parked with no timer while nothing is awaited, spins for a
//! bounded time on the oldest mark, and then sleeps in the driver. Callbacks run outside all locks,
//! in the order of their stamps. Nothing joins the thread, so a callback may drop any handle.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strex_platform::{Error, ErrorKind, Result, process};

use crate::queue::Queue;
use crate::timeline::Waiter;
use crate::{Stamp, Timeline};

/// How long the thread spins, for a mark or for its next callback, before it sleeps. Waking a
/// thread takes tens of microseconds, which matters only after work that is about this short.
const SPIN: Duration = Duration::from_micros(200);

thread_local! {
    static IS_MANAGER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread runs callbacks, and so must not wait for one.
pub(crate) fn in_callback() -> bool {
    IS_MANAGER.get()
}

struct Entry {
    timeline: Arc<Timeline>,
    stamp: Stamp,
    callback: Box<dyn FnOnce(Result<()>) + Send>,
}

struct Callbacks {
    queue: Queue<Entry>,
    /// The callbacks that are queued or running.
    unfinished: AtomicUsize,
}

/// A timeline's side of its thread.
#[derive(Default)]
pub(crate) struct Manager(Mutex<Option<Arc<Callbacks>>>);

impl Manager {
    fn start(&self) -> Result<Arc<Callbacks>> {
        let mut started = self.0.lock();
        if let Some(callbacks) = &*started {
            return Ok(callbacks.clone());
        }
        let callbacks =
            Arc::new(Callbacks { queue: Queue::new(), unfinished: AtomicUsize::new(0) });
        let theirs = callbacks.clone();
        process::spawn("strex-events", move || theirs.serve())?;
        Ok(started.insert(callbacks).clone())
    }

    pub(crate) fn close(&mut self) {
        if let Some(callbacks) = self.0.get_mut() {
            callbacks.queue.close();
        }
    }
}

impl Timeline {
    /// Runs `callback` on this timeline's thread once `stamp`, one of its own, is complete, or with
    /// the error that keeps it from being so.
    ///
    /// If this fails, the callback is dropped unrun. A panic in it is logged and goes no further.
    /// Callbacks that are pending when the process exits never run.
    pub fn then(
        self: &Arc<Self>,
        stamp: Stamp,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        process::check()?;
        if stamp.timeline() != self.id() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the stamp is another timeline's"));
        }
        self.covering(stamp, Waiter::Thread)?;
        let callbacks = self.manager.start()?;
        let entry = Entry { timeline: self.clone(), stamp, callback: Box::new(callback) };
        callbacks.unfinished.fetch_add(1, Relaxed);
        callbacks.queue.push(stamp.bits(), entry);
        Ok(())
    }

    /// Whether a callback is queued or running.
    pub fn has_callbacks(&self) -> bool {
        let started = self.manager.0.lock();
        started.as_ref().is_some_and(|callbacks| callbacks.unfinished.load(Acquire) > 0)
    }

    /// Blocks until `stamp`, one of this timeline's, is complete and the callbacks up to it have
    /// run. From inside a callback it waits for the work alone.
    pub fn synchronize(self: &Arc<Self>, stamp: Stamp) -> Result<()> {
        stamp.wait()?;
        if self.has_callbacks() && !in_callback() {
            let (unrun, ran) = mpsc::channel::<()>();
            self.then(stamp, move |_| drop(unrun))?;
            ran.iter().for_each(drop);
        }
        Ok(())
    }
}

impl Callbacks {
    fn serve(&self) {
        IS_MANAGER.set(true);
        while let Some((timeline, stamp)) =
            self.queue.wait(|entry| (entry.timeline.clone(), entry.stamp))
        {
            let outcome = process::delay_exit(|| await_oldest_mark(&timeline, stamp));
            drop(timeline);
            if process::check().is_err() {
                return;
            }
            while let Some(entry) = self.queue.pop_if(|entry| entry.stamp.is_complete()) {
                self.run(entry, Ok(()));
            }
            // One failure goes to one callback. If it lasts, the next round fails the next.
            if let Err(error) = outcome
                && let Some(entry) = self.queue.pop_if(|_| true)
            {
                self.run(entry, Err(error));
            }
            let start = Instant::now();
            while self.unfinished.load(Relaxed) == 0 && start.elapsed() < SPIN {
                thread::yield_now();
            }
        }
    }

    fn run(&self, Entry { timeline, callback, .. }: Entry, outcome: Result<()>) {
        // The callback may hold the device's last handle, whose drop expects to be the timeline's.
        drop(timeline);
        // It may also call the driver, so the exit waits for it or else keeps it from starting.
        let call = || {
            process::delay_exit(|| {
                callback(outcome);
                Ok(())
            })
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(call)) {
            tracing::error!("a stream's callback panicked");
            // Dropping the payload can panic too.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
        }
        self.unfinished.fetch_sub(1, Release);
    }
}

/// Waits for the oldest mark and not the callback's own, since a callback for an earlier stamp may
/// be registered meanwhile.
fn await_oldest_mark(timeline: &Timeline, stamp: Stamp) -> Result<()> {
    let Some(mark) = timeline.oldest(stamp)? else { return Ok(()) };
    let start = Instant::now();
    while !mark.query()? {
        if start.elapsed() >= SPIN {
            return mark.synchronize();
        }
        thread::yield_now();
    }
    Ok(())
}
