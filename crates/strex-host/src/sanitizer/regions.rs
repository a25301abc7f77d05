//! The memory that one launch may use: its buffers, its module's variables and its shared memory.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use strex_platform::Check;

use super::Plan;
use super::buffers::{self, Buffer};
use crate::program::{GAP, MAX_SHARED_BYTES};

/// How many places in the code remember the region that they used last.
const RECENT: usize = 256;

#[derive(Clone, PartialEq)]
pub(super) enum Owner {
    /// A declared buffer or view, and the index of its argument.
    Declared(Option<usize>),
    /// A live buffer that the launch does not declare.
    Undeclared,
    Variable(Arc<str>),
    Constant,
    Shared(Arc<str>),
    DynamicShared,
}

#[derive(Clone)]
pub(super) struct Region {
    pub(super) range: Range<u64>,
    pub(super) owner: Owner,
    pub(super) writes: bool,
    /// False if nothing in the launch can write these bytes, or if races are not checked.
    pub(super) may_race: bool,
    pub(super) is_shared: bool,
    /// The whole that it is part of, which knows the bytes that have been written.
    pub(super) buffer: Option<Arc<Buffer>>,
    /// Whether all of its bytes were written when the launch first used it.
    pub(super) is_written: Option<bool>,
}

impl Region {
    fn new(range: Range<u64>, owner: Owner, buffer: Option<Arc<Buffer>>) -> Self {
        let is_shared = matches!(owner, Owner::Shared(_) | Owner::DynamicShared);
        let writes = owner != Owner::Constant;
        Self { range, owner, writes, may_race: writes, is_shared, buffer, is_written: None }
    }

    fn shared(range: Range<u64>, owner: Owner) -> Self {
        Self::new(range.clone(), owner, Some(Arc::new(Buffer::new(range, None, true))))
    }

    #[inline]
    fn contains(&self, range: &Range<u64>) -> bool {
        self.range.start <= range.start && range.end <= self.range.end
    }

    pub(super) fn distance(&self, address: u64) -> u64 {
        self.range.start.saturating_sub(address).max(address.saturating_sub(self.range.end))
    }
}

/// Why an access is in no region that allows it.
pub(super) enum Miss {
    /// It is in this region, which is not to be written.
    ReadOnly(Region),
    /// It is just outside this region, or in the buffer that this region is a view of.
    Outside(Region),
    /// It is in a buffer that the launch does not declare.
    Undeclared(Region),
    /// It is in no buffer.
    Wild,
}

/// A region's index, with a copy of what each access needs to know of it.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(super) struct Site {
    index: u32,
    writes: bool,
    pub(super) may_race: bool,
    pub(super) is_shared: bool,
    /// Whether all of its bytes are known to be written.
    pub(super) is_written: bool,
}

/// The range and the site of the region that a place in the code used last.
#[derive(Clone, Copy, Default)]
struct Recent(u64, u64, Site);

pub(super) struct Regions {
    /// In the order of their first addresses. Views may overlap.
    all: Vec<Region>,
    /// For each region, the highest end of it and those before it.
    reach: Vec<u64>,
    recent: [Recent; RECENT],
}

impl Regions {
    /// `dynamic` is the address of the dynamic shared memory on this thread.
    pub(super) fn new(plan: &Plan, dynamic: u64) -> Self {
        let whole = |buffer: &Option<Arc<Buffer>>| buffer.as_ref().map(Arc::as_ptr);
        let trusts_reads = plan.checks.contains(Check::Declarations);
        let written = plan.declared.iter().filter(|(declared, _)| declared.writes || !trusts_reads);
        let written: HashSet<_> = written.map(|(_, buffer)| whole(buffer)).collect();
        let declared = plan.declared.iter().map(|(declared, buffer)| {
            let grown = buffer.as_ref().filter(|_| declared.grows).map_or(0, |whole| whole.end());
            let range = declared.range.start..declared.range.end.max(grown);
            Region {
                writes: declared.writes || !trusts_reads,
                may_race: written.contains(&whole(buffer)),
                ..Region::new(range, Owner::Declared(declared.argument), buffer.clone())
            }
        });
        let layout = &plan.layout;
        let variables = (layout.variables.iter().cloned())
            .map(|(name, range)| Region::new(range, Owner::Variable(name), None));
        let constants =
            layout.constants.iter().map(|range| Region::new(range.clone(), Owner::Constant, None));
        let shared = layout.shared.iter().cloned().map(|(name, range)| {
            let range = range.start.wrapping_add(dynamic)..range.end.wrapping_add(dynamic);
            Region::shared(range, Owner::Shared(name))
        });
        let dynamic = dynamic..dynamic + u64::from(plan.grid.shared_bytes);
        let dynamic = Region::shared(dynamic, Owner::DynamicShared);
        let all = declared.chain(variables).chain(constants).chain(shared).chain([dynamic]);
        let finds_races = plan.checks.contains(Check::Races);
        Self::of(
            all.map(|region| Region { may_race: region.may_race && finds_races, ..region })
                .collect(),
        )
    }

    pub(super) fn of(mut all: Vec<Region>) -> Self {
        all.sort_by_key(|region| region.range.start);
        let highest = |reach: &mut u64, region: &Region| {
            *reach = region.range.end.max(*reach);
            Some(*reach)
        };
        Self {
            reach: all.iter().scan(0, highest).collect(),
            all,
            recent: [Recent::default(); RECENT],
        }
    }

    /// Lets the launch use a buffer that it does not declare. This changes the regions' indices.
    pub(super) fn admit(&mut self, region: Region) {
        self.all.push(region);
        *self = Self::of(std::mem::take(&mut self.all));
    }

    #[inline]
    pub(super) fn get(&self, site: Site) -> &Region {
        &self.all[site.index as usize]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Region> {
        self.all.iter()
    }

    /// The region that the code at `place` used last, if that allows this access too.
    #[inline(always)]
    pub(super) fn recent(&self, range: Range<u64>, writes: bool, place: u32) -> Option<Site> {
        let Recent(start, end, site) = self.recent[place as usize / 4 % RECENT];
        (start <= range.start && range.end <= end && (site.writes || !writes)).then_some(site)
    }

    /// Any region that allows an access by the code at `place`.
    pub(super) fn search(&mut self, range: &Range<u64>, writes: bool, place: u32) -> Option<Site> {
        let allows = |region: &Region| region.contains(range) && (region.writes || !writes);
        let index = self.around(range).find(|&index| allows(&self.all[index]))?;
        let Region {
            ref range, writes, may_race, is_shared, ref buffer, ref mut is_written, ..
        } = self.all[index];
        // Each block forgets what was written to shared memory.
        let scan = || !is_shared && buffer.as_ref().is_none_or(|buffer| buffer.is_written(range));
        let is_written = *is_written.get_or_insert_with(scan);
        let site = Site { index: index as u32, writes, may_race, is_shared, is_written };
        self.recent[place as usize / 4 % RECENT] = Recent(range.start, range.end, site);
        Some(site)
    }

    /// The kernel has copied unwritten bytes, so a region that was all written may be so no more.
    pub(super) fn doubt_writes(&mut self) {
        if self.all.iter().any(|region| region.is_written != Some(false)) {
            self.all.iter_mut().for_each(|region| region.is_written = Some(false));
            self.recent.fill(Recent::default());
        }
    }

    /// A region that has the address.
    pub(super) fn at(&self, address: u64) -> Option<&Region> {
        let range = address..address.saturating_add(1);
        self.around(&range).map(|index| &self.all[index]).find(|region| region.contains(&range))
    }

    fn around(&self, range: &Range<u64>) -> impl Iterator<Item = usize> {
        let after = self.all.partition_point(|region| region.range.start <= range.start);
        (0..after).rev().take_while(|&index| self.reach[index] >= range.end)
    }

    #[cold]
    pub(super) fn explain(&self, range: &Range<u64>) -> Miss {
        if let Some(region) = self.all.iter().find(|region| region.contains(range)) {
            return Miss::ReadOnly(region.clone());
        }
        let address = range.start;
        let is_beside = |region: &&Region| match (&region.owner, &region.buffer) {
            (Owner::Declared(_), Some(buffer)) if buffer.range.contains(&address) => true,
            (Owner::DynamicShared, _) if address >= region.range.start => {
                address - region.range.start < u64::from(MAX_SHARED_BYTES) + GAP
            }
            _ => region.distance(address) < GAP,
        };
        // Unused dynamic shared memory is the last thing to blame.
        let rank = |region: &&Region| {
            (
                region.owner == Owner::DynamicShared && address < region.range.start,
                region.distance(address),
            )
        };
        match (self.all.iter().filter(is_beside).min_by_key(rank), buffers::at(address)) {
            (Some(region), _) => Miss::Outside(region.clone()),
            (None, Some(buffer)) => {
                let region =
                    Region::new(buffer.range.start..buffer.end(), Owner::Undeclared, Some(buffer));
                if region.contains(range) {
                    Miss::Undeclared(region)
                } else {
                    Miss::Outside(region)
                }
            }
            (None, None) => Miss::Wild,
        }
    }
}
