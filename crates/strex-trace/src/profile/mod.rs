//! Reads the JSON that `torch.profiler` exports, if it ran with `profile_memory=True`.
//!
//! Each allocation or free is an event named `[memory]`, whose `Bytes` is negative for a free. A
//! request that failed is an event named `[OutOfMemory]`. All other events are spans of time, and
//! those around an allocation give its label. The file is not in order of time, so the little that
//! is needed of each event is kept until the end.

mod event;
mod spans;

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::Value;

use self::event::Event;
use self::spans::{Instant, Spans};
use crate::history::{Block, History, MAX_DEVICES, MAX_ENTRIES, Step, pick_device};
use crate::json::{self, Ending};
use crate::read::ReadError;
use crate::trace::Trace;

/// The CPU's `Device Type`.
const CPU: i64 = 0;

type Result<T> = std::result::Result<T, ReadError>;

/// An allocation, a free or a failed request.
struct Change {
    when: Instant,
    /// `None` for a failed request.
    address: Option<u64>,
    /// Negative for a free.
    bytes: i64,
    /// The allocator's own totals after the change.
    allocated: Option<u64>,
    reserved: Option<u64>,
}

#[derive(Default)]
struct Profile {
    cpu: Vec<Change>,
    gpus: BTreeMap<u64, Vec<Change>>,
    spans: Spans,
    changes: usize,
}

pub(crate) fn parse(input: impl Read, wanted: Option<u32>) -> Result<Trace> {
    let mut profile = Profile::default();
    let add = |event: Event| profile.add(&event).map(|()| !event.ts.is_null());
    if let Ending::Cut(error) = json::for_each_event(input, add)? {
        return Err(error);
    }
    let Profile { cpu, gpus, mut spans, .. } = profile;
    spans.sort();
    if !gpus.is_empty() {
        return pick_device("profile", gpus, wanted, |changes| history(changes, &spans));
    }
    if cpu.is_empty() {
        return Err(ReadError::invalid(
            "the profile has no `[memory]` events; run torch.profiler with profile_memory=True",
        ));
    }
    if wanted.is_some() {
        return Err(ReadError::invalid("the profile has nothing on that device, only on the CPU"));
    }
    let mut trace = history(cpu, &spans)?.into_trace()?;
    trace.facts.push(("device".into(), "cpu".into()));
    trace.notes.insert(0, "The profile has no GPU memory, so this is the CPU's.".into());
    Ok(trace)
}

impl Profile {
    fn add(&mut self, event: &Event) -> Result<()> {
        let name = event.name.as_str().unwrap_or_default();
        if !matches!(name, "[memory]" | "[OutOfMemory]") {
            return self.spans.add(event);
        }
        let missing =
            |key| ReadError::invalid(format!("a `{name}` event has no valid number under `{key}`"));
        let number = |value: &Value, key| value.as_i64().ok_or_else(|| missing(key));
        let args = event.args.as_ref().ok_or_else(|| missing("Bytes"))?;
        let bytes = number(&args.bytes, "Bytes")?;
        let address = match &args.address {
            _ if name == "[OutOfMemory]" => None,
            Value::Null => {
                return Err(ReadError::invalid(
                    "a `[memory]` event has no `Addr`, so frees cannot be matched to allocations. \
                     PyTorch wrote no addresses until late 2021; profile with a newer release",
                ));
            }
            // PyTorch prints a pointer as a signed number.
            signed => Some(number(signed, "Addr")? as u64),
        };
        let changes = if number(&args.device_type, "Device Type")? == CPU {
            &mut self.cpu
        } else {
            let index = args.device_id.as_u64().ok_or_else(|| missing("Device Id"))?;
            self.gpus.entry(index).or_default()
        };
        let when = self.spans.instant(event, event.ts.as_f64().ok_or_else(|| missing("ts"))?);
        let (allocated, reserved) = (args.allocated.as_u64(), args.reserved.as_u64());
        changes.try_reserve(1).map_err(ReadError::no_room)?;
        changes.extend((bytes != 0).then_some(Change {
            when,
            address,
            bytes,
            allocated,
            reserved,
        }));

        self.changes += 1;
        if self.changes > MAX_ENTRIES || self.gpus.len() > MAX_DEVICES {
            return Err(ReadError::invalid(format!(
                "a profile may have {MAX_ENTRIES} memory events and {MAX_DEVICES} devices at most"
            )));
        }
        Ok(())
    }
}

fn history(mut changes: Vec<Change>, spans: &Spans) -> Result<History> {
    // Older profiles count whole microseconds. The sort is stable, so ties keep the file's order.
    changes.sort_by(|a, b| a.when.time.total_cmp(&b.when.time));
    let (mut history, mut labeller) = (History::default(), spans.labeller());
    let stream = history.builder.streams.number("0");
    // The CPU's allocator keeps no cache, and always gives 0 here.
    let has_reserved = changes.iter().any(|change| change.reserved > Some(0));
    let mut last_reserved = None;
    for change in &changes {
        if let Some(total) = change.reserved.filter(|_| has_reserved)
            && last_reserved.replace(total) != Some(total)
        {
            history.push(Step::Reserved(total))?;
        }
        let step = match change.address {
            None => Step::Refused,
            Some(_) if change.bytes > 0 => Step::Alloc,
            Some(_) => Step::Free,
        };
        let labels = &mut history.builder.labels;
        let label = if change.bytes > 0 { labeller.label(change.when, labels) } else { 0 };
        let (address, bytes) = (change.address.unwrap_or(0), change.bytes.unsigned_abs());
        history.push(step(Block { address, bytes, stream, label }))?;
    }

    // Blocks that outlive the profile, such as weights, show only in the allocator's total.
    history.infer_earlier_blocks()?;
    let at_start = changes.first().and_then(|first| {
        let own = first.address.map_or(0, |_| first.bytes);
        first.allocated?.checked_add_signed(own.checked_neg()?)
    });
    history.earlier_rest = at_start.unwrap_or(0).saturating_sub(history.earlier_bytes());
    Ok(history)
}
