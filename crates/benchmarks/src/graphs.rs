//! The memory that graphs hold, on the simulator.

use anyhow::Result;
use strex::sim::{Card, Sim};
use strex::{Device, Graph, GraphPool, Options};

use crate::table::{Figure, Table, Target};
use crate::workload::{self, Workload};

/// How many allocations and frees of a trace make one graph.
const EVENTS: usize = 4000;

/// The bytes in use on a new card, while what `capture` gives is alive.
fn held<T>(capture: impl FnOnce(&Device) -> Result<T>) -> Result<Figure> {
    let sim = Sim::builder().card(Card::h100()).build();
    let device = Device::open_with(sim.platform(), 0, Options::new())?;
    let _graphs = capture(&device)?;
    Ok(Figure::Bytes(device.memory_stats().in_use_bytes as f64))
}

fn of_trace(device: &Device, trace: &Workload, pool: Option<&GraphPool>) -> Result<Graph> {
    let stream = device.stream();
    let body = trace.on(&stream);
    Ok(pool
        .map_or_else(
            || stream.try_capture(trace.on(&stream)),
            |pool| stream.try_capture_in(pool, body),
        )?
        .0)
}

/// A graph for each batch size, with the widest buffers of an 8B language model's step.
fn of_batches(device: &Device, sizes: impl Iterator<Item = usize>) -> Result<Vec<Graph>> {
    let (stream, pool) = (device.stream(), GraphPool::new(device));
    let step = |batch: usize| {
        [4096, 28672, 128_256]
            .map(|width| stream.alloc::<f32>(batch * width))
            .into_iter()
            .try_for_each(|buffer| buffer.map(drop))
    };
    sizes.map(|batch| Ok(stream.capture_in(&pool, || step(batch))?.0)).collect()
}

pub(crate) fn run() -> Result<()> {
    Table::new("Simulator: the memory of graphs").print(|table| {
        for trace in workload::load(usize::MAX)?.iter().map(|trace| trace.middle(EVENTS)) {
            let peak = ("live peak", Figure::Bytes(trace.peak_live_bytes as f64));
            let alone = held(|device| of_trace(device, &trace, None))?;
            let pooled = held(|device| of_trace(device, &trace, Some(&GraphPool::new(device))))?;
            for (how, bytes) in [("capture", alone), ("capture_in", pooled)] {
                table.compare(&format!("{}, {how}", trace.name), bytes, peak, Target::Ratio(1.05));
            }
        }
        let all =
            held(|device| of_batches(device, [1, 2, 4].into_iter().chain((8..=256).step_by(8))))?;
        let largest = ("the largest", held(|device| of_batches(device, [256].into_iter()))?);
        table.compare("35 graphs in a pool", all, largest, Target::Ratio(1.1));
        Ok(())
    })
}
