//! Loading NCCL or RCCL, and putting our calls and its statuses into each other's terms.

use std::ffi::{CStr, c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use strex_device::{Device, Error, ErrorKind, Result, StreamHandle};
use strex_driver::{Failure, Outcome, installed};

use super::sys::{self, Calls, Comm, UniqueId, Version};
use crate::collective::{Kind, Signature};
use crate::element::Type;
use crate::group::RawCall;
use crate::{Id, Reduction};

pub(crate) struct Library {
    pub(super) calls: Calls,
    last_error: sys::LastError,
}

impl Library {
    /// The library of the device's vendor, if it is a card.
    pub(crate) fn of(device: &Device) -> Option<Result<&'static Self>> {
        static NCCL: OnceLock<Result<Library>> = OnceLock::new();
        static RCCL: OnceLock<Result<Library>> = OnceLock::new();
        let (loaded, remedy) = match device.platform_name() {
            "cuda" => (
                NCCL.get_or_init(|| Self::load(sys::NCCL_FILES, &installed::cuda_libraries())),
                "install NCCL 2.18 or later, from NVIDIA's packages or with `pip install \
                 nvidia-nccl-cu12`, and put its folder on LD_LIBRARY_PATH",
            ),
            "rocm" => (
                RCCL.get_or_init(|| Self::load(sys::RCCL_FILES, &installed::rocm_libraries())),
                "install ROCm's `rccl` package, and set ROCM_PATH if ROCm is not in /opt/rocm",
            ),
            _ => return None,
        };
        let advise = |error: &Error| Error::new(error.kind(), format_args!("{error}; {remedy}"));
        Some(loaded.as_ref().map_err(advise))
    }

    fn load(files: &[&str], folders: &[PathBuf]) -> Result<Self> {
        let broken = |message: String| Error::new(ErrorKind::BrokenDriver, message);
        // SAFETY: a library of these names is NCCL or RCCL, whose signatures `sys` declares. The
        // pointer is to a local.
        unsafe {
            let (library, mut version) = (strex_driver::Library::find(files, folders)?, 0);
            let asked = Version::load(&library)?.ncclGetVersion(&mut version);
            asked.map_err(|failure| broken(failure.to_string()))?;
            if version < sys::OLDEST {
                let path = library.path().display();
                return Err(broken(format!("{path} is too old: its version code is {version}")));
            }
            Ok(Self { calls: Calls::load(&library)?, last_error: library.symbol(sys::LAST_ERROR)? })
        }
    }

    pub(crate) fn new_id(&self, device: &Device) -> Result<Id> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the pointer is to a local.
        let made =
            device.stream().raw((), |_, ()| unsafe { self.calls.ncclGetUniqueId(&mut id) })?;
        // Its threads have started, so strex's exit handler must again be the first to run.
        strex_platform::process::watch();
        made.map(|()| Id(id.0)).map_err(|failure| self.explain(failure))
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        let (kind, cause) = match failure.status {
            sys::ncclRemoteError => {
                (ErrorKind::Aborted, ": another rank has died, or the network has failed")
            }
            sys::ncclSystemError => {
                (ErrorKind::Driver, ": a call to the system or the network failed")
            }
            sys::ncclUnhandledCudaError => (
                ErrorKind::Driver,
                ": a call to the driver failed; if memory ran out, leave the library some with \
                 `memory_reserve`",
            ),
            _ => (ErrorKind::Driver, ""),
        };
        // SAFETY: the call takes null, and gives null or a string in a static buffer that ends in a NUL.
        let detail =
            unsafe { (self.last_error)(0).as_ref().map(|text| CStr::from_ptr(text).to_owned()) };
        let detail = strex_driver::text(detail.unwrap_or_default().as_bytes());
        let detail = if detail.is_empty() { "NCCL_DEBUG=WARN shows more" } else { &detail };
        Error::new(kind, format_args!("{failure}{cause} ({detail})"))
    }

    /// Makes calls as one group. It ends the group even if one of them fails.
    ///
    /// # Safety
    ///
    /// `calls` is sound inside a group.
    pub(super) unsafe fn group(&self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: each start is matched by an end on this thread.
        unsafe {
            self.begun(self.calls.ncclGroupStart())?;
            let made = calls();
            made.and(self.begun(self.calls.ncclGroupEnd()))
        }
    }

    /// Accepts a call that is done, or that goes on in the background.
    pub(super) fn begun(&self, outcome: Outcome) -> Result<()> {
        match outcome {
            Ok(()) | Err(Failure { status: sys::ncclInProgress, .. }) => Ok(()),
            Err(failure) => Err(self.explain(failure)),
        }
    }

    /// # Safety
    ///
    /// The communicator is live, has that rank, and is not in use. The call's memory is sound to use on
    /// the stream.
    pub(super) unsafe fn call(
        &self,
        (comm, rank): (Comm, usize),
        raw: RawCall,
        stream: StreamHandle,
    ) -> Outcome {
        let (calls, Signature { kind, element, count }) = (&self.calls, raw.signature);
        let own_share = if kind == Kind::AllGather { rank * raw.signature.bytes() } else { 0 };
        let input = raw.input.unwrap_or(raw.output + own_share as u64) as *const c_void;
        let (output, of) = (raw.output as *mut c_void, data_type(element));
        // SAFETY: the caller's promise.
        unsafe {
            match kind {
                Kind::AllReduce(how) => {
                    calls.ncclAllReduce(input, output, count, of, op(how), comm, stream)
                }
                Kind::ReduceScatter(how) => {
                    calls.ncclReduceScatter(input, output, count, of, op(how), comm, stream)
                }
                Kind::AllGather => calls.ncclAllGather(input, output, count, of, comm, stream),
                Kind::Broadcast { root } => {
                    calls.ncclBroadcast(input, output, count, of, root as c_int, comm, stream)
                }
                Kind::Send { to } => calls.ncclSend(input, count, of, to as c_int, comm, stream),
                Kind::Receive { from } => {
                    calls.ncclRecv(output, count, of, from as c_int, comm, stream)
                }
            }
        }
    }
}

fn data_type(element: Type) -> c_int {
    match element {
        Type::I8 => sys::ncclInt8,
        Type::U8 => sys::ncclUint8,
        Type::I32 => sys::ncclInt32,
        Type::U32 => sys::ncclUint32,
        Type::I64 => sys::ncclInt64,
        Type::U64 => sys::ncclUint64,
        Type::F16 => sys::ncclFloat16,
        Type::Bf16 => sys::ncclBfloat16,
        Type::F32 => sys::ncclFloat32,
        Type::F64 => sys::ncclFloat64,
    }
}

fn op(reduction: Reduction) -> c_int {
    match reduction {
        Reduction::Sum => sys::ncclSum,
        Reduction::Product => sys::ncclProd,
        Reduction::Min => sys::ncclMin,
        Reduction::Max => sys::ncclMax,
        Reduction::Average => sys::ncclAvg,
    }
}
