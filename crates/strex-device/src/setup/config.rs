//! Everything that a device is made from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use strex_platform::{
    Checks, DeviceInfo, Error, ErrorKind, Executor, Platform, Registry, Result, Sanitizer,
};

use super::limit::Limit;
use super::notice::Notice;
use super::{DeviceEntry, MemoryKind, Settings, UnifiedMemory};

pub(crate) struct Config {
    pub(crate) name: String,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) ordinal: usize,
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) info: DeviceInfo,
    pub(crate) numa_node: Option<u32>,
    pub(crate) unified: Option<UnifiedMemory>,
    /// The limit of this device's allocator, which is within the cap.
    pub(crate) limit: u64,
    /// The bound on the whole card in this process, which its virtual devices share.
    pub(crate) cap: Option<u64>,
    /// For out-of-memory errors: where the limit comes from, and how to raise it.
    pub(crate) limit_hint: String,
    pub(crate) pinned_limit: u64,
    pub(crate) allocator: strex_bfc::Options,
    /// How long an allocation waits for other threads' frees.
    pub(crate) free_wait: Duration,
    /// The file to record to, which no other device in this process has.
    pub(crate) record: Option<PathBuf>,
    pub(crate) profile: Option<PathBuf>,
    /// Whether the backend's sanitizer must be told about each new buffer.
    pub(crate) is_watching: bool,
    pub(crate) settings: Arc<Settings>,
}

impl Config {
    pub(super) fn new(
        entry: &DeviceEntry,
        limit: Limit,
        registry: &Registry,
        settings: &Arc<Settings>,
    ) -> Result<Self> {
        let executor = registry.executor(&entry.platform, entry.ordinal)?;
        let mut allocator = strex_bfc::Options::new()
            .limit(limit.bytes)
            .growth(settings.allow_growth())
            .garbage_collection(settings.garbage_collection())
            .policy(settings.allocator_policy());
        if let Some(memory) = memory(entry, &*executor, settings)? {
            allocator = allocator.memory(memory);
        }
        Ok(Self {
            is_watching: is_watching(entry, &*executor, settings)?,
            name: entry.name.clone(),
            platform: registry.platform(&entry.platform)?,
            ordinal: entry.ordinal,
            executor,
            info: entry.info.clone(),
            numa_node: entry.numa_node,
            unified: entry.unified.clone(),
            limit: limit.bytes,
            cap: settings.memory_cap(),
            limit_hint: limit.hint,
            pinned_limit: settings.pinned_limit(),
            allocator,
            free_wait: Duration::from_millis(settings.options.free_wait_ms.unwrap_or(0)),
            record: settings.options.record.as_deref().map(unused_name),
            profile: settings.options.profile.clone(),
            settings: settings.clone(),
        })
    }
}

fn is_watching(entry: &DeviceEntry, executor: &dyn Executor, settings: &Settings) -> Result<bool> {
    match (settings.sanitize() != Checks::none(), executor.sanitizer()) {
        (true, None) => {
            let (source, platform) = (settings.source("sanitize"), &entry.platform);
            let message = format!(
                "{source} asks for the sanitizer, but it works only on the CPU and the simulator, \
                 not on {platform}; set STREX_PLATFORM to host or sim"
            );
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        (is_on, sanitizer) => Ok(is_on || sanitizer.is_some_and(Sanitizer::wants_labels)),
    }
}

/// The kind of memory, or `None` to leave the choice to the allocator.
fn memory(
    entry: &DeviceEntry,
    executor: &dyn Executor,
    settings: &Settings,
) -> Result<Option<MemoryKind>> {
    Ok(match (settings.options.memory_kind, executor.virtual_memory()) {
        (None, Some(pages)) if pages.is_default() => None,
        (Some(MemoryKind::Pages), Some(_)) => Some(MemoryKind::Pages),
        (Some(MemoryKind::Pages), None) => {
            let (name, source) = (&entry.name, settings.source("memory_kind"));
            if let Some(flaw) = executor.virtual_memory_flaw() {
                let message = format!("{source} asks for pages on {name}, but {flaw}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let text = format!("{source} asks for pages, which {name} cannot map; using regions");
            Notice::Warning(text).report();
            Some(MemoryKind::Regions)
        }
        _ => Some(MemoryKind::Regions),
    })
}

/// `job.trace` the first time in this process, then `job.1.trace`, `job.2.trace` and so on.
fn unused_name(path: &Path) -> PathBuf {
    static USES: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    let mut uses = USES.lock().unwrap_or_else(PoisonError::into_inner);
    let number = *uses.entry(path.to_owned()).and_modify(|number| *number += 1).or_default();
    if number == 0 { path.to_owned() } else { numbered_path(path, number) }
}

/// `job.7.trace`, for `job.trace` and 7.
pub(crate) fn numbered_path(path: &Path, number: usize) -> PathBuf {
    let mut extension = OsString::from(number.to_string());
    if let Some(given) = path.extension() {
        extension.extend([".".as_ref(), given]);
    }
    path.with_extension(extension)
}
