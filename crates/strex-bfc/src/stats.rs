//! An allocator's figures.

use crate::heap::Heap;
use crate::{Request, Tag};

/// An allocator's figures at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The most that may be reserved, if there is a limit.
    pub limit_bytes: Option<u64>,
    /// What the owners of live blocks asked for.
    pub requested_bytes: u64,
    /// The size of the live blocks.
    pub in_use_bytes: u64,
    /// The memory held from the source: regions, or mapped pages.
    pub reserved_bytes: u64,
    /// Free memory whose tag is not idle.
    pub pending_bytes: u64,
    /// The highest `requested_bytes`.
    pub peak_requested_bytes: u64,
    /// The highest `in_use_bytes`.
    pub peak_in_use_bytes: u64,
    /// The highest `reserved_bytes`.
    pub peak_reserved_bytes: u64,
    /// The largest hole, whatever its tag.
    pub largest_free_bytes: u64,
    /// The largest block handed out.
    pub largest_block_bytes: u64,
    /// Blocks handed out, in total.
    pub allocations: u64,
    /// Blocks freed, in total.
    pub frees: u64,
    /// Regions or mappings held now.
    pub segments: u64,
    /// Calls to the source, in total.
    pub source_calls: u64,
}

impl Stats {
    /// Reserved memory that is not in use.
    pub fn free_bytes(&self) -> u64 {
        self.reserved_bytes - self.in_use_bytes
    }

    /// Blocks handed out and not yet freed.
    pub fn live_blocks(&self) -> u64 {
        self.allocations - self.frees
    }
}

impl<T: Tag> Heap<T> {
    /// As [`Allocator::stats`](crate::Allocator::stats).
    pub fn stats(&self) -> Stats {
        let largest = self.all_lanes().map(|lane| self.bins(lane).largest(&self.nodes)).max();
        let merged: u64 = self.busy_holes().map(|id| self.nodes[id].size).sum();
        Stats {
            pending_bytes: merged + self.lanes.queued_bytes,
            largest_free_bytes: largest.unwrap_or(0).max(self.nodes[self.tail].size),
            ..self.stats
        }
    }

    /// As [`stats`](Self::stats) in constant time, but `pending_bytes` and `largest_free_bytes` are
    /// zero.
    #[inline]
    pub fn running(&self) -> &Stats {
        &self.stats
    }

    /// As [`Allocator::reset_peaks`](crate::Allocator::reset_peaks).
    pub fn reset_peaks(&mut self) {
        let stats = &mut self.stats;
        stats.peak_requested_bytes = stats.requested_bytes;
        stats.peak_in_use_bytes = stats.in_use_bytes;
        stats.peak_reserved_bytes = stats.reserved_bytes;
        stats.largest_block_bytes = 0;
    }

    /// Whether the request and the live blocks together are within the limit.
    pub fn has_room_for(&self, request: Request) -> bool {
        self.stats.in_use_bytes + request.need() <= self.ceiling
    }

    /// The limit, less the live blocks and the queued ones.
    pub fn spare_bytes(&self) -> u64 {
        self.ceiling - self.stats.in_use_bytes - self.lanes.queued_bytes
    }

    /// How much more the limit lets it reserve.
    pub(crate) fn room(&self) -> u64 {
        self.ceiling - self.stats.reserved_bytes
    }

    /// Counts memory that a private range has gained.
    pub(crate) fn count_in_use(&mut self, bytes: u64) {
        let stats = &mut self.stats;
        stats.requested_bytes += bytes;
        stats.in_use_bytes += bytes;
        stats.peak_requested_bytes = stats.peak_requested_bytes.max(stats.requested_bytes);
        stats.peak_in_use_bytes = stats.peak_in_use_bytes.max(stats.in_use_bytes);
    }

    /// Counts memory that a private range has lost.
    pub(crate) fn count_unused(&mut self, bytes: u64) {
        self.stats.requested_bytes -= bytes;
        self.stats.in_use_bytes -= bytes;
    }

    /// Counts a region or a mapping that the source gave.
    pub(crate) fn acquired(&mut self, bytes: u64) {
        let stats = &mut self.stats;
        stats.segments += 1;
        stats.reserved_bytes += bytes;
        stats.peak_reserved_bytes = stats.peak_reserved_bytes.max(stats.reserved_bytes);
    }

    /// Counts a region or a mapping that the source took back.
    pub(crate) fn released(&mut self, bytes: u64) {
        self.stats.segments -= 1;
        self.stats.reserved_bytes -= bytes;
    }
}
