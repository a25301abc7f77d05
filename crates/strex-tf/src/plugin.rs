//! The entry point, and the platform's callbacks.

use std::ffi::{CStr, CString, c_int};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;

use strex::{Device, Error, ErrorKind, Result};

use crate::abi::*;
use crate::boundary::{attempt, c_string, invalid, logged};
use crate::{executor, stats};

/// The platform's name and its devices' type.
pub(crate) const DEVICE_TYPE: &CStr = c"STREX";

/// What an `SP_Device` owns.
pub(crate) struct Opened {
    pub(crate) device: Device,
    pub(crate) main_stream_is_taken: AtomicBool,
    texts: [CString; 3],
}

impl SP_Device {
    pub(crate) fn open(ordinal: i32) -> Result<Self> {
        let device = strex::open(ordinal.try_into().map_err(invalid)?)?;
        let description = &device.info().description;
        let bus = description.pci_bus_id().unwrap_or_default();
        let texts = [description.name(), device.platform_name(), bus].map(c_string);
        let opened = Box::new(Opened { device, main_stream_is_taken: false.into(), texts });
        let [hardware_name, device_vendor, pci_bus_id] =
            opened.texts.each_ref().map(|text| text.as_c_str().into());
        let device_handle = Some(opened);
        Ok(Self {
            ordinal,
            device_handle,
            hardware_name,
            device_vendor,
            pci_bus_id,
            ..Self::default()
        })
    }

    pub(crate) fn opened(&self) -> Result<&Opened> {
        self.device_handle.as_deref().ok_or_else(|| invalid("the device is not open"))
    }

    pub(crate) fn get(&self) -> Result<&Device> {
        Ok(&self.opened()?.device)
    }
}

#[unsafe(no_mangle)]
extern "C" fn SE_InitPlugin(params: &mut SE_PlatformRegistrationParams, status: Status) {
    attempt(status, || {
        if params.major_version != SE_MAJOR {
            let theirs = params.major_version;
            let message = format!("TensorFlow has version {theirs} of the API, not {SE_MAJOR}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        stats::register()?;
        let name = DEVICE_TYPE.into();
        // `use_bfc_allocator` stays false, so that every tensor comes from strex's allocator.
        params.platform.fill(SP_Platform { name, r#type: name, ..Default::default() });
        params.platform_fns.fill(SP_PlatformFns {
            get_device_count: Some(get_device_count),
            create_device: Some(create_device),
            destroy_device: Some(destroy_device),
            create_device_fns: Some(create_device_fns),
            destroy_device_fns: Some(owns_nothing_for),
            create_stream_executor: Some(create_stream_executor),
            destroy_stream_executor: Some(owns_nothing_for),
            create_timer_fns: Some(create_timer_fns),
            destroy_timer_fns: Some(owns_nothing_for),
            ..Default::default()
        });
        params.destroy_platform = Some(owns_nothing);
        params.destroy_platform_fns = Some(owns_nothing);
        Ok(())
    });
}

extern "C" fn owns_nothing<T>(_: *mut T) {}

extern "C" fn owns_nothing_for<T>(_: &SP_Platform, _: *mut T) {}

/// TensorFlow aborts on some failures from here on, so a bad setting, or a device that does not
/// open, is logged and ends the list.
extern "C" fn get_device_count(_: &SP_Platform, count: &mut MaybeUninit<c_int>, _: Status) {
    // With no device at all, the error of opening the first one says why.
    let found = logged(|| Ok(strex::runtime()?.devices().len().max(1))).unwrap_or(0);
    count.write((0..found).map_while(|index| logged(|| strex::open(index))).count() as c_int);
}

extern "C" fn create_device(_: &SP_Platform, params: &mut SE_CreateDeviceParams, status: Status) {
    attempt(status, || SP_Device::open(params.ordinal).map(|device| params.device.fill(device)));
}

extern "C" fn destroy_device(_: &SP_Platform, device: &mut SP_Device) {
    executor::destroy(&SP_Device::default(), device.device_handle.take());
}

extern "C" fn create_device_fns(_: &SP_Platform, params: &mut SE_CreateDeviceFnsParams, _: Status) {
    params.device_fns.fill(SP_DeviceFns { get_numa_node: Some(numa_node), ..Default::default() });
}

extern "C" fn numa_node(device: &SP_Device) -> i32 {
    logged(|| Ok(device.get()?.numa_node())).flatten().map_or(-1, |node| node as i32)
}

extern "C" fn create_stream_executor(
    _: &SP_Platform,
    params: &mut SE_CreateStreamExecutorParams,
    _: Status,
) {
    params.stream_executor.fill(executor::callbacks());
}

extern "C" fn create_timer_fns(_: &SP_Platform, slot: Slot<SP_TimerFns>, _: Status) {
    slot.fill(SP_TimerFns { nanoseconds: Some(executor::nanoseconds), ..Default::default() });
}
