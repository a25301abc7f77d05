//! Virtual memory.
//!
//! Enabling peer access does not cover mapped memory, whose rights are set for each mapping and
//! device. So every mapping is opened to every peer here. One lock covers mapping, unmapping and
//! adding a peer, so that no mapping is missed.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use strex_platform::{Error, ErrorKind, Result, VirtualMemory};

use super::api::{self, PageAccess, PageProperties, Paging};
use super::device::Binding;
use super::mappings::Mapping;
use super::memory::checked_size;
use super::{DeviceId, Vendor};
use crate::Outcome;

/// ROCm 6 recommends 4 KiB, at which a pool of a few megabytes would be a thousand mappings.
const SMALLEST_PAGE: usize = 2 << 20;

/// A device's virtual memory.
pub(super) struct PageMapper<V: Vendor> {
    binding: Binding<V>,
    calls: &'static Paging,
    /// The driver's own unit, which divides `size`.
    granule: usize,
    size: usize,
    /// Whether to mark pages so that a network card can reach them, as NCCL between machines wants.
    rdma: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The address at which the driver made each reservation, by the page-aligned address that the
    /// caller got.
    starts: HashMap<u64, u64>,
    peers: Vec<DeviceId>,
}

fn properties(device: DeviceId) -> PageProperties {
    let (kind, location) = (api::PAGES_RESIDENT, api::LOCATION_DEVICE);
    PageProperties { kind, location, device, ..PageProperties::default() }
}

/// Turns a failure to reserve or map into `Unsupported`, so that the allocator goes on without
/// pages. Drivers give all kinds of status for such a refusal. Running out of memory, a lost device
/// and a process that is gone keep their kinds.
fn as_refusal(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::DeviceLost | ErrorKind::ProcessGone => error,
        _ => Error::new(ErrorKind::Unsupported, error),
    }
}

impl<V: Vendor> PageMapper<V> {
    /// `None` if the driver or the device lacks the capability.
    pub(super) fn new(binding: &Binding<V>) -> Option<Self> {
        let (calls, mut granule) = (binding.driver.paging.as_ref()?, 0);
        let asked = binding.run(|_| {
            if !binding.driver.vendor.has_pages(binding.id)? {
                return Ok(());
            }
            // SAFETY: both pointers are to locals.
            unsafe {
                calls.page_size(&mut granule, &properties(binding.id), api::PAGE_SIZE_RECOMMENDED)
            }
        });
        asked.inspect_err(|error| tracing::debug!(%error, "no virtual memory")).ok()?;
        let (binding, size) = (binding.clone(), granule.max(SMALLEST_PAGE));
        let rdma = AtomicBool::new(binding.driver.vendor.has_rdma_pages(binding.id));
        let pages = Self { binding, calls, granule, size, rdma, state: Mutex::default() };
        granule.is_power_of_two().then_some(pages)
    }

    /// What to reserve so that whole pages fit, since HIP may ignore a request for alignment.
    fn padded(&self, bytes: usize) -> usize {
        bytes + (self.size - self.granule)
    }

    /// Opens every present and future mapping to a peer.
    pub(super) fn share_with(&self, peer: DeviceId) -> Result<()> {
        self.binding.run(|_| {
            let mut state = self.state.lock();
            if !state.peers.contains(&peer) {
                for (address, bytes) in self.binding.driver.mappings.of(self.binding.id) {
                    // SAFETY: the lock keeps the range mapped.
                    unsafe { self.grant(address, bytes, peer) }?;
                }
                state.peers.push(peer);
            }
            Ok(())
        })
    }

    /// # Safety
    ///
    /// The range is one mapping.
    unsafe fn grant(&self, address: u64, bytes: usize, device: DeviceId) -> Outcome {
        let (location, rights) = (api::LOCATION_DEVICE, api::ACCESS_READ_WRITE);
        // SAFETY: the caller's promise, and the count is that of the descriptors.
        unsafe {
            self.calls.set_access(address, bytes, &PageAccess { location, device, rights }, 1)
        }
    }

    /// Creates memory, maps it and opens it to its users. A failure undoes the steps before it.
    ///
    /// # Safety
    ///
    /// As for [`VirtualMemory::map`], with the context current.
    unsafe fn create_and_map(&self, address: u64, bytes: usize, rdma: bool) -> Outcome {
        let (calls, Binding { driver, id, .. }, mut memory) = (self.calls, &self.binding, 0);
        let properties = PageProperties { rdma_capable: rdma.into(), ..properties(*id) };
        driver.vendor.before_map();
        // SAFETY: the caller gives reserved, unmapped pages, and only a real mapping is unmapped.
        unsafe {
            calls.create(&mut memory, bytes, &properties, 0)?;
            let state = self.state.lock();
            let mapped = calls.map(address, bytes, 0, memory, 0).and_then(|()| {
                let mut users = std::iter::once(id).chain(&state.peers);
                users.try_for_each(|&device| self.grant(address, bytes, device)).inspect_err(|_| {
                    if driver.vendor.confirm_map(address, memory, *id) {
                        let _ = calls.unmap(address, bytes);
                    }
                })
            });
            mapped.inspect_err(|_| _ = calls.release(memory))?;
            driver.mappings.insert(address, Mapping { device: *id, bytes, memory });
        }
        Ok(())
    }
}

impl<V: Vendor> VirtualMemory for PageMapper<V> {
    fn page_size(&self) -> u64 {
        self.size as u64
    }

    fn is_default(&self) -> bool {
        self.binding.driver.quirks.pages_by_default
    }

    fn reserve(&self, bytes: u64) -> Result<u64> {
        let (mut start, bytes) = (0, self.padded(checked_size(bytes)?));
        // SAFETY: the pointer is to a local, and the flags must be zero.
        let reserve = |_: &_| unsafe { self.calls.reserve(&mut start, bytes, self.granule, 0, 0) };
        self.binding.run(reserve).map_err(as_refusal)?;
        let address = start.next_multiple_of(self.page_size());
        self.state.lock().starts.insert(address, start);
        Ok(address)
    }

    unsafe fn unreserve(&self, address: u64, bytes: u64) -> Result<()> {
        self.binding.release("an address range", |_| {
            // Locked across the call, since another thread may get the same address after it.
            let starts = &mut self.state.lock().starts;
            // SAFETY: the caller gives a whole, empty reservation.
            unsafe { self.calls.unreserve(starts[&address], self.padded(bytes as usize)) }?;
            starts.remove(&address);
            Ok(())
        })
    }

    unsafe fn map(&self, address: u64, bytes: u64) -> Result<()> {
        let (bytes, rdma) = (checked_size(bytes)?, self.rdma.load(Relaxed));
        // SAFETY: the caller's promise is the same.
        let map = |rdma| self.binding.run(|_| unsafe { self.create_and_map(address, bytes, rdma) });
        match map(rdma).map_err(as_refusal) {
            // WSL2 says that it supports RDMA pages, and then refuses access to them. So try again
            // without the flag.
            Err(refusal) if rdma && refusal.kind() != ErrorKind::DeviceLost => {
                map(false).map_err(as_refusal)?;
                if refusal.kind() == ErrorKind::Unsupported {
                    tracing::debug!(%refusal, "pages go without the mark for GPUDirect RDMA");
                    self.rdma.store(false, Relaxed);
                }
                Ok(())
            }
            outcome => outcome,
        }
    }

    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller gives one whole, idle mapping, whose memory nothing else holds.
        self.binding.release("mapped memory", |_| unsafe {
            let _state = self.state.lock();
            self.calls.unmap(address, bytes as usize)?;
            let Some(mapping) = self.binding.driver.mappings.remove(address) else { return Ok(()) };
            // An error now would tell the caller that the range is still mapped.
            if let Err(failure) = self.calls.release(mapping.memory) {
                tracing::warn!(%failure, bytes, "unmapped memory stays taken");
            }
            Ok(())
        })
    }
}
