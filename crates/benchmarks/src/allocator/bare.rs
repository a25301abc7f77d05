//! Allocators of addresses alone, with no streams: `strex-bfc`, and offset-allocator behind the same lock.

use std::time::Duration;

use anyhow::{Context, Result};
use strex_bfc::halves::Lock;
use strex_bfc::{AddressSource, GRANULE, MemoryKind, Options, SharedAllocator};
use strex_trace::{Reader, Replay};

use super::{Allocator, Run, best_pass, card_bytes};
use crate::workload::Workload;

pub(super) const PAGES: Bfc = Bfc { name: "strex-bfc alone, pages", memory: MemoryKind::Pages };
pub(super) const REGIONS: Bfc =
    Bfc { name: "strex-bfc alone, regions", memory: MemoryKind::Regions };

pub(super) struct Bfc {
    pub(super) name: &'static str,
    memory: MemoryKind,
}

pub(super) fn replay(
    allocator: &SharedAllocator<AddressSource>,
    workload: &Workload,
) -> Result<Duration> {
    workload
        .replay(|bytes| Ok(allocator.allocate(bytes as u64)?), |block| Ok(allocator.free(block)?))
}

impl Allocator for Bfc {
    fn name(&self) -> &'static str {
        self.name
    }

    fn run(&self, workload: &Workload) -> Result<Run> {
        let options = Options::new().memory(self.memory).limit(card_bytes(workload));
        let allocator = SharedAllocator::new(AddressSource::new(), options);
        let pass = || replay(&allocator, workload);
        pass()?;
        let stats = allocator.stats();
        // Each of the source's calls for a region is one of CUDA's.
        let calls = (self.memory == MemoryKind::Regions).then_some(stats.source_calls as f64);
        Ok(Run {
            nanoseconds: best_pass(workload, pass)?,
            reserved_bytes: stats.peak_reserved_bytes as f64,
            calls,
        })
    }

    /// Regions are taken as one, of the whole limit.
    fn smallest_limit(&self, workload: &Workload) -> Result<f64> {
        let trace = Reader::new().read(workload.text().as_bytes())?;
        Ok(Replay::new(&trace).memory(self.memory).min_fit().context("no limit fits")? as f64)
    }
}

/// Its sizes have 32 bits, so it counts in granules. It has one fixed range, and so only a time.
pub(super) struct Offset;

impl Offset {
    pub(super) fn locked(workload: &Workload, threads: u32) -> Lock<offset_allocator::Allocator> {
        let nodes = (workload.slots as u32 * 2 + 16) * threads;
        Lock::new(offset_allocator::Allocator::with_max_allocs(u32::MAX, nodes))
    }

    pub(super) fn replay(
        allocator: &Lock<offset_allocator::Allocator>,
        workload: &Workload,
    ) -> Result<Duration> {
        let allocate = |bytes: usize| {
            let block = allocator.lock().allocate((bytes as u64).div_ceil(GRANULE) as u32);
            block.context("offset-allocator has no room")
        };
        workload.replay(allocate, |block| {
            allocator.lock().free(block);
            Ok(())
        })
    }
}

impl Allocator for Offset {
    fn name(&self) -> &'static str {
        "offset-allocator"
    }

    fn run(&self, workload: &Workload) -> Result<Run> {
        let allocator = Self::locked(workload, 1);
        let pass = || Self::replay(&allocator, workload);
        pass()?;
        Ok(Run { nanoseconds: best_pass(workload, pass)?, reserved_bytes: f64::NAN, calls: None })
    }

    fn smallest_limit(&self, _: &Workload) -> Result<f64> {
        Ok(f64::NAN)
    }
}
