//! Measures the runtime against its targets, each beside its peer from the same run.
//!
//! `docs/performance.md` has the method and the current figures.

mod driver;
mod latency;
mod poller;
mod table;
mod timing;
mod traces;

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use standin_kit::{Standins, Vendor};
use strex::Device;
use strex_platform::Executor;

use crate::table::Table;
use crate::timing::Budget;

const KERNELS: &str = include_str!("kernels.cu");

/// Measure strex against its targets. A missed target is printed, and is not a failure.
#[derive(Parser)]
struct Args {
    /// What to run; by default, all but `driver`.
    #[arg(ignore_case = true)]
    parts: Vec<Part>,
    /// Milliseconds to sample each comparison for.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=60_000))]
    sample_ms: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Launches over a stand-in driver that does nothing, which STANDIN_LIBRARY names.
    Launch,
    /// Allocation, launches, copies, graphs and callbacks against the first GPU's driver.
    Driver,
    /// The child of `launch`.
    #[value(hide = true)]
    IdleLaunch,
}

/// The executor under a device.
fn executor(device: &Device) -> Result<Arc<dyn Executor>> {
    Ok(strex::registry().executor(device.platform_name(), device.ordinal())?)
}

/// A process loads its drivers once, so each stand-in gets a child.
fn launch_over_standins(sample_ms: u32) -> Result<()> {
    let Some(library) = std::env::var_os("STANDIN_LIBRARY") else {
        return Table::new("Stand-in driver that does nothing").print(|table| {
            table.skip("every row", "STANDIN_LIBRARY is not set; run `cargo xtask bench runtime`");
            Ok(())
        });
    };
    for vendor in [Vendor::Cuda, Vendor::Rocm] {
        let standins = Standins::at(&library).only(vendor).with_development_names();
        let status = Command::new(std::env::current_exe()?)
            .args(["idle-launch", "--sample-ms", &sample_ms.to_string()])
            .envs(standins.env().with_context(|| format!("using STANDIN_LIBRARY={library:?}"))?)
            .envs([("STANDIN_IDLE", "1"), ("STREX_PLATFORM", vendor.name())])
            .status()?;
        ensure!(status.success(), "launching over the {} stand-in: {status}", vendor.name());
    }
    Ok(())
}

fn main() -> Result<()> {
    let Args { mut parts, sample_ms } = Args::parse();
    if parts.is_empty() {
        parts = vec![Part::Launch];
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, so its times mean nothing.\n");
    }
    let budget = Budget(Duration::from_millis(sample_ms.into()));
    parts.into_iter().try_for_each(|part| match part {
        Part::Launch => launch_over_standins(sample_ms),
        Part::Driver => driver::run(budget),
        Part::IdleLaunch => driver::run_idle_launches(budget),
    })
}
