//! The memory behind a buffer, and the record of the work that has used it.
//!
//! All of a buffer's safety state is here, so forgetting a view or a guard loses nothing.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use strex_bfc::Block;
use strex_bfc::halves::PrivateRange;
use strex_event::{FairLock, Stamps, release};
use strex_platform::{Result, process};

use super::Access;
use super::ranges::EVERYWHERE;
use super::reuse::DeviceRef;
use crate::{ByteSize, Device, Stream, scope};

/// Where memory goes when its last buffer is dropped.
#[derive(Debug)]
#[repr(u64)] // With a shorter tag it is copied at odd offsets, which stalls the processor.
pub(crate) enum Backing {
    /// Nowhere: there is none.
    None,
    /// To the device's allocator. `home` is the id of the timeline that it was allocated for. The
    /// backend's sanitizer knows of it if it `is_watched`.
    Pool { block: Block, home: u16, is_watched: bool },
    /// To the device's allocator, with the addresses that were reserved for it alone.
    Pages { range: Box<Mutex<PrivateRange>>, is_watched: bool },
    /// Where its own backing says.
    Growable(Box<Growable>),
    /// To the capture that placed it in its blocks.
    Lent(Box<Lent>),
    /// To the pinned pool.
    Pinned(Block),
    /// To the storage that it was split from, which no operation names any more.
    Part(Arc<Storage>),
    /// To foreign code, whose later work is on this stream.
    Foreign(Box<Stream>),
}

/// The memory of a buffer whose length can change.
#[derive(Debug)]
pub(crate) struct Growable {
    /// The most bytes that it may be asked to have.
    pub(crate) capacity: usize,
    /// The addresses that it can come to have, which the device's limit may cut short of that.
    pub(crate) reach: Range<u64>,
    /// The end of what graphs have captured of it. Its memory stays up to there while any graph does.
    pub(crate) captured_end: AtomicU64,
    pub(crate) backing: Backing,
}

/// The memory of a buffer that was allocated in a capture.
#[derive(Debug)]
pub(crate) struct Lent {
    /// Dropping this tells the capture that it can use the memory again.
    pub(crate) loan: Box<dyn Any + Send + Sync>,
    /// The graph's blocks that it lies in.
    pub(crate) blocks: Vec<Arc<Storage>>,
}

#[derive(Debug)]
pub(crate) struct Storage {
    /// Storages are locked in the order of this number. Unlike their addresses, it is the same on every run.
    pub(crate) serial: u64,
    pub(crate) device: DeviceRef,
    pub(crate) access: FairLock<Access>,
    pub(crate) is_pinned: bool,
    pub(crate) backing: Backing,
    /// The label that it was allocated under, if its device is profiled.
    pub(super) label: Option<Arc<str>>,
}

impl Storage {
    pub(crate) fn new(device: &Device, backing: Backing, access: Access) -> Arc<Self> {
        let label = device.profiler().and_then(|_| scope::label());
        Self::build(device.clone().into(), backing, access, label)
    }

    pub(super) fn build(
        device: DeviceRef,
        backing: Backing,
        access: Access,
        label: Option<Arc<str>>,
    ) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Relaxed);
        let is_pinned = matches!(backing, Backing::Pinned(_));
        let access = FairLock::new(access);
        Arc::new(Self { serial, device, access, is_pinned, backing, label })
    }

    /// A storage with no memory. By itself it only orders work.
    pub(crate) fn empty(device: &Device) -> Arc<Self> {
        Self::new(device, Backing::None, Access::default())
    }

    /// Fails if the contents went with a lost card: it held them, or was to write them.
    pub(crate) fn check_intact(&self, access: &Access) -> Result<()> {
        if self.is_pinned {
            access
                .before_part(EVERYWHERE, false)
                .iter()
                .try_for_each(|stamp| stamp.poll().map(drop))
        } else {
            self.device.hub().check()
        }
    }

    #[inline]
    pub(crate) fn growable(&self) -> Option<&Growable> {
        if let Backing::Growable(growable) = &self.backing { Some(growable) } else { None }
    }

    /// Whether a graph, or a capture, holds it besides its buffer.
    #[inline]
    pub(crate) fn is_in_graph(self: &Arc<Self>) -> bool {
        let is_held = Arc::strong_count(self) > 1;
        // If the last graph has just gone, what its thread did to the storage must be seen.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        is_held
    }

    /// The storage that owns the memory, so that parts of parts do not nest.
    pub(crate) fn whole(self: &Arc<Self>) -> &Arc<Self> {
        if let Backing::Part(whole) = &self.backing { whole } else { self }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // In a forked child, a thread that no longer exists may hold any of the locks below.
        if process::check().is_err() || self.free_if_reusable() {
            return;
        }
        let stamps = self.access.get_mut().take();
        std::mem::replace(&mut self.backing, Backing::None).release(&self.device, stamps);
    }
}

impl Backing {
    /// Gives the memory back, for any use that follows `stamps`.
    fn release(self, device: &Device, stamps: Stamps) {
        match self {
            Self::None => {}
            Self::Pool { block, home, is_watched } => {
                if is_watched {
                    device.unwatch(device.pool().real_address(block.address()));
                }
                device.pool().free(block, Some(home), stamps);
            }
            Self::Pages { range, is_watched } => {
                let range = range.into_inner();
                if is_watched {
                    device.unwatch(range.address());
                }
                device.pool().return_private(range, stamps);
            }
            Self::Growable(growable) => growable.backing.release(device, stamps),
            Self::Lent(lent) => {
                lent.blocks.iter().for_each(|block| block.access.lock().join(&stamps));
                drop(lent.loan);
            }
            Self::Pinned(block) => device.pinned_pool().free(block, stamps),
            Self::Part(whole) => whole.access.lock().join(&stamps),
            Self::Foreign(stream) => {
                release("handing back adopted memory", || {
                    let cause = |_| "adopted memory that was dropped".into();
                    stream.queue_waits(&stamps, &cause).map(drop).or_else(|_| stamps.outlast())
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
    /// The addresses that it was given.
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Whether that is the whole buffer, and so includes whatever the buffer grows by.
    pub(crate) is_whole: bool,
    pub(crate) write: bool,
}

impl<'a> Use<'a> {
    /// A use of a storage that has no memory, and only orders work.
    pub(crate) fn token(storage: &'a Arc<Storage>, write: bool) -> Self {
        Self { storage, start: 0, end: 0, is_whole: true, write }
    }

    /// A write of a storage that has just those addresses.
    pub(crate) fn all_of(storage: &'a Arc<Storage>, Range { start, end }: Range<u64>) -> Self {
        Self { storage, start, end, is_whole: true, write: true }
    }

    /// Names the buffer in a profile: by its label if it has one, and otherwise by its address.
    pub(crate) fn describe(&self) -> String {
        let size = ByteSize(self.end - self.start);
        match &self.storage.whole().label {
            _ if self.end == 0 => "an earlier replay or a module's variables".into(),
            Some(label) => format!("{label:.200} ({size})"),
            None => format!("the buffer at {:#x} ({size})", self.start),
        }
    }

    /// The addresses, among those of its storage, whose other uses it is ordered against.
    pub(crate) fn extent(&self) -> Range<u64> {
        if self.is_whole { EVERYWHERE } else { self.start..self.end }
    }
}

/// An operation's buffers. Most have too few to need the heap.
pub(crate) type UseList<'a> = SmallVec<[Use<'a>; 8]>;
