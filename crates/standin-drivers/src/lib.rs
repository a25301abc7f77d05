//! Stand-ins for `libcuda`, `libamdhip64`, NVRTC, hipRTC, cuBLAS, rocBLAS, NCCL and RCCL over the
//! simulator, as one library that `standin-kit` lays out under each of their names. That crate's README
//! lists the switches.
//!
//! Signatures, constants and layouts follow the vendors' headers. None is shared with the backends,
//! so that each side checks the other.
//!
//! An error that a correct program can meet, such as exhausted memory or an unknown kernel, is
//! returned as the vendor's status. A broken rule, or anything that the simulator calls a violation,
//! is printed and aborts the process, so that no caller can swallow it.

#![cfg(target_os = "linux")]

/// Makes an `unsafe` call to the simulator.
macro_rules! checked {
    ($call:expr) => {
        // SAFETY: the simulator checks every handle, address and ordering rule itself, and reports
        // a breach instead of acting on it.
        unsafe { $call }
    };
}

/// Returns a violation unless the condition holds.
macro_rules! rule {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::status::Fault::Violation(format!($($message)*)));
        }
    };
}

mod compiler;
mod exports;
mod flaws;
mod gate;
mod model;
mod status;

/// Whose library a call belongs to. Each has its own simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Vendor {
    Nvidia,
    Amd,
}
