//! The types that ranks exchange, and the arithmetic of reducing them on the CPU.

// The sealed trait's constant cannot be named outside this crate.
#![allow(private_interfaces)]

use std::fmt;

use half::{bf16, f16};
use strex_device::Pod;

/// How the ranks' elements are combined. Integers wrap round when they overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least. If one is a NaN, the result may or may not be.
    Min,
    /// The greatest. If one is a NaN, the result may or may not be.
    Max,
    /// The sum divided by the number of ranks. Integers round towards zero.
    Average,
}

impl Reduction {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 5] =
        [Self::Sum, Self::Product, Self::Min, Self::Max, Self::Average];
}

mod sealed {
    pub trait Element {
        const TYPE: super::Type;
    }
}

/// An element that ranks exchange: `i8`, `u8`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`, or the `half`
/// crate's `f16` and `bf16`. To move any other type, cast its view to `u8`.
pub trait Element: Pod + sealed::Element {}

trait Arithmetic: Copy + PartialOrd {
    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn divide(self, ranks: u32) -> Self;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Arithmetic for $integer {
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn multiply(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            fn divide(self, ranks: u32) -> Self {
                (i128::from(self) / i128::from(ranks)) as Self
            }
        }
    )*};
}
integers!(i8 u8 i32 u32 i64 u64);

macro_rules! floats {
    ($($float:ty: $from_f64:expr;)*) => {$(
        impl Arithmetic for $float {
            fn add(self, other: Self) -> Self {
                self + other
            }
            fn multiply(self, other: Self) -> Self {
                self * other
            }
            fn divide(self, ranks: u32) -> Self {
                $from_f64(f64::from(self) / f64::from(ranks))
            }
        }
    )*};
}
floats! {
    f16: f16::from_f64;
    bf16: bf16::from_f64;
    f32: |value| value as f32;
    f64: f64::from;
}

/// # Safety
///
/// Both have `count` elements, which nothing else uses. They need not be aligned.
unsafe fn update<T: Copy>(into: *mut T, from: *const T, count: usize, with: impl Fn(T, T) -> T) {
    for i in 0..count {
        // SAFETY: the caller's promise.
        unsafe {
            let (into, from) = (into.add(i), from.add(i));
            into.write_unaligned(with(into.read_unaligned(), from.read_unaligned()));
        }
    }
}

/// # Safety
///
/// As for [`update`].
unsafe fn combine<T: Arithmetic>(reduction: Reduction, into: *mut T, from: *const T, count: usize) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match reduction {
            Reduction::Sum | Reduction::Average => update(into, from, count, T::add),
            Reduction::Product => update(into, from, count, T::multiply),
            Reduction::Min => update(into, from, count, |a, b| if b < a { b } else { a }),
            Reduction::Max => update(into, from, count, |a, b| if b > a { b } else { a }),
        }
    }
}

macro_rules! elements {
    ($($element:ident: $type:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Type { $($type,)* }

        impl Type {
            /// In the order of their numbers.
            pub(crate) const ALL: &[Self] = &[$(Self::$type),*];

            pub(crate) fn size(self) -> usize {
                match self { $(Self::$type => size_of::<$element>(),)* }
            }

            /// Combines `from` into `into`. An average is only summed.
            ///
            /// # Safety
            ///
            /// Both have `count` elements of this type, which nothing else uses.
            pub(crate) unsafe fn combine(self, how: Reduction, into: *mut u8, from: *const u8, count: usize) {
                match self {
                    // SAFETY: the caller's promise is the same.
                    $(Self::$type => unsafe { combine::<$element>(how, into.cast(), from.cast(), count) },)*
                }
            }

            /// Turns sums into averages.
            ///
            /// # Safety
            ///
            /// There are `count` elements of this type, which nothing else uses.
            pub(crate) unsafe fn divide(self, sums: *mut u8, count: usize, ranks: u32) {
                match self {$(
                    // SAFETY: the caller's promise is the same.
                    Self::$type => unsafe {
                        update::<$element>(sums.cast(), sums.cast(), count, |sum, _| sum.divide(ranks));
                    },
                )*}
            }
        }

        impl fmt::Display for Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$type => stringify!($element),)* })
            }
        }

        $(
            impl Element for $element {}
            impl sealed::Element for $element {
                const TYPE: Type = Type::$type;
            }
        )*
    };
}

elements! {
    i8: I8, u8: U8, i32: I32, u32: U32, i64: I64, u64: U64, f16: F16, bf16: Bf16, f32: F32, f64: F64,
}
