//! Streams and events, with the default streams and their implicit ordering.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;
use std::sync::Arc;

use strex_platform::{EventHandle, EventKind, Executor, Priority, StreamHandle};

use super::{Context, ContextId, Driver};
use crate::Vendor;
use crate::flaws::hip_release;
use crate::status::{Fault, NOT_READY, Result, unknown};

/// The handles that both vendors give a meaning: zero is the legacy default stream too.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

#[derive(Default)]
pub(super) struct Tables {
    /// By the simulator's handle, which is also the caller's.
    streams: BTreeMap<usize, Stream>,
    /// Each context's legacy stream, and its stream for each thread.
    defaults: HashMap<(ContextId, Option<libc::pthread_t>), usize>,
    events: BTreeMap<usize, Event>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Legacy,
    /// It synchronizes with the legacy stream: each waits for the other's earlier work.
    Blocking,
    NonBlocking,
}

#[derive(Clone, Copy)]
struct Stream {
    context: ContextId,
    kind: Kind,
}

struct Event {
    context: ContextId,
    kind: EventKind,
    record: Option<Arc<Record>>,
    /// The stream of that record, as its caller named it.
    stream: usize,
    /// The threads that are inside `hipEventSynchronize` on it.
    sleepers: usize,
}

/// One recording of an event, as an event of the simulator.
struct Record {
    executor: Arc<dyn Executor>,
    event: EventHandle,
}

impl Record {
    fn new(context: &Context, stream: StreamHandle, kind: EventKind) -> Result<Arc<Self>> {
        let executor = context.executor.clone();
        let record = Self { event: executor.create_event(kind)?, executor };
        checked!(record.executor.record_event(record.event, stream))?;
        Ok(Arc::new(record))
    }

    fn check_complete(&self) -> Result {
        if checked!(self.executor.query_event(self.event))? { Ok(()) } else { Err(NOT_READY) }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // It fails only on a lost device, which releases the event all the same.
        let _ = checked!(self.executor.destroy_event(self.event));
    }
}

/// Work to wait for once the driver is unlocked.
#[must_use]
pub(crate) struct Fence(Vec<Arc<Record>>);

impl Fence {
    pub(crate) fn wait(self) -> Result {
        Ok(self.0.iter().try_for_each(|r| checked!(r.executor.synchronize_event(r.event)))?)
    }

    pub(crate) fn check_complete(self) -> Result {
        self.0.iter().try_for_each(|record| record.check_complete())
    }
}

impl Driver {
    /// The lowest and the highest priority.
    pub(crate) fn priority_range(&mut self) -> Result<(c_int, c_int)> {
        self.current()?;
        Ok(if self.vendor == Vendor::Nvidia { (0, -5) } else { (1, -1) })
    }

    pub(crate) fn create_stream(&mut self, flags: u32, priority: c_int) -> Result<usize> {
        rule!(flags <= STREAM_NON_BLOCKING, "{flags:#x} is not a stream's flags");
        let kind = if flags == 0 { Kind::Blocking } else { Kind::NonBlocking };
        let priority = match priority.min(self.priority_range()?.0) {
            ..0 => Priority::High,
            0 => Priority::Normal,
            1.. => Priority::Low,
        };
        self.add_stream(kind, priority)
    }

    fn add_stream(&mut self, kind: Kind, priority: Priority) -> Result<usize> {
        let context = self.current()?;
        let handle = context.executor.create_stream(priority)?.0;
        self.streams.streams.insert(handle, Stream { context: context.id, kind });
        Ok(handle)
    }

    pub(crate) fn destroy_stream(&mut self, handle: usize) -> Result {
        rule!(handle > PER_THREAD, "a default stream cannot be destroyed");
        let (context, stream) = self.stream(handle)?;
        self.streams.streams.remove(&handle);
        Ok(checked!(context.executor.destroy_stream(stream))?)
    }

    /// The simulator's stream behind a handle, and its context, which need not be current.
    pub(crate) fn resolve(&mut self, handle: usize) -> Result<(ContextId, StreamHandle)> {
        if handle > PER_THREAD {
            let stream =
                self.streams.streams.get(&handle).ok_or_else(|| unknown("stream", handle))?;
            return Ok((stream.context, StreamHandle(handle)));
        }
        let knows_legacy = self.vendor == Vendor::Nvidia || hip_release() >= (6, 2);
        rule!(handle != LEGACY || knows_legacy, "before 6.2, HIP takes the handle 1 for a pointer");
        // SAFETY: `pthread_self` has no preconditions.
        let thread = (handle > LEGACY).then(|| unsafe { libc::pthread_self() });
        let key = (self.current()?.id, thread);
        if !self.streams.defaults.contains_key(&key) {
            let kind = if thread.is_some() { Kind::Blocking } else { Kind::Legacy };
            let stream = self.add_stream(kind, Priority::Normal)?;
            self.streams.defaults.insert(key, stream);
        }
        Ok((key.0, StreamHandle(self.streams.defaults[&key])))
    }

    /// A stream of the current context.
    pub(super) fn stream(&mut self, handle: usize) -> Result<(Context, StreamHandle)> {
        let (owner, stream) = self.resolve(handle)?;
        Ok((self.current_as(owner, "stream")?, stream))
    }

    pub(super) fn is_legacy(&self, stream: StreamHandle) -> bool {
        self.streams.streams[&stream.0].kind == Kind::Legacy
    }

    /// Gives a stream of the current context, after queueing the waits that the default streams'
    /// rules imply for its next work.
    pub(super) fn queue(&mut self, handle: usize) -> Result<(Context, StreamHandle)> {
        let (context, stream) = self.stream(handle)?;
        self.check_capture_is_whole(stream)?;
        let follows = match self.streams.streams[&stream.0].kind {
            Kind::Legacy => Kind::Blocking,
            Kind::Blocking if !self.is_capturing(stream) => Kind::Legacy,
            _ => return Ok((context, stream)),
        };
        for (&other, entry) in &self.streams.streams {
            if entry.context == context.id && entry.kind == follows {
                let other = StreamHandle(other);
                rule!(!self.is_capturing(other), "the legacy stream would wait for a capture");
                let record = Record::new(&context, other, EventKind::Order)?;
                checked!(context.executor.wait_event(stream, record.event))?;
            }
        }
        Ok((context, stream))
    }

    /// Makes later work on one stream follow the work so far on another, of any context.
    pub(super) fn order(
        (context, stream): (&Context, StreamHandle),
        (producer, after): (&Context, StreamHandle),
    ) -> Result {
        if stream == after {
            return Ok(());
        }
        let record = Record::new(producer, after, EventKind::Order)?;
        Ok(checked!(context.executor.wait_event(stream, record.event))?)
    }

    pub(crate) fn stream_fence(&mut self, handle: usize) -> Result<Fence> {
        let (context, stream) = self.queue(handle)?;
        rule!(!self.is_capturing(stream), "the stream is being captured");
        self.check_allowed_in_capture()?;
        Ok(Fence(vec![Record::new(&context, stream, EventKind::Order)?]))
    }

    /// The work on the current context's live streams, apart from those that are being captured.
    pub(crate) fn context_fence(&mut self) -> Result<Fence> {
        let context = self.current()?;
        let own = self.streams.streams.iter().filter(|(_, stream)| stream.context == context.id);
        let running =
            own.map(|(&handle, _)| StreamHandle(handle)).filter(|&s| !self.is_capturing(s));
        running
            .map(|s| Record::new(&context, s, EventKind::Order))
            .collect::<Result<_>>()
            .map(Fence)
    }

    pub(crate) fn create_event(&mut self, flags: u32) -> Result<usize> {
        rule!(flags < 4, "the stand-in does not know the event flags {flags:#x}");
        let timed = flags & EVENT_DISABLE_TIMING == 0;
        let kind = if timed { EventKind::Timing } else { EventKind::Order };
        let (context, handle) = (self.current()?.id, self.new_handle());
        self.streams
            .events
            .insert(handle, Event { context, kind, record: None, stream: 0, sleepers: 0 });
        Ok(handle)
    }

    fn any_event(&mut self, handle: usize) -> Result<&mut Event> {
        self.streams.events.get_mut(&handle).ok_or_else(|| unknown("event", handle))
    }

    /// An event of the current context.
    fn event(&mut self, handle: usize) -> Result<&mut Event> {
        let owner = self.any_event(handle)?.context;
        self.current_as(owner, "event")?;
        self.any_event(handle)
    }

    pub(crate) fn destroy_event(&mut self, handle: usize) -> Result {
        self.event(handle)?;
        self.streams.events.remove(&handle);
        Ok(())
    }

    pub(crate) fn record_event(&mut self, handle: usize, stream: usize) -> Result {
        let (vendor, named, (context, stream)) = (self.vendor, stream, self.queue(stream)?);
        let event = self.event(handle)?;
        event.stream = named;
        match &event.record {
            // HIP leaves a second record of a pending event undefined, and the simulator reports it.
            Some(record) if vendor == Vendor::Amd => {
                checked!(context.executor.record_event(record.event, stream))?;
            }
            _ => event.record = Some(Record::new(&context, stream, event.kind)?),
        }
        Ok(())
    }

    /// Gives an event a record that each launch of a graph will renew, and gives the simulator's event.
    pub(super) fn record_by_graph(
        &mut self,
        context: &Context,
        handle: usize,
    ) -> Result<EventHandle> {
        let (own, executor) = (self.event(handle)?, context.executor.clone());
        let event = executor.create_event(own.kind)?;
        own.record = Some(Arc::new(Record { executor, event }));
        Ok(event)
    }

    /// The event may belong to any context.
    pub(crate) fn wait_event(&mut self, stream: usize, handle: usize, flags: u32) -> Result {
        rule!(flags == 0, "the stand-in does not know the wait flags {flags:#x}");
        let (context, stream) = self.queue(stream)?;
        self.check_usable(handle, false)?;
        if let Some(record) = &self.any_event(handle)?.record {
            checked!(context.executor.wait_event(stream, record.event))?;
        }
        Ok(())
    }

    /// Checks that HIP can use the event. HIP follows the event's pointer to its stream, which must
    /// be alive. A thread that sleeps on the event holds its lock, so there must be none.
    fn check_usable(&mut self, handle: usize, may_block: bool) -> Result {
        let Event { stream, sleepers, .. } = *self.any_event(handle)?;
        if self.vendor == Vendor::Amd {
            let is_alive = stream <= PER_THREAD || self.streams.streams.contains_key(&stream);
            rule!(is_alive, "the stream of the event's last record is destroyed");
            rule!(
                may_block || sleepers == 0,
                "this would block, since a thread sleeps on the event"
            );
        }
        Ok(())
    }

    pub(crate) fn event_fence(&mut self, handle: usize) -> Result<Fence> {
        self.fence_of(handle, false)
    }

    fn fence_of(&mut self, handle: usize, may_block: bool) -> Result<Fence> {
        self.check_allowed_in_capture()?;
        self.check_usable(handle, may_block)?;
        Ok(Fence(self.event(handle)?.record.iter().cloned().collect()))
    }

    pub(crate) fn begin_sleep(&mut self, handle: usize) -> Result<Fence> {
        let fence = self.fence_of(handle, true)?;
        self.event(handle)?.sleepers += 1;
        Ok(fence)
    }

    pub(crate) fn end_sleep(&mut self, handle: usize) -> Result {
        self.event(handle)?.sleepers -= 1;
        Ok(())
    }

    pub(crate) fn elapsed_milliseconds(&mut self, start: usize, end: usize) -> Result<f32> {
        let mut complete = |handle| -> Result<Arc<Record>> {
            let event = self.event(handle)?;
            rule!(event.kind == EventKind::Timing, "the event was created with timing disabled");
            let record = event.record.clone();
            let record = record.ok_or(Fault::Violation("the event was never recorded".into()))?;
            record.check_complete().map(|()| record)
        };
        let (start, end) = (complete(start)?, complete(end)?);
        let span =
            |from: &Record, to: &Record| checked!(from.executor.elapsed(from.event, to.event));
        // The drivers give a negative time if `end` came first.
        Ok((span(&start, &end)?.as_secs_f32() - span(&end, &start)?.as_secs_f32()) * 1e3)
    }
}
