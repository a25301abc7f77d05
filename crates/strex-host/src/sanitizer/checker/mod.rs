//! One running launch: it passes each event of the kernel to the checks, and keeps the first bug.

mod accesses;
mod doubts;

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;

use strex_platform::{Check, Result};

use self::doubts::Doubts;
use super::Plan;
use super::barriers::Barriers;
use super::buffers::Buffer;
use super::history::{History, Kind};
use super::order::Order;
use super::regions::Regions;
use super::report::{Bug, Calls, Found, Report};
use crate::program::{Event, Frame, Listener, Trusted};

type Outcome<T = ()> = Result<T, Box<Found>>;

pub(super) struct Checker<'a> {
    plan: &'a Plan,
    /// The address of the kernel's library, and the address above the threads' stacks.
    base: u64,
    stacks_top: usize,
    /// The thread of the present event, the offset of its code in the library, and its hook's frame.
    thread: u32,
    place: u32,
    frame: *const Frame,
    trusted: *mut Trusted,
    regions: Regions,
    /// The shared memory that the launch has used so far.
    shared: Vec<Arc<Buffer>>,
    static_shared_bytes: u64,
    order: Order,
    history: History,
    barriers: Barriers,
    doubts: Doubts,
    found: Option<Box<Found>>,
}

impl Listener for Checker<'_> {
    #[inline]
    unsafe fn hear(
        &mut self,
        event: Event,
        thread: u32,
        [x, y, z]: [u64; 3],
        frame: &Frame,
    ) -> bool {
        let place = frame.return_address.wrapping_sub(self.base) as u32;
        (self.thread, self.place, self.frame) = (thread, place, frame);
        let outcome = match event {
            Event::Read if !self.doubts.are_open() => self.plain_read(x, y),
            Event::Write if !self.doubts.are_open() => self.write(x, y),
            // SAFETY: the caller's promise is the same.
            _ => unsafe { self.handle(event, x, y, z) },
        };
        outcome.map_err(|found| self.found = Some(found)).is_ok()
    }
}

impl<'a> Checker<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let threads = plan.grid.threads.iter().product();
        Self {
            plan,
            base: plan.layout.base,
            stacks_top: 0,
            thread: 0,
            place: 0,
            frame: ptr::null(),
            trusted: ptr::null_mut(),
            regions: Regions::of(Vec::new()),
            shared: Vec::new(),
            static_shared_bytes: 0,
            order: Order::new(threads, plan.card.wave_width),
            history: History::new(),
            barriers: Barriers::new(threads, plan.card.wave_width),
            doubts: Doubts::default(),
            found: None,
        }
    }

    /// Gives the first bug, once the kernel has stopped.
    pub(super) fn finish(self) -> Result<()> {
        let report = Report { plan: self.plan, order: &self.order, regions: &self.regions };
        self.doubts.first_bug(self.found).map_or(Ok(()), |found| Err(report.error(&found)))
    }

    /// # Safety
    ///
    /// The numbers are what the event says.
    #[inline(never)]
    unsafe fn handle(&mut self, event: Event, x: u64, y: u64, z: u64) -> Outcome {
        if self.doubts.are_open() {
            self.doubts.settle(event)?;
        }
        let thread = self.thread;
        let bug = match event {
            Event::Read => return self.plain_read(x, y),
            Event::VolatileRead => return self.volatile_read(x, y),
            // After a fence, this is how older code sets a flag.
            Event::VolatileWrite if self.order.has_fenced(thread) => {
                return self.atomic(Kind::Signal, x, y, false);
            }
            Event::Write | Event::VolatileWrite => return self.write(x, y),
            Event::Atomic => return self.atomic(Kind::Atomic, x, y, true),
            Event::BlockAtomic => return self.atomic(Kind::BlockAtomic, x, y, true),
            Event::Exchange => return self.atomic(Kind::Atomic, x, y, false),
            Event::Compare => return self.atomic(Kind::Compare, x, y, true),
            Event::Copy => return self.copy(x, y, z),
            Event::WaveOpen => return self.open_wave(x, y),
            Event::Barrier => self.barriers.arrive(thread, self.calls()).err(),
            Event::Wave => self.barriers.enter(thread, x, self.calls()).err(),
            Event::ShuffleFrom => self.barriers.read_lane(thread, x as u32).err(),
            // An address that is in no region is reported when it is used.
            Event::Misaligned => {
                self.regions.at(x).map(|_| Bug::Misaligned { address: x, alignment: y })
            }
            Event::Index => {
                // SAFETY: the type's name is a literal in the kernel's library.
                let array = unsafe { CStr::from_ptr(y as *const c_char) }.to_string_lossy();
                Some(Bug::Index { index: x as i64, array: array.replace('\'', "`") })
            }
            Event::Start | Event::Block | Event::Kernel | Event::Fence | Event::BarrierOpen => {
                self.note(event, x, y, z);
                None
            }
        };
        bug.map_or(Ok(()), |bug| self.report(bug))
    }

    /// Takes an event that is never a bug.
    fn note(&mut self, event: Event, x: u64, y: u64, z: u64) {
        match event {
            Event::Start => {
                self.regions = Regions::new(self.plan, x);
                (self.stacks_top, self.trusted) = (y as usize, z as *mut Trusted);
            }
            Event::Block => {
                self.order.start_block();
                self.barriers.start_block();
                self.shared.iter().for_each(|array| array.forget_writes());
            }
            Event::Fence => self.order.fence(self.thread, x != 0),
            Event::BarrierOpen => {
                self.order.open_barrier();
                self.barriers.open_barrier();
            }
            _ => {}
        }
    }

    fn open_wave(&mut self, lanes: u64, returned: u64) -> Outcome {
        let Some((thread, mask, calls, bug)) = self.barriers.release(lanes, returned) else {
            return Ok(());
        };
        if let Some(bug) = bug.filter(|_| self.is_on(Check::Barriers)) {
            return Err(Box::new(Found { bug, at: self.order.now(thread), calls }));
        }
        if mask != 0 {
            self.order.meet(self.barriers.threads(lanes));
        }
        Ok(())
    }

    fn is_on(&self, check: Check) -> bool {
        self.plan.checks.contains(check)
    }

    /// Stops the kernel, unless the bug's check is off.
    #[cold]
    fn report(&self, bug: Bug) -> Outcome {
        if bug.check().is_none_or(|check| self.is_on(check)) { Err(self.here(bug)) } else { Ok(()) }
    }

    /// The bug, as the present event's.
    fn here(&self, bug: Bug) -> Box<Found> {
        Box::new(Found { bug, at: self.order.now(self.thread), calls: self.calls() })
    }

    /// The calls that lead to the present event, but for the runtime's call of the thread.
    fn calls(&self) -> Calls {
        // SAFETY: this is only called while `hear` runs, and its frame lives as long.
        let (mut frame, mut calls) = (unsafe { &*self.frame }, Calls::default());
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
