//! The one path by which work reaches a stream: lock its buffers, follow their stamps, queue, stamp.
//!
//! An operation first tries its buffers' locks without waiting. If one is taken, it lets go of them all,
//! and waits for them in the order of their serials, so two threads cannot deadlock. The buffers stay
//! locked until they are stamped. So a call that queues several pieces of work is still one operation
//! on its buffers. A timeline's lock is taken only inside that, and one at a time.

use smallvec::SmallVec;
use strex_bfc::halves::Locked;
use strex_event::{Stamp, Stamps};
use strex_platform::{Error, ErrorKind, Executor, Result, StreamHandle, Transfer};

use crate::memory::{Access, Staging, Storage, Use};
use crate::profile::{Profiler, Task};
use crate::{Stream, capture, invalid, scope};

/// What sort of work an operation is, which says who is likely to wait for just that work.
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

/// What an operation does with a buffer.
#[derive(Clone, Copy)]
enum Touch {
    Whole {
        write: bool,
    },
    /// It uses the parts that it has [claimed](Access::claim).
    Parts,
}

/// Work that may now be queued. Dropping this stamps its buffers, whatever became of the work.
pub(crate) struct Operation<'a> {
    pub(crate) stream: &'a Stream,
    /// Where to queue the work.
    pub(crate) handle: StreamHandle,
    kind: Kind,
    /// Whether it had to wait for another stream.
    waited: bool,
    /// The number of the work so far, unless some has been queued since.
    stamp: Option<Stamp>,
    locked: SmallVec<[(Locked<'a, Access>, Touch); 8]>,
}

impl Stream {
    /// Runs `queue` after the waits that `uses` need, and stamps them. `task` names it in a profile.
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

    /// Blocks until an operation on this buffer would start at once. A long transfer does this before
    /// it locks the buffer, so that other threads do not have to wait for a busy stream with it.
    pub(crate) fn await_turn(&self, used: Use<'_>) -> Result<()> {
        self.check_live()?;
        let mut before = used.storage.access.lock().before_part(used.extent(), used.write);
        before.insert(self.timeline.tail());
        let _blocked = self.device.blocked("waiting to start a long copy");
        before.outlast()
    }

    /// Makes later work here follow `stamps`, and says whether that took a wait. For a profile, `cause`
    /// says what needs a stamp.
    #[inline]
    pub(crate) fn queue_waits(&self, stamps: &Stamps, cause: Cause<'_>) -> Result<bool> {
        self.timeline.follow_noting(stamps, &|needed, awaited| {
            if let Some(profiler) = self.device.profiler() {
                profiler.note_wait(self, needed, awaited, cause(needed));
            }
        })
    }

    /// As `queue_waits`, but the work of a lost card, which will never run, is passed over unless
    /// `check_data` then fails.
    #[inline]
    pub(crate) fn follow(
        &self,
        stamps: &Stamps,
        cause: Cause<'_>,
        check_data: impl Fn() -> Result<()>,
    ) -> Result<bool> {
        self.queue_waits(stamps, cause)
            .or_else(|error| self.follow_survivors(stamps, cause, error, &check_data))
    }

    #[cold]
    fn follow_survivors(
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
            .or_else(|error| self.follow_survivors(&stamps, cause, error, check_data))
    }
}

/// The runs of uses that name one buffer.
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
            // The lock of a buffer that is named twice is found taken. Nothing may change before that is
            // known, so a record that is divided into parts is left to the general way too.
            let lock = self.counts_as_whole(used).then(|| used.storage.access.try_lock());
            let Some(mut access) = lock.flatten().filter(|access| !access.is_divided()) else {
                self.locked.clear();
                return self.lock_in_order(uses, |storage| storage.access.lock());
            };
            self.note_needs(access.before(used.write), &mut needed);
            self.locked.push((access, Touch::Whole { write: used.write }));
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

    /// With one stream nothing could overlap, so a buffer's record is not divided into parts.
    #[inline(always)]
    fn counts_as_whole(&self, used: &Use<'_>) -> bool {
        used.is_whole || !self.stream.device.work().has_several_streams()
    }

    /// Adds to `needed` those of `before` that may take a wait. A set of two timelines allocates, so
    /// the others are left out.
    #[inline(always)]
    fn note_needs(&self, before: &Stamps, needed: &mut Stamps) {
        let own = self.stream.timeline.id();
        if !before.is_within(own) {
            let others = before.iter().filter(|s| s.timeline() != own && !s.is_complete());
            others.for_each(|stamp| needed.insert(stamp));
        }
    }

    /// The general way to prepare: it waits for locks, and allows parts of buffers and repeated ones.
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
                self.locked.push((access, Touch::Whole { write }));
            } else {
                let before = access.claim(same.iter().map(|used| (used.extent(), used.write)));
                self.note_needs(&before, &mut needed);
                self.locked.push((access, Touch::Parts));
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
            let needs = |(same, (access, _)): (&[Use<'a>], &(Locked<'_, Access>, Touch))| {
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
        let Some(profiler) = self.profiler() else { return self.queue_unseen(queue) };
        let started = profiler.start(self.stream, task());
        let outcome = self.queue_unseen(queue);
        profiler.finish(self.stream, started, outcome.is_ok());
        outcome
    }

    /// Queues work that no profile shows.
    #[inline]
    pub(crate) fn queue_unseen(
        &mut self,
        queue: impl FnOnce(&dyn Executor, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.stamp = None;
        self.stream.device.hub().call(|executor| queue(executor, self.handle))
    }

    /// Queues a copy to or from staging, behind the staging's last one, and gives its number.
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
        // SAFETY: the caller's promise, and the staging goes back to its pool only behind the copy.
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
        for (access, touch) in &mut self.locked {
            match *touch {
                Touch::Whole { write } => access.stamp(write, stamp),
                Touch::Parts => access.stamp_claimed(stamp),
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
        // A mark that is recorded only when it is needed lands behind all the work queued since.
        let timeline = &self.stream.timeline;
        if (self.waited || self.kind != Kind::Compute)
            && self.stream.device.work().has_several_streams()
        {
            // It is an optimisation: the work is queued, and a fault reaches the next call anyway.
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

    /// Fails unless the memory is this stream's card's own.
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
