//! One vendor's driver: its devices, contexts and objects, and the rules that span them.
//!
//! Every object belongs to a context, and may be used only while that context is current. HIP has
//! one context for each device, chosen by `hipSetDevice`. One lock guards a driver; a call that
//! blocks takes a [`Fence`] under it and waits outside.

pub(crate) mod blas;
mod capture;
mod copies;
mod kernels;
mod memory;
pub(crate) mod nccl;
mod paging;
mod streams;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use strex_platform::{DeviceInfo, Executor};
use strex_sim::{Builder, Sim};

pub(crate) use self::copies::{Place, Rows, copy};
pub(crate) use self::kernels::DEFAULT_SHARED_BYTES;
pub(crate) use self::streams::Fence;
use crate::status::{Fault, INVALID_DEVICE, NO_DEVICE, NO_PEER_LINK, PEER_ALREADY_ENABLED};
use crate::status::{Result, unknown};
use crate::{Vendor, gate};

/// A context's handle.
pub(crate) type ContextId = usize;

static DRIVERS: [OnceLock<(Sim, Mutex<Driver>)>; 2] = [OnceLock::new(), OnceLock::new()];

thread_local! {
    /// CUDA's current context, or zero.
    pub(crate) static CURRENT_CONTEXT: Cell<ContextId> = const { Cell::new(0) };
    /// HIP's current device.
    pub(crate) static CURRENT_DEVICE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone)]
struct Context {
    id: ContextId,
    device: usize,
    executor: Arc<dyn Executor>,
}

struct Device {
    info: DeviceInfo,
    /// The primary context, and how often it is retained.
    primary: Option<(ContextId, usize)>,
}

pub(crate) struct Driver {
    vendor: Vendor,
    sim: Sim,
    devices: Vec<Device>,
    contexts: BTreeMap<ContextId, Context>,
    /// Pairs of a device and the peer whose memory it may use.
    peers: BTreeSet<(usize, usize)>,
    last_handle: usize,
    memory: memory::Tables,
    paging: paging::Tables,
    streams: streams::Tables,
    captures: capture::Tables,
    kernels: kernels::Tables,
    blas: blas::Tables,
    nccl: nccl::Tables,
}

/// Starts the vendor's driver, if it has not started.
pub(crate) fn init(vendor: Vendor) -> Result {
    let slot = &DRIVERS[vendor as usize];
    if slot.get().is_none() {
        let driver = Driver::new(vendor).map_err(|error| Fault::Violation(error.to_string()))?;
        gate::start();
        slot.get_or_init(|| (driver.sim.clone(), Mutex::new(driver)));
    }
    let (_, driver) = slot.get().expect("it was set above");
    if driver.lock().unwrap().devices.is_empty() { Err(NO_DEVICE) } else { Ok(()) }
}

/// Locks the vendor's driver. HIP starts by itself; CUDA needs `cuInit`.
pub(crate) fn lock(vendor: Vendor) -> Result<MutexGuard<'static, Driver>> {
    if vendor == Vendor::Amd {
        init(vendor)?;
    }
    let started = DRIVERS[vendor as usize].get();
    let (_, driver) = started.ok_or(Fault::Violation("called before cuInit".into()))?;
    Ok(driver.lock().unwrap())
}

/// Whose cards a process uses, for a call that both vendors name alike.
pub(crate) fn vendor_in_use() -> Vendor {
    let cuda = DRIVERS[Vendor::Nvidia as usize].get();
    let has_contexts = cuda.is_some_and(|(_, driver)| !driver.lock().unwrap().contexts.is_empty());
    if has_contexts { Vendor::Nvidia } else { Vendor::Amd }
}

/// The first violation that the vendor's simulator found.
pub(crate) fn first_violation(vendor: Vendor) -> Option<String> {
    DRIVERS[vendor as usize].get()?.0.violations().first().map(ToString::to_string)
}

impl Driver {
    fn new(vendor: Vendor) -> strex_platform::Result<Self> {
        let variable = |name: &str| match name {
            "STREX_SIM_DEVICES" => {
                Some(std::env::var("STANDIN_DEVICES").unwrap_or("h100,mi300x".into()))
            }
            _ => std::env::var(name).ok(),
        };
        let is_amd = vendor == Vendor::Amd;
        let sim =
            Builder::from_vars(variable)?.retain_cards(|card| card.is_amd() == is_amd).build();
        let platform = sim.platform();
        let devices = (0..platform.device_count()?)
            .map(|ordinal| Ok(Device { info: platform.describe(ordinal)?, primary: None }))
            .collect::<strex_platform::Result<_>>()?;
        Ok(Self {
            vendor,
            sim,
            devices,
            contexts: BTreeMap::new(),
            peers: BTreeSet::new(),
            last_handle: 0x5_0000_0000,
            memory: Default::default(),
            paging: Default::default(),
            streams: Default::default(),
            captures: Default::default(),
            kernels: Default::default(),
            blas: Default::default(),
            nccl: Default::default(),
        })
    }

    /// Makes a handle that no object of any kind has had. It does not fit in 32 bits, so a caller
    /// that truncates it is caught.
    fn new_handle(&mut self) -> usize {
        self.last_handle += 16;
        self.last_handle
    }

    pub(crate) fn sim(&self) -> &Sim {
        &self.sim
    }

    pub(crate) fn device_count(&self) -> c_int {
        self.devices.len() as c_int
    }

    /// Checks a device's number.
    pub(crate) fn ordinal(&self, device: c_int) -> Result<usize> {
        usize::try_from(device).ok().filter(|&n| n < self.devices.len()).ok_or(INVALID_DEVICE)
    }

    pub(crate) fn info(&self, device: c_int) -> Result<&DeviceInfo> {
        Ok(&self.devices[self.ordinal(device)?].info)
    }

    /// The device's executor in the simulator, for a call that needs no context.
    fn executor(&self, device: usize) -> Result<Arc<dyn Executor>> {
        Ok(self.sim.platform().open(device)?)
    }

    pub(crate) fn create_context(&mut self, device: c_int) -> Result<ContextId> {
        let (device, id) = (self.ordinal(device)?, self.new_handle());
        self.contexts.insert(id, Context { id, device, executor: self.executor(device)? });
        Ok(id)
    }

    /// Its objects become unusable, though their memory stays taken.
    pub(crate) fn destroy_context(&mut self, id: ContextId) -> Result {
        self.contexts.remove(&id).map(drop).ok_or_else(|| unknown("context", id))
    }

    pub(crate) fn retain_primary(&mut self, device: c_int) -> Result<ContextId> {
        let ordinal = self.ordinal(device)?;
        let (id, users) = match self.devices[ordinal].primary {
            Some(primary) => primary,
            None => (self.create_context(device)?, 0),
        };
        self.devices[ordinal].primary = Some((id, users + 1));
        Ok(id)
    }

    pub(crate) fn release_primary(&mut self, device: c_int) -> Result {
        let ordinal = self.ordinal(device)?;
        match self.devices[ordinal].primary.take() {
            Some((id, 1)) => self.destroy_context(id)?,
            Some((id, users)) => self.devices[ordinal].primary = Some((id, users - 1)),
            None => return Err(Fault::Violation("the primary context is not retained".into())),
        }
        Ok(())
    }

    pub(crate) fn has_primary(&self, device: c_int) -> Result<bool> {
        Ok(self.devices[self.ordinal(device)?].primary.is_some())
    }

    pub(crate) fn device_of(&self, id: ContextId) -> Result<c_int> {
        Ok(self.contexts.get(&id).ok_or_else(|| unknown("context", id))?.device as c_int)
    }

    fn current(&mut self) -> Result<Context> {
        let id = match self.vendor {
            Vendor::Nvidia => CURRENT_CONTEXT.get(),
            Vendor::Amd => match self.devices[CURRENT_DEVICE.get()].primary {
                Some((id, _)) => id,
                None => self.retain_primary(CURRENT_DEVICE.get() as c_int)?,
            },
        };
        rule!(id != 0, "no context is current on this thread");
        self.contexts.get(&id).cloned().ok_or_else(|| unknown("context", id))
    }

    pub(crate) fn current_device(&mut self) -> Result<c_int> {
        Ok(self.current()?.device as c_int)
    }

    /// The current context, which must be the one that owns an object.
    fn current_as(&mut self, owner: ContextId, kind: &str) -> Result<Context> {
        let current = self.current()?;
        rule!(
            current.id == owner,
            "the {kind} belongs to context {owner:#x} on device {}, but context {:#x} on device {} \
             is current",
            self.device_of(owner)?,
            current.id,
            current.device
        );
        Ok(current)
    }

    pub(crate) fn can_access_peer(&self, device: c_int, peer: c_int) -> Result<bool> {
        let (device, peer) = (self.ordinal(device)?, self.ordinal(peer)?);
        let executor = self.executor(device)?;
        Ok(device != peer && executor.peer().map_or(Ok(false), |link| link.enable_peer(peer))?)
    }

    pub(crate) fn enable_peer(&mut self, peer: c_int, flags: u32) -> Result {
        rule!(flags == 0, "the flags are {flags}, not zero");
        let device = self.current()?.device;
        if !self.can_access_peer(device as c_int, peer)? {
            return Err(NO_PEER_LINK);
        }
        if self.peers.insert((device, peer as usize)) { Ok(()) } else { Err(PEER_ALREADY_ENABLED) }
    }
}

/// The entry of a table of ranges that holds an address.
fn holding<T>(table: &BTreeMap<u64, T>, address: u64, bytes: fn(&T) -> u64) -> Option<(u64, &T)> {
    let (&start, entry) = table.range(..=address).next_back()?;
    (address - start < bytes(entry)).then_some((start, entry))
}
