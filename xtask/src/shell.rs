//! Running Cargo and other programs from the repository's root.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Environment variables, each with its value.
pub(crate) type Variables = Vec<(&'static str, OsString)>;

/// The repository's root.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// The Cargo that runs this program, with these arguments.
pub(crate) fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    without_cargo_run(&mut command).args(arguments).current_dir(root());
    command
}

/// Removes the variables that `cargo run` set for this program. Build scripts that watch them would
/// otherwise run again.
pub(crate) fn without_cargo_run(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Shows a command, runs it, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let line = announce(command);
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// As [`run`], and gives what it printed on standard output.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    announce(command);
    read_quietly(command)
}

/// As [`read`], and does not show the command. It gets no standard input.
pub(crate) fn read_quietly(command: &mut Command) -> Result<String> {
    let line = describe(command);
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// An environment variable, unless it is unset or blank.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.to_string_lossy().trim().is_empty())
}

/// The folder in which `ci/vendor.sh` installs the vendors' software.
pub(crate) fn vendor_folder() -> PathBuf {
    let variable = |name| variable(name).map(PathBuf::from);
    let user_cache = || {
        variable("XDG_CACHE_HOME")
            .unwrap_or(std::env::home_dir().unwrap_or_default().join(".cache"))
    };
    let ci_cache = variable("STREX_CI_CACHE").unwrap_or_else(|| user_cache().join("strex-ci"));
    variable("STREX_VENDOR_DIR").unwrap_or(ci_cache.join("vendor"))
}

/// The flag that makes a Cargo command print its [`Artifacts`].
pub(crate) const JSON: &str = "--message-format=json-render-diagnostics";

/// What a Cargo command built, or found fresh.
pub(crate) struct Artifacts(Vec<Value>);

impl Artifacts {
    /// Runs a command that has the [`JSON`] flag.
    pub(crate) fn of(cargo: &mut Command) -> Result<Self> {
        Ok(Self::parse(&read(cargo)?))
    }

    /// Reads what such a command printed.
    pub(crate) fn parse(printed: &str) -> Self {
        Self(printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// The program or library with that file name.
    pub(crate) fn file(&self, name: &str) -> Result<PathBuf> {
        let mut files =
            self.0.iter().filter_map(|message| message["filenames"].as_array()).flatten();
        let found =
            files.find_map(|file| Some(Path::new(file.as_str()?)).filter(|f| f.ends_with(name)));
        Ok(found.with_context(|| format!("Cargo did not build {name}"))?.to_owned())
    }

    /// The test programs of the package in that folder of `crates`, each with its target's name.
    pub(crate) fn tests(&self, package: &str) -> impl Iterator<Item = (&str, &Path)> {
        let manifest = Path::new(package).join("Cargo.toml");
        self.0.iter().filter(|message| message["profile"]["test"] == true).filter_map(
            move |message| {
                Path::new(message["manifest_path"].as_str()?).ends_with(&manifest).then_some(())?;
                Some((
                    message["target"]["name"].as_str()?,
                    Path::new(message["executable"].as_str()?),
                ))
            },
        )
    }
}

fn announce(command: &Command) -> String {
    let line = describe(command);
    eprintln!("$ {line}");
    line
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    let words = words.filter(|word| word != JSON);
    words.collect::<Vec<_>>().join(" ")
}
