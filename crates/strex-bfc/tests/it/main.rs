//! The allocator through its public API, over sources that have no memory.

mod blocks;
mod driver;
mod growth;
mod halves;
mod model;
mod pages;
mod streams;
mod tensorflow;
mod threads;
mod work;

use strex_bfc::{AddressSource, Allocator, Block, Error, MemoryKind, Options, OutOfMemory};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const BOTH: [MemoryKind; 2] = [MemoryKind::Regions, MemoryKind::Pages];

fn allocator(options: Options) -> Allocator<AddressSource> {
    Allocator::new(AddressSource::new(), options)
}

/// One region of this size.
fn preallocated(limit: u64) -> Options {
    Options::new().memory(MemoryKind::Regions).limit(limit).growth(false)
}

#[track_caller]
fn out_of_memory<E: std::fmt::Debug>(result: Result<Block, Error<E>>) -> OutOfMemory {
    match result {
        Err(Error::OutOfMemory(report)) => report,
        other => panic!("expected to run out of memory, and got {other:?}"),
    }
}
