//! Streams, their copies and fills, and events.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strex_platform::{
    Direction, Error, ErrorKind, EventHandle, EventKind, Events, Priority, Result, StreamHandle,
    Streams, Transfer,
};

use super::Vendor;
use super::api::{self, Core};
use super::device::Device;
use crate::Outcome;

/// Both drivers keep pitches in 32-bit integers.
const MAX_PITCH: u64 = i32::MAX as u64;

/// Where a driver cannot sleep on an event, each nap is this share of the wait so far.
const NAP_DIVISOR: u32 = 16;
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// # Safety
///
/// As for [`Streams::copy`].
unsafe fn copy_run(
    core: &Core,
    stream: StreamHandle,
    direction: Direction,
    (to, from): (u64, u64),
    bytes: u64,
) -> Outcome {
    let bytes = bytes as usize;
    // SAFETY: the caller's promise.
    unsafe {
        match direction {
            Direction::HostToDevice => core.upload(to, from as *const c_void, bytes, stream),
            Direction::DeviceToHost => core.download(to as *mut c_void, from, bytes, stream),
            Direction::DeviceToDevice => core.copy(to, from, bytes, stream),
        }
    }
}

impl<V: Vendor> Device<V> {
    /// Destroys the retired streams that no event refers to any more.
    fn sweep(&self, core: &Core) {
        let unused = self.references.as_ref().map(|references| references.lock().take_unused());
        for stream in unused.into_iter().flatten() {
            // SAFETY: the stream's owner gave it up, and it is taken only once.
            if let Err(failure) = unsafe { core.destroy_stream(stream) } {
                tracing::warn!(%failure, "a retired stream stays allocated");
            }
        }
    }
}

impl<V: Vendor> Streams for Device<V> {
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

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.binding.release("a stream", |core| {
            self.sweep(core);
            if self.references.as_ref().is_some_and(|references| references.lock().retire(stream)) {
                return Ok(());
            }
            // SAFETY: the caller gives up a live stream.
            unsafe { core.destroy_stream(stream) }
        })
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller gives a live stream.
        self.binding.run(|core| unsafe { core.synchronize_stream(stream) })
    }

    unsafe fn copy(&self, stream: StreamHandle, transfer: &Transfer) -> Result<()> {
        let &Transfer { direction, destination, source, row_bytes, rows, .. } = transfer;
        let pitch = transfer.destination_pitch.max(transfer.source_pitch);
        // SAFETY: the caller vouches for every row, and each path copies just those.
        self.binding.run(|core| unsafe {
            if rows == 1 || pitch == row_bytes {
                return copy_run(core, stream, direction, (destination, source), row_bytes * rows);
            }
            if pitch <= MAX_PITCH {
                match self.vendor().copy_rows(stream, transfer) {
                    // A driver may refuse a pitch that it did not choose, or a last row that ends
                    // its allocation before a whole pitch does.
                    Err(f) if f.status == api::INVALID_VALUE => self.vendor().clear_failure(),
                    other => return other,
                }
            }
            let mut rows = transfer.row_addresses();
            rows.try_for_each(|row| copy_run(core, stream, direction, row, row_bytes))
        })
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<()> {
        let count = count as usize;
        // SAFETY: the caller vouches for the range and its alignment.
        unsafe {
            match *pattern {
                [a] => self.binding.run(|core| core.fill8(address, a, count, stream)),
                [a, b] => {
                    let value = u16::from_le_bytes([a, b]);
                    self.binding.run(|core| core.fill16(address, value, count, stream))
                }
                [a, b, c, d] => {
                    let value = u32::from_le_bytes([a, b, c, d]);
                    self.binding.run(|core| core.fill32(address, value, count, stream))
                }
                _ => Err(Error::new(ErrorKind::InvalidArgument, "a pattern has 1, 2 or 4 bytes")),
            }
        }
    }
}

impl<V: Vendor> Events for Device<V> {
    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        let mut event = EventHandle(0);
        let flags = match kind {
            EventKind::Order => api::EVENT_BLOCKING | api::EVENT_UNTIMED,
            EventKind::Timing => api::EVENT_BLOCKING,
        };
        // SAFETY: the pointer is to a local.
        self.binding.run(|core| unsafe { core.create_event(&mut event, flags) })?;
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.binding.release("an event", |core| {
            // Locked across the call, since another thread may get the same handle after it.
            let references = self.references.as_ref().map(Mutex::lock);
            // SAFETY: the caller gives up a live event.
            let destroyed = unsafe { core.destroy_event(event) };
            references.into_iter().for_each(|mut references| references.forget(event));
            self.sweep(core);
            destroyed
        })
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // Null names the same queue, and HIP crashes in a later wait if it keeps the other name.
        let stream = if stream.0 == api::STREAM_LEGACY { StreamHandle(0) } else { stream };
        // SAFETY: the caller gives a live stream, and an event that is not pending.
        self.binding.run(|core| unsafe { core.record_event(event, stream) })?;
        if let Some(references) = &self.references {
            references.lock().record(event, stream);
        }
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the caller gives live handles.
        self.binding.run(|core| unsafe { core.wait_event(stream, event, 0) })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the caller gives a live event.
        self.binding.run(|core| match unsafe { core.query_event(event) } {
            Err(failure) if failure.status == api::NOT_READY => Ok(false),
            other => other.map(|()| true),
        })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller gives a live event.
        if self.binding.run(|_| unsafe { self.vendor().sleep_on(event) }.transpose())?.is_none() {
            let start = Instant::now();
            // SAFETY: as above.
            while !unsafe { self.query_event(event) }? {
                let nap = start.elapsed() / NAP_DIVISOR;
                std::thread::sleep(nap.clamp(SHORTEST_NAP, LONGEST_NAP));
            }
        }
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the caller gives live events, and the pointer is to a local.
        self.binding.run(|core| unsafe { core.elapsed(&mut milliseconds, start, end) })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
