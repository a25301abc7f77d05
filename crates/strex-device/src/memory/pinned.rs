//! The pool of pinned host memory, one for each platform and NUMA node, and how it is shared out.
//!
//! Users keep their pinned buffers for as long as they like. *Staging* is what a transfer borrows for
//! one piece, and it always comes back soon. So a request that fits beside the users' buffers never
//! fails for staging's sake: it waits until no staging is out.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use strex_bfc::{Block, GRANULE, MemoryKind, Options};
use strex_event::Stamps;
use strex_platform::{ErrorKind, Result};

use super::PerPlatform;
use super::ladder::{Client, SHORT_BACKLOG};
use super::pinned_source::PinnedSource;
use super::pool::{Grant, Pool, Terms};
use crate::setup::Config;
use crate::{Device, Stream};

/// Larger transfers are staged in pieces of this size, which overlaps staging with copying.
pub(crate) const PIECE: usize = 4 << 20;

const HINT: &str =
    "The `pinned_limit` setting, or TF_GPU_HOST_MEM_LIMIT_IN_MB, bounds pinned memory.";

pub(crate) struct PinnedPool {
    pub(crate) pool: Pool<PinnedSource>,
    /// The size of the users' buffers.
    kept: AtomicU64,
    /// Shared by all staging. It is locked exclusively only when the pool has run out.
    staging: RwLock<()>,
}

impl PinnedPool {
    /// The pool of the device's node. Its first device sets its limit.
    pub(crate) fn of(config: &Config) -> Arc<Self> {
        static POOLS: PerPlatform<Option<u32>, PinnedPool> = PerPlatform::new();
        POOLS.get(&config.platform, config.numa_node, || {
            let limit = config.pinned_limit;
            let options = Options::new()
                .memory(MemoryKind::Regions)
                .limit(limit)
                .min_region(2 * PIECE as u64);
            let terms = Terms {
                name: "pinned host memory".into(),
                limit,
                limit_hint: HINT.into(),
                free_wait: Duration::ZERO,
                shares_idle_memory: false,
            };
            let pool = Pool::new(PinnedSource::new(&config.executor), options, terms);
            Self { pool, kept: AtomicU64::new(0), staging: RwLock::new(()) }
        })
    }

    /// An idle block of at least one byte, for a user's buffer, and its address.
    pub(crate) fn allocate(&self, device: &Device, bytes: u64) -> Result<(Block, u64)> {
        let client = Client::Host(device);
        let (block, address, _) = match self.pool.allocate(client, bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.could_fit(bytes) => {
                self.allocate_alone(client, bytes)?.0
            }
            outcome => outcome?,
        };
        self.kept.fetch_add(block.size(), Relaxed);
        Ok((block, address))
    }

    /// Takes a user's buffer back, with the work that still uses it. This calls no driver.
    pub(crate) fn free(&self, block: Block, stamps: Stamps) {
        self.kept.fetch_sub(block.size(), Relaxed);
        self.pool.free(block, None, stamps);
    }

    /// Borrows up to `most` bytes, which is not zero, for a transfer on a stream. It gives less only
    /// if pinned memory is short, and then at least a granule.
    ///
    /// A thread holds one at a time, and takes no buffer's lock while it does.
    pub(crate) fn stage(&self, stream: &Stream, most: usize) -> Result<Staging<'_>> {
        let (client, shared) = (Client::Staging(stream), self.staging.read());
        let mut bytes = self.share(client)?.min(most as u64);
        let ((block, address, _), shared) = loop {
            match self.pool.allocate(client, bytes) {
                Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
                Err(_) if bytes > GRANULE => bytes = (bytes / 2).max(GRANULE),
                Err(error) if !self.could_fit(bytes) => return Err(error),
                Err(_) => {
                    drop(shared);
                    let (grant, alone) = self.allocate_alone(client, bytes)?;
                    break (grant, RwLockWriteGuard::downgrade(alone));
                }
                Ok(grant) => break (grant, shared),
            }
        };
        let (len, stamps) = (bytes as usize, Stamps::new());
        Ok(Staging { pool: &self.pool, block, address, len, stamps, _shared: shared })
    }

    /// The most that one piece may take, so that other streams' transfers always find room.
    ///
    /// That is a quarter of what is spare. If the stream's own pieces hold more than is spare, this
    /// first waits for them.
    fn share(&self, client: Client<'_>) -> Result<u64> {
        loop {
            let (own, books) = (client.own_work(), self.pool.books.lock());
            let (spare, is_own) = (books.heap.spare_bytes(), |stamps: &Stamps| own.covers(stamps));
            let is_short = spare < 2 * SHORT_BACKLOG && books.heap.backlog(is_own) > spare;
            let Some(oldest) = is_short.then(|| books.heap.oldest(is_own).cloned()).flatten()
            else {
                return Ok((spare / 4 / GRANULE).max(1) * GRANULE);
            };
            drop(books);
            self.pool.wait_for(&oldest)?;
        }
    }

    fn could_fit(&self, bytes: u64) -> bool {
        self.kept.load(Relaxed).saturating_add(bytes) <= self.pool.terms.limit
    }

    /// Waits until no staging is out, and allocates before any more goes out.
    fn allocate_alone(
        &self,
        client: Client<'_>,
        bytes: u64,
    ) -> Result<(Grant, RwLockWriteGuard<'_, ()>)> {
        let alone = self.staging.write();
        Ok((self.pool.allocate(client, bytes)?, alone))
    }
}

/// Pinned memory that a transfer has borrowed. Dropping it gives it back, behind its `stamps`.
pub(crate) struct Staging<'a> {
    pool: &'a Pool<PinnedSource>,
    block: Block,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// The last copy to or from it.
    pub(crate) stamps: Stamps,
    _shared: RwLockReadGuard<'a, ()>,
}

impl Staging<'_> {
    pub(crate) fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.pool.free(self.block, None, std::mem::take(&mut self.stamps));
    }
}
