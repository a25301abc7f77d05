//! Loading tensors from TensorFlow's `TensorProto` bytes.
//!
//! Parsing takes memory in proportion to the message, never to the shape that it claims. A compact
//! tensor is expanded only where it is loaded, and only after its size has passed the limit.

mod wire;

use std::fmt;

use prost::Message;
use prost::bytes::Bytes;
use strex_device::{Result, Stream, ViewMut};

use crate::tensor::{byte_size, host_vec};
use crate::{DataType, Tensor, invalid};

/// The most that a protocol buffer holds.
const MOST_MESSAGE_BYTES: usize = i32::MAX as usize;

const DEFAULT_LIMIT: u64 = 4 << 30;

/// A tensor in TensorFlow's `TensorProto` format, checked and ready to load.
///
/// ```
/// use strex_exec::TensorProto;
///
/// // tf.make_tensor_proto(7, tf.int32, shape=[3])
/// let proto = TensorProto::parse(b"\x08\x03\x12\x04\x12\x02\x08\x03\x3a\x01\x07")?;
/// let tensor = proto.to_device(&strex::open(0)?.stream())?;
/// assert_eq!(tensor.to_vec::<i32>()?, [7, 7, 7]);
/// # Ok::<(), strex::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorProto {
    dtype: DataType,
    shape: Vec<usize>,
    /// A whole number of elements, and no more than the shape has. The last one fills the rest.
    given: Bytes,
}

impl TensorProto {
    /// Reads a serialized message whose tensor takes at most 4 GiB.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) if the message is malformed,
    ///   or its tensor is too large.
    /// - [`Unsupported`](strex_device::ErrorKind::Unsupported) for a type that is not plain data,
    ///   such as strings.
    pub fn parse(message: &[u8]) -> Result<Self> {
        Self::parse_with_limit(message, DEFAULT_LIMIT)
    }

    /// As [`parse`](Self::parse), for a tensor that takes at most `limit` bytes once it is loaded.
    pub fn parse_with_limit(message: &[u8], limit: u64) -> Result<Self> {
        Self::read(message, limit).map_err(|error| error.context("reading a TensorProto"))
    }

    fn read(message: &[u8], limit: u64) -> Result<Self> {
        if message.len() > MOST_MESSAGE_BYTES {
            return Err(invalid("it is 2 GiB or longer, which no protocol buffer is"));
        }
        // The tensor's content is then a part of this copy, which the decoder cannot fail to make.
        let mut copy = host_vec(message.len())?;
        copy.extend_from_slice(message);
        let proto = wire::TensorProto::decode(Bytes::from(copy))
            .map_err(|error| invalid(format_args!("it is cut short or malformed ({error})")))?;
        let (dtype, shape) = (proto.data_type()?, proto.shape()?);
        let bytes = byte_size(dtype, &shape)?;
        let takes = format_args!("{dtype:?}{shape:?} takes {bytes} bytes");
        if bytes as u64 > limit {
            return Err(invalid(format_args!("{takes}, but the limit is {limit}")));
        }
        let is_full = !proto.tensor_content.is_empty();
        let given = if is_full { proto.tensor_content } else { proto.listed(dtype)?.into() };
        if given.len() > bytes || (is_full && given.len() < bytes) {
            return Err(invalid(format_args!("{takes}, but its values take {}", given.len())));
        }
        if dtype == DataType::Bool && given.iter().any(|&byte| byte > 1) {
            return Err(invalid("it has a Bool that is neither 0 nor 1"));
        }
        Ok(Self { dtype, shape, given })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// Its sides, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Queues loading it on the stream's device, through pinned memory.
    ///
    /// Only the values that the message holds are copied. The device itself repeats the last one.
    pub fn to_device(&self, stream: &Stream) -> Result<Tensor> {
        let tensor = Tensor::alloc(stream, self.dtype, &self.shape)?;
        let (buffer, given) = (tensor.buffer()?, self.given.len());
        stream.upload_into(buffer.shared_mut().view_mut(..given)?, &self.given)?;
        let (rest, filler) = (buffer.shared_mut().view_mut(given..)?, self.filler());
        match filler.len() {
            1 => fill::<u8>(stream, rest, filler),
            2 => fill::<u16>(stream, rest, filler),
            4 => fill::<u32>(stream, rest, filler),
            8 => fill::<u64>(stream, rest, filler),
            _ => fill::<u128>(stream, rest, filler),
        }?;
        Ok(tensor)
    }

    /// Loads it on the host.
    pub fn to_host(&self) -> Result<Tensor> {
        Tensor::host_with(self.dtype, &self.shape, |bytes| {
            let (head, rest) = bytes.split_at_mut(self.given.len());
            head.copy_from_slice(&self.given);
            let filler = self.filler();
            rest.chunks_exact_mut(filler.len()).for_each(|element| element.copy_from_slice(filler));
        })
    }

    /// The element that follows the given ones: the last of them, or zero.
    fn filler(&self) -> &[u8] {
        let size = self.dtype.size();
        self.given.rchunks_exact(size).next().unwrap_or(&[0; 16][..size])
    }
}

fn fill<T: bytemuck::Pod>(stream: &Stream, bytes: ViewMut<'_, u8>, element: &[u8]) -> Result<()> {
    stream.fill(bytes.cast::<T>()?, bytemuck::pod_read_unaligned(element))
}

impl fmt::Debug for TensorProto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorProto of {:?}{:?}", self.dtype, self.shape)
    }
}
