//! Which bytes of a buffer have been written: a bit for each, in the parts that are partly written.
//!
//! Work on several streams may use different bytes of one buffer at once, so the bits are atomic.
//! The streams' own order makes them visible.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

const PART_BYTES: u64 = 1 << 20;

/// The state of some bytes, which are named by their offsets.
#[derive(Debug)]
pub(super) struct Written {
    bytes: u64,
    parts: Box<[Part]>,
}

#[derive(Debug, Default)]
struct Part {
    /// If this is set, the bits mean nothing.
    is_full: AtomicBool,
    /// If there are none, no byte is written.
    bits: OnceLock<Box<[AtomicU64]>>,
}

/// Splits a range at the multiples of `size`, and gives each piece's index and its range within that.
#[inline]
pub(super) fn pieces(range: Range<u64>, size: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let mut at = range.start;
    std::iter::from_fn(move || {
        (at < range.end).then(|| {
            let (index, start) = (at / size, at % size);
            let length = (size - start).min(range.end - at);
            at += length;
            (index, start..start + length)
        })
    })
}

/// The words that have bits of the range, and those bits.
#[inline]
fn masks(range: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    let mask = |bits: Range<u64>| u64::MAX >> (64 - (bits.end - bits.start)) << bits.start;
    pieces(range, 64).map(move |(word, bits)| (word as usize, mask(bits)))
}

impl Written {
    /// Bytes of which none is written.
    pub(super) fn new(bytes: u64) -> Self {
        Self { bytes, parts: (0..bytes.div_ceil(PART_BYTES)).map(|_| Part::default()).collect() }
    }

    /// For a range within one word of bits, its part, that word's index and the range's bits.
    #[inline(always)]
    fn word(&self, range: &Range<u64>) -> Option<(&Part, usize, u64)> {
        let (first, count) = (range.start % 64, range.end - range.start);
        (count != 0 && first + count <= 64).then(|| {
            let part = &self.parts[(range.start / PART_BYTES) as usize];
            (part, (range.start % PART_BYTES / 64) as usize, u64::MAX >> (64 - count) << first)
        })
    }

    #[inline(always)]
    pub(super) fn has_all(&self, range: Range<u64>) -> bool {
        let Some((part, word, mask)) = self.word(&range) else {
            return self.find(range, false).is_none();
        };
        part.is_full.load(Relaxed)
            || part.bits.get().is_some_and(|bits| bits[word].load(Relaxed) & mask == mask)
    }

    /// The first byte of the range whose state is `is_written`.
    pub(super) fn find(&self, range: Range<u64>, is_written: bool) -> Option<u64> {
        pieces(range, PART_BYTES).find_map(|(index, within)| {
            let part = &self.parts[index as usize];
            let is_full = part.is_full.load(Relaxed);
            let found = match part.bits.get().filter(|_| !is_full) {
                None => (is_full == is_written).then_some(within.start),
                Some(bits) => masks(within).find_map(|(word, mask)| {
                    let set = bits[word].load(Relaxed);
                    let wanted = mask & if is_written { set } else { !set };
                    (wanted != 0).then(|| word as u64 * 64 + u64::from(wanted.trailing_zeros()))
                }),
            };
            Some(index * PART_BYTES + found?)
        })
    }

    #[inline(always)]
    pub(super) fn set(&self, range: Range<u64>) {
        if !self.has_all(range.clone()) {
            self.set_new(range);
        }
    }

    fn set_new(&self, range: Range<u64>) {
        if let Some((part, word, mask)) = self.word(&range)
            && let Some(bits) = part.bits.get()
        {
            bits[word].fetch_or(mask, Relaxed);
            return;
        }
        for (index, within) in pieces(range, PART_BYTES) {
            let part = &self.parts[index as usize];
            if within.end - within.start == self.part_bytes(index) {
                part.is_full.store(true, Relaxed);
            } else if !part.is_full.load(Relaxed) {
                let bits = self.bits(index);
                masks(within).for_each(|(word, mask)| _ = bits[word].fetch_or(mask, Relaxed));
            }
        }
    }

    pub(super) fn clear(&self, range: Range<u64>) {
        for (index, within) in pieces(range, PART_BYTES) {
            let part = &self.parts[index as usize];
            if part.is_full.load(Relaxed) {
                self.bits(index).iter().for_each(|word| word.store(u64::MAX, Relaxed));
                part.is_full.store(false, Relaxed);
            }
            if let Some(bits) = part.bits.get() {
                masks(within).for_each(|(word, mask)| _ = bits[word].fetch_and(!mask, Relaxed));
            }
        }
    }

    /// Gives the bytes from `to` on the state of a range of `source`, which may be this.
    pub(super) fn copy(&self, to: u64, source: &Self, from: Range<u64>) {
        let (mut holes, mut at) = (Vec::new(), from.start);
        while let Some(start) = source.find(at..from.end, false) {
            at = source.find(start..from.end, true).unwrap_or(from.end);
            holes.push(to + (start - from.start)..to + (at - from.start));
        }
        self.set(to..to + (from.end - from.start));
        holes.into_iter().for_each(|hole| self.clear(hole));
    }

    #[inline]
    fn part_bytes(&self, index: u64) -> u64 {
        PART_BYTES.min(self.bytes - index * PART_BYTES)
    }

    #[inline]
    fn bits(&self, index: u64) -> &[AtomicU64] {
        let words = || (0..self.part_bytes(index).div_ceil(64)).map(|_| AtomicU64::new(0));
        self.parts[index as usize].bits.get_or_init(|| words().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_flag_for_each_byte() {
        let mut random = fastrand::Rng::with_seed(15);
        let bytes = 2 * PART_BYTES + 100;
        let (written, mut flags) = (Written::new(bytes), vec![false; bytes as usize]);
        let edges = [0, 64, PART_BYTES, 2 * PART_BYTES, bytes];
        for _ in 0..100 {
            let mut near_an_edge = || {
                let edge = edges[random.usize(..edges.len())];
                edge.saturating_add_signed(random.i64(-70..70) * random.i64(0..2)).min(bytes)
            };
            let [a, b, c] = [(); 3].map(|()| near_an_edge());
            let (range, span) = (a.min(b)..a.max(b), a.min(b) as usize..a.max(b) as usize);
            match random.u8(..3) {
                0 => (written.set(range), flags[span].fill(true)),
                1 => (written.clear(range), flags[span].fill(false)),
                _ => {
                    let to = c.min(bytes - span.len() as u64);
                    (written.copy(to, &written, range), flags.copy_within(span, to as usize))
                }
            };
            let (end, state) = (bytes.min(c + 5000), random.bool());
            let expected = (c..end).find(|&at| flags[at as usize] == state);
            assert_eq!(written.find(c..end, state), expected);
            let word = c..bytes.min(c + 4);
            assert_eq!(
                written.has_all(word.clone()),
                word.into_iter().all(|at| flags[at as usize])
            );
        }
    }
}
