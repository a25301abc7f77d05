//! Builds, tests and benchmarks the workspace. Each command is a module with its `Args` and `run`.

mod build;
mod shell;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// Build, test and benchmark strex.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Test(test::Args),
    Build(build::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Test(args) => test::run(args),
        Command::Build(args) => build::run(args),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
