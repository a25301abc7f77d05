//! Working with another card or platform: opening memory to it, and copying to and from it.

use std::slice;

use strex_platform::Direction::{DeviceToHost, HostToDevice};
use strex_platform::{Result, Transfer};

use crate::api::pinned::await_host_turn;
use crate::api::staging::zeroed_host_vec;
use crate::memory::{PIECE, Use};
use crate::order::Kind;
use crate::profile::Task;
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
    /// [The errors](Device#errors) of either device.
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
    /// Copies between two ranges of one length, where no single driver call on this stream can.
    pub(crate) fn copy_across(
        &self,
        destination: View<'_, u8>,
        source: View<'_, u8>,
    ) -> Result<()> {
        // Each side is reached by a stream of its own card. The buffers order those streams' work.
        let stream_for = |side: View<'_, u8>| {
            let device = &side.storage.device;
            if device.is_same_card(&self.device) { self.clone() } else { device.stream() }
        };
        let reader = stream_for(source);
        let writer =
            if destination.storage.is_pinned { reader.clone() } else { stream_for(destination) };
        writer.check_live()?;
        let are_siblings = writer.device.hub().is_sibling_of(reader.device.hub());
        if writer.direction(destination, source).is_some() {
            writer.copy(ViewMut(destination), source)?;
        } else if [destination, source]
            .iter()
            .any(|side| side.storage.is_pinned && side.storage.is_in_graph())
        {
            // The host can use a graph's pinned buffer only under that buffer's lock, and may take
            // no other lock meanwhile. So the data goes through a `Vec`.
            let mut data = zeroed_host_vec(source.len())?;
            reader.download_bytes(&mut data, source)?;
            writer.upload_bytes(destination, &data)?;
        } else if destination.storage.is_pinned {
            let first = await_host_turn(destination, true)?;
            // SAFETY: a pinned destination is borrowed exclusively, no graph has it, and no work on it is pending.
            let data = unsafe { slice::from_raw_parts_mut(first, source.len()) };
            reader.download_bytes(data, source)?;
        } else if source.storage.is_pinned {
            let first = await_host_turn(source, false)?;
            // SAFETY: a pinned source is borrowed, no graph writes it, and no write to it is pending.
            let data = unsafe { slice::from_raw_parts(first, source.len()) };
            writer.upload_bytes(destination, data)?;
        } else if !(are_siblings && writer.copy_from_peer(destination, source)?) {
            copy_through_host((&writer, destination), (&reader, source))?;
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
        let task = |_: &[Use<'_>]| Task::new("copy", "copy from another card", source.len() as u64);
        self.submit(
            &mut [destination.used(true), source.used(false)],
            Kind::Copy,
            task,
            |_, stream| {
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
            },
        )?;
        Ok(true)
    }
}

/// Copies between two cards that have no direct link, as one operation on both buffers.
fn copy_through_host(
    (writer, destination): (&Stream, View<'_, u8>),
    (reader, source): (&Stream, View<'_, u8>),
) -> Result<()> {
    let (to, from, len) = (destination.used(true), source.used(false), source.len());
    let are_siblings = writer.device.hub().is_sibling_of(reader.device.hub());
    reader.check_live()?;
    if !are_siblings || !writer.device.pinned_pool().make_room(writer, len)? {
        // The host is going to wait for both streams.
        reader.await_turn(from)?;
        writer.await_turn(to)?;
    }
    let (mut writing, mut reading) = if to.storage.serial < from.storage.serial {
        let writing = writer.begin(to, Kind::Copy)?;
        (writing, reader.begin(from, Kind::Copy)?)
    } else {
        let reading = reader.begin(from, Kind::Copy)?;
        (writer.begin(to, Kind::Copy)?, reading)
    };
    let mut bounce = if are_siblings { Vec::new() } else { zeroed_host_vec(len.min(PIECE))? };
    let mut done = 0;
    while done < len {
        let (to, from) = (destination.address() + done as u64, source.address() + done as u64);
        let most = PIECE.min(len - done);
        // SAFETY: each piece lies within both views, which are locked, and neither stream is captured.
        done += unsafe {
            if are_siblings {
                let mut staging = writer.device.pinned_pool().stage(writer, most)?;
                let (host, bytes) = (staging.address, staging.len as u64);
                reading
                    .copy_staged(&mut staging, Transfer::new(DeviceToHost, host, from, bytes))?;
                writing.copy_staged(&mut staging, Transfer::new(HostToDevice, to, host, bytes))?;
                writer.timeline.mark()?;
                staging.len
            } else {
                // One platform cannot use another's pinned memory.
                reading.download(&mut bounce[..most], from, false)?;
                writing.upload(to, &bounce[..most])?;
                most
            }
        };
    }
    Ok(())
}
