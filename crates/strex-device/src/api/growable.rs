//! Buffers that grow and shrink in place.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use parking_lot::Mutex;
use strex_desc::ByteSize;
use strex_event::Stamps;
use strex_platform::Result;

use crate::api::view::Span;
use crate::memory::{Backing, Growable, Storage};
use crate::order::Kind;
use crate::setup::Notice;
use crate::{Buffer, Stream, View, capture, invalid, scope};

impl Stream {
    /// Allocates a buffer of `len` elements that can [grow in place](Self::resize) to `capacity`.
    ///
    /// Use it for a cache whose final size is not known, such as a language model's keys and values.
    /// It reserves addresses for its capacity, and takes memory only for its length, in whole pages.
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let mut cache = stream.alloc_growable::<u32>(2, 1 << 24)?;
    /// stream.fill(&mut cache, 1)?;
    /// let address = cache.address();
    /// stream.resize(&mut cache, 3)?;
    /// stream.fill(cache.view_mut(2..)?, 2)?;
    /// assert_eq!((cache.address(), stream.download(&cache)?), (address, vec![1, 1, 2]));
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// On a device whose memory is not in pages, it takes its whole capacity at once. strex warns of
    /// that the first time, and [`Buffer::backed_len`] shows it.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `len` is above `capacity`, or
    ///   inside a capture.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if memory runs out.
    pub fn alloc_growable<T: Pod>(&self, len: usize, capacity: usize) -> Result<Buffer<T>> {
        self.check_resizing(len, capacity)?;
        let (bytes, most) = (Span::bytes_for::<T>(len)?, Span::bytes_for::<T>(capacity)?);
        let device = &self.device;
        let private = device.pool().reserve_private(self, bytes as u64, most as u64)?;
        let reach = private.as_ref().map_or(most, |range| most.min(range.size() as usize));
        let (backing, address, inherited) = match private {
            Some(range) => {
                let (address, is_watched) = (range.address(), device.watches_next());
                if is_watched {
                    device.watch(address, reach);
                }
                (
                    Backing::Pages { range: Box::new(Mutex::new(range)), is_watched },
                    address,
                    Stamps::new(),
                )
            }
            None => self.alloc_whole_capacity(most)?,
        };
        let reach = address..address + reach as u64;
        let growable = Growable { capacity: most, reach, captured_end: address.into(), backing };
        let storage = Storage::new(device, Backing::Growable(Box::new(growable)), inherited.into());
        let buffer = Buffer::new(storage, Span { address, bytes });
        self.tell_sanitizer(View::from(&buffer)).map(|()| buffer)
    }

    fn alloc_whole_capacity(&self, bytes: usize) -> Result<(Backing, u64, Stamps)> {
        static WARNING: Once = Once::new();
        let (name, size) = (self.device.name(), ByteSize(bytes as u64));
        let text =
            format!("{name} has no pages, so a growable buffer takes its whole {size} at once");
        let memory = self.alloc_block(bytes).map_err(|error| error.context(&text))?;
        WARNING.call_once(|| Notice::Warning(text).report());
        Ok(memory)
    }

    /// Changes the length of a [growable](Self::alloc_growable) buffer. Its address stays, and so do the
    /// elements that it keeps. New elements have unspecified contents.
    ///
    /// Growing waits for no work, unless memory is short. Shrinking gives whole pages back, and first
    /// blocks until the work on them is complete.
    ///
    /// Graphs that use the buffer stay valid. A kernel that was captured with the whole buffer may use
    /// the length that the buffer has at each replay. Copies and fills keep the length that they were
    /// captured with, so the memory that was captured is not given back while a graph uses the buffer.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the buffer is not growable or is
    ///   another device's, if `len` is above its capacity, or inside a capture.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if memory runs out.
    ///
    /// After an error, the buffer keeps its length and contents.
    pub fn resize<T: Pod>(&self, buffer: &mut Buffer<T>, len: usize) -> Result<()> {
        let (storage, address) = (&buffer.storage, buffer.address());
        let growable = storage
            .growable()
            .ok_or_else(|| invalid("only a buffer from `alloc_growable` can be resized"))?;
        self.check_device("the buffer is", &storage.device)?;
        self.check_resizing(len, buffer.capacity())?;
        let span = Span { address, bytes: Span::bytes_for::<T>(len)? };
        if !storage.is_in_graph() {
            growable.captured_end.store(address, Relaxed);
        }
        let captured = growable.captured_end.load(Relaxed) - address;
        let (pool, wanted) = (self.device.pool(), captured.max(span.bytes as u64));
        let mut pages = if let Backing::Pages { range, .. } = &growable.backing {
            Some(range.lock())
        } else {
            None
        };
        if let Some(range) = &mut pages {
            pool.grow_private(self, range, wanted)?;
        }
        self.tell_sanitizer(View::<T>::new(storage, span))?;
        let shrinks = span.bytes <= buffer.span.bytes;
        if let Some(range) = pages
            .as_mut()
            .filter(|range| shrinks && range.kept_bytes(wanted) < range.mapped_bytes())
        {
            let spare = address + range.kept_bytes(wanted)..u64::MAX;
            let work = storage.access.lock().before_part(spare, true);
            let _blocked = self.device.blocked("shrinking a buffer");
            work.outlast()?;
            // Some pages may be gone even if this fails, so the buffer is shorter either way. Pages
            // that the driver would not unmap are logged, and are freed with the buffer.
            let _ = pool.shrink_private(self, range, wanted);
        }
        buffer.span = span;
        Ok(())
    }

    fn check_resizing(&self, len: usize, capacity: usize) -> Result<()> {
        self.device.hub().check()?;
        scope::forbid_raw()?;
        if capture::of(self, |_| ()).is_some() {
            return Err(invalid(
                "a replay cannot make or resize a growable buffer; do that outside the capture",
            ));
        }
        if len > capacity {
            return Err(invalid(format_args!(
                "{len} elements are more than the capacity of {capacity}"
            )));
        }
        Ok(())
    }

    /// Tells the sanitizer the buffer's new length, in order with the other work on the buffer.
    fn tell_sanitizer<T: Pod>(&self, whole: View<'_, T>) -> Result<()> {
        let Some(sanitizer) = self.device.sanitizer() else { return Ok(()) };
        self.begin(whole.used(true), Kind::Compute)?.queue_unprofiled(|_, stream| {
            // SAFETY: the operation's stream is live.
            unsafe { sanitizer.set_length(stream, whole.span.range()) }
        })
    }
}

impl<T: Pod> Buffer<T> {
    /// How many elements it has memory for now: at least its length, and at most its capacity.
    pub fn backed_len(&self) -> usize {
        match self.storage.growable().map(|growable| &growable.backing) {
            Some(Backing::Pages { range, .. }) if strex_platform::process::check().is_ok() => {
                (range.lock().mapped_bytes() as usize / size_of::<T>()).min(self.capacity())
            }
            _ => self.capacity(),
        }
    }
}
