//! `cargo xtask bundle`.
//!
//! The archive holds `run.sh`, the programs, `kernels/` from the vendors' compilers, and `standins/`:
//! the stand-in drivers with their own kernels, on which it can be tried with no GPU.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use standin_kit::{LIBRARY, Standins, Vendor};

use crate::shell::{self, Artifacts, JSON};

const NAME: &str = "strex-bundle";
const MOST_BYTES: u64 = 40 << 20;

/// Each package with the file that it gives.
const CONTENTS: [(&str, &str); 4] = [
    ("strex-cli", "strex"),
    ("strex", "digits"),
    ("benchmarks", "benchmarks"),
    ("strex-capi", "libstrex_capi.so"),
];

/// Make an archive that checks and measures strex on a GPU machine with no Rust, network or compiler.
///
/// Its kernels are compiled by NVRTC and hipRTC, which ci/vendor.sh installs if it has to.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write it [default: strex-bundle.tar.gz in the target folder].
    #[arg(long, short)]
    output: Option<PathBuf>,
    /// What to compile the kernels for. PTX (compute_NN) runs on that capability and all later ones.
    #[arg(long, default_value = "compute_70,gfx90a,gfx942,gfx1030,gfx1100,gfx1201")]
    targets: String,
    /// Take debug builds, to try the bundle itself. Its timings then mean nothing.
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let targets = args.targets.to_lowercase().replace(' ', "");
    let compilers = vendor_compilers(&targets)?;

    let mut cargo = shell::cargo(&["build", JSON, "--lib", "--bins", "--example", "digits"]);
    if args.debug {
        // The tests build with these features too, so Cargo can reuse what they built.
        cargo.arg("--all-features");
    } else {
        let packages =
            CONTENTS.map(|(package, _)| package).into_iter().chain(["standin-drivers", "xtask"]);
        cargo.args(packages.flat_map(|package| ["--package", package]));
        cargo.args(["--features", "xtask/precompile", "--release"]);
    }
    let built = Artifacts::of(&mut cargo)?;

    let precompile = built.file("precompile")?;
    let folder = precompile.with_file_name(NAME);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let standins = folder.join("standins");
    fs::create_dir_all(&standins)?;
    for (_, file) in CONTENTS {
        strip(&built.file(file)?, &folder)?;
    }
    strip(&built.file(LIBRARY)?, &standins)?;
    for vendor in [Vendor::Cuda, Vendor::Rocm] {
        for name in [vendor.driver_file()].into_iter().chain(vendor.library_files()) {
            symlink(LIBRARY, standins.join(name))?;
        }
    }
    let scripts = files(&shell::root().join("crates/strex-capi/python"), "py")?;
    for script in scripts.into_iter().chain([shell::root().join("xtask/src/bundle/run.sh")]) {
        fs::copy(&script, folder.join(script.file_name().unwrap_or_default()))?;
    }
    fs::write(folder.join("BUILD"), describe_build(args.debug, &targets))?;

    let sources = files(&shell::root().join("crates"), "cu")?;
    let stand_in_compilers = Standins::at(built.file(LIBRARY)?).env()?;
    for (place, targets, variables) in [
        (&folder, targets.as_str(), compilers),
        (&standins, "compute_75,gfx942", stand_in_compilers),
    ] {
        let mut command = Command::new(&precompile);
        shell::run(command.arg(place.join("kernels")).arg(targets).args(&sources).envs(variables))?;
    }

    let profile = folder.parent().context("the target folder has no profile")?;
    let archive = args.output.unwrap_or(profile.with_file_name(format!("{NAME}.tar.gz")));
    shell::run(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(profile).arg(NAME))?;
    let (bytes, archive) = (archive.metadata()?.len(), archive.display());
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    ensure!(bytes < MOST_BYTES, "{archive} has {mebibytes:.1} MiB, and must stay under 40");
    println!("{archive} ({mebibytes:.1} MiB): unpack it on the GPU machine and run {NAME}/run.sh");
    Ok(())
}

/// The variables under which the backends find real compilers for the targets.
fn vendor_compilers(targets: &str) -> Result<Vec<(&'static str, OsString)>> {
    let folder = shell::vendor_folder();
    for target in targets.split(',') {
        let backend = if target.starts_with("gfx") { "rocm" } else { "cuda" };
        if !folder.join(format!("{backend}.installed")).exists() {
            shell::run(
                Command::new(shell::root().join("ci/vendor.sh")).args(["--install", backend]),
            )?;
        }
    }
    // NVRTC 12 still compiles for Volta, and both CUDA 12 and 13 drivers load its PTX.
    let libraries = ["nvrtc-12/nvidia/cuda_nvrtc/lib", "hip-6/lib"].map(|path| folder.join(path));
    Ok(vec![("STREX_DRIVER_PATH", std::env::join_paths(libraries)?)])
}

fn strip(file: &Path, folder: &Path) -> Result<()> {
    let copy = folder.join(file.file_name().unwrap_or_default());
    shell::run(Command::new("strip").arg("-o").arg(copy).arg(file))
}

/// The files with that extension under a folder, apart from those of tests.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("reading {}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("tests") {
            found.extend(files(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    Ok(found)
}

/// The first lines of every report.
fn describe_build(debug: bool, targets: &str) -> String {
    let mut git = Command::new("git");
    let commit =
        shell::read(git.args(["describe", "--always", "--dirty"]).current_dir(shell::root()));
    let profile = if debug { "debug, so its timings mean nothing" } else { "release" };
    let commit = commit.unwrap_or("unknown".into());
    format!("commit: {}\nbuild: {profile}\nkernels: {targets}\n", commit.trim_end())
}
