//! A trace in memory, whatever file it came from.
//!
//! Invariants, which [`Builder`] upholds: each request has exactly one `Alloc` or `Refused` event,
//! in the order of [`Trace::requests`]; a `Free` follows its `Alloc`, at most once; and no two
//! requests that are live together share a slot.

use std::collections::{HashMap, TryReserveError};
use std::sync::Arc;

use crate::UNIT;

/// The most events that a trace may have.
pub(crate) const MAX_EVENTS: usize = 100_000_000;

/// The longest id, in bytes.
pub(crate) const MAX_ID: usize = 128;

/// One step of a trace. The number is an index into [`Trace::requests`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The request got a block.
    Alloc(u32),
    /// The request's block was freed.
    Free(u32),
    /// The request ran out of memory in the recorded run. A replay makes it again and, if it now
    /// fits, frees it at once.
    Refused(u32),
    /// Free memory was given back to the driver.
    Trim,
}

impl Event {
    /// The request that this event makes, if it makes one.
    pub(crate) fn request(self) -> Option<u32> {
        match self {
            Self::Alloc(request) | Self::Refused(request) => Some(request),
            Self::Free(_) | Self::Trim => None,
        }
    }
}

/// A request for memory.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    bytes: u64,
    /// Where the id ends in `Trace::ids`. It starts where the previous request's ends.
    id_end: usize,
    slot: u32,
    pub(crate) stream: u32,
    pub(crate) label: u32,
    alignment_log2: u8,
}

impl Request {
    /// The size as it was asked for.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The alignment: a power of two, 256 at least.
    #[inline]
    pub fn alignment(&self) -> u64 {
        1 << self.alignment_log2
    }

    /// A number below [`Trace::slots`] that no other request has while this one is live, so that a
    /// replay can keep its blocks in a small array.
    #[inline]
    pub fn slot(&self) -> usize {
        self.slot as usize
    }

    /// The size rounded up to 256 bytes. Sums of these cannot overflow.
    pub(crate) fn rounded(&self) -> u128 {
        u128::from(self.bytes).next_multiple_of(UNIT.into())
    }
}

/// One device's allocations and frees, in order. [`Trace::open`] reads one.
///
/// # Examples
///
/// Find the largest allocation of a job, and its label:
///
/// ```
/// # let file = "a 1 1024 0 bias\na 2 4096 0 weights\nf 1\n";
/// # let trace = strex_trace::Reader::new().read(file.as_bytes())?;
/// let requests = (0..).zip(trace.requests());
/// let (index, largest) = requests.max_by_key(|(_, request)| request.bytes()).unwrap();
/// assert_eq!((largest.bytes(), trace.label(index)), (4096, Some("weights")));
/// # Ok::<(), strex_trace::ReadError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Trace {
    events: Vec<Event>,
    requests: Vec<Request>,
    ids: String,
    pub(crate) streams: Vec<Arc<str>>,
    /// The first is empty, and stands for no label.
    pub(crate) labels: Vec<Arc<str>>,
    slots: u32,
    event_count: usize,
    peak_live: u128,
    peak_demand: u128,
    pub(crate) facts: Vec<(String, String)>,
    pub(crate) notes: Vec<String>,
    pub(crate) recorded_peak_reserved: Option<u64>,
    /// What PyTorch had reserved from each of these events on.
    #[cfg_attr(not(feature = "report"), allow(dead_code))]
    pub(crate) recorded_reserved: Vec<(usize, u64)>,
    /// For TensorFlow's dump, what each region held. Such a trace frees nothing.
    pub(crate) regions: Vec<Vec<Piece>>,
}

/// A stretch of a region: the block of a request, or a hole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub(crate) bytes: u64,
    pub(crate) request: Option<u32>,
}

impl Trace {
    /// Every step, in order.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The number of allocations and frees, which leaves out trims and refused requests.
    pub fn event_count(&self) -> usize {
        self.event_count
    }

    /// Every request, in order.
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// One more than the highest [`Request::slot`].
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// The file's name for the request that an [`Event`] refers to.
    pub fn id(&self, request: u32) -> &str {
        let index = request as usize;
        let start = index.checked_sub(1).map_or(0, |previous| self.requests[previous].id_end);
        &self.ids[start..self.requests[index].id_end]
    }

    /// The file's name for the stream of the request that an [`Event`] refers to.
    pub fn stream(&self, request: u32) -> &str {
        &self.streams[self.requests[request as usize].stream as usize]
    }

    /// The label of the request that an [`Event`] refers to. For a snapshot or a profile it is a
    /// summary line and then the stack, one frame a line.
    pub fn label(&self, request: u32) -> Option<&str> {
        let label = self.requests[request as usize].label;
        (label != 0).then(|| &*self.labels[label as usize])
    }

    /// The most that was allocated at once, with each size rounded up to 256 bytes.
    pub fn peak_live_bytes(&self) -> u64 {
        saturate(self.peak_live)
    }

    /// As [`peak_live_bytes`](Self::peak_live_bytes), had the refused requests been granted.
    pub fn peak_demand_bytes(&self) -> u64 {
        saturate(self.peak_demand)
    }

    /// For a PyTorch snapshot or profile, the most that PyTorch had reserved at any allocation.
    pub fn recorded_peak_reserved_bytes(&self) -> Option<u64> {
        self.recorded_peak_reserved
    }

    /// What the file says about the recorded run, as keys and values.
    pub fn facts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.facts.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(crate) fn fact(&self, key: &str) -> Option<&str> {
        self.facts().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Sentences on what the reader left out or had to assume.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }
}

pub(crate) fn saturate(bytes: u128) -> u64 {
    bytes.try_into().unwrap_or(u64::MAX)
}

/// Numbers distinct texts in the order in which they appear.
#[derive(Default)]
pub(crate) struct Interner {
    numbers: HashMap<Arc<str>, u32>,
    texts: Vec<Arc<str>>,
    last: u32,
}

impl Interner {
    pub(crate) fn number(&mut self, text: &str) -> u32 {
        if self.texts.get(self.last as usize).is_none_or(|last| **last != *text) {
            self.last = self.numbers.get(text).copied().unwrap_or_else(|| {
                let (text, number) = (Arc::<str>::from(text), self.texts.len() as u32);
                self.numbers.insert(text.clone(), number);
                self.texts.push(text);
                number
            });
        }
        self.last
    }

    pub(crate) fn into_texts(self) -> Vec<Arc<str>> {
        self.texts
    }
}

/// A request as a reader describes it. `stream` and `label` come from the builder's interners.
pub(crate) struct NewRequest<'a> {
    pub(crate) id: &'a str,
    pub(crate) bytes: u64,
    pub(crate) alignment: u64,
    pub(crate) stream: u32,
    pub(crate) label: u32,
}

/// Assembles a [`Trace`]. The reader frees only what is live, and stops at [`MAX_EVENTS`].
pub(crate) struct Builder {
    pub(crate) trace: Trace,
    pub(crate) streams: Interner,
    pub(crate) labels: Interner,
    spare_slots: Vec<u32>,
    live: u128,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let (streams, mut labels) = (Interner::default(), Interner::default());
        labels.number("");
        Self { trace: Trace::default(), streams, labels, spare_slots: Vec::new(), live: 0 }
    }

    /// Makes room for that many more events, so that a trace too large for the host is an error.
    pub(crate) fn reserve(&mut self, events: usize) -> Result<(), TryReserveError> {
        self.trace.events.try_reserve(events)?;
        self.trace.requests.try_reserve(events)?;
        self.trace.ids.try_reserve(events * MAX_ID)?;
        self.spare_slots.try_reserve(events)
    }

    pub(crate) fn alloc(&mut self, request: NewRequest<'_>) -> u32 {
        let index = self.push(request);
        self.live += self.trace.requests[index as usize].rounded();
        self.trace.peak_live = self.trace.peak_live.max(self.live);
        self.trace.events.push(Event::Alloc(index));
        self.trace.event_count += 1;
        index
    }

    pub(crate) fn refused(&mut self, request: NewRequest<'_>) {
        let index = self.push(request);
        self.spare_slots.push(self.trace.requests[index as usize].slot);
        self.trace.events.push(Event::Refused(index));
    }

    pub(crate) fn free(&mut self, index: u32) {
        let request = &self.trace.requests[index as usize];
        self.live -= request.rounded();
        self.spare_slots.push(request.slot);
        self.trace.events.push(Event::Free(index));
        self.trace.event_count += 1;
    }

    pub(crate) fn trim(&mut self) {
        if self.trace.events.last() != Some(&Event::Trim) {
            self.trace.events.push(Event::Trim);
        }
    }

    pub(crate) fn finish(self) -> Trace {
        Trace { streams: self.streams.into_texts(), labels: self.labels.into_texts(), ..self.trace }
    }

    fn push(&mut self, new: NewRequest<'_>) -> u32 {
        let trace = &mut self.trace;
        let slot = self.spare_slots.pop().unwrap_or_else(|| {
            trace.slots += 1;
            trace.slots - 1
        });
        trace.ids.push_str(new.id);
        let request = Request {
            bytes: new.bytes,
            id_end: trace.ids.len(),
            slot,
            stream: new.stream,
            label: new.label,
            alignment_log2: new.alignment.max(UNIT).ilog2() as u8,
        };
        trace.peak_demand = trace.peak_demand.max(self.live + request.rounded());
        trace.requests.push(request);
        trace.requests.len() as u32 - 1
    }
}
