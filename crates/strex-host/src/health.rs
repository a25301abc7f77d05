//! A device's sticky fault.
//!
//! Whoever is told that the device is lost may free its memory at once. So a fault first stops new
//! operations from starting, and is reported only when those that were running have ended.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use strex_platform::{Error, Result, process};

const FAULTED: usize = 1 << (usize::BITS - 1);

#[derive(Debug, Default)]
pub(crate) struct Health {
    /// The number of running operations, and the `FAULTED` bit.
    state: AtomicUsize,
    first_fault: OnceLock<Error>,
    lost: OnceLock<Error>,
}

impl Health {
    /// Fails if the device is lost, or if its threads are: after a fork.
    pub(crate) fn check(&self) -> Result<()> {
        process::check()?;
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn has_faulted(&self) -> bool {
        self.state.load(Acquire) & FAULTED != 0
    }

    /// Records a fault. Only an operation inside [`run`](Self::run) calls it.
    pub(crate) fn fail(&self, error: Error) {
        self.first_fault.get_or_init(|| error);
        self.state.fetch_or(FAULTED, AcqRel);
    }

    /// Runs an operation, unless there was a fault. If there was or now is one, it returns only when
    /// [`check`](Self::check) fails, so that work that was cut short never looks complete.
    pub(crate) fn run(&self, operation: impl FnOnce()) {
        let enter = |state| (state & FAULTED == 0).then_some(state + 1);
        if self.state.fetch_update(AcqRel, Acquire, enter).is_ok() {
            operation();
            if self.state.fetch_sub(1, AcqRel) == FAULTED + 1 {
                self.lost.get_or_init(|| self.first_fault.wait().clone());
            }
        }
        if self.has_faulted() {
            self.lost.wait();
        }
    }
}
