//! One NCCL communicator, and the two threads that keep it from hanging.
//!
//! NCCL has no timeout: if a rank dies, the others' kernels spin until their communicators are aborted.
//! So one thread waits for whatever the rank has queued, in graphs too. That wait can block inside the
//! driver, so a second thread times it, and asks NCCL for errors. The second also ends the communicator,
//! because that can block too.
//!
//! Aborted kernels end as if they had worked. So the device is stopped first, and whoever waits for it
//! gets the error instead of wrong data.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use strex_device::{Buffer, Device, Error, ErrorKind, Result};
use strex_driver::Failure;
use strex_platform::process;

use super::Library;
use super::sys::{self, Comm};
use crate::timed_out;

/// How often each thread checks on the communicator.
const TICK: Duration = Duration::from_millis(100);

/// How long a caller waits for the communicator to end. The thread that ends it goes on after that.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct State {
    /// `None` before the rank starts to join, and once it is ending.
    pub(super) comm: Option<Comm>,
    /// Whether the rank has finished joining. Until then no work is queued, so a failure need not
    /// stop the device.
    pub(super) has_joined: bool,
    /// Whether a thread is waiting for NCCL to finish its calls. Only that thread asks NCCL then.
    pub(super) is_calling: bool,
    failure: Option<Error>,
    /// When the wait for the rank's work began, if it has not returned.
    waiting_since: Option<Instant>,
    is_unused: bool,
    has_ended: bool,
}

impl State {
    fn is_ending(&self) -> bool {
        self.is_unused || self.failure.is_some()
    }

    pub(super) fn live(&self) -> Result<Comm> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.comm.ok_or_else(|| Error::new(ErrorKind::Aborted, "the communicator has ended"))
    }
}

pub(super) struct Watched {
    pub(super) library: &'static Library,
    pub(super) rank: usize,
    pub(super) timeout: Duration,
    pub(super) turn: Buffer<u8>,
    /// Every call on the communicator is made under this lock, and none of them blocks.
    pub(super) state: Mutex<State>,
    changed: Condvar,
}

/// Keeps a communicator. The rank holds it, and so does each graph that has captured its work.
pub(super) struct Owner(pub(super) Arc<Watched>);

impl Owner {
    /// Starts the threads of a rank that is about to join.
    pub(super) fn new(
        library: &'static Library,
        (device, rank): (&Device, usize),
        timeout: Duration,
    ) -> Result<Self> {
        let (turn, (state, changed)) = (device.stream().alloc(1)?, Default::default());
        let watched = Arc::new(Watched { library, rank, timeout, turn, state, changed });
        let (timer, waiter) = (watched.clone(), watched.clone());
        process::spawn("strex-nccl-timer", move || timer.keep_time())?;
        let owner = Self(watched);
        process::spawn("strex-nccl-waiter", move || waiter.wait_for_work())?;
        Ok(owner)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if process::check().is_ok() {
            self.0.state.lock().is_unused = true;
            self.0.await_end();
        }
    }
}

impl Watched {
    /// Whether NCCL has finished the calls so far. Their kernels are then on their streams.
    fn is_ready(&self, state: &State) -> Result<bool> {
        let (comm, mut status) = (state.live()?, 0);
        // SAFETY: the communicator is live while its state is locked, and the pointer is to a local.
        let asked = unsafe { self.library.calls.ncclCommGetAsyncError(comm, &mut status) };
        match asked.map(|()| status) {
            Ok(0) => Ok(true),
            Ok(sys::ncclInProgress) => Ok(false),
            Ok(status) => {
                Err(self.library.explain(Failure { call: "a call in the background", status }))
            }
            Err(failure) => Err(self.library.explain(failure)),
        }
    }

    /// As `is_ready`, for the thread that made the calls.
    ///
    /// Many versions of NCCL keep a finished group in that thread's local storage until the next call on
    /// the communicator. That call may come from another thread once this one is gone, so one is made now.
    pub(super) fn try_finish(&self) -> Result<bool> {
        let mut state = self.state.lock();
        if !self.is_ready(&state)? {
            return Ok(false);
        }
        // SAFETY: the communicator is live while its state is locked, and the pointer is to a local.
        let counted = unsafe { self.library.calls.ncclCommCount(state.live()?, &mut 0) };
        state.is_calling = false;
        counted.map(|()| true).map_err(|failure| self.library.explain(failure))
    }

    /// Stops the device, and has the communicator aborted.
    pub(super) fn fail(&self, state: &mut State, error: &Error) {
        if state.has_joined {
            self.turn
                .device()
                .stopper()
                .stop(format_args!("rank {} has stopped: {error}", self.rank));
        }
        state.failure.get_or_insert_with(|| error.clone());
        self.changed.notify_all();
    }

    pub(super) fn await_end(&self) {
        let mut state = self.state.lock();
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| !state.has_ended, PATIENCE);
    }

    fn wait_for_work(&self) {
        let mut state = self.state.lock();
        while self.changed.wait_while_for(&mut state, |state| !state.is_ending(), TICK).timed_out()
        {
            state.waiting_since = Some(Instant::now());
            let wait = || process::delay_exit(|| self.turn.wait_for_writes());
            let outcome = parking_lot::MutexGuard::unlocked(&mut state, wait);
            state.waiting_since = None;
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::ProcessGone => return,
                Err(error) => self.fail(&mut state, &error),
            }
        }
    }

    fn keep_time(&self) {
        let mut state = self.state.lock();
        while self.changed.wait_while_for(&mut state, |state| !state.is_ending(), TICK).timed_out()
        {
            let is_late = state.has_joined
                && state.waiting_since.is_some_and(|since| since.elapsed() > self.timeout);
            let outcome = process::delay_exit(|| {
                if is_late {
                    let what = "a collective has not ended, so another rank has died, is late or disagrees";
                    Err(timed_out(self.timeout, what))
                } else if state.has_joined && !state.is_calling {
                    self.is_ready(&state).map(drop)
                } else {
                    Ok(())
                }
            });
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::ProcessGone => return,
                Err(error) => self.fail(&mut state, &error),
            }
        }
        let (comm, has_failed) = (state.comm.take(), state.failure.is_some());
        let end = || {
            let calls = &self.library.calls;
            // SAFETY: no other thread can reach the communicator now. Unless it has failed, its work is
            // complete and no graph has any. There is nobody to tell of an error.
            let _ = comm.map(|comm| unsafe {
                if has_failed { calls.ncclCommAbort(comm) } else { calls.ncclCommDestroy(comm) }
            });
            Ok(())
        };
        let _ = parking_lot::MutexGuard::unlocked(&mut state, || process::delay_exit(end));
        state.has_ended = true;
        self.changed.notify_all();
    }
}
