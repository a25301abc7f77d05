//! Awaiting a stamp, on any executor.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use strex_platform::{Result, process};

use crate::{Stamp, manager, slots};

/// The future of a [`Stamp`]. The event manager wakes it, so it needs no particular executor.
///
/// Polling it blocks until the work is complete in two cases: inside a callback, and while another
/// thread is dropping the stamp's timeline.
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Completion {
    stamp: Stamp,
    /// Present once a callback is registered.
    shared: Option<Arc<Mutex<Shared>>>,
}

#[derive(Debug)]
struct Shared {
    outcome: Option<Result<()>>,
    waker: Waker,
}

impl IntoFuture for Stamp {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion { stamp: self, shared: None }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        process::check()?;
        let Some(timeline) = slots::pending(self.stamp) else { return Poll::Ready(Ok(())) };
        if manager::in_callback() {
            // The callback that would wake the future could be queued behind the one that polls it.
            return Poll::Ready(timeline.wait(self.stamp));
        }
        if let Some(shared) = &self.shared {
            let mut shared = shared.lock();
            shared.waker.clone_from(context.waker());
            return shared.outcome.clone().map_or(Poll::Pending, Poll::Ready);
        }
        let shared = Arc::new(Mutex::new(Shared { outcome: None, waker: context.waker().clone() }));
        let theirs = shared.clone();
        timeline.then(self.stamp, move |outcome| {
            let mut shared = theirs.lock();
            shared.outcome = Some(outcome);
            let waker = shared.waker.clone();
            drop(shared);
            waker.wake();
        })?;
        self.shared = Some(shared);
        Poll::Pending
    }
}
