//! Allocating and dropping buffers through the public API, against TensorFlow's bare allocator.
//!
//! The real traces need more memory than most hosts have, so they run on the simulator's sparse
//! H100. A warm pass calls no driver, so the backend does not enter the figure.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use strex::sim::Sim;
use strex::{Device, Options};

use crate::table::{Figure, Table, Target};
use crate::timing::{Budget, Contestant};
use crate::traces::{self, Workload};

const TOOL: &str = "STREX_TF_REPLAY";

/// The tool's best time for a pair, over several warm passes.
fn with_tensorflow(tool: &OsStr, workload: &Workload) -> Result<Figure> {
    let trace = tempfile::NamedTempFile::new()?;
    std::fs::write(&trace, workload.text())?;
    let flags = format!("--mode time --growth 1 --limit {} --repeat 30", 1u64 << 40);
    let output = Command::new(tool).args(flags.split(' ')).arg(trace.path()).output();
    let output = output.with_context(|| format!("cannot run {TOOL}={tool:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "TensorFlow's tool failed ({}): {errors}", output.status);
    let json: serde_json::Value =
        serde_json::from_slice(&output.stdout).context("TensorFlow's tool printed no JSON")?;
    let event = json["ns_best"].as_f64().context("TensorFlow's tool gave no ns_best")?;
    Ok(Figure::Nanoseconds(2.0 * event))
}

/// Leaves out the time for which the thread was not running, as TensorFlow's tool does.
fn while_running(mut contestant: Contestant) -> Contestant {
    let cpu_time = || {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    };
    Box::new(move || {
        let start = cpu_time();
        Ok(contestant()?.min(cpu_time() - start))
    })
}

fn compare(
    table: &mut Table,
    budget: Budget,
    device: &Device,
    workloads: &[Workload],
) -> Result<()> {
    let tool = std::env::var_os(TOOL).filter(|tool| !tool.is_empty());
    if tool.is_none() {
        table
            .skip("TensorFlow", format_args!("{TOOL} is not set; ci/tensorflow-peer.sh builds it"));
    }
    for workload in workloads {
        let ours =
            budget.race(workload.pairs(), &mut [while_running(workload.on(&device.stream()))])?[0];
        let measure = format!("Allocate and drop, {}", workload.name);
        match &tool {
            Some(tool) => {
                let theirs = with_tensorflow(tool, workload)?;
                table.compare(&measure, ours, ("TensorFlow's BFC", theirs), Target::Ahead);
            }
            None => table.report(&measure, ours, Target::None),
        }
        device.trim()?;
    }
    Ok(())
}

pub(crate) fn run(budget: Budget) -> Result<()> {
    Table::new("Host backend: allocation").print(|table| {
        let (device, workload) = (crate::host::open(Options::new())?, [Workload::one_block()]);
        compare(table, budget, &device, &workload)?;
        let folder = tempfile::tempdir()?;
        let recorded = crate::host::open(Options::new().record(folder.path().join("trace")))?;
        let ([workload], on, off) = (&workload, recorded.stream(), device.stream());
        let times = budget.race(workload.pairs(), &mut [workload.on(&on), workload.on(&off)])?;
        table.compare(
            "The same, recording on",
            times[0],
            ("recording off", times[1]),
            Target::None,
        );
        Ok(())
    })?;
    Table::new("Simulator: allocation over real traces, in real time").print(|table| {
        let device = Device::open_with(Sim::builder().build().platform(), 0, Options::new())?;
        compare(table, budget, &device, &traces::load(usize::MAX)?)
    })
}
