//! The pool of pinned host memory: one for each platform and NUMA node.
//!
//! The host writes this memory directly and cannot wait on a device's queue, so a block returns to
//! the allocator only once its work is complete. The locks are taken in the order of the fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use strex_bfc::{
    Block, Error as BfcError, Guard, Lane, MemoryKind, Options, Request, SharedAllocator, Stats,
};
use strex_event::{Stamps, release};
use strex_platform::{Executor, Result};

use super::PerPlatform;
use super::quarantine::{Quarantine, poll, prune};
use super::source::PinnedSource;
use crate::invalid;
use crate::setup::Config;

/// Larger transfers are staged in pieces of this size, which overlaps staging with copying.
const CHUNK: u64 = 4 << 20;

/// With this much staging still queued, the host waits for the oldest instead of pinning more.
const MOST_QUEUED: u64 = 16 * CHUNK;

const HINT: &str =
    "The `pinned_limit` setting, or TF_GPU_HOST_MEM_LIMIT_IN_MB, bounds pinned memory.";

pub(crate) struct PinnedPool {
    allocator: SharedAllocator<PinnedSource>,
    quarantine: Mutex<Quarantine>,
    limit: u64,
}

impl PinnedPool {
    /// The pool of the device's node. Its first device sets its limit.
    pub(crate) fn of(config: &Config) -> Arc<Self> {
        static POOLS: PerPlatform<Option<u32>, PinnedPool> = PerPlatform::new();
        POOLS.get(&config.platform, config.numa_node, || {
            let source = PinnedSource {
                executor: config.executor.clone(),
                owners: BTreeMap::new(),
                refusal: None,
                leak: false,
            };
            let options = Options::new()
                .memory(MemoryKind::Regions)
                .limit(config.pinned_limit)
                .min_region(2 * CHUNK);
            Self {
                allocator: SharedAllocator::new(source, options),
                quarantine: Mutex::default(),
                limit: config.pinned_limit,
            }
        })
    }

    /// The size of a piece of a staged transfer. Several fit even under a small limit.
    pub(crate) fn chunk(&self) -> usize {
        ((self.limit / 4).clamp(256, CHUNK) & !255) as usize
    }

    /// A block of at least one byte, with no work pending. The pool grows through `executor`.
    pub(crate) fn allocate(&self, executor: &Arc<dyn Executor>, bytes: u64) -> Result<Block> {
        let request = Request::new(bytes).map_err(invalid)?;
        if let Some((block, ())) = self.allocator.lock().take(request, Lane::Idle) {
            return Ok(block);
        }
        let mut over = self.poll()?;
        loop {
            let mut core = self.sweep(&over);
            if let Some((block, ())) = core.take(request, Lane::Idle) {
                return Ok(block);
            }
            let quarantine = self.quarantine.lock();
            if quarantine.bytes() < MOST_QUEUED.max(bytes) {
                core.source_mut().executor = executor.clone();
                match core.allocate(bytes) {
                    Ok(block) => return Ok(block),
                    Err(BfcError::Source(error)) => return Err(error),
                    Err(BfcError::OutOfMemory(report))
                        if quarantine.oldest().is_none() || bytes > self.limit =>
                    {
                        return Err(super::out_of_memory("pinned host memory", report, HINT));
                    }
                    Err(_) => {}
                }
            }
            let oldest = quarantine.oldest().cloned().unwrap_or_default();
            drop((quarantine, core));
            oldest.outlast()?;
            over.join(&oldest);
        }
    }

    fn poll(&self) -> Result<Stamps> {
        let queued = self.quarantine.lock().stamps().clone();
        poll(&queued)
    }

    /// Frees the blocks whose work is complete, or covered by `over`.
    fn sweep(&self, over: &Stamps) -> Guard<'_, PinnedSource> {
        let mut core = self.allocator.lock();
        let idle = |stamps: &mut Stamps| {
            prune(stamps, over);
            stamps.is_empty()
        };
        self.quarantine
            .lock()
            .sweep(idle, |block, _| core.free(block).expect("a block is freed once"));
        core
    }

    /// Takes a block back, with the work that still uses it. This calls no driver.
    pub(crate) fn free(&self, block: Block, requested: u64, mut stamps: Stamps) {
        stamps.prune();
        if stamps.is_empty() {
            self.allocator.free(block).expect("a block is freed once");
        } else {
            self.quarantine.lock().push(block, requested, stamps);
        }
    }

    pub(crate) fn trim(&self) -> Result<u64> {
        self.sweep(&self.poll()?).trim()
    }

    pub(crate) fn stats(&self) -> Stats {
        let core = self.sweep(&Stamps::new());
        self.quarantine.lock().correct(core.stats())
    }
}

impl Drop for PinnedPool {
    fn drop(&mut self) {
        let queued = self.quarantine.get_mut().stamps();
        if !release("waiting for the work on pinned memory", || queued.outlast()) {
            self.allocator.lock().source_mut().leak = true;
        }
    }
}
