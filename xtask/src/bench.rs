//! `cargo xtask bench`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::layout::Standins;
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
        let mut cargo = shell::cargo(&["run", "--release", "--package"]);
        match name {
            Name::Allocator => cargo.arg("bench-allocator"),
            Name::Runtime => {
                let folder = Standins::at(standins::build(true)?).folder()?;
                cargo.arg("bench-runtime").env("STANDIN_FOLDER", folder)
            }
        };
        add_tensorflow(&mut cargo)?;
        shell::run(cargo.arg("--").args(&args.arguments))?;
    }
    Ok(())
}

/// Names the tool that runs TensorFlow's own allocator, if the shared folder has its source.
fn add_tensorflow(cargo: &mut Command) -> Result<()> {
    let named = std::env::var_os("STREX_SHARED_DIR").filter(|folder| !folder.is_empty());
    let shared = std::path::absolute(named.map_or(shell::root().join("../shared"), PathBuf::from))?;
    if !shared.is_dir() {
        eprintln!("TensorFlow is left out: there is no {} (STREX_SHARED_DIR)", shared.display());
        return Ok(());
    }
    cargo.env("STREX_SHARED_DIR", &shared);
    if std::env::var_os("STREX_TF_REPLAY").is_none() {
        let mut script = Command::new(shell::root().join("ci/tensorflow-peer.sh"));
        match shell::read(script.env("STREX_SHARED_DIR", &shared)) {
            Ok(tool) => _ = cargo.env("STREX_TF_REPLAY", tool.trim_end()),
            Err(error) => eprintln!("TensorFlow is left out: {error:#}"),
        }
    }
    Ok(())
}
