//! The calls and constants of NCCL that the engine needs. RCCL has the same names and values.
//!
//! `tests/libraries.rs` checks each against the vendors' headers. Enums are plain integers, so that a
//! status from a newer library is never an invalid value.

use std::ffi::{c_char, c_int, c_uint, c_void};

use strex_platform::StreamHandle;

pub(crate) const NCCL_FILES: &[&str] = &["libnccl.so.2"];
pub(crate) const RCCL_FILES: &[&str] = &["librccl.so.1"];

/// 2.18, in the form that `ncclGetVersion` gives. [`Config`] has that version's fields.
pub(crate) const OLDEST: c_int = 21_800;

/// An `ncclComm_t`.
pub(crate) type Comm = usize;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct UniqueId(pub(crate) [u8; 128]);

/// `ncclConfig_t`. A newer library reads the size and the version, and gives later fields their defaults.
#[repr(C)]
pub(crate) struct Config {
    pub(crate) size: usize,
    pub(crate) magic: c_uint,
    pub(crate) version: c_int,
    pub(crate) blocking: c_int,
    pub(crate) cluster_size: c_int,
    pub(crate) least_blocks: c_int,
    pub(crate) most_blocks: c_int,
    pub(crate) network: *const c_char,
    pub(crate) split_share: c_int,
}

impl Config {
    /// Calls return at once, and `ncclCommGetAsyncError` tells when they are done.
    pub(crate) const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: OLDEST,
        blocking: 0,
        cluster_size: c_int::MIN,
        least_blocks: c_int::MIN,
        most_blocks: c_int::MIN,
        network: std::ptr::null(),
        split_share: c_int::MIN,
    };
}

strex_driver::symbols! {
    pub(crate) struct Version {
        fn ncclGetVersion(version: *mut c_int);
    }

    pub(crate) struct Calls {
        fn ncclGetUniqueId(id: *mut UniqueId);
        fn ncclCommInitRankConfig(comm: *mut Comm, size: c_int, id: UniqueId, rank: c_int, config: *mut Config);
        fn ncclCommGetAsyncError(comm: Comm, status: *mut c_int);
        fn ncclCommCount(comm: Comm, size: *mut c_int);
        fn ncclCommAbort(comm: Comm);
        fn ncclCommDestroy(comm: Comm);
        fn ncclGroupStart();
        fn ncclGroupEnd();
        fn ncclAllReduce(
            input: *const c_void, output: *mut c_void, count: usize, of: c_int, op: c_int,
            comm: Comm, stream: StreamHandle
        );
        fn ncclReduceScatter(
            input: *const c_void, output: *mut c_void, count: usize, of: c_int, op: c_int,
            comm: Comm, stream: StreamHandle
        );
        fn ncclAllGather(
            input: *const c_void, output: *mut c_void, count: usize, of: c_int,
            comm: Comm, stream: StreamHandle
        );
        fn ncclBroadcast(
            input: *const c_void, output: *mut c_void, count: usize, of: c_int, root: c_int,
            comm: Comm, stream: StreamHandle
        );
        fn ncclSend(
            input: *const c_void, count: usize, of: c_int, to: c_int, comm: Comm, stream: StreamHandle
        );
        fn ncclRecv(
            output: *mut c_void, count: usize, of: c_int, from: c_int, comm: Comm, stream: StreamHandle
        );
    }
}

/// It gives text and not a status, so it is outside the tables. Its argument may be null.
pub(crate) type LastError = unsafe extern "C" fn(Comm) -> *const c_char;
pub(crate) const LAST_ERROR: &str = "ncclGetLastError";

strex_driver::constants! {
    pub(crate) const CONSTANTS;
    ncclUnhandledCudaError: c_int = 1;
    ncclSystemError: c_int = 2;
    ncclRemoteError: c_int = 6;
    ncclInProgress: c_int = 7;
    ncclSum: c_int = 0;
    ncclProd: c_int = 1;
    ncclMax: c_int = 2;
    ncclMin: c_int = 3;
    ncclAvg: c_int = 4;
    ncclInt8: c_int = 0;
    ncclUint8: c_int = 1;
    ncclInt32: c_int = 2;
    ncclUint32: c_int = 3;
    ncclInt64: c_int = 4;
    ncclUint64: c_int = 5;
    ncclFloat16: c_int = 6;
    ncclFloat32: c_int = 7;
    ncclFloat64: c_int = 8;
    ncclBfloat16: c_int = 9;
}
