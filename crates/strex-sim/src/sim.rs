//! The handle through which a test steers and inspects a simulated machine.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use strex_platform::{Error, ErrorKind, Platform, Result, StreamHandle};

use crate::address_space::Kind;
use crate::backend::SimPlatform;
use crate::fault::{Effect, Rule};
use crate::state::State;
use crate::time::nanos;
use crate::{Builder, Call, Card, Record, Violation};

/// How long [`Sim::wait_until_blocked`] waits before it fails the test.
const PATIENCE: Duration = Duration::from_secs(60);

/// A simulated machine with one or more GPUs, which a test can steer and inspect.
///
/// Open devices on its [`platform`](Self::platform), and use them as real ones. The methods here
/// then hold work back, inject faults, count driver calls and report races. None of them counts as
/// a call itself.
///
/// Clones steer the same machine. Its memory lives until the last handle, platform and executor are
/// dropped.
///
/// # Examples
///
/// Check that a job has no race between its streams and leaks nothing, under several schedules:
///
/// ```
/// use strex_device::Device;
/// use strex_sim::Sim;
///
/// for seed in 0..10 {
///     let sim = Sim::builder().seed(seed).build();
///     {
///         let device = Device::open(sim.platform(), 0)?;
///         let batch = device.new_stream()?.upload(&[1u32, 2])?;
///         assert_eq!(device.stream().download(&batch)?, [1, 2]);
///     }
///     sim.assert_clean();
///     assert!(sim.resources().is_empty());
/// }
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Clone)]
pub struct Sim {
    machine: Arc<Mutex<State>>,
    platform: Arc<dyn Platform>,
}

impl Sim {
    /// Starts to describe a private machine.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The process's own machine, which [`Builder::from_env`] describes on first use.
    ///
    /// # Errors
    ///
    /// As for [`Builder::from_vars`].
    pub fn global() -> Result<Self> {
        static GLOBAL: OnceLock<Result<Sim>> = OnceLock::new();
        GLOBAL.get_or_init(|| Builder::from_env().map(Builder::build)).clone()
    }

    pub(crate) fn new(cards: Vec<Card>, settings: &Builder) -> Self {
        let machine = Arc::new(Mutex::new(State::new(cards, settings)));
        Self { platform: Arc::new(SimPlatform(machine.clone())), machine }
    }

    pub(crate) fn is_without_cards(&self) -> bool {
        self.machine.lock().devices.is_empty()
    }

    /// The machine as a backend named `sim`.
    pub fn platform(&self) -> Arc<dyn Platform> {
        self.platform.clone()
    }

    /// The seed of its schedule.
    pub fn seed(&self) -> u64 {
        self.machine.lock().scheduler.seed
    }
}

/// Steering the work.
impl Sim {
    /// Stops a stream's work, present and future, until [`release`](Self::release). A synchronize
    /// that needs some of it really blocks. Virtual time is not affected.
    ///
    /// # Examples
    ///
    /// Test what a program does while the device is still busy:
    ///
    /// ```
    /// # let sim = strex_sim::Sim::builder().build();
    /// # let stream = strex_device::Device::open(sim.platform(), 0)?.stream();
    /// sim.hold(stream.handle());
    /// let result = stream.download_async(&stream.zeros::<u32>(1)?)?;
    /// assert!(!result.is_complete()?);
    /// sim.release(stream.handle());
    /// assert_eq!(result.wait()?, [0]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the machine has no such stream.
    pub fn hold(&self, stream: StreamHandle) {
        let mut state = self.machine.lock();
        let found = state.queues.streams.get_mut(&stream);
        found.unwrap_or_else(|| panic!("the simulator has no stream {:#x}", stream.0)).is_held =
            true;
    }

    /// Lets a held stream go on, even one that was destroyed meanwhile.
    pub fn release(&self, stream: StreamHandle) {
        let mut state = self.machine.lock();
        state.queues.streams.entry(stream).and_modify(|stream| stream.is_held = false);
        state.queues.add_candidate(stream);
        state.wake();
        state.advance();
    }

    /// Waits until at least that many threads are blocked in a synchronize, behind a hold.
    ///
    /// # Panics
    ///
    /// If that has not happened after a minute.
    pub fn wait_until_blocked(&self, threads: usize) {
        let mut state = self.machine.lock();
        let changed = state.changed.clone();
        changed.wait_while_for(&mut state, |state| state.blocked < threads, PATIENCE);
        let blocked = state.blocked;
        assert!(blocked >= threads, "{blocked} threads blocked in a synchronize, not {threads}");
    }

    /// Runs all the work that no hold stops. If that is all of it, every thread's virtual clock
    /// moves to [`now`](Self::now).
    ///
    /// The race detector still treats that work as in flight, until the program queries or
    /// synchronizes.
    pub fn run_all(&self) {
        let mut state = self.machine.lock();
        while state.step() {}
        if state.queues.streams.values().all(|stream| stream.operations.is_empty()) {
            state.time.catch_up_threads();
        }
    }

    /// How many queued operations have not run, event records and waits among them.
    pub fn pending(&self) -> usize {
        self.machine.lock().queues.streams.values().map(|stream| stream.operations.len()).sum()
    }
}

/// Virtual time.
impl Sim {
    /// The virtual time at which all the work queued so far ends.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.machine.lock().time.makespan)
    }

    /// Sets how long later launches of the kernels with that name take.
    pub fn set_kernel_time(&self, name: &str, duration: Duration) {
        self.machine.lock().time.kernels.insert(name.to_owned(), nanos(duration));
    }

    /// Sets how long later launches of any other kernel take. At first that is 10 µs.
    pub fn set_default_kernel_time(&self, duration: Duration) {
        self.machine.lock().time.default_kernel = nanos(duration);
    }
}

/// The log of calls, since the last [`clear_calls`](Self::clear_calls). Failed calls count too.
impl Sim {
    /// The latest calls, oldest first: as many as [`Builder::log_capacity`] keeps.
    pub fn calls(&self) -> Vec<Record> {
        self.machine.lock().log.records()
    }

    /// The number of calls of each kind that was made.
    pub fn counts(&self) -> BTreeMap<Call, u64> {
        self.machine.lock().log.counts()
    }

    /// The number of calls of one kind.
    ///
    /// # Examples
    ///
    /// Check that a warm training step asks the driver for no memory:
    ///
    /// ```
    /// use strex_sim::Call;
    /// # let sim = strex_sim::Sim::builder().build();
    /// # let stream = strex_device::Device::open(sim.platform(), 0)?.stream();
    ///
    /// let step = || stream.zeros::<f32>(1 << 20).map(drop);
    /// step()?;
    /// sim.clear_calls();
    /// step()?;
    /// assert_eq!(sim.count(Call::Allocate) + sim.count(Call::Map), 0);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    pub fn count(&self, call: Call) -> u64 {
        self.counts().get(&call).copied().unwrap_or(0)
    }

    /// The number of all calls.
    pub fn total_calls(&self) -> u64 {
        self.counts().values().sum()
    }

    /// Empties the log, and sets the counts to zero.
    pub fn clear_calls(&self) {
        self.machine.lock().log.clear();
    }
}

/// Faults. Each `n` counts from now, and 0 is the next call.
///
/// A failed call has no effect, except that `end_capture` still stops the capture. The kind
/// [`ErrorKind::DeviceLost`] is sticky, as in [`lose_device`](Self::lose_device).
impl Sim {
    /// Fails call `n`, whatever it is.
    pub fn fail_call(&self, n: u64, kind: ErrorKind) {
        self.add(Rule { call: None, after: n, repeats: false, effect: Effect::Fail(kind) });
    }

    /// Fails the next call of one kind.
    ///
    /// # Examples
    ///
    /// Test that a program survives a driver that refuses it once:
    ///
    /// ```
    /// use strex_device::{Device, ErrorKind};
    /// use strex_sim::{Call, Sim};
    ///
    /// let sim = Sim::builder().build();
    /// let device = Device::open(sim.platform(), 0)?;
    /// sim.fail_next(Call::CreateStream, ErrorKind::Driver);
    /// assert_eq!(device.new_stream().unwrap_err().kind(), ErrorKind::Driver);
    /// assert!(device.new_stream().is_ok());
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    pub fn fail_next(&self, call: Call, kind: ErrorKind) {
        self.fail_nth(call, 0, kind);
    }

    /// Fails call `n` of one kind.
    pub fn fail_nth(&self, call: Call, n: u64, kind: ErrorKind) {
        self.add(Rule { call: Some(call), after: n, repeats: false, effect: Effect::Fail(kind) });
    }

    /// Fails every call of one kind, until [`clear_faults`](Self::clear_faults).
    pub fn fail_every(&self, call: Call, kind: ErrorKind) {
        self.add(Rule { call: Some(call), after: 0, repeats: true, effect: Effect::Fail(kind) });
    }

    /// Makes `wait_event` number `n` succeed and do nothing, as if the program lacked it.
    pub fn drop_wait(&self, n: u64) {
        let call = Some(Call::WaitEvent);
        self.add(Rule { call, after: n, repeats: false, effect: Effect::Ignore });
    }

    /// Faults a device now. Its queued work is cancelled, blocked threads wake, and every later
    /// call fails with [`ErrorKind::DeviceLost`], though a release still releases.
    ///
    /// # Panics
    ///
    /// If the machine has no such device.
    pub fn lose_device(&self, ordinal: usize) {
        let message = format!("sim device {ordinal} met an injected fault");
        self.machine.lock().lose(ordinal, Error::new(ErrorKind::DeviceLost, message));
    }

    /// Faults a device when it comes to run a kernel of that name.
    pub fn fault_on_kernel(&self, name: &str) {
        self.machine.lock().faults.kernels.push(name.to_owned());
    }

    /// Withdraws the faults that are still to come. A lost device stays lost.
    pub fn clear_faults(&self) {
        let faults = &mut self.machine.lock().faults;
        faults.rules.clear();
        faults.kernels.clear();
    }

    /// The calls that were failed or dropped on request, in order: the first 4,096.
    pub fn injected(&self) -> Vec<Call> {
        self.machine.lock().faults.injected.clone()
    }

    fn add(&self, rule: Rule) {
        self.machine.lock().faults.rules.push(rule);
    }
}

/// Verdicts.
impl Sim {
    /// The breaches of the backend contract so far, in order: the first 1,024.
    pub fn violations(&self) -> Vec<Violation> {
        self.machine.lock().violations.clone()
    }

    /// Panics with the violations, if there are any.
    #[track_caller]
    pub fn assert_clean(&self) {
        let violations = self.violations();
        assert!(violations.is_empty(), "the simulator found violations: {violations:#?}");
    }

    /// What is live on the whole machine.
    pub fn resources(&self) -> Resources {
        let state = self.machine.lock();
        Resources::count(&state, state.peak_held, |_| true)
    }

    /// What is live on one device, with the pinned memory that was allocated through it.
    ///
    /// # Panics
    ///
    /// If the machine has no such device.
    pub fn device_resources(&self, ordinal: usize) -> Resources {
        let state = self.machine.lock();
        Resources::count(&state, state.devices[ordinal].peak_held, |device| device == ordinal)
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").finish_non_exhaustive()
    }
}

/// What a program holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Allocations of device memory.
    pub allocations: usize,
    /// Mappings in reserved ranges.
    pub mappings: usize,
    /// Reserved ranges.
    pub reservations: usize,
    /// Allocations of pinned memory.
    pub pinned: usize,
    /// Streams.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Loaded modules.
    pub modules: usize,
    /// Graphs.
    pub graphs: usize,
    /// Live executors.
    pub contexts: usize,
    /// How many executors were ever opened.
    pub contexts_opened: usize,
    /// The bytes in allocations and mappings.
    pub device_bytes: u64,
    /// The most that `device_bytes` has been.
    pub peak_device_bytes: u64,
    /// The bytes of reserved addresses, mapped or not.
    pub reserved_bytes: u64,
    /// The bytes of pinned memory.
    pub pinned_bytes: u64,
}

impl Resources {
    /// Whether everything was given back, open executors aside.
    pub fn is_empty(&self) -> bool {
        Self { contexts: 0, contexts_opened: 0, peak_device_bytes: 0, ..*self } == Self::default()
    }

    fn count(state: &State, peak_device_bytes: u64, counts: impl Fn(usize) -> bool) -> Self {
        let streams = state.queues.streams.values();
        let mut all = Self {
            streams: streams.filter(|stream| !stream.is_destroyed && counts(stream.device)).count(),
            events: state.events.values().filter(|event| counts(event.device)).count(),
            modules: state.modules.values().filter(|module| counts(module.device)).count(),
            graphs: state.graphs.values().filter(|graph| counts(graph.device)).count(),
            peak_device_bytes,
            ..Self::default()
        };
        for (_, device) in state.devices.iter().enumerate().filter(|&(ordinal, _)| counts(ordinal))
        {
            all.contexts += device.contexts;
            all.contexts_opened += device.contexts_opened;
            all.device_bytes += device.held;
        }
        for region in state.space.regions().filter(|region| counts(region.device)) {
            match region.kind {
                Kind::Allocation => all.allocations += 1,
                Kind::Variable => {}
                Kind::Pinned => {
                    all.pinned += 1;
                    all.pinned_bytes += region.bytes();
                }
                Kind::Reservation => {
                    all.reservations += 1;
                    all.mappings += region.mappings.len();
                    all.reserved_bytes += region.bytes();
                }
            }
        }
        all
    }
}
