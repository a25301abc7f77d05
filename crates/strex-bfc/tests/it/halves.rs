//! The heap and the supply apart, as a device's pool has them: queues of busy blocks, and other threads
//! that use the heap during every call to the source.

use std::collections::BTreeMap;

use fastrand::Rng;
use strex_bfc::halves::{Heap, Holder, Supply};
use strex_bfc::{Block, GRANULE, Lane, MemoryKind, Options, Request, Source, Tag};

use crate::driver::{Driver, PAGE, overlaps};
use crate::work::Work;
use crate::{BOTH, KIB, preallocated};

type Interruption = Box<dyn FnOnce(&mut Heap<Work>)>;

/// A heap, and a model of what its users hold.
struct Pool {
    heap: Heap<Work>,
    driver: Driver,
    rng: Rng,
    /// Whether other threads are at work during calls to the source.
    is_shared: bool,
    /// What another thread does during the next call to the source.
    interruption: Option<Interruption>,
    live: Vec<Block>,
    /// The last work on each granule.
    used: BTreeMap<u64, Work>,
    done: Work,
    operations: u64,
}

// SAFETY: `Pool::new` makes the heap together with the supply that the tests use it with.
unsafe impl Holder for Pool {
    type Tag = Work;
    type Source = Driver;

    fn heap(&mut self) -> &mut Heap<Work> {
        &mut self.heap
    }

    fn call<R>(&mut self, call: impl FnOnce(&mut Driver) -> R) -> R {
        self.let_others_work();
        let result = call(&mut self.driver);
        for range in std::mem::take(&mut self.driver.0.borrow_mut().released) {
            let live = self.live.iter().map(|block| (block.address(), block.size())).collect();
            assert!(!overlaps(&live, range.start, range.end - range.start), "a live block went");
            assert!(self.used.range(range).all(|(_, work)| work.is_within(&self.done)));
        }
        self.let_others_work();
        result
    }
}

fn bytes(bytes: u64) -> Request {
    Request::new(bytes).unwrap()
}

fn granules(block: Block) -> impl Iterator<Item = u64> {
    (block.address()..block.address() + block.size()).step_by(GRANULE as usize)
}

impl Pool {
    fn new(options: Options, capacity: u64) -> (Supply, Self) {
        let driver = Driver::new(capacity);
        let (supply, heap) = Supply::new(options, driver.page_size());
        let (is_shared, interruption, live, used, done, operations) = Default::default();
        let rng = Rng::with_seed(capacity);
        (supply, Self { heap, driver, rng, is_shared, interruption, live, used, done, operations })
    }

    fn let_others_work(&mut self) {
        if let Some(interrupt) = self.interruption.take() {
            interrupt(&mut self.heap);
        }
        if self.is_shared {
            (0..self.rng.u8(..3)).for_each(|_| self.use_heap());
        }
    }

    fn request(&mut self) -> (Request, Lane) {
        (bytes(self.rng.u64(1..6 * KIB)), Lane::Stream(self.rng.u32(..3)))
    }

    /// Does something that needs no source.
    fn use_heap(&mut self) {
        let (request, lane) = self.request();
        match self.rng.u8(..10) {
            0..2 => _ = self.heap.take(request, lane).map(|found| self.keep(found)),
            2 => _ = self.heap.take_oldest(request, |_| true).map(|found| self.keep(found)),
            3 => {
                self.done.join(&Work::on(self.rng.u32(..3), self.operations));
                self.heap.collect(|tag| tag.prune(&self.done));
                _ = self.heap.take_or_dequeue(request, lane).map(|found| self.keep(found));
            }
            4 => self.heap.settle(|tag| tag.prune(&self.done)),
            _ if self.live.is_empty() => {}
            choice => {
                let block = self.live.swap_remove(self.rng.usize(..self.live.len()));
                self.operations += 1;
                let mut work = Work::default();
                for _ in 0..self.rng.u8(..3) {
                    work.join(&Work::on(self.rng.u32(..3), self.operations));
                }
                self.used.extend(granules(block).map(|granule| (granule, work.clone())));
                let free = if choice < 7 { Heap::free_in_order } else { Heap::free };
                free(&mut self.heap, block, work).unwrap();
            }
        }
    }

    /// Checks that a new block is real memory, is nobody else's, and inherits all its pending work.
    fn keep(&mut self, (block, mut inherited): (Block, Work)) -> Block {
        let live = self.live.iter().map(|block| (block.address(), block.size())).collect();
        assert!(!overlaps(&live, block.address(), block.size()));
        inherited.join(&self.done);
        for granule in granules(block) {
            assert!(overlaps(&self.driver.0.borrow().memory, granule, 1));
            assert!(self.used.remove(&granule).is_none_or(|work| work.is_within(&inherited)));
        }
        self.live.push(block);
        block
    }
}

#[test]
fn blocks_stay_whole_while_others_use_the_heap_during_the_sources_calls() {
    for seed in 0..200 {
        let options = Options::new().memory(BOTH[seed as usize % 2]).min_region(2 * KIB);
        let options = options.limit((16 + seed % 7 * 4) * KIB).growth(seed % 5 > 0);
        let (mut supply, mut pool) = Pool::new(options, 24 * KIB + seed * 64);
        pool.is_shared = true;
        pool.driver.0.borrow_mut().chance = [0, 0, 10][seed as usize % 3];
        for _ in 0..100 {
            let (request, lane) = pool.request();
            let found = match pool.rng.u8(..8) {
                0 => supply.trim(&mut pool).map(|_| None),
                1..3 => supply.reclaim(&mut pool, request),
                3..5 => supply.grow(&mut pool, request, lane),
                _ => Ok(None),
            };
            if let Ok(Some(found)) = found {
                assert!(found.0.size() >= request.bytes());
                pool.keep(found);
            }
            pool.use_heap();
            let stats = pool.heap.stats();
            assert_eq!(stats.reserved_bytes, pool.driver.0.borrow().held, "seed {seed}");
            assert_eq!(stats.in_use_bytes, pool.live.iter().map(Block::size).sum(), "seed {seed}");
        }

        // Nothing has been mislaid.
        (pool.is_shared, pool.driver.0.borrow_mut().chance) = (false, 0);
        pool.live.drain(..).for_each(|block| pool.heap.free(block, Work::default()).unwrap());
        pool.done.join(&pool.heap.pending().unwrap_or_default());
        pool.used.clear();
        pool.heap.settle(|tag| tag.prune(&pool.done));
        supply.trim(&mut pool).unwrap();
        assert_eq!(pool.driver.0.borrow().taken(), BTreeMap::new(), "seed {seed}");
    }
}

#[test]
fn a_stream_that_loses_its_lane_while_pages_are_mapped_still_gets_its_block() {
    let (mut supply, mut pool) = Pool::new(Options::new().memory(MemoryKind::Pages), 64 * PAGE);
    // From here on, a new stream takes over the lane of one that has no holes.
    (0..64).for_each(|stream| assert_eq!(pool.heap.take(bytes(1), Lane::Stream(stream)), None));
    let grower = Lane::Stream(100);
    let mut grow = |pool: &mut Pool, size| supply.grow(pool, bytes(size), grower).unwrap().unwrap();
    let [newcomers, _live, low, high] = [PAGE; 4].map(|size| grow(&mut pool, size).0);
    pool.heap.free(high, Work::on(100, 1)).unwrap();
    pool.interruption = Some(Box::new(move |heap| {
        heap.free(newcomers, Work::on(101, 1)).unwrap();
        heap.free(low, Work::default()).unwrap();
    }));
    let (block, inherited) = grow(&mut pool, 3 * PAGE);
    assert_eq!((block.size(), inherited), (3 * PAGE, Work::on(100, 1)));
    assert_eq!(pool.heap.stats().in_use_bytes, 4 * PAGE);
}

/// A full heap of four blocks of 1 KiB, which are freed in order with this work.
fn queued(work: [Work; 4]) -> (Heap<Work>, [u64; 4]) {
    let (mut supply, mut pool) = Pool::new(preallocated(4 * KIB), 4 * KIB);
    let first = supply.grow(&mut pool, bytes(KIB), Lane::Idle).unwrap().unwrap().0;
    let mut next = || pool.heap.take(bytes(KIB), Lane::Idle).unwrap().0;
    let blocks = [first, next(), next(), next()];
    blocks
        .into_iter()
        .zip(work)
        .for_each(|(block, work)| pool.heap.free_in_order(block, work).unwrap());
    (pool.heap, blocks.map(|block| block.address()))
}

fn two_streams_in_turn() -> [Work; 4] {
    [Work::on(1, 1), Work::on(2, 1), Work::on(1, 2), Work::on(2, 2)]
}

#[test]
fn queued_blocks_keep_their_own_work_and_come_back_oldest_first() {
    let (mut heap, addresses) = queued(two_streams_in_turn());
    let stats = heap.stats();
    assert_eq!((stats.in_use_bytes, stats.pending_bytes, heap.spare_bytes()), (0, 4 * KIB, 0));
    assert_eq!(heap.take(bytes(KIB), Lane::Stream(3)), None);
    for (address, work) in addresses.into_iter().zip(two_streams_in_turn()) {
        assert_eq!(heap.oldest(|_| true), Some(&work));
        let (block, inherited) = heap.take_oldest(bytes(KIB), |_| true).unwrap();
        assert_eq!((block.address(), inherited), (address, work));
    }
    assert_eq!((heap.backlog(|_| true), heap.spare_bytes()), (0, 0));
}

#[test]
fn only_the_queues_that_are_asked_for_count_and_give_blocks() {
    let (mut heap, addresses) = queued(two_streams_in_turn());
    let second = |work: &Work| work.lane() == Lane::Stream(2);
    assert_eq!((heap.backlog(second), heap.oldest(second)), (2 * KIB, Some(&Work::on(2, 1))));
    assert_eq!(heap.take_oldest(bytes(2 * KIB), second), None);
    let (block, _) = heap.take_oldest(bytes(2 * KIB), |_| true).unwrap();
    assert_eq!(block.address(), addresses[0]);
}

#[test]
fn a_stream_takes_finished_blocks_before_it_empties_its_own_queue() {
    let (mut heap, addresses) = queued(two_streams_in_turn());
    heap.collect(|work| work.prune(&Work::on(1, 1)));
    assert_eq!((heap.backlog(|_| true), heap.spare_bytes()), (3 * KIB, KIB));
    let mut take = |lane| {
        let address = heap.take_or_dequeue(bytes(KIB), lane).map(|(block, _)| block.address());
        (address, heap.backlog(|_| true))
    };
    assert_eq!(take(Lane::Stream(2)), (Some(addresses[0]), 3 * KIB));
    assert_eq!(take(Lane::Idle), (None, 3 * KIB));
    let rest = [Some(addresses[1]), Some(addresses[3]), None].map(|address| (address, KIB));
    assert_eq!([Lane::Stream(2); 3].map(take), rest);
}

#[test]
fn a_run_of_misses_does_not_visit_every_queued_block_each_time() {
    let (mut supply, mut pool) = Pool::new(preallocated(10_000 * KIB), 10_000 * KIB);
    let mut found = supply.grow(&mut pool, bytes(KIB), Lane::Idle).unwrap();
    for number in 1.. {
        let Some((block, _)) = found else { break };
        pool.heap.free_in_order(block, Work::on(1, number)).unwrap();
        found = pool.heap.take(bytes(KIB), Lane::Idle);
    }
    let mut visits = 0;
    for done in 1..=1000 {
        pool.heap.collect(|work| {
            visits += 1;
            work.prune(&Work::on(1, done));
        });
        assert_eq!(pool.heap.backlog(|_| true), (10_000 - done) * KIB);
    }
    assert!(visits <= 10_000 + 70 * 1000, "{visits} visits");
}

#[test]
fn among_many_gaps_a_request_still_finds_the_one_place_that_fits_the_limit() {
    let options = Options::new().memory(MemoryKind::Pages).limit(1000 * PAGE);
    let mut allocator = strex_bfc::Allocator::new(Driver::new(u64::MAX), options);
    let mut allocate = |size| allocator.allocate(size).unwrap();
    let pairs = Vec::from_iter((0..200).map(|_| [allocate(2 * PAGE), allocate(PAGE)]));
    // A gap of one page between two half pages, which is the only place for two pages at that cost.
    let special = [PAGE / 2, 2 * PAGE, PAGE / 2].map(&mut allocate);
    pairs.iter().for_each(|pair| allocator.free(pair[0]).unwrap());
    allocator.free(special[1]).unwrap();
    allocator.trim().unwrap();
    let room = 1000 * PAGE - allocator.stats().reserved_bytes;
    allocator.allocate(room - PAGE).unwrap();
    assert_eq!(allocator.allocate(2 * PAGE).unwrap().address(), special[1].address());
}
