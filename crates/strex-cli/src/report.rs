//! `strex report`: writes one HTML page on where a job's memory or time went.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use strex_trace::{Contents, Replay, Report};

use crate::replay::job::{Job, progress};

const EXAMPLES: &str = "\
Examples:
  strex report job.trace -o job.html                 where a recorded job's memory went
  strex report snapshot.pickle -o job.html           the same for a PyTorch job
  strex report job.trace --limit 12GiB -o job.html   where it fails in 12 GiB, and the holes
  strex report profile.json                          where the time went, from STREX_PROFILE

A trace that strex recorded supplies its device's options as the defaults.
Exit status: 0 once the page is written, even if the job does not fit, or 2 for bad input.";

/// Write one self-contained page on where a job's memory went and what would have fitted, or on where its time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    job: Job,
}

pub(crate) fn run(Args { output, job }: Args) -> anyhow::Result<ExitCode> {
    if let (Ok(input), Ok(page)) = (fs::canonicalize(&job.file), fs::canonicalize(&output)) {
        anyhow::ensure!(input != page, "the page would overwrite the trace, {}", output.display());
    }
    let title = job.file.file_name().unwrap_or_default().to_string_lossy();
    let (answer, page) = match job.read_with(|reader, input| reader.read_any(input))? {
        Contents::Trace(trace) => {
            let bar = progress("Finding the smallest limits", 100);
            let replay = job.apply(Replay::as_recorded(&trace));
            let report =
                Report::new(&replay, &title, |share| bar.set_position((share * 100.0) as u64));
            (report.answer().to_owned(), report.html().to_owned())
        }
        Contents::Timeline(timeline) => {
            let message = "the allocator's flags are for a trace, and this is a timeline";
            anyhow::ensure!(!job.has_allocator_flags(), message);
            (timeline.answer(), timeline.html(&title))
        }
        _ => anyhow::bail!("there is no report for this kind of file"),
    };
    fs::write(&output, page).with_context(|| format!("cannot write {}", output.display()))?;
    writeln!(io::stdout(), "{answer}\nWrote {}.", output.display())?;
    Ok(ExitCode::SUCCESS)
}
