//! The types of a tensor's elements.

use strex_device::Pod;

macro_rules! data_types {
    ($($name:ident $size:literal $doc:literal,)*) => {
        /// The type of a tensor's elements. A type of under eight bits takes a byte for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $(#[doc = $doc] $name,)*
        }

        impl DataType {
            /// The bytes of one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$name => $size,)*
                }
            }
        }
    };
}

data_types! {
    Bool 1 "A byte that is 0 or 1.",
    I2 1 "A signed integer of 2 bits.",
    I4 1 "A signed integer of 4 bits.",
    I8 1 "`i8`.",
    I16 2 "`i16`.",
    I32 4 "`i32`.",
    I64 8 "`i64`.",
    U2 1 "An unsigned integer of 2 bits.",
    U4 1 "An unsigned integer of 4 bits.",
    U8 1 "`u8`.",
    U16 2 "`u16`.",
    U32 4 "`u32`.",
    U64 8 "`u64`.",
    QI8 1 "A quantized value in an `i8`.",
    QI16 2 "A quantized value in an `i16`.",
    QI32 4 "A quantized value in an `i32`.",
    QU8 1 "A quantized value in a `u8`.",
    QU16 2 "A quantized value in a `u16`.",
    F4E2M1Fn 1 "A finite float with 2 bits of exponent and 1 of mantissa.",
    F8E4M3Fn 1 "A float with 4 bits of exponent, 3 of mantissa and no infinity.",
    F8E4M3Fnuz 1 "As `F8E4M3Fn`, with no negative zero.",
    F8E4M3B11Fnuz 1 "As `F8E4M3Fnuz`, with an exponent bias of 11.",
    F8E5M2 1 "A float with 5 bits of exponent and 2 of mantissa.",
    F8E5M2Fnuz 1 "As `F8E5M2`, with no infinity and no negative zero.",
    BF16 2 "The upper half of an `f32`.",
    F16 2 "An IEEE half-precision float.",
    F32 4 "`f32`.",
    F64 8 "`f64`.",
    Complex64 8 "Two `f32`s, the real part first.",
    Complex128 16 "Two `f64`s, the real part first.",
}

/// A Rust type that stands for a [`DataType`] of its size.
///
/// Implement it for your own half-precision or complex types.
pub trait Element: Pod {
    /// The type that it stands for.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($type:ty => $name:ident),*) => {$(
        impl Element for $type {
            const TYPE: DataType = DataType::$name;
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, [f32; 2] => Complex64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, f64 => F64, [f64; 2] => Complex128);

/// `T`'s type. It does not compile if their sizes differ.
pub(crate) const fn type_of<T: Element>() -> DataType {
    const { assert!(size_of::<T>() == T::TYPE.size(), "an `Element` has the size of its type") };
    T::TYPE
}
