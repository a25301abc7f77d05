//! Every library and symbol that this backend uses.
//!
//! Attributes, options, handle types and structs come from cudarc. The symbols are resolved here, because
//! cudarc's own calls panic on a missing library or symbol, return a Rust enum that a newer driver's
//! code would make undefined, and choose versioned symbols when they are built, not when they run.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUcontext, CUuuid};
use strex_driver::gpu::api::{CoreNames, GraphNames, NodeNames, PagingNames, QueryNames};
use strex_driver::gpu::rtc::RtcNames;
use strex_driver::{constants, symbols};
use strex_platform::{FunctionHandle, ModuleHandle, StreamHandle};

pub(crate) const DRIVER_FILES: &[&str] = &["libcuda.so.1", "libcuda.so"];
pub(crate) const COMPILER_FILES: &[&str] = &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"];

pub(crate) const CORE: CoreNames = CoreNames {
    init: "cuInit",
    error_name: "cuGetErrorName",
    error_text: "cuGetErrorString",
    device_count: "cuDeviceGetCount",
    pci_bus_id: "cuDeviceGetPCIBusId",
    can_access_peer: "cuDeviceCanAccessPeer",
    memory_info: "cuMemGetInfo_v2",
    allocate: "cuMemAlloc_v2",
    free: "cuMemFree_v2",
    allocate_pinned: "cuMemHostAlloc",
    free_pinned: "cuMemFreeHost",
    priority_range: "cuCtxGetStreamPriorityRange",
    create_stream: "cuStreamCreateWithPriority",
    destroy_stream: "cuStreamDestroy_v2",
    query_stream: "cuStreamQuery",
    synchronize_stream: "cuStreamSynchronize",
    upload: "cuMemcpyHtoDAsync_v2",
    download: "cuMemcpyDtoHAsync_v2",
    copy: "cuMemcpyDtoDAsync_v2",
    fill8: "cuMemsetD8Async",
    fill16: "cuMemsetD16Async",
    fill32: "cuMemsetD32Async",
    create_event: "cuEventCreate",
    destroy_event: "cuEventDestroy_v2",
    record_event: "cuEventRecord",
    wait_event: "cuStreamWaitEvent",
    query_event: "cuEventQuery",
    synchronize_event: "cuEventSynchronize",
    elapsed: "cuEventElapsedTime",
    unload_module: "cuModuleUnload",
    function: "cuModuleGetFunction",
    launch: "cuLaunchKernel",
};

pub(crate) const PAGING: PagingNames = PagingNames {
    page_size: "cuMemGetAllocationGranularity",
    reserve: "cuMemAddressReserve",
    unreserve: "cuMemAddressFree",
    create: "cuMemCreate",
    release: "cuMemRelease",
    map: "cuMemMap",
    unmap: "cuMemUnmap",
    set_access: "cuMemSetAccess",
};

pub(crate) const GRAPHS: GraphNames = GraphNames {
    begin_capture: "cuStreamBeginCapture_v2",
    end_capture: "cuStreamEndCapture",
    instantiate: "cuGraphInstantiateWithFlags",
    destroy: "cuGraphDestroy",
    launch: "cuGraphLaunch",
    destroy_ready: "cuGraphExecDestroy",
};

pub(crate) const NODES: NodeNames = NodeNames {
    capture_info: "cuStreamGetCaptureInfo_v2",
    set_frontier: "cuStreamUpdateCaptureDependencies",
    add_graph: "cuGraphAddChildGraphNode",
    add_record: "cuGraphAddEventRecordNode",
};

pub(crate) const QUERIES: QueryNames = QueryNames {
    variable: "cuModuleGetGlobal_v2",
    attribute: "cuFuncGetAttribute",
    occupancy: "cuOccupancyMaxActiveBlocksPerMultiprocessor",
};

pub(crate) const CUBIN: RtcNames = RtcNames {
    create: "nvrtcCreateProgram",
    destroy: "nvrtcDestroyProgram",
    add_name: "nvrtcAddNameExpression",
    compile: "nvrtcCompileProgram",
    lowered_name: "nvrtcGetLoweredName",
    log_size: "nvrtcGetProgramLogSize",
    log: "nvrtcGetProgramLog",
    image_size: "nvrtcGetCUBINSize",
    image: "nvrtcGetCUBIN",
};

pub(crate) const PTX: RtcNames =
    RtcNames { image_size: "nvrtcGetPTXSize", image: "nvrtcGetPTX", ..CUBIN };

constants! {
    /// Statuses, which not every version of cudarc's bindings has.
    pub(crate) const CONSTANTS;
    CUDA_ERROR_STUB_LIBRARY: c_int = 34;
    CUDA_ERROR_ECC_UNCORRECTABLE: c_int = 214;
    CUDA_ERROR_NVLINK_UNCORRECTABLE: c_int = 220;
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION: c_int = 222;
    CUDA_ERROR_CONTAINED: c_int = 226;
    CUDA_ERROR_ILLEGAL_ADDRESS: c_int = 700;
    CUDA_ERROR_LAUNCH_TIMEOUT: c_int = 702;
    CUDA_ERROR_CONTEXT_IS_DESTROYED: c_int = 709;
    CUDA_ERROR_ASSERT: c_int = 710;
    CUDA_ERROR_TOO_MANY_PEERS: c_int = 711;
    CUDA_ERROR_HARDWARE_STACK_ERROR: c_int = 714;
    CUDA_ERROR_LAUNCH_FAILED: c_int = 719;
    CUDA_ERROR_TENSOR_MEMORY_LEAK: c_int = 721;
    CUDA_ERROR_SYSTEM_NOT_READY: c_int = 802;
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: c_int = 803;
    CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: c_int = 804;
    CUDA_ERROR_MPS_CLIENT_TERMINATED: c_int = 810;
    CUDA_ERROR_EXTERNAL_DEVICE: c_int = 911;
    CUDA_ERROR_UNKNOWN: c_int = 999;
}

symbols! {
    /// Read first, so that an old driver is called old, whatever else it lacks.
    pub(crate) struct Version {
        fn cuDriverGetVersion(version: *mut c_int);
    }

    /// The required calls that HIP has in another shape, or not at all.
    pub(crate) struct Own {
        fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
        fn cuDeviceGetName(name: *mut c_char, size: c_int, device: c_int);
        fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: c_int);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
        fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: c_int);
        fn cuCtxGetCurrent(context: *mut CUcontext);
        fn cuCtxSetCurrent(context: CUcontext);
        fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
        fn cuStreamGetCtx(stream: StreamHandle, context: *mut CUcontext);
        fn cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: StreamHandle);
        fn cuModuleLoadDataEx(
            module: *mut ModuleHandle,
            image: *const c_void,
            count: c_uint,
            options: *mut c_uint,
            values: *mut *mut c_void
        );
        fn cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: FunctionHandle);
        fn cuFuncSetAttribute(function: FunctionHandle, attribute: c_uint, value: c_int);
    }

    /// Optional: drivers have it from CUDA 12.4.
    pub(crate) struct Reflection {
        fn cuFuncGetParamInfo(
            function: FunctionHandle,
            index: usize,
            offset: *mut usize,
            size: *mut usize
        );
    }

    /// What NVRTC has besides the shared calls.
    pub(crate) struct OwnRtc {
        fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
        fn nvrtcGetNumSupportedArchs(count: *mut c_int);
        fn nvrtcGetSupportedArchs(capabilities: *mut c_int);
    }
}
