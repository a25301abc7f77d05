//! The checks of one access: find its region, look for a race, and see that its bytes are written.
//!
//! Plain reads and writes are nearly all of a kernel's events, so their steps are inlined, and what
//! follows a failed step is not.

use std::ops::Range;
use std::sync::Arc;

use strex_platform::Check;

use super::{Checker, Outcome};
use crate::sanitizer::Plan;
use crate::sanitizer::buffers::Buffer;
use crate::sanitizer::history::{Conflict, Kind, Visitor};
use crate::sanitizer::order::Moment;
use crate::sanitizer::regions::{Miss, Owner, Region, Site};
use crate::sanitizer::report::{Access, Bug};

/// A range that would wrap ends at the last address, which is in no region.
#[inline(always)]
fn span(address: u64, bytes: u64) -> Range<u64> {
    address..address.saturating_add(bytes)
}

/// Whether the unwritten bytes of a read could be a struct's padding. A read does not tell its type.
fn may_be_padded(buffer: &Buffer, range: &Range<u64>) -> bool {
    let bytes = range.end - range.start;
    let middle = range.start + bytes.next_power_of_two() / 2;
    let has_some = |part| buffer.is_partly_written(&part);
    if bytes > 16 {
        has_some(range.clone())
    } else {
        has_some(range.start..middle) && has_some(middle..range.end)
    }
}

impl Checker<'_> {
    #[inline(never)]
    pub(super) fn plain_read(&mut self, address: u64, bytes: u64) -> Outcome {
        self.read(Kind::Read, address, bytes)
    }

    pub(super) fn volatile_read(&mut self, address: u64, bytes: u64) -> Outcome {
        self.read(Kind::VolatileRead, address, bytes)
    }

    #[inline(always)]
    fn read(&mut self, kind: Kind, address: u64, bytes: u64) -> Outcome {
        let Some(site) = self.locate(kind, address, bytes)? else { return Ok(()) };
        if kind == Kind::VolatileRead {
            self.order.acquire(self.thread, address, self.since(site));
        }
        self.remember(site, kind, self.order.now(self.thread), address, bytes)?;
        self.check_written(site, kind, address, bytes)
    }

    #[inline(never)]
    pub(super) fn write(&mut self, address: u64, bytes: u64) -> Outcome {
        let Some(site) = self.locate(Kind::Write, address, bytes)? else { return Ok(()) };
        self.remember(site, Kind::Write, self.order.now(self.thread), address, bytes)?;
        self.note_write(site, address, bytes);
        Ok(())
    }

    pub(super) fn atomic(&mut self, kind: Kind, address: u64, bytes: u64, reads: bool) -> Outcome {
        let Some(site) = self.locate(kind, address, bytes)? else { return Ok(()) };
        if address & (bytes - 1) != 0 {
            self.report(Bug::Misaligned { address, alignment: bytes })?;
        }
        let since = self.since(site);
        if kind != Kind::Signal {
            self.order.acquire(self.thread, address, since);
        }
        let at = self.order.release(self.thread, address, since);
        self.remember(site, kind, at, address, bytes)?;
        if reads {
            self.check_written(site, kind, address, bytes)?;
        }
        self.note_write(site, address, bytes);
        Ok(())
    }

    pub(super) fn copy(&mut self, to: u64, bytes: u64, from: u64) -> Outcome {
        let mut buffer_of = |kind: Kind, address: u64| {
            let Some(site) = self.locate(kind, address, bytes)? else { return Ok(None) };
            self.remember(site, kind, self.order.now(self.thread), address, bytes)?;
            Outcome::Ok(self.regions.get(site).buffer.clone())
        };
        let source = buffer_of(Kind::Read, from)?;
        if let Some(target) = buffer_of(Kind::Write, to)? {
            target.note_copy(&span(to, bytes), source.as_deref(), from);
            if !target.is_written(&span(to, bytes)) {
                self.regions.doubt_writes();
            }
        }
        Ok(())
    }

    /// The access's region. There is none if it misses, and that check is off.
    #[inline(always)]
    fn locate(&mut self, kind: Kind, address: u64, bytes: u64) -> Outcome<Option<Site>> {
        match self.regions.recent(span(address, bytes), kind.writes(), self.place) {
            Some(site) => Ok(Some(site)),
            None => self.search(kind, address, bytes),
        }
    }

    #[inline(never)]
    fn search(&mut self, kind: Kind, address: u64, bytes: u64) -> Outcome<Option<Site>> {
        let range = span(address, bytes);
        if let Some(site) = self.regions.search(&range, kind.writes(), self.place) {
            self.trust(site);
            return self.count_shared(site).map(|()| Some(site));
        }
        match self.regions.explain(&range) {
            Miss::Undeclared(region) if !self.is_on(Check::Declarations) => {
                self.regions.admit(Region { may_race: self.is_on(Check::Races), ..region });
                self.search(kind, address, bytes)
            }
            miss => self.report(Bug::Miss(Access { kind, range }, miss)).map(|()| None),
        }
    }

    /// Lets the present place read a region with no event, if no such read can be a bug.
    fn trust(&mut self, site: Site) {
        let Region { range, writes, .. } = self.regions.get(site);
        if site.is_written && !site.may_race && !writes {
            let entry = [range.start, range.end - range.start];
            // SAFETY: the table lasts as long as the kernel runs, and the kernel is paused.
            unsafe { (*self.trusted)[self.place as usize / 4 % 64] = entry };
        }
    }

    /// Adds a shared array to the launch's total, when it is first used.
    fn count_shared(&mut self, site: Site) -> Outcome {
        let region = self.regions.get(site);
        let is_new = |array: &&Arc<Buffer>| !self.shared.iter().any(|old| Arc::ptr_eq(old, array));
        let Some(array) = region.buffer.as_ref().filter(|array| region.is_shared && is_new(array))
        else {
            return Ok(());
        };
        self.shared.push(array.clone());
        if region.owner != Owner::DynamicShared {
            self.static_shared_bytes += region.range.end - region.range.start;
        }
        let (Plan { card, grid, .. }, bytes) = (self.plan, self.static_shared_bytes);
        match bytes + u64::from(grid.shared_bytes) {
            _ if bytes > card.static_shared_bytes.into() => {
                self.report(Bug::StaticShared { bytes })
            }
            bytes if bytes > card.shared_bytes.into() => self.report(Bug::TotalShared { bytes }),
            _ => Ok(()),
        }
    }

    /// The clock from which accesses to the region are to the same memory. Each block has its own
    /// shared memory.
    #[inline(always)]
    fn since(&self, site: Site) -> u64 {
        if site.is_shared { self.order.block_start() } else { 1 }
    }

    #[inline(always)]
    fn remember(
        &mut self,
        site: Site,
        kind: Kind,
        at: Moment,
        address: u64,
        bytes: u64,
    ) -> Outcome {
        if !site.may_race {
            return Ok(());
        }
        let visitor =
            Visitor { kind, at, place: self.place, since: self.since(site), order: &self.order };
        match self.history.add(address, bytes, visitor) {
            None => Ok(()),
            Some(conflict) => self.conflict(Access { kind, range: span(address, bytes) }, conflict),
        }
    }

    #[inline(never)]
    fn conflict(&mut self, access: Access, conflict: Conflict) -> Outcome {
        let Range { start, end } = access.range;
        match conflict {
            Conflict::Race(earlier) => Err(self.here(Bug::Race(access, earlier))),
            Conflict::Overwrite(earlier) => {
                let race = self.here(Bug::Race(access, earlier));
                // SAFETY: the bytes are in a region, which outlasts the launch.
                unsafe { self.doubts.overwrite(race, start, end - start) };
                Ok(())
            }
            Conflict::NoRoom => Err(self.here(Bug::NoRoom)),
        }
    }

    #[inline(always)]
    fn note_write(&self, site: Site, address: u64, bytes: u64) {
        if !site.is_written
            && let Some(buffer) = &self.regions.get(site).buffer
        {
            buffer.note_write(&(address..address + bytes));
        }
    }

    #[inline(always)]
    fn check_written(&mut self, site: Site, kind: Kind, address: u64, bytes: u64) -> Outcome {
        if site.is_written {
            return Ok(());
        }
        match &self.regions.get(site).buffer {
            Some(buffer) if !buffer.is_written(&(address..address + bytes)) => {
                self.unwritten(site, Access { kind, range: span(address, bytes) })
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn unwritten(&mut self, site: Site, access: Access) -> Outcome {
        let region = self.regions.get(site);
        let is_padding = |buffer: &Arc<Buffer>| may_be_padded(buffer, &access.range);
        if !self.is_on(Check::Uninitialised) || region.buffer.as_ref().is_some_and(is_padding) {
            return Ok(());
        }
        let read = self.here(Bug::Unwritten(access));
        if !region.may_race {
            return Err(read);
        }
        self.doubts.unwritten(read, region.is_shared);
        Ok(())
    }
}
