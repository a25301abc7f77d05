//! The parts of TensorFlow's `TensorProto` that hold plain data, and which field holds which type.

use prost::Message;
use prost::bytes::Bytes;
use strex_device::{Error, ErrorKind, Result};

use crate::{DataType, invalid};

#[derive(Message)]
pub(super) struct TensorProto {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    tensor_shape: Option<TensorShapeProto>,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) tensor_content: Bytes,
    // Floats are read as their bits, which have the same encoding, so that a NaN keeps its payload.
    #[prost(fixed32, repeated, tag = "5")]
    float_val: Vec<u32>,
    #[prost(fixed64, repeated, tag = "6")]
    double_val: Vec<u64>,
    #[prost(int32, repeated, tag = "7")]
    int_val: Vec<i32>,
    #[prost(fixed32, repeated, tag = "9")]
    scomplex_val: Vec<u32>,
    #[prost(int64, repeated, tag = "10")]
    int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    bool_val: Vec<bool>,
    #[prost(fixed64, repeated, tag = "12")]
    dcomplex_val: Vec<u64>,
    #[prost(int32, repeated, tag = "13")]
    half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    uint64_val: Vec<u64>,
    #[prost(bytes = "vec", tag = "18")]
    float8_val: Vec<u8>,
}

#[derive(Message)]
struct TensorShapeProto {
    #[prost(message, repeated, tag = "2")]
    dim: Vec<Dim>,
    #[prost(bool, tag = "3")]
    unknown_rank: bool,
}

#[derive(Message)]
struct Dim {
    #[prost(int64, tag = "1")]
    size: i64,
}

/// TensorFlow's own limit.
const MOST_SIDES: usize = 254;

impl TensorProto {
    pub(super) fn data_type(&self) -> Result<DataType> {
        use DataType::*;
        let unsupported = |what: &str| Err(Error::new(ErrorKind::Unsupported, what));
        Ok(match self.dtype {
            0 => return Err(invalid("it has no type")),
            1 => F32,
            2 => F64,
            3 => I32,
            4 => U8,
            5 => I16,
            6 => I8,
            7 => return unsupported("its type, DT_STRING, cannot be copied as bytes"),
            8 => Complex64,
            9 => I64,
            10 => Bool,
            11 => QI8,
            12 => QU8,
            13 => QI32,
            14 => BF16,
            15 => QI16,
            16 => QU16,
            17 => U16,
            18 => Complex128,
            19 => F16,
            20 => return unsupported("its type, DT_RESOURCE, cannot be copied as bytes"),
            21 => return unsupported("its type, DT_VARIANT, cannot be copied as bytes"),
            22 => U32,
            23 => U64,
            24 => F8E5M2,
            25 => F8E4M3Fn,
            26 => F8E4M3Fnuz,
            27 => F8E4M3B11Fnuz,
            28 => F8E5M2Fnuz,
            29 => I4,
            30 => U4,
            31 => I2,
            32 => U2,
            33 => F4E2M1Fn,
            other => return unsupported(&format!("its type, number {other}, is unknown")),
        })
    }

    pub(super) fn shape(&self) -> Result<Vec<usize>> {
        let Some(TensorShapeProto { dim, unknown_rank }) = &self.tensor_shape else {
            return Ok(Vec::new());
        };
        if *unknown_rank {
            return Err(invalid("its rank is unknown"));
        }
        if dim.len() > MOST_SIDES {
            let rank = dim.len();
            return Err(invalid(format_args!("its rank is {rank}, but the limit is {MOST_SIDES}")));
        }
        let side = |&Dim { size }| {
            usize::try_from(size).map_err(|_| invalid(format_args!("it has a side of {size}")))
        };
        dim.iter().map(side).collect()
    }

    /// The bytes of the values that are listed. Values in another type's field are an error.
    pub(super) fn listed(mut self, dtype: DataType) -> Result<Vec<u8>> {
        use DataType::*;
        use std::mem::take;
        let bytes = match dtype {
            F32 => pack(take(&mut self.float_val), u32::to_le_bytes),
            F64 => pack(take(&mut self.double_val), u64::to_le_bytes),
            Complex64 => pack(take(&mut self.scomplex_val), u32::to_le_bytes),
            Complex128 => pack(take(&mut self.dcomplex_val), u64::to_le_bytes),
            I64 => pack(take(&mut self.int64_val), i64::to_le_bytes),
            U32 => pack(take(&mut self.uint32_val), u32::to_le_bytes),
            U64 => pack(take(&mut self.uint64_val), u64::to_le_bytes),
            Bool => pack(take(&mut self.bool_val), |value| [u8::from(value)]),
            I32 | QI32 => pack(take(&mut self.int_val), i32::to_le_bytes),
            I16 | QI16 => narrow(take(&mut self.int_val), dtype, i16::to_le_bytes)?,
            U16 | QU16 => narrow(take(&mut self.int_val), dtype, u16::to_le_bytes)?,
            I8 | QI8 | I4 | I2 => narrow(take(&mut self.int_val), dtype, i8::to_le_bytes)?,
            U8 | QU8 | U4 | U2 => narrow(take(&mut self.int_val), dtype, u8::to_le_bytes)?,
            F16 | BF16 => narrow(take(&mut self.half_val), dtype, u16::to_le_bytes)?,
            F4E2M1Fn | F8E4M3Fn | F8E4M3Fnuz | F8E4M3B11Fnuz | F8E5M2 | F8E5M2Fnuz => {
                take(&mut self.float8_val)
            }
        };
        if (Self { dtype: 0, tensor_shape: None, ..self }).encoded_len() > 0 {
            return Err(invalid(format_args!("it is {dtype:?}, but lists values of another type")));
        }
        if !bytes.len().is_multiple_of(dtype.size()) {
            return Err(invalid("its last complex number has no imaginary part"));
        }
        Ok(bytes)
    }
}

fn pack<T, const N: usize>(values: Vec<T>, to_bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    values.into_iter().map(to_bytes).collect::<Vec<_>>().into_flattened()
}

fn narrow<T: TryFrom<i32>, const N: usize>(
    values: Vec<i32>,
    dtype: DataType,
    to_bytes: impl Fn(T) -> [u8; N],
) -> Result<Vec<u8>> {
    let too_wide = |value| invalid(format_args!("its value {value} does not fit {dtype:?}"));
    let narrowed = values.into_iter().map(|value| T::try_from(value).map_err(|_| too_wide(value)));
    Ok(pack(narrowed.collect::<Result<_>>()?, to_bytes))
}
