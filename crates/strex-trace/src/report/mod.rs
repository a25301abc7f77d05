//! The HTML report. This file finds the facts, `layout` and `plot` prepare the charts, and `html`
//! writes the page.

mod html;
mod layout;
mod plot;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use strex_bfc::{Cause, MemoryKind, Policy};
use strex_desc::ByteSize;
use strex_platform::process;

use self::layout::Layout;
use crate::replay::Replay;
use crate::trace::{Event, Trace, saturate};

const CHOICES: [(Policy, MemoryKind); 4] = [
    (Policy::Tight, MemoryKind::Pages),
    (Policy::Tight, MemoryKind::Regions),
    (Policy::TensorFlow, MemoryKind::Pages),
    (Policy::TensorFlow, MemoryKind::Regions),
];

/// One self-contained page on where a trace's memory went, and what limit would have fitted.
#[derive(Clone, Debug)]
pub struct Report {
    answer: String,
    html: String,
}

impl Report {
    /// Replays the trace as `replay` says, and finds the smallest limit under each policy and kind of
    /// memory, on a thread each if the process can start them. `title` heads the page. `progress`
    /// hears the share that is done.
    pub fn new(replay: &Replay<'_>, title: &str, progress: impl Fn(f64) + Sync) -> Self {
        let done = AtomicUsize::new(0);
        let advance = || {
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            progress(done as f64 / (CHOICES.len() + 2) as f64);
        };
        let search = |(policy, memory)| {
            let bytes = replay.policy(policy).memory(memory).min_fit();
            advance();
            Fit { policy, memory, bytes }
        };
        let (layout, fits) = thread::scope(|scope| {
            let threads = CHOICES.map(|choice| {
                (choice, process::spawn_scoped(scope, "strex-report", move || search(choice)))
            });
            let layout = Layout::new(replay);
            advance();
            let fits = threads.map(|(choice, thread)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p)),
                Err(_) => search(choice),
            });
            (layout, fits)
        });

        let trace = replay.trace;
        let peak = demands(trace).enumerate().min_by_key(|&(_, demand)| Reverse(demand));
        let refused = trace.events().iter().rposition(|event| matches!(event, Event::Refused(_)));
        let failed = layout.failure.as_ref().map(|failure| failure.event()).or(refused);
        let analysis = Analysis {
            replay: *replay,
            peak: peak.map(|(event, _)| Moment::at(trace, event)),
            failed: failed.map(|event| Moment::at(trace, event)),
            is_cut_short: refused.is_some(),
            layout,
            fits,
        };
        let answer = crate::dump::answer(replay).unwrap_or_else(|| analysis.answer());
        let html = html::page(&analysis, title, &answer);
        advance();
        Self { answer, html }
    }

    /// The sentence that the page opens with.
    pub fn answer(&self) -> &str {
        &self.answer
    }

    /// The page.
    pub fn html(&self) -> &str {
        &self.html
    }
}

/// The smallest limit under one choice of options.
#[derive(Clone, Copy)]
struct Fit {
    policy: Policy,
    memory: MemoryKind,
    bytes: Option<u64>,
}

impl Fit {
    fn describe(&self) -> Option<String> {
        let how = if self.memory == MemoryKind::Regions { " (preallocated)" } else { "" };
        Some(format!("{}{how}", ByteSize(self.bytes?).rounded_up()))
    }
}

/// The requests that are live at one event.
struct Moment {
    event: usize,
    /// The request that the event makes, if any. It counts as live.
    request: Option<u32>,
    /// Largest first.
    live: Vec<u32>,
    bytes: u64,
}

impl Moment {
    fn at(trace: &Trace, event: usize) -> Self {
        let request = |index: u32| &trace.requests()[index as usize];
        let mut slots = vec![None; trace.slots()];
        for &step in &trace.events()[..=event] {
            match step {
                Event::Alloc(index) => slots[request(index).slot()] = Some(index),
                Event::Free(index) => slots[request(index).slot()] = None,
                Event::Refused(_) | Event::Trim => {}
            }
        }
        if let Event::Refused(index) = trace.events()[event] {
            slots[request(index).slot()] = Some(index);
        }
        let mut live: Vec<_> = slots.into_iter().flatten().collect();
        live.sort_unstable_by_key(|&index| (Reverse(request(index).bytes()), index));
        let bytes = saturate(live.iter().map(|&index| request(index).rounded()).sum());
        Self { event, request: trace.events()[event].request(), live, bytes }
    }
}

/// The bytes live at each event, with a refused request counted at its own.
fn demands(trace: &Trace) -> impl Iterator<Item = u128> {
    let size = |index: u32| trace.requests()[index as usize].rounded();
    trace.events().iter().scan(0, move |live, &event| {
        match event {
            Event::Alloc(index) => *live += size(index),
            Event::Free(index) => *live -= size(index),
            Event::Refused(index) => return Some(*live + size(index)),
            Event::Trim => {}
        }
        Some(*live)
    })
}

struct Analysis<'a> {
    replay: Replay<'a>,
    layout: Layout,
    fits: [Fit; 4],
    /// `None` if the trace is empty.
    peak: Option<Moment>,
    /// Where the replay ran out of memory or, if it did not, where the recorded run last did.
    failed: Option<Moment>,
    /// Whether the recorded run ran out of memory, so that it may not show all that the job needs.
    is_cut_short: bool,
}

impl Analysis<'_> {
    /// The smallest limit with the replay's own policy and kind of memory.
    fn own_fit(&self) -> Fit {
        let own = (self.replay.policy, self.replay.memory_in_use());
        *self.fits.iter().find(|fit| (fit.policy, fit.memory) == own).unwrap_or(&self.fits[0])
    }

    /// The size of the failed request, and what was live before it.
    fn failed_sizes(&self) -> Option<(u64, u64)> {
        let moment = self.failed.as_ref()?;
        let request = &self.replay.trace.requests()[moment.request? as usize];
        Some((request.bytes(), moment.bytes.saturating_sub(saturate(request.rounded()))))
    }

    fn answer(&self) -> String {
        let (trace, own) = (self.replay.trace, self.own_fit());
        let demand = trace.peak_demand_bytes();
        let peak = ByteSize(demand);
        if demand == 0 {
            return "This job allocates no memory.".into();
        }
        let Some(fit) = own.describe() else {
            return format!("This job needs {peak} at once, which no limit can hold.");
        };
        let subject = if self.is_cut_short { "the run so far" } else { "it" };
        match (&self.layout.failure, self.replay.limit.map(ByteSize), self.failed_sizes()) {
            (Some(_), Some(limit), _) if demand > limit.0 => format!(
                "This job runs out of memory under a limit of {limit} because it needs {peak} at \
                 once; {subject} fits in {fit}."
            ),
            (Some(failure), Some(limit), _) => {
                let best = self.fits.iter().min_by_key(|fit| fit.bytes.unwrap_or(u64::MAX));
                let best = best.unwrap_or(&own);
                // Otherwise the limit was cut to whole pages, or blocks were larger than asked.
                let is_fragmented = failure.report().cause() == Cause::Fragmented;
                format!(
                    "This job needs only {peak} at once, but {} makes it run out of memory under a \
                     limit of {limit}; {subject} fits in {} with the {} policy{}.",
                    if is_fragmented { "fragmentation" } else { "rounding" },
                    best.describe().unwrap_or(fit),
                    best.policy,
                    if best.memory == MemoryKind::Pages { " and pages" } else { "" },
                )
            }
            (_, _, Some((asked, live))) => format!(
                "This job ran out of memory asking for {} with {} already live; {subject} fits in \
                 a limit of {fit}.",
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
                format!(
                    "This job has {peak} live at its peak and fits in a limit of {fit}{beside}."
                )
            }
        }
    }
}
