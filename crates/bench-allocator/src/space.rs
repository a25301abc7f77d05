//! How much memory and how many driver calls a workload takes. Nothing here depends on timing.

use strex_bfc::{AddressSource, MemoryKind, Options};
use strex_trace::Trace;

use crate::host_bytes;
use crate::subject::{Replay, Untagged};
use crate::workload::Workload;

fn allocator(options: Options) -> Untagged {
    Untagged::new(AddressSource::new(), options)
}

/// The smallest limit at which the trace completes, over its peak. Regions are preallocated.
pub(crate) fn min_fit(trace: &Trace, memory: MemoryKind) -> f64 {
    let limit = strex_trace::Replay::new(trace).memory(memory).min_fit();
    limit.map_or(f64::INFINITY, |limit| limit as f64 / trace.peak_demand_bytes() as f64)
}

/// A run with no limit.
pub(crate) struct Free {
    /// Peak reserved over peak live.
    pub(crate) reserved: f64,
    pub(crate) calls: u64,
    /// For a workload that repeats one step, the driver calls in its second half.
    pub(crate) repeated_calls: Option<u64>,
    pub(crate) host_bytes: usize,
    /// The most live blocks, plus the regions or mappings.
    pub(crate) entries: usize,
}

pub(crate) fn grow_freely(workload: &Workload, memory: MemoryKind) -> Free {
    let allocator = allocator(Options::new().memory(memory));
    let mut replay = Replay::new(&allocator, workload);
    let (first, second) = workload.ops.split_at(workload.ops.len() / 2);
    let [half, stats] = [first, second].map(|ops| {
        assert!(replay.run(ops), "{} ran out of memory with no limit", workload.name);
        allocator.stats()
    });
    drop(replay);
    Free {
        reserved: stats.peak_reserved_bytes as f64 / workload.peak_live as f64,
        calls: stats.source_calls,
        repeated_calls: workload.step().map(|_| stats.source_calls - half.source_calls),
        host_bytes: host_bytes::owned_by(allocator),
        entries: workload.slots + stats.segments as usize,
    }
}

/// With pages under a limit of `ratio` times the peak: the driver calls, and the bytes unmapped over
/// the peak. `None` if the workload does not fit.
pub(crate) fn under_pressure(workload: &Workload, ratio: f64) -> Option<(u64, f64)> {
    let limit = (workload.peak_live as f64 * ratio) as u64;
    let allocator = allocator(Options::new().memory(MemoryKind::Pages).limit(limit));
    let fits = Replay::new(&allocator, workload).run(&workload.ops);
    let traffic = allocator.lock().source().traffic();
    fits.then(|| (traffic.calls, traffic.released_bytes as f64 / workload.peak_live as f64))
}
