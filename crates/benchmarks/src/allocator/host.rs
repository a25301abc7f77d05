//! What the allocator costs the host: memory for its books, and time when two threads share it.

use anyhow::{Result, anyhow};
use strex_bfc::{AddressSource, Options, SharedAllocator};

use super::bare::{Offset, replay};
use super::{PASSES, ROUNDS};
use crate::table::{Figure, Table, Target};
use crate::timing::{each, time};
use crate::workload::Workload;

/// What the books may take besides their entries. An entry is a live block or a mapping.
const FIXED_BYTES: f64 = 32.0 * 1024.0;

/// The bytes on the C library's heap. It wraps at 4 GiB, which a difference survives.
fn heap_bytes() -> i32 {
    // SAFETY: it takes nothing, and only reads the heap's figures.
    let heap = unsafe { libc::mallinfo() };
    heap.uordblks.wrapping_add(heap.hblkhd)
}

fn bytes_per_entry(workload: &Workload) -> Result<f64> {
    let before = heap_bytes();
    let allocator = SharedAllocator::new(AddressSource::new(), Options::new());
    replay(&allocator, workload)?;
    let bytes = f64::from(heap_bytes().wrapping_sub(before));
    Ok((bytes - FIXED_BYTES).max(0.0) / (workload.slots as u64 + allocator.stats().segments) as f64)
}

/// The time for an event while two threads each make passes, in the median round.
fn with_two_threads(workload: &Workload, pass: impl Fn() -> Result<()> + Sync) -> Result<Figure> {
    let round = || {
        std::thread::scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(|| (0..PASSES).try_for_each(|_| pass())));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| anyhow!("it panicked"))?)
        })
    };
    let mut rounds = (0..ROUNDS).map(|_| time(round)).collect::<Result<Vec<_>>>()?;
    rounds.sort();
    Ok(each(rounds[ROUNDS / 2], 2 * PASSES * 2 * workload.pairs()))
}

pub(super) fn compare(table: &mut Table, workloads: &[Workload]) -> Result<()> {
    let first = &workloads[0];
    let (ours, theirs) =
        (SharedAllocator::new(AddressSource::new(), Options::new()), Offset::locked(first, 2));
    let ours = with_two_threads(first, || replay(&ours, first).map(drop))?;
    let theirs = with_two_threads(first, || Offset::replay(&theirs, first).map(drop))?;
    let measure = format!("strex-bfc alone: two threads, {}", first.name);
    table.compare(&measure, ours, ("offset-allocator", theirs), Target::None);

    let most =
        workloads.iter().try_fold(0.0, |most, it| anyhow::Ok(bytes_per_entry(it)?.max(most)))?;
    let (most, target) = (Figure::Count(most.round()), Target::AtMost(Figure::Count(256.0)));
    table.report("Host bytes for an entry, beyond 32 KiB", most, target);
    Ok(())
}
