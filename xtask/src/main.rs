//! Builds, tests and benchmarks the workspace. Each command is a module with its `Args` and `run`.

mod backend;
mod bench;
mod build;
mod bundle;
mod burn;
mod emulator;
mod shell;
mod standins;
mod test;
mod wheel;

use std::process::ExitCode;

use clap::Parser;
use standin_kit::Vendor;

/// Build, test and benchmark strex.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Test(test::Args),
    /// Test the CUDA backend on each tier that this machine allows.
    TestCuda(backend::Args),
    /// Test the ROCm backend on each tier that this machine allows.
    TestRocm(backend::Args),
    TestBurn(burn::Args),
    OnEmulator(emulator::Args),
    Build(build::Args),
    Bench(bench::Args),
    Bundle(bundle::Args),
    Standins(standins::Args),
    Wheel(wheel::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Test(args) => test::run(args),
        Command::TestCuda(args) => backend::run(Vendor::Cuda, args),
        Command::TestRocm(args) => backend::run(Vendor::Rocm, args),
        Command::TestBurn(args) => burn::run(args),
        Command::OnEmulator(args) => emulator::run(args),
        Command::Build(args) => build::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Bundle(args) => bundle::run(args),
        Command::Standins(args) => standins::run(args),
        Command::Wheel(args) => wheel::run(args),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
