//! Names for operations.

use std::fmt;
use std::num::NonZeroU64;

use strex_platform::{ErrorKind, Result, process};

use crate::{Stamps, slots};

/// At ten million operations a second, one stream's numbers last for most of a year.
pub(crate) const NUMBER_BITS: u32 = 48;

/// Names one operation of a [`Timeline`](crate::Timeline). A stream runs in order, so when a stamp
/// is complete, all earlier stamps of its timeline are too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp(NonZeroU64);

impl Stamp {
    /// The stamp that a new slot starts at. It is complete from the start.
    pub(crate) fn origin(slot: u16) -> Self {
        Self::from_bits(u64::from(slot) << NUMBER_BITS | 1)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(NonZeroU64::new(bits).expect("numbers start at one"))
    }

    /// Stamps of one timeline are in the order of their bits.
    #[inline]
    pub(crate) fn bits(self) -> u64 {
        self.0.get()
    }

    /// The later of two stamps of one timeline.
    #[inline]
    pub(crate) fn later(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    /// Whether this is `other`, or a later operation of the same timeline.
    #[doc(hidden)] // For the profiler of `strex-device`.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.timeline() == other.timeline() && self.0 >= other.0
    }

    /// Whether this is the number that its timeline gave right after `other`.
    #[doc(hidden)] // For the profiler of `strex-device`.
    pub fn is_next_after(self, other: Self) -> bool {
        self.bits() - 1 == other.bits()
    }

    /// The [`id`](crate::Timeline::id) of its timeline.
    #[inline]
    pub fn timeline(self) -> u16 {
        (self.bits() >> NUMBER_BITS) as u16
    }

    /// Whether the operation is known to be complete. This asks no driver.
    #[inline]
    pub fn is_complete(self) -> bool {
        slots::is_complete(self)
    }

    /// Asks the driver whether the operation is complete.
    ///
    /// This does not wait for the operation. It does take the timeline's lock, and records an event
    /// if the timeline has none pending. While another thread is dropping the timeline, it gives
    /// `false` until that drop has waited for the work.
    pub fn poll(self) -> Result<bool> {
        process::check()?;
        if self.is_complete() {
            return Ok(true);
        }
        slots::timeline(self).map_or(Ok(self.is_complete()), |timeline| timeline.poll_until(self))
    }

    /// Blocks this thread until the operation is complete.
    pub fn wait(self) -> Result<()> {
        process::check()?;
        slots::pending(self).map_or(Ok(()), |timeline| timeline.wait(self))
    }

    /// Blocks until the operation can no longer touch memory, even if a device is lost. Call it
    /// before freeing memory that the operation uses.
    ///
    /// This is [`wait`](Self::wait), except that a lost device is not an error, since its work will
    /// never run. The call then waits for the work on other devices that the operation follows,
    /// which may still be running.
    pub fn outlast(self) -> Result<()> {
        match self.wait() {
            Err(error) if error.kind() == ErrorKind::DeviceLost => {
                let mut followed = Stamps::from(self);
                if followed.forget_lost() { followed.outlast() } else { Ok(()) }
            }
            outcome => outcome,
        }
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.timeline(), self.bits() & ((1 << NUMBER_BITS) - 1))
    }
}
