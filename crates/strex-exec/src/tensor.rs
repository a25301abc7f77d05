//! The values that flow between ops: a type, a shape and shared memory.
//!
//! A tensor's memory always holds exactly the bytes that its type and shape need.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use strex_device::{Buffer, Device, Error, ErrorKind, Result, Stream, View, ViewMut};

use crate::dtype::type_of;
use crate::{DataType, Element, invalid};

/// A dense array on a device or on the host. Clones share its memory.
///
/// On a device its memory is a [`Buffer`]. So the work that uses it is ordered, and it may be
/// dropped while that work runs.
///
/// # Examples
///
/// Flatten an image without copying it:
///
/// ```
/// use strex_exec::Tensor;
///
/// let image = Tensor::upload(&strex::open(0)?.stream(), &[2, 2], &[1u8, 2, 3, 4])?;
/// let flat = image.reinterpret(image.dtype(), &[4])?;
/// assert_eq!(flat.to_vec::<u8>()?, [1, 2, 3, 4]);
/// assert_eq!(flat.to_vec::<f32>().unwrap_err().kind(), strex::ErrorKind::InvalidArgument);
/// # Ok::<(), strex::Error>(())
/// ```
///
/// # Errors
///
/// - [`ErrorKind::InvalidArgument`] if a shape does not match the data, if `T` is not the tensor's
///   type, or if a method for a device's tensor is called on the host's, or the reverse.
/// - [`ErrorKind::OutOfMemory`] if there is no room for a new tensor or a copy.
#[derive(Clone)]
pub struct Tensor {
    dtype: DataType,
    shape: SmallVec<[usize; 4]>,
    memory: Arc<Memory>,
}

enum Memory {
    Device(Buffer<u8>),
    /// The words align the bytes for every type.
    Host {
        words: Vec<u128>,
        bytes: usize,
    },
}

/// The bytes that a tensor needs.
pub(crate) fn byte_size(dtype: DataType, shape: &[usize]) -> Result<usize> {
    if shape.contains(&0) {
        return Ok(0);
    }
    shape.iter().try_fold(dtype.size(), |bytes, &side| bytes.checked_mul(side)).ok_or_else(|| {
        invalid(format_args!("a shape of {shape:?} has more elements than any memory holds"))
    })
}

fn check_size(dtype: DataType, shape: &[usize], bytes: usize) -> Result<()> {
    let needed = byte_size(dtype, shape)?;
    if needed != bytes {
        return Err(invalid(format_args!("{dtype:?}{shape:?} needs {needed} bytes, not {bytes}")));
    }
    Ok(())
}

impl Tensor {
    /// Allocates a tensor with unspecified contents, for use first on `stream`.
    pub fn alloc(stream: &Stream, dtype: DataType, shape: &[usize]) -> Result<Self> {
        Self::from_buffer(dtype, shape, stream.alloc(byte_size(dtype, shape)?)?)
    }

    /// Queues copying `data` to a new tensor on the stream's device.
    pub fn upload<T: Element>(stream: &Stream, shape: &[usize], data: &[T]) -> Result<Self> {
        check_size(type_of::<T>(), shape, size_of_val(data))?;
        Self::from_buffer(T::TYPE, shape, stream.upload(data)?.cast()?)
    }

    /// Gives a buffer a type and a shape, which must need all of its bytes.
    pub fn from_buffer(dtype: DataType, shape: &[usize], buffer: Buffer<u8>) -> Result<Self> {
        check_size(dtype, shape, buffer.len())?;
        Ok(Self { dtype, shape: shape.into(), memory: Arc::new(Memory::Device(buffer)) })
    }

    /// Copies `data` to a new tensor on the host, such as a shape that an op reads at once.
    pub fn on_host<T: Element>(shape: &[usize], data: &[T]) -> Result<Self> {
        check_size(type_of::<T>(), shape, size_of_val(data))?;
        Self::host_with(T::TYPE, shape, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(data)))
    }

    /// A tensor on the host, whose bytes `write` sets.
    pub(crate) fn host_with(
        dtype: DataType,
        shape: &[usize],
        write: impl FnOnce(&mut [u8]),
    ) -> Result<Self> {
        let bytes = byte_size(dtype, shape)?;
        let count = bytes.div_ceil(size_of::<u128>());
        let mut words = host_vec(count)?;
        words.resize(count, 0);
        write(&mut bytemuck::cast_slice_mut(&mut words)[..bytes]);
        Ok(Self { dtype, shape: shape.into(), memory: Arc::new(Memory::Host { words, bytes }) })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// Its sides, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes() / self.dtype.size()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.bytes() == 0
    }

    fn bytes(&self) -> usize {
        match &*self.memory {
            Memory::Device(buffer) => buffer.len(),
            Memory::Host { bytes, .. } => *bytes,
        }
    }

    /// The device that holds it, or `None` on the host.
    pub fn device(&self) -> Option<&Device> {
        match &*self.memory {
            Memory::Device(buffer) => Some(buffer.device()),
            Memory::Host { .. } => None,
        }
    }

    /// The same memory with another type or shape, which must need as many bytes.
    pub fn reinterpret(&self, dtype: DataType, shape: &[usize]) -> Result<Self> {
        check_size(dtype, shape, self.bytes())?;
        Ok(Self { dtype, shape: shape.into(), memory: self.memory.clone() })
    }

    /// Its memory on the device, whatever its type. A tensor on the host is an error.
    pub fn buffer(&self) -> Result<&Buffer<u8>> {
        match &*self.memory {
            Memory::Device(buffer) => Ok(buffer),
            Memory::Host { .. } => Err(invalid(format_args!("{self:?} is needed on a device"))),
        }
    }

    /// Its elements on the device, to read.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        self.check_type::<T>()?;
        View::from(self.buffer()?).cast()
    }

    /// Its elements on the device, to write. Every clone sees the write, as it would a variable's.
    pub fn view_mut<T: Element>(&self) -> Result<ViewMut<'_, T>> {
        self.check_type::<T>()?;
        self.buffer()?.shared_mut().cast()
    }

    /// Its memory on the host, whatever its type. A tensor on a device is an error.
    pub fn host_bytes(&self) -> Result<&[u8]> {
        match &*self.memory {
            Memory::Host { words, bytes } => Ok(&bytemuck::cast_slice(words)[..*bytes]),
            Memory::Device(_) => Err(invalid(format_args!("{self:?} is needed on the host"))),
        }
    }

    /// Its elements on the host.
    pub fn host<T: Element>(&self) -> Result<&[T]> {
        self.check_type::<T>()?;
        Ok(bytemuck::cast_slice(self.host_bytes()?))
    }

    /// Copies its elements out. From a device this uses the main stream, and blocks.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        match self.device() {
            Some(device) => device.stream().download(self.view()?),
            None => {
                let mut copy = host_vec(self.len())?;
                copy.extend_from_slice(self.host()?);
                Ok(copy)
            }
        }
    }

    /// The tensor itself if it is on the stream's device, and otherwise a copy that is queued there.
    pub fn to_device(&self, stream: &Stream) -> Result<Self> {
        let buffer = match &*self.memory {
            Memory::Device(buffer) if buffer.device() == stream.device() => return Ok(self.clone()),
            Memory::Device(buffer) => {
                let mut copy = stream.alloc(buffer.len())?;
                stream.copy(&mut copy, buffer)?;
                copy
            }
            Memory::Host { .. } => stream.upload(self.host_bytes()?)?,
        };
        Self::from_buffer(self.dtype, &self.shape, buffer)
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        if type_of::<T>() != self.dtype {
            return Err(invalid(format_args!("{self:?} is used as {:?}", T::TYPE)));
        }
        Ok(())
    }
}

/// An empty vector with room for `count` elements.
pub(crate) fn host_vec<T>(count: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(count).map_err(|_| {
        let bytes = count.saturating_mul(size_of::<T>());
        let message = format!("the host has no room for a tensor of {bytes} bytes");
        Error::new(ErrorKind::OutOfMemory, message)
    })?;
    Ok(vector)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.device().map_or("the host", Device::name);
        write!(f, "{:?}{:?} on {place}", self.dtype, self.shape())
    }
}
