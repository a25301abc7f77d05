//! The pool of pinned host memory, one for each platform and NUMA node, and how it is shared out.
//!
//! Users keep their pinned buffers for as long as they like. *Staging* is what a transfer borrows for
//! one piece, and it always comes back soon. So a request that fits beside the users' buffers never
//! fails for staging's sake: it waits until no staging is out.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use strex_bfc::halves::Pauses;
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

/// A request that needs all staging back keeps other transfers waiting this long at a time.
const TURN: Duration = Duration::from_millis(20);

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
            // No buffer can span two regions, so a small limit is not divided.
            let region = if limit <= SHORT_BACKLOG { limit } else { 2 * PIECE as u64 };
            let options =
                Options::new().memory(MemoryKind::Regions).limit(limit).min_region(region);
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
                self.outwait_staging(client, bytes)?.0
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
                    break self.outwait_staging(client, bytes)?;
                }
                Ok(grant) => break (grant, shared),
            }
        };
        let (len, stamps) = (bytes as usize, Stamps::new());
        Ok(Staging { pool: &self.pool, block, address, len, stamps, _shared: shared })
    }

    /// Waits until a stream can stage `len` bytes without waiting for itself, and says whether it ever
    /// can. A transfer does this before it locks a buffer that it reads.
    pub(crate) fn make_room(&self, stream: &Stream, len: usize) -> Result<bool> {
        let len = len as u64;
        let room = |own: u64, spare: u64| SHORT_BACKLOG.min((own + spare) / 4);
        let (own, spare) = self.drain_while(Client::Staging(stream), |own, spare| {
            (len..own + len).contains(&room(own, spare))
        })?;
        Ok(len <= room(own, spare))
    }

    /// The most that one piece may take, so that other streams' transfers always find room.
    ///
    /// That is a quarter of what is spare. If the stream's own pieces hold more than is spare, this
    /// first waits for them.
    fn share(&self, client: Client<'_>) -> Result<u64> {
        let (_, spare) = self.drain_while(client, |own, spare| own > spare)?;
        Ok((spare / 4 / GRANULE).max(1) * GRANULE)
    }

    /// Waits for the client's oldest pieces while `is_short` holds. `is_short` gets the bytes in the
    /// client's pieces and the pool's spare bytes. The last such pair is returned.
    fn drain_while(
        &self,
        client: Client<'_>,
        is_short: impl Fn(u64, u64) -> bool,
    ) -> Result<(u64, u64)> {
        loop {
            let (reach, books) = (client.own_work(), self.pool.books.lock());
            let is_own = |stamps: &Stamps| reach.covers(stamps);
            let (own, spare) = (books.heap.backlog(is_own), books.heap.spare_bytes());
            let oldest = is_short(own, spare).then(|| books.heap.oldest(is_own).cloned());
            drop(books);
            match oldest.flatten() {
                Some(oldest) => self.pool.wait_for_oldest(&oldest)?,
                None => return Ok((own, spare)),
            }
        }
    }

    fn could_fit(&self, bytes: u64) -> bool {
        self.kept.load(Relaxed).saturating_add(bytes) <= self.pool.terms.limit
    }

    /// Allocates once enough staging is back. It fails only when none is out or in use.
    ///
    /// A busy card can keep its staging for long. So this holds other transfers up only in turns.
    fn outwait_staging(
        &self,
        client: Client<'_>,
        bytes: u64,
    ) -> Result<(Grant, RwLockReadGuard<'_, ()>)> {
        loop {
            let start = Instant::now();
            if let Some(alone) = self.staging.try_write_for(TURN) {
                let (pending, mut pauses) = (self.pool.pending(), Pauses::default());
                while start.elapsed() < 2 * TURN {
                    if pending.iter().all(|stamp| stamp.poll().unwrap_or(true)) {
                        let grant = self.pool.allocate(client, bytes)?;
                        return Ok((grant, RwLockWriteGuard::downgrade(alone)));
                    }
                    pauses.pause();
                }
                drop(alone);
                self.pool.wait_for(&pending)?;
            }
            std::thread::sleep(TURN);
            let shared = self.staging.read();
            if let Ok(grant) = self.pool.allocate(client, bytes) {
                return Ok((grant, shared));
            }
        }
    }
}

/// Pinned memory that a transfer has borrowed. After a drop, the pool reuses it once `stamps` are complete.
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
