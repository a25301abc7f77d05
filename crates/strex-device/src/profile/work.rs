//! One piece of work with the waits in front of it, and the events that it becomes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use strex_event::Stamp;

use super::Started;
use super::clock::Nanos;
use super::file::{Row, Text, TraceFile};

/// A piece of work that another stream may wait for. The profile draws such a wait as an arrow from
/// here.
pub(super) struct ArrowSource {
    pub(super) row: Row,
    pub(super) stream: u64,
    pub(super) stamp: Stamp,
    pub(super) name: Arc<str>,
    /// Set when it is written: to `None` if it has no time.
    pub(super) time: OnceLock<Option<Range<Nanos>>>,
}

pub(super) struct Wait {
    /// The buffer that needed it, or another reason.
    pub(super) cause: String,
    /// `None` for foreign work, and on a device with no profile.
    pub(super) source: Option<Arc<ArrowSource>>,
    /// Whether the event was recorded behind later work than the buffer needed.
    pub(super) is_late: bool,
}

pub(super) struct PendingWork {
    pub(super) work: Started,
    pub(super) own: Arc<ArrowSource>,
    pub(super) waits: Vec<Wait>,
}

#[derive(Serialize)]
struct WorkFacts<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<Text<'a>>,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waits: Vec<WaitFacts<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    untimed: Option<&'a str>,
}

#[derive(Serialize)]
struct WaitFacts<'a> {
    cause: &'a str,
    work: Option<Text<'a>>,
    stream: Option<u64>,
    late: bool,
}

impl Wait {
    fn time(&self) -> Option<(Row, &Range<Nanos>)> {
        let source = self.source.as_ref()?;
        Some((source.row, source.time.get()?.as_ref()?))
    }

    fn facts(&self) -> WaitFacts<'_> {
        let (work, stream) =
            self.source.as_ref().map(|from| (Text(&from.name), from.stream)).unzip();
        WaitFacts { cause: &self.cause, work, stream, late: self.is_late }
    }
}

impl PendingWork {
    /// Writes the work and its waits, and gives the time at which it ended.
    ///
    /// The stream's previous work ended at `before`. Work that waits for nothing starts within
    /// `latency`.
    pub(super) fn write(
        self,
        file: &mut TraceFile,
        (before, latency): (Nanos, Nanos),
        time: Result<Range<Nanos>, String>,
    ) -> Nanos {
        let Self { work: Started { task, queued, .. }, own, waits } = self;
        let (row, title, ready) = (own.row, (task.category, &*task.name), before.max(queued));
        let facts = WorkFacts {
            label: task.label.as_deref().map(Text),
            bytes: task.bytes,
            blocks: task.grid.map(|grid| grid.blocks),
            threads: task.grid.map(|grid| grid.threads),
            waits: waits.iter().map(Wait::facts).collect(),
            untimed: time.as_ref().err().map(String::as_str),
        };
        let Ok(measured) = &time else {
            file.instant(title, row, ready, facts);
            own.time.get_or_init(|| None);
            return before;
        };
        // Clocks are corrected as they drift, and threads can share a stream, so the measured times can
        // contradict the order of the work by a little. The order wins.
        let ends = |wait: &Wait| wait.time().map(|(_, time)| time.end);
        let start = waits.iter().filter_map(ends).fold(measured.start.max(before), Nanos::max);
        let end = measured.end.max(start.saturating_add(1));

        // Blame the stream's idle time on the wait that ended last. But if the work started long
        // after that, a wait whose end is unknown must be the cause.
        let last = waits.iter().filter(|wait| ends(wait).is_some()).max_by_key(|wait| ends(wait));
        let known_end = last.and_then(ends).unwrap_or(0);
        let cause = if start - known_end.max(ready).min(start) > latency {
            waits.iter().find(|wait| ends(wait).is_none()).or(last)
        } else {
            last.filter(|_| known_end > ready)
        };
        if let Some(wait) = cause {
            let name = format!("wait for {}", wait.cause);
            file.slice(("wait", &name), row, ready..start, wait.facts());
        }
        file.slice(title, row, start..end, facts);
        let middle = |time: &Range<Nanos>| time.start.midpoint(time.end);
        for (wait, (from, time)) in waits.iter().filter_map(|wait| Some((wait, wait.time()?))) {
            file.arrow(&wait.cause, (from, middle(time)), (row, middle(&(start..end))));
        }
        own.time.get_or_init(|| Some(start..end));
        end
    }
}
