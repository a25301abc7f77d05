//! Real allocation traces, built into the program, and replaying them on any allocator.

use std::time::Duration;

use anyhow::Result;
use strex::Stream;
use strex_trace::{Event, Reader};

use crate::timing::{Contestant, time};

macro_rules! traces {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../traces/", $name, ".trace.gz")))),*]
    };
}

const FILES: [(&str, &[u8]); 3] = traces!("gpt2-train", "bert-finetune-varlen", "llama-generate");

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate { slot: usize, bytes: usize },
    Free { slot: usize },
}

/// A trace that frees all that it allocates.
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    steps: Vec<Step>,
    pub(crate) peak_live_bytes: u64,
    slots: usize,
}

/// Each trace, cut off after `most_events`.
pub(crate) fn load(most_events: usize) -> Result<Vec<Workload>> {
    let read = |(name, file): (&'static str, &[u8])| {
        let trace = Reader::new().read(file)?;
        let mut live = vec![false; trace.slots()];
        let mut steps = Vec::new();
        for &event in trace.events().iter().take(most_events) {
            let (Event::Alloc(index) | Event::Free(index)) = event else { continue };
            let request = &trace.requests()[index as usize];
            let (slot, bytes) = (request.slot(), request.bytes().max(1) as usize);
            live[slot] = matches!(event, Event::Alloc(_));
            steps.push(if live[slot] {
                Step::Allocate { slot, bytes }
            } else {
                Step::Free { slot }
            });
        }
        steps.extend((0..live.len()).filter(|&slot| live[slot]).map(|slot| Step::Free { slot }));
        Ok(Workload { name, steps, peak_live_bytes: trace.peak_live_bytes(), slots: live.len() })
    };
    FILES.into_iter().map(read).collect()
}

impl Workload {
    /// One block, allocated and freed again and again.
    pub(crate) fn one_block() -> Self {
        let (slot, bytes) = (0, 4096);
        let steps = [Step::Allocate { slot, bytes }, Step::Free { slot }].repeat(10_000);
        Self { name: "one block of 4 KiB", steps, peak_live_bytes: bytes as u64, slots: 1 }
    }

    /// The blocks that are allocated and freed within that many steps from the middle on. That leaves
    /// out the weights, as a captured step does.
    pub(crate) fn middle(&self, steps: usize) -> Self {
        let window = &self.steps[self.steps.len() / 2..][..steps.min(self.steps.len() / 2)];
        let (mut starts, mut kept) = (vec![None; self.slots], vec![0i64; window.len()]);
        for (index, &step) in window.iter().enumerate() {
            match step {
                Step::Allocate { slot, bytes } => starts[slot] = Some((index, bytes as i64)),
                Step::Free { slot } => {
                    if let Some((start, bytes)) = starts[slot].take() {
                        (kept[start], kept[index]) = (bytes, -bytes);
                    }
                }
            }
        }
        let live = kept.iter().scan(0, |live, change| {
            *live += change;
            Some(*live as u64)
        });
        let steps =
            window.iter().zip(&kept).filter(|(_, change)| **change != 0).map(|(step, _)| *step);
        Self { steps: steps.collect(), peak_live_bytes: live.max().unwrap_or(0), ..*self }
    }

    /// The workload in the trace format.
    pub(crate) fn text(&self) -> String {
        let line = |step: &Step| match step {
            Step::Allocate { slot, bytes } => format!("a {slot} {bytes}\n"),
            Step::Free { slot } => format!("f {slot}\n"),
        };
        self.steps.iter().map(line).collect()
    }

    /// The number of allocations, each of which has its free.
    pub(crate) fn pairs(&self) -> usize {
        self.steps.len() / 2
    }

    /// Times one pass.
    pub(crate) fn replay<B>(
        &self,
        mut allocate: impl FnMut(usize) -> Result<B>,
        mut free: impl FnMut(B) -> Result<()>,
    ) -> Result<Duration> {
        let mut blocks: Vec<Option<B>> = (0..self.slots).map(|_| None).collect();
        time(|| {
            self.steps.iter().try_for_each(|&step| match step {
                Step::Allocate { slot, bytes } => {
                    blocks[slot] = Some(allocate(bytes)?);
                    Ok(())
                }
                Step::Free { slot } => blocks[slot].take().map_or(Ok(()), &mut free),
            })
        })
    }

    /// Passes through strex's public API.
    pub(crate) fn on<'a>(&'a self, stream: &'a Stream) -> Contestant<'a> {
        Box::new(|| self.replay(|bytes| Ok(stream.alloc::<u8>(bytes)?), |_dropped| Ok(())))
    }
}
