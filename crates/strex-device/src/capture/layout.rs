//! Packing buffers whose lifetimes are all known into one stretch of memory.
//!
//! The best packing is too costly to find. So the buffers are placed one at a time, each at the lowest
//! offset that is free for its whole life, in a few different orders, and the smallest result is kept.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// Packing gives up after this many comparisons of two buffers in one order. The count grows with
/// the square of the number of buffers that are alive together, and reaches this at about 5,000.
const MOST_PAIRS: usize = 1 << 24;

/// At every `STRIDE`th point in time, a list holds the placed buffers that are alive then. A search
/// for overlapping lives starts from the nearest list.
const STRIDE: usize = 64;

/// A buffer's size, and the times during which it needs its memory. A list of lives is sorted by
/// start.
pub(super) struct Life {
    pub(super) size: u64,
    pub(super) times: Range<usize>,
}

/// Gives the bytes that the buffers need together, and the offset of each. Gives `None` if packing
/// would take too many comparisons.
///
/// Two buffers whose times overlap may still share memory if `can_follow(earlier, later)` is true
/// for their indices.
pub(super) fn pack(
    lives: &[Life],
    can_follow: impl Fn(usize, usize) -> bool,
) -> Option<(u64, Vec<u64>)> {
    let orders: [fn(&Life) -> u128; 3] = [
        |life| u128::from(life.size) << 64 | life.times.len() as u128,
        |life| u128::from(life.size) * life.times.len() as u128,
        |life| (life.times.len() as u128) << 64 | u128::from(life.size),
    ];
    let packed = orders.into_iter().map_while(|weight| {
        let mut order = Vec::from_iter(0..lives.len());
        order.sort_by_key(|&index| Reverse(weight(&lives[index])));
        pack_in_order(lives, &order, &can_follow)
    });
    packed.min_by_key(|(bytes, _)| *bytes)
}

/// Closes the gaps between ranges, which may overlap. Gives the bytes that they then cover, and the
/// offset of each.
pub(super) fn close_gaps(ranges: impl Iterator<Item = Range<u64>>) -> (u64, Vec<u64>) {
    let mut sorted = Vec::from_iter(ranges.enumerate());
    sorted.sort_unstable_by_key(|(_, range)| range.start);
    let (mut offsets, mut unused, mut end) = (vec![0; sorted.len()], 0, 0);
    for (index, range) in sorted {
        unused += range.start.saturating_sub(end);
        (offsets[index], end) = (range.start - unused, end.max(range.end));
    }
    (end - unused, offsets)
}

fn pack_in_order(
    lives: &[Life],
    order: &[usize],
    can_follow: impl Fn(usize, usize) -> bool,
) -> Option<(u64, Vec<u64>)> {
    let end = lives.iter().map(|life| life.times.end).max().unwrap_or(0);
    let (mut alive, mut starts) = (vec![Vec::<usize>::new(); end / STRIDE + 1], BTreeSet::new());
    let (mut offsets, mut bytes, mut pairs) = (vec![0; lives.len()], 0, 0);
    for &index in order {
        let Life { size, ref times } = lives[index];
        let point = times.start / STRIDE;
        let later = starts.range((point * STRIDE + 1, 0)..(times.end, 0)).map(|(_, other)| other);
        let others = alive[point].iter().chain(later).inspect(|_| pairs += 1).filter(|&&other| {
            lives[other].times.end > times.start && !can_follow(other.min(index), other.max(index))
        });
        let mut taken = Vec::from_iter(others.map(|&other| (offsets[other], lives[other].size)));
        if pairs > MOST_PAIRS {
            return None;
        }
        taken.sort_unstable();
        let mut offset = 0;
        for (start, length) in taken {
            if start >= offset + size {
                break;
            }
            offset = offset.max(start + length);
        }
        (offsets[index], bytes) = (offset, bytes.max(offset + size));
        starts.insert((times.start, index));
        let points = times.start.div_ceil(STRIDE)..times.end.div_ceil(STRIDE);
        alive[points].iter_mut().for_each(|list| list.push(index));
    }
    Some((bytes, offsets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_live_together_never_share_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        for longest in [1, 2, 10, 100, 400] {
            let life = |start| Life {
                size: rng.u64(1..100),
                times: start..start + rng.usize(1..=longest),
            };
            let lives = Vec::from_iter((0..300).map(life));
            let (bytes, offsets) = pack(&lives, |_, _| false).unwrap();
            let placed = Vec::from_iter(lives.iter().zip(offsets));
            for (index, (life, at)) in placed.iter().enumerate() {
                assert!(at + life.size <= bytes);
                for (later, there) in placed[index + 1..]
                    .iter()
                    .filter(|(later, _)| later.times.start < life.times.end)
                {
                    assert!(at + life.size <= *there || there + later.size <= *at);
                }
            }
        }
    }

    #[test]
    fn squeezing_keeps_overlaps_and_closes_gaps() {
        let ranges = [100..110, 20..30, 25..40, 22..23];
        assert_eq!(close_gaps(ranges.into_iter()), (30, vec![20, 0, 5, 2]));
    }

    #[test]
    fn a_chain_of_growing_buffers_needs_only_its_last_two() {
        let lives = Vec::from_iter((0..100).map(|n| Life { size: n as u64 + 1, times: n..n + 2 }));
        assert_eq!(pack(&lives, |_, _| false).unwrap().0, 199);
    }
}
