//! The host's rows: where each thread blocked, and the labels that it worked under.

use std::cell::Cell;
use std::ops::Range;

use serde::Serialize;
use serde_json::json;
use strex_platform::process;

use super::clock::Nanos;
use super::file::{HOST, Row, Text};
use super::shared::State;
use super::tracks::Effort;
use super::{Profiler, Task};
use crate::{Device, scope};

/// Queueing work counts as blocking if it takes this long, as it does when a stream's queue is full.
const SLOW_QUEUEING: Nanos = 1_000_000;

const BLOCKED: &str = "blocked";

thread_local! {
    /// The thread's row, and the address of the profile that it is in.
    static ROW: Cell<Option<(Row, usize)>> = const { Cell::new(None) };
}

/// A slice of the calling thread's time, which ends when this is dropped.
pub(crate) struct HostSpan<'a> {
    profiler: &'a Profiler,
    category: &'static str,
    name: &'a str,
    start: Nanos,
}

impl Device {
    /// Shows in the profile, if there is one, that this thread blocks for that reason.
    #[inline]
    #[must_use]
    pub(crate) fn blocked<'a>(&'a self, reason: &'a str) -> Option<HostSpan<'a>> {
        self.profiler()?.span(BLOCKED, reason)
    }
}

impl Profiler {
    #[cold]
    pub(crate) fn span<'a>(
        &'a self,
        category: &'static str,
        name: &'a str,
    ) -> Option<HostSpan<'a>> {
        process::check().ok()?;
        Some(HostSpan { profiler: self, category, name, start: self.clock.now() })
    }
}

impl Drop for HostSpan<'_> {
    #[cold]
    fn drop(&mut self) {
        if process::check().is_err() {
            return;
        }
        let (time, mut state) = (self.start..self.profiler.clock.now(), self.profiler.state());
        if !time.is_empty() {
            write(&mut state, self.category, self.name, time);
        }
        // The work that the thread has waited for is now in the file, even if the program crashes next.
        if self.category == BLOCKED {
            state.collect_all(Effort::IfKnown, |_| true);
            state.flush();
        }
    }
}

pub(super) fn note_queueing(state: &mut State, task: &Task, time: Range<Nanos>) {
    if time.end.saturating_sub(time.start) >= SLOW_QUEUEING {
        write(state, BLOCKED, &format!("queueing {}", task.name), time);
    }
}

fn write(state: &mut State, category: &'static str, name: &str, time: Range<Nanos>) {
    #[derive(Serialize)]
    struct Facts<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        label: Option<Text<'a>>,
    }
    let (row, label) = (own_row(state), scope::label());
    state.file.slice((category, name), row, time, Facts { label: label.as_deref().map(Text) });
}

fn own_row(state: &mut State) -> Row {
    let profile = std::ptr::from_mut(state).addr();
    if let Some((row, _)) = ROW.get().filter(|&(_, known)| known == profile) {
        return row;
    }
    // `thread::current` can panic in the destructor of a thread-local value.
    let name = std::fs::read_to_string("/proc/thread-self/comm");
    let name = name.as_deref().map_or("thread", str::trim_end);
    let row = state.file.add_row(HOST, json!({ "name": name }));
    ROW.set(Some((row, profile)));
    row
}
