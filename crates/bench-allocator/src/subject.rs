//! The allocators under test behind one interface, and the loop that replays a workload on them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use strex_bfc::{AddressSource, Block, GRANULE, Growth, Lane, Options, Request, SharedAllocator};
use strex_event::{Stamp, Stamps};

use crate::workload::{Op, Workload};

/// A thread-safe allocator.
pub(crate) trait Subject: Sync {
    type Handle;

    fn allocate(&self, bytes: u64) -> Option<Self::Handle>;
    fn free(&self, handle: Self::Handle);
}

pub(crate) type Untagged = SharedAllocator<AddressSource>;

impl Subject for Untagged {
    type Handle = Block;

    #[inline(always)]
    fn allocate(&self, bytes: u64) -> Option<Block> {
        Untagged::allocate(self, bytes).ok()
    }

    #[inline(always)]
    fn free(&self, block: Block) {
        Untagged::free(self, block).expect("the block is live");
    }
}

/// strex as one stream of a device uses it: every block is freed with work pending.
pub(crate) struct Tagged {
    allocator: SharedAllocator<AddressSource, Stamps>,
    stamp: Stamp,
}

impl Tagged {
    /// With `second_stream`, the allocator has seen another stream, and keeps lanes apart.
    pub(crate) fn new(stamp: Stamp, second_stream: bool) -> Self {
        let allocator = SharedAllocator::tagged(AddressSource::new(), Options::new());
        if let (true, Ok(request)) = (second_stream, Request::new(1)) {
            allocator.lock().take(request, Lane::Stream(u32::from(stamp.timeline() ^ 1)));
        }
        Self { allocator, stamp }
    }
}

impl Subject for Tagged {
    type Handle = (Block, Stamps);

    #[inline(always)]
    fn allocate(&self, bytes: u64) -> Option<Self::Handle> {
        let (request, lane) =
            (Request::new(bytes).ok()?, Lane::Stream(self.stamp.timeline().into()));
        let mut core = self.allocator.lock();
        if let Some(taken) = core.take(request, lane) {
            return Some(taken);
        }
        match core.grow(request, lane) {
            Ok(Growth::Block(block, tag)) => Some((block, tag)),
            _ => None,
        }
    }

    #[inline(always)]
    fn free(&self, (block, mut tag): Self::Handle) {
        tag.insert(self.stamp);
        self.allocator.lock().free_tagged(block, tag).expect("the block is live");
    }
}

/// offset-allocator behind a mutex. Its sizes have 32 bits, so it counts in granules.
pub(crate) struct Offset(Mutex<offset_allocator::Allocator>);

impl Offset {
    pub(crate) fn new(workload: &Workload, threads: u32) -> Self {
        let nodes = (workload.slots as u32 * 2 + 16) * threads;
        Self(Mutex::new(offset_allocator::Allocator::with_max_allocs(u32::MAX, nodes)))
    }
}

impl Subject for Offset {
    type Handle = offset_allocator::Allocation;

    #[inline(always)]
    fn allocate(&self, bytes: u64) -> Option<Self::Handle> {
        self.0.lock().ok()?.allocate(bytes.div_ceil(GRANULE) as u32)
    }

    #[inline(always)]
    fn free(&self, allocation: Self::Handle) {
        self.0.lock().expect("no thread panicked").free(allocation);
    }
}

/// The blocks that a replay holds.
pub(crate) struct Replay<'a, A: Subject> {
    subject: &'a A,
    slots: Vec<Option<A::Handle>>,
}

impl<'a, A: Subject> Replay<'a, A> {
    pub(crate) fn new(subject: &'a A, workload: &Workload) -> Self {
        Self { subject, slots: (0..workload.slots).map(|_| None).collect() }
    }

    /// Says whether every allocation succeeded.
    #[inline(never)]
    pub(crate) fn run(&mut self, ops: &[Op]) -> bool {
        let (subject, slots) = (self.subject, &mut self.slots[..]);
        for op in ops {
            let slot = &mut slots[op.slot];
            if op.bytes > 0 {
                let Some(handle) = subject.allocate(op.bytes) else { return false };
                *slot = Some(handle);
            } else if let Some(handle) = slot.take() {
                subject.free(handle);
            }
        }
        true
    }

    pub(crate) fn free_all(&mut self) {
        self.slots.iter_mut().filter_map(Option::take).for_each(|handle| self.subject.free(handle));
    }

    /// The time of one pass, without freeing what it ends with. As in TensorFlow's tool, it is the
    /// lesser of wall and CPU time, so that being descheduled does not count.
    pub(crate) fn pass(&mut self, workload: &Workload) -> Duration {
        let (cpu, start) = (thread_time(), Instant::now());
        assert!(self.run(&workload.ops), "{} ran out of memory with no limit", workload.name);
        let elapsed = start.elapsed().min(thread_time() - cpu);
        self.free_all();
        elapsed
    }
}

fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Nanoseconds per event: the best of `PASSES` warm passes.
pub(crate) fn time(subject: &impl Subject, workload: &Workload) -> f64 {
    let mut replay = Replay::new(subject, workload);
    replay.pass(workload);
    let best = (0..PASSES).map(|_| replay.pass(workload)).min().unwrap_or_default();
    best.as_nanos() as f64 / workload.ops.len() as f64
}

pub(crate) const PASSES: usize = 9;

/// Millions of events a second, in all, while two threads each replay the workload.
pub(crate) fn throughput(subject: &impl Subject, workload: &Workload) -> f64 {
    let round = || {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let mut replay = Replay::new(subject, workload);
                    (0..PASSES).map(|_| replay.pass(workload)).count()
                });
            }
        });
        (2 * PASSES * workload.ops.len()) as f64 / start.elapsed().as_secs_f64() / 1e6
    };
    let mut rounds = [round(), round(), round()];
    rounds.sort_by(f64::total_cmp);
    rounds[1]
}
