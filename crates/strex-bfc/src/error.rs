//! What can go wrong. No error changes a live block or loses memory.

use std::fmt;

use crate::{MAX_BYTES, MemoryKind, Stats};

/// Why an allocation failed. `E` is the [source's error](crate::Source::Error).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// The request makes no sense.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// There is no room.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
    /// The source failed, other than by refusing.
    #[error(transparent)]
    Source(E),
}

/// Why a size and an alignment make no [`Request`](crate::Request).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The size is zero.
    #[error("cannot allocate zero bytes")]
    Empty,
    /// The alignment is not a power of two.
    #[error("the alignment {0} is not a power of two")]
    Alignment(u64),
}

/// Why a block was not freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FreeError {
    /// The block at this address was freed before.
    #[error("the block at {0:#x} was already freed")]
    AlreadyFreed(u64),
    /// The block at this address came from another allocator.
    #[error("the block at {0:#x} belongs to another allocator")]
    Foreign(u64),
}

/// Why there was no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The request and the live blocks together exceed the limit.
    Exhausted,
    /// They are within the limit, but the source refused to give that much.
    Refused,
    /// Enough memory is free, but not in one piece.
    Fragmented,
}

/// The report on a request that found no room. It prints the figures and a remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub(crate) Box<Report>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) cause: Cause,
    pub(crate) requested: u64,
    pub(crate) stats: Stats,
    pub(crate) page_size: Option<u64>,
    pub(crate) garbage_collection: bool,
    /// The source's own reason for a refusal.
    pub(crate) refusal: Option<String>,
}

impl OutOfMemory {
    /// Why there was no room.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The size that was asked for.
    pub fn requested_bytes(&self) -> u64 {
        self.0.requested
    }

    /// The allocator's figures when it gave up.
    pub fn stats(&self) -> &Stats {
        &self.0.stats
    }

    /// The kind of memory that the allocator uses.
    pub fn memory(&self) -> MemoryKind {
        self.0.page_size.map_or(MemoryKind::Regions, |_| MemoryKind::Pages)
    }

    /// What would help.
    pub fn remedy(&self) -> &'static str {
        let Report { cause, requested, stats, page_size, garbage_collection, refusal } = &*self.0;
        match cause {
            _ if *requested > MAX_BYTES => "no allocator holds over 256 TiB; check the size",
            _ if page_size.zip(stats.limit_bytes).is_some_and(|(page, limit)| limit < page) => {
                "the limit is less than one page; raise it, or use regions"
            }
            Cause::Exhausted => "keep less memory live, or raise the limit",
            Cause::Refused if refusal.is_some() => "remove the cause of that refusal",
            Cause::Refused => {
                "keep less memory live, or free what other programs hold on the device"
            }
            Cause::Fragmented if !garbage_collection => {
                "turn garbage collection on, or raise the limit"
            }
            Cause::Fragmented if page_size.is_none() => {
                "use pages instead of regions, or raise the limit"
            }
            Cause::Fragmented => {
                "live blocks pin the pages around them; free small blocks, or raise the limit"
            }
        }
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { cause, requested, stats, page_size, refusal, .. } = &*self.0;
        let cause = match cause {
            Cause::Exhausted => "the limit is exhausted",
            Cause::Refused => {
                refusal.as_deref().unwrap_or("the device is exhausted and refused to give more")
            }
            Cause::Fragmented => "free memory is fragmented",
        };
        write!(f, "out of memory allocating {}: {cause} (", Size(*requested))?;
        match (stats.limit_bytes, page_size) {
            (None, _) => write!(f, "no limit")?,
            (Some(limit), Some(page)) if limit % page != 0 => {
                write!(f, "limit {}, used in pages of {}", Size(limit), Size(*page))?;
            }
            (Some(limit), _) => write!(f, "limit {}", Size(limit))?,
        }
        write!(
            f,
            ", reserved {}, in use {}, live blocks {}, free {}, largest free block {}",
            Size(stats.reserved_bytes),
            Size(stats.in_use_bytes),
            stats.live_blocks(),
            Size(stats.free_bytes()),
            Size(stats.largest_free_bytes),
        )?;
        if stats.pending_bytes > 0 {
            write!(f, ", awaiting queued work {}", Size(stats.pending_bytes))?;
        }
        write!(f, "); {}", self.remedy())
    }
}

impl std::error::Error for OutOfMemory {}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.max(1).ilog2() / 10 {
            0 => write!(f, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
                let number = self.0 as f64 / (1u64 << (10 * power)) as f64;
                write!(f, "{} {unit}", (number * 100.0).round() / 100.0)
            }
        }
    }
}
