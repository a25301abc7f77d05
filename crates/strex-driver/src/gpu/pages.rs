//! Virtual memory.
//!
//! Enabling a peer does not reach mapped memory, whose rights are set for each mapping and device. So
//! the mappings and the peers are kept under one lock, and every mapping is open to every peer.

use std::collections::HashMap;

use parking_lot::Mutex;
use strex_platform::{Result, VirtualMemory};

use super::api::{self, PageAccess, PageProperties, Paging};
use super::device::Binding;
use super::memory::request;
use super::{DeviceId, Vendor};
use crate::Outcome;

/// ROCm 6 recommends 4 KiB, at which a pool of a few megabytes would be a thousand mappings.
const SMALLEST_PAGE: usize = 2 << 20;

pub(super) struct Pages<V: Vendor> {
    binding: Binding<V>,
    calls: &'static Paging,
    /// The driver's own unit, which divides `size`.
    granule: usize,
    size: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Where each reservation starts in the driver, by its first whole page.
    starts: HashMap<u64, u64>,
    /// Each mapping's size and memory, by its address.
    mappings: HashMap<u64, (usize, api::Pages)>,
    peers: Vec<DeviceId>,
}

fn properties(device: DeviceId) -> PageProperties {
    let (kind, location) = (api::PAGES_RESIDENT, api::LOCATION_DEVICE);
    PageProperties { kind, location, device, ..PageProperties::default() }
}

impl<V: Vendor> Pages<V> {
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
        let pages = Self { binding, calls, granule, size, state: Mutex::default() };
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
                for (&address, &(bytes, _)) in &state.mappings {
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
}

impl<V: Vendor> VirtualMemory for Pages<V> {
    fn page_size(&self) -> u64 {
        self.size as u64
    }

    fn is_default(&self) -> bool {
        V::PAGES_BY_DEFAULT
    }

    fn reserve(&self, bytes: u64) -> Result<u64> {
        let (mut start, bytes) = (0, self.padded(request(bytes)?));
        // SAFETY: the pointer is to a local, and the flags must be zero.
        let reserve = |_: &_| unsafe { self.calls.reserve(&mut start, bytes, self.granule, 0, 0) };
        self.binding.run(reserve)?;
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
        let (calls, id, bytes) = (self.calls, self.binding.id, request(bytes)?);
        // SAFETY: the caller gives reserved, unmapped pages, and a failure undoes only the steps
        // that succeeded.
        self.binding.run(|_| unsafe {
            let mut pages = 0;
            calls.create(&mut pages, bytes, &properties(id), 0)?;
            let mut state = self.state.lock();
            let mapped = calls.map(address, bytes, 0, pages, 0).and_then(|()| {
                let mut users = std::iter::once(&id).chain(&state.peers);
                let granted = users.try_for_each(|&device| self.grant(address, bytes, device));
                granted.inspect_err(|_| _ = calls.unmap(address, bytes))
            });
            mapped.inspect_err(|_| _ = calls.release(pages))?;
            state.mappings.insert(address, (bytes, pages));
            Ok(())
        })
    }

    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller gives one whole, idle mapping, whose memory nothing else holds.
        self.binding.release("mapped memory", |_| unsafe {
            let mut state = self.state.lock();
            self.calls.unmap(address, bytes as usize)?;
            let Some((_, pages)) = state.mappings.remove(&address) else { return Ok(()) };
            // An error now would tell the caller that the range is still mapped.
            if let Err(failure) = self.calls.release(pages) {
                tracing::warn!(%failure, bytes, "unmapped memory stays taken");
            }
            Ok(())
        })
    }
}
