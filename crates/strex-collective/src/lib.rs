#![doc = include_str!("../README.md")]

mod board;
mod collective;
mod communicator;
mod element;
mod group;
mod id;
mod job;
mod model;
mod mpi;
mod nccl;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use collective::Collective;
pub use communicator::Communicator;
pub use element::{Element, Reduction};
pub use group::group;
pub use id::Id;
pub use job::Job;
use strex_device::{Error, ErrorKind};

fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

fn unsupported(message: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// The error of a rank that gave up waiting for others.
fn timed_out(timeout: Duration, what: impl Display) -> Error {
    let advice = "STREX_COLLECTIVE_TIMEOUT sets how many seconds to wait";
    Error::new(ErrorKind::Aborted, format_args!("gave up after {timeout:?}: {what} ({advice})"))
}

/// Asks a library whether it is done, until it says so or the time is up. Says which of those it was.
///
/// The libraries make progress only when they are asked, so this spins at first.
fn poll(
    timeout: Duration,
    mut is_done: impl FnMut() -> strex_device::Result<bool>,
) -> strex_device::Result<bool> {
    const SPIN: Duration = Duration::from_millis(20);
    let start = Instant::now();
    while !is_done()? {
        match start.elapsed() {
            waited if waited >= timeout => return Ok(false),
            waited if waited < SPIN => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
    }
    Ok(true)
}
