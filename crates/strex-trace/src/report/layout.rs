//! Replays a trace and notes where everything was, on one axis of addresses.
//!
//! The source never reuses an address, so its own would make a map that is mostly empty. Each *span*
//! (a region, or the used part of a reserved range) is instead given the lowest stretch of the axis
//! that is vacant when it is created. Offsets within a span are the allocator's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use strex_bfc::{AddressSource, Source, SourceError, Stats};

use crate::replay::{Failure, Replay};
use crate::trace::Event;

/// A stretch of the axis during a stretch of events.
#[derive(Clone)]
pub(super) struct Area {
    pub(super) events: Range<usize>,
    pub(super) addresses: Range<u64>,
}

impl Area {
    pub(super) fn bytes(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    pub(super) fn weight(&self) -> u128 {
        u128::from(self.bytes()) * self.events.len() as u128
    }
}

pub(super) struct Layout {
    /// Each request that got a block, in order.
    pub(super) blocks: Vec<(u32, Area)>,
    /// Regions and mappings, each with the number of its span. A hole never crosses two spans.
    pub(super) reserved: Vec<(usize, Area)>,
    /// The bytes reserved from each of these events on.
    pub(super) reserved_steps: Vec<(usize, u64)>,
    /// The end of the axis.
    pub(super) extent: u64,
    /// The replay stops here.
    pub(super) failure: Option<Failure>,
    /// At the failure, largest first.
    pub(super) holes: Vec<Range<u64>>,
    /// The number of events that the replay reached, a failed one included.
    pub(super) end: usize,
    pub(super) stats: Stats,
}

impl Layout {
    pub(super) fn new(replay: &Replay<'_>) -> Self {
        let (trace, mut failure) = (replay.trace, None);
        let mut machine = replay.machine(|inner| Watched { inner, log: Log::default() });
        let (mut blocks, mut end) = (Vec::<(u32, Area)>::new(), 0);
        let mut by_slot = vec![None; trace.slots()];
        for (now, (op, &event)) in replay.ops().into_iter().zip(trace.events()).enumerate() {
            machine.allocator.lock().source_mut().log.now = now;
            end = now + 1;
            let slot = |request: u32| trace.requests()[request as usize].slot();
            match (machine.step(op), event) {
                (Err(report), _) => {
                    failure = Some(replay.failure(now, report));
                    break;
                }
                (Ok(Some(block)), Event::Alloc(request) | Event::Refused(request)) => {
                    let kept = matches!(event, Event::Alloc(_));
                    by_slot[slot(request)] = kept.then_some(blocks.len());
                    // The blocks of a dump are all of one moment, so they span the whole map.
                    let start = if kept && replay.keeps_layout { 0 } else { now };
                    let events = start..if kept { usize::MAX } else { now + 1 };
                    let addresses = block.address()..block.address() + block.size();
                    blocks.push((request, Area { events, addresses }));
                }
                (_, Event::Free(request)) => {
                    if let Some(index) = by_slot[slot(request)].take() {
                        blocks[index].1.events.end = now;
                    }
                }
                _ => {}
            }
        }

        let mut allocator = machine.allocator.lock();
        let log = std::mem::take(&mut allocator.source_mut().log);
        let (starts, extent) = log.arrange();
        let moved = |addresses: &Range<u64>| {
            let span = log.span_of(addresses.start);
            let start = starts[span] + (addresses.start - log.spans[span].addresses.start);
            start..start + (addresses.end - addresses.start)
        };
        let with_span = |area: &Area| (log.span_of(area.addresses.start), area.clone());
        let mut reserved: Vec<_> = log.reserved.iter().map(with_span).collect();
        let areas = blocks.iter_mut().map(|(_, area)| area);
        for area in areas.chain(reserved.iter_mut().map(|(_, area)| area)) {
            (area.addresses, area.events.end) = (moved(&area.addresses), area.events.end.min(end));
        }
        let mut holes = if failure.is_some() { allocator.holes() } else { Vec::new() };
        holes.sort_by_key(|hole| Reverse(hole.size));
        let holes = holes.iter().map(|hole| moved(&(hole.address..hole.address + hole.size)));
        let (holes, stats) = (holes.collect(), allocator.stats());
        let reserved = joined(reserved);
        Self { blocks, reserved, reserved_steps: log.steps, extent, failure, holes, end, stats }
    }

    /// The event at which the replay ran out of memory.
    pub(super) fn stop(&self) -> Option<usize> {
        self.failure.as_ref().map(Failure::event)
    }

    /// The addresses that are still reserved when the replay ends.
    pub(super) fn held_at_end(&self) -> impl Iterator<Item = Range<u64>> {
        let held = self.reserved.iter().filter(|(_, area)| area.events.end == self.end);
        held.map(|(_, area)| area.addresses.clone())
    }
}

/// Joins neighbours that came and went together, as the many mappings of one growth do.
fn joined(mut areas: Vec<(usize, Area)>) -> Vec<(usize, Area)> {
    areas.sort_unstable_by_key(|(_, area)| {
        (area.events.start, area.events.end, area.addresses.start)
    });
    areas.dedup_by(|(next_span, next), (span, area)| {
        let joins = next_span == span
            && next.events == area.events
            && next.addresses.start == area.addresses.end;
        if joins {
            area.addresses.end = next.addresses.end;
        }
        joins
    });
    areas
}

/// What the allocator took from its source, and when, at the source's plain addresses.
#[derive(Default)]
struct Log {
    now: usize,
    /// In order of creation, which is also that of address.
    spans: Vec<Area>,
    reserved: Vec<Area>,
    /// Indices into `reserved`, by address.
    held: BTreeMap<u64, usize>,
    steps: Vec<(usize, u64)>,
}

impl Log {
    fn span_of(&self, address: u64) -> usize {
        self.spans.partition_point(|span| span.addresses.start <= address) - 1
    }

    fn open(&mut self, address: u64) {
        self.spans.push(Area { events: self.now..usize::MAX, addresses: address..address });
    }

    fn close(&mut self, address: u64) {
        // An allocator that is dropped releases what is left, after its log was taken.
        if let Ok(span) = self.spans.binary_search_by_key(&address, |span| span.addresses.start) {
            self.spans[span].events.end = self.now;
        }
    }

    fn note_reserved(&mut self, address: u64, bytes: u64) {
        let span = self.span_of(address);
        let used = &mut self.spans[span].addresses;
        used.end = used.end.max(address + bytes);
        self.held.insert(address, self.reserved.len());
        let area = Area { events: self.now..usize::MAX, addresses: address..address + bytes };
        self.reserved.push(area);
        self.step(|total| total + bytes);
    }

    fn note_released(&mut self, address: u64, bytes: u64) {
        if let Some(index) = self.held.remove(&address) {
            self.reserved[index].events.end = self.now;
            self.step(|total| total - bytes);
        }
    }

    fn step(&mut self, change: impl Fn(u64) -> u64) {
        let total = change(self.steps.last().map_or(0, |&(_, total)| total));
        self.steps.pop_if(|(event, _)| *event == self.now);
        self.steps.push((self.now, total));
    }

    /// Where each span starts on the axis, and where the axis ends.
    fn arrange(&self) -> (Vec<u64>, u64) {
        let (mut taken, mut extent) = (Vec::<Area>::new(), 0);
        let starts = self.spans.iter().map(|span| {
            taken.retain(|other| other.events.end > span.events.start);
            let (mut start, mut index) = (0, 0);
            while let Some(next) = taken.get(index) {
                if next.addresses.start - start >= span.bytes() {
                    break;
                }
                (start, index) = (next.addresses.end, index + 1);
            }
            let addresses = start..start + span.bytes();
            extent = extent.max(addresses.end);
            taken.insert(index, Area { events: span.events.clone(), addresses });
            start
        });
        (starts.collect(), extent)
    }
}

struct Watched {
    inner: AddressSource,
    log: Log,
}

impl Source for Watched {
    type Error = Infallible;

    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        let address = self.inner.allocate(bytes)?;
        self.log.open(address);
        self.log.note_reserved(address, bytes);
        Ok(address)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        self.log.note_released(address, bytes);
        self.log.close(address);
        self.inner.release(address, bytes)
    }

    fn page_size(&self) -> Option<u64> {
        self.inner.page_size()
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, SourceError<Infallible>> {
        self.inner.reserve(bytes).inspect(|&address| self.log.open(address))
    }

    fn unreserve(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        self.log.close(address);
        self.inner.unreserve(address, bytes)
    }

    fn map(&mut self, address: u64, bytes: u64) -> Result<(), SourceError<Infallible>> {
        self.inner.map(address, bytes).inspect(|()| self.log.note_reserved(address, bytes))
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<(), Infallible> {
        self.log.note_released(address, bytes);
        self.inner.unmap(address, bytes)
    }
}
