//! Turns another allocator's history into a trace. Snapshots, profiles and RMM's logs share this.
//!
//! Such a history names each block by its address, may start after the program did, and may lack
//! some events. The trace is the blocks that were live at its start, followed by its steps.

use std::collections::{BTreeMap, HashMap, HashSet};

use strex_desc::ByteSize;

use crate::UNIT;
use crate::read::ReadError;
use crate::trace::{Builder, Event, NewRequest, Trace, saturate};

pub(crate) const MAX_DEVICES: usize = 1024;
/// The most blocks and events in one file. It keeps a trace within its own limit.
pub(crate) const MAX_ENTRIES: usize = 20_000_000;

type Result<T> = std::result::Result<T, ReadError>;

/// `stream` and `label` come from the interners of the history's builder.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) stream: u32,
    pub(crate) label: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Alloc(Block),
    Free(Block),
    /// A request that ran out of memory. Its address means nothing.
    Refused(Block),
    /// What PyTorch holds from the driver from here on.
    Reserved(u64),
}

/// The history of one device.
pub(crate) struct History {
    pub(crate) builder: Builder,
    /// The blocks that were live at the start, by address.
    pub(crate) earlier: BTreeMap<u64, Block>,
    /// The bytes that were live at the start in blocks of unknown size and address.
    pub(crate) earlier_rest: u64,
    steps: Vec<Step>,
}

impl Default for History {
    fn default() -> Self {
        let builder = Builder::new();
        Self { builder, earlier: BTreeMap::new(), earlier_rest: 0, steps: Vec::new() }
    }
}

impl History {
    pub(crate) fn push(&mut self, step: Step) -> Result<()> {
        self.steps.try_reserve(1).map_err(ReadError::no_room)?;
        self.steps.push(step);
        Ok(())
    }

    /// Counts a block as live at the start if its free is the first step at its address.
    pub(crate) fn infer_earlier_blocks(&mut self) -> Result<()> {
        let mut seen = HashSet::new();
        for step in &self.steps {
            let (Step::Alloc(block) | Step::Free(block)) = *step else { continue };
            seen.try_reserve(1).map_err(ReadError::no_room)?;
            if seen.insert(block.address) && matches!(step, Step::Free(_)) && block.bytes > 0 {
                // The label of a free says where the block was dropped, not where it was made.
                self.earlier.insert(block.address, Block { label: 0, ..block });
            }
        }
        Ok(())
    }

    /// The total size of the blocks that were live at the start.
    pub(crate) fn earlier_bytes(&self) -> u64 {
        let known: u128 = self.earlier.values().map(|block| u128::from(block.bytes)).sum();
        saturate(known + u128::from(self.earlier_rest))
    }

    pub(crate) fn allocates(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Alloc(_)))
    }

    pub(crate) fn into_trace(self) -> Result<Trace> {
        let start_note = self.start_note();
        let Self { mut builder, earlier, earlier_rest, steps } = self;
        let mut live = HashMap::new();
        let unlabelled = "allocated before the history began";
        if earlier_rest > 0 {
            let (stream, label) = (builder.streams.number("0"), builder.labels.number(unlabelled));
            let block = Block { address: 0, bytes: earlier_rest, stream, label };
            builder.alloc(block.request("earlier"));
        }
        for mut block in earlier.into_values() {
            builder.reserve(1).and(live.try_reserve(1)).map_err(ReadError::no_room)?;
            if block.label == 0 {
                block.label = builder.labels.number(unlabelled);
            }
            live.insert(block.address, block.alloc(&mut builder));
        }

        let (mut reserved, mut peak, mut unmatched) = (Vec::<(usize, u64)>::new(), None, 0);
        for step in steps {
            builder.reserve(2).and(live.try_reserve(1)).map_err(ReadError::no_room)?;
            match step {
                Step::Alloc(block) => {
                    if let Some(previous) = live.remove(&block.address) {
                        builder.free(previous);
                        unmatched += 1;
                    }
                    live.insert(block.address, block.alloc(&mut builder));
                    peak = peak.max(reserved.last().map(|&(_, bytes)| bytes));
                }
                Step::Free(block) => match live.remove(&block.address) {
                    Some(request) => builder.free(request),
                    None => unmatched += 1,
                },
                Step::Refused(block) => builder.refused(block.request("oom")),
                // The first figure also holds for the blocks that were live at the start.
                Step::Reserved(bytes) if reserved.is_empty() => reserved.push((0, bytes)),
                Step::Reserved(bytes) => reserved.push((builder.trace.events().len(), bytes)),
            }
        }

        let mut trace = builder.finish();
        trace.recorded_peak_reserved = peak.or(reserved.iter().map(|&(_, bytes)| bytes).max());
        trace.recorded_reserved = reserved;
        trace.notes.extend(start_note);
        if unmatched > 0 {
            trace.notes.push(format!(
                "The history has gaps: {unmatched} of its allocations or frees lack their \
                 counterpart. A block counts as freed when its address is used again."
            ));
        }
        Ok(trace)
    }

    fn start_note(&self) -> Option<String> {
        let count = self.earlier.len() + usize::from(self.earlier_rest > 0);
        let mut note = format!(
            "The history starts mid-run: the first {count} allocations, {} in all, are the blocks \
             that were live by then, in address order.",
            ByteSize(self.earlier_bytes())
        );
        if self.earlier_rest > 0 {
            note += " The one named `earlier` stands for all those that the history never frees.";
        }
        (count > 0 && self.allocates()).then_some(note)
    }
}

impl Block {
    fn request(self, id: &str) -> NewRequest<'_> {
        let Self { bytes, stream, label, .. } = self;
        NewRequest { id, bytes, alignment: UNIT, stream, label }
    }

    /// Allocates the block with its address as the id.
    pub(crate) fn alloc(self, builder: &mut Builder) -> u32 {
        builder.alloc(self.request(&format!("{:#x}", self.address)))
    }
}

/// The trace of the `wanted` device. The default is the device that ran out of memory, or else the
/// one with the highest peak among those with a history. `file` is the kind of file, for messages.
pub(crate) fn pick_device<D>(
    file: &str,
    devices: BTreeMap<u64, D>,
    wanted: Option<u32>,
    mut history_of: impl FnMut(D) -> Result<History>,
) -> Result<Trace> {
    let indices: Vec<_> = devices.keys().map(u64::to_string).collect();
    let indices = indices.join(", ");

    let mut best = None;
    for (index, device) in devices {
        if wanted.is_none_or(|wanted| u64::from(wanted) == index) {
            let history = history_of(device)?;
            let allocates = history.allocates();
            let trace = history.into_trace()?;
            let failed = trace.events().iter().any(|event| matches!(event, Event::Refused(_)));
            let rank = (failed, allocates, trace.peak_live_bytes());
            if best.as_ref().is_none_or(|(best, _, _)| rank > *best) {
                best = Some((rank, index, trace));
            }
        }
    }
    let (_, index, mut trace) = best.ok_or_else(|| {
        ReadError::invalid(format!("the {file} has nothing on that device, only on {indices}"))
    })?;
    trace.facts.push(("device".into(), index.to_string()));
    if wanted.is_none() && indices.contains(',') {
        let note = format!("The {file} has devices {indices}; this is {index}.");
        trace.notes.insert(0, note + " Pick another with --device.");
    }
    Ok(trace)
}
