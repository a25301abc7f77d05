//! A product as a kernel's argument, and the tiles that it is cut into.

use bytemuck::{Pod, Zeroable};
use strex_device::RustParameter;

use super::number::Number;
use crate::gemm::{Layout, Shape};

/// The distances from an element to its neighbours. `row` or `column` is 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Steps {
    pub(super) row: usize,
    pub(super) column: usize,
    matrix: usize,
}

impl Steps {
    fn new(layout: Layout) -> Self {
        let stored = Self { row: layout.leading, column: 1, matrix: layout.stride };
        if layout.is_transposed { stored.transposed() } else { stored }
    }

    fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Plan {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) batch: usize,
    a: Steps,
    pub(super) b: Steps,
    c: Steps,
    alpha: f64,
    beta: f64,
    /// The size of a tile of `c`, away from its edges.
    pub(super) tile_rows: usize,
    pub(super) tile_columns: usize,
}

// SAFETY: every field is a number of eight bytes, so there is no padding and any bits are valid.
unsafe impl Zeroable for Plan {}
// SAFETY: as above.
unsafe impl Pod for Plan {}
// SAFETY: as above.
unsafe impl RustParameter for Plan {}

impl Plan {
    /// A plan with one tile for each matrix.
    pub(super) fn new(shape: &Shape) -> Self {
        let &Shape { m, n, k, batch, alpha, beta, .. } = shape;
        let [a, b, c] = [shape.a, shape.b, shape.c].map(Steps::new);
        Self { m, n, k, batch, a, b, c, alpha, beta, tile_rows: m, tile_columns: n }
    }

    /// The plan of `cᵀ = bᵀ · aᵀ`, which writes the same elements once `a` and `b` change places.
    pub(super) fn transposed(self) -> Self {
        let [a, b, c] = [self.b, self.a, self.c].map(Steps::transposed);
        let (tile_rows, tile_columns) = (self.tile_columns, self.tile_rows);
        Self { m: self.n, n: self.m, a, b, c, tile_rows, tile_columns, ..self }
    }

    pub(super) fn tiles(&self) -> usize {
        self.batch * self.m.div_ceil(self.tile_rows) * self.n.div_ceil(self.tile_columns)
    }

    pub(super) fn tile<T: Number, O>(
        &self,
        index: usize,
        a: *const T,
        b: *const T,
        c: *mut O,
    ) -> Tile<T, O> {
        let (down, across) = (self.m.div_ceil(self.tile_rows), self.n.div_ceil(self.tile_columns));
        let matrix = index / (down * across);
        let whole = Tile {
            m: self.m,
            n: self.n,
            k: self.k,
            a: Matrix::nth(a.cast_mut(), self.a, matrix),
            b: Matrix::nth(b.cast_mut(), self.b, matrix),
            c: Matrix::nth(c, self.c, matrix),
            alpha: T::scalar(self.alpha),
            beta: T::scalar(self.beta),
        };
        let (row, column) = (index / across % down, index % across);
        let size = (self.tile_rows, self.tile_columns);
        whole.part((row * size.0, column * size.1), size)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix<T> {
    pub(super) first: *mut T,
    pub(super) steps: Steps,
}

impl<T> Matrix<T> {
    fn nth(first: *mut T, steps: Steps, index: usize) -> Self {
        Self { first: first.wrapping_add(index * steps.matrix), steps }
    }

    /// A matrix whose stored rows have no gaps.
    pub(super) fn packed(first: *mut T, leading: usize, is_transposed: bool) -> Self {
        Self { first, steps: Steps::new(Layout { is_transposed, leading, stride: 0, len: 0 }) }
    }

    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_add(row * self.steps.row + column * self.steps.column)
    }

    /// The part that starts at that element.
    pub(super) fn from(&self, row: usize, column: usize) -> Self {
        Self { first: self.at(row, column), steps: self.steps }
    }
}

/// One product of single matrices.
///
/// A function that takes one is `unsafe`, and requires that the tile is *valid*: the matrices are in
/// bounds and aligned, nothing writes `a` or `b`, and nothing else uses the elements of `c`.
#[derive(Clone, Copy)]
pub(super) struct Tile<T: Number, O> {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) a: Matrix<T>,
    pub(super) b: Matrix<T>,
    pub(super) c: Matrix<O>,
    pub(super) alpha: T::Sum,
    pub(super) beta: T::Sum,
}

impl<T: Number, O> Tile<T, O> {
    /// The product for the part of `c` that starts at that element, and has at most that size.
    pub(super) fn part(&self, (row, column): (usize, usize), most: (usize, usize)) -> Self {
        Self {
            m: most.0.min(self.m - row),
            n: most.1.min(self.n - column),
            a: self.a.from(row, 0),
            b: self.b.from(0, column),
            c: self.c.from(row, column),
            ..*self
        }
    }
}

impl<T: Number, O: Number<Sum = T::Sum>> Tile<T, O> {
    /// Finishes a row of `c` from the sums of its products.
    ///
    /// # Safety
    ///
    /// The tile is valid and has that row, and there are at most `n` sums.
    #[inline(always)]
    pub(super) unsafe fn store(&self, row: usize, sums: &[T::Sum]) {
        let reads_c = self.beta != T::scalar(0.0);
        for (column, &sum) in sums.iter().enumerate() {
            // SAFETY: the element is in `c`, which is this tile's alone.
            let element = unsafe { &mut *self.c.at(row, column) };
            let product = self.alpha * sum;
            *element =
                O::narrow(if reads_c { product + self.beta * element.widen() } else { product });
        }
    }
}
