//! The arithmetic of each element type.

use std::ops::{Add, Mul};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::Element;

/// The signature of `matrixmultiply`'s products: `m`, `k`, `n`, `alpha`, `a`, `b`, `beta` and `c`, each
/// matrix with its steps between rows and between columns.
#[rustfmt::skip]
type Gemm<S> = unsafe fn(
    usize, usize, usize, S, *const S, isize, isize, *const S, isize, isize, S, *mut S, isize, isize,
);

/// How many elements are converted and multiplied together.
pub(super) const LANES: usize = 16;

/// A type that products are summed in.
pub(super) trait Sum:
    Number<Sum = Self> + PartialEq + Add<Output = Self> + Mul<Output = Self>
{
    const GEMM: Gemm<Self>;

    fn from_f64(value: f64) -> Self;

    fn mul_add(self, factor: Self, term: Self) -> Self;
}

pub(super) trait Number: Element {
    type Sum: Sum;

    fn widen(self) -> Self::Sum;

    fn narrow(sum: Self::Sum) -> Self;

    #[inline(always)]
    fn scalar(value: f64) -> Self::Sum {
        Sum::from_f64(value)
    }

    /// The slices have one length.
    #[inline(always)]
    fn widen_slice(from: &[Self], to: &mut [Self::Sum]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen());
    }

    /// # Safety
    ///
    /// With `AVX2`, the processor has AVX2 and F16C.
    #[inline(always)]
    unsafe fn widen_lanes<const AVX2: bool>(from: &[Self; LANES]) -> [Self::Sum; LANES] {
        let mut lanes = [Self::scalar(0.0); LANES];
        Self::widen_slice(from, &mut lanes);
        lanes
    }
}

macro_rules! sums {
    ($($sum:ty: $gemm:path;)*) => {$(
        impl Sum for $sum {
            const GEMM: Gemm<Self> = $gemm;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                <$sum>::mul_add(self, factor, term)
            }
        }

        impl Number for $sum {
            type Sum = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(sum: Self) -> Self {
                sum
            }
        }
    )*};
}

sums! {
    f32: matrixmultiply::sgemm;
    f64: matrixmultiply::dgemm;
}

impl Number for bf16 {
    type Sum = f32;

    /// `to_f32` tests for a NaN, which keeps a loop from being a plain shift of a vector.
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(sum: f32) -> Self {
        Self::from_f32(sum)
    }
}

impl Number for f16 {
    type Sum = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn narrow(sum: f32) -> Self {
        Self::from_f32(sum)
    }

    #[inline(always)]
    fn widen_slice(from: &[Self], to: &mut [f32]) {
        from.convert_to_f32_slice(to);
    }

    #[inline(always)]
    unsafe fn widen_lanes<const AVX2: bool>(from: &[Self; LANES]) -> [f32; LANES] {
        #[cfg(target_arch = "x86_64")]
        if AVX2 {
            use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
            let [low, high]: [__m128i; 2] = bytemuck::cast(*from);
            // SAFETY: the caller vouches for F16C.
            return bytemuck::cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] });
        }
        let mut lanes = [0.0; LANES];
        Self::widen_slice(from, &mut lanes);
        lanes
    }
}
