//! Products of any shape, by `matrixmultiply`.
//!
//! That library has only `f32` and `f64`. So 16-bit matrices are widened a square at a time, and the
//! sums stay in `f32` until a square of `c` is finished.

use std::slice;

use super::number::{Number, Sum};
use super::tile::{Matrix, Plan, Tile};

/// The fewest multiplications that are worth a thread of their own: some tens of microseconds.
const LEAST_WORK: usize = 1 << 20;

/// A tile's sides are multiples of this, so that the library's own blocks are whole.
const GRAIN: usize = 16;

/// The side of a widened square. Three of them take 768 KiB, and stay in a core's cache.
const SIDE: usize = 256;

/// Gives each thread the same number of tiles. Each tile packs its own parts of `a` and `b`, so they
/// are as few and as square as can be.
pub(super) fn cut(plan: Plan, threads: usize) -> Plan {
    let Plan { m, n, k, batch, .. } = plan;
    let even = (1..=threads).find(|tiles| (tiles * batch).is_multiple_of(threads)).unwrap_or(1);
    let tiles = even.min((m * n).saturating_mul(k) / LEAST_WORK).max(1);
    let sides = |down: usize| {
        let side = |len: usize, parts| len.div_ceil(parts).next_multiple_of(GRAIN);
        (side(m, down), side(n, tiles / down))
    };
    let shapes = (1..=tiles).filter(|&down| tiles.is_multiple_of(down)).map(sides);
    let (tile_rows, tile_columns) =
        shapes.min_by_key(|(rows, columns)| rows + columns).unwrap_or((m, n));
    let mut plan = plan;
    (plan.tile_rows, plan.tile_columns) = (tile_rows, tile_columns);
    plan
}

/// # Safety
///
/// The tile is valid, and `k` is not zero.
pub(super) unsafe fn multiply<T: Number, O: Number<Sum = T::Sum>>(tile: Tile<T, O>) {
    let Tile { m, n, k, a, b, c, alpha, beta } = tile;
    if size_of::<T>() < size_of::<T::Sum>() {
        // SAFETY: the caller's promise is the same.
        return unsafe { multiply_widened(&tile) };
    }
    fn cast<T, S>(Matrix { first, steps }: Matrix<T>) -> Matrix<S> {
        Matrix { first: first.cast(), steps }
    }
    // SAFETY: a type that is as wide as its sums is their type, and so is its output's.
    unsafe { gemm::<T::Sum>(Tile { m, n, k, a: cast(a), b: cast(b), c: cast(c), alpha, beta }) }
}

/// # Safety
///
/// The tile is valid.
unsafe fn gemm<S: Sum>(Tile { m, n, k, a, b, c, alpha, beta }: Tile<S, S>) {
    let [(a_row, a_column), (b_row, b_column), (c_row, c_column)] =
        [a, b, c].map(|matrix| (matrix.steps.row as isize, matrix.steps.column as isize));
    let (a, b, c) = (a.first, b.first, c.first);
    // SAFETY: the caller's promise is the library's condition.
    unsafe {
        S::GEMM(m, k, n, alpha, a, a_row, a_column, b, b_row, b_column, beta, c, c_row, c_column);
    }
}

/// # Safety
///
/// The tile is valid, and `k` is not zero.
unsafe fn multiply_widened<T: Number, O: Number<Sum = T::Sum>>(tile: &Tile<T, O>) {
    let (zero, one) = (T::scalar(0.0), T::scalar(1.0));
    let square = |rows: usize, columns: usize| vec![zero; rows.min(SIDE) * columns.min(SIDE)];
    let (mut left, mut right) = (square(tile.m, tile.k), square(tile.k, tile.n));
    let mut sums = square(tile.m, tile.n);
    for row in (0..tile.m).step_by(SIDE) {
        for column in (0..tile.n).step_by(SIDE) {
            let part = tile.part((row, column), (SIDE, SIDE));
            let (m, n) = (part.m, part.n);
            for start in (0..tile.k).step_by(SIDE) {
                let (k, beta) = (SIDE.min(tile.k - start), if start == 0 { zero } else { one });
                // SAFETY: each square lies in its matrix, and its vector has room for it.
                unsafe {
                    let a = widen(part.a.from(0, start), (m, k), &mut left);
                    let b = widen(part.b.from(start, 0), (k, n), &mut right);
                    let c = Matrix::packed(sums.as_mut_ptr(), n, false);
                    gemm(Tile { m, n, k, a, b, c, alpha: one, beta });
                }
            }
            for (row, sums) in sums[..m * n].chunks_exact(n).enumerate() {
                // SAFETY: the part is valid, and has `m` rows of `n`.
                unsafe { part.store(row, sums) };
            }
        }
    }
}

/// Copies a matrix into `room` as sums, in the order in which it is stored.
///
/// # Safety
///
/// The matrix has that many rows and columns, and nothing writes it.
unsafe fn widen<T: Number>(
    from: Matrix<T>,
    (rows, columns): (usize, usize),
    room: &mut [T::Sum],
) -> Matrix<T::Sum> {
    let is_transposed = from.steps.column != 1;
    let (len, step) =
        if is_transposed { (rows, from.steps.column) } else { (columns, from.steps.row) };
    for (index, to) in room[..rows * columns].chunks_exact_mut(len).enumerate() {
        // SAFETY: one of a matrix's steps is 1, so these are the elements of one stored row.
        T::widen_slice(unsafe { slice::from_raw_parts(from.first.add(index * step), len) }, to);
    }
    Matrix::packed(room.as_mut_ptr(), len, is_transposed)
}
