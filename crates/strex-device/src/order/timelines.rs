//! A device's timelines, and the dropped streams, modules and graphs that wait for their work to
//! end.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use strex_event::{Stamps, Timeline, release};
use strex_platform::Result;

/// How many waiting items one call of `sweep_if_due` may visit, on average.
const VISITS_PER_CALL: usize = 16;

/// A module or a graph that has lost its last handle, with the work that may still use it. Dropping
/// this releases it.
type Retired = (Stamps, Arc<dyn Any + Send + Sync>);

/// Tracks all the work that is queued on a device, and releases dropped objects when theirs ends.
pub(crate) struct Timelines {
    pub(crate) main: Arc<Timeline>,
    /// The length of `lists.others`, so that every operation can read it without the lock.
    others: AtomicUsize,
    /// Whether any kernel has been loaded that could own a handle to the device.
    pub(super) has_owning_kernels: AtomicBool,
    /// Whether such a kernel may be among the retired. A thread then watches for the device to go
    /// idle; see [`retired`](super::retired).
    is_watched: AtomicBool,
    /// Held while such kernels are being dropped, so that another thread can wait for that.
    pub(super) releasing: Mutex<()>,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    /// The streams other than the main one, by their index.
    others: BTreeMap<u64, Arc<Timeline>>,
    /// Streams that have lost their last handle, but may still have work or callbacks.
    ended: Vec<Arc<Timeline>>,
    retired: Vec<Retired>,
    streams_made: u64,
    /// The calls of `sweep_if_due` since the last sweep.
    calls_since_sweep: usize,
}

impl Lists {
    fn retired_work(&self) -> Stamps {
        self.retired.iter().flat_map(|(stamps, _)| stamps.iter()).collect()
    }
}

fn is_finished(timeline: &Timeline) -> bool {
    timeline.last().is_complete() && !timeline.has_callbacks()
}

impl Timelines {
    pub(crate) fn new(main: Arc<Timeline>) -> Self {
        let (has_owning_kernels, is_watched, releasing, lists) = Default::default();
        Self { main, others: AtomicUsize::new(0), has_owning_kernels, is_watched, releasing, lists }
    }

    #[inline]
    pub(crate) fn has_several_streams(&self) -> bool {
        self.others.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// Lists a new stream, and gives its index.
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) -> u64 {
        self.sweep_if_due();
        let mut lists = self.lists.lock();
        lists.streams_made += 1;
        let index = lists.streams_made;
        lists.others.insert(index, timeline.clone());
        self.others.store(lists.others.len(), Relaxed);
        index
    }

    /// Retires a stream whose last handle is gone.
    pub(crate) fn remove(&self, index: u64) {
        let mut lists = self.lists.lock();
        let timeline = lists.others.remove(&index).expect("a stream has one owner");
        self.others.store(lists.others.len(), Relaxed);
        if !is_finished(&timeline) {
            lists.ended.push(timeline.clone());
        }
        drop(lists);
        // No more work can be numbered on the stream, so if it was adopted, its owner may now
        // destroy it.
        release("letting go of an adopted stream", || timeline.let_go());
    }

    /// Drops `value` once `stamps` are complete: now, or at a later sweep. Says whether the caller
    /// must start the [watching thread](super::retired).
    pub(crate) fn retire(&self, mut stamps: Stamps, value: Arc<dyn Any + Send + Sync>) -> bool {
        stamps.prune();
        if stamps.is_empty() {
            return false;
        }
        let mut lists = self.lists.lock();
        lists.retired.push((stamps, value));
        self.has_owning_kernels.load(Relaxed) && !self.is_watched.swap(true, Relaxed)
    }

    /// The work that retired values wait for, or `None` if there are no such values.
    pub(crate) fn retired_work(&self) -> Option<Stamps> {
        let lists = self.lists.lock();
        (!lists.retired.is_empty()).then(|| lists.retired_work())
    }

    /// As `retired_work`, for the watching thread, which ends if it gets `None`.
    pub(crate) fn watched_work(&self) -> Option<Stamps> {
        let lists = self.lists.lock();
        self.is_watched.store(!lists.retired.is_empty(), Relaxed);
        self.is_watched().then(|| lists.retired_work())
    }

    /// Calls `sweep` if it is due. The more items are waiting, the more calls are skipped, so a
    /// call takes constant time on average.
    pub(crate) fn sweep_if_due(&self) {
        let mut lists = self.lists.lock();
        lists.calls_since_sweep += 1;
        if lists.retired.len() + lists.ended.len() <= lists.calls_since_sweep * VISITS_PER_CALL {
            drop(lists);
            self.sweep();
        }
    }

    /// Polls the work of retired values and ended streams, and releases those whose work is
    /// complete. This does not wait for the device.
    pub(crate) fn sweep(&self) {
        let lists = self.lists.lock();
        let mut awaited = lists.retired_work();
        lists.ended.iter().for_each(|timeline| awaited.insert(timeline.last()));
        drop(lists);
        awaited.poll();
        self.release_finished(&Stamps::new());
    }

    /// Releases the ended streams that have finished, and the retired values whose work is over.
    /// That includes work which `over` covers: the caller has waited for it, but a lost device's
    /// stamps do not count as complete.
    pub(crate) fn release_finished(&self, over: &Stamps) {
        let done =
            |(stamps, _): &mut Retired| stamps.iter().all(|s| s.is_complete() || over.covers(s));
        let mut lists = self.lists.lock();
        lists.calls_since_sweep = 0;
        let retired = Vec::from_iter(lists.retired.extract_if(.., done));
        let ended = Vec::from_iter(lists.ended.extract_if(.., |timeline| is_finished(timeline)));
        drop((lists, retired, ended));
    }

    /// The stamps of everything that is queued on the device and not known to be complete.
    pub(crate) fn all(&self) -> Stamps {
        let lists = self.lists.lock();
        let timelines = lists.others.values().chain([&self.main]).chain(&lists.ended);
        timelines.map(|timeline| timeline.last()).filter(|stamp| !stamp.is_complete()).collect()
    }

    /// Whether all timelines other than `own` are known to be idle. An adopted stream never is,
    /// because foreign code may have queued work on it.
    pub(crate) fn is_quiet_beside(&self, own: Option<u16>) -> bool {
        let is_foreign = |other: &Arc<Timeline>| other.is_adopted() && Some(other.id()) != own;
        self.all().iter().all(|stamp| Some(stamp.timeline()) == own)
            && !self.lists.lock().others.values().any(is_foreign)
    }

    /// Blocks until all the work is complete, and its callbacks have run.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let lists = self.lists.lock();
        let live =
            lists.others.values().chain([&self.main]).map(|live| (live.clone(), live.tail()));
        // An adopted stream that has ended may be gone, so it gets no new number.
        let ended = lists.ended.iter().map(|ended| (ended.clone(), ended.last()));
        let tails = Vec::from_iter(live.chain(ended));
        drop(lists);
        tails.iter().try_for_each(|(timeline, tail)| timeline.synchronize(*tail))?;
        self.sweep();
        Ok(())
    }
}

impl Drop for Timelines {
    fn drop(&mut self) {
        if !release("waiting for a device's work", || self.all().outlast()) {
            // The work may still be running, so leak the timelines. Dropping one would make its
            // stamps count as complete, and let its memory be reused.
            std::mem::forget((self.main.clone(), std::mem::take(self.lists.get_mut())));
        }
    }
}
