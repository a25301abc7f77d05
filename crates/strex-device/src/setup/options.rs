//! What a program asks for in code or in its own configuration file.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strex_desc::{ByteSize, Capability};
use strex_platform::Checks;

use super::{AllocatorPolicy, MemoryKind};

/// How devices are chosen and how they use memory. What is left unset has its default.
///
/// Pass options to `strex::init`, [`Runtime::new`](crate::Runtime::new) or
/// [`Device::open_with`](crate::Device::open_with), which report any that is out of range.
///
/// The environment overrides each option through `STREX_` and the option's name in upper case, such
/// as `STREX_MEMORY_FRACTION`. With serde, the keys are the methods' names, an unknown key is an
/// error, and a size is a number of bytes or text such as `"4GiB"`.
///
/// # Examples
///
/// Leave half of two cards to another job, in code or from a program's configuration file:
///
/// ```
/// use strex_device::Options;
///
/// let options = Options::new().visible_devices("1,0").memory_fraction(0.5);
/// let file = r#"{ "visible_devices": "1,0", "memory_fraction": 0.5 }"#;
/// assert_eq!(serde_json::from_str::<Options>(file)?, options);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Options {
    pub(super) platform: Option<String>,
    pub(super) visible_devices: Option<String>,
    pub(super) device_count: Option<usize>,
    pub(super) virtual_devices: Option<Vec<Vec<ByteSize>>>,
    pub(super) name_prefix: Option<String>,
    pub(super) min_capability: Option<Capability>,
    pub(super) min_multiprocessors: Option<u32>,
    pub(super) memory_fraction: Option<f64>,
    pub(super) memory_reserve: Option<ByteSize>,
    pub(super) memory_cap: Option<ByteSize>,
    pub(super) pinned_limit: Option<ByteSize>,
    pub(super) allow_growth: Option<bool>,
    pub(super) garbage_collection: Option<bool>,
    pub(super) allocator_policy: Option<AllocatorPolicy>,
    pub(super) memory_kind: Option<MemoryKind>,
    pub(super) free_wait_ms: Option<u64>,
    pub(super) record: Option<PathBuf>,
    pub(super) profile: Option<PathBuf>,
    pub(super) sanitize: Option<Sanitize>,
}

/// [`Checks`] in a file: `true`, `false`, or text as in `STREX_SANITIZE`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sanitize(pub(super) Checks);

impl Serialize for Sanitize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Sanitize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "true, false or a list of checks such as \"no-races\"")]
        enum Given {
            Switch(bool),
            Text(String),
        }
        match Given::deserialize(deserializer)? {
            Given::Switch(is_on) => Ok(Self(is_on.into())),
            Given::Text(text) => text.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// As TensorFlow does it: take the whole limit at the first allocation, and place by its rules.
    pub fn tensorflow() -> Self {
        Self::new().allow_growth(false).allocator_policy(AllocatorPolicy::TensorFlow)
    }

    /// Insists on one platform, such as `cuda`, `rocm`, `host` or `sim`. By default the first that
    /// has a usable device is taken, and never the simulator.
    pub fn platform(self, name: impl Into<String>) -> Self {
        Self { platform: Some(name.into()), ..self }
    }

    /// The GPUs to use and their order, by the driver's numbers: `"2,0"`. An empty list is all of
    /// them, which is the default, and `"-1"` is none.
    pub fn visible_devices(self, list: impl Into<String>) -> Self {
        Self { visible_devices: Some(list.into()), ..self }
    }

    /// Uses at most this many GPUs.
    pub fn device_count(self, count: usize) -> Self {
        Self { device_count: Some(count), ..self }
    }

    /// Splits cards into devices that each have their own allocator. There is one list of limits, in
    /// bytes, for each usable card in order. A card whose list is empty or missing stays whole.
    pub fn virtual_devices(
        self,
        cards: impl IntoIterator<Item = impl IntoIterator<Item = u64>>,
    ) -> Self {
        let cards = cards.into_iter().map(|limits| limits.into_iter().map(ByteSize).collect());
        Self { virtual_devices: Some(cards.collect()), ..self }
    }

    /// Puts a prefix, such as `/job:worker/task:0`, before each `/device:GPU:N`.
    pub fn name_prefix(self, prefix: impl Into<String>) -> Self {
        Self { name_prefix: Some(prefix.into()), ..self }
    }

    /// Leaves out NVIDIA cards below this compute capability. The default is 3.5.
    pub fn min_capability(self, major: u32, minor: u32) -> Self {
        Self { min_capability: Some(Capability::new(major, minor)), ..self }
    }

    /// Leaves out GPUs with fewer multiprocessors. The default is the lesser of 8 and the count of
    /// the best card.
    pub fn min_multiprocessors(self, count: u32) -> Self {
        Self { min_multiprocessors: Some(count), ..self }
    }

    /// Limits each device to this share, in (0, 1], of its card's **total** memory. By default the
    /// limit is the available memory less a reserve.
    pub fn memory_fraction(self, fraction: f64) -> Self {
        Self { memory_fraction: Some(fraction), ..self }
    }

    /// Leaves this much of the available memory to others. The default is 200 MiB when under 2 GiB
    /// is available, else the greater of 300 MiB and 5%.
    pub fn memory_reserve(self, bytes: u64) -> Self {
        Self { memory_reserve: Some(ByteSize(bytes)), ..self }
    }

    /// Bounds everything that strex allocates on each card in this process. 0 is no cap.
    pub fn memory_cap(self, bytes: u64) -> Self {
        Self { memory_cap: Some(ByteSize(bytes)), ..self }
    }

    /// Bounds each pool of pinned host memory. The default is 128 GiB.
    pub fn pinned_limit(self, bytes: u64) -> Self {
        Self { pinned_limit: Some(ByteSize(bytes)), ..self }
    }

    /// Whether to take memory as it is needed, which is the default, or the whole limit at once.
    pub fn allow_growth(self, allow: bool) -> Self {
        Self { allow_growth: Some(allow), ..self }
    }

    /// Whether to give idle memory back and regrow before an allocation fails. On by default.
    pub fn garbage_collection(self, collect: bool) -> Self {
        Self { garbage_collection: Some(collect), ..self }
    }

    /// The allocator's rules for placement and growth.
    pub fn allocator_policy(self, policy: AllocatorPolicy) -> Self {
        Self { allocator_policy: Some(policy), ..self }
    }

    /// How the allocator takes memory from the driver. The default is pages where the device
    /// prefers them and the policy is tight, else regions. A device that cannot map pages, or
    /// whose driver refuses to, warns and uses regions. Asking for pages on a driver that they would
    /// crash is an error.
    pub fn memory_kind(self, kind: MemoryKind) -> Self {
        Self { memory_kind: Some(kind), ..self }
    }

    /// How many milliseconds an allocation that would fail waits for other threads to free memory.
    /// The default is 0.
    pub fn free_wait_ms(self, milliseconds: u64) -> Self {
        Self { free_wait_ms: Some(milliseconds), ..self }
    }

    /// Records every allocation to this file. The first device opened writes `job.trace`, and later
    /// ones `job.1.trace`, `job.2.trace` and so on.
    pub fn record(self, path: impl Into<PathBuf>) -> Self {
        Self { record: Some(path.into()), ..self }
    }

    /// Writes a timeline of every stream's work, and of the waits between streams, to this file.
    /// Perfetto opens it, and `strex report` sums it up. All the devices of a process share the file.
    pub fn profile(self, path: impl Into<PathBuf>) -> Self {
        Self { profile: Some(path.into()), ..self }
    }

    /// Checks every access of every compiled kernel, and reports the first bug as an error with a
    /// [`Finding`](crate::Finding). Pass `true`, or the [`Checks`] to make.
    ///
    /// This works on the CPU and the simulator. Opening a real GPU with it is an error.
    pub fn sanitize(self, checks: impl Into<Checks>) -> Self {
        Self { sanitize: Some(Sanitize(checks.into())), ..self }
    }
}
