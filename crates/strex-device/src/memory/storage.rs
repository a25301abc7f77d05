//! The memory behind a buffer, and the record of the work that has used it.
//!
//! All of a buffer's safety state is here, so forgetting a view or a guard loses nothing.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use strex_bfc::Block;
use strex_event::{Stamp, Stamps, release};
use strex_platform::{Result, process};

use crate::{Device, Stream};

/// The operations that a new use of some memory has to follow.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    /// The last write, or the uses that came with the memory.
    writes: Stamps,
    /// Each stream's last read since. Every one of them follows all of `writes`.
    reads: Stamps,
}

impl Access {
    /// What a read, or a write, has to follow.
    #[inline]
    pub(crate) fn before(&self, write: bool) -> &Stamps {
        if write && !self.reads.is_empty() { &self.reads } else { &self.writes }
    }

    /// Notes an operation that followed `before(write)`.
    #[inline]
    pub(crate) fn stamp(&mut self, write: bool, stamp: Stamp) {
        if write {
            *self = Stamps::from(stamp).into();
        } else {
            self.reads.insert(stamp);
        }
    }

    /// Notes operations that followed nothing in particular. Every later use follows them.
    pub(crate) fn join(&mut self, stamps: &Stamps) {
        let mut all = self.take();
        all.join(stamps);
        self.writes = all;
    }

    /// What the memory's next owner has to follow.
    #[inline]
    fn take(&mut self) -> Stamps {
        let Self { writes, reads } = std::mem::take(self);
        if reads.is_empty() { writes } else { reads }
    }
}

impl From<Stamps> for Access {
    #[inline]
    fn from(writes: Stamps) -> Self {
        Self { writes, reads: Stamps::new() }
    }
}

/// Where memory goes when its last buffer is dropped.
#[derive(Debug)]
pub(crate) enum Backing {
    /// Nowhere: there is none.
    None,
    /// To the device's allocator. `home` is the id of the timeline that it was allocated for, and
    /// `watched` the address by which the backend's sanitizer knows it.
    Pool { block: Block, home: u16, watched: Option<NonZero<u64>> },
    /// To the pinned pool.
    Pinned(Block),
    /// To the storage that it was split from, which no operation names any more.
    Part(Arc<Storage>),
    /// To foreign code, whose later work is on this stream.
    Foreign(Box<Stream>),
}

#[derive(Debug)]
pub(crate) struct Storage {
    /// Its place in the order of locking. Unlike an address, it is the same on every run.
    pub(crate) serial: u64,
    pub(crate) device: Device,
    pub(crate) access: Mutex<Access>,
    pub(crate) is_pinned: bool,
    backing: Backing,
}

impl Storage {
    #[inline]
    pub(crate) fn new(device: &Device, backing: Backing, access: Access) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Relaxed);
        let is_pinned = matches!(backing, Backing::Pinned(_));
        Arc::new(Self {
            serial,
            device: device.clone(),
            access: Mutex::new(access),
            is_pinned,
            backing,
        })
    }

    /// Fails if the contents went with a lost card: it held them, or was to write them.
    pub(crate) fn check_intact(&self, access: &Access) -> Result<()> {
        if self.is_pinned {
            access.writes.iter().try_for_each(|stamp| stamp.poll().map(drop))
        } else {
            self.device.hub().check()
        }
    }

    pub(crate) fn is_watched(&self) -> bool {
        matches!(self.backing, Backing::Pool { watched: Some(_), .. })
    }

    /// The storage that owns the memory, so that parts of parts do not nest.
    pub(crate) fn whole(self: &Arc<Self>) -> &Arc<Self> {
        if let Backing::Part(whole) = &self.backing { whole } else { self }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // In a forked child, a thread that no longer exists may hold any of the locks below.
        if process::check().is_err() {
            return;
        }
        let stamps = self.access.get_mut().take();
        match std::mem::replace(&mut self.backing, Backing::None) {
            Backing::None => {}
            Backing::Pool { block, home, watched } => {
                if let Some(address) = watched {
                    self.device.unwatch(address.get());
                }
                self.device.pool().free(block, Some(home), stamps);
            }
            Backing::Pinned(block) => self.device.pinned_pool().free(block, stamps),
            Backing::Part(whole) => whole.access.lock().join(&stamps),
            Backing::Foreign(stream) => {
                release("handing back adopted memory", || {
                    stream.timeline.follow(&stamps).map(drop).or_else(|_| stamps.outlast())
                });
                // The waits count as work, so that waiting for the stream covers them.
                stream.timeline.advance();
            }
        }
    }
}

/// One buffer's part in an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use<'a> {
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) write: bool,
}

/// An operation's buffers. Most have too few to need the heap.
pub(crate) type UseList<'a> = SmallVec<[Use<'a>; 8]>;
