//! Copies and fills, cut into the pieces that the driver takes.
//!
//! A buffer may span several mappings, and HIP refuses or crashes on some calls that do. Such work is
//! cut where a mapping ends. Memory that strex did not map is taken to be in one piece.

use std::ffi::c_void;

use strex_platform::{Direction, StreamHandle, Transfer};

use super::Vendor;
use super::api::{self, Core};
use super::device::GpuExecutor;
use crate::Outcome;

/// Both drivers keep pitches in 32-bit integers.
const MAX_PITCH: u64 = i32::MAX as u64;

impl<V: Vendor> GpuExecutor<V> {
    /// The most bytes from `address` on that one call may cover.
    #[inline]
    fn bytes_per_call(&self, address: u64, may_span_mappings: bool) -> u64 {
        if may_span_mappings { u64::MAX } else { self.binding.driver.mappings.bytes_left(address) }
    }

    /// # Safety
    ///
    /// As for [`Streams::copy`](strex_platform::Streams::copy), with the context current.
    pub(super) unsafe fn queue_copy(
        &self,
        core: &Core,
        stream: StreamHandle,
        transfer: &Transfer,
    ) -> Outcome {
        let &Transfer { direction, row_bytes, destination_pitch, source_pitch, .. } = transfer;
        let (mut to, mut from, mut rows) = (transfer.destination, transfer.source, transfer.rows);
        let pitch = destination_pitch.max(source_pitch);
        // SAFETY: the caller vouches for every row, and each piece below lies within the rows.
        unsafe {
            if rows == 1 || pitch == row_bytes {
                return self.queue_contiguous(
                    core,
                    stream,
                    direction,
                    (to, from),
                    row_bytes * rows,
                );
            }
            let may_span = self.quirks().rows_span_mappings;
            while rows > 0 {
                // Copy as many rows at once as fit, with their whole pitch, in one mapping on each
                // side. Copy at least one.
                let fitting = (self.bytes_per_call(to, may_span) / destination_pitch)
                    .min(self.bytes_per_call(from, may_span) / source_pitch);
                let count = fitting.clamp(1, rows);
                let band = Transfer::new(direction, to, from, row_bytes);
                let band = band.pitched(count, destination_pitch, source_pitch);
                if !(count > 1 && pitch <= MAX_PITCH && self.try_rows(stream, &band)?) {
                    for row in band.row_addresses() {
                        self.queue_contiguous(core, stream, direction, row, row_bytes)?;
                    }
                }
                rows -= count;
                (to, from) = (to + count * destination_pitch, from + count * source_pitch);
            }
            Ok(())
        }
    }

    /// Queues several rows in one call, and says whether the driver accepted that. A driver may
    /// refuse a pitch that it did not choose. It may also refuse if the allocation ends less than a
    /// whole pitch after the start of the last row.
    ///
    /// # Safety
    ///
    /// As for `queue_copy`.
    unsafe fn try_rows(&self, stream: StreamHandle, rows: &Transfer) -> Outcome<bool> {
        // SAFETY: the caller's promise.
        match unsafe { self.vendor().copy_rows(stream, rows) } {
            Err(failure) if failure.status == api::INVALID_VALUE => {
                self.vendor().clear_failure();
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    /// Queues a copy of consecutive bytes.
    ///
    /// # Safety
    ///
    /// As for `queue_copy`.
    unsafe fn queue_contiguous(
        &self,
        core: &Core,
        stream: StreamHandle,
        direction: Direction,
        (mut to, mut from): (u64, u64),
        mut bytes: u64,
    ) -> Outcome {
        let may_span = self.quirks().runs_span_mappings;
        while bytes > 0 {
            let piece = bytes
                .min(self.bytes_per_call(to, may_span))
                .min(self.bytes_per_call(from, may_span));
            let size = piece as usize;
            // SAFETY: the caller's promise, for a part of these bytes.
            unsafe {
                match direction {
                    Direction::HostToDevice => core.upload(to, from as *const c_void, size, stream),
                    Direction::DeviceToHost => core.download(to as *mut c_void, from, size, stream),
                    Direction::DeviceToDevice => core.copy(to, from, size, stream),
                }
            }?;
            (to, from, bytes) = (to + piece, from + piece, bytes - piece);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Streams::fill`](strex_platform::Streams::fill), with the context current and a pattern
    /// of 1, 2 or 4 bytes.
    pub(super) unsafe fn queue_fill(
        &self,
        core: &Core,
        stream: StreamHandle,
        mut address: u64,
        pattern: &[u8],
        mut count: u64,
    ) -> Outcome {
        let (size, may_span) = (pattern.len() as u64, self.quirks().runs_span_mappings);
        while count > 0 {
            // The address is aligned to the pattern, so no repeat lies across a mapping's end.
            let repeats = count.min((self.bytes_per_call(address, may_span) / size).max(1));
            let n = repeats as usize;
            // SAFETY: the caller vouches for the range and its alignment.
            unsafe {
                match *pattern {
                    [a, b, c, d] => {
                        core.fill32(address, u32::from_le_bytes([a, b, c, d]), n, stream)
                    }
                    [a, b] => core.fill16(address, u16::from_le_bytes([a, b]), n, stream),
                    _ => core.fill8(address, pattern[0], n, stream),
                }
            }?;
            (address, count) = (address + repeats * size, count - repeats);
        }
        Ok(())
    }
}
