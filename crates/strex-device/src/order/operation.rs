//! The one path by which work reaches a stream: lock its buffers, follow their stamps, queue, stamp.
//!
//! Buffers are locked in the order of their serials, and stay locked until they are stamped. A
//! timeline's lock is taken only inside that, and one at a time.

use parking_lot::MutexGuard;
use smallvec::SmallVec;
use strex_event::Stamps;
use strex_platform::{Executor, Result, StreamHandle};

use crate::memory::{Access, Use};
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

/// Work that may now be queued. Dropping this numbers it, whatever became of it.
pub(crate) struct Operation<'a> {
    stream: &'a Stream,
    /// Where to queue the work.
    pub(crate) handle: StreamHandle,
    kind: Kind,
    /// Whether it had to wait for another stream.
    waited: bool,
    locked: SmallVec<[(MutexGuard<'a, Access>, bool); 8]>,
}

impl Stream {
    /// Runs `queue` after the waits that `uses` need, and stamps them.
    #[inline]
    pub(crate) fn submit<'a>(
        &'a self,
        uses: &mut [Use<'a>],
        kind: Kind,
        queue: impl FnOnce(&dyn Executor, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let mut operation = Operation::new(self);
        operation.kind = kind;
        operation.prepare(uses)?;
        self.device.hub().call(|executor| queue(executor, operation.handle))
    }
}

impl<'a> Operation<'a> {
    #[inline]
    pub(crate) fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            handle: stream.timeline.handle(),
            kind: Kind::Compute,
            waited: false,
            locked: SmallVec::new(),
        }
    }

    /// Locks the buffers, and queues the waits that they need. In a capture it only lists them.
    pub(crate) fn prepare(&mut self, uses: &mut [Use<'a>]) -> Result<()> {
        let stream = self.stream;
        stream.device.hub().check()?;
        scope::forbid_raw()?;
        if let Some(handle) =
            capture::with_current(|capture| capture.admit(&stream.timeline, uses).transpose())
        {
            self.handle = handle?;
            return Ok(());
        }
        uses.sort_unstable_by_key(|used| used.storage.serial);
        let (mut needed, own) = (Stamps::new(), stream.timeline.id());
        for same in uses.chunk_by(|a, b| a.storage.serial == b.storage.serial) {
            let write = same.iter().any(|used| used.write);
            let access = same[0].storage.access.lock();
            let before = access.before(write);
            if !before.is_within(own) {
                // Only what may need a wait is kept, since a set of two timelines allocates.
                let others = before.iter().filter(|s| s.timeline() != own && !s.is_complete());
                others.for_each(|stamp| needed.insert(stamp));
            }
            self.locked.push((access, write));
        }
        // A stamp would claim that these waits were queued.
        self.waited = stream.timeline.follow(&needed).inspect_err(|_| self.locked.clear())?;
        Ok(())
    }

    /// Whether the work is being recorded instead of run.
    #[inline]
    pub(crate) fn is_captured(&self) -> bool {
        self.handle != self.stream.timeline.handle()
    }
}

impl Drop for Operation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_captured() {
            return;
        }
        let stamp = self.stream.timeline.advance();
        while let Some((mut access, write)) = self.locked.pop() {
            access.stamp(write, stamp);
        }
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
        let Some(Use { storage, .. }) = uses.iter().find(|used| !self.reaches(used)) else {
            return Ok(());
        };
        let place = if storage.is_pinned { "pinned host memory" } else { storage.device.name() };
        Err(invalid(format_args!(
            "a buffer is in {place}, but the stream is on {}; copy it first",
            self.device.name()
        )))
    }

    #[inline]
    pub(crate) fn reaches(&self, used: &Use<'_>) -> bool {
        !used.storage.is_pinned && used.storage.device.is_same_card(&self.device)
    }
}
