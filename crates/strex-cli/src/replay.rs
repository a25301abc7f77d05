//! `strex replay`: runs a trace through the allocator, and prints its figures or its placements.

pub(crate) mod job;

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use strex_desc::ByteSize;
use strex_trace::{Failure, Replay, Trace};

use self::job::{Job, progress};

const EXAMPLES: &str = "\
Examples:
  strex replay job.trace                        peaks, driver calls and time per event
  strex replay snapshot.pickle --min-fit        the smallest limit that fits a PyTorch job
  strex replay rmm_log.dev0.csv --min-fit       the same for a RAPIDS job
  strex replay job.trace --limit 12GiB          whether it fits in 12 GiB, and why not
  strex replay job.trace --as-recorded          with the options of the recorded device
  strex replay job.trace.gz --policy tensorflow --placements

Record a job with STREX_RECORD=job.trace, torch.cuda.memory._dump_snapshot(), torch.profiler with
profile_memory=True, or rmm.enable_logging(). A TensorFlow log is read if the job ran out of memory.
Exit status: 0, or 1 if memory runs out, or 2 for bad input.";

/// Run a job's recorded allocations through the allocator, with no GPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    job: Job,
    /// Take the defaults for the flags above from the trace's header
    #[arg(long)]
    as_recorded: bool,
    /// Also find the smallest limit that fits, to 0.1% (for regions, as one preallocated region)
    #[arg(long)]
    min_fit: bool,
    /// Print `ID REGION OFFSET SIZE` or `ID OOM` for every request, and nothing else
    #[arg(long, conflicts_with_all = ["min_fit", "json"])]
    placements: bool,
    /// Print one JSON object, with sizes in bytes
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Figures {
    events: usize,
    peak_live_bytes: u64,
    /// Only if a recorded request ran out of memory above the peak.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_demand_bytes: Option<u64>,
    peak_reserved_bytes: u64,
    driver_calls: u64,
    ns_per_event: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_fit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_peak_reserved_bytes: Option<u64>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trace = args.job.read()?;
    trace.notes().for_each(|note| tell!("note: {note}"));
    let defaults = if args.as_recorded { Replay::as_recorded } else { Replay::new };
    let replay = args.job.apply(defaults(&trace));

    let mut out = BufWriter::new(io::stdout().lock());
    let failure = if args.placements {
        let mut written = Ok(());
        let outcome = replay.placements(|placement| {
            written = writeln!(out, "{placement}");
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        written?;
        outcome.err()
    } else {
        match measure(&trace, &replay, args.min_fit) {
            Ok(figures) if args.json => {
                writeln!(out, "{}", serde_json::to_string(&figures)?).map(|()| None)?
            }
            Ok(figures) => print_table(&mut out, &replay, &figures).map(|()| None)?,
            Err(failure) => Some(failure),
        }
    };
    out.flush()?;

    let Some(failure) = failure else { return Ok(ExitCode::SUCCESS) };
    tell!("strex: {}: {failure}", args.job.file.display());
    if !args.placements {
        let bar = progress("Finding the smallest limit", 1);
        let min_fit = replay.min_fit();
        drop(bar);
        match min_fit {
            Some(bytes) => {
                let regions = failure.report().memory() == strex_trace::MemoryKind::Regions;
                let flags = if regions { " --memory regions --growth off" } else { "" };
                tell!(
                    "The trace completes with --limit {bytes}{flags} ({}).",
                    ByteSize(bytes).rounded_up()
                );
            }
            None => tell!("No limit is large enough for this trace."),
        }
    }
    Ok(ExitCode::FAILURE)
}

fn measure(trace: &Trace, replay: &Replay<'_>, min_fit: bool) -> Result<Figures, Failure> {
    // The bar counts passes through the trace, roughly.
    let bar = progress("Replaying", if min_fit { 14 } else { 7 });
    let stats = replay.run()?;
    bar.inc(1);
    let ns_per_event = (replay.nanoseconds_per_event()? * 100.0).round() / 100.0;
    bar.inc(6);
    bar.set_message("Finding the smallest limit");
    let peak_live_bytes = trace.peak_live_bytes();
    Ok(Figures {
        events: trace.event_count(),
        peak_live_bytes,
        peak_demand_bytes: Some(trace.peak_demand_bytes()).filter(|&peak| peak > peak_live_bytes),
        peak_reserved_bytes: stats.peak_reserved_bytes,
        driver_calls: stats.source_calls,
        ns_per_event,
        min_fit_bytes: min_fit.then(|| replay.min_fit()).flatten(),
        recorded_peak_reserved_bytes: trace.recorded_peak_reserved_bytes(),
    })
}

fn print_table(out: &mut impl Write, replay: &Replay<'_>, figures: &Figures) -> io::Result<()> {
    let size = |bytes| ByteSize(bytes).to_string();
    let (peak, peak_name) = match figures.peak_demand_bytes {
        Some(demand) => (demand, "peak demand"),
        None => (figures.peak_live_bytes, "peak live"),
    };
    let ratio = |bytes| format!("{:.3} × {peak_name}", bytes as f64 / peak.max(1) as f64);

    let mut rows = vec![
        ("Events", figures.events.to_string(), String::new()),
        ("Peak live", size(figures.peak_live_bytes), String::new()),
    ];
    rows.extend(figures.peak_demand_bytes.map(|bytes| {
        ("Peak demand", size(bytes), "with the request that ran out of memory".into())
    }));
    let reserved = figures.peak_reserved_bytes;
    rows.push(("Peak reserved", size(reserved), ratio(reserved)));
    rows.extend(figures.recorded_peak_reserved_bytes.map(|bytes| {
        ("PyTorch reserved", size(bytes), ratio(bytes) + "; may include earlier work")
    }));
    rows.extend(figures.min_fit_bytes.map(|bytes| {
        (
            "Smallest limit",
            ByteSize(bytes).rounded_up().to_string(),
            format!("{}; {bytes} bytes", ratio(bytes)),
        )
    }));
    rows.push(("Driver calls", figures.driver_calls.to_string(), String::new()));
    rows.push(("Time per event", format!("{:.1} ns", figures.ns_per_event), String::new()));

    writeln!(out, "Replayed with the {replay}.\n")?;
    let width = rows.iter().map(|(_, value, _)| value.len()).max().unwrap_or(0);
    for (name, value, remark) in rows {
        writeln!(out, "{}", format!("{name:16}  {value:>width$}   {remark}").trim_end())?;
    }
    Ok(())
}
