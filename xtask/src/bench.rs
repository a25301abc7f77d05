//! `cargo xtask bench`.

use std::process::Command;

use anyhow::{Result, ensure};
use standin_kit::Standins;

use crate::{shell, standins};

/// Run the benchmarks in a release build. Each prints strex beside its peers, from the same run.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The only one to run.
    #[arg(ignore_case = true)]
    name: Option<Name>,
    /// Passed on to the benchmark.
    #[arg(last = true)]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// The allocator's speed and waste over real traces.
    Allocator,
    /// Launches, copies, graphs and callbacks.
    Runtime,
}

pub(crate) fn run(args: Args) -> Result<()> {
    ensure!(
        args.name.is_some() || args.arguments.is_empty(),
        "the benchmarks take different arguments, so name one: cargo xtask bench NAME -- ARGUMENTS"
    );
    for name in args.name.map_or(vec![Name::Allocator, Name::Runtime], |name| vec![name]) {
        let mut cargo = shell::cargo(&["run", "--release", "--package", "benchmarks", "--"]);
        match name {
            Name::Allocator => add_peers(cargo.arg("--allocator"), &ALLOCATORS),
            Name::Runtime => {
                cargo.env("STANDIN_FOLDER", Standins::at(standins::build(true)?).folder()?);
                if may_run_kernels(&args.arguments) {
                    add_peers(&mut cargo, &[("pocl", "STREX_POCL")]);
                }
            }
        }
        shell::run(cargo.args(&args.arguments))?;
    }
    Ok(())
}

/// The allocator's peers, each with the variable that gives the benchmark its tool.
const ALLOCATORS: [(&str, &str); 3] = [
    ("tensorflow", "STREX_TF_REPLAY"),
    ("pytorch", "STREX_TORCH_REPLAY"),
    ("rmm", "STREX_RMM_REPLAY"),
];

/// Whether the arguments name the part `kernels`, or start with no part, which means all of them.
fn may_run_kernels(arguments: &[String]) -> bool {
    arguments.first().is_none_or(|first| first.starts_with('-'))
        || arguments.iter().any(|part| part.eq_ignore_ascii_case("kernels"))
}

/// Builds or installs the peers, except those that the environment names already.
fn add_peers(cargo: &mut Command, peers: &[(&str, &str)]) {
    for (peer, variable) in peers.iter().filter(|peer| std::env::var_os(peer.1).is_none()) {
        match shell::read(Command::new(shell::root().join("ci/peer.sh")).arg(peer)) {
            Ok(tool) => _ = cargo.env(variable, tool.trim_end()),
            Err(error) => eprintln!("{peer} is left out: {error:#}"),
        }
    }
}
