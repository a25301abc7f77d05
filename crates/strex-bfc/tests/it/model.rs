//! Random programs, checked at each step against a model made of plain lists.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strex_bfc::{
    Allocator, Block, Error, FreeError, GRANULE, Hole, Lane, MemoryKind, Options, Policy, Request,
    Tag,
};

use crate::driver::{Driver, PAGE, overlaps};
use crate::work::{Work, climb};
use crate::{BOTH, KIB, MIB};

#[derive(Clone, Debug)]
struct Setup {
    memory: MemoryKind,
    policy: Policy,
    limit: u64,
    capacity: u64,
    growth: bool,
    collection: bool,
    longest_range: u64,
    mappings: u32,
    /// Sizes are multiplied by this, which makes mappings longer than a page.
    scale: u64,
}

impl Setup {
    fn allocator<T: Tag>(&self, chance: u32) -> (Allocator<Driver, T>, Driver) {
        let driver = Driver::new(self.capacity * self.scale);
        driver.0.borrow_mut().longest_range = self.longest_range.saturating_mul(self.scale);
        driver.0.borrow_mut().mappings_left = self.mappings;
        driver.0.borrow_mut().chance = chance;
        let options = Options::new().memory(self.memory).policy(self.policy).min_region(2 * KIB);
        let options = options.limit(self.limit()).growth(self.growth);
        (Allocator::tagged(driver.clone(), options.garbage_collection(self.collection)), driver)
    }

    fn limit(&self) -> u64 {
        self.limit.saturating_mul(self.scale)
    }
}

fn setup() -> impl Strategy<Value = Setup> {
    let mostly = || prop::bool::weighted(0.8);
    (
        prop::sample::select(&BOTH[..]),
        prop_oneof![3 => Just(Policy::Tight), 1 => Just(Policy::TensorFlow)],
        prop_oneof![3 => 16 * KIB..128 * KIB, 1 => Just(u64::MAX)],
        prop_oneof![32 * KIB..128 * KIB, Just(MIB)],
        (mostly(), mostly()),
        prop_oneof![1 => 16 * KIB..64 * KIB, 3 => Just(u64::MAX)],
        prop_oneof![1 => 1..40u32, 3 => Just(u32::MAX)],
        prop_oneof![15 => Just(1), 1 => Just(48)],
    )
        .prop_map(
            |(
                memory,
                policy,
                limit,
                capacity,
                (growth, collection),
                longest_range,
                mappings,
                scale,
            )| Setup {
                memory,
                policy,
                limit,
                capacity,
                growth,
                collection,
                longest_range,
                mappings,
                scale,
            },
        )
}

#[derive(Clone, Debug)]
enum Step {
    Allocate {
        bytes: u64,
        align: u64,
        stream: u32,
    },
    /// Frees a live block, after work on the streams whose bits are set.
    Free {
        index: usize,
        streams: u32,
    },
    Complete {
        stream: u32,
    },
    Settle,
    Trim,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let bytes = prop_oneof![1..KIB, Just(2 * KIB), 1..8 * KIB, 1..24 * KIB];
    let align = prop_oneof![5 => Just(1), 1 => (0..15).prop_map(|log| 1u64 << log)];
    let streams = prop_oneof![(0..3).prop_map(|stream| 1u32 << stream), 0..8u32];
    let step = prop_oneof![
        20 => (bytes, align, 0..3u32).prop_map(|(bytes, align, stream)| Step::Allocate { bytes, align, stream }),
        17 => (0..1000usize, streams).prop_map(|(index, streams)| Step::Free { index, streams }),
        3 => (0..3u32).prop_map(|stream| Step::Complete { stream }),
        1 => Just(Step::Settle),
        1 => Just(Step::Trim),
    ];
    prop::collection::vec(step, 1..200)
}

struct Model {
    setup: Setup,
    allocator: Allocator<Driver, Work>,
    driver: Driver,
    streams: u32,
    live: Vec<(Block, u64, Work)>,
    /// Freed memory, with the work that may still touch it.
    busy: Vec<(Range<u64>, Work)>,
    done: Work,
    clock: u64,
}

impl Model {
    fn new(setup: &Setup, streams: u32, chance: u32) -> Self {
        let (allocator, driver) = setup.allocator(chance);
        let (setup, live, busy, done) = (setup.clone(), Vec::new(), Vec::new(), Work::default());
        Self { setup, allocator, driver, streams, live, busy, done, clock: 0 }
    }

    /// A sparse id.
    fn stream(&self, number: u32) -> u32 {
        number % self.streams * 1000
    }

    fn unfinished_in(&self, range: &Range<u64>) -> Work {
        let mut work = Work::default();
        let touching = self.busy.iter().filter(|(r, _)| r.start < range.end && range.start < r.end);
        touching.for_each(|(_, tag)| work.join(tag));
        work.prune(&self.done);
        work
    }

    /// Gives the block that it allocates, if any.
    fn step(&mut self, step: &Step) -> Option<Block> {
        let mut allocated = None;
        self.clock += 1;
        match *step {
            Step::Allocate { bytes, align, stream } => {
                let lane = Lane::Stream(self.stream(stream));
                allocated = self.allocate(bytes * self.setup.scale, align, lane);
            }
            Step::Free { .. } if self.live.is_empty() => {}
            Step::Free { index, streams } => {
                let (block, _, mut tag) = self.live.swap_remove(index % self.live.len());
                for number in (0..3).filter(|number| streams >> number & 1 == 1) {
                    tag.join(&Work::on(self.stream(number), self.clock));
                }
                self.busy.push((span(block), tag.clone()));
                assert_eq!(self.allocator.free_tagged(block, tag.clone()), Ok(()));
                let again = self.allocator.free_tagged(block, tag);
                assert_eq!(again, Err(FreeError::AlreadyFreed(block.address())));
            }
            Step::Complete { stream } => self.done.join(&Work::on(self.stream(stream), self.clock)),
            Step::Settle => self.allocator.settle(|tag| tag.prune(&self.done)),
            Step::Trim => {
                // With one stream, what a trim releases must not depend on what has completed.
                if self.streams == 1 {
                    self.finish_work();
                }
                let held = self.driver.0.borrow().held;
                if let Ok(bytes) = self.allocator.trim() {
                    assert_eq!(bytes, held - self.driver.0.borrow().held);
                }
            }
        }
        self.check();
        allocated
    }

    fn finish_work(&mut self) {
        (0..3).for_each(|number| self.done.join(&Work::on(self.stream(number), self.clock)));
        self.allocator.settle(|tag| tag.prune(&self.done));
    }

    fn allocate(&mut self, bytes: u64, align: u64, lane: Lane) -> Option<Block> {
        let request = Request::aligned(bytes, align).unwrap();
        let need = bytes.next_multiple_of(GRANULE);
        // A request that cannot succeed, for its side effect: a second stream parts the lanes.
        assert!(self.allocator.take(Request::new(u64::MAX).unwrap(), lane).is_none());
        let best = self.best_fit(need, align, lane);
        let (block, tag) = match climb(&mut self.allocator, request, lane, &mut self.done) {
            Ok(taken) => taken,
            Err(error) => {
                assert_eq!(best, None);
                assert!(
                    matches!(error, Error::Source(_)) || !self.must_fit(need, align),
                    "{error:?}"
                );
                return None;
            }
        };
        if let Some(hole) = best {
            let start = hole.address.next_multiple_of(align);
            let whole = hole.address + hole.size - start;
            let unsplit = self.setup.policy == Policy::TensorFlow && whole < 2 * need;
            assert_eq!(span(block), start..start + if unsplit { whole } else { need });
        }
        assert!(block.address().is_multiple_of(align.max(GRANULE)) && block.size() >= need);
        assert!(self.unfinished_in(&span(block)).is_within(&tag), "the block lost a stamp");
        self.live.push((block, bytes, tag));
        Some(block)
    }

    fn best_fit(&self, need: u64, align: u64, lane: Lane) -> Option<Hole> {
        let holes = self.allocator.holes().into_iter();
        let fitting = holes.filter(|hole| {
            let end = hole.address + hole.size;
            [Lane::Idle, lane].contains(&hole.lane)
                && hole.address.next_multiple_of(align) + need <= end
        });
        fitting.min_by_key(|hole| (self.is_tail(hole), hole.size, hole.address))
    }

    /// Whether the hole ends the mapped part of the newest range, short of the range's end.
    fn is_tail(&self, hole: &Hole) -> bool {
        let (card, end) = (self.driver.0.borrow(), hole.address + hole.size);
        card.reserved.last().is_some_and(|range| {
            range.contains(&hole.address)
                && end < range.end
                && !overlaps(&card.memory, end, range.end - end)
        })
    }

    /// Whether the request fits beside the regions or mappings that live blocks pin.
    fn must_fit(&self, need: u64, align: u64) -> bool {
        let card = self.driver.0.borrow();
        let live = self.live_spans();
        let pinned = card.memory.iter().filter(|&(&start, &size)| overlaps(&live, start, size));
        let slack = match self.setup.memory {
            MemoryKind::Regions => 0,
            // The request's own ends may pin a mapping each.
            _ => 2 * card.memory.values().max().unwrap_or(&0).max(&PAGE) + 2 * PAGE,
        };
        let wanted = pinned.map(|(_, size)| size).sum::<u64>()
            + need
            + (align - 1) / GRANULE * GRANULE
            + slack;
        let reliable = card.chance == 0 && self.setup.collection && card.longest_range == u64::MAX;
        let tight = self.setup.policy == Policy::Tight && align <= GRANULE;
        reliable && tight && wanted <= self.setup.limit().min(card.capacity)
    }

    fn live_spans(&self) -> BTreeMap<u64, u64> {
        self.live.iter().map(|(block, ..)| (block.address(), block.size())).collect()
    }

    fn check(&mut self) {
        let released = std::mem::take(&mut self.driver.0.borrow_mut().released);
        for range in released {
            assert_eq!(self.unfinished_in(&range), Work::default(), "released while busy");
        }
        let (card, holes) = (self.driver.0.borrow(), self.allocator.holes());

        // Blocks and holes tile exactly what the driver holds.
        let mut pieces: Vec<_> = self.live.iter().map(|(block, ..)| span(*block)).collect();
        pieces.extend(holes.iter().map(|hole| hole.address..hole.address + hole.size));
        pieces.sort_by_key(|piece| piece.start);
        let spans = &card.taken();
        let held = card.memory.iter().map(|(&start, size)| start..start + size);
        assert_eq!(runs(pieces.into_iter(), spans), runs(held, spans));

        for pair in holes.windows(2) {
            let touch = pair[0].address + pair[0].size == pair[1].address;
            let apart = self.streams > 1 && pair[0].lane != pair[1].lane;
            assert!(!touch || apart || spans.contains_key(&pair[1].address), "unmerged: {pair:?}");
        }

        let stats = self.allocator.stats();
        let pending = holes.iter().filter(|hole| hole.lane != Lane::Idle);
        assert_eq!(stats.pending_bytes, pending.map(|hole| hole.size).sum());
        assert_eq!(stats.largest_free_bytes, holes.iter().map(|hole| hole.size).max().unwrap_or(0));
        assert_eq!(stats.in_use_bytes, self.live.iter().map(|(block, ..)| block.size()).sum());
        assert_eq!(stats.requested_bytes, self.live.iter().map(|(_, bytes, _)| bytes).sum());
        assert_eq!(stats.live_blocks(), self.live.len() as u64);
        assert_eq!((stats.reserved_bytes, stats.peak_reserved_bytes), (card.held, card.peak));
        assert_eq!((stats.segments, stats.source_calls), (card.memory.len() as u64, card.calls));
        assert!(card.peak <= self.setup.limit());
    }

    /// Gives everything back, by trimming or by dropping the allocator.
    fn finish(mut self, trim: bool) {
        self.driver.0.borrow_mut().chance = 0;
        if trim {
            while !self.live.is_empty() {
                self.step(&Step::Free { index: 0, streams: 1 });
            }
            self.finish_work();
            self.allocator.trim().unwrap();
        } else {
            drop(self.allocator);
        }
        let card = self.driver.0.borrow();
        assert!(card.memory.is_empty() && card.ranges.is_empty());
    }
}

fn span(block: Block) -> Range<u64> {
    block.address()..block.address() + block.size()
}

/// Joins the pieces that touch, except where one of `spans` starts.
fn runs(pieces: impl Iterator<Item = Range<u64>>, spans: &BTreeMap<u64, u64>) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for piece in pieces {
        match runs.last_mut() {
            Some(run) if run.end == piece.start && !spans.contains_key(&run.end) => {
                run.end = piece.end
            }
            _ => runs.push(piece),
        }
    }
    runs
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 160,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn invariants_hold_while_the_source_fails_at_random(
        setup in setup(),
        steps in steps(),
        streams in 1..=3u32,
        chance in prop::sample::select(&[0, 0, 3, 20][..]),
        trim: bool,
    ) {
        let mut model = Model::new(&setup, streams, chance);
        for step in &steps {
            model.step(step);
        }
        model.finish(trim);
    }

    #[test]
    fn one_stream_is_placed_like_no_tags_whatever_has_completed(setup in setup(), steps in steps()) {
        let mut model = Model::new(&setup, 1, 0);
        let (mut untagged, _) = setup.allocator::<()>(0);
        let mut live = Vec::new();
        for step in &steps {
            let block = model.step(step);
            match *step {
                Step::Allocate { bytes, align, .. } => {
                    let twin = untagged.allocate_aligned(bytes * setup.scale, align).ok();
                    prop_assert_eq!(block.map(span), twin.map(span));
                    live.extend(twin);
                }
                Step::Free { index, .. } if !live.is_empty() => {
                    untagged.free(live.swap_remove(index % live.len())).unwrap();
                }
                Step::Trim => drop(untagged.trim().unwrap()),
                _ => {}
            }
        }
    }
}

/// Thousands of holes in one bin, which the programs above are too short to make.
#[test]
fn best_fit_stays_exact_among_many_holes_of_nearly_one_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut allocator = crate::allocator(crate::preallocated(8 << 30));
    let size = |rng: &mut fastrand::Rng| MIB + GRANULE * rng.u64(..6);
    let mut live: Vec<Block> =
        (0..3000).map(|_| allocator.allocate(size(&mut rng)).unwrap()).collect();
    for round in 0..2000 {
        for _ in 0..if round % 1000 == 0 { 900 } else { rng.usize(..2) } {
            allocator.free(live.swap_remove(rng.usize(..live.len()))).unwrap();
        }
        let bytes = size(&mut rng);
        let fitting = allocator.holes().into_iter().filter(|hole| hole.size >= bytes);
        let best = fitting.min_by_key(|hole| (hole.size, hole.address)).unwrap();
        live.push(allocator.allocate(bytes).unwrap());
        assert_eq!(live.last().unwrap().address(), best.address);
    }
}
