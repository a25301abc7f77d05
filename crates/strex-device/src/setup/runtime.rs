//! The runtime: one set of settings, the devices that they choose, and each device once it is open.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use strex_platform::{MemoryInfo, Platform, Registry, Result, process};

use super::discovery::Discovery;
use super::limit::Limit;
use super::notice::Notice;
use super::resolve::{PLATFORM, resolve};
use super::{
    Config, DeviceEntry, Environment, IgnoredCard, Options, Settings, UnavailablePlatform,
};
use crate::{Device, invalid};

/// The machine's devices under one set of [`Options`]. Use it to list devices, and to open them.
///
/// Most programs use the one that `strex::open` shares with the whole process. A library or a test
/// that needs its own settings makes its own. Runtimes are independent, so several can use
/// different lists of devices side by side.
///
/// Making a runtime loads drivers, but creates no context. A device stays usable after its runtime
/// is dropped.
///
/// # Examples
///
/// Open every GPU, and give each allocator half of its card:
///
/// ```
/// use strex_device::{Environment, Options, Runtime};
/// # use strex_sim::{Card, Sim};
/// # let platform = Sim::builder().card(Card::h100()).card(Card::h100()).build().platform();
///
/// let options = Options::new().memory_fraction(0.5);
/// let runtime = Runtime::on_platform(platform, options, &Environment::empty())?;
/// for index in 0..runtime.devices().len() {
///     let device = runtime.open(index)?;
///     assert_eq!(device.memory_limit(), device.info().total_memory / 2);
/// }
/// assert_eq!(runtime.open(2).unwrap_err().kind(), strex_device::ErrorKind::NotFound);
/// # Ok::<(), strex_device::Error>(())
/// ```
pub struct Runtime {
    registry: Registry,
    settings: Arc<Settings>,
    found: Discovery,
    everything: OnceLock<Discovery>,
    slots: Vec<Mutex<Slot>>,
    /// Each card's free memory when it was first asked for, by ordinal. A card's virtual devices
    /// all work out their limits from the same figure.
    memory: Mutex<HashMap<usize, MemoryInfo>>,
}

#[derive(Default)]
struct Slot {
    limit: Option<Limit>,
    device: Option<Device>,
}

impl Runtime {
    /// Resolves the settings and finds the devices.
    ///
    /// Unless the settings name a platform, this takes the first in the registry that has a usable
    /// device, other than `sim`. It logs each invalid variable, and each broken driver that it
    /// passes over. The log goes through `tracing`, or to standard error if there is no subscriber.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if an option in code is out of
    ///   range, or if the list of visible or virtual devices is malformed or does not fit the
    ///   machine.
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the settings name a platform that the registry
    ///   lacks.
    ///
    /// Finding no device is not an error until one is opened.
    pub fn new(registry: Registry, options: Options, environment: &Environment) -> Result<Self> {
        process::check()?;
        let (settings, notices) = resolve(options, environment)?;
        notices.iter().for_each(Notice::report);
        let found = Discovery::run(&registry, &settings, environment)?;
        Ok(Self {
            registry,
            settings: Arc::new(settings),
            slots: found.devices.iter().map(|_| Mutex::default()).collect(),
            found,
            everything: OnceLock::new(),
            memory: Mutex::default(),
        })
    }

    /// As [`new`](Self::new), on this platform, even if the options or the environment name
    /// another.
    pub fn on_platform(
        platform: Arc<dyn Platform>,
        options: Options,
        environment: &Environment,
    ) -> Result<Self> {
        let name = platform.name().to_owned();
        let registry = Registry::new().with(&name, move || Ok(platform.clone()));
        Self::new(registry, options.platform(name), &environment.clone().without(PLATFORM))
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Checks that these options and variables would give the settings in force.
    ///
    /// # Errors
    ///
    /// If any would differ. The message has the value in force and its origin.
    #[doc(hidden)] // For `strex::init`.
    pub fn confirm(&self, options: Options, environment: &Environment) -> Result<()> {
        let (asked, _) = resolve(options, environment)?;
        let conflicts: Vec<_> = std::iter::zip(asked.iter(), self.settings.iter())
            .filter(|(asked, in_force)| asked.value() != in_force.value())
            .map(|(asked, in_force)| format!("{asked} comes too late: {in_force} is in force"))
            .collect();
        if conflicts.is_empty() {
            return Ok(());
        }
        Err(invalid(format!("{}; give options before strex is first used", conflicts.join("; "))))
    }

    /// The devices, in the order of their indices.
    pub fn devices(&self) -> &[DeviceEntry] {
        &self.found.devices
    }

    /// The cards that were left out. This loads the drivers that were not needed so far.
    pub fn ignored(&self) -> &[IgnoredCard] {
        &self.everything().ignored
    }

    /// The platforms that are absent or broken. This loads the drivers that were not needed so far.
    pub fn unavailable(&self) -> &[UnavailablePlatform] {
        &self.everything().unavailable
    }

    /// The most bytes that a device's allocator will hold. To learn how much is available, this
    /// creates a context on the card; the answer then stays the same.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn memory_limit(&self, index: usize) -> Result<u64> {
        self.with_slot(index, |entry, slot| Ok(self.limit(entry, slot)?.bytes))
    }

    /// Opens a device, or gives another handle to it if it is open already.
    ///
    /// # Errors
    ///
    /// | [`ErrorKind`](crate::ErrorKind) | When |
    /// |---|---|
    /// | `NotFound` | There are devices, but fewer than `index + 1` |
    /// | `Absent` | There is no usable device |
    /// | `BrokenDriver` | There is no usable device, and a driver is installed but does not start |
    /// | `OutOfMemory` | The card has no free memory |
    /// | `Unsupported` | The settings ask for the sanitizer on a real GPU, or for pages on a driver that they would crash |
    /// | `InvalidArgument` | The file for the profile or the trace cannot be written |
    /// | `Driver` | The driver cannot open the card |
    ///
    /// For the first three, the message says which cards were left out, and why.
    pub fn open(&self, index: usize) -> Result<Device> {
        self.with_slot(index, |entry, slot| {
            if let Some(device) = &slot.device {
                return Ok(device.clone());
            }
            let limit = self.limit(entry, slot)?;
            let device = Device::new(Config::new(entry, limit, &self.registry, &self.settings)?)?;
            Ok(slot.device.insert(device).clone())
        })
    }

    fn everything(&self) -> &Discovery {
        self.everything.get_or_init(|| self.found.clone().with_other_platforms(&self.registry))
    }

    fn with_slot<T>(
        &self,
        index: usize,
        action: impl FnOnce(&DeviceEntry, &mut Slot) -> Result<T>,
    ) -> Result<T> {
        // After a fork, a thread that no longer exists may hold the lock.
        process::check()?;
        let entry = self.devices().get(index).ok_or_else(|| self.found.no_such_device(index))?;
        action(entry, &mut self.slots[index].lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn limit(&self, entry: &DeviceEntry, slot: &mut Slot) -> Result<Limit> {
        if let Some(limit) = &slot.limit {
            return Ok(limit.clone());
        }
        let now = self
            .registry
            .executor(&entry.platform, entry.ordinal)
            .and_then(|executor| executor.memory_info())
            .map_err(|error| error.context(format_args!("opening {}", entry.name)))?;
        let now = entry.unified.as_ref().map_or(now, |unified| unified.correct(now));
        let mut cards = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        // A card that was full is asked afresh next time.
        let memory = if now.free > 0 { *cards.entry(entry.ordinal).or_insert(now) } else { now };
        drop(cards);
        Ok(slot.limit.insert(Limit::new(entry, memory, &self.settings)?).clone())
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("devices", &self.devices()).finish_non_exhaustive()
    }
}

impl Device {
    /// Opens a device of one platform, with the default options and the process's environment.
    ///
    /// Each call makes a new device with its own allocator. Clone it, or use a [`Runtime`], to
    /// share one.
    ///
    /// # Examples
    ///
    /// Run a test on the CPU, whatever GPUs the machine has:
    ///
    /// ```
    /// let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// assert_eq!(device.platform_name(), "host");
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Runtime::new`] and [`Runtime::open`].
    pub fn open(platform: Arc<dyn Platform>, index: usize) -> Result<Self> {
        Runtime::on_platform(platform, Options::new(), &Environment::process())?.open(index)
    }

    /// As [`open`](Self::open), with exactly these options. Unlike `open`, it ignores the variables
    /// that would override them.
    pub fn open_with(platform: Arc<dyn Platform>, index: usize, options: Options) -> Result<Self> {
        let environment = Environment::empty().with_procfs("/proc");
        Runtime::on_platform(platform, options, &environment)?.open(index)
    }
}
