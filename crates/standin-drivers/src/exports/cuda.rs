//! `libcuda`, after `cuda.h` of CUDA 13. Handles are `usize`, and addresses `u64`.

use std::ffi::{c_char, c_int, c_void};

use strex_platform::Grid;

use super::{AccessDesc, AllocationProp, Out, Text, array, elapsed, enqueue, set_access};
use super::{card_name, uuid_digits, wait};
use crate::Vendor::Nvidia;
use crate::compiler::Image;
use crate::flaws::CUDA_VERSION;
use crate::model::Place::{self, Device, Host, Unified};
use crate::model::{self, CURRENT_CONTEXT, DEFAULT_SHARED_BYTES, Driver, Rows, copy};
use crate::status::{self, Fault, INVALID_IMAGE, INVALID_VALUE, Result};

fn driver() -> Result<std::sync::MutexGuard<'static, Driver>> {
    model::lock(Nvidia)
}

/// One side of `CUDA_MEMCPY2D`.
#[derive(Debug)]
#[repr(C)]
struct Side {
    x_in_bytes: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: usize,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Debug)]
#[repr(C)]
struct Memcpy2D {
    source: Side,
    destination: Side,
    width_in_bytes: usize,
    height: usize,
}

impl Side {
    fn rows(&self) -> Result<Rows> {
        let (place, base): (Place, u64) = match self.memory_type {
            1 => (Host, self.host),
            2 => (Device, self.device),
            4 => (Unified, self.device),
            other => {
                return Err(Fault::Violation(format!("{other} is not a type of linear memory")));
            }
        };
        Ok(Rows { place, address: base + self.y * self.pitch + self.x_in_bytes, pitch: self.pitch })
    }
}

fn device_attribute(attribute: u32, device: c_int) -> Result<c_int> {
    let driver = driver()?;
    let info = driver.info(device)?;
    let capability = info.description.architecture().capability();
    Ok(match attribute {
        1..=3 => info.max_threads_per_block,
        4 => 64,
        5 => i32::MAX as u32,
        6 | 7 => 65_535,
        8 => DEFAULT_SHARED_BYTES,
        10 => info.wave_width,
        11 => i32::MAX as u32,
        16 => info.multiprocessors,
        18 => info.is_integrated.into(),
        41 | 110 | 115 => 1,
        75 => capability.map_or(0, |capability| capability.major()),
        76 => capability.map_or(0, |capability| capability.minor()),
        97 => info.max_shared_bytes,
        102 => driver.page_size(device)?.is_some().into(),
        _ => return Err(Fault::Violation(format!("the stand-in lacks attribute {attribute}"))),
    } as c_int)
}

fn describe(error: c_int, part: usize, text: &Out<*const c_char>) -> Result {
    let found = status::describe(Nvidia, error);
    text.set(found.map_or(std::ptr::null(), |parts| parts[part].as_ptr()))?;
    found.map(drop).ok_or(INVALID_VALUE)
}

fn uuid(device: c_int) -> Result<[u8; 16]> {
    let digits = uuid_digits(driver()?.info(device)?);
    Ok(u128::from_str_radix(&digits, 16).unwrap_or(0).to_be_bytes())
}

/// # Safety
///
/// The image is whole.
unsafe fn load(image: *const c_char) -> Result<usize> {
    // SAFETY: a whole image of any format differs from the header before it ends.
    let image = unsafe { Image::read(image) }.ok_or(INVALID_IMAGE)?;
    driver()?.load_module(&image)
}

exports! {
    Some(Nvidia);

    fn cuInit(flags: u32) {
        rule!(flags == 0, "the flags are {flags}, not zero");
        model::init(Nvidia)
    }
    fn cuDriverGetVersion(version: Out<c_int>) { version.set(*CUDA_VERSION) }
    fn cuGetErrorName(error: c_int, text: Out<*const c_char>) { describe(error, 0, &text) }
    fn cuGetErrorString(error: c_int, text: Out<*const c_char>) { describe(error, 1, &text) }

    fn cuDeviceGetCount(count: Out<c_int>) { count.set(driver()?.device_count()) }
    fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) {
        device.set(driver()?.ordinal(ordinal)? as c_int)
    }
    fn cuDeviceGetName(name: Out<u8>, room: c_int, device: c_int) {
        name.set_text(&card_name(driver()?.info(device)?), room)
    }
    fn cuDeviceGetPCIBusId(id: Out<u8>, room: c_int, device: c_int) {
        id.set_text(driver()?.info(device)?.description.pci_bus_id().unwrap_or_default(), room)
    }
    fn cuDeviceGetUuid_v2(id: Out<[u8; 16]>, device: c_int) { id.set(uuid(device)?) }
    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: c_int) {
        bytes.set(driver()?.info(device)?.total_memory)
    }
    fn cuDeviceGetAttribute(value: Out<c_int>, attribute: u32, device: c_int) {
        value.set(device_attribute(attribute, device)?)
    }
    fn cuDeviceCanAccessPeer(can: Out<c_int>, device: c_int, peer: c_int) {
        can.set(driver()?.can_access_peer(device, peer)?.into())
    }

    fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: c_int) {
        context.set(driver()?.retain_primary(device)?)
    }
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) { driver()?.release_primary(device) }
    fn cuDevicePrimaryCtxGetState(device: c_int, flags: Out<u32>, active: Out<c_int>) {
        flags.set(0)?;
        active.set(driver()?.has_primary(device)?.into())
    }
    fn cuCtxCreate_v2(context: Out<usize>, flags: u32, device: c_int) {
        CURRENT_CONTEXT.set(driver()?.create_context(device)?);
        context.set(CURRENT_CONTEXT.get())
    }
    fn cuCtxGetCurrent(context: Out<usize>) { context.set(CURRENT_CONTEXT.get()) }
    fn cuCtxSetCurrent(context: usize) {
        if context != 0 {
            enqueue(Nvidia, |driver| driver.device_of(context).map(drop))?;
        }
        CURRENT_CONTEXT.set(context);
        Ok(())
    }
    fn cuCtxGetDevice(device: Out<c_int>) { device.set(driver()?.current_device()?) }
    fn cuCtxSynchronize() {
        driver()?.break_captures()?;
        wait(Nvidia, Driver::context_fence)
    }
    fn cuCtxEnablePeerAccess(peer: usize, flags: u32) {
        let mut driver = driver()?;
        let peer = driver.device_of(peer)?;
        driver.enable_peer(peer, flags)
    }
    fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        let range = driver()?.priority_range()?;
        least.offer(range.0).and(greatest.offer(range.1))
    }

    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        let info = driver()?.memory_info()?;
        free.offer(info.free).and(total.offer(info.total))
    }
    fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) { address.set(driver()?.allocate(bytes)?) }
    fn cuMemFree_v2(address: u64) { driver()?.free(address) }
    fn cuMemHostAlloc(pointer: Out<u64>, bytes: usize, flags: u32) {
        pointer.set(driver()?.allocate_pinned(bytes, flags)?)
    }
    fn cuMemFreeHost(pointer: u64) { driver()?.free_pinned(pointer) }

    fn cuMemAllocAsync(address: Out<u64>, bytes: usize, stream: usize) {
        address.set(driver()?.allocate_pooled(bytes, stream)?)
    }
    // The real call does not block. This one must, since the simulator frees at once.
    fn cuMemFreeAsync(address: u64, stream: usize) {
        wait(Nvidia, |driver| driver.stream_fence(stream))?;
        driver()?.free(address)
    }
    fn cuDeviceGetDefaultMemPool(pool: Out<usize>, device: c_int) {
        pool.set(driver()?.default_pool(device)?)
    }
    fn cuDeviceGetMemPool(pool: Out<usize>, device: c_int) {
        pool.set(driver()?.default_pool(device)?)
    }
    fn cuMemPoolGetAttribute(pool: usize, attribute: u32, value: Out<u64>) {
        value.set(driver()?.pool_attribute(pool, attribute)?)
    }
    fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: *const u64) {
        // SAFETY: the value is read only for an attribute of 64 bits.
        driver()?.set_pool_attribute(pool, attribute, || unsafe { value.read_unaligned() })
    }
    fn cuMemPoolTrimTo(pool: usize, keep: usize) { driver()?.pool_attribute(pool, 4).map(drop) }

    fn cuMemGetAllocationGranularity(bytes: Out<usize>, prop: &AllocationProp, option: u32) {
        bytes.set(prop.granularity(Nvidia, option)?)
    }
    fn cuMemAddressReserve(address: Out<u64>, bytes: u64, alignment: u64, hint: u64, flags: u64) {
        address.set(driver()?.reserve(bytes, alignment, flags)?)
    }
    fn cuMemAddressFree(address: u64, bytes: u64) { driver()?.unreserve(address, bytes) }
    fn cuMemCreate(handle: Out<u64>, bytes: u64, prop: &AllocationProp, flags: u64) {
        handle.set(driver()?.create_physical(prop.device()?, bytes, prop.is_rdma_capable != 0, flags)?)
    }
    fn cuMemRelease(handle: u64) { driver()?.release_physical(handle) }
    fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) {
        driver()?.map(address, bytes, offset, handle, flags)
    }
    fn cuMemUnmap(address: u64, bytes: u64) { driver()?.unmap(address, bytes) }
    fn cuMemSetAccess(address: u64, bytes: u64, list: *const AccessDesc, count: usize) {
        // SAFETY: the caller gives that many descriptions.
        set_access(Nvidia, address, bytes, unsafe { array(list, count) })
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Nvidia, [Device.at(to), Host.at(from)], [bytes, 1], stream) }
    }
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Nvidia, [Host.at(to), Device.at(from)], [bytes, 1], stream) }
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: neither side is pageable.
        unsafe { copy(Nvidia, [Device.at(to), Device.at(from)], [bytes, 1], stream) }
    }
    fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Nvidia, [Device.at(to), Host.at(from)], [bytes, 1], 0) }?;
        wait(Nvidia, |driver| driver.stream_fence(0))
    }
    fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Nvidia, [Host.at(to), Device.at(from)], [bytes, 1], 0) }?;
        wait(Nvidia, |driver| driver.stream_fence(0))
    }
    fn cuMemcpy2DAsync_v2(what: &Memcpy2D, stream: usize) {
        let sides = [what.destination.rows()?, what.source.rows()?];
        // SAFETY: the caller gives host memory for every row.
        unsafe { copy(Nvidia, sides, [what.width_in_bytes, what.height], stream) }
    }
    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: usize) {
        enqueue(Nvidia, |driver| driver.fill(to, &[value], count, stream))
    }
    fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: usize) {
        enqueue(Nvidia, |driver| driver.fill(to, &value.to_ne_bytes(), count, stream))
    }
    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: usize) {
        enqueue(Nvidia, |driver| driver.fill(to, &value.to_ne_bytes(), count, stream))
    }

    fn cuStreamCreate(stream: Out<usize>, flags: u32) {
        stream.set(driver()?.create_stream(flags, 0)?)
    }
    fn cuStreamCreateWithPriority(stream: Out<usize>, flags: u32, priority: c_int) {
        stream.set(driver()?.create_stream(flags, priority)?)
    }
    fn cuStreamDestroy_v2(stream: usize) { driver()?.destroy_stream(stream) }
    fn cuStreamGetCtx(stream: usize, context: Out<usize>) { context.set(driver()?.resolve(stream)?.0) }
    fn cuStreamQuery(stream: usize) { enqueue(Nvidia, |driver| driver.stream_fence(stream)?.check_complete()) }
    fn cuStreamSynchronize(stream: usize) { wait(Nvidia, |driver| driver.stream_fence(stream)) }
    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        enqueue(Nvidia, |driver| driver.wait_event(stream, event, flags))
    }

    fn cuEventCreate(event: Out<usize>, flags: u32) { event.set(driver()?.create_event(flags)?) }
    fn cuEventDestroy_v2(event: usize) { driver()?.destroy_event(event) }
    fn cuEventRecord(event: usize, stream: usize) {
        enqueue(Nvidia, |driver| driver.record_event(event, stream))
    }
    fn cuEventQuery(event: usize) {
        enqueue(Nvidia, |driver| driver.event_fence(event)?.check_complete())
    }
    fn cuEventSynchronize(event: usize) { wait(Nvidia, |driver| driver.event_fence(event)) }
    fn cuEventElapsedTime(time: Out<f32>, start: usize, end: usize) {
        time.set(elapsed(Nvidia, start, end)?)
    }
    fn cuEventElapsedTime_v2(time: Out<f32>, start: usize, end: usize) {
        time.set(elapsed(Nvidia, start, end)?)
    }

    fn cuModuleLoadData(module: Out<usize>, image: *const c_char) {
        // SAFETY: the caller gives a whole image.
        module.set(unsafe { load(image) }?)
    }
    fn cuModuleLoadDataEx(
        module: Out<usize>, image: *const c_char, count: u32, options: *const u32, values: *const usize
    ) {
        rule!(count == 0 || !(options.is_null() || values.is_null()), "the options are missing");
        // SAFETY: the caller gives a whole image.
        module.set(unsafe { load(image) }?)
    }
    fn cuModuleUnload(module: usize) { driver()?.unload_module(module) }
    fn cuModuleGetFunction(function: Out<usize>, module: usize, name: Text) {
        function.set(driver()?.find_function(module, name.get()?)?)
    }
    fn cuModuleGetGlobal_v2(address: Out<u64>, bytes: Out<usize>, module: usize, name: Text) {
        let (start, size) = driver()?.find_variable(module, name.get()?)?;
        address.set(start)?;
        bytes.set(size)
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>, function: usize, threads: c_int, shared_bytes: usize
    ) {
        blocks.set(driver()?.occupancy(function, threads, shared_bytes)?)
    }
    fn cuFuncGetAttribute(value: Out<c_int>, attribute: u32, function: usize) {
        value.set(driver()?.function_attribute(function, attribute)?)
    }
    fn cuFuncSetAttribute(function: usize, attribute: u32, value: c_int) {
        rule!(attribute == 8, "the stand-in cannot set attribute {attribute}");
        driver()?.set_max_shared_bytes(function, value)
    }
    fn cuFuncGetParamInfo(function: usize, index: usize, offset: Out<usize>, size: Out<usize>) {
        let mut driver = driver()?;
        let parameters = driver.function(function)?.parameters.get(..=index).ok_or(INVALID_VALUE)?;
        let end = parameters.iter().map(|parameter| parameter.size()).fold(0usize, |end, size| {
            end.next_multiple_of(1 << size.trailing_zeros().min(3)) + size
        });
        offset.set(end - parameters[index].size())?;
        size.offer(parameters[index].size())
    }
    fn cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: usize, values: *const *const c_void,
        extra: *const *const c_void
    ) {
        enqueue(Nvidia, |driver| {
            let grid = Grid::new([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
            let grid = grid.with_shared_bytes(shared_bytes);
            // SAFETY: the caller gives the kernel's arguments, and vouches for the kernel.
            unsafe { driver.launch(function, grid, stream, values, extra) }
        })
    }

    fn cuStreamBeginCapture_v2(stream: usize, mode: u32) { driver()?.begin_capture(stream, mode) }
    fn cuStreamEndCapture(stream: usize, graph: Out<usize>) { graph.set(driver()?.end_capture(stream)?) }
    fn cuStreamIsCapturing(stream: usize, status: Out<u32>) {
        status.set(driver()?.capture_status(stream)?)
    }
    fn cuGraphInstantiateWithFlags(executable: Out<usize>, graph: usize, flags: u64) {
        executable.set(driver()?.instantiate(graph, flags)?)
    }
    fn cuGraphDestroy(graph: usize) { driver()?.destroy_graph(graph) }
    fn cuGraphLaunch(executable: usize, stream: usize) {
        enqueue(Nvidia, |driver| driver.launch_graph(executable, stream))
    }
    fn cuGraphExecDestroy(executable: usize) { driver()?.destroy_executable(executable) }
}

node_exports! { Some(Nvidia);
    cuStreamGetCaptureInfo_v2 cuStreamUpdateCaptureDependencies
    cuGraphAddChildGraphNode cuGraphAddEventRecordNode
}
