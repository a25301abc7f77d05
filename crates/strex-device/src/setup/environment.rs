//! What setting up reads from outside the program: variables, the NUMA nodes in sysfs, and the
//! system's memory in procfs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::{env, fmt, fs};

use super::UnifiedMemory;

/// The variables that override [`Options`](super::Options): the process's own, or given pairs.
///
/// # Examples
///
/// Test what a variable does, without setting it for the whole process:
///
/// ```
/// use strex_device::{Environment, Options, Runtime};
///
/// let environment = Environment::empty().with("TF_FORCE_GPU_ALLOW_GROWTH", "false");
/// let runtime = Runtime::on_platform(strex_host::platform()?, Options::new(), &environment)?;
/// assert!(!runtime.settings().allow_growth());
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    sysfs: Option<PathBuf>,
    procfs: Option<PathBuf>,
}

impl Environment {
    /// The process's variables as they are now, with `/sys` and `/proc`.
    pub fn process() -> Self {
        Self::from_iter(env::vars_os()).with_sysfs("/sys").with_procfs("/proc")
    }

    /// No variables and no files, for tests.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Sets one variable.
    pub fn with(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Reads NUMA nodes from `bus/pci/devices/*/numa_node` under this folder.
    pub fn with_sysfs(self, root: impl Into<PathBuf>) -> Self {
        Self { sysfs: Some(root.into()), ..self }
    }

    /// Reads the system's memory, which an integrated GPU shares, from `meminfo` in this folder.
    pub fn with_procfs(self, root: impl Into<PathBuf>) -> Self {
        Self { procfs: Some(root.into()), ..self }
    }

    pub(super) fn unified_memory(&self) -> Option<UnifiedMemory> {
        Some(UnifiedMemory { meminfo: self.procfs.as_ref()?.join("meminfo") })
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.variables.remove(OsStr::new(name));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// A card's NUMA node. Healthy machines have -1 there, or no file, so neither is reported.
    pub(super) fn numa_node(&self, bus_id: &str) -> Option<u32> {
        // Drivers differ in letter case and in the domain's width; sysfs has one spelling.
        let hex = |part| u32::from_str_radix(part, 16).ok();
        let parts: Vec<u32> = bus_id.split([':', '.']).map(hex).collect::<Option<_>>()?;
        let (domain, bus, device, function) = match parts[..] {
            [domain, bus, device, function] => (domain, bus, device, function),
            [bus, device, function] => (0, bus, device, function),
            _ => return None,
        };
        let file = format!("bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.{function:x}");
        let file = self.sysfs.as_ref()?.join(file).join("numa_node");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::empty(), |all, (name, value)| all.with(name, value))
    }
}

/// Shows no variable, since the process's may hold secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("sysfs", &self.sysfs).finish_non_exhaustive()
    }
}
