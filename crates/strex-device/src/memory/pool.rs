//! A pool of driver memory. The same code serves device memory and pinned memory.
//!
//! A pool has two locks:
//! - `books` guards the heap. A free, or an allocation that finds a block at once (a *hit*), takes only
//!   this one. It is never held across a driver call, a wait or a file write.
//! - `supply` is taken first, by a thread that gets memory from the driver or gives some back.
//!
//! What an allocation tries when it finds no block (a *miss*) is in [`ladder`](super::ladder).

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use strex_bfc::halves::{Heap, Holder, Lock, Locked, Supply};
use strex_bfc::{Block, Options, Request, Stats};
use strex_event::{Hub, Stamps, release};
use strex_platform::Result;

use super::SharedCard;
use super::device_source::DeviceSource;
use super::journal::{Event, Journal};
use super::ladder::{Client, Ladder};
use super::reuse::Reusable;
use super::source::{Alias, DriverSource, resolve};
use crate::profile::Profiler;
use crate::setup::Config;
use crate::{invalid, scope};

/// The size from which a request is worth a few queries of the driver, to find it a better place.
const WORTH_A_POLL: u64 = 1 << 20;

pub(crate) type DevicePool = Pool<DeviceSource>;

pub(crate) struct Pool<S: DriverSource> {
    pub(super) books: Lock<Books>,
    pub(super) supply: Mutex<(Supply, S)>,
    journal: Option<Journal>,
    profiler: Option<Arc<Profiler>>,
    pub(super) terms: Terms,
}

/// The heap, and the records that change together with it.
pub(super) struct Books {
    pub(super) heap: Heap<Stamps>,
    /// A copy of the source's aliases, so that a hit need not lock the source.
    aliases: Vec<Alias>,
    /// The work that the queued blocks wait for, and perhaps some that is complete.
    pub(super) awaited: Stamps,
    /// Empty in a pinned pool.
    pub(super) reusable: Reusable,
}

impl Books {
    /// Takes a block that needs no wait, unless the request does better to ask the driver first.
    ///
    /// Blocks that wait in the queues may have come free. A large request that passed them over would cut
    /// up a larger hole, and the pool would later grow to replace that.
    #[inline(always)]
    pub(super) fn take_ready(
        &mut self,
        client: Client<'_>,
        request: Request,
    ) -> Option<(Block, Stamps)> {
        let polls_first = self.heap.has_queued_blocks()
            && request.bytes() >= WORTH_A_POLL
            && matches!(client, Client::Stream(_));
        if polls_first { None } else { self.heap.take(request, client.lane()) }
    }
}

/// What a pool does and says when it is short of memory.
pub(super) struct Terms {
    pub(super) name: String,
    pub(super) limit: u64,
    /// Where the limit comes from, and how to raise it.
    pub(super) limit_hint: String,
    /// How long an allocation waits for other threads' frees.
    pub(super) free_wait: Duration,
    /// Whether the card's other devices may have this pool's idle memory.
    pub(super) shares_idle_memory: bool,
}

/// A block, its real address, and the work that its first use must follow.
pub(crate) type Grant = (Block, u64, Stamps);

impl DevicePool {
    pub(crate) fn open(
        config: &Config,
        hub: &Arc<Hub>,
        card: &Arc<SharedCard>,
        profiler: Option<Arc<Profiler>>,
    ) -> Result<Arc<Self>> {
        let terms = Terms {
            name: config.name.clone(),
            limit: config.limit,
            limit_hint: config.limit_hint.clone(),
            free_wait: config.free_wait,
            shares_idle_memory: config.settings.garbage_collection(),
        };
        let source = DeviceSource::new(config, hub, card);
        let mut pool = Self::new(source, config.allocator.clone(), terms);
        pool.journal = Journal::create(config, pool.supply.get_mut().0.memory())?;
        pool.profiler = profiler;
        let pool = Arc::new(pool);
        card.add_pool(&pool);
        Ok(pool)
    }
}

impl<S: DriverSource> Pool<S> {
    pub(super) fn new(source: S, options: Options, terms: Terms) -> Self {
        let (supply, heap) = Supply::new(options, source.page_size());
        let (aliases, awaited, reusable) = Default::default();
        let books = Lock::new(Books { heap, aliases, awaited, reusable });
        Self { books, supply: Mutex::new((supply, source)), journal: None, profiler: None, terms }
    }

    /// A block of at least one byte.
    pub(crate) fn allocate(&self, client: Client<'_>, bytes: u64) -> Result<Grant> {
        let request = Request::new(bytes).map_err(invalid)?;
        let mut books = self.books.lock();
        let ready = books.take_ready(client, request);
        let ready = ready.map(|found| self.grant(&books, client, request, found));
        drop(books);
        let grant = ready.map_or_else(|| Ladder::new(self, client, request).climb(), Ok)?;
        self.report_change();
        Ok(grant)
    }

    /// Records a block that has just come out of the heap, which is still locked, and finds its address.
    #[inline(always)]
    pub(super) fn grant(
        &self,
        books: &Books,
        client: Client<'_>,
        request: Request,
        (block, stamps): (Block, Stamps),
    ) -> Grant {
        self.record_request(client, request, Some(block.address()));
        (block, resolve(&books.aliases, block.address()), stamps)
    }

    /// Where the memory of a live block with that address is.
    pub(crate) fn real_address(&self, address: u64) -> u64 {
        resolve(&self.books.lock().aliases, address)
    }

    /// Takes a block back, with the work that still uses it. This calls no driver.
    ///
    /// `home` is the id of the timeline that the block was allocated for. If any other has work
    /// pending on it, the block waits in a queue. Otherwise it merges with its free neighbours at once.
    pub(crate) fn free(&self, block: Block, home: Option<u16>, stamps: Stamps) {
        drop(self.take_back(block, home, stamps));
        self.report_change();
    }

    /// The first half of `free`, which leaves the heap locked.
    #[inline(always)]
    pub(super) fn take_back(
        &self,
        block: Block,
        home: Option<u16>,
        mut stamps: Stamps,
    ) -> Locked<'_, Books> {
        let merges = |stamps: &Stamps| home.map_or(stamps.is_empty(), |id| stamps.is_within(id));
        if !merges(&stamps) {
            stamps.prune();
        }
        let mut books = self.books.lock();
        self.with_journal(|journal| journal.push(Event::Free(block.address())));
        let freed = if merges(&stamps) {
            books.heap.free(block, stamps)
        } else {
            books.awaited.join(&stamps);
            books.heap.free_in_order(block, stamps)
        };
        freed.expect("a block has one owner, which frees it once");
        books
    }

    /// Asks the drivers about the queued blocks' work, and about `more`, without blocking.
    pub(super) fn poll(&self, mut more: Stamps, except: Option<u16>) {
        let mut books = self.books.lock();
        books.awaited.prune();
        more.join(&books.awaited);
        drop(books);
        more.retain(|stamp| Some(stamp.timeline()) != except);
        more.poll();
    }

    /// The work on all free memory.
    pub(super) fn pending(&self) -> Stamps {
        self.books.lock().heap.pending().unwrap_or_default()
    }

    /// Waits on the host for some work. Free memory that had no other work on it becomes idle.
    pub(super) fn wait_for(&self, work: &Stamps) -> Result<()> {
        work.outlast()?;
        let mut books = self.books.lock();
        forget(&mut books.awaited, work);
        books.heap.settle(|stamps| forget(stamps, work));
        Ok(())
    }

    /// As `wait_for`, for the work at the front of a queue. It does not visit the blocks behind.
    pub(super) fn wait_for_oldest(&self, work: &Stamps) -> Result<()> {
        work.outlast()?;
        self.books.lock().heap.collect(|stamps| forget(stamps, work));
        Ok(())
    }

    /// Polls the work on the free memory. Memory whose work has ended becomes idle.
    pub(super) fn settle(&self) {
        self.pending().poll();
        self.books.lock().heap.settle(Stamps::prune);
    }

    /// Gives the idle memory back to the driver, and says how many bytes that was. If `waits`, it first
    /// waits for the work on the dropped buffers.
    pub(crate) fn trim(&self, waits: bool) -> Result<u64> {
        if waits {
            self.wait_for(&self.pending())?;
        } else {
            self.settle();
        }
        let trimmed = self.with_supply(|supply, parts| {
            self.with_journal(|journal| journal.push(Event::Trim));
            supply.trim(parts)
        });
        let spares = self.books.lock().reusable.take_spares();
        drop(spares);
        self.with_journal(Journal::write_now);
        self.report_change();
        trimmed
    }

    /// Gives all memory back to the driver before the pool is dropped. Until the drop, the card's other
    /// devices can still find this pool and wait for its memory. If this fails, the drop tries again and
    /// logs the error.
    pub(crate) fn close(&self) -> Result<u64> {
        self.wait_for(&self.pending())?;
        self.with_supply(|supply, parts| supply.trim(parts))
    }

    /// Takes both locks. The heap's is released for each call to the driver.
    pub(super) fn with_supply<R>(
        &self,
        work: impl FnOnce(&mut Supply, &mut Parts<'_, S>) -> R,
    ) -> R {
        let (supply, source) = &mut *self.supply.lock();
        work(supply, &mut Parts { lock: &self.books, books: Some(self.books.lock()), source })
    }

    pub(crate) fn stats(&self) -> Stats {
        let heap = &mut self.books.lock().heap;
        heap.settle(Stamps::prune);
        heap.stats()
    }

    /// How many handles to the device the owners of its live blocks hold.
    pub(crate) fn device_handles(&self) -> u64 {
        let books = self.books.lock();
        books.heap.running().live_blocks() - books.reusable.handles_saved()
    }

    pub(crate) fn reset_peaks(&self) {
        self.books.lock().heap.reset_peaks();
    }

    /// Whether `report_change` has anything to do.
    #[inline]
    pub(super) fn is_observed(&self) -> bool {
        self.journal.is_some() || self.profiler.is_some()
    }

    /// Tells the trace and the profile, if there are any, that blocks have come or gone. The heap is
    /// not locked.
    #[inline]
    pub(super) fn report_change(&self) {
        self.with_journal(Journal::write);
        if let Some(profiler) = &self.profiler {
            self.report_to(profiler);
        }
    }

    #[cold]
    fn report_to(&self, profiler: &Profiler) {
        let stats = *self.books.lock().heap.running();
        profiler.note_memory(&stats);
    }

    #[inline]
    pub(super) fn with_journal(&self, action: impl FnOnce(&Journal)) {
        if let Some(journal) = &self.journal {
            action(journal);
        }
    }

    #[inline]
    pub(super) fn record_request(&self, client: Client<'_>, request: Request, block: Option<u64>) {
        if let (Some(journal), Client::Stream(stream)) = (&self.journal, client) {
            let (bytes, stream) = (request.bytes(), stream.index.try_into().unwrap_or(u32::MAX));
            journal.push(Event::Request { block, bytes, stream, label: scope::label() });
        }
    }
}

impl<S: DriverSource> Drop for Pool<S> {
    fn drop(&mut self) {
        let (supply, source) = self.supply.get_mut();
        let pending = self.books.get_mut().heap.pending().unwrap_or_default();
        if !release("waiting for the work on a pool's memory", || pending.outlast()) {
            source.leak();
        }
        supply.abandon(source);
    }
}

/// Drops the stamps that are complete, or that `over` covers. A lost device's never complete.
fn forget(stamps: &mut Stamps, over: &Stamps) {
    stamps.retain(|stamp| !stamp.is_complete() && !over.covers(stamp));
}

/// A pool's heap and source, for the thread that holds its supply.
pub(super) struct Parts<'a, S> {
    lock: &'a Lock<Books>,
    /// Absent during a call to the driver.
    books: Option<Locked<'a, Books>>,
    pub(super) source: &'a mut S,
}

impl<S> Parts<'_, S> {
    pub(super) fn books(&mut self) -> &mut Books {
        self.books.get_or_insert_with(|| self.lock.lock())
    }

    pub(super) fn heap_and_source(&mut self) -> (&Heap<Stamps>, &S) {
        (&self.books.get_or_insert_with(|| self.lock.lock()).heap, self.source)
    }
}

// SAFETY: `Pool::new` makes the heap together with the supply, and `with_supply` pairs only those two.
unsafe impl<S: DriverSource> Holder for Parts<'_, S> {
    type Tag = Stamps;
    type Source = S;

    fn heap(&mut self) -> &mut Heap<Stamps> {
        &mut self.books().heap
    }

    fn call<R>(&mut self, call: impl FnOnce(&mut S) -> R) -> R {
        self.books = None;
        let result = call(self.source);
        let aliases = self.source.aliases().to_vec();
        self.books().aliases = aliases;
        result
    }
}
