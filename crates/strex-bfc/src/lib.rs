#![doc = include_str!("../README.md")]

mod address_source;
mod allocator;
mod bins;
mod block;
mod crowd;
mod error;
mod heap;
mod lanes;
mod nodes;
mod options;
mod pages;
mod regions;
mod shared;
mod source;
mod stats;
mod tag;

pub use address_source::{AddressSource, Traffic};
pub use allocator::{Allocator, Growth};
pub use block::{Block, Hole, Request};
pub use error::{Cause, Error, FreeError, OutOfMemory, RequestError};
pub use options::{MemoryKind, Options, Policy};
pub use shared::{Guard, SharedAllocator};
pub use source::{Source, SourceError};
pub use stats::Stats;
pub use tag::{Lane, Tag};

/// Every block's address and size is a multiple of this many bytes.
pub const GRANULE: u64 = 256;

/// The most that one allocator holds, whatever its limit: 256 TiB.
pub const MAX_BYTES: u64 = 1 << 48;

/// `value` rounded up to a multiple of `unit`, a power of two.
#[inline]
const fn round_up(value: u64, unit: u64) -> u64 {
    round_down(value.saturating_add(unit - 1), unit)
}

/// `value` rounded down to a multiple of `unit`, a power of two.
#[inline]
const fn round_down(value: u64, unit: u64) -> u64 {
    value & !(unit - 1)
}
