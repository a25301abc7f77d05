//! The data behind the page's charts, as JSON for the scripts in `page/`.
//!
//! Every part has a budget, so the page stays under 10 MB however long the trace. The blocks that
//! are live at the peak or the failure come first, and then those that cover most of the map. The
//! rest are summed into a coarse grid, so that the map never shows used memory as free.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::analysis::{Analysis, Moment};
use super::label::Label;
use super::layout::Area;
use super::series::Series;
use crate::UNIT;
use crate::read::shortened;
use crate::trace::{Event, Interner, Trace};

const MAX_BLOCKS: usize = 200_000;
/// The bytes of JSON for the blocks and the series together.
const BUDGET: usize = 6_500_000;
const LABEL_BUDGET: usize = 1_000_000;
const MAX_STREAMS: usize = 256;
const MAX_RESERVED: usize = 10_000;
const GRID: (usize, usize) = (600, 200);

#[derive(Serialize)]
pub(super) struct Plot {
    events: usize,
    peak: Option<usize>,
    /// Where the replay ran out of memory or, if it did not, where the recorded run last did.
    failure: Option<usize>,
    /// The request that stopped the replay.
    request: Option<FailedRequest>,
    pub(super) series: Series,
    /// The end of the map's axis of addresses.
    extent: u64,
    /// Regions and mappings: first event, end event, low address, high address, span.
    reserved: Vec<(usize, usize, u64, u64, usize)>,
    pub(super) blocks: Blocks,
    /// The events at which the map leaves out nothing, so that a gap is a hole. `None` means all.
    complete_at: Option<Vec<usize>>,
    merged: Grid,
    /// Each label, as indices into `lines`, and which of its lines is the user's own frame.
    labels: Vec<(Vec<u32>, Option<usize>)>,
    lines: Vec<String>,
    streams: Vec<String>,
}

#[derive(Serialize)]
struct FailedRequest {
    bytes: u64,
    label: u32,
    /// Where the map draws it: level with the largest hole, or else above all that is reserved.
    address: u64,
    largest_hole: u64,
}

/// A column for each property, which is much shorter than an object for each block.
#[derive(Default, Serialize)]
pub(super) struct Blocks {
    pub(super) start: Vec<usize>,
    life: Vec<usize>,
    /// In units of 256 bytes.
    offset: Vec<u64>,
    bytes: Vec<u64>,
    /// The whole units of 256 bytes by which the block is larger than its request.
    padding: Vec<u64>,
    label: Vec<u32>,
    stream: Vec<u32>,
    /// Not a column: the starts of the blocks whose requests the recorded run refused.
    refused: Vec<usize>,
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
        let event = |moment: &Option<Moment>| moment.as_ref().map(|moment| moment.event);
        let (peak, failure) = (event(&analysis.peak), event(&analysis.failed));
        let moments: Vec<_> = peak.into_iter().chain(failure).collect();
        let rank = |area: &Area| {
            Reverse((moments.iter().any(|at| area.events.contains(at)), area.weight()))
        };

        let (series, mut labels) = (Series::new(analysis), Labels::new());
        let request = FailedRequest::new(analysis, &mut labels);
        let mut order: Vec<_> = layout.blocks.iter().collect();
        order.sort_by_cached_key(|(_, area)| rank(area));
        let budget = BUDGET.saturating_sub(script_safe(&series).len());
        let blocks = Blocks::new(trace, &order, budget, &mut labels);
        let omitted = order[blocks.start.len()..].iter().map(|(_, area)| area);

        let mut reserved: Vec<_> = layout.reserved.iter().collect();
        reserved.sort_by_cached_key(|(_, area)| rank(area));
        let unlisted = reserved.split_off(reserved.len().min(MAX_RESERVED));
        let missing = || omitted.clone().chain(unlisted.iter().map(|(_, area)| area));
        let is_complete = |at: &usize| !missing().any(|area| area.events.contains(at));
        let corners = |(span, Area { events, addresses }): &(usize, Area)| {
            (events.start, events.end, addresses.start, addresses.end, *span)
        };
        let streams = trace.streams.iter().take(MAX_STREAMS).map(|name| shortened(name, 24).into());
        Self {
            events: trace.events().len(),
            peak,
            failure,
            request,
            series,
            extent: layout.extent,
            reserved: reserved.into_iter().map(corners).collect(),
            complete_at: missing()
                .next()
                .map(|_| moments.into_iter().filter(is_complete).collect()),
            merged: Grid::new(omitted, layout.end, layout.extent),
            blocks,
            labels: labels.labels,
            lines: labels.lines.into_texts().iter().map(|line| line.to_string()).collect(),
            streams: streams.collect(),
        }
    }
}

impl FailedRequest {
    fn new(analysis: &Analysis<'_>, labels: &mut Labels) -> Option<Self> {
        let (trace, layout) = (analysis.replay.trace, &analysis.layout);
        let request = &trace.requests()[trace.events()[layout.stop()?].request()? as usize];
        let top = layout.held_at_end().map(|range| range.end).max().unwrap_or(0);
        let hole = layout.holes.first().cloned().unwrap_or(top..top);
        Some(Self {
            bytes: request.bytes(),
            label: labels.number(trace, request.label),
            address: hole.start,
            largest_hole: hole.end - hole.start,
        })
    }
}

impl Blocks {
    /// As many of `order` as fit in `budget` bytes of JSON.
    fn new(trace: &Trace, order: &[&(u32, Area)], budget: usize, labels: &mut Labels) -> Self {
        let (mut blocks, mut spent) = (Self::default(), 0);
        for (request, area) in order.iter().take(MAX_BLOCKS) {
            let request = &trace.requests()[*request as usize];
            let (label, stream) = (labels.number(trace, request.label), request.stream);
            let (start, life) = (area.events.start, area.events.len());
            let (offset, bytes) = (area.addresses.start / UNIT, request.bytes());
            let padding = (area.bytes() - bytes) / UNIT;
            let refused = matches!(trace.events()[start], Event::Refused(_)).then_some(start);
            let counts = [start, life].into_iter().chain(refused).map(|count| count as u64);
            let numbers = counts.chain([offset, bytes, padding, label.into(), stream.into()]);
            spent += numbers.map(printed_length).sum::<usize>();
            if spent > budget {
                break;
            }
            blocks.start.push(start);
            blocks.life.push(life);
            blocks.offset.push(offset);
            blocks.bytes.push(bytes);
            blocks.padding.push(padding);
            blocks.label.push(label);
            blocks.stream.push(stream);
            blocks.refused.extend(refused);
        }
        blocks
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

/// The labels that the page holds. Number 0 is no label, and number 1 stands for all past the budget.
struct Labels {
    numbers: HashMap<u32, u32>,
    labels: Vec<(Vec<u32>, Option<usize>)>,
    lines: Interner,
    line_count: u32,
    spent: usize,
}

impl Labels {
    fn new() -> Self {
        let (numbers, mut lines) = (HashMap::from([(0, 0)]), Interner::default());
        let left_out = lines.number("(The page has no room for this block's label.)");
        let labels = vec![(Vec::new(), None), (vec![left_out], None)];
        Self { numbers, labels, lines, line_count: 1, spent: 0 }
    }

    fn number(&mut self, trace: &Trace, label: u32) -> u32 {
        if self.spent < LABEL_BUDGET && !self.numbers.contains_key(&label) {
            self.numbers.insert(label, self.labels.len() as u32);
            let label = Label::new(&trace.labels[label as usize]);
            let (mut lines, mut own) = (vec![self.line(&shortened(label.summary, 300))], None);
            for (frame, is_own) in label.frames() {
                own = own.or(is_own.then_some(lines.len()));
                lines.push(self.line(&frame));
            }
            self.spent += "[[],null],".len();
            self.labels.push((lines, own));
        }
        self.numbers.get(&label).copied().unwrap_or(1)
    }

    fn line(&mut self, line: &str) -> u32 {
        let number = self.lines.number(line);
        if number == self.line_count {
            self.line_count += 1;
            self.spent += script_safe(&line).len() + 1;
        }
        self.spent += printed_length(number.into());
        number
    }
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
