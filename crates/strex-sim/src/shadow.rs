//! The race detector's memory: for each byte, the last write and each stream's last read since.
//!
//! Older accesses need no record, because a write is added only once it is ordered after all that
//! it replaces.
//!
//! The record is a set of *segments*: disjoint, non-empty ranges of bytes with one history each. A
//! segment whose accesses are all known to be complete can cause no race, and is dropped when there
//! are many.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::command::Origin;
use crate::frontier::{Frontier, Position};
use crate::time::Nanos;

/// The number of segments below which none is dropped.
const SWEEP_FROM: usize = 1 << 15;

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) position: Position,
    pub(crate) origin: Origin,
}

impl AsRef<Position> for Access {
    fn as_ref(&self) -> &Position {
        &self.position
    }
}

#[derive(Clone, Default)]
struct Segment {
    end: u64,
    write: Option<Access>,
    reads: Frontier<Access, 1>,
    /// The virtual times at which the write, and the last of all accesses, end.
    written_at: Nanos,
    idle_at: Nanos,
}

/// An earlier access that a new one does not follow.
pub(crate) struct Conflict {
    access: Access,
    writes: bool,
    range: Range<u64>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:#x?}", self.access.origin, verb(self.writes), self.range)
    }
}

pub(crate) fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

#[derive(Default)]
pub(crate) struct Shadow {
    segments: BTreeMap<u64, Segment>,
    /// How many segments the last sweep left.
    survivors: usize,
}

impl Shadow {
    /// Checks that a new access follows each that it conflicts with, and gives the time when the
    /// last of those ends.
    pub(crate) fn check(
        &self,
        range: &Range<u64>,
        writes: bool,
        follows: impl Fn(Position) -> bool,
    ) -> Result<Nanos, Conflict> {
        let mut ready = 0;
        let below_end = self.segments.range(..range.end).rev();
        for (&start, segment) in below_end.take_while(|(_, segment)| segment.end > range.start) {
            let reads = segment.reads.iter().take_while(|_| writes);
            let write = segment.write.iter().map(|access| (access, true));
            let mut earlier = reads.map(|access| (access, false)).chain(write);
            if let Some((access, writes)) = earlier.find(|(access, _)| !follows(access.position)) {
                let range = start.max(range.start)..segment.end.min(range.end);
                return Err(Conflict { access: access.clone(), writes, range });
            }
            ready = ready.max(if writes { segment.idle_at } else { segment.written_at });
        }
        Ok(ready)
    }

    pub(crate) fn write(&mut self, range: &Range<u64>, access: Access, until: Nanos) {
        let (end, write, reads) = (range.end, Some(access), Frontier::default());
        let new = Segment { end, write, reads, written_at: until, idle_at: until };
        match self.segments.get_mut(&range.start) {
            Some(same) if same.end == end => *same = new,
            _ => {
                self.clear(range);
                self.segments.insert(range.start, new);
            }
        }
    }

    pub(crate) fn read(
        &mut self,
        range: &Range<u64>,
        access: &Access,
        until: Nanos,
        is_known: impl Fn(Position) -> bool,
    ) {
        let add = |segment: &mut Segment| {
            segment.reads.add(access.clone(), &is_known);
            segment.idle_at = segment.idle_at.max(until);
            segment.end
        };
        if let Some(same) = self.segments.get_mut(&range.start).filter(|old| old.end == range.end) {
            add(same);
            return;
        }
        self.split(range.start);
        self.split(range.end);
        let mut at = range.start;
        while at < range.end {
            let next = self.segments.range(at..range.end).next();
            let end = next.map_or(range.end, |(&start, _)| start);
            at = add(self
                .segments
                .entry(at)
                .or_insert_with(|| Segment { end, ..Segment::default() }));
        }
    }

    pub(crate) fn clear(&mut self, range: &Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.segments.range(range.clone()).next() {
            self.segments.remove(&start);
        }
    }

    /// Drops finished history, each time that the number of segments has doubled.
    pub(crate) fn sweep(&mut self, is_known: impl Fn(Position) -> bool) {
        if self.segments.len() >= SWEEP_FROM.max(2 * self.survivors) {
            self.segments.retain(|_, segment| {
                segment
                    .write
                    .iter()
                    .chain(segment.reads.iter())
                    .any(|access| !is_known(access.position))
            });
            self.survivors = self.segments.len();
        }
    }

    /// Makes the address a boundary.
    fn split(&mut self, at: u64) {
        if let Some((_, below)) = self.segments.range_mut(..at).next_back()
            && below.end > at
        {
            let above = below.clone();
            below.end = at;
            self.segments.insert(at, above);
        }
    }
}

#[cfg(test)]
mod tests {
    use strex_platform::StreamHandle;

    use super::*;
    use crate::command::Name;

    #[test]
    fn finished_history_is_dropped_and_unfinished_history_is_kept() {
        let access = |count| {
            let stream = StreamHandle(1);
            let origin = Origin { name: Name::Fill, stream, call: count, graph: None };
            Access { position: Position { stream, count }, origin }
        };
        let is_known = |position: Position| position.count != 0;
        let mut shadow = Shadow::default();
        for n in 0..3 * SWEEP_FROM as u64 {
            shadow.write(&(n..n + 1), access(n), 0);
            shadow.sweep(is_known);
            assert!(shadow.segments.len() <= SWEEP_FROM);
        }
        assert!(shadow.check(&(0..1), false, is_known).is_err());
    }
}
