//! Copies that involve another card, another platform, or no device memory at all.

use strex_platform::Result;

use crate::{Stream, View, ViewMut};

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
        self.submit(&mut [destination.used(true), source.used(false)], true, |_, stream| {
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
