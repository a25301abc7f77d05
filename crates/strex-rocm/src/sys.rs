//! Every library, symbol, constant and struct that this backend uses.
//!
//! `tests/vendor.rs` checks each against AMD's own declarations.

use std::ffi::{c_char, c_int, c_uint, c_void};

use strex_driver::gpu::api::{
    Address, CoreNames, GraphNames, NodeNames, Pages, PagingNames, QueryNames,
};
use strex_driver::gpu::rtc::RtcNames;
use strex_driver::{constants, symbols};
use strex_platform::{ModuleHandle, StreamHandle};

/// ROCm 5 is looked for only to say that it is too old.
pub(crate) const DRIVER_FILES: &[&str] =
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so", "libamdhip64.so.5"];
pub(crate) const COMPILER_FILES: &[&str] = &["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"];
pub(crate) const COMGR_FILES: &[&str] =
    &["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];

pub(crate) const CORE: CoreNames = CoreNames {
    init: "hipInit",
    error_name: "hipDrvGetErrorName",
    error_text: "hipDrvGetErrorString",
    device_count: "hipGetDeviceCount",
    pci_bus_id: "hipDeviceGetPCIBusId",
    can_access_peer: "hipDeviceCanAccessPeer",
    memory_info: "hipMemGetInfo",
    allocate: "hipMalloc",
    free: "hipFree",
    allocate_pinned: "hipHostMalloc",
    free_pinned: "hipHostFree",
    priority_range: "hipDeviceGetStreamPriorityRange",
    create_stream: "hipStreamCreateWithPriority",
    destroy_stream: "hipStreamDestroy",
    query_stream: "hipStreamQuery",
    synchronize_stream: "hipStreamSynchronize",
    upload: "hipMemcpyHtoDAsync",
    download: "hipMemcpyDtoHAsync",
    copy: "hipMemcpyDtoDAsync",
    fill8: "hipMemsetD8Async",
    fill16: "hipMemsetD16Async",
    fill32: "hipMemsetD32Async",
    create_event: "hipEventCreateWithFlags",
    destroy_event: "hipEventDestroy",
    record_event: "hipEventRecord",
    wait_event: "hipStreamWaitEvent",
    query_event: "hipEventQuery",
    synchronize_event: "hipEventSynchronize",
    elapsed: "hipEventElapsedTime",
    unload_module: "hipModuleUnload",
    function: "hipModuleGetFunction",
    launch: "hipModuleLaunchKernel",
};

pub(crate) const PAGING: PagingNames = PagingNames {
    page_size: "hipMemGetAllocationGranularity",
    reserve: "hipMemAddressReserve",
    unreserve: "hipMemAddressFree",
    create: "hipMemCreate",
    release: "hipMemRelease",
    map: "hipMemMap",
    unmap: "hipMemUnmap",
    set_access: "hipMemSetAccess",
};

pub(crate) const GRAPHS: GraphNames = GraphNames {
    begin_capture: "hipStreamBeginCapture",
    end_capture: "hipStreamEndCapture",
    instantiate: "hipGraphInstantiateWithFlags",
    destroy: "hipGraphDestroy",
    launch: "hipGraphLaunch",
    destroy_ready: "hipGraphExecDestroy",
};

pub(crate) const NODES: NodeNames = NodeNames {
    capture_info: "hipStreamGetCaptureInfo_v2",
    set_frontier: "hipStreamUpdateCaptureDependencies",
    add_graph: "hipGraphAddChildGraphNode",
    add_record: "hipGraphAddEventRecordNode",
};

pub(crate) const QUERIES: QueryNames = QueryNames {
    variable: "hipModuleGetGlobal",
    attribute: "hipFuncGetAttribute",
    occupancy: "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
};

pub(crate) const RTC: RtcNames = RtcNames {
    create: "hiprtcCreateProgram",
    destroy: "hiprtcDestroyProgram",
    add_name: "hiprtcAddNameExpression",
    compile: "hiprtcCompileProgram",
    lowered_name: "hiprtcGetLoweredName",
    log_size: "hiprtcGetProgramLogSize",
    log: "hiprtcGetProgramLog",
    image_size: "hiprtcGetCodeSize",
    image: "hiprtcGetCode",
};

symbols! {
    /// ROCm 6 introduced this symbol, so a library without it is too old.
    pub(crate) struct Rocm6 {
        fn hipGetDevicePropertiesR0600(properties: *mut Properties, device: c_int);
    }

    /// The required calls that CUDA has in another shape, or not at all.
    pub(crate) struct Own {
        fn hipRuntimeGetVersion(version: *mut c_int);
        fn hipGetLastError();
        fn hipGetDevice(device: *mut c_int);
        fn hipSetDevice(device: c_int);
        fn hipDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
        fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
        fn hipStreamGetDevice(stream: StreamHandle, device: *mut c_int);
        fn hipMemcpy2DAsync(
            to: Address, to_pitch: usize,
            from: Address, from_pitch: usize,
            row_bytes: usize, rows: usize,
            kind: c_uint,
            stream: StreamHandle
        );
        fn hipModuleLoadData(module: *mut ModuleHandle, image: *const c_void);
    }

    /// What it takes to find a mapping that failed in silence, and to give its memory back.
    pub(crate) struct MapCheck {
        fn hipMemGetAccess(rights: *mut u64, location: *const Location, address: Address);
        fn hipMemRelease(pages: Pages);
    }

    /// ROCr, the runtime under HIP, whose symbols are found through HIP. It counts its users.
    pub(crate) struct Rocr {
        fn hsa_init();
    }

    /// The targets that hipRTC's compiler knows: looked for through hipRTC, then in comgr's files.
    pub(crate) struct Comgr {
        fn amd_comgr_get_isa_count(count: *mut usize);
        fn amd_comgr_get_isa_name(index: usize, name: *mut *const c_char);
    }
}

constants! {
    /// The values that only HIP has.
    pub(crate) const CONSTANTS;
    hipErrorInvalidConfiguration: c_int = 9;
    hipErrorInvalidDevice: c_int = 101;
    hipErrorSharedObjectInitFailed: c_int = 303;
    hipErrorIllegalAddress: c_int = 700;
    hipErrorLaunchTimeOut: c_int = 702;
    hipErrorAssert: c_int = 710;
    hipErrorLaunchFailure: c_int = 719;
    hipMemcpyHostToDevice: c_uint = 1;
    hipMemcpyDeviceToHost: c_uint = 2;
    hipMemcpyDeviceToDevice: c_uint = 3;
    hipDeviceAttributeVirtualMemoryManagementSupported: c_uint = 89;
}

/// comgr's version, which tells the release of ROCm that hipRTC is from. It returns no status.
pub(crate) const COMGR_VERSION: &str = "amd_comgr_get_version";
pub(crate) type ComgrVersion = unsafe extern "C" fn(major: *mut usize, minor: *mut usize);

/// `hipMemLocation`.
#[repr(C)]
pub(crate) struct Location {
    pub(crate) kind: c_uint,
    pub(crate) id: c_int,
}

/// `hipDeviceProp_tR0600`, with the fields that are not read left as padding.
#[repr(C)]
#[allow(non_snake_case)]
pub(crate) struct Properties {
    pub(crate) name: [u8; 256],
    pub(crate) uuid: [u8; 16],
    _luid: [u8; 16],
    pub(crate) totalGlobalMem: usize,
    pub(crate) sharedMemPerBlock: usize,
    _registers: u32,
    pub(crate) warpSize: u32,
    _pitch: usize,
    pub(crate) maxThreadsPerBlock: u32,
    _limits: [u8; 64],
    pub(crate) multiProcessorCount: u32,
    _timeout: u32,
    pub(crate) integrated: u32,
    _features: [u8; 760],
    pub(crate) gcnArchName: [u8; 256],
    _rest: [u8; 56],
}
