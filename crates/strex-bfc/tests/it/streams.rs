//! Tags, and the ladder that a device climbs.

use strex_bfc::{AddressSource, Allocator, Block, Growth, Lane, MemoryKind, Options, Request};

use crate::work::{Work, climb};
use crate::{BOTH, GIB, KIB, MIB, preallocated};

const A: Lane = Lane::Stream(7);
const B: Lane = Lane::Stream(65_535);

struct Device {
    allocator: Allocator<AddressSource, Work>,
    done: Work,
}

fn bytes(bytes: u64) -> Request {
    Request::new(bytes).unwrap()
}

fn work(lane: Lane) -> Work {
    let Lane::Stream(stream) = lane else { return Work::default() };
    Work::on(stream, 1)
}

impl Device {
    fn new(options: Options) -> Self {
        Self { allocator: Allocator::tagged(AddressSource::new(), options), done: Work::default() }
    }

    fn allocate(&mut self, size: u64, lane: Lane) -> Block {
        climb(&mut self.allocator, bytes(size), lane, &mut self.done).unwrap().0
    }

    fn free(&mut self, block: Block, lane: Lane) {
        self.allocator.free_tagged(block, work(lane)).unwrap();
    }

    fn finish_all(&mut self) {
        self.allocator.settle(|tag| *tag = Work::default());
    }
}

#[test]
fn a_busy_block_serves_its_own_stream_at_once_and_another_behind_its_tag() {
    let mut device = Device::new(preallocated(MIB));
    let block = device.allocate(MIB, A);
    device.free(block, A);
    assert_eq!(device.allocator.stats().pending_bytes, MIB);
    assert_eq!(device.allocator.take(bytes(KIB), A).unwrap().1, work(A));
    for lane in [B, Lane::Idle, Lane::Mixed, Lane::Stream(u32::MAX)] {
        assert_eq!(device.allocator.take(bytes(KIB), lane), None);
    }
    assert_eq!(device.allocator.take_any(bytes(KIB)).unwrap().1, work(A));
}

#[test]
fn blocks_that_alternate_between_streams_merge_into_one() {
    for finished in [false, true] {
        let mut device = Device::new(preallocated(MIB));
        let lanes = [A, B].repeat(8);
        let blocks: Vec<_> = lanes.iter().map(|&lane| device.allocate(64 * KIB, lane)).collect();
        blocks.into_iter().zip(lanes).for_each(|(block, lane)| device.free(block, lane));
        let (taken, streams) = if finished {
            device.finish_all();
            (device.allocator.take(bytes(MIB), A), 0)
        } else {
            (device.allocator.take_any(bytes(MIB)), 2)
        };
        assert_eq!(taken.unwrap().1.0.len(), streams);
    }
}

#[test]
fn a_busy_fragment_does_not_taint_the_idle_memory_beside_it() {
    for memory in BOTH {
        let mut device = Device::new(preallocated(GIB).memory(memory));
        for _ in 0..100 {
            let fragment = device.allocate(KIB, B);
            device.free(fragment, B);
            let (_, tag) = device.allocator.take(bytes(MIB), A).unwrap();
            assert_eq!(tag, Work::default());
        }
    }
}

#[test]
fn a_streams_holes_merge_with_idle_ones_before_it_grows() {
    let mut device = Device::new(Options::new());
    let blocks = [A, A, B].map(|lane| device.allocate(2 * MIB, lane));
    device.free(blocks[0], A);
    device.free(blocks[1], Lane::Idle);
    assert_eq!(device.allocate(4 * MIB, A).address(), blocks[0].address());
}

#[test]
fn busy_memory_never_goes_back_to_the_source() {
    for memory in BOTH {
        let mut device = Device::new(Options::new().memory(memory).limit(8 * MIB));
        let blocks = [4 * MIB, 2 * MIB].map(|size| device.allocate(size, A));
        device.free(blocks[0], A);
        assert!(matches!(device.allocator.grow(bytes(6 * MIB), B), Ok(Growth::Full)));
        assert_eq!(device.allocator.reclaim(bytes(6 * MIB)), Ok(None));
        assert_eq!(device.allocator.trim(), Ok(0));
        assert_eq!(device.allocator.pending(), Some(work(A)));
        device.finish_all();
        assert!(device.allocator.reclaim(bytes(6 * MIB)).unwrap().is_some());
    }
}

#[test]
fn growth_waits_for_the_requesters_own_free_region() {
    let mut device = Device::new(Options::new().memory(MemoryKind::Regions));
    let block = device.allocate(2 * MIB, A);
    device.free(block, A);
    let growth = device.allocator.grow(bytes(4 * MIB), A);
    assert!(matches!(growth, Ok(Growth::Wait(tag)) if tag == work(A)));
    device.finish_all();
    assert!(matches!(device.allocator.grow(bytes(4 * MIB), A), Ok(Growth::Block(..))));
    assert_eq!(device.allocator.stats().reserved_bytes, 4 * MIB);
}

#[test]
fn a_run_of_misses_does_not_visit_every_pending_hole_each_time() {
    let mut device = Device::new(preallocated(GIB));
    let blocks: Vec<_> = (0..20_000).map(|_| device.allocate(KIB, B)).collect();
    blocks.into_iter().step_by(2).for_each(|block| device.free(block, B));
    let (mut visits, mut sweeps) = (0, 0);
    for _ in 0..1000 {
        sweeps += u32::from(device.allocator.settle_if_due(|_| visits += 1));
    }
    assert!(sweeps > 1 && visits <= 10_000 + 64 * 1000, "{sweeps} sweeps, {visits} visits");
}

#[test]
fn thousands_of_streams_keep_their_holes_apart() {
    let mut device = Device::new(preallocated(GIB));
    for first in (0..4000).step_by(200) {
        let lanes = (first..first + 200).map(Lane::Stream);
        let blocks: Vec<_> = lanes.map(|lane| (device.allocate(KIB, lane), lane)).collect();
        blocks.iter().for_each(|&(block, lane)| device.free(block, lane));
        for (block, lane) in blocks.into_iter().rev() {
            let (again, tag) = device.allocator.take(bytes(KIB), lane).unwrap();
            assert_eq!((again.address(), tag), (block.address(), work(lane)));
        }
    }
}
