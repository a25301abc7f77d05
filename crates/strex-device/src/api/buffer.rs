//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use strex_platform::Result;

use crate::api::view::Span;
use crate::capture::Loan;
use crate::memory::{Backing, OwnedStorage, Storage};
use crate::{Device, View, ViewMut, invalid};

/// An array in a device's memory, which is freed when it is dropped.
///
/// Get one from [`Stream::alloc`](crate::Stream::alloc), [`zeros`](crate::Stream::zeros) or
/// [`upload`](crate::Stream::upload). A new buffer is aligned to 256 bytes.
///
/// Use it on any stream of its card and from any thread. An operation that takes `&Buffer` reads
/// it, and one that takes `&mut Buffer` writes it. On the device, a read waits for earlier writes,
/// and a write waits for earlier reads and writes. Drop the buffer at any time: the next owner of
/// its memory waits for the work that is still in flight.
///
/// # Examples
///
/// Clear one row of a matrix, and read another:
///
/// ```
/// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
/// let mut matrix = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// stream.fill(matrix.view_mut(..3)?, 0.0)?;
/// assert_eq!(stream.download(matrix.view(3..)?)?, [4.0, 5.0, 6.0]);
/// assert_eq!(stream.download(&matrix)?, [0.0, 0.0, 0.0, 4.0, 5.0, 6.0]);
/// # Ok::<(), strex_device::Error>(())
/// ```
pub struct Buffer<T> {
    /// Set if the buffer is a temporary in a graph pool. All such buffers share the pool's one
    /// storage.
    pub(crate) loan: Option<Loan>,
    pub(crate) storage: OwnedStorage,
    pub(crate) span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    #[inline]
    pub(crate) fn new(storage: Arc<Storage>, span: Span) -> Self {
        Self { storage: storage.into(), span, loan: None, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len::<T>()
    }

    /// The most elements that it can be [resized](crate::Stream::resize) to. For a buffer that is not
    /// growable, that is its length.
    pub fn capacity(&self) -> usize {
        self.storage.growable().map_or(self.span.bytes, |growable| growable.capacity)
            / size_of::<T>()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }

    /// The device address of the first element.
    ///
    /// Work that reaches the buffer this way must still declare it, with
    /// [`Indirect`](crate::Indirect) or [`Stream::raw`](crate::Stream::raw).
    pub fn address(&self) -> u64 {
        self.span.address
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// A range of elements to read.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the range is not within the
    /// buffer.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        View::from(self).view(range)
    }

    /// A range of elements to write. It fails as [`view`](Self::view) does.
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.shared_mut().view_mut(range)
    }

    /// The whole buffer, to write through a shared handle such as a reference-counted tensor's.
    ///
    /// This cannot race: operations on the same bytes take effect in the order in which they were queued.
    pub fn shared_mut(&self) -> ViewMut<'_, T> {
        ViewMut::new(&self.storage, self.span)
    }

    /// The same memory with another element type.
    ///
    /// # Examples
    ///
    /// Read a file's bytes as floats:
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let bytes = stream.upload(&1.5f32.to_ne_bytes())?;
    /// assert_eq!(stream.download(&bytes.cast::<f32>()?)?, [1.5]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the memory is not a whole number
    /// of aligned `U`s. The buffer is then dropped. To keep it, cast a [view](View::cast) instead.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>> {
        let span = self.span.cast::<U>()?;
        Ok(Buffer { storage: self.storage, span, loan: self.loan, element: PhantomData })
    }

    /// Splits the elements from `at` on into a buffer of their own, without copying them.
    ///
    /// Each part can then have its own owner. The memory is freed when both are dropped.
    ///
    /// # Examples
    ///
    /// Upload a layer in one piece, and then separate its weights from its bias:
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let mut weights = stream.upload(&[1.0f32, 2.0, 3.0, 0.5])?;
    /// let bias = weights.split_off(3)?;
    /// assert_eq!((weights.len(), stream.download(&bias)?), (3, vec![0.5]));
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `at` is above the length, if the
    /// buffer is growable, or if a [`Graph`](crate::Graph) uses it.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let (head, tail) = (self.span.slice::<T>(..at)?, self.span.slice::<T>(at..)?);
        if self.storage.growable().is_some() {
            return Err(invalid("a growable buffer cannot be split"));
        }
        let whole = Arc::get_mut(&mut self.storage)
            .ok_or_else(|| invalid("a buffer cannot be split while a graph uses it"))?;
        let access = whole.access.get_mut().clone();
        let whole = self.storage.whole().clone();
        let part = |span| {
            Self::new(
                Storage::new(&whole.device, Backing::Part(whole.clone()), access.clone()),
                span,
            )
        };
        *self = part(head);
        Ok(part(tail))
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        write!(
            f,
            "Buffer<{element}>[{}] at {:#x} on {}",
            self.len(),
            self.address(),
            self.device().name()
        )
    }
}
