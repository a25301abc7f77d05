//! Points in a stream: to wait for, or to call back at.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use strex_event::{Completion, Stamp, release};
use strex_platform::{ErrorKind, Result};

use crate::Stream;

/// A point in a stream, like a recorded CUDA event. Get one from [`Stream::mark`].
///
/// Block on it, `.await` it on any executor, or make another stream [wait for
/// it](Stream::wait_for). To measure time, use a [`Timestamp`](crate::Timestamp) instead.
///
/// # Examples
///
/// Keep the host at most two steps ahead of the device:
///
/// ```
/// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
/// # let mut state = stream.alloc::<u32>(1024)?;
/// let mut in_flight = std::collections::VecDeque::new();
/// for step in 0..10 {
///     stream.fill(&mut state, step)?;
///     in_flight.push_back(stream.mark()?);
///     if in_flight.len() > 2 {
///         in_flight.pop_front().unwrap().wait()?;
///     }
/// }
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// # Errors
///
/// Its methods and its future give [the errors of its device](crate::Device#errors).
#[derive(Clone, Debug)]
pub struct Mark {
    pub(crate) stamp: Stamp,
    pub(crate) stream: Stream,
}

impl Stream {
    /// Marks the end of the work queued so far.
    ///
    /// A mark also lets streams overlap more. Another stream that needs this work waits only up to
    /// the mark, and not for what is queued after it. strex marks copies by itself, and work that
    /// waited for another stream.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] while this thread captures the stream.
    pub fn mark(&self) -> Result<Mark> {
        let stamp = self.tail()?;
        self.timeline.mark()?;
        Ok(Mark { stamp, stream: self.clone() })
    }

    /// Makes later work on this stream wait for a mark. Compare `cudaStreamWaitEvent`.
    ///
    /// Work that shares a buffer is ordered without this. The call blocks only if the mark is on
    /// another platform.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] while this thread captures the stream.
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
    /// A stream's callbacks run in order, on a thread of their own. Unlike CUDA's host functions,
    /// they do not hold up the stream, and may use strex freely. A panic in one goes no further. If
    /// the process exits first, the callback does not run.
    ///
    /// # Examples
    ///
    /// Tell a scheduler that a request is done:
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let (done, scheduler) = std::sync::mpsc::channel();
    /// let reply = stream.zeros::<f32>(1024)?;
    /// stream.then(move |outcome| drop(done.send(outcome)))?;
    /// scheduler.recv().unwrap()?;
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] while this thread captures the stream. After any error, the
    /// callback does not run.
    pub fn then(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.timeline.then(self.tail()?, callback)
    }

    /// Keeps `value` alive until the work queued so far has ended, or its device is lost.
    ///
    /// Use it for what foreign work uses, such as a library's descriptor. Buffers never need it.
    ///
    /// # Errors
    ///
    /// As for [`then`](Self::then). If the end of the work cannot be known, as in a capture or a
    /// raw scope, the value is leaked.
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
