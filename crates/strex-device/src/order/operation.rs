//! The one path by which work reaches a stream. An operation locks its buffers, queues waits for
//! their earlier uses, queues its own work, and stamps the buffers.
//!
//! An operation first tries its buffers' locks without waiting. If one is taken, it releases them
//! all, and then waits for each in the order of the buffers' serials. So two threads cannot
//! deadlock.
//!
//! The buffers stay locked until they are stamped, so a call that queues several pieces of work is
//! still one operation on its buffers. A timeline's lock is taken after the buffers' locks, and
//! only one at a time.

use smallvec::SmallVec;
use strex_bfc::halves::Locked;
use strex_event::{Stamp, Stamps};
use strex_platform::{Error, ErrorKind, Executor, Result, StreamHandle, Transfer};

use crate::memory::{Access, Staging, Storage, Use};
use crate::profile::{Profiler, Task};
use crate::{Stream, capture, invalid, scope};

/// What sort of work an operation is. This decides whether an event is recorded right after it, and
/// for what kind of waiter.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A kernel, a fill, a replay or foreign work.
    Compute,
    /// A copy to a device, which another stream often waits for.
    Copy,
    /// A copy to the host, which a thread waits for.
    Download,
}

/// Names the buffer, or whatever else, that makes a stream wait for a stamp.
type Cause<'a> = &'a dyn Fn(Stamp) -> String;

/// How an operation uses one buffer.
#[derive(Clone, Copy)]
enum Usage {
    Whole {
        write: bool,
    },
    /// It uses the parts that it has [claimed](Access::claim).
    Parts,
}

/// An operation in progress. After `prepare`, its buffers are locked and its work may be queued.
/// Dropping it stamps and unlocks the buffers, even if queueing failed.
pub(crate) struct Operation<'a> {
    pub(crate) stream: &'a Stream,
    /// Where to queue the work.
    pub(crate) handle: StreamHandle,
    kind: Kind,
    /// Whether it had to wait for another stream.
    waited: bool,
    /// The stamp of the work queued so far, or `None` if that has not been numbered yet.
    stamp: Option<Stamp>,
    locked: SmallVec<[(Locked<'a, Access>, Usage); 8]>,
}

impl Stream {
    /// Runs a whole operation: queues the waits that `uses` need, calls `queue`, and stamps the
    /// buffers. `task` names the work in a profile.
    #[inline]
    pub(crate) fn submit<'a>(
        &'a self,
        uses: &mut [Use<'a>],
        kind: Kind,
        task: impl FnOnce(&[Use<'a>]) -> Task,
        queue: impl FnOnce(&dyn Executor, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let mut operation = Operation::new(self, kind);
        operation.prepare(uses)?;
        operation.queue(|| task(uses), queue)
    }

    /// Starts an operation on one buffer.
    pub(crate) fn begin<'a>(&'a self, used: Use<'a>, kind: Kind) -> Result<Operation<'a>> {
        let mut operation = Operation::new(self, kind);
        operation.prepare(&mut [used])?;
        Ok(operation)
    }

    /// Blocks until an operation on this buffer could start at once.
    ///
    /// A long copy calls this before it locks the buffer. Otherwise it would hold the lock while it
    /// waits for a busy stream, and block every other thread that uses the buffer.
    pub(crate) fn await_turn(&self, used: Use<'_>) -> Result<()> {
        self.check_live()?;
        let mut before = used.storage.access.lock().before_part(used.extent(), used.write);
        before.insert(self.timeline.tail());
        let _blocked = self.device.blocked("waiting to start a long copy");
        before.outlast()
    }

    /// Makes later work on this stream follow `stamps`, and says whether that took a wait. `cause`
    /// gives a profile the reason for each wait.
    #[inline]
    pub(crate) fn queue_waits(&self, stamps: &Stamps, cause: Cause<'_>) -> Result<bool> {
        self.timeline.follow_noting(stamps, &|needed, awaited| {
            if let Some(profiler) = self.device.profiler() {
                profiler.note_wait(self, needed, awaited, cause(needed));
            }
        })
    }

    /// As `queue_waits`, but skips the work of a lost card, which will never run. Before it skips
    /// any, it calls `check_data`, which must fail if the operation's data was lost with that card.
    #[inline]
    pub(crate) fn follow(
        &self,
        stamps: &Stamps,
        cause: Cause<'_>,
        check_data: impl Fn() -> Result<()>,
    ) -> Result<bool> {
        self.queue_waits(stamps, cause)
            .or_else(|error| self.follow_without_lost(stamps, cause, error, &check_data))
    }

    /// Retries `queue_waits` without the stamps of lost cards, after it failed with `error`.
    #[cold]
    fn follow_without_lost(
        &self,
        stamps: &Stamps,
        cause: Cause<'_>,
        error: Error,
        check_data: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        let mut stamps = stamps.clone();
        if error.kind() != ErrorKind::DeviceLost || !stamps.forget_lost() {
            return Err(error);
        }
        self.device.hub().check()?;
        check_data()?;
        self.queue_waits(&stamps, cause)
            .or_else(|error| self.follow_without_lost(&stamps, cause, error, check_data))
    }
}

/// Groups neighbouring uses of the same buffer.
fn by_buffer<'u, 'a>(uses: &'u [Use<'a>]) -> impl Iterator<Item = &'u [Use<'a>]> {
    uses.chunk_by(|a, b| a.storage.serial == b.storage.serial)
}

impl<'a> Operation<'a> {
    #[inline]
    pub(crate) fn new(stream: &'a Stream, kind: Kind) -> Self {
        let handle = stream.timeline.handle();
        Self { stream, handle, kind, waited: false, stamp: None, locked: SmallVec::new() }
    }

    /// Locks the buffers, and queues the waits that they need. In a capture it only lists them.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, uses: &mut [Use<'a>]) -> Result<()> {
        if self.join_capture(uses)? {
            return Ok(());
        }
        let mut needed = Stamps::new();
        for used in &*uses {
            // This fast path handles only whole buffers whose locks are free. A buffer that is
            // named twice fails `try_lock` the second time. A record that is divided into parts
            // also takes the slow path: `before` would join the parts, and nothing may change while
            // this loop can still give up.
            let lock = self.counts_as_whole(used).then(|| used.storage.access.try_lock());
            let Some(mut access) = lock.flatten().filter(|access| !access.is_divided()) else {
                self.locked.clear();
                return self.lock_in_order(uses, |storage| storage.access.lock());
            };
            self.note_needs(access.before(used.write), &mut needed);
            self.locked.push((access, Usage::Whole { write: used.write }));
        }
        if needed.is_empty() { Ok(()) } else { self.wait_for(uses, &needed) }
    }

    /// As `prepare`, where `lock` gives each buffer's lock.
    pub(crate) fn prepare_with(
        &mut self,
        uses: &mut [Use<'a>],
        lock: impl FnMut(&'a Storage) -> Locked<'a, Access>,
    ) -> Result<()> {
        if self.join_capture(uses)? { Ok(()) } else { self.lock_in_order(uses, lock) }
    }

    /// Fails if no work may be queued now. Otherwise it says whether a capture records the operation.
    #[inline(always)]
    fn join_capture(&mut self, uses: &mut [Use<'a>]) -> Result<bool> {
        self.stream.device.hub().check()?;
        scope::forbid_raw()?;
        let handle = capture::with_current(|capture| capture.admit(self.stream, uses).transpose());
        Ok(handle.transpose()?.inspect(|&handle| self.handle = handle).is_some())
    }

    /// Whether to treat a use as one of the whole buffer. With only one stream no work can overlap,
    /// so tracking parts would gain nothing.
    #[inline(always)]
    fn counts_as_whole(&self, used: &Use<'_>) -> bool {
        used.is_whole || !self.stream.device.timelines().has_several_streams()
    }

    /// Adds to `needed` the stamps in `before` that may need a wait: the pending ones of other
    /// streams. The rest are left out because a set of two timelines allocates.
    #[inline(always)]
    fn note_needs(&self, before: &Stamps, needed: &mut Stamps) {
        let own = self.stream.timeline.id();
        if !before.is_within(own) {
            for stamp in before.iter() {
                if stamp.timeline() != own && !stamp.is_complete() {
                    needed.insert(stamp);
                }
            }
        }
    }

    /// The slow path of `prepare`. It waits for locks, and handles parts of buffers and buffers
    /// that are named twice.
    #[inline(never)]
    fn lock_in_order(
        &mut self,
        uses: &mut [Use<'a>],
        mut lock: impl FnMut(&'a Storage) -> Locked<'a, Access>,
    ) -> Result<()> {
        uses.sort_unstable_by_key(|used| used.storage.serial);
        let mut needed = Stamps::new();
        for same in by_buffer(uses) {
            let mut access = lock(same[0].storage);
            if same.iter().all(|used| self.counts_as_whole(used)) {
                let write = same.iter().any(|used| used.write);
                self.note_needs(access.before(write), &mut needed);
                self.locked.push((access, Usage::Whole { write }));
            } else {
                let before = access.claim(same.iter().map(|used| (used.extent(), used.write)));
                self.note_needs(&before, &mut needed);
                self.locked.push((access, Usage::Parts));
            }
        }
        if needed.is_empty() { Ok(()) } else { self.wait_for(uses, &needed) }
    }

    /// Queues the waits that the locked buffers need.
    #[inline(never)]
    fn wait_for(&mut self, uses: &[Use<'a>], needed: &Stamps) -> Result<()> {
        let (stream, buffers) = (self.stream, || by_buffer(uses));
        let check_data = || {
            let mut locked = buffers().zip(&self.locked);
            locked.try_for_each(|(same, (access, _))| same[0].storage.check_intact(access))
        };
        let cause = |stamp| {
            let needs = |(same, (access, _)): (&[Use<'a>], &(Locked<'_, Access>, Usage))| {
                let before = |used: &Use<'_>| access.before_part(used.extent(), used.write);
                same.iter().find(|used| before(used).covers(stamp)).map(Use::describe)
            };
            buffers()
                .zip(&self.locked)
                .find_map(needs)
                .unwrap_or_else(|| "a lost card's work".into())
        };
        // If the waits fail, the buffers stay unstamped, so that a retry waits again.
        self.waited =
            stream.follow(needed, &cause, check_data).inspect_err(|_| self.locked.clear())?;
        Ok(())
    }

    /// Whether the work is being recorded instead of run.
    #[inline]
    pub(crate) fn is_captured(&self) -> bool {
        self.handle != self.stream.timeline.handle()
    }

    /// The device's profiler, unless the work is being recorded instead of run.
    #[inline]
    pub(crate) fn profiler(&self) -> Option<&'a Profiler> {
        self.stream.device.profiler().filter(|_| !self.is_captured())
    }

    /// Queues some or all of the work. `task` names that piece in a profile.
    #[inline]
    pub(crate) fn queue(
        &mut self,
        task: impl FnOnce() -> Task,
        queue: impl FnOnce(&dyn Executor, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let Some(profiler) = self.profiler() else { return self.queue_unprofiled(queue) };
        let started = profiler.start(self.stream, task());
        let outcome = self.queue_unprofiled(queue);
        profiler.finish(self.stream, started, outcome.is_ok());
        outcome
    }

    /// As `queue`, for work that is left out of profiles.
    #[inline]
    pub(crate) fn queue_unprofiled(
        &mut self,
        queue: impl FnOnce(&dyn Executor, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.stamp = None;
        self.stream.device.hub().call(|executor| queue(executor, self.handle))
    }

    /// Queues a copy to or from staging, after the previous copy that used that staging. Gives the
    /// new copy's stamp.
    ///
    /// # Safety
    ///
    /// One side lies in the staging, which the host leaves alone until the copy is complete. The other
    /// lies in a buffer that the operation has locked for that use. This is not a capture.
    pub(crate) unsafe fn copy_staged(
        &mut self,
        staging: &mut Staging<'_>,
        transfer: Transfer,
    ) -> Result<Stamp> {
        self.stream.queue_waits(&staging.stamps, &|_| "pinned staging memory".into())?;
        let task = || Task::copy(&transfer);
        // SAFETY: the caller's promise. The staging gets the copy's stamp below, so its pool does
        // not reuse it before the copy ends.
        let queued =
            self.queue(task, |executor, stream| unsafe { executor.copy(stream, &transfer) });
        let stamp = *self.stamp.insert(self.stream.timeline.advance());
        staging.stamps = stamp.into();
        queued.map(|()| stamp)
    }

    /// Stamps and unlocks the buffers. No more work may be queued on them.
    #[inline]
    pub(crate) fn unlock(&mut self) {
        let stamp = *self.stamp.get_or_insert_with(|| self.stream.timeline.advance());
        for (access, usage) in &mut self.locked {
            match *usage {
                Usage::Whole { write } => access.stamp(write, stamp),
                Usage::Parts => access.stamp_claimed(stamp),
            }
        }
        self.locked.clear();
    }
}

impl Drop for Operation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_captured() {
            return;
        }
        self.unlock();
        // Another stream or a thread is likely to wait for a copy, or for work that itself had to
        // wait. So record a mark now. One that is recorded on demand would also cover all the work
        // queued in between.
        let timeline = &self.stream.timeline;
        if (self.waited || self.kind != Kind::Compute)
            && self.stream.device.timelines().has_several_streams()
        {
            // The mark is only an optimisation, so ignore an error. The work is queued, and the
            // next call reports any fault.
            let _ = if self.kind == Kind::Download {
                timeline.mark()
            } else {
                timeline.mark_for_streams()
            };
        }
    }
}

impl Stream {
    /// Fails unless a kernel or a library on this stream can address the memory.
    #[inline]
    pub(crate) fn check_reach(&self, uses: &[Use<'_>]) -> Result<()> {
        let reaches =
            |used: &&Use<'_>| self.has_on_card(used.storage) || self.has_pinned(used.storage);
        uses.iter()
            .find(|used| !reaches(used))
            .map_or(Ok(()), |used| self.check_on_card(used.storage))
    }

    /// Fails unless the memory is on this stream's card.
    pub(crate) fn check_on_card(&self, storage: &Storage) -> Result<()> {
        if self.has_on_card(storage) {
            return Ok(());
        }
        let place = match storage.is_pinned {
            true => format!("pinned host memory of {}", storage.device.platform_name()),
            false => storage.device.name().to_owned(),
        };
        Err(invalid(format_args!(
            "a buffer is in {place}, but the stream is on {}; copy it first",
            self.device.name()
        )))
    }

    #[inline]
    pub(crate) fn has_on_card(&self, storage: &Storage) -> bool {
        !storage.is_pinned && storage.device.is_same_card(&self.device)
    }

    /// Whether the memory is pinned by this stream's platform.
    pub(crate) fn has_pinned(&self, storage: &Storage) -> bool {
        storage.is_pinned && storage.device.hub().is_sibling_of(self.device.hub())
    }
}
