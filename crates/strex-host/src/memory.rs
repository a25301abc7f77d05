//! Anonymous memory mappings, which are device memory, pinned memory and coroutine stacks alike.
//!
//! None takes the last of the process's address space or mappings, without which Rust would abort.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use libc::{MAP_ANON, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use strex_platform::{Error, ErrorKind, Result, process};

/// The unit of virtual memory: one huge page.
pub(crate) const PAGE: usize = 2 << 20;

/// An owned range of addresses.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a mapping belongs to the process, and this value is its only owner.
unsafe impl Send for Mapping {}

fn refused(bytes: usize) -> Error {
    let cause = io::Error::last_os_error();
    let message = format!(
        "the system refused to map {bytes} bytes: {cause}; see `ulimit -v` and vm.max_map_count"
    );
    Error::new(ErrorKind::OutOfMemory, message)
}

/// # Safety
///
/// With `MAP_FIXED`, the caller owns the range and nothing uses it.
unsafe fn mmap(address: usize, bytes: usize, access: i32, flags: i32) -> Result<NonNull<u8>> {
    // SAFETY: the mapping is new, or replaces what the caller gives up.
    let start =
        unsafe { libc::mmap(address as _, bytes, access, MAP_PRIVATE | MAP_ANON | flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(|| refused(bytes))
}

impl Mapping {
    fn new(bytes: usize, access: i32, flags: i32) -> Result<Self> {
        let bytes = bytes.max(1);
        // SAFETY: no caller passes `MAP_FIXED`.
        let mapping = Self { start: unsafe { mmap(0, bytes, access, flags) }?, bytes };
        process::check_headroom().map(|()| mapping)
    }

    /// Zeroed memory, which takes room only as it is touched.
    pub(crate) fn zeroed(bytes: usize) -> Result<Self> {
        Self::new(bytes, PROT_READ | PROT_WRITE, 0)
    }

    /// Memory of which little will be touched, whose first `guard` bytes fault.
    pub(crate) fn stacks(bytes: usize, guard: usize) -> Result<Self> {
        let mapping = Self::new(bytes, PROT_READ | PROT_WRITE, MAP_NORESERVE)?;
        // SAFETY: the range is the new mapping's, and advice changes no contents.
        unsafe {
            #[cfg(target_os = "linux")]
            libc::madvise(mapping.start.as_ptr().cast(), bytes, libc::MADV_NOHUGEPAGE);
            mmap(mapping.start.addr().get(), guard, PROT_NONE, MAP_FIXED)?;
        }
        Ok(mapping)
    }

    /// Addresses with no memory behind them, aligned to a [`PAGE`].
    pub(crate) fn reserved(bytes: usize) -> Result<Self> {
        let wide = Self::new(bytes.saturating_add(PAGE), PROT_NONE, 0)?.leak();
        let before = wide.addr().get().wrapping_neg() % PAGE;
        // SAFETY: the three parts tile the mapping that was just made.
        unsafe {
            if before > 0 {
                drop(Self::from_raw(wide, before));
            }
            drop(Self::from_raw(wide.add(before + bytes), PAGE - before));
            Ok(Self { start: wide.add(before), bytes })
        }
    }

    /// # Safety
    ///
    /// The range was leaked from a mapping, and nothing uses it any more.
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, bytes: usize) -> Self {
        Self { start, bytes: bytes.max(1) }
    }

    pub(crate) fn leak(self) -> NonNull<u8> {
        ManuallyDrop::new(self).start
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    pub(crate) fn end(&self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.bytes)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// Puts memory behind reserved addresses.
///
/// # Safety
///
/// The caller owns the range.
pub(crate) unsafe fn commit(address: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller owns the range, and advice changes no contents.
    unsafe {
        if libc::mprotect(address as _, bytes, PROT_READ | PROT_WRITE) != 0 {
            return Err(refused(bytes));
        }
        #[cfg(target_os = "linux")]
        libc::madvise(address as _, bytes, libc::MADV_HUGEPAGE);
        process::check_headroom()
            .inspect_err(|_| _ = mmap(address as usize, bytes, PROT_NONE, MAP_FIXED))
    }
}

/// Frees the memory behind addresses, and keeps them reserved.
///
/// # Safety
///
/// The caller owns the range, and nothing uses it.
pub(crate) unsafe fn decommit(address: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    unsafe {
        if process::check_headroom().is_ok() {
            return mmap(address as usize, bytes, PROT_NONE, MAP_FIXED).map(drop);
        }
        // A hole would split a mapping in two, so the range stays accessible.
        if libc::madvise(address as _, bytes, libc::MADV_DONTNEED) != 0 {
            return Err(refused(bytes));
        }
    }
    Ok(())
}
