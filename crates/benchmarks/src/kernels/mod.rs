//! Kernels that are shaped for a GPU, on the host backend and on PoCL.
//!
//! Both run the same algorithm in the same grid, on every core, and are sampled in turn. PoCL may fuse
//! a product with a sum and has its own `exp`, so the results are compared within a tolerance.

mod cases;
mod pocl;

use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use strex::{Buffer, Kernel, Module, Options, Stream};

use self::cases::Case;
use self::pocl::{FAST_MATH, IN_ORDER, Pocl};
use crate::table::{Figure, Table, Target, geometric_mean};
use crate::timing::{Budget, Contestant, time};

const CUDA: &str = include_str!("shaped.cu");
const OPENCL: &str = include_str!("shaped.cl");

/// The launches in one sample: enough that waking the threads for the first costs little.
const REPEATS: usize = 4;

/// A case's kernel and buffers, on strex.
struct Launch<'a> {
    stream: &'a Stream,
    case: &'a Case,
    kernel: Kernel,
    inputs: Vec<Buffer<u32>>,
    output: Buffer<f32>,
}

impl<'a> Launch<'a> {
    fn new(stream: &'a Stream, module: &Module, case: &'a Case) -> Result<Self> {
        let inputs = case.inputs.iter().map(|input| stream.upload(input));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let (kernel, output) = (module.kernel(case.kernel)?, stream.alloc(case.output_len)?);
        Ok(Self { stream, case, kernel, inputs, output })
    }

    /// Queues the kernel that many times, and waits for the last.
    fn run(&mut self, times: usize) -> Result<()> {
        let Self { stream, case, kernel, inputs, output } = self;
        let (grid, n) = (case.grid, case.n);
        for _ in 0..times {
            // SAFETY: the arguments are the kernel's, and the case's buffers fit its grid.
            unsafe {
                match &inputs[..] {
                    [a, b] => stream.launch(kernel, grid, (a, b, &mut *output, n)),
                    _ => stream.launch(kernel, grid, (&inputs[0], &mut *output, n)),
                }
            }?;
        }
        Ok(stream.synchronize()?)
    }
}

fn agree(ours: &[f32], theirs: &[f32]) -> bool {
    let tolerance = 1e-5 * theirs.iter().fold(0f32, |most, x| most.max(x.abs()));
    tolerance > 0.0 && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= tolerance)
}

/// The source with a line that no cache has seen.
fn unseen(source: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{source}typedef int unseen_{};\n", now.as_nanos())
}

/// Runs [`measure`] in a child, whose compile caches are temporary folders.
pub(crate) fn run(sample_ms: u32) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let status = Command::new(std::env::current_exe()?)
        .args(["uncached-kernels", "--sample-ms", &sample_ms.to_string()])
        .env("STREX_CACHE_DIR", cache.path().join("strex"))
        .env("POCL_CACHE_DIR", cache.path().join("pocl"))
        .status()?;
    ensure!(status.success(), "measuring the kernels: {status}");
    Ok(())
}

pub(crate) fn measure(budget: Budget) -> Result<()> {
    let device = crate::host::open(Options::new())?;
    let (stream, cases) = (device.stream(), cases::all());
    let cores = device.info().multiprocessors;
    Table::new(format!("Host backend: kernels shaped for a GPU, on {cores} cores")).print(|table| {
        let pocl = Pocl::load().inspect_err(|error| table.skip("PoCL", error)).ok();
        let mut row = |title: &str, times: &[Figure], target| match &pocl {
            Some(pocl) => table.compare(title, times[0], (&pocl.name, times[1]), target),
            None => table.report(title, times[0], Target::None),
        };
        let module = device.compile(CUDA)?;
        let mut peers = Vec::new();
        if let Some(pocl) = &pocl {
            peers.extend(
                [pocl.build(OPENCL, IN_ORDER)?, pocl.build(OPENCL, FAST_MATH)?]
                    .map(|program| (pocl, program)),
            );
        }

        let mut columns = vec![Vec::new(); 1 + peers.len()];
        for case in &cases {
            let mut ours = Launch::new(&stream, &module, case)?;
            let theirs = peers.iter().map(|(pocl, program)| pocl.prepare(program, case));
            let theirs = theirs.collect::<Result<Vec<_>>>()?;
            let mut contestants: Vec<Contestant> = vec![Box::new(|| time(|| ours.run(REPEATS)))];
            for theirs in &theirs {
                contestants.push(Box::new(|| time(|| theirs.run(REPEATS))));
            }
            let times = budget.race(REPEATS, &mut contestants)?;
            drop(contestants);
            for theirs in theirs {
                let is_same = agree(&stream.download(&ours.output)?, &theirs.output()?);
                ensure!(is_same, "strex and PoCL disagree on `{}`", case.kernel);
            }
            row(&case.title, &times, Target::None);
            columns.iter_mut().zip(times).for_each(|(column, time)| column.push(time.value()));
        }
        let mean = |column: Vec<f64>| Figure::Nanoseconds(geometric_mean(column.into_iter()));
        let means = Vec::from_iter(columns.into_iter().map(mean));
        row("Geometric mean", &means, Target::Ratio(1.0));
        if pocl.is_some() {
            row("The same, with fast math for PoCL alone", &[means[0], means[2]], Target::None);
        }

        let ours = || time(|| Ok(device.compile(&unseen(CUDA)).map(drop)?));
        let mut contestants: Vec<Contestant> = vec![Box::new(ours)];
        if let Some(pocl) = &pocl {
            contestants.push(Box::new(|| compile_on(pocl, &cases)));
        }
        row("Cold compile of all five", &budget.race(1, &mut contestants)?, Target::None);
        Ok(())
    })
}

/// PoCL finishes compiling a kernel at its first launch, so that counts, less a second launch.
fn compile_on(pocl: &Pocl, cases: &[Case]) -> Result<Duration> {
    let start = std::time::Instant::now();
    let program = pocl.build(&unseen(OPENCL), IN_ORDER)?;
    cases.iter().try_fold(start.elapsed(), |spent, case| {
        let launch = pocl.prepare(&program, case)?;
        Ok(spent + time(|| launch.run(1))?.saturating_sub(time(|| launch.run(1))?))
    })
}
