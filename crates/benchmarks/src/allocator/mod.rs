//! strex's allocator beside those of PyTorch, RMM and TensorFlow, on the same traces.
//!
//! Every contestant gets the same sampling: the best of a fixed number of warm passes, in rounds in
//! which they take turns. Time in which the thread was not running is left out.

mod bare;
mod host;
mod peers;
mod public;
mod report;
mod streams;

use std::time::Duration;

use anyhow::Result;

use self::peers::Peer;
use crate::workload::Workload;

// The times of a debug build mean nothing, so it takes one sample.
const ROUNDS: usize = if cfg!(debug_assertions) { 1 } else { 3 };
const PASSES: usize = if cfg!(debug_assertions) { 1 } else { 9 };

/// What one allocator did with one trace.
#[derive(Clone, Copy)]
struct Figures {
    /// For an allocation or a free.
    nanoseconds: f64,
    /// The most that it held when it grew freely, over the peak of live bytes.
    reserved: f64,
    /// The smallest limit at which the trace completes, over the same.
    smallest_limit: f64,
    /// CUDA's calls to get and give back memory in the first pass, if they are counted.
    calls: Option<f64>,
}

/// A cold pass and then warm ones, which give all but the smallest limit.
#[derive(Clone, Copy)]
struct Run {
    nanoseconds: f64,
    reserved_bytes: f64,
    calls: Option<f64>,
}

trait Allocator {
    fn name(&self) -> &'static str;
    fn run(&self, workload: &Workload) -> Result<Run>;
    fn smallest_limit(&self, workload: &Workload) -> Result<f64>;
}

/// One allocator's figures for each trace.
struct Row {
    name: &'static str,
    traces: Vec<Figures>,
    /// Nanoseconds for an event among 100,000 blocks.
    among_many: f64,
}

/// The size of the card: 80 GiB, unless the trace needs a larger one to grow freely.
fn card_bytes(workload: &Workload) -> u64 {
    (80 << 30).max((3 * workload.peak_live_bytes).next_multiple_of(1 << 30))
}

/// Nanoseconds for an event in the best of the warm passes. `pass` gives its own time.
fn best_pass(workload: &Workload, mut pass: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let mut best = Duration::MAX;
    for _ in 0..PASSES {
        let start = thread_time();
        best = best.min(pass()?.min(thread_time() - start));
    }
    Ok(best.as_nanos() as f64 / (2 * workload.pairs()) as f64)
}

fn thread_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Each allocator's best run.
fn race(allocators: &[&dyn Allocator], workload: &Workload) -> Result<Vec<Run>> {
    eprintln!("measuring {}", workload.name);
    let round = || allocators.iter().map(|allocator| allocator.run(workload));
    let mut best = round().collect::<Result<Vec<_>>>()?;
    for _ in (0..ROUNDS).skip(1) {
        for (best, run) in best.iter_mut().zip(round()) {
            best.nanoseconds = best.nanoseconds.min(run?.nanoseconds);
        }
    }
    Ok(best)
}

pub(crate) fn run(workloads: &[Workload]) -> Result<()> {
    let peers = Peer::all();
    let mut allocators: Vec<&dyn Allocator> = vec![&public::ONE_STREAM, &public::TWO_STREAMS];
    allocators.extend(peers.iter().flatten().map(|peer| peer as &dyn Allocator));
    allocators.extend([&bare::PAGES as &dyn Allocator, &bare::REGIONS, &bare::Offset]);

    let row = |allocator: &&dyn Allocator| Row {
        name: allocator.name(),
        traces: Vec::new(),
        among_many: f64::NAN,
    };
    let mut rows = Vec::from_iter(allocators.iter().map(row));
    // RMM searches a list of its holes, so one round among that many would take it over seven minutes.
    let scaling = Vec::from_iter(allocators.iter().copied().filter(|it| it.name() != peers::RMM));
    let among_many = race(&scaling, &Workload::equal_blocks(100_000))?;
    for (row, run) in rows.iter_mut().filter(|row| row.name != peers::RMM).zip(among_many) {
        row.among_many = run.nanoseconds;
    }
    for workload in workloads {
        let peak = workload.peak_live_bytes as f64;
        for ((row, allocator), run) in
            rows.iter_mut().zip(&allocators).zip(race(&allocators, workload)?)
        {
            let Run { nanoseconds, reserved_bytes, calls } = run;
            let (reserved, smallest_limit) =
                (reserved_bytes / peak, allocator.smallest_limit(workload)? / peak);
            row.traces.push(Figures { nanoseconds, reserved, smallest_limit, calls });
        }
    }
    report::print(workloads, &rows, peers.iter().filter_map(|peer| peer.as_ref().err()))?;
    streams::compare(workloads, &Vec::from_iter(peers.iter().flatten()))
}
