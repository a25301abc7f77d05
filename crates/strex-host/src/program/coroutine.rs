//! The stacks that a block's threads run on, and the two functions that enter and leave them.
//!
//! Threads switch among themselves with `include/switch.h`. Images that release 0.1 compiled use
//! these two functions for that as well.
//!
//! A context is a stack pointer, with the callee-saved registers and the return address behind it.
//! Only C++ frames are on a stack when it is left, so it can be abandoned at any switch.

use std::cell::Cell;
use std::ffi::c_void;

use strex_platform::{Error, Result};

use crate::memory::Mapping;

pub(super) const IS_SUPPORTED: bool =
    cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")));

pub(super) const STACK_BYTES: usize = 256 << 10;

/// The odd page and the odd cache lines spread the stacks' tops over the sets of the TLB and caches.
pub(super) const STRIDE: usize = STACK_BYTES + 4096 + 320;

/// There is one guard, below the last stack. One for each would exhaust the process's mappings.
const GUARD_BYTES: usize = 1 << 20;

/// Unused space above the first stack, so that the sanitizer takes no other memory for a stack.
const TOP_BYTES: usize = 512 << 10;

thread_local!(static KEPT: Cell<Option<Stacks>> = const { Cell::new(None) });

/// Stacks that no block is running on.
#[derive(Debug)]
pub(crate) struct Stacks(Mapping);

impl Stacks {
    pub(crate) fn new(count: usize) -> Result<Self> {
        let explain = |error: Error| error.context(format!("making stacks for {count} threads"));
        Mapping::stacks(Self::bytes(count), GUARD_BYTES).map(Self).map_err(explain)
    }

    /// The scheduler of `include/block.h` has one more stack, below the threads'.
    fn bytes(count: usize) -> usize {
        ((count + 1) * STRIDE + TOP_BYTES).next_multiple_of(GUARD_BYTES) + GUARD_BYTES
    }

    /// Makes these the calling thread's stacks. A thread that is ending just unmaps them.
    pub(crate) fn keep(self) {
        let _ = KEPT.try_with(|kept| kept.set(Some(self)));
    }
}

/// Calls `work` with the top of the first of `count` stacks, each [`STRIDE`] below the one before.
pub(super) fn with_stacks<T>(count: usize, work: impl FnOnce(*mut u8) -> T) -> Result<T> {
    let stacks = match KEPT.try_with(Cell::take).ok().flatten() {
        Some(kept) if kept.0.len() >= Stacks::bytes(count) => kept,
        // Work that is queued may count on the smaller stacks, so a failure keeps them.
        smaller => Stacks::new(count).inspect_err(|_| _ = smaller.map(Stacks::keep))?,
    };
    let result = work(stacks.0.end().wrapping_sub(TOP_BYTES));
    stacks.keep();
    Ok(result)
}

#[cfg(target_arch = "x86_64")]
macro_rules! switch {
    (save) => {
        "push rbp; push rbx; push r12; push r13; push r14; push r15; mov [rdi], rsp; mov rsp, rsi"
    };
    // A jump, because `ret` would be predicted to go back to the context that was just left.
    (restore) => {
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; pop rax; jmp rax"
    };
    (enter) => {
        "xor ebp, ebp; push rbp; jmp rdx"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! switch {
    (save) => {
        "stp x29, x30, [sp, #-160]!\n stp x19, x20, [sp, #16]\n stp x21, x22, [sp, #32]
         stp x23, x24, [sp, #48]\n stp x25, x26, [sp, #64]\n stp x27, x28, [sp, #80]
         stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]
         stp d14, d15, [sp, #144]\n mov x9, sp\n str x9, [x0]\n mov sp, x1"
    };
    (restore) => {
        "ldp x19, x20, [sp, #16]\n ldp x21, x22, [sp, #32]\n ldp x23, x24, [sp, #48]
         ldp x25, x26, [sp, #64]\n ldp x27, x28, [sp, #80]\n ldp d8, d9, [sp, #96]
         ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]
         ldp x29, x30, [sp], #160\n ret"
    };
    (enter) => {
        "mov x29, xzr\n mov x30, xzr\n mov x16, x2\n br x16"
    };
}

// Nothing compiles for any other CPU, so nothing calls these there.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
macro_rules! switch {
    ($step:ident) => {
        ""
    };
}

/// Saves the running context, and continues another.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resume(save: *mut *mut c_void, context: *mut c_void) {
    std::arch::naked_asm!(switch!(save), switch!(restore))
}

/// Saves the running context, and calls a function that never returns on an empty stack.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn start(
    save: *mut *mut c_void,
    top: *mut u8,
    function: *const c_void,
) {
    std::arch::naked_asm!(switch!(save), switch!(enter))
}
