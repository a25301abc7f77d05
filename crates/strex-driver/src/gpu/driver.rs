//! Starting a driver, the platform over it, and turning its statuses into errors.
//!
//! The driver and each device that is opened last as long as the process. Releasing a primary
//! context would reset it under any foreign code that forgot to retain it.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;

use parking_lot::Mutex;
use strex_platform::{DeviceInfo, Error, ErrorKind, Executor, Platform, Result, process};

use super::api::{self, Core, Graphs, Nodes, Paging, Queries};
use super::device::GpuExecutor;
use super::mappings::Mappings;
use super::records::Records;
use super::{DeviceId, Quirks, Vendor};
use crate::{Failure, Library, Outcome, text};

#[derive(Debug)]
pub(super) struct Driver<V: Vendor> {
    pub(super) vendor: V,
    pub(super) quirks: Quirks,
    pub(super) core: Core,
    pub(super) paging: Option<Paging>,
    pub(super) graphs: Option<Graphs>,
    pub(super) nodes: Option<Nodes>,
    pub(super) queries: Option<Queries>,
    pub(super) mappings: Mappings,
    pub(super) records: Option<Records>,
    count: usize,
    devices: Mutex<BTreeMap<usize, Arc<GpuExecutor<V>>>>,
}

/// Starts the driver in a library. Call it once in a process, and share the result.
///
/// # Safety
///
/// The library is the vendor's driver.
pub unsafe fn start<V: Vendor>(library: &Library, vendor: V) -> Result<Arc<dyn Platform>> {
    // SAFETY: `Vendor` vouches for the signatures of these names in its driver.
    let (core, paging, graphs, nodes, queries) = unsafe {
        (
            Core::load(library, &V::CORE),
            optional(Paging::load(library, &V::PAGING)),
            optional(Graphs::load(library, &V::GRAPHS)),
            optional(Nodes::load(library, &V::NODES)),
            optional(Queries::load(library, &V::QUERIES)),
        )
    };
    let core = core.map_err(|e| Error::new(e.kind(), format_args!("{e}; {}", V::REMEDY)))?;
    let quirks = vendor.quirks();
    let mut driver = Driver {
        paging: paging.filter(|_| quirks.pages_flaw.is_none()),
        records: quirks.events_need_streams.then(Records::default),
        mappings: Mappings::default(),
        count: 0,
        devices: Mutex::default(),
        vendor,
        quirks,
        core,
        graphs,
        nodes,
        queries,
    };

    let mut count = 0;
    // SAFETY: the flags must be zero, and the pointer is to a local.
    let started =
        unsafe { driver.core.init(0).and_then(|()| driver.core.device_count(&mut count)) };
    process::watch();
    let (status, cause) = match started {
        Ok(()) if count > 0 => {
            driver.count = count as usize;
            return Ok(Arc::new(GpuPlatform(Box::leak(Box::new(driver)))));
        }
        Ok(()) => (api::NO_DEVICE, "the driver counts no device".to_owned()),
        Err(failure) => (failure.status, driver.explain(failure)),
    };
    let (kind, remedy) = V::diagnose(status);
    Err(Error::new(kind, format_args!("{}: {cause}; {remedy}", library.path().display())))
}

fn optional<T>(table: Result<T>) -> Option<T> {
    table.inspect_err(|error| tracing::debug!(%error, "the driver lacks a capability")).ok()
}

impl<V: Vendor> Driver<V> {
    /// The error for a failed call.
    #[cold]
    pub(super) fn error(&self, failure: Failure) -> Error {
        let is_sticky =
            failure.status != api::DEINITIALIZED && self.vendor.is_sticky(&self.core, failure);
        let own_kind = if is_sticky { Some(ErrorKind::DeviceLost) } else { V::kind(failure) };
        let kind = own_kind.unwrap_or(match failure.status {
            api::INVALID_VALUE
            | api::INVALID_IMAGE
            | api::NO_IMAGE_FOR_DEVICE
            | api::INVALID_CODE
            | api::TOO_MANY_RESOURCES => ErrorKind::InvalidArgument,
            api::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            api::NOT_FOUND => ErrorKind::NotFound,
            api::NOT_SUPPORTED => ErrorKind::Unsupported,
            api::DEINITIALIZED => {
                let message = format_args!("{failure}: the driver has shut down");
                return Error::new(ErrorKind::ProcessGone, message);
            }
            _ => ErrorKind::Driver,
        });
        let mut message = self.explain(failure);
        if kind == ErrorKind::DeviceLost {
            message += "; earlier work on one of this process's cards faulted, and only a new \
                        process can use them";
        } else if failure.status == api::CAPTURE_INVALIDATED {
            message = format!("{message}; other code broke the capture: {}", V::CAPTURE_HAZARD);
        }
        self.vendor.clear_failure();
        Error::new(kind, message)
    }

    fn explain(&self, failure: Failure) -> String {
        let ask = |call: unsafe fn(&Core, c_int, *mut *const c_char) -> Outcome| {
            let mut words = std::ptr::null();
            // SAFETY: both calls take any status, and give a static string if they succeed.
            unsafe {
                call(&self.core, failure.status, &mut words).ok()?;
                (!words.is_null()).then(|| CStr::from_ptr(words).to_string_lossy())
            }
        };
        match (ask(Core::error_name), ask(Core::error_text)) {
            (Some(name), Some(text)) if name != text => format!("{failure} ({name}: {text})"),
            (Some(name), _) => format!("{failure} ({name})"),
            (None, _) => failure.to_string(),
        }
    }

    /// The driver's id for the device with that ordinal.
    pub(super) fn id(&self, ordinal: usize) -> Result<DeviceId> {
        process::check()?;
        if ordinal >= self.count {
            let (name, count) = (V::NAME, self.count);
            let message = format!("there is no {name} device {ordinal}: the platform has {count}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.vendor.device(ordinal as c_int).map_err(|f| self.error(f))
    }

    /// The device's id and description. No context is needed, or made.
    pub(super) fn identify(&self, ordinal: usize) -> Result<(DeviceId, DeviceInfo)> {
        let id = self.id(ordinal)?;
        let mut info = self.vendor.describe(ordinal, id).map_err(|f| self.error(f))?;
        let mut bus = [0u8; 64];
        // SAFETY: the size is the buffer's.
        match unsafe { self.core.pci_bus_id(bus.as_mut_ptr().cast(), bus.len() as c_int, id) } {
            Ok(()) => {
                info.description = info.description.with_pci_bus_id(text(&bus).to_lowercase());
            }
            Err(_) => self.vendor.clear_failure(),
        }
        Ok((id, info))
    }

    /// The one executor of a device.
    pub(super) fn device(&'static self, ordinal: usize) -> Result<Arc<GpuExecutor<V>>> {
        process::check()?;
        let mut devices = self.devices.lock();
        if let Some(device) = devices.get(&ordinal) {
            return Ok(device.clone());
        }
        let device = Arc::new(GpuExecutor::open(self, ordinal)?);
        process::watch();
        devices.insert(ordinal, device.clone());
        Ok(device)
    }
}

struct GpuPlatform<V: Vendor>(&'static Driver<V>);

impl<V: Vendor> std::fmt::Debug for GpuPlatform<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct(V::NAME).field("devices", &self.0.count).finish()
    }
}

// SAFETY: every executor is of the one loaded driver, and an ordinal is the driver's own.
unsafe impl<V: Vendor> Platform for GpuPlatform<V> {
    fn name(&self) -> &str {
        V::NAME
    }

    fn device_count(&self) -> Result<usize> {
        process::check().map(|()| self.0.count)
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        Ok(self.0.identify(ordinal)?.1)
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>> {
        Ok(self.0.device(ordinal)?)
    }
}
