//! The structs of `stream_executor.h`.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::{SE_EventStatus, Slot, Status, Text};
use crate::executor::{Event, Timer};
use crate::plugin::Opened;

/// The major version of the API.
pub(crate) const SE_MAJOR: i32 = 0;

pub(crate) type Out<T> = &'static mut MaybeUninit<T>;
pub(crate) type StatusCallback = unsafe extern "C" fn(*mut c_void, Status);

type Platform = &'static SP_Platform;
type Device = &'static SP_Device;
type Stream = &'static strex::Stream;
type Source = &'static SP_DeviceMemoryBase;
type Target = &'static mut SP_DeviceMemoryBase;

macro_rules! callback {
    (($($parameter:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($parameter),*) $(-> $result)?>
    };
}

structs! {
    SP_StreamOptions {
        ext: *mut c_void,
        has_priority: u8,
        priority: c_int,
    }
    SP_TimerFns {
        ext: *mut c_void,
        nanoseconds: callback!((&'static Timer) -> u64),
    }
    SP_AllocatorStats {
        num_allocs: i64,
        bytes_in_use: i64,
        peak_bytes_in_use: i64,
        largest_alloc_size: i64,
        has_bytes_limit: i8,
        bytes_limit: i64,
        bytes_reserved: i64,
        peak_bytes_reserved: i64,
        has_bytes_reservable_limit: i8,
        bytes_reservable_limit: i64,
        largest_free_block_bytes: i64,
    }
    SP_DeviceMemoryBase {
        ext: *mut c_void,
        opaque: *mut c_void,
        size: u64,
        payload: u64,
    }
    SP_Device {
        ext: *mut c_void,
        ordinal: i32,
        device_handle: Option<Box<Opened>>,
        hardware_name: Text,
        device_vendor: Text,
        pci_bus_id: Text,
    }
    SE_CreateDeviceParams {
        ext: *mut c_void,
        ordinal: i32,
        device: Slot<SP_Device>,
    }
    SP_DeviceFns {
        ext: *mut c_void,
        get_numa_node: callback!((Device) -> i32),
        get_memory_bandwidth: callback!((Device) -> i64),
        get_gflops: callback!((Device) -> f64),
    }
    SE_CreateDeviceFnsParams {
        ext: *mut c_void,
        device_fns: Slot<SP_DeviceFns>,
    }
    SP_StreamExecutor {
        ext: *mut c_void,
        allocate: callback!((Device, u64, i64, Slot<SP_DeviceMemoryBase>)),
        deallocate: callback!((Device, Target)),
        host_memory_allocate: callback!((Device, u64) -> *mut c_void),
        host_memory_deallocate: callback!((Device, *mut c_void)),
        unified_memory_allocate: callback!((Device, u64) -> *mut c_void),
        unified_memory_deallocate: callback!((Device, *mut c_void)),
        get_allocator_stats: callback!((Device, Slot<SP_AllocatorStats>) -> u8),
        device_memory_usage: callback!((Device, Out<i64>, Out<i64>) -> u8),
        create_stream: callback!((Device, Out<Box<strex::Stream>>, Status)),
        destroy_stream: callback!((Device, Option<Box<strex::Stream>>)),
        create_stream_dependency: callback!((Device, Stream, Stream, Status)),
        get_stream_status: callback!((Device, Stream, Status)),
        create_event: callback!((Device, Out<Box<Event>>, Status)),
        destroy_event: callback!((Device, Option<Box<Event>>)),
        get_event_status: callback!((Device, &'static Event) -> SE_EventStatus),
        record_event: callback!((Device, Stream, &'static Event, Status)),
        wait_for_event: callback!((Device, Stream, &'static Event, Status)),
        create_timer: callback!((Device, Out<Box<Timer>>, Status)),
        destroy_timer: callback!((Device, Option<Box<Timer>>)),
        start_timer: callback!((Device, Stream, &'static Timer, Status)),
        stop_timer: callback!((Device, Stream, &'static Timer, Status)),
        memcpy_dtoh: callback!((Device, Stream, *mut c_void, Source, u64, Status)),
        memcpy_htod: callback!((Device, Stream, Target, *const c_void, u64, Status)),
        memcpy_dtod: callback!((Device, Stream, Target, Source, u64, Status)),
        sync_memcpy_dtoh: callback!((Device, *mut c_void, Source, u64, Status)),
        sync_memcpy_htod: callback!((Device, Target, *const c_void, u64, Status)),
        sync_memcpy_dtod: callback!((Device, Target, Source, u64, Status)),
        block_host_for_event: callback!((Device, &'static Event, Status)),
        block_host_until_done: callback!((Device, Stream, Status)),
        synchronize_all_activity: callback!((Device, Status)),
        mem_zero: callback!((Device, Stream, Target, u64, Status)),
        memset: callback!((Device, Stream, Target, u8, u64, Status)),
        memset32: callback!((Device, Stream, Target, u32, u64, Status)),
        host_callback: callback!((Device, Stream, StatusCallback, *mut c_void) -> u8),
        create_stream_with_options:
            callback!((Device, Option<&'static SP_StreamOptions>, Out<Box<strex::Stream>>, Status)),
    }
    SE_CreateStreamExecutorParams {
        ext: *mut c_void,
        stream_executor: Slot<SP_StreamExecutor>,
    }
    SP_Platform {
        ext: *mut c_void,
        name: Text,
        r#type: Text,
        supports_unified_memory: u8,
        use_bfc_allocator: u8,
        force_memory_growth: u8,
    }
    SP_PlatformFns {
        ext: *mut c_void,
        get_device_count: callback!((Platform, Out<c_int>, Status)),
        create_device: callback!((Platform, &'static mut SE_CreateDeviceParams, Status)),
        destroy_device: callback!((Platform, &'static mut SP_Device)),
        create_device_fns: callback!((Platform, &'static mut SE_CreateDeviceFnsParams, Status)),
        destroy_device_fns: callback!((Platform, *mut SP_DeviceFns)),
        create_stream_executor:
            callback!((Platform, &'static mut SE_CreateStreamExecutorParams, Status)),
        destroy_stream_executor: callback!((Platform, *mut SP_StreamExecutor)),
        create_timer_fns: callback!((Platform, Slot<SP_TimerFns>, Status)),
        destroy_timer_fns: callback!((Platform, *mut SP_TimerFns)),
    }
    SE_PlatformRegistrationParams {
        ext: *mut c_void,
        major_version: i32,
        minor_version: i32,
        patch_version: i32,
        platform: Slot<SP_Platform>,
        platform_fns: Slot<SP_PlatformFns>,
        destroy_platform: callback!((*mut SP_Platform)),
        destroy_platform_fns: callback!((*mut SP_PlatformFns)),
    }
}
