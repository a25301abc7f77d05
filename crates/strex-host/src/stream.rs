//! A stream: a queue of operations and the thread that runs them.
//!
//! Operations are numbered from one, and the stream publishes the number of the last that is
//! complete. A [`Point`] is just such a number, so an event costs the stream nothing. After a fault
//! the numbers still advance, with the work skipped, which releases every waiter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::sync::WaitGroup;
use parking_lot::Mutex;
use strex_platform::{Result, process};

use crate::health::Health;
use crate::program::Stacks;
use crate::work::Work;

/// How long a thread with an empty queue looks for more before it parks. A steady producer then
/// never has to wake it. The channel spins too, but for less than a framework takes between calls.
const LINGER: Duration = Duration::from_micros(20);

#[derive(Debug)]
enum Operation {
    Work(Work),
    Wait(Point),
    Keep(Stacks),
}

#[derive(Debug, Default)]
struct Queue {
    /// `None` once the stream is closed.
    sender: Option<Sender<Operation>>,
    capture: Option<Vec<Work>>,
    /// How many coroutine stacks the thread has been sent.
    stacks: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    queue: Mutex<Queue>,
    /// Written under the queue's lock.
    submitted: AtomicU64,
    completed: AtomicU64,
    /// The lowest number that a sleeper waits for, or zero. Written under `sleepers`.
    alarm: AtomicU64,
    /// By the number that they wait for. Dropping an entry wakes its threads, and no others.
    sleepers: Mutex<BTreeMap<u64, WaitGroup>>,
}

impl Stream {
    pub(crate) fn spawn(health: Arc<Health>) -> Result<Arc<Self>> {
        let stream = Arc::new(Self::default());
        let (served, (sender, operations)) = (stream.clone(), crossbeam_channel::unbounded());
        stream.queue.lock().sender = Some(sender);
        process::spawn("strex-stream", move || served.serve(&operations, &health))?;
        Ok(stream)
    }

    /// Lets the thread end, once it has run what is queued.
    pub(crate) fn close(&self) {
        self.queue.lock().sender = None;
    }

    /// Queues work, or records it if the stream is being captured.
    pub(crate) fn submit(&self, work: Work) -> Result<()> {
        let mut queue = self.queue.lock();
        if let Some(captured) = &mut queue.capture {
            captured.push(work);
            return Ok(());
        }
        // Stacks are mapped here, because a failure on the stream's thread would lose the device.
        let stacks = work.stacks();
        if stacks > queue.stacks {
            self.push(&queue, Operation::Keep(Stacks::new(stacks)?));
            queue.stacks = stacks;
        }
        self.push(&queue, Operation::Work(work));
        Ok(())
    }

    /// Starts or ends a capture, and gives the one that was under way.
    pub(crate) fn replace_capture(&self, capture: Option<Vec<Work>>) -> Option<Vec<Work>> {
        std::mem::replace(&mut self.queue.lock().capture, capture)
    }

    pub(crate) fn wait_for(&self, point: Point) {
        if !point.is_reached() {
            self.push(&self.queue.lock(), Operation::Wait(point));
        }
    }

    /// The end of what is queued so far.
    pub(crate) fn point(self: Arc<Self>) -> Point {
        Point { number: self.submitted.load(SeqCst), stream: self }
    }

    fn push(&self, queue: &Queue, operation: Operation) {
        self.submitted.fetch_add(1, SeqCst);
        let sender = queue.sender.as_ref().expect("a closed stream has no handle");
        sender.send(operation).expect("the thread runs until the stream is closed");
    }

    fn serve(&self, operations: &Receiver<Operation>, health: &Arc<Health>) {
        for (number, operation) in (1..).zip(operations) {
            match operation {
                // SAFETY: whoever queued the work vouched for it until it is complete.
                Operation::Work(work) => health.run(move || unsafe { work.run(health) }),
                Operation::Wait(point) => point.wait(),
                Operation::Keep(stacks) => stacks.keep(),
            }
            // A sleeper sets the alarm and then reads `completed`: one of us sees the other.
            self.completed.store(number, SeqCst);
            if (1..=number).contains(&self.alarm.load(SeqCst)) {
                self.wake(number);
            }
            linger(LINGER, || operations.is_empty());
        }
    }

    fn wake(&self, completed: u64) {
        let mut sleepers = self.sleepers.lock();
        let later = sleepers.split_off(&(completed + 1));
        self.alarm.store(later.keys().next().copied().unwrap_or(0), SeqCst);
        let woken = std::mem::replace(&mut *sleepers, later);
        drop(sleepers);
        drop(woken);
    }
}

/// Keeps the thread awake while it has nothing to do, but no longer than the limit.
pub(crate) fn linger(limit: Duration, is_idle: impl Fn() -> bool) {
    if is_idle() {
        let start = Instant::now();
        while is_idle() && start.elapsed() < limit {
            // Whoever waits for the work that has just ended may be on this core.
            std::thread::yield_now();
        }
    }
}

/// A place in a stream, which stays valid after the stream is destroyed.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    stream: Arc<Stream>,
    number: u64,
}

impl Point {
    pub(crate) fn is_reached(&self) -> bool {
        self.stream.completed.load(SeqCst) >= self.number
    }

    /// Sleeps until the stream gets here.
    pub(crate) fn wait(&self) {
        if self.is_reached() {
            return;
        }
        let Self { stream, number } = self;
        let mut sleepers = stream.sleepers.lock();
        if !(1..=*number).contains(&stream.alarm.load(SeqCst)) {
            stream.alarm.store(*number, SeqCst);
        }
        if !self.is_reached() {
            let group = sleepers.entry(*number).or_default().clone();
            drop(sleepers);
            group.wait();
        }
    }
}
