//! `strex devices`: what strex finds on this machine, and why it leaves out the rest.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use strex::{DeviceEntry, ErrorKind, Runtime};
use strex_desc::ByteSize;

/// List the devices, what was left out and why, and each setting with its origin.
///
/// The exit status is 1 if no device can be used.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one object with devices, ignored, unavailable and settings.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    devices: Vec<DeviceRow<'a>>,
    ignored: Vec<Ignored<'a>>,
    unavailable: Vec<Unavailable<'a>>,
    settings: Vec<Setting<'a>>,
}

#[derive(Serialize)]
struct DeviceRow<'a> {
    name: &'a str,
    platform: &'a str,
    description: String,
    /// Whether it is a GPU that is built into the processor.
    integrated: bool,
    /// None if the device does not open, and then `error` says why.
    memory_limit_bytes: Option<u64>,
    total_memory_bytes: u64,
    multiprocessors: u32,
    bus_adjacency: String,
    allow_growth: bool,
    garbage_collection: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct Ignored<'a> {
    platform: &'a str,
    description: String,
    reason: &'a str,
}

#[derive(Serialize)]
struct Unavailable<'a> {
    platform: &'a str,
    reason: String,
    broken: bool,
}

#[derive(Serialize)]
struct Setting<'a> {
    name: &'a str,
    value: &'a str,
    origin: String,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = strex::runtime()?;
    let listing = Listing::new(runtime);
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&listing)?)?;
    } else {
        listing.print(&mut out)?;
    }
    if listing.devices.iter().any(|device| device.error.is_none()) {
        return Ok(ExitCode::SUCCESS);
    }
    if let Err(error) = runtime.memory_limit(0) {
        tell!("strex: {error}");
    }
    Ok(ExitCode::FAILURE)
}

impl<'a> DeviceRow<'a> {
    /// Asks for the limit alone: opening the device would start any recording that is set.
    fn new(runtime: &Runtime, index: usize, entry: &'a DeviceEntry) -> Self {
        let (info, limit) = (entry.info(), runtime.memory_limit(index));
        let new_target = info.description.architecture().gfx().filter(|target| !target.is_known());
        let new_target = new_target.map(|target| {
            format!("{} is not in strex's tables, and is allowed", target.processor())
        });
        let notes =
            Vec::from_iter(before_a_discrete_gpu(runtime, index).into_iter().chain(new_target));
        Self {
            name: entry.name(),
            platform: entry.platform_name(),
            description: info.description.to_string(),
            integrated: info.is_integrated,
            memory_limit_bytes: limit.as_ref().ok().copied(),
            total_memory_bytes: info.total_memory,
            multiprocessors: info.multiprocessors,
            bus_adjacency: entry.bus_adjacency().to_string(),
            allow_growth: runtime.settings().allow_growth(),
            garbage_collection: runtime.settings().garbage_collection(),
            note: Some(notes.join("; ")).filter(|note| !note.is_empty()),
            error: limit.err().map(|error| error.to_string()),
        }
    }
}

/// What to say of an integrated GPU that programs would take in place of a stronger card.
fn before_a_discrete_gpu(runtime: &Runtime, index: usize) -> Option<String> {
    let (entry, later) = runtime.devices()[index..].split_first()?;
    let is_discrete = |other: &&DeviceEntry| other.info().is_gpu && !other.info().is_integrated;
    let discrete = later.iter().find(is_discrete).filter(|_| entry.info().is_integrated)?;
    Some(format!(
        "this integrated GPU comes before the discrete {}; to use that one alone, set \
         STREX_VISIBLE_DEVICES={}",
        discrete.name(),
        discrete.ordinal()
    ))
}

impl<'a> Listing<'a> {
    fn new(runtime: &'a Runtime) -> Self {
        let devices = runtime.devices().iter().enumerate();
        let ignored = runtime.ignored().iter().map(|card| Ignored {
            platform: card.platform_name(),
            description: card.description().to_string(),
            reason: card.reason(),
        });
        let unavailable = runtime.unavailable().iter().map(|platform| Unavailable {
            platform: platform.name(),
            reason: platform.error().to_string(),
            broken: platform.error().kind() != ErrorKind::Absent,
        });
        let settings = runtime.settings().iter().map(|setting| Setting {
            name: setting.name(),
            value: setting.value(),
            origin: setting.origin().to_string(),
        });
        Self {
            devices: devices.map(|(index, entry)| DeviceRow::new(runtime, index, entry)).collect(),
            ignored: ignored.collect(),
            unavailable: unavailable.collect(),
            settings: settings.collect(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "Devices{}", if self.devices.is_empty() { "\n  none" } else { "" })?;
        for device in &self.devices {
            let DeviceRow { name, platform, description, .. } = device;
            let mark = if device.integrated { "  (integrated)" } else { "" };
            writeln!(out, "  {name}  {platform}  {description}{mark}")?;
            if let Some(limit) = device.memory_limit_bytes {
                writeln!(
                    out,
                    "    memory limit: {} of {}, multiprocessors: {}, bus adjacency: {}",
                    ByteSize(limit),
                    ByteSize(device.total_memory_bytes),
                    device.multiprocessors,
                    device.bus_adjacency,
                )?;
            }
            for remark in device.note.iter().chain(&device.error) {
                writeln!(out, "    {remark}")?;
            }
        }
        if !self.ignored.is_empty() {
            writeln!(out, "\nLeft out")?;
        }
        for card in &self.ignored {
            writeln!(out, "  {}  {}\n    {}", card.platform, card.description, card.reason)?;
        }
        if !self.unavailable.is_empty() {
            writeln!(out, "\nUnavailable platforms")?;
        }
        for platform in &self.unavailable {
            let state = if platform.broken { "broken" } else { "absent" };
            writeln!(out, "  {} is {state}: {}", platform.platform, platform.reason)?;
        }
        writeln!(out, "\nSettings")?;
        let width = self.settings.iter().map(|setting| setting.value.len()).max().unwrap_or(0);
        for Setting { name, value, origin } in &self.settings {
            writeln!(out, "  {name:20} {value:width$}  {origin}")?;
        }
        Ok(())
    }
}
