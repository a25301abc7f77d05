//! `libnccl` and `librccl`, after `nccl.h` of 2.18.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Out;
use crate::flaws::NCCL_VERSION;
use crate::model::nccl::{Call, IN_PROGRESS, Kind};
use crate::model::{self, Driver};
use crate::status::{Fault, Result};

thread_local! {
    /// The calls of the group that this thread has started.
    static GROUP: RefCell<Option<Vec<(usize, Call)>>> = const { RefCell::new(None) };
}

fn driver() -> Result<std::sync::MutexGuard<'static, Driver>> {
    model::lock(model::vendor_in_use())
}

#[repr(C)]
struct UniqueId([u8; 128]);

/// Prints the process that made it, and its number there.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

/// The start of `ncclConfig_t`.
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
}

fn add(
    kind: Kind,
    [input, output, count]: [u64; 3],
    element: c_int,
    comm: usize,
    stream: usize,
) -> Result {
    let call = (comm, Call { kind, input, output, count, element, stream });
    let added = GROUP.with_borrow_mut(|group| group.as_mut().map(|calls| calls.push(call)));
    added.ok_or(Fault::Violation("the stand-in takes calls only in a group".into()))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: usize) -> *const c_char {
    c"".as_ptr()
}

exports! {
    None;

    fn ncclGetVersion(version: Out<c_int>) { version.set(*NCCL_VERSION) }
    fn ncclGetUniqueId(id: Out<UniqueId>) {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let text = format!("{}.{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        id.set(UniqueId(std::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(0))))
    }
    fn ncclCommInitRankConfig(comm: Out<usize>, size: c_int, id: UniqueId, rank: c_int, config: *const Config) {
        // SAFETY: the caller gives a configuration, or null.
        let config = unsafe { config.as_ref() }.filter(|it| it.size >= 24 && it.magic == 0xcafe_beef);
        let config = config.filter(|it| it.version >= 21_400);
        let config = config.ok_or(Fault::Violation("the configuration is not initialised".into()))?;
        comm.set(driver()?.create_comm(id.0, (rank, size), config.blocking != 0)?)
    }
    fn ncclCommGetAsyncError(comm: usize, status: Out<c_int>) { status.set(driver()?.comm_status(comm)?) }
    fn ncclCommCount(comm: usize, size: Out<c_int>) { size.set(driver()?.comm_size(comm)?) }
    fn ncclCommAbort(comm: usize) { driver()?.end_comm(comm, true) }
    fn ncclCommDestroy(comm: usize) { driver()?.end_comm(comm, false) }

    fn ncclGroupStart() {
        rule!(GROUP.replace(Some(Vec::new())).is_none(), "the last group has not ended");
        Ok(())
    }
    fn ncclGroupEnd() {
        let calls = GROUP.take().ok_or(Fault::Violation("no group has started".into()))?;
        if driver()?.submit_group(&calls)? { Ok(()) } else { Err(Fault::Status(IN_PROGRESS)) }
    }
    fn ncclAllReduce(input: u64, output: u64, count: u64, of: c_int, op: c_int, comm: usize, stream: usize) {
        add(Kind::AllReduce(op), [input, output, count], of, comm, stream)
    }
    fn ncclReduceScatter(input: u64, output: u64, count: u64, of: c_int, op: c_int, comm: usize, stream: usize) {
        add(Kind::ReduceScatter(op), [input, output, count], of, comm, stream)
    }
    fn ncclAllGather(input: u64, output: u64, count: u64, of: c_int, comm: usize, stream: usize) {
        add(Kind::AllGather, [input, output, count], of, comm, stream)
    }
    fn ncclBroadcast(input: u64, output: u64, count: u64, of: c_int, root: c_int, comm: usize, stream: usize) {
        add(Kind::Broadcast(root), [input, output, count], of, comm, stream)
    }
    fn ncclSend(input: u64, count: u64, of: c_int, peer: c_int, comm: usize, stream: usize) {
        add(Kind::Send(peer), [input, 0, count], of, comm, stream)
    }
    fn ncclRecv(output: u64, count: u64, of: c_int, peer: c_int, comm: usize, stream: usize) {
        add(Kind::Receive(peer), [0, output, count], of, comm, stream)
    }
}
