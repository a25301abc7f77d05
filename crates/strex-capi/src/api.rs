//! The functions of `strex.h` that return a status.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use strex::StreamHandle;

use crate::allocator;
use crate::status::{Status, invalid, status};

/// `strex_stats`: the figures of one device's allocator.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The most that may be reserved.
    pub limit_bytes: u64,
    /// What the live allocations asked for.
    pub requested_bytes: u64,
    /// The size of the live allocations.
    pub in_use_bytes: u64,
    /// The memory held from the driver.
    pub reserved_bytes: u64,
    /// Freed memory whose work is not known to be complete.
    pub pending_bytes: u64,
    /// The highest `in_use_bytes`.
    pub peak_in_use_bytes: u64,
    /// The highest `reserved_bytes`.
    pub peak_reserved_bytes: u64,
    /// Allocations, in total.
    pub allocations: u64,
    /// Frees, in total.
    pub frees: u64,
}

/// Chooses the vendor, `"cuda"` or `"rocm"`, and loads its driver. With null, or without this call,
/// it is the first of them that has a card.
///
/// # Safety
///
/// `platform` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strex_init(platform: *const c_char) -> Status {
    status(|| {
        // SAFETY: it is not null, so it is a C string.
        let name = (!platform.is_null()).then(|| unsafe { CStr::from_ptr(platform) });
        allocator::runtime(name.map(CStr::to_string_lossy).as_deref()).map(drop)
    })
}

/// Allocates memory for use on a stream, and makes the device current. `pointer` gets null on
/// failure, and for a size of zero.
///
/// # Safety
///
/// `stream` is the default stream, or one of the device's. It stays alive, and is not captured,
/// until [`strex_release_stream`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strex_alloc(
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
    size: usize,
    device: c_int,
    stream: *mut c_void,
) -> Status {
    let pointer = pointer.map(|pointer| pointer.write(std::ptr::null_mut()));
    status(|| {
        let pointer = pointer.ok_or_else(|| invalid("there is nowhere to put the pointer"))?;
        // SAFETY: the caller's promise is the same.
        *pointer = unsafe { allocator::allocate(size, device, StreamHandle(stream as _)) }? as _;
        Ok(())
    })
}

/// Frees memory behind the work that is queued on its streams. It calls no driver. Null is ignored,
/// and any other pointer that is not a live allocation is an error.
#[unsafe(no_mangle)]
pub extern "C" fn strex_free(pointer: *mut c_void) -> Status {
    status(|| allocator::free(pointer as u64))
}

/// Notes that another stream uses an allocation, so that its free follows that stream's work too.
///
/// # Safety
///
/// The stream is as for [`strex_alloc`], or is on another device that has allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strex_record_stream(pointer: *mut c_void, stream: *mut c_void) -> Status {
    status(|| {
        // SAFETY: the caller's promise is the same.
        let known = unsafe { allocator::record_stream(pointer as u64, StreamHandle(stream as _)) }?;
        if known || pointer.is_null() { Ok(()) } else { Err(allocator::foreign(pointer as u64)) }
    })
}

/// Waits for a stream and forgets it, so that it may be destroyed or captured. Its allocations stay
/// valid. No other call may name the stream or free one of them meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn strex_release_stream(device: c_int, stream: *mut c_void) -> Status {
    status(|| allocator::release_stream(device, StreamHandle(stream as _)))
}

/// Writes the first `size` bytes of a device's figures, and zeros where this version has fewer.
///
/// # Safety
///
/// `stats` is null, or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strex_memory_stats(
    device: c_int,
    stats: *mut Stats,
    size: usize,
) -> Status {
    status(|| {
        if stats.is_null() {
            return Err(invalid("there is nowhere to put the figures"));
        }
        let device = allocator::device(device)?;
        let now = device.memory_stats();
        let figures = Stats {
            limit_bytes: device.memory_limit(),
            requested_bytes: now.requested_bytes,
            in_use_bytes: now.in_use_bytes,
            reserved_bytes: now.reserved_bytes,
            pending_bytes: now.pending_bytes,
            peak_in_use_bytes: now.peak_in_use_bytes,
            peak_reserved_bytes: now.peak_reserved_bytes,
            allocations: now.allocations,
            frees: now.frees,
        };
        // SAFETY: both writes stay within `size` bytes.
        unsafe {
            stats.cast::<u8>().write_bytes(0, size);
            stats.cast::<u8>().copy_from((&raw const figures).cast(), size.min(size_of::<Stats>()));
        }
        Ok(())
    })
}

/// Lowers a device's peaks to the present figures.
#[unsafe(no_mangle)]
pub extern "C" fn strex_reset_peaks(device: c_int) -> Status {
    status(|| allocator::device(device).map(|device| device.reset_peaks()))
}

/// Waits for the work on freed memory, and gives that memory back to the driver. `released` gets the
/// number of bytes, unless it is null.
#[unsafe(no_mangle)]
pub extern "C" fn strex_trim(device: c_int, released: Option<&mut MaybeUninit<u64>>) -> Status {
    status(|| {
        let bytes = allocator::device(device)?.trim()?;
        if let Some(released) = released {
            released.write(bytes);
        }
        Ok(())
    })
}
