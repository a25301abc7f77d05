//! The types that can be multiplied.

// The sealed trait's constant cannot be named outside this crate.
#![allow(private_interfaces)]

use half::{bf16, f16};
use strex_device::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    F16,
    Bf16,
    F32,
    F64,
}

impl Type {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// The type of `a` and `b`, and that of `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Types {
    pub(crate) input: Type,
    pub(crate) output: Type,
}

mod sealed {
    pub trait Element {
        const TYPE: super::Type;
    }

    pub trait Output<T> {}
}

/// A matrix's element: `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
///
/// Products of 16-bit elements are summed in `f32`.
pub trait Element: Pod + sealed::Element {}

/// The element of a product of two matrices of `T`: `T` itself, or `f32` if `T` has 16 bits.
#[diagnostic::on_unimplemented(
    message = "a product of `{T}` matrices cannot be stored as `{Self}`",
    note = "`c` has the type of `a` and `b`, or is `f32` if they are `f16` or `bf16`"
)]
pub trait Output<T>: Element + sealed::Output<T> {}

macro_rules! elements {
    ($($element:ty: $type:ident => $($output:ty),*;)*) => {$(
        impl Element for $element {}
        impl sealed::Element for $element {
            const TYPE: Type = Type::$type;
        }
        $(
            impl Output<$element> for $output {}
            impl sealed::Output<$element> for $output {}
        )*
    )*};
}

elements! {
    f16: F16 => f16, f32;
    bf16: Bf16 => bf16, f32;
    f32: F32 => f32;
    f64: F64 => f64;
}
