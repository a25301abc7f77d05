//! Decides what the page recommends. Each set of settings that it offers has been replayed, and fits.

use strex_bfc::{Cause, MemoryKind, Policy};
use strex_desc::ByteSize;

use super::analysis::{Analysis, Fit};
use crate::replay::Replay;

/// The sentence that the page opens with.
pub(super) fn answer(analysis: &Analysis<'_>) -> String {
    let trace = analysis.replay.trace;
    let demand = trace.peak_demand_bytes();
    let peak = ByteSize(demand);
    if demand == 0 {
        return "This job allocates no memory.".into();
    }
    let Some(fit) = describe(analysis.own_fit()) else {
        return format!("This job needs {peak} at once, which no limit can hold.");
    };
    let subject = if analysis.is_cut_short { "the run so far" } else { "it" };
    match (&analysis.layout.failure, analysis.replay.limit.map(ByteSize), analysis.failed_sizes()) {
        (Some(_), Some(limit), _) if demand > limit.0 => {
            let need = match peak.to_string() {
                peak if peak != limit.to_string() => peak,
                _ => format!("{} more than that", ByteSize(demand - limit.0)),
            };
            format!(
                "This job runs out of memory under a limit of {limit} because it needs {need} at \
                 once; {subject} fits in {fit}."
            )
        }
        (Some(failure), Some(limit), _) => {
            let best = analysis.best_fit();
            // If fragmentation is not the cause, rounding is: the limit was cut to whole pages, or
            // blocks were larger than asked.
            let is_fragmented = failure.report().cause() == Cause::Fragmented;
            format!(
                "This job needs only {peak} at once, but {} makes it run out of memory under a \
                 limit of {limit}; {}{subject} fits in {}.",
                if is_fragmented { "fragmentation" } else { "rounding" },
                if best.bytes == analysis.own_fit().bytes { "" } else { "with other settings " },
                describe(best).unwrap_or(fit),
            )
        }
        (_, _, Some((asked, live))) => format!(
            "This job ran out of memory asking for {} with {} already live; {subject} fits in a \
             limit of {fit}.",
            ByteSize(asked),
            ByteSize(live),
        ),
        (_, Some(limit), None) => format!(
            "This job fits in its limit of {limit}: it has {peak} live at its peak, and the \
             smallest limit that fits is {fit}."
        ),
        (_, None, None) => {
            let recorded = trace.recorded_peak_reserved_bytes().map(ByteSize);
            let beside = recorded.map(|bytes| format!(", where PyTorch reserved {bytes}"));
            let beside = beside.unwrap_or_default();
            format!("This job has {peak} live at its peak and fits in a limit of {fit}{beside}.")
        }
    }
}

fn describe(fit: Fit) -> Option<String> {
    let how = if fit.memory == MemoryKind::Regions { " (preallocated)" } else { "" };
    Some(format!("{}{how}", ByteSize(fit.bytes?).rounded_up()))
}

/// One of a device's settings, with a value.
#[derive(Clone, Copy)]
pub(super) enum Setting {
    Limit(Option<u64>),
    Policy(Policy),
    Memory(MemoryKind),
    Growth(bool),
    Collection(bool),
}

/// Settings under which the job fits.
pub(super) struct Remedy {
    pub(super) limit: u64,
    /// Where they differ from the replay's.
    pub(super) changes: Vec<Setting>,
}

impl Remedy {
    fn new(from: &Replay<'_>, to: &Replay<'_>) -> Option<Self> {
        let (memory, is_new_policy) = (to.memory_in_use(), to.policy != from.policy);
        let changes = [
            (is_new_policy, Setting::Policy(to.policy)),
            // The default kind of memory depends on the policy, so a new policy names its kind.
            (is_new_policy || memory != from.memory_in_use(), Setting::Memory(memory)),
            (to.growth != from.growth, Setting::Growth(to.growth)),
            (to.garbage_collection != from.garbage_collection, Setting::Collection(true)),
            (to.limit != from.limit, Setting::Limit(to.limit)),
        ];
        let changes = changes.into_iter().filter_map(|(differs, to)| differs.then_some(to));
        Some(Self { limit: to.limit?, changes: changes.collect() })
    }
}

/// The replay with the options under which `fit` was found, apart from the limit.
fn with_options_of<'a>(replay: &Replay<'a>, fit: Fit) -> Replay<'a> {
    let growth = replay.growth && fit.memory == MemoryKind::Pages;
    replay.policy(fit.policy).memory(fit.memory).growth(growth)
}

/// The settings that give one of the smallest limits.
pub(super) fn smallest(replay: &Replay<'_>, fit: Fit) -> Option<Remedy> {
    Remedy::new(replay, &with_options_of(replay, fit).limit(fit.bytes?))
}

/// Settings under which a replay that failed fits in the same limit.
pub(super) fn within_the_limit(analysis: &Analysis<'_>) -> Option<Remedy> {
    let replay = &analysis.replay;
    let limit = replay.limit.filter(|&limit| limit >= replay.trace.peak_demand_bytes())?;
    analysis.layout.failure.as_ref()?;
    let best = analysis.best_fit();
    let best = best.bytes.filter(|&bytes| bytes <= limit).map(|_| with_options_of(replay, best));
    let collecting = [*replay, replay.policy(Policy::Tight).memory(MemoryKind::Pages)];
    let collecting = collecting.map(|replay| replay.garbage_collection(true));
    // A trace of one moment fits without holes under any options, so a replay proves little. Only
    // pages would also close the holes that the job's earlier frees left.
    let is_one_moment = analysis.frees_nothing();
    let others = best.into_iter().chain(collecting);
    others.filter(|other| !is_one_moment || other.memory_in_use() == MemoryKind::Pages).find_map(
        |other| {
            Remedy::new(replay, &other).filter(|new| !new.changes.is_empty() && other.run().is_ok())
        },
    )
}
