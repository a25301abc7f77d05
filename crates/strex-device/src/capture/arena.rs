//! The memory in which a capture places each buffer as it is allocated, without knowing which
//! buffers will follow.
//!
//! The arena is made of *runs*: blocks of the device's pool that lie end to end, so that a buffer
//! may span them. A *hole* is a free range in a run. A buffer gets the smallest hole that holds it.
//! If none does, the arena extends a run that ends in a hole, or else takes a new block.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use strex_bfc::Block;

use crate::memory::{Storage, Use};

/// A small buffer gets a block of its own, as long as such blocks add up to at most the arena's
/// size divided by this. A buffer is small if the best hole for it is over twice its size.
///
/// A small buffer often lives long. In a large hole it would keep the next large buffer out. If the
/// capture returned it, it would also keep the hole's whole block after the graph is gone.
const SMALL_BLOCKS_DIVISOR: u64 = 64;

/// The most holes that a search looks at. It passes over holes that another branch still uses, and
/// takes new memory after this many.
const MOST_PROBES: usize = 256;

struct Run {
    end: u64,
    /// The run's last block, or `None` if the run cannot be extended.
    last: Option<Block>,
}

#[derive(Default)]
pub(super) struct Arena {
    runs: Vec<Run>,
    /// The storage of each block, in the order in which they are added and freed.
    storages: Vec<Arc<Storage>>,
    /// The end of each block, and the indices of its storage and its run, by its address.
    blocks: BTreeMap<u64, (u64, usize, usize)>,
    /// The end of each hole, by its address.
    holes: BTreeMap<u64, u64>,
    /// The size, the run and the address of each hole. Runs break ties, since the order of their
    /// addresses differs from one process to the next, and a seeded simulator must see the same calls.
    by_size: BTreeSet<(u64, usize, u64)>,
    /// The same, for the holes at the end of a run that can be extended.
    tails: BTreeSet<(u64, usize, u64)>,
    bytes: u64,
    /// The bytes that went to small blocks, although a hole had room.
    small_bytes: u64,
}

/// How to get memory for a buffer that no hole holds.
pub(crate) enum Shortfall {
    /// Take the `missing` bytes directly after the block that ends the hole at `hole`.
    After { last: Block, missing: u64, hole: u64 },
    /// Take a new block.
    Whole,
}

impl Arena {
    /// The address of a hole with `size` bytes that `ready` accepts, or else how to get more
    /// memory.
    pub(super) fn find(
        &mut self,
        size: u64,
        ready: impl Fn(Range<u64>) -> bool,
    ) -> Result<u64, Shortfall> {
        let mut larger = self.by_size.range((size, 0, 0)..).take(MOST_PROBES);
        if let Some(&(hole, _, start)) = larger.find(|&&(_, _, start)| ready(start..start + size)) {
            if hole / 2 > size && self.small_bytes + size <= self.bytes / SMALL_BLOCKS_DIVISOR {
                self.small_bytes += size;
                return Err(Shortfall::Whole);
            }
            return Ok(start);
        }
        let continued = |&(length, run, hole): &(u64, usize, u64)| {
            let last = self.runs[run].last.filter(|_| ready(hole..hole + length))?;
            Some(Shortfall::After { last, missing: size - length, hole })
        };
        let mut tails = self.tails.range(..(size, 0, 0)).rev().take(MOST_PROBES);
        Err(tails.find_map(continued).unwrap_or(Shortfall::Whole))
    }

    fn run_at(&self, address: u64) -> usize {
        self.blocks.range(..=address).next_back().expect("the address is in a block").1.2
    }

    /// The last block of the run that ends at the address, if there is such a run and it can be
    /// extended.
    pub(super) fn block_before(&self, address: u64) -> Option<Block> {
        let (_, &(end, _, run)) = self.blocks.range(..address).next_back()?;
        self.runs[run].last.filter(|_| end == address && self.runs[run].end == address)
    }

    /// Notes that the run which ends with the hole at this address cannot be extended.
    pub(super) fn close(&mut self, hole: u64) {
        let run = self.run_at(hole);
        self.runs[run].last = None;
        self.tails.remove(&(self.runs[run].end - hole, run, hole));
    }

    /// Adds free memory, as a run of its own unless it `continues` the one before it.
    pub(super) fn add(
        &mut self,
        range: Range<u64>,
        storage: Arc<Storage>,
        block: Option<Block>,
        continues: bool,
    ) {
        let run = if continues { self.run_at(range.start - 1) } else { self.runs.len() };
        self.runs.resize_with(self.runs.len().max(run + 1), || Run { end: 0, last: None });
        self.runs[run] = Run { end: range.end, last: block };
        self.blocks.insert(range.start, (range.end, self.storages.len(), run));
        self.storages.push(storage);
        self.bytes += range.end - range.start;
        self.free(range);
    }

    /// Allocates a range that lies in one hole, and gives the storages of the blocks that it
    /// overlaps.
    pub(super) fn take(&mut self, range: Range<u64>) -> Vec<Arc<Storage>> {
        let (&start, &end) = self.holes.range(..=range.start).next_back().expect("it is in a hole");
        self.remove_hole(start..end);
        self.add_hole(start..range.start);
        self.add_hole(range.end..end);
        let below = self.blocks.range(..range.end).rev();
        below
            .take_while(|(_, block)| block.0 > range.start)
            .map(|(_, block)| self.storages[block.1].clone())
            .collect()
    }

    /// Makes a range a hole, merged with those beside it in its run.
    pub(super) fn free(&mut self, mut range: Range<u64>) {
        let run = self.run_at(range.start);
        if let Some((&start, &end)) = self.holes.range(..range.start).next_back()
            && end == range.start
            && self.run_at(start) == run
        {
            self.remove_hole(start..end);
            range.start = start;
        }
        if let Some(&end) = self.holes.get(&range.end).filter(|_| range.end < self.runs[run].end) {
            self.remove_hole(range.end..end);
            range.end = end;
        }
        self.add_hole(range);
    }

    fn add_hole(&mut self, Range { start, end }: Range<u64>) {
        if start < end {
            self.holes.insert(start, end);
            let key = (end - start, self.run_at(start), start);
            self.by_size.insert(key);
            let run = &self.runs[key.1];
            self.tails.extend((run.end == end && run.last.is_some()).then_some(key));
        }
    }

    fn remove_hole(&mut self, Range { start, end }: Range<u64>) {
        self.holes.remove(&start);
        let key = (end - start, self.run_at(start), start);
        self.by_size.remove(&key);
        self.tails.remove(&key);
    }

    /// A write of each block, which every replay must declare.
    pub(super) fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        self.blocks
            .iter()
            .map(|(&start, &(end, at, _))| Use::all_of(&self.storages[at], start..end))
    }
}
