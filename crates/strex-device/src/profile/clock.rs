//! Putting a device's timing events and the host's threads on one scale of time.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strex_event::{Hub, release};
use strex_platform::{EventHandle, EventKind, Result, StreamHandle};

/// Nanoseconds since the file was created, or the simulator's virtual time.
pub(super) type Nanos = u64;

/// Drivers give the time between two events with only 24 bits of precision. So the anchor, the
/// event that times are measured from, is replaced once it is this old.
const ANCHOR_LIFE: Nanos = 1_000_000_000;

/// How many pairs of idle events a device keeps.
const MOST_SPARE: usize = 4096;

fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// The host's clock, which is virtual on the simulator. It also makes the calls on timing events
/// that need no lock.
#[derive(Clone)]
pub(super) struct HostClock {
    hub: Arc<Hub>,
    start: Instant,
}

impl HostClock {
    pub(super) fn new(hub: &Arc<Hub>, start: Instant) -> Self {
        Self { hub: hub.clone(), start }
    }

    pub(super) fn is_virtual(&self) -> bool {
        self.hub.executor().virtual_clock().is_some()
    }

    pub(super) fn now(&self) -> Nanos {
        let clock = self.hub.executor().virtual_clock();
        nanos(clock.map_or_else(|| self.start.elapsed(), |clock| clock.now()))
    }

    /// When the work on a stream could first have been queued, if that is later than the host's clock says.
    pub(super) fn held_until(&self, stream: StreamHandle) -> Nanos {
        self.hub.executor().virtual_clock().map_or(0, |clock| nanos(clock.held_until(stream)))
    }

    /// How long work can take to start when nothing holds it up.
    pub(super) fn start_latency(&self) -> Nanos {
        if self.is_virtual() { 0 } else { 50_000 }
    }

    fn new_event(&self) -> Result<EventHandle> {
        self.hub.call(|executor| executor.create_event(EventKind::Timing))
    }

    pub(super) fn new_events(&self) -> Option<[EventHandle; 2]> {
        let first = self.new_event().ok()?;
        Some([first, self.new_event().inspect_err(|_| self.destroy(&[first])).ok()?])
    }

    /// Records one of a new or spare pair. If that fails, both are destroyed.
    pub(super) fn record(
        &self,
        pair: [EventHandle; 2],
        which: usize,
        stream: StreamHandle,
    ) -> Option<[EventHandle; 2]> {
        // SAFETY: the event is not pending, nobody else has it, and the caller holds the stream.
        let recorded = self.hub.call(|driver| unsafe { driver.record_event(pair[which], stream) });
        recorded.inspect_err(|_| self.destroy(&pair)).ok().map(|()| pair)
    }

    pub(super) fn destroy(&self, events: &[EventHandle]) {
        for &event in events {
            // SAFETY: each event has one owner, which gives it up here.
            release("destroying a timing event", || unsafe {
                self.hub.executor().destroy_event(event)
            });
        }
    }
}

/// Reads the times of a device's events.
///
/// A driver only gives the time between two events, so each is measured from an *anchor*, an event whose
/// time on the host is known. The two clocks drift apart. But no work starts before it is queued, or ends
/// after it is seen to be complete, and the anchor's time is corrected whenever it would say otherwise.
pub(super) struct Stopwatch {
    pub(super) clock: HostClock,
    anchor: EventHandle,
    anchor_time: Nanos,
    spare: Vec<[EventHandle; 2]>,
}

impl Stopwatch {
    /// Records the first anchor on a stream that has no work.
    pub(super) fn start(clock: HostClock, idle: StreamHandle) -> Result<Self> {
        let anchor = clock.new_event()?;
        let stopwatch = Self { anchor, anchor_time: clock.now(), clock, spare: Vec::new() };
        // SAFETY: the event is new, and a timeline's stream is never captured.
        stopwatch.clock.hub.call(|driver| unsafe {
            driver.record_event(anchor, idle)?;
            driver.synchronize_event(anchor)
        })?;
        Ok(stopwatch)
    }

    pub(super) fn take_spare(&mut self) -> Option<[EventHandle; 2]> {
        self.spare.pop()
    }

    /// When the device reached the two events. `None` means that it has not reached both, and the
    /// caller keeps the events. In every other case this takes them over.
    pub(super) fn read(
        &mut self,
        mut pair: [EventHandle; 2],
        queued: Nanos,
    ) -> Result<Option<Range<Nanos>>> {
        let measured = self.measure(pair).inspect_err(|_| self.clock.destroy(&pair))?;
        let Some((mut start, length)) = measured else { return Ok(None) };
        if !self.clock.is_virtual() {
            let possible = start.min(self.clock.now().saturating_sub(length)).max(queued);
            self.anchor_time = self.anchor_time.saturating_add(possible).saturating_sub(start);
            start = possible;
        }
        if start > self.anchor_time.saturating_add(ANCHOR_LIFE) {
            std::mem::swap(&mut self.anchor, &mut pair[0]);
            self.anchor_time = start;
        }
        if self.spare.len() < MOST_SPARE {
            self.spare.push(pair)
        } else {
            self.clock.destroy(&pair)
        }
        let end = start.saturating_add(length);
        Ok(Some(start.max(queued).min(end)..end))
    }

    /// The first event's time, and the time from it to the second.
    fn measure(&self, [start, end]: [EventHandle; 2]) -> Result<Option<(Nanos, Nanos)>> {
        // SAFETY: all three are timing events, recorded outside any capture. The anchor is complete, and
        // so is `start` once `end`, which follows it on one stream, is.
        self.clock.hub.call(|driver| unsafe {
            if !driver.query_event(end)? {
                return Ok(None);
            }
            let time = match nanos(driver.elapsed(self.anchor, start)?) {
                0 => self.anchor_time.saturating_sub(nanos(driver.elapsed(start, self.anchor)?)),
                later => self.anchor_time.saturating_add(later),
            };
            Ok(Some((time, nanos(driver.elapsed(start, end)?))))
        })
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.clock.destroy(&[self.anchor]);
        self.clock.destroy(self.spare.as_flattened());
    }
}
