//! TensorFlow's memory, and the copies and fills on it.
//!
//! TensorFlow names memory by bare addresses, often inside an allocation. Each one is traced back to
//! its buffer, so all work is bounds-checked and tracked, and a free never has to wait. Addresses are
//! unique among a platform's devices.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use strex::{Buffer, PinnedBuffer, Pod, Result, Stream, View, ViewMut};

use crate::abi::{SP_Device, SP_DeviceMemoryBase as Memory, Slot, Status};
use crate::boundary::{attempt, invalid, logged};

static DEVICE: Allocations<Buffer<u8>> = Allocations::new();
static PINNED: Allocations<Mutex<PinnedBuffer<u8>>> = Allocations::new();

/// Owners and their sizes, by first address.
struct Allocations<T>(RwLock<BTreeMap<usize, (usize, Arc<T>)>>);

impl<T> Allocations<T> {
    const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    fn insert(&self, address: u64, bytes: usize, owner: T) -> *mut c_void {
        self.0.write().insert(address as usize, (bytes, Arc::new(owner)));
        address as _
    }

    fn free(&self, pointer: *mut c_void) -> Result<()> {
        let owner = self.0.write().remove(&(pointer as usize));
        if owner.is_none() && !pointer.is_null() {
            return Err(invalid(format_args!("{pointer:p} is no allocation, so it was not freed")));
        }
        Ok(())
    }

    fn find(&self, pointer: *const c_void, bytes: usize) -> Option<(Arc<T>, Range<usize>)> {
        let all = self.0.read();
        let (first, (size, owner)) = all.range(..=pointer as usize).next_back()?;
        let start = pointer as usize - first;
        let end = start.checked_add(bytes).filter(|end| end <= size)?;
        Some((owner.clone(), start..end))
    }
}

/// A range of device memory, within one allocation.
#[derive(Debug)]
pub(crate) struct Place(Arc<Buffer<u8>>, Range<usize>);

impl Place {
    pub(crate) fn find(stream: &Stream, pointer: *mut c_void, bytes: u64) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self(Arc::new(stream.alloc(0)?), 0..0));
        }
        let (buffer, range) = DEVICE.find(pointer, bytes as usize).ok_or_else(|| {
            invalid(format_args!("{bytes} bytes at {pointer:p} are in no device allocation"))
        })?;
        Ok(Self(buffer, range))
    }

    pub(crate) fn view<T: Pod>(&self) -> Result<View<'_, T>> {
        self.0.view(self.1.clone())?.cast()
    }

    pub(crate) fn view_mut<T: Pod>(&self) -> Result<ViewMut<'_, T>> {
        self.0.shared_mut().view_mut(self.1.clone())?.cast()
    }
}

pub(crate) extern "C" fn allocate(device: &SP_Device, size: u64, _space: i64, out: Slot<Memory>) {
    let allocated = logged(|| {
        let buffer = device.get()?.stream().alloc(size.max(1) as usize)?;
        let opaque = DEVICE.insert(buffer.address(), buffer.len(), buffer);
        Ok(Memory { opaque, size, ..Default::default() })
    });
    out.fill(allocated.unwrap_or_default());
}

pub(crate) extern "C" fn deallocate(_: &SP_Device, memory: &mut Memory) {
    logged(|| DEVICE.free(memory.opaque));
}

pub(crate) extern "C" fn allocate_pinned(device: &SP_Device, size: u64) -> *mut c_void {
    let allocated = logged(|| {
        let buffer = device.get()?.alloc_pinned(size as usize)?;
        Ok(PINNED.insert(buffer.view(..)?.address(), buffer.len(), Mutex::new(buffer)))
    });
    allocated.unwrap_or_default()
}

pub(crate) extern "C" fn deallocate_pinned(_: &SP_Device, pointer: *mut c_void) {
    logged(|| PINNED.free(pointer));
}

/// # Safety
///
/// `from` has `bytes` bytes, which stay as they are until the copy is complete.
pub(crate) unsafe extern "C" fn upload(
    _: &SP_Device,
    stream: &Stream,
    to: &mut Memory,
    from: *const c_void,
    bytes: u64,
    status: Status,
) {
    attempt(status, || {
        let to = Place::find(stream, to.opaque, bytes)?;
        match PINNED.find(from, bytes as usize) {
            _ if bytes == 0 => Ok(()),
            Some((pinned, range)) => stream.copy(to.view_mut()?, pinned.lock().view(range)?),
            None => {
                // SAFETY: the caller gives that many bytes.
                let from = unsafe { slice::from_raw_parts(from.cast::<u8>(), bytes as usize) };
                stream.upload_into(to.view_mut()?, from)
            }
        }
    });
}

/// # Safety
///
/// `to` has `bytes` bytes, which nothing else uses until the copy is complete.
pub(crate) unsafe extern "C" fn download(
    _: &SP_Device,
    stream: &Stream,
    to: *mut c_void,
    from: &Memory,
    bytes: u64,
    status: Status,
) {
    attempt(status, || {
        let from = Place::find(stream, from.opaque, bytes)?;
        match PINNED.find(to, bytes as usize) {
            _ if bytes == 0 => Ok(()),
            Some((pinned, range)) => stream.copy(pinned.lock().view_mut(range)?, from.view()?),
            None => {
                // SAFETY: the caller gives that many bytes, and they are only written.
                let to = unsafe { slice::from_raw_parts_mut(to.cast::<u8>(), bytes as usize) };
                stream.download_into(to, from.view()?)
            }
        }
    });
}

pub(crate) extern "C" fn copy(
    _: &SP_Device,
    stream: &Stream,
    to: &mut Memory,
    from: &Memory,
    bytes: u64,
    status: Status,
) {
    if to.opaque != from.opaque {
        let [to, from] = [to.opaque, from.opaque];
        let find = |pointer| Place::find(stream, pointer, bytes);
        attempt(status, || stream.copy::<u8>(find(to)?.view_mut()?, find(from)?.view()?));
    }
}

/// Queues work on the main stream, and waits for it.
fn now(device: &SP_Device, status: Status, queue: impl FnOnce(&Stream)) {
    attempt(status, || {
        let stream = device.get()?.stream();
        queue(&stream);
        stream.mark()?.wait()
    });
}

/// # Safety
///
/// As [`upload`].
pub(crate) unsafe extern "C" fn upload_now(
    device: &SP_Device,
    to: &mut Memory,
    from: *const c_void,
    bytes: u64,
    status: Status,
) {
    // SAFETY: the caller's promise is the same.
    now(device, status, |stream| unsafe { upload(device, stream, to, from, bytes, status) });
}

/// # Safety
///
/// As [`download`].
pub(crate) unsafe extern "C" fn download_now(
    device: &SP_Device,
    to: *mut c_void,
    from: &Memory,
    bytes: u64,
    status: Status,
) {
    // SAFETY: the caller's promise is the same.
    now(device, status, |stream| unsafe { download(device, stream, to, from, bytes, status) });
}

pub(crate) extern "C" fn copy_now(
    device: &SP_Device,
    to: &mut Memory,
    from: &Memory,
    bytes: u64,
    status: Status,
) {
    now(device, status, |stream| copy(device, stream, to, from, bytes, status));
}

pub(crate) extern "C" fn fill<T: Pod>(
    _: &SP_Device,
    stream: &Stream,
    to: &mut Memory,
    pattern: T,
    bytes: u64,
    status: Status,
) {
    attempt(status, || stream.fill(Place::find(stream, to.opaque, bytes)?.view_mut()?, pattern));
}

pub(crate) extern "C" fn zero(
    device: &SP_Device,
    stream: &Stream,
    to: &mut Memory,
    bytes: u64,
    status: Status,
) {
    fill(device, stream, to, 0u8, bytes, status);
}
