//! Running a launch, and spreading its blocks over the cores when that pays.
//!
//! The stream's own thread always works on its launch, and helpers only take blocks that are left.
//! So a launch never waits for a helper that is busy with another stream's.

use std::ffi::c_void;
use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::sync::WaitGroup;
use smallvec::SmallVec;
use strex_platform::{Argument, Grid, Result, process};

use crate::health::Health;
use crate::program::Kernel;
use crate::sanitizer::Plan;
use crate::stream::linger;

/// Work that is shorter than this is over before a woken helper could make up for its waking.
const WORTH_SHARING: Duration = Duration::from_micros(100);

/// The same, when a helper is still awake from an earlier launch.
const WORTH_SHARING_AWAKE: Duration = Duration::from_micros(10);

/// How long a helper looks for another launch before it sleeps, and a stream for its helpers to
/// finish. It spans the small kernels between two products of a network's layer.
const LINGER: Duration = Duration::from_micros(100);

/// How many helpers are looking for a launch.
static AWAKE: AtomicUsize = AtomicUsize::new(0);

/// Enough that threads finish close together, and a fault elsewhere stops a long kernel soon.
const CHUNKS_PER_CORE: u64 = 16;

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// The helpers' queue: a job, and how many helpers it could use. The first use starts them.
static OFFERS: LazyLock<Sender<(Weak<Job>, usize)>> = LazyLock::new(|| {
    let (sender, offers) = crossbeam_channel::unbounded();
    for offers in std::iter::repeat_n(offers, *CORES - 1) {
        // With fewer helpers, launches only take longer.
        let _ = process::spawn("strex-blocks", move || serve(&offers));
    }
    sender
});

/// The seconds that a block took in a kernel's last launch, as an `f32`; zero before the first.
#[derive(Debug, Default)]
pub(crate) struct Cost(AtomicU32);

/// A valid launch, with its own copy of the arguments.
#[derive(Debug)]
pub(crate) struct Launch {
    kernel: Kernel,
    grid: Grid,
    blocks: u64,
    /// The values, back to back. A struct's padding is not initialised.
    values: SmallVec<[std::mem::MaybeUninit<u8>; 96]>,
    /// Present if the sanitizer watches the kernel, which then runs on one thread.
    pub(crate) plan: Option<Box<Plan>>,
}

impl Launch {
    /// # Safety
    ///
    /// Each argument is readable for its size.
    pub(crate) unsafe fn new(kernel: &Kernel, grid: &Grid, arguments: &[Argument]) -> Result<Self> {
        let blocks = kernel.check(grid, arguments.len())?;
        let mut values = SmallVec::new();
        for (index, (argument, parameter)) in arguments.iter().zip(kernel.parameters()).enumerate()
        {
            let (given, size) = (argument.size, parameter.size());
            if given != size {
                let problem = format!("argument {} has {given} bytes, not {size}", index + 1);
                return Err(kernel.refusal(&problem));
            }
            // SAFETY: the caller vouches for the bytes.
            values.extend_from_slice(unsafe {
                std::slice::from_raw_parts(argument.value.cast(), size)
            });
        }
        Ok(Self { kernel: kernel.clone(), grid: *grid, blocks, values, plan: None })
    }

    pub(crate) fn stacks(&self) -> usize {
        self.kernel.stacks(&self.grid)
    }

    /// Runs the launch to its end, or to a fault, which goes to `health`.
    ///
    /// # Safety
    ///
    /// The kernel is sound for its arguments now.
    pub(crate) unsafe fn run(self: &Arc<Self>, health: &Arc<Health>) {
        if self.blocks == 1 || *CORES == 1 || self.plan.is_some() {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.run_blocks(0, self.blocks, health) };
        }
        let cost = &self.kernel.cost().0;
        let expected = f32::from_bits(cost.load(Relaxed)) * self.blocks as f32;
        let worth = if AWAKE.load(Relaxed) > 0 { WORTH_SHARING_AWAKE } else { WORTH_SHARING };
        let is_short = expected > 0.0 && expected < worth.as_secs_f32();
        let start = Instant::now();
        // The cost may depend on the arguments, so a first part tests the guess that it is short.
        let mut done = if is_short { (self.blocks / 8).max(1) } else { 0 };
        // SAFETY: the caller's promise is the same, and `share` returns when no block is running.
        let spent = unsafe {
            self.run_blocks(0, done, health);
            if is_short && start.elapsed() < worth / 2 {
                self.run_blocks(done, self.blocks, health);
                done = self.blocks;
                start.elapsed()
            } else {
                let (own, finished) = self.share(done, health);
                done += own;
                finished - start
            }
        };
        if done > 0 {
            cost.store((spent.as_secs_f32() / done as f32).to_bits(), Relaxed);
        }
    }

    /// Runs the blocks from `first` on with help. Says how many this thread ran, and until when.
    unsafe fn share(self: &Arc<Self>, first: u64, health: &Arc<Health>) -> (u64, Instant) {
        let running = WaitGroup::new();
        let job = Arc::new(Job {
            launch: self.clone(),
            health: health.clone(),
            next: AtomicU64::new(first),
            _running: running.clone(),
        });
        offer(&job, (self.blocks - first - 1).min(*CORES as u64 - 1) as usize);
        let own = (job.work(), Instant::now());
        linger(LINGER, || Arc::strong_count(&job) > 1);
        drop(job);
        running.wait();
        own
    }

    unsafe fn run_blocks(&self, first: u64, end: u64, health: &Health) {
        if first == end || health.has_faulted() {
            return;
        }
        let mut values = SmallVec::<[*const c_void; 16]>::new();
        let mut next = self.values.as_ptr();
        for parameter in self.kernel.parameters() {
            values.push(next.cast());
            next = next.wrapping_add(parameter.size());
        }
        // SAFETY: `new` checked the launch, and the caller vouches for the kernel.
        let outcome = unsafe {
            match &self.plan {
                Some(plan) => plan.run(&values),
                None => self.kernel.run_blocks(&self.grid, &values, first..end, Default::default()),
            }
        };
        if let Err(error) = outcome {
            health.fail(error);
        }
    }
}

/// A launch whose blocks any thread may claim. Its stream waits until no thread holds it.
struct Job {
    launch: Arc<Launch>,
    health: Arc<Health>,
    next: AtomicU64,
    _running: WaitGroup,
}

impl Job {
    /// Runs blocks until all are claimed, and counts those that it ran.
    fn work(&self) -> u64 {
        let blocks = self.launch.blocks;
        let chunk = blocks.div_ceil(*CORES as u64 * CHUNKS_PER_CORE);
        let mut ran = 0;
        while let first = self.next.fetch_add(chunk, Relaxed)
            && first < blocks
        {
            let end = blocks.min(first + chunk);
            // SAFETY: the stream stays in `Launch::run` until the job is dropped.
            unsafe { self.launch.run_blocks(first, end, &self.health) };
            ran += end - first;
        }
        ran
    }
}

fn offer(job: &Arc<Job>, helpers: usize) {
    if helpers > 0 {
        // This fails only if no helper could start.
        let _ = OFFERS.send((Arc::downgrade(job), helpers));
    }
}

fn serve(offers: &Receiver<(Weak<Job>, usize)>) {
    for offer in offers {
        help(offer);
        AWAKE.fetch_add(1, Relaxed);
        linger(LINGER, || offers.is_empty());
        AWAKE.fetch_sub(1, Relaxed);
    }
}

fn help((job, helpers): (Weak<Job>, usize)) {
    let Some(job) = job.upgrade() else { return };
    // Each helper wakes two more, so that the stream's thread pays for one.
    offer(&job, helpers / 2);
    offer(&job, (helpers - 1) / 2);
    // A helper that has no room for stacks leaves the blocks to the other threads.
    if job.launch.kernel.prepare(&job.launch.grid).is_ok() {
        job.work();
    }
}
