//! A device's timelines, and the things that wait for their work before they can be released.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use strex_event::{Stamp, Stamps, Timeline, release};
use strex_platform::Result;

/// A stream, a module or a graph that has lost its last handle. Dropping this releases it.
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
    retired: Vec<Retired>,
    streams_made: u32,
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
        // The owner of an adopted stream may now destroy it, so this is the last chance to record.
        if timeline.is_adopted() {
            release("letting go of an adopted stream", || timeline.mark().map(drop));
        }
        lists.others.retain(|other| !Arc::ptr_eq(other, timeline));
        self.others.store(lists.others.len(), Relaxed);
        if !timeline.last().is_complete() {
            lists.retired.push((timeline.last().into(), timeline.clone()));
        }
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
        let awaited: Stamps =
            self.lists.lock().retired.iter().flat_map(|(stamps, _)| stamps.iter()).collect();
        // What cannot be polled now waits for the next time.
        awaited.iter().for_each(|stamp| drop(stamp.poll()));
        let done = |(stamps, _): &mut Retired| stamps.iter().all(Stamp::is_complete);
        let released: Vec<_> = self.lists.lock().retired.extract_if(.., done).collect();
        drop(released);
    }

    /// The stamps of everything that is queued on the device and not known to be complete.
    pub(crate) fn all(&self) -> Stamps {
        let lists = self.lists.lock();
        let live = lists.others.iter().chain([&self.main]).map(|timeline| timeline.last());
        let retired = lists.retired.iter().flat_map(|(stamps, _)| stamps.iter());
        live.chain(retired).filter(|stamp| !stamp.is_complete()).collect()
    }

    /// Blocks until all of that is complete, with the callbacks of the streams that have a handle.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let lists = self.lists.lock();
        let tails: Vec<_> = lists
            .others
            .iter()
            .chain([&self.main])
            .map(|timeline| (timeline.clone(), timeline.tail()))
            .collect();
        drop(lists);
        self.all().iter().try_for_each(Stamp::wait)?;
        tails.iter().try_for_each(|(timeline, tail)| timeline.synchronize(*tail))?;
        self.reap();
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if !release("waiting for a device's work", || self.all().outlast()) {
            std::mem::forget(std::mem::take(&mut self.lists.get_mut().retired));
        }
    }
}
