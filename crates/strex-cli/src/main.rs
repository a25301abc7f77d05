//! The `strex` command. Each subcommand is a module with its `Args` and a `run` function.

/// Prints a line on standard error. If that is full or closed, the line is lost, and the exit status
/// still gives the outcome.
macro_rules! tell {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($line)*);
    }};
}

mod check;
mod compile;
mod describe;
mod devices;
mod exhaustion;
mod replay;
mod report;
mod run;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// The exit status for bad input or a lack of resources, which is also clap's for bad arguments.
const BAD_INPUT: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  strex devices                               what strex finds on this machine
  strex check                                 verify strex on this machine's device
  strex compile k.cu --target sm_90,gfx942    check a kernel for cards that you do not have
  strex run --memory 4GiB -- ./gpu-test       run a test in a slot of a shared GPU
  strex replay job.trace --min-fit            the smallest memory limit that fits a job
  strex report snapshot.pickle -o job.html    where a job's memory went";

/// List and check GPUs, share them among tests, and explain where their memory went.
#[derive(Parser)]
#[command(name = "strex", version, after_help = EXAMPLES)]
enum Command {
    Devices(devices::Args),
    Check(check::Args),
    Compile(compile::Args),
    Describe(describe::Args),
    Run(run::Args),
    Replay(replay::Args),
    Report(report::Args),
}

fn main() -> ExitCode {
    exhaustion::share_one_heap();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .init();
    let outcome = match Command::parse() {
        Command::Devices(args) => devices::run(args),
        Command::Check(args) => check::run(args),
        Command::Compile(args) => compile::run(args),
        Command::Describe(args) => describe::run(args),
        Command::Run(args) => run::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Report(args) => report::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tell!("strex: {error:#}");
        ExitCode::from(BAD_INPUT)
    })
}
