//! `cargo xtask build`.

use anyhow::Result;

use crate::shell;

/// Build the `strex` library with one backend and no other.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The backend.
    #[arg(long, value_parser = ["cuda", "rocm", "host", "sim"], ignore_case = true)]
    backend: String,
    /// Build with optimisations.
    #[arg(long)]
    release: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut cargo = shell::cargo(&["build"]);
    cargo.args(alone(&args.backend.to_lowercase())).args(args.release.then_some("--release"));
    shell::run(&mut cargo)
}

/// Cargo's arguments for the facade with only that backend.
pub(crate) fn alone(backend: &str) -> [&str; 5] {
    ["--package", "strex", "--no-default-features", "--features", backend]
}
