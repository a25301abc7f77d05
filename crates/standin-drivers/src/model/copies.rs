//! Copies and fills. A copy from or to pageable memory is staged, and blocks.

use std::ptr;

use strex_platform::{Direction, Transfer};

use super::{Driver, lock};
use crate::flaws::hip_release;
use crate::status::{Fault, INVALID_VALUE, NOT_SUPPORTED, Result};
use crate::{Vendor, gate};

/// The most that a pitch can be: `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, and HIP's `memPitch`.
const MAX_PITCH: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Host,
    Device,
    /// Device or host memory: the driver tells which from the address.
    Unified,
}

/// One side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) place: Place,
    pub(crate) address: u64,
    pub(crate) pitch: u64,
}

impl Place {
    /// The side of a copy that has one row.
    pub(crate) fn at(self, address: u64) -> Rows {
        Rows { place: self, address, pitch: 0 }
    }
}

/// Queues a copy of `rows` runs of `width` bytes.
///
/// # Safety
///
/// A pageable side is valid for all of its rows.
pub(crate) unsafe fn copy(
    vendor: Vendor,
    [to, from]: [Rows; 2],
    [width, rows]: [usize; 2],
    stream: usize,
) -> Result {
    if gate::is_idle() || width == 0 || rows == 0 {
        return Ok(());
    }
    let mut driver = lock(vendor)?;
    let transfer = driver.plan([to, from], width as u64, rows as u64)?;
    let (context, is_upload) =
        (driver.current()?.id, transfer.direction == Direction::HostToDevice);
    let host = if is_upload { transfer.source } else { transfer.destination };
    if transfer.direction == Direction::DeviceToDevice || driver.is_pinned(host, context) {
        return driver.enqueue(&transfer, stream);
    }

    let staging = driver.allocate_pinned(width * rows, 0)?;
    let (mut first, mut second) = (transfer, transfer);
    (first.destination, first.destination_pitch) = (staging, width as u64);
    (second.source, second.source_pitch) = (staging, width as u64);
    let on_host = |part: Transfer| {
        for (to, from) in part.row_addresses() {
            // SAFETY: the caller vouches for one side, and the other is the staging memory, which no
            // queued work is using.
            unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, width) };
        }
    };
    if is_upload {
        on_host(first);
    }
    driver.enqueue(if is_upload { &second } else { &first }, stream)?;
    let fence = driver.stream_fence(stream)?;
    drop(driver);
    fence.wait()?;
    if !is_upload {
        on_host(second);
    }
    lock(vendor)?.free_pinned(staging)
}

impl Driver {
    fn plan(&mut self, [to, from]: [Rows; 2], width: u64, rows: u64) -> Result<Transfer> {
        let device = self.current()?.device;
        let is_on_device = |side: Rows| -> Result<bool> {
            if rows > 1 && !(width..=MAX_PITCH).contains(&side.pitch) {
                return Err(INVALID_VALUE);
            }
            let span = side.pitch.saturating_mul(rows - 1).saturating_add(width);
            let found = self.check_access(device, side.address, span)?.is_some();
            let stated = if found { Place::Device } else { Place::Host };
            rule!(
                [stated, Place::Unified].contains(&side.place),
                "{:#x} is not {:?} memory",
                side.address,
                side.place
            );
            Ok(found)
        };
        let direction = match (is_on_device(from)?, is_on_device(to)?) {
            (false, true) => Direction::HostToDevice,
            (true, false) => Direction::DeviceToHost,
            (true, true) => Direction::DeviceToDevice,
            (false, false) => return Err(NOT_SUPPORTED),
        };
        let plain = Transfer::new(direction, to.address, from.address, width);
        Ok(if rows == 1 { plain } else { plain.pitched(rows, to.pitch, from.pitch) })
    }

    fn enqueue(&mut self, transfer: &Transfer, stream: usize) -> Result {
        let (context, stream) = self.queue(stream)?;
        let &Transfer { destination, source, row_bytes, rows, .. } = transfer;
        let sides = [(destination, transfer.destination_pitch), (source, transfer.source_pitch)];
        let [written, read] = sides.map(|(start, pitch)| (start, (rows - 1) * pitch + row_bytes));
        let is_hip = self.vendor == Vendor::Amd;
        if is_hip && [written, read].iter().any(|&(start, bytes)| self.spans_mappings(start, bytes))
        {
            rule!(
                rows == 1 || !self.is_capturing(stream),
                "HIP crashes on captured rows that span mappings"
            );
        }
        match self.check_access(context.device, source, 1)? {
            Some(peer) if peer != context.device => {
                if is_hip {
                    // The source's card may be the one that makes the copy.
                    self.check_access(peer, written.0, written.1)?;
                }
                let link = context.executor.peer().ok_or(NOT_SUPPORTED)?;
                rule!(link.enable_peer(peer)?, "no link joins the devices");
                for (to, from) in transfer.row_addresses() {
                    checked!(link.copy_from_peer(stream, to, peer, from, transfer.row_bytes))?;
                }
            }
            _ => checked!(context.executor.copy(stream, transfer))?,
        }
        Ok(())
    }

    pub(crate) fn fill(
        &mut self,
        address: u64,
        pattern: &[u8],
        count: usize,
        stream: usize,
    ) -> Result {
        let (context, stream) = self.queue(stream)?;
        if count == 0 {
            return Ok(());
        }
        let bytes = count.saturating_mul(pattern.len()) as u64;
        if self.vendor == Vendor::Amd
            && hip_release() < (6, 4)
            && self.spans_mappings(address, bytes)
        {
            return Err(INVALID_VALUE);
        }
        self.check_access(context.device, address, bytes)?
            .ok_or_else(|| Fault::Violation(format!("{address:#x} is not device memory")))?;
        Ok(checked!(context.executor.fill(stream, address, pattern, count as u64))?)
    }
}
