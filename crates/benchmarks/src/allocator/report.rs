//! The allocators' figures as tables: over all traces, for each trace, and against the targets.

use anyhow::Result;

use super::peers::{EXPANDABLE, PYTORCH, RMM};
use super::{Allocator, Figures, Row, bare, host, public};
use crate::table::Figure::{Count, Nanoseconds, OverPeak};
use crate::table::{Figure, Table, Target, geometric_mean, print_grid};
use crate::workload::Workload;

impl Row {
    fn mean(&self, figure: impl Fn(&Figures) -> f64) -> f64 {
        geometric_mean(self.traces.iter().map(figure))
    }

    fn time(&self) -> Figure {
        Nanoseconds(self.mean(|trace| trace.nanoseconds))
    }

    fn calls(&self) -> Figure {
        Count(self.mean(|trace| trace.calls.unwrap_or(f64::NAN)).round())
    }

    /// The median and the worst.
    fn spread(&self, figure: impl Fn(&Figures) -> f64) -> [Figure; 2] {
        let mut values = Vec::from_iter(self.traces.iter().map(figure));
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        [values[last / 2].midpoint(values[values.len() / 2]), values[last]].map(OverPeak)
    }

    fn reserved(&self) -> [Figure; 2] {
        self.spread(|trace| trace.reserved)
    }

    fn limit(&self) -> [Figure; 2] {
        self.spread(|trace| trace.smallest_limit)
    }
}

/// A figure that is not a number was not measured.
fn cell(figure: Figure) -> String {
    if figure.value().is_nan() { String::new() } else { figure.text() }
}

fn spread_cell([median, worst]: [Figure; 2]) -> String {
    if median.value().is_nan() {
        String::new()
    } else {
        format!("{} ({})", median.text(), worst.text())
    }
}

pub(super) fn print<'a>(
    workloads: &[Workload],
    rows: &[Row],
    skipped: impl Iterator<Item = &'a (&'static str, String)>,
) -> Result<()> {
    println!("### All traces: geometric means, and medians with the worst in brackets\n");
    let all = rows.iter().map(|row| {
        let (time, many) = (cell(row.time()), cell(Nanoseconds(row.among_many)));
        [
            row.name.into(),
            time,
            many,
            spread_cell(row.reserved()),
            spread_cell(row.limit()),
            cell(row.calls()),
        ]
    });
    let (reserved, limit, calls) = ("Reserved ÷ live", "Smallest limit ÷ live", "CUDA calls");
    print_grid(
        ["Allocator", "An event", "Among 100,000 blocks", reserved, limit, calls],
        all.collect(),
    );

    let find = |name| rows.iter().find(|row| row.name == name);
    println!("### Each trace: strex, and in brackets PyTorch with expandable segments\n");
    let each = workloads.iter().enumerate().map(|(index, workload)| {
        let both = |figure: fn(&Figures) -> Figure| {
            let [ours, theirs] = [Some(&rows[0]), find(EXPANDABLE)]
                .map(|row| Some(figure(&row?.traces[index]).text()));
            ours.into_iter().chain(theirs.map(|text| format!(" ({text})"))).collect()
        };
        [
            workload.name.clone(),
            both(|trace| Nanoseconds(trace.nanoseconds)),
            both(|trace| OverPeak(trace.reserved)),
            both(|trace| OverPeak(trace.smallest_limit)),
            both(|trace| Count(trace.calls.unwrap_or(f64::NAN))),
        ]
    });
    print_grid(["Trace", "An event", reserved, limit, calls], each.collect());

    Table::new("Targets").print(|table| {
        skipped.for_each(|(name, why)| table.skip(name, why));
        targets(table, find);
        host::compare(table, workloads)
    })
}

fn targets<'a>(table: &mut Table, find: impl Fn(&'static str) -> Option<&'a Row>) {
    let mut judge = |measure, ours, peers: &[&'static str], figure: fn(&Row) -> Figure, target| {
        let ours = figure(find(ours).expect("strex is always measured"));
        // Of a peer's settings, the one that is best at this measure counts.
        let peers = peers.iter().filter_map(|&name| find(name)).map(|row| (row.name, figure(row)));
        match (peers.min_by(|a, b| a.1.value().total_cmp(&b.1.value())), target) {
            (Some(peer), _) => table.compare(measure, ours, peer, target),
            (None, Target::AtMost(_)) => table.report(measure, ours, target),
            (None, _) => {}
        }
    };
    let (strex, torch) = (public::ONE_STREAM.name, &[PYTORCH, EXPANDABLE]);
    let at_most = |ratio| Target::AtMost(OverPeak(ratio));
    judge("An event", strex, torch, Row::time, Target::Faster(8.0));
    judge("An event", strex, &[RMM], Row::time, Target::Faster(2.5));
    judge(
        "An event, with a second stream",
        public::TWO_STREAMS.name,
        &[strex],
        Row::time,
        Target::Ratio(1.25),
    );
    judge(
        "An event among 100,000 blocks",
        strex,
        torch,
        |row| Nanoseconds(row.among_many),
        Target::Faster(7.0),
    );
    judge("CUDA calls to grow", strex, &[EXPANDABLE], Row::calls, Target::Ratio(1.0));
    judge("Smallest limit, median", strex, torch, |row| row.limit()[0], at_most(1.005));
    judge("Smallest limit, worst", strex, torch, |row| row.limit()[1], at_most(1.02));
    judge("Reserved, median", strex, torch, |row| row.reserved()[0], at_most(1.05));

    let (pages, regions) = (bare::PAGES.name, bare::REGIONS.name);
    judge(
        "strex-bfc alone: an event",
        pages,
        &[bare::Offset.name()],
        Row::time,
        Target::Faster(1.3),
    );
    judge("Regions: smallest limit, median", regions, &[RMM], |row| row.limit()[0], at_most(1.015));
    judge("Regions: reserved, median", regions, &[RMM], |row| row.reserved()[0], at_most(1.2));
    judge("Regions: reserved, worst", regions, &[RMM], |row| row.reserved()[1], at_most(1.5));
}
