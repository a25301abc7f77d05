//! Copies between devices.
//!
//! Addresses are unique across devices, so once access is enabled a plain device copy serves. Unlike
//! the drivers' peer copies, it takes no context, which mapped memory does not have.

use strex_platform::{Peer, Result, StreamHandle};

use super::device::Device;
use super::{Vendor, api};

impl<V: Vendor> Peer for Device<V> {
    fn enable_peer(&self, ordinal: usize) -> Result<bool> {
        let (driver, id) = (self.binding.driver, self.binding.id);
        let (peer_id, mut linked) = (driver.identify(ordinal)?.0, 0);
        if peer_id != id {
            // SAFETY: the pointer is to a local.
            self.binding.run(|core| unsafe { core.can_access_peer(&mut linked, id, peer_id) })?;
        }
        if linked == 0 {
            return Ok(false);
        }
        let peer = driver.device(ordinal)?;
        // SAFETY: the peer's context came from `open`.
        self.binding.run(|_| match unsafe { driver.vendor.enable_peer(peer.binding.context) } {
            Err(failure) if failure.status == api::PEER_ALREADY_ENABLED => {
                driver.vendor.clear_failure();
                Ok(())
            }
            other => other,
        })?;
        if let Some(pages) = &peer.pages {
            pages.share_with(id)?;
        }
        Ok(true)
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        destination: u64,
        _: usize,
        source: u64,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges, and for the access.
        self.binding.run(|core| unsafe { core.copy(destination, source, bytes as usize, stream) })
    }
}
