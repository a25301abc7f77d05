//! The values in force, and where each came from.

use std::fmt;

use strex_desc::Capability;
use strex_platform::Checks;

use super::{AllocatorPolicy, MemoryKind, Options};

pub(super) const MIN_CAPABILITY: Capability = Capability::new(3, 5);
pub(super) const PINNED_LIMIT: u64 = 128 << 30;

/// The [`Options`] in force, after the environment has overridden them.
///
/// # Examples
///
/// Log each setting that is not at its default, and who set it:
///
/// ```
/// use strex_device::{Device, Options, Origin};
///
/// let device = Device::open_with(strex_host::platform()?, 0, Options::new().free_wait_ms(50))?;
/// let changed = device.settings().iter().filter(|setting| setting.origin() != Origin::Default);
/// let log = Vec::from_iter(changed.map(ToString::to_string));
/// assert_eq!(log, ["platform = host (code)", "free_wait_ms = 50 (code)"]);
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Debug)]
pub struct Settings {
    pub(super) options: Options,
    pub(super) all: Vec<Setting>,
}

impl Settings {
    /// Every setting, with its value and origin.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.all.iter()
    }

    /// The setting that an option's name, such as `allow_growth`, stands for.
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.name == name)
    }

    /// Whether memory is taken as it is needed.
    pub fn allow_growth(&self) -> bool {
        self.options.allow_growth.unwrap_or(true)
    }

    /// Whether idle memory is given back before an allocation fails.
    pub fn garbage_collection(&self) -> bool {
        self.options.garbage_collection.unwrap_or(true)
    }

    /// The allocator's rules.
    pub fn allocator_policy(&self) -> AllocatorPolicy {
        self.options.allocator_policy.unwrap_or_default()
    }

    /// The kind of memory that was asked for, if the choice is not left to the device.
    pub fn memory_kind(&self) -> Option<MemoryKind> {
        self.options.memory_kind
    }

    /// The most bytes that strex allocates on one card in this process.
    pub fn memory_cap(&self) -> Option<u64> {
        self.options.memory_cap.map(u64::from).filter(|&cap| cap > 0)
    }

    /// The most bytes in one pool of pinned memory.
    pub fn pinned_limit(&self) -> u64 {
        self.options.pinned_limit.map_or(PINNED_LIMIT, u64::from)
    }

    /// What the sanitizer checks.
    #[inline]
    pub fn sanitize(&self) -> Checks {
        self.options.sanitize.map_or(Checks::none(), |checks| checks.0)
    }

    /// Names what would change a setting, for messages: its variable, or its option in code.
    pub(super) fn source(&self, name: &str) -> String {
        match self.get(name).map(Setting::origin) {
            Some(Origin::Variable(variable)) => variable.to_owned(),
            Some(Origin::Code) => format!("the option {name}"),
            _ => variable(name),
        }
    }
}

/// A setting's own variable.
pub(super) fn variable(name: &str) -> String {
    format!("STREX_{}", name.to_ascii_uppercase())
}

/// One setting in force. It prints as `allow_growth = false (TF_FORCE_GPU_ALLOW_GROWTH)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub(super) name: &'static str,
    pub(super) value: String,
    pub(super) origin: Origin,
}

impl Setting {
    /// The option's name, such as `memory_cap`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The value, for people to read.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Where the value came from.
    pub fn origin(&self) -> Origin {
        self.origin
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({})", self.name, self.value, self.origin)
    }
}

/// Where a setting's value came from. It prints as `default`, `code` or the variable's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nobody set it.
    Default,
    /// The program's [`Options`].
    Code,
    /// The environment variable of this name.
    Variable(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Code => "code",
            Self::Variable(name) => name,
        })
    }
}
