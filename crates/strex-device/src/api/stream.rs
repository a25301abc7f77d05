//! Streams: making them, allocating for them, and waiting on them.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use strex_bfc::Request;
use strex_event::{Stamp, Stamps, Timeline};
use strex_platform::{ErrorKind, Priority, Result, StreamHandle, process};

use crate::api::view::Span;
use crate::memory::{Backing, Client, Storage};
use crate::{Buffer, Device, capture, invalid, scope};

/// A queue of work on a device. Its work runs in order, and apart from the host.
///
/// Work on different streams is ordered only by the buffers that it shares, and needs no manual
/// call. Clones are the same stream, and any thread may use one. Dropping a stream does not wait.
#[derive(Clone)]
pub struct Stream {
    pub(crate) timeline: Arc<Timeline>,
    /// Zero for the device's main stream, and then in order of creation.
    pub(crate) index: u64,
    /// The main stream has none, since it lasts as long as the device.
    _lease: Option<Arc<Lease>>,
    pub(crate) device: Device,
}

/// Retires a stream when its last clone is dropped.
struct Lease {
    index: u64,
    device: Device,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if process::check().is_ok() {
            self.device.work().remove(self.index);
        }
    }
}

impl Device {
    /// The device's main stream: the same one at every call.
    pub fn stream(&self) -> Stream {
        Stream { timeline: self.work().main.clone(), index: 0, _lease: None, device: self.clone() }
    }

    /// Creates a stream.
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(Priority::Normal)
    }

    /// Creates a stream whose work the device prefers, or defers.
    pub fn new_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Ok(self.lease(Timeline::new(self.hub(), priority)?))
    }

    /// Uses a stream that foreign code owns, and never destroys it.
    ///
    /// Marks, callbacks and `synchronize` cover the foreign work on it too. CUDA's per-thread stream
    /// is refused, since it is a different queue on each thread.
    ///
    /// # Safety
    ///
    /// The handle is a stream of this device's driver. It stays alive, and is not captured by foreign
    /// code, until the result, its clones and the buffers adopted on it are dropped.
    pub unsafe fn adopt_stream(&self, handle: StreamHandle) -> Result<Stream> {
        // SAFETY: the caller keeps the stream for the lease, whose end marks all numbered work.
        Ok(self.lease(unsafe { Timeline::adopt(self.hub(), handle) }?))
    }

    fn lease(&self, timeline: Arc<Timeline>) -> Stream {
        let index = self.work().add(&timeline);
        let lease = Arc::new(Lease { index, device: self.clone() });
        Stream { timeline, index, _lease: Some(lease), device: self.clone() }
    }
}

impl Stream {
    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The driver's handle. Work that is queued on it outside [`raw`](Self::raw) is not tracked.
    pub fn handle(&self) -> StreamHandle {
        self.timeline.handle()
    }

    /// Allocates a buffer, with unspecified contents, for use first on this stream.
    ///
    /// When memory is short this waits for work whose buffers were dropped. If it still runs out, the
    /// error's [`detail`](crate::Error::detail) is an [`OutOfMemory`](crate::OutOfMemory).
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = Span::bytes_for::<T>(len)?;
        self.device.hub().check()?;
        if capture::is_active()
            && let Some(temporary) = self.alloc_temporary(bytes)?
        {
            return temporary.cast();
        }
        let (storage, address) = self.alloc_storage(bytes)?;
        Ok(Buffer::new(storage, Span { address, bytes }))
    }

    /// The usual case is apart from the rest, so that its block stays in registers. Handing the block on
    /// through memory makes an allocation a third slower.
    fn alloc_storage(&self, bytes: usize) -> Result<(Arc<Storage>, u64)> {
        if !self.device.watches_next()
            && let Ok(request) = Request::new(bytes as u64)
            && let Some((block, address, inherited)) =
                self.device.pool().take_ready(Client::Stream(self), request)
        {
            let backing = Backing::Pool { block, home: self.timeline.id(), is_watched: false };
            return Ok((Storage::new(&self.device, backing, inherited.into()), address));
        }
        self.alloc_any_storage(bytes)
    }

    #[cold]
    fn alloc_any_storage(&self, bytes: usize) -> Result<(Arc<Storage>, u64)> {
        let (backing, address, inherited) = self.alloc_block(bytes)?;
        Ok((Storage::new(&self.device, backing, inherited.into()), address))
    }

    /// Memory from the pool, its address, and the work that its first use must follow.
    pub(super) fn alloc_block(&self, bytes: usize) -> Result<(Backing, u64, Stamps)> {
        if bytes == 0 {
            return Ok((Backing::None, 0, Stamps::new()));
        }
        let is_watched = self.device.watches_next();
        let mut gap = if is_watched { self.device.gap_after(bytes as u64) } else { 0 };
        let (block, address, inherited) = loop {
            let padded = (bytes as u64).saturating_add(gap);
            match self.device.pool().allocate(Client::Stream(self), padded) {
                Err(error) if gap > 0 && error.kind() == ErrorKind::OutOfMemory => gap = 0,
                grant => break grant?,
            }
        };
        if is_watched {
            self.device.watch(address, bytes);
        }
        Ok((Backing::Pool { block, home: self.timeline.id(), is_watched }, address, inherited))
    }

    /// Blocks until the work queued so far is complete, and its callbacks have run.
    ///
    /// Inside a callback it waits for the work alone.
    pub fn synchronize(&self) -> Result<()> {
        let (tail, _blocked) = (self.tail()?, self.device.blocked("synchronizing a stream"));
        self.timeline.synchronize(tail)
    }

    /// The stamp of all work so far, foreign work included.
    pub(crate) fn tail(&self) -> Result<Stamp> {
        self.check_live()?;
        Ok(self.timeline.tail())
    }

    /// Fails if what this thread queues here is not yet, or will never be, a numbered operation.
    pub(crate) fn check_live(&self) -> Result<()> {
        self.device.hub().check()?;
        scope::forbid_raw()?;
        if capture::with_current(|capture| capture.has_taken(self).then_some(())).is_some() {
            return Err(invalid(
                "this stream's work is being captured and has not run, so a capture cannot hold a wait \
                 for it, a download to ordinary memory or a copy between cards; do this before or after \
                 a replay, or queue the work inside `outside_capture`",
            ));
        }
        Ok(())
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.timeline, &other.timeline)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream {} of {}", self.index, self.device.name())
    }
}
