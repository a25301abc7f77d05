//! Packing buffers whose lifetimes are all known into one stretch of memory.
//!
//! The best packing is too costly to find. So the buffers are placed one at a time, each at the lowest
//! offset that is free for its whole life, in a few different orders, and the smallest result is kept.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// The placed buffers that are alive are listed at every so many points in time.
const STRIDE: usize = 64;

/// A buffer's size, and the times at which another may need memory beside it. They start in order.
pub(super) struct Life {
    pub(super) size: u64,
    pub(super) times: Range<usize>,
}

/// The bytes that the buffers need together, and the offset of each.
///
/// Two buffers whose times overlap still share memory if `can_follow` allows that for the earlier
/// and the later one, by their indices.
pub(super) fn pack(lives: &[Life], can_follow: impl Fn(usize, usize) -> bool) -> (u64, Vec<u64>) {
    let orders: [fn(&Life) -> u128; 3] = [
        |life| u128::from(life.size) << 64 | life.times.len() as u128,
        |life| u128::from(life.size) * life.times.len() as u128,
        |life| (life.times.len() as u128) << 64 | u128::from(life.size),
    ];
    let packed = orders.map(|weight| {
        let mut order = Vec::from_iter(0..lives.len());
        order.sort_by_key(|&index| Reverse(weight(&lives[index])));
        pack_in_order(lives, &order, &can_follow)
    });
    packed.into_iter().min_by_key(|(bytes, _)| *bytes).unwrap_or_default()
}

fn pack_in_order(
    lives: &[Life],
    order: &[usize],
    can_follow: impl Fn(usize, usize) -> bool,
) -> (u64, Vec<u64>) {
    let end = lives.iter().map(|life| life.times.end).max().unwrap_or(0);
    let (mut alive, mut starts) = (vec![Vec::<usize>::new(); end / STRIDE + 1], BTreeSet::new());
    let (mut offsets, mut bytes) = (vec![0; lives.len()], 0);
    for &index in order {
        let Life { size, ref times } = lives[index];
        let point = times.start / STRIDE;
        let later = starts.range((point * STRIDE + 1, 0)..(times.end, 0)).map(|(_, other)| other);
        let others = alive[point].iter().chain(later).filter(|&&other| {
            lives[other].times.end > times.start && !can_follow(other.min(index), other.max(index))
        });
        let mut taken = Vec::from_iter(others.map(|&other| (offsets[other], lives[other].size)));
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
    (bytes, offsets)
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
            let (bytes, offsets) = pack(&lives, |_, _| false);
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
    fn a_chain_of_growing_buffers_needs_only_its_last_two() {
        let lives = Vec::from_iter((0..100).map(|n| Life { size: n as u64 + 1, times: n..n + 2 }));
        assert_eq!(pack(&lives, |_, _| false).0, 199);
    }
}
