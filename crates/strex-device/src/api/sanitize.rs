//! Telling a backend's sanitizer what only the safe API knows: each buffer's exact size and label, and
//! what each launch declares.

use std::ops::Range;

use strex_platform::{Checks, Declarations, Result, Sanitizer, StreamHandle};

use crate::{Device, scope};

/// The bounds on the gap after a checked buffer. Within them, the gap is as long as the buffer. An
/// access past the buffer's end then lands in the gap, and not in another buffer.
const GAP: (u64, u64) = (4 << 10, 1 << 20);

impl Device {
    /// The backend's sanitizer, if the settings ask for it.
    pub(crate) fn sanitizer(&self) -> Option<&dyn Sanitizer> {
        self.hub().executor().sanitizer().filter(|_| self.is_sanitized())
    }

    #[inline]
    pub(crate) fn is_sanitized(&self) -> bool {
        self.settings().sanitize() != Checks::none()
    }

    /// Whether the sanitizer must be told about the buffer that this thread allocates next.
    #[inline]
    pub(crate) fn watches_next(&self) -> bool {
        self.is_watching() && (self.is_sanitized() || scope::has_label())
    }

    /// The bytes to leave unused after a buffer of that size, if memory allows.
    #[cold]
    pub(crate) fn gap_after(&self, bytes: u64) -> u64 {
        if self.is_sanitized() { bytes.clamp(GAP.0, GAP.1) } else { 0 }
    }

    /// Tells the sanitizer about a new buffer, and its label.
    #[cold]
    pub(crate) fn watch(&self, address: u64, bytes: usize) {
        if let Some(sanitizer) = self.hub().executor().sanitizer() {
            let label = scope::label().as_deref().map(String::from);
            sanitizer.watch(address..address + bytes as u64, label, self.is_sanitized());
        }
    }

    /// Tells the sanitizer that the buffer at that address is gone.
    #[cold]
    pub(crate) fn unwatch(&self, address: u64) {
        if let Some(sanitizer) = self.hub().executor().sanitizer() {
            sanitizer.unwatch(address);
        }
    }

    /// Tells the sanitizer, in stream order, that unchecked work has written those bytes.
    ///
    /// # Safety
    ///
    /// The stream is live, and is this device's.
    pub(crate) unsafe fn assume_written(
        &self,
        stream: StreamHandle,
        range: Range<u64>,
    ) -> Result<()> {
        match self.sanitizer().filter(|_| !range.is_empty()) {
            // SAFETY: the caller's promise is the same.
            Some(sanitizer) => unsafe { sanitizer.assume_written(stream, range) },
            None => Ok(()),
        }
    }

    /// As `assume_written`, for each buffer that the work declares as written.
    ///
    /// # Safety
    ///
    /// As for `assume_written`.
    pub(crate) unsafe fn assume_all_written(
        &self,
        stream: StreamHandle,
        describe: &dyn Fn(&mut Declarations),
    ) -> Result<()> {
        let mut work = Declarations::default();
        if self.is_sanitized() {
            describe(&mut work);
        }
        let mut written = work.buffers.into_iter().filter(|buffer| buffer.writes);
        // SAFETY: the caller's promise is the same.
        written.try_for_each(|buffer| unsafe { self.assume_written(stream, buffer.range) })
    }
}
