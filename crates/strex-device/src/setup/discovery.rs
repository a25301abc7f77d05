//! Choosing a platform and its cards. Nothing here opens a device, so a card that is left out never
//! gets a context.

use std::fmt;

use strex_desc::Description;
use strex_platform::{DeviceInfo, Error, ErrorKind, Registry, Result};

use super::notice::Notice;
use super::settings::MIN_CAPABILITY;
use super::{Environment, Settings, UnifiedMemory, values};
use crate::invalid;

/// The platform that is used only on request.
const SIMULATOR: &str = "sim";
/// A card with this many multiprocessors is worth using beside any other.
const ENOUGH_MULTIPROCESSORS: u32 = 8;

/// A device that a [`Runtime`](super::Runtime) can open: a card, or a share of one.
#[derive(Clone, Debug)]
pub struct DeviceEntry {
    pub(super) name: String,
    pub(super) platform: String,
    pub(super) ordinal: usize,
    pub(super) info: DeviceInfo,
    pub(super) numa_node: Option<u32>,
    pub(super) share: Option<Share>,
    /// Present for an integrated GPU.
    pub(super) unified: Option<UnifiedMemory>,
}

/// A virtual device's limit, and the sum of those on its card.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub(super) own: u64,
    pub(super) all: u64,
}

impl DeviceEntry {
    /// `/device:GPU:N` under the prefix, or `/device:CPU:N` for the host.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The platform's name.
    pub fn platform_name(&self) -> &str {
        &self.platform
    }

    /// The card's number on its platform. Virtual devices on one card have the same.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The card's description and fixed properties.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Which host memory is nearest to the card.
    pub fn bus_adjacency(&self) -> BusAdjacency {
        self.numa_node.map_or(BusAdjacency::Any, BusAdjacency::Node)
    }
}

/// Which host memory is nearest to a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BusAdjacency {
    /// The system names no node, as on most machines with one socket.
    Any,
    /// This NUMA node's.
    Node(u32),
}

impl fmt::Display for BusAdjacency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Node(node) => write!(f, "NUMA node {node}"),
        }
    }
}

/// A card that was left out. It prints as a sentence with the reason.
#[derive(Clone, Debug)]
pub struct IgnoredCard {
    platform: String,
    description: Description,
    reason: String,
    cause: IgnoreCause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum IgnoreCause {
    /// The user's own list, count or choice of platform.
    Asked,
    /// It is too old or too small.
    Unfit,
    /// The driver failed on it.
    Broken,
}

impl IgnoredCard {
    /// The platform's name.
    pub fn platform_name(&self) -> &str {
        &self.platform
    }

    /// The card. It has no more than its number if the driver could not describe it.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Why it was left out, with the setting that would bring it back.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for IgnoredCard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}) is left out: {}", self.platform, self.description, self.reason)
    }
}

/// A platform that did not load or has no device. It prints as its name and the reason.
#[derive(Clone, Debug)]
pub struct UnavailablePlatform {
    name: String,
    error: Error,
}

impl UnavailablePlatform {
    /// The platform's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why. The kind is [`ErrorKind::Absent`] unless something is broken.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl fmt::Display for UnavailablePlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is unavailable: {}", self.name, self.error)
    }
}

/// What was found on the platforms tried so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Discovery {
    pub(super) devices: Vec<DeviceEntry>,
    pub(super) ignored: Vec<IgnoredCard>,
    pub(super) unavailable: Vec<UnavailablePlatform>,
    tried: Vec<String>,
}

/// A card's ordinal and properties.
type FoundCard = (usize, DeviceInfo);

impl Discovery {
    /// Takes the first platform that has a usable card, and loads none after it.
    pub(super) fn run(
        registry: &Registry,
        settings: &Settings,
        environment: &Environment,
    ) -> Result<Self> {
        let visible = visible_list(settings)?;
        let mut found = Self::default();
        for platform in candidates(registry, settings)? {
            let (count, cards) = found.describe(registry, platform);
            let (gpus, mut usable): (Vec<_>, _) = cards.into_iter().partition(|card| card.1.is_gpu);
            if !gpus.is_empty() {
                let gpus =
                    found.keep_visible(platform, gpus, count, visible.as_deref(), settings)?;
                usable.splice(..0, found.keep_fit(platform, gpus, settings));
            }
            if !usable.is_empty() {
                found.devices = devices(platform, usable, settings, environment)?;
                found.report_fallback(platform);
                break;
            }
        }
        Ok(found)
    }

    /// Adds the platforms that were not needed, to say why each is not in use.
    pub(super) fn with_other_platforms(mut self, registry: &Registry) -> Self {
        for platform in automatic(registry) {
            if !self.tried.iter().any(|tried| tried == platform) {
                let reason = format!("another platform was chosen; set STREX_PLATFORM={platform}");
                for (_, info) in self.describe(registry, platform).1 {
                    if info.is_gpu {
                        self.ignore(platform, info.description, IgnoreCause::Asked, reason.clone());
                    }
                }
            }
        }
        self
    }

    /// The error for a device that is not there, with all that may explain it.
    pub(super) fn no_such_device(&self, index: usize) -> Error {
        let mut reasons: Vec<_> = self.ignored.iter().map(ToString::to_string).collect();
        let (kind, message) = if let Some(first) = self.devices.first() {
            let (platform, count) = (&first.platform, self.devices.len());
            (ErrorKind::NotFound, format!("there is no device {index}: {platform} has {count}"))
        } else {
            reasons.extend(self.unavailable.iter().map(ToString::to_string));
            if self.tried.is_empty() {
                reasons.push("this program has no platform that is chosen automatically".into());
            }
            let broken = self.broken().next().map(|platform| platform.error.kind());
            (broken.unwrap_or(ErrorKind::Absent), "there is no usable device".to_owned())
        };
        reasons.insert(0, message);
        Error::new(kind, reasons.join("; "))
    }

    fn broken(&self) -> impl Iterator<Item = &UnavailablePlatform> {
        self.unavailable.iter().filter(|platform| platform.error.kind() != ErrorKind::Absent)
    }

    /// Tells the user why a platform before the chosen one was passed over, if it is broken or none
    /// of its cards is usable. An absent platform is ordinary, and is not reported.
    fn report_fallback(&self, chosen: &str) {
        for platform in self.broken() {
            Notice::Error(format!("{platform}; using {chosen} instead")).report();
        }
        for card in &self.ignored {
            if card.cause != IgnoreCause::Asked && card.platform != chosen {
                Notice::Error(format!("{card}; using {chosen} instead")).report();
            } else if card.cause == IgnoreCause::Broken {
                Notice::Error(card.to_string()).report();
            } else {
                tracing::info!("{card}");
            }
        }
    }

    fn ignore(
        &mut self,
        platform: &str,
        description: Description,
        cause: IgnoreCause,
        reason: String,
    ) {
        self.ignored.push(IgnoredCard { platform: platform.into(), description, reason, cause });
    }

    /// How many cards a platform has, and those that it can describe.
    fn describe(&mut self, registry: &Registry, name: &str) -> (usize, Vec<FoundCard>) {
        self.tried.push(name.to_owned());
        let loaded =
            registry.platform(name).and_then(|platform| match platform.device_count()? {
                0 => Err(Error::new(ErrorKind::Absent, "it has no device")),
                count => Ok((platform, count)),
            });
        let (platform, count) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                self.unavailable.push(UnavailablePlatform { name: name.to_owned(), error });
                return (0, Vec::new());
            }
        };
        let mut cards = Vec::new();
        for ordinal in 0..count {
            match platform.describe(ordinal) {
                Ok(info) => cards.push((ordinal, info)),
                Err(error) => {
                    let reason = format!("the driver cannot describe it: {error}");
                    self.ignore(
                        name,
                        Description::new(ordinal, "unknown"),
                        IgnoreCause::Broken,
                        reason,
                    );
                }
            }
        }
        (count, cards)
    }

    /// The listed GPUs, in the list's order.
    fn keep_visible(
        &mut self,
        platform: &str,
        mut gpus: Vec<FoundCard>,
        count: usize,
        list: Option<&[usize]>,
        settings: &Settings,
    ) -> Result<Vec<FoundCard>> {
        let Some(list) = list else { return Ok(gpus) };
        let source = settings.source("visible_devices");
        if let Some(entry) = list.iter().find(|&&entry| entry >= count) {
            let known = match count - 1 {
                0 => format!("the only {platform} device is 0"),
                last => format!("the {platform} devices are 0 to {last}"),
            };
            return Err(invalid(format!("{source} has the entry {entry}, but {known}")));
        }
        let position = |card: &FoundCard| list.iter().position(|&entry| entry == card.0);
        for (_, info) in gpus.extract_if(.., |card| position(card).is_none()) {
            self.ignore(
                platform,
                info.description,
                IgnoreCause::Asked,
                format!("it is not in {source}"),
            );
        }
        gpus.sort_by_key(position);
        Ok(gpus)
    }

    /// The GPUs that are new and large enough, up to the device count.
    fn keep_fit(
        &mut self,
        platform: &str,
        mut gpus: Vec<FoundCard>,
        settings: &Settings,
    ) -> Vec<FoundCard> {
        let options = &settings.options;
        let mut drop_if = |gpus: &mut Vec<FoundCard>,
                           flaw: &dyn Fn(&DeviceInfo) -> Option<String>| {
            gpus.retain(|(_, info)| {
                let ignore = |reason| {
                    self.ignore(platform, info.description.clone(), IgnoreCause::Unfit, reason)
                };
                flaw(info).map(ignore).is_none()
            });
        };

        let (least, source) =
            (options.min_capability.unwrap_or(MIN_CAPABILITY), settings.source("min_capability"));
        drop_if(&mut gpus, &|info| {
            let has = info.description.architecture().capability()?;
            (!has.is_at_least(least.major(), least.minor())).then(|| {
                format!("its compute capability is {has}, and the minimum is {least} ({source})")
            })
        });

        let best = gpus.iter().map(|(_, info)| info.multiprocessors).max().unwrap_or(0);
        let least = options.min_multiprocessors.unwrap_or(best.min(ENOUGH_MULTIPROCESSORS));
        let source = settings.source("min_multiprocessors");
        drop_if(&mut gpus, &|info| {
            let has = info.multiprocessors;
            (has < least).then(|| {
                format!("its multiprocessor count is {has}, and the minimum is {least} ({source})")
            })
        });

        let count = options.device_count.unwrap_or(usize::MAX).min(gpus.len());
        for (_, info) in gpus.split_off(count) {
            let reason = format!("{} is {count}", settings.source("device_count"));
            self.ignore(platform, info.description, IgnoreCause::Asked, reason);
        }
        gpus
    }
}

fn automatic(registry: &Registry) -> impl Iterator<Item = &str> {
    registry.names().filter(|name| !name.eq_ignore_ascii_case(SIMULATOR))
}

/// The platforms to try, in order.
fn candidates<'a>(registry: &'a Registry, settings: &Settings) -> Result<Vec<&'a str>> {
    let Some(wanted) = &settings.options.platform else { return Ok(automatic(registry).collect()) };
    let name = registry.names().find(|name| name.eq_ignore_ascii_case(wanted.trim()));
    name.map(|name| vec![name]).ok_or_else(|| {
        let (source, known) = (settings.source("platform"), Vec::from_iter(registry.names()));
        let message = format!("{source} is {wanted:?}; this program has: {}", known.join(", "));
        Error::new(ErrorKind::NotFound, message)
    })
}

/// The ordinals in the visible list, or `None` for all. Guessing here could put a job on someone
/// else's card, so a bad list is an error even when it comes from the environment.
fn visible_list(settings: &Settings) -> Result<Option<Vec<usize>>> {
    let text = settings.options.visible_devices.as_deref().unwrap_or("").trim();
    if text.is_empty() || text.eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    let source = settings.source("visible_devices");
    let mut list = Vec::new();
    for entry in values::list(text).filter(|&entry| entry != "-1") {
        let Ok(ordinal) = entry.parse() else {
            return Err(invalid(format!(
                "{source} has the entry {entry:?}, which is no device's number; write it as 0,2"
            )));
        };
        if list.contains(&ordinal) {
            return Err(invalid(format!("{source} has the entry {ordinal} twice")));
        }
        list.push(ordinal);
    }
    Ok(Some(list))
}

/// Splits the usable cards into devices, and names them.
fn devices(
    platform: &str,
    cards: Vec<FoundCard>,
    settings: &Settings,
    environment: &Environment,
) -> Result<Vec<DeviceEntry>> {
    let splits = settings.options.virtual_devices.as_deref().unwrap_or_default();
    let source = settings.source("virtual_devices");
    if splits.len() > cards.len() {
        let (given, usable) = (splits.len(), cards.len());
        return Err(invalid(format!("{source} splits {given} cards, but {platform} has {usable}")));
    }
    let prefix = settings.options.name_prefix.as_deref().unwrap_or("").trim_end_matches('/');
    let mut devices = Vec::new();
    for (position, (ordinal, info)) in cards.into_iter().enumerate() {
        let limits = splits.get(position).map_or(&[][..], Vec::as_slice);
        let all = limits.iter().fold(0, |sum: u64, limit| sum.saturating_add(limit.0));
        if all > info.total_memory {
            let [all, total] = [all, info.total_memory].map(|bytes| values::exact(&bytes.into()));
            return Err(invalid(format!(
                "{source} asks for {all} of {platform} device {ordinal}, which has {total}"
            )));
        }
        let shares = limits.iter().map(|limit| Some(Share { own: limit.0, all }));
        let numa_node = info.description.pci_bus_id().and_then(|id| environment.numa_node(id));
        let kind = if info.is_gpu { "GPU" } else { "CPU" };
        for share in shares.chain(limits.is_empty().then_some(None)) {
            let name = format!("{prefix}/device:{kind}:{}", devices.len());
            let (platform, info) = (platform.to_owned(), info.clone());
            let unified = environment.unified_memory().filter(|_| info.is_integrated);
            devices.push(DeviceEntry { name, platform, ordinal, info, numa_node, share, unified });
        }
    }
    Ok(devices)
}
