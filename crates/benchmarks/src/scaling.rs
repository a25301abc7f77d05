//! Whether cost grows with the work and no faster: each case at one size and at ten times that.

use std::time::Duration;

use anyhow::Result;
use strex::sim::{Card, Schedule, Sim};
use strex::{Device, MemoryKind, Options};

use crate::SINGLE;
use crate::table::{Table, Target};
use crate::timing::{Budget, each, time};

const PAGE: usize = 4 << 10;

/// How many fills are timed, however many streams they pass among.
const FILLS: usize = 2000;

/// Does a job of some size, and gives its time and the number of its items.
type Case = fn(&Device, usize) -> Result<(Duration, usize)>;

fn live_in_a_capture(device: &Device, count: usize) -> Result<(Duration, usize)> {
    let stream = device.stream();
    let allocate =
        || (0..count).map(|_| stream.alloc::<u8>(256)).collect::<strex::Result<Vec<_>>>();
    Ok((time(|| Ok(stream.capture(allocate).map(drop)?))?, count))
}

/// Every other page is given back to the driver, and then allocated again.
fn refill(device: &Device, count: usize) -> Result<(Duration, usize)> {
    let stream = device.stream();
    let allocate =
        |count| (0..count).map(|_| stream.alloc::<u8>(PAGE)).collect::<strex::Result<Vec<_>>>();
    let mut kept = Vec::from_iter(allocate(2 * count)?.into_iter().step_by(2));
    device.trim()?;
    Ok((time(|| Ok(allocate(count).map(|more| kept.extend(more))?))?, count))
}

fn modules_behind_work(device: &Device, count: usize) -> Result<(Duration, usize)> {
    let stream = device.stream();
    // SAFETY: the kernel has no parameter, and does nothing.
    let launch = |_| unsafe { stream.launch(&device.rust_kernel("k", |_, ()| {})?, SINGLE, ()) };
    Ok((time(|| Ok((0..count).try_for_each(launch)?))?, count))
}

/// Each stream in turn fills the same buffer, so each comes to follow all the others.
fn fill_among_streams(device: &Device, count: usize) -> Result<(Duration, usize)> {
    let streams = (0..count).map(|_| device.new_stream()).collect::<strex::Result<Vec<_>>>()?;
    let mut buffer = device.stream().zeros::<u32>(1)?;
    let mut pass =
        |fills| streams.iter().cycle().take(fills).try_for_each(|next| next.fill(&mut buffer, 1));
    pass(count)?;
    Ok((time(|| Ok(pass(FILLS)?))?, FILLS))
}

/// The time of one item, on a new card whose main stream is stuck behind other work.
fn measure(case: Case, size: usize) -> Result<Duration> {
    let card = Card::h100().with_page_size(PAGE as u64);
    let sim = Sim::builder().card(card).schedule(Schedule::Late).log_capacity(0).build();
    let device =
        Device::open_with(sim.platform(), 0, Options::new().memory_kind(MemoryKind::Pages))?;
    let (stream, gate) = (device.stream(), device.new_stream()?);
    sim.hold(gate.handle());
    gate.raw((), |_, ()| ())?;
    let outcome =
        stream.wait_for(&gate.mark()?).map_err(Into::into).and_then(|()| case(&device, size));
    sim.release(gate.handle());
    let (time, items) = outcome?;
    Ok(time / items as u32)
}

pub(crate) fn run(budget: Budget) -> Result<()> {
    let cases: [(&str, Case, usize, f64); 4] = [
        ("An allocation that stays live in a capture", live_in_a_capture, 10_000, 3.0),
        ("A page that refills a trimmed pool", refill, 2_000, 3.0),
        ("A module that is dropped behind work", modules_behind_work, 1_000, 3.0),
        ("A fill that passes among busy streams", fill_among_streams, 100, 10.0),
    ];
    Table::new("Simulator, in real time: the cost of one item among many").print(|table| {
        for (name, case, size, most) in cases {
            // A debug build only shows that the cases run.
            let size = if cfg!(debug_assertions) { size / 50 } else { size };
            let mut best = [Duration::MAX; 2];
            budget.repeat(2, || {
                best = [best[0].min(measure(case, size)?), best[1].min(measure(case, 10 * size)?)];
                Ok(())
            })?;
            let (measure, peer) = (format!("{name}, of {}", 10 * size), format!("of {size}"));
            table.compare(
                &measure,
                each(best[1], 1),
                (&peer, each(best[0], 1)),
                Target::Ratio(most),
            );
        }
        Ok(())
    })
}
