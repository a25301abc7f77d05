//! Reads the dump that TensorFlow's allocator logs when it runs out of memory.
//!
//! A dump has no history. It lists the chunks of each region at one moment, where a chunk is a block
//! in use or a hole. The trace allocates the blocks and then makes the request that failed. It also
//! keeps the regions, from which [`Replay::as_recorded`] rebuilds the holes between the blocks.

mod log;

use std::io::Read;
use std::ops::ControlFlow;

use strex_bfc::MAX_BYTES;
use strex_desc::ByteSize;

use self::log::{Chunk, Dump, Figure};
use crate::UNIT;
use crate::history::Block;
use crate::read::ReadError;
use crate::replay::Replay;
use crate::trace::{Builder, NewRequest, Piece, Trace};

const MAX_REGIONS: usize = 1024;

pub(crate) fn parse(input: impl Read, wanted: Option<u32>) -> Result<Trace, ReadError> {
    let (mut dump, count) = log::first_dump(input, wanted)?;
    dump.chunks.sort_by_key(|chunk| chunk.address);
    let reserved = check_chunks(&dump).map_err(ReadError::invalid)?;

    let adjoin = |a: &Chunk, b: &Chunk| a.address + a.bytes == b.address && !b.starts_region;
    let mut regions: Vec<_> = dump.chunks.chunk_by(adjoin).collect();
    if regions.len() > MAX_REGIONS {
        return Err(ReadError::invalid(format!("a dump may have {MAX_REGIONS} regions at most")));
    }
    // Rebuild the smallest regions first. strex's allocator would enlarge a region that is far
    // smaller than those before it.
    regions.sort_by_cached_key(|chunks| chunks.iter().map(|chunk| chunk.bytes).sum::<u64>());

    let mut builder = Builder::new();
    builder.reserve(dump.chunks.len() + 1).map_err(ReadError::no_room)?;
    let stream = builder.streams.number("0");
    for chunks in regions {
        let pieces = chunks.iter().map(|&Chunk { address, bytes, in_use, ref op, .. }| {
            let block = Block { address, bytes, stream, label: builder.labels.number(op) };
            Piece { bytes, request: in_use.then(|| block.alloc(&mut builder)) }
        });
        let pieces = pieces.collect();
        builder.trace.regions.push(pieces);
    }
    if let Some(request) = &dump.request {
        let (bytes, label) = (request.bytes, builder.labels.number(&request.op));
        builder.refused(NewRequest { id: "oom", bytes, alignment: UNIT, stream, label });
    }
    let mut trace = builder.finish();
    describe(&dump, reserved, count, &mut trace);
    if !is_rebuilt_exactly(&trace) {
        return Err(ReadError::invalid(
            "the chunks do not form regions as TensorFlow's do; the log may lack some lines",
        ));
    }
    Ok(trace)
}

/// The sentence that a report opens with, if it draws the moment of a dump's failure.
#[cfg(feature = "report")]
pub(crate) fn answer(replay: &Replay<'_>) -> Option<String> {
    let failure = replay.keeps_layout.then(|| replay.run())?.err()?;
    let (asked, stats) = (failure.report().requested_bytes(), failure.report().stats());
    let left = replay.limit?.saturating_sub(stats.in_use_bytes);
    let cause = match asked.checked_sub(left) {
        Some(lack @ 1..) => format!("even without fragmentation it was {} short", ByteSize(lack)),
        _ => format!(
            "{} was left, but fragmentation kept the largest hole to {}",
            ByteSize(left),
            ByteSize(stats.largest_free_bytes)
        ),
    };
    Some(format!(
        "TensorFlow ran out of memory asking for {} with {} in use; {cause}.",
        ByteSize(asked),
        ByteSize(stats.in_use_bytes)
    ))
}

/// Checks the chunks, which are sorted, against each other and the dump's own totals. Gives their sum.
fn check_chunks(dump: &Dump) -> Result<u64, String> {
    let (mut end, mut reserved) = (0, 0);
    for &Chunk { address, bytes, .. } in &dump.chunks {
        let fault = |fault| format!("the chunk at {address:#x} {fault}");
        if bytes == 0 || !bytes.is_multiple_of(UNIT) {
            return Err(fault("is not a multiple of 256 bytes; its line may be cut short"));
        }
        if address < end {
            return Err(fault("overlaps another; the log may mix the lines of several dumps"));
        }
        let next = address.checked_add(bytes).filter(|_| bytes <= MAX_BYTES - reserved);
        end = next.ok_or_else(|| fault("is larger than any memory"))?;
        reserved += bytes;
    }
    let in_use =
        dump.chunks.iter().filter(|chunk| chunk.in_use).map(|chunk| chunk.bytes).sum::<u64>();
    let totals = [
        ("in regions", dump.region_bytes.map(Figure::exact), reserved),
        ("in use", dump.in_use, in_use),
    ];
    for (what, stated, listed) in totals {
        if let Some(Figure { bytes: stated, .. }) = stated.filter(|own| !own.may_be(listed)) {
            return Err(format!(
                "the log lacks some lines: TensorFlow had {stated} bytes {what}, but the chunks \
                 that it lists add up to {listed}"
            ));
        }
    }
    Ok(reserved)
}

/// Adds the facts and notes. `count` is the number of dumps in the log.
fn describe(dump: &Dump, reserved: u64, count: usize, trace: &mut Trace) {
    trace.notes.push(
        "TensorFlow's log shows one moment and no history. The events are its blocks, region by \
         region in address order, and the job may have needed more before or after."
            .into(),
    );
    if count > 1 {
        trace.notes.push(format!("The log has {count} dumps; this is the first of its device."));
    }
    if dump.limit.is_none() {
        trace
            .notes
            .push("The log lacks TensorFlow's limit, so what it held counts as that.".into());
    }
    let stated = dump.limit.filter(|limit| !limit.may_be(reserved));
    let mut limit = stated.map_or(reserved, |limit| limit.bytes.max(reserved));
    match &dump.request {
        Some(request) if request.bytes <= limit - reserved => {
            trace.notes.push(format!(
                "TensorFlow's limit was {}, but the driver would not add to the {} that it held, \
                 so that counts as the limit.",
                ByteSize(limit),
                ByteSize(reserved)
            ));
            limit = reserved;
        }
        Some(_) => {}
        None => trace.notes.push("The log lacks the line with the request that failed.".into()),
    }
    let allocator = dump.request.as_ref().map(|request| ("allocator", request.allocator.clone()));
    let facts = [("memory", "regions".into()), ("limit", limit.to_string()), ("gc", "off".into())];
    trace.facts.extend(allocator.into_iter().chain(facts).map(|(key, value)| (key.into(), value)));
}

/// Whether a replay puts every block where the dump has it.
fn is_rebuilt_exactly(trace: &Trace) -> bool {
    let mut replayed = Vec::new();
    let _ = Replay::as_recorded(trace).placements(|placement| {
        replayed.push(placement.place.map(|place| (place.region, place.offset)));
        ControlFlow::Continue(())
    });
    trace.regions.iter().enumerate().all(|(region, pieces)| {
        let mut end = 0;
        pieces.iter().all(|piece| {
            let place = Some((region, end));
            end += piece.bytes;
            piece.request.is_none_or(|request| replayed[request as usize] == place)
        })
    })
}
