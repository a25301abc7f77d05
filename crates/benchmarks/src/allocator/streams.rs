//! The memory that is reserved when an upload stream and a communication stream work beside compute.
//!
//! The traces have one stream, so some of their buffers are given to the other two by a fixed rule.
//! strex and PyTorch run the same script, in which the device's work completes at the same points.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use strex::sim::{Card, Schedule, Sim};
use strex::{Device, Options};

use super::card_bytes;
use super::peers::{EXPANDABLE, PYTORCH, Peer};
use crate::SINGLE;
use crate::table::{Figure, Table, Target, geometric_mean};
use crate::workload::{self, Workload};

const PEER: &str = "PyTorch at its best";

const COMPUTE: usize = 0;
const UPLOAD: usize = 1;
const COMMUNICATION: usize = 2;

/// One buffer in this many is uploaded, and one is sent.
const ONE_IN: u32 = 16;

/// How many events pass before the device catches up with the host: soon, and after a full queue.
const LAGS: [usize; 2] = [50, 2000];

/// Which streams work beside compute.
struct Mix {
    name: &'static str,
    uploads: bool,
    sends: bool,
}

const MIXES: [Mix; 3] = [
    Mix { name: "Uploads and communication", uploads: true, sends: true },
    Mix { name: "Uploads alone", uploads: true, sends: false },
    Mix { name: "Communication alone", uploads: false, sends: true },
];

#[derive(Clone, Copy)]
enum Step {
    /// The stream allocates a buffer, and writes it.
    Write { slot: usize, bytes: usize, stream: usize },
    /// The stream reads the buffer, which is then dropped.
    Read { slot: usize, stream: usize },
    /// All the work so far completes. None completes in between.
    CatchUp,
}

fn script(workload: &Workload, mix: &Mix, lag: usize) -> Vec<Step> {
    let (mut random, mut readers) = (fastrand::Rng::with_seed(1), vec![COMPUTE; workload.slots]);
    let mut steps = Vec::new();
    for events in workload.steps.chunks(lag) {
        steps.extend(events.iter().map(|&event| match event {
            workload::Step::Allocate { slot, bytes } => {
                let stream;
                (stream, readers[slot]) = match random.u32(..ONE_IN) {
                    0 if mix.uploads => (UPLOAD, COMPUTE),
                    1 if mix.sends => (COMPUTE, COMMUNICATION),
                    _ => (COMPUTE, COMPUTE),
                };
                Step::Write { slot, bytes, stream }
            }
            workload::Step::Free { slot } => Step::Read { slot, stream: readers[slot] },
        }));
        steps.push(Step::CatchUp);
    }
    steps
}

/// The script as PyTorch's tool reads it. PyTorch itself ignores a use by the block's own stream.
fn text(script: &[Step]) -> String {
    let line = |step: &Step| match step {
        Step::Write { slot, bytes, stream } => format!("a {slot} {bytes} {stream}\n"),
        Step::Read { slot, stream } => format!("u {slot} {stream}\nf {slot}\n"),
        Step::CatchUp => "s\n".into(),
    };
    script.iter().map(line).collect()
}

/// The most bytes that strex reserves. It learns what is complete only by asking the driver.
fn on_strex(workload: &Workload, script: &[Step]) -> Result<f64> {
    // Held streams would make a wait for memory last for ever, so the card has room to spare.
    let card = Card::h100().with_memory(card_bytes(workload));
    let sim = Sim::builder().card(card).schedule(Schedule::Late).build();
    let device = Device::open_with(sim.platform(), 0, Options::new())?;
    let streams = [device.stream(), device.new_stream()?, device.new_stream()?];
    let write = device.rust_kernel("write", |_, _: (*mut u8,)| {})?;
    let read = device.rust_kernel("read", |_, _: (*const u8,)| {})?;
    let hold = || streams.iter().for_each(|stream| sim.hold(stream.handle()));
    let release = || streams.iter().for_each(|stream| sim.release(stream.handle()));
    let mut buffers = HashMap::new();
    hold();
    let outcome = script.iter().try_for_each(|&step| match step {
        Step::Write { slot, bytes, stream } => {
            let buffer = buffers.entry(slot).or_insert(streams[stream].alloc::<u8>(bytes)?);
            // SAFETY: the argument is the kernel's, which touches no memory.
            unsafe { streams[stream].launch(&write, SINGLE, (buffer,)) }
        }
        Step::Read { slot, stream } => buffers.remove(&slot).map_or(Ok(()), |buffer| {
            // SAFETY: as above.
            unsafe { streams[stream].launch(&read, SINGLE, (&buffer,)) }
        }),
        Step::CatchUp => {
            release();
            sim.run_all();
            hold();
            Ok(())
        }
    });
    release();
    outcome?;
    ensure!(sim.violations().is_empty(), "the simulator found {:?}", sim.violations());
    Ok(device.memory_stats().peak_reserved_bytes as f64)
}

pub(super) fn compare(workloads: &[Workload], peers: &[&Peer]) -> Result<()> {
    let torch = Vec::from_iter(peers.iter().filter(|it| [PYTORCH, EXPANDABLE].contains(&it.name)));
    Table::new("Several streams: reserved ÷ live").print(|table| {
        for (mix, lag) in MIXES.iter().flat_map(|mix| LAGS.map(|lag| (mix, lag))) {
            // For each trace, strex's figure and the lower of PyTorch's two.
            let mut pairs = Vec::new();
            for workload in workloads {
                let script = script(workload, mix, lag);
                let (text, mut theirs) = (text(&script), f64::NAN);
                for peer in &torch {
                    theirs = theirs.min(peer.on_streams(&text)?);
                }
                let reserved = [on_strex(workload, &script)?, theirs];
                pairs.push(reserved.map(|bytes| bytes / workload.peak_live_bytes as f64));
            }
            let mean = |side: usize| geometric_mean(pairs.iter().map(|pair| pair[side]));
            let [ours, theirs] = [mean(0), mean(1)].map(Figure::OverPeak);
            let measure = format!("{}, {lag} events behind", mix.name);
            if torch.is_empty() {
                table.report(&measure, ours, Target::None);
                continue;
            }
            let target = if mix.uploads && mix.sends { Target::Ratio(1.0) } else { Target::None };
            table.compare(&measure, ours, (PEER, theirs), target);
            let worst = pairs
                .iter()
                .zip(workloads)
                .max_by(|(a, _), (b, _)| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
            if let Some((pair, workload)) = worst {
                let [ours, theirs] = pair.map(Figure::OverPeak);
                table.compare(
                    &format!("… at worst, on {}", workload.name),
                    ours,
                    (PEER, theirs),
                    target,
                );
            }
        }
        Ok(())
    })
}
