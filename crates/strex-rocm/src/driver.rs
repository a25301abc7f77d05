//! What HIP does differently from the shared implementation.
//!
//! HIP has a current device where CUDA has a current context. A context here is the device's number
//! plus one, since zero means none.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};

use strex_driver::gpu::{self, Context, DeviceId, Quirks, Ranges, Sleep, Vendor, api};
use strex_driver::{Failure, Library, Outcome, installed, text};
use strex_platform::{
    ContextHandle, Description, DeviceInfo, Direction, Error, ErrorKind, FunctionHandle, Grid,
    ModuleHandle, Platform, Result, Source, StreamHandle, Transfer,
};

use crate::compiler;
use crate::sys::{self, Location, MapCheck, Own, Properties, Rocm6, Rocr};

/// HIP's major and minor version.
type Release = (c_int, c_int);

#[derive(Debug)]
struct Hip {
    calls: Own,
    rocm6: Rocm6,
    map_check: Option<MapCheck>,
    rocr: Option<Rocr>,
    release: Release,
    folder: PathBuf,
    /// Looked for when the first device is opened.
    ranges: OnceLock<Option<Ranges>>,
}

pub(crate) fn start() -> Result<Arc<dyn Platform>> {
    let advise = |error: Error| Error::new(error.kind(), format_args!("{error}; {}", Hip::REMEDY));
    // SAFETY: a library of that name is HIP, whose signatures `sys` declares.
    unsafe {
        let library =
            Library::find(sys::DRIVER_FILES, &installed::rocm_libraries()).map_err(advise)?;
        let rocm6 =
            Rocm6::load(&library).map_err(|error| advise(error.context("HIP is too old")))?;
        let calls = Own::load(&library).map_err(advise)?;
        // This fails if there is no device, and `gpu::start` then says so in its own words.
        let mut version = 0;
        let _ = calls.hipRuntimeGetVersion(&mut version);
        let release = (version / 10_000_000, version / 100_000 % 100);
        let (map_check, folder) = (MapCheck::load(&library).ok(), library.folder().to_owned());
        let rocr = Rocr::load(&library).ok();
        gpu::start(
            &library,
            Hip { calls, rocm6, map_check, rocr, release, folder, ranges: OnceLock::new() },
        )
    }
}

fn context_of(device: DeviceId) -> Context {
    device as Context + 1
}

fn device_of(context: Context) -> DeviceId {
    (context - 1) as DeviceId
}

// SAFETY: the vendor tests check the names against AMD's declarations, whose rules each method follows.
unsafe impl Vendor for Hip {
    const NAME: &str = "rocm";
    const CORE: api::CoreNames = sys::CORE;
    const PAGING: api::PagingNames = sys::PAGING;
    const GRAPHS: api::GraphNames = sys::GRAPHS;
    const NODES: api::NodeNames = sys::NODES;
    const QUERIES: api::QueryNames = sys::QUERIES;
    const REMEDY: &str =
        "to use an AMD GPU, install ROCm 6 or later, or set ROCM_PATH to its folder";
    const CAPTURE_HAZARD: &str = "HIP ends every capture in the process if any thread makes a \
                                  blocking copy or fill, or synchronizes a whole device";

    fn quirks(&self) -> Quirks {
        let pages_flaw = match self.release {
            (6, 0) => Some("HIP 6.0 cannot map pages"),
            (6, 1) => Some(
                "pages are not safe on HIP 6.1, which cannot map part of an address range and \
                 crashes after trying",
            ),
            _ => None,
        };
        Quirks {
            // AMD calls its virtual memory beta.
            pages_by_default: false,
            pages_flaw: pages_flaw.map(|flaw| format!("{flaw}; use regions, or ROCm 6.2 or later")),
            runs_span_mappings: self.release >= (6, 4),
            // If a captured pitched copy spans two mappings, HIP 6.3 crashes, and 7.2 cannot
            // instantiate the graph.
            rows_span_mappings: false,
            // On 6.0 and 6.1, the work after a graph can overtake one of its branches. 6.2 is untested.
            graphs_branch: self.release >= (6, 3),
            events_need_streams: true,
            sleep: if self.release >= (6, 3) { Sleep::LocksEvent } else { Sleep::Never },
        }
    }

    fn diagnose(status: c_int) -> (ErrorKind, &'static str) {
        match status {
            api::NO_DEVICE | sys::hipErrorInvalidDevice => (
                ErrorKind::Absent,
                "if there is an AMD GPU, check ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and this \
                 user's access to /dev/kfd",
            ),
            _ => (
                ErrorKind::BrokenDriver,
                "check ROCm with rocminfo, and reinstall it if that fails",
            ),
        }
    }

    fn kind(failure: Failure) -> Option<ErrorKind> {
        match failure.status {
            // From a launch, this is also how HIP refuses a block beyond the kernel's launch bounds.
            // If the device did fault, the next wait says so.
            sys::hipErrorLaunchFailure if failure.call == sys::CORE.launch => {
                Some(ErrorKind::InvalidArgument)
            }
            // HIP 6.0 gives this status for an image that it refuses.
            sys::hipErrorSharedObjectInitFailed if failure.call == "hipModuleLoadData" => {
                Some(ErrorKind::InvalidArgument)
            }
            sys::hipErrorInvalidConfiguration => Some(ErrorKind::InvalidArgument),
            sys::hipErrorIllegalAddress
            | sys::hipErrorLaunchTimeOut
            | sys::hipErrorAssert
            | sys::hipErrorLaunchFailure => Some(ErrorKind::DeviceLost),
            _ => None,
        }
    }

    /// After a fault, ROCm 7 answers every call with one status, which may be an ordinary one such as
    /// "invalid value". `hipGetDevice` has no other reason to fail.
    fn is_sticky(&self, _: &api::Core, _: Failure) -> bool {
        self.current().is_err()
    }

    fn clear_failure(&self) {
        // SAFETY: the call has no arguments.
        let _ = unsafe { self.calls.hipGetLastError() };
    }

    fn device(&self, ordinal: c_int) -> Outcome<DeviceId> {
        Ok(ordinal)
    }

    fn describe(&self, ordinal: usize, device: DeviceId) -> Outcome<DeviceInfo> {
        // SAFETY: the struct is all integers, and has the size that the symbol's version fixes.
        let properties = unsafe {
            let mut properties: Properties = std::mem::zeroed();
            self.rocm6.hipGetDevicePropertiesR0600(&mut properties, device)?;
            properties
        };
        let mut description = Description::new(ordinal, text(&properties.name));
        if let Ok(target) = text(&properties.gcnArchName).parse::<strex_desc::GfxTarget>() {
            description = description.with_architecture(target.into());
        }
        let mut info = DeviceInfo::new(description, properties.totalGlobalMem as u64);
        info.is_integrated = properties.integrated != 0;
        info.multiprocessors = properties.multiProcessorCount;
        info.wave_width = properties.warpSize;
        info.max_threads_per_block = properties.maxThreadsPerBlock;
        info.max_shared_bytes = properties.sharedMemPerBlock.try_into().unwrap_or(u32::MAX);
        // The bytes are the digits themselves, or `XX` for a card that has no UUID.
        let uuid = text(&properties.uuid);
        let real = uuid.len() == 16 && u64::from_str_radix(&uuid, 16).is_ok_and(|id| id != 0);
        info.uuid = real.then(|| format!("GPU-{uuid}"));
        Ok(info)
    }

    fn has_pages(&self, device: DeviceId) -> Outcome<bool> {
        let (mut value, attribute) = (0, sys::hipDeviceAttributeVirtualMemoryManagementSupported);
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.hipDeviceGetAttribute(&mut value, attribute, device) }?;
        Ok(value != 0)
    }

    /// Keeps ROCr, the runtime under HIP, from ever shutting down, by registering strex as one more
    /// user.
    ///
    /// HIP shuts ROCr down as the process exits. ROCr 6.4 then crashes if a page is still mapped,
    /// because it frees each card's state first. 7.2 does not crash, and the releases between are
    /// taken to be like 6.4.
    fn before_map(&self) {
        static HELD: Once = Once::new();
        if let Some(rocr) = self.rocr.as_ref().filter(|_| ((6, 4)..(7, 2)).contains(&self.release))
        {
            // SAFETY: the call has no arguments. HIP has started ROCr, so this only counts a user.
            HELD.call_once(|| _ = unsafe { rocr.hsa_init() });
        }
    }

    /// `hipMemMap` reports success even if the kernel driver refused, and `hipMemUnmap` then crashes.
    unsafe fn confirm_map(&self, address: api::Address, memory: api::Pages, on: DeviceId) -> bool {
        let Some(calls) = &self.map_check else { return false };
        let (mut rights, location) = (0, Location { kind: api::LOCATION_DEVICE, id: on });
        // SAFETY: the pointers are to locals, and the call checks the address.
        if unsafe { calls.hipMemGetAccess(&mut rights, &location, address) }.is_ok() {
            return true;
        }
        if ((6, 3)..=(7, 2)).contains(&self.release) {
            // SAFETY: these versions hold a reference to the memory for the mapping that they did
            // not make. On others the memory stays taken, since a second release might be too many.
            let _ = unsafe { calls.hipMemRelease(memory) };
        }
        false
    }

    fn open(&self, device: DeviceId) -> Outcome<Context> {
        Ok(context_of(device))
    }

    fn handle(_: Context) -> ContextHandle {
        ContextHandle(0)
    }

    #[inline]
    fn current(&self) -> Outcome<Context> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.hipGetDevice(&mut device) }.map(|()| context_of(device))
    }

    unsafe fn set_current(&self, context: Context) -> Outcome {
        // SAFETY: the call checks the number.
        unsafe { self.calls.hipSetDevice(device_of(context)) }
    }

    unsafe fn enable_peer(&self, peer: Context) -> Outcome {
        // SAFETY: the call checks the number, and the flags must be zero.
        unsafe { self.calls.hipDeviceEnablePeerAccess(device_of(peer), 0) }
    }

    unsafe fn stream_context(&self, stream: StreamHandle) -> Outcome<Context> {
        let mut device = 0;
        // SAFETY: the caller gives a live stream, and the pointer is to a local.
        unsafe { self.calls.hipStreamGetDevice(stream, &mut device) }.map(|()| context_of(device))
    }

    unsafe fn copy_rows(&self, stream: StreamHandle, transfer: &Transfer) -> Outcome {
        let kind = match transfer.direction {
            Direction::HostToDevice => sys::hipMemcpyHostToDevice,
            Direction::DeviceToHost => sys::hipMemcpyDeviceToHost,
            Direction::DeviceToDevice => sys::hipMemcpyDeviceToDevice,
        };
        // SAFETY: the caller vouches for the rows.
        unsafe {
            self.calls.hipMemcpy2DAsync(
                transfer.destination,
                transfer.destination_pitch as usize,
                transfer.source,
                transfer.source_pitch as usize,
                transfer.row_bytes as usize,
                transfer.rows as usize,
                kind,
                stream,
            )
        }
    }

    unsafe fn load_module(&self, image: *const c_void, _: &mut [u8]) -> Outcome<ModuleHandle> {
        let mut module = ModuleHandle(0);
        // SAFETY: the caller vouches for the image, and the pointer is to a local.
        unsafe { self.calls.hipModuleLoadData(&mut module, image) }.map(|()| module)
    }

    /// HIP needs no request for shared memory, and does not describe a function's parameters.
    unsafe fn prepare(&self, _: FunctionHandle, _: &DeviceInfo) -> Outcome<Option<Vec<usize>>> {
        Ok(None)
    }

    #[inline]
    fn check_grid(grid: &Grid) -> Result<()> {
        let Grid { blocks, threads, .. } = grid;
        if blocks
            .iter()
            .zip(threads)
            .all(|(blocks, &threads)| blocks.checked_mul(threads).is_some())
        {
            return Ok(());
        }
        let message = format!(
            "{blocks:?} blocks of {threads:?} threads are too many for HIP, which takes under 2^32 \
             threads in each dimension"
        );
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    fn ranges(&self) -> Option<&Ranges> {
        self.ranges.get_or_init(|| crate::roctx::attach(&self.folder)).as_ref()
    }

    fn compile(&self, device: &DeviceInfo, source: &Source) -> Result<Vec<u8>> {
        compiler::compile_for_device(source, device, &self.folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dimension_has_under_two_to_the_32_threads() {
        assert!(Hip::check_grid(&Grid::new([(1 << 24) - 1, 1 << 20, 1], [256, 2, 1])).is_ok());
        let error = Hip::check_grid(&Grid::new([1, 1 << 24, 1], [1, 256, 1])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }

    #[test]
    fn a_refused_launch_does_not_lose_the_device() {
        let kind = |call| Hip::kind(Failure { call, status: 719 });
        assert_eq!(kind("hipModuleLaunchKernel"), Some(ErrorKind::InvalidArgument));
        assert_eq!(kind("hipEventQuery"), Some(ErrorKind::DeviceLost));
    }
}
