//! Matrix products and collectives, beside bare calls to the same library.
//!
//! The bare calls use strex's buffers and streams while those are idle, so both sides work on the same
//! memory. Each batch is timed to its completion.

#[allow(dead_code)]
#[path = "../../../strex-blas/src/gpu/sys.rs"]
mod blas;
#[allow(dead_code)]
#[path = "../../../strex-collective/src/nccl/sys.rs"]
mod nccl;

use std::ffi::{c_int, c_void};

use anyhow::Result;
use strex::blas::{Blas, Gemm, f16};
use strex::collective::{Collective, Job, Reduction, group};
use strex::{Buffer, ByteSize, Device, ErrorKind, Stream};
use strex_driver::{Library, Outcome, installed};

use super::raw::checked;
use super::{Bench, is_standin};
use crate::table::{Table, Target};
use crate::timing::time;

const BATCH: usize = 16;

/// Finds the library that strex has loaded, given its names on CUDA and on ROCm.
fn library(device: &Device, cuda: &[&str], rocm: &[&str]) -> Result<Library> {
    let (files, folders) = match device.platform_name() {
        "cuda" => (cuda, installed::cuda_libraries()),
        _ => (rocm, installed::rocm_libraries()),
    };
    // SAFETY: the library is loaded already.
    Ok(unsafe { Library::find(files, &folders) }?)
}

/// The value, unless its library is not installed, which the table then says.
fn installed<T>(table: &mut Table, what: &str, started: strex::Result<T>) -> Result<Option<T>> {
    match started {
        Err(error) if error.kind() == ErrorKind::Absent => {
            table.skip(what, error);
            Ok(None)
        }
        started => Ok(Some(started?)),
    }
}

/// Times a batch of calls on streams that are idle, and waits for them through the driver.
fn bare(streams: &[Stream], mut call: impl FnMut() -> Outcome) -> Result<std::time::Duration> {
    let executors =
        streams.iter().map(|it| crate::executor(it.device())).collect::<Result<Vec<_>>>()?;
    executors[0].make_current()?;
    time(|| {
        checked((0..BATCH).try_for_each(|_| call()))?;
        for (executor, stream) in executors.iter().zip(streams) {
            // SAFETY: the stream is live, and is not being captured.
            unsafe { executor.synchronize_stream(stream.handle()) }?;
        }
        Ok(())
    })
}

/// `c = a · bᵀ` in `f16`, given `m`, `n` and `k`, and the three addresses.
type BareProduct = Box<dyn Fn([c_int; 3], [*mut c_void; 3]) -> Outcome>;

/// # Safety
///
/// The result is called only with matrices of the sizes that it is given, while the stream and the
/// workspace are live and otherwise idle.
#[rustfmt::skip]
unsafe fn bare_product(stream: &Stream, workspace: &Buffer<u8>) -> Result<BareProduct> {
    let library = library(stream.device(), blas::CUBLAS_FILES, blas::ROCBLAS_FILES)?;
    let (mut handle, room, bytes) = (0, workspace.address() as *mut c_void, workspace.len());
    let [one, zero] = [&1f32, &0f32].map(|scalar| std::ptr::from_ref(scalar).cast::<c_void>());
    crate::executor(stream.device())?.make_current()?;
    // SAFETY: the signatures are the library's, the card is current, and the caller vouches for the memory.
    unsafe {
        if stream.device().platform_name() == "cuda" {
            let (calls, of) = (blas::Cublas::load(&library)?, blas::CUDA_R_16F);
            checked(calls.cublasCreate_v2(&mut handle))?;
            checked(calls.cublasSetStream_v2(handle, stream.handle()))?;
            checked(calls.cublasSetWorkspace_v2(handle, room, bytes))?;
            return Ok(Box::new(move |[m, n, k], [a, b, c]| calls.cublasGemmStridedBatchedEx(
                handle, blas::CUBLAS_OP_T, blas::CUBLAS_OP_N, n, m, k, one, b, of, k, 0, a, of, k, 0,
                zero, c, of, n, 0, 1, blas::CUBLAS_COMPUTE_32F, blas::CUBLAS_GEMM_DEFAULT,
            )));
        }
        let (calls, of) = (blas::Rocblas::load(&library)?, blas::rocblas_datatype_f16_r);
        checked(calls.rocblas_create_handle(&mut handle))?;
        checked(calls.rocblas_set_stream(handle, stream.handle()))?;
        checked(calls.rocblas_set_workspace(handle, room, bytes))?;
        Ok(Box::new(move |[m, n, k], [a, b, c]| calls.rocblas_gemm_strided_batched_ex(
            handle, blas::rocblas_operation_transpose, blas::rocblas_operation_none, n, m, k, one,
            b, of, k, 0, a, of, k, 0, zero, c, of, n, 0, c, of, n, 0,
            1, blas::rocblas_datatype_f32_r, blas::rocblas_gemm_algo_standard, 0, 0,
        )))
    }
}

pub(super) fn products(table: &mut Table, bench: &Bench) -> Result<()> {
    let stream = bench.device.new_stream()?;
    let Some(blas) = installed(table, "matrix products", Blas::new(&stream))? else {
        return Ok(());
    };
    let side = if is_standin(&bench.device) { 8 } else { 4096 };
    let zeros = || stream.zeros::<f16>(side * side);
    let (a, b, c, workspace) = (zeros()?, zeros()?, zeros()?, stream.alloc(32 << 20)?);
    stream.synchronize()?;
    // SAFETY: the buffers hold square matrices, and each contestant leaves the stream idle.
    let product = unsafe { bare_product(&stream, &workspace) }?;
    let addresses = [&a, &b, &c].map(|buffer| buffer.address() as *mut c_void);
    for m in [side, 1] {
        let gemm = Gemm::new(m, side, side).transpose_b();
        let ours = || {
            time(|| {
                (0..BATCH).try_for_each(|_| blas.gemm(gemm, &a, &b, c.shared_mut()))?;
                Ok(stream.synchronize()?)
            })
        };
        let sizes = [m, side, side].map(|size| size as c_int);
        let theirs = || bare(std::slice::from_ref(&stream), || product(sizes, addresses));
        let times = bench.budget.race(BATCH, &mut [Box::new(ours), Box::new(theirs)])?;
        table.compare(
            &format!("Product of {gemm}, f16"),
            times[0],
            ("bare library", times[1]),
            Target::None,
        );
    }
    Ok(())
}

/// NCCL's blocking communicators, which are its default, one for each stream's card.
struct BareRanks {
    calls: nccl::Calls,
    comms: Vec<nccl::Comm>,
}

impl BareRanks {
    fn new(streams: &[Stream]) -> Result<Self> {
        let library = library(streams[0].device(), nccl::NCCL_FILES, nccl::RCCL_FILES)?;
        let (mut id, mut comms) = (nccl::UniqueId([0; _]), vec![0; streams.len()]);
        let mut config = nccl::Config { blocking: 1, ..nccl::Config::NON_BLOCKING };
        // SAFETY: the signatures are the library's, each rank's card is current as it joins, and the
        // pointers outlive the group.
        unsafe {
            let calls = nccl::Calls::load(&library)?;
            checked(calls.ncclGetUniqueId(&mut id))?;
            checked(calls.ncclGroupStart())?;
            for (rank, (stream, comm)) in (0..).zip(streams.iter().zip(&mut comms)) {
                crate::executor(stream.device())?.make_current()?;
                checked(calls.ncclCommInitRankConfig(
                    comm,
                    streams.len() as c_int,
                    id,
                    rank,
                    &mut config,
                ))?;
            }
            checked(calls.ncclGroupEnd())?;
            Ok(Self { calls, comms })
        }
    }

    /// # Safety
    ///
    /// Each buffer is on its rank's card, and only that rank's stream uses it.
    unsafe fn sum(&self, streams: &[Stream], buffers: &[Buffer<f32>]) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe {
            self.calls.ncclGroupStart()?;
            for ((&comm, stream), buffer) in self.comms.iter().zip(streams).zip(buffers) {
                let (data, of) = (buffer.address() as *mut c_void, nccl::ncclFloat32);
                self.calls.ncclAllReduce(
                    data,
                    data,
                    buffer.len(),
                    of,
                    nccl::ncclSum,
                    comm,
                    stream.handle(),
                )?;
            }
            self.calls.ncclGroupEnd()
        }
    }
}

impl Drop for BareRanks {
    fn drop(&mut self) {
        // SAFETY: the communicators are not used again.
        self.comms.iter().for_each(|&comm| _ = unsafe { self.calls.ncclCommAbort(comm) });
    }
}

/// Between the first two cards. On one card, the rows show only the cost of a call.
pub(super) fn collectives(table: &mut Table, bench: &Bench) -> Result<()> {
    let cards = strex::runtime()?.devices().len().min(2);
    let devices = (0..cards).map(strex::open).collect::<strex::Result<Vec<_>>>()?;
    let joined = Job::alone().with_timeout(std::time::Duration::from_secs(30)).join_all(&devices);
    let Some(ranks) = installed(table, "collectives", joined)? else { return Ok(()) };
    let streams = devices.iter().map(Device::new_stream).collect::<strex::Result<Vec<_>>>()?;
    let bare_ranks = BareRanks::new(&streams)?;
    for len in [1, if is_standin(&bench.device) { 1 << 10 } else { 16 << 20 }] {
        let buffers =
            streams.iter().map(|it| it.zeros::<f32>(len)).collect::<strex::Result<Vec<_>>>()?;
        let ours = || {
            time(|| {
                for _ in 0..BATCH {
                    group(ranks.iter().zip(&streams).zip(&buffers).map(|((rank, stream), x)| {
                        (
                            rank,
                            stream,
                            Collective::all_reduce_in_place(x.shared_mut(), Reduction::Sum),
                        )
                    }))?;
                }
                Ok(streams.iter().try_for_each(Stream::synchronize)?)
            })
        };
        // SAFETY: each buffer is on its stream's card, and each contestant leaves the streams idle.
        let theirs = || bare(&streams, || unsafe { bare_ranks.sum(&streams, &buffers) });
        let times = bench.budget.race(BATCH, &mut [Box::new(ours), Box::new(theirs)])?;
        let measure = format!("All-reduce of {}, cards: {cards}", ByteSize(4 * len as u64));
        table.compare(&measure, times[0], ("bare library", times[1]), Target::None);
    }
    // The other comparisons' bare calls expect the first card to be current.
    crate::executor(&bench.device)?.make_current()?;
    Ok(())
}
