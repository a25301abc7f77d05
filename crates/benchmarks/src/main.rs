//! Measures strex against its targets, each beside its peer from the same run.
//!
//! `docs/performance.md` and `docs/allocator.md` have the methods and the current figures.

mod allocator;
mod blas;
mod driver;
mod graphs;
mod host;
mod kernels;
mod latency;
mod poller;
mod recording;
mod sanitizer;
mod scaling;
mod simulator;
mod table;
mod timing;
mod workload;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use strex::{Device, Grid};
use strex_platform::Executor;

use crate::table::Table;
use crate::timing::Budget;

const KERNELS: &str = include_str!("kernels.cu");

/// One thread in one block.
const SINGLE: Grid = Grid::new([1; 3], [1; 3]);

/// Measure strex against its targets. A missed target is printed, and is not a failure.
#[derive(Parser)]
struct Args {
    /// What to run; by default, all but `driver`.
    #[arg(ignore_case = true)]
    parts: Vec<Part>,
    /// Milliseconds to sample each comparison for.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=60_000))]
    sample_ms: u32,
    /// Only compare allocators, on these traces or else on seven of real models.
    #[arg(long, value_name = "TRACE", num_args = 0.., conflicts_with = "parts")]
    allocator: Option<Vec<PathBuf>>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// A large saxpy on the host backend, against a plain Rust loop.
    Saxpy,
    /// Kernels shaped for a GPU on the host backend, against the PoCL that STREX_POCL names.
    Kernels,
    /// Matrix products on the host backend, against `matrixmultiply` and OpenBLAS.
    Blas,
    /// Allocating and dropping with a trace being recorded, against the same with none.
    Allocate,
    /// Completion to callback on the host backend, against a poller.
    Callbacks,
    /// Wake-ups and CPU time while idle and while waiting, on the host backend.
    Waiting,
    /// The driver calls of a warm step, and double buffering, on the simulator.
    Simulator,
    /// The memory that graphs hold, on the simulator.
    Graphs,
    /// The cost of an item in a job of ten times the size, on the simulator.
    Scaling,
    /// The time and memory that the sanitizer takes, on the host backend.
    Sanitizer,
    /// Launches over stand-in drivers that do nothing, from the folder that STANDIN_FOLDER names.
    Launch,
    /// Allocation, launches, copies, graphs and callbacks against the first GPU's driver.
    Driver,
    /// The child of `launch`.
    #[value(hide = true)]
    IdleLaunch,
    /// The child of `kernels`.
    #[value(hide = true)]
    UncachedKernels,
}

/// The executor under a device.
fn executor(device: &Device) -> Result<Arc<dyn Executor>> {
    Ok(strex::registry().executor(device.platform_name(), device.ordinal())?)
}

/// A process loads its drivers once, so each stand-in gets a child.
fn launch_over_standins(sample_ms: u32) -> Result<()> {
    let Some(folder) = std::env::var_os("STANDIN_FOLDER") else {
        return Table::new("Stand-in driver that does nothing").print(|table| {
            table.skip("every row", "STANDIN_FOLDER is not set; run `cargo xtask bench runtime`");
            Ok(())
        });
    };
    let cache = tempfile::tempdir()?;
    for platform in ["cuda", "rocm"] {
        let status = Command::new(std::env::current_exe()?)
            .args(["idle-launch", "--sample-ms", &sample_ms.to_string()])
            .envs([("LD_LIBRARY_PATH", &folder), ("STREX_DRIVER_PATH", &folder)])
            .env("STREX_CACHE_DIR", cache.path())
            .envs([("STANDIN_IDLE", "1"), ("STREX_PLATFORM", platform)])
            .status()?;
        ensure!(status.success(), "launching over the {platform} stand-in in {folder:?}: {status}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let Args { mut parts, sample_ms, allocator } = Args::parse();
    if parts.is_empty() {
        parts = vec![
            Part::Saxpy,
            Part::Kernels,
            Part::Blas,
            Part::Allocate,
            Part::Callbacks,
            Part::Waiting,
            Part::Simulator,
            Part::Graphs,
            Part::Scaling,
            Part::Sanitizer,
            Part::Launch,
        ];
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, so its times mean nothing.\n");
    }
    if let Some(paths) = allocator {
        return allocator::run(&workload::open(&paths)?);
    }
    let budget = Budget(Duration::from_millis(sample_ms.into()));
    parts.into_iter().try_for_each(|part| match part {
        Part::Saxpy => host::saxpy(budget),
        Part::Kernels => kernels::run(sample_ms),
        Part::Blas => blas::run(budget),
        Part::Allocate => recording::run(budget),
        Part::Callbacks => host::callbacks(budget),
        Part::Waiting => host::waiting(),
        Part::Simulator => simulator::run(),
        Part::Graphs => graphs::run(),
        Part::Scaling => scaling::run(budget),
        Part::Sanitizer => sanitizer::run(budget),
        Part::Launch => launch_over_standins(sample_ms),
        Part::Driver => driver::run(budget),
        Part::IdleLaunch => driver::run_idle_launches(budget),
        Part::UncachedKernels => kernels::measure(budget),
    })
}
