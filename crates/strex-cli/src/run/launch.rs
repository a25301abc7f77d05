//! From the flags to the `exec`.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, bail};
use strex_slots::{Error, Request};

use super::args::{Args, CAP, CAP_IN_MIB, MIB, variable};
use super::probe::{self, Machine, VISIBLE_DEVICES};
use super::visibility::Lists;

/// Exit statuses, as `timeout` and `env` use them.
const TIMED_OUT: u8 = 124;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A wait that lasts this long is explained on standard error, once.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let [program, arguments @ ..] = &args.command[..] else {
        return probe::print().map(|()| ExitCode::SUCCESS);
    };
    let mut command = Command::new(program);
    command.args(arguments);

    let (cap, count) = (args.cap()?, args.gpu_count()?);
    let request = request(&args)?.cap(cap.unwrap_or(Request::DEFAULT_CAP));
    let machine = if count == Some(0) { Machine::default() } else { probe::find()? };
    let targets = Lists::read(variable).targets(&machine, count);
    if targets.is_empty() {
        if let Some(cap) = cap {
            pass_cap(&mut command, cap);
        }
        let error = command.exec();
        return Ok(not_started(&command, &error));
    }

    let cards: Vec<_> = targets.iter().map(|target| target.card.clone()).collect();
    let mut explained = false;
    let slot = request.acquire_with(&cards, |waiting| {
        if waiting.elapsed() >= LONG_WAIT && !std::mem::replace(&mut explained, true) {
            tell!("strex: waiting for a GPU slot: {waiting}");
        }
    });
    let slot = match slot {
        Ok(slot) => slot,
        Err(error) => return no_slot(error),
    };
    command.env_remove(VISIBLE_DEVICES);
    command.envs(targets[slot.card()].variables.iter().map(|(name, value)| (name, value)));
    pass_cap(&mut command, cap.unwrap_or(Request::DEFAULT_CAP));
    let error = slot.exec(&mut command);
    Ok(not_started(&command, &error))
}

fn request(args: &Args) -> Result<Request> {
    let mut request = Request::new();
    if let Some(slots) = args.tests_per_gpu()? {
        request = request.slots_per_card(slots.get());
    }
    if let Some(bytes) = args.context_allowance()? {
        request = request.context_allowance(bytes);
    }
    if let Some(timeout) = args.timeout()? {
        request = request.timeout(timeout);
    }
    if let Some(folder) = &args.lock_dir {
        request = request.lock_dir(folder);
    }
    Ok(request)
}

fn pass_cap(command: &mut Command, bytes: u64) {
    command.env_remove(CAP).env(CAP_IN_MIB, (bytes / MIB).to_string());
}

fn no_slot(error: Error) -> Result<ExitCode> {
    match error {
        Error::TimedOut(_) => {
            tell!("strex: {error}");
            Ok(ExitCode::from(TIMED_OUT))
        }
        Error::TooLarge { .. } => bail!("{error}; lower --memory or --context-allowance"),
        Error::LargerThanParent { .. } => bail!("{error}; raise the outer `strex run`'s --memory"),
        _ => bail!("{:#} (STREX_LOCK_DIR chooses another folder)", anyhow::Error::new(error)),
    }
}

fn not_started(command: &Command, error: &io::Error) -> ExitCode {
    // The failed `exec` has restored SIGPIPE's default, so writing to a closed standard error would
    // end the process.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    tell!("strex: cannot run {}: {error}", command.get_program().display());
    ExitCode::from(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN })
}
