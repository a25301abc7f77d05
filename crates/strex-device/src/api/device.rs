//! An open device: its identity, its memory figures, and what its streams and buffers share.

use std::fmt;
use std::sync::{Arc, Weak};

use strex_event::{Hub, Timeline};
use strex_platform::{DeviceInfo, MemoryInfo, Priority, Result, process};

use crate::memory::{DevicePool, PinnedPool, SharedCard};
use crate::order::Timelines;
use crate::profile::Profiler;
use crate::setup::Config;
use crate::{MemoryStats, Settings, capture, invalid, scope};

/// An open GPU, or the CPU or a simulated card in its place. Streams, buffers and kernels start
/// here.
///
/// A device does the job of a CUDA context, and has an allocator of its own. You never make it
/// current: every call works from any thread. Clones are handles to the same device. Get one from
/// `strex::open`, a [`Runtime`](crate::Runtime) or [`Device::open`].
///
/// Its streams, buffers and kernels each keep it open. Dropping the last of them waits for the work
/// that is still queued, and returns all memory to the driver.
///
/// # Examples
///
/// Size a cache to the memory that the model leaves:
///
/// ```
/// # let device = strex_device::Device::open(strex_sim::Sim::builder().build().platform(), 0)?;
/// let stream = device.stream();
/// let weights = stream.alloc::<f32>(1 << 20)?;
/// let spare = device.memory_limit() - device.memory_stats().in_use_bytes;
/// let cache = stream.alloc::<u8>((spare / 100) as usize)?;
/// println!("{device} has a cache of {} bytes", cache.len());
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// # Errors
///
/// Any call that uses a device can give these errors. Each method lists only the errors that it
/// adds.
///
/// | [`ErrorKind`](crate::ErrorKind) | When | Afterwards |
/// |---|---|---|
/// | `Driver` | A driver call failed, or the system refused a thread | The device is usable |
/// | `OutOfMemory` | The driver has no memory for an object of its own, such as an event | The device is usable |
/// | `DeviceLost` | Earlier work faulted, such as a kernel that used a bad address | Every call on the device fails |
/// | `Aborted` | A collective on the device failed | Every call on the device fails |
/// | `ProcessGone` | The process is a child of `fork`, or is exiting | Every call to strex fails |
///
/// Work runs after the call that queues it has returned, so its fault is reported by a later call.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

/// A reference to a device that does not keep it open.
#[derive(Clone)]
pub(crate) struct WeakDevice(Weak<Shared>);

impl WeakDevice {
    pub(crate) fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// What all handles to a device share. `work` is dropped first, so queued work ends before its
/// memory is freed.
struct Shared {
    timelines: Timelines,
    pool: Arc<DevicePool>,
    pinned: Arc<PinnedPool>,
    profiler: Option<Arc<Profiler>>,
    /// Whether a trace, a profile or the sanitizer would show the labels that `with_label` sets.
    wants_labels: bool,
    hub: Arc<Hub>,
    card: Arc<SharedCard>,
    config: Config,
}

impl Device {
    pub(crate) fn new(config: Config) -> Result<Self> {
        // SAFETY: the registry opened the executor on this platform.
        let hub = unsafe { Hub::new(config.platform.clone(), config.executor.clone()) };
        let card = SharedCard::of(&config);
        let timelines = Timelines::new(Timeline::new(&hub, Priority::Normal)?);
        let profiler = Profiler::open(&config, &hub, timelines.main.handle())?;
        Ok(Self(Arc::new(Shared {
            timelines,
            pool: DevicePool::open(&config, &hub, &card, profiler.clone())?,
            pinned: PinnedPool::of(&config),
            wants_labels: config.record.is_some()
                || config.is_watching
                || profiler.is_some()
                || config.executor.label_ranges().is_some(),
            profiler,
            hub,
            card,
            config,
        })))
    }

    /// Its name, such as `/device:GPU:0`, after any [prefix](crate::Options::name_prefix).
    pub fn name(&self) -> &str {
        &self.0.config.name
    }

    /// The platform's name, such as `cuda`.
    pub fn platform_name(&self) -> &str {
        self.0.config.platform.name()
    }

    /// The card's number on its platform, as the vendor's libraries count.
    pub fn ordinal(&self) -> usize {
        self.0.config.ordinal
    }

    /// The card's description and fixed properties.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.config.info
    }

    /// The card's NUMA node, if the system names one.
    pub fn numa_node(&self) -> Option<u32> {
        self.0.config.numa_node
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.0.config.settings
    }

    /// The most bytes that its allocator will take from the driver.
    pub fn memory_limit(&self) -> u64 {
        self.0.config.limit
    }

    /// The card's free and total memory, as the driver sees it now. Compare `cuMemGetInfo`.
    ///
    /// Memory that the allocator keeps for reuse does not count as free.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.hub().call(|executor| executor.memory_info())
    }

    /// How much memory the allocator has reserved and handed out. This makes no driver call.
    ///
    /// A dropped buffer's memory is *pending* until the work that used it is known to be complete.
    /// The pending bytes include any idle memory that such a block has merged with.
    pub fn memory_stats(&self) -> MemoryStats {
        process::check().map_or_else(|_| MemoryStats::default(), |()| self.pool().stats())
    }

    /// The same figures for pinned host memory. The platform's devices on one NUMA node share that
    /// pool.
    pub fn pinned_stats(&self) -> MemoryStats {
        process::check()
            .map_or_else(|_| MemoryStats::default(), |()| self.pinned_pool().pool.stats())
    }

    /// Lowers the peaks in [`memory_stats`](Self::memory_stats) to the present figures.
    pub fn reset_peaks(&self) {
        if process::check().is_ok() {
            self.pool().reset_peaks();
        }
    }

    /// Returns unused memory to the driver, so that other libraries and processes can have it.
    /// Compare PyTorch's `empty_cache`.
    ///
    /// It first waits for the work that still uses dropped buffers. The result counts the bytes of
    /// device memory, though unused pinned memory is returned too.
    ///
    /// # Examples
    ///
    /// Make room for another process once a job is done:
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_sim::Sim::builder().build().platform(), 0)?;
    /// let activations = device.stream().alloc::<u8>(64 << 20)?;
    /// drop(activations); // The allocator keeps this memory for later buffers.
    /// assert!(device.trim()? >= 64 << 20);
    /// assert_eq!(device.memory_stats().reserved_bytes, 0);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    pub fn trim(&self) -> Result<u64> {
        self.hub().check()?;
        let _blocked = self.blocked("giving memory back to the driver");
        // A dropped kernel may own buffers.
        self.timelines().sweep();
        let bytes = self.pool().trim(true)?;
        self.pinned_pool().pool.trim(false)?;
        self.timelines().sweep();
        Ok(bytes)
    }

    /// Blocks until the work queued so far on every stream is complete, as
    /// [`Stream::synchronize`](crate::Stream::synchronize) does for one. Work that is being captured
    /// is not queued, so this does not wait for it.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) inside a [raw
    /// scope](crate::Stream::raw), or while this thread captures work on several of the device's
    /// streams. The fault of any work that it waits for is
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost).
    pub fn synchronize(&self) -> Result<()> {
        self.hub().check()?;
        scope::forbid_raw()?;
        if capture::of(&self.stream(), |capture| capture.has_branches()) == Some(true) {
            return Err(invalid(
                "work on several streams is being captured and has not run, so it cannot be waited for; \
                 do this after a replay, or queue that work inside `outside_capture`",
            ));
        }
        let _blocked = self.blocked("synchronizing the device");
        self.timelines().synchronize()
    }

    #[inline]
    pub(crate) fn wants_labels(&self) -> bool {
        self.0.wants_labels
    }

    #[inline]
    pub(crate) fn profiler(&self) -> Option<&Profiler> {
        self.0.profiler.as_deref()
    }

    /// Whether the backend's sanitizer must be told about each new buffer.
    #[inline]
    pub(crate) fn is_watching(&self) -> bool {
        self.0.config.is_watching
    }

    #[inline]
    pub(crate) fn is_same_card(&self, other: &Self) -> bool {
        self == other || Arc::ptr_eq(&self.0.card, &other.0.card)
    }

    pub(crate) fn card(&self) -> &SharedCard {
        &self.0.card
    }

    pub(crate) fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0.hub
    }

    #[inline]
    pub(crate) fn timelines(&self) -> &Timelines {
        &self.0.timelines
    }

    #[inline]
    pub(crate) fn pool(&self) -> &DevicePool {
        &self.0.pool
    }

    pub(crate) fn pinned_pool(&self) -> &Arc<PinnedPool> {
        &self.0.pinned
    }
}

impl Drop for Device {
    #[inline]
    fn drop(&mut self) {
        // A dropped Rust kernel can own buffers, and each buffer holds one handle to the device. If
        // buffers hold all the handles that are left, such kernels may be all that keeps the device
        // open.
        if self.timelines().is_watched()
            && process::check().is_ok()
            && Arc::strong_count(&self.0) as u64 - 1 <= self.pool().device_handles()
        {
            self.release_retired();
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ =
            process::delay_exit(|| self.timelines.all().outlast().and_then(|()| self.pool.close()));
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// Prints the name, the platform and the description.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} ({})", self.name(), self.platform_name(), self.info().description)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
