//! The peer that has no runtime at all: bare calls to the CUDA or HIP library that strex loaded.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Result, anyhow};
use strex::Device;
use strex_driver::gpu::api::{self, GraphNames, Graphs};
use strex_driver::{Library, Outcome, symbols};
use strex_platform::{EventHandle, FunctionHandle, GraphHandle, ModuleHandle, StreamHandle};

/// `CU_MEMPOOL_ATTR_RELEASE_THRESHOLD`, and `hipMemPoolAttrReleaseThreshold`.
pub(crate) const RELEASE_THRESHOLD: c_uint = 4;

symbols! {
    pub(crate) struct Calls(CallNames) {
        fn allocate(address: *mut u64, bytes: usize);
        fn free(address: u64);
        fn allocate_pinned(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        fn free_pinned(pointer: *mut c_void);
        fn fill(to: u64, value: u8, count: usize, stream: StreamHandle);
        fn upload(to: u64, from: *const c_void, bytes: usize, stream: StreamHandle);
        fn download(to: *mut c_void, from: u64, bytes: usize, stream: StreamHandle);
        fn create_stream(stream: *mut StreamHandle, flags: c_uint);
        fn destroy_stream(stream: StreamHandle);
        fn synchronize(stream: StreamHandle);
        fn create_event(event: *mut EventHandle, flags: c_uint);
        fn destroy_event(event: EventHandle);
        fn record(event: EventHandle, stream: StreamHandle);
        fn wait(stream: StreamHandle, event: EventHandle, flags: c_uint);
        fn load_module(module: *mut ModuleHandle, image: *const c_void);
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

    pub(crate) struct Pools(PoolNames) {
        fn default_pool(pool: *mut usize, device: c_int);
        fn set_attribute(pool: usize, attribute: c_uint, value: *const u64);
        fn trim(pool: usize, keep: usize);
        fn allocate(address: *mut u64, bytes: usize, stream: StreamHandle);
        fn free(address: u64, stream: StreamHandle);
    }
}

pub(crate) struct Vendor {
    files: &'static [&'static str],
    pub(crate) calls: CallNames,
    pub(crate) pools: PoolNames,
    graphs: GraphNames,
}

const CUDA: Vendor = Vendor {
    files: &["libcuda.so.1", "libcuda.so"],
    calls: CallNames {
        allocate: "cuMemAlloc_v2",
        free: "cuMemFree_v2",
        allocate_pinned: "cuMemHostAlloc",
        free_pinned: "cuMemFreeHost",
        fill: "cuMemsetD8Async",
        upload: "cuMemcpyHtoDAsync_v2",
        download: "cuMemcpyDtoHAsync_v2",
        create_stream: "cuStreamCreate",
        destroy_stream: "cuStreamDestroy_v2",
        synchronize: "cuStreamSynchronize",
        create_event: "cuEventCreate",
        destroy_event: "cuEventDestroy_v2",
        record: "cuEventRecord",
        wait: "cuStreamWaitEvent",
        load_module: "cuModuleLoadData",
        unload_module: "cuModuleUnload",
        function: "cuModuleGetFunction",
        launch: "cuLaunchKernel",
    },
    pools: PoolNames {
        default_pool: "cuDeviceGetDefaultMemPool",
        set_attribute: "cuMemPoolSetAttribute",
        trim: "cuMemPoolTrimTo",
        allocate: "cuMemAllocAsync",
        free: "cuMemFreeAsync",
    },
    graphs: GraphNames {
        begin_capture: "cuStreamBeginCapture_v2",
        end_capture: "cuStreamEndCapture",
        instantiate: "cuGraphInstantiateWithFlags",
        destroy: "cuGraphDestroy",
        launch: "cuGraphLaunch",
        destroy_ready: "cuGraphExecDestroy",
    },
};

const HIP: Vendor = Vendor {
    files: &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
    calls: CallNames {
        allocate: "hipMalloc",
        free: "hipFree",
        allocate_pinned: "hipHostMalloc",
        free_pinned: "hipHostFree",
        fill: "hipMemsetD8Async",
        upload: "hipMemcpyHtoDAsync",
        download: "hipMemcpyDtoHAsync",
        create_stream: "hipStreamCreateWithFlags",
        destroy_stream: "hipStreamDestroy",
        synchronize: "hipStreamSynchronize",
        create_event: "hipEventCreateWithFlags",
        destroy_event: "hipEventDestroy",
        record: "hipEventRecord",
        wait: "hipStreamWaitEvent",
        load_module: "hipModuleLoadData",
        unload_module: "hipModuleUnload",
        function: "hipModuleGetFunction",
        launch: "hipModuleLaunchKernel",
    },
    pools: PoolNames {
        default_pool: "hipDeviceGetDefaultMemPool",
        set_attribute: "hipMemPoolSetAttribute",
        trim: "hipMemPoolTrimTo",
        allocate: "hipMallocAsync",
        free: "hipFreeAsync",
    },
    graphs: GraphNames {
        begin_capture: "hipStreamBeginCapture",
        end_capture: "hipStreamEndCapture",
        instantiate: "hipGraphInstantiateWithFlags",
        destroy: "hipGraphDestroy",
        launch: "hipGraphLaunch",
        destroy_ready: "hipGraphExecDestroy",
    },
};

impl Vendor {
    /// The device's vendor, if it has a driver.
    pub(crate) fn of(device: &Device) -> Option<&'static Self> {
        match device.platform_name() {
            "cuda" => Some(&CUDA),
            "rocm" => Some(&HIP),
            _ => None,
        }
    }
}

/// Turns a failed call into an error.
pub(crate) fn checked<T>(outcome: Outcome<T>) -> Result<T> {
    outcome.map_err(|failure| anyhow!("{failure}"))
}

#[derive(Default)]
struct Owned {
    graphs: Vec<GraphHandle>,
    events: Vec<EventHandle>,
    memory: Vec<u64>,
    pinned: Vec<*mut c_void>,
}

/// The driver, with two streams and the kernels. All that it makes lasts until it is dropped.
///
/// It leaves the device current on its thread, and cannot move to another.
pub(crate) struct Raw {
    pub(crate) vendor: &'static Vendor,
    pub(crate) library: Library,
    pub(crate) calls: Calls,
    pub(crate) graphs: Option<Graphs>,
    pub(crate) streams: [StreamHandle; 2],
    module: ModuleHandle,
    /// HIP reads a module's image again when it looks a kernel up.
    _image: Vec<u64>,
    owned: RefCell<Owned>,
}

impl Raw {
    /// # Safety
    ///
    /// The device's compiler made the image.
    pub(crate) unsafe fn open(
        device: &Device,
        vendor: &'static Vendor,
        image: &[u8],
    ) -> Result<Self> {
        crate::executor(device)?.make_current()?;
        // An image is aligned, and PTX ends in a NUL.
        let mut words = vec![0u64; image.len() / 8 + 1];
        for (word, bytes) in words.iter_mut().zip(image.chunks(8)) {
            *word = u64::from_ne_bytes(std::array::from_fn(|i| bytes.get(i).copied().unwrap_or(0)));
        }
        let (mut streams, mut module) = ([StreamHandle(0); 2], ModuleHandle(0));
        // SAFETY: strex has loaded this library, and the signatures are those of the vendors' headers.
        // The caller vouches for the image, and the other pointers are to locals.
        unsafe {
            let library = Library::find(vendor.files, &[])?;
            let calls = Calls::load(&library, &vendor.calls)?;
            let graphs = Graphs::load(&library, &vendor.graphs).ok();
            for stream in &mut streams {
                checked(calls.create_stream(stream, api::STREAM_NON_BLOCKING))?;
            }
            checked(calls.load_module(&mut module, words.as_ptr().cast()))?;
            let owned = RefCell::default();
            Ok(Self { vendor, library, calls, graphs, streams, module, _image: words, owned })
        }
    }

    pub(crate) fn function(&self, name: &CStr) -> Result<FunctionHandle> {
        let mut function = FunctionHandle(0);
        // SAFETY: the module is live, and the pointers are valid.
        checked(unsafe { self.calls.function(&mut function, self.module, name.as_ptr()) })?;
        Ok(function)
    }

    /// Device memory, already filled with zeros.
    pub(crate) fn zeros(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        checked(unsafe { self.calls.allocate(&mut address, bytes) })?;
        self.owned.borrow_mut().memory.push(address);
        // SAFETY: the memory is new.
        checked(unsafe { self.calls.fill(address, 0, bytes, self.streams[0]) })?;
        self.synchronize().map(|()| address)
    }

    /// Pinned memory, filled with zeros.
    pub(crate) fn pinned(&self, bytes: usize) -> Result<*mut c_void> {
        let mut pointer = null_mut();
        // SAFETY: the pointer is to a local, and the memory is new.
        unsafe {
            checked(self.calls.allocate_pinned(&mut pointer, bytes, 0))?;
            pointer.write_bytes(0, bytes);
        }
        self.owned.borrow_mut().pinned.push(pointer);
        Ok(pointer)
    }

    /// Events of the cheapest kind. HIP forbids recording one again while it is pending.
    pub(crate) fn events(&self, count: usize) -> Result<Vec<EventHandle>> {
        let create = |_| {
            let mut event = EventHandle(0);
            // SAFETY: the pointer is to a local.
            checked(unsafe { self.calls.create_event(&mut event, api::EVENT_UNTIMED) })?;
            self.owned.borrow_mut().events.push(event);
            Ok(event)
        };
        (0..count).map(create).collect()
    }

    /// Captures what `body` queues on the first stream.
    pub(crate) fn capture(
        &self,
        graphs: &Graphs,
        body: impl FnOnce() -> Result<()>,
    ) -> Result<GraphHandle> {
        let (mut graph, mut ready) = (0, GraphHandle(0));
        // SAFETY: the stream is live, and the pointers are to locals.
        unsafe {
            checked(graphs.begin_capture(self.streams[0], api::CAPTURE_RELAXED))?;
            body().and(checked(graphs.end_capture(self.streams[0], &mut graph)))?;
            checked(graphs.instantiate(&mut ready, graph, 0).and(graphs.destroy(graph)))?;
        }
        self.owned.borrow_mut().graphs.push(ready);
        Ok(ready)
    }

    /// Launches one block of a kernel that takes `N` pointers and an `unsigned`.
    ///
    /// # Safety
    ///
    /// The kernel has those parameters, and its memory is live and ordered by the caller.
    #[inline]
    pub(crate) unsafe fn launch<const N: usize>(
        &self,
        function: FunctionHandle,
        threads: u32,
        stream: StreamHandle,
        (mut addresses, mut number): ([u64; N], u32),
    ) -> Result<()> {
        let mut values = [null_mut::<c_void>(); 4];
        for (value, address) in values.iter_mut().zip(&mut addresses) {
            *value = std::ptr::from_mut(address).cast();
        }
        values[N] = (&raw mut number).cast();
        let values = values.as_mut_ptr();
        // SAFETY: the caller's promise.
        checked(unsafe {
            self.calls.launch(function, 1, 1, 1, threads, 1, 1, 0, stream, values, null_mut())
        })
    }

    /// Waits for both streams.
    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the streams are live.
        checked(
            self.streams.iter().try_for_each(|&stream| unsafe { self.calls.synchronize(stream) }),
        )
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let Owned { graphs, events, memory, pinned } = self.owned.take();
        let calls = &self.calls;
        // SAFETY: this owns every object, and releases none unless its work is complete.
        let released = self.synchronize().and_then(|()| unsafe {
            if let Some(table) = &self.graphs {
                checked(graphs.into_iter().try_for_each(|graph| table.destroy_ready(graph)))?;
            }
            checked(events.into_iter().try_for_each(|event| calls.destroy_event(event)))?;
            checked(memory.into_iter().try_for_each(|address| calls.free(address)))?;
            checked(pinned.into_iter().try_for_each(|pointer| calls.free_pinned(pointer)))?;
            checked(self.streams.into_iter().try_for_each(|stream| calls.destroy_stream(stream)))?;
            checked(calls.unload_module(self.module))
        });
        if let Err(error) = released {
            eprintln!("releasing the raw peer: {error}");
        }
    }
}
