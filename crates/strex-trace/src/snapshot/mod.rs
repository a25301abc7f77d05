//! Reads the pickle that `torch.cuda.memory._dump_snapshot` writes.
//!
//! A snapshot has the allocator's state when it was dumped, and a window of the history before
//! that. The state at the start of the window comes from undoing the history. The trace is then the
//! blocks live at the start, in address order, followed by the history.

mod pickle;
mod stack;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Read;

use self::pickle::{Pickle, Value};
use self::stack::Stacks;
use crate::history::{self, History, MAX_DEVICES, MAX_ENTRIES, pick_device};
use crate::read::ReadError;
use crate::trace::{Trace, saturate};

type Result<T> = std::result::Result<T, ReadError>;

#[derive(Clone, Copy)]
struct Block {
    bytes: u64,
    stream: i128,
    frames: Option<Value>,
}

enum Step {
    Alloc(u64, Block),
    Free(u64, Block),
    OutOfMemory(Block),
    /// A change in the bytes that PyTorch holds from the driver.
    Reserve(i128),
}

#[derive(Default)]
struct DeviceSnapshot {
    /// At the time of the dump, by address.
    blocks: BTreeMap<u64, Block>,
    /// At the time of the dump.
    reserved: i128,
    history: Vec<Step>,
}

pub(crate) fn parse(input: impl Read, wanted: Option<u32>) -> Result<Trace> {
    let (pickle, root) = Pickle::read(input)?;
    let mut devices = Fields { pickle: &pickle, entries: Cell::new(0) }.devices(root)?;
    devices.retain(|_, device| device.reserved > 0 || !device.history.is_empty());
    if devices.is_empty() {
        return Err(ReadError::invalid("the snapshot has no memory and no history on any device"));
    }
    pick_device("snapshot", devices, wanted, |device| device.rewind(&pickle))
}

/// Reads the keys that matter, and ignores all others.
struct Fields<'a> {
    pickle: &'a Pickle,
    entries: Cell<usize>,
}

impl<'a> Fields<'a> {
    fn devices(&self, root: Value) -> Result<BTreeMap<u64, DeviceSnapshot>> {
        // `torch.cuda.memory_snapshot()` gives the list of segments alone.
        let segments = self.pickle.get(root, "segments")?.unwrap_or(root);
        let segments = self.pickle.list(segments)?.ok_or_else(|| {
            ReadError::invalid("the pickle is not a PyTorch memory snapshot: it has no `segments`")
        })?;
        let mut devices = BTreeMap::<u64, DeviceSnapshot>::new();
        let too_many = || ReadError::invalid(format!("a snapshot may have {MAX_DEVICES} devices"));
        for (number, &segment) in segments.iter().enumerate() {
            let device = devices.entry(self.optional(segment, "device")?.unwrap_or(0)).or_default();
            self.segment(segment, device).map_err(|e| e.within(&format!("segment {number}")))?;
            if devices.len() > MAX_DEVICES {
                return Err(too_many());
            }
        }
        let histories = self.list(root, "device_traces")?;
        if histories.len() > MAX_DEVICES {
            return Err(too_many());
        }
        for (index, &history) in histories.iter().enumerate() {
            let device = devices.entry(index as u64).or_default();
            let events =
                self.pickle.list(history)?.ok_or_else(|| expected("device_traces", "lists"))?;
            device.history.try_reserve(self.counted(events)?.len()).map_err(ReadError::no_room)?;
            for (number, &event) in events.iter().enumerate() {
                let place = |e: ReadError| e.within(&format!("event {number} of device {index}"));
                device.history.extend(self.step(event).map_err(place)?);
            }
        }
        Ok(devices)
    }

    fn segment(&self, segment: Value, device: &mut DeviceSnapshot) -> Result<()> {
        device.reserved += i128::from(self.required(segment, "total_size")?);
        let (mut next, stream) = (self.required(segment, "address")?, self.stream(segment)?);
        for &block in self.counted(self.list(segment, "blocks")?)? {
            // Older files give neither a block's address nor its requested size.
            let address = self.optional(block, "address")?.unwrap_or(next);
            let size = self.required(block, "size")?;
            next = address.wrapping_add(size);
            if self.text(block, "state")? != "inactive" {
                let bytes = self.optional(block, "requested_size")?.unwrap_or(size);
                let frames = self.pickle.get(block, "frames")?;
                device.blocks.insert(address, Block { bytes, stream, frames });
            }
        }
        Ok(())
    }

    fn step(&self, event: Value) -> Result<Option<Step>> {
        let (address, size) = (|| self.required(event, "addr"), || self.required(event, "size"));
        let block = || -> Result<Block> {
            let frames = self.pickle.get(event, "frames")?;
            Ok(Block { bytes: size()?, stream: self.stream(event)?, frames })
        };
        Ok(Some(match self.text(event, "action")? {
            "alloc" => Step::Alloc(address()?, block()?),
            // The frames of a free say where the block was dropped, not where it was made.
            "free_completed" => Step::Free(address()?, Block { frames: None, ..block()? }),
            "oom" => Step::OutOfMemory(block()?),
            "segment_alloc" | "segment_map" => Step::Reserve(size()?.into()),
            "segment_free" | "segment_unmap" => Step::Reserve(-i128::from(size()?)),
            _ => return Ok(None),
        }))
    }

    fn counted(&self, entries: &'a [Value]) -> Result<&'a [Value]> {
        self.entries.set(self.entries.get() + entries.len());
        if self.entries.get() > MAX_ENTRIES {
            let message = format!("a snapshot may have {MAX_ENTRIES} blocks and events at most");
            return Err(ReadError::invalid(message));
        }
        Ok(entries)
    }

    fn stream(&self, dict: Value) -> Result<i128> {
        Ok(self.pickle.get(dict, "stream")?.and_then(|value| self.pickle.int(value)).unwrap_or(0))
    }

    fn optional(&self, dict: Value, key: &str) -> Result<Option<u64>> {
        let number = |value| self.pickle.int(value).and_then(|number| u64::try_from(number).ok());
        let value = self.pickle.get(dict, key)?;
        value.map(|value| number(value).ok_or_else(|| expected(key, COUNT))).transpose()
    }

    fn required(&self, dict: Value, key: &str) -> Result<u64> {
        self.optional(dict, key)?.ok_or_else(|| expected(key, COUNT))
    }

    fn text(&self, dict: Value, key: &str) -> Result<&'a str> {
        let text = self.pickle.get(dict, key)?.and_then(|value| self.pickle.text(value));
        text.ok_or_else(|| expected(key, "text"))
    }

    /// An absent list is empty.
    fn list(&self, dict: Value, key: &str) -> Result<&'a [Value]> {
        let Some(value) = self.pickle.get(dict, key)? else { return Ok(&[]) };
        self.pickle.list(value)?.ok_or_else(|| expected(key, "a list"))
    }
}

const COUNT: &str = "a whole number from 0 to 2^64";

fn expected(key: &str, what: &str) -> ReadError {
    ReadError::invalid(format!("a PyTorch memory snapshot has {what} under `{key}`"))
}

impl DeviceSnapshot {
    fn rewind(self, pickle: &Pickle) -> Result<History> {
        let Self { mut blocks, mut reserved, history: steps } = self;
        for step in steps.iter().rev() {
            match *step {
                Step::Alloc(address, _) => drop(blocks.remove(&address)),
                Step::Free(address, block) => drop(blocks.insert(address, block)),
                Step::Reserve(change) => reserved -= change,
                Step::OutOfMemory(_) => {}
            }
        }

        let (mut history, mut stacks) = (History::default(), Stacks::default());
        let mut convert = |history: &mut History, address, block: Block| -> Result<_> {
            let label = match block.frames {
                Some(frames) => stacks.label(pickle, frames, &mut history.builder.labels)?,
                None => 0,
            };
            let stream = history.builder.streams.number(&block.stream.to_string());
            Ok(history::Block { address, bytes: block.bytes, stream, label })
        };
        for (address, block) in blocks {
            let block = convert(&mut history, address, block)?;
            history.earlier.insert(address, block);
        }
        let total = |reserved: i128| history::Step::Reserved(saturate(reserved.max(0) as u128));
        history.push(total(reserved))?;
        for step in steps {
            let mut convert = |address, block| convert(&mut history, address, block);
            let step = match step {
                Step::Alloc(address, block) => history::Step::Alloc(convert(address, block)?),
                Step::Free(address, block) => history::Step::Free(convert(address, block)?),
                Step::OutOfMemory(block) => history::Step::Refused(convert(0, block)?),
                Step::Reserve(change) => {
                    reserved += change;
                    total(reserved)
                }
            };
            history.push(step)?;
        }
        if !history.allocates() {
            history.builder.trace.notes.push(
                "The snapshot has no history of allocations, so this shows only the blocks that it \
                 found live. For a history, call torch.cuda.memory._record_memory_history() first."
                    .into(),
            );
        }
        Ok(history)
    }
}
