//! `cargo xtask standins`.

use std::path::PathBuf;

use anyhow::Result;
use standin_kit::{LIBRARY, Standins, Vendor};

use crate::shell::{self, Artifacts, JSON};

/// Build the stand-in drivers, and print the shell commands that make a program use them.
///
/// For example: eval "$(cargo xtask standins --only rocm)"
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Leave out the other vendor's libraries.
    #[arg(long, value_parser = ["cuda", "rocm"], ignore_case = true)]
    only: Option<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut standins = Standins::at(build(false)?).with_development_names();
    if let Some(name) = args.only {
        let is_cuda = name.eq_ignore_ascii_case("cuda");
        standins = standins.only(if is_cuda { Vendor::Cuda } else { Vendor::Rocm });
    }
    for (name, value) in standins.env()? {
        // This process's search path has Cargo's additions, so the shell extends its own.
        let (value, rest) = match name {
            "LD_LIBRARY_PATH" => {
                (standins.folder()?.into(), "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
            }
            _ => (value, ""),
        };
        println!("export {name}='{}'\"{rest}\"", value.to_string_lossy().replace('\'', r"'\''"));
    }
    Ok(())
}

/// Builds the library, and gives its path.
pub(crate) fn build(release: bool) -> Result<PathBuf> {
    let mut cargo = shell::cargo(&["build", "--package", "standin-drivers", JSON]);
    Artifacts::of(cargo.args(release.then_some("--release")))?.file(LIBRARY)
}
