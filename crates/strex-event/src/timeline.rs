//! One stream's numbered operations, its vector clock and its marks.
//!
//! Invariants:
//! - An operation is numbered *after* it is queued, and the clock gains a stamp *after* the wait for
//!   it is queued. A mark reads both *before* it records its event. So a mark never claims more than
//!   its event covers, and queueing takes no lock.
//! - `marks` is in order, and holds every mark that is not known to be complete.
//! - No thread holds two timelines' locks, or blocks on the device while it holds one.
//! - An event returns to the pool only when it is complete and nobody holds its mark.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use parking_lot::Mutex;
use strex_platform::{Priority, Result, StreamHandle, process};

use crate::manager::Manager;
use crate::mark::Mark;
use crate::{Hub, Stamp, Stamps, release, slots};

/// With this many marks out, complete ones are looked for before another event is created.
const MARKS_BEFORE_REUSE: usize = 8;

/// The oldest marks that are reused together, after one query of the last of them.
const MARKS_PER_QUERY: usize = MARKS_BEFORE_REUSE / 2;

/// The queries that a synchronous waiter makes before it sleeps. It is a count and not a time, so
/// that a seeded simulator sees the same calls on every run.
const QUERIES_BEFORE_SLEEP: usize = 32;

/// A stream whose operations are numbered.
///
/// To queue an operation, [`follow`](Self::follow) the stamps that it depends on, queue it on
/// [`handle`](Self::handle), and then [`advance`](Self::advance). Any thread may do so. Dropping a
/// timeline waits for its work, and its stamps then count as complete even if the wait failed. So
/// where they guard memory, [outlast](Stamp::outlast) the last one first.
pub struct Timeline {
    hub: Arc<Hub>,
    handle: StreamHandle,
    adopted: bool,
    id: u16,
    last: AtomicU64,
    state: Mutex<State>,
    pub(crate) manager: Manager,
}

/// Who is expected to wait for a new mark. Anyone may, but a driver can prepare for a thread's wait.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    Stream,
    Thread,
}

#[derive(Default)]
struct State {
    /// The other timelines' operations that the next operation here already follows.
    clock: Stamps,
    marks: VecDeque<Arc<Mark>>,
}

impl Timeline {
    /// Creates a stream.
    pub fn new(hub: &Arc<Hub>, priority: Priority) -> Result<Arc<Self>> {
        let handle = hub.call(|executor| executor.create_stream(priority))?;
        Self::claim(hub, handle, false).inspect_err(|_| destroy(hub, handle))
    }

    /// Numbers the operations of a stream that foreign code owns.
    ///
    /// # Safety
    ///
    /// The handle is a stream of the hub's driver. It stays alive and uncaptured until the timeline is
    /// dropped, or until [`let_go`](Self::let_go) is called after the last operation is numbered.
    pub unsafe fn adopt(hub: &Arc<Hub>, handle: StreamHandle) -> Result<Arc<Self>> {
        // SAFETY: the caller vouches for the handle.
        hub.call(|executor| unsafe { executor.check_foreign_stream(handle) })?;
        Self::claim(hub, handle, true)
    }

    fn claim(hub: &Arc<Hub>, handle: StreamHandle, adopted: bool) -> Result<Arc<Self>> {
        slots::claim(hub, |start| Self {
            hub: hub.clone(),
            handle,
            adopted,
            id: start.timeline(),
            last: AtomicU64::new(start.bits()),
            state: Mutex::default(),
            manager: Manager::default(),
        })
    }

    /// A number that no other live timeline in the process has.
    #[inline]
    pub fn id(&self) -> u16 {
        self.id
    }

    /// The stream.
    #[inline]
    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// Whether foreign code owns the stream, and so may queue work that has no number.
    pub fn is_adopted(&self) -> bool {
        self.adopted
    }

    /// Numbers the work that has just been queued.
    #[inline]
    pub fn advance(&self) -> Stamp {
        Stamp::from_bits(self.last.fetch_add(1, AcqRel) + 1)
    }

    /// The newest stamp.
    #[inline]
    pub fn last(&self) -> Stamp {
        Stamp::from_bits(self.last.load(Acquire))
    }

    /// The stamp of all work so far. On an adopted stream it is a new one, for the foreign work.
    pub fn tail(&self) -> Stamp {
        if self.adopted { self.advance() } else { self.last() }
    }

    /// Makes later work here follow these operations, and says whether that took a wait.
    ///
    /// The wait is on the device, unless the stamp is another platform's.
    #[inline]
    pub fn follow(&self, stamps: &Stamps) -> Result<bool> {
        self.follow_noting(stamps, &|_, _| {})
    }

    /// As [`follow`](Self::follow), and tells `note` of each wait that it queues: the stamp that needed
    /// the wait, and the stamp that the awaited event stands for, which may be a later one.
    #[doc(hidden)] // For the profiler of `strex-device`.
    #[inline]
    pub fn follow_noting(&self, stamps: &Stamps, note: &dyn Fn(Stamp, Stamp)) -> Result<bool> {
        if stamps.is_within(self.id) { Ok(false) } else { self.follow_others(stamps, note) }
    }

    fn follow_others(&self, stamps: &Stamps, note: &dyn Fn(Stamp, Stamp)) -> Result<bool> {
        process::check()?;
        let mut waited = false;
        for stamp in stamps.pending(|stamp| stamp.timeline() != self.id) {
            if !self.state.lock().clock.covers(stamp)
                && let Some(producer) = slots::pending(stamp)
                && let Some(awaited) = self.follow_one(&producer, stamp)?
            {
                note(stamp, awaited);
                waited = true;
            }
        }
        Ok(waited)
    }

    /// If it queues a wait, it gives the stamp of the awaited mark.
    fn follow_one(&self, producer: &Self, stamp: Stamp) -> Result<Option<Stamp>> {
        if !self.hub.is_sibling_of(&producer.hub) {
            return producer.wait(stamp).map(|()| None);
        }
        let Some(mark) = producer.covering(stamp, Waiter::Stream)? else { return Ok(None) };
        // A wait for a lost device's event could lose this device too. A query finds that out first.
        if !Arc::ptr_eq(&self.hub, &producer.hub) && mark.query()? {
            return Ok(None);
        }
        // SAFETY: the event is this platform's and lives as long as `mark`, and a timeline's stream is
        // never captured.
        self.hub.call(|driver| unsafe { driver.wait_event(self.handle, mark.event) })?;
        let clock = &mut self.state.lock().clock;
        clock.join(&mark.clock);
        clock.insert(mark.stamp);
        clock.retain(|stamp| stamp.timeline() != self.id && !stamp.is_complete());
        Ok(Some(mark.stamp))
    }

    /// The stamps, oldest first, of the events that a later wait could use.
    #[doc(hidden)] // For the profiler of `strex-device`.
    pub fn marked(&self) -> Vec<Stamp> {
        self.state.lock().marks.iter().map(|mark| mark.stamp).collect()
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.hub.is_lost()
    }

    /// The other timelines' operations that the next operation here follows.
    pub(crate) fn clock(&self) -> Stamps {
        self.state.lock().clock.clone()
    }

    /// A function that simplifies sets of stamps for this timeline's use.
    ///
    /// It drops the stamps that are complete. If this timeline already follows all the others, it
    /// replaces them with one stamp of its own.
    pub fn absorber(&self) -> impl Fn(&mut Stamps) + use<> {
        let clock = self.clock();
        // The waits in `clock` are queued, so an operation that is numbered now follows them.
        let own = (!clock.is_empty()).then(|| self.advance());
        move |stamps| {
            stamps.prune();
            if let Some(own) = own.filter(|own| {
                stamps.iter().all(|s| s.timeline() == own.timeline() || clock.covers(s))
            }) && !stamps.is_within(own.timeline())
            {
                // Another thread may have numbered work here since `own`.
                stamps.retain(|stamp| stamp.timeline() == own.timeline());
                stamps.insert(own);
            }
        }
    }

    /// Records an event behind the work so far, unless one is there, and gives the last stamp.
    ///
    /// Without one, the first wait for that work also waits for whatever was queued after it.
    pub fn mark(&self) -> Result<Stamp> {
        self.mark_for(Waiter::Thread)
    }

    /// As [`mark`](Self::mark), where only other streams are likely to wait. On HIP that costs less.
    pub fn mark_for_streams(&self) -> Result<Stamp> {
        self.mark_for(Waiter::Stream)
    }

    fn mark_for(&self, waiter: Waiter) -> Result<Stamp> {
        self.hub.check()?;
        let last = self.last();
        self.covering(last, waiter)?;
        Ok(last)
    }

    /// Gets ready for the owner of an adopted stream to destroy it, without waiting for its work. The
    /// stamps so far stay usable. On any other timeline this does nothing.
    pub fn let_go(&self) -> Result<()> {
        if !self.adopted {
            return Ok(());
        }
        let marked = self.mark_for_streams();
        // SAFETY: whoever adopted the stream keeps it alive and uncaptured until this returns.
        let released = unsafe { self.hub.executor().release_foreign_stream(self.handle) };
        marked.and(released)
    }

    /// Queries marks, oldest first, until one is pending or `stamp` is complete.
    pub(crate) fn poll_until(&self, stamp: Stamp) -> Result<bool> {
        while let Some(mark) = self.oldest(stamp)? {
            if !mark.query()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn wait(&self, stamp: Stamp) -> Result<()> {
        let Some(mark) = self.covering(stamp, Waiter::Thread)? else { return Ok(()) };
        for _ in 0..QUERIES_BEFORE_SLEEP {
            if mark.query()? {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        mark.synchronize()
    }

    /// The oldest pending mark, recorded now if there is none, unless `stamp` is complete.
    pub(crate) fn oldest(&self, stamp: Stamp) -> Result<Option<Arc<Mark>>> {
        self.find(stamp, Waiter::Stream, |_| 0)
    }

    /// The earliest mark that covers `stamp`, recorded now if there is none, unless it is complete.
    pub(crate) fn covering(&self, stamp: Stamp, waiter: Waiter) -> Result<Option<Arc<Mark>>> {
        self.find(stamp, waiter, |marks| {
            marks.partition_point(|mark| mark.stamp.bits() < stamp.bits())
        })
    }

    fn find(
        &self,
        stamp: Stamp,
        waiter: Waiter,
        index: impl FnOnce(&VecDeque<Arc<Mark>>) -> usize,
    ) -> Result<Option<Arc<Mark>>> {
        let mut state = self.state.lock();
        while state.marks.front().is_some_and(|mark| mark.stamp.is_complete()) {
            state.marks.pop_front();
        }
        if stamp.is_complete() {
            return Ok(None);
        }
        match state.marks.get(index(&state.marks)) {
            Some(mark) => Ok(Some(mark.clone())),
            None => self.record(&mut state, waiter).map(Some),
        }
    }

    fn record(&self, state: &mut State, waiter: Waiter) -> Result<Arc<Mark>> {
        let mut spare = self.hub.spare_event();
        if spare.is_none()
            && state.marks.len() >= MARKS_BEFORE_REUSE
            && state.marks[MARKS_PER_QUERY - 1].query()?
        {
            state.marks.drain(..MARKS_PER_QUERY);
            spare = self.hub.spare_event();
        }
        let event = spare.map_or_else(|| self.hub.new_event(), Ok)?;
        let stamp = self.last();
        // SAFETY: the event is new or from the pool, so it is not pending and nobody else has it.
        let recorded = self.hub.call(|driver| unsafe {
            match waiter {
                Waiter::Stream => driver.record_event(event, self.handle),
                Waiter::Thread => driver.record_awaited_event(event, self.handle),
            }
        });
        recorded.inspect_err(|_| self.hub.recycle(event))?;
        let mark = Mark { stamp, clock: state.clock.clone(), event, hub: self.hub.clone() };
        let mark = Arc::new(mark);
        state.marks.push_back(mark.clone());
        Ok(mark)
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let last = self.last();
        if process::check().is_err() {
            return;
        }
        let marked = self.state.get_mut().marks.back().filter(|mark| mark.stamp == last);
        if !last.is_complete() {
            release("waiting for a stream's work", || match marked {
                Some(mark) => mark.synchronize(),
                // SAFETY: work without a mark keeps even an adopted stream alive and uncaptured.
                None => unsafe { self.hub.executor().synchronize_stream(self.handle) },
            });
        }
        slots::vacate(&self.hub, last);
        if !self.adopted {
            destroy(&self.hub, self.handle);
        }
    }
}

fn destroy(hub: &Hub, stream: StreamHandle) {
    // SAFETY: callers own the stream, and are done with it.
    release("destroying a stream", || unsafe { hub.executor().destroy_stream(stream) });
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline")
            .field("handle", &self.handle)
            .field("last", &self.last())
            .finish()
    }
}
