//! Working with another card or platform: opening memory to it, and copying to and from it.

use strex_platform::Result;

use crate::order::Kind;
use crate::{Device, Stream, View, ViewMut};

impl Device {
    /// Lets kernels and libraries on each of two cards use the other's memory, and says whether the
    /// cards can do that.
    ///
    /// Call it before you give buffers to a library that drives several cards from one process, such
    /// as NCCL. The library's own call to enable peer access does not reach memory in pages.
    ///
    /// ```
    /// # use strex_device::Device;
    /// # let sim = strex_sim::Sim::builder().card(strex_sim::Card::h100()).card(strex_sim::Card::h100()).build();
    /// # let (first, second) = (Device::open(sim.platform(), 0)?, Device::open(sim.platform(), 1)?);
    /// if !first.enable_peer_access(&second)? {
    ///     println!("data between {first} and {second} goes through the host");
    /// }
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// It covers all memory that strex has or will have on either card, and lasts as long as the
    /// process. Two devices of one card give `true`, and two platforms give `false`.
    /// [`Stream::copy`] needs no such call. Each buffer is still declared on a stream of its own card.
    ///
    /// # Errors
    ///
    /// If either device is lost, or the driver fails.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<bool> {
        peer.hub().check()?;
        self.hub().call(|executor| match executor.peer() {
            _ if self.is_same_card(peer) => Ok(true),
            Some(link) if self.hub().is_sibling_of(peer.hub()) => link.share_memory(peer.ordinal()),
            _ => Ok(false),
        })
    }
}

impl Stream {
    /// Copies between two ranges of one length that this stream's driver cannot join by itself.
    pub(crate) fn copy_across(
        &self,
        destination: View<'_, u8>,
        source: View<'_, u8>,
    ) -> Result<()> {
        self.check_live()?;
        // Each side is reached by a stream of its own card. The buffers order those streams' work.
        let stream_for = |side: View<'_, u8>| {
            let device = &side.storage.device;
            if device.is_same_card(&self.device) { self.clone() } else { device.stream() }
        };
        let reader = stream_for(source);
        let writer =
            if destination.storage.is_pinned { reader.clone() } else { stream_for(destination) };
        writer.check_live()?;
        let on_cards = !destination.storage.is_pinned && !source.storage.is_pinned;
        let siblings = writer.device.hub().is_sibling_of(reader.device.hub());
        if writer.direction(destination, source).is_some() {
            writer.copy(ViewMut(destination), source)?;
        } else if !(on_cards && siblings && writer.copy_from_peer(destination, source)?) {
            let chunk = reader.device.pinned_pool().chunk();
            for offset in (0..source.len()).step_by(chunk) {
                let to =
                    ViewMut::<u8>::new(destination.storage, destination.span.part(offset, chunk));
                let from = View::<u8>::new(source.storage, source.span.part(offset, chunk));
                if on_cards && siblings {
                    let mut staged = reader.device.alloc_pinned(from.len())?;
                    reader.copy(&mut staged, from)?;
                    writer.copy(to, &staged)?;
                } else {
                    writer.upload_into(to, &reader.download(from)?)?;
                }
            }
        }
        // Whoever waits for this stream expects the copy to be done.
        if writer != *self { self.wait_for(&writer.mark()?) } else { Ok(()) }
    }

    /// Copies to this card from another of its platform, if the driver has a direct way.
    fn copy_from_peer(&self, destination: View<'_, u8>, source: View<'_, u8>) -> Result<bool> {
        let (hub, from) = (self.device.hub(), &source.storage.device);
        from.hub().check()?;
        let Some(peer) = hub.executor().peer() else { return Ok(false) };
        if !hub.call(|_| peer.enable_peer(from.ordinal()))? {
            return Ok(false);
        }
        self.submit(&mut [destination.used(true), source.used(false)], Kind::Copy, |_, stream| {
            // SAFETY: the link is up, the ranges are in bounds on two cards, and `submit` orders them.
            unsafe {
                peer.copy_from_peer(
                    stream,
                    destination.address(),
                    from.ordinal(),
                    source.address(),
                    source.len() as u64,
                )
            }
        })?;
        Ok(true)
    }
}
