//! Ranges in a vendor's profiler. NVTX and ROCTx have the same two calls.

use std::ffi::{CStr, c_char, c_int};

use strex_platform::LabelRanges;

/// Starts a range, and copies its name.
pub type PushRange = unsafe extern "C" fn(name: *const c_char) -> c_int;

/// Ends the thread's innermost range, if it has one.
pub type PopRange = unsafe extern "C" fn() -> c_int;

/// The calls of a profiler that is attached.
#[derive(Debug)]
pub struct Ranges {
    push: PushRange,
    pop: PopRange,
}

impl Ranges {
    /// # Safety
    ///
    /// The functions do what their types say, on any thread, for as long as the process lives.
    pub unsafe fn new(push: PushRange, pop: PopRange) -> Self {
        Self { push, pop }
    }
}

impl LabelRanges for Ranges {
    fn push(&self, name: &CStr) {
        // SAFETY: `new` was promised such a function, and the name ends in a NUL.
        unsafe { (self.push)(name.as_ptr()) };
    }

    fn pop(&self) {
        // SAFETY: `new` was promised such a function.
        unsafe { (self.pop)() };
    }
}
