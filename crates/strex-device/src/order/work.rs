//! A device's timelines, and the things that wait for their work before they can be released.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use strex_event::{Stamp, Stamps, Timeline, release};
use strex_platform::Result;

/// A module or a graph that has lost its last handle. Dropping this releases it.
type Retired = (Stamps, Arc<dyn Any + Send + Sync>);

pub(crate) struct Work {
    pub(crate) main: Arc<Timeline>,
    /// The length of `lists.others`, for the path of every operation.
    others: AtomicUsize,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    others: Vec<Arc<Timeline>>,
    /// Streams that have lost their last handle, but may still have work or callbacks.
    ended: Vec<Arc<Timeline>>,
    retired: Vec<Retired>,
    streams_made: u32,
}

fn is_finished(timeline: &Timeline) -> bool {
    timeline.last().is_complete() && !timeline.has_callbacks()
}

impl Work {
    pub(crate) fn new(main: Arc<Timeline>) -> Self {
        Self { main, others: AtomicUsize::new(0), lists: Mutex::default() }
    }

    #[inline]
    pub(crate) fn has_several_streams(&self) -> bool {
        self.others.load(Relaxed) > 0
    }

    /// Lists a new stream, and gives its index.
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) -> u32 {
        self.reap();
        let mut lists = self.lists.lock();
        lists.others.push(timeline.clone());
        self.others.store(lists.others.len(), Relaxed);
        lists.streams_made = lists.streams_made.saturating_add(1);
        lists.streams_made
    }

    /// Retires a stream whose last handle is gone.
    pub(crate) fn remove(&self, timeline: &Arc<Timeline>) {
        let mut lists = self.lists.lock();
        lists.others.retain(|other| !Arc::ptr_eq(other, timeline));
        self.others.store(lists.others.len(), Relaxed);
        if !is_finished(timeline) {
            lists.ended.push(timeline.clone());
        }
        drop(lists);
        // Now that it gets no new number, the owner of an adopted stream may destroy it.
        release("letting go of an adopted stream", || timeline.let_go());
    }

    /// Drops `value` once `stamps` are complete: now, or at a later `reap`.
    pub(crate) fn retire(&self, mut stamps: Stamps, value: Arc<dyn Any + Send + Sync>) {
        stamps.prune();
        if !stamps.is_empty() {
            self.lists.lock().retired.push((stamps, value));
        }
    }

    /// Releases what was retired and is no longer in use.
    pub(crate) fn reap(&self) {
        let lists = self.lists.lock();
        let ended = lists.ended.iter().map(|timeline| timeline.last());
        let retired: Stamps = lists.retired.iter().flat_map(|(stamps, _)| stamps.iter()).collect();
        let awaited = Vec::from_iter(ended.chain(retired.iter()));
        drop(lists);
        // What cannot be polled now waits for the next time.
        awaited.iter().for_each(|stamp| drop(stamp.poll()));
        let done = |(stamps, _): &mut Retired| stamps.iter().all(Stamp::is_complete);
        let mut lists = self.lists.lock();
        let retired = Vec::from_iter(lists.retired.extract_if(.., done));
        let ended = Vec::from_iter(lists.ended.extract_if(.., |timeline| is_finished(timeline)));
        drop((lists, retired, ended));
    }

    /// The stamps of everything that is queued on the device and not known to be complete.
    pub(crate) fn all(&self) -> Stamps {
        let lists = self.lists.lock();
        let timelines = lists.others.iter().chain([&self.main]).chain(&lists.ended);
        timelines.map(|timeline| timeline.last()).filter(|stamp| !stamp.is_complete()).collect()
    }

    /// Blocks until all of that is complete, and its callbacks have run.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let lists = self.lists.lock();
        let live = lists.others.iter().chain([&self.main]).map(|live| (live.clone(), live.tail()));
        // An adopted stream that has ended may be gone, so it gets no new number.
        let ended = lists.ended.iter().map(|ended| (ended.clone(), ended.last()));
        let tails = Vec::from_iter(live.chain(ended));
        drop(lists);
        tails.iter().try_for_each(|(timeline, tail)| timeline.synchronize(*tail))?;
        self.reap();
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if !release("waiting for a device's work", || self.all().outlast()) {
            // A dropped timeline's stamps count as complete, which would release its memory.
            std::mem::forget((self.main.clone(), std::mem::take(self.lists.get_mut())));
        }
    }
}
