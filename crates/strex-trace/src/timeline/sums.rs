//! Where one device's time went.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::read::{Kind, Nanos, Process, Slice};

/// Causes are looked for among this many of the longest stalls.
const STALLS_EXAMINED: usize = 100;

/// All the slices of one name.
#[derive(Debug)]
pub(crate) struct Total {
    pub(crate) name: Arc<str>,
    pub(crate) count: usize,
    pub(crate) time: Nanos,
}

impl Total {
    pub(crate) fn sum(totals: &[Self]) -> Nanos {
        totals.iter().fold(0, |sum, total| sum.saturating_add(total.time))
    }
}

#[derive(Debug)]
pub(crate) struct Stall {
    pub(crate) time: Range<Nanos>,
    pub(crate) cause: String,
}

#[derive(Debug)]
pub(crate) struct DeviceSums {
    pub(crate) name: String,
    pub(crate) is_virtual: bool,
    /// From the start of its first work to the end of its last.
    pub(crate) span: Nanos,
    /// The time in which any of its streams had work running.
    pub(crate) busy: Nanos,
    /// The time in which any copy ran, and the part of that in which other work ran too.
    pub(crate) copying: Nanos,
    pub(crate) overlapped: Nanos,
    /// Costliest first.
    pub(crate) kernels: Vec<Total>,
    /// The longest of each cause, longest first.
    pub(crate) stalls: Vec<Stall>,
    pub(crate) untimed: Option<(usize, String)>,
    /// The most bytes in use, and the most reserved.
    #[cfg_attr(not(feature = "report"), allow(dead_code))]
    pub(crate) peak_memory: Option<[u64; 2]>,
}

impl DeviceSums {
    pub(super) fn new(mut device: Process, host: &Process) -> Self {
        device.slices.sort_unstable_by_key(|slice| slice.start);
        let covered =
            |kinds: &[Kind]| union(device.slices.iter().filter(|s| kinds.contains(&s.kind)));
        let working = covered(&[Kind::Compute, Kind::Fill, Kind::Copy]);
        let (busy, copying) = (length(&working), length(&covered(&[Kind::Copy])));
        let other_work = length(&covered(&[Kind::Compute, Kind::Fill]));
        Self {
            span: working
                .first()
                .zip(working.last())
                .map_or(0, |(first, last)| last.end - first.start),
            busy,
            copying,
            overlapped: copying - (busy - other_work),
            kernels: totals(&device, Kind::Compute),
            stalls: stalls(&device, &working, host),
            name: device.name,
            is_virtual: device.is_virtual,
            untimed: device.untimed,
            peak_memory: device.peak_memory,
        }
    }
}

/// The times that the slices cover, which are in the order of their starts.
fn union<'a>(slices: impl Iterator<Item = &'a Slice>) -> Vec<Range<Nanos>> {
    let mut union: Vec<Range<Nanos>> = Vec::new();
    for slice in slices {
        match union.last_mut() {
            Some(last) if slice.start <= last.end => last.end = last.end.max(slice.end),
            _ => union.push(slice.start..slice.end),
        }
    }
    union
}

fn length(union: &[Range<Nanos>]) -> Nanos {
    union.iter().map(|range| range.end - range.start).sum()
}

/// The slices of one kind by name, costliest first.
pub(super) fn totals(process: &Process, kind: Kind) -> Vec<Total> {
    let mut totals = HashMap::new();
    for Slice { name, start, end, .. } in process.slices.iter().filter(|slice| slice.kind == kind) {
        let total =
            totals.entry(name).or_insert_with(|| Total { name: name.clone(), count: 0, time: 0 });
        (total.count, total.time) = (total.count + 1, total.time.saturating_add(end - start));
    }
    let mut totals = Vec::from_iter(totals.into_values());
    totals.sort_unstable_by(|a, b| b.time.cmp(&a.time).then_with(|| a.name.cmp(&b.name)));
    totals
}

/// A stall is a wait of one stream for another, or a time in which the whole device had no work.
fn stalls(device: &Process, working: &[Range<Nanos>], host: &Process) -> Vec<Stall> {
    let waits = || device.slices.iter().filter(|slice| slice.kind == Kind::Wait);
    let mut gaps = Vec::from_iter(working.windows(2).map(|pair| pair[0].end..pair[1].start));
    gaps.sort_unstable_by_key(|gap| (Reverse(gap.end - gap.start), gap.start));
    // A device that is idle because it waits for another card has that wait as its stall.
    let idle =
        gaps.into_iter().take(STALLS_EXAMINED).filter(|gap| covering(gap, waits()).is_none());
    let idle = Vec::from_iter(idle.map(|gap| (Arc::from(why_idle(&gap, host)), gap)));

    let mut all =
        Vec::from_iter(waits().map(|wait| (wait.name.clone(), wait.start..wait.end)).chain(idle));
    all.sort_by_key(|(_, time)| (Reverse(time.end - time.start), time.start));
    let mut seen = HashSet::new();
    let firsts =
        all.into_iter().filter(|(cause, _)| seen.insert(cause.clone())).take(STALLS_EXAMINED);
    firsts.map(|(cause, time)| Stall { time, cause: cause.to_string() }).collect()
}

/// The shortest slice that takes up at least half of a gap.
fn covering<'a>(gap: &Range<Nanos>, slices: impl Iterator<Item = &'a Slice>) -> Option<&'a Slice> {
    let shared = |slice: &Slice| slice.end.min(gap.end).saturating_sub(slice.start.max(gap.start));
    let half = (gap.end - gap.start).div_ceil(2);
    slices.filter(|slice| shared(slice) >= half).min_by_key(|slice| slice.end - slice.start)
}

fn why_idle(gap: &Range<Nanos>, host: &Process) -> String {
    let of_kind = |kind| host.slices.iter().filter(move |slice| slice.kind == kind);
    if let Some(blocked) = covering(gap, of_kind(Kind::Blocked)) {
        return format!("the device was idle while a thread was {}", blocked.name);
    }
    let place = covering(gap, of_kind(Kind::Label));
    let place = place.map_or(String::new(), |label| format!(" in `{}`", label.name));
    let drained =
        |slice: &&Slice| slice.start < gap.start && (gap.start..=gap.end).contains(&slice.end);
    match of_kind(Kind::Blocked).find(drained) {
        Some(blocked) => format!("the host queued no work{place} after {}", blocked.name),
        None => format!("the host queued no work{place}"),
    }
}
