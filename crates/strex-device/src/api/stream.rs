//! Streams: making them, allocating for them, and waiting on them.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use strex_event::{Stamp, Stamps, Timeline};
use strex_platform::{Error, ErrorKind, Priority, Result, StreamHandle, process};

use crate::api::view::Span;
use crate::memory::{Backing, Client, Storage};
use crate::{Buffer, Device, capture, invalid, scope};

/// A queue of work on a device. Its work runs in order, while the calling thread goes on.
///
/// Unlike CUDA's streams, these need no events between them. When work uses a [`Buffer`] that
/// another stream has used, strex queues the wait that it needs. Work that shares no buffer is not
/// ordered, and may overlap.
///
/// Clones are the same stream, and any thread may use one. Dropping a stream does not wait for its
/// work.
///
/// | To | Call |
/// |---|---|
/// | Allocate | [`alloc`](Self::alloc), [`zeros`](Self::zeros), [`alloc_growable`](Self::alloc_growable) |
/// | Move data | [`upload`](Self::upload), [`download`](Self::download), [`copy`](Self::copy), [`fill`](Self::fill) |
/// | Run a kernel | [`launch`](Self::launch) |
/// | Wait | [`synchronize`](Self::synchronize), [`mark`](Self::mark), [`then`](Self::then) |
/// | Use a graph | [`capture`](Self::capture), [`replay`](Self::replay) |
/// | Call a vendor's library | [`raw`](Self::raw) |
///
/// # Examples
///
/// Upload batches on one stream while another stream works on them:
///
/// ```
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// let (loader, compute) = (device.new_stream()?, device.stream());
/// let mut all = compute.alloc::<u32>(6)?;
/// for (i, batch) in [[1, 2], [3, 4], [5, 6]].iter().enumerate() {
///     let input = loader.upload(batch)?;
///     // The copy waits for the upload. `input` may be dropped before either has run.
///     compute.copy(all.view_mut(2 * i..2 * i + 2)?, &input)?;
/// }
/// assert_eq!(compute.download(&all)?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// # Errors
///
/// Every method can give [the errors of its device](Device#errors). A method that queues work or
/// waits for it also gives [`InvalidArgument`](crate::ErrorKind::InvalidArgument) in these cases:
///
/// - It is called inside a [raw scope](Self::raw).
/// - A buffer is on another card. Bring it over with [`copy`](Self::copy) first.
/// - This thread is [capturing](Self::capture) the stream, and the call needs the work to have run,
///   as a download does.
///
/// It gives [`DeviceLost`](crate::ErrorKind::DeviceLost) if it needs data that another card was to
/// write, and that card is lost.
#[derive(Clone)]
pub struct Stream {
    pub(crate) timeline: Arc<Timeline>,
    /// Zero for the device's main stream, and then in order of creation.
    pub(crate) index: u64,
    /// Shared by the stream's clones. The main stream has no owner, since it lasts as long as the
    /// device.
    _owner: Option<Arc<StreamOwner>>,
    pub(crate) device: Device,
}

/// Takes a stream off its device's list when the stream's last clone is dropped.
struct StreamOwner {
    index: u64,
    device: Device,
}

impl Drop for StreamOwner {
    fn drop(&mut self) {
        if process::check().is_ok() {
            self.device.timelines().remove(self.index);
        }
    }
}

impl Device {
    /// The device's main stream: the same one at every call.
    ///
    /// It is not CUDA's default stream, and does not synchronize with other streams.
    pub fn stream(&self) -> Stream {
        Stream {
            timeline: self.timelines().main.clone(),
            index: 0,
            _owner: None,
            device: self.clone(),
        }
    }

    /// Creates a stream.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the process has 65,536 streams already.
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(Priority::Normal)
    }

    /// As [`new_stream`](Self::new_stream), for work that the device should run ahead of other
    /// streams' work, or behind it.
    pub fn new_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Ok(self.register_stream(Timeline::new(self.hub(), priority)?))
    }

    /// Wraps a stream that foreign code owns, such as PyTorch's current stream. strex never
    /// destroys it.
    ///
    /// Marks, callbacks and `synchronize` cover the foreign work on it too.
    ///
    /// # Examples
    ///
    /// Queue work on another library's stream:
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_sim::Sim::builder().build().platform(), 0)?;
    /// # let theirs = device.new_stream()?;
    /// # let handle = theirs.handle();
    /// // SAFETY: the library keeps its stream for longer than `stream` lives.
    /// let stream = unsafe { device.adopt_stream(handle) }?;
    /// let counts = stream.zeros::<u32>(16)?;
    /// stream.synchronize()?;
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for CUDA's per-thread stream, which
    ///   is a different queue on each thread.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the backend cannot adopt streams, or as
    ///   for [`new_stream`](Self::new_stream).
    ///
    /// # Safety
    ///
    /// The handle is a stream of this device's driver. It stays alive, and is not captured by
    /// foreign code, until the result, its clones and the buffers adopted on it are dropped.
    pub unsafe fn adopt_stream(&self, handle: StreamHandle) -> Result<Stream> {
        // SAFETY: the caller keeps the stream until its `StreamOwner` is dropped. That drop records
        // a mark behind all the work that was numbered.
        Ok(self.register_stream(unsafe { Timeline::adopt(self.hub(), handle) }?))
    }

    fn register_stream(&self, timeline: Arc<Timeline>) -> Stream {
        let index = self.timelines().add(&timeline);
        let owner = Arc::new(StreamOwner { index, device: self.clone() });
        Stream { timeline, index, _owner: Some(owner), device: self.clone() }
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

    /// Allocates a buffer of `len` elements, with unspecified contents. Compare `cudaMallocAsync`.
    ///
    /// Any stream may use the buffer, but the allocator picks memory that suits this one. When
    /// memory is short, the call waits for the work that still uses dropped buffers, and takes
    /// their memory.
    ///
    /// # Examples
    ///
    /// Halve a batch until it fits:
    ///
    /// ```
    /// use strex_device::ErrorKind;
    /// # let options = strex_device::Options::new().memory_cap(100 << 20);
    /// # let platform = strex_sim::Sim::builder().build().platform();
    /// # let stream = strex_device::Device::open_with(platform, 0, options)?.stream();
    ///
    /// let mut len = 256 << 20;
    /// let batch = loop {
    ///     match stream.alloc::<u8>(len) {
    ///         Err(error) if error.kind() == ErrorKind::OutOfMemory => len /= 2,
    ///         result => break result?,
    ///     }
    /// };
    /// assert_eq!(batch.len(), 64 << 20); // This device is capped at 100 MiB.
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the buffer does not fit. The device stays usable. The error's
    /// [`detail`](crate::Error::detail) is an [`OutOfMemory`](crate::OutOfMemory) with the
    /// allocator's figures, unless the size is more than any memory holds.
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = Span::bytes_for::<T>(len)?;
        self.device.hub().check()?;
        // The usual case is inlined, so that the new buffer stays in registers.
        if !capture::is_active()
            && let Some((storage, address)) = self.take_ready_storage(bytes)
        {
            return Ok(Buffer::new(storage, Span { address, bytes }));
        }
        self.alloc_slowly(bytes)
    }

    /// Fails unless `owner` is this stream's device. `subject` starts the message, as in "the pool is".
    #[inline]
    pub(super) fn check_device(&self, subject: &str, owner: &Device) -> Result<()> {
        if *owner == self.device { Ok(()) } else { Err(self.wrong_device(subject, owner)) }
    }

    #[cold]
    fn wrong_device(&self, subject: &str, owner: &Device) -> Error {
        let (there, here) = (owner.name(), self.device.name());
        let is_twin = there == here && owner.is_same_card(&self.device);
        let advice =
            if is_twin { ", which was opened separately; open it once and clone it" } else { "" };
        invalid(format_args!(
            "{subject} on {there}, but the stream is on another device, {here}{advice}"
        ))
    }

    /// Allocates inside a capture, for the sanitizer, or when no free block is ready for this stream.
    #[cold]
    fn alloc_slowly<T: Pod>(&self, bytes: usize) -> Result<Buffer<T>> {
        if capture::is_active()
            && let Some(temporary) = self.alloc_temporary(bytes)?
        {
            return temporary.cast();
        }
        let (backing, address, inherited) = self.alloc_block(bytes)?;
        let storage = Storage::new(&self.device, backing, inherited.into());
        Ok(Buffer::new(storage, Span { address, bytes }))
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
    /// Inside a callback it waits for the work alone. A [`download`](Self::download) waits by
    /// itself, so few programs need this.
    ///
    /// # Errors
    ///
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if that work faulted, and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) while this thread captures the
    /// stream.
    pub fn synchronize(&self) -> Result<()> {
        let (tail, _blocked) = (self.tail()?, self.device.blocked("synchronizing a stream"));
        self.timeline.synchronize(tail)
    }

    /// The stamp of all work so far, foreign work included.
    pub(crate) fn tail(&self) -> Result<Stamp> {
        self.check_live()?;
        Ok(self.timeline.tail())
    }

    /// Fails unless this thread can wait for the stream's work. It cannot in a raw scope, whose
    /// work has no stamp yet, or while it captures the stream, since captured work never gets one.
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
