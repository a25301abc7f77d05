//! Traces in the one compact form that every allocator here replays.

use std::path::Path;

use anyhow::{Result, ensure};
use strex_trace::{Event, Trace};

/// Allocates `bytes` into a slot or, if that is zero, frees the slot.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) bytes: u64,
    pub(crate) slot: usize,
}

pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) ops: Vec<Op>,
    pub(crate) slots: usize,
    pub(crate) peak_live: u64,
}

impl Workload {
    fn new(name: String, ops: Vec<Op>) -> Self {
        let slots = ops.iter().map(|op| op.slot + 1).max().unwrap_or(0);
        let (mut sizes, mut live, mut peak_live) = (vec![0; slots], 0, 0);
        for op in &ops {
            live -= sizes[op.slot];
            sizes[op.slot] = op.bytes.next_multiple_of(strex_bfc::GRANULE);
            live += sizes[op.slot];
            peak_live = peak_live.max(live);
        }
        Self { name, ops, slots, peak_live }
    }

    /// A file's allocations and frees. The peers know no streams or alignments, so those are dropped.
    pub(crate) fn of_file(trace: &Trace, path: &Path) -> Result<Self> {
        ensure!(
            (1..=1 << 38).contains(&trace.peak_live_bytes()),
            "{}: the peers need a peak of 1 byte to 256 GiB",
            path.display()
        );
        let ops = trace.events().iter().filter_map(|event| {
            let (Event::Alloc(index) | Event::Free(index)) = *event else { return None };
            let request = trace.requests()[index as usize];
            let bytes = if matches!(event, Event::Alloc(_)) { request.bytes() } else { 0 };
            (request.bytes() > 0).then_some(Op { bytes, slot: request.slot() })
        });
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self::new(name.trim_end_matches(".gz").trim_end_matches(".trace").into(), ops.collect()))
    }

    /// `blocks` equal blocks, of which every other is freed in random order and allocated again.
    pub(crate) fn equal_holes(blocks: usize) -> Self {
        let allocate = |slot| Op { bytes: 4096, slot };
        let mut holes: Vec<usize> = (0..blocks).step_by(2).collect();
        let mut ops: Vec<Op> = (0..blocks).map(allocate).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..4 {
            rng.shuffle(&mut holes);
            ops.extend(holes.iter().map(|&slot| Op { bytes: 0, slot }));
            ops.extend(holes.iter().copied().map(allocate));
        }
        Self::new(format!("{blocks} blocks"), ops)
    }

    /// The workload in the text format.
    pub(crate) fn text(&self) -> String {
        let line = |op: &Op| match op.bytes {
            0 => format!("f {}\n", op.slot),
            bytes => format!("a {} {bytes}\n", op.slot),
        };
        self.ops.iter().map(line).collect()
    }

    /// If most of the workload repeats one step, the step's length in events.
    pub(crate) fn step(&self) -> Option<usize> {
        // The shortest period of the sizes in the second half, by the prefix function.
        let sizes: Vec<u64> = self.ops[self.ops.len() / 2..].iter().map(|op| op.bytes).collect();
        let mut border = vec![0; sizes.len()];
        for i in 1..sizes.len() {
            let mut k = border[i - 1];
            while k > 0 && sizes[i] != sizes[k] {
                k = border[k - 1];
            }
            border[i] = k + usize::from(sizes[i] == sizes[k]);
        }
        let period = sizes.len() - border.last()?;
        (period * 2 <= sizes.len()).then_some(period)
    }
}
