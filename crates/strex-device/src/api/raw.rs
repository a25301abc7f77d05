//! Working with foreign code: handing out raw handles, and taking in foreign memory.

use std::cell::RefCell;
use std::fmt;

use bytemuck::Pod;
use strex_platform::{ContextHandle, FunctionHandle, Result, StreamHandle};

use crate::api::view::Span;
use crate::memory::{Backing, Storage, Use, UseList};
use crate::order::{Kind, Operation};
use crate::profile::{Started, Task};
use crate::{Buffer, Kernel, Stream, Uses, View, capture, invalid, scope};

/// The driver's handles that foreign code needs, inside [`Stream::raw`].
pub struct Raw<'a> {
    stream: &'a Stream,
    context: ContextHandle,
    /// The kernels and workspaces that the scope has handed out. They must live until its work has
    /// a stamp.
    kernels: RefCell<Vec<Kernel>>,
    scratch: RefCell<Vec<Buffer<u8>>>,
    // `drop` ends the operation first, and then the two lists above are dropped.
    operation: Option<Operation<'a>>,
    handle: StreamHandle,
    profiled: Option<Started>,
}

impl Stream {
    /// Runs foreign code, such as a call to cuBLAS or NCCL, and orders its work like strex's own.
    ///
    /// `uses` declares the buffers that the work reads and writes. strex queues the waits that they
    /// need, and makes the device current. Then `body` gets the driver's handles and the buffers'
    /// pointers. It must queue all of its work on [`Raw::stream`] before it returns.
    ///
    /// The time inside `body` is a *raw scope*. In it, strex can allocate, but cannot queue work or
    /// synchronize. Other threads' work on those buffers waits for the scope to end.
    ///
    /// # Examples
    ///
    /// Call a library that takes pointers, a workspace and a stream:
    ///
    /// ```
    /// # use strex_device::StreamHandle;
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// # unsafe fn vendor_sort(_: *const u32, _: *mut u32, _: usize, _: *mut u8, _: StreamHandle) {}
    /// let (keys, mut sorted) = (stream.upload(&[3u32, 1, 2])?, stream.alloc::<u32>(3)?);
    /// stream.raw((&keys, &mut sorted), |raw, (keys, sorted)| {
    ///     let workspace = raw.scratch::<u8>(4096)?;
    ///     // SAFETY: both arrays have three elements, and the work goes to the scope's stream.
    ///     unsafe { vendor_sort(keys, sorted, 3, workspace, raw.stream()) };
    ///     Ok::<(), strex_device::Error>(())
    /// })??;
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a buffer is on another card, or
    /// inside another raw scope. After any error, `body` has not run.
    pub fn raw<U: Uses, R>(
        &self,
        uses: U,
        body: impl FnOnce(&Raw<'_>, U::Pointers) -> R,
    ) -> Result<R> {
        let mut list = UseList::new();
        uses.declare(&mut list);
        self.check_reach(&list)?;
        let mut operation = Operation::new(self, Kind::Compute);
        operation.prepare(&mut list)?;
        let raw = Raw::new(operation, &uses, &list)?;
        Ok(scope::in_raw(|| body(&raw, uses.pointers())))
    }

    /// Declares that foreign work which is already queued on this stream uses a buffer. Compare
    /// PyTorch's `record_stream`.
    ///
    /// Later uses of the buffer follow that work, and so does the next owner of its memory. This
    /// call queues nothing.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) while this thread captures the
    /// stream.
    pub fn record_use<'a, T: Pod>(&self, buffer: impl Into<View<'a, T>>) -> Result<()> {
        self.check_live()?;
        let buffer = buffer.into();
        // SAFETY: the stream is this device's.
        unsafe { self.device.assume_written(self.handle(), buffer.span.range()) }?;
        buffer.storage.access.lock().join(&self.timeline.advance().into());
        Ok(())
    }

    /// Wraps device memory that foreign code owns, such as a PyTorch tensor's. strex never frees
    /// it.
    ///
    /// Work on the buffer follows what is queued on this stream so far. Once the buffer is dropped,
    /// later work on this stream follows all of its uses. So the memory's owner can go on as if
    /// they had all been on this stream.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the address is null or is not
    /// aligned for `T`, or if the range overflows.
    ///
    /// # Safety
    ///
    /// `len` elements at `address` are memory of this card that no other buffer holds. Until the
    /// buffer, its parts and every graph that uses it are dropped, and the work here at that time is
    /// complete, the memory stays allocated, and foreign work on it is declared by
    /// [`raw`](Self::raw) or [`record_use`](Self::record_use).
    pub unsafe fn adopt_buffer<T: Pod>(&self, address: u64, len: usize) -> Result<Buffer<T>> {
        self.device.hub().check()?;
        let span = Span { address, bytes: Span::bytes_for::<T>(len)? }.cast::<T>()?;
        if address.checked_add(span.bytes as u64).is_none() || (address == 0 && len > 0) {
            return Err(invalid(format_args!("there cannot be {len} elements at {address:#x}")));
        }
        let before = strex_event::Stamps::from(self.timeline.advance());
        Ok(Buffer::new(
            Storage::new(&self.device, Backing::Foreign(Box::new(self.clone())), before.into()),
            span,
        ))
    }
}

impl<'a> Raw<'a> {
    /// Makes the device of a prepared operation current.
    pub(super) fn new(
        operation: Operation<'a>,
        uses: &impl Uses,
        list: &[Use<'_>],
    ) -> Result<Self> {
        let (stream, handle) = (operation.stream, operation.handle);
        // SAFETY: the operation's stream is this one, or the one that captures it.
        unsafe { stream.device.assume_all_written(handle, &|work| uses.describe(work)) }?;
        let context = stream.device.hub().call(|executor| executor.make_current())?;
        let (kernels, scratch) = Default::default();
        let name = || scope::label().unwrap_or_else(|| "raw scope".into());
        let profiled = operation
            .profiler()
            .map(|profiler| profiler.start(stream, Task::on("raw", name(), list)));
        Ok(Self { stream, context, kernels, scratch, operation: Some(operation), handle, profiled })
    }

    /// The device's context, which is current on this thread.
    pub fn context(&self) -> ContextHandle {
        self.context
    }

    /// The stream to queue the work on. In a capture, it is the one that records.
    pub fn stream(&self) -> StreamHandle {
        self.handle
    }

    /// A kernel's handle, for a launch that strex does not offer. Its module stays loaded until the
    /// scope's work is complete.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the kernel was loaded on another
    /// device.
    pub fn function(&self, kernel: &Kernel) -> Result<FunctionHandle> {
        let handle = kernel.function_for(self.stream)?.handle;
        self.kernels.borrow_mut().push(kernel.clone());
        Ok(handle)
    }

    /// Allocates a library's workspace, which lasts until the scope's work is complete. It fails as
    /// [`Stream::alloc`] does.
    pub fn scratch<T: Pod>(&self, len: usize) -> Result<*mut T> {
        let buffer = self.stream.alloc::<T>(len)?;
        let used = View::from(&buffer).used(true);
        capture::of(self.stream, |capture| capture.add_to_last(used)).unwrap_or_else(|| {
            let cause = |_| "a library's workspace".into();
            self.stream
                .follow(buffer.storage.access.lock().before(true), &cause, || Ok(()))
                .map(drop)
        })?;
        // SAFETY: the scope's stream is this device's.
        unsafe { self.stream.device.assume_written(self.handle, buffer.span.range()) }?;
        let pointer = buffer.address() as *mut T;
        self.scratch.borrow_mut().push(buffer.cast()?);
        Ok(pointer)
    }
}

impl Drop for Raw<'_> {
    fn drop(&mut self) {
        if let Some((started, profiler)) = self.profiled.take().zip(self.stream.device.profiler()) {
            profiler.finish(self.stream, started, true);
        }
        if self.operation.take().is_some_and(|operation| !operation.is_captured()) {
            let stamp = self.stream.timeline.last();
            self.scratch
                .get_mut()
                .iter()
                .for_each(|buffer| buffer.storage.access.lock().stamp(true, stamp));
        }
    }
}

impl fmt::Debug for Raw<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").field("context", &self.context).field("stream", &self.handle).finish()
    }
}
