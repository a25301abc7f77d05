//! `strex check`: the conformance suite, on one of this machine's devices.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use strex::{MemoryKind, Runtime};
use strex_test::conformance::{Outcome, Suite};

/// Verify strex on this machine's device.
///
/// The exit status is 1 if a check fails or the device cannot be used. A check that needs what the
/// machine lacks is skipped, with the reason. STREX_PLATFORM=cuda|rocm|host|sim insists on a platform,
/// and STREX_MEMORY_KIND=regions|pages on a kind of memory. STREX_SANITIZE=1 checks the kernels too.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these checks, such as copy/fills, or groups of them, such as copy.
    ///
    /// The group whole-card runs only when it is named: it takes all of the card's memory for a moment.
    #[arg(value_name = "CHECK")]
    names: Vec<String>,
    /// The device's index, as `strex devices` lists them.
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    device: usize,
    /// How long one check may take before it counts as failed, and the next one starts.
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
    /// Print the checks' names, one a line, and run nothing.
    #[arg(long, conflicts_with = "json")]
    list: bool,
    /// Print one object with device, passed, failed, skipped and checks.
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report<'a> {
    /// None if there is no such device, which is then the one failure.
    device: Option<CheckedDevice<'a>>,
    passed: usize,
    failed: usize,
    skipped: usize,
    checks: Vec<Line>,
}

#[derive(Serialize)]
struct CheckedDevice<'a> {
    name: &'a str,
    platform: &'a str,
    description: String,
    is_gpu: bool,
}

#[derive(Serialize)]
struct Line {
    name: &'static str,
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Report<'_> {
    /// Counts an outcome, and shows it at once.
    fn add(&mut self, name: &'static str, outcome: Outcome, out: &mut dyn Write) -> io::Result<()> {
        let (count, outcome, reason) = match outcome {
            Outcome::Passed => (&mut self.passed, "passed", None),
            Outcome::Failed(cause) => (&mut self.failed, "failed", Some(cause)),
            Outcome::Skipped(reason) => (&mut self.skipped, "skipped", Some(reason)),
        };
        *count += 1;
        match &reason {
            None => writeln!(out, "{outcome:8}{name}")?,
            Some(reason) => writeln!(out, "{outcome:8}{name}: {reason}")?,
        }
        self.checks.push(Line { name, outcome, reason });
        Ok(())
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = select(&args.names)?;
    if args.list {
        names.iter().try_for_each(|name| writeln!(io::stdout(), "{name}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let text: &mut dyn Write = if args.json { &mut io::sink() } else { &mut io::stdout() };
    let mut report = Report::default();
    match suite_for(strex::runtime()?, args.device) {
        Ok((device, suite)) => {
            writeln!(text, "{} on {} ({})", device.name, device.platform, device.description)?;
            if !device.is_gpu {
                writeln!(text, "This is the CPU; `strex devices` says why no GPU is in use.")?;
            }
            report.device = Some(device);
            let suite = suite.with_time_limit(Duration::from_secs(args.time_limit.into()));
            for name in names {
                report.add(name, suite.run(name).expect("the name is the suite's"), text)?;
            }
        }
        Err(error) => report.add("open", Outcome::Failed(error.to_string()), text)?,
    }
    let Report { passed, failed, skipped, .. } = report;
    writeln!(text, "{passed} passed, {failed} failed, {skipped} skipped")?;
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The checks that the words name, in the suite's order.
fn select(words: &[String]) -> anyhow::Result<Vec<&'static str>> {
    let names = |word: &str, name: &str| {
        let group = name.split_once('/').map_or(name, |(group, _)| group);
        [name, group].iter().any(|known| known.eq_ignore_ascii_case(word.trim()))
    };
    let all = || Suite::names().chain(Suite::names_on_request());
    for word in words {
        ensure!(
            all().any(|name| names(word, name)),
            "there is no check {word:?}; `strex check --list` names them"
        );
    }
    if words.is_empty() {
        return Ok(Suite::names().collect());
    }
    Ok(all().filter(|name| words.iter().any(|word| names(word, name))).collect())
}

/// The suite for one of the runtime's devices. Its second card, if any, is also one that the
/// settings allow.
fn suite_for(runtime: &Runtime, index: usize) -> strex::Result<(CheckedDevice<'_>, Suite)> {
    // This gives the reason if there is no such device, or if its driver cannot open it.
    runtime.memory_limit(index)?;
    let (entry, platform) = (&runtime.devices()[index], runtime.devices()[index].platform_name());
    let mut ordinals = runtime.devices().iter().map(|other| other.ordinal());
    let mut suite = Suite::new(strex::registry().platform(platform)?, entry.ordinal())
        .with_peer(ordinals.find(|&other| other != entry.ordinal()))
        .with_sanitizer(runtime.settings().sanitize());
    if let Some(kind) = runtime.settings().memory_kind() {
        if kind == MemoryKind::Pages
            && let Some(reason) = suite.why_no_pages()
        {
            tell!("strex: warning: checking regions instead of pages: {reason}");
        }
        suite = suite.with_memory_kind(kind);
    }
    let (description, is_gpu) = (entry.info().description.to_string(), entry.info().is_gpu);
    Ok((CheckedDevice { name: entry.name(), platform, description, is_gpu }, suite))
}
