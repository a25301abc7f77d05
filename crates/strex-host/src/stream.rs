//! A stream: a queue of operations and the thread that runs them.
//!
//! Operations are numbered from one, and the stream publishes the number of the last that is
//! complete. A [`Point`] is just such a number, so an event costs the stream nothing. After a fault
//! the numbers still advance, with the work skipped, which releases every waiter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use strex_platform::{Error, ErrorKind, Result};

use crate::health::Health;
use crate::work::Work;

/// How long a thread with an empty queue looks for more before it parks. A steady producer then
/// never has to wake it.
const LINGER: Duration = Duration::from_micros(20);

#[derive(Debug)]
enum Operation {
    Work(Work),
    Wait(Point),
    NoteTime(Arc<OnceLock<Instant>>),
}

#[derive(Debug, Default)]
struct Queue {
    operations: Vec<Operation>,
    capture: Option<Vec<Work>>,
    is_closed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    queue: Mutex<Queue>,
    queued: Condvar,
    /// Written under the queue's lock.
    submitted: AtomicU64,
    completed: AtomicU64,
    /// The lowest number that a sleeper waits for, or zero. Written under `sleepers`.
    alarm: AtomicU64,
    sleepers: Mutex<()>,
    reached: Condvar,
}

impl Stream {
    pub(crate) fn spawn(health: Arc<Health>) -> Result<Arc<Self>> {
        let stream = Arc::new(Self::default());
        let served = stream.clone();
        let thread = std::thread::Builder::new().name("strex-stream".into());
        thread.spawn(move || served.serve(&health)).map_err(|error| {
            Error::new(ErrorKind::Driver, format!("cannot start a stream's thread: {error}"))
        })?;
        Ok(stream)
    }

    /// Lets the thread end, once it has run what is queued.
    pub(crate) fn close(&self) {
        self.queue.lock().is_closed = true;
        self.queued.notify_one();
    }

    /// Queues work, or records it if the stream is being captured.
    pub(crate) fn submit(&self, work: Work) {
        let mut queue = self.queue.lock();
        match &mut queue.capture {
            Some(captured) => captured.push(work),
            None => self.push(queue, Operation::Work(work)),
        }
    }

    /// Starts or ends a capture, and gives the one that was under way.
    pub(crate) fn replace_capture(&self, capture: Option<Vec<Work>>) -> Option<Vec<Work>> {
        std::mem::replace(&mut self.queue.lock().capture, capture)
    }

    pub(crate) fn wait_for(&self, point: Point) {
        if !point.is_reached() {
            self.push(self.queue.lock(), Operation::Wait(point));
        }
    }

    /// The time at which the stream gets here, once it has.
    pub(crate) fn note_time(&self) -> Arc<OnceLock<Instant>> {
        let time = Arc::<OnceLock<_>>::default();
        self.push(self.queue.lock(), Operation::NoteTime(time.clone()));
        time
    }

    /// The end of what is queued so far.
    pub(crate) fn point(self: Arc<Self>) -> Point {
        Point { number: self.submitted.load(SeqCst), stream: self }
    }

    fn push(&self, mut queue: parking_lot::MutexGuard<'_, Queue>, operation: Operation) {
        queue.operations.push(operation);
        self.submitted.fetch_add(1, SeqCst);
        drop(queue);
        self.queued.notify_one();
    }

    fn serve(&self, health: &Arc<Health>) {
        let (mut batch, mut number) = (Vec::new(), 0);
        while self.take(&mut batch, number) {
            for operation in batch.drain(..) {
                match operation {
                    // SAFETY: whoever queued the work vouched for it until it is complete.
                    Operation::Work(work) => health.run(move || unsafe { work.run(health) }),
                    Operation::Wait(point) => point.wait(),
                    Operation::NoteTime(time) => drop(time.set(Instant::now())),
                }
                number += 1;
                // A sleeper sets the alarm and then reads `completed`: one of us sees the other.
                self.completed.store(number, SeqCst);
                if (1..=number).contains(&self.alarm.load(SeqCst)) {
                    let sleepers = self.sleepers.lock();
                    self.alarm.store(0, SeqCst);
                    drop(sleepers);
                    self.reached.notify_all();
                }
            }
        }
    }

    /// Waits for operations and takes them all, or says that there will be no more.
    fn take(&self, batch: &mut Vec<Operation>, taken: u64) -> bool {
        let start = Instant::now();
        while self.submitted.load(Relaxed) == taken && start.elapsed() < LINGER {
            // Whoever waits for the work that has just ended may be on this core.
            std::thread::yield_now();
        }
        let mut queue = self.queue.lock();
        self.queued.wait_while(&mut queue, |queue| queue.operations.is_empty() && !queue.is_closed);
        std::mem::swap(&mut queue.operations, batch);
        !batch.is_empty()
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
        let Self { stream, number } = self;
        while !self.is_reached() {
            let mut sleepers = stream.sleepers.lock();
            if !(1..=*number).contains(&stream.alarm.load(SeqCst)) {
                stream.alarm.store(*number, SeqCst);
            }
            if !self.is_reached() {
                stream.reached.wait(&mut sleepers);
            }
        }
    }
}
