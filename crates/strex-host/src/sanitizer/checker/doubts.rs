//! The two bugs that cannot be told at once, while the kernel goes on.
//!
//! - A write over another thread's is a race only if it changes the bytes. The checker hears of a
//!   write before it happens, so it compares them afterwards, and puts them back if they differ.
//! - A read of unwritten memory is really a race if another thread then writes there.

use std::ptr;

use super::Outcome;
use crate::program::Event;
use crate::sanitizer::report::{Bug, Found};

/// How many events a kernel may go on for after a read of unwritten memory, whose value could keep it
/// in a loop.
const PATIENCE: u64 = 1 << 24;

#[derive(Default)]
pub(super) struct Doubts {
    are_open: bool,
    /// The race, and its address.
    overwrite: Option<(Box<Found>, u64)>,
    /// What was at that address before.
    before: Vec<u8>,
    /// The read, and whether it was of shared memory.
    unwritten: Option<(Box<Found>, bool)>,
    events_since: u64,
}

impl Doubts {
    #[inline]
    pub(super) fn are_open(&self) -> bool {
        self.are_open
    }

    /// # Safety
    ///
    /// The kernel may write these bytes, and they stay allocated for as long as this lives.
    pub(super) unsafe fn overwrite(&mut self, race: Box<Found>, address: u64, bytes: u64) {
        self.before.clear();
        // SAFETY: the caller's promise, and the kernel is paused.
        self.before
            .extend(unsafe { std::slice::from_raw_parts(address as *const u8, bytes as usize) });
        (self.overwrite, self.are_open) = (Some((race, address)), true);
    }

    pub(super) fn unwritten(&mut self, read: Box<Found>, is_shared: bool) {
        self.unwritten.get_or_insert((read, is_shared));
        self.are_open = true;
    }

    /// Decides what can be decided before this event.
    pub(super) fn settle(&mut self, event: Event) -> Outcome {
        // A copy of a struct reports its write, then its read, and only then happens.
        if !matches!(event, Event::Read | Event::VolatileRead) {
            self.take_back().map_or(Ok(()), Err)?;
        }
        self.are_open = self.overwrite.is_some() || self.unwritten.is_some();
        self.events_since += u64::from(self.unwritten.is_some());
        let is_sure = |&mut (_, is_shared): &mut (_, bool)| {
            self.events_since > PATIENCE
                || is_shared && matches!(event, Event::BarrierOpen | Event::Block)
        };
        self.unwritten.take_if(is_sure).map_or(Ok(()), |(read, _)| Err(read))
    }

    /// The bug to report, given the one that stopped the kernel. That may only be a result of these.
    pub(super) fn first_bug(mut self, last: Option<Box<Found>>) -> Option<Box<Found>> {
        let last = self.take_back().or(last);
        let is_race = last.as_ref().is_some_and(|last| matches!(last.bug, Bug::Race(..)));
        self.unwritten.filter(|_| !is_race).map(|(read, _)| read).or(last)
    }

    /// Undoes the last write if it was a race, and gives that.
    fn take_back(&mut self) -> Option<Box<Found>> {
        let (race, address) = self.overwrite.take()?;
        let (address, count) = (address as *mut u8, self.before.len());
        // SAFETY: the caller of `overwrite` vouched for the bytes, and the kernel is not running.
        unsafe {
            if std::slice::from_raw_parts(address, count) == self.before {
                return None;
            }
            ptr::copy_nonoverlapping(self.before.as_ptr(), address, count);
        }
        Some(race)
    }
}
