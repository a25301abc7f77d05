//! The one path by which collectives reach an engine: check them, meet the other ranks, and queue.

use std::ops::Range;
use std::sync::Arc;

use strex_device::{Buffer, Result, Stream, View, ViewMut};

use crate::board::{Call, Data};
use crate::collective::Signature;
use crate::communicator::Engine;
use crate::{Collective, Communicator, invalid, model, mpi, nccl, unsupported};

struct Entry<'a, 'b> {
    communicator: &'a Communicator,
    stream: &'a Stream,
    collective: Collective<'b>,
}

impl Entry<'_, '_> {
    fn check(&mut self) -> Result<()> {
        let Self { communicator, stream, collective } = self;
        if *stream.device() != communicator.device {
            let (there, here) = (stream.device().name(), communicator.device.name());
            return Err(invalid(format_args!(
                "the stream is on {there}, but the rank is on {here}"
            )));
        }
        stream.check_uses(&(collective.input, collective.output.as_ref()))?;
        collective.check(communicator.rank(), communicator.size())?;
        match communicator.engine {
            Engine::Model(_) if stream.is_capturing() && communicator.size() > 1 => {
                Err(unsupported(
                    "on the CPU and the simulator, ranks that share a process cannot be captured",
                ))
            }
            Engine::Mpi(_) => mpi::check(&collective.signature),
            _ => Ok(()),
        }
    }
}

/// Queues several collectives as one operation, so that none waits for another to be queued.
///
/// Use it when one thread drives several ranks, or when a rank both sends and receives. Each item is
/// a rank, a stream of its device and a collective.
///
/// ```
/// use strex_collective::{Collective, Job, Reduction, group};
/// # use strex::{Device, sim::{Card, Sim}};
/// # let sim = Sim::builder().card(Card::h100()).card(Card::h100()).build();
/// # let devices = [Device::open(sim.platform(), 0)?, Device::open(sim.platform(), 1)?];
///
/// let ranks = Job::alone().join_all(&devices)?;
/// let streams = devices.map(|device| device.stream());
/// let mut x = [streams[0].upload(&[1.0f32])?, streams[1].upload(&[2.0f32])?];
/// group(ranks.iter().zip(&streams).zip(&mut x).map(|((rank, stream), x)| {
///     (rank, stream, Collective::all_reduce_in_place(x, Reduction::Sum))
/// }))?;
/// assert_eq!(streams[1].download(&x[1])?, [3.0]);
/// # Ok::<(), strex::Error>(())
/// ```
///
/// A group's collectives run at once, so none may write what another uses. Each rank uses one stream,
/// and a group that is captured has no other stream than the capture's.
///
/// # Errors
///
/// These errors queue nothing, and the ranks can go on:
///
/// - [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) for a call that is wrong in
///   itself, such as an output of the wrong length.
/// - [`Unsupported`](strex_device::ErrorKind::Unsupported) for more than `i32::MAX` elements over
///   MPI, or for a capture of several ranks of one process on the CPU or the simulator.
///
/// Any other error ends the ranks that it reaches:
///
/// - `InvalidArgument` if ranks of one process disagree, or would wait for each other for ever.
/// - [`Aborted`](strex_device::ErrorKind::Aborted) if a rank is gone or does not come in time.
///
/// If the failure shows only once the work is queued, the error comes from the device's next wait,
/// and from every later call on that device.
pub fn group<'a, 'b>(
    calls: impl IntoIterator<Item = (&'a Communicator, &'a Stream, Collective<'b>)>,
) -> Result<()> {
    let entry = |(communicator, stream, collective)| Entry { communicator, stream, collective };
    queue(calls.into_iter().map(entry).collect())
}

fn queue(mut entries: Vec<Entry<'_, '_>>) -> Result<()> {
    for entry in &mut entries {
        let (signature, rank) = (entry.collective.signature, entry.communicator.rank());
        entry.check().map_err(|error| error.context(format_args!("{signature} on rank {rank}")))?;
    }
    check_overlaps(&entries)?;
    let ranks = distinct_ranks(&entries)?;
    let _turns = Vec::from_iter(ranks.iter().map(|communicator| communicator.calling.lock()));

    let copy = |Entry { communicator, stream, collective }: &Entry| match communicator.engine {
        Engine::Model(_) => profiled(stream, [collective.signature], || {
            model::copy_given(stream, collective, communicator.rank())
        }),
        _ => Ok(None),
    };
    let answers = meet(&entries, entries.iter().map(copy).collect::<Result<_>>()?)?;

    let (mut over_mpi, mut over_nccl) = (Vec::new(), Vec::new());
    for (Entry { communicator, stream, collective }, answers) in entries.into_iter().zip(answers) {
        match &communicator.engine {
            _ if collective.signature.count == 0 => {}
            Engine::Model(rank) => profiled(stream, [collective.signature], || {
                rank.queue(stream, collective, &answers)
            })?,
            Engine::Mpi(rank) => Batch::add(&mut over_mpi, stream, rank, collective),
            Engine::Nccl(rank) => Batch::add(&mut over_nccl, stream, rank, collective),
        }
    }
    over_mpi.into_iter().try_for_each(mpi::queue)?;
    nccl::queue(over_nccl)
}

/// Runs `body`, whose work a profile shows as those collectives.
pub(crate) fn profiled<R>(
    stream: &Stream,
    signatures: impl IntoIterator<Item = Signature>,
    body: impl FnOnce() -> R,
) -> R {
    let describe = || {
        let all = Vec::from_iter(signatures);
        let mut names = Vec::from_iter(all.iter().map(Signature::to_string));
        names.dedup();
        (names.join(", "), all.iter().map(|signature| signature.bytes() as u64).sum())
    };
    stream.profiled_as("collective", describe, body)
}

fn check_overlaps(entries: &[Entry<'_, '_>]) -> Result<()> {
    let mut ranges: Vec<(Range<u64>, bool, Signature)> = Vec::new();
    for Entry { collective, .. } in entries {
        let both = [(collective.read(), false), (collective.written(), true)];
        let used = both.into_iter().filter_map(|(range, writes)| Some((range?, writes)));
        ranges.extend(used.map(|(range, writes)| (range, writes, collective.signature)));
    }
    ranges.retain(|(range, ..)| !range.is_empty());
    ranges.sort_unstable_by_key(|(range, ..)| range.start);
    // The furthest that any earlier range reaches, and any earlier one that is written.
    let (mut used_to, mut written_to) = (0, 0);
    for (range, writes, signature) in ranges {
        if range.start < if writes { used_to } else { written_to } {
            return Err(invalid(format_args!(
                "a buffer of {signature} overlaps another of the same call or group, and one of them \
                 is written"
            )));
        }
        used_to = used_to.max(range.end);
        written_to = if writes { range.end } else { written_to };
    }
    Ok(())
}

/// Checks the group's streams, and gives its ranks in the order in which they are locked.
fn distinct_ranks<'a>(entries: &[Entry<'a, '_>]) -> Result<Vec<&'a Communicator>> {
    let mut pairs = Vec::from_iter(entries.iter().map(|entry| (entry.communicator, entry.stream)));
    pairs.sort_unstable_by_key(|pair| std::ptr::from_ref(pair.0));
    pairs.dedup_by(|a, b| std::ptr::eq(a.0, b.0) && a.1 == b.1);
    for ((first, stream), (second, other)) in pairs.iter().zip(pairs.iter().skip(1)) {
        if std::ptr::eq(*first, *second) {
            return Err(invalid(format_args!(
                "rank {} has two streams in one group",
                first.rank()
            )));
        }
        if stream != other && (stream.is_capturing() || other.is_capturing()) {
            return Err(invalid("a group that is captured cannot use another stream too"));
        }
    }
    Ok(pairs.into_iter().map(|pair| pair.0).collect())
}

/// Posts each call on its board, and gives the other ranks' answers to each. All calls are posted
/// before any is waited for, since they may answer one another.
fn meet(entries: &[Entry<'_, '_>], data: Vec<Data>) -> Result<Vec<Vec<Data>>> {
    let call = |index: usize| {
        let Entry { communicator, collective, .. } = &entries[index];
        Call { rank: communicator.rank(), signature: collective.signature }
    };
    let board = |index: usize| &entries[index].communicator.membership.board;
    for (index, data) in data.into_iter().enumerate() {
        board(index).post(call(index), data);
    }
    let mut indices = Vec::from_iter(0..entries.len());
    indices.sort_by_key(|&index| Arc::as_ptr(board(index)));
    let mut answers = vec![Vec::new(); entries.len()];
    for same in indices.chunk_by(|&a, &b| Arc::ptr_eq(board(a), board(b))) {
        let calls = Vec::from_iter(same.iter().copied().map(call));
        let collected = board(same[0]).collect(&calls, entries[same[0]].communicator.timeout)?;
        same.iter().zip(collected).for_each(|(&index, data)| answers[index] = data);
    }
    Ok(answers)
}

/// A checked collective, as a library takes it.
#[derive(Clone, Copy)]
pub(crate) struct RawCall {
    pub(crate) signature: Signature,
    /// The address of the input, unless it has none or works in place.
    pub(crate) input: Option<u64>,
    /// The address of the output, or zero.
    pub(crate) output: u64,
}

/// What a batch reads and writes.
pub(crate) type Buffers<'a> = (Vec<View<'a, u8>>, Vec<ViewMut<'a, u8>>);

/// A rank of NCCL or MPI. Each of its operations declares a write to the one-byte buffer `turn`. So
/// they run one at a time and in order, whichever streams and graphs they are on.
pub(crate) trait TakesTurns {
    fn turn(&self) -> &Buffer<u8>;
}

/// The calls of a group that go to one library on one stream. None is empty.
pub(crate) struct Batch<'a, R> {
    pub(crate) stream: &'a Stream,
    pub(crate) calls: Vec<(&'a R, RawCall)>,
    pub(crate) buffers: Buffers<'a>,
}

impl<'a, R: TakesTurns> Batch<'a, R> {
    fn add(batches: &mut Vec<Self>, stream: &'a Stream, rank: &'a R, collective: Collective<'a>) {
        let index = batches.iter().position(|batch| batch.stream == stream).unwrap_or_else(|| {
            batches.push(Self { stream, calls: Vec::new(), buffers: Buffers::default() });
            batches.len() - 1
        });
        let Self { calls, buffers: (reads, writes), .. } = &mut batches[index];
        let Collective { signature, input, output } = collective;
        let addresses = (input.map(|it| it.address()), output.as_ref().map_or(0, ViewMut::address));
        calls.push((rank, RawCall { signature, input: addresses.0, output: addresses.1 }));
        reads.extend(input);
        writes.extend(output.into_iter().chain([rank.turn().shared_mut()]));
    }
}
