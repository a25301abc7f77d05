//! Runs a trace through the allocator, over addresses alone.
//!
//! Streams play no part: every block is reusable as soon as it is freed. That is what a device does
//! with one stream, and the best that it can do with several.

use std::convert::{Infallible, identity};
use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use strex_bfc::{
    AddressSource, Block, Error, MAX_BYTES, MemoryKind, Options, OutOfMemory, Policy,
    SharedAllocator, Source, Stats,
};
use strex_desc::ByteSize;

use crate::UNIT;
use crate::read::quoted;
use crate::trace::{Event, Trace};

const DEFAULT_PAGE: u64 = 2 << 20;

/// Runs a trace through the allocator, with no GPU, to see how much memory it needs under given
/// options.
///
/// # Examples
///
/// Find the smallest limit for a job that fragments its memory:
///
/// ```
/// use strex_trace::{MemoryKind, Reader, Replay};
///
/// let trace = Reader::new().read("a 1 1024\na 2 1024\nf 1\na 3 2048\n".as_bytes())?;
/// let replay = Replay::new(&trace).memory(MemoryKind::Regions);
/// assert_eq!(trace.peak_live_bytes(), 3072);
/// assert_eq!(replay.min_fit(), Some(4096));
/// assert!(replay.limit(3072).run().is_err());
/// # Ok::<(), strex_trace::ReadError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Replay<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) policy: Policy,
    memory: Option<MemoryKind>,
    pub(crate) limit: Option<u64>,
    pub(crate) growth: bool,
    pub(crate) garbage_collection: bool,
    page_size: u64,
    /// Whether the blocks go where TensorFlow's dump has them. Changing an option ends that.
    pub(crate) keeps_layout: bool,
}

/// Where one request went. It prints as a line of `strex replay --placements`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement<'a> {
    /// The file's name for the request.
    pub id: &'a str,
    /// `None` if memory ran out, or the request was for zero bytes.
    pub place: Option<Place>,
}

/// A block's place in the allocator's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The region or reserved range, numbered in order of creation, released ones included.
    pub region: usize,
    /// From the start of the region.
    pub offset: u64,
    /// The block's size, which is at least the request's.
    pub size: u64,
}

impl fmt::Display for Placement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some(Place { region, offset, size }) => {
                write!(f, "{} {region} {offset} {size}", self.id)
            }
            None => write!(f, "{} OOM", self.id),
        }
    }
}

/// The first request of a replay that ran out of memory.
#[derive(Clone, Debug, thiserror::Error)]
#[error("event {} ({what}): {report}", event + 1)]
pub struct Failure {
    event: usize,
    what: String,
    report: OutOfMemory,
}

impl Failure {
    /// The index in [`Trace::events`].
    pub fn event(&self) -> usize {
        self.event
    }

    /// The allocator's account: the cause and the figures.
    pub fn report(&self) -> &OutOfMemory {
        &self.report
    }
}

/// An event with all that a replay needs of its request, so that a pass reads one array in order.
#[derive(Clone, Copy)]
pub(crate) enum Op {
    Alloc {
        bytes: u64,
        slot: u32,
        alignment_log2: u8,
        keep: bool,
    },
    /// The block is in its slot from the start, as part of a layout that is kept.
    Placed {
        slot: u32,
    },
    Free {
        slot: u32,
    },
    Trim,
}

/// An allocator, and the blocks that a pass has live in it.
pub(crate) struct Machine<S: Source> {
    pub(crate) allocator: SharedAllocator<S>,
    slots: Vec<Option<Block>>,
}

impl<S: Source<Error = Infallible>> Machine<S> {
    /// Gives the block, if this was a request for at least a byte.
    #[inline(always)]
    pub(crate) fn step(&mut self, op: Op) -> Result<Option<Block>, OutOfMemory> {
        match op {
            Op::Alloc { bytes, slot, alignment_log2, keep } => {
                match self.allocator.allocate_aligned(bytes, 1 << alignment_log2) {
                    Ok(block) => {
                        self.slots[slot as usize] = Some(block);
                        if !keep {
                            self.free(slot as usize);
                        }
                        return Ok(Some(block));
                    }
                    Err(Error::OutOfMemory(report)) => return Err(report),
                    // The request is for zero bytes. Nothing else can fail here: the trace's
                    // alignments are valid, and the source has no errors.
                    Err(_) => {}
                }
            }
            Op::Placed { slot } => return Ok(self.slots[slot as usize]),
            Op::Free { slot } => self.free(slot as usize),
            Op::Trim => {
                let Ok(_) = self.allocator.lock().trim();
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn free(&mut self, slot: usize) {
        if let Some(block) = self.slots[slot].take() {
            self.allocator.free(block).expect("a slot holds a live block of this allocator");
        }
    }

    /// Builds the regions of TensorFlow's dump. Each is filled from end to end before the next is
    /// made, so every piece has just one place to go. The holes are freed last.
    fn rebuild(&mut self, trace: &Trace) {
        let mut holes = Vec::new();
        for pieces in &trace.regions {
            if let Ok(region) = self.allocator.allocate(pieces.iter().map(|p| p.bytes).sum()) {
                self.allocator.free(region).expect("the block was just allocated");
            }
            for piece in pieces {
                let block = self.allocator.allocate(piece.bytes).ok();
                match piece.request {
                    Some(request) => self.slots[trace.requests()[request as usize].slot()] = block,
                    None => holes.extend(block),
                }
            }
        }
        for hole in holes {
            self.allocator.free(hole).expect("each hole is freed once");
        }
    }

    /// Stops at the first request that runs out of memory.
    fn pass(&mut self, ops: &[Op]) -> Result<(), (usize, OutOfMemory)> {
        for (index, &op) in ops.iter().enumerate() {
            self.step(op).map_err(|report| (index, report))?;
        }
        Ok(())
    }
}

impl<'a> Replay<'a> {
    /// No limit, the tight policy, pages, and growth and collection on. Pages have the size that the
    /// trace was recorded with, or else 2 MiB.
    pub fn new(trace: &'a Trace) -> Self {
        let page_size = trace.fact("page-size").and_then(|size| size.parse().ok());
        Self {
            trace,
            policy: Policy::Tight,
            memory: None,
            limit: None,
            growth: true,
            garbage_collection: true,
            page_size: DEFAULT_PAGE,
            keeps_layout: false,
        }
        .page_size(page_size.map_or(DEFAULT_PAGE, |ByteSize(bytes)| bytes))
    }

    /// The options that the trace's header gives, and those of [`new`](Self::new) for the rest.
    ///
    /// For TensorFlow's dump, every block also goes where the dump has it, unless an option other
    /// than the page size is set afterwards.
    pub fn as_recorded(trace: &'a Trace) -> Self {
        let is =
            |key, value: &str| trace.fact(key).is_some_and(|fact| fact.eq_ignore_ascii_case(value));
        let limit = trace.fact("limit").and_then(|limit| limit.parse().ok());
        let kinds = [MemoryKind::Regions, MemoryKind::Pages];
        Self {
            policy: if is("policy", "tensorflow") { Policy::TensorFlow } else { Policy::Tight },
            memory: kinds.into_iter().find(|&memory| is("memory", &memory.to_string())),
            limit: limit.map(|ByteSize(bytes)| bytes).filter(|&bytes| bytes != u64::MAX),
            growth: !is("growth", "off"),
            garbage_collection: !is("gc", "off"),
            keeps_layout: !trace.regions.is_empty(),
            ..Self::new(trace)
        }
    }

    /// How blocks are cut and how regions grow.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, keeps_layout: false, ..self }
    }

    /// The kind of memory. Unless this is set, it is what a device would use: pages, but regions
    /// under TensorFlow's policy or a limit of less than a page.
    pub fn memory(self, memory: MemoryKind) -> Self {
        Self { memory: Some(memory), keeps_layout: false, ..self }
    }

    /// The most that the allocator may reserve; `u64::MAX` is no limit.
    pub fn limit(self, bytes: u64) -> Self {
        Self { limit: (bytes != u64::MAX).then_some(bytes), keeps_layout: false, ..self }
    }

    /// Off, the first allocation reserves the whole limit, if there is one.
    pub fn growth(self, growth: bool) -> Self {
        Self { growth, keeps_layout: false, ..self }
    }

    /// Whether free regions and pages may go back to the driver to make room.
    pub fn garbage_collection(self, garbage_collection: bool) -> Self {
        Self { garbage_collection, keeps_layout: false, ..self }
    }

    /// The size of a page, which is rounded up to a power of two from 256 B to 1 GiB.
    pub fn page_size(self, bytes: u64) -> Self {
        Self { page_size: bytes.clamp(UNIT, 1 << 30).next_power_of_two(), ..self }
    }

    /// Replays the trace once, and gives the allocator's figures at its end.
    ///
    /// # Errors
    ///
    /// The [`Failure`] of the first request that runs out of memory.
    pub fn run(&self) -> Result<Stats, Failure> {
        let mut machine = self.machine(identity);
        machine.pass(&self.ops()).map_err(|(event, report)| self.failure(event, report))?;
        Ok(machine.allocator.stats())
    }

    /// Replays the trace and shows `visit` where each request went, until it breaks. It goes on
    /// after running out of memory, and returns the first such failure.
    pub fn placements(
        &self,
        mut visit: impl FnMut(Placement<'a>) -> ControlFlow<()>,
    ) -> Result<(), Failure> {
        let (mut machine, mut outcome) = (self.machine(identity), Ok(()));
        for (index, (op, event)) in self.ops().into_iter().zip(self.trace.events()).enumerate() {
            let block = machine.step(op).unwrap_or_else(|report| {
                if outcome.is_ok() {
                    outcome = Err(self.failure(index, report));
                }
                None
            });
            let Some(request) = event.request() else { continue };
            let place = block.and_then(|block| {
                let (region, offset) = machine.allocator.lock().source().locate(block.address())?;
                Some(Place { region, offset, size: block.size() })
            });
            if visit(Placement { id: self.trace.id(request), place }).is_break() {
                break;
            }
        }
        outcome
    }

    /// Measures how long the thread-safe allocator takes for one event of the trace.
    ///
    /// The result is the best of several warm passes: five at least, and up to a hundred if they
    /// fit in 0.1 s. It fails as [`run`](Self::run) does.
    pub fn nanoseconds_per_event(&self) -> Result<f64, Failure> {
        let ops = self.ops();
        let mut machine = self.machine(identity);
        machine.pass(&ops).map_err(|(event, report)| self.failure(event, report))?;
        let (began, mut best, mut passes) = (Instant::now(), Duration::MAX, 0);
        while passes < 5 || (passes < 100 && began.elapsed() < Duration::from_millis(100)) {
            (0..machine.slots.len()).for_each(|slot| machine.free(slot));
            let mut start = Instant::now();
            if machine.pass(&ops).is_err() {
                // Under a tight limit, what one pass leaves reserved may not suit the next.
                machine = self.machine(identity);
                start = Instant::now();
                machine.pass(&ops).map_err(|(event, report)| self.failure(event, report))?;
            }
            (best, passes) = (best.min(start.elapsed()), passes + 1);
        }
        Ok(best.as_nanos() as f64 / self.trace.event_count().max(1) as f64)
    }

    /// The smallest limit at which the trace completes, to 0.1% or a page; `None` if there is none.
    /// Regions are preallocated as one.
    ///
    /// Fitting is not monotonic in the limit. The answer fits and one just below it does not, but a
    /// still lower one may, and with regions a slightly higher one may not.
    pub fn min_fit(&self) -> Option<u64> {
        let memory = Self { limit: None, ..*self }.memory_in_use();
        let (unit, growth) =
            if memory == MemoryKind::Pages { (self.page_size, self.growth) } else { (UNIT, false) };
        let (replay, ops) = (self.memory(memory).growth(growth), self.ops());
        let fits = |units| replay.limit(units * unit).machine(identity).pass(&ops).is_ok();

        let most = MAX_BYTES / unit;
        let mut high = self.trace.peak_demand_bytes().div_ceil(unit);
        if high == 0 || high > most {
            return (high == 0).then_some(0);
        }
        let (mut low, mut step) = (high - 1, high / 64 + 1);
        while !fits(high) {
            if high == most {
                return None;
            }
            (low, high, step) = (high, most.min(high + step), step * 2);
        }
        while high - low > (high / 1000).max(1) {
            let middle = low + (high - low) / 2;
            *(if fits(middle) { &mut high } else { &mut low }) = middle;
        }
        Some(high * unit)
    }

    pub(crate) fn memory_in_use(&self) -> MemoryKind {
        strex_bfc::Allocator::new(self.source(), self.options()).memory()
    }

    fn options(&self) -> Options {
        let options = Options::new()
            .policy(self.policy)
            .limit(self.limit.unwrap_or(u64::MAX))
            .growth(self.growth)
            .garbage_collection(self.garbage_collection);
        let options = if self.keeps_layout { options.min_region(UNIT) } else { options };
        match self.memory {
            Some(memory) => options.memory(memory),
            None => options,
        }
    }

    /// A source whose regions have ascending addresses, which is how a device shows them to its
    /// allocator.
    fn source(&self) -> AddressSource {
        AddressSource::new().with_page_size(Some(self.page_size))
    }

    /// `wrap` may put something between the allocator and its source.
    pub(crate) fn machine<S: Source<Error = Infallible>>(
        &self,
        wrap: impl FnOnce(AddressSource) -> S,
    ) -> Machine<S> {
        let allocator = SharedAllocator::new(wrap(self.source()), self.options());
        let mut machine = Machine { allocator, slots: vec![None; self.trace.slots()] };
        if self.keeps_layout {
            machine.rebuild(self.trace);
        }
        machine
    }

    /// One for each event.
    pub(crate) fn ops(&self) -> Vec<Op> {
        let request = |index: u32| &self.trace.requests()[index as usize];
        let op = |&event| match event {
            Event::Alloc(index) if self.keeps_layout => {
                Op::Placed { slot: request(index).slot() as u32 }
            }
            Event::Alloc(index) | Event::Refused(index) => Op::Alloc {
                bytes: request(index).bytes(),
                slot: request(index).slot() as u32,
                alignment_log2: request(index).alignment().ilog2() as u8,
                keep: matches!(event, Event::Alloc(_)),
            },
            Event::Free(index) => Op::Free { slot: request(index).slot() as u32 },
            Event::Trim => Op::Trim,
        };
        self.trace.events().iter().map(op).collect()
    }

    pub(crate) fn failure(&self, event: usize, report: OutOfMemory) -> Failure {
        let request = self.trace.events()[event].request().expect("only a request can fail");
        let mut what = format!("id {}", quoted(self.trace.id(request)));
        if let Some(summary) = self.trace.label(request).and_then(|label| label.lines().next()) {
            what = format!("{what}, {}", quoted(summary));
        }
        Failure { event, what, report }
    }
}

/// The options in words, such as `tight policy, pages of 2 MiB, no limit, growth on, collection on`.
impl fmt::Display for Replay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(limit) = self.limit.filter(|_| self.keeps_layout) {
            return write!(f, "layout in TensorFlow's log and a limit of {}", ByteSize(limit));
        }
        write!(f, "{} policy, ", self.policy)?;
        match self.memory_in_use() {
            MemoryKind::Pages => write!(f, "pages of {}, ", ByteSize(self.page_size))?,
            other => write!(f, "{other}, ")?,
        }
        match self.limit {
            Some(limit) => write!(f, "a limit of {}, ", ByteSize(limit))?,
            None => write!(f, "no limit, ")?,
        }
        let switch = |on| if on { "on" } else { "off" };
        write!(f, "growth {}, collection {}", switch(self.growth), switch(self.garbage_collection))
    }
}
