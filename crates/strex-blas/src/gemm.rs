//! The description of a product, and the checks that make it safe to hand to an engine.

use std::fmt;

use strex_device::Result;

use crate::invalid;

/// The shape and layout of a matrix product, `c = alpha · a · b + beta · c`.
///
/// `a` has `m` rows and `k` columns, `b` has `k` rows and `n` columns, and `c` has `m` rows and `n`
/// columns. Matrices are row-major, as in C and NumPy. Sizes and distances count elements.
///
/// ```
/// use strex_blas::Gemm;
///
/// // Attention scores of 8 heads of 64, for 5 queries and 100 keys that hold their heads side by side.
/// let scores = Gemm::new(5, 100, 64)
///     .transpose_b()
///     .with_leading_dimensions(8 * 64, 8 * 64, 100)
///     .with_batch(8)
///     .with_batch_strides(64, 64, 5 * 100)
///     .with_alpha(0.125);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    m: usize,
    n: usize,
    k: usize,
    transposes_a: bool,
    transposes_b: bool,
    leading: Option<[usize; 3]>,
    batch: usize,
    strides: Option<[usize; 3]>,
    alpha: f64,
    beta: f64,
    allows_tf32: bool,
}

impl Gemm {
    /// `c = a · b`, for one set of matrices whose rows have no gaps between them.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            transposes_a: false,
            transposes_b: false,
            leading: None,
            batch: 1,
            strides: None,
            alpha: 1.0,
            beta: 0.0,
            allows_tf32: false,
        }
    }

    /// Says that `a` is stored transposed: as `k` rows of `m`.
    pub const fn transpose_a(self) -> Self {
        Self { transposes_a: true, ..self }
    }

    /// Says that `b` is stored transposed: as `n` rows of `k`, like the weights of PyTorch's `Linear`.
    pub const fn transpose_b(self) -> Self {
        Self { transposes_b: true, ..self }
    }

    /// Sets the distance from each stored row of a matrix to its next. It is at least a row's length.
    pub const fn with_leading_dimensions(self, a: usize, b: usize, c: usize) -> Self {
        Self { leading: Some([a, b, c]), ..self }
    }

    /// Makes it that many products. Each matrix follows the last stored row of the one before,
    /// unless [`with_batch_strides`](Self::with_batch_strides) says otherwise.
    pub const fn with_batch(self, count: usize) -> Self {
        Self { batch: count, ..self }
    }

    /// Sets the distance from each matrix of a batch to the next.
    ///
    /// A stride of zero shares one `a` or `b` among all the products. The matrices of `c` must not
    /// overlap: they lie one after another, or side by side within the leading dimension.
    pub const fn with_batch_strides(self, a: usize, b: usize, c: usize) -> Self {
        Self { strides: Some([a, b, c]), ..self }
    }

    /// Scales the product. The default is 1. Unless the elements are `f64`, it is rounded to `f32`.
    pub const fn with_alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta` times the old `c`. At the default of 0, `c` is not read, so it may hold anything.
    pub const fn with_beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Lets an NVIDIA card round `f32` inputs to TF32, which keeps 10 bits of the fraction, to use its
    /// tensor cores. Other devices and types ignore this.
    pub const fn allow_tf32(self) -> Self {
        Self { allows_tf32: true, ..self }
    }
}

/// Prints the shapes, as in `8 × (5×64 by 64×100)`.
impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, batch, .. } = self;
        match batch {
            1 => write!(f, "{m}×{k} by {k}×{n}"),
            _ => write!(f, "{batch} × ({m}×{k} by {k}×{n})"),
        }
    }
}

/// The largest size that the vendors' libraries take. It holds on the CPU too, so that a program
/// that works there also works on a card.
const LARGEST: usize = i32::MAX as usize;

/// How the matrices of one operand lie in its buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) is_transposed: bool,
    /// At least 1, and at least the length of a stored row.
    pub(crate) leading: usize,
    /// Zero unless there are several matrices, and they have elements.
    pub(crate) stride: usize,
    /// The elements from the first of the first matrix to the last of the last.
    pub(crate) len: usize,
}

/// A product whose sizes and leading dimensions fit an `i32`, whose matrices fit their buffers, and
/// which writes no element twice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) m: usize,
    pub(crate) n: usize,
    /// Zero if `alpha` is: as in BLAS, `a` and `b` are then not read.
    pub(crate) k: usize,
    pub(crate) batch: usize,
    pub(crate) a: Layout,
    pub(crate) b: Layout,
    pub(crate) c: Layout,
    /// Zero if `k` is.
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) allows_tf32: bool,
}

impl Shape {
    /// Checks a product against the number of elements in `a`, `b` and `c`.
    pub(crate) fn new(gemm: &Gemm, lens: [usize; 3]) -> Result<Self> {
        let &Gemm { m, n, k, batch, alpha, beta, allows_tf32, .. } = gemm;
        let sizes = [m, n, k, batch].into_iter().chain(gemm.leading.into_iter().flatten());
        if let Some(size) = sizes.max().filter(|&size| size > LARGEST) {
            return Err(invalid(format_args!(
                "a size or leading dimension is at most {LARGEST}, not {size}"
            )));
        }
        let layout = |index: usize, (rows, columns): (usize, usize), is_transposed: bool| {
            let name = ["a", "b", "c"][index];
            let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
            let leading = gemm.leading.map_or(columns, |leading| leading[index]);
            if leading < columns {
                return Err(invalid(format_args!(
                    "the leading dimension of `{name}` is {leading}, but its rows have {columns} elements"
                )));
            }
            let mut layout = Layout { is_transposed, leading: leading.max(1), stride: 0, len: 0 };
            if rows == 0 || columns == 0 || batch == 0 {
                return Ok(layout);
            }
            if batch > 1 {
                layout.stride = gemm.strides.map_or(rows * leading, |strides| strides[index]);
            }
            let one = (rows - 1) * leading + columns;
            let (needed, len) =
                ((batch - 1) as u128 * layout.stride as u128 + one as u128, lens[index]);
            if needed > len as u128 {
                return Err(invalid(format_args!(
                    "`{name}` needs {needed} elements, but has {len}"
                )));
            }
            Ok(Layout { len: needed as usize, ..layout })
        };
        let a = layout(0, (m, k), gemm.transposes_a)?;
        let b = layout(1, (k, n), gemm.transposes_b)?;
        let c = layout(2, (m, n), false)?;
        if batch > 1 && c.len > 0 {
            let follow_each_other = c.stride >= (m - 1) * c.leading + n;
            let are_side_by_side = c.stride >= n && (batch - 1) * c.stride + n <= c.leading;
            if !follow_each_other && !are_side_by_side {
                return Err(invalid(format_args!(
                    "with a stride of {} and a leading dimension of {}, the matrices of `c` lie \
                     neither one after another nor side by side",
                    c.stride, c.leading
                )));
            }
        }
        let (k, alpha) = if k == 0 || alpha == 0.0 { (0, 0.0) } else { (k, alpha) };
        Ok(Self { m, n, k, batch, a, b, c, alpha, beta, allows_tf32 })
    }
}
