//! Links between devices, and copies over them.
//!
//! Addresses are unique across devices, so once access is enabled, a plain device-to-device copy
//! works between cards. The drivers' own peer copies are not used: they take each side's context,
//! and mapped memory has none. The driver chooses which card makes a plain copy, so a link always
//! opens each card's memory to the other.

use strex_platform::{Direction, Peer, Result, StreamHandle, Streams, Transfer};

use super::device::GpuExecutor;
use super::{DeviceId, Vendor, api};

impl<V: Vendor> GpuExecutor<V> {
    fn can_reach(&self, from: DeviceId, to: DeviceId) -> Result<bool> {
        let mut linked = 0;
        // SAFETY: the pointer is to a local.
        self.binding.run(|core| unsafe { core.can_access_peer(&mut linked, from, to) })?;
        Ok(linked != 0)
    }

    /// Lets this device use all of a peer's memory, unless the driver has no link left for it.
    fn reach_into(&self, peer: &Self) -> Result<bool> {
        // SAFETY: the peer's context came from `open`.
        let enable = |_: &_| match unsafe { self.vendor().enable_peer(peer.binding.context) } {
            Err(failure) if failure.status == api::PEER_ALREADY_ENABLED => {
                self.vendor().clear_failure();
                Ok(true)
            }
            Err(failure) if V::is_out_of_links(failure) => Ok(false),
            other => other.map(|()| true),
        };
        let enabled = self.binding.run(enable)?;
        if enabled && let Some(pages) = &peer.pages {
            pages.share_with(self.binding.id)?;
        }
        Ok(enabled)
    }

    fn link(&self, ordinal: usize) -> Result<bool> {
        let (driver, id) = (self.binding.driver, self.binding.id);
        let peer_id = driver.id(ordinal)?;
        // The peer gets no context unless there is a link.
        if peer_id == id || !self.can_reach(id, peer_id)? || !self.can_reach(peer_id, id)? {
            return Ok(false);
        }
        let peer = driver.device(ordinal)?;
        Ok(self.reach_into(&peer)? && peer.reach_into(self)?)
    }
}

impl<V: Vendor> Peer for GpuExecutor<V> {
    fn enable_peer(&self, ordinal: usize) -> Result<bool> {
        if let Some(&linked) = self.links.lock().get(&ordinal) {
            return Ok(linked);
        }
        // Two threads may both get here, which is harmless: every step can be repeated.
        let linked = self.link(ordinal)?;
        self.links.lock().insert(ordinal, linked);
        Ok(linked)
    }

    fn share_memory(&self, ordinal: usize) -> Result<bool> {
        self.enable_peer(ordinal)
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        destination: u64,
        _: usize,
        source: u64,
        bytes: u64,
    ) -> Result<()> {
        let transfer = Transfer::new(Direction::DeviceToDevice, destination, source, bytes);
        // SAFETY: the caller vouches for both ranges, and the link makes both reachable.
        unsafe { self.copy(stream, &transfer) }
    }
}
