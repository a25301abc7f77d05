//! Private ranges: reserved addresses whose owner maps and unmaps memory at their end.
//!
//! A private range lets one buffer grow and shrink in place. Its memory counts as one live block,
//! under the same limit as all others. The heap has no nodes for the range until its owner returns
//! it. It then becomes an ordinary range, whose memory is a tagged hole like any freed block.

use crate::heap::Heap;
use crate::supply::{Holder, Outcome, Supply, counted};
use crate::{MemoryKind, Source, Tag, round_up};

/// A range of addresses with one owner. Dropping it leaks it; see [`Supply::return_private`].
#[derive(Debug)]
pub struct PrivateRange {
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// The address and size of each mapping, in order and with no gap.
    pub(crate) mappings: Vec<(u64, u64)>,
}

impl PrivateRange {
    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size of the whole range in bytes, mapped or not.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How many bytes at the start of the range have memory.
    pub fn mapped_bytes(&self) -> u64 {
        self.mappings.last().map_or(0, |(address, size)| address + size - self.address)
    }

    /// How many bytes would have memory after [shrinking](Supply::shrink_private) to `bytes`.
    pub fn kept_bytes(&self, bytes: u64) -> u64 {
        let kept = self.mappings.partition_point(|(address, _)| address - self.address < bytes);
        self.mappings.get(kept).map_or(self.mapped_bytes(), |(address, _)| address - self.address)
    }
}

impl Supply {
    /// Reserves a range for that many bytes, or for the limit if that is less. Gives `None` if the
    /// allocator has no pages, or the source refuses.
    pub fn reserve_private<H: Holder>(
        &mut self,
        holder: &mut H,
        bytes: u64,
    ) -> Outcome<Option<PrivateRange>, H> {
        let Some(pages) = self.pages.as_mut().filter(|_| self.memory == MemoryKind::Pages) else {
            return Ok(None);
        };
        // First unmap the ranges that have been returned. Otherwise each new range would take more
        // memory while theirs lies idle.
        pages.trim_returned(holder)?;
        let size = round_up(bytes.min(holder.heap().ceiling).max(1), pages.page_size());
        let address = self.terms.ask(holder, |source| source.reserve(size))?;
        holder.heap().stats.allocations += u64::from(address.is_some());
        Ok(address.map(|address| PrivateRange { address, size, mappings: Vec::new() }))
    }

    /// Maps memory until the range has `bytes`, and says whether it could. If not, the range is as
    /// it was. With `may_unmap` and garbage collection on, it unmaps idle memory to make room.
    pub fn grow_private<H: Holder>(
        &mut self,
        holder: &mut H,
        range: &mut PrivateRange,
        bytes: u64,
        may_unmap: bool,
    ) -> Outcome<bool, H> {
        let before = range.mapped_bytes();
        let may_unmap = may_unmap && self.terms.options.garbage_collection;
        let grown = self.map_private(holder, range, bytes, may_unmap);
        if !matches!(grown, Ok(true)) {
            self.shrink_private(holder, range, before)?;
        }
        grown
    }

    fn map_private<H: Holder>(
        &mut self,
        holder: &mut H,
        range: &mut PrivateRange,
        bytes: u64,
        may_unmap: bool,
    ) -> Outcome<bool, H> {
        let pages = self.pages.as_mut().expect("only pages have private ranges");
        let mut cost = round_up(bytes, pages.page_size()).saturating_sub(range.mapped_bytes());
        self.terms.refused = false;
        let deficit = cost.saturating_sub(holder.heap().room());
        if bytes > range.size || deficit > 0 && !(may_unmap && pages.unmap_idle(holder, deficit)?) {
            return Ok(false);
        }
        let most = pages.mapping_size(holder.heap().stats.reserved_bytes + cost);
        while cost > 0 {
            let (address, size) = (range.address + range.mapped_bytes(), most.min(cost));
            if self.terms.ask(holder, |source| source.map(address, size))?.is_some() {
                range.mappings.push((address, size));
                holder.heap().acquired(size);
                holder.heap().count_in_use(size);
                cost -= size;
            } else if !(may_unmap && pages.unmap_idle(holder, size)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Unmaps the mappings that lie wholly beyond `bytes`. No work may still use them.
    pub fn shrink_private<H: Holder>(
        &mut self,
        holder: &mut H,
        range: &mut PrivateRange,
        bytes: u64,
    ) -> Outcome<(), H> {
        let (start, mappings) = (range.address, &mut range.mappings);
        while let Some(&(address, size)) = mappings.last().filter(|last| last.0 - start >= bytes) {
            counted(holder, |source| source.unmap(address, size))?;
            mappings.pop();
            holder.heap().count_unused(size);
            holder.heap().released(size);
        }
        Ok(())
    }

    /// Frees a range's memory for any use that follows `tag`. This makes no call to the source.
    pub fn return_private<T: Tag>(&mut self, heap: &mut Heap<T>, range: PrivateRange, tag: T) {
        heap.stats.frees += 1;
        heap.count_unused(range.mapped_bytes());
        self.pages.as_mut().expect("only pages have private ranges").adopt(heap, range, tag);
    }
}
