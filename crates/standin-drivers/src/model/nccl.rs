//! NCCL's communicators, for ranks in one process.
//!
//! A call is "in progress" until every rank that it needs has made its own. It then runs on the stream of
//! the first of them, which writes straight into the others' buffers, as NCCL does within a process. So
//! that card needs access to their pages. A rank in another process never comes.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;

use half::{bf16, f16};
use strex_platform::{Argument, RustKernel, StreamHandle};

use super::capture::this_thread;
use super::{Context, Driver};
use crate::status::{Fault, Result, unknown};

pub(crate) const IN_PROGRESS: c_int = 7;

/// The size of each `ncclDataType_t`.
const SIZES: [u64; 10] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];

/// `ncclAvg`, and an operation that NCCL lacks: a plain copy.
const AVERAGE: c_int = 4;
const COPY: c_int = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    AllReduce(c_int),
    ReduceScatter(c_int),
    AllGather,
    Broadcast(c_int),
    Send(c_int),
    Receive(c_int),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) count: u64,
    pub(crate) element: c_int,
    pub(crate) stream: usize,
}

#[derive(Default)]
pub(super) struct Tables(BTreeMap<usize, Comm>);

struct Comm {
    id: [u8; 128],
    rank: c_int,
    size: c_int,
    context: Context,
    is_blocking: bool,
    has_joined: bool,
    /// Its calls that wait for other ranks.
    calls: VecDeque<Call>,
    last_stream: Option<StreamHandle>,
    /// The thread whose local storage has its last group, until the next call clears that away.
    last_caller: Option<libc::pthread_t>,
}

/// Combines `from` into `into`, and divides the result.
fn kernel() -> RustKernel {
    RustKernel::new(
        |_,
         (into, from, count, element, op, divisor): (
            *mut u8,
            *const u8,
            u64,
            c_int,
            c_int,
            u32,
        )| {
            macro_rules! combine {
                ($type:ty, $wide:ty, $narrow:expr) => {
                    for i in 0..count as usize {
                        // SAFETY: the simulator has checked both ranges.
                        let (into, from) = unsafe {
                            (&mut *into.cast::<$type>().add(i), *from.cast::<$type>().add(i))
                        };
                        let (a, b) = (<$wide>::from(*into), <$wide>::from(from));
                        let results =
                            [|a, b| a + b, |a, b| a * b, <$wide>::max, <$wide>::min, |a, b| a + b];
                        *into = match results.get(op as usize) {
                            Some(result) => $narrow(result(a, b) / <$wide>::from(divisor)),
                            None => from,
                        };
                    }
                };
            }
            match element {
                0 => combine!(i8, i128, |x| x as i8),
                1 => combine!(u8, i128, |x| x as u8),
                2 => combine!(i32, i128, |x| x as i32),
                3 => combine!(u32, i128, |x| x as u32),
                4 => combine!(i64, i128, |x| x as i64),
                5 => combine!(u64, u128, |x| x as u64),
                6 => combine!(f16, f64, f16::from_f64),
                7 => combine!(f32, f64, |x| x as f32),
                8 => combine!(f64, f64, f64::from),
                _ => combine!(bf16, f64, bf16::from_f64),
            }
        },
    )
}

impl Driver {
    fn comm(&mut self, handle: usize) -> Result<&mut Comm> {
        self.nccl.0.get_mut(&handle).ok_or_else(|| unknown("communicator", handle))
    }

    /// The handles of the ranks that have that one's id, in their order.
    fn ranks(&mut self, handle: usize) -> Result<Vec<usize>> {
        let id = self.comm(handle)?.id;
        let same = self.nccl.0.iter().filter(|(_, comm)| comm.id == id);
        Ok(BTreeMap::from_iter(same.map(|(&handle, comm)| (comm.rank, handle)))
            .into_values()
            .collect())
    }

    pub(crate) fn create_comm(
        &mut self,
        id: [u8; 128],
        (rank, size): (c_int, c_int),
        is_blocking: bool,
    ) -> Result<usize> {
        rule!((0..size).contains(&rank), "there is no rank {rank} of {size}");
        let (context, handle) = (self.current()?, self.new_handle());
        let device = context.device;
        let others = self.nccl.0.values().filter(|other| other.id == id);
        for (other, its_size, card) in
            Vec::from_iter(others.map(|it| (it.rank, it.size, it.context.device)))
        {
            rule!(
                other != rank && its_size == size,
                "rank {rank} of {size} meets {other} of {its_size}"
            );
            // Like NCCL, it enables peer access, which does not reach mappings.
            for (user, owner) in [(device, card), (card, device)] {
                let is_linked = self.can_access_peer(user as c_int, owner as c_int)?;
                rule!(is_linked, "the stand-in needs two cards that have a link");
                self.peers.insert((user, owner));
            }
        }
        let (has_joined, calls, last_stream, last_caller) = Default::default();
        self.nccl.0.insert(
            handle,
            Comm {
                id,
                rank,
                size,
                context,
                is_blocking,
                has_joined,
                calls,
                last_stream,
                last_caller,
            },
        );
        let ranks = self.ranks(handle)?;
        if ranks.len() == size as usize {
            ranks
                .iter()
                .try_for_each(|&rank| self.comm(rank).map(|comm| comm.has_joined = true))?;
        }
        Ok(handle)
    }

    pub(crate) fn comm_status(&mut self, handle: usize) -> Result<c_int> {
        let comm = self.comm(handle)?;
        Ok(if comm.has_joined && comm.calls.is_empty() { 0 } else { IN_PROGRESS })
    }

    /// The number of ranks. Like any call but a query of the status, it needs the last group to be done.
    pub(crate) fn comm_size(&mut self, handle: usize) -> Result<c_int> {
        rule!(self.comm_status(handle)? == 0, "the communicator is still in progress");
        let comm = self.comm(handle)?;
        let is_own = comm.last_caller.take().is_none_or(|thread| thread == this_thread());
        rule!(is_own, "its last group is in the local storage of another thread");
        Ok(comm.size)
    }

    /// A real abort ends the rank's kernels. Tests imitate a stuck kernel by holding its stream, so
    /// this releases such streams.
    pub(crate) fn end_comm(&mut self, handle: usize, is_abort: bool) -> Result {
        if !is_abort {
            self.comm_size(handle)?;
        }
        let held = self.comm(handle)?.last_stream.filter(|_| is_abort);
        held.into_iter().for_each(|stream| self.sim.release(stream));
        self.nccl.0.remove(&handle);
        Ok(())
    }

    /// Takes a group's calls, and queues all that now have their partners. Says whether the caller
    /// may take them as queued, without asking each communicator.
    pub(crate) fn submit_group(&mut self, calls: &[(usize, Call)]) -> Result<bool> {
        for &(handle, call) in calls {
            self.comm_size(handle)?;
            rule!((call.element as usize) < SIZES.len(), "there is no type {}", call.element);
            let (owner, stream) = self.resolve(call.stream)?;
            let comm = self.comm(handle)?;
            rule!(owner == comm.context.id, "the stream is not on the communicator's device");
            comm.last_stream = Some(stream);
        }
        for &(handle, call) in calls {
            let comm = self.comm(handle)?;
            comm.calls.push_back(call);
            comm.last_caller = (!comm.is_blocking).then(this_thread);
        }
        for &(handle, _) in calls {
            while let Some(matched) = self.take_matched(handle)? {
                self.run_matched(&matched)?;
            }
        }
        let comms = || calls.iter().map(|(handle, _)| &self.nccl.0[handle]);
        let is_stuck = comms().any(|comm| comm.is_blocking && !comm.calls.is_empty());
        rule!(!is_stuck, "the stand-in cannot block for a rank that is not in the group");
        Ok(comms().all(|comm| comm.is_blocking))
    }

    /// Takes a send and its receive, or every rank's next collective.
    fn take_matched(&mut self, handle: usize) -> Result<Option<Vec<(Context, Call)>>> {
        let (ranks, size) = (self.ranks(handle)?, self.comm(handle)?.size);
        if ranks.len() < size as usize {
            return Ok(None);
        }
        let find = |rank: c_int, is_wanted: &dyn Fn(Kind) -> bool| {
            let handle = ranks[rank as usize];
            Some((handle, self.nccl.0[&handle].calls.iter().position(|call| is_wanted(call.kind))?))
        };
        let message = |(from, to)| {
            let send = find(from, &|kind| kind == Kind::Send(to))?;
            Some(vec![send, find(to, &|kind| kind == Kind::Receive(from))?])
        };
        let collective =
            |rank| find(rank, &|kind| !matches!(kind, Kind::Send(_) | Kind::Receive(_)));
        let mut pairs = (0..size).flat_map(|from| (0..size).map(move |to| (from, to)));
        let places = pairs.find_map(message).or_else(|| (0..size).map(collective).collect());
        let Some(places) = places else { return Ok(None) };
        let get = |&(handle, index): &(usize, usize)| {
            let comm = &self.nccl.0[&handle];
            (comm.context.clone(), comm.calls[index])
        };
        let matched = Vec::from_iter(places.iter().map(get));
        // A rank may send to itself, so its later call goes first.
        let mut places = places;
        places.sort_unstable_by(|a, b| b.cmp(a));
        for (handle, index) in places {
            self.comm(handle)?.calls.remove(index);
        }
        Ok(Some(matched))
    }

    fn run_matched(&mut self, matched: &[(Context, Call)]) -> Result {
        let (leader, first) = &matched[0];
        let (n, bytes) = (matched.len(), first.count * SIZES[first.element as usize]);
        let mut streams = Vec::new();
        for (context, call) in matched {
            let is_alike = call.kind == first.kind || matches!(first.kind, Kind::Send(_));
            let agrees = is_alike && (call.count, call.element) == (first.count, first.element);
            rule!(agrees, "the ranks disagree: {first:?} and {call:?}");
            let stream = self.resolve(call.stream)?.1;
            let is_alone = call.stream == first.stream;
            rule!(is_alone || !self.is_capturing(stream), "the stand-in captures only a lone rank");
            streams.push((context, stream));
        }
        let (input, output) =
            (|rank: usize| matched[rank].1.input, |rank: usize| matched[rank].1.output);
        let share = |rank: usize| rank as u64 * bytes;
        // Each step is a destination, a source, an operation and a divisor.
        let reduce = |into: u64, offset: u64, op: c_int| {
            (0..n).map(move |rank| {
                let divisor = if op == AVERAGE && rank == n - 1 { n as u32 } else { 1 };
                (into, input(rank) + offset, if rank == 0 { COPY } else { op }, divisor)
            })
        };
        let spread =
            |from: u64, offset: u64| (0..n).map(move |rank| (output(rank) + offset, from, COPY, 1));
        let steps: Vec<(u64, u64, c_int, u32)> = match first.kind {
            Kind::AllReduce(op) => reduce(output(0), 0, op).chain(spread(output(0), 0)).collect(),
            Kind::ReduceScatter(op) => {
                (0..n).flat_map(|rank| reduce(output(rank), share(rank), op)).collect()
            }
            Kind::AllGather => (0..n).flat_map(|rank| spread(input(rank), share(rank))).collect(),
            Kind::Broadcast(root) => spread(input(root as usize), 0).collect(),
            Kind::Send(_) => vec![(output(1), input(0), COPY, 1)],
            Kind::Receive(_) => {
                return Err(Fault::Violation("a message starts with its send".into()));
            }
        };
        streams.iter().try_for_each(|&other| Self::order(streams[0], other))?;
        for (into, from, op, divisor) in steps.into_iter().filter(|step| step.0 != step.1) {
            self.check_access(leader.device, into, bytes)?;
            self.check_access(leader.device, from, bytes)?;
            let [into, from] =
                [&into, &from].map(|address| Argument::of(address).with_extent(bytes));
            let (count, element) = (Argument::of(&first.count), Argument::of(&first.element));
            let arguments = [into, from, count, element, Argument::of(&op), Argument::of(&divisor)];
            // SAFETY: the kernel stays within the two ranges, which the simulator checks.
            unsafe { self.launch_built_in(streams[0], ("collective", kernel), &arguments) }?;
        }
        streams.iter().try_for_each(|&other| Self::order(other, streams[0]))
    }
}
