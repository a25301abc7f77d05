//! The figures behind "Memory over time".
//!
//! Each sample holds the exact figures of one event, and the page only ever quotes a sample under
//! its own event's number. A short trace has a sample for every event. A long one has them around
//! the peak and the failure, and at the extremes of each interval elsewhere.

use std::cmp::Reverse;

use serde::Serialize;

use super::analysis::{Analysis, refusal, step_at, usages};
use crate::UNIT;
use crate::trace::saturate;

/// The longest trace that has a sample for every event.
const MAX_SAMPLES: usize = 131_072;
const INTERVALS: usize = 32_768;
/// Every event this near to the peak or the failure has a sample.
const REACH: usize = 2000;

#[derive(Default, Serialize)]
pub(super) struct Series {
    /// The events from one sample to the next. The first sample is of event 0.
    gaps: Vec<usize>,
    /// In units of 256 bytes.
    live: Vec<u64>,
    /// The event and the size of each sampled request that found no room.
    refused: Vec<(usize, u64)>,
    /// The bytes reserved at the samples from each of these events on.
    reserved: Vec<(usize, u64)>,
    recorded: Vec<(usize, u64)>,
    /// Unless it is so high that it would flatten the rest.
    limit: Option<u64>,
    /// The highest of all these.
    top: u64,
}

impl Series {
    pub(super) fn new(analysis: &Analysis<'_>) -> Self {
        let (trace, layout) = (analysis.replay.trace, &analysis.layout);
        let (mut series, mut previous) = (Self::default(), 0);
        let samples = usages(trace, layout.stop()).enumerate().zip(sampled(analysis));
        for ((event, usage), _) in samples.filter(|&(_, is_sampled)| is_sampled) {
            series.gaps.push(event - previous);
            previous = event;
            series.live.push(saturate(usage.live) / UNIT);
            if let Some(request) = refusal(trace, event, layout.stop()) {
                series.refused.push((event, trace.requests()[request as usize].bytes()));
            }
            for (kept, steps) in [
                (&mut series.reserved, &layout.reserved_steps),
                (&mut series.recorded, &trace.recorded_reserved),
            ] {
                let last = kept.last().map(|&(_, bytes)| bytes);
                let bytes = step_at(steps, event).filter(|&bytes| Some(bytes) != last);
                kept.extend(bytes.map(|bytes| (event, bytes)));
            }
        }
        let reserved = series.reserved.iter().chain(&series.recorded).map(|&(_, bytes)| bytes);
        let top = reserved.fold(trace.peak_demand_bytes(), u64::max);
        let limit = analysis.replay.limit.filter(|&limit| limit / 2 <= top);
        Self { limit, top: top.max(limit.unwrap_or(0)), ..series }
    }

    pub(super) fn len(&self) -> usize {
        self.gaps.len()
    }

    pub(super) fn shows_limit(&self) -> bool {
        self.limit.is_some()
    }
}

/// Whether each event gets a sample.
fn sampled(analysis: &Analysis<'_>) -> Vec<bool> {
    let (trace, layout) = (analysis.replay.trace, &analysis.layout);
    let count = trace.events().len();
    if count <= MAX_SAMPLES {
        return vec![true; count];
    }
    let (mut sampled, length) = (vec![false; count], count.div_ceil(INTERVALS));
    let (mut usages, mut interval) = (usages(trace, layout.stop()).enumerate(), Vec::new());
    for _ in 0..INTERVALS {
        interval.clear();
        interval.extend(usages.by_ref().take(length));
        let lowest = interval.iter().min_by_key(|(_, usage)| usage.live);
        let highest = interval.iter().min_by_key(|(_, usage)| Reverse(usage.demand));
        lowest.into_iter().chain(highest).for_each(|&(event, _)| sampled[event] = true);
    }
    for steps in [&layout.reserved_steps, &trace.recorded_reserved] {
        for interval in steps.chunk_by(|a, b| a.0 / length == b.0 / length) {
            let highest = interval.iter().max_by_key(|&&(_, bytes)| bytes);
            highest.into_iter().for_each(|&(event, _)| sampled[event.min(count - 1)] = true);
        }
    }
    for moment in analysis.peak.iter().chain(&analysis.failed) {
        sampled[moment.event.saturating_sub(REACH)..count.min(moment.event + REACH + 1)].fill(true);
    }
    (sampled[0], sampled[count - 1]) = (true, true);
    sampled
}
