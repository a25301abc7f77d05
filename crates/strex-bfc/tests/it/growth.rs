//! Growth, limits, back-pedalling, collection and trimming.

use strex_bfc::{AddressSource, Allocator, Cause, Error, MemoryKind, Options, Policy};

use crate::driver::{Driver, Fault};
use crate::{BOTH, GIB, KIB, MIB, allocator, out_of_memory, preallocated};

fn regions(policy: Policy) -> Options {
    Options::new().memory(MemoryKind::Regions).policy(policy)
}

#[test]
fn an_empty_pool_hands_out_its_whole_limit_whatever_it_held_before() {
    for policy in [Policy::Tight, Policy::TensorFlow] {
        let options = regions(policy).min_region(256).limit(1024);
        let mut allocator = Allocator::new(Driver::new(GIB), options);
        let first = allocator.allocate(256).unwrap();
        allocator.free(first).unwrap();
        assert_eq!(allocator.allocate(1024).unwrap().size(), 1024);
        let card = allocator.source().0.borrow();
        assert_eq!((&card.asked[..], card.peak), (&[256, 1024][..], 1024));
    }
}

#[test]
fn without_collection_nothing_goes_back_to_make_room() {
    let mut allocator = allocator(regions(Policy::Tight).limit(4 * MIB).garbage_collection(false));
    let first = allocator.allocate(1).unwrap();
    allocator.free(first).unwrap();
    assert!(out_of_memory(allocator.allocate(4 * MIB)).remedy().contains("garbage collection"));
    assert_eq!(allocator.source().traffic().released_bytes, 0);
}

#[test]
fn preallocation_asks_once_for_the_limit_and_not_for_the_card() {
    let mut allocator = Allocator::new(Driver::new(16 * GIB), preallocated(GIB));
    allocator.allocate(1).unwrap();
    assert_eq!(allocator.source().0.borrow().asked, [GIB]);
}

#[test]
fn preallocation_settles_for_what_the_source_has() {
    for memory in BOTH {
        let source = AddressSource::new().with_capacity(10 * GIB + 2 * MIB);
        let mut allocator = Allocator::new(source, preallocated(80 * GIB).memory(memory));
        allocator.allocate(1).unwrap();
        assert!((9 * GIB..=10 * GIB + 2 * MIB).contains(&allocator.stats().reserved_bytes));
    }
}

#[test]
fn with_no_limit_there_is_nothing_to_preallocate() {
    for memory in BOTH {
        let mut allocator = allocator(Options::new().memory(memory).growth(false));
        allocator.allocate(1).unwrap();
        assert_eq!(allocator.stats().reserved_bytes, 2 * MIB);
    }
}

#[test]
fn tensorflows_regions_double_and_back_pedal_by_a_tenth() {
    let mut allocator = Allocator::new(Driver::new(13 * MIB), regions(Policy::TensorFlow));
    for bytes in [2 * MIB, 4 * MIB, MIB] {
        allocator.allocate(bytes).unwrap();
    }
    assert_eq!(
        allocator.source().0.borrow().asked,
        [2 * MIB, 4 * MIB, 8 * MIB, 7_549_952, 6_795_008]
    );
}

#[test]
fn a_request_for_all_that_the_source_has_succeeds_and_a_larger_one_names_the_device() {
    for memory in BOTH {
        let mut allocator = Allocator::new(Driver::new(100 * KIB), Options::new().memory(memory));
        assert_eq!(out_of_memory(allocator.allocate(101 * KIB)).cause(), Cause::Refused);
        assert_eq!(allocator.stats().reserved_bytes, 0);
        allocator.allocate(100 * KIB).unwrap();
    }
}

#[test]
fn trimming_gives_everything_back_and_says_how_much() {
    for memory in BOTH {
        let mut allocator = allocator(Options::new().memory(memory));
        let blocks = [1, 30 * MIB, 5 * MIB].map(|bytes| allocator.allocate(bytes).unwrap());
        let reserved = allocator.stats().reserved_bytes;
        blocks.into_iter().for_each(|block| allocator.free(block).unwrap());
        assert_eq!(allocator.trim(), Ok(reserved));
        let (stats, traffic) = (allocator.stats(), allocator.source().traffic());
        assert_eq!((stats.in_use_bytes, stats.reserved_bytes, traffic.held_bytes), (0, 0, 0));
        assert_eq!(traffic.released_bytes, traffic.acquired_bytes);
    }
}

#[test]
fn a_failing_source_passes_its_error_up_and_loses_nothing() {
    for memory in BOTH {
        let driver = Driver::new(GIB);
        let mut allocator = Allocator::new(driver.clone(), Options::new().memory(memory));
        let block = allocator.allocate(KIB).unwrap();
        driver.0.borrow_mut().chance = 100;
        assert_eq!(allocator.allocate(4 * MIB), Err(Error::Source(Fault)));
        allocator.free(block).unwrap();
        assert_eq!(allocator.trim(), Err(Fault));
        assert_eq!(allocator.allocate(KIB).unwrap().address(), block.address());
    }
}

#[test]
fn a_repeated_step_makes_no_driver_calls() {
    for (memory, seed) in
        BOTH.into_iter().flat_map(|memory| (0..20).map(move |seed| (memory, seed)))
    {
        let mut allocator = allocator(Options::new().memory(memory));
        let mut step = || {
            let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
            for _ in 0..300 {
                live.push(allocator.allocate(rng.u64(1..64) << rng.u32(8..22)).unwrap());
                if rng.bool() {
                    allocator.free(live.swap_remove(rng.usize(..live.len()))).unwrap();
                }
            }
            live.into_iter().for_each(|block| allocator.free(block).unwrap());
            allocator.stats().source_calls
        };
        let calls = [(); 12].map(|()| step());
        let warm_after = if memory == MemoryKind::Pages { 0 } else { 3 };
        assert_eq!(calls[warm_after], calls[11], "{memory:?}, seed {seed}: {calls:?}");
    }
}

#[test]
fn the_default_kind_of_memory_follows_the_policy_the_limit_and_the_source() {
    assert_eq!(allocator(Options::new()).memory(), MemoryKind::Pages);
    assert_eq!(allocator(Options::new().policy(Policy::TensorFlow)).memory(), MemoryKind::Regions);
    assert_eq!(allocator(Options::new().limit(MIB)).memory(), MemoryKind::Regions);
    let plain = AddressSource::new().with_page_size(None);
    assert_eq!(
        Allocator::new(plain, Options::new().memory(MemoryKind::Pages)).memory(),
        MemoryKind::Regions
    );
}
