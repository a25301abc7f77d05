//! What every exported call passes through: the exit and fork checks, the switches and the log.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{LazyLock, Mutex};

use crate::status::{Fault, Result};
use crate::{Vendor, model};

const CHECKING: u8 = 0;
/// Calls that queue or await work return at once, and nothing is checked or logged.
const IDLE: u8 = 1;
const EXITED: u8 = 2;
const FORKED: u8 = 3;

static MODE: AtomicU8 = AtomicU8::new(CHECKING);

/// The status that each named call returns in place of its work.
static FAILURES: LazyLock<Mutex<BTreeMap<String, c_int>>> = LazyLock::new(|| {
    let list = std::env::var("STANDIN_FAIL").unwrap_or_default();
    let parse = |entry: &str| {
        let (call, status) = entry.split_once('=')?;
        Some((call.trim().to_owned(), status.trim().parse().ok()?))
    };
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let bad = |entry| die("STANDIN_FAIL", format_args!("{entry:?} is not CALL=STATUS"));
    Mutex::new(entries.map(|entry| parse(entry).unwrap_or_else(|| bad(entry))).collect())
});

static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    let file = File::options().create(true).append(true).open(std::env::var_os("STANDIN_LOG")?);
    Some(file.unwrap_or_else(|error| die("STANDIN_LOG", error)))
});

thread_local! {
    /// What `hipGetLastError` gives.
    pub(crate) static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Does what a real driver does as it starts: it registers the handlers that make it unusable.
pub(crate) fn start() {
    extern "C" fn on_exit() {
        MODE.store(EXITED, SeqCst);
    }
    extern "C" fn on_fork() {
        MODE.store(FORKED, SeqCst);
    }
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(|| {
        // SAFETY: both handlers only store to an atomic.
        unsafe {
            libc::atexit(on_exit);
            libc::pthread_atfork(None, None, Some(on_fork));
        }
        if std::env::var_os("STANDIN_IDLE").is_some_and(|value| value == "1") {
            MODE.store(IDLE, SeqCst);
        }
    });
}

#[inline]
pub(crate) fn is_idle() -> bool {
    MODE.load(Relaxed) == IDLE
}

/// Makes a call return that status from now on, or work again if the status is zero.
pub(crate) fn fail(call: &str, status: c_int) {
    FAILURES.lock().unwrap().insert(call.to_owned(), status);
}

/// Runs one exported call. A compiler has no vendor: it needs no driver.
#[inline]
pub(crate) fn call(
    vendor: Option<Vendor>,
    name: &str,
    arguments: impl FnOnce() -> String,
    body: impl FnOnce() -> Result,
) -> c_int {
    if is_idle() {
        return status(name, body());
    }
    let outcome = admit(vendor, name).and_then(|()| body());
    finish(vendor, name, outcome, LOG.is_some().then(arguments))
}

fn admit(vendor: Option<Vendor>, name: &str) -> Result {
    let mode = MODE.load(SeqCst);
    rule!(mode != EXITED, "called after the driver's exit handler");
    rule!(mode != FORKED || vendor.is_none(), "called in a child forked after initialisation");
    match FAILURES.lock().unwrap().get(name) {
        Some(&status) if status != 0 => Err(Fault::Status(status)),
        _ => Ok(()),
    }
}

fn finish(vendor: Option<Vendor>, name: &str, outcome: Result, arguments: Option<String>) -> c_int {
    let status = status(name, outcome);
    if let Some(violation) = vendor.and_then(model::first_violation) {
        die(name, violation);
    }
    if vendor == Some(Vendor::Amd) && !matches!(status, 0 | 600) && name != "hipGetLastError" {
        LAST_ERROR.set(status);
    }
    if let (Some(mut log), Some(arguments)) = (LOG.as_ref(), arguments) {
        // One write, so that the lines of several threads and processes stay whole.
        let line = format!("{name}{arguments} -> {status}\n");
        log.write_all(line.as_bytes()).unwrap_or_else(|error| die("STANDIN_LOG", error));
    }
    status
}

#[inline]
fn status(name: &str, outcome: Result) -> c_int {
    match outcome {
        Ok(()) => 0,
        Err(Fault::Status(status)) => status,
        Err(Fault::Violation(message)) => die(name, message),
    }
}

#[cold]
fn die(place: &str, message: impl Display) -> ! {
    eprintln!("stand-in driver: violation in {place}: {message}");
    std::process::abort()
}
