//! What every exported call passes through: the exit and fork checks, the switches and the log.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{LazyLock, Mutex};

use crate::flaws::hip_release;
use crate::status::{FAULTED, Fault, Result};
use crate::{Vendor, model};

const CHECKING: u8 = 0;
/// Calls that queue or await work return at once, and nothing is checked or logged.
const IDLE: u8 = 1;
const EXITED: u8 = 2;
const FORKED: u8 = 3;

static MODE: AtomicU8 = AtomicU8::new(CHECKING);

/// Whether a kernel has faulted on any of the vendor's cards, which ends all of them.
static HAS_FAULTED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// ROCm 7 reports some faults as an ordinary status, such as this "invalid value".
const ROCM_7_FAULT: c_int = 1;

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

/// Registers the handlers that make the driver unusable after `exit` or `fork`, as a real driver
/// does when it starts.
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
    let outcome = admit(vendor, name).and_then(|()| match vendor {
        Some(vendor) => with_sticky_fault(vendor, name, body),
        None => body(),
    });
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

/// Once a call has reported a fault, the calls on every card do. On ROCm 7 that includes those that
/// need no card.
fn with_sticky_fault(vendor: Vendor, name: &str, body: impl FnOnce() -> Result) -> Result {
    let is_rocm_7 = vendor == Vendor::Amd && hip_release().0 >= 7;
    let fault = || Err(if is_rocm_7 { Fault::Status(ROCM_7_FAULT) } else { FAULTED });
    let only_describes = ["GetError", "GetLastError"].iter().any(|part| name.contains(part));
    let needs_no_card =
        ["Current", "hipGetDevice", "hipSetDevice"].iter().any(|part| name.contains(part));
    let has_faulted = &HAS_FAULTED[vendor as usize];
    if only_describes || (needs_no_card && !is_rocm_7) {
        return body();
    }
    if has_faulted.load(SeqCst) {
        return fault();
    }
    match body() {
        Err(status) if status == FAULTED => {
            has_faulted.store(true, SeqCst);
            fault()
        }
        outcome => outcome,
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
pub(crate) fn die(place: &str, message: impl Display) -> ! {
    eprintln!("stand-in driver: violation in {place}: {message}");
    std::process::abort()
}
