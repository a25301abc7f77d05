//! The state of the process: whether drivers may be called, and whether it has resources left.
//!
//! A driver's state does not survive `fork`, and its exit handlers tear it down while other threads
//! still run. In both cases calls fail with [`ErrorKind::ProcessGone`], and drops release nothing.
//!
//! [`spawn`] and [`check_headroom`] turn a shortage of threads, mappings or address space into an
//! error.

mod limits;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

pub use limits::{check_headroom, spawn, spawn_scoped};

use crate::{Error, ErrorKind, Result};

const RUNNING: u8 = 0;
const FORKED: u8 = 1;
const EXITING: u8 = 2;

/// How long an exit waits for [`delay_exit`] calls, which may be blocked behind a long kernel.
const EXIT_GRACE: Duration = Duration::from_secs(1);

static STATE: AtomicU8 = AtomicU8::new(RUNNING);
static CALLS: AtomicUsize = AtomicUsize::new(0);
static LAST_CALLS: OnceLock<fn()> = OnceLock::new();

/// Starts to watch for a fork and for the exit.
///
/// Call it after each step that starts a driver: exit handlers run in reverse order, and this one
/// must run before the driver's.
pub fn watch() {
    // SAFETY: both handlers are functions of this library, which the C library forgets if this library
    // is unloaded. The one for a fork only stores to an atomic.
    unsafe {
        #[cfg(unix)]
        libc::pthread_atfork(None, None, Some(on_fork));
        libc::atexit(on_exit);
    }
}

/// Has `calls` run when the process starts to exit, while drivers can still be called. Only the first
/// function that is given counts. It must not wait for a device.
#[doc(hidden)] // For `strex-device`, which finishes its profiles then.
pub fn before_exit(calls: fn()) {
    LAST_CALLS.get_or_init(|| calls);
}

#[cfg(unix)]
extern "C" fn on_fork() {
    STATE.store(FORKED, SeqCst);
}

extern "C" fn on_exit() {
    if let Some(calls) = LAST_CALLS.get().filter(|_| check().is_ok()) {
        // A panic must not change the program's exit status.
        let _ = std::panic::catch_unwind(calls);
    }
    if STATE.compare_exchange(RUNNING, EXITING, SeqCst, SeqCst).is_ok() {
        let start = Instant::now();
        while CALLS.load(SeqCst) != 0 && start.elapsed() < EXIT_GRACE {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Checks that drivers may be called. It costs one load.
///
/// # Errors
///
/// [`ErrorKind::ProcessGone`] in the child of a `fork`, and once the process is exiting.
#[inline]
pub fn check() -> Result<()> {
    outcome(STATE.load(Relaxed))
}

/// Runs the driver calls of a background thread or a drop. An exit that starts meanwhile waits up
/// to a second for them.
///
/// # Errors
///
/// That of [`check`], in which case `calls` does not run, or else that of `calls`.
pub fn delay_exit<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            CALLS.fetch_sub(1, SeqCst);
        }
    }
    CALLS.fetch_add(1, SeqCst);
    let _leave = Leave;
    outcome(STATE.load(SeqCst))?;
    calls()
}

#[inline]
fn outcome(state: u8) -> Result<()> {
    let message = match state {
        RUNNING => return Ok(()),
        FORKED => {
            "strex was used after fork, which no driver survives; start the child as a new program, \
             or fork before the first use of strex"
        }
        _ => "strex was used while the process was exiting",
    };
    Err(Error::new(ErrorKind::ProcessGone, message))
}
