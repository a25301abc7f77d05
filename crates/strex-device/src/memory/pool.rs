//! A device's memory, and the ladder that an allocation climbs.
//!
//! 1. A block that needs no wait: an idle one, or one last used on the same stream.
//! 2. Poll the other streams, and search again.
//! 3. Grow.
//! 4. A block that other streams still use, oldest first. The new owner inherits its stamps.
//! 5. Wait on the host for all dropped blocks, and start again.
//! 6. Give idle memory back to the driver, and grow again.
//! 7. If the options say so, wait for another thread's free.
//!
//! The locks are taken in the order of the fields.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strex_bfc::{Block, Cause, Growth, Guard, Lane, MemoryKind, Request, SharedAllocator, Stats};
use strex_event::{Hub, Stamps, release};
use strex_platform::Result;
use strex_recorder::Recorder;

use super::quarantine::{Quarantine, poll, prune};
use super::source::{Card, DeviceSource};
use crate::setup::Config;
use crate::{Stream, invalid, scope};

/// Other threads can keep dropping busy blocks, so rung 5 is climbed at most this often.
const MOST_HOST_WAITS: u32 = 16;

/// A free that goes to quarantine wakes nobody, so rung 7 looks again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

type Core<'a> = Guard<'a, DeviceSource, Stamps>;

pub(crate) struct Pool {
    allocator: SharedAllocator<DeviceSource, Stamps>,
    /// Blocks that were dropped while another stream than their own was using them.
    quarantine: Mutex<Quarantine>,
    recorder: Option<Mutex<Recorder>>,
}

impl Pool {
    pub(crate) fn new(config: &Config, hub: &Arc<Hub>, card: &Arc<Card>) -> Result<Self> {
        let source = DeviceSource::new(config, hub, card);
        let allocator = SharedAllocator::tagged(source, config.allocator.clone());
        let recorder = recorder(config, allocator.lock().memory())?.map(Mutex::new);
        Ok(Self { allocator, quarantine: Mutex::default(), recorder })
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Writes an event. Callers hold the allocator's lock, so the file has the allocator's order.
    #[inline]
    fn record(&self, event: impl FnOnce(&mut Recorder)) {
        if let Some(recorder) = &self.recorder {
            event(&mut recorder.lock());
        }
    }

    /// A block of at least one byte, with its address and the stamps that its first use must follow.
    #[inline]
    pub(crate) fn allocate(&self, stream: &Stream, bytes: u64) -> Result<(Block, u64, Stamps)> {
        let request = Request::new(bytes).map_err(invalid)?;
        let mut core = self.allocator.lock();
        let (block, stamps) = match core.take(request, lane(stream)) {
            Some(found) => found,
            None => {
                drop(core);
                let found;
                (core, found) = self.climb(stream, request)?;
                found
            }
        };
        self.record(|recorder| {
            recorder.alloc(block.address(), bytes, stream.index, scope::label().as_deref())
        });
        Ok((block, core.source().resolve(block.address()), stamps))
    }

    #[cold]
    fn climb(&self, stream: &Stream, request: Request) -> Result<(Core<'_>, (Block, Stamps))> {
        let (config, start) = (stream.device.config(), Instant::now());
        let (mut may_wait_to_grow, mut host_waits) = (true, 0);
        loop {
            let mut core = self.poll_and_lock(stream)?;
            match self.search(&mut core, stream, request, may_wait_to_grow)? {
                Growth::Block(block, stamps) => return Ok((core, (block, stamps))),
                Growth::Wait(own) => {
                    may_wait_to_grow = false;
                    self.wait(core, stream, &own)?;
                    continue;
                }
                Growth::Full => {}
            }
            // When live blocks alone leave no room, waiting would only delay the report.
            let busy =
                core.pending().filter(|_| core.out_of_memory(request).cause() != Cause::Exhausted);
            // What is busy after one wait is other threads' new work, which may never end.
            if (busy.is_none() || host_waits > 0)
                && let Some(found) = core.reclaim(request)?
            {
                return Ok((core, found));
            }
            if let Some(busy) = busy.filter(|_| host_waits < MOST_HOST_WAITS) {
                host_waits += 1;
                self.wait(core, stream, &busy)?;
                continue;
            }
            let patience = config.free_wait.saturating_sub(start.elapsed());
            if patience.is_zero() || request.bytes() > config.limit {
                self.record(|recorder| {
                    recorder.out_of_memory(request.bytes(), stream.index, scope::label().as_deref())
                });
                let report = core.out_of_memory(request);
                let by_driver =
                    report.cause() == Cause::Refused && core.source().driver_is_at_fault();
                let hint = if by_driver { "" } else { &config.limit_hint };
                return Err(super::out_of_memory(&config.name, report, hint));
            }
            core.wait_for_free(patience.min(LOOK_AGAIN));
            host_waits = 0;
        }
    }

    /// Unlocks, and waits on the host until the holes that `busy` covers are idle.
    fn wait(&self, core: Core<'_>, stream: &Stream, busy: &Stamps) -> Result<()> {
        drop(core);
        busy.outlast()?;
        stream.device.hub().check()?;
        self.allocator.lock().settle(|stamps| prune(stamps, busy));
        Ok(())
    }

    /// Learns what the other streams have finished, and files their blocks where `stream` finds them.
    fn poll_and_lock(&self, stream: &Stream) -> Result<Core<'_>> {
        let id = stream.timeline.id();
        let mut others = stream.device.work().all();
        others.join(self.quarantine.lock().stamps());
        others.retain(|stamp| stamp.timeline() != id);
        let lost = poll(&others)?;
        stream.device.hub().check()?;
        let absorb = stream.timeline.absorber();
        let update = |stamps: &mut Stamps| {
            prune(stamps, &lost);
            absorb(stamps);
        };
        let mut core = self.allocator.lock();
        let ready = |stamps: &mut Stamps| {
            update(stamps);
            stamps.is_within(id)
        };
        self.quarantine.lock().sweep(ready, |block, stamps| give_back(&mut core, block, stamps));
        core.settle_if_due(update);
        Ok(core)
    }

    /// The rungs that do not block the host. `Full` leaves the quarantine empty.
    fn search(
        &self,
        core: &mut Core<'_>,
        stream: &Stream,
        request: Request,
        may_wait_to_grow: bool,
    ) -> Result<Growth<Stamps>> {
        if let Some((block, stamps)) = core.take(request, lane(stream)) {
            return Ok(Growth::Block(block, stamps));
        }
        // A host that runs far ahead would otherwise grow the pool to its limit with dropped blocks.
        let plenty =
            (stream.device.memory_limit() / 8).max(request.bytes().saturating_mul(4)).max(64 << 20);
        if self.quarantine.lock().bytes() >= plenty
            && let found @ Growth::Block(..) = self.take_busy(core, request)
        {
            return Ok(found);
        }
        let growth = match core.grow(request, lane(stream))? {
            // Another thread keeps the free regions busy, so they stay.
            Growth::Wait(_) if !may_wait_to_grow => core.grow(request, Lane::Idle)?,
            growth => growth,
        };
        Ok(match growth {
            Growth::Full => self.take_busy(core, request),
            growth => growth,
        })
    }

    fn take_busy(&self, core: &mut Core<'_>, request: Request) -> Growth<Stamps> {
        loop {
            if let Some((block, stamps)) = core.take_any(request) {
                return Growth::Block(block, stamps);
            }
            let Some((block, stamps)) = self.quarantine.lock().pop() else { return Growth::Full };
            give_back(core, block, stamps);
        }
    }

    /// Takes a block back, with the work that still uses it. This calls no driver.
    #[inline]
    pub(crate) fn free(&self, block: Block, requested: u64, home: u16, mut stamps: Stamps) {
        if !stamps.is_within(home) {
            stamps.prune();
        }
        let mut core = self.allocator.lock();
        self.record(|recorder| recorder.free(block.address()));
        if stamps.is_within(home) {
            give_back(&mut core, block, stamps);
        } else {
            self.quarantine.lock().push(block, requested, stamps);
        }
    }

    /// Waits for the work on every dropped block, and makes them idle.
    fn drain(&self) -> Result<Core<'_>> {
        let mut core = self.allocator.lock();
        let mut quarantine = self.quarantine.lock();
        while let Some((block, stamps)) = quarantine.pop() {
            give_back(&mut core, block, stamps);
        }
        let busy = core.pending().unwrap_or_default();
        drop((quarantine, core));
        busy.outlast()?;
        let mut core = self.allocator.lock();
        core.settle(|stamps| prune(stamps, &busy));
        Ok(core)
    }

    pub(crate) fn trim(&self) -> Result<u64> {
        let mut core = self.drain()?;
        self.record(|recorder| recorder.trim());
        core.trim()
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut core = self.allocator.lock();
        let mut quarantine = self.quarantine.lock();
        let idle = |stamps: &mut Stamps| {
            stamps.prune();
            stamps.is_empty()
        };
        quarantine.sweep(idle, |block, stamps| give_back(&mut core, block, stamps));
        core.settle(Stamps::prune);
        quarantine.correct(core.stats())
    }

    pub(crate) fn reset_peaks(&self) {
        self.allocator.lock().reset_peaks();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !release("waiting for the work on a device's memory", || self.drain().map(drop)) {
            self.allocator.lock().source_mut().leak = true;
        }
    }
}

#[inline]
fn lane(stream: &Stream) -> Lane {
    Lane::Stream(stream.timeline.id().into())
}

#[inline]
fn give_back(core: &mut Core<'_>, block: Block, stamps: Stamps) {
    core.free_tagged(block, stamps).expect("a block has one owner, which frees it once");
}

fn recorder(config: &Config, memory: MemoryKind) -> Result<Option<Recorder>> {
    let Some(path) = &config.record else { return Ok(None) };
    let (settings, switch) = (&config.settings, |on| if on { "on" } else { "off" });
    let page_size = config.executor.virtual_memory().map_or(2 << 20, |pages| pages.page_size());
    let created = Recorder::create(
        path,
        &[
            ("device", &config.info.description),
            ("policy", &settings.allocator_policy()),
            ("memory", &memory),
            ("limit", &config.limit),
            ("page-size", &page_size),
            ("growth", &switch(settings.allow_growth())),
            ("gc", &switch(settings.garbage_collection())),
        ],
    );
    created.map(Some).map_err(|error| {
        invalid(format_args!("cannot record allocations to {}: {error}", path.display()))
    })
}
