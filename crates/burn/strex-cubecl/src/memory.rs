//! The strex buffer behind each of CubeCL's handles, and the errors of work that failed to write
//! it.
//!
//! CubeCL does not report that a handle was dropped, so the handles are polled. Each allocation,
//! read and flush checks the newest few, which are the likeliest to have been dropped.
//!
//! Checking them all is a *sweep*. Each of those calls earns some *credit*, counted in handles. If
//! memory in use is about to reach a new peak, a sweep runs as soon as the credit covers it.
//! Otherwise it waits for several times that credit. So an allocation takes constant time on
//! average, and every dropped handle is found soon.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use cubecl_core::zspace::{Shape, Strides};
use cubecl_server::id::KernelId;
use cubecl_server::memory_management::{
    Claim, ErrorGraph, FailureId, ManagedMemoryHandle, ManagedMemoryId, MemoryAllocationMode,
    Skipped, Taint,
};
use cubecl_server::server::{BufferBinding, ServerError};
use strex::{Buffer, ErrorKind, Stream};

use crate::errors::{Convert, Outcome, invalid};

/// How many of the newest handles each allocation looks at.
const NEWEST: usize = 16;

/// The credit that a call earns. An allocation earns one more for each `BYTES_A_LOOK` of its size.
const LOOKS: u64 = 64;
const BYTES_A_LOOK: u64 = 4096;

/// With no new peak, a sweep runs once the credit is this many times the number of handles.
const PLENTY: u64 = 4;

/// Whether a tensor's elements lie in order with no gaps.
pub(crate) fn is_packed(shape: &Shape, strides: &Strides) -> bool {
    let mut step = 1usize;
    let fits = |(&size, &stride): (&usize, &usize)| {
        let wanted = step;
        step = wanted.saturating_mul(size);
        size == 1 || stride == wanted
    };
    shape.len() == strides.len()
        && (shape.contains(&0) || shape.iter().zip(strides.iter()).rev().all(fits))
}

/// Some bytes of one allocation.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) id: ManagedMemoryId,
    pub(crate) range: Range<u64>,
}

impl From<&BufferBinding> for Place {
    fn from(binding: &BufferBinding) -> Self {
        let end = binding.size.saturating_sub(binding.offset_end.unwrap_or(0));
        Self { id: binding.memory.id(), range: binding.offset_start.unwrap_or(0)..end }
    }
}

/// Who made an allocation, for reports.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) lane: u64,
    pub(crate) mode: MemoryAllocationMode,
}

#[derive(Debug)]
pub(crate) struct Slot {
    /// `None` for an allocation made during a recording, until the recording ends.
    pub(crate) buffer: Option<Arc<Buffer<u8>>>,
    pub(crate) size: u64,
    pub(crate) origin: Origin,
    taint: Taint,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub(crate) slots: HashMap<ManagedMemoryId, Slot>,
    /// A clone of each slot's handle, oldest first. There must be exactly one, because CubeCL uses
    /// the reference count to decide whether an operation may work in place.
    handles: Vec<(ManagedMemoryId, ManagedMemoryHandle)>,
    failures: ErrorGraph,
    bytes: u64,
    peak_bytes: u64,
    credit: u64,
}

impl Memory {
    /// Allocates a handle's memory on `stream`. With no stream, the handle gets its memory when the
    /// recording ends.
    pub(crate) fn add(
        &mut self,
        handle: &ManagedMemoryHandle,
        size: u64,
        origin: Origin,
        stream: Option<&Stream>,
    ) -> Outcome {
        self.poll(size);
        let buffer = stream.map(|stream| self.allocate(stream, size)).transpose()?;
        let id = handle.clone().binding().id();
        self.slots.insert(id, Slot { buffer, size, origin, taint: Taint::default() });
        self.handles.push((id, handle.clone()));
        self.bytes = self.bytes.wrapping_add(size);
        self.peak_bytes = self.peak_bytes.max(self.bytes);
        Ok(())
    }

    /// Looks for dropped handles, before a call that allocates this many bytes.
    pub(crate) fn poll(&mut self, size: u64) {
        self.credit = self.credit.saturating_add(LOOKS + size / BYTES_A_LOOK);
        self.sweep_from(self.handles.len().saturating_sub(NEWEST));
        let is_peak = self.bytes.saturating_add(size) > self.peak_bytes;
        if self.credit >= self.handles.len() as u64 * if is_peak { 1 } else { PLENTY } {
            self.sweep();
        }
    }

    /// A new buffer.
    pub(crate) fn allocate(&mut self, stream: &Stream, size: u64) -> Outcome<Arc<Buffer<u8>>> {
        // If the allocation is sure to fail, free the dropped handles first. `with_room` would
        // recover from the failure, but a trace would still show it.
        if self.bytes.saturating_add(size) > stream.device().memory_limit() {
            self.sweep();
        }
        self.with_room(|| stream.alloc(size as usize)).map(Arc::new)
    }

    /// Makes a call that needs memory. If memory runs out, this frees all dropped handles, and
    /// tries once more if there were any.
    pub(crate) fn with_room<T>(&mut self, call: impl Fn() -> strex::Result<T>) -> Outcome<T> {
        match call() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.sweep() => call(),
            outcome => outcome,
        }
        .convert()
    }

    /// Notes that a handle's allocation failed, so that every use of the handle gives this error.
    pub(crate) fn refuse(&mut self, handle: &ManagedMemoryHandle, error: ServerError) {
        self.failures.fail_unallocated(handle, error);
    }

    /// Frees the memory of every dropped handle, and says whether there was any.
    pub(crate) fn sweep(&mut self) -> bool {
        self.credit = 0;
        self.sweep_from(0)
    }

    fn sweep_from(&mut self, first: usize) -> bool {
        let count = self.handles.len();
        for (id, _) in self.handles.extract_if(first.., |(_, handle)| handle.is_free()) {
            if let Some(mut slot) = self.slots.remove(&id) {
                slot.taint.clear(&mut self.failures);
                self.bytes = self.bytes.wrapping_sub(slot.size);
            }
        }
        self.handles.len() < count
    }

    /// A place's buffer, or `None` if it was allocated during a recording and has no memory yet.
    pub(crate) fn buffer(&self, place: &Place) -> Outcome<Option<Arc<Buffer<u8>>>> {
        let Some(slot) = self.slots.get(&place.id) else {
            return self
                .failures
                .reports([Claim::Unallocated(place.id)].into_iter())
                .map(|()| None);
        };
        let Range { start, end } = place.range;
        if start > end || end > slot.size {
            return Err(invalid(format!(
                "the bytes {start}..{end} are not within a buffer of {}",
                slot.size
            )));
        }
        Ok(slot.buffer.clone())
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        match self.slots.get(&place.id) {
            Some(slot) => {
                slot.taint.failure(&place.range).map(|failure| Claim::Failed(failure, place.id))
            }
            None => Some(Claim::Unallocated(place.id)),
        }
    }

    /// Fails if work that was to write any of these places failed.
    pub(crate) fn check(&self, places: impl Iterator<Item = Place>) -> Outcome {
        self.failures.reports(places.filter_map(|place| self.claim(&place)))
    }

    /// Stores the outcome of work that writes these places. A success clears their earlier errors.
    pub(crate) fn settle(&mut self, written: &[Place], outcome: &Outcome) {
        let failure = outcome.as_ref().err().map(|error| self.failures.insert(error.clone()));
        self.mark(written, failure);
        failure.into_iter().for_each(|failure| self.failures.prune(failure));
    }

    /// If one of a kernel's inputs has a stored error, stores it on the outputs too, and gives it.
    pub(crate) fn pass_on(
        &mut self,
        kernel: &KernelId,
        mut read: impl Iterator<Item = Place>,
        written: &[Place],
    ) -> Option<ServerError> {
        let (failure, needed) = read.find_map(|place| match self.claim(&place)? {
            Claim::Failed(failure, id) => Some((failure, id)),
            Claim::Unallocated(id) => Some((self.failures.unallocated_failure(id)?, id)),
        })?;
        let (error, produced) =
            (self.failures.error(failure).cloned(), written.iter().map(|place| place.id).collect());
        self.failures.skipped(failure, Skipped { kernel: kernel.clone(), needed, produced });
        self.mark(written, Some(failure));
        error
    }

    fn mark(&mut self, places: &[Place], failure: Option<FailureId>) {
        for Place { id, range } in places {
            match (self.slots.get_mut(id), failure) {
                (Some(slot), Some(failure)) => {
                    slot.taint.taint(range.clone(), failure, &mut self.failures)
                }
                (Some(slot), None) => slot.taint.written(range.clone(), &mut self.failures),
                (None, _) => {}
            }
        }
    }
}
