//! The memory source of a replay.
//!
//! Between equal holes the allocator picks the lowest address, so placements depend on the order in
//! which the driver laid out the regions. A device's ids are addresses, and a new region starts at the
//! block that caused it. So when a recording is replayed on the regions that it was made with, each
//! region is shown to the allocator at that id, moved up by [`RECORDED`]. Everything else sees only
//! the *plain* addresses of [`AddressSource`], which ascend and are never reused.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use strex_bfc::{AddressSource, MAX_BYTES, Source, SourceError};

use crate::UNIT;
use crate::trace::Trace;

/// Plain addresses lie below this, and recorded ones above.
const RECORDED: u64 = 1 << 62;

pub(crate) struct Addresses<'a> {
    plain: AddressSource,
    /// The trace whose ids are to be followed, if any.
    recording: Option<&'a Trace>,
    /// The event that is being replayed.
    pub(crate) now: Rc<Cell<usize>>,
    /// The plain address and the size of each region that is held at its recorded address.
    moved: BTreeMap<u64, (u64, u64)>,
}

impl<'a> Addresses<'a> {
    pub(crate) fn new(page_size: u64, recording: Option<&'a Trace>) -> Self {
        let plain = AddressSource::new().with_page_size(Some(page_size));
        Self { plain, recording, now: Rc::default(), moved: BTreeMap::new() }
    }

    /// The plain address for one that the allocator holds.
    pub(crate) fn plain(&self, address: u64) -> u64 {
        let region = self.moved.range(..=address).next_back();
        region.map_or(address, |(base, (plain, _))| plain + (address - base))
    }

    /// The number of the region or range that the address is in, and the offset there.
    pub(crate) fn locate(&self, address: u64) -> Option<(usize, u64)> {
        self.plain.locate(self.plain(address))
    }

    /// Where the present request's id says that a region starts, if it can.
    fn recorded(&self, bytes: u64) -> Option<u64> {
        let trace = self.recording?;
        let id: u64 = trace.id(trace.events()[self.now.get()].request()?).parse().ok()?;
        let base = (id < RECORDED && id.is_multiple_of(UNIT)).then(|| RECORDED + id)?;
        let below = self.moved.range(..base + bytes).next_back();
        below.is_none_or(|(start, (_, size))| start + size <= base).then_some(base)
    }
}

impl Source for Addresses<'_> {
    type Error = Infallible;

    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        let plain = self.plain.allocate(bytes)?;
        if plain > RECORDED - MAX_BYTES {
            let Ok(()) = self.plain.release(plain, bytes);
            return Err(SourceError::Refused);
        }
        let Some(base) = self.recorded(bytes) else { return Ok(plain) };
        self.moved.insert(base, (plain, bytes));
        Ok(base)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        let plain = self.moved.remove(&address).map_or(address, |(plain, _)| plain);
        self.plain.release(plain, bytes)
    }

    fn page_size(&self) -> Option<u64> {
        self.plain.page_size()
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        self.plain.reserve(bytes)
    }

    fn unreserve(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        self.plain.unreserve(address, bytes)
    }

    fn map(&mut self, address: u64, bytes: u64) -> Result<(), SourceError<Infallible>> {
        self.plain.map(address, bytes)
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        self.plain.unmap(address, bytes)
    }
}
