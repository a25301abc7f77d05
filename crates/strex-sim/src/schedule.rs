//! Deciding when queued work really runs, and running it.
//!
//! There are no threads: work runs inside calls, under the machine's lock. A wait only ever names
//! work that was queued before it, so nothing but a held stream can stop work from finishing.

use std::fmt;
use std::str::FromStr;

use strex_platform::{Error, ErrorKind, Result, StreamHandle};

use crate::ViolationKind;
use crate::card::{clean, invalid};
use crate::command::{Command, Origin, fingerprint};
use crate::frontier::Position;
use crate::queue::{Operation, Stream};
use crate::state::State;

/// The most operations that wait in one stream. A driver would block the caller; here the oldest
/// runs.
const LONGEST_QUEUE: usize = 1 << 18;

/// The chances, out of 256, that one more operation runs after a call: from lagging to keeping up.
const PACES: [u8; 4] = [16, 64, 144, 232];

/// When queued work really runs. Virtual time and the race detector do not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// After each call, the seed decides how much runs, and from which streams.
    #[default]
    Random,
    /// Nothing runs until a synchronize needs it, and then nothing else does. The 64th query of one
    /// record counts as a synchronize, so that a loop of queries ends.
    Late,
    /// Everything runs as soon as it can.
    Eager,
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |schedule: &Self| schedule.to_string().eq_ignore_ascii_case(clean(text));
        let found = [Self::Random, Self::Late, Self::Eager].into_iter().find(named);
        found.ok_or_else(|| {
            invalid(format!("{text:?} is not a schedule: use random, late or eager"))
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Random => "random",
            Self::Late => "late",
            Self::Eager => "eager",
        })
    }
}

pub(crate) struct Scheduler {
    pub(crate) schedule: Schedule,
    pub(crate) seed: u64,
    random: fastrand::Rng,
    pace: u8,
}

impl Scheduler {
    pub(crate) fn new(schedule: Schedule, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { schedule, seed, pace: PACES[random.usize(..PACES.len())], random }
    }
}

impl State {
    /// Runs what the schedule runs after a call.
    pub(crate) fn advance(&mut self) {
        let Scheduler { schedule, random, pace, .. } = &mut self.scheduler;
        match schedule {
            Schedule::Late => {}
            Schedule::Eager => while self.step() {},
            Schedule::Random => {
                if random.u8(..64) == 0 {
                    *pace = PACES[random.usize(..PACES.len())];
                }
                while self.scheduler.random.u8(..) < self.scheduler.pace && self.step() {}
            }
        }
    }

    /// Runs one operation that is ready, from a random stream, and says whether there was one.
    pub(crate) fn step(&mut self) -> bool {
        let chosen = self.queues.pick(&mut self.scheduler.random);
        chosen.inspect(|&stream| self.run_next(stream)).is_some()
    }

    /// Runs work until the position is reached, and says whether it was: a held stream may prevent
    /// it.
    pub(crate) fn force(&mut self, target: Position) -> bool {
        if self.scheduler.schedule != Schedule::Late {
            while !self.queues.is_done(target) && self.step() {}
            return self.queues.is_done(target);
        }
        let mut needed = vec![target];
        while let Some(&position) = needed.last() {
            if self.queues.is_done(position) {
                needed.pop();
                continue;
            }
            let stream = &self.queues.streams[&position.stream];
            match stream.operations.front() {
                _ if stream.is_held => return false,
                Some(&Operation::Wait(other)) if !self.queues.is_done(other) => needed.push(other),
                _ => self.run_next(position.stream),
            }
        }
        true
    }

    /// Keeps the queue of a stream in the table bounded, unless a hold prevents that.
    pub(crate) fn limit_queue(&mut self, stream: StreamHandle) {
        let Stream { operations, queued, .. } = &self.queues.streams[&stream];
        if operations.len() > LONGEST_QUEUE {
            self.force(Position { stream, count: queued - LONGEST_QUEUE as u64 });
        }
    }

    /// Runs a stream's first operation, which is ready. It leaves the queue only once it has
    /// succeeded, so a fault reaches those who wait for it.
    fn run_next(&mut self, handle: StreamHandle) {
        let stream = &self.queues.streams[&handle];
        let device = stream.device;
        let outcome = match stream.operations.front() {
            Some(Operation::Command(work, origin)) => self.run(work, origin),
            Some(Operation::Replay(graph, origin)) => {
                graph.try_for_each(&|work| self.run(work, origin))
            }
            _ => Ok(()),
        };
        match outcome {
            Err(RunFailure::Fault(error)) => self.lose(device, error),
            Err(RunFailure::SourceChanged(message)) => {
                self.report(device, ViolationKind::SourceChanged, &message);
            }
            Ok(()) => {}
        }
        self.queues.pop(handle);
    }

    fn run(&self, work: &Command, origin: &Origin) -> Result<(), RunFailure> {
        let fault = |cause: Error| {
            RunFailure::Fault(cause.context(format_args!("{} faulted", origin.of(&work.name()))))
        };
        if let Command::Launch { function, .. } = work
            && self.faults.kernels.iter().any(|name| **name == *function.name)
        {
            return Err(fault(Error::new(ErrorKind::DeviceLost, "the fault was injected")));
        }
        // SAFETY: the work was checked when it was queued, and its memory cannot be released until
        // the host knows that it has run.
        unsafe { work.run() }.map_err(fault)?;
        if let Command::Copy { transfer, fingerprint: Some(queued), .. } = work
            // SAFETY: as above.
            && unsafe { fingerprint(transfer) } != *queued
        {
            let source = transfer.source;
            let message =
                format!("the host changed the source at {source:#x} of {origin} before it ran");
            return Err(RunFailure::SourceChanged(message));
        }
        Ok(())
    }
}

enum RunFailure {
    Fault(Error),
    SourceChanged(String),
}
