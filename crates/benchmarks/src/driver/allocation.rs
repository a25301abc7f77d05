//! Allocating and freeing over real traces, against the driver's pool and its plain allocation.
//!
//! The contestants run one after another, since each may need most of the card.

use anyhow::Result;
use strex::ByteSize;

use super::raw::{Pools, RELEASE_THRESHOLD, Raw, checked};
use super::{Bench, is_standin};
use crate::table::{Figure, Table, Target};
use crate::timing::each;
use crate::workload::{self, Workload};

/// Plain allocation can take a millisecond, so it gets only the start of each trace. So does a
/// stand-in.
const SHORT: usize = 2000;

/// The driver's default pool, told to keep all of its memory.
fn pool(raw: &Raw, ordinal: usize) -> Result<(Pools, usize)> {
    let mut pool = 0;
    // SAFETY: the signatures are those of the vendors' headers, and the attribute has 64 bits.
    unsafe {
        let pools = Pools::load(&raw.library, &raw.vendor.pools)?;
        checked(pools.default_pool(&mut pool, ordinal as _))?;
        checked(pools.set_attribute(pool, RELEASE_THRESHOLD, &u64::MAX))?;
        Ok((pools, pool))
    }
}

fn with_strex(bench: &Bench, workload: &Workload) -> Result<Figure> {
    let best = bench.budget.race(workload.pairs(), &mut [workload.on(&bench.device.stream())])?[0];
    bench.device.trim()?;
    Ok(best)
}

fn with_pool(bench: &Bench, (pools, pool): &(Pools, usize), workload: &Workload) -> Result<Figure> {
    let stream = bench.raw.streams[0];
    let allocate = |bytes| {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        checked(unsafe { pools.allocate(&mut address, bytes, stream) }).map(|()| address)
    };
    // SAFETY: a workload frees each block once.
    let free = |address| checked(unsafe { pools.free(address, stream) });
    let pass = || {
        let elapsed = workload.replay(allocate, free)?;
        bench.raw.synchronize().map(|()| elapsed)
    };
    let best = bench.budget.race(workload.pairs(), &mut [Box::new(pass)])?[0];
    // SAFETY: the pool is the device's.
    checked(unsafe { pools.trim(*pool, 0) }).map(|()| best)
}

fn with_plain_calls(raw: &Raw, workload: &Workload) -> Result<Figure> {
    let allocate = |bytes| {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        checked(unsafe { raw.calls.allocate(&mut address, bytes) }).map(|()| address)
    };
    // SAFETY: a workload frees each block once.
    let free = |address| checked(unsafe { raw.calls.free(address) });
    Ok(each(workload.replay(allocate, free)?, workload.pairs()))
}

pub(super) fn compare(table: &mut Table, bench: &Bench) -> Result<()> {
    let (raw, device) = (&bench.raw, &bench.device);
    let (pooled, plain) = (raw.vendor.pools.allocate, raw.vendor.calls.allocate);
    let pool = pool(raw, device.ordinal()).inspect_err(|error| table.skip(pooled, error)).ok();
    device.trim()?;
    let room = device.memory_info()?.free.min(device.memory_limit());
    let whole = workload::load(if is_standin(device) { SHORT } else { usize::MAX })?;
    for (whole, short) in whole.iter().zip(&workload::load(SHORT)?) {
        // Half as much again is for the peers' fragmentation.
        let needed = whole.peak_live_bytes / 2 * 3;
        if needed > room {
            table.skip(&whole.name, format_args!("it needs {} free", ByteSize(needed)));
            continue;
        }
        let measure = format!("Allocate and free, {}", whole.name);
        if let Some(pool) = &pool {
            let (ours, theirs) = (with_strex(bench, whole)?, with_pool(bench, pool, whole)?);
            table.compare(&measure, ours, (pooled, theirs), Target::Ratio(0.1));
        }
        let (ours, theirs) = (with_strex(bench, short)?, with_plain_calls(raw, short)?);
        let measure = format!("{measure}, first {SHORT} events");
        table.compare(&measure, ours, (plain, theirs), Target::None);
    }
    Ok(())
}
