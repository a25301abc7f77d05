//! Finds the facts that the page states: the peak, the failure and the smallest limits.
//!
//! A request that found no room is never counted as live. [`Moment`] and [`Usage`] both keep it
//! apart from the blocks, and every figure about one event comes from one of the two.

use std::cmp::Reverse;
use std::thread;

use strex_bfc::{MemoryKind, Policy};
use strex_platform::process;

use super::layout::Layout;
use crate::replay::Replay;
use crate::trace::{Event, Trace, saturate};

const CHOICES: [(Policy, MemoryKind); 4] = [
    (Policy::Tight, MemoryKind::Pages),
    (Policy::Tight, MemoryKind::Regions),
    (Policy::TensorFlow, MemoryKind::Pages),
    (Policy::TensorFlow, MemoryKind::Regions),
];

pub(super) struct Analysis<'a> {
    pub(super) replay: Replay<'a>,
    pub(super) layout: Layout,
    pub(super) fits: [Fit; 4],
    /// Where the job first needs the most memory. `None` if it never needs any.
    pub(super) peak: Option<Moment>,
    /// Where the replay ran out of memory or, if it did not, where the recorded run last did.
    pub(super) failed: Option<Moment>,
    /// Whether the recorded run ran out of memory, so that it may not show all that the job needs.
    pub(super) is_cut_short: bool,
}

impl<'a> Analysis<'a> {
    /// How often [`new`](Self::new) calls `advance`.
    pub(super) const STEPS: usize = CHOICES.len() + 1;

    pub(super) fn new(replay: &Replay<'a>, advance: &(impl Fn() + Sync)) -> Self {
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

        let (trace, stop) = (replay.trace, layout.stop());
        let peak = usages(trace, stop).enumerate().min_by_key(|(_, usage)| Reverse(usage.demand));
        let peak = peak.filter(|(_, usage)| usage.demand > 0);
        let refused = trace.events().iter().rposition(|event| matches!(event, Event::Refused(_)));
        Self {
            replay: *replay,
            peak: peak.map(|(event, _)| Moment::at(trace, event, stop)),
            failed: stop.or(refused).map(|event| Moment::at(trace, event, stop)),
            is_cut_short: refused.is_some(),
            layout,
            fits,
        }
    }

    /// The smallest limit with the replay's own policy and kind of memory.
    pub(super) fn own_fit(&self) -> Fit {
        let own = (self.replay.policy, self.replay.memory_in_use());
        *self.fits.iter().find(|fit| (fit.policy, fit.memory) == own).unwrap_or(&self.fits[0])
    }

    /// The smallest limit of all. In a tie it is the replay's own.
    pub(super) fn best_fit(&self) -> Fit {
        let bytes = |fit: &Fit| fit.bytes.unwrap_or(u64::MAX);
        let smaller = |best, fit| if bytes(&fit) < bytes(&best) { fit } else { best };
        self.fits.into_iter().fold(self.own_fit(), smaller)
    }

    /// The moment that the page is about: the failure, or else the peak.
    pub(super) fn main_moment(&self) -> Option<&Moment> {
        self.failed.as_ref().or(self.peak.as_ref())
    }

    /// Whether the trace may be a list of one moment's blocks, which does not show what a job needs.
    pub(super) fn frees_nothing(&self) -> bool {
        !self.replay.trace.events().iter().any(|event| matches!(event, Event::Free(_)))
    }

    /// The size of the failed request, and what was live beside it.
    pub(super) fn failed_sizes(&self) -> Option<(u64, u64)> {
        let moment = self.failed.as_ref()?;
        Some((self.replay.trace.requests()[moment.refused? as usize].bytes(), moment.bytes))
    }

    /// What the recorded run had reserved at the failure, if the file says.
    pub(super) fn recorded_at_failure(&self) -> Option<u64> {
        step_at(&self.replay.trace.recorded_reserved, self.failed.as_ref()?.event)
    }
}

/// The smallest limit under one choice of options.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) policy: Policy,
    pub(super) memory: MemoryKind,
    pub(super) bytes: Option<u64>,
}

/// The blocks that are live at one event.
pub(super) struct Moment {
    pub(super) event: usize,
    /// The request that found no room at this event, if one did.
    pub(super) refused: Option<u32>,
    /// Largest first.
    pub(super) live: Vec<u32>,
    /// The sum of `live`.
    pub(super) bytes: u64,
}

impl Moment {
    /// `stop` is the event at which the replay ran out of memory.
    fn at(trace: &Trace, event: usize, stop: Option<usize>) -> Self {
        let request = |index: u32| &trace.requests()[index as usize];
        let refused = refusal(trace, event, stop);
        let mut slots = vec![None; trace.slots()];
        for &step in &trace.events()[..event + usize::from(refused.is_none())] {
            match step {
                Event::Alloc(index) => slots[request(index).slot()] = Some(index),
                Event::Free(index) => slots[request(index).slot()] = None,
                Event::Refused(_) | Event::Trim => {}
            }
        }
        let mut live: Vec<_> = slots.into_iter().flatten().collect();
        live.sort_unstable_by_key(|&index| (Reverse(request(index).bytes()), index));
        let bytes = saturate(live.iter().map(|&index| request(index).rounded()).sum());
        Self { event, refused, live, bytes }
    }
}

/// The request that found no room at `event`, in the recorded run or in the replay.
pub(super) fn refusal(trace: &Trace, event: usize, stop: Option<usize>) -> Option<u32> {
    match trace.events()[event] {
        Event::Refused(request) => Some(request),
        Event::Alloc(request) if stop == Some(event) => Some(request),
        _ => None,
    }
}

/// The bytes in use once an event has happened.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) live: u128,
    /// The same with the event's request granted.
    pub(super) demand: u128,
}

/// One for each event. Those after `stop` are what the job would use if it went on.
pub(super) fn usages(trace: &Trace, stop: Option<usize>) -> impl Iterator<Item = Usage> {
    let size = |index: u32| trace.requests()[index as usize].rounded();
    trace.events().iter().enumerate().scan(0, move |live, (now, &event)| {
        let before = *live;
        match event {
            Event::Alloc(index) => *live += size(index),
            Event::Free(index) => *live -= size(index),
            Event::Refused(_) | Event::Trim => {}
        }
        Some(match refusal(trace, now, stop) {
            Some(index) => Usage { live: before, demand: before + size(index) },
            None => Usage { live: *live, demand: *live },
        })
    })
}

/// The value in force at `event`, where each step gives a value from its own event on.
pub(super) fn step_at(steps: &[(usize, u64)], event: usize) -> Option<u64> {
    steps[..steps.partition_point(|&(from, _)| from <= event)].last().map(|&(_, bytes)| bytes)
}
