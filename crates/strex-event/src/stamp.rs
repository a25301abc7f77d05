//! Names for operations, and sets of them.

use std::fmt;
use std::num::NonZeroU64;

use smallvec::SmallVec;
use strex_bfc::{Lane, Tag};
use strex_platform::{ErrorKind, Result, process};

use crate::slots;

/// At ten million operations a second, one stream's numbers last for most of a year.
const NUMBER_BITS: u32 = 48;

/// One operation of one [`Timeline`](crate::Timeline), and with it all the earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp(NonZeroU64);

impl Stamp {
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

    /// Asks the driver whether the operation is complete, without blocking.
    pub fn poll(self) -> Result<bool> {
        process::check()?;
        slots::pending(self).map_or(Ok(true), |timeline| timeline.poll_until(self))
    }

    /// Blocks this thread until the operation is complete.
    pub fn wait(self) -> Result<()> {
        process::check()?;
        slots::pending(self).map_or(Ok(()), |timeline| timeline.wait(self))
    }

    /// Blocks until neither the operation nor any that it follows can touch memory: they are
    /// complete, or their devices are lost.
    pub fn outlast(self) -> Result<()> {
        let complete = |stamp: Self| match stamp.wait() {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Ok(false),
            outcome => outcome.map(|()| true),
        };
        if complete(self)? {
            return Ok(());
        }
        // The stamp stands for the work that it follows too, and other devices still run theirs.
        let followed = slots::pending(self).map(|timeline| timeline.clock()).unwrap_or_default();
        followed.iter().try_for_each(|stamp| complete(stamp).map(drop))
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.timeline(), self.bits() & ((1 << NUMBER_BITS) - 1))
    }
}

/// The newest stamp of each of some timelines: a vector clock, and the tag of a free block.
///
/// It takes two words, and allocates only for a second timeline.
#[derive(Clone, Default)]
pub struct Stamps {
    first: Option<Stamp>,
    /// Never empty, and absent unless there is a `first`.
    rest: Option<Box<SmallVec<[Stamp; 3]>>>,
}

impl Stamps {
    /// The empty set.
    #[inline]
    pub const fn new() -> Self {
        Self { first: None, rest: None }
    }

    /// Whether it has no stamp.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Its stamps.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Stamp> + '_ {
        self.first
            .into_iter()
            .chain(self.rest.as_deref().map_or(&[][..], |rest| rest).iter().copied())
    }

    /// Whether it holds this stamp, or a later one of the same timeline.
    pub fn covers(&self, stamp: Stamp) -> bool {
        self.iter().any(|held| held.timeline() == stamp.timeline() && held.bits() >= stamp.bits())
    }

    /// Whether it has no stamp of any other timeline than this one.
    #[inline]
    pub fn is_within(&self, timeline: u16) -> bool {
        self.rest.is_none() && self.first.is_none_or(|first| first.timeline() == timeline)
    }

    /// Adds a stamp, unless it is covered.
    #[inline]
    pub fn insert(&mut self, stamp: Stamp) {
        match &mut self.first {
            None => self.first = Some(stamp),
            Some(first) if first.timeline() == stamp.timeline() => first.0 = first.0.max(stamp.0),
            Some(_) => self.insert_other(stamp),
        }
    }

    #[inline(never)]
    fn insert_other(&mut self, stamp: Stamp) {
        let rest = self.rest.get_or_insert_default();
        // A complete stamp says nothing, so a long-lived set does not grow with every new stream.
        let same = rest.iter().position(|held| held.timeline() == stamp.timeline());
        match (same, rest.iter().position(|held| held.is_complete())) {
            (Some(index), _) => rest[index].0 = rest[index].0.max(stamp.0),
            (None, Some(index)) => rest[index] = stamp,
            (None, None) => rest.push(stamp),
        }
    }

    /// Adds another set's stamps.
    #[inline]
    pub fn join(&mut self, other: &Self) {
        if let Some(first) = other.first {
            self.insert(first);
            if let Some(rest) = &other.rest {
                rest.iter().for_each(|&stamp| self.insert(stamp));
            }
        }
    }

    /// Blocks until none of the operations can touch memory; see [`Stamp::outlast`].
    pub fn outlast(&self) -> Result<()> {
        self.iter().try_for_each(Stamp::outlast)
    }

    /// Drops the stamps that are known to be complete.
    pub fn prune(&mut self) {
        self.retain(|stamp| !stamp.is_complete());
    }

    /// Keeps the stamps that `keep` accepts.
    pub fn retain(&mut self, keep: impl Fn(Stamp) -> bool) {
        self.first = self.first.filter(|&stamp| keep(stamp));
        if let Some(rest) = &mut self.rest {
            rest.retain(|stamp| keep(*stamp));
            self.first = self.first.or_else(|| rest.pop());
            self.rest.take_if(|rest| rest.is_empty());
        }
    }
}

impl Tag for Stamps {
    #[inline]
    fn join(&mut self, other: &Self) {
        Self::join(self, other);
    }

    #[inline]
    fn lane(&self) -> Lane {
        match (self.first, &self.rest) {
            (None, _) => Lane::Idle,
            (Some(only), None) => Lane::Stream(only.timeline().into()),
            (Some(_), Some(_)) => Lane::Mixed,
        }
    }
}

impl From<Stamp> for Stamps {
    #[inline]
    fn from(stamp: Stamp) -> Self {
        Self { first: Some(stamp), rest: None }
    }
}

impl FromIterator<Stamp> for Stamps {
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut set = Self::new();
        stamps.into_iter().for_each(|stamp| set.insert(stamp));
        set
    }
}

impl fmt::Debug for Stamps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(timeline: u16, number: u64) -> Stamp {
        Stamp::from_bits(u64::from(timeline) << NUMBER_BITS | number)
    }

    #[test]
    fn a_set_keeps_the_newest_stamp_of_each_timeline() {
        let mut set = Stamps::from_iter([stamp(900, 5), stamp(901, 2), stamp(900, 3)]);
        set.join(&Stamps::from_iter([stamp(902, 1), stamp(901, 7)]));
        assert_eq!(format!("{set:?}"), "{900:5, 901:7, 902:1}");
        assert!(set.covers(stamp(901, 7)) && set.covers(stamp(900, 4)));
        assert!(!set.covers(stamp(901, 8)) && !set.covers(stamp(903, 1)));
    }

    #[test]
    fn pruning_leaves_what_is_pending() {
        let mut set = Stamps::from_iter([stamp(910, 5), stamp(911, 5), stamp(912, 5)]);
        slots::complete(stamp(910, 5));
        slots::complete(stamp(911, 4));
        slots::complete(stamp(912, 6));
        set.prune();
        assert_eq!(format!("{set:?}"), "{911:5}");
        assert!(set.is_within(911) && !set.is_within(910));
    }
}
