#![doc = include_str!("../README.md")]

mod address_source;
mod allocator;
mod bins;
mod block;
mod crowd;
mod error;
mod gaps;
mod heap;
mod lanes;
mod lock;
mod nodes;
mod options;
mod pages;
mod private;
mod queue;
mod regions;
mod shared;
mod source;
mod stats;
mod supply;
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

/// An allocator in two halves: the `Heap` hands out blocks, and the `Supply` calls the source. A
/// pool locks each separately, so a free, or an allocation from free memory, never waits for a
/// driver. This is for `strex-device`, which pins this crate's version.
#[doc(hidden)]
pub mod halves {
    pub use crate::heap::Heap;
    pub use crate::lock::{Lock, Locked, Pauses};
    pub use crate::private::PrivateRange;
    pub use crate::supply::{Holder, Supply};
}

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
