//! Host memory that devices copy to and from asynchronously.
//!
//! The host's slices are sound because only `&mut PinnedBuffer` can be an operation's destination,
//! no graph can hold one, and a slice is handed out only after the work that conflicts with it.

use std::fmt;
use std::ops::RangeBounds;
use std::{ptr, slice};

use bytemuck::Pod;
use strex_platform::{Result, process};

use crate::api::view::Span;
use crate::memory::{Access, Backing, Storage};
use crate::{Buffer, Device, View, ViewMut, scope};

/// An array in pooled, page-locked host memory, for [`Stream::copy`](crate::Stream::copy).
///
/// It is ordered as a [`Buffer`] is, and the host takes its turn too: getting a slice waits for the
/// copies that it would race with.
pub struct PinnedBuffer<T>(pub(crate) Buffer<T>);

impl Device {
    /// Allocates pinned host memory, with unspecified contents.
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

    /// A range of elements to copy from.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.0.view(range)
    }

    /// A range of elements to copy to.
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.0.view_mut(range)
    }

    /// The elements, once the copies into them are complete.
    pub fn read(&self) -> Result<&[T]> {
        let first = await_host_turn(View::from(self).bytes(), false)?;
        // SAFETY: the elements are aligned and initialised. No write is pending, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { slice::from_raw_parts(first.cast(), self.len()) })
    }

    /// The elements, once every copy to or from them is complete.
    pub fn write(&mut self) -> Result<&mut [T]> {
        let first = await_host_turn(View::from(&*self).bytes(), true)?;
        // SAFETY: the elements are aligned and initialised. No work is pending, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(first.cast(), self.len()) })
    }
}

/// The first byte of a pinned view, once the host may read it, or write it.
pub(crate) fn await_host_turn(view: View<'_, u8>, write: bool) -> Result<*mut u8> {
    process::check()?;
    scope::forbid_raw()?;
    let access = view.storage.access.lock().clone();
    // A lost device spoils the contents only if it was to write them.
    access.before(false).wait()?;
    access.before(write).outlast()?;
    Ok(ptr::with_exposed_provenance_mut(view.address() as usize))
}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned{:?}", self.0)
    }
}
