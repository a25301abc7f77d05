//! Random products of every layout and type, against a plain reference.
//!
//! `standin-kit` includes this file too, to run it over the stand-ins for cuBLAS and rocBLAS.

use fastrand::Rng;
use strex::blas::{Blas, Element, Gemm, Output, bf16, f16};

trait Number: Element + Into<f64> {
    /// The relative error of one rounding.
    const ROUNDING: f64;

    fn of(value: f64) -> Self;
}

macro_rules! numbers {
    ($($number:ty: $bits:literal, $of:expr;)*) => {$(
        impl Number for $number {
            const ROUNDING: f64 = 1.0 / (1u64 << $bits) as f64;

            fn of(value: f64) -> Self {
                $of(value)
            }
        }
    )*};
}

numbers! {
    bf16: 8, bf16::from_f64;
    f16: 11, f16::from_f64;
    f32: 24, |value| value as f32;
    f64: 53, f64::from;
}

/// A batch of matrices in a vector. Every element that is not theirs is a NaN, which would spread.
struct Matrices<T> {
    values: Vec<T>,
    is_transposed: bool,
    offset: usize,
    leading: usize,
    stride: usize,
}

impl<T: Number> Matrices<T> {
    fn new(random: &mut Rng, [batch, rows, columns]: [usize; 3], is_input: bool) -> Self {
        let is_transposed = is_input && random.bool();
        let (lines, line) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let (gap, offset) = (random.usize(..3), random.usize(..3));
        let (leading, stride) = match random.u8(..4) {
            0 if is_input => (line + gap, 0),
            1 => (batch.max(1) * (line + gap), line + gap),
            _ => (line + gap, lines * (line + gap) + random.usize(..3)),
        };
        let values = vec![T::of(f64::NAN); offset + batch * stride + lines * leading];
        let mut all = Self { values, is_transposed, offset, leading, stride };
        for index in 0..batch * rows * columns {
            let at = all.index(index / (rows * columns), index / columns % rows, index % columns);
            all.values[at] = T::of(2.0 * random.f64() - 1.0);
        }
        all
    }

    fn index(&self, matrix: usize, row: usize, column: usize) -> usize {
        let (line, place) = if self.is_transposed { (column, row) } else { (row, column) };
        self.offset + matrix * self.stride + line * self.leading + place
    }
}

fn compare<T: Number, O: Number + Output<T>>(blas: &Blas, seed: u64, [batch, m, n, k]: [usize; 4]) {
    let (stream, random) = (blas.stream(), &mut Rng::with_seed(seed));
    let a = Matrices::<T>::new(random, [batch, m, k], true);
    let b = Matrices::<T>::new(random, [batch, k, n], true);
    let mut c = Matrices::<O>::new(random, [batch, m, n], false);
    let (alpha, beta) = ([1.0, -0.75][random.usize(..2)], [0.0, 1.0, 0.5][random.usize(..3)]);
    if beta == 0.0 {
        c.values.fill(O::of(f64::NAN));
    }
    let mut gemm = Gemm::new(m, n, k).with_alpha(alpha).with_beta(beta).with_batch(batch);
    gemm = gemm.with_leading_dimensions(a.leading, b.leading, c.leading);
    gemm = gemm.with_batch_strides(a.stride, b.stride, c.stride);
    gemm = if a.is_transposed { gemm.transpose_a() } else { gemm };
    gemm = if b.is_transposed { gemm.transpose_b() } else { gemm };

    let (left, right) = (stream.upload(&a.values).unwrap(), stream.upload(&b.values).unwrap());
    let (left, right) = (left.view(a.offset..).unwrap(), right.view(b.offset..).unwrap());
    let mut output = stream.upload(&c.values).unwrap();
    blas.gemm(gemm, left, right, output.view_mut(c.offset..).unwrap()).unwrap();
    let mut got = stream.download(&output).unwrap();

    let types = [std::any::type_name::<T>(), std::any::type_name::<O>()];
    let wide = |values: &[T]| Vec::from_iter(values.iter().map(|&value| value.into()));
    let (a_values, b_values): (Vec<f64>, Vec<f64>) = (wide(&a.values), wide(&b.values));
    for index in 0..batch * m * n {
        let (matrix, i, j) = (index / (m * n), index / n % m, index % n);
        let at = c.index(matrix, i, j);
        let mut wanted = if beta == 0.0 { 0.0 } else { beta * c.values[at].into() };
        let mut magnitude = wanted.abs();
        for l in 0..k {
            let term = alpha * a_values[a.index(matrix, i, l)] * b_values[b.index(matrix, l, j)];
            (wanted, magnitude) = (wanted + term, magnitude + term.abs());
        }
        // The error of sums in 32 bits or more, of one rounding to the output, and of an `f16` near zero.
        let summing = 2.0 * (k + 2) as f64 * T::ROUNDING.min(f32::ROUNDING) * magnitude;
        let least = if size_of::<O>() == 2 { 1e-7 } else { 0.0 };
        let value: f64 = std::mem::replace(&mut got[at], O::of(f64::NAN)).into();
        assert!(
            (value - wanted).abs() <= summing + O::ROUNDING * wanted.abs() + least,
            "seed {seed}, {types:?}, {gemm:?}: {value} at {:?} is not {wanted}",
            (matrix, i, j)
        );
    }
    let is_untouched = got.into_iter().all(|value| value.into().is_nan());
    assert!(is_untouched, "seed {seed}, {types:?}, {gemm:?}: it wrote outside `c`");
}

/// Compares a product of those sizes, `[batch, m, n, k]`, in the types that the seed picks.
pub(crate) fn compare_sized(blas: &Blas, seed: u64, sizes: [usize; 4]) {
    let compare = [
        compare::<f32, f32>,
        compare::<bf16, bf16>,
        compare::<f64, f64>,
        compare::<f16, f16>,
        compare::<f16, f32>,
        compare::<bf16, f32>,
    ];
    compare[seed as usize % compare.len()](blas, seed, sizes);
}

/// Compares a small product for each seed.
pub(crate) fn compare_small(blas: &Blas, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut random = Rng::with_seed(!seed);
        let mut size = |most| match random.u8(..20) {
            0 => 0,
            1..5 => 1,
            _ => random.usize(1..=most),
        };
        compare_sized(blas, seed, [size(3), size(24), size(40), size(40)]);
    }
}
