//! One stream's numbered operations, its vector clock and its marks.
//!
//! Invariants:
//! - An operation is numbered *after* it is queued, and the clock gains a stamp *after* the wait for
//!   it is queued. A mark reads both *before* it records its event. So a mark never claims more than
//!   its event covers, and queueing takes no lock.
//! - `marks` is in order, and holds every mark that is not known to be complete.
//! - No thread holds two timelines' locks, or blocks on the device while it holds one.
//! - An event is recorded again only when it is complete and nobody holds its mark.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use strex_platform::{Error, ErrorKind, Priority, Result, StreamHandle, process};

use crate::manager::Manager;
use crate::mark::Mark;
use crate::{FairLock, Hub, Stamp, Stamps, release, slots};

/// Once this many marks are pending, a timeline asks the driver whether old ones are complete
/// before it creates another event.
const MARKS_BEFORE_REUSE: usize = 8;

/// How many of the oldest marks one query can free for reuse. The newest of them is queried, since
/// its completion implies the others'.
const MARKS_PER_QUERY: usize = MARKS_BEFORE_REUSE / 2;

/// The queries that a synchronous waiter makes before it sleeps. It is a count and not a time, so
/// that a seeded simulator sees the same calls on every run.
const QUERIES_BEFORE_SLEEP: usize = 32;

/// A stream whose operations are numbered.
///
/// To queue an operation, [`follow`](Self::follow) the stamps that it depends on, queue it on
/// [`handle`](Self::handle), and then [`advance`](Self::advance). Any thread may do so.
///
/// Dropping a timeline waits for its work. Its stamps then count as complete even if that wait
/// failed. So if they protect memory, call [`Stamp::outlast`] on the last one first, and drop the
/// timeline only if that succeeds.
pub struct Timeline {
    hub: Arc<Hub>,
    handle: StreamHandle,
    adopted: bool,
    id: u16,
    last: AtomicU64,
    state: FairLock<State>,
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
    /// A few complete marks that nobody else holds. Reusing one takes no allocation and no other lock.
    spare: Vec<Arc<Mark>>,
    /// The last stamp at the time of `let_go`. While it stays the last, the stream may be destroyed.
    let_go_at: Option<Stamp>,
}

impl State {
    /// Takes the complete marks out of `marks`. A few go to `spare`, and the others' events return
    /// to the hub.
    #[inline(always)]
    fn retire_complete_marks(&mut self) {
        while self.marks.front().is_some_and(|mark| mark.stamp.is_complete()) {
            let has_room = self.spare.len() < MARKS_PER_QUERY;
            let unshared = self.marks.pop_front().filter(|mark| Arc::strong_count(mark) == 1);
            if let Some(mark) = unshared.filter(|_| has_room) {
                self.spare.push(mark);
            }
        }
    }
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
            state: FairLock::new(State::default()),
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

    /// A stamp that covers all work queued so far. On an adopted stream this takes a new number, to
    /// cover foreign work too.
    pub fn tail(&self) -> Stamp {
        if self.adopted { self.advance() } else { self.last() }
    }

    /// Makes later work here follow these operations, and says whether that took a wait.
    ///
    /// The stream waits, and the calling thread goes on. But for a stamp of another platform, the
    /// calling thread blocks instead, and the result does not count that as a wait.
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
        let follow = |stamp| -> Result<bool> {
            if !self.state.lock().clock.covers(stamp)
                && let Some(producer) = slots::pending(stamp)
                && let Some(awaited) = self.follow_one(&producer, stamp)?
            {
                note(stamp, awaited);
                return Ok(true);
            }
            Ok(false)
        };
        // One stamp is the usual case, and needs no sorted list.
        if let Some(stamp) = stamps.only() {
            return follow(stamp);
        }
        let others = stamps.pending(|stamp| stamp.timeline() != self.id);
        others.into_iter().try_fold(false, |waited, stamp| Ok(follow(stamp)? || waited))
    }

    /// Makes later work here follow one stamp of `producer`. If that queues a wait, it gives the
    /// stamp of the awaited mark.
    fn follow_one(&self, producer: &Self, stamp: Stamp) -> Result<Option<Stamp>> {
        if !self.hub.is_sibling_of(&producer.hub) {
            return producer.wait(stamp).map(|()| None);
        }
        let Some(mark) = producer.covering_mark(stamp, Waiter::Stream)? else { return Ok(None) };
        // Waiting for a lost device's event could lose this device too. So query another device's
        // event first, which fails if that device is lost.
        if !Arc::ptr_eq(&self.hub, &producer.hub) && mark.query()? {
            return Ok(None);
        }
        // SAFETY: the event is this platform's and lives as long as `mark`, and a timeline's stream is
        // never captured.
        self.hub.call(|driver| unsafe { driver.wait_event(self.handle, mark.event) })?;
        let clock = &mut self.state.lock().clock;
        // Skip the join if it would add only this timeline's own stamp, as when two streams take
        // turns. That stamp is removed below, and a set of two timelines allocates.
        if !mark.clock.is_within(self.id) {
            clock.join(&mark.clock);
        }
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

    /// Gives a function that rewrites a set of stamps so that this stream need not wait for it,
    /// where that is safe. A pool applies it to the tags of free blocks, to find more that this
    /// stream can reuse.
    ///
    /// The function drops the stamps that are complete. If this stream has already queued waits for
    /// all the remaining stamps of other timelines, the function *absorbs* them: it replaces them
    /// with one stamp of this timeline.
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

    /// Records an event after the work so far, unless one is already there or that work is known to
    /// be complete. Gives the last stamp.
    ///
    /// Call it when something is likely to wait for this work later. Otherwise the event is
    /// recorded at the time of the wait, which then includes whatever has been queued since.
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
        self.find_or_record_mark(&mut self.state.lock(), last, last, waiter)?;
        Ok(last)
    }

    /// Gets ready for the owner of an adopted stream to destroy it. The stamps so far stay usable. On
    /// any other timeline this does nothing.
    ///
    /// It records an event behind the stream's work, and blocks on that work only if it cannot. Even
    /// after an error, the timeline no longer uses the stream.
    pub fn let_go(&self) -> Result<()> {
        if !self.adopted {
            return Ok(());
        }
        let last = self.last();
        let marked = self.mark_for_streams().map(drop).or_else(|_| {
            // SAFETY: whoever adopted the stream keeps it alive and uncaptured until this returns.
            self.hub.call(|driver| unsafe { driver.synchronize_stream(self.handle) })?;
            self.hub.check_not_stopped().map(|()| slots::complete(last))
        });
        self.state.lock().let_go_at = Some(last);
        // SAFETY: as above.
        let released = unsafe { self.hub.executor().release_foreign_stream(self.handle) };
        marked.and(released)
    }

    /// Queries marks, oldest first, until one is pending or `stamp` is complete.
    pub(crate) fn poll_until(&self, stamp: Stamp) -> Result<bool> {
        while let Some(mark) = self.oldest_mark(stamp)? {
            if !mark.query()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn wait(&self, stamp: Stamp) -> Result<()> {
        let Some(mark) = self.covering_mark(stamp, Waiter::Thread)? else { return Ok(()) };
        for _ in 0..QUERIES_BEFORE_SLEEP {
            if mark.query()? {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        mark.synchronize()
    }

    /// The oldest pending mark, which is recorded now if there is none. Gives `None` if `stamp` is
    /// complete.
    pub(crate) fn oldest_mark(&self, stamp: Stamp) -> Result<Option<Arc<Mark>>> {
        let state = &mut *self.state.lock();
        Ok(self.find_or_record_mark(state, stamp, Stamp::origin(self.id), Waiter::Stream)?.cloned())
    }

    /// The earliest mark that covers `stamp`, which is recorded now if there is none. Gives `None`
    /// if `stamp` is complete.
    pub(crate) fn covering_mark(&self, stamp: Stamp, waiter: Waiter) -> Result<Option<Arc<Mark>>> {
        Ok(self.find_or_record_mark(&mut self.state.lock(), stamp, stamp, waiter)?.cloned())
    }

    /// The earliest pending mark that covers `least`, which is recorded now if there is none. Gives
    /// `None` if `awaited` is complete.
    #[inline]
    fn find_or_record_mark<'a>(
        &self,
        state: &'a mut State,
        awaited: Stamp,
        least: Stamp,
        waiter: Waiter,
    ) -> Result<Option<&'a Arc<Mark>>> {
        state.retire_complete_marks();
        if awaited.is_complete() {
            return Ok(None);
        }
        let is_early = |mark: &Arc<Mark>| mark.stamp.bits() < least.bits();
        if state.marks.back().is_none_or(is_early) {
            self.record(state, waiter)?;
        }
        // It is usually the newest.
        let mut newest = state.marks.iter().rev();
        Ok(match (newest.next(), newest.next().is_none_or(is_early)) {
            (last, true) => last,
            _ => state.marks.get(state.marks.partition_point(is_early)),
        })
    }

    /// Records an event behind the work so far, and adds its mark.
    fn record(&self, state: &mut State, waiter: Waiter) -> Result<()> {
        let mut shared = self.unused_mark(state)?;
        let mark = Arc::get_mut(&mut shared).expect("nobody else holds an unused mark");
        let stamp = self.last();
        if state.let_go_at == Some(stamp) {
            return Err(unreachable_work());
        }
        // SAFETY: an unused mark's event is not pending, and nobody else has it.
        self.hub.call(|driver| unsafe {
            match waiter {
                Waiter::Stream => driver.record_event(mark.event, self.handle),
                Waiter::Thread => driver.record_awaited_event(mark.event, self.handle),
            }
        })?;
        (mark.stamp, mark.clock) = (stamp, state.clock.clone());
        state.marks.push_back(shared);
        Ok(())
    }

    /// A mark whose stamp is complete, and that nobody else holds. A new event is the last resort.
    fn unused_mark(&self, state: &mut State) -> Result<Arc<Mark>> {
        let new_mark = |event| {
            let (stamp, hub) = (Stamp::origin(self.id), self.hub.clone());
            Arc::new(Mark { stamp, clock: Stamps::new(), event, hub })
        };
        let spare =
            |state: &mut State| state.spare.pop().or_else(|| self.hub.spare_event().map(new_mark));
        let mut mark = spare(state);
        if mark.is_none()
            && state.marks.len() >= MARKS_BEFORE_REUSE
            && state.marks[MARKS_PER_QUERY - 1].query()?
        {
            state.retire_complete_marks();
            mark = spare(state);
        }
        mark.map_or_else(|| self.hub.new_event().map(new_mark), Ok)
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let last = self.last();
        if process::check().is_err() {
            return;
        }
        let state = self.state.get_mut();
        let marked = state.marks.back().filter(|mark| mark.stamp == last);
        if !last.is_complete() {
            release("waiting for a stream's work", || match marked {
                Some(mark) => mark.synchronize(),
                None if state.let_go_at == Some(last) => {
                    self.hub.check().and(Err(unreachable_work()))
                }
                // SAFETY: an owned stream is destroyed only below. An adopted stream's owner keeps
                // it alive and uncaptured until `let_go`.
                None => unsafe { self.hub.executor().synchronize_stream(self.handle) },
            });
        }
        slots::vacate(&self.hub, last);
        if !self.adopted {
            destroy(&self.hub, self.handle);
        }
    }
}

#[cold]
fn unreachable_work() -> Error {
    let message = "an adopted stream went back to its owner with work that could not be waited for";
    Error::new(ErrorKind::Driver, message)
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
