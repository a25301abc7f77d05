//! The buffers that are live in this process, and what copies and fills do to their state.
//!
//! An operation finds its buffers when it is queued, and holds them. So it still has the right ones
//! when it runs, even if their addresses belong to other buffers by then.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use strex_platform::Transfer;

use super::written::Written;

/// By their first addresses. The CPU and all simulated cards share the process's addresses.
static LIVE: RwLock<BTreeMap<u64, Arc<Buffer>>> = RwLock::new(BTreeMap::new());

/// Until this is set, a copy or a fill need not look at `LIVE`.
static HAS_UNWRITTEN: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
pub(super) struct Buffer {
    /// Every address that it can have.
    pub(super) range: Range<u64>,
    /// Where it ends for the work that runs now. Only a growable buffer ends before its range does.
    end: AtomicU64,
    pub(super) label: Option<String>,
    /// Without this, every byte counts as written.
    written: Option<Written>,
}

impl Buffer {
    pub(super) fn new(range: Range<u64>, label: Option<String>, unwritten: bool) -> Self {
        let written = unwritten.then(|| Written::new(range.end - range.start));
        Self { end: range.end.into(), written, range, label }
    }

    pub(super) fn end(&self) -> u64 {
        self.end.load(Relaxed)
    }

    fn set_end(&self, end: u64) {
        let old = self.end.swap(end, Relaxed);
        if let Some((written, offsets)) = self.state(&(end..old.max(end))) {
            written.clear(offsets);
        }
    }

    /// Its state, and the offsets of those of the addresses that are inside it.
    #[inline(always)]
    fn state(&self, range: &Range<u64>) -> Option<(&Written, Range<u64>)> {
        let offset = |at: u64| at.min(self.range.end).saturating_sub(self.range.start);
        Some((self.written.as_ref()?, offset(range.start)..offset(range.end)))
    }

    #[inline(always)]
    pub(super) fn is_written(&self, range: &Range<u64>) -> bool {
        self.state(range).is_none_or(|(written, offsets)| written.has_all(offsets))
    }

    pub(super) fn is_partly_written(&self, range: &Range<u64>) -> bool {
        self.state(range).is_none_or(|(written, offsets)| written.find(offsets, true).is_some())
    }

    #[inline(always)]
    pub(super) fn note_write(&self, range: &Range<u64>) {
        if let Some((written, offsets)) = self.state(range) {
            written.set(offsets);
        }
    }

    /// Gives the addresses `to` the state of as many from `from` on.
    pub(super) fn note_copy(&self, to: &Range<u64>, source: Option<&Self>, from: u64) {
        let source = source.and_then(|source| source.state(&(from..from + (to.end - to.start))));
        match (self.state(to), source) {
            (Some((written, to)), Some((source, from))) => {
                let length = (to.end - to.start).min(from.end - from.start);
                written.copy(to.start, source, from.start..from.start + length);
            }
            _ => self.note_write(to),
        }
    }

    pub(super) fn forget_writes(&self) {
        if let Some((written, offsets)) = self.state(&self.range) {
            written.clear(offsets);
        }
    }
}

/// As [`Sanitizer::watch`](strex_platform::Sanitizer::watch).
pub fn watch(range: Range<u64>, label: Option<String>, unwritten: bool) {
    HAS_UNWRITTEN.fetch_or(unwritten, Relaxed);
    let buffer = Arc::new(Buffer::new(range, label, unwritten));
    LIVE.write().insert(buffer.range.start, buffer);
}

/// As [`Sanitizer::unwatch`](strex_platform::Sanitizer::unwatch).
pub fn unwatch(address: u64) {
    LIVE.write().remove(&address);
}

/// The label of the live buffer that has this address.
pub fn label_at(address: u64) -> Option<String> {
    at(address)?.label.clone()
}

pub(super) fn at(address: u64) -> Option<Arc<Buffer>> {
    let live = LIVE.read();
    let (_, buffer) = live.range(..=address).next_back()?;
    buffer.range.contains(&address).then(|| buffer.clone())
}

/// What an operation does to the record of written bytes. A backend applies it in its stream's order.
#[derive(Debug)]
pub struct Effect {
    target: Arc<Buffer>,
    change: Change,
}

#[derive(Debug)]
enum Change {
    Copy(Option<Arc<Buffer>>, Transfer),
    End(u64),
}

impl Effect {
    /// The effect of a copy, if it has one.
    #[inline]
    pub fn of_copy(transfer: &Transfer) -> Option<Box<Self>> {
        HAS_UNWRITTEN.load(Relaxed).then(|| Self::find(transfer)).flatten()
    }

    /// The effect of writing those bytes, if it has one.
    #[inline]
    pub fn of_write(address: u64, bytes: u64) -> Option<Box<Self>> {
        // No buffer has the address 0, and what is copied from no buffer counts as written.
        Self::of_copy(&Transfer::new(strex_platform::Direction::HostToDevice, address, 0, bytes))
    }

    /// The effect of a growable buffer coming to have just those addresses.
    pub fn of_length(range: Range<u64>) -> Option<Box<Self>> {
        Some(Box::new(Self { target: at(range.start)?, change: Change::End(range.end) }))
    }

    fn find(transfer: &Transfer) -> Option<Box<Self>> {
        let target = at(transfer.destination).filter(|target| target.written.is_some())?;
        Some(Box::new(Self { target, change: Change::Copy(at(transfer.source), *transfer) }))
    }

    /// Changes the record.
    pub fn apply(&self) {
        match &self.change {
            Change::Copy(source, transfer) => {
                for (to, from) in transfer.row_addresses() {
                    self.target.note_copy(&(to..to + transfer.row_bytes), source.as_deref(), from);
                }
            }
            Change::End(end) => self.target.set_end(*end),
        }
    }
}
