//! The event manager: it runs callbacks once a stream reaches a stamp.
//!
//! Each timeline that has had a callback has one thread, so no slow stream or slow callback delays
//! another stream's. The thread is parked with no timer while nothing is awaited, spins for a
//! bounded time on the oldest mark, and then sleeps in the driver. Callbacks run outside all locks,
//! in the order of their stamps. Nothing joins the thread, so a callback may drop any handle.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use strex_platform::{Error, ErrorKind, Result, process};

use crate::timeline::Waiter;
use crate::{Stamp, Timeline};

/// How long the thread spins, for a mark or for its next callback, before it sleeps. Waking a
/// thread takes tens of microseconds, which is little beside any longer wait.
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

/// A timeline's handle to its callback thread. Dropping it closes the channel, which ends the
/// thread.
#[derive(Default)]
pub(crate) struct Manager {
    /// Absent until the first callback starts the thread.
    sender: Mutex<Option<Sender<Entry>>>,
    /// The number of callbacks that are queued or running.
    unfinished: Arc<AtomicUsize>,
}

/// The state of a callback thread.
struct Callbacks {
    receiver: Receiver<Entry>,
    /// The callbacks received so far, sorted by stamp. Those with equal stamps are in order of
    /// arrival.
    waiting: VecDeque<Entry>,
    unfinished: Arc<AtomicUsize>,
}

impl Manager {
    fn send(&self, entry: Entry) -> Result<()> {
        let mut started = self.sender.lock();
        let sender = match &mut *started {
            Some(sender) => sender,
            absent => {
                let (sender, receiver) = crossbeam_channel::unbounded();
                let (waiting, unfinished) = (VecDeque::new(), self.unfinished.clone());
                let callbacks = Callbacks { receiver, waiting, unfinished };
                process::spawn("strex-events", move || callbacks.serve())?;
                absent.insert(sender)
            }
        };
        self.unfinished.fetch_add(1, Relaxed);
        sender.send(entry).expect("the thread keeps its receiver until the sender is dropped");
        Ok(())
    }
}

impl Timeline {
    /// Runs `callback` on this timeline's callback thread once `stamp` is complete. If the wait
    /// fails, the callback gets the error. The stamp must be this timeline's.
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
        self.covering_mark(stamp, Waiter::Thread)?;
        self.manager.send(Entry { timeline: self.clone(), stamp, callback: Box::new(callback) })
    }

    /// Whether a callback is queued or running.
    pub fn has_callbacks(&self) -> bool {
        self.manager.unfinished.load(Acquire) > 0
    }

    /// Blocks until `stamp`, one of this timeline's, is complete and the callbacks up to it have
    /// run. From inside a callback it waits for the work alone.
    pub fn synchronize(self: &Arc<Self>, stamp: Stamp) -> Result<()> {
        stamp.wait()?;
        if self.has_callbacks() && !in_callback() {
            let (unrun, ran) = crossbeam_channel::bounded::<()>(0);
            self.then(stamp, move |_| drop(unrun))?;
            ran.iter().for_each(drop);
        }
        Ok(())
    }
}

impl Callbacks {
    fn serve(mut self) {
        IS_MANAGER.set(true);
        while let Some(Entry { timeline, stamp, .. }) = self.wait_for_first() {
            let outcome = process::delay_exit(|| await_oldest_mark(timeline, *stamp));
            if process::check().is_err() {
                // Dropping the callbacks would run users' destructors in the middle of the exit.
                return std::mem::forget(self);
            }
            while let Some(entry) = self.pop_if(Stamp::is_complete) {
                self.run(entry, Ok(()));
            }
            // An error fails only the first callback. If the error persists, the next pass of the
            // loop fails the next callback.
            if let Err(error) = outcome
                && let Some(entry) = self.pop_if(|_| true)
            {
                self.run(entry, Err(error));
            }
            let start = Instant::now();
            while self.unfinished.load(Relaxed) == 0 && start.elapsed() < SPIN {
                thread::yield_now();
            }
        }
    }

    /// Parks until there is a callback, and gives the earliest. Gives `None` once the timeline is gone.
    fn wait_for_first(&mut self) -> Option<&Entry> {
        if self.waiting.is_empty() {
            self.waiting.push_back(self.receiver.recv().ok()?);
        }
        self.first()
    }

    fn first(&mut self) -> Option<&Entry> {
        for entry in self.receiver.try_iter().take(self.receiver.len()) {
            let place =
                self.waiting.partition_point(|held| held.stamp.bits() <= entry.stamp.bits());
            self.waiting.insert(place, entry);
        }
        self.waiting.front()
    }

    fn pop_if(&mut self, ready: impl FnOnce(Stamp) -> bool) -> Option<Entry> {
        if ready(self.first()?.stamp) { self.waiting.pop_front() } else { None }
    }

    fn run(&self, Entry { timeline, callback, .. }: Entry, outcome: Result<()>) {
        // If the callback drops the device's last handle, the timeline must be dropped with it. So
        // release this reference first.
        drop(timeline);
        // The callback may call the driver. So the process's exit waits for a callback that is
        // running, and none starts after the exit has begun.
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

/// Waits for the timeline's oldest pending mark, unless `stamp` is complete.
///
/// Waiting for the mark that covers `stamp` would delay a callback for an earlier stamp, if one is
/// registered meanwhile.
fn await_oldest_mark(timeline: &Timeline, stamp: Stamp) -> Result<()> {
    let Some(mark) = timeline.oldest_mark(stamp)? else { return Ok(()) };
    let start = Instant::now();
    while !mark.query()? {
        if start.elapsed() >= SPIN {
            return mark.synchronize();
        }
        thread::yield_now();
    }
    Ok(())
}
