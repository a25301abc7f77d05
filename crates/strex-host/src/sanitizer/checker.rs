//! One running launch: each event that its kernel reports, and the checks that the event goes through.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use strex_platform::{Check, Result};

use super::Plan;
use super::barriers::Barriers;
use super::buffers::Buffer;
use super::history::{Conflict, History, Kind, Record};
use super::order::Order;
use super::regions::{Miss, Owner, Regions};
use super::report::{Access, Bug, Calls, Found, Report};

/// How many events a kernel may go on for after a read of unwritten memory, whose value could keep it
/// in a loop.
const PATIENCE: u64 = 1 << 24;

/// What a kernel reports, with up to three numbers. This mirrors `Event` in `include/events.h`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
#[expect(dead_code, reason = "the kernel's code makes the values")]
pub(crate) enum Event {
    // An address and a size.
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    /// A read of a whole struct, whose padding may be unwritten.
    StructRead,
    Atomic,
    BlockAtomic,
    /// `atomicExch`, which is also used just to store.
    Exchange,
    Compare,
    /// `memcpy`: the destination, the size and the source.
    Copy,
    /// Whether it is for the whole device.
    Fence,
    /// The launch starts. The address of the dynamic shared memory.
    Start,
    Block,
    /// A thread starts. The parameters' names, and the launch bounds or zero.
    Kernel,
    EndOfKernel,
    Barrier,
    BarrierOpen,
    /// A lane enters a warp function. Its mask.
    Wave,
    /// The lanes that leave one.
    WaveOpen,
    /// The lane that a shuffle reads.
    ShuffleFrom,
    /// An address, and the alignment of its type.
    Misaligned,
    /// An index that is outside its array, and the name of the array's type.
    Index,
}

/// The start of a function's frame, on x86-64 and AArch64 alike.
#[repr(C)]
pub(crate) struct Frame {
    caller: *const Frame,
    return_address: u64,
}

pub(crate) type Notify =
    unsafe extern "C" fn(&mut Checker<'_>, Event, u32, u64, u64, u64, &Frame) -> bool;

/// Takes an event of a thread, and says whether the kernel may go on.
///
/// # Safety
///
/// The numbers are what the event says, and the frame is on the stacks that the checker was given.
pub(crate) unsafe extern "C" fn notify(
    checker: &mut Checker<'_>,
    event: Event,
    thread: u32,
    x: u64,
    y: u64,
    z: u64,
    frame: &Frame,
) -> bool {
    let by = Actor { thread, place: frame.return_address.wrapping_sub(checker.base) as u32, frame };
    // SAFETY: the caller's promise is the same.
    match unsafe { checker.handle(event, by, [x, y, z]) } {
        Ok(()) => true,
        Err(found) => {
            checker.stop(*found);
            false
        }
    }
}

/// The thread that reports an event, and where it is.
#[derive(Clone, Copy)]
struct Actor<'a> {
    thread: u32,
    place: u32,
    frame: &'a Frame,
}

type Outcome<T = ()> = Result<T, Box<Found>>;

pub(crate) struct Checker<'a> {
    plan: &'a Plan,
    /// The address of the kernel's library.
    base: u64,
    /// The address above the threads' stacks.
    stacks_top: usize,
    parameters: Option<String>,
    regions: Regions,
    /// The shared memory that the launch has used so far.
    shared: Vec<Arc<Buffer>>,
    static_shared_bytes: u64,
    order: Order,
    history: History,
    barriers: Barriers,
    /// A write over another thread's, with the bytes from before. It is a race if it changes them.
    overwrite: Option<(Box<Found>, u64, Vec<u8>)>,
    /// A read of unwritten memory, and whether that is shared. The kernel goes on for a while, since
    /// the real bug is a race if another thread then writes there.
    suspect: Option<(Box<Found>, bool)>,
    patience: u64,
    found: Option<Found>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let threads = plan.grid.threads.iter().product();
        Self {
            plan,
            base: plan.layout.base,
            stacks_top: 0,
            parameters: None,
            regions: Regions::of(Vec::new()),
            shared: Vec::new(),
            static_shared_bytes: 0,
            order: Order::new(threads, plan.card.wave_width),
            history: History::new(),
            barriers: Barriers::new(threads, plan.card.wave_width),
            overwrite: None,
            suspect: None,
            patience: PATIENCE,
            found: None,
        }
    }

    /// Says where the threads' stacks end.
    pub(crate) fn on_stacks(&mut self, top: usize) -> &mut Self {
        self.stacks_top = top;
        self
    }

    /// Gives the first bug, once the kernel has stopped.
    pub(super) fn finish(mut self) -> Result<()> {
        if let Err(found) = self.settle_overwrite() {
            self.stop(*found);
        }
        let Self { plan, order, regions, parameters, .. } = &self;
        let report =
            Report { plan, order, regions, parameters: parameters.as_deref().unwrap_or("") };
        let found = self.found.as_ref().or(self.suspect.as_ref().map(|(found, _)| &**found));
        found.map_or(Ok(()), |found| Err(report.error(found)))
    }

    /// Keeps a bug, unless it may only be the result of an earlier one.
    #[cold]
    fn stop(&mut self, found: Found) {
        let earlier = self.settle_overwrite().err().map(|earlier| *earlier);
        let found = earlier.unwrap_or(found);
        let is_explained = |suspect: &Found| match (&suspect.bug, &found.bug) {
            (Bug::Unwritten(read), Bug::Race(write, _)) => {
                read.range.start < write.range.end && write.range.start < read.range.end
            }
            _ => false,
        };
        let suspect = self.suspect.take().map(|(suspect, _)| *suspect);
        self.found.get_or_insert(suspect.filter(|suspect| !is_explained(suspect)).unwrap_or(found));
    }

    #[inline]
    unsafe fn handle(&mut self, event: Event, by: Actor<'_>, [x, y, z]: [u64; 3]) -> Outcome {
        if self.overwrite.is_some() || self.suspect.is_some() {
            self.settle(event)?;
        }
        let range = x..x.saturating_add(y);
        match event {
            Event::Read => self.read(by, Kind::Read, range, false),
            Event::Write => self.write(by, range),
            // SAFETY: the caller's promise is the same.
            _ => unsafe { self.handle_other(event, by, range, [x, y, z]) },
        }
    }

    #[inline(never)]
    unsafe fn handle_other(
        &mut self,
        event: Event,
        by: Actor<'_>,
        range: Range<u64>,
        [x, y, z]: [u64; 3],
    ) -> Outcome {
        // SAFETY: it is called only on the numbers that are literals in the kernel's library.
        let text = |at: u64| unsafe { CStr::from_ptr(at as *const c_char) }.to_string_lossy();
        let bug = match event {
            Event::Read | Event::VolatileRead | Event::StructRead => {
                let kind =
                    if event == Event::VolatileRead { Kind::VolatileRead } else { Kind::Read };
                return self.read(by, kind, range, event == Event::StructRead);
            }
            // After a fence, this is how older code sets a flag.
            Event::VolatileWrite if self.order.has_fenced(by.thread) => {
                return self.atomic(by, Kind::Atomic, range, false);
            }
            Event::Write | Event::VolatileWrite => return self.write(by, range),
            Event::Atomic => return self.atomic(by, Kind::Atomic, range, true),
            Event::BlockAtomic => return self.atomic(by, Kind::BlockAtomic, range, true),
            Event::Exchange => return self.atomic(by, Kind::Atomic, range, false),
            Event::Compare => return self.atomic(by, Kind::Compare, range, true),
            Event::Copy => return self.copy(by, range, z),
            Event::WaveOpen => return self.open_wave(x),
            Event::Kernel if self.parameters.is_none() => {
                self.parameters = Some(text(x).into_owned());
                let threads: u32 = self.plan.grid.threads.iter().product();
                (1..threads.into()).contains(&y).then_some(Bug::LaunchBounds { most: y })
            }
            Event::Barrier => self.barriers.arrive(by.thread, self.calls(by.frame)).err(),
            Event::Wave => self.barriers.enter(by.thread, x, self.calls(by.frame)).err(),
            Event::ShuffleFrom => self.barriers.read_lane(by.thread, x as u32).err(),
            // An address that is in no region is reported when it is used.
            Event::Misaligned => {
                self.regions.at(x).map(|_| Bug::Misaligned { address: x, alignment: y })
            }
            // A shared array is judged by its bytes instead, which gives its name, and lets
            // `tile[0][i]` run over all of its rows.
            Event::Index => (!self.plan.layout.subscripts_shared_array(by.place))
                .then(|| Bug::Index { index: x as i64, array: text(y).replace('\'', "`") }),
            _ => {
                self.note(event, by.thread, x);
                None
            }
        };
        bug.map_or(Ok(()), |bug| self.report(by, bug))
    }

    /// Takes an event that is never a bug.
    fn note(&mut self, event: Event, thread: u32, number: u64) {
        match event {
            Event::Start => self.regions = Regions::new(self.plan, number),
            Event::Block => {
                self.order.start_block();
                self.barriers.start_block();
                self.shared.iter().for_each(|array| array.forget_writes());
            }
            Event::Fence => self.order.fence(thread, number != 0),
            Event::EndOfKernel => self.barriers.finish(thread),
            Event::BarrierOpen => {
                self.order.open_barrier();
                self.barriers.open_barrier();
            }
            _ => {}
        }
    }

    fn open_wave(&mut self, lanes: u64) -> Outcome {
        let Some((thread, mask, calls, bug)) = self.barriers.release(lanes) else { return Ok(()) };
        if let Some(bug) = bug.filter(|_| self.is_on(Check::Barriers)) {
            return Err(Box::new(Found { bug, at: self.order.now(thread), calls }));
        }
        if mask != 0 {
            self.order.meet(self.barriers.threads(lanes));
        }
        Ok(())
    }

    #[inline]
    fn read(&mut self, by: Actor<'_>, kind: Kind, range: Range<u64>, is_struct: bool) -> Outcome {
        let Some(region) = self.locate(by, kind, &range)? else { return Ok(()) };
        if kind == Kind::VolatileRead {
            self.order.acquire(by.thread, range.start, self.since(region));
        }
        self.remember(by, region, Record::new(kind, self.order.now(by.thread), by.place), &range)?;
        self.check_written(by, region, kind, range, is_struct)
    }

    #[inline]
    fn write(&mut self, by: Actor<'_>, range: Range<u64>) -> Outcome {
        let Some(region) = self.locate(by, Kind::Write, &range)? else { return Ok(()) };
        let record = Record::new(Kind::Write, self.order.now(by.thread), by.place);
        self.remember(by, region, record, &range)?;
        if let Some(buffer) = &self.regions.get(region).buffer {
            buffer.note_write(&range);
        }
        Ok(())
    }

    fn atomic(&mut self, by: Actor<'_>, kind: Kind, range: Range<u64>, reads: bool) -> Outcome {
        let Some(region) = self.locate(by, kind, &range)? else { return Ok(()) };
        let (address, size, since) = (range.start, range.end - range.start, self.since(region));
        if address & (size - 1) != 0 {
            self.report(by, Bug::Misaligned { address, alignment: size })?;
        }
        self.order.acquire(by.thread, address, since);
        let at = self.order.release(by.thread, address, since);
        self.remember(by, region, Record::new(kind, at, by.place), &range)?;
        if reads {
            self.check_written(by, region, kind, range.clone(), false)?;
        }
        if let Some(buffer) = &self.regions.get(region).buffer {
            buffer.note_write(&range);
        }
        Ok(())
    }

    fn copy(&mut self, by: Actor<'_>, to: Range<u64>, from: u64) -> Outcome {
        let mut buffer_of = |kind: Kind, range: &Range<u64>| {
            let Some(region) = self.locate(by, kind, range)? else { return Ok(None) };
            self.remember(
                by,
                region,
                Record::new(kind, self.order.now(by.thread), by.place),
                range,
            )?;
            Outcome::Ok(self.regions.get(region).buffer.clone())
        };
        let source = buffer_of(Kind::Read, &(from..from.saturating_add(to.end - to.start)))?;
        if let Some(target) = buffer_of(Kind::Write, &to)? {
            target.note_copy(&to, source.as_deref(), from);
        }
        Ok(())
    }

    /// The index of the access's region. There is none if it misses, and that check is off.
    #[inline]
    fn locate(&mut self, by: Actor<'_>, kind: Kind, range: &Range<u64>) -> Outcome<Option<usize>> {
        let writes = !matches!(kind, Kind::Read | Kind::VolatileRead);
        match self.regions.find(range, writes, by.place) {
            Some(region) if !self.regions.get(region).is_shared => Ok(Some(region)),
            Some(region) => self.count_shared(by, region).map(|()| Some(region)),
            None => self.miss(by, kind, range.clone()),
        }
    }

    #[cold]
    fn miss(&mut self, by: Actor<'_>, kind: Kind, range: Range<u64>) -> Outcome<Option<usize>> {
        match self.regions.explain(&range) {
            Miss::Undeclared(region) if !self.is_on(Check::Declarations) => {
                self.regions.admit(region);
                self.locate(by, kind, &range)
            }
            miss => self.report(by, Bug::Miss(Access { kind, range }, miss)).map(|()| None),
        }
    }

    /// Adds a shared array to the launch's total, when it is first used.
    #[inline]
    fn count_shared(&mut self, by: Actor<'_>, region: usize) -> Outcome {
        let region = self.regions.get(region);
        // The region has one reference to its array, and `shared` the other.
        let Some(array) = region.buffer.as_ref().filter(|array| Arc::strong_count(array) == 1)
        else {
            return Ok(());
        };
        self.shared.push(array.clone());
        if region.owner != Owner::DynamicShared {
            self.static_shared_bytes += region.range.end - region.range.start;
        }
        let (Plan { card, grid, .. }, bytes) = (self.plan, self.static_shared_bytes);
        match bytes + u64::from(grid.shared_bytes) {
            _ if bytes > card.static_shared_bytes.into() => {
                self.report(by, Bug::StaticShared { bytes })
            }
            bytes if bytes > card.shared_bytes.into() => {
                self.report(by, Bug::TotalShared { bytes })
            }
            _ => Ok(()),
        }
    }

    /// The clock from which accesses to the region are to the same memory. Each block has its own
    /// shared memory.
    #[inline]
    fn since(&self, region: usize) -> u64 {
        if self.regions.get(region).is_shared { self.order.block_start() } else { 1 }
    }

    #[inline]
    fn remember(
        &mut self,
        by: Actor<'_>,
        region: usize,
        new: Record,
        range: &Range<u64>,
    ) -> Outcome {
        if !self.regions.get(region).may_race || !self.is_on(Check::Races) {
            return Ok(());
        }
        let race = |earlier| Bug::Race(Access { kind: new.kind(), range: range.clone() }, earlier);
        match self.history.add(range.clone(), new, self.since(region), &self.order) {
            Ok(None) => Ok(()),
            Ok(Some(Conflict::Race(earlier))) => Err(self.found(by, race(earlier))),
            Ok(Some(Conflict::Overwrite(earlier))) => {
                // SAFETY: the bytes are in a region, which is memory that the kernel may use.
                let before = unsafe { bytes(range.start, (range.end - range.start) as usize) };
                self.overwrite = Some((self.found(by, race(earlier)), range.start, before.into()));
                Ok(())
            }
            Err(error) => Err(self.found(by, Bug::Failure(error))),
        }
    }

    #[inline]
    fn check_written(
        &mut self,
        by: Actor<'_>,
        region: usize,
        kind: Kind,
        range: Range<u64>,
        is_struct: bool,
    ) -> Outcome {
        let region = self.regions.get(region);
        let Some(buffer) = &region.buffer else { return Ok(()) };
        if buffer.first_unwritten(&range).is_none()
            || is_struct && buffer.is_partly_written(&range)
            || !self.is_on(Check::Uninitialised)
        {
            return Ok(());
        }
        let found = self.found(by, Bug::Unwritten(Access { kind, range }));
        if !region.may_race || !self.is_on(Check::Races) {
            return Err(found);
        }
        self.suspect.get_or_insert((found, region.is_shared));
        Ok(())
    }

    /// Decides what was left open, if that can be done before this event.
    #[inline(never)]
    fn settle(&mut self, event: Event) -> Outcome {
        // A copy of a struct reports its write, then its read, and only then happens.
        if !matches!(event, Event::Read | Event::VolatileRead | Event::StructRead) {
            self.settle_overwrite()?;
        }
        self.patience -= u64::from(self.suspect.is_some());
        let is_sure = |&mut (_, is_shared): &mut (_, bool)| {
            self.patience == 0 || is_shared && matches!(event, Event::BarrierOpen | Event::Block)
        };
        self.suspect.take_if(is_sure).map_or(Ok(()), |(found, _)| Err(found))
    }

    /// Takes back the last write if it was a race.
    fn settle_overwrite(&mut self) -> Outcome {
        let Some((found, address, before)) = self.overwrite.take() else { return Ok(()) };
        // SAFETY: the kernel was allowed to write the bytes, and is paused or has stopped.
        unsafe {
            if bytes(address, before.len()) == before {
                return Ok(());
            }
            ptr::copy_nonoverlapping(before.as_ptr(), address as *mut u8, before.len());
        }
        Err(found)
    }

    #[inline]
    fn is_on(&self, check: Check) -> bool {
        self.plan.checks.contains(check)
    }

    /// Stops the kernel, unless the bug's check is off.
    #[cold]
    fn report(&self, by: Actor<'_>, bug: Bug) -> Outcome {
        if bug.check().is_none_or(|check| self.is_on(check)) {
            Err(self.found(by, bug))
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn found(&self, by: Actor<'_>, bug: Bug) -> Box<Found> {
        Box::new(Found { bug, at: self.order.now(by.thread), calls: self.calls(by.frame) })
    }

    /// The calls that lead to a frame, but for the runtime's call of the thread.
    fn calls(&self, mut frame: &Frame) -> Calls {
        let mut calls = Calls::default();
        for call in &mut calls {
            let above = ptr::from_ref(frame).addr() + 1..self.stacks_top - size_of::<Frame>() + 1;
            if !above.contains(&frame.caller.addr()) || !frame.caller.is_aligned() {
                break;
            }
            // SAFETY: the frame is aligned and on the stacks, which are all readable.
            let caller = unsafe { &*frame.caller };
            if caller.caller.is_null() {
                break;
            }
            *call = frame.return_address.wrapping_sub(self.base) as u32;
            frame = caller;
        }
        calls
    }
}

/// # Safety
///
/// The bytes are readable, and nothing writes them while the result lives.
unsafe fn bytes<'a>(address: u64, count: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(address as *const u8, count) }
}
