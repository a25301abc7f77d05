//! A simulated device with one kernel.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use strex_device::{Device, Grid, Kernel, Options, Result, Stream, View, ViewMut};
use strex_sim::{Card, Schedule, Sim};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Rig {
    pub(crate) sim: Sim,
    pub(crate) device: Device,
    pub(crate) mix: Mix,
}

/// A device that runs nothing until it must.
pub(crate) fn rig() -> Rig {
    rig_with(Options::new())
}

pub(crate) fn rig_with(options: Options) -> Rig {
    let sim = Sim::builder().card(Card::h100()).schedule(Schedule::Late).build();
    let device = Device::open_with(sim.platform(), 0, options).unwrap();
    Rig { mix: Mix::new(&device).unwrap(), sim, device }
}

/// Two cards that run nothing until they must, and a device on each.
pub(crate) fn two_cards(second: Card, options: Options) -> (Sim, Device, Device) {
    let sim = Sim::builder().card(Card::h100()).card(second).schedule(Schedule::Late).build();
    let open = |index| Device::open_with(sim.platform(), index, options.clone()).unwrap();
    let (first, second) = (open(0), open(1));
    (sim, first, second)
}

impl Rig {
    pub(crate) fn streams(&self) -> (Stream, Stream) {
        (self.device.stream(), self.device.new_stream().unwrap())
    }

    pub(crate) fn finish(self) {
        self.device.synchronize().unwrap();
        self.sim.assert_clean();
    }
}

/// The kernel `y = 3 y + x`, whose result tells the order in which it was applied.
#[derive(Clone)]
pub(crate) struct Mix(pub(crate) Kernel);

pub(crate) fn mixed(y: u32, x: u32) -> u32 {
    y.wrapping_mul(3).wrapping_add(x)
}

impl Mix {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let kernel =
            device.rust_kernel("mix", |block, (y, x, n): (*mut u32, *const u32, usize)| {
                // SAFETY: `run` gives both `n` elements.
                block.range(n).for_each(|i| unsafe { *y.add(i) = mixed(*y.add(i), *x.add(i)) });
            });
        kernel.map(Self)
    }

    pub(crate) fn run<'a>(
        &self,
        stream: &Stream,
        y: impl Into<ViewMut<'a, u32>>,
        x: impl Into<View<'a, u32>>,
    ) -> Result<()> {
        let (y, x) = (y.into(), x.into());
        let n = y.len().min(x.len());
        // SAFETY: the arguments match the kernel, which stays within `n` elements.
        unsafe { stream.launch(&self.0, Grid::linear(n), (y, x, n)) }
    }
}

/// Waits for something that another thread is about to bring about.
pub(crate) fn eventually(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "never: {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `work` on a thread of its own, and fails instead of hanging if that never ends.
pub(crate) fn without_hanging<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    let thread = std::thread::spawn(work);
    eventually("the work ends", || thread.is_finished());
    thread.join().unwrap()
}

/// The smallest executor there is.
pub(crate) fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut future = std::pin::pin!(future.into_future());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}
