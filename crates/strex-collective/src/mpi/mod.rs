//! Ranks that are processes on CPUs, joined by MPI.
//!
//! A group's collectives on one stream are one Rust kernel. It starts them all and polls until they
//! end, on the stream's own thread. So it is ordered, and captured, as any kernel is.

mod library;
mod sys;

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use strex_device::{Buffer, Device, Grid, Indirect, Result};
use strex_driver::Outcome;

use self::library::{Handle, Mpi, State, call};
use crate::collective::{Kind, Signature};
use crate::element::Type;
use crate::group::{Batch, RawCall, TakesTurns};
use crate::{Id, Reduction, id, poll, timed_out, unsupported};

/// A copy of `MPI_COMM_WORLD`, so that no other library's messages mix with ours.
struct Comm {
    mpi: &'static Mpi,
    handle: Handle,
    size: usize,
    timeout: Duration,
}

impl Comm {
    fn new(place: (usize, usize), timeout: Duration) -> Result<Self> {
        let mpi = Mpi::get(place, timeout)?;
        // MPI may still write to it after a timeout, so it is freed only on success.
        let copy = Box::into_raw(Box::<Handle>::new(0));
        // SAFETY: the copy is made before `run` returns, or else its place is never freed.
        let handle = unsafe {
            let start =
                |_: &mut State, _, request| call!(mpi, MPI_Comm_idup(mpi.world, copy, request));
            run(mpi, (1, timeout), start, |_| "joining".into())?;
            *Box::from_raw(copy)
        };
        // SAFETY: the communicator is new.
        mpi.with(|_| unsafe { call!(mpi, MPI_Comm_set_errhandler(handle, mpi.errors_return)) })?;
        Ok(Self { mpi, handle, size: place.1, timeout })
    }

    /// # Safety
    ///
    /// MPI's lock is held, and the call's memory is its own until the request is complete.
    unsafe fn start(&self, state: &mut State, raw: RawCall, request: *mut Handle) -> Outcome {
        let (mpi, comm, Signature { kind, element, count }) =
            (self.mpi, self.handle, raw.signature);
        let (input, output) = (raw.input.unwrap_or(mpi.in_place as u64), raw.output);
        let of = mpi.integers[element.size().ilog2() as usize];
        // SAFETY: the caller's promise, and `check` has made sure that the count fits.
        unsafe {
            match kind {
                Kind::AllReduce(how) => {
                    let op = reduction(mpi, state, element, how)?;
                    call!(mpi, MPI_Iallreduce(input, output, count, of, op, comm, request))
                }
                Kind::ReduceScatter(how) => {
                    let op = reduction(mpi, state, element, how)?;
                    call!(
                        mpi,
                        MPI_Ireduce_scatter_block(input, output, count, of, op, comm, request)
                    )
                }
                Kind::AllGather => {
                    call!(mpi, MPI_Iallgather(input, count, of, output, count, of, comm, request))
                }
                Kind::Broadcast { root } => {
                    call!(mpi, MPI_Ibcast(output, count, of, root, comm, request))
                }
                Kind::Send { to } => call!(mpi, MPI_Isend(input, count, of, to, 0, comm, request)),
                Kind::Receive { from } => {
                    call!(mpi, MPI_Irecv(output, count, of, from, 0, comm, request))
                }
            }
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: every kernel that uses the communicator holds it, so none is running.
        let _ = self.mpi.with(|_| unsafe { call!(self.mpi, MPI_Comm_free(&raw mut self.handle)) });
    }
}

/// MPI has no 16-bit floats, so it is given our own arithmetic, for every type alike.
///
/// # Safety
///
/// MPI's lock is held.
unsafe fn reduction(
    mpi: &Mpi,
    state: &mut State,
    element: Type,
    how: Reduction,
) -> Outcome<Handle> {
    /// MPI passes a function no context, so each type and reduction needs one of its own.
    unsafe extern "C" fn function<const TYPE: usize, const HOW: usize>(
        from: *mut c_void,
        into: *mut c_void,
        count: *mut c_int,
        _: *mut c_void,
    ) {
        // SAFETY: MPI passes two arrays of that many elements, of the size that it was told.
        unsafe {
            Type::ALL[TYPE].combine(Reduction::ALL[HOW], into.cast(), from.cast(), *count as usize)
        }
    }
    macro_rules! functions {
        ($($type:literal)*) => {[$([
            function::<$type, 0>, function::<$type, 1>, function::<$type, 2>, function::<$type, 3>,
            function::<$type, 4>,
        ]),*]};
    }
    const FUNCTIONS: [[sys::Function; Reduction::ALL.len()]; Type::ALL.len()] =
        functions!(0 1 2 3 4 5 6 7 8 9);

    if let Some(&op) = state.reductions.get(&(element, how)) {
        return Ok(op);
    }
    let (function, mut op) = (FUNCTIONS[element as usize][how as usize], 0 as Handle);
    // SAFETY: the lock is held, and the pointer is to a local.
    unsafe { call!(mpi, MPI_Op_create(function, 1, &raw mut op)) }?;
    state.reductions.insert((element, how), op);
    Ok(op)
}

/// Starts that many operations, and waits for them all.
///
/// # Safety
///
/// `start` begins the operation with that index, and stores its request. The memory of each stays valid
/// until this returns, or for ever if it fails.
unsafe fn run(
    mpi: &Mpi,
    (count, timeout): (usize, Duration),
    start: impl Fn(&mut State, usize, *mut Handle) -> Outcome,
    describe: impl Fn(usize) -> String,
) -> Result<()> {
    let (mut requests, mut done) = (vec![0 as Handle; count], 0);
    mpi.with(|state| {
        state.unfinished += count;
        requests
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, request)| start(state, index, request))
    })?;
    let mut test = |state: &mut State| {
        while let Some(request) = requests.get_mut(done) {
            let (request, mut is_done) = (&raw mut *request, 0 as c_int);
            // SAFETY: the request is pending, and the other pointer is to a local.
            unsafe { call!(mpi, MPI_Test(request, &raw mut is_done, mpi.no_status)) }?;
            if is_done == 0 {
                return Ok(false);
            }
            (done, state.unfinished) = (done + 1, state.unfinished - 1);
        }
        Ok(true)
    };
    let error = match poll(timeout, || mpi.with(&mut test)) {
        Ok(true) => return Ok(()),
        Ok(false) => mpi.give_up(timed_out(timeout, "another rank has died, is late or disagrees")),
        Err(error) => error,
    };
    Err(error.context(describe(done)))
}

/// Gives every process the id that the first one has.
pub(crate) fn share(own: Option<Id>, place: (usize, usize), timeout: Duration) -> Result<Id> {
    let comm = Comm::new(place, timeout)?;
    let id = Box::into_raw(Box::new(own.unwrap_or(Id([0; id::BYTES])).0));
    let signature =
        Signature { kind: Kind::Broadcast { root: 0 }, element: Type::U8, count: id::BYTES };
    let raw = RawCall { signature, input: None, output: id as u64 };
    // SAFETY: `run` holds the lock for `start`, and the id is freed only if the broadcast has ended.
    unsafe {
        let start = |state: &mut State, _, request| comm.start(state, raw, request);
        run(comm.mpi, (1, timeout), start, |_| signature.to_string())?;
        Ok(Id(*Box::from_raw(id)))
    }
}

pub(crate) struct Rank {
    comm: Arc<Comm>,
    rank: usize,
    turn: Buffer<u8>,
}

impl Rank {
    pub(crate) fn join(device: &Device, place: (usize, usize), timeout: Duration) -> Result<Self> {
        let turn = device.stream().alloc(1)?;
        Ok(Self { comm: Arc::new(Comm::new(place, timeout)?), rank: place.0, turn })
    }
}

impl TakesTurns for Rank {
    fn turn(&self) -> &Buffer<u8> {
        &self.turn
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // The process may exit next, and the other ranks still need this one's part. An error has
        // stopped the device, and reaches whoever waits for it.
        let _ = self.turn.wait_for_writes();
    }
}

/// Fails unless MPI can count the elements.
pub(crate) fn check(signature: &Signature) -> Result<()> {
    match c_int::try_from(signature.count) {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(unsupported(format_args!("MPI takes at most {} elements at once", c_int::MAX)))
        }
    }
}

pub(crate) fn queue(Batch { stream, calls, buffers }: Batch<'_, Rank>) -> Result<()> {
    let (rank, name) = match &calls[..] {
        [(first, raw)] => (first.rank, raw.signature.name()),
        _ => (calls[0].0.rank, "group"),
    };
    let signatures = Vec::from_iter(calls.iter().map(|(_, raw)| raw.signature));
    let calls = Vec::from_iter(calls.into_iter().map(|(rank, raw)| (rank.comm.clone(), raw)));
    let stopper = stream.device().stopper();
    let kernel = stream.device().rust_kernel(name, move |_, ()| {
        // SAFETY: the launch below declares the calls' buffers. After a failure the device is stopped,
        // so its memory is never freed or reused.
        if let Err(error) = unsafe { run_calls(&calls) } {
            stopper.stop(format_args!("rank {rank} has stopped in {error}"));
        }
    })?;
    // SAFETY: the kernel has no parameter, and touches only these buffers.
    crate::group::profiled(stream, signatures, || unsafe {
        stream.launch(&kernel, Grid::new([1; 3], [1; 3]), (Indirect(buffers),))
    })
}

/// # Safety
///
/// The calls' memory is theirs until this returns, or for ever if it fails.
unsafe fn run_calls(calls: &[(Arc<Comm>, RawCall)]) -> Result<()> {
    let first = &calls[0].0;
    // SAFETY: `run` holds the lock for `start`, and the caller vouches for the memory.
    unsafe {
        let start = |state: &mut State, index: usize, request| {
            calls[index].0.start(state, calls[index].1, request)
        };
        let describe = |index: usize| calls[index].1.signature.to_string();
        run(first.mpi, (calls.len(), first.timeout), start, describe)?;
        for (comm, RawCall { signature: Signature { kind, element, count }, output, .. }) in calls {
            if let Kind::AllReduce(Reduction::Average) | Kind::ReduceScatter(Reduction::Average) =
                kind
            {
                element.divide(*output as *mut u8, *count, comm.size as u32);
            }
        }
    }
    Ok(())
}
