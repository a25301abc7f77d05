//! `cargo xtask on-emulator`, and the environment that puts a program on the emulated card.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Artifacts, JSON, Variables};

const LIBRARY: &str = "libemulated_card.so";

/// AMD's packages and conda keep libraries in the first, and distributions in one of the others.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];

/// Owners of Radeon cards often set this, and it would make the emulated card claim another target.
pub(crate) const TARGET_OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// Run a command on AMD's own runtime, with an emulated card in place of a GPU.
///
/// It uses the ROCm that ROCM_PATH names, and otherwise installs HIP 6.3.3 with ci/vendor.sh. The
/// streams and the exit status are the command's. Status 86 means that the card lacks something.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many cards there are [default: 1].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=8))]
    cards: Option<u8>,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// This process becomes the command, so it returns only if it cannot get that far.
pub(crate) fn run(args: Args) -> Result<()> {
    ensure_supported()?;
    let rocm = Rocm::named().unwrap_or_else(Rocm::install)?;
    let variables = rocm.with_emulated_card()?;
    // This command overrides the user's choice of platform and driver, so it says when it does.
    for (name, value) in &variables {
        let given = shell::variable(name).filter(|given| !given.eq_ignore_ascii_case(value));
        if let ("STREX_PLATFORM" | "STREX_DRIVER_PATH", Some(given)) = (*name, given) {
            eprintln!("xtask: on-emulator replaces {name}={}", given.display());
        }
    }
    let program = &args.command[0];
    let mut command = Command::new(program);
    shell::without_cargo_run(&mut command).args(&args.command[1..]).envs(variables);
    command.envs(args.cards.map(|count| ("EMULATED_CARD_COUNT", count.to_string())));
    let error = command.env_remove(TARGET_OVERRIDE).exec();
    eprintln!("xtask: cannot run {}: {error}", program.display());
    // As in a shell.
    std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

pub(crate) fn ensure_supported() -> Result<()> {
    let is_supported = cfg!(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"));
    ensure!(
        is_supported,
        "the emulated card is unsupported here: it needs x86-64 Linux with glibc"
    );
    Ok(())
}

/// An installation of ROCm that has HIP.
pub(crate) struct Rocm {
    root: PathBuf,
    libraries: PathBuf,
}

impl Rocm {
    /// The one that `ROCM_PATH` names, if that is set.
    pub(crate) fn named() -> Option<Result<Self>> {
        let root = shell::variable("ROCM_PATH")?;
        Some(Self::at(root.as_ref()).context("ROCM_PATH must name a ROCm, or be unset"))
    }

    /// The one that `ci/vendor.sh` has installed.
    pub(crate) fn installed() -> Result<Self> {
        let root = shell::vendor_folder().join("hip-6");
        let advice = "run `ci/vendor.sh --install hip`";
        ensure!(root.join("installed").exists(), "HIP is not in {}; {advice}", root.display());
        Self::at(&root)
    }

    fn install() -> Result<Self> {
        let mut script = Command::new(shell::root().join("ci/vendor.sh"));
        script
            .args(["--install", "hip"])
            .env("STREX_VENDOR_DIR", absolute(shell::vendor_folder())?);
        shell::read_quietly(&mut script)?;
        Self::installed()
    }

    fn at(root: &Path) -> Result<Self> {
        let has_hip = |folder: &PathBuf| {
            let mut files = folder.read_dir().into_iter().flatten().flatten();
            files.any(|file| file.file_name().to_string_lossy().starts_with("libamdhip64.so"))
        };
        let root = absolute(root)?;
        let libraries = LIBRARY_FOLDERS.iter().map(|folder| root.join(folder)).find(has_hip);
        let libraries = libraries.with_context(|| {
            format!(
                "{root:?} has no HIP: libamdhip64.so is in none of {}",
                LIBRARY_FOLDERS.join(", ")
            )
        })?;
        Ok(Self { root, libraries })
    }

    /// Builds the card, and gives the variables under which strex uses this ROCm on it.
    pub(crate) fn with_emulated_card(&self) -> Result<Variables> {
        let library = build()?;
        let folder = library.parent().context("the library is in no folder")?;
        // ROCm's folder stays off the search path, where its other libraries would displace the
        // system's in every program.
        let mut search = callers_search_path()?;
        // The loader splits this list at spaces too, so a path that has one is found by its name.
        let mut preload = shell::variable("LD_PRELOAD").unwrap_or_default();
        preload.push(if preload.is_empty() { "" } else { ":" });
        if library.to_string_lossy().contains([' ', ':']) {
            search.push(folder.into());
            preload.push(LIBRARY);
        } else {
            preload.push(&library);
        }
        Ok(vec![
            ("LD_PRELOAD", preload),
            ("LD_LIBRARY_PATH", env::join_paths(search)?),
            ("ROCM_PATH", self.root.clone().into()),
            ("STREX_DRIVER_PATH", env::join_paths([&self.libraries])?),
            ("STREX_PLATFORM", "rocm".into()),
            // The emulated cards must not take the slots of real ones.
            ("STREX_LOCK_DIR", folder.into()),
        ])
    }
}

/// Builds the card with optimisations, whatever the command is built with, and gives its path.
fn build() -> Result<PathBuf> {
    let mut cargo = shell::cargo(&["rustc", "--quiet", "--release", "--package", "emulated-card"]);
    cargo.args(["--crate-type", "cdylib", JSON]);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        cargo.args(["--", "-C", "target-cpu=x86-64-v3"]);
    }
    Artifacts::parse(&shell::read_quietly(&mut cargo)?).file(LIBRARY)
}

/// `LD_LIBRARY_PATH` without what `cargo run` and rustup added to it for this program.
fn callers_search_path() -> Result<Vec<PathBuf>> {
    let built = env::current_exe()?.with_file_name("");
    let cargo = PathBuf::from(env::var_os("CARGO").unwrap_or_default());
    let toolchain = cargo.ancestors().nth(2).map(|root| root.join("lib"));
    let is_added = |folder: &PathBuf| {
        let in_toolchain = |lib: &PathBuf| folder == lib || folder.starts_with(lib.join("rustlib"));
        folder.starts_with(&built) || toolchain.as_ref().is_some_and(in_toolchain)
    };
    let list = shell::variable("LD_LIBRARY_PATH");
    Ok(list.iter().flat_map(env::split_paths).filter(|folder| !is_added(folder)).collect())
}
