//! Host memory that devices copy to and from asynchronously.
//!
//! The host's slices are sound for two reasons. An operation can write only a `&mut PinnedBuffer`,
//! and a slice is handed out only after the work that conflicts with it has ended. That is the
//! host's *turn*.
//!
//! A replay borrows no buffer, so the first reason does not cover graphs. While a graph has a
//! pinned buffer, the host gets slices only under the buffer's lock, which replays take too.

use std::fmt;
use std::ops::RangeBounds;
use std::{ptr, slice};

use bytemuck::Pod;
use strex_event::Stamps;
use strex_platform::{Result, process};

use crate::api::view::Span;
use crate::memory::{Access, Backing, Storage};
use crate::{Buffer, Device, View, ViewMut, capture, invalid, scope};

/// An array in page-locked host memory, which a device can copy to and from without staging.
///
/// Get one from [`Device::alloc_pinned`], and pass it to [`Stream::copy`](crate::Stream::copy). A
/// kernel can also take it as it takes a [`Buffer`], and reaches it over the bus.
///
/// Its uses are ordered as a `Buffer`'s are, and so are the host's: getting a slice waits for the
/// work that it would race with.
///
/// # Examples
///
/// Decode each batch straight into pinned memory:
///
/// ```
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// # let stream = device.stream();
/// let (mut staged, mut batch) = (device.alloc_pinned::<u8>(4)?, stream.alloc(4)?);
/// for image in 1..=3 {
///     staged.write()?.fill(image); // This waits until the last copy has read it.
///     stream.copy(&mut batch, &staged)?;
/// }
/// assert_eq!(stream.download(&batch)?, [3; 4]);
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// # Errors
///
/// Getting a slice gives [`DeviceLost`](crate::ErrorKind::DeviceLost) if a lost device was to write
/// the buffer. It gives [`InvalidArgument`](crate::ErrorKind::InvalidArgument) inside a raw scope,
/// or if this thread is capturing work that conflicts with the slice.
pub struct PinnedBuffer<T>(pub(crate) Buffer<T>);

impl Device {
    /// Allocates pinned host memory from a pool, with unspecified contents. Compare
    /// `cudaHostAlloc`.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the pool would exceed [its
    /// limit](crate::Options::pinned_limit), or the driver cannot pin more.
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let bytes = Span::bytes_for::<T>(len)?;
        // Even an empty one has a block, which is what marks it as the host's.
        let (block, address) =
            self.hub().call(|_| self.pinned_pool().allocate(self, bytes.max(1) as u64))?;
        let storage = Storage::new(self, Backing::Pinned(block), Access::default());
        Ok(PinnedBuffer(Buffer::new(storage, Span { address, bytes })))
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A range of elements to read.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.0.view(range)
    }

    /// A range of elements to write.
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.0.view_mut(range)
    }

    /// The elements, once the work that writes them is complete.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) while a [`Graph`](crate::Graph) uses
    /// the buffer. Call [`read_with`](Self::read_with) then.
    pub fn read(&self) -> Result<&[T]> {
        let first = await_host_turn(View::from(self).bytes(), false)?;
        // SAFETY: the elements are aligned and initialised. No write is pending, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { slice::from_raw_parts(first.cast(), self.len()) })
    }

    /// The elements, once all work on them is complete.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) while a [`Graph`](crate::Graph) uses
    /// the buffer. Call [`write_with`](Self::write_with) then.
    pub fn write(&mut self) -> Result<&mut [T]> {
        let first = await_host_turn(View::from(&*self).bytes(), true)?;
        // SAFETY: the elements are aligned and initialised. No work is pending, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(first.cast(), self.len()) })
    }

    /// Gives the elements to `body`, once the work that writes them is complete.
    ///
    /// This is how the host reads what a graph has written. Replays that use the buffer wait for `body`
    /// to return, and inside it strex cannot queue work or wait for any.
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// # let stream = device.stream();
    /// let (mut input, mut output) = (device.alloc_pinned::<u32>(1)?, device.alloc_pinned(1)?);
    /// let (graph, ()) = stream.capture(|| {
    ///     let mut on_device = stream.alloc(1)?;
    ///     stream.copy(&mut on_device, &input)?;
    ///     stream.copy(&mut output, &on_device)
    /// })?;
    /// input.write_with(|tokens| tokens[0] = 7)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(output.read_with(|tokens| tokens[0])?, 7);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    pub fn read_with<R>(&self, body: impl FnOnce(&[T]) -> R) -> Result<R> {
        in_host_turn(View::from(self).bytes(), false, |first| {
            // SAFETY: the elements are aligned and initialised, and nothing writes them during the turn.
            body(unsafe { slice::from_raw_parts(first.cast(), self.len()) })
        })
    }

    /// As [`read_with`](Self::read_with), to change the elements once all work on them is complete.
    pub fn write_with<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        in_host_turn(View::from(&*self).bytes(), true, |first| {
            // SAFETY: the elements are aligned and initialised. No work uses them during the turn, and
            // the host has no other slice while `self` is borrowed.
            body(unsafe { slice::from_raw_parts_mut(first.cast(), self.len()) })
        })
    }
}

/// Blocks until the host may read a pinned view, or write it, and returns its first byte. Fails if
/// a graph uses the buffer.
pub(crate) fn await_host_turn(view: View<'_, u8>, write: bool) -> Result<*mut u8> {
    if view.storage.is_in_graph() {
        return Err(invalid(
            "a graph uses this pinned buffer, and a replay could start while the host holds a slice of \
             it; use `read_with` or `write_with`",
        ));
    }
    check_host_may_wait(view, write)?;
    let work = work_before(&view.storage.access.lock(), view, write);
    wait_for_work(work, view)
}

/// Gives the first byte of a pinned view to `body`, during which the host may read it, or write it.
pub(crate) fn in_host_turn<R>(
    view: View<'_, u8>,
    write: bool,
    body: impl FnOnce(*mut u8) -> R,
) -> Result<R> {
    check_host_may_wait(view, write)?;
    let locked = view.storage.access.lock();
    let work = work_before(&locked, view, write);
    let _turn = view.storage.is_in_graph().then_some(locked);
    let first = wait_for_work(work, view)?;
    Ok(scope::in_raw(|| body(first)))
}

fn check_host_may_wait(view: View<'_, u8>, write: bool) -> Result<()> {
    process::check()?;
    scope::forbid_raw()?;
    capture::with_current(|capture| capture.check_apart(&[view.used(write)]).err())
        .map_or(Ok(()), Err)
}

/// Two sets of work: what writes a view, and everything that the host's use of it must wait for.
fn work_before(access: &Access, view: View<'_, u8>, write: bool) -> [Stamps; 2] {
    [false, write].map(|write| access.before_part(view.used(write).extent(), write))
}

fn wait_for_work([writes, all]: [Stamps; 2], view: View<'_, u8>) -> Result<*mut u8> {
    let is_idle = all.iter().all(|stamp| stamp.is_complete());
    let _blocked =
        (!is_idle).then(|| view.storage.device.blocked("waiting to use a pinned buffer"));
    // A lost device spoils the contents only if it was to write them.
    writes.wait()?;
    all.outlast()?;
    Ok(ptr::with_exposed_provenance_mut(view.address() as usize))
}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned{:?}", self.0)
    }
}
