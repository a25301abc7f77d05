//! What an allocation tries when no block is ready for it.
//!
//! The steps form a *ladder*: each costs more than the one before, and [`Ladder::climb`] takes them in
//! order until one gives a block.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use strex_bfc::halves::{Holder, Pauses, PrivateRange};
use strex_bfc::{Cause, GRANULE, Lane, Request};
use strex_event::Stamps;
use strex_platform::{Error, ErrorKind, Result};

use super::journal::Journal;
use super::pool::{Grant, Pool};
use super::source::DriverSource;
use crate::{Device, Stream};

/// A backlog is the dropped blocks that wait in queues for their work. Up to this size it is never a
/// reason to reuse busy memory.
pub(super) const SHORT_BACKLOG: u64 = 64 << 20;

/// Other threads can keep dropping busy blocks, so an allocation starts again at most this often.
const MOST_ROUNDS: u32 = 16;

/// While it waits for a free, an allocation also looks this often at what other devices hold.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

/// What a profile says of a thread that grows a pool.
const GROWING: &str = "getting memory from the driver";

/// Who a block is for.
#[derive(Clone, Copy)]
pub(crate) enum Client<'a> {
    /// Work on a stream. It can take a busy block, and wait for that on the device.
    Stream(&'a Stream),
    /// The host, which needs an idle block, for a buffer that the user holds.
    Host(&'a Device),
    /// The host, for one piece of a transfer on a stream.
    Staging(&'a Stream),
}

impl<'a> Client<'a> {
    #[inline]
    pub(super) fn lane(self) -> Lane {
        match self {
            Self::Stream(stream) => Lane::Stream(stream.timeline.id().into()),
            Self::Host(_) | Self::Staging(_) => Lane::Idle,
        }
    }

    fn device(self) -> &'a Device {
        match self {
            Self::Stream(stream) | Self::Staging(stream) => &stream.device,
            Self::Host(device) => device,
        }
    }

    /// The client's own work. When memory is short, the client waits for this before anyone else's.
    pub(super) fn own_work(self) -> Reach {
        Reach::Only(match self {
            Self::Staging(stream) => stream.timeline.last().into(),
            Self::Stream(_) | Self::Host(_) => self.device().timelines().all(),
        })
    }
}

/// Whose work a step may wait for.
pub(super) enum Reach {
    Only(Stamps),
    Anyone,
}

impl Reach {
    pub(super) fn covers(&self, stamps: &Stamps) -> bool {
        match self {
            Self::Only(work) => {
                stamps.iter().all(|stamp| stamp.is_complete() || work.covers(stamp))
            }
            Self::Anyone => true,
        }
    }
}

/// One request that has missed.
pub(super) struct Ladder<'a, S: DriverSource> {
    pool: &'a Pool<S>,
    client: Client<'a>,
    request: Request,
    /// Whether the driver, or a cap that devices share, refused its last attempt to grow.
    was_refused: Cell<bool>,
}

/// What came of a step.
type Step<T = Grant> = Result<Option<T>>;

/// Ends the climb if a step gives a block, or fails.
macro_rules! try_step {
    ($step:expr) => {
        if let Some(grant) = $step? {
            return Ok(grant);
        }
    };
}

impl<'a, S: DriverSource> Ladder<'a, S> {
    pub(super) fn new(pool: &'a Pool<S>, client: Client<'a>, request: Request) -> Self {
        Self { pool, client, request, was_refused: Cell::new(false) }
    }

    #[cold]
    pub(super) fn climb(&self) -> Result<Grant> {
        let easily = || {
            // 1. Learn what has finished.
            let own = self.client.own_work();
            let mut found = self.poll(&own)?;
            // 2. A host that runs far ahead of its device would grow the pool to its limit with
            //    dropped blocks. So a long backlog is reused first.
            if found.is_none() {
                found = self.reuse_busy(&own, self.long_backlog())?;
            }
            // 3. Get more memory from the driver, in place of free regions that are too small.
            if found.is_none() {
                found = self.release_outgrown_regions()?;
            }
            if found.is_none() { self.grow() } else { Ok(found) }
        };
        self.try_until_short(easily, |reach| self.reuse_busy(reach, 0), |reach| self.reclaim(reach))
    }

    /// As `climb`, but maps a private range up to `bytes`. That needs new pages, so the steps that reuse
    /// the pool's blocks are left out.
    pub(super) fn climb_for_pages(&self, range: &mut PrivateRange, bytes: u64) -> Result<()> {
        let range = RefCell::new(range);
        let map = |may_unmap| {
            let _blocked = self.client.device().blocked(GROWING);
            self.pool.with_supply(|supply, parts| {
                let is_mapped =
                    supply.grow_private(parts, &mut range.borrow_mut(), bytes, may_unmap)?;
                self.was_refused.set(supply.was_refused());
                Ok(is_mapped.then_some(()))
            })
        };
        self.try_until_short(|| map(false), |_| Ok(None), |_| map(true))
    }

    /// Tries `easily`, which is steps 1 to 3, and then the steps that wait or take memory from others.
    fn try_until_short<T>(
        &self,
        easily: impl Fn() -> Step<T>,
        reuse_busy: impl Fn(&Reach) -> Step<T>,
        reclaim: impl Fn(&Reach) -> Step<T>,
    ) -> Result<T> {
        if self.request.bytes() > self.pool.terms.limit {
            return Err(self.out_of_memory());
        }
        let (start, mut rounds) = (Instant::now(), 0);
        loop {
            let frees = self.frees();
            try_step!(easily());

            // Memory is short. Each of the next steps first involves the client's own work alone, so
            // that a busy card holds up another only when nothing else would do.
            let _blocked = self.client.device().blocked("short of memory");
            let mut others_gave = false;
            for is_last in [false, true] {
                if is_last && self.could_be_smaller() {
                    return Err(self.out_of_memory());
                }
                if !self.could_fit() {
                    continue;
                }
                let reach = || if is_last { Reach::Anyone } else { self.client.own_work() };
                // 4. Take busy memory, oldest first.
                try_step!(reuse_busy(&reach()));
                // 5. Wait on the host until the free memory is idle.
                self.wait(reach)?;
                // 6. Give idle memory back to the driver, to get it again in one piece.
                try_step!(reclaim(&reach()));
                // 7. Have the card's other devices give back theirs.
                if let Some(bytes) = self.trim_other_pools(is_last) {
                    others_gave |= bytes > 0;
                    try_step!(reclaim(&reach()));
                }
            }

            // 8. Start again if memory was freed meanwhile. A dropped kernel may own some too.
            others_gave |= self.client.device().card().release_retired();
            rounds += 1;
            if rounds < MOST_ROUNDS && (others_gave || self.frees() != frees) {
                continue;
            }
            // 9. If the options say so, wait for another thread to free some.
            let patience = self.pool.terms.free_wait.saturating_sub(start.elapsed());
            if patience.is_zero() {
                return Err(self.out_of_memory());
            }
            self.wait_for_free(frees, patience.min(LOOK_AGAIN));
            rounds = 0;
        }
    }

    fn frees(&self) -> u64 {
        self.pool.books.lock().heap.running().frees
    }

    /// When the live blocks alone leave no room, waiting would only delay the error.
    fn could_fit(&self) -> bool {
        self.pool.books.lock().heap.has_room_for(self.request)
    }

    /// Staging does better to ask for less than to wait for other streams.
    fn could_be_smaller(&self) -> bool {
        matches!(self.client, Client::Staging(_)) && self.request.bytes() > GRANULE
    }

    fn long_backlog(&self) -> u64 {
        let bytes = self.request.bytes();
        SHORT_BACKLOG.max(match self.client {
            Client::Stream(_) => bytes.saturating_mul(4).max(self.pool.terms.limit / 8),
            Client::Host(_) | Client::Staging(_) => bytes,
        })
    }

    fn poll(&self, own: &Reach) -> Step {
        let (Client::Stream(stream), Reach::Only(own)) = (self.client, own) else {
            self.pool.poll(Stamps::new(), None);
            return self.take_after(Stamps::prune);
        };
        // The stream needs no wait for its own work, so it records no event for that.
        self.pool.poll(own.clone(), Some(stream.timeline.id()));
        self.take_after(stream.timeline.absorber())
    }

    /// Lets `prune` update the stamps of the busy memory, and takes a block that needs no wait.
    fn take_after(&self, prune: impl FnMut(&mut Stamps)) -> Step {
        self.client.device().hub().check()?;
        let (mut books, lane) = (self.pool.books.lock(), self.client.lane());
        books.heap.collect(prune);
        let found = books.heap.take_or_dequeue(self.request, lane);
        Ok(found.map(|found| self.pool.grant(&books, self.client, self.request, found)))
    }

    /// Takes the memory that has waited longest, while at least `least` bytes are waiting. A stream
    /// inherits its stamps. The host waits for them.
    fn reuse_busy(&self, reach: &Reach, least: u64) -> Step {
        let within_reach = |stamps: &Stamps| reach.covers(stamps);
        loop {
            let mut books = self.pool.books.lock();
            if books.heap.backlog(within_reach) < least {
                return Ok(None);
            }
            if let Client::Stream(_) = self.client {
                let found = books.heap.take_oldest(self.request, within_reach);
                return Ok(
                    found.map(|found| self.pool.grant(&books, self.client, self.request, found))
                );
            }
            let Some(oldest) = books.heap.oldest(within_reach).cloned() else { return Ok(None) };
            drop(books);
            let _blocked = self.client.device().blocked("waiting for pinned memory to come free");
            self.pool.wait_for_oldest(&oldest)?;
            if let Some(grant) = self.take_after(Stamps::prune)? {
                return Ok(Some(grant));
            }
        }
    }

    /// Frees the unused regions that are too small for the request.
    ///
    /// A driver's free waits for all the work on the card, or on every card if the memory is pinned. So
    /// this happens only while no other device uses the card or the pool, and no other stream has work.
    fn release_outgrown_regions(&self) -> Step {
        let (request, lane) = (self.request, self.client.lane());
        let is_alone = || match self.client {
            Client::Stream(Stream { device, timeline, .. }) => {
                device.timelines().is_quiet_beside(Some(timeline.id()))
                    && device.card().pools_beside(device.pool()).is_none_or(|all| all.is_empty())
            }
            Client::Host(device) => {
                Arc::strong_count(device.pinned_pool()) == 1
                    && device.timelines().is_quiet_beside(None)
            }
            Client::Staging(_) => false,
        };
        let mut work = None;
        let found = self.pool.with_supply(|supply, parts| {
            let found = parts.heap().take_merged(request, lane);
            work = supply.outgrown(parts.heap(), request, lane);
            found.map(|found| self.pool.grant(parts.books(), self.client, request, found))
        });
        if let Some(work) = work.filter(|_| found.is_none() && is_alone()) {
            let _blocked = self.client.device().blocked("giving memory back to the driver");
            self.pool.wait_for(&work)?;
            if is_alone() {
                self.pool.with_supply(|supply, parts| supply.release_free_regions(parts))?;
            }
        }
        Ok(found)
    }

    fn grow(&self) -> Step {
        let _blocked = self.client.device().blocked(GROWING);
        let (request, lane) = (self.request, self.client.lane());
        self.pool.with_supply(|supply, parts| {
            parts.source.serve(self.client.device().hub());
            // Another thread may have grown the pool while this one waited for its turn.
            let found = match parts.heap().take_merged(request, lane) {
                None => supply.grow(parts, request, lane)?,
                found => found,
            };
            Ok(found.map(|found| self.pool.grant(parts.books(), self.client, request, found)))
        })
    }

    fn wait(&self, reach: impl Fn() -> Reach) -> Result<()> {
        let mut pending = self.pool.pending();
        let reach = reach();
        pending.retain(|stamp| reach.covers(&stamp.into()));
        self.pool.wait_for(&pending)?;
        self.client.device().hub().check()
    }

    /// Tries every way to get a block that needs no wait on the host. It holds the supply throughout, so
    /// no other thread can take the room that it makes.
    fn reclaim(&self, reach: &Reach) -> Step {
        let (request, lane) = (self.request, self.client.lane());
        self.pool.with_supply(|supply, parts| {
            parts.source.serve(self.client.device().hub());
            let mut found = parts.heap().take(request, lane);
            if found.is_none() && matches!(self.client, Client::Stream(_)) {
                found = parts.heap().take_oldest(request, |stamps| reach.covers(stamps));
            }
            if found.is_none() {
                found = supply.grow(parts, request, lane)?;
            }
            // The host's pool keeps all busy memory in queues, so this gives the host an idle block.
            if found.is_none() {
                found = supply.reclaim(parts, request)?;
            }
            self.was_refused.set(supply.was_refused());
            Ok(found.map(|found| self.pool.grant(parts.books(), self.client, request, found)))
        })
    }

    /// Trims the card's other pools, and says how many bytes they gave back. Gives `None` if they cannot
    /// be the cause of the shortage.
    fn trim_other_pools(&self, waits: bool) -> Option<u64> {
        let Client::Stream(Stream { device, .. }) = self.client else { return None };
        let others =
            device.card().pools_beside(device.pool()).filter(|_| self.was_refused.get())?;
        let willing = others.iter().filter(|pool| pool.terms.shares_idle_memory);
        // A pool that fails keeps its memory, and its own device reports the failure.
        Some(willing.map(|pool| pool.trim(waits).unwrap_or(0)).sum())
    }

    fn wait_for_free(&self, seen: u64, timeout: Duration) {
        let (start, mut pauses) = (Instant::now(), Pauses::default());
        while self.frees() == seen && start.elapsed() < timeout {
            pauses.pause();
        }
    }

    fn out_of_memory(&self) -> Error {
        let (report, by_driver) = self.pool.with_supply(|supply, parts| {
            self.pool.record_request(self.client, self.request, None);
            let (heap, source) = parts.heap_and_source();
            let report = supply.out_of_memory(heap, source, self.request);
            let by_driver = report.cause() == Cause::Refused && source.driver_is_at_fault();
            (report, by_driver)
        });
        self.pool.with_journal(Journal::write_now);
        let (name, hint) = (&self.pool.terms.name, &self.pool.terms.limit_hint);
        let message = format!("{name}: {report}. {}", if by_driver { "" } else { hint });
        Error::new(ErrorKind::OutOfMemory, message.trim_end()).with_detail(report)
    }
}
