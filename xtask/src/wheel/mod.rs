//! `cargo xtask wheel`.
//!
//! maturin builds one crate, and the wheel needs two. So this builds the library, puts it in a
//! temporary Python project with `strex_torch`, and has maturin add the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Artifacts, JSON};

const LIBRARY: &str = "libstrex_capi.so";
const MATURIN: &str = "maturin==1.17.2";

/// Each file of the repository that the project needs, with its name there.
const FILES: [(&str, &str); 5] = [
    ("xtask/src/wheel/pyproject.toml", "pyproject.toml"),
    ("xtask/src/wheel/README.md", "README.md"),
    ("LICENSE-APACHE", "LICENSE-APACHE"),
    ("LICENSE-MIT", "LICENSE-MIT"),
    ("crates/strex-capi/python/strex_torch.py", "strex_torch/__init__.py"),
];

/// Make a wheel for pip with the `strex` command and `strex_torch`, and print its path.
///
/// It goes in `wheels` in the target folder. If maturin is not on the PATH, pip installs it in a
/// virtual environment in the target folder.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Take debug builds and do not compress them, to try the wheel itself.
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut cargo = shell::cargo(&["build", "--package", "strex-capi", JSON]);
    let library = Artifacts::of(cargo.args((!args.debug).then_some("--release")))?.file(LIBRARY)?;
    let target = library.ancestors().nth(2).context("the library is in no target folder")?;

    let project = tempfile::tempdir()?;
    let package = project.path().join("strex_torch");
    fs::create_dir(&package)?;
    fs::copy(&library, package.join(LIBRARY))?;
    fs::write(package.join("py.typed"), "")?;
    for (source, name) in FILES {
        fs::copy(shell::root().join(source), project.path().join(name))
            .with_context(|| format!("cannot copy {source}"))?;
    }
    // With `--manifest-path`, maturin would look for the project beside the crate.
    let manifest = shell::root().join("crates/strex-cli/Cargo.toml");
    let settings = project.path().join("pyproject.toml");
    let line = format!("manifest-path = {}\n", serde_json::to_string(&manifest)?);
    fs::write(&settings, fs::read_to_string(&settings)? + &line)?;

    let mut maturin = Command::new(maturin(target)?);
    shell::without_cargo_run(&mut maturin).current_dir(&project);
    maturin.args(["build", "--locked", "--out", "built", "--target-dir"]).arg(target);
    maturin.arg(if args.debug { "--compression-method=stored" } else { "--release" });
    shell::run(&mut maturin)?;

    let built =
        project.path().join("built").read_dir()?.next().context("maturin made no wheel")??;
    let wheel = target.join("wheels").join(built.file_name());
    fs::create_dir_all(target.join("wheels"))?;
    fs::copy(built.path(), &wheel).with_context(|| format!("cannot write {}", wheel.display()))?;
    println!("{}", wheel.display());
    Ok(())
}

/// The maturin on the `PATH`, or else a private one, which is installed if need be.
fn maturin(target: &Path) -> Result<PathBuf> {
    let environment = target.join("maturin-env");
    let private = environment.join("bin/maturin");
    let works = |program: &PathBuf| {
        Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success())
    };
    if let Some(found) = ["maturin".into(), private.clone()].into_iter().find(works) {
        return Ok(found);
    }
    let install = || {
        shell::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))?;
        shell::run(Command::new(environment.join("bin/pip")).args(["install", "--quiet", MATURIN]))
    };
    install().context("maturin is missing and could not be fetched; put it on the PATH")?;
    Ok(private)
}
