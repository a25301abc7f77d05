//! strex against the driver under it, on the first device that it finds.
//!
//! Every peer has its own streams, memory and copy of the kernels, in the same context.

mod allocation;
mod callbacks;
mod launches;
mod libraries;
mod raw;
mod serving;
mod transfers;

use std::time::Duration;

use anyhow::{Context, Result};
use strex::{Device, Module};

use self::raw::{Raw, Vendor};
use crate::SINGLE;
use crate::table::{Table, Target};
use crate::timing::{Budget, time};

/// What the comparisons share.
struct Bench {
    budget: Budget,
    device: Device,
    image: Vec<u8>,
    module: Module,
    raw: Raw,
}

impl Bench {
    fn new(device: &Device, vendor: &'static Vendor, budget: Budget) -> Result<Self> {
        let executor = crate::executor(device)?;
        let compiler = executor.compiler().context("the device has no compiler")?;
        let image = compiler.compile(crate::KERNELS, &[])?;
        // SAFETY: the device's compiler made the image.
        let (module, raw) = unsafe { (device.load(&image)?, Raw::open(device, vendor, &image)?) };
        Ok(Self { budget, device: device.clone(), image, module, raw })
    }

    /// The steps that the `work` kernels take in a second, once the card's clock has risen.
    fn steps_per_second(&self) -> Result<f64> {
        let (stream, work) = (self.device.stream(), self.module.kernel("work")?);
        let (input, mut output) = (stream.zeros::<f32>(1)?, stream.zeros::<f32>(1)?);
        let steps = 1u32 << 21;
        let run = || {
            time(|| {
                // SAFETY: the kernel reads one number and writes one.
                unsafe { stream.launch(&work, SINGLE, (&input, &mut output, steps)) }?;
                Ok(stream.synchronize()?)
            })
        };
        let best = self.budget.race(1, &mut [Box::new(run)])?[0];
        Ok(f64::from(steps) * 1e9 / best.value())
    }
}

/// The steps that take `length`.
fn steps_for(length: Duration, steps_per_second: f64) -> u32 {
    (length.as_secs_f64() * steps_per_second) as u32
}

fn is_standin(device: &Device) -> bool {
    device.info().description.name().ends_with("(stand-in)")
}

/// Every comparison. One that fails does not stop the others.
pub(crate) fn run(budget: Budget) -> Result<()> {
    let device = strex::open(0)?;
    let (platform, card) = (device.platform_name(), device.info().description.name());
    let Some(vendor) = Vendor::of(&device) else {
        return Table::new("Against the driver").print(|table| {
            table.skip("every row", format_args!("the device is on {platform}, not CUDA or ROCm"));
            Ok(())
        });
    };
    let table = if is_standin(&device) {
        let title =
            format!("Stand-in driver: {card} on {platform}; the figures say nothing of a GPU");
        Table::new(title).unjudged()
    } else {
        Table::new(format_args!("Hardware: {card} on {platform}"))
    };
    table.print(|table| {
        let bench = Bench::new(&device, vendor, budget)?;
        let steps_per_second = bench.steps_per_second()?;
        let outcomes = [
            launches::compare(table, &bench, Target::Ratio(1.05)).context("timing launches"),
            launches::profile(table, &bench, Target::None).context("timing the profile"),
            transfers::copies(table, &bench).context("timing copies"),
            transfers::overlap(table, &bench, steps_per_second).context("timing overlap"),
            launches::graph(table, &bench).context("timing graph replay"),
            serving::compare(table, &bench, steps_per_second).context("timing caches and branches"),
            callbacks::compare(table, &bench, steps_per_second).context("timing callbacks"),
            libraries::products(table, &bench).context("timing matrix products"),
            libraries::collectives(table, &bench).context("timing collectives"),
            allocation::compare(table, &bench).context("timing allocation"),
        ];
        let errors: Vec<_> = outcomes
            .into_iter()
            .filter_map(|outcome| Some(format!("{:#}", outcome.err()?)))
            .collect();
        anyhow::ensure!(errors.is_empty(), "{}", errors.join("\n"));
        Ok(())
    })
}

/// The launches alone, in a process whose driver is a stand-in that does nothing.
pub(crate) fn run_idle_launches(budget: Budget) -> Result<()> {
    let device = strex::open(0)?;
    let is_idle = is_standin(&device) && std::env::var_os("STANDIN_IDLE").is_some();
    let vendor = Vendor::of(&device).filter(|_| is_idle);
    let vendor = vendor.context("the driver is not a stand-in with STANDIN_IDLE=1")?;
    let title = format!(
        "Stand-in driver that does nothing, on {}: the caller's overhead alone",
        device.platform_name()
    );
    Table::new(title).print(|table| {
        let bench = Bench::new(&device, vendor, budget)?;
        launches::compare(table, &bench, Target::Added(50.0))?;
        launches::profile(table, &bench, Target::Added(2000.0))
    })
}
