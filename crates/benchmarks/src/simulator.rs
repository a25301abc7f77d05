//! What the simulator counts exactly: driver calls, and virtual time.

use std::time::Duration;

use anyhow::{Result, ensure};
use strex::sim::{Call, Card, Schedule, Sim};
use strex::{Device, Kernel, Options};

use crate::SINGLE;
use crate::table::{Figure, Table, Target};
use crate::timing::each;

const STEPS: u32 = 100;
const BATCH_BYTES: usize = 256 << 10;
/// The time of one batch's upload, and of its kernel.
const STAGE: Duration = Duration::from_millis(1);

/// Runs `body` on a new card, with a kernel that reads one buffer and writes another.
fn simulate<R>(body: impl FnOnce(&Sim, &Device, &Kernel) -> Result<R>) -> Result<R> {
    let card = Card::h100().with_bandwidth((BATCH_BYTES as f64 / STAGE.as_secs_f64()) as u64);
    let sim = Sim::builder().card(card).schedule(Schedule::Late).build();
    sim.set_default_kernel_time(STAGE);
    let device = Device::open_with(sim.platform(), 0, Options::new())?;
    let result = body(&sim, &device, &device.rust_kernel("use", |_, _: (*const u8, *mut u8)| {})?)?;
    device.synchronize()?;
    ensure!(sim.violations().is_empty(), "the simulator found {:?}", sim.violations());
    Ok(result)
}

/// All calls, and the calls on events, for each step.
fn warm_step(sim: &Sim, device: &Device, kernel: &Kernel) -> Result<[Figure; 2]> {
    let stream = device.stream();
    let input = stream.zeros::<u8>(BATCH_BYTES)?;
    // SAFETY: the arguments are the kernel's, and it touches no memory.
    let step = |_| unsafe {
        stream.launch(kernel, SINGLE, (&input, &mut stream.alloc::<u8>(BATCH_BYTES)?))
    };
    step(0)?;
    sim.clear_calls();
    (0..STEPS).try_for_each(step)?;
    let events = [
        Call::CreateEvent,
        Call::RecordEvent,
        Call::WaitEvent,
        Call::QueryEvent,
        Call::SynchronizeEvent,
    ];
    let counts = [sim.total_calls(), events.into_iter().map(|call| sim.count(call)).sum()];
    Ok(counts.map(|count| Figure::Count(count as f64 / f64::from(STEPS))))
}

/// One stream uploads into two buffers in turn, and another uses them, with no manual ordering.
fn two_buffers(sim: &Sim, device: &Device, kernel: &Kernel) -> Result<Duration> {
    let (upload, compute) = (device.new_stream()?, device.stream());
    let (host, mut output) = (device.alloc_pinned::<u8>(BATCH_BYTES)?, compute.alloc::<u8>(1)?);
    let mut inputs = [upload.alloc::<u8>(BATCH_BYTES)?, upload.alloc(BATCH_BYTES)?];
    for step in 0..STEPS as usize {
        let input = &mut inputs[step % 2];
        upload.copy(&mut *input, &host)?;
        // SAFETY: the arguments are the kernel's, and it touches no memory.
        unsafe { compute.launch(kernel, SINGLE, (&*input, &mut output)) }?;
    }
    device.synchronize()?;
    Ok(sim.now())
}

/// As `two_buffers`, but each batch is a new buffer, uploaded from pageable memory.
fn new_buffers(sim: &Sim, device: &Device, kernel: &Kernel) -> Result<Duration> {
    let (upload, compute) = (device.new_stream()?, device.stream());
    let (batch, mut output) = (vec![0u8; BATCH_BYTES], compute.alloc::<u8>(1)?);
    for _ in 0..STEPS {
        // SAFETY: the arguments are the kernel's, and it touches no memory.
        unsafe { compute.launch(kernel, SINGLE, (&upload.upload(&batch)?, &mut output)) }?;
    }
    device.synchronize()?;
    Ok(sim.now())
}

pub(crate) fn run() -> Result<()> {
    Table::new("Simulator: driver calls and virtual time").print(|table| {
        let [calls, events] = simulate(warm_step)?;
        let at_most = |count| Target::AtMost(Figure::Count(count));
        table.report("Driver calls to allocate, launch and drop", calls, at_most(1.0));
        table.report("Of those, calls on events", events, at_most(0.0));
        // The first upload has nothing to overlap with.
        let perfect = ("perfect overlap", each(STAGE * (STEPS + 1), 1));
        for (buffers, time) in
            [("two buffers", simulate(two_buffers)?), ("new buffers", simulate(new_buffers)?)]
        {
            let measure = format!("{STEPS} uploads beside kernels, {buffers}");
            table.compare(&measure, each(time, 1), perfect, Target::Ratio(1.05));
        }
        Ok(())
    })
}
