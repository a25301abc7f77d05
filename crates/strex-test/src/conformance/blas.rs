//! Matrix products. The numbers are small integers, so every order of summing gives the same result.

use std::any::type_name;
use std::fmt::Debug;

use strex::Stream;
use strex::blas::{Blas, Element, Gemm, Output, bf16, f16};

use super::rig::{Check, Checked, Rig, ensure, equal, invalid, optional, same};

pub(super) const CHECKS: &[Check] = &[
    ("blas/f32", layouts::<f32, f32>),
    ("blas/f64", layouts::<f64, f64>),
    ("blas/f16", narrow::<f16>),
    ("blas/bf16", narrow::<bf16>),
    ("blas/nothing-to-sum", nothing_to_sum),
    ("blas/tf32-on-request", tf32_on_request),
    ("blas/two-streams", two_streams),
    ("blas/in-a-capture", in_a_capture),
];

trait Number: Element + PartialEq + Debug {
    fn of(value: f32) -> Self;
}

macro_rules! numbers {
    ($($number:ty: $of:expr;)*) => {$(
        impl Number for $number {
            fn of(value: f32) -> Self {
                $of(value)
            }
        }
    )*};
}

numbers! {
    f16: f16::from_f32;
    bf16: bf16::from_f32;
    f32: f32::from;
    f64: f64::from;
}

fn blas_on(rig: &Rig, stream: &Stream) -> Checked<Blas> {
    rig.library(|| Blas::new(stream))
}

/// Numbers from -2 to 2, with no short period.
fn small(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + seed) * (i + 7) / 3 % 5) as f32 - 2.0).collect()
}

fn converted<T: Number>(values: &[f32]) -> Vec<T> {
    values.iter().map(|&value| T::of(value)).collect()
}

/// Each way of transposing, for one row and for several. A batch of two shares `b`, every row has a
/// gap behind it, and the two results lie side by side.
fn layouts<T: Number, O: Number + Output<T>>(rig: &Rig) -> Checked {
    let (stream, blas) = (&rig.stream, blas_on(rig, &rig.stream)?);
    for case in 0..8 {
        let (turns_a, turns_b) = (case & 1 != 0, case & 2 != 0);
        let (m, n, k) = (if case & 4 != 0 { 1 } else { 11 }, 13, 19);
        let (lda, ldb, ldc, stride) = (21, 24, 2 * n + 3, 21 * k);
        let (a, b, mut c) = (small(2 * stride, 1), small(ldb * k, 2), small(m * ldc, 3));
        let mut gemm = Gemm::new(m, n, k).with_leading_dimensions(lda, ldb, ldc);
        gemm =
            gemm.with_batch(2).with_batch_strides(stride, 0, n + 1).with_alpha(2.0).with_beta(-1.0);
        gemm = if turns_a { gemm.transpose_a() } else { gemm };
        gemm = if turns_b { gemm.transpose_b() } else { gemm };

        let inputs = (stream.upload(&converted::<T>(&a))?, stream.upload(&converted::<T>(&b))?);
        let mut output = stream.upload(&converted::<O>(&c))?;
        optional(blas.gemm(gemm, &inputs.0, &inputs.1, &mut output))?;

        let at = |turns, i, j, leading| if turns { j * leading + i } else { i * leading + j };
        for index in 0..2 * m * n {
            let (matrix, i, j) = (index / (m * n), index / n % m, index % n);
            let term = |l| a[matrix * stride + at(turns_a, i, l, lda)] * b[at(turns_b, l, j, ldb)];
            let element = &mut c[matrix * (n + 1) + i * ldc + j];
            *element = 2.0 * (0..k).map(term).sum::<f32>() - *element;
        }
        let what = format!("{gemm:?} into {}", type_name::<O>());
        same(&what, &stream.download(&output)?, &converted(&c))?;
    }
    Ok(())
}

fn narrow<T: Number + Output<T>>(rig: &Rig) -> Checked
where
    f32: Output<T>,
{
    layouts::<T, T>(rig)?;
    layouts::<T, f32>(rig)?;
    // In 16 bits, adding 1 to 2,048 changes nothing.
    let (stream, blas, k) = (&rig.stream, blas_on(rig, &rig.stream)?, 4096);
    let first = (0..k).map(|i| T::of(if i == 0 { 2048.0 } else { f32::from(i % 64 == 1) }));
    let (a, b) = (stream.upload(&Vec::from_iter(first))?, stream.upload(&vec![T::of(1.0); k])?);
    let mut c = stream.alloc::<T>(1)?;
    blas.gemm(Gemm::new(1, 1, k), &a, &b, &mut c)?;
    same("a sum that needs more than 16 bits on its way", &stream.download(&c)?, &[T::of(2112.0)])
}

fn nothing_to_sum(rig: &Rig) -> Checked {
    let (stream, blas) = (&rig.stream, blas_on(rig, &rig.stream)?);
    let (none, nans) = (stream.alloc::<f32>(0)?, stream.upload(&[f32::NAN; 4])?);
    let mut c = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    blas.gemm(Gemm::new(2, 2, 0).with_beta(2.0), &none, &none, &mut c)?;
    blas.gemm(Gemm::new(2, 2, 2).with_alpha(0.0).with_beta(0.5), &nans, &nans, &mut c)?;
    blas.gemm(Gemm::new(0, 2, 2), &none, &nans, &mut c)?;
    invalid("a product too large for `c`", blas.gemm(Gemm::new(4, 4, 1), &nans, &nans, &mut c))?;
    same("`c`, doubled and halved", &stream.download(&c)?, &[1.0, 2.0, 3.0, 4.0])?;
    let mut square = stream.upload(&[f32::NAN; 4])?;
    blas.gemm(Gemm::new(2, 2, 2), &c, &c, &mut square)?;
    same("a product written over NaNs", &stream.download(&square)?, &[7.0, 10.0, 15.0, 22.0])
}

/// TF32 would round the elements of `a` to 1.
fn tf32_on_request(rig: &Rig) -> Checked {
    const N: usize = 64;
    let (stream, blas) = (&rig.stream, blas_on(rig, &rig.stream)?);
    let fine = 1.0 + 1.0 / 8192.0f32;
    let (a, b) = (stream.upload(&[fine; N * N])?, stream.upload(&[1.0f32; N * N])?);
    let mut c = stream.alloc::<f32>(N * N)?;
    blas.gemm(Gemm::new(N, N, N).allow_tf32(), &a, &b, &mut c)?;
    let is_close = stream.download(&c)?.iter().all(|x| (x - N as f32).abs() < 0.1);
    ensure(is_close, "a product that may use TF32 is wrong by more than its rounding")?;
    blas.gemm(Gemm::new(N, N, N), &a, &b, &mut c)?;
    same("a product in full precision", &stream.download(&c)?, &[N as f32 * fine; N * N])
}

fn two_streams(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let (first, second) = (blas_on(rig, stream)?, blas_on(rig, &other)?);
    // The step from one pair of Fibonacci numbers to the next.
    let (step, mut x) = (other.upload(&[0.0f32, 1.0, 1.0, 1.0])?, stream.upload(&[0.0f32, 1.0])?);
    for blas in [&first, &second].repeat(10) {
        let mut next = blas.stream().alloc(2)?;
        blas.gemm(Gemm::new(1, 2, 2), &x, &step, &mut next)?;
        x = next;
    }
    drop((first, second));
    equal("a chain of products on two streams", stream.download(&x)?, vec![6765.0, 10946.0])
}

fn in_a_capture(rig: &Rig) -> Checked {
    let (stream, blas) = (&rig.stream, blas_on(rig, &rig.stream)?);
    let (weights, mut x) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.zeros::<f32>(2)?);
    let (graph, y) = optional(stream.capture(|| {
        let mut y = stream.alloc::<f32>(2)?;
        blas.gemm(Gemm::new(1, 2, 2).transpose_b().with_alpha(2.0), &x, &weights, &mut y)?;
        Ok(y)
    }))?;
    drop((blas, weights));
    for (input, output) in [([1.0, 0.0], [2.0, 6.0]), ([1.0, -1.0], [-2.0, -2.0])] {
        stream.upload_into(&mut x, &input)?;
        stream.replay(&graph)?;
        same("a replayed product", &stream.download(&y)?, &output)?;
    }
    Ok(())
}
