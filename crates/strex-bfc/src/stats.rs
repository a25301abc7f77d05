//! An allocator's figures.

/// An allocator's figures at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The most that may be reserved, if there is a limit.
    pub limit_bytes: Option<u64>,
    /// What the owners of live blocks asked for.
    pub requested_bytes: u64,
    /// The size of the live blocks.
    pub in_use_bytes: u64,
    /// The memory held from the source: regions, or mapped pages.
    pub reserved_bytes: u64,
    /// Free memory whose tag is not idle.
    pub pending_bytes: u64,
    /// The highest `requested_bytes`.
    pub peak_requested_bytes: u64,
    /// The highest `in_use_bytes`.
    pub peak_in_use_bytes: u64,
    /// The highest `reserved_bytes`.
    pub peak_reserved_bytes: u64,
    /// The largest hole, whatever its tag.
    pub largest_free_bytes: u64,
    /// The largest block handed out.
    pub largest_block_bytes: u64,
    /// Blocks handed out, in total.
    pub allocations: u64,
    /// Blocks freed, in total.
    pub frees: u64,
    /// Regions or mappings held now.
    pub segments: u64,
    /// Calls to the source, in total.
    pub source_calls: u64,
}

impl Stats {
    /// Reserved memory that is not in use.
    pub fn free_bytes(&self) -> u64 {
        self.reserved_bytes - self.in_use_bytes
    }

    /// Blocks handed out and not yet freed.
    pub fn live_blocks(&self) -> u64 {
        self.allocations - self.frees
    }
}
