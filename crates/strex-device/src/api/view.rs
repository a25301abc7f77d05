//! Borrowed ranges of buffers. Every operation takes its memory as one of these.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use strex_platform::{Error, ErrorKind, Result};

use crate::memory::{Storage, Use};
use crate::{Buffer, PinnedBuffer, invalid};

/// The alignment of every allocation.
const ALIGNMENT: usize = 256;

/// A range of bytes, which for its element type is aligned and a whole number of elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

impl Span {
    /// The size of `len` elements.
    #[inline]
    pub(crate) fn bytes_for<T>(len: usize) -> Result<usize> {
        const {
            assert!(
                align_of::<T>() <= ALIGNMENT,
                "an element cannot be aligned to more than 256 bytes"
            )
        };
        len.checked_mul(element_size::<T>()).ok_or_else(|| {
            let message = format!(
                "{len} elements of {} bytes are more than any memory holds",
                size_of::<T>()
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }

    #[inline]
    pub(crate) fn range(self) -> Range<u64> {
        self.address..self.address + self.bytes as u64
    }

    pub(crate) fn len<T>(self) -> usize {
        self.bytes / element_size::<T>()
    }

    pub(crate) fn slice<T>(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let len = self.len::<T>() as u128;
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(invalid(format_args!(
                "the range {start}..{end} is not within {len} elements"
            )));
        }
        let size = size_of::<T>();
        Ok(self.part(start as usize * size, (end - start) as usize * size))
    }

    /// Up to `most` bytes from `offset`, which is in bounds.
    pub(crate) fn part(self, offset: usize, most: usize) -> Self {
        Self { address: self.address + offset as u64, bytes: most.min(self.bytes - offset) }
    }

    pub(crate) fn cast<U>(self) -> Result<Self> {
        if self.bytes.is_multiple_of(element_size::<U>())
            && self.address.is_multiple_of(align_of::<U>() as u64)
        {
            return Ok(self);
        }
        let (Self { address, bytes }, element) = (self, std::any::type_name::<U>());
        Err(invalid(format_args!(
            "{bytes} bytes at {address:#x} are not a whole number of aligned `{element}`s"
        )))
    }
}

const fn element_size<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "an element cannot have a size of zero") };
    size_of::<T>()
}

/// A range of a [`Buffer`] or a [`PinnedBuffer`] that an operation reads: a device's `&[T]`.
///
/// Get one from [`Buffer::view`]. Wherever an operation takes a view, a reference to a whole buffer
/// will do.
///
/// # Errors
///
/// The methods of views give [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a range
/// that is out of bounds, and for a cast to a type whose size or alignment does not fit.
pub struct View<'a, T> {
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) span: Span,
    /// Whether it is all of its buffer.
    pub(crate) is_whole: bool,
    element: PhantomData<fn() -> T>,
}

/// A range of a [`Buffer`] or a [`PinnedBuffer`] that an operation writes, and may also read.
///
/// Get one from [`Buffer::view_mut`]. Wherever an operation takes one, a mutable reference to a
/// whole buffer will do. Its methods fail as [`View`]'s do.
///
/// Work on views that do not overlap is not ordered, so it can run at the same time.
///
/// # Examples
///
/// Load the two halves of a batch on two streams at once:
///
/// ```
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// let (left, right) = (device.stream(), device.new_stream()?);
/// let mut batch = left.alloc::<u32>(4)?;
/// left.upload_into(batch.view_mut(..2)?, &[1, 2])?;
/// right.upload_into(batch.view_mut(2..)?, &[3, 4])?;
/// assert_eq!(left.download(&batch)?, [1, 2, 3, 4]); // This waits for both.
/// # Ok::<(), strex_device::Error>(())
/// ```
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    /// A view of a whole buffer.
    #[inline]
    pub(crate) fn new(storage: &'a Arc<Storage>, span: Span) -> Self {
        Self { storage, span, is_whole: true, element: PhantomData }
    }

    #[inline]
    pub(crate) fn used(self, write: bool) -> Use<'a> {
        let Self { storage, span, is_whole, .. } = self;
        Use { storage, start: span.address, end: span.range().end, is_whole, write }
    }

    /// Some or all of its bytes, with any element type that fits them.
    #[inline]
    fn narrow<U>(self, span: Span) -> View<'a, U> {
        let is_whole = self.is_whole && span.bytes == self.span.bytes;
        View { storage: self.storage, span, is_whole, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len::<T>()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }

    /// The address of the first element; see [`Buffer::address`].
    pub fn address(&self) -> u64 {
        self.span.address
    }

    /// A range of this range.
    pub fn view(self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.narrow(self.span.slice::<T>(range)?))
    }

    /// The same bytes with another element type, whose size and alignment must fit.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        Ok(self.narrow(self.span.cast::<U>()?))
    }

    pub(crate) fn bytes(self) -> View<'a, u8> {
        self.narrow(self.span)
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    #[inline]
    pub(crate) fn new(storage: &'a Arc<Storage>, span: Span) -> Self {
        Self(View::new(storage, span))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The address of the first element; see [`Buffer::address`].
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// A range of this range.
    pub fn view_mut(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.view(range).map(Self)
    }

    /// The same bytes with another element type, whose size and alignment must fit.
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::new(&buffer.storage, buffer.span)
    }
}

impl<'a, T: Pod> From<&'a PinnedBuffer<T>> for View<'a, T> {
    fn from(buffer: &'a PinnedBuffer<T>) -> Self {
        Self::from(&buffer.0)
    }
}

impl<'a, T: Pod> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.0
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for ViewMut<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.shared_mut()
    }
}

impl<'a, T: Pod> From<&'a mut PinnedBuffer<T>> for ViewMut<'a, T> {
    fn from(buffer: &'a mut PinnedBuffer<T>) -> Self {
        buffer.0.shared_mut()
    }
}

impl<'a, T: Pod> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        Self(view.0)
    }
}

impl<T: Pod> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View<{}>[{}] at {:#x}", std::any::type_name::<T>(), self.len(), self.address())
    }
}

impl<T: Pod> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mutable {:?}", self.0)
    }
}
