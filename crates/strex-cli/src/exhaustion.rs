//! Ends the command with a message when host memory runs out, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

use crate::BAD_INPUT;

#[global_allocator]
static ALLOCATOR: ExitOnFailure = ExitOnFailure;

struct ExitOnFailure;

// SAFETY: each method is the system allocator's, or ends the process without unwinding.
unsafe impl GlobalAlloc for ExitOnFailure {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.realloc(old, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(old, layout) }
    }
}

/// Has all threads share one heap. glibc would reserve 64 MiB for each, which `ulimit -v` counts.
pub(crate) fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the setting only changes where later allocations go.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

fn or_exit(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() {
        // This allocates nothing. The lock stays held, so that only one thread reports.
        let mut stderr = io::stderr().lock();
        let _ = writeln!(
            stderr,
            "strex: out of host memory: {bytes} more bytes were refused; see `ulimit -v`"
        );
        // SAFETY: this has no preconditions. Unlike `exit` it runs no handlers, which may allocate.
        unsafe { libc::_exit(BAD_INPUT.into()) }
    }
    memory
}
