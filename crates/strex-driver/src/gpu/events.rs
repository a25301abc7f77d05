//! Events: recording them, asking about them, and sleeping until they complete.

use std::time::{Duration, Instant};

use strex_platform::{EventHandle, EventKind, Events, Result, StreamHandle};

use super::api::{self, Core};
use super::device::GpuExecutor;
use super::records::Fate;
use super::streams::for_driver;
use super::{Sleep, Vendor};
use crate::Outcome;

/// When a thread polls an event instead of sleeping in the driver, each nap lasts for the wait so
/// far divided by this.
const NAP_DIVISOR: u32 = 16;
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

const ORDER_FLAGS: u32 = api::EVENT_BLOCKING | api::EVENT_UNTIMED;

/// Turns the status of a query into a `bool`. "Not ready" is `false`, and not a failure.
pub(super) fn is_ready(answer: Outcome) -> Outcome<bool> {
    match answer {
        Err(failure) if failure.status == api::NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}

/// Creates an event and records it.
///
/// # Safety
///
/// The stream is live, and belongs to the current context.
pub(super) unsafe fn record_new(core: &Core, stream: StreamHandle) -> Outcome<EventHandle> {
    let mut event = EventHandle(0);
    // SAFETY: the pointer is to a local, and nobody else has the new event.
    unsafe {
        core.create_event(&mut event, ORDER_FLAGS)?;
        core.record_event(event, stream).inspect_err(|_| _ = core.destroy_event(event))?;
    }
    Ok(event)
}

impl<V: Vendor> GpuExecutor<V> {
    /// Calls `call` with an event that is safe to use. That is `event` itself, or its
    /// [substitute](Fate) if its foreign stream may have been destroyed. Gives `None`, without the
    /// call, if the event's work is known to be complete.
    #[inline]
    fn with_event<T>(
        &self,
        event: EventHandle,
        call: impl FnOnce(EventHandle) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        let origin = self.records().and_then(|records| records.foreign_origin(event));
        let fate = origin.as_ref().and_then(|origin| origin.fate.as_ref()).map(|fate| fate.read());
        match fate.as_deref().copied().unwrap_or(Fate::Alive) {
            Fate::Alive => call(event).map(Some),
            Fate::Relayed(relay) => call(relay).map(Some),
            Fate::Finished => Ok(None),
            Fate::Unknown(failure) => Err(failure),
        }
    }

    /// Forgets which stream an event was last recorded on, and destroys its [twin](super::records)
    /// if it has one.
    fn forget_record(&self, core: &Core, event: EventHandle) {
        if let Some((twin, _its_stream)) = self.records().and_then(|records| records.remove(event))
            // SAFETY: only a thread that sleeps on `event` uses the twin, and there is none now.
            && let Err(failure) = unsafe { core.destroy_event(twin) }
        {
            tracing::warn!(%failure, "an event stays allocated");
        }
    }

    /// # Safety
    ///
    /// As for [`Events::record_event`].
    #[inline]
    unsafe fn record(&self, event: EventHandle, stream: StreamHandle, awaited: bool) -> Result<()> {
        let stream = for_driver(stream);
        self.binding.run(|core| {
            // SAFETY: the caller gives a live stream, and an event that is not pending.
            unsafe { core.record_event(event, stream) }?;
            self.forget_record(core, event);
            // The default stream is never destroyed.
            let Some(records) = self.records().filter(|_| stream.0 != 0) else { return Ok(()) };
            // Only strex's own streams get twins. A thread asleep on a foreign stream's event would
            // keep the owner from destroying that stream.
            let wants_twin =
                awaited && self.quirks().sleep == Sleep::LocksEvent && records.is_own(stream);
            // SAFETY: as above. Without a twin the waiter polls, so a failure costs only time.
            let twin = wants_twin.then(|| unsafe { record_new(core, stream) });
            let twin =
                twin.and_then(|twin| twin.inspect_err(|_| self.vendor().clear_failure()).ok());
            records.add(event, stream, twin);
            Ok(())
        })
    }
}

impl<V: Vendor> Events for GpuExecutor<V> {
    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        let mut event = EventHandle(0);
        let flags = match kind {
            EventKind::Order => ORDER_FLAGS,
            EventKind::Timing => api::EVENT_BLOCKING,
        };
        // SAFETY: the pointer is to a local.
        self.binding.run(|core| unsafe { core.create_event(&mut event, flags) })?;
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.binding.release("an event", |core| {
            // Forgotten first, since another thread may get the same handle once it is destroyed.
            // Destroying an event is safe even if its stream is gone.
            self.forget_record(core, event);
            // SAFETY: the caller gives up a live event.
            let destroyed = unsafe { core.destroy_event(event) };
            self.destroy_unused_streams(core);
            destroyed
        })
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.record(event, stream, false) }
    }

    unsafe fn record_awaited_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.record(event, stream, true) }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.binding.run(|core| {
            // SAFETY: the caller gives live handles.
            self.with_event(event, |event| unsafe { core.wait_event(for_driver(stream), event, 0) })
                .map(drop)
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        self.binding.run(|core| {
            // SAFETY: the caller gives a live event.
            let ready =
                self.with_event(event, |event| is_ready(unsafe { core.query_event(event) }));
            Ok(ready?.unwrap_or(true))
        })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller gives a live event, and its twin lives as long as its record.
        let sleep_on = |event| self.binding.run(|core| unsafe { core.synchronize_event(event) });
        if self.quirks().sleep == Sleep::Freely {
            return sleep_on(event);
        }
        // Sleep on the twin, if there is one, and then poll the event itself. HIP's wait also
        // returns if a card faults, so only a query shows that the work is complete.
        self.records().and_then(|records| records.twin(event)).map_or(Ok(()), sleep_on)?;
        let start = Instant::now();
        // SAFETY: as above.
        while !unsafe { self.query_event(event) }? {
            std::thread::sleep((start.elapsed() / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the caller gives live events, and the pointer is to a local. The driver compares
        // complete events without touching their streams, which may be gone.
        self.binding.run(|core| unsafe { core.elapsed(&mut milliseconds, start, end) })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
