//! Device memory and pinned host memory.

use std::ptr::NonNull;

use strex_platform::{Error, ErrorKind, Memory, MemoryInfo, Result};

use super::device::GpuExecutor;
use super::{Vendor, api};

/// More than any address space. Drivers round sizes up without checking for overflow.
const TOO_LARGE: u64 = 1 << 57;

/// A size that is safe to ask a driver for. Drivers disagree on what zero means.
pub(super) fn checked_size(bytes: u64) -> Result<usize> {
    if bytes >= TOO_LARGE {
        return Err(Error::new(
            ErrorKind::OutOfMemory,
            format_args!("no device has {bytes} bytes"),
        ));
    }
    Ok(bytes.max(1) as usize)
}

impl<V: Vendor> Memory for GpuExecutor<V> {
    fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to locals.
        self.binding.run(|core| unsafe { core.memory_info(&mut free, &mut total) })?;
        Ok(MemoryInfo { free: free as u64, total: total as u64 })
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let (mut address, bytes) = (0, checked_size(bytes)?);
        // SAFETY: the pointer is to a local.
        self.binding.run(|core| unsafe { core.allocate(&mut address, bytes) })?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64, _: u64) -> Result<()> {
        // SAFETY: the caller gives an idle allocation.
        self.binding.release("device memory", |core| unsafe { core.free(address) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        let (mut pointer, bytes) = (std::ptr::null_mut(), checked_size(bytes as u64)?);
        // CUDA implies the mapped flag. On HIP it selects coherent memory, which is also the
        // default when no flag is given.
        let flags = api::PINNED_PORTABLE | api::PINNED_MAPPED;
        // SAFETY: the pointer is to a local.
        self.binding.run(|core| unsafe { core.allocate_pinned(&mut pointer, bytes, flags) })?;
        NonNull::new(pointer.cast()).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format_args!("the driver cannot pin {bytes} bytes"))
        })
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, _: usize) -> Result<()> {
        // SAFETY: the caller gives an idle allocation.
        let free = |core: &api::Core| unsafe { core.free_pinned(pointer.as_ptr().cast()) };
        self.binding.release("pinned memory", free)
    }
}
