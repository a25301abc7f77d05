//! The cards that can be simulated, and the syntax that describes them.

use std::str::FromStr;

use strex_desc::{Architecture, ByteSize, Description};
use strex_platform::{DeviceInfo, Error, ErrorKind, Result};

/// The most cards that a list can describe.
const MOST_CARDS: usize = 1024;

/// A simulated card: a profile, with any of its figures changed.
///
/// It also parses from text such as `t4(memory=4GiB, no-pages)`. Other text is
/// [`ErrorKind::InvalidArgument`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    name: String,
    architecture: Architecture,
    multiprocessors: u32,
    bus_id: Option<String>,
    max_shared_bytes: u32,
    is_integrated: bool,
    free_memory: Option<u64>,
    pub(crate) memory: u64,
    pub(crate) page_size: Option<u64>,
    pub(crate) peer_access: bool,
    /// Bytes a second, to or from the host or a peer.
    pub(crate) link_bandwidth: u64,
    /// Bytes a second, within the card.
    pub(crate) memory_bandwidth: u64,
    /// Its place in the machine, which hiding other cards does not change.
    pub(crate) slot: usize,
}

impl Card {
    /// An NVIDIA H100 with 80 GiB.
    pub fn h100() -> Self {
        Self::profile("NVIDIA H100 80GB HBM3", "9.0", 80, 132, 227, [50, 3000])
    }

    /// An NVIDIA T4 with 16 GiB.
    pub fn t4() -> Self {
        Self::profile("Tesla T4", "7.5", 16, 40, 64, [12, 300])
    }

    /// An AMD MI300X with 192 GiB, and waves of 64.
    pub fn mi300x() -> Self {
        Self::profile("AMD Instinct MI300X", "gfx942:sramecc+:xnack-", 192, 304, 64, [50, 5000])
    }

    /// An AMD RX 7900 XTX with 24 GiB: an RDNA card, with waves of 32.
    pub fn rx7900xtx() -> Self {
        Self::profile("Radeon RX 7900 XTX", "gfx1100", 24, 48, 64, [25, 900])
    }

    fn profile(
        name: &str,
        architecture: &str,
        memory_gib: u64,
        multiprocessors: u32,
        shared_kib: u32,
        [link_gb, memory_gb]: [u64; 2],
    ) -> Self {
        Self {
            name: name.to_owned(),
            architecture: architecture.parse().expect("a profile has a valid architecture"),
            multiprocessors,
            bus_id: None,
            max_shared_bytes: shared_kib << 10,
            is_integrated: false,
            free_memory: None,
            memory: memory_gib << 30,
            page_size: Some(2 << 20),
            peer_access: true,
            link_bandwidth: link_gb * 1_000_000_000,
            memory_bandwidth: memory_gb * 1_000_000_000,
            slot: 0,
        }
    }

    /// Sets its name.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets its architecture, and with that its vendor and wave width.
    #[must_use]
    pub fn with_architecture(self, architecture: Architecture) -> Self {
        Self { architecture, ..self }
    }

    /// Sets its total memory, in bytes.
    #[must_use]
    pub fn with_memory(self, memory: u64) -> Self {
        Self { memory, ..self }
    }

    /// Sets the bytes that other processes leave free. By default that is all of them.
    ///
    /// More than the total is reported as it is, as some drivers do, but cannot be allocated.
    #[must_use]
    pub fn with_free_memory(self, bytes: u64) -> Self {
        Self { free_memory: Some(bytes), ..self }
    }

    /// Sets its number of multiprocessors.
    #[must_use]
    pub fn with_multiprocessors(self, multiprocessors: u32) -> Self {
        Self { multiprocessors, ..self }
    }

    /// Sets its PCI bus id. By default that follows from its place in the machine.
    #[must_use]
    pub fn with_pci_bus_id(self, id: impl Into<String>) -> Self {
        Self { bus_id: Some(id.into()), ..self }
    }

    /// Sets the page size of its virtual memory, which is 2 MiB by default.
    ///
    /// # Panics
    ///
    /// Unless the size is a power of two, from 256 bytes to 1 GiB.
    #[must_use]
    pub fn with_page_size(self, bytes: u64) -> Self {
        assert!(is_page_size(bytes), "{bytes} is not {PAGE_SIZES}");
        Self { page_size: Some(bytes), ..self }
    }

    /// Makes it a GPU that is built into the processor.
    #[must_use]
    pub fn integrated(self) -> Self {
        Self { is_integrated: true, ..self }
    }

    /// Takes its virtual memory away.
    #[must_use]
    pub fn without_pages(self) -> Self {
        Self { page_size: None, ..self }
    }

    /// Takes its links to other cards away. By default it has one to each card of its vendor.
    #[must_use]
    pub fn without_peer_access(self) -> Self {
        Self { peer_access: false, ..self }
    }

    /// Sets the bytes a second that it copies to or from the host, in each direction.
    #[must_use]
    pub fn with_bandwidth(self, bytes_per_second: u64) -> Self {
        Self { link_bandwidth: bytes_per_second.max(1), ..self }
    }

    /// Whether its architecture is AMD's. Any other card behaves as NVIDIA's do.
    pub fn is_amd(&self) -> bool {
        self.architecture.gfx().is_some()
    }

    pub(crate) fn free_memory(&self) -> u64 {
        self.free_memory.unwrap_or(self.memory)
    }

    /// Distinct for each slot within its first eight digits, so that a prefix selects one card.
    pub(crate) fn uuid(&self) -> String {
        let head = (self.slot as u32 + 1).wrapping_mul(0x9e37_79b1);
        if self.is_amd() {
            format!("GPU-{head:08x}{:08x}", self.slot)
        } else {
            format!("GPU-{head:08x}-5173-4000-8000-{:012x}", self.slot)
        }
    }

    pub(crate) fn describe(&self, ordinal: usize) -> DeviceInfo {
        let bus = self.slot + 0x10;
        let bus_id = self.bus_id.clone();
        let bus_id = bus_id.unwrap_or_else(|| format!("{:04x}:{:02x}:00.0", bus >> 8, bus & 0xff));
        let description = Description::new(ordinal, &self.name)
            .with_pci_bus_id(bus_id)
            .with_architecture(self.architecture.clone());
        let mut info = DeviceInfo::new(description, self.memory);
        info.is_integrated = self.is_integrated;
        info.multiprocessors = self.multiprocessors;
        info.wave_width = self.architecture.wave_width().unwrap_or(info.wave_width);
        info.max_shared_bytes = self.max_shared_bytes;
        info.uuid = Some(self.uuid());
        info
    }

    /// Applies one `key=value` or flag.
    fn with_setting(self, setting: &str) -> Result<Self> {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let key = key.trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let value = clean(value);
        let size = || value.parse().map(|ByteSize(bytes)| bytes).map_err(invalid);
        Ok(match key.as_str() {
            "name" => self.with_name(value),
            "arch" | "architecture" => self.with_architecture(value.parse().map_err(invalid)?),
            "memory" | "total" => self.with_memory(size()?),
            "free" => self.with_free_memory(size()?),
            "bandwidth" => self.with_bandwidth(size()?),
            "bus" | "bus-id" => self.with_pci_bus_id(value),
            "multiprocessors" | "sms" => self.with_multiprocessors(
                value.parse().map_err(|_| invalid(format!("{value:?} is not a whole number")))?,
            ),
            "page" if is_page_size(size()?) => self.with_page_size(size()?),
            "page" => return Err(invalid(format!("{value:?} is not {PAGE_SIZES}"))),
            "integrated" | "no-pages" | "no-peer" if !value.is_empty() => {
                return Err(invalid(format!("{key} takes no value")));
            }
            "integrated" => self.integrated(),
            "no-pages" => self.without_pages(),
            "no-peer" => self.without_peer_access(),
            _ => {
                return Err(invalid(
                    "the settings are name=, arch=, memory=, free=, multiprocessors=, bus=, page=, \
                     bandwidth=, integrated, no-pages and no-peer",
                ));
            }
        })
    }
}

impl FromStr for Card {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = clean(text);
        let (profile, settings) = match text.split_once('(') {
            None => (text, Some("")),
            Some((profile, rest)) => (profile.trim(), rest.strip_suffix(')')),
        };
        let settings =
            settings.ok_or_else(|| invalid(format!("{text:?} does not end with `)`")))?;
        let card = match profile.to_ascii_lowercase().replace([' ', '-', '_'], "").as_str() {
            "h100" => Self::h100(),
            "t4" => Self::t4(),
            "mi300x" => Self::mi300x(),
            "rx7900xtx" => Self::rx7900xtx(),
            "custom" => Self::profile("Simulated GPU", "8.0", 8, 32, 48, [25, 500]),
            _ => {
                return Err(invalid(format!(
                    "{profile:?} is not a card: use h100, t4, mi300x, rx7900xtx or custom, with any \
                     settings in parentheses, as in `t4(memory=4GiB, no-pages)`"
                )));
            }
        };
        split(settings)?.into_iter().try_fold(card, |card, setting| {
            card.with_setting(setting).map_err(|error| error.context(format!("in {setting:?}")))
        })
    }
}

/// Reads a list such as `h100*2, t4(free=1GiB)`, or `none`.
pub(crate) fn parse_list(text: &str) -> Result<Vec<Card>> {
    let mut cards = Vec::new();
    if text.eq_ignore_ascii_case("none") {
        return Ok(cards);
    }
    let number = |text: &str| text.trim().parse::<usize>().ok();
    let entries = split(text)?;
    if entries.is_empty() {
        return Err(invalid("the list has no card; write `none` for a machine without any"));
    }
    for entry in entries {
        let after = entry.rsplit_once('*').and_then(|(card, n)| Some((card, number(n)?)));
        let before = entry.split_once('*').and_then(|(n, card)| Some((card, number(n)?)));
        let (card, count) = after.or(before).unwrap_or((entry, 1));
        if count > MOST_CARDS - cards.len() {
            return Err(invalid(format!("a machine has at most {MOST_CARDS} cards")));
        }
        cards.extend(std::iter::repeat_n(card.parse()?, count));
    }
    Ok(cards)
}

/// Drops the spaces, quotes and byte-order mark that shells and env files leave around a value.
pub(crate) fn clean(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}'))
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

const PAGE_SIZES: &str = "a power of two from 256 bytes to 1 GiB";

fn is_page_size(bytes: u64) -> bool {
    bytes.is_power_of_two() && (256..=1 << 30).contains(&bytes)
}

/// Splits at the commas, semicolons and line ends outside parentheses, and drops blank entries.
fn split(text: &str) -> Result<Vec<&str>> {
    let (mut depth, mut lowest) = (0i64, 0);
    let entries = text.split(|c| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        lowest = lowest.min(depth);
        depth == 0 && matches!(c, ',' | ';' | '\n' | '\r')
    });
    let entries = entries.map(str::trim).filter(|entry| !entry.is_empty()).collect();
    if (depth, lowest) == (0, 0) {
        Ok(entries)
    } else {
        Err(invalid("the parentheses do not match"))
    }
}
