//! Dropped blocks that wait, oldest first, for the work that still uses them.
//!
//! In the allocator, neighbours merge and take the newest of their stamps. A pipeline that frees one
//! batch after another would then always find its memory behind its very last kernel. Here each
//! block keeps its own stamps, so the oldest is reused first.

use std::collections::VecDeque;

use strex_bfc::{Block, Stats};
use strex_event::Stamps;
use strex_platform::{ErrorKind, Result};

/// A sweep of the whole list is paid for by one new block for every this many that it visits.
const VISITS_PER_BLOCK: usize = 64;

#[derive(Default)]
pub(super) struct Quarantine {
    blocks: VecDeque<Waiting>,
    /// The join of the blocks' stamps, and perhaps of some that have left.
    stamps: Stamps,
    bytes: u64,
    requested: u64,
    arrivals: usize,
}

struct Waiting {
    block: Block,
    requested: u64,
    stamps: Stamps,
}

impl Quarantine {
    pub(super) fn push(&mut self, block: Block, requested: u64, stamps: Stamps) {
        self.stamps.join(&stamps);
        self.bytes += block.size();
        self.requested += requested;
        self.arrivals += 1;
        self.blocks.push_back(Waiting { block, requested, stamps });
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn stamps(&self) -> &Stamps {
        &self.stamps
    }

    pub(super) fn oldest(&self) -> Option<&Stamps> {
        self.blocks.front().map(|waiting| &waiting.stamps)
    }

    pub(super) fn pop(&mut self) -> Option<(Block, Stamps)> {
        let Waiting { block, requested, stamps } = self.blocks.pop_front()?;
        self.bytes -= block.size();
        self.requested -= requested;
        if self.blocks.is_empty() {
            self.stamps = Stamps::new();
        }
        Some((block, stamps))
    }

    /// Hands `free` the blocks whose stamps `ready` prunes and accepts, in amortised constant time.
    pub(super) fn sweep(
        &mut self,
        ready: impl Fn(&mut Stamps) -> bool,
        mut free: impl FnMut(Block, Stamps),
    ) {
        while self.blocks.front_mut().is_some_and(|waiting| ready(&mut waiting.stamps))
            && let Some((block, stamps)) = self.pop()
        {
            free(block, stamps);
        }
        if self.blocks.len() <= (self.arrivals + 1) * VISITS_PER_BLOCK {
            for Waiting { block, requested, mut stamps } in std::mem::take(self).blocks {
                if ready(&mut stamps) {
                    free(block, stamps)
                } else {
                    self.push(block, requested, stamps)
                }
            }
            self.arrivals = 0;
        }
    }

    /// The allocator's figures, with these blocks counted as pending instead of in use.
    pub(super) fn correct(&self, mut stats: Stats) -> Stats {
        stats.in_use_bytes -= self.bytes;
        stats.requested_bytes -= self.requested;
        stats.pending_bytes += self.bytes;
        stats.frees += self.blocks.len() as u64;
        stats
    }
}

/// Polls each stamp, and gives those whose device is lost. They will never complete, so this waits
/// for the work that they follow on other devices.
pub(super) fn poll(stamps: &Stamps) -> Result<Stamps> {
    let mut lost = Stamps::new();
    for stamp in stamps.iter() {
        match stamp.poll() {
            Err(error) if error.kind() == ErrorKind::DeviceLost => lost.insert(stamp),
            outcome => drop(outcome?),
        }
    }
    lost.outlast().map(|()| lost)
}

/// Drops the stamps that are complete, or that `over` covers.
pub(super) fn prune(stamps: &mut Stamps, over: &Stamps) {
    stamps.retain(|stamp| !stamp.is_complete() && !over.covers(stamp));
}
