//! A source with no memory behind its addresses.

use std::convert::Infallible;

use crate::{GRANULE, Source, SourceError, round_up};

/// A [`Source`] of addresses alone, which counts its calls: for replaying traces, and for tests.
///
/// Addresses ascend and are never reused. It offers regions, and pages of 2 MiB.
#[derive(Clone, Debug)]
pub struct AddressSource {
    capacity: u64,
    page_size: Option<u64>,
    next: u64,
    bases: Vec<u64>,
    traffic: Traffic,
}

/// What an [`AddressSource`] has been asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Calls of every kind, refused ones included.
    pub calls: u64,
    /// Calls that were refused.
    pub refusals: u64,
    /// Bytes allocated or mapped, in total.
    pub acquired_bytes: u64,
    /// Bytes released or unmapped, in total.
    pub released_bytes: u64,
    /// Bytes allocated or mapped now.
    pub held_bytes: u64,
}

const SPACING: u64 = 2 << 20;

impl AddressSource {
    /// A source that has as much memory as it is asked for.
    pub fn new() -> Self {
        Self {
            capacity: u64::MAX,
            page_size: Some(2 << 20),
            next: 1 << 40,
            bases: Vec::new(),
            traffic: Traffic::default(),
        }
    }

    /// Refuses to hold more than `bytes` at once, like a device of that size.
    #[must_use]
    pub fn with_capacity(mut self, bytes: u64) -> Self {
        self.capacity = bytes;
        self
    }

    /// Offers pages of another size, rounded up to a power of two from 256 B to 1 GiB, or none.
    #[must_use]
    pub fn with_page_size(mut self, bytes: Option<u64>) -> Self {
        self.page_size = bytes.map(|bytes| bytes.clamp(GRANULE, 1 << 30).next_power_of_two());
        self
    }

    /// The calls and bytes so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// The region or reserved range that an address of this source lies in, and its offset there.
    /// They are numbered in order of creation, released ones included.
    pub fn locate(&self, address: u64) -> Option<(usize, u64)> {
        let index = self.bases.partition_point(|&base| base <= address).checked_sub(1)?;
        (address < self.next).then(|| (index, address - self.bases[index]))
    }

    /// Counts a call that takes `memory` bytes of memory and `addresses` bytes of address space.
    /// Gives the start of the new addresses.
    fn acquire(&mut self, memory: u64, addresses: u64) -> Result<u64, SourceError<Infallible>> {
        self.traffic.calls += 1;
        let spacing = SPACING.max(self.page_size.unwrap_or(0));
        let base = round_up(self.next, spacing);
        let next = base.checked_add(addresses).and_then(|end| end.checked_add(spacing));
        let room = self.capacity.saturating_sub(self.traffic.held_bytes);
        let Some(next) = next.filter(|_| memory <= room) else {
            self.traffic.refusals += 1;
            return Err(SourceError::Refused);
        };
        if addresses > 0 {
            self.bases.push(base);
            self.next = next;
        }
        self.traffic.held_bytes += memory;
        self.traffic.acquired_bytes = self.traffic.acquired_bytes.saturating_add(memory);
        Ok(base)
    }

    fn count_release(&mut self, memory: u64) -> Result<(), Infallible> {
        self.traffic.calls += 1;
        self.traffic.held_bytes = self.traffic.held_bytes.saturating_sub(memory);
        self.traffic.released_bytes = self.traffic.released_bytes.saturating_add(memory);
        Ok(())
    }
}

impl Default for AddressSource {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for AddressSource {
    type Error = Infallible;

    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        self.acquire(bytes, bytes)
    }

    fn release(&mut self, _address: u64, bytes: u64) -> Result<(), Infallible> {
        self.count_release(bytes)
    }

    fn page_size(&self) -> Option<u64> {
        self.page_size
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        self.acquire(0, bytes)
    }

    fn unreserve(&mut self, _address: u64, _bytes: u64) -> Result<(), Infallible> {
        self.count_release(0)
    }

    fn map(&mut self, _address: u64, bytes: u64) -> Result<(), SourceError<Infallible>> {
        self.acquire(bytes, 0).map(drop)
    }

    fn unmap(&mut self, _address: u64, bytes: u64) -> Result<(), Infallible> {
        self.count_release(bytes)
    }
}
