//! The counters of a device's memory.

use serde::Serialize;

use super::clock::Nanos;
use super::file::TraceFile;
use crate::MemoryStats;

/// Of the changes within this time, only the highest and the last are written.
const RESOLUTION: Nanos = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
struct Bytes {
    in_use: u64,
    reserved: u64,
}

/// The changes that have not been written.
struct Window {
    start: Nanos,
    highest: (Nanos, Bytes),
    last: (Nanos, Bytes),
}

pub(super) struct Counters {
    pid: u32,
    window: Option<Window>,
    /// The latest time so far. Two threads can report their changes out of order, and virtual time
    /// differs between threads.
    latest: Nanos,
    /// The allocations and frees in the newest figures so far.
    changes: u64,
    /// The allocator's own peak in those figures.
    peak: u64,
}

impl Counters {
    pub(super) fn new(pid: u32) -> Self {
        Self { pid, window: None, latest: 0, changes: 0, peak: 0 }
    }

    pub(super) fn note(&mut self, file: &mut TraceFile, now: Nanos, stats: &MemoryStats) {
        if stats.allocations + stats.frees < self.changes {
            return;
        }
        // Another thread may have freed a block before these figures were read. A new peak still shows.
        let is_new_peak = stats.peak_in_use_bytes > self.peak;
        let in_use = if is_new_peak { stats.peak_in_use_bytes } else { stats.in_use_bytes };
        (self.changes, self.peak) = (stats.allocations + stats.frees, stats.peak_in_use_bytes);
        self.latest = self.latest.max(now);
        let bytes = Bytes { in_use: stats.in_use_bytes, reserved: stats.reserved_bytes };
        let sample = (self.latest, bytes);
        if self.window.as_ref().is_some_and(|window| self.latest - window.start >= RESOLUTION) {
            self.write(file);
        }
        let first = Window { start: self.latest, highest: sample, last: sample };
        let Window { highest: (when, most), last, .. } = self.window.get_or_insert(first);
        if in_use > most.in_use {
            (*when, most.in_use) = (self.latest, in_use);
        }
        (most.reserved, *last) = (most.reserved.max(bytes.reserved), sample);
    }

    pub(super) fn write(&mut self, file: &mut TraceFile) {
        let Some(Window { highest, last, .. }) = self.window.take() else { return };
        file.counter("memory", self.pid, highest.0, highest.1);
        if last.1 != highest.1 {
            file.counter("memory", self.pid, last.0, last.1);
        }
    }
}
