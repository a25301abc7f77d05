//! Points in a stream: to wait for, or to call back at.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use strex_event::{Completion, Stamp, release};
use strex_platform::{ErrorKind, Result};

use crate::Stream;

/// A point in a stream. Block on it, `.await` it on any executor, or make another stream wait.
#[derive(Clone, Debug)]
pub struct Mark {
    pub(crate) stamp: Stamp,
    pub(crate) stream: Stream,
}

impl Stream {
    /// Marks the end of the work queued so far.
    ///
    /// Another stream that needs this work then waits for no more than it. Copies, and work that
    /// itself waited for another stream, are marked without this.
    pub fn mark(&self) -> Result<Mark> {
        let stamp = self.tail()?;
        self.timeline.mark()?;
        Ok(Mark { stamp, stream: self.clone() })
    }

    /// Makes later work here wait for a mark. Work that shares a buffer with it never needs this.
    pub fn wait_for(&self, mark: &Mark) -> Result<()> {
        self.check_live()?;
        let is_foreign = !self.device.hub().is_sibling_of(mark.stream.device.hub());
        let _blocked = is_foreign.then(|| self.device.blocked("waiting for another platform"));
        self.queue_waits(&mark.stamp.into(), &|_| "a mark".into())?;
        self.timeline.advance();
        Ok(())
    }

    /// Runs `callback` once the work queued so far is complete, or with the device's error.
    ///
    /// A stream's callbacks run in order, on a thread of their own, and do not hold its work up. They
    /// may use strex freely, and a panic in one goes no further. If this fails, or the process exits
    /// first, the callback does not run.
    pub fn then(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.timeline.then(self.tail()?, callback)
    }

    /// Drops `value` once the work queued so far can touch no memory.
    ///
    /// Buffers never need this; it is for what foreign work uses. If the end of that work cannot be
    /// known, as in a capture or a raw scope, the value is leaked.
    pub fn drop_after(&self, value: impl Send + 'static) -> Result<()> {
        struct Held<T>(ManuallyDrop<T>, Stamp);
        impl<T> Drop for Held<T> {
            fn drop(&mut self) {
                if release("waiting to drop a value", || self.1.outlast()) {
                    // SAFETY: the value is dropped here alone, and `self` is not used again.
                    unsafe { ManuallyDrop::drop(&mut self.0) };
                }
            }
        }
        match self.tail() {
            Ok(stamp) => {
                let held = Held(ManuallyDrop::new(value), stamp);
                self.timeline.then(stamp, move |_| drop(held))
            }
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            Err(error) => {
                std::mem::forget(value);
                Err(error)
            }
        }
    }
}

impl Mark {
    /// Whether the stream has reached the mark. Never blocks.
    pub fn is_complete(&self) -> Result<bool> {
        self.stream.device.hub().check()?;
        self.stamp.poll()
    }

    /// Blocks until the stream has reached the mark.
    pub fn wait(&self) -> Result<()> {
        self.wait_as("waiting for a mark")
    }

    pub(super) fn wait_as(&self, reason: &str) -> Result<()> {
        self.stream.device.hub().check()?;
        let _blocked = self.stream.device.blocked(reason);
        self.stamp.wait()
    }

    /// Runs `callback` once the stream has reached the mark, as [`Stream::then`] does.
    pub fn then(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.stream.device.hub().check()?;
        self.stream.timeline.then(self.stamp, callback)
    }
}

/// The future of a [`Mark`].
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct MarkFuture {
    completion: Completion,
    stream: Stream,
}

impl IntoFuture for Mark {
    type Output = Result<()>;
    type IntoFuture = MarkFuture;

    fn into_future(self) -> MarkFuture {
        MarkFuture { completion: self.stamp.into_future(), stream: self.stream }
    }
}

impl Future for MarkFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.stream.device.hub().check()?;
        Pin::new(&mut self.completion).poll(context)
    }
}
