//! An emulated AMD card, on which AMD's unmodified HIP runs kernels with no GPU.
//!
//! This library is preloaded into a program. It answers the calls that ROCr, the runtime under HIP,
//! makes to the kernel's driver, and interprets the kernels' instructions. `README.md` has a map of
//! the code, the switches and the limits.

// `open` and `ioctl` are variadic, and are defined here by the rules of this one calling convention.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod driver;
mod exports;
mod isa;
mod pages;
mod queue;
mod settings;
mod topology;

use std::fmt::Display;
use std::io::{self, Write};

/// The exit status when the emulator cannot go on. It is never a fault of the program under test.
const GAVE_UP: i32 = 86;

/// Why a wave or a queue goes no further.
#[derive(Debug, PartialEq)]
enum Stop {
    /// The wave's program ended, or the queue was destroyed.
    Ended,
    /// The wave waits for the rest of its workgroup.
    Barrier,
    /// The card has no memory at this address.
    Fault(u64),
    /// The kernel trapped, or its launch is impossible.
    Trap,
    /// The emulator lacks this.
    Missing(String),
}

/// Writes a line to standard error in one piece, so that threads do not mix their lines.
fn log(message: impl Display) {
    let _ = io::stderr().write_all(format!("emulated card: {message}\n").as_bytes());
}

/// Ends the process with a message.
fn give_up(message: impl Display) -> ! {
    log(message);
    // SAFETY: it takes no pointer. Exit handlers must not run: HIP's would wait for the card.
    unsafe { libc::_exit(GAVE_UP) }
}

/// Ends the process, and names what the emulator lacks.
fn missing(what: impl Display) -> ! {
    give_up(format_args!("not emulated: {what}"))
}
