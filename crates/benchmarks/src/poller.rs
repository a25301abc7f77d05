//! The peer for callbacks: an event manager of TensorFlow's design, on any backend.
//!
//! One thread queries the pending events in order, and sleeps 10 µs between rounds. With nothing
//! pending it blocks. A second thread runs the callbacks. Events are reused.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use strex::Stream;
use strex_platform::{EventHandle, EventKind, Executor};

const PAUSE: Duration = Duration::from_micros(10);

pub(crate) const NAME: &str = "poller, 10 µs";

pub(crate) type Callback = Box<dyn FnOnce(strex::Result<()>) + Send>;

/// The event manager of one stream.
pub(crate) struct Poller {
    executor: Arc<dyn Executor>,
    stream: Stream,
    requests: Option<Sender<(EventHandle, Callback)>>,
    spare_events: Receiver<EventHandle>,
    threads: Vec<JoinHandle<()>>,
}

impl Poller {
    pub(crate) fn new(stream: &Stream) -> Result<Self> {
        let executor = crate::executor(stream.device())?;
        let (requests, requested) = channel::<(EventHandle, Callback)>();
        let (recycle, spare_events) = channel();
        let (run, ready) = channel::<(Callback, strex::Result<()>)>();
        let driver = executor.clone();
        let poll = move || {
            let mut pending = VecDeque::new();
            while let Some(first) = pending.pop_front().or_else(|| requested.recv().ok()) {
                pending.push_front(first);
                pending.extend(requested.try_iter());
                while let Some((event, callback)) = pending.pop_front() {
                    // SAFETY: the event is live until it comes back through `spare_events`.
                    let outcome = unsafe { driver.query_event(event) };
                    if matches!(outcome, Ok(false)) {
                        pending.push_front((event, callback));
                        break;
                    }
                    // Both receivers outlive this thread.
                    recycle.send(event).ok();
                    run.send((callback, outcome.map(drop))).ok();
                }
                if !pending.is_empty() {
                    thread::sleep(PAUSE);
                }
            }
        };
        let call = move || ready.iter().for_each(|(callback, outcome)| callback(outcome));
        let threads = vec![thread::spawn(poll), thread::spawn(call)];
        Ok(Self {
            executor,
            stream: stream.clone(),
            requests: Some(requests),
            spare_events,
            threads,
        })
    }

    /// As [`Stream::then`].
    pub(crate) fn then(&self, callback: Callback) -> Result<()> {
        let spare = self.spare_events.try_recv();
        let event = spare.or_else(|_| self.executor.create_event(EventKind::Order))?;
        // SAFETY: the event is new or complete, and `self` keeps the stream.
        unsafe { self.executor.record_event(event, self.stream.handle()) }?;
        let sent = self.requests.as_ref().and_then(|queue| queue.send((event, callback)).ok());
        sent.context("the poller has stopped")
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.requests = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        for event in self.spare_events.try_iter() {
            // SAFETY: the event is complete, and the threads are gone.
            unsafe { self.executor.destroy_event(event) }.ok();
        }
    }
}
