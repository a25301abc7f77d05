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
use super::regions::{Miss, Owner, Region, Regions};
use super::report::{Access, Bug, Calls, Found, Report};
use crate::program::{Event, Frame, Listener};

/// How many events a kernel may go on for after a read of unwritten memory, whose value could keep it
/// in a loop.
const PATIENCE: u64 = 1 << 24;

impl Listener for Checker<'_> {
    #[inline]
    unsafe fn hear(&mut self, event: Event, thread: u32, numbers: [u64; 3], frame: &Frame) -> bool {
        let place = frame.return_address.wrapping_sub(self.base) as u32;
        // SAFETY: the caller's promise is the same.
        let outcome = unsafe { self.handle(event, Actor { thread, place, frame }, numbers) };
        outcome.map_err(|found| self.stop(found)).is_ok()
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

pub(super) struct Checker<'a> {
    plan: &'a Plan,
    /// The address of the kernel's library.
    base: u64,
    /// The address above the threads' stacks.
    stacks_top: usize,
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
    found: Option<Box<Found>>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let threads = plan.grid.threads.iter().product();
        Self {
            plan,
            base: plan.layout.base,
            stacks_top: 0,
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

    /// Gives the first bug, once the kernel has stopped.
    pub(super) fn finish(mut self) -> Result<()> {
        if let Err(found) = self.settle_overwrite() {
            self.stop(found);
        }
        let report = Report { plan: self.plan, order: &self.order, regions: &self.regions };
        let found = self.found.as_ref().or(self.suspect.as_ref().map(|(found, _)| found));
        found.map_or(Ok(()), |found| Err(report.error(found)))
    }

    /// Keeps a bug, unless it may only be the result of an earlier one.
    #[cold]
    fn stop(&mut self, found: Box<Found>) {
        let found = self.settle_overwrite().err().unwrap_or(found);
        let is_explained = |suspect: &Found| match (&suspect.bug, &found.bug) {
            (Bug::Unwritten(read), Bug::Race(write, _)) => {
                read.range.start < write.range.end && write.range.start < read.range.end
            }
            _ => false,
        };
        let suspect = self.suspect.take().map(|(suspect, _)| suspect);
        self.found.get_or_insert(suspect.filter(|suspect| !is_explained(suspect)).unwrap_or(found));
    }

    #[inline(always)]
    unsafe fn handle(&mut self, event: Event, by: Actor<'_>, [x, y, z]: [u64; 3]) -> Outcome {
        if self.overwrite.is_some() || self.suspect.is_some() {
            self.settle(event)?;
        }
        let range = x..x.saturating_add(y);
        match event {
            Event::Read => self.read(by, Kind::Read, range, false),
            Event::Write => self.write(by, range),
            Event::Kernel => Ok(()),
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
                self.note(event, by.thread, x, y);
                None
            }
        };
        bug.map_or(Ok(()), |bug| self.report(by, bug))
    }

    /// Takes an event that is never a bug.
    fn note(&mut self, event: Event, thread: u32, x: u64, y: u64) {
        match event {
            Event::Start => {
                (self.regions, self.stacks_top) = (Regions::new(self.plan, x), y as usize)
            }
            Event::Block => {
                self.order.start_block();
                self.barriers.start_block();
                self.shared.iter().for_each(|array| array.forget_writes());
            }
            Event::Fence => self.order.fence(thread, x != 0),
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

    #[inline(always)]
    fn read(&mut self, by: Actor<'_>, kind: Kind, range: Range<u64>, is_struct: bool) -> Outcome {
        let Some(region) = self.locate(by, kind, &range)? else { return Ok(()) };
        if kind == Kind::VolatileRead {
            self.order.acquire(by.thread, range.start, self.since(region));
        }
        self.remember(by, region, Record::new(kind, self.order.now(by.thread), by.place), &range)?;
        self.check_written(by, region, Access { kind, range }, is_struct)
    }

    #[inline(always)]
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
            self.check_written(by, region, Access { kind, range: range.clone() }, false)?;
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
    #[inline(always)]
    fn locate(&mut self, by: Actor<'_>, kind: Kind, range: &Range<u64>) -> Outcome<Option<usize>> {
        let writes = !matches!(kind, Kind::Read | Kind::VolatileRead);
        match self.regions.find(range, writes, by.place) {
            Some(region) if self.regions.get(region).is_counted => Ok(Some(region)),
            Some(region) => self.count_shared(by, region).map(|()| Some(region)),
            None => self.miss(by, kind, range.clone()),
        }
    }

    #[cold]
    fn miss(&mut self, by: Actor<'_>, kind: Kind, range: Range<u64>) -> Outcome<Option<usize>> {
        match self.regions.explain(&range) {
            Miss::Undeclared(region) if !self.is_on(Check::Declarations) => {
                self.regions.admit(Region { may_race: self.is_on(Check::Races), ..region });
                self.locate(by, kind, &range)
            }
            miss => self.report(by, Bug::Miss(Access { kind, range }, miss)).map(|()| None),
        }
    }

    /// Adds a shared array to the launch's total, when it is first used.
    #[cold]
    fn count_shared(&mut self, by: Actor<'_>, region: usize) -> Outcome {
        let region = self.regions.count(region);
        self.shared.extend(region.buffer.clone());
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

    #[inline(always)]
    fn remember(
        &mut self,
        by: Actor<'_>,
        region: usize,
        new: Record,
        range: &Range<u64>,
    ) -> Outcome {
        if !self.regions.get(region).may_race {
            return Ok(());
        }
        match self.history.add(range.clone(), new, self.since(region), &self.order) {
            None => Ok(()),
            Some(conflict) => {
                self.conflict(by, Access { kind: new.kind(), range: range.clone() }, conflict)
            }
        }
    }

    #[inline(never)]
    fn conflict(&mut self, by: Actor<'_>, access: Access, conflict: Conflict) -> Outcome {
        let Range { start, end } = access.range;
        match conflict {
            Conflict::Race(earlier) => Err(self.found(by, Bug::Race(access, earlier))),
            Conflict::Overwrite(earlier) => {
                // SAFETY: the bytes are in a region, which is memory that the kernel may use.
                let before = unsafe { bytes(start, (end - start) as usize) }.into();
                self.overwrite = Some((self.found(by, Bug::Race(access, earlier)), start, before));
                Ok(())
            }
            Conflict::NoRoom => Err(self.found(by, Bug::NoRoom)),
        }
    }

    #[inline(always)]
    fn check_written(
        &mut self,
        by: Actor<'_>,
        region: usize,
        access: Access,
        is_struct: bool,
    ) -> Outcome {
        match &self.regions.get(region).buffer {
            Some(buffer) if !buffer.is_written(&access.range) => {
                self.unwritten(by, region, access, is_struct)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn unwritten(
        &mut self,
        by: Actor<'_>,
        region: usize,
        access: Access,
        is_struct: bool,
    ) -> Outcome {
        let region = self.regions.get(region);
        let is_padding =
            |buffer: &Arc<Buffer>| is_struct && buffer.is_partly_written(&access.range);
        if !self.is_on(Check::Uninitialised) || region.buffer.as_ref().is_some_and(is_padding) {
            return Ok(());
        }
        let found = self.found(by, Bug::Unwritten(access));
        if !region.may_race {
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
