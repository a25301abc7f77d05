//! Ranks on cards, joined by NCCL or RCCL.
//!
//! Communicators are non-blocking, which is the only kind that can be aborted safely while a call is
//! under way. A group is one raw scope on each of its streams, which stay open until the library says
//! that its kernels are queued.

mod library;
mod sys;
mod watch;

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use strex_device::{Buffer, Device, Raw, Result, Stream, StreamHandle};

pub(crate) use self::library::Library;
use self::sys::{Config, UniqueId};
use self::watch::{Owner, Watched};
use crate::group::{Batch, RawCall, TakesTurns};
use crate::{Id, invalid, poll, timed_out};

pub(crate) struct Rank(Arc<Owner>);

impl Rank {
    fn watched(&self) -> &Watched {
        &self.0.0
    }
}

impl TakesTurns for Rank {
    fn turn(&self) -> &Buffer<u8> {
        &self.watched().turn
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // A communicator may be destroyed only once its work is complete.
        match self.turn().wait_for_writes() {
            Err(error) if strex_platform::process::check().is_ok() => {
                self.watched().fail(&mut self.watched().state.lock(), &error);
            }
            _ => {}
        }
    }
}

/// Within a process, NCCL writes straight into a neighbour's buffers. It enables peer access itself, but
/// that does not reach memory in pages.
pub(crate) fn open_to_neighbours(device: &Device, neighbours: &[Device]) -> Result<()> {
    neighbours.iter().try_for_each(|neighbour| {
        if neighbour.ordinal() == device.ordinal() {
            return Err(invalid(format_args!(
                "two ranks cannot share a card, and both are on {device}"
            )));
        }
        device.enable_peer_access(neighbour).map(drop)
    })
}

/// Joins with each of the devices as its rank.
pub(crate) fn join<'a>(
    library: &'static Library,
    id: &Id,
    devices: impl Iterator<Item = (&'a Device, usize)>,
    size: usize,
    timeout: Duration,
) -> Result<Vec<Rank>> {
    let rank = |place| Ok(Rank(Arc::new(Owner::new(library, place, timeout)?)));
    let ranks = devices.map(rank).collect::<Result<Vec<_>>>()?;
    let all = Vec::from_iter(ranks.iter().map(Rank::watched));
    // NCCL keeps the addresses of these until the group ends.
    let mut places = Vec::from_iter(all.iter().map(|_| (0, Config::NON_BLOCKING)));
    let start = |(watched, (comm, config)): (&&Watched, &mut (sys::Comm, Config))| {
        let (size, id, rank) = (size as c_int, UniqueId(id.0), watched.rank as c_int);
        // SAFETY: the scope makes the card current, and the two places outlive the group.
        library.begun(watched.turn.device().stream().raw((), |_, ()| unsafe {
            library.calls.ncclCommInitRankConfig(comm, size, id, rank, config)
        })?)
    };
    // SAFETY: a group may hold one such call for each card.
    let started = unsafe { library.group(|| all.iter().zip(&mut places).try_for_each(start)) };
    for (watched, &(comm, _)) in all.iter().zip(&places) {
        watched.state.lock().comm = Some(comm).filter(|&comm| comm != 0);
    }
    finish(&all, started, "another rank has not joined")?;
    // The library has started its own runtime, so strex's exit handler must again be the first to run.
    strex_platform::process::watch();
    all.iter().for_each(|watched| watched.state.lock().has_joined = true);
    Ok(ranks)
}

/// Waits until the library has finished a group's calls. If it fails to, every rank of the group ends.
fn finish(ranks: &[&Watched], started: Result<()>, if_late: &str) -> Result<()> {
    let wait = |watched: &&Watched| {
        let is_ready = poll(watched.timeout, || watched.try_finish())?;
        if is_ready { Ok(()) } else { Err(timed_out(watched.timeout, if_late)) }
    };
    started.and_then(|()| ranks.iter().try_for_each(wait)).inspect_err(|error| {
        ranks.iter().for_each(|watched| watched.fail(&mut watched.state.lock(), error));
        // Until it is aborted, a thread of the library may still queue work on the streams.
        ranks.iter().for_each(|watched| watched.await_end());
    })
}

pub(crate) fn queue(batches: Vec<Batch<'_, Rank>>) -> Result<()> {
    let (mut scopes, mut calls) = (Vec::new(), Vec::new());
    for (index, batch) in batches.into_iter().enumerate() {
        for (rank, raw) in batch.calls {
            batch.stream.keep_in_capture(&rank.0);
            calls.push((rank.watched(), raw, index));
        }
        scopes.push((batch.stream, batch.buffers));
    }
    let Some(&(Watched { library, .. }, ..)) = calls.first() else { return Ok(()) };
    if calls.iter().any(|call| !std::ptr::eq(call.0.library, *library)) {
        return Err(invalid("a group cannot have ranks on both vendors' cards"));
    }
    let run = |scopes: &[Raw<'_>]| {
        let on_stream =
            |&(watched, raw, index): &(_, _, usize)| (watched, raw, scopes[index].stream());
        // SAFETY: the scopes declare the calls' buffers.
        unsafe { launch(library, &Vec::from_iter(calls.iter().map(on_stream))) }
    };
    // Every stream shows the first one's collectives, which in a group of ranks are alike.
    let first = calls.iter().filter(|call| call.2 == 0).map(|call| call.1.signature);
    crate::group::profiled(scopes[0].0, first, || Stream::raw_together(&scopes, run))?
}

/// # Safety
///
/// Each call's memory is sound to use on its stream, and no other thread is calling with these ranks.
unsafe fn launch(library: &Library, calls: &[(&Watched, RawCall, StreamHandle)]) -> Result<()> {
    let mut ranks = Vec::from_iter(calls.iter().map(|call| call.0));
    ranks.sort_unstable_by_key(|&watched| std::ptr::from_ref(watched));
    ranks.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let mut states = Vec::from_iter(ranks.iter().map(|watched| watched.state.lock()));
    states.iter_mut().for_each(|state| state.is_calling = true);
    let call = |&(watched, raw, stream): &(&Watched, RawCall, StreamHandle)| {
        let index = ranks.partition_point(|&other| std::ptr::from_ref(other) < watched);
        // SAFETY: the communicator is live while its state is locked, and the caller vouches for the rest.
        let outcome = unsafe { library.call((states[index].live()?, watched.rank), raw, stream) };
        library.begun(outcome).map_err(|error| error.context(raw.signature))
    };
    // SAFETY: a group may hold any collectives.
    let started = unsafe { library.group(|| calls.iter().try_for_each(call)) };
    drop(states);
    finish(&ranks, started, "another rank has died, is late or disagrees")
}
