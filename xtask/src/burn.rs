//! `cargo xtask test-burn`.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Artifacts, JSON};

/// CubeCL's tests that are left out, by the end of their names, each with its cause.
const EXCLUDED: [(&str, &str); 1] = [(
    "shared_memory::write_from_i8x4",
    "one thread reads what another writes, with no barrier, which works only if they run in step",
)];

/// Test the CubeCL runtime, and train with Burn on it, with fusion on and off.
///
/// It builds the workspace in crates/burn, which takes minutes.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only those of CubeCL's own tests that have this in their names.
    filter: Option<String>,
}

/// What came of one of CubeCL's tests. Only the first is a pass.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    /// It printed that it skips some or all of its work.
    Skipped,
    /// It ended well, but silently, and without a kernel. Many do so for a feature that the device lacks.
    NoKernel,
    Ignored,
    Excluded,
    Failed,
}

const OUTCOMES: [(Outcome, &str); 6] = [
    (Outcome::Passed, "passed"),
    (Outcome::Skipped, "skipped work"),
    (Outcome::NoKernel, "ran no kernel"),
    (Outcome::Ignored, "ignored by CubeCL"),
    (Outcome::Excluded, "excluded"),
    (Outcome::Failed, "failed"),
];

/// Every command names the whole workspace, so that they share one build of CubeCL.
fn cargo_test(fusion: bool) -> Command {
    let mut cargo = shell::cargo(&["test", "--locked", "--workspace", "--no-default-features"]);
    cargo.current_dir(shell::root().join("crates/burn"));
    cargo.args(fusion.then_some("--features=burn-digits/fusion"));
    cargo
}

pub(crate) fn run(args: Args) -> Result<()> {
    let built = Artifacts::of(cargo_test(true).args(["--no-run", "--test", "suites", JSON]))?;
    let suites = built.tests("strex-cubecl").next().context("Cargo did not build the suites")?.1;
    run_suites(suites, args.filter.as_deref())?;
    if args.filter.is_none() {
        shell::run(cargo_test(true).args(["--test", "runtime", "--test", "digits"]))?;
        shell::run(cargo_test(true).arg("--doc"))?;
        shell::run(cargo_test(false).args(["--test", "digits", "learns"]))?;
    }
    Ok(())
}

/// Runs each test in a process of its own, to see whether it gets as far as a kernel.
fn run_suites(program: &Path, filter: Option<&str>) -> Result<()> {
    let list = shell::read(Command::new(program).args(["--list", "--format=terse"]).args(filter))?;
    let names = Mutex::new(list.lines().filter_map(|line| line.strip_suffix(": test")));
    let work = || {
        let next = || names.lock().expect("no thread panics").next();
        std::iter::from_fn(next).map(|name| run_test(program, name)).collect::<Result<Vec<_>>>()
    };
    let outcomes = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .map(|it| it.join().expect("no thread panics"))
            .collect::<Result<Vec<_>>>()
    })?
    .concat();
    let count = |wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count();
    let counts = OUTCOMES.map(|(outcome, word)| format!("{} {word}", count(outcome)));
    println!("CubeCL's suites: {}", counts.join(", "));
    ensure!(!outcomes.is_empty(), "none of CubeCL's tests has that in its name");
    ensure!(count(Outcome::Failed) == 0, "some of CubeCL's tests failed");
    Ok(())
}

fn run_test(program: &Path, name: &str) -> Result<Outcome> {
    if let Some((_, cause)) = EXCLUDED.iter().find(|(end, _)| name.ends_with(end)) {
        println!("excluded {name}: {cause}");
        return Ok(Outcome::Excluded);
    }
    let sources = tempfile::tempdir()?;
    let mut test = Command::new(program);
    test.args(["--exact", name, "--nocapture"]).env("STREX_CUBECL_SOURCES", sources.path());
    if name.starts_with("timed::") {
        test.env("STREX_PLATFORM", "sim");
    }
    let output = test.output().with_context(|| format!("cannot start {}", program.display()))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace(name, "");
    let says_so = |line: &&str| {
        ["skip", "not supported", "unsupported"].iter().any(|it| line.to_lowercase().contains(it))
    };
    Ok(if !output.status.success() {
        println!("FAILED {name}\n{text}");
        Outcome::Failed
    } else if text.contains("0 passed; 0 failed; 1 ignored") {
        Outcome::Ignored
    } else if let Some(line) = text.lines().find(says_so) {
        println!("skipped {name}: {}", line.trim_start_matches("test  ... "));
        Outcome::Skipped
    } else if sources.path().read_dir()?.next().is_none() {
        println!("no kernel {name}");
        Outcome::NoKernel
    } else {
        Outcome::Passed
    })
}
