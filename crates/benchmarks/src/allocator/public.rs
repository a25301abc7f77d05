//! strex as users call it: `Stream::alloc` and a drop, with their ordering between streams.
//!
//! The traces need more memory than most hosts have, so they run on the simulator's sparse H100. A warm
//! pass calls no driver, so the backend does not enter the time.

use anyhow::Result;
use strex::sim::{Call, Card, Sim};
use strex::{Device, Options};

use super::{Allocator, Run, bare, best_pass, card_bytes};
use crate::workload::Workload;

/// On CUDA a mapping is `cuMemCreate`, `cuMemMap` and `cuMemSetAccess`.
const CALLS_PER_MAPPING: u64 = 3;

pub(super) const ONE_STREAM: Public = Public { name: "strex", has_second_stream: false };
pub(super) const TWO_STREAMS: Public =
    Public { name: "strex, with a second stream", has_second_stream: true };

pub(super) struct Public {
    pub(super) name: &'static str,
    has_second_stream: bool,
}

impl Allocator for Public {
    fn name(&self) -> &'static str {
        self.name
    }

    fn run(&self, workload: &Workload) -> Result<Run> {
        let sim = Sim::builder().card(Card::h100().with_memory(card_bytes(workload))).build();
        let device = Device::open_with(sim.platform(), 0, Options::new())?;
        // The allocator keeps streams' memory apart only once a second one has allocated.
        let second = self.has_second_stream.then(|| device.new_stream()).transpose()?;
        second.iter().try_for_each(|stream| stream.zeros::<u8>(1).map(drop))?;
        let stream = device.stream();
        let mut pass = workload.on(&stream);
        pass()?;
        let calls =
            Some((CALLS_PER_MAPPING * sim.count(Call::Map) + sim.count(Call::Reserve)) as f64);
        let reserved_bytes = device.memory_stats().peak_reserved_bytes as f64;
        Ok(Run { nanoseconds: best_pass(workload, pass)?, reserved_bytes, calls })
    }

    /// On one stream, a device puts every block where the bare allocator does.
    fn smallest_limit(&self, workload: &Workload) -> Result<f64> {
        bare::PAGES.smallest_limit(workload)
    }
}
