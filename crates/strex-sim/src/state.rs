//! The state of a simulated machine, behind one lock, and what every call goes through.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use strex_platform::{
    DeviceInfo, Error, ErrorKind, EventHandle, FunctionHandle, GraphHandle, ModuleHandle, Result,
};

use crate::address_space::AddressSpace;
use crate::code::{Function, Module};
use crate::event::Event;
use crate::fault::{Effect, Faults};
use crate::graph::Executable;
use crate::log::Log;
use crate::queue::{Point, Queues};
use crate::schedule::Scheduler;
use crate::shadow::Shadow;
use crate::time::{CopyEngine, Time};
use crate::violation::{Outcome, Refusal};
use crate::{Builder, Call, Card, Record, Violation, ViolationKind};

/// The first handle. It is above the small numbers that drivers give special meanings.
const FIRST_HANDLE: usize = 0x1000;

const MOST_VIOLATIONS: usize = 1024;

pub(crate) struct DeviceState {
    pub(crate) card: Card,
    pub(crate) info: DeviceInfo,
    /// The bytes in its allocations and mappings.
    pub(crate) held: u64,
    pub(crate) peak_held: u64,
    pub(crate) contexts: usize,
    pub(crate) contexts_opened: usize,
    /// The devices whose memory it may use.
    pub(crate) peers: BTreeSet<usize>,
    /// Once this is set, its queues stay empty.
    pub(crate) lost: Option<Error>,
    pub(crate) uploads: CopyEngine,
    pub(crate) downloads: CopyEngine,
    pub(crate) peer_copies: CopyEngine,
}

pub(crate) struct State {
    pub(crate) devices: Vec<DeviceState>,
    pub(crate) queues: Queues,
    pub(crate) events: BTreeMap<EventHandle, Event>,
    pub(crate) modules: BTreeMap<ModuleHandle, Module>,
    pub(crate) functions: BTreeMap<FunctionHandle, Arc<Function>>,
    pub(crate) graphs: BTreeMap<GraphHandle, Executable>,
    pub(crate) space: AddressSpace,
    pub(crate) pinned_room: u64,
    /// The most bytes that all devices together have held.
    pub(crate) peak_held: u64,
    pub(crate) shadow: Shadow,
    pub(crate) scheduler: Scheduler,
    pub(crate) time: Time,
    pub(crate) log: Log,
    pub(crate) faults: Faults,
    pub(crate) violations: Vec<Violation>,
    poison_on_violation: bool,
    /// Handles are never reused.
    next_handle: usize,
    /// The threads that sleep in a synchronize, and have not been woken.
    pub(crate) blocked: usize,
    /// How often they were woken.
    wakings: u64,
    /// Signalled when `blocked` or `wakings` changes.
    pub(crate) changed: Arc<Condvar>,
}

impl State {
    pub(crate) fn new(cards: Vec<Card>, settings: &Builder) -> Self {
        let device = |(ordinal, card): (usize, Card)| DeviceState {
            info: card.describe(ordinal),
            card,
            held: 0,
            peak_held: 0,
            contexts: 0,
            contexts_opened: 0,
            peers: BTreeSet::new(),
            lost: None,
            uploads: CopyEngine::default(),
            downloads: CopyEngine::default(),
            peer_copies: CopyEngine::default(),
        };
        Self {
            devices: cards.into_iter().enumerate().map(device).collect(),
            queues: Queues::default(),
            events: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            graphs: BTreeMap::new(),
            space: AddressSpace::default(),
            pinned_room: settings.pinned_limit,
            peak_held: 0,
            shadow: Shadow::default(),
            scheduler: Scheduler::new(settings.schedule, settings.seed),
            time: Time::new(),
            log: Log::new(settings.log_capacity),
            faults: Faults::default(),
            violations: Vec::new(),
            poison_on_violation: settings.poison_on_violation,
            next_handle: FIRST_HANDLE,
            blocked: 0,
            wakings: 0,
            changed: Arc::default(),
        }
    }

    pub(crate) fn device(&self, ordinal: usize) -> Result<&DeviceState> {
        self.devices.get(ordinal).ok_or_else(|| {
            let count = self.devices.len();
            let message = format!("there is no sim device {ordinal}: the platform has {count}");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// A handle for what the call in progress makes.
    pub(crate) fn new_handle(&mut self) -> usize {
        let handle = self.next_handle;
        self.next_handle += 0x10;
        self.log.note(|record| match record.call {
            Call::CreateStream => record.stream = Some(strex_platform::StreamHandle(handle)),
            _ => record.handle = Some(handle),
        });
        handle
    }

    /// Adds a violation, and gives the error for the call that it refuses.
    pub(crate) fn report(&mut self, device: usize, kind: ViolationKind, message: &str) -> Error {
        let Scheduler { seed, schedule, .. } = self.scheduler;
        let message = format!("{message} [seed {seed}, {schedule} schedule]");
        let violation = Violation { kind, message };
        if self.violations.len() < MOST_VIOLATIONS {
            self.violations.push(violation.clone());
        }
        let error = |kind| Error::new(kind, &violation).with_detail(violation.clone());
        if self.poison_on_violation && self.devices[device].lost.is_none() {
            // The call may be a release in a destructor, whose error nobody reads.
            let _ = writeln!(std::io::stderr(), "strex-sim: {violation}");
            self.lose(device, error(ErrorKind::DeviceLost));
        }
        error(ErrorKind::InvalidArgument)
    }

    /// Makes a fault sticky: the device's work is cancelled, and every later call fails.
    pub(crate) fn lose(&mut self, device: usize, error: Error) {
        if self.devices[device].lost.is_some() {
            return;
        }
        self.devices[device].lost = Some(error.clone());
        for waiter in self.queues.cancel(device) {
            self.lose_with_peer(waiter, device, &error);
        }
        self.wake();
    }

    /// Loses a device that waits for a lost one, since its work would use results that never came.
    pub(crate) fn lose_with_peer(&mut self, device: usize, peer: usize, error: &Error) {
        self.lose(
            device,
            error.clone().context(format!("device {device} waited for device {peer}")),
        );
    }

    /// Has every blocked synchronize try again.
    pub(crate) fn wake(&mut self) {
        self.blocked = 0;
        self.wakings += 1;
        self.changed.notify_all();
    }

    /// The sticky error that a call meets. Listing and describing devices need no context.
    fn sticky(&self, call: Call, device: usize) -> Option<Error> {
        self.devices.get(device).filter(|_| needs_context(call))?.lost.clone()
    }
}

fn needs_context(call: Call) -> bool {
    !matches!(call, Call::DeviceCount | Call::Describe)
}

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

/// Logs a call, injects its faults, runs its body, and lets the schedule move on.
///
/// On a lost device, a release still runs its body, so that checks for leaks keep their meaning.
pub(crate) fn call<T>(
    machine: &Mutex<State>,
    record: Record,
    body: impl FnOnce(&mut Guard<'_>) -> Outcome<T>,
) -> Result<T> {
    call_unless_ignored(machine, record, |state, _| body(state))
}

/// As [`call`], and tells the body whether a test asked for the call to do nothing.
pub(crate) fn call_unless_ignored<T>(
    machine: &Mutex<State>,
    record: Record,
    body: impl FnOnce(&mut Guard<'_>, bool) -> Outcome<T>,
) -> Result<T> {
    let Record { call, device, stream, .. } = record;
    let mut state = machine.lock();
    let number = state.log.begin(record);
    let effect = state.faults.count_call(call);
    let mut injected = None;
    if let Some(Effect::Fail(kind)) = effect {
        let message = format!("`{}` (call {number}) met an injected fault", call.method());
        let error = injected.insert(Error::new(kind, message));
        if kind == ErrorKind::DeviceLost && needs_context(call) && device < state.devices.len() {
            state.lose(device, error.clone());
        }
        // A capture stops even if its end fails.
        if let (Call::EndCapture, Some(stream)) = (call, stream) {
            state.queues.streams.entry(stream).and_modify(|stream| stream.capture = None);
        }
    }
    let outcome = match (state.sticky(call, device), injected) {
        (None, Some(error)) => Err(error.into()),
        (Some(error), _) if !call.is_release() => Err(error.into()),
        _ => body(&mut state, matches!(effect, Some(Effect::Ignore))),
    };
    let result = outcome.map_err(|refusal| match refusal {
        Refusal::Error(error) => error,
        Refusal::Violation(kind, problem) => {
            state.report(device, kind, &format!("`{}` (call {number}): {problem}", call.method()))
        }
    });
    let result = state.sticky(call, device).map_or(result, Err);
    if let Err(error) = &result {
        state.log.fail(number, error.kind());
    }
    state.advance();
    result
}

/// Runs work until the point is reached or its device is lost. It sleeps while a hold is in the
/// way.
pub(crate) fn synchronize(state: &mut Guard<'_>, device: usize, point: &Point) {
    while !state.force(point.position) {
        let (changed, wakings) = (state.changed.clone(), state.wakings);
        state.blocked += 1;
        changed.notify_all();
        changed.wait_while(state, |state| state.wakings == wakings);
    }
    if state.devices[device].lost.is_none() {
        state.queues.note_known(point);
        state.time.wait_until(point.time);
    }
}
