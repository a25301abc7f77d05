//! The calls, constants and structs that have the same shape in both vendors' drivers.
//!
//! A backend supplies only the names. Statuses are plain integers, so that a code newer than strex
//! is an error and not undefined behaviour. Each backend's vendor tests check everything here
//! against its vendor's declarations.

use std::ffi::{c_char, c_int, c_uint, c_void};

use strex_platform::{
    EventHandle, FunctionHandle, GraphHandle, ModuleHandle, NodeHandle, StreamHandle,
};

use crate::{constants, symbols};

/// A device address.
pub type Address = u64;
/// Physical memory that can be mapped.
pub type Pages = u64;
/// A captured graph's *description*, such as a `CUgraph`. It must be instantiated before it can be
/// launched.
pub type Graph = usize;

symbols! {
    /// The calls that every usable driver has.
    pub struct Core(CoreNames) {
        fn init(flags: c_uint);
        fn error_name(status: c_int, name: *mut *const c_char);
        fn error_text(status: c_int, text: *mut *const c_char);
        fn device_count(count: *mut c_int);
        fn pci_bus_id(text: *mut c_char, size: c_int, device: c_int);
        fn can_access_peer(can: *mut c_int, device: c_int, peer: c_int);

        fn memory_info(free: *mut usize, total: *mut usize);
        fn allocate(address: *mut Address, bytes: usize);
        fn free(address: Address);
        fn allocate_pinned(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        fn free_pinned(pointer: *mut c_void);

        fn priority_range(lowest: *mut c_int, highest: *mut c_int);
        fn create_stream(stream: *mut StreamHandle, flags: c_uint, priority: c_int);
        fn destroy_stream(stream: StreamHandle);
        fn query_stream(stream: StreamHandle);
        fn synchronize_stream(stream: StreamHandle);
        fn upload(to: Address, from: *const c_void, bytes: usize, stream: StreamHandle);
        fn download(to: *mut c_void, from: Address, bytes: usize, stream: StreamHandle);
        fn copy(to: Address, from: Address, bytes: usize, stream: StreamHandle);
        fn fill8(to: Address, value: u8, count: usize, stream: StreamHandle);
        fn fill16(to: Address, value: u16, count: usize, stream: StreamHandle);
        fn fill32(to: Address, value: u32, count: usize, stream: StreamHandle);

        fn create_event(event: *mut EventHandle, flags: c_uint);
        fn destroy_event(event: EventHandle);
        fn record_event(event: EventHandle, stream: StreamHandle);
        fn wait_event(stream: StreamHandle, event: EventHandle, flags: c_uint);
        fn query_event(event: EventHandle);
        fn synchronize_event(event: EventHandle);
        fn elapsed(milliseconds: *mut f32, start: EventHandle, end: EventHandle);

        fn unload_module(module: ModuleHandle);
        fn function(function: *mut FunctionHandle, module: ModuleHandle, name: *const c_char);
        fn launch(
            function: FunctionHandle,
            blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
            threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
            shared_bytes: c_uint,
            stream: StreamHandle,
            arguments: *mut *mut c_void,
            extra: *mut *mut c_void
        );
    }

    /// The calls behind virtual memory. A driver that lacks one lacks the capability.
    pub struct Paging(PagingNames) {
        fn page_size(bytes: *mut usize, properties: *const PageProperties, which: c_uint);
        fn reserve(address: *mut Address, bytes: usize, alignment: usize, hint: Address, flags: u64);
        fn unreserve(address: Address, bytes: usize);
        fn create(pages: *mut Pages, bytes: usize, properties: *const PageProperties, flags: u64);
        fn release(pages: Pages);
        fn map(address: Address, bytes: usize, offset: usize, pages: Pages, flags: u64);
        fn unmap(address: Address, bytes: usize);
        fn set_access(address: Address, bytes: usize, access: *const PageAccess, count: usize);
    }

    /// The calls behind capture. A driver that lacks one lacks the capability.
    pub struct Graphs(GraphNames) {
        fn begin_capture(stream: StreamHandle, mode: c_uint);
        fn end_capture(stream: StreamHandle, graph: *mut Graph);
        fn instantiate(ready: *mut GraphHandle, graph: Graph, flags: u64);
        fn destroy(graph: Graph);
        fn launch(ready: GraphHandle, stream: StreamHandle);
        fn destroy_ready(ready: GraphHandle);
    }

    /// The calls that shape a graph during its capture. A driver that lacks one lacks the capability.
    pub struct Nodes(NodeNames) {
        fn capture_info(
            stream: StreamHandle,
            status: *mut c_uint,
            id: *mut u64,
            graph: *mut Graph,
            frontier: *mut *const NodeHandle,
            count: *mut usize
        );
        fn set_frontier(stream: StreamHandle, nodes: *mut NodeHandle, count: usize, flags: c_uint);
        fn add_graph(node: *mut NodeHandle, graph: Graph, after: *const NodeHandle, count: usize, inner: Graph);
        fn add_record(node: *mut NodeHandle, graph: Graph, after: *const NodeHandle, count: usize, event: EventHandle);
    }

    /// The calls behind variables and occupancy. A driver that lacks one lacks both capabilities.
    pub struct Queries(QueryNames) {
        fn variable(address: *mut Address, bytes: *mut usize, module: ModuleHandle, name: *const c_char);
        fn attribute(value: *mut c_int, attribute: c_uint, function: FunctionHandle);
        fn occupancy(blocks: *mut c_int, function: FunctionHandle, threads: c_int, shared_bytes: usize);
    }
}

constants! {
    /// The values that both drivers agree on.
    pub const CONSTANTS;
    INVALID_VALUE: c_int = 1;
    OUT_OF_MEMORY: c_int = 2;
    DEINITIALIZED: c_int = 4;
    NO_DEVICE: c_int = 100;
    INVALID_IMAGE: c_int = 200;
    NO_IMAGE_FOR_DEVICE: c_int = 209;
    INVALID_CODE: c_int = 218;
    NOT_FOUND: c_int = 500;
    NOT_READY: c_int = 600;
    TOO_MANY_RESOURCES: c_int = 701;
    PEER_ALREADY_ENABLED: c_int = 704;
    NOT_SUPPORTED: c_int = 801;
    CAPTURE_INVALIDATED: c_int = 901;
    PINNED_PORTABLE: c_uint = 1;
    PINNED_MAPPED: c_uint = 2;
    STREAM_NON_BLOCKING: c_uint = 1;
    STREAM_LEGACY: usize = 1;
    STREAM_PER_THREAD: usize = 2;
    EVENT_BLOCKING: c_uint = 1;
    EVENT_UNTIMED: c_uint = 2;
    CAPTURE_RELAXED: c_uint = 2;
    CAPTURE_ACTIVE: c_uint = 1;
    FRONTIER_REPLACE: c_uint = 1;
    PAGE_SIZE_RECOMMENDED: c_uint = 1;
    PAGES_RESIDENT: c_uint = 1;
    LOCATION_DEVICE: c_uint = 1;
    ACCESS_READ_WRITE: c_uint = 3;
    KERNEL_MAX_THREADS: c_uint = 0;
    KERNEL_SHARED_BYTES: c_uint = 1;
    KERNEL_LOCAL_BYTES: c_uint = 3;
    KERNEL_REGISTERS: c_uint = 4;
}

/// What kind of physical memory to create, and on which device.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct PageProperties {
    pub kind: c_uint,
    pub export_kinds: c_uint,
    pub location: c_uint,
    pub device: c_int,
    pub windows_metadata: usize,
    pub compression: u8,
    pub rdma_capable: u8,
    pub other_flags: [u8; 6],
}

/// One device's rights to a mapping.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct PageAccess {
    pub location: c_uint,
    pub device: c_int,
    pub rights: c_uint,
}
