//! Events: the only way in which one stream follows another.

use std::time::Duration;

use strex_platform::{EventHandle, EventKind, StreamHandle};

use crate::card::invalid;
use crate::graph::Node;
use crate::queue::{Operation, Point};
use crate::state::State;
use crate::time::Nanos;
use crate::violation::{Outcome, violate};

/// After this many queries of one record, its work is run. So a loop of queries ends under any
/// schedule.
const FORCING_QUERY: u32 = 64;

pub(crate) struct Event {
    pub(crate) device: usize,
    kind: EventKind,
    /// Its present record, unless it has none or that is in a capture.
    point: Option<Point>,
    is_captured: bool,
    /// Whether a graph is to record it, and has not yet.
    is_in_graph: bool,
    /// How many queries of this record have said "not complete".
    queries: u32,
    /// How many operations had been queued at the last of those.
    queried_at: Option<u64>,
}

impl Event {
    fn new(device: usize, kind: EventKind, point: Option<Point>, is_captured: bool) -> Self {
        Self { device, kind, point, is_captured, is_in_graph: false, queries: 0, queried_at: None }
    }
}

impl State {
    pub(crate) fn create_event(&mut self, device: usize, kind: EventKind) -> EventHandle {
        let handle = EventHandle(self.new_handle());
        self.events.insert(handle, Event::new(device, kind, None, false));
        handle
    }

    pub(crate) fn destroy_event(&mut self, device: usize, handle: EventHandle) -> Outcome {
        self.event(device, handle)?;
        self.events.remove(&handle);
        Ok(())
    }

    pub(crate) fn record(
        &mut self,
        device: usize,
        handle: EventHandle,
        stream: StreamHandle,
    ) -> Outcome {
        let is_captured = self.queues.live(device, stream)?.capture.is_some();
        let kind = self.complete_event(device, handle)?.kind;
        let point = (!is_captured).then(|| {
            let now = *self.time.host();
            self.queues.push(stream, Operation::Record, now);
            self.queues.end(stream)
        });
        self.events.insert(handle, Event::new(device, kind, point, is_captured));
        self.limit_queue(stream);
        Ok(())
    }

    pub(crate) fn record_time(
        &mut self,
        device: usize,
        stream: StreamHandle,
        handle: EventHandle,
    ) -> Outcome {
        if self.event(device, handle)?.kind != EventKind::Timing {
            violate!(BadCall, "{:#x} is not a timing event", handle.0);
        }
        self.events.entry(handle).and_modify(|event| event.is_in_graph = true);
        self.add_node(device, stream, Node::Time(handle), Vec::new())
    }

    /// Sets the time of an event that a graph records. The graph's replay is the stream's last
    /// operation.
    pub(crate) fn note_time(
        &mut self,
        device: usize,
        stream: StreamHandle,
        (handle, time): (EventHandle, Nanos),
    ) -> Outcome {
        self.event(device, handle)?;
        let mut point = self.queues.end(stream);
        point.time = time;
        self.events.insert(handle, Event::new(device, EventKind::Timing, Some(point), false));
        Ok(())
    }

    pub(crate) fn wait(
        &mut self,
        device: usize,
        stream: StreamHandle,
        handle: EventHandle,
    ) -> Outcome {
        self.queues.running(device, stream)?;
        let owner = self.events.get(&handle).map_or(device, |event| event.device);
        let Some(point) = self.point(owner, handle)? else { return Ok(()) };
        if let Some(error) = self.devices[owner].lost.clone() {
            self.lose_with_peer(device, owner, &error);
        } else {
            self.queues.push_wait(stream, &point);
            self.limit_queue(stream);
        }
        Ok(())
    }

    pub(crate) fn query(&mut self, device: usize, handle: EventHandle) -> Outcome<bool> {
        let Some(point) = self.point(device, handle)? else { return Ok(true) };
        let now = Some(self.queues.total);
        let Event { queries, queried_at, .. } = self.events[&handle];
        if queries >= FORCING_QUERY - 1 {
            self.force(point.position);
        }
        let is_done = self.queues.is_done(point.position);
        if is_done && self.devices[device].lost.is_none() {
            self.queues.note_known(&point);
            // A thread that asks again, with nothing queued in between, is polling. So its clock
            // moves on as if it had waited.
            if queried_at == now {
                self.time.wait_until(point.time);
            }
        }
        self.events.entry(handle).and_modify(|event| {
            event.queries = queries.saturating_add(u32::from(!is_done));
            event.queried_at = now.filter(|_| !is_done);
        });
        Ok(is_done)
    }

    pub(crate) fn elapsed(
        &self,
        device: usize,
        start: EventHandle,
        end: EventHandle,
    ) -> Outcome<Duration> {
        let time = |handle: EventHandle| match self.complete_event(device, handle)? {
            Event { kind: EventKind::Timing, point: Some(point), .. } => Ok(point.time),
            Event { is_in_graph: true, .. } => Err(invalid("the event's graph has not run").into()),
            _ => violate!(BadCall, "{:#x} is not a recorded timing event", handle.0),
        };
        Ok(Duration::from_nanos(time(end)?.saturating_sub(time(start)?)))
    }

    /// What waiting for the event waits for: nothing, if it was never recorded.
    pub(crate) fn point(&self, device: usize, handle: EventHandle) -> Outcome<Option<Point>> {
        let event = self.event(device, handle)?;
        if event.is_captured {
            violate!(Capture, "event {:#x} was recorded in a capture", handle.0);
        }
        Ok(event.point.clone())
    }

    fn complete_event(&self, device: usize, handle: EventHandle) -> Outcome<&Event> {
        let event = self.event(device, handle)?;
        if let Some(Point { position, .. }) = event.point
            && !self.queues.is_known(position)
        {
            let (event, stream) = (handle.0, position.stream.0);
            violate!(
                PendingEvent,
                "event {event:#x}, on stream {stream:#x}, is not known to be complete"
            );
        }
        Ok(event)
    }

    fn event(&self, device: usize, handle: EventHandle) -> Outcome<&Event> {
        match self.events.get(&handle) {
            Some(event) if event.device == device => Ok(event),
            _ => violate!(BadHandle, "{:#x} is not a live event of device {device}", handle.0),
        }
    }
}
