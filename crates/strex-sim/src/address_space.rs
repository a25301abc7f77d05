//! What each address is: an allocation, pinned memory, a reservation, a variable, or
//! something freed lately.
//!
//! All devices and the host share one address space, as under CUDA's unified addressing. A freed
//! region keeps its addresses for a while, so a stale pointer is recognised and stays harmless.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::host_memory::HostMemory;
use crate::violation::{Outcome, violate};

const MOST_FREED_REGIONS: usize = 64;
const MOST_FREED_BYTES: u64 = 256 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Allocation,
    Pinned,
    Reservation,
    /// A module's variable, whose memory is the module's.
    Variable,
}

pub(crate) struct Region {
    pub(crate) kind: Kind,
    pub(crate) device: usize,
    pub(crate) backing: HostMemory,
    /// A reservation's mappings: the end of each, by its start.
    pub(crate) mappings: BTreeMap<u64, u64>,
    /// Whether a kernel was given a writable pointer into it without an extent. Nobody knows which
    /// bytes such a kernel writes.
    pub(crate) has_unseen_writes: bool,
}

impl Region {
    pub(crate) fn bytes(&self) -> u64 {
        self.backing.end - self.backing.start
    }

    /// The first byte of the range that has no memory behind it.
    pub(crate) fn first_unmapped(&self, range: &Range<u64>) -> Option<u64> {
        if self.kind != Kind::Reservation {
            return None;
        }
        let mut reached = range.start;
        while reached < range.end {
            match self.mappings.range(..=reached).next_back() {
                Some((_, &end)) if end > reached => reached = end,
                _ => return Some(reached),
            }
        }
        None
    }

    pub(crate) fn describe(&self) -> String {
        let HostMemory { start, end, .. } = self.backing;
        let device = self.device;
        match self.kind {
            Kind::Allocation => format!("the allocation {start:#x}..{end:#x} of device {device}"),
            Kind::Reservation => format!("the reservation {start:#x}..{end:#x} of device {device}"),
            Kind::Variable => format!("the variable {start:#x}..{end:#x} of device {device}"),
            Kind::Pinned => format!("the pinned memory {start:#x}..{end:#x}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    live: BTreeMap<u64, Region>,
    /// With the number of the call that freed each, oldest first.
    freed: VecDeque<(Region, u64)>,
}

impl AddressSpace {
    /// Maps memory for a new region. If the host is short of addresses, the freed regions give
    /// theirs up.
    ///
    /// The memory lies below all live regions. An allocator chooses by address, so the order of its
    /// regions must not depend on what other threads have mapped.
    pub(crate) fn new_memory(&mut self, bytes: u64, alignment: u64) -> Option<HostMemory> {
        let lowest = self.live.keys().next().copied();
        HostMemory::new(bytes, alignment, lowest).or_else(|| {
            self.freed.clear();
            HostMemory::new(bytes, alignment, lowest)
        })
    }

    pub(crate) fn insert(&mut self, kind: Kind, device: usize, backing: HostMemory) {
        let mappings = BTreeMap::new();
        let region = Region { kind, device, backing, mappings, has_unseen_writes: false };
        self.live.insert(region.backing.start, region);
    }

    pub(crate) fn remove(&mut self, start: u64, call: u64) {
        // A variable's addresses go with its module, so they cannot be kept.
        let region = self.live.remove(&start).filter(|region| region.kind != Kind::Variable);
        let Some(region) = region else { return };
        region.backing.discard(start, region.backing.end);
        self.freed.push_back((region, call));
        let mut bytes: u64 = self.freed.iter().map(|(region, _)| region.bytes()).sum();
        while self.freed.len() > MOST_FREED_REGIONS || bytes > MOST_FREED_BYTES {
            bytes -= self.freed.pop_front().map_or(0, |(region, _)| region.bytes());
        }
    }

    pub(crate) fn regions(&self) -> impl Iterator<Item = &Region> {
        self.live.values()
    }

    /// Whether the address is just past memory that can be used, as an empty view's may be.
    pub(crate) fn is_end_of_memory(&self, address: u64) -> bool {
        self.live.range(..address).next_back().is_some_and(|(_, region)| {
            address <= region.backing.end
                && region.first_unmapped(&(address - 1..address)).is_none()
        })
    }

    /// The live region that holds the whole range, which is not empty.
    pub(crate) fn find(&mut self, range: &Range<u64>) -> Outcome<&mut Region> {
        let below = self.live.range_mut(..=range.start).next_back().map(|(_, region)| region);
        if let Some(region) = below.filter(|region| range.start < region.backing.end) {
            if range.end > region.backing.end {
                violate!(OutOfBounds, "{range:#x?} runs past the end of {}", region.describe());
            }
            return Ok(region);
        }
        let holds =
            |region: &Region| (region.backing.start..region.backing.end).contains(&range.start);
        if let Some((region, call)) = self.freed.iter().find(|(region, _)| holds(region)) {
            let region = region.describe();
            violate!(UseAfterFree, "{range:#x?} is in {region}, which call {call} released");
        }
        violate!(OutOfBounds, "{range:#x?} is neither device memory nor pinned memory");
    }
}
