//! What NVIDIA's driver does differently from the shared implementation.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUcontext, CUdevice_attribute as Attribute, CUfunction_attribute, CUjit_option,
    CUmemorytype, CUuuid,
};
use strex_driver::gpu::{self, Context, DeviceId, Quirks, Ranges, Sleep, Vendor, api};
use strex_driver::{Failure, Library, Outcome, text};
use strex_platform::{
    Architecture, ContextHandle, Description, DeviceInfo, Direction, Error, ErrorKind,
    FunctionHandle, ModuleHandle, Platform, Result, Source, StreamHandle, Transfer,
};

use crate::compiler::{self, Release};
use crate::sys::{self, Own, Reflection, Version};

const OLDEST: Release = (12, 0);

/// A kernel's parameters fill at most this many bytes.
const MAX_PARAMETERS: usize = 32_764;

const ALLOCATING_CALLS: [&str; 5] = [
    sys::CORE.allocate,
    sys::CORE.allocate_pinned,
    sys::PAGING.create,
    sys::PAGING.map,
    sys::PAGING.set_access,
];

#[derive(Debug)]
struct Cuda {
    calls: Own,
    reflection: Option<Reflection>,
    release: Release,
    /// Looked for when the first device is opened.
    ranges: OnceLock<Option<Ranges>>,
}

pub(crate) fn start() -> Result<Arc<dyn Platform>> {
    let advise = |error: Error| Error::new(error.kind(), format_args!("{error}; {}", Cuda::REMEDY));
    // SAFETY: a library of that name is NVIDIA's driver, whose signatures `sys` declares.
    unsafe {
        let library = Library::find(sys::DRIVER_FILES, &[]).map_err(advise)?;
        let (path, mut version) = (library.path().display(), 0);
        if let Err(failure) =
            Version::load(&library).map_err(advise)?.cuDriverGetVersion(&mut version)
        {
            let (kind, remedy) = Cuda::diagnose(failure.status);
            return Err(Error::new(kind, format_args!("{path}: {failure}; {remedy}")));
        }
        let release @ (major, minor) = (version / 1000, version % 1000 / 10);
        if release < OLDEST {
            let message = format!("{path} is too old: it supports CUDA {major}.{minor}");
            return Err(advise(Error::new(ErrorKind::BrokenDriver, message)));
        }
        let (calls, reflection) =
            (Own::load(&library).map_err(advise)?, Reflection::load(&library).ok());
        gpu::start(&library, Cuda { calls, reflection, release, ranges: OnceLock::new() })
    }
}

impl Cuda {
    fn attribute(&self, device: DeviceId, attribute: Attribute) -> Outcome<u32> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.cuDeviceGetAttribute(&mut value, attribute as c_uint, device) }?;
        Ok(value.try_into().unwrap_or(0))
    }
}

/// A UUID as `CUDA_VISIBLE_DEVICES` spells it. It starts with `MIG-` for a MIG instance, which the
/// driver names as in `NVIDIA H100 MIG 1g.10gb`.
fn uuid_text(uuid: CUuuid, name: &str) -> String {
    let kind = if name.contains(" MIG ") { "MIG" } else { "GPU" };
    let hex = format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|c| c.to_ne_bytes()[0])));
    format!("{kind}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

// SAFETY: the vendor tests check the names against `cuda.h`, whose rules each method follows.
unsafe impl Vendor for Cuda {
    const NAME: &str = "cuda";
    const CORE: api::CoreNames = sys::CORE;
    const PAGING: api::PagingNames = sys::PAGING;
    const GRAPHS: api::GraphNames = sys::GRAPHS;
    const NODES: api::NodeNames = sys::NODES;
    const QUERIES: api::QueryNames = sys::QUERIES;
    const REMEDY: &str =
        "to use an NVIDIA GPU, install a driver for CUDA 12 or later (release 525 on)";
    const CAPTURE_HAZARD: &str =
        "CUDA ends a capture if any thread synchronizes the whole device or the captured stream";

    fn quirks(&self) -> Quirks {
        Quirks {
            pages_by_default: true,
            pages_flaw: None,
            runs_span_mappings: true,
            rows_span_mappings: true,
            graphs_branch: true,
            events_need_streams: false,
            sleep: Sleep::Freely,
        }
    }

    fn diagnose(status: c_int) -> (ErrorKind, &'static str) {
        use ErrorKind::{Absent, BrokenDriver};
        match status {
            api::NO_DEVICE => {
                (Absent, "if there is an NVIDIA GPU, check CUDA_VISIBLE_DEVICES and nvidia-smi")
            }
            sys::CUDA_ERROR_STUB_LIBRARY => (
                Absent,
                "this is the toolkit's stub and not a driver, so take its folder off the search path",
            ),
            sys::CUDA_ERROR_SYSTEM_NOT_READY => {
                (BrokenDriver, "check that NVIDIA's fabric manager is running")
            }
            sys::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
            | sys::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => (
                BrokenDriver,
                "the library and the kernel module differ in version, so reboot after an upgrade, \
                 or remove cuda-compat",
            ),
            _ => (BrokenDriver, "check the driver with nvidia-smi, and reinstall it if that fails"),
        }
    }

    fn kind(failure: Failure) -> Option<ErrorKind> {
        match failure.status {
            sys::CUDA_ERROR_CONTAINED
            | sys::CUDA_ERROR_ILLEGAL_ADDRESS
            | sys::CUDA_ERROR_LAUNCH_TIMEOUT
            | sys::CUDA_ERROR_CONTEXT_IS_DESTROYED
            | sys::CUDA_ERROR_ASSERT
            | sys::CUDA_ERROR_HARDWARE_STACK_ERROR..=sys::CUDA_ERROR_LAUNCH_FAILED
            | sys::CUDA_ERROR_TENSOR_MEMORY_LEAK
            | sys::CUDA_ERROR_MPS_CLIENT_TERMINATED
            | sys::CUDA_ERROR_EXTERNAL_DEVICE => Some(ErrorKind::DeviceLost),
            sys::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Some(ErrorKind::InvalidArgument),
            // Under WSL2, an allocation gives this status when Windows will not make more memory
            // resident.
            api::NOT_READY if ALLOCATING_CALLS.contains(&failure.call) => {
                Some(ErrorKind::OutOfMemory)
            }
            _ => None,
        }
    }

    /// `cuda.h` does not say whether these errors are sticky. So this makes an unrelated call, and
    /// sees whether it fails in the same way.
    fn is_sticky(&self, core: &api::Core, failure: Failure) -> bool {
        let undecided = [
            sys::CUDA_ERROR_ECC_UNCORRECTABLE,
            sys::CUDA_ERROR_NVLINK_UNCORRECTABLE,
            sys::CUDA_ERROR_UNKNOWN,
        ];
        let (mut free, mut total) = (0, 0);
        undecided.contains(&failure.status)
            && failure.call != sys::CORE.memory_info
            && self.current().is_ok_and(|context| context != 0)
            // SAFETY: both pointers are to locals.
            && unsafe { core.memory_info(&mut free, &mut total) }
                .is_err_and(|again| again.status == failure.status)
    }

    fn is_out_of_links(failure: Failure) -> bool {
        failure.status == sys::CUDA_ERROR_TOO_MANY_PEERS
    }

    fn device(&self, ordinal: c_int) -> Outcome<DeviceId> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.cuDeviceGet(&mut device, ordinal) }.map(|()| device)
    }

    fn describe(&self, ordinal: usize, device: DeviceId) -> Outcome<DeviceInfo> {
        use Attribute::*;
        let (mut name, mut total, mut uuid) = ([0u8; 256], 0, CUuuid { bytes: [0; 16] });
        // SAFETY: the pointers are to locals, and the size is the name's.
        let uuid = unsafe {
            self.calls.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)?;
            self.calls.cuDeviceTotalMem_v2(&mut total, device)?;
            self.calls.cuDeviceGetUuid_v2(&mut uuid, device).ok().map(|()| uuid)
        };
        let get = |attribute| self.attribute(device, attribute);
        let architecture = Architecture::cuda(
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        let description = Description::new(ordinal, text(&name)).with_architecture(architecture);
        let mut info = DeviceInfo::new(description, total as u64);
        info.uuid = uuid.map(|uuid| uuid_text(uuid, &text(&name)));
        info.is_integrated = get(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
        info.multiprocessors = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        info.wave_width = get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?;
        info.max_threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        info.max_shared_bytes = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?
            .max(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?);
        Ok(info)
    }

    fn has_pages(&self, device: DeviceId) -> Outcome<bool> {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        Ok(self.attribute(device, attribute)? != 0)
    }

    fn has_rdma_pages(&self, device: DeviceId) -> bool {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        self.attribute(device, attribute).is_ok_and(|value| value != 0)
    }

    fn open(&self, device: DeviceId) -> Outcome<Context> {
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.cuDevicePrimaryCtxRetain(&mut context, device) }?;
        Ok(context as Context)
    }

    fn handle(context: Context) -> ContextHandle {
        ContextHandle(context)
    }

    #[inline]
    fn current(&self) -> Outcome<Context> {
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { self.calls.cuCtxGetCurrent(&mut context) }?;
        Ok(context as Context)
    }

    unsafe fn set_current(&self, context: Context) -> Outcome {
        // SAFETY: the caller gives a context of this driver's.
        unsafe { self.calls.cuCtxSetCurrent(context as CUcontext) }
    }

    unsafe fn enable_peer(&self, peer: Context) -> Outcome {
        // SAFETY: the caller gives a live context, and the flags must be zero.
        unsafe { self.calls.cuCtxEnablePeerAccess(peer as CUcontext, 0) }
    }

    unsafe fn stream_context(&self, stream: StreamHandle) -> Outcome<Context> {
        let mut context = null_mut();
        // SAFETY: the caller gives a live stream, and the pointer is to a local.
        unsafe { self.calls.cuStreamGetCtx(stream, &mut context) }?;
        Ok(context as Context)
    }

    unsafe fn copy_rows(&self, stream: StreamHandle, transfer: &Transfer) -> Outcome {
        let side = |host: Direction, address: u64| {
            if transfer.direction == host {
                (CUmemorytype::CU_MEMORYTYPE_HOST, address as *mut c_void, 0)
            } else {
                (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), address)
            }
        };
        let from = side(Direction::HostToDevice, transfer.source);
        let to = side(Direction::DeviceToHost, transfer.destination);
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcArray: null_mut(),
            srcPitch: transfer.source_pitch as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: to.0,
            dstHost: to.1,
            dstDevice: to.2,
            dstArray: null_mut(),
            dstPitch: transfer.destination_pitch as usize,
            WidthInBytes: transfer.row_bytes as usize,
            Height: transfer.rows as usize,
        };
        // SAFETY: the caller vouches for the rows, and the driver copies the description.
        unsafe { self.calls.cuMemcpy2DAsync_v2(&copy, stream) }
    }

    unsafe fn load_module(&self, image: *const c_void, log: &mut [u8]) -> Outcome<ModuleHandle> {
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER as c_uint,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES as c_uint,
        ];
        // A number travels in the place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        let (options, values, mut module) =
            (options.as_mut_ptr(), values.as_mut_ptr(), ModuleHandle(0));
        // SAFETY: the caller vouches for the image, and both arrays have two entries.
        unsafe { self.calls.cuModuleLoadDataEx(&mut module, image, 2, options, values) }?;
        Ok(module)
    }

    unsafe fn prepare(
        &self,
        function: FunctionHandle,
        device: &DeviceInfo,
    ) -> Outcome<Option<Vec<usize>>> {
        let fixed = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as c_uint;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as c_uint;
        let mut fixed_bytes = 0;
        // Raise the kernel's limit on dynamic shared memory as far as it goes, so that a launch
        // needs no second call. That costs nothing, since each launch takes only what it asks for.
        // SAFETY: the caller gives a live function, and the pointer is to a local.
        unsafe {
            self.calls.cuFuncGetAttribute(&mut fixed_bytes, fixed, function)?;
            let rest = (device.max_shared_bytes as c_int - fixed_bytes).max(0);
            match self.calls.cuFuncSetAttribute(function, limit, rest) {
                // The kernel keeps the default limit, and a launch beyond that is refused.
                Err(failure) if failure.status == api::INVALID_VALUE => {}
                other => other?,
            }
        }
        let Some(reflection) = &self.reflection else { return Ok(None) };
        let (mut sizes, mut offset, mut size) = (Vec::new(), 0, 0);
        for index in 0..=MAX_PARAMETERS {
            // SAFETY: as above.
            match unsafe { reflection.cuFuncGetParamInfo(function, index, &mut offset, &mut size) }
            {
                Ok(()) => sizes.push(size),
                Err(failure) if failure.status == api::INVALID_VALUE => return Ok(Some(sizes)),
                Err(_) => break,
            }
        }
        Ok(None)
    }

    fn ranges(&self) -> Option<&Ranges> {
        self.ranges.get_or_init(crate::nvtx::attach).as_ref()
    }

    fn compile(&self, device: &DeviceInfo, source: &Source) -> Result<Vec<u8>> {
        let capability = device.description.architecture().capability();
        let capability = capability.map_or(0, |c| c.major() * 10 + c.minor());
        compiler::compile_for_device(source, capability, self.release)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_spelled_as_the_visibility_variable_takes_it() {
        let uuid = CUuuid { bytes: std::array::from_fn(|i| (i * 17) as _) };
        assert_eq!(uuid_text(uuid, "NVIDIA H100"), "GPU-00112233-4455-6677-8899-aabbccddeeff");
        assert!(uuid_text(uuid, "NVIDIA H100 MIG 1g.10gb").starts_with("MIG-00112233-"));
    }

    #[test]
    fn only_the_sticky_statuses_lose_the_device() {
        let lost = |&status: &c_int| {
            Cuda::kind(Failure { call: "", status }) == Some(ErrorKind::DeviceLost)
        };
        let sticky: Vec<_> = (-1..2000).filter(lost).collect();
        assert_eq!(sticky, [226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]);
    }
}
