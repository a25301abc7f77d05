//! Streams: making them, adopting foreign ones, and letting go of both.

use strex_platform::{
    Error, ErrorKind, EventHandle, Priority, Result, StreamHandle, Streams, Transfer,
};

use super::Vendor;
use super::api::{self, Core};
use super::device::GpuExecutor;
use super::events::{is_ready, record_new};
use super::records::{Fate, Retired};
use crate::Outcome;

/// The handle to give the driver for a stream. It replaces the legacy stream's handle with null,
/// which names the same queue. The legacy handle crashes HIP 6.0 and 6.1 in any call, and later
/// versions in a wait for an event that was recorded on it.
#[inline]
pub(super) fn for_driver(stream: StreamHandle) -> StreamHandle {
    if stream.0 == api::STREAM_LEGACY { StreamHandle(0) } else { stream }
}

impl<V: Vendor> GpuExecutor<V> {
    /// Destroys the retired streams that no event refers to any more.
    pub(super) fn destroy_unused_streams(&self, core: &Core) {
        let unused = self.records().map(|records| records.take_unused(self.binding.context));
        for Retired { stream, event, .. } in unused.into_iter().flatten() {
            // SAFETY: the stream's owner gave it up, nothing uses the event, and both are taken once.
            let destroyed = unsafe {
                let event = event.map_or(Ok(()), |event| core.destroy_event(event));
                event.and(core.destroy_stream(stream))
            };
            if let Err(failure) = destroyed {
                tracing::warn!(%failure, "a retired stream stays allocated");
            }
        }
    }
}

/// Makes a stream that waits for all the work on `foreign`, and records an event on it. That event
/// stays usable after `foreign` is destroyed.
///
/// # Safety
///
/// `foreign` is a live stream of the current context.
unsafe fn relay(core: &Core, foreign: StreamHandle) -> Outcome<(StreamHandle, EventHandle)> {
    let mut stream = StreamHandle(0);
    // SAFETY: the caller's promise. A wait holds even if its event is destroyed, and nobody else has
    // the new stream or either event.
    unsafe {
        core.create_stream(&mut stream, api::STREAM_NON_BLOCKING, 0)?;
        let relayed = record_new(core, foreign).and_then(|last| {
            let waited = core.wait_event(stream, last, 0);
            waited.and(core.destroy_event(last))?;
            record_new(core, stream)
        });
        Ok((stream, relayed.inspect_err(|_| _ = core.destroy_stream(stream))?))
    }
}

impl<V: Vendor> Streams for GpuExecutor<V> {
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle> {
        let (mut stream, mut lowest, mut highest) = (StreamHandle(0), 0, 0);
        // SAFETY: every pointer is to a local.
        self.binding.run(|core| unsafe {
            core.priority_range(&mut lowest, &mut highest)?;
            let priority = match priority {
                Priority::Low => lowest,
                Priority::Normal => 0,
                Priority::High => highest,
            };
            core.create_stream(&mut stream, api::STREAM_NON_BLOCKING, priority)
        })?;
        if let Some(records) = self.records() {
            records.add_stream(stream);
        }
        Ok(stream)
    }

    unsafe fn check_foreign_stream(&self, stream: StreamHandle) -> Result<()> {
        let refusal = match stream.0 {
            // The default stream is that of the current context, which every call here sets.
            0 | api::STREAM_LEGACY => return Ok(()),
            api::STREAM_PER_THREAD => {
                "the per-thread stream cannot be adopted, because it is a different queue on each \
                 thread; give the framework a stream of its own"
            }
            _ => {
                // SAFETY: the caller gives a live stream.
                let owner =
                    self.binding.run(|_| unsafe { self.vendor().stream_context(stream) })?;
                if owner == self.binding.context {
                    return Ok(());
                }
                "the stream belongs to another device, or to a context that is not the primary one"
            }
        };
        Err(Error::new(ErrorKind::InvalidArgument, refusal))
    }

    unsafe fn release_foreign_stream(&self, foreign: StreamHandle) -> Result<()> {
        // There is nothing to do for a stream that strex made: `destroy_stream` keeps it alive for
        // as long as its events need it.
        let Some(records) = self.records().filter(|records| !records.is_own(foreign)) else {
            return Ok(());
        };
        self.binding.release("a foreign stream", |core| {
            let Some(origin) = records.remove_stream(foreign) else { return Ok(()) };
            // SAFETY: the caller gives a live stream that is not being captured.
            let fate = unsafe {
                if is_ready(core.query_stream(foreign)) == Ok(true) {
                    Ok(Fate::Finished)
                } else if let Ok((stream, event)) = relay(core, foreign) {
                    let (origin, context) = (origin.clone(), self.binding.context);
                    records.retire(Retired { origin, context, stream, event: Some(event) });
                    Ok(Fate::Relayed(event))
                } else {
                    self.vendor().clear_failure();
                    core.synchronize_stream(foreign).map(|()| Fate::Finished)
                }
            };
            if let Some(slot) = &origin.fate {
                *slot.write() = fate.unwrap_or_else(Fate::Unknown);
            }
            self.destroy_unused_streams(core);
            fate.map(drop)
        })
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.binding.release("a stream", |core| {
            self.destroy_unused_streams(core);
            if let Some(records) = self.records()
                && let Some(origin) = records.remove_stream(stream)
            {
                let context = self.binding.context;
                records.retire(Retired { origin, context, stream, event: None });
                return Ok(());
            }
            // SAFETY: the caller gives up a live stream.
            unsafe { core.destroy_stream(stream) }
        })
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller gives a live stream.
        self.binding.run(|core| unsafe { core.synchronize_stream(for_driver(stream)) })
    }

    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        self.binding.run(|core| unsafe { self.queue_copy(core, for_driver(stream), transfer) })
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<()> {
        if ![1, 2, 4].contains(&pattern.len()) {
            return Err(Error::new(ErrorKind::InvalidArgument, "a pattern has 1, 2 or 4 bytes"));
        }
        // SAFETY: the caller's promise is the same, and the pattern has one of the three sizes.
        self.binding.run(|core| unsafe {
            self.queue_fill(core, for_driver(stream), address, pattern, count)
        })
    }
}
