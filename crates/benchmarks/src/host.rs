//! The comparisons on the host backend: a kernel's speed, and the event manager's delay and cost.

use std::hint::black_box;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strex::{Device, Grid, Kernel, Options, Stream};

use crate::SINGLE;
use crate::latency::{self, Called, TimedKernel, reporter};
use crate::poller::{self, Poller};
use crate::table::{Figure, Table, Target};
use crate::timing::{Budget, time};

/// A new device on the host, whatever the environment says.
pub(crate) fn open(options: Options) -> Result<Device> {
    Ok(Device::open_with(strex::host::platform()?, 0, options)?)
}

pub(crate) fn saxpy(budget: Budget) -> Result<()> {
    const LEN: usize = 1 << 24;
    let device = open(Options::new())?;
    let title = format!("Host backend: {}", device.info().description.name());
    Table::new(title).print(|table| {
        let (stream, saxpy) = (device.stream(), device.compile(crate::KERNELS)?.kernel("saxpy")?);
        let (x, mut y) = (vec![1f32; LEN], vec![1f32; LEN]);
        let (our_x, mut our_y) = (stream.upload(&x)?, stream.upload(&y)?);
        let ours = || {
            time(|| {
                let arguments = (2f32, &our_x, &mut our_y, LEN as u32);
                // SAFETY: the arguments are the kernel's, and both buffers have `LEN` elements.
                unsafe { stream.launch(&saxpy, Grid::linear(LEN), arguments) }?;
                Ok(stream.synchronize()?)
            })
        };
        let plain = || {
            time(|| {
                black_box(&mut y).iter_mut().zip(black_box(&x)).for_each(|(y, x)| *y += 2.0 * x);
                Ok(())
            })
        };
        let times = budget.race(1, &mut [Box::new(ours), Box::new(plain)])?;
        ensure!(stream.download(&our_y)? == y, "the kernel and the loop disagree");
        let peer = ("plain Rust loop", times[1]);
        table.compare("saxpy of 2²⁴ floats", times[0], peer, Target::Ratio(3.0));
        Ok(())
    })
}

/// A kernel that keeps a core busy, and notes when it ends.
struct Spinning {
    kernel: Kernel,
    end: Arc<Mutex<Option<Instant>>>,
}

impl TimedKernel for Spinning {
    fn launch(&mut self, stream: &Stream, length: Duration) -> Result<()> {
        // SAFETY: the argument is the kernel's, and it touches no device memory.
        Ok(unsafe { stream.launch(&self.kernel, SINGLE, (length.as_nanos() as u64,)) }?)
    }

    fn delay(&mut self, called: &Receiver<Called>) -> Result<Duration> {
        let called = called.recv()??;
        let end = self.end.lock().ok().and_then(|mut end| end.take());
        Ok(called - end.context("a callback ran before its kernel had ended")?)
    }
}

pub(crate) fn callbacks(budget: Budget) -> Result<()> {
    Table::new("Host backend: callbacks").print(|table| {
        let (device, end) = (open(Options::new())?, Arc::new(Mutex::new(None)));
        let note = end.clone();
        let kernel = device.rust_kernel("spin", move |_, (nanoseconds,): (u64,)| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_nanos(nanoseconds) {}
            *note.lock().expect("no holder panics") = Some(Instant::now());
        })?;
        latency::compare(table, budget, &device.stream(), &mut Spinning { kernel, end })
    })
}

/// What the whole process spent while this thread did one thing.
struct Cost {
    /// Each time that a thread went to sleep, but for this thread's once.
    wake_ups: Figure,
    cpu: Figure,
}

fn cost(wait: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let usage = || {
        // SAFETY: zeros are a valid `rusage`, which the call fills in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        (usage.ru_nvcsw, seconds(usage.ru_utime) + seconds(usage.ru_stime))
    };
    // What ran before settles first.
    sleep(Duration::from_millis(100));
    let (before, elapsed, after) = (usage(), time(wait)?, usage());
    Ok(Cost {
        wake_ups: Figure::Count((after.0 - before.0 - 1).max(0) as f64),
        cpu: Figure::PercentOfCore(100.0 * (after.1 - before.1) / elapsed.as_secs_f64()),
    })
}

/// The kernel sleeps, so all CPU time is the waiter's.
pub(crate) fn waiting() -> Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    Table::new("Host backend: idle and waiting").print(|table| {
        let device = open(Options::new())?;
        let (stream, kernel) =
            (device.stream(), device.rust_kernel("sleep", |_, ()| sleep(SECOND))?);
        // SAFETY: the kernel has no parameter, and touches no memory.
        let launch = || unsafe { stream.launch(&kernel, SINGLE, ()) };
        let called_back = |then: &dyn Fn(poller::Callback) -> Result<()>| {
            cost(|| {
                let (callback, called) = reporter();
                launch()?;
                then(callback)?;
                Ok(called.recv()?.map(drop)?)
            })
        };
        let idle = || {
            cost(|| {
                sleep(SECOND);
                Ok(())
            })
        };
        let (ours, our_idle) = (called_back(&|callback| Ok(stream.then(callback)?))?, idle()?);
        let blocked = cost(|| Ok(launch().and(stream.synchronize())?))?;
        let poller = Poller::new(&stream)?;
        let (theirs, their_idle) = (called_back(&|callback| poller.then(callback))?, idle()?);

        let (none, little) = (Figure::Count(0.0), Target::AtMost(Figure::PercentOfCore(2.0)));
        let mut row = |measure, ours, theirs, target| {
            table.compare(measure, ours, (poller::NAME, theirs), target);
        };
        row(
            "Wake-ups in an idle second",
            our_idle.wake_ups,
            their_idle.wake_ups,
            Target::AtMost(none),
        );
        row("Wake-ups until a 1 s kernel's callback", ours.wake_ups, theirs.wake_ups, Target::None);
        row("CPU until a 1 s kernel's callback", ours.cpu, theirs.cpu, little);
        row("CPU in `synchronize` on a 1 s kernel", blocked.cpu, theirs.cpu, little);
        Ok(())
    })
}
