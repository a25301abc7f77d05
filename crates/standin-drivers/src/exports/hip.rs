//! `libamdhip64`, after `hip_runtime_api.h` of ROCm 6. Handles are `usize`, and addresses `u64`.

use std::ffi::{c_char, c_int, c_void};

use strex_platform::Grid;

use super::{AccessDesc, AllocationProp, Out, Text, array, elapsed, enqueue, set_access};
use super::{Location, card_name, uuid_digits, wait};
use crate::Vendor::Amd;
use crate::compiler::Image;
use crate::flaws::{HIP_VERSION, hip_release};
use crate::gate::{self, LAST_ERROR};
use crate::model::Place::{self, Device, Host, Unified};
use crate::model::{self, CURRENT_DEVICE, Driver, Rows, copy};
use crate::status::{self, Fault, INVALID_IMAGE, INVALID_VALUE, Result};

fn driver() -> Result<std::sync::MutexGuard<'static, Driver>> {
    model::lock(Amd)
}

/// `hipDeviceProp_tR0600`, with the fields that the stand-in leaves zero lumped together.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    luid_and_node_mask: [u32; 3],
    total_global_mem: u64,
    shared_mem_per_block: u64,
    regs_per_block: u32,
    warp_size: u32,
    mem_pitch: u64,
    max_threads_per_block: u32,
    max_threads_dim: [u32; 3],
    max_grid_size: [u32; 3],
    clock_rate: u32,
    total_const_mem: u64,
    major: u32,
    minor: u32,
    texture_alignments: [u64; 2],
    device_overlap: u32,
    multi_processor_count: u32,
    kernel_exec_timeout_enabled: u32,
    integrated: u32,
    before_gcn_arch_name: [u8; 760],
    gcn_arch_name: [u8; 256],
    after_gcn_arch_name: [u8; 56],
}

const _: () = assert!(size_of::<Properties>() == 1472);
const _: () = assert!(std::mem::offset_of!(Properties, gcn_arch_name) == 1160);

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(0))
}

fn properties(device: c_int) -> Result<Properties> {
    let driver = driver()?;
    let info = driver.info(device)?;
    let target = info.description.architecture().gfx();
    let (major, minor, _) = target.and_then(|target| target.version()).unwrap_or_default();
    Ok(Properties {
        name: padded(&card_name(info)),
        // HIP puts the hexadecimal digits themselves here, not the number that they spell.
        uuid: padded(&uuid_digits(info)),
        luid_and_node_mask: [0; 3],
        total_global_mem: info.total_memory,
        shared_mem_per_block: info.max_shared_bytes.into(),
        regs_per_block: 65_536,
        warp_size: info.wave_width,
        mem_pitch: i32::MAX as u64,
        max_threads_per_block: info.max_threads_per_block,
        max_threads_dim: [info.max_threads_per_block; 3],
        max_grid_size: [i32::MAX as u32, 65_536, 65_536],
        clock_rate: 0,
        total_const_mem: 0,
        major,
        minor,
        texture_alignments: [0; 2],
        device_overlap: 1,
        multi_processor_count: info.multiprocessors,
        kernel_exec_timeout_enabled: 0,
        integrated: info.is_integrated.into(),
        before_gcn_arch_name: [0; 760],
        gcn_arch_name: padded(&target.map(ToString::to_string).unwrap_or_default()),
        after_gcn_arch_name: [0; 56],
    })
}

fn device_attribute(attribute: u32, device: c_int) -> Result<c_int> {
    let driver = driver()?;
    let info = driver.info(device)?;
    Ok(match attribute {
        56 => info.max_threads_per_block,
        63 => info.multiprocessors,
        74 => info.max_shared_bytes,
        87 => info.wave_width,
        88 => 1,
        89 => (driver.page_size(device)?.is_some() && hip_release() > (6, 0)).into(),
        _ => return Err(Fault::Violation(format!("the stand-in lacks attribute {attribute}"))),
    } as c_int)
}

fn describe(error: c_int, part: usize, text: &Out<*const c_char>) -> Result {
    text.set(status::describe(Amd, error).ok_or(INVALID_VALUE)?[part].as_ptr())
}

/// The destination and the source that a `hipMemcpyKind` names.
fn places(kind: u32) -> Result<[Place; 2]> {
    match kind {
        0 => Ok([Host, Host]),
        1 => Ok([Device, Host]),
        2 => Ok([Host, Device]),
        3 => Ok([Device, Device]),
        4 => Ok([Unified, Unified]),
        _ => Err(Fault::Violation(format!("{kind} is not a kind of copy"))),
    }
}

/// HIP waits for the whole device before it frees. On a lost device it frees all the same.
fn free(release: impl FnOnce(&mut Driver) -> Result) -> Result {
    let waited = wait(Amd, Driver::context_fence);
    release(&mut *driver()?).and(waited)
}

exports! {
    Some(Amd);

    fn hipInit(flags: u32) {
        rule!(flags == 0, "the flags are {flags}, not zero");
        model::init(Amd)
    }
    fn hsa_init() { driver().map(|mut driver| driver.hold_rocr()) }
    fn hipDrvGetErrorName(error: c_int, text: Out<*const c_char>) { describe(error, 0, &text) }
    fn hipDrvGetErrorString(error: c_int, text: Out<*const c_char>) { describe(error, 1, &text) }
    fn hipRuntimeGetVersion(version: Out<c_int>) { version.set(*HIP_VERSION) }
    fn hipGetLastError() { Err(Fault::Status(LAST_ERROR.take())) }

    fn hipGetDeviceCount(count: Out<c_int>) {
        count.set(0)?;
        count.set(driver()?.device_count())
    }
    fn hipGetDevice(device: Out<c_int>) { device.set(CURRENT_DEVICE.get() as c_int) }
    fn hipSetDevice(device: c_int) {
        CURRENT_DEVICE.set(driver()?.ordinal(device)?);
        Ok(())
    }
    fn hipGetDevicePropertiesR0600(all: Out<Properties>, device: c_int) { all.set(properties(device)?) }
    fn hipDeviceGetAttribute(value: Out<c_int>, attribute: u32, device: c_int) {
        value.set(device_attribute(attribute, device)?)
    }
    fn hipDeviceGetPCIBusId(id: Out<u8>, room: c_int, device: c_int) {
        id.set_text(driver()?.info(device)?.description.pci_bus_id().unwrap_or_default(), room)
    }
    fn hipDeviceCanAccessPeer(can: Out<c_int>, device: c_int, peer: c_int) {
        can.set(driver()?.can_access_peer(device, peer)?.into())
    }
    fn hipDeviceEnablePeerAccess(peer: c_int, flags: u32) { driver()?.enable_peer(peer, flags) }
    fn hipDeviceSynchronize() {
        driver()?.break_captures()?;
        wait(Amd, Driver::context_fence)
    }
    fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        let range = driver()?.priority_range()?;
        least.offer(range.0).and(greatest.offer(range.1))
    }

    fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) {
        let info = driver()?.memory_info()?;
        free.offer(info.free).and(total.offer(info.total))
    }
    fn hipMalloc(address: Out<u64>, bytes: usize) {
        address.set(if bytes == 0 { 0 } else { driver()?.allocate(bytes)? })
    }
    fn hipFree(address: u64) { free(|driver| driver.free(address)) }
    fn hipHostMalloc(pointer: Out<u64>, bytes: usize, flags: u32) {
        pointer.set(driver()?.allocate_pinned(bytes, flags)?)
    }
    fn hipHostFree(pointer: u64) { free(|driver| driver.free_pinned(pointer)) }

    fn hipMallocAsync(address: Out<u64>, bytes: usize, stream: usize) {
        address.set(driver()?.allocate_pooled(bytes, stream)?)
    }
    // The real call does not block. This one must, since the simulator frees at once.
    fn hipFreeAsync(address: u64, stream: usize) {
        wait(Amd, |driver| driver.stream_fence(stream))?;
        driver()?.free(address)
    }
    fn hipDeviceGetDefaultMemPool(pool: Out<usize>, device: c_int) {
        pool.set(driver()?.default_pool(device)?)
    }
    fn hipMemPoolGetAttribute(pool: usize, attribute: u32, value: Out<u64>) {
        value.set(driver()?.pool_attribute(pool, attribute)?)
    }
    fn hipMemPoolSetAttribute(pool: usize, attribute: u32, value: *const u64) {
        // SAFETY: the value is read only for an attribute of 64 bits.
        driver()?.set_pool_attribute(pool, attribute, || unsafe { value.read_unaligned() })
    }
    fn hipMemPoolTrimTo(pool: usize, keep: usize) { driver()?.pool_attribute(pool, 4).map(drop) }

    fn hipMemGetAllocationGranularity(bytes: Out<usize>, prop: &AllocationProp, option: u32) {
        bytes.set(prop.granularity(Amd, option)?)
    }
    fn hipMemAddressReserve(address: Out<u64>, bytes: u64, alignment: u64, hint: u64, flags: u64) {
        address.set(driver()?.reserve(bytes, alignment, flags)?)
    }
    fn hipMemAddressFree(address: u64, bytes: u64) { driver()?.unreserve(address, bytes) }
    fn hipMemCreate(handle: Out<u64>, bytes: u64, prop: &AllocationProp, flags: u64) {
        handle.set(driver()?.create_physical(prop.device()?, bytes, false, flags)?)
    }
    fn hipMemRelease(handle: u64) { driver()?.release_physical(handle) }
    fn hipMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) {
        driver()?.map(address, bytes, offset, handle, flags)
    }
    fn hipMemUnmap(address: u64, bytes: u64) { driver()?.unmap(address, bytes) }
    fn hipMemGetAccess(flags: Out<u64>, location: &Location, address: u64) {
        flags.set(if driver()?.has_access(address, location.device()?)? { 3 } else { 0 })
    }
    fn hipMemSetAccess(address: u64, bytes: u64, list: *const AccessDesc, count: usize) {
        // SAFETY: the caller gives that many descriptions.
        set_access(Amd, address, bytes, unsafe { array(list, count) })
    }

    fn hipMemcpyHtoDAsync(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Amd, [Device.at(to), Host.at(from)], [bytes, 1], stream) }
    }
    fn hipMemcpyDtoHAsync(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Amd, [Host.at(to), Device.at(from)], [bytes, 1], stream) }
    }
    fn hipMemcpyDtoDAsync(to: u64, from: u64, bytes: usize, stream: usize) {
        // SAFETY: neither side is pageable.
        unsafe { copy(Amd, [Device.at(to), Device.at(from)], [bytes, 1], stream) }
    }
    fn hipMemcpyAsync(to: u64, from: u64, bytes: usize, kind: u32, stream: usize) {
        let [destination, source] = places(kind)?;
        // SAFETY: the caller gives that much host memory.
        unsafe { copy(Amd, [destination.at(to), source.at(from)], [bytes, 1], stream) }
    }
    fn hipMemcpy2DAsync(
        to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: usize, height: usize, kind: u32,
        stream: usize
    ) {
        let [destination, source] = places(kind)?;
        let to = Rows { pitch: to_pitch, ..destination.at(to) };
        let from = Rows { pitch: from_pitch, ..source.at(from) };
        // SAFETY: the caller gives host memory for every row.
        unsafe { copy(Amd, [to, from], [width, height], stream) }
    }
    fn hipMemset(to: u64, value: c_int, bytes: usize) {
        driver()?.break_captures()?;
        enqueue(Amd, |driver| driver.fill(to, &[value as u8], bytes, 0))?;
        wait(Amd, |driver| driver.stream_fence(0))
    }
    fn hipMemsetD8Async(to: u64, value: u8, count: usize, stream: usize) {
        enqueue(Amd, |driver| driver.fill(to, &[value], count, stream))
    }
    fn hipMemsetD16Async(to: u64, value: u16, count: usize, stream: usize) {
        enqueue(Amd, |driver| driver.fill(to, &value.to_ne_bytes(), count, stream))
    }
    fn hipMemsetD32Async(to: u64, value: c_int, count: usize, stream: usize) {
        enqueue(Amd, |driver| driver.fill(to, &value.to_ne_bytes(), count, stream))
    }

    fn hipStreamCreateWithFlags(stream: Out<usize>, flags: u32) {
        stream.set(driver()?.create_stream(flags, 0)?)
    }
    fn hipStreamCreateWithPriority(stream: Out<usize>, flags: u32, priority: c_int) {
        stream.set(driver()?.create_stream(flags, priority)?)
    }
    fn hipStreamDestroy(stream: usize) { driver()?.destroy_stream(stream) }
    fn hipStreamGetDevice(stream: usize, device: Out<c_int>) {
        let mut driver = driver()?;
        let (context, _) = driver.resolve(stream)?;
        device.set(driver.device_of(context)?)
    }
    fn hipStreamQuery(stream: usize) { enqueue(Amd, |driver| driver.stream_fence(stream)?.check_complete()) }
    fn hipStreamSynchronize(stream: usize) { wait(Amd, |driver| driver.stream_fence(stream)) }
    fn hipStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        enqueue(Amd, |driver| driver.wait_event(stream, event, flags))
    }

    fn hipEventCreateWithFlags(event: Out<usize>, flags: u32) {
        event.set(driver()?.create_event(flags)?)
    }
    fn hipEventDestroy(event: usize) { driver()?.destroy_event(event) }
    fn hipEventRecord(event: usize, stream: usize) {
        enqueue(Amd, |driver| driver.record_event(event, stream))
    }
    fn hipEventQuery(event: usize) {
        enqueue(Amd, |driver| driver.event_fence(event)?.check_complete())
    }
    fn hipEventSynchronize(event: usize) {
        rule!(hip_release() >= (6, 3), "before 6.3, HIP spins on an event whatever its flags");
        if gate::is_idle() {
            return Ok(());
        }
        let fence = driver()?.begin_sleep(event)?;
        let woken = fence.wait();
        driver()?.end_sleep(event).and(woken)
    }
    fn hipEventElapsedTime(time: Out<f32>, start: usize, end: usize) {
        time.set(elapsed(Amd, start, end)?)
    }

    fn hipModuleLoadData(module: Out<usize>, image: *const c_char) {
        // SAFETY: the caller gives a whole image, which differs from the header before it ends.
        let image = unsafe { Image::read(image) }.ok_or(INVALID_IMAGE)?;
        module.set(driver()?.load_module(&image)?)
    }
    fn hipModuleUnload(module: usize) { driver()?.unload_module(module) }
    fn hipModuleGetFunction(function: Out<usize>, module: usize, name: Text) {
        function.set(driver()?.find_function(module, name.get()?)?)
    }
    fn hipModuleGetGlobal(address: Out<u64>, bytes: Out<usize>, module: usize, name: Text) {
        let (start, size) = driver()?.find_variable(module, name.get()?)?;
        address.set(start)?;
        bytes.set(size)
    }
    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>, function: usize, threads: c_int, shared_bytes: usize
    ) {
        blocks.set(driver()?.occupancy(function, threads, shared_bytes)?)
    }
    fn hipFuncGetAttribute(value: Out<c_int>, attribute: u32, function: usize) {
        value.set(driver()?.function_attribute(function, attribute)?)
    }
    fn hipModuleLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: usize, values: *const *const c_void,
        extra: *const *const c_void
    ) {
        enqueue(Amd, |driver| {
            let grid = Grid::new([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
            let grid = grid.with_shared_bytes(shared_bytes);
            // SAFETY: the caller gives the kernel's arguments, and vouches for the kernel.
            unsafe { driver.launch(function, grid, stream, values, extra) }
        })
    }

    fn hipStreamBeginCapture(stream: usize, mode: u32) { driver()?.begin_capture(stream, mode) }
    fn hipStreamEndCapture(stream: usize, graph: Out<usize>) { graph.set(driver()?.end_capture(stream)?) }
    fn hipStreamIsCapturing(stream: usize, status: Out<u32>) {
        status.set(driver()?.capture_status(stream)?)
    }
    fn hipGraphInstantiateWithFlags(executable: Out<usize>, graph: usize, flags: u64) {
        executable.set(driver()?.instantiate(graph, flags)?)
    }
    fn hipGraphDestroy(graph: usize) { driver()?.destroy_graph(graph) }
    fn hipGraphLaunch(executable: usize, stream: usize) {
        enqueue(Amd, |driver| driver.launch_graph(executable, stream))
    }
    fn hipGraphExecDestroy(executable: usize) { driver()?.destroy_executable(executable) }
}

node_exports! { Some(Amd);
    hipStreamGetCaptureInfo_v2 hipStreamUpdateCaptureDependencies
    hipGraphAddChildGraphNode hipGraphAddEventRecordNode
}
