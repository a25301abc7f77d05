//! `cargo xtask test`.

use anyhow::Result;

use crate::shell;

/// One feature set for every crate but strex-chat, so that nothing is built twice.
pub(crate) const EVERYTHING: [&str; 2] = ["test", "--all-features"];

/// Run every test that needs only Rust and a C++ compiler, doctests included.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Passed on to `cargo test`, such as part of a test's name.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    shell::run(shell::cargo(&EVERYTHING).arg("--no-fail-fast").args(args.arguments))
}
