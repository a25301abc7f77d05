//! Streams, and the order between their operations.
//!
//! Three counts of operations describe a stream, and `known <= done() <= queued`:
//!
//! - `queued` is what the program has queued.
//! - `done()` is what has really run, which the scheduler decides.
//! - `known` is what a query or a synchronize has told the host is complete.
//!
//! The checks look only at `known`. So their verdict on a sequence of calls and answers is the same
//! under every schedule.
//!
//! A stream that is missing from the table was destroyed, and all its work is known to be complete.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use strex_platform::{Priority, StreamHandle};

use crate::command::{Command, Origin};
use crate::frontier::{Frontier, Position};
use crate::graph::{CapturingGraph, Graph};
use crate::time::Nanos;
use crate::violation::{Outcome, violate};

/// A position, with all that it follows and the virtual time at which it is reached.
#[derive(Clone)]
pub(crate) struct Point {
    pub(crate) position: Position,
    follows: Frontier,
    pub(crate) time: Nanos,
}

pub(crate) enum Operation {
    Command(Command, Origin),
    Replay(Arc<Graph>, Origin),
    Wait(Position),
    Record,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) device: usize,
    pub(crate) priority: Priority,
    pub(crate) operations: VecDeque<Operation>,
    pub(crate) queued: u64,
    known: u64,
    /// The count at its last operation that touches memory.
    worked: u64,
    /// What its next operation follows, in other streams.
    follows: Frontier,
    /// When its last operation ends.
    pub(crate) time: Nanos,
    /// The latest start that was delayed for a conflicting access. That happens when the host
    /// waited for the access, and the stream did not.
    pub(crate) held_until: Nanos,
    pub(crate) is_held: bool,
    is_candidate: bool,
    pub(crate) is_destroyed: bool,
    pub(crate) capture: Option<Box<CapturingGraph>>,
}

impl Stream {
    fn done(&self) -> u64 {
        self.queued - self.operations.len() as u64
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) streams: BTreeMap<StreamHandle, Stream>,
    /// How many operations were ever queued.
    pub(crate) total: u64,
    /// The streams to choose the next operation from. It has every stream whose first operation can
    /// run, and may have others, which `pick` removes as it meets them.
    candidates: Vec<StreamHandle>,
    /// Streams that were found waiting, by the position that makes them candidates again.
    waiting: BTreeSet<(Position, StreamHandle)>,
}

impl Queues {
    pub(crate) fn create(&mut self, handle: StreamHandle, device: usize, priority: Priority) {
        // The late schedule never looks at the candidates, so streams that are gone would pile up.
        if self.candidates.len() > 2 * self.streams.len() {
            self.candidates.retain(|handle| self.streams.contains_key(handle));
        }
        self.streams.insert(handle, Stream { device, priority, ..Stream::default() });
    }

    /// A stream that a call on the device may name.
    pub(crate) fn live(&mut self, device: usize, handle: StreamHandle) -> Outcome<&mut Stream> {
        match self.streams.get_mut(&handle) {
            Some(stream) if stream.device == device && !stream.is_destroyed => Ok(stream),
            _ => violate!(BadHandle, "{:#x} is not a live stream of device {device}", handle.0),
        }
    }

    /// A live stream that is not being captured.
    pub(crate) fn running(&mut self, device: usize, handle: StreamHandle) -> Outcome<&mut Stream> {
        let stream = self.live(device, handle)?;
        if stream.capture.is_some() {
            violate!(Capture, "stream {:#x} is being captured", handle.0);
        }
        Ok(stream)
    }

    pub(crate) fn destroy(&mut self, device: usize, handle: StreamHandle) -> Outcome {
        self.running(device, handle)?.is_destroyed = true;
        self.retire(handle);
        Ok(())
    }

    /// Removes a destroyed stream that can no longer matter.
    fn retire(&mut self, handle: StreamHandle) {
        if self.streams.get(&handle).is_some_and(|stream| {
            stream.is_destroyed && stream.operations.is_empty() && stream.known >= stream.worked
        }) {
            self.streams.remove(&handle);
        }
    }

    /// Queues an operation that ends at `time` or, if that is later, with the one before it.
    pub(crate) fn push(
        &mut self,
        handle: StreamHandle,
        operation: Operation,
        time: Nanos,
    ) -> Position {
        let stream = self.streams.get_mut(&handle).expect("the caller checked the stream");
        stream.queued += 1;
        if matches!(operation, Operation::Command(..) | Operation::Replay(..)) {
            stream.worked = stream.queued;
        }
        stream.time = stream.time.max(time);
        stream.operations.push_back(operation);
        self.total += 1;
        let count = stream.queued;
        self.add_candidate(handle);
        Position { stream: handle, count }
    }

    /// Removes a stream's first operation, which has run.
    pub(crate) fn pop(&mut self, handle: StreamHandle) {
        let Some(stream) = self.streams.get_mut(&handle) else { return };
        stream.operations.pop_front();
        let done = Position { stream: handle, count: stream.done() };
        let waiters = (done, StreamHandle(0))..=(done, StreamHandle(usize::MAX));
        while let Some(&(_, waiter)) = self.waiting.range(waiters.clone()).next() {
            self.waiting.remove(&(done, waiter));
            self.add_candidate(waiter);
        }
        self.retire(handle);
    }

    /// Notes that the stream's first operation may be able to run now.
    pub(crate) fn add_candidate(&mut self, handle: StreamHandle) {
        if let Some(stream) = self.streams.get_mut(&handle)
            && !std::mem::replace(&mut stream.is_candidate, true)
        {
            self.candidates.push(handle);
        }
    }

    /// A random stream whose first operation can run. Each step of priority doubles its chance.
    pub(crate) fn pick(&mut self, random: &mut fastrand::Rng) -> Option<StreamHandle> {
        while !self.candidates.is_empty() {
            let index = random.usize(..self.candidates.len());
            let handle = self.candidates[index];
            if let Some(stream) = self.streams.get(&handle).filter(|stream| !stream.is_held) {
                let weight = match stream.priority {
                    Priority::Low => 1,
                    Priority::Normal => 2,
                    Priority::High => 4,
                };
                match stream.operations.front() {
                    Some(&Operation::Wait(position)) if !self.is_done(position) => {
                        self.waiting.insert((position, handle));
                    }
                    Some(_) if random.u8(..4) < weight => return Some(handle),
                    Some(_) => continue,
                    None => {}
                }
            }
            self.candidates.swap_remove(index);
            self.streams.entry(handle).and_modify(|stream| stream.is_candidate = false);
        }
        None
    }

    pub(crate) fn push_wait(&mut self, handle: StreamHandle, point: &Point) {
        self.push(handle, Operation::Wait(point.position), point.time);
        let stream = self.streams.get_mut(&handle).expect("the caller checked the stream");
        let mut follows = std::mem::take(&mut stream.follows);
        for &other in point.follows.iter().chain([&point.position]) {
            if other.stream != handle && !self.is_known(other) {
                follows.add(other, |old| self.is_known(old));
            }
        }
        self.streams.entry(handle).and_modify(|stream| stream.follows = follows);
    }

    /// The end of all that is queued on a stream in the table.
    pub(crate) fn end(&self, handle: StreamHandle) -> Point {
        let stream = &self.streams[&handle];
        let position = Position { stream: handle, count: stream.queued };
        Point { position, follows: stream.follows.clone(), time: stream.time }
    }

    pub(crate) fn is_done(&self, position: Position) -> bool {
        self.streams.get(&position.stream).is_none_or(|stream| stream.done() >= position.count)
    }

    pub(crate) fn is_known(&self, position: Position) -> bool {
        self.streams.get(&position.stream).is_none_or(|stream| stream.known >= position.count)
    }

    /// Whether the next operation of a stream in the table happens after the position.
    pub(crate) fn follows(&self, handle: StreamHandle, earlier: Position) -> bool {
        earlier.stream == handle
            || self.streams[&handle].follows.covers(earlier)
            || self.is_known(earlier)
    }

    /// Notes that the host was told that the point is reached.
    pub(crate) fn note_known(&mut self, point: &Point) {
        for position in point.follows.iter().chain([&point.position]) {
            if let Some(stream) = self.streams.get_mut(&position.stream) {
                stream.known = stream.known.max(position.count);
                if stream.known == stream.queued {
                    stream.follows = Frontier::default();
                }
                self.retire(position.stream);
            }
        }
    }

    /// Cancels a device's work, and gives the other devices that were waiting for some of it.
    pub(crate) fn cancel(&mut self, device: usize) -> Vec<usize> {
        let is_stranded = |operation: &Operation| match *operation {
            Operation::Wait(on) => !self.is_done(on) && self.streams[&on.stream].device == device,
            _ => false,
        };
        let others = self.streams.values().filter(|stream| stream.device != device);
        let stranded = others.filter(|stream| stream.operations.iter().any(is_stranded));
        let stranded = stranded.map(|stream| stream.device).collect();
        self.streams.retain(|_, stream| {
            if stream.device == device {
                stream.operations.clear();
                (stream.known, stream.capture) = (stream.queued, None);
            }
            !(stream.device == device && stream.is_destroyed)
        });
        std::mem::take(&mut self.waiting)
            .into_iter()
            .for_each(|(_, waiter)| self.add_candidate(waiter));
        stranded
    }
}
