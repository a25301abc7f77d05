//! Micro-benchmarks for tuning. `cargo xtask bench allocator` measures real traces against the peers.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use strex_bfc::{AddressSource, Block, Options, Policy, SharedAllocator};

type Allocator = SharedAllocator<AddressSource>;

fn allocate(allocator: &Allocator, bytes: u64) -> Block {
    allocator.allocate(bytes).expect("there is no limit")
}

fn free(allocator: &Allocator, block: Block) {
    allocator.free(block).expect("the block is live");
}

fn pair(c: &mut Criterion) {
    let allocator = Allocator::new(AddressSource::new(), Options::new());
    c.bench_function("allocate and free", |b| {
        b.iter(|| free(&allocator, allocate(&allocator, black_box(4096))));
    });
    c.bench_function("allocate and free, aligned", |b| {
        b.iter(|| {
            allocator.allocate_aligned(black_box(4096), 1 << 16).map(|b| free(&allocator, b))
        });
    });
}

/// Replaces a random one of 1,000 blocks of 256 B to 64 MiB.
fn churn(c: &mut Criterion) {
    let mut group = c.benchmark_group("churn");
    for policy in [Policy::Tight, Policy::TensorFlow] {
        let allocator = Allocator::new(AddressSource::new(), Options::new().policy(policy));
        let mut rng = fastrand::Rng::with_seed(1);
        let size = |rng: &mut fastrand::Rng| rng.u64(256..=512) << rng.u32(..18);
        let mut blocks: Vec<_> = (0..1000).map(|_| allocate(&allocator, size(&mut rng))).collect();
        group.bench_function(format!("{policy:?}"), |b| {
            b.iter(|| {
                let block = &mut blocks[rng.usize(..1000)];
                free(&allocator, *block);
                *block = allocate(&allocator, size(&mut rng));
            });
        });
    }
}

/// Frees every other one of many equal blocks in random order, and allocates them again.
fn equal_holes(c: &mut Criterion) {
    let mut group = c.benchmark_group("equal holes");
    for count in [1_000, 100_000] {
        let allocator = Allocator::new(AddressSource::new(), Options::new());
        let all: Vec<_> = (0..count).map(|_| allocate(&allocator, 4096)).collect();
        let mut blocks: Vec<_> = all.into_iter().step_by(2).collect();
        let mut order: Vec<usize> = (0..blocks.len()).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        group.throughput(Throughput::Elements(count));
        group.bench_function(BenchmarkId::from_parameter(count), |b| {
            b.iter(|| {
                order.iter().for_each(|&index| free(&allocator, blocks[index]));
                blocks.fill_with(|| allocate(&allocator, 4096));
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for benchmark in [pair, churn, equal_holes] {
        benchmark(&mut criterion);
    }
    criterion.final_summary();
}
