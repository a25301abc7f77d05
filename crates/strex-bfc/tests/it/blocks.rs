//! Placement, bad input, statistics and reports.

use strex_bfc::{Cause, Error, FreeError, MAX_BYTES, MemoryKind, Options, Policy, RequestError};

use crate::{BOTH, GIB, KIB, MIB, allocator, out_of_memory, preallocated};

#[test]
fn the_smallest_hole_wins_and_then_the_lowest() {
    let mut allocator = allocator(preallocated(MIB));
    let blocks = [4, 1, 2, 1, 2, 1].map(|size| allocator.allocate(size * KIB).unwrap());
    for index in [2, 0, 4] {
        allocator.free(blocks[index]).unwrap();
    }
    for index in [2, 4, 0] {
        assert_eq!(allocator.allocate(2 * KIB - 255).unwrap().address(), blocks[index].address());
    }
}

#[test]
fn tensorflows_policy_splits_only_at_twice_the_request_or_at_the_waste_cap() {
    let size = |options: Options, bytes| {
        allocator(options.policy(Policy::TensorFlow)).allocate(bytes).unwrap().size()
    };
    assert_eq!(size(preallocated(2 * KIB), KIB), KIB);
    assert_eq!(size(preallocated(2 * KIB), KIB + 1), 2 * KIB);
    assert_eq!(size(preallocated(GIB), GIB - 128 * MIB), GIB - 128 * MIB);
    assert_eq!(size(preallocated(GIB), GIB - 127 * MIB), GIB);
    assert_eq!(size(preallocated(MIB).fragmentation_fraction(0.25), 768 * KIB), 768 * KIB);
    assert_eq!(size(preallocated(MIB).fragmentation_fraction(0.25), 769 * KIB), MIB);
    assert_eq!(size(preallocated(MIB).fragmentation_fraction(1e-30), MIB), MIB);
}

#[test]
fn alignment_leaves_its_padding_free() {
    for memory in BOTH {
        let mut allocator = allocator(Options::new().memory(memory));
        let first = allocator.allocate(1).unwrap();
        let aligned = allocator.allocate_aligned(1, 64 * KIB).unwrap();
        assert_eq!((aligned.address() - first.address(), aligned.size()), (64 * KIB, 256));
        assert_eq!(allocator.allocate(64 * KIB - 256).unwrap().address(), first.address() + 256);
        for log in 0..41 {
            assert_eq!(
                allocator.allocate_aligned(300, 1 << log).unwrap().address() % (1 << log),
                0
            );
        }
    }
}

#[test]
fn an_aligned_hole_behind_many_misaligned_ones_is_found_before_memory_runs_out() {
    let mut allocator = allocator(preallocated(200 * KIB));
    let blocks: Vec<_> = (0..800).map(|_| allocator.allocate(256).unwrap()).collect();
    for index in (1..790).step_by(4).chain([796]) {
        allocator.free(blocks[index]).unwrap();
    }
    assert_eq!(allocator.allocate_aligned(256, KIB).unwrap().address(), blocks[796].address());
}

#[test]
fn zero_bytes_and_odd_alignments_are_errors() {
    let mut allocator = allocator(Options::new());
    assert_eq!(allocator.allocate(0), Err(Error::Request(RequestError::Empty)));
    for align in [0, 3, u64::MAX] {
        assert_eq!(
            allocator.allocate_aligned(1, align),
            Err(RequestError::Alignment(align).into())
        );
    }
    assert_eq!(allocator.stats().source_calls, 0);
}

#[test]
fn an_oversized_request_is_an_error_and_a_small_one_then_succeeds() {
    for (memory, policy) in
        BOTH.into_iter().flat_map(|m| [(m, Policy::Tight), (m, Policy::TensorFlow)])
    {
        for limit in [GIB, u64::MAX] {
            let mut allocator =
                allocator(Options::new().memory(memory).policy(policy).limit(limit));
            for bytes in [limit.min(MAX_BYTES) + 1, 1 << 60, u64::MAX - 255, u64::MAX] {
                let report = out_of_memory(allocator.allocate(bytes));
                assert_eq!((report.cause(), report.requested_bytes()), (Cause::Exhausted, bytes));
            }
            assert_eq!(allocator.stats().source_calls, 0);
            out_of_memory(allocator.allocate_aligned(1, 1 << 63));
            assert_eq!(allocator.allocate(1).unwrap().size(), 256);
        }
    }
}

#[test]
fn the_largest_request_takes_bounded_bookkeeping() {
    for memory in BOTH {
        let mut allocator = allocator(Options::new().memory(memory));
        let block = allocator.allocate(MAX_BYTES).unwrap();
        assert!(allocator.stats().source_calls < 2000);
        out_of_memory(allocator.allocate(1));
        allocator.free(block).unwrap();
        assert_eq!(allocator.trim(), Ok(MAX_BYTES));
    }
}

#[test]
fn double_and_foreign_frees_are_errors_even_when_the_address_is_live() {
    let (mut ours, mut theirs) = (allocator(preallocated(KIB)), allocator(preallocated(KIB)));
    let (stale, foreign) = (ours.allocate(KIB).unwrap(), theirs.allocate(KIB).unwrap());
    assert_eq!(ours.free(foreign), Err(FreeError::Foreign(stale.address())));
    ours.free(stale).unwrap();
    let fresh = ours.allocate(KIB).unwrap();
    assert_eq!(ours.free(stale), Err(FreeError::AlreadyFreed(fresh.address())));
    assert_eq!(ours.stats().in_use_bytes, KIB);
    ours.free(fresh).unwrap();
}

#[test]
fn statistics_count_requested_and_rounded_bytes() {
    let mut allocator = allocator(Options::new());
    let blocks: Vec<_> = (1..1024).map(|bytes| allocator.allocate(bytes).unwrap()).collect();
    blocks[1..].iter().for_each(|&block| allocator.free(block).unwrap());
    let stats = allocator.stats();
    assert_eq!((stats.allocations, stats.frees, stats.largest_block_bytes), (1023, 1022, 1024));
    assert_eq!((stats.peak_requested_bytes, stats.peak_in_use_bytes), (1023 * 512, 654_336));
    assert_eq!((stats.requested_bytes, stats.in_use_bytes, stats.limit_bytes), (1, 256, None));
    allocator.reset_peaks();
    let stats = allocator.stats();
    assert_eq!((stats.peak_requested_bytes, stats.peak_in_use_bytes), (1, 256));
    assert_eq!((stats.peak_reserved_bytes, stats.largest_block_bytes), (2 * MIB, 0));
}

#[test]
fn the_report_tells_fragmentation_from_exhaustion() {
    let mut allocator = allocator(preallocated(3 * MIB));
    let blocks = [MIB; 3].map(|bytes| allocator.allocate(bytes).unwrap());
    allocator.free(blocks[0]).unwrap();
    assert_eq!(out_of_memory(allocator.allocate(2 * MIB)).cause(), Cause::Exhausted);
    allocator.free(blocks[2]).unwrap();
    let report = out_of_memory(allocator.allocate(2 * MIB));
    assert_eq!((report.cause(), report.memory()), (Cause::Fragmented, MemoryKind::Regions));
    assert_eq!(
        report.to_string(),
        "out of memory allocating 2 MiB: free memory is fragmented (limit 3 MiB, reserved \
         3 MiB, in use 1 MiB, live blocks 1, free 2 MiB, largest free block 1 MiB); \
         use pages instead of regions, or raise the limit"
    );
}
