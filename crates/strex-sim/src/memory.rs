//! Allocating, mapping and releasing memory, and checking what operations touch.
//!
//! Memory that queued work is known to use is never released, so work that passed its checks when
//! it was queued can still run.

use std::ops::Range;

use strex_desc::ByteSize;
use strex_platform::{Error, ErrorKind, MemoryInfo, Result};

use crate::address_space::{Kind, Region};
use crate::card::invalid;
use crate::command::{Place, Span};
use crate::state::State;
use crate::violation::{Outcome, violate};

const ALIGNMENT: u64 = 256;

impl State {
    pub(crate) fn memory_info(&self, device: usize) -> MemoryInfo {
        let device = &self.devices[device];
        MemoryInfo { free: device.card.free_memory() - device.held, total: device.card.memory }
    }

    /// Makes an allocation, pinned memory or a reservation.
    pub(crate) fn acquire(&mut self, device: usize, kind: Kind, bytes: u64) -> Outcome<u64> {
        if bytes == 0 {
            return Err(invalid("cannot allocate 0 bytes").into());
        }
        let mut alignment = ALIGNMENT;
        match kind {
            Kind::Allocation => self.check_room(device, bytes)?,
            Kind::Pinned => check_fit("pinned memory", bytes, self.pinned_room)?,
            Kind::Reservation => alignment = self.whole_pages(device, 0, bytes)?,
            Kind::Variable => {}
        }
        let backing = self.space.new_memory(bytes, alignment).ok_or_else(|| {
            let message = format!(
                "the host has no address space for {}; see `ulimit -v` and vm.max_map_count",
                ByteSize(bytes)
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let start = backing.start;
        match kind {
            Kind::Allocation => self.hold_bytes(device, bytes),
            Kind::Pinned => self.pinned_room -= bytes,
            Kind::Reservation | Kind::Variable => {}
        }
        if kind != Kind::Reservation {
            backing.fill_with_junk(start, backing.end);
        }
        self.space.insert(kind, device, backing);
        self.log.note(|record| record.address = Some(start));
        Ok(start)
    }

    /// Undoes one [`acquire`](Self::acquire).
    pub(crate) fn release(&mut self, device: usize, kind: Kind, start: u64, bytes: u64) -> Outcome {
        let range = range(start, bytes)?;
        let region = self.region(device, kind, &range)?;
        if region.bytes() != bytes {
            violate!(BadCall, "{range:#x?} is only part of {}", region.describe());
        }
        if let Some((&start, &end)) = region.mappings.first_key_value() {
            violate!(BadCall, "{:#x?} is still mapped in {}", start..end, region.describe());
        }
        self.forget_uses(&range)?;
        match kind {
            Kind::Allocation => self.devices[device].held -= bytes,
            Kind::Pinned => self.pinned_room += bytes,
            Kind::Reservation | Kind::Variable => {}
        }
        self.space.remove(start, self.log.latest());
        Ok(())
    }

    pub(crate) fn map(&mut self, device: usize, start: u64, bytes: u64) -> Outcome {
        let range = range(start, bytes)?;
        self.whole_pages(device, start, bytes)?;
        let room = self.check_room(device, bytes);
        let region = self.region(device, Kind::Reservation, &range)?;
        if let Some((&from, &to)) = region.mappings.range(..range.end).next_back()
            && to > start
        {
            violate!(BadCall, "{range:#x?} overlaps the mapping {:#x?}", from..to);
        }
        room?;
        region.mappings.insert(start, range.end);
        region.backing.fill_with_junk(start, range.end);
        self.hold_bytes(device, bytes);
        Ok(())
    }

    pub(crate) fn unmap(&mut self, device: usize, start: u64, bytes: u64) -> Outcome {
        let range = range(start, bytes)?;
        if self.region(device, Kind::Reservation, &range)?.mappings.get(&start) != Some(&range.end)
        {
            violate!(BadCall, "{range:#x?} is not exactly one mapping");
        }
        self.forget_uses(&range)?;
        let region = self.space.find(&range)?;
        region.mappings.remove(&start);
        region.backing.discard(start, range.end);
        self.devices[device].held -= bytes;
        Ok(())
    }

    /// Checks that an operation on `device` may touch the span.
    pub(crate) fn check_span(&mut self, device: usize, span: &Span) -> Outcome {
        let range = &span.range;
        let has_no_extent = span.place == Place::Pointer { has_extent: false };
        let may_be_empty = has_no_extent && self.space.is_end_of_memory(range.start);
        let region = match self.space.find(range) {
            Err(_) if may_be_empty => return Ok(()),
            found => found?,
        };
        let is_pinned = region.kind == Kind::Pinned;
        let owner = region.device;
        let is_reachable =
            || is_pinned || owner == device || self.devices[device].peers.contains(&owner);
        let needed = match span.place {
            Place::Pinned if !is_pinned => Some("pinned memory".to_owned()),
            Place::Device(wanted) if is_pinned || owner != wanted => {
                Some(format!("memory of device {wanted}"))
            }
            Place::Pointer { .. } if !is_reachable() => {
                Some(format!("memory that device {device} can reach"))
            }
            _ => None,
        };
        if let Some(needed) = needed {
            violate!(OutOfBounds, "{range:#x?} must be {needed}, but is in {}", region.describe());
        }
        if let Some(address) = region.first_unmapped(range).filter(|_| !may_be_empty) {
            violate!(UseAfterFree, "{range:#x?} is used, but {address:#x} is not mapped");
        }
        region.has_unseen_writes |= has_no_extent && span.writes;
        Ok(())
    }

    fn region(&mut self, device: usize, kind: Kind, range: &Range<u64>) -> Outcome<&mut Region> {
        let region = self.space.find(range)?;
        if region.kind != kind || (kind != Kind::Pinned && region.device != device) {
            violate!(BadCall, "on device {device}, it does not apply to {}", region.describe());
        }
        Ok(region)
    }

    /// Drops the history of memory that is being released, unless work might still use it.
    fn forget_uses(&mut self, range: &Range<u64>) -> Outcome {
        let is_complete = |position| self.queues.is_known(position);
        if let Err(conflict) = self.shadow.check(range, true, is_complete) {
            violate!(ReleasedInUse, "{conflict}, and is not known to be complete");
        }
        self.shadow.clear(range);
        Ok(())
    }

    /// Gives the page size, if both numbers are multiples of it.
    fn whole_pages(&self, device: usize, start: u64, bytes: u64) -> Result<u64> {
        let page = self.devices[device].card.page_size.unwrap_or(ALIGNMENT);
        if !(start | bytes).is_multiple_of(page) {
            return Err(invalid(format!(
                "{bytes} bytes at {start:#x} are not pages of {page} bytes"
            )));
        }
        Ok(page)
    }

    fn check_room(&self, ordinal: usize, bytes: u64) -> Result<()> {
        let device = &self.devices[ordinal];
        let room = device.card.free_memory().min(device.card.memory) - device.held;
        check_fit(format_args!("simulated device {ordinal}"), bytes, room)
    }

    fn hold_bytes(&mut self, device: usize, bytes: u64) {
        let device = &mut self.devices[device];
        device.held += bytes;
        device.peak_held = device.peak_held.max(device.held);
        self.peak_held = self.peak_held.max(self.devices.iter().map(|device| device.held).sum());
    }
}

fn check_fit(what: impl std::fmt::Display, bytes: u64, room: u64) -> Result<()> {
    if bytes > room {
        let message = format!("{what} has {} free, not {}", ByteSize(room), ByteSize(bytes));
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    Ok(())
}

/// A range of at least one byte.
pub(crate) fn range(start: u64, bytes: u64) -> Outcome<Range<u64>> {
    match start.checked_add(bytes) {
        _ if bytes == 0 => violate!(BadCall, "the range at {start:#x} is empty"),
        None => violate!(OutOfBounds, "{bytes} bytes at {start:#x} run past the last address"),
        Some(end) => Ok(start..end),
    }
}
