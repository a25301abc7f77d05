//! Copies between a card and the host's ordinary memory, in pieces, through pinned staging.
//!
//! The device never touches a borrowed slice: an upload is staged before it returns, and a download
//! is read out of its staging once it is complete.

use strex_platform::Direction::{DeviceToHost, HostToDevice};
use strex_platform::{Result, Transfer};

use super::Operation;
use crate::memory::PIECE;
use crate::{View, capture};

impl Operation<'_> {
    /// Queues copying `data` to an address.
    ///
    /// # Safety
    ///
    /// The range there lies in a buffer that the operation has locked for writing.
    pub(crate) unsafe fn upload(&mut self, mut address: u64, mut data: &[u8]) -> Result<()> {
        let stream = self.stream;
        if self.is_captured() {
            let mut kept = stream.device.alloc_pinned(data.len())?;
            kept.write()?.copy_from_slice(data);
            let source = View::from(&kept);
            let transfer =
                Transfer::new(HostToDevice, address, source.address(), data.len() as u64);
            capture::of(stream, |capture| capture.hold(source.used(false)));
            // SAFETY: the graph keeps both sides, and the host never touches the source again.
            return self
                .queue_unprofiled(|executor, stream| unsafe { executor.copy(stream, &transfer) });
        }
        while !data.is_empty() {
            let mut staging = stream.device.pinned_pool().stage(stream, data.len().min(PIECE))?;
            let len = staging.len;
            let transfer = Transfer::new(HostToDevice, address, staging.address, len as u64);
            // SAFETY: new staging is idle and no longer than `data`, and the host is then done with it.
            unsafe {
                staging.pointer().copy_from_nonoverlapping(data.as_ptr(), len);
                self.copy_staged(&mut staging, transfer)?;
            }
            (address, data) = (address + len as u64, &data[len..]);
            if !data.is_empty() {
                // Mark each piece, so that its staging can be reused as soon as that piece is
                // copied.
                stream.timeline.mark()?;
            }
        }
        Ok(())
    }

    /// Copies from an address into `data`, which is not empty, and blocks until the copy is
    /// complete. With `is_last`, it unlocks the operation's buffers before it waits for the last
    /// piece.
    ///
    /// # Safety
    ///
    /// The range there lies in a buffer that the operation has locked. This is not a capture.
    pub(crate) unsafe fn download(
        &mut self,
        data: &mut [u8],
        address: u64,
        is_last: bool,
    ) -> Result<()> {
        let (stream, len) = (self.stream, data.len());
        let wanted = if len <= PIECE { len } else { 2 * PIECE };
        let mut staging = stream.device.pinned_pool().stage(stream, wanted)?;
        // With several pieces, the device fills one half while the host reads out the other.
        let step = if len <= staging.len.min(PIECE) { len } else { staging.len / 2 };
        let (first, mut in_flight) = (staging.pointer(), None);
        let read_out = |(piece, offset, stamp): (&mut [u8], usize, strex_event::Stamp)| {
            let _blocked = stream.device.blocked("waiting for a download");
            // SAFETY: the piece fits its half, which the device is done with until the next copy.
            stamp.wait().map(|()| unsafe {
                first.add(offset).copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len())
            })
        };
        for (index, piece) in data.chunks_mut(step).enumerate() {
            let (offset, done) = (index % 2 * step, index * step);
            let (to, from) = (staging.address + offset as u64, address + done as u64);
            let transfer = Transfer::new(DeviceToHost, to, from, piece.len() as u64);
            // SAFETY: the caller's promise, and this half has been read out.
            let stamp = unsafe { self.copy_staged(&mut staging, transfer) }?;
            if is_last && done + piece.len() == len {
                self.unlock();
            }
            stream.timeline.mark()?;
            in_flight.replace((piece, offset, stamp)).map_or(Ok(()), read_out)?;
        }
        in_flight.map_or(Ok(()), read_out)
    }
}
