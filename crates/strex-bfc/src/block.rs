//! What callers ask for and what they get.

use std::num::NonZeroU64;

use crate::{GRANULE, Lane, MAX_BYTES, RequestError, round_down, round_up};

/// A valid size and alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) bytes: u64,
    pub(crate) align: u64,
}

impl Request {
    /// At least one byte, aligned to [`GRANULE`]. A size that no allocator could hold is valid, and
    /// runs out of memory.
    #[inline]
    pub fn new(bytes: u64) -> Result<Self, RequestError> {
        Self::aligned(bytes, GRANULE)
    }

    /// The same, at a multiple of `align`, a power of two.
    #[inline]
    pub fn aligned(bytes: u64, align: u64) -> Result<Self, RequestError> {
        if bytes == 0 {
            return Err(RequestError::Empty);
        }
        if !align.is_power_of_two() {
            return Err(RequestError::Alignment(align));
        }
        Ok(Self { bytes, align: align.max(GRANULE) })
    }

    /// The size asked for.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The size in bytes, rounded up to whole granules. Any size above [`MAX_BYTES`] becomes one
    /// granule more than that.
    #[inline(always)]
    pub(crate) fn need(self) -> u64 {
        round_down(self.bytes.min(MAX_BYTES + 1) + (GRANULE - 1), GRANULE)
    }

    /// The size of hole that holds the request however badly the hole is aligned.
    pub(crate) fn padded(self) -> u64 {
        self.need() + (self.align - GRANULE)
    }

    /// Whether a hole holds the request and its padding.
    pub(crate) fn fits(self, address: u64, size: u64) -> bool {
        size >= self.need() && (address.wrapping_neg() & (self.align - 1)) <= size - self.need()
    }

    /// The first address from `address` on at which the request may start.
    pub(crate) fn start_from(self, address: u64) -> u64 {
        round_up(address, self.align)
    }
}

/// A piece of allocated memory, and the handle that frees it. Dropping it frees nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) serial: NonZeroU64,
    pub(crate) node: u32,
    pub(crate) owner: u32,
}

impl Block {
    /// Where it starts.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes: at least what was asked for.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// A piece of free memory that the allocator holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hole {
    /// Where it starts.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Who may use it without waiting.
    pub lane: Lane,
}
