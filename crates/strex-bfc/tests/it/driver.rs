//! A strict driver: it checks every call, reuses addresses, and refuses or fails on demand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use strex_bfc::{Source, SourceError};

pub(crate) const PAGE: u64 = 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct Fault;

#[derive(Debug)]
pub(crate) struct Card {
    pub(crate) capacity: u64,
    pub(crate) longest_range: u64,
    /// How many more mappings it makes before it refuses them all, and stops offering pages.
    pub(crate) mappings_left: u32,
    /// The chance in 100 that a call fails, and again that it is refused.
    pub(crate) chance: u32,
    pub(crate) rng: fastrand::Rng,
    /// Sizes by address, of regions and mappings.
    pub(crate) memory: BTreeMap<u64, u64>,
    pub(crate) ranges: BTreeMap<u64, u64>,
    /// The same, oldest first.
    pub(crate) reserved: Vec<Range<u64>>,
    pub(crate) held: u64,
    pub(crate) peak: u64,
    pub(crate) calls: u64,
    /// The size of each request for a region, and the memory given back.
    pub(crate) asked: Vec<u64>,
    pub(crate) released: Vec<Range<u64>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Driver(pub(crate) Rc<RefCell<Card>>);

impl Driver {
    pub(crate) fn new(capacity: u64) -> Self {
        Self(Rc::new(RefCell::new(Card {
            capacity,
            longest_range: u64::MAX,
            mappings_left: u32::MAX,
            chance: 0,
            rng: fastrand::Rng::with_seed(capacity),
            memory: BTreeMap::new(),
            ranges: BTreeMap::new(),
            reserved: Vec::new(),
            held: 0,
            peak: 0,
            calls: 0,
            asked: Vec::new(),
            released: Vec::new(),
        })))
    }
}

impl Card {
    /// The regions and the reserved ranges.
    pub(crate) fn taken(&self) -> BTreeMap<u64, u64> {
        let regions = self.memory.iter().filter(|&(&start, _)| !overlaps(&self.ranges, start, 1));
        regions.chain(&self.ranges).map(|(&start, &size)| (start, size)).collect()
    }

    fn call(&mut self) -> Result<(), Fault> {
        self.calls += 1;
        if self.rng.u32(..100) < self.chance { Err(Fault) } else { Ok(()) }
    }

    fn request(&mut self, possible: bool) -> Result<(), SourceError<Fault>> {
        self.call().map_err(SourceError::Failed)?;
        let granted = possible && self.rng.u32(..100) >= self.chance;
        if granted { Ok(()) } else { Err(SourceError::Refused) }
    }

    fn hold(&mut self, address: u64, bytes: u64) {
        assert!(bytes > 0 && !overlaps(&self.memory, address, bytes));
        self.memory.insert(address, bytes);
        self.held += bytes;
        self.peak = self.peak.max(self.held);
    }

    fn give_back(&mut self, address: u64, bytes: u64) -> Result<(), Fault> {
        assert_eq!(self.memory.get(&address), Some(&bytes), "not one whole region or mapping");
        self.call()?;
        self.memory.remove(&address);
        self.held -= bytes;
        self.released.push(address..address + bytes);
        Ok(())
    }
}

pub(crate) fn overlaps(spans: &BTreeMap<u64, u64>, address: u64, bytes: u64) -> bool {
    spans.range(..address + bytes).next_back().is_some_and(|(start, size)| start + size > address)
}

/// The lowest unused addresses, so that spans touch and come in any order.
fn first_fit(spans: &BTreeMap<u64, u64>, bytes: u64) -> u64 {
    let ends = spans.iter().map(|(start, size)| start + size);
    std::iter::once(0).chain(ends).find(|&start| !overlaps(spans, start, bytes)).unwrap()
}

impl Source for Driver {
    type Error = Fault;

    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Fault>> {
        let card = &mut *self.0.borrow_mut();
        card.asked.push(bytes);
        card.request(card.held + bytes <= card.capacity)?;
        let address = first_fit(&card.taken(), bytes);
        card.hold(address, bytes);
        Ok(address)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<(), Fault> {
        self.0.borrow_mut().give_back(address, bytes)
    }

    fn page_size(&self) -> Option<u64> {
        (self.0.borrow().mappings_left > 0).then_some(PAGE)
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, SourceError<Fault>> {
        let card = &mut *self.0.borrow_mut();
        assert!(bytes > 0 && bytes.is_multiple_of(PAGE));
        card.request(bytes <= card.longest_range)?;
        let address = first_fit(&card.taken(), bytes);
        card.ranges.insert(address, bytes);
        card.reserved.push(address..address + bytes);
        Ok(address)
    }

    fn unreserve(&mut self, address: u64, bytes: u64) -> Result<(), Fault> {
        let card = &mut *self.0.borrow_mut();
        assert_eq!(card.ranges.get(&address), Some(&bytes));
        assert!(!overlaps(&card.memory, address, bytes), "still mapped");
        card.call()?;
        card.ranges.remove(&address);
        card.reserved.retain(|range| range.start != address);
        Ok(())
    }

    fn map(&mut self, address: u64, bytes: u64) -> Result<(), SourceError<Fault>> {
        let card = &mut *self.0.borrow_mut();
        let (start, size) = card.ranges.range(..=address).next_back().expect("not reserved");
        assert!(address + bytes <= start + size && (address | bytes).is_multiple_of(PAGE));
        card.request(card.mappings_left > 0 && card.held + bytes <= card.capacity)?;
        card.mappings_left -= 1;
        card.hold(address, bytes);
        Ok(())
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<(), Fault> {
        self.release(address, bytes)
    }
}
