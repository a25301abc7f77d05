//! The data behind the page's charts, as JSON for `page.js`.
//!
//! Every part has a budget, so the page stays under 10 MB however long the trace. Blocks are kept by
//! the area that they cover on the map, and the rest are summed into a coarse grid, so that the map
//! never shows used memory as free.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::Analysis;
use super::layout::Area;
use crate::UNIT;
use crate::read::shortened;
use crate::trace::{Interner, Trace, saturate};

const MAX_BLOCKS: usize = 200_000;
const BLOCK_BUDGET: usize = 5_200_000;
const LABEL_BUDGET: usize = 1_000_000;
const MAX_LABEL_LINES: usize = 10;
const MAX_STREAMS: usize = 256;
const MAX_BUCKETS: usize = 32_768;
const MAX_STEPS: usize = 4096;
const MAX_RESERVED: usize = 10_000;
const GRID: (usize, usize) = (600, 200);

#[derive(Serialize)]
pub(super) struct Plot {
    events: usize,
    peak: Option<usize>,
    failure: Option<usize>,
    series: Series,
    /// The end of the map's axis of addresses.
    extent: u64,
    /// Regions and mappings: first event, end event, low address, high address.
    reserved: Vec<(usize, usize, u64, u64)>,
    pub(super) blocks: Blocks,
    merged: Grid,
    /// Each label, as indices into `lines`.
    labels: Vec<Vec<u32>>,
    lines: Vec<String>,
    streams: Vec<String>,
}

#[derive(Serialize)]
struct Series {
    /// Events in a bucket.
    step: usize,
    /// The lowest and highest live size in each bucket, in units of 256 bytes.
    min: Vec<u64>,
    max: Vec<u64>,
    /// Bytes from each of these events on.
    reserved: Vec<(usize, u64)>,
    recorded: Vec<(usize, u64)>,
    /// Unless it is so high that it would flatten the rest.
    limit: Option<u64>,
    /// The highest of all these.
    top: u64,
}

/// A column for each property, which is much shorter than an object for each block.
#[derive(Default, Serialize)]
pub(super) struct Blocks {
    pub(super) start: Vec<usize>,
    life: Vec<usize>,
    /// In units of 256 bytes.
    offset: Vec<u64>,
    bytes: Vec<u64>,
    label: Vec<u32>,
    stream: Vec<u32>,
}

/// How much of each cell the omitted blocks cover, row by row.
#[derive(Serialize)]
struct Grid {
    columns: usize,
    /// Events and bytes in a cell.
    step: f64,
    rise: f64,
    percents: Vec<u8>,
}

impl Plot {
    pub(super) fn new(analysis: &Analysis<'_>) -> Self {
        let (trace, layout) = (analysis.replay.trace, &analysis.layout);
        let failure = layout.failure.as_ref().map(|failure| failure.event());
        let peak = analysis.peak.as_ref().map(|moment| moment.event);

        let mut order: Vec<_> = layout.blocks.iter().collect();
        order.sort_by_cached_key(|(_, area)| {
            let watched = [peak, failure].iter().flatten().any(|at| area.events.contains(at));
            Reverse(area.weight().saturating_mul(if watched { 1024 } else { 1 }))
        });
        let (mut blocks, mut labels, mut spent) = (Blocks::default(), Labels::new(), 0);
        for (request, area) in order.iter().take(MAX_BLOCKS) {
            let request = &trace.requests()[*request as usize];
            let (label, stream) = (labels.number(trace, request.label), request.stream);
            let stream = stream.min(MAX_STREAMS as u32);
            let (start, life) = (area.events.start, area.events.len());
            let offset = area.addresses.start / UNIT;
            let numbers = [start as u64, life as u64, offset, request.bytes(), label.into()];
            spent += numbers.into_iter().chain([stream.into()]).map(printed_length).sum::<usize>();
            if spent > BLOCK_BUDGET {
                break;
            }
            blocks.start.push(start);
            blocks.life.push(life);
            blocks.offset.push(offset);
            blocks.bytes.push(request.bytes());
            blocks.label.push(label);
            blocks.stream.push(stream);
        }
        let omitted = order[blocks.start.len()..].iter().map(|(_, area)| area);

        let mut reserved: Vec<_> = layout.reserved.iter().collect();
        reserved.sort_by_key(|area| Reverse(area.weight()));
        let corners = |Area { events, addresses }: &Area| {
            (events.start, events.end, addresses.start, addresses.end)
        };
        let streams = trace.streams.iter().take(MAX_STREAMS).map(|name| shortened(name, 24).into());
        Self {
            events: trace.events().len(),
            peak,
            failure,
            series: Series::new(analysis),
            extent: layout.extent,
            reserved: reserved.into_iter().take(MAX_RESERVED).map(corners).collect(),
            merged: Grid::new(omitted, layout.end, layout.extent),
            blocks,
            labels: labels.labels,
            lines: labels.lines.into_texts().iter().map(|line| line.to_string()).collect(),
            streams: streams.chain(["?".into()]).collect(),
        }
    }
}

/// JSON that cannot end the `<script>` element that holds it.
pub(super) fn script_safe(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serialises").replace('<', "\\u003c")
}

/// With its comma.
fn printed_length(number: u64) -> usize {
    number.checked_ilog10().unwrap_or(0) as usize + 2
}

/// The labels that the page holds. Past the budget, further ones become number 0, no label.
struct Labels {
    numbers: HashMap<u32, u32>,
    labels: Vec<Vec<u32>>,
    lines: Interner,
    line_count: u32,
    spent: usize,
}

impl Labels {
    fn new() -> Self {
        let (numbers, lines) = (HashMap::from([(0, 0)]), Interner::default());
        Self { numbers, labels: vec![Vec::new()], lines, line_count: 0, spent: 0 }
    }

    fn number(&mut self, trace: &Trace, label: u32) -> u32 {
        if self.spent < LABEL_BUDGET && !self.numbers.contains_key(&label) {
            let lines = trace.labels[label as usize].lines().take(MAX_LABEL_LINES).map(|line| {
                let line = shortened(line, 300);
                let number = self.lines.number(&line);
                if number == self.line_count {
                    self.line_count += 1;
                    self.spent += script_safe(&line).len() + 1;
                }
                self.spent += printed_length(number.into()) + 2;
                number
            });
            let lines = lines.collect();
            self.numbers.insert(label, self.labels.len() as u32);
            self.labels.push(lines);
        }
        self.numbers.get(&label).copied().unwrap_or(0)
    }
}

impl Series {
    fn new(analysis: &Analysis<'_>) -> Self {
        let trace = analysis.replay.trace;
        let step = trace.events().len().div_ceil(MAX_BUCKETS).max(1);
        let (mut min, mut max) = (Vec::<u64>::new(), Vec::<u64>::new());
        for (event, demand) in super::demands(trace).enumerate() {
            let (units, bucket) = (saturate(demand) / UNIT, event / step);
            min.resize(bucket + 1, units);
            max.resize(bucket + 1, units);
            (min[bucket], max[bucket]) = (min[bucket].min(units), max[bucket].max(units));
        }
        let reserved = thinned(&analysis.layout.reserved_steps);
        let recorded = thinned(&trace.recorded_reserved);
        let highest = reserved.iter().chain(&recorded).map(|&(_, bytes)| bytes);
        let top = highest.fold(trace.peak_demand_bytes(), u64::max);
        let limit = analysis.replay.limit.filter(|&limit| limit / 2 <= top);
        Self { step, min, max, reserved, recorded, limit, top: top.max(limit.unwrap_or(0)) }
    }
}

/// At most [`MAX_STEPS`] steps that are nowhere below `steps`.
fn thinned(steps: &[(usize, u64)]) -> Vec<(usize, u64)> {
    let chunks = steps.chunks(steps.len().div_ceil(MAX_STEPS).max(1));
    chunks.map(|chunk| (chunk[0].0, chunk.iter().map(|step| step.1).max().unwrap_or(0))).collect()
}

impl Grid {
    /// Adds each area at its four corners and then sums over both axes, which takes constant time
    /// for an area of any size.
    fn new<'a>(areas: impl ExactSizeIterator<Item = &'a Area>, events: usize, extent: u64) -> Self {
        let (columns, rows) = if areas.len() == 0 { (1, 0) } else { GRID };
        let (step, rise) = (events as f64 / columns as f64, extent as f64 / rows.max(1) as f64);
        let width = columns + 2;
        let mut sums = vec![0.0f64; width * (rows + 2)];
        // An edge at `at` shares its weight between two cells.
        let edge = |at: f64, sign: f64| {
            [(at as usize, sign * (1.0 - at.fract())), (at as usize + 1, sign * at.fract())]
        };
        for Area { events, addresses } in areas {
            let xs = [edge(events.start as f64 / step, 1.0), edge(events.end as f64 / step, -1.0)];
            let (low, high) = (addresses.start as f64 / rise, addresses.end as f64 / rise);
            for (y, across) in [edge(low, 1.0), edge(high, -1.0)].as_flattened() {
                for (x, along) in xs.as_flattened() {
                    sums[y * width + x] += across * along;
                }
            }
        }
        let (mut below, mut percents) = (vec![0.0; columns], Vec::new());
        for row in sums.chunks(width).take(rows) {
            let mut cover = 0.0;
            for (below, corner) in below.iter_mut().zip(row) {
                *below += corner;
                cover += *below;
                percents.push((cover * 100.0).round() as u8);
            }
        }
        Self { columns, step, rise, percents }
    }
}
