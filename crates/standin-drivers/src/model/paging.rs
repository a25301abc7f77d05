//! Virtual memory: reservations, physical handles, mappings and who may use them.
//!
//! The simulator creates memory as it maps it, so a handle is only a claim on free memory until
//! then, and can be mapped once.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;

use strex_platform::{Executor, VirtualMemory};

use super::{ContextId, Driver, holding};
use crate::Vendor;
use crate::flaws::{Flaw, hip_release};
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Result, UNKNOWN, unknown};

#[derive(Default)]
pub(super) struct Tables {
    /// The context and size of each.
    reservations: BTreeMap<u64, (ContextId, u64)>,
    handles: BTreeMap<u64, Physical>,
    mappings: BTreeMap<u64, Mapping>,
    /// Whether `hsa_init` was called, so that HIP's exit handler leaves ROCr running.
    is_rocr_held: bool,
}

struct Physical {
    device: usize,
    bytes: u64,
    is_rdma_capable: bool,
    was_mapped: bool,
    /// HIP takes a reference even for a mapping that it fails to make.
    stray_references: usize,
}

struct Mapping {
    context: ContextId,
    bytes: u64,
    is_rdma_capable: bool,
    /// The devices that may read and write it: none, at first.
    users: BTreeSet<usize>,
}

fn pages(executor: &dyn Executor) -> Result<&dyn VirtualMemory> {
    executor.virtual_memory().ok_or(NOT_SUPPORTED)
}

impl Driver {
    pub(crate) fn hold_rocr(&mut self) {
        self.paging.is_rocr_held = true;
    }

    /// The granularity, or nothing if the device has no virtual memory.
    pub(crate) fn page_size(&self, device: c_int) -> Result<Option<u64>> {
        Ok(self.executor(self.ordinal(device)?)?.virtual_memory().map(VirtualMemory::page_size))
    }

    pub(crate) fn reserve(&mut self, bytes: u64, alignment: u64, flags: u64) -> Result<u64> {
        let context = self.current()?;
        let pages = pages(&*context.executor)?;
        rule!(flags == 0, "the flags are {flags}, not zero");
        rule!(alignment == 0 || alignment.is_power_of_two(), "{alignment} is no alignment");
        rule!(alignment <= pages.page_size(), "the stand-in aligns to one page at most");
        let address = pages.reserve(bytes)?;
        self.paging.reservations.insert(address, (context.id, bytes));
        Ok(address)
    }

    pub(crate) fn unreserve(&mut self, address: u64, bytes: u64) -> Result {
        let found = self.paging.reservations.remove(&address);
        let (owner, reserved) = found.ok_or_else(|| unknown("reservation", address))?;
        rule!(bytes == reserved, "{reserved} bytes were reserved, not {bytes}");
        let context = self.current_as(owner, "reservation")?;
        Ok(checked!(pages(&*context.executor)?.unreserve(address, bytes))?)
    }

    /// What the device's handles claim and the simulator does not yet count.
    pub(super) fn unmapped_bytes(&self, device: usize) -> u64 {
        let claims = self.paging.handles.values().filter(|h| h.device == device && !h.was_mapped);
        claims.map(|handle| handle.bytes).sum()
    }

    pub(crate) fn create_physical(
        &mut self,
        device: c_int,
        bytes: u64,
        is_rdma_capable: bool,
        flags: u64,
    ) -> Result<u64> {
        let page = self.page_size(device)?.ok_or(NOT_SUPPORTED)?;
        rule!(flags == 0, "the flags are {flags}, not zero");
        rule!(bytes != 0 && bytes.is_multiple_of(page), "{bytes} bytes are not pages of {page}");
        rule!(device == self.current_device()?, "device {device} is not the current one");
        if bytes > self.memory_info()?.free {
            return Err(OUT_OF_MEMORY);
        }
        let handle = self.new_handle() as u64;
        let physical = Physical {
            device: device as usize,
            bytes,
            is_rdma_capable,
            was_mapped: false,
            stray_references: 0,
        };
        self.paging.handles.insert(handle, physical);
        Ok(handle)
    }

    pub(crate) fn release_physical(&mut self, handle: u64) -> Result {
        self.current()?;
        let physical =
            self.paging.handles.get_mut(&handle).ok_or_else(|| unknown("handle", handle))?;
        match physical.stray_references {
            0 => _ = self.paging.handles.remove(&handle),
            _ => physical.stray_references -= 1,
        }
        Ok(())
    }

    pub(crate) fn map(
        &mut self,
        at: u64,
        bytes: u64,
        offset: u64,
        handle: u64,
        flags: u64,
    ) -> Result {
        rule!(offset == 0 && flags == 0, "the offset and the flags must be zero");
        let found = holding(&self.paging.reservations, at, |&(_, bytes)| bytes);
        let (_, &(owner, _)) = found.ok_or_else(|| unknown("reservation", at))?;
        let context = self.current_as(owner, "reservation")?;
        let physical =
            self.paging.handles.get_mut(&handle).ok_or_else(|| unknown("handle", handle))?;
        rule!(bytes == physical.bytes, "the handle has {} bytes, not {bytes}", physical.bytes);
        rule!(
            !physical.was_mapped && physical.device == context.device,
            "the stand-in maps a handle once, on its own device"
        );
        let is_hip = self.vendor == Vendor::Amd;
        rule!(
            !is_hip || hip_release() != (6, 4) || self.paging.is_rocr_held,
            "HIP 6.4 crashes at the exit if a page is mapped, unless `hsa_init` was called"
        );
        if Flaw::RefusedMappings.is_on() || (is_hip && hip_release() == (6, 1)) {
            physical.stray_references += usize::from(is_hip);
            return if is_hip { Ok(()) } else { Err(UNKNOWN) };
        }
        checked!(pages(&*context.executor)?.map(at, bytes))?;
        physical.was_mapped = true;
        let (is_rdma_capable, users) = (physical.is_rdma_capable, BTreeSet::new());
        self.paging.mappings.insert(at, Mapping { context: owner, bytes, is_rdma_capable, users });
        Ok(())
    }

    pub(crate) fn unmap(&mut self, address: u64, bytes: u64) -> Result {
        let mapping =
            self.paging.mappings.remove(&address).filter(|mapping| mapping.bytes == bytes);
        rule!(mapping.is_some(), "{bytes} bytes at {address:#x} are not one whole mapping");
        let context = self.current_as(mapping.expect("it was checked").context, "mapping")?;
        Ok(checked!(pages(&*context.executor)?.unmap(address, bytes))?)
    }

    pub(crate) fn set_access(
        &mut self,
        address: u64,
        bytes: u64,
        user: c_int,
        allow: bool,
    ) -> Result {
        self.current()?;
        let (user, end) = (self.ordinal(user)?, address.saturating_add(bytes));
        if self.vendor == Vendor::Amd && !self.paging.mappings.contains_key(&address) {
            return Err(INVALID_VALUE);
        }
        let mut next = address;
        for (&start, mapping) in self.paging.mappings.range_mut(address..end) {
            rule!(start == next, "nothing is mapped at {next:#x}");
            if mapping.is_rdma_capable && Flaw::RefusedRdma.is_on() {
                return Err(UNKNOWN);
            }
            next += mapping.bytes;
            match allow {
                true => mapping.users.insert(user),
                false => mapping.users.remove(&user),
            };
        }
        rule!(bytes != 0 && next == end, "{bytes} bytes at {address:#x} are not whole mappings");
        Ok(())
    }

    pub(crate) fn has_access(&self, address: u64, user: c_int) -> Result<bool> {
        let (_, mapping) =
            holding(&self.paging.mappings, address, |m| m.bytes).ok_or(INVALID_VALUE)?;
        Ok(mapping.users.contains(&self.ordinal(user)?))
    }

    /// Whether a range starts in a mapping and goes past its end.
    pub(super) fn spans_mappings(&self, address: u64, bytes: u64) -> bool {
        holding(&self.paging.mappings, address, |mapping| mapping.bytes)
            .is_some_and(|(start, mapping)| address + bytes > start + mapping.bytes)
    }

    /// Checks that a device may use a range, and gives the device that it lies on, if it is device
    /// memory. Bounds are left to the simulator.
    pub(super) fn check_access(
        &self,
        user: usize,
        address: u64,
        bytes: u64,
    ) -> Result<Option<usize>> {
        if let Some(owner) =
            self.allocation_context(address).or_else(|| self.variable_context(address))
        {
            let owner = self.device_of(owner)? as usize;
            rule!(
                owner == user || self.peers.contains(&(user, owner)),
                "{address:#x} is on device {owner}, and device {user} has not enabled peer access"
            );
            return Ok(Some(owner));
        }
        let mappings = &self.paging.mappings;
        let Some((first, mapping)) = holding(mappings, address, |mapping| mapping.bytes) else {
            return Ok(None);
        };
        for (start, mapping) in mappings.range(first..address.saturating_add(bytes)) {
            rule!(
                mapping.users.contains(&user),
                "device {user} was not given access to the mapping at {start:#x}"
            );
        }
        Ok(Some(self.device_of(mapping.context)? as usize))
    }
}
