//! strex's one pool, in the shape of CubeCL's reports, which have pools for each stream.

use cubecl_server::memory_management::{
    MemoryAllocationMode, MemoryPoolKind, MemoryPoolReport, MemoryPoolsReport, MemoryUsage,
};
use strex::MemoryStats;

use crate::memory::Memory;
use crate::properties::ALIGNMENT;

/// Reports the allocations of one lane.
///
/// One lane's report is also given the device's figures. It then includes all reserved memory that
/// no handle uses, so that the lanes add up to what the device holds.
pub(crate) fn of_lane(
    memory: &Memory,
    lane: u64,
    device: Option<MemoryStats>,
) -> MemoryPoolsReport {
    let [mut dynamic, mut persistent, mut dedicated] =
        [MemoryPoolKind::Direct, MemoryPoolKind::Persistent, MemoryPoolKind::Direct].map(|kind| {
            let usage = MemoryUsage::default();
            MemoryPoolReport {
                kind,
                usage,
                pages: 0,
                pages_peak: 0,
                pages_unmapped: 0,
                largest_alloc: 0,
            }
        });
    let mut in_handles = 0;
    for slot in memory.slots.values().filter(|slot| slot.buffer.is_some()) {
        let padded = slot.size.next_multiple_of(ALIGNMENT as u64);
        in_handles += padded;
        let pool = match slot.origin.mode {
            _ if slot.origin.lane != lane => continue,
            MemoryAllocationMode::Auto => &mut dynamic,
            MemoryAllocationMode::Persistent => &mut persistent,
            MemoryAllocationMode::Dedicated => &mut dedicated,
        };
        pool.usage.number_allocs += 1;
        pool.usage.bytes_in_use += slot.size;
        pool.usage.bytes_padding += padded - slot.size;
        pool.usage.bytes_reserved += padded;
        pool.largest_alloc = pool.largest_alloc.max(slot.size);
    }
    if let Some(stats) = device {
        dynamic.usage.bytes_reserved += stats.reserved_bytes.saturating_sub(in_handles);
        (dynamic.pages, dynamic.pages_peak) = (stats.segments, stats.segments);
    }
    MemoryPoolsReport { dynamic: vec![dynamic], persistent, dedicated }
}
