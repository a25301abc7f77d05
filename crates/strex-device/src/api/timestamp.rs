//! Timing work on the device, in a stream or in a graph.

use std::sync::Arc;
use std::time::Duration;

use strex_event::{Hub, release};
use strex_platform::{EventHandle, EventKind, Result, process};

use crate::memory::{Storage, Use};
use crate::order::Kind;
use crate::{Device, Stream, capture, invalid, scope};

/// The time at which a device reached a point in a stream, like a CUDA event with timing.
///
/// One that was made in a [capture](Stream::capture) has the time of its graph's latest replay.
///
/// # Examples
///
/// Measure how long the device takes to clear a buffer:
///
/// ```
/// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
/// let mut buffer = stream.alloc::<u8>(1 << 20)?;
/// let start = stream.timestamp()?;
/// stream.fill(&mut buffer, 0)?;
/// println!("that took {:?}", stream.timestamp()?.since(&start)?);
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Debug)]
pub struct Timestamp {
    event: Arc<TimingEvent>,
    /// Set if the timestamp was captured: a storage without memory, which every replay writes.
    replays: Option<Arc<Storage>>,
    device: Device,
}

#[derive(Debug)]
struct TimingEvent {
    handle: EventHandle,
    hub: Arc<Hub>,
}

impl Drop for TimingEvent {
    fn drop(&mut self) {
        // SAFETY: this owns the event, and any graph that records it holds this.
        release("destroying a timing event", || unsafe {
            self.hub.executor().destroy_event(self.handle)
        });
    }
}

impl Stream {
    /// Records the time at which the device finishes the work queued so far.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) in a capture, if the backend cannot put a
    /// timestamp in a graph.
    pub fn timestamp(&self) -> Result<Timestamp> {
        scope::forbid_raw()?;
        let (device, hub) = (self.device.clone(), self.device.hub());
        let handle = hub.call(|executor| executor.create_event(EventKind::Timing))?;
        let event = Arc::new(TimingEvent { handle, hub: hub.clone() });
        if capture::of(self, |capture| capture.keep(&event)).is_none() {
            // SAFETY: the event is new, and nobody else has it.
            hub.call(|executor| unsafe { executor.record_event(handle, self.timeline.handle()) })?;
            return Ok(Timestamp { event, replays: None, device });
        }
        let replays = Storage::empty(&device);
        self.begin(Use::token(&replays, true), Kind::Compute)?.queue_unprofiled(
            |executor, stream| {
                // SAFETY: the stream is capturing, and the graph keeps the new event.
                unsafe { capture::nodes(executor, "a timestamp")?.record_time(stream, handle) }
            },
        )?;
        Ok(Timestamp { event, replays: Some(replays), device })
    }
}

impl Timestamp {
    /// The device's time from `start` to this point, or zero if this came first. Blocks until the
    /// device has reached both.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the two are of different cards, or
    /// one is in a graph that has not been replayed.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        if !self.device.is_same_card(&start.device) {
            return Err(invalid("the two timestamps are from different cards"));
        }
        process::check()?;
        let _blocked = self.device.blocked("waiting for a timestamp");
        // The locks keep a new replay from recording either event while the two are compared.
        let mut captured = Vec::from_iter(start.replays.iter().chain(&self.replays));
        captured.sort_by_key(|storage| storage.serial);
        captured.dedup_by_key(|storage| storage.serial);
        captured.iter().try_for_each(|_| scope::forbid_raw())?;
        let mut locked = Vec::from_iter(captured.iter().map(|storage| storage.access.lock()));
        for last_replay in locked.iter_mut().map(|access| access.before(false)) {
            if last_replay.is_empty() {
                return Err(invalid(
                    "a captured timestamp has no time until its graph is replayed",
                ));
            }
            last_replay.wait()?;
        }
        // SAFETY: both are this card's timing events, and are complete by the time that they are compared.
        self.device.hub().call(|executor| unsafe {
            for queued in [start, self].into_iter().filter(|point| point.replays.is_none()) {
                executor.synchronize_event(queued.event.handle)?;
            }
            executor.elapsed(start.event.handle, self.event.handle)
        })
    }
}
