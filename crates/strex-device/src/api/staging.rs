//! Moving data between the host's ordinary memory and buffers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytemuck::Pod;
use strex_platform::{Error, ErrorKind, Result};

use crate::api::copy::check_lengths;
use crate::api::pinned::in_host_turn;
use crate::memory::PIECE;
use crate::order::Kind;
use crate::{Buffer, Mark, MarkFuture, PinnedBuffer, Stream, View, ViewMut};

impl Stream {
    /// Allocates a buffer, and queues copying `data` into it.
    ///
    /// The data is staged in pinned memory before the call returns, so you can change or drop it at
    /// once.
    ///
    /// # Examples
    ///
    /// Send a prompt's tokens to the device, and read them back:
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let tokens = stream.upload(&[15496u32, 995])?;
    /// assert_eq!(stream.download(&tokens)?, [15496, 995]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if device memory or pinned memory runs out.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(data.len())?;
        self.upload_into(&mut buffer, data)?;
        Ok(buffer)
    }

    /// As [`upload`](Self::upload), into a buffer or view that exists already.
    ///
    /// In a capture, every replay uploads the data as it is now.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the lengths differ, and [`ErrorKind::OutOfMemory`] if
    /// pinned memory runs out.
    pub fn upload_into<'a, T: Pod>(
        &self,
        destination: impl Into<ViewMut<'a, T>>,
        data: &[T],
    ) -> Result<()> {
        let destination = destination.into().0;
        check_lengths(destination.len(), data.len())?;
        self.upload_bytes(destination.bytes(), bytemuck::cast_slice(data))
    }

    pub(crate) fn upload_bytes(&self, destination: View<'_, u8>, data: &[u8]) -> Result<()> {
        if destination.storage.is_pinned {
            self.check_live()?;
            // SAFETY: a pinned destination is borrowed exclusively, so `data` is elsewhere, and it is the
            // host's turn.
            return in_host_turn(destination, true, |first| unsafe {
                first.copy_from_nonoverlapping(data.as_ptr(), data.len());
            });
        }
        self.check_on_card(destination.storage)?;
        if data.is_empty() {
            return Ok(());
        }
        let mut operation = self.begin(destination.used(true), Kind::Copy)?;
        // SAFETY: the destination is as long as the data.
        unsafe { operation.upload(destination.address(), data) }
    }

    /// Copies a buffer or view to the host, and blocks until it is there.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::DeviceLost`] if earlier work faulted. This is where most programs learn of a
    ///   bad kernel.
    /// - [`ErrorKind::OutOfMemory`] if the host's ordinary or pinned memory runs out.
    /// - [`ErrorKind::InvalidArgument`] while this thread captures the stream, or work that writes
    ///   the source. In a graph, [`copy`](Self::copy) to a [`PinnedBuffer`] instead.
    pub fn download<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut data = zeroed_host_vec(source.len())?;
        self.download_into(&mut data, source)?;
        Ok(data)
    }

    /// As [`download`](Self::download), into a slice.
    ///
    /// # Errors
    ///
    /// As for `download`. Also [`ErrorKind::InvalidArgument`] if the lengths differ.
    pub fn download_into<'a, T: Pod>(
        &self,
        data: &mut [T],
        source: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let source = source.into();
        check_lengths(data.len(), source.len())?;
        self.download_bytes(bytemuck::cast_slice_mut(data), source.bytes())
    }

    pub(crate) fn download_bytes(&self, data: &mut [u8], source: View<'_, u8>) -> Result<()> {
        self.outside_capture(|| self.download_now(data, source))
    }

    fn download_now(&self, data: &mut [u8], source: View<'_, u8>) -> Result<()> {
        if source.storage.is_pinned {
            // SAFETY: a pinned source is borrowed, so `data` is elsewhere, and it is the host's turn.
            return in_host_turn(source, false, |first| unsafe {
                first.copy_to_nonoverlapping(data.as_mut_ptr(), data.len());
            });
        }
        self.check_on_card(source.storage)?;
        if data.is_empty() {
            return Ok(());
        }
        if data.len() > PIECE || !self.device.pinned_pool().make_room(self, data.len())? {
            self.await_turn(source.used(false))?;
        }
        let mut operation = self.begin(source.used(false), Kind::Download)?;
        // SAFETY: the source is as long as the data, and the stream is not being captured.
        unsafe { operation.download(data, source.address(), true) }
    }

    /// Queues copying a buffer or view to the host, and returns at once. The [`Download`] gives the
    /// data later.
    ///
    /// # Errors
    ///
    /// As for [`download`](Self::download). Here, all of the data must fit in pinned memory at
    /// once.
    pub fn download_async<'a, T: Pod>(
        &self,
        source: impl Into<View<'a, T>>,
    ) -> Result<Download<T>> {
        let source = source.into();
        let mut staged = self.device.alloc_pinned(source.len())?;
        self.outside_capture(|| self.copy(&mut staged, source))?;
        Ok(Download { staged, mark: self.mark()? })
    }
}

pub(crate) fn zeroed_host_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let mut data = host_vec(len)?;
    data.resize(len, T::zeroed());
    Ok(data)
}

fn host_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut data = Vec::new();
    let refused = |_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host has no room to download {len} elements"),
        )
    };
    data.try_reserve_exact(len).map_err(refused)?;
    Ok(data)
}

fn read_out<T: Pod>(staged: &PinnedBuffer<T>) -> Result<Vec<T>> {
    let mut data = host_vec(staged.len())?;
    data.extend_from_slice(staged.read()?);
    Ok(data)
}

/// Data on its way to the host, from [`Stream::download_async`].
///
/// Block on it, `.await` it on any executor, or hand it to a callback.
///
/// # Examples
///
/// Log one step's loss while the next step runs:
///
/// ```
/// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
/// let mut loss = stream.upload(&[0.5f32])?;
/// let last_loss = stream.download_async(&loss)?;
/// stream.fill(&mut loss, 0.25)?; // The next step may overwrite the buffer at once.
/// assert_eq!(last_loss.wait()?, [0.5]);
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// # Errors
///
/// Getting the data gives [the errors of its device](crate::Device#errors), or
/// [`ErrorKind::OutOfMemory`] if the host has no room for the `Vec`.
#[derive(Debug)]
#[must_use = "the data is lost unless it is waited for, awaited or given to a callback"]
pub struct Download<T: Pod> {
    staged: PinnedBuffer<T>,
    mark: Mark,
}

impl<T: Pod> Download<T> {
    /// Whether the data is there, so that [`wait`](Self::wait) would not block. This never blocks.
    pub fn is_complete(&self) -> Result<bool> {
        self.mark.is_complete()
    }

    /// Blocks until the data is there.
    pub fn wait(self) -> Result<Vec<T>> {
        self.mark.wait_as("waiting for a download")?;
        read_out(&self.staged)
    }

    /// Runs `callback` with the data, or the device's error, as [`Stream::then`] does.
    pub fn then(self, callback: impl FnOnce(Result<Vec<T>>) + Send + 'static) -> Result<()> {
        let Self { staged, mark } = self;
        mark.then(move |outcome| {
            let data = outcome.and_then(|()| read_out(&staged));
            drop(staged);
            callback(data);
        })
    }
}

/// The future of a [`Download`].
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct DownloadFuture<T: Pod> {
    staged: PinnedBuffer<T>,
    mark: MarkFuture,
}

impl<T: Pod> IntoFuture for Download<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = DownloadFuture<T>;

    fn into_future(self) -> DownloadFuture<T> {
        DownloadFuture { staged: self.staged, mark: self.mark.into_future() }
    }
}

impl<T: Pod> Future for DownloadFuture<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.mark).poll(context))?;
        Poll::Ready(read_out(&self.staged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_that_the_host_has_no_room_for_is_an_error() {
        assert_eq!(host_vec::<u8>(1 << 62).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
