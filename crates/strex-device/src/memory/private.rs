//! Memory that grows in place: a private range of addresses, or a block that is continued.
//!
//! A recording shows a private range as one allocation, which is freed and made again at each new size.

use strex_bfc::halves::{Holder, PrivateRange};
use strex_bfc::{Block, MemoryKind, Request};
use strex_event::Stamps;
use strex_platform::{ErrorKind, Result};

use super::journal::Event;
use super::ladder::{Client, Ladder};
use super::pool::{DevicePool, Grant};
use crate::{Stream, invalid};

impl DevicePool {
    /// Whether it grows by pages now.
    pub(crate) fn has_pages(&self) -> bool {
        self.supply.lock().0.memory() == MemoryKind::Pages
    }

    /// Reserves addresses for `capacity` bytes, with memory for `bytes`. Gives `None` if no pages can be had.
    pub(crate) fn reserve_private(
        &self,
        stream: &Stream,
        bytes: u64,
        capacity: u64,
    ) -> Result<Option<PrivateRange>> {
        // The pages of earlier private ranges are given back now, if their work has ended.
        self.settle();
        let reserved = self.with_supply(|supply, parts| supply.reserve_private(parts, capacity))?;
        let Some(mut range) = reserved else { return Ok(None) };
        let Err(error) = self.grow_private(stream, &mut range, bytes) else {
            return Ok(Some(range));
        };
        self.return_private(range, Stamps::new());
        // Without garbage collection, the pool's free memory can serve only as an ordinary block.
        let is_stuck = error.kind() == ErrorKind::OutOfMemory && !self.terms.shares_idle_memory;
        if is_stuck || self.supply.lock().1.refuses_pages() { Ok(None) } else { Err(error) }
    }

    /// Maps memory until the range has at least `bytes`.
    pub(crate) fn grow_private(
        &self,
        stream: &Stream,
        range: &mut PrivateRange,
        bytes: u64,
    ) -> Result<()> {
        let Ok(missing) = Request::new(bytes.saturating_sub(range.mapped_bytes())) else {
            return Ok(());
        };
        let before = range.mapped_bytes();
        let outcome =
            Ladder::new(self, Client::Stream(stream), missing).climb_for_pages(range, bytes);
        self.record_size(stream, range, before);
        outcome
    }

    /// Unmaps the mappings that lie wholly beyond `bytes`. No work may still use them.
    pub(crate) fn shrink_private(
        &self,
        stream: &Stream,
        range: &mut PrivateRange,
        bytes: u64,
    ) -> Result<()> {
        let before = range.mapped_bytes();
        let outcome = self.with_supply(|supply, parts| supply.shrink_private(parts, range, bytes));
        self.record_size(stream, range, before);
        outcome
    }

    /// Takes a range back, with the work that still uses it. This calls no driver.
    pub(crate) fn return_private(&self, range: PrivateRange, mut stamps: Stamps) {
        stamps.prune();
        self.with_supply(|supply, parts| {
            if range.mapped_bytes() > 0 {
                self.with_journal(|journal| journal.push(Event::Free(range.address())));
            }
            parts.books().awaited.join(&stamps);
            supply.return_private(parts.heap(), range, stamps);
        });
        self.report_change();
    }

    fn record_size(&self, stream: &Stream, range: &PrivateRange, before: u64) {
        let (address, now) = (range.address(), range.mapped_bytes());
        if before != now && before > 0 {
            self.with_journal(|journal| journal.push(Event::Free(address)));
        }
        if let Some(request) = Request::new(now).ok().filter(|_| before != now) {
            self.record_request(Client::Stream(stream), request, Some(address));
        }
        self.report_change();
    }

    /// The block that directly follows a live one, if it can be had with no wait.
    pub(crate) fn take_after(
        &self,
        stream: &Stream,
        block: Block,
        bytes: u64,
    ) -> Result<Option<Grant>> {
        let (client, request) = (Client::Stream(stream), Request::new(bytes).map_err(invalid)?);
        let grant = self.with_supply(|supply, parts| {
            let found = supply.take_after(parts, block, request, client.lane())?;
            Ok(found.map(|found| self.grant(parts.books(), client, request, found)))
        });
        self.report_change();
        grant
    }

    /// Whether two live blocks can be used as one, in this order.
    pub(crate) fn are_neighbours(&self, low: Block, high: Block) -> bool {
        self.books.lock().heap.are_neighbours(low, high)
    }
}
