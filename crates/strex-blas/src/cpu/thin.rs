//! Products in which `a` has very few rows, as when a language model decodes a token.
//!
//! Their cost is reading `b`. A general product first copies `b` into blocks, which takes longer than
//! the arithmetic here. These loops read it once, in its own type and order.

use std::slice;

use super::number::{LANES, Number, Sum};
use super::tile::{Plan, Tile};

/// The most rows that `a` may have here. Each row reads `b` again, so at about this many the
/// general product is as fast.
pub(super) const MOST_ROWS: usize = 8;

/// The most columns in a tile, and the most of a row of `a` that is widened at once.
const CHUNK: usize = 1024;

/// About how many elements of `b` make a tile: enough to be worth its setting up, and few enough to
/// stay in the cache from one row of `a` to the next.
const TILE_ELEMENTS: usize = 1 << 16;

/// How many stored rows of `b` are read side by side.
const GROUP: usize = 4;

/// The loops, compiled for one kind of processor. They need a valid tile.
type Build<T, O> = unsafe fn(&Tile<T, O>);

pub(super) fn cut(mut plan: Plan, threads: usize) -> Plan {
    let least = TILE_ELEMENTS / plan.k.max(1);
    // Where the tiles cut across the stored rows of `b`, wide ones read memory in longer runs.
    let columns = if plan.b.row == 1 { least } else { least.max(plan.n.div_ceil(threads)) };
    plan.tile_columns = columns.clamp(1, CHUNK).next_multiple_of(LANES);
    plan
}

/// # Safety
///
/// The tile is valid.
pub(super) unsafe fn multiply<T: Number, O: Number<Sum = T::Sum>>(tile: Tile<T, O>) {
    let fastest = builds().next().expect("every processor runs the portable build");
    // SAFETY: the processor runs that build, and the caller vouches for the tile.
    unsafe { fastest(&tile) }
}

/// The builds that this processor runs, the fastest first.
fn builds<T: Number, O: Number<Sum = T::Sum>>() -> impl Iterator<Item = Build<T, O>> {
    let portable: Build<T, O> = multiply_with::<T, O, false>;
    #[cfg(not(target_arch = "x86_64"))]
    let special = [];
    #[cfg(target_arch = "x86_64")]
    let special: [Option<Build<T, O>>; 2] = {
        #[target_feature(enable = "avx2,fma,f16c")]
        unsafe fn with_avx2<T: Number, O: Number<Sum = T::Sum>>(tile: &Tile<T, O>) {
            // SAFETY: the caller vouches for the tile and the processor.
            unsafe { multiply_with::<T, O, true>(tile) }
        }
        #[target_feature(enable = "avx512f,avx2,fma,f16c")]
        unsafe fn with_avx512<T: Number, O: Number<Sum = T::Sum>>(tile: &Tile<T, O>) {
            // SAFETY: as above.
            unsafe { multiply_with::<T, O, true>(tile) }
        }
        use std::arch::is_x86_feature_detected as has;
        let has_avx2 = has!("avx2") && has!("fma") && has!("f16c");
        [(has_avx2 && has!("avx512f")).then_some(with_avx512), has_avx2.then_some(with_avx2)]
    };
    special.into_iter().chain([Some(portable)]).flatten()
}

/// # Safety
///
/// The tile is valid. With `AVX2`, the processor has AVX2, FMA and F16C.
#[inline(always)]
unsafe fn multiply_with<T: Number, O: Number<Sum = T::Sum>, const AVX2: bool>(tile: &Tile<T, O>) {
    let zero = T::scalar(0.0);
    let (mut x, mut sums) = ([zero; CHUNK], [zero; CHUNK]);
    let sums = &mut sums[..tile.n];
    for row in 0..tile.m {
        sums.fill(zero);
        for start in (0..tile.k).step_by(CHUNK) {
            let x = &mut x[..CHUNK.min(tile.k - start)];
            let (a, b) = (tile.a.from(row, start), tile.b.from(start, 0));
            // SAFETY: `a` has a row of `x.len()` from there, and `b` that many rows of `n`. One of the
            // steps of `b` is 1, so its stored rows are slices.
            unsafe {
                if a.steps.column == 1 {
                    T::widen_slice(slice::from_raw_parts(a.first, x.len()), x);
                } else {
                    x.iter_mut().enumerate().for_each(|(i, x)| *x = (*a.at(0, i)).widen());
                }
                if b.steps.row == 1 {
                    let len = x.len();
                    add_dots::<T, AVX2>(sums, x, |i| slice::from_raw_parts(b.at(0, i), len));
                } else {
                    add_rows::<T, AVX2>(sums, x, |i| slice::from_raw_parts(b.at(i, 0), tile.n));
                }
            }
        }
        // SAFETY: the tile has that row.
        unsafe { tile.store(row, sums) };
    }
}

/// `a · b + c`. Without an instruction for it, the fused form is a slow library call.
#[inline(always)]
fn multiply_add<S: Sum, const AVX2: bool>(a: S, b: S, c: S) -> S {
    if AVX2 || cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c }
}

/// Asks for the memory a kilobyte further on, which the loop will soon reach.
#[inline(always)]
fn fetch_ahead<T>(_here: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, and it faults on no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_here).cast::<i8>().wrapping_add(1024));
    }
}

/// Sums the lanes as a tree, so that few additions wait for another.
#[inline(never)]
fn add_lanes<S: Sum>(lanes: &[S; LANES]) -> S {
    let (mut lanes, mut half) = (*lanes, LANES / 2);
    while half > 0 {
        (0..half).for_each(|lane| lanes[lane] = lanes[lane] + lanes[lane + half]);
        half /= 2;
    }
    lanes[0]
}

/// Adds to each sum the dot product of `x` and the column of its index.
///
/// # Safety
///
/// With `AVX2`, the processor has AVX2 and F16C.
#[inline(always)]
unsafe fn add_dots<'a, T: Number, const AVX2: bool>(
    sums: &mut [T::Sum],
    x: &[T::Sum],
    column: impl Fn(usize) -> &'a [T],
) {
    let ((vectors, _), whole) = (x.as_chunks::<LANES>(), x.len() / LANES * LANES);
    // A group takes a column from each quarter of the tile. Memory is then read in four long runs,
    // which a processor fetches ahead better than many short ones.
    let (groups, last) = (sums.len().div_ceil(GROUP), sums.len() - 1);
    for group in 0..groups {
        let columns: [_; GROUP] = std::array::from_fn(|i| column(last.min(group + i * groups)));
        let chunks = columns.map(|column| &column.as_chunks::<LANES>().0[..vectors.len()]);
        let mut totals = [[T::scalar(0.0); LANES]; GROUP];
        for (index, x) in vectors.iter().enumerate() {
            for (total, chunks) in totals.iter_mut().zip(chunks) {
                fetch_ahead(&chunks[index]);
                // SAFETY: the caller's promise is the same.
                let y = unsafe { T::widen_lanes::<AVX2>(&chunks[index]) };
                for lane in 0..LANES {
                    total[lane] = multiply_add::<_, AVX2>(x[lane], y[lane], total[lane]);
                }
            }
        }
        let sums = sums[group..].iter_mut().step_by(groups);
        for ((sum, total), column) in sums.zip(&totals).zip(columns) {
            *sum = *sum + add_lanes(total);
            for (&x, y) in x[whole..].iter().zip(&column[whole..]) {
                *sum = multiply_add::<_, AVX2>(x, y.widen(), *sum);
            }
        }
    }
}

/// Adds to the sums each row, scaled by the element of `x` with its index.
///
/// # Safety
///
/// With `AVX2`, the processor has AVX2 and F16C.
#[inline(always)]
unsafe fn add_rows<'a, T: Number, const AVX2: bool>(
    sums: &mut [T::Sum],
    x: &[T::Sum],
    row: impl Fn(usize) -> &'a [T],
) {
    let (groups, rest) = x.as_chunks::<GROUP>();
    // SAFETY: the caller's promise is the same.
    unsafe {
        for (group, &x) in groups.iter().enumerate() {
            add_scaled::<T, AVX2, GROUP>(sums, x, std::array::from_fn(|i| row(group * GROUP + i)));
        }
        for (index, &x) in rest.iter().enumerate() {
            add_scaled::<T, AVX2, 1>(sums, [x], [row(groups.len() * GROUP + index)]);
        }
    }
}

/// # Safety
///
/// With `AVX2`, the processor has AVX2 and F16C.
#[inline(always)]
unsafe fn add_scaled<T: Number, const AVX2: bool, const ROWS: usize>(
    sums: &mut [T::Sum],
    x: [T::Sum; ROWS],
    rows: [&[T]; ROWS],
) {
    let (vectors, rest) = sums.as_chunks_mut::<LANES>();
    let chunks = rows.map(|row| &row.as_chunks::<LANES>().0[..vectors.len()]);
    for (index, sums) in vectors.iter_mut().enumerate() {
        let mut total = *sums;
        for (x, chunks) in x.into_iter().zip(chunks) {
            // SAFETY: the caller's promise is the same.
            let y = unsafe { T::widen_lanes::<AVX2>(&chunks[index]) };
            for lane in 0..LANES {
                total[lane] = multiply_add::<_, AVX2>(x, y[lane], total[lane]);
            }
        }
        *sums = total;
    }
    for (x, row) in x.into_iter().zip(rows) {
        for (sum, y) in rest.iter_mut().zip(&row[vectors.len() * LANES..]) {
            *sum = multiply_add::<_, AVX2>(x, y.widen(), *sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::super::tile::Matrix;
    use super::*;

    /// The other tests reach only the build that this machine prefers.
    #[test]
    fn every_build_multiplies_in_both_orders() {
        let (n, k) = (2 * LANES + 3, 3 * LANES + 5);
        let numbers = |len| Vec::from_iter((0..len).map(|i| f16::from_f32((i % 7) as f32 - 3.0)));
        let (mut x, mut weights) = (numbers(k), numbers(n * k));
        let cases = builds().flat_map(|build| [(build, n, false), (build, k, true)]);
        for (multiply, leading, is_transposed) in cases {
            let mut y = vec![f32::NAN; n];
            let a = Matrix::packed(x.as_mut_ptr(), k, false);
            let b = Matrix::packed(weights.as_mut_ptr(), leading, is_transposed);
            let c = Matrix::packed(y.as_mut_ptr(), n, false);
            let tile = Tile { m: 1, n, k, a, b, c, alpha: 1.0, beta: 0.0 };
            // SAFETY: the vectors hold the matrices, and the processor runs the build.
            unsafe { multiply(&tile) };
            let weight =
                |i: usize, j: usize| weights[if is_transposed { j * k + i } else { i * n + j }];
            let dot = |j| (0..k).map(|i| x[i].to_f32() * weight(i, j).to_f32()).sum::<f32>();
            assert_eq!(y, Vec::from_iter((0..n).map(dot)));
        }
    }
}
