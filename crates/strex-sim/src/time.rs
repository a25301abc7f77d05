//! Virtual time.
//!
//! An operation gets its start and end when it is queued, from durations and from what it depends
//! on, so the order in which the scheduler really runs things has no bearing. The host is
//! infinitely fast: a thread's clock moves only when that thread waits for the device.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Nanoseconds since the machine was built. Sums saturate.
pub(crate) type Nanos = u64;

const DEFAULT_KERNEL_TIME: Nanos = 10_000;
const MOST_THREADS: usize = 1024;
const MOST_BOOKINGS: usize = 4096;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

pub(crate) fn transfer_time(bytes: u64, bytes_per_second: u64) -> Nanos {
    let nanos = (u128::from(bytes) * 1_000_000_000).div_ceil(bytes_per_second.into());
    nanos.try_into().unwrap_or(Nanos::MAX)
}

pub(crate) struct Time {
    /// The latest end of any operation.
    pub(crate) makespan: Nanos,
    pub(crate) kernels: HashMap<String, Nanos>,
    pub(crate) default_kernel: Nanos,
    threads: BTreeMap<u64, Nanos>,
    /// The latest time that any thread has waited for, which is where a new thread starts.
    observed: Nanos,
}

impl Time {
    pub(crate) fn new() -> Self {
        let (kernels, threads) = Default::default();
        Self { makespan: 0, kernels, default_kernel: DEFAULT_KERNEL_TIME, threads, observed: 0 }
    }

    pub(crate) fn kernel(&self, name: &str) -> Nanos {
        self.kernels.get(name).copied().unwrap_or(self.default_kernel)
    }

    /// The calling thread's clock.
    pub(crate) fn host(&mut self) -> &mut Nanos {
        if self.threads.len() > MOST_THREADS {
            self.threads.clear();
        }
        self.threads.entry(thread_number()).or_insert(self.observed)
    }

    /// The calling thread's time, without starting a clock for it.
    pub(crate) fn peek(&self) -> Nanos {
        self.threads.get(&thread_number()).copied().unwrap_or(self.observed)
    }

    /// Notes that the calling thread waited until that time.
    pub(crate) fn wait_until(&mut self, time: Nanos) {
        let host = self.host();
        *host = time.max(*host);
        self.observed = self.observed.max(time);
    }

    /// Brings every thread's clock to the end of all work.
    pub(crate) fn catch_up_threads(&mut self) {
        self.threads.clear();
        self.observed = self.makespan;
    }
}

/// Unlike `thread::current`, this works in the destructors of thread-local values.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

/// A copy engine, which does one copy at a time.
#[derive(Default)]
pub(crate) struct CopyEngine {
    /// The end of each recent busy period, by its start.
    busy: BTreeMap<Nanos, Nanos>,
}

impl CopyEngine {
    /// Takes the first gap from `earliest` on that is long enough, and gives the copy's end.
    pub(crate) fn book(&mut self, earliest: Nanos, duration: Nanos) -> Nanos {
        let running = self.busy.range(..=earliest).next_back().filter(|&(_, &to)| to >= earliest);
        // The copy extends the period that starts at `period`.
        let (mut period, mut start) =
            running.map_or((earliest, earliest), |(&from, &to)| (from, to));
        for (&from, &to) in self.busy.range(start..) {
            if from >= start.saturating_add(duration) {
                break;
            }
            (period, start) = (from, to);
        }
        let end = start.saturating_add(duration);
        self.busy.insert(period, end);
        if self.busy.len() > MOST_BOOKINGS {
            self.busy.pop_first();
        }
        end
    }
}
