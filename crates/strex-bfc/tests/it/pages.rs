//! Mapping and remapping.

use strex_bfc::{AddressSource, Allocator, Cause, MemoryKind, Options};

use crate::driver::Driver;
use crate::{GIB, KIB, MIB, allocator, out_of_memory};

#[test]
fn growth_leaves_no_seams() {
    let mut allocator = allocator(Options::new());
    let blocks = [MIB, 3 * MIB + 256, 5 * MIB].map(|bytes| allocator.allocate(bytes).unwrap());
    assert_eq!(blocks[2].address() - blocks[0].address(), 4 * MIB + 256);
    assert_eq!(allocator.stats().reserved_bytes, 10 * MIB);
}

#[test]
fn pressure_from_the_limit_or_the_source_moves_only_the_pages_that_are_needed() {
    for (limit, capacity) in [(40 * MIB, u64::MAX), (u64::MAX, 40 * MIB)] {
        let source = AddressSource::new().with_capacity(capacity);
        let mut allocator = Allocator::new(source, Options::new().limit(limit));
        let blocks = [4 * MIB; 10].map(|bytes| allocator.allocate(bytes).unwrap());
        blocks.into_iter().skip(1).step_by(2).for_each(|block| allocator.free(block).unwrap());
        // The last hole is extended, so only three of the five pages come from the others.
        assert_eq!(allocator.allocate(10 * MIB).unwrap().address(), blocks[9].address());
        assert_eq!(allocator.source().traffic().released_bytes, 6 * MIB);
        allocator.allocate(10 * MIB).unwrap();
        assert_eq!(allocator.stats().in_use_bytes, 40 * MIB);
    }
}

#[test]
fn a_request_that_remapping_cannot_serve_unmaps_nothing() {
    let mut allocator = allocator(Options::new().limit(8 * MIB));
    let blocks = [MIB; 8].map(|bytes| allocator.allocate(bytes).unwrap());
    [0, 1, 3, 5].into_iter().for_each(|index| allocator.free(blocks[index]).unwrap());
    assert_eq!(out_of_memory(allocator.allocate(4 * MIB)).cause(), Cause::Fragmented);
    assert_eq!(allocator.source().traffic().released_bytes, 0);
}

#[test]
fn a_large_block_takes_few_calls() {
    let mut allocator = allocator(Options::new());
    allocator.allocate(80 * GIB).unwrap();
    assert!(allocator.stats().source_calls <= 1100);
}

#[test]
fn mappings_are_large_far_from_the_limit_and_small_near_it_or_in_a_small_pool() {
    for (limit, bytes, mappings) in [
        (80 * GIB, 4000 * MIB, 50),
        (u64::MAX, 4000 * MIB, 50),
        (4 * GIB, 4000 * MIB, 1000),
        (80 * GIB, 64 * MIB, 16),
    ] {
        let mut allocator = allocator(Options::new().limit(limit));
        allocator.allocate(bytes).unwrap();
        assert_eq!(allocator.stats().source_calls, 1 + mappings, "{limit} {bytes}");
    }
}

#[test]
fn a_source_with_only_short_ranges_gives_several() {
    let driver = Driver::new(GIB);
    driver.0.borrow_mut().longest_range = 64 * KIB;
    let mut allocator = Allocator::new(driver.clone(), Options::new());
    for _ in 0..4 {
        allocator.allocate(48 * KIB).unwrap();
    }
    assert_eq!(driver.0.borrow().ranges.len(), 4);
    assert_eq!(out_of_memory(allocator.allocate(65 * KIB)).cause(), Cause::Refused);
}

#[test]
fn a_limit_below_one_page_is_named_as_the_cause() {
    let mut allocator = allocator(Options::new().memory(MemoryKind::Pages).limit(MIB));
    assert!(out_of_memory(allocator.allocate(1)).remedy().contains("less than one page"));
}

#[test]
fn regions_take_over_for_good_when_the_source_stops_mapping() {
    let driver = Driver::new(MIB);
    driver.0.borrow_mut().mappings_left = 4;
    let mut allocator = Allocator::new(driver.clone(), Options::new().min_region(KIB));
    let mapped = allocator.allocate(4 * KIB).unwrap();
    assert_eq!(allocator.memory(), MemoryKind::Pages);
    let beyond = allocator.allocate(8 * KIB).unwrap();
    assert_eq!(allocator.memory(), MemoryKind::Regions);

    // The pages that it has still serve.
    allocator.free(mapped).unwrap();
    let again = allocator.allocate(4 * KIB).unwrap();
    assert_eq!(again.address(), mapped.address());
    [again, beyond].into_iter().for_each(|block| allocator.free(block).unwrap());
    assert_eq!(allocator.trim().unwrap(), 12 * KIB);
    assert!(driver.0.borrow().ranges.is_empty());
}
