//! The kernel sanitizer, for backends that run kernels on the CPU.
//!
//! A checked kernel tells a checker of each access and each barrier before it happens. Its blocks
//! run in order on one thread, so the same launch always gives the same finding.
//!
//! | File | Its job |
//! |---|---|
//! | `buffers.rs`, `written.rs` | The live buffers, and which of their bytes have been written |
//! | `signature.rs` | Comparing a launch's arguments and block with the kernel's declaration |
//! | `checker/` | Passing each event to the checks |
//! | `regions.rs` | The memory that a launch may use |
//! | `history.rs`, `order.rs` | The last accesses to each byte, and which of them a thread follows |
//! | `barriers.rs` | Where each thread of a block waits |
//! | `report.rs` | Putting a bug into words |

mod barriers;
mod buffers;
mod checker;
mod history;
mod order;
mod regions;
mod report;
mod signature;
mod written;

use std::ffi::c_void;
use std::sync::Arc;

pub use buffers::{Effect, label_at, unwatch, watch};
use strex_platform::{
    Architecture, Argument, Check, Checks, Declarations, DeclaredBuffer, DeviceInfo, Error,
    ErrorKind, Finding, Grid, Result, Source,
};

use self::buffers::Buffer;
use self::checker::Checker;
use crate::program::{self, Kernel, Layout, Listening};

/// The most static shared memory that NVIDIA's compiler gives a kernel, whatever the card has.
const MOST_STATIC_SHARED_BYTES: u32 = 48 << 10;

/// Compiles a source whose kernels a [`Plan`] can run.
pub fn compile(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    // An ordinary build has the clearer log, and shows whether the fault is the source's.
    program::compile_checked(source, wave_width).map_err(|error| {
        let plain = program::compile_source(source, wave_width);
        plain
            .err()
            .unwrap_or_else(|| error.context("the source compiles only without the sanitizer"))
    })
}

/// The properties of a card that its kernels are checked against.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    wave_width: u32,
    shared_bytes: u32,
    static_shared_bytes: u32,
}

impl From<&DeviceInfo> for Card {
    fn from(info: &DeviceInfo) -> Self {
        let shared_bytes = info.max_shared_bytes;
        let static_shared_bytes = match info.description.architecture() {
            Architecture::Amd(_) => shared_bytes,
            _ => shared_bytes.min(MOST_STATIC_SHARED_BYTES),
        };
        Self { wave_width: info.wave_width, shared_bytes, static_shared_bytes }
    }
}

/// A checked launch that is queued: its kernel, and the memory that it may use.
#[derive(Debug)]
pub struct Plan {
    kernel: Kernel,
    layout: Arc<Layout>,
    grid: Grid,
    card: Card,
    checks: Checks,
    /// Each with the watched buffer that it is part of.
    declared: Vec<(DeclaredBuffer, Option<Arc<Buffer>>)>,
}

impl Plan {
    /// Checks a launch's arguments, and finds its buffers.
    ///
    /// # Safety
    ///
    /// Each argument's value is readable for its size.
    pub unsafe fn new(
        kernel: &Kernel,
        grid: &Grid,
        arguments: &[Argument],
        declarations: Declarations,
        checks: Checks,
        card: Card,
    ) -> Result<Self> {
        let (layout, parameters) =
            kernel.checked().ok_or_else(|| kernel.refusal("it was not compiled for checking"))?;
        if checks.contains(Check::Launches)
            // SAFETY: the caller's promise is the same.
            && let Err(problem) = unsafe { signature::check(kernel.head(), parameters, grid, arguments, &declarations) }
        {
            return Err(error(ErrorKind::InvalidArgument, kernel, Check::Launches, &problem));
        }
        let with_buffer = |declared: DeclaredBuffer| {
            let buffer = buffers::at(declared.range.start);
            (declared, buffer)
        };
        let declared = declarations.buffers.into_iter().map(with_buffer).collect();
        Ok(Self {
            kernel: kernel.clone(),
            layout: layout.clone(),
            grid: *grid,
            card,
            checks,
            declared,
        })
    }

    /// As [`Kernel::run`]. A bug stops the kernel, and is [`ErrorKind::DeviceLost`] with a [`Finding`].
    ///
    /// # Safety
    ///
    /// Each value is readable for its parameter's size, and the declared buffers are still memory
    /// that the kernel may use.
    pub unsafe fn run(&self, values: &[*const c_void]) -> Result<()> {
        let blocks = self.kernel.check(&self.grid, values.len())?;
        let mut checker = Checker::new(self);
        // SAFETY: the launch was checked, and the checker stops each access to other memory.
        let outcome = unsafe {
            self.kernel.run_blocks(&self.grid, values, 0..blocks, Listening::new(&mut checker))
        };
        checker.finish().and(outcome)
    }
}

fn error(kind: ErrorKind, kernel: &Kernel, check: Check, problem: &str) -> Error {
    let message =
        format!("the sanitizer's {check} check stopped kernel `{}`: {problem}", kernel.name());
    Error::new(kind, &message).with_detail(Finding::new(check, message))
}
