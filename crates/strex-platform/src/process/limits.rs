//! Starting threads and mapping memory in a process that may be near its limits.
//!
//! Rust aborts the process if a new thread cannot map its signal stack, or if a small allocation
//! fails. So strex never takes the last of the process's address space or mappings. It checks that
//! some would be left by mapping that much for a moment, which respects every kind of limit.

#![allow(clippy::disallowed_methods, reason = "this is where threads start")]

use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// What strex leaves to the rest of the process.
const SPARE_BYTES: usize = 4 << 20;
const SPARE_MAPPINGS: usize = 16;

/// The size of a thread's stack, unless `RUST_MIN_STACK` changes it.
const STACK_BYTES: usize = 2 << 20;

/// The longest wait for a new thread to run. A thread cannot start while its parent holds the
/// dynamic loader's lock, as a library's initialiser does, so the wait needs a limit.
const LONGEST_START: Duration = Duration::from_secs(1);

/// Held during each check and while a thread starts. A check maps memory for a moment, and must not
/// take what a starting thread needs.
static TURN: Mutex<()> = Mutex::new(());

/// Starts a thread with a name, and returns once it runs.
///
/// If the process is short of threads, mappings or address space, this fails with
/// [`ErrorKind::Driver`] and drops `body`, where [`std::thread::Builder::spawn`] may abort.
///
/// ```
/// let thread = strex_platform::process::spawn("adder", || 1 + 2)?;
/// assert_eq!(thread.join().unwrap(), 3);
/// # Ok::<(), strex_platform::Error>(())
/// ```
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    start(name, body, |builder, task| builder.spawn(move || run(&task)))
}

/// As [`spawn`], for a thread that borrows from a [`std::thread::scope`].
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    body: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    start(name, body, |builder, task| builder.spawn_scoped(scope, move || run(&task)))
}

/// Fails with [`ErrorKind::OutOfMemory`] unless the process can map 4 MiB more, in 16 mappings.
///
/// Call it after mapping host memory, and undo the mapping if it fails. The process then still has
/// room for small allocations, such as those that report the error. It costs ten system calls.
pub fn check_headroom() -> Result<()> {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    probe(SPARE_BYTES).map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause))
}

/// A thread's body, and a sender whose drop tells the parent that the thread runs.
type Task<F> = Arc<Mutex<Option<(F, mpsc::Sender<()>)>>>;

fn run<T>(task: &Task<impl FnOnce() -> T>) -> T {
    let taken = task.lock().unwrap_or_else(PoisonError::into_inner).take();
    let (body, starting) = taken.expect("only this thread takes its task");
    drop(starting);
    body()
}

fn start<F, H>(
    name: &str,
    body: F,
    spawn: impl FnOnce(Builder, Task<F>) -> io::Result<H>,
) -> Result<H> {
    let refused = |cause: &dyn Display| {
        Error::new(ErrorKind::Driver, format!("cannot start the thread `{name}`: {cause}"))
    };
    let (starting, started) = mpsc::channel();
    // If the thread does not start, `body` is dropped, and its drop may call strex. This second
    // reference makes that happen after `TURN` is released.
    let task = Arc::new(Mutex::new(Some((body, starting))));
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    probe(STACK_BYTES + SPARE_BYTES).map_err(|cause| refused(&cause))?;
    let thread = spawn(Builder::new().name(name.replace('\0', " ")), task.clone())
        .map_err(|cause| refused(&format_args!("{cause}; see `ulimit -u` and pids.max")))?;
    let _ = started.recv_timeout(LONGEST_START);
    Ok(thread)
}

/// Maps `bytes`, splits them into [`SPARE_MAPPINGS`] mappings or more, and unmaps them.
#[cfg(unix)]
fn probe(bytes: usize) -> Result<(), &'static str> {
    use libc::{MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

    let (access, part) = (PROT_READ | PROT_WRITE, SPARE_BYTES / SPARE_MAPPINGS);
    // SAFETY: the mapping is new, no other code knows of it, and every part lies inside it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, MAP_PRIVATE | MAP_ANON, -1, 0);
        if start == MAP_FAILED {
            return Err("the process is nearly out of memory or mappings; \
                        see `ulimit -v` and vm.max_map_count");
        }
        // Neighbours whose protections differ are separate mappings.
        let protect = |index| libc::mprotect(start.byte_add(index * part), part, PROT_NONE) == 0;
        let is_split = (1..SPARE_MAPPINGS).step_by(2).all(protect);
        libc::munmap(start, bytes);
        is_split.then_some(()).ok_or("the process is nearly out of mappings; see vm.max_map_count")
    }
}

#[cfg(not(unix))]
fn probe(_: usize) -> Result<(), &'static str> {
    Ok(())
}
