//! Finds the GPUs, in a process of its own that creates no context.
//!
//! The runner itself never loads a driver: a driver starts threads and holds resources, which must
//! neither sit in the queue nor go through the `exec`.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use strex::{DeviceEntry, Environment, ErrorKind, Options, Runtime};
use strex_desc::Description;

/// strex's own list of devices, whose numbers mean nothing to a child that sees one card.
pub(super) const VISIBLE_DEVICES: &str = "STREX_VISIBLE_DEVICES";

/// Starts the probe's line of output, among whatever a driver prints.
const MARK: &str = "strex-probe ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    fn of(platform: &str, card: &Description) -> Self {
        let is_amd = platform == "rocm" || card.architecture().gfx().is_some();
        if is_amd { Self::Amd } else { Self::Nvidia }
    }
}

/// A card that a driver shows to this process.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Found {
    pub(super) vendor: Vendor,
    /// Its place in its vendor's list.
    pub(super) position: usize,
    /// The same in every process, however its lists name the card.
    pub(super) id: String,
    pub(super) memory: u64,
    /// False if discovery leaves it out.
    pub(super) usable: bool,
}

/// The GPUs of the platform that the command would choose.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) cards: Vec<Found>,
    /// Both vendors have visible cards.
    pub(super) mixed: bool,
    /// [`VISIBLE_DEVICES`] names the cards, so no count may reach others.
    pub(super) listed: bool,
}

pub(super) fn find() -> Result<Machine> {
    // This path stays good if the program's file is replaced, as a rebuild does.
    let mut probe = Command::new("/proc/self/exe");
    let output = probe.args(["run", "--probe"]).stdin(Stdio::null()).output();
    let output = output.context("cannot start the search for GPUs")?;
    let [answer, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let Some(line) = answer.lines().find_map(|line| line.strip_prefix(MARK)) else {
        bail!("the search for GPUs ended with {}: {}", output.status, log.trim());
    };
    serde_json::from_str::<Result<Machine, String>>(line)?.map_err(anyhow::Error::msg)
}

/// The other side of [`find`].
pub(super) fn print() -> Result<()> {
    let answer = serde_json::to_string(&machine().map_err(|error| error.to_string()))?;
    Ok(writeln!(io::stdout(), "\n{MARK}{answer}")?)
}

fn machine() -> Result<Machine> {
    let runtime = Runtime::new(strex::registry(), Options::new(), &Environment::process())?;
    let Some(first) = runtime.devices().first().filter(|device| device.info().is_gpu) else {
        let mut errors = runtime.unavailable().iter().map(|platform| platform.error());
        let bad_setting = errors.find(|error| error.kind() == ErrorKind::InvalidArgument);
        return bad_setting.map_or(Ok(Machine::default()), |error| Err(error.clone().into()));
    };
    let platform = first.platform_name();
    let unfiltered = Options::new().platform(platform).min_capability(0, 0).min_multiprocessors(0);
    let all = Runtime::new(strex::registry(), unfiltered, &Environment::empty())?;
    let vendor = |device: &DeviceEntry| Vendor::of(platform, &device.info().description);

    let describe = |device: &DeviceEntry| {
        let info = device.info();
        // Only the simulator lists two vendors' cards together.
        let earlier = all.devices().iter().take_while(|other| other.ordinal() < device.ordinal());
        let foreign = earlier.filter(|other| vendor(other) != vendor(device)).count();
        // Partitions of one card share its bus id, and some cards have no UUID.
        let (bus, uuid) = (info.description.pci_bus_id(), info.uuid.as_deref());
        Found {
            vendor: vendor(device),
            position: device.ordinal() - foreign,
            id: format!("{platform} {} {}", bus.unwrap_or("-"), uuid.unwrap_or("-")),
            memory: info.total_memory,
            usable: runtime.devices().iter().any(|usable| usable.ordinal() == device.ordinal()),
        }
    };
    let list = runtime.settings().get("visible_devices");
    let listed = list.is_some_and(|list| !list.value().eq_ignore_ascii_case("all"));
    let mut devices = Vec::from_iter(if listed { runtime.devices() } else { all.devices() });
    devices.dedup_by_key(|device| device.ordinal());
    let mixed = runtime.ignored().iter().any(|card| card.platform_name() != platform)
        || all.devices().iter().any(|device| vendor(device) != vendor(first));
    Ok(Machine { cards: devices.into_iter().map(describe).collect(), mixed, listed })
}
