//! Allocation traces in one compact form, and replaying them on any allocator.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use strex::Stream;
use strex_trace::{Event, Reader, Trace};

use crate::timing::{Contestant, time};

macro_rules! traces {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../traces/", $name, ".trace.gz")))),*]
    };
}

/// The traces of real models that are built into the program.
const FILES: [(&str, &[u8]); 7] = traces!(
    "gpt2-train",
    "bert-finetune-varlen",
    "llama-generate",
    "cnn-infer-varsize",
    "llama-train-ckpt-varlen",
    "resnet50-train",
    "whisper-train-varlen"
);

/// How many of them serve where each takes long.
const FEW: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Allocate { slot: usize, bytes: usize },
    Free { slot: usize },
}

/// A trace that frees all that it allocates.
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) steps: Vec<Step>,
    pub(crate) peak_live_bytes: u64,
    /// The most blocks that are live at once.
    pub(crate) slots: usize,
}

/// A few of the built-in traces, each cut off after `most_events`.
pub(crate) fn load(most_events: usize) -> Result<Vec<Workload>> {
    built_in(&FILES[..FEW], most_events)
}

/// The traces in those files or, if there are none, all that are built in.
pub(crate) fn open(paths: &[impl AsRef<Path>]) -> Result<Vec<Workload>> {
    let open = |path: &Path| {
        let (trace, name) =
            (Trace::open(path)?, path.file_name().unwrap_or_default().to_string_lossy());
        let is_usable = (1..=1 << 38).contains(&trace.peak_live_bytes());
        ensure!(is_usable, "{}: the peers need a peak of 1 byte to 256 GiB", path.display());
        Ok(Workload::of(
            name.trim_end_matches(".gz").trim_end_matches(".trace"),
            &trace,
            usize::MAX,
        ))
    };
    match paths {
        [] => built_in(&FILES, usize::MAX),
        _ => paths.iter().map(|path| open(path.as_ref())).collect(),
    }
}

fn built_in(files: &[(&str, &[u8])], most_events: usize) -> Result<Vec<Workload>> {
    files
        .iter()
        .map(|&(name, file)| Ok(Workload::of(name, &Reader::new().read(file)?, most_events)))
        .collect()
}

impl Workload {
    /// The peers know no streams or alignments, so those are dropped.
    fn of(name: &str, trace: &Trace, most_events: usize) -> Self {
        let (mut live, mut steps) = (vec![false; trace.slots()], Vec::new());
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
        Self {
            name: name.into(),
            steps,
            peak_live_bytes: trace.peak_live_bytes(),
            slots: live.len(),
        }
    }

    /// That many blocks of 4 KiB, of which every other is freed in random order and allocated again, four
    /// times.
    pub(crate) fn equal_blocks(slots: usize) -> Self {
        let (allocate, free) =
            (|slot| Step::Allocate { slot, bytes: 4096 }, |slot| Step::Free { slot });
        let (mut holes, mut random) =
            (Vec::from_iter((0..slots).step_by(2)), fastrand::Rng::with_seed(1));
        let mut steps = Vec::from_iter((0..slots).map(allocate));
        for _ in 0..4 {
            random.shuffle(&mut holes);
            steps.extend(holes.iter().copied().map(free));
            steps.extend(holes.iter().copied().map(allocate));
        }
        steps.extend((0..slots).map(free));
        Self { name: format!("{slots} blocks"), steps, peak_live_bytes: 4096 * slots as u64, slots }
    }

    /// One block, allocated and freed again and again.
    pub(crate) fn one_block() -> Self {
        let (slot, bytes) = (0, 4096);
        let steps = [Step::Allocate { slot, bytes }, Step::Free { slot }].repeat(10_000);
        Self { name: "one block of 4 KiB".into(), steps, peak_live_bytes: bytes as u64, slots: 1 }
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
        let (name, peak_live_bytes) = (self.name.clone(), live.max().unwrap_or(0));
        Self { name, steps: steps.collect(), peak_live_bytes, slots: self.slots }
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
