//! Allocating inside a capture. When such a buffer is dropped, the capture's later buffers reuse
//! its memory.

use strex_bfc::{GRANULE, MAX_BYTES};
use strex_event::Stamps;
use strex_platform::Result;

use crate::api::view::Span;
use crate::capture::{self, Place, Shortfall};
use crate::memory::{Backing, Client, Lent, Storage};
use crate::{Buffer, Stream};

impl Stream {
    /// A buffer in the memory of this thread's capture, or `None` if it is to be an ordinary one.
    #[cold]
    pub(super) fn alloc_temporary(&self, bytes: usize) -> Result<Option<Buffer<u8>>> {
        let device = &self.device;
        // No pool holds more than `MAX_BYTES`, and an ordinary allocation says so.
        if !(1..=MAX_BYTES).contains(&(bytes as u64)) {
            return Ok(None);
        }
        let is_watched = device.watches_next();
        let gap = if is_watched { device.gap_after(bytes as u64) } else { 0 };
        let (storage, blocks, address, mut loan) = match self.find_place(bytes as u64 + gap)? {
            Place::InPool(storage, address, loan) => (Some(storage), Vec::new(), address, loan),
            Place::Blocks(blocks, address, loan) => (None, blocks, address, loan),
            Place::Apart | Place::Missing(_) => return Ok(None),
        };
        let span = Span { address, bytes };
        if is_watched {
            device.watch(address, bytes);
            loan.unwatch_at_end(device, address);
        }
        if let Some(storage) = storage {
            let mut buffer = Buffer::new(storage, span);
            buffer.loan = Some(loan);
            return Ok(Some(buffer));
        }
        // Work outside the graph may use the buffer too, and has to follow the memory's last owner.
        let mut inherited = Stamps::new();
        blocks.iter().for_each(|block| inherited.join(block.access.lock().before(true)));
        let lent = Backing::Lent(Box::new(Lent { loan: Box::new(loan), blocks }));
        let storage = Storage::new(device, lent, inherited.into());
        capture::of(self, |capture| capture.lend(&storage, span.range()));
        Ok(Some(Buffer::new(storage, span)))
    }

    /// Asks the capture where a buffer of that size goes. If the capture has no room, this gives it
    /// more memory from the device's pool.
    fn find_place(&self, bytes: u64) -> Result<Place> {
        let (pool, size) = (self.device.pool(), bytes.next_multiple_of(GRANULE));
        let ((block, address, inherited), missing) = loop {
            match capture::of(self, |capture| capture.place(&self.timeline, size)).transpose()? {
                Some(Place::Missing(Shortfall::After { last, missing, hole })) => {
                    if let Some(grant) = pool.take_after(self, last, missing)? {
                        break (grant, missing);
                    }
                    capture::of(self, |capture| capture.close_run(hole));
                }
                Some(Place::Missing(Shortfall::Whole)) => {
                    break (pool.allocate(Client::Stream(self), bytes)?, size);
                }
                place => return Ok(place.unwrap_or(Place::Apart)),
            }
        };
        let backing = Backing::Pool { block, home: self.timeline.id(), is_watched: false };
        let new = (block, address, Storage::new(&self.device, backing, inherited.into()));
        let place =
            capture::of(self, |capture| capture.place_with((&self.timeline, size), new, missing));
        Ok(place.unwrap_or(Place::Apart))
    }
}
