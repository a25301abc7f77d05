//! Each stream's work, from when it is queued until it is written, and the waits between streams.
//!
//! An arrow needs the times of both its ends, so work is written after all the work that it waited for.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use serde_json::json;
use strex_event::Stamp;

use super::Started;
use super::clock::Nanos;
use super::file::Row;
use super::shared::State;
use super::work::{ArrowSource, PendingWork, Wait};
use crate::Stream;

/// The profiler checks for a stream's finished work after this many operations.
const OPERATIONS_PER_LOOK: u64 = 64;

/// A track is not thinned out until it has this many possible sources of arrows.
const FEW_SOURCES: usize = 1024;

/// A stream can wait again and again with no work in between. Only this many such waits are kept.
const MOST_WAITS: usize = 1024;

/// How hard to try to write pending work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// Only if strex already knows that it is complete.
    IfKnown,
    /// If the driver says that it is complete.
    AskDriver,
    /// In any case: without a time, if it is not complete.
    Force,
}

pub(super) struct Track {
    pub(super) row: Row,
    stream: u64,
    is_adopted: bool,
    pending: VecDeque<PendingWork>,
    /// The work that a later wait could be for, oldest first.
    sources: VecDeque<Arc<ArrowSource>>,
    /// How many of those were left when they were last thinned out.
    kept: usize,
    /// The waits in front of the next piece of work.
    waits: Vec<Wait>,
    operations: u64,
    /// When the last written work ended.
    end: Nanos,
}

impl Track {
    /// The last work whose stamp is no later than `stamp`.
    fn source(&self, stamp: Stamp) -> Option<&Arc<ArrowSource>> {
        if let Some(last) = self.sources.back().filter(|last| stamp.covers(last.stamp)) {
            return Some(last);
        }
        let within = self.sources.partition_point(|source| stamp.covers(source.stamp));
        self.sources.get(within.checked_sub(1)?)
    }
}

impl State {
    fn track(&mut self, pid: u32, stream: &Stream) -> &mut Track {
        let id = stream.timeline.id();
        let is_own = |track: &Track| (track.row.pid, track.stream) == (pid, stream.index);
        if !self.tracks.get(&id).is_some_and(is_own) {
            // The stream that had this id before is gone, and its work is complete.
            self.collect(id, Effort::Force);
            let facts =
                json!({ "name": format!("stream {}", stream.index), "handle": stream.handle().0 });
            let (row, (pending, sources, waits)) =
                (self.file.add_row(pid, facts), Default::default());
            let (is_adopted, stream) = (stream.timeline.is_adopted(), stream.index);
            let track = Track {
                row,
                stream,
                is_adopted,
                pending,
                sources,
                kept: 0,
                waits,
                operations: 0,
                end: 0,
            };
            self.tracks.insert(id, track);
        }
        self.tracks.get_mut(&id).expect("it has just been added")
    }

    /// Adds work that has been queued, and says whether `forget_unmarked` is due.
    pub(super) fn push(&mut self, pid: u32, stream: &Stream, work: Started) -> bool {
        let track = self.track(pid, stream);
        // The stamp is taken after both timing events are queued, so they are complete once it is.
        let (stamp, name) = (stream.timeline.advance(), work.task.name.clone());
        let (row, time) = (track.row, OnceLock::new());
        let own = Arc::new(ArrowSource { row, stream: stream.index, stamp, name, time });
        track.sources.push_back(own.clone());
        track.pending.push_back(PendingWork { work, own, waits: std::mem::take(&mut track.waits) });
        track.operations += 1;
        let is_crowded = track.sources.len() >= FEW_SOURCES.max(2 * track.kept);
        if track.operations.is_multiple_of(OPERATIONS_PER_LOOK) {
            self.collect(stamp.timeline(), Effort::AskDriver);
        }
        is_crowded
    }

    /// Thins out a track's sources. A stream can wait only for a recorded event, so of the work
    /// before `last` this keeps only what such an event directly follows.
    pub(super) fn forget_unmarked(&mut self, last: Stamp, marked: &[Stamp]) {
        let Some(track) = self.tracks.get_mut(&last.timeline()) else { return };
        // Another thread may have recorded an event after `last` was read.
        let ends = marked.iter().filter(|&&stamp| last.covers(stamp)).chain([&last]);
        let newer = track.sources.iter().filter(|source| !last.covers(source.stamp));
        let ends = ends.filter_map(|&stamp| track.source(stamp));
        let mut kept = Vec::from_iter(ends.chain(newer).cloned());
        kept.dedup_by_key(|source| source.stamp);
        (track.kept, track.sources) = (kept.len(), kept.into());
    }

    pub(super) fn add_wait(
        &mut self,
        pid: u32,
        stream: &Stream,
        needed: Stamp,
        awaited: Stamp,
        cause: String,
    ) {
        let producer = self.tracks.get(&awaited.timeline());
        let source = producer.and_then(|track| track.source(awaited)).filter(|source| {
            // An operation's buffers get the stamp that follows its source's. If a later stamp is
            // needed, the wait is for foreign work.
            let is_for_own_work = source.stamp.covers(needed) || needed.is_next_after(source.stamp);
            !source.stamp.is_complete()
                && (is_for_own_work || producer.is_some_and(|it| !it.is_adopted))
        });
        let source = source.cloned();
        let is_late = source.as_ref().is_some_and(|source| !needed.covers(source.stamp));
        let waits = &mut self.track(pid, stream).waits;
        if waits.len() < MOST_WAITS {
            waits.push(Wait { cause, source, is_late });
        }
    }

    /// Writes the pending work of the chosen devices, as far as `effort` allows.
    pub(super) fn collect_all(&mut self, effort: Effort, is_chosen: impl Fn(u32) -> bool) {
        let is_due = |track: &Track| !track.pending.is_empty() && is_chosen(track.row.pid);
        let mut due = Vec::from_iter(self.tracks.iter().filter(|(_, track)| is_due(track)));
        // Timelines' ids depend on what else the process has done, and rows' numbers do not.
        due.sort_unstable_by_key(|(_, track)| track.row.tid);
        for id in Vec::from_iter(due.into_iter().map(|(&id, _)| id)) {
            self.collect(id, effort);
        }
    }

    fn collect(&mut self, id: u16, effort: Effort) {
        // The work on other streams that has to be written first, innermost last.
        let mut first: Vec<Arc<ArrowSource>> = Vec::new();
        loop {
            while first.last().is_some_and(|source| source.time.get().is_some()) {
                first.pop();
            }
            let id = first.last().map_or(id, |source| source.stamp.timeline());
            let Some(next) = self.tracks.get(&id).and_then(|track| track.pending.front()) else {
                return;
            };
            if effort == Effort::IfKnown && !next.own.stamp.is_complete() {
                return;
            }
            let unwritten = |source: &Arc<ArrowSource>| source.time.get().is_none();
            let earlier = next.waits.iter().filter_map(|wait| wait.source.clone()).find(unwritten);
            match earlier {
                Some(source) => first.push(source),
                None if self.write_next(id, effort) => {}
                None => return,
            }
        }
    }

    /// Writes a track's oldest pending work, and says whether it could.
    fn write_next(&mut self, id: u16, effort: Effort) -> bool {
        let track = self.tracks.get_mut(&id).expect("the caller found work on it");
        let stopwatch = &mut self.devices.get_mut(&track.row.pid).expect("it is open").stopwatch;
        let Started { events, queued, .. } = track.pending[0].work;
        let time = match events.map(|events| (stopwatch.read(events, queued), events)) {
            Some((Ok(Some(time)), _)) => Ok(time),
            Some((Ok(None), _)) if effort != Effort::Force => return false,
            Some((Ok(None), events)) => {
                stopwatch.clock.destroy(&events);
                Err("it had not finished".to_owned())
            }
            Some((Err(error), _)) => Err(error.to_string()),
            None => Err("the driver refused a timing event".to_owned()),
        };
        let pending = track.pending.pop_front().expect("it has just been read");
        track.end =
            pending.write(&mut self.file, (track.end, stopwatch.clock.start_latency()), time);
        true
    }
}
