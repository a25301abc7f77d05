//! What a check is given, and how it states what it expects.

use std::fmt::{Debug, Display};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use strex::{
    Buffer, Checks, Device, Environment, Error, ErrorKind, Grid, Kernel, MemoryKind, Module,
    Options, Runtime, Stream, View, ViewMut,
};
use strex_platform::Executor;

use super::Suite;

/// It is compiled whole and with no options, so that a precompiled image can stand in for it.
pub(super) const SOURCE: &str = include_str!("kernels.cu");

pub(super) const MIB: usize = 1 << 20;

/// The length of the buffers that [`Slow`] works on.
pub(super) const LEN: usize = 1024;

/// A name, and what to do.
pub(super) type Check = (&'static str, fn(&Rig) -> Checked);

pub(super) type Checked<T = ()> = Result<T, Stop>;

/// Why a check ended early.
#[derive(Debug)]
pub(super) enum Stop {
    Fail(String),
    Skip(String),
}

impl From<Error> for Stop {
    #[track_caller]
    fn from(error: Error) -> Self {
        fail(format_args!("{error:?}"))
    }
}

#[track_caller]
pub(super) fn fail(cause: impl Display) -> Stop {
    let place = Location::caller();
    let file = Path::new(place.file()).file_name().unwrap_or_default().display();
    Stop::Fail(format!("{cause} ({file}:{})", place.line()))
}

#[track_caller]
pub(super) fn ensure(holds: bool, otherwise: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(fail(otherwise)) }
}

#[track_caller]
pub(super) fn equal<T: PartialEq + Debug>(what: &str, got: T, wanted: T) -> Checked {
    ensure(got == wanted, format_args!("{what} is {got:?}, not {wanted:?}"))
}

/// Compares two arrays, and names the first element that differs.
#[track_caller]
pub(super) fn same<T: PartialEq + Debug>(what: &str, got: &[T], wanted: &[T]) -> Checked {
    if got == wanted {
        return Ok(());
    }
    match got.iter().zip(wanted).position(|(got, wanted)| got != wanted) {
        Some(at) => equal(&format!("{what}: element {at} of {}", got.len()), &got[at], &wanted[at]),
        None => equal(&format!("{what}: the length"), got.len(), wanted.len()),
    }
}

/// Expects an error of that kind, and gives it.
#[track_caller]
pub(super) fn refused<T>(what: &str, result: strex::Result<T>, kind: ErrorKind) -> Checked<Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        Err(error) => Err(fail(format_args!("{what} must fail with {kind:?}, not {error:?}"))),
        Ok(_) => Err(fail(format_args!("{what} must fail with {kind:?}, but succeeded"))),
    }
}

#[track_caller]
pub(super) fn invalid<T>(what: &str, result: strex::Result<T>) -> Checked {
    refused(what, result, ErrorKind::InvalidArgument).map(drop)
}

/// For a call that a backend need not offer. Anywhere else, `Unsupported` is a failure.
#[track_caller]
pub(super) fn optional<T>(result: strex::Result<T>) -> Checked<T> {
    match result {
        Ok(value) => Ok(value),
        Err(error) if error.kind() == ErrorKind::Unsupported => Err(Stop::Skip(error.to_string())),
        Err(error) => Err(Stop::from(error)),
    }
}

pub(super) fn skip(reason: &str) -> Stop {
    Stop::Skip(reason.to_owned())
}

/// Bytes whose period divides no power of two, so that a misplaced chunk shows.
pub(super) fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..1021u32).map(|i| (i * 7 + i / 256 + len as u32) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// [`LEN`] numbers, counting from `first`.
pub(super) fn ramp(first: u32) -> Vec<u32> {
    (first..).take(LEN).collect()
}

pub(super) struct Rig {
    pub(super) suite: Suite,
    pub(super) device: Device,
    /// The device's main stream.
    pub(super) stream: Stream,
    options: Options,
}

impl Rig {
    pub(super) fn new(suite: Suite) -> Checked<Self> {
        let kind = suite.memory_kind.filter(|&kind| require(&suite, suite.ordinal, kind).is_ok());
        let options = kind.into_iter().fold(Options::new(), Options::memory_kind);
        let device = open(&suite, suite.ordinal, 128 * MIB, options.clone())?;
        Ok(Self { stream: device.stream(), device, suite, options })
    }

    /// The options that the suite was asked to run with.
    pub(super) fn options(&self) -> Options {
        self.options.clone()
    }

    /// Skips the check unless that card has that kind of memory.
    pub(super) fn require(&self, ordinal: usize, kind: MemoryKind) -> Checked {
        require(&self.suite, ordinal, kind)
    }

    /// A device on that card with that kind of memory.
    pub(super) fn open_kind(&self, ordinal: usize, kind: MemoryKind) -> Checked<Device> {
        self.open_checked(ordinal, kind, self.suite.checks)
    }

    /// As `open_kind`, with those checks of the sanitizer in place of the suite's.
    pub(super) fn open_checked(
        &self,
        ordinal: usize,
        kind: MemoryKind,
        checks: Checks,
    ) -> Checked<Device> {
        self.require(ordinal, kind)?;
        let suite = self.suite.clone().with_sanitizer(checks);
        open(&suite, ordinal, 128 * MIB, self.options().memory_kind(kind))
    }

    /// Another device on the same card, with a limit of about that many bytes.
    pub(super) fn open(&self, limit: usize, options: Options) -> Checked<Device> {
        open(&self.suite, self.suite.ordinal, limit, options)
    }

    /// The second card's ordinal.
    pub(super) fn peer(&self) -> Checked<usize> {
        self.suite.peer.ok_or_else(|| skip("it needs a second card"))
    }

    pub(super) fn open_peer(&self) -> Checked<Device> {
        open(&self.suite, self.peer()?, 128 * MIB, self.options())
    }

    /// Starts a vendor's library, or skips the check if the machine has none that can run.
    #[track_caller]
    pub(super) fn library<T>(&self, start: impl FnOnce() -> strex::Result<T>) -> Checked<T> {
        if self.device.info().description.name().ends_with("(emulated)") {
            return Err(skip("the emulated card is not made to run AMD's libraries"));
        }
        match start() {
            Err(error) if error.kind() == ErrorKind::Absent => Err(Stop::Skip(error.to_string())),
            started => optional(started),
        }
    }

    /// The backend under the device, for what foreign code would do.
    pub(super) fn executor(&self) -> Checked<Arc<dyn Executor>> {
        Ok(self.suite.platform.open(self.suite.ordinal)?)
    }

    pub(super) fn image(&self) -> Checked<&[u8]> {
        let executor = self.executor()?;
        let compiler = executor.compiler().ok_or_else(|| skip("the backend has no compiler"))?;
        let image = self.suite.image.get_or_init(|| compiler.compile(SOURCE, &[]));
        optional(image.as_deref().map_err(Error::clone))
    }

    pub(super) fn module_on(&self, device: &Device) -> Checked<Module> {
        if self.suite.checks != Checks::none() {
            return optional(device.compile(SOURCE));
        }
        // SAFETY: this card's compiler made the image.
        Ok(unsafe { device.load(self.image()?) }?)
    }

    pub(super) fn kernel(&self, name: &str) -> Checked<Kernel> {
        Ok(self.module_on(&self.device)?.kernel(name)?)
    }

    pub(super) fn slow(&self) -> Checked<Slow> {
        self.slow_on(&self.device)
    }

    /// A backend with no compiler may still run the kernel as a Rust function.
    pub(super) fn slow_on(&self, device: &Device) -> Checked<Slow> {
        match self.module_on(device) {
            Ok(module) => Ok(Slow(module.kernel("slow_increment")?)),
            Err(Stop::Skip(reason)) => {
                type Arguments = (*const u32, *mut u32, u32, u32, u32);
                let increment = |_, (x, y, n, rounds, _): Arguments| {
                    (0..rounds).for_each(|round| _ = std::hint::black_box(round));
                    for i in 0..n as usize {
                        // SAFETY: the suite launches it with `n` elements on both sides.
                        unsafe { *y.add(i) = (*x.add(i)).wrapping_add(1) };
                    }
                };
                match optional(device.rust_kernel("slow_increment", increment)) {
                    Err(Stop::Skip(_)) => Err(Stop::Skip(reason)),
                    kernel => kernel.map(Slow),
                }
            }
            Err(failure) => Err(failure),
        }
    }
}

/// The allocator falls back on regions, so a check of pages first maps one by itself.
pub(super) fn require(suite: &Suite, ordinal: usize, kind: MemoryKind) -> Checked {
    if kind != MemoryKind::Pages {
        return Ok(());
    }
    let executor = suite.platform.open(ordinal)?;
    let lacking = || skip(executor.virtual_memory_flaw().unwrap_or("the device cannot map pages"));
    let pages = executor.virtual_memory().ok_or_else(lacking)?;
    let refused = |error: Error| error.context("the driver refuses pages");
    let page = pages.page_size();
    let address = optional(pages.reserve(page).map_err(refused))?;
    // SAFETY: the page is reserved, no work uses it, and each step is undone only if it succeeded.
    unsafe {
        let mapped = pages.map(address, page).map_err(refused);
        mapped.iter().try_for_each(|()| pages.unmap(address, page))?;
        pages.unreserve(address, page)?;
        optional(mapped)
    }
}

/// Opens a device with about that limit. The limit is set as a fraction, because a cap would also
/// bind the process's other devices on the card.
fn open(suite: &Suite, ordinal: usize, limit: usize, options: Options) -> Checked<Device> {
    let total = suite.platform.describe(ordinal)?.total_memory;
    let fraction = (limit as f64 / total as f64).min(1.0);
    let options = options.memory_fraction(fraction).min_multiprocessors(0).min_capability(0, 0);
    let options = options.sanitize(suite.checks);
    let runtime = Runtime::on_platform(
        suite.platform.clone(),
        options,
        &Environment::empty().with_procfs("/proc"),
    )?;
    let index = runtime.devices().iter().position(|entry| entry.ordinal() == ordinal);
    // An index past the end gives the error that says why the card was left out.
    Ok(runtime.open(index.unwrap_or(runtime.devices().len()))?)
}

/// A kernel that spins for a while before it touches memory. Work that fails to wait for it
/// overtakes it, and gives a wrong result.
pub(super) struct Slow(pub(super) Kernel);

impl Slow {
    pub(super) const GRID: Grid = Grid::new([1, 1, 1], [1, 1, 1]);

    /// This many rounds take milliseconds, on a CPU and on a GPU.
    pub(super) const ROUNDS: u32 = 400_000;

    /// Queues `y = x + 1`. The two may be the same memory.
    pub(super) fn increment<'a>(
        &self,
        stream: &Stream,
        y: impl Into<ViewMut<'a, u32>>,
        x: impl Into<View<'a, u32>>,
    ) -> strex::Result<()> {
        let (x, y) = (x.into(), y.into());
        let n = x.len().min(y.len()) as u32;
        // SAFETY: the arguments match the kernel, whose one thread stays within `n` elements.
        unsafe { stream.launch(&self.0, Self::GRID, (x, y, n, Self::ROUNDS, 0u32)) }
    }

    /// Queues `x += 1`.
    pub(super) fn bump(&self, stream: &Stream, x: &Buffer<u32>) -> strex::Result<()> {
        self.increment(stream, x.shared_mut(), x)
    }

    /// Queues `x + 1` into a new buffer.
    pub(super) fn next(&self, stream: &Stream, x: &Buffer<u32>) -> strex::Result<Buffer<u32>> {
        let mut y = stream.alloc(x.len())?;
        self.increment(stream, &mut y, x)?;
        Ok(y)
    }
}
