//! Sparse host memory: address space that costs nothing until it is written.

use std::ops::Range;
use std::ptr;

use strex_platform::process;

/// A multiple of the host's page size, wherever strex runs.
const HOST_PAGE: u64 = 64 << 10;

/// How much of fresh memory is filled with junk, to expose code that expects zeros.
const JUNK_BYTES: u64 = 64 << 10;

/// All ones: NaN as a float of any width, and -1 as an integer.
const JUNK: u8 = 0xff;

const PROTECTION: i32 = libc::PROT_READ | libc::PROT_WRITE;
const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// The host memory behind a simulated region. It is readable and writable for as long as this
/// lives, even where the simulated device has freed or unmapped it.
///
/// Unless it is borrowed, unused space follows it, so two such ranges are never adjacent.
pub(crate) struct HostMemory {
    base: u64,
    /// The size of the mapping, or zero if the range is borrowed.
    length: usize,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl HostMemory {
    /// `None` if the host has no room. `alignment` is a power of two.
    ///
    /// The range lies below `ceiling`, unless there is no room there.
    pub(crate) fn new(bytes: u64, alignment: u64, ceiling: Option<u64>) -> Option<Self> {
        let length = bytes.checked_add(alignment)?;
        let lower = ceiling.and_then(|ceiling| {
            let hint = |step: u32| ceiling.checked_sub(length)?.checked_sub(HOST_PAGE << step);
            let mut tries = (0..28).map_while(|step| Self::near(hint(step)?, length, alignment));
            tries.find(|backing| backing.end <= ceiling)
        });
        lower.or_else(|| Self::near(0, length, alignment))
    }

    /// At the hint if that is free, and otherwise anywhere. The length includes room for aligning.
    fn near(hint: u64, length: u64, alignment: u64) -> Option<Self> {
        let (bytes, length) = (length - alignment, usize::try_from(length).ok()?);
        let hint = ptr::without_provenance_mut(hint as usize);
        // SAFETY: a new anonymous mapping, at an address that the system finds free, disturbs nothing.
        let base = unsafe { libc::mmap(hint, length, PROTECTION, FLAGS, -1, 0) };
        let backing = (base != libc::MAP_FAILED).then(|| {
            let base = base.expose_provenance() as u64;
            let start = base.next_multiple_of(alignment);
            Self { base, length, start, end: start + bytes }
        });
        backing.filter(|_| process::check_headroom().is_ok())
    }

    /// Memory that something else keeps readable and writable for as long as this lives.
    pub(crate) fn borrowed(range: &Range<u64>) -> Self {
        Self { base: range.start, length: 0, start: range.start, end: range.end }
    }

    /// Fills the start of a fresh part with junk.
    pub(crate) fn fill_with_junk(&self, start: u64, end: u64) {
        assert!(self.start <= start && start <= end && end <= self.end);
        // SAFETY: the part is inside the mapping, and is not handed out yet.
        unsafe { pointer(start).write_bytes(JUNK, (end - start).min(JUNK_BYTES) as usize) }
    }

    /// Gives the host's memory behind a released part back.
    pub(crate) fn discard(&self, start: u64, end: u64) {
        assert!(self.start <= start && start <= end && end <= self.end);
        // SAFETY: the part is inside the mapping, and its contents are dead.
        unsafe { drop_pages(start, end) };
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: this is the mapping that `new` made.
            unsafe { libc::munmap(pointer(self.base).cast(), self.length) };
        }
    }
}

pub(crate) fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Writes zeros. A large range stays sparse.
///
/// # Safety
///
/// The range is inside a live [`HostMemory`], and nothing else is using it.
pub(crate) unsafe fn zero(start: u64, end: u64) {
    // SAFETY: all three parts are inside the caller's range.
    unsafe {
        let dropped = if end - start >= 1 << 20 { drop_pages(start, end) } else { None };
        let (from, to) = dropped.unwrap_or((end, end));
        pointer(start).write_bytes(0, (from - start) as usize);
        pointer(to).write_bytes(0, (end - to) as usize);
    }
}

/// Replaces the whole pages of a range with untouched ones, and says which those were.
///
/// # Safety
///
/// As for [`zero`].
unsafe fn drop_pages(start: u64, end: u64) -> Option<(u64, u64)> {
    let (from, to) = (start.next_multiple_of(HOST_PAGE), end - end % HOST_PAGE);
    let length = to.checked_sub(from).filter(|&length| length != 0)? as usize;
    let flags = FLAGS | libc::MAP_FIXED;
    // SAFETY: the pages belong to the caller's mapping, and keep their protection.
    let mapped = unsafe { libc::mmap(pointer(from).cast(), length, PROTECTION, flags, -1, 0) };
    (mapped != libc::MAP_FAILED).then_some((from, to))
}
