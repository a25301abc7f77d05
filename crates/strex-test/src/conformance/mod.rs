//! The conformance suite: one list of checks that every backend must pass. `strex check` runs it.
//!
//! Each check opens the device afresh, with its own allocator and none of the environment's
//! settings, and holds at most 256 MiB of it. Only those that run [on request](Suite::names_on_request)
//! take more. No check depends on how fast anything runs. One that needs what the backend lacks is
//! skipped, with the reason.
//!
//! ```
//! use strex_test::conformance::{Outcome, Suite};
//!
//! let suite = Suite::new(strex::registry().platform("sim")?, 0);
//! assert_eq!(suite.run("copy/fills"), Some(Outcome::Passed));
//! # Ok::<(), strex::Error>(())
//! ```

mod backend;
mod blas;
mod buffers;
mod capture;
mod collectives;
mod copies;
mod dialect;
mod events;
mod foreign;
mod graphs;
mod growable;
mod kernels;
mod memory;
mod pages;
mod parts;
mod profile;
mod raw;
mod rig;
mod streams;
mod variables;
mod whole_card;

use std::any::Any;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use strex::{Checks, MemoryKind, Platform};
use strex_platform::process;

use rig::{Check, Rig, Stop};

/// Far longer than any check takes, compilation included.
const TIME_LIMIT: Duration = Duration::from_secs(120);

const GROUPS: [&[Check]; 18] = [
    backend::CHECKS,
    buffers::CHECKS,
    copies::CHECKS,
    memory::CHECKS,
    pages::CHECKS,
    kernels::CHECKS,
    dialect::CHECKS,
    variables::CHECKS,
    streams::CHECKS,
    events::CHECKS,
    parts::CHECKS,
    capture::CHECKS,
    graphs::CHECKS,
    growable::CHECKS,
    raw::CHECKS,
    profile::CHECKS,
    blas::CHECKS,
    collectives::CHECKS,
];

fn checks() -> impl Iterator<Item = &'static Check> {
    GROUPS.into_iter().flatten()
}

/// What came of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The backend did what it must.
    Passed,
    /// It gave a wrong result or an error, panicked, or ran out of time. This is the cause.
    Failed(String),
    /// The check needs what this backend or machine lacks. This is the reason.
    Skipped(String),
}

/// The conformance checks, for one device. [The module's page](self) has an example.
///
/// Running a check never fails or panics: whatever goes wrong is in its [`Outcome`].
#[derive(Clone, Debug)]
pub struct Suite {
    platform: Arc<dyn Platform>,
    ordinal: usize,
    peer: Option<usize>,
    memory_kind: Option<MemoryKind>,
    checks: Checks,
    time_limit: Duration,
    /// The suite's kernels, compiled at most once.
    image: Arc<OnceLock<strex::Result<Vec<u8>>>>,
}

impl Suite {
    /// The suite for the platform's device with that ordinal. Copies between cards are checked with
    /// the platform's next device, if it has another.
    pub fn new(platform: Arc<dyn Platform>, ordinal: usize) -> Self {
        let count = platform.device_count().ok().filter(|&count| count > 1);
        let peer = count.map(|count| (ordinal % count + 1) % count);
        Self {
            platform,
            ordinal,
            peer,
            memory_kind: None,
            checks: Checks::none(),
            time_limit: TIME_LIMIT,
            image: Arc::default(),
        }
    }

    /// Sets the ordinal of the second card, or keeps the suite to one.
    #[must_use]
    pub fn with_peer(self, peer: Option<usize>) -> Self {
        Self { peer, ..self }
    }

    /// Has every check that is not about one kind of memory use this kind. On a card that cannot map
    /// pages they use regions all the same.
    #[must_use]
    pub fn with_memory_kind(self, kind: MemoryKind) -> Self {
        Self { memory_kind: Some(kind), ..self }
    }

    /// Runs the suite's kernels under the sanitizer, which only the CPU and the simulator have.
    #[must_use]
    pub fn with_sanitizer(self, checks: impl Into<Checks>) -> Self {
        Self { checks: checks.into(), ..self }
    }

    /// Why the card has no pages, if it has none.
    pub fn why_no_pages(&self) -> Option<String> {
        match rig::require(self, self.ordinal, MemoryKind::Pages) {
            Ok(()) => None,
            Err(Stop::Skip(reason) | Stop::Fail(reason)) => Some(reason),
        }
    }

    /// Sets how long one check may take before it counts as failed. The default is two minutes.
    #[must_use]
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// The checks' names, such as `copy/fills`, in the order in which they are best run.
    pub fn names() -> impl Iterator<Item = &'static str> {
        checks().map(|check| check.0)
    }

    /// The checks that [`run_all`](Self::run_all) leaves out, because they take all of the card's
    /// memory for a moment. [`run`](Self::run) knows them.
    pub fn names_on_request() -> impl Iterator<Item = &'static str> {
        whole_card::CHECKS.iter().map(|check| check.0)
    }

    /// Runs the check of that name, if there is one.
    pub fn run(&self, name: &str) -> Option<Outcome> {
        checks()
            .chain(whole_card::CHECKS)
            .find(|check| check.0 == name)
            .map(|check| self.run_check(check))
    }

    /// Runs each check as the iterator reaches it.
    pub fn run_all(&self) -> impl Iterator<Item = (&'static str, Outcome)> {
        checks().map(|check| (check.0, self.run_check(check)))
    }

    /// The check has a thread of its own, so that neither a panic nor a hang reaches the caller.
    fn run_check(&self, &(name, body): &Check) -> Outcome {
        let (suite, (alive, ended)) = (self.clone(), mpsc::channel::<()>());
        let spawned = process::spawn(name, move || {
            let _alive = alive;
            let rig = Rig::new(suite)?;
            body(&rig)?;
            // A fault in work that is still queued belongs to this check.
            Ok(rig.device.synchronize()?)
        });
        let thread = match spawned {
            Ok(thread) => thread,
            Err(error) => return Outcome::Failed(error.to_string()),
        };
        if ended.recv_timeout(self.time_limit) == Err(RecvTimeoutError::Timeout) {
            return Outcome::Failed(format!("it did not end within {:?}", self.time_limit));
        }
        match thread.join() {
            Ok(Ok(())) => Outcome::Passed,
            Ok(Err(Stop::Fail(cause))) => Outcome::Failed(cause),
            Ok(Err(Stop::Skip(reason))) => Outcome::Skipped(reason),
            Err(panic) => Outcome::Failed(format!("it panicked: {}", panic_message(&*panic))),
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
