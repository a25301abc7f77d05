//! A card's page table: the addresses that it can reach, and the host memory behind them.
//!
//! Nothing keeps a translation beyond one instruction or packet, so unmapped memory faults at once.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, RwLock};

use bytemuck::Pod;

use crate::Stop;

/// A range of the card's addresses, and where it starts in the host's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) bytes: u64,
    pub(crate) host: usize,
}

impl Span {
    /// The host's pointer to that many bytes at the address, if the span has them all.
    #[inline(always)]
    pub(crate) fn find(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        let is_inside = offset < self.bytes && bytes as u64 <= self.bytes - offset;
        is_inside.then(|| (self.host + offset as usize) as *mut u8)
    }

    /// The host's pointer to an address in the span, and the number of bytes from there on.
    pub(crate) fn rest(&self, address: u64) -> (*mut u8, usize) {
        let offset = address - self.start;
        ((self.host + offset as usize) as *mut u8, (self.bytes - offset) as usize)
    }
}

/// What keeps a mapping's memory allocated.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct PageTable(RwLock<BTreeMap<u64, (Span, Owner)>>);

impl PageTable {
    /// Maps a span, in place of any that has the same start.
    ///
    /// # Safety
    ///
    /// The host memory can be read and written for as long as the card's work uses these addresses.
    pub(crate) unsafe fn map(&self, span: Span, owner: Owner) {
        self.0.write().unwrap().insert(span.start, (span, owner));
    }

    /// Unmaps the span that starts there, if it is that owner's. Says whether it was.
    pub(crate) fn unmap(&self, start: u64, owner: Owner) -> bool {
        let mut spans = self.0.write().unwrap();
        let is_owned = spans.get(&start).is_some_and(|(_, own)| Arc::ptr_eq(own, &owner));
        is_owned && spans.remove(&start).is_some()
    }

    /// The span that has the address.
    pub(crate) fn span(&self, address: u64) -> Result<Span, Stop> {
        let spans = self.0.read().unwrap();
        let nearest = spans.range(..=address).next_back().map(|(_, (span, _))| *span);
        nearest.filter(|span| span.find(address, 1).is_some()).ok_or(Stop::Fault(address))
    }

    /// Reads a value that lies in one mapping.
    pub(crate) fn read<T: Pod>(&self, address: u64) -> Result<T, Stop> {
        let host = self.span(address)?.find(address, size_of::<T>()).ok_or(Stop::Fault(address))?;
        // SAFETY: the bytes are mapped, and any bytes are a `T`.
        Ok(unsafe { host.cast::<T>().read_unaligned() })
    }

    /// A word that the host uses at the same time.
    pub(crate) fn word(&self, address: u64) -> Result<&AtomicU32, Stop> {
        // SAFETY: it is mapped and aligned.
        Ok(unsafe { AtomicU32::from_ptr(self.aligned(address)?) })
    }

    /// As [`word`](Self::word), with 64 bits.
    pub(crate) fn wide_word(&self, address: u64) -> Result<&AtomicU64, Stop> {
        // SAFETY: it is mapped and aligned.
        Ok(unsafe { AtomicU64::from_ptr(self.aligned(address)?) })
    }

    fn aligned<T>(&self, address: u64) -> Result<*mut T, Stop> {
        let host = self.span(address)?.find(address, size_of::<T>()).map(<*mut u8>::cast::<T>);
        host.filter(|host| host.is_aligned()).ok_or(Stop::Fault(address))
    }

    /// Copies between ranges that may each cover several mappings.
    pub(crate) fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<(), Stop> {
        let mut done = 0;
        while done < bytes {
            let (target, room) = self.span(to + done)?.rest(to + done);
            let (source, available) = self.span(from + done)?.rest(from + done);
            let piece = room.min(available).min((bytes - done) as usize);
            // SAFETY: both mappings have that many bytes from there on.
            unsafe { target.copy_from(source, piece) };
            done += piece as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
impl PageTable {
    /// Maps a copy of the words, which lasts until the process ends.
    pub(crate) fn map_words(&self, start: u64, words: &[u32]) {
        let (bytes, host) = (size_of_val(words) as u64, words.to_vec().leak().as_mut_ptr());
        // SAFETY: the memory is never freed.
        unsafe { self.map(Span { start, bytes, host: host as usize }, Arc::new(())) };
    }
}
