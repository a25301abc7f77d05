//! Writing a timeline of each stream's work, of the waits between streams, and of blocked threads.
//!
//! Each operation is queued between two timing events, and waits on its stream's [track](tracks).
//! It is written once those events are complete. The profiler checks for that after a thread has
//! blocked, after every few operations, on a timer, when a device closes, and when the process
//! exits.
//!
//! Invariants:
//! - All the devices that write one file share one lock. It is held while events are queried and while
//!   the file is written, but never across a call that can wait for a device. No lock of a buffer, a
//!   pool or a timeline is taken under it.
//! - A failure here never fails the user's call. The work is then written without a time.
//! - In virtual time, only the program's own threads call the backend, so a seed still fixes the run.

mod clock;
mod file;
mod host;
mod memory;
mod shared;
mod task;
mod tracks;
mod work;

use std::sync::Arc;

pub(crate) use host::HostSpan;
use parking_lot::MutexGuard;
use strex_event::{Hub, Stamp};
use strex_platform::{EventHandle, Result, StreamHandle, process};
pub(crate) use task::Task;

use self::clock::{HostClock, Nanos, Stopwatch};
use self::shared::{Profile, State};
use self::tracks::Effort;
use crate::setup::Config;
use crate::{MemoryStats, Stream, invalid};

/// One device's part in a profile. Dropping it writes what is left of the device's work.
pub(crate) struct Profiler {
    profile: &'static Profile,
    /// The device's number in the file.
    pid: u32,
    clock: HostClock,
}

/// Work whose first timing event has been recorded.
pub(crate) struct Started {
    task: Task,
    queued: Nanos,
    /// `None` if the driver refused one of them.
    events: Option<[EventHandle; 2]>,
}

impl Profiler {
    /// Joins the file that the settings name, if they name one. `idle` is a stream with no work.
    pub(crate) fn open(
        config: &Config,
        hub: &Arc<Hub>,
        idle: StreamHandle,
    ) -> Result<Option<Arc<Self>>> {
        let Some(path) = &config.profile else { return Ok(None) };
        let profile = Profile::of(path).map_err(|error| {
            invalid(format_args!("cannot write a profile to {}: {error}", path.display()))
        })?;
        let clock = HostClock::new(hub, profile.start);
        let stopwatch = Stopwatch::start(clock.clone(), idle)?;
        let pid = profile.add_device(config, stopwatch)?;
        Ok(Some(Arc::new(Self { profile, pid, clock })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.profile.state.lock()
    }

    /// Call this just before the work is queued, and [`finish`](Self::finish) just after.
    #[cold]
    pub(crate) fn start(&self, stream: &Stream, task: Task) -> Started {
        let spare = self.state().device(self.pid).stopwatch.take_spare();
        let (events, queued) = (spare.or_else(|| self.clock.new_events()), self.clock.now());
        let events = events.and_then(|events| self.clock.record(events, 0, stream.handle()));
        Started { task: task.in_scope(), queued, events }
    }

    /// Adds the work to its stream's track, unless none was queued.
    #[cold]
    pub(crate) fn finish(&self, stream: &Stream, mut started: Started, was_queued: bool) {
        if !was_queued {
            return started.events.into_iter().for_each(|events| self.clock.destroy(&events));
        }
        started.events = started.events.and_then(|e| self.clock.record(e, 1, stream.handle()));
        if process::check().is_err() {
            return;
        }
        let queueing = started.queued..self.clock.now();
        started.queued = started.queued.max(self.clock.held_until(stream.handle()));
        let mut state = self.state();
        host::note_queueing(&mut state, &started.task, queueing);
        if state.push(self.pid, stream, started) {
            // Another thread can hold the timeline's lock while it blocks on a full queue, so
            // release the profile's lock before taking that one.
            drop(state);
            let (last, marked) = (stream.timeline.last(), stream.timeline.marked());
            self.state().forget_unmarked(last, &marked);
        }
    }

    /// Notes that `stream` waits for another stream's work up to `awaited`. The buffer that `cause`
    /// names needs only the work up to `needed`.
    #[cold]
    pub(crate) fn note_wait(&self, stream: &Stream, needed: Stamp, awaited: Stamp, cause: String) {
        self.state().add_wait(self.pid, stream, needed, awaited, cause);
    }

    /// Notes the allocator's figures.
    #[cold]
    pub(crate) fn note_memory(&self, stats: &MemoryStats) {
        let now = self.clock.now();
        let state = &mut *self.state();
        let device = state.devices.get_mut(&self.pid).expect("the device is open");
        device.memory.note(&mut state.file, now, stats);
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = process::delay_exit(|| {
            let mut state = self.state();
            state.collect_all(Effort::Force, |pid| pid == self.pid);
            state.flush();
            let closed = state.remove_device(self.pid);
            shared::unlock(state);
            drop(closed);
            Ok(())
        });
    }
}
