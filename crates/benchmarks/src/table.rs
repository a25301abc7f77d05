//! Results beside their peers and targets, as Markdown tables that are aligned for a terminal too.

use std::fmt::Display;

/// A measured figure.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Figure {
    Nanoseconds(f64),
    Count(f64),
    Bytes(f64),
    PercentOfCore(f64),
    /// Over the peak of live bytes.
    OverPeak(f64),
}

impl Figure {
    pub(crate) fn value(self) -> f64 {
        let (Self::Nanoseconds(value)
        | Self::Count(value)
        | Self::Bytes(value)
        | Self::OverPeak(value)
        | Self::PercentOfCore(value)) = self;
        value
    }

    pub(crate) fn text(self) -> String {
        match self {
            Self::Nanoseconds(time) if time < 1e3 => format!("{time:.0} ns"),
            Self::Nanoseconds(time) if time < 1e6 => format!("{:.2} µs", time / 1e3),
            Self::Nanoseconds(time) => format!("{:.2} ms", time / 1e6),
            Self::Count(count) => count.to_string(),
            Self::Bytes(bytes) => format!("{:.1} MiB", bytes / f64::from(1 << 20)),
            Self::OverPeak(ratio) => format!("{ratio:.3}"),
            Self::PercentOfCore(percent) => format!("{percent:.2}%"),
        }
    }
}

pub(crate) fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

/// What strex's figure has to be, given the peer's. Less is always better.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// The row is for information.
    None,
    /// At most this multiple of the peer's.
    Ratio(f64),
    /// At least this many times as fast as the peer.
    Faster(f64),
    /// Less than the peer's.
    Ahead,
    /// At most this many nanoseconds more than the peer's.
    Added(f64),
    /// At most this, whatever the peer's.
    AtMost(Figure),
}

impl Target {
    /// The target in words, and whether it is met.
    fn judge(self, ours: Figure, theirs: f64) -> Option<(String, bool)> {
        let value = ours.value();
        Some(match self {
            Self::None => return None,
            Self::Ratio(most) => (format!("ratio ≤ {most:.2}"), value <= most * theirs),
            Self::Faster(least) => (format!("{least}× as fast"), least * value <= theirs),
            Self::Ahead => ("ratio < 1".into(), value < theirs),
            Self::Added(most) => (format!("adds ≤ {most} ns"), value - theirs <= most),
            Self::AtMost(most) => (format!("≤ {}", most.text()), value <= most.value()),
        })
    }
}

const HEADER: [&str; 7] = ["Measure", "strex", "Peer", "Peer's", "Ratio", "Target", "Result"];

/// Rows that share a tier of evidence.
pub(crate) struct Table {
    title: String,
    judged: bool,
    rows: Vec<[String; 7]>,
    notes: Vec<String>,
}

impl Table {
    pub(crate) fn new(title: impl Display) -> Self {
        Self { title: title.to_string(), judged: true, rows: Vec::new(), notes: Vec::new() }
    }

    /// Calls no target met or missed, because these figures are not the ones it is about.
    pub(crate) fn unjudged(self) -> Self {
        Self { judged: false, ..self }
    }

    pub(crate) fn compare(
        &mut self,
        measure: &str,
        ours: Figure,
        (peer, theirs): (&str, Figure),
        target: Target,
    ) {
        let ratio = Some(ours.value() / theirs.value()).filter(|ratio| ratio.is_finite());
        let ratio = ratio
            .map_or(String::new(), |ratio| format!("{ratio:.0$}", if ratio < 0.1 { 3 } else { 2 }));
        let [target, result] = self.verdict(target.judge(ours, theirs.value()));
        self.rows.push([
            measure.into(),
            ours.text(),
            peer.into(),
            theirs.text(),
            ratio,
            target,
            result,
        ]);
    }

    /// Adds a row with no peer, whose target needs none.
    pub(crate) fn report(&mut self, measure: &str, ours: Figure, target: Target) {
        let [target, result] = self.verdict(target.judge(ours, f64::NAN));
        let [peer, theirs, ratio] = Default::default();
        self.rows.push([measure.into(), ours.text(), peer, theirs, ratio, target, result]);
    }

    fn verdict(&self, judgement: Option<(String, bool)>) -> [String; 2] {
        match judgement {
            None => Default::default(),
            Some((target, _)) if !self.judged => [target, "not judged".into()],
            Some((target, met)) => [target, if met { "met" } else { "MISSED" }.into()],
        }
    }

    /// Says under the table what was left out, and why.
    pub(crate) fn skip(&mut self, what: &str, why: impl Display) {
        self.notes.push(format!("Skipped {what}: {why}."));
    }

    /// Fills the table and prints it. The rows that were measured are printed even after an error.
    pub(crate) fn print(
        mut self,
        fill: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        println!("### {}\n", self.title);
        let outcome = fill(&mut self);
        if !self.rows.is_empty() {
            print_grid(HEADER, self.rows);
        }
        self.notes.iter().for_each(|note| println!("{note}\n"));
        outcome
    }
}

/// Prints a table of any columns.
pub(crate) fn print_grid<const N: usize>(header: [&str; N], mut lines: Vec<[String; N]>) {
    lines.insert(0, header.map(String::from));
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    for line in lines {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        println!("{}|", cells.collect::<String>());
    }
    println!();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(mut table: Table, ours: f64, theirs: f64, target: Target) -> String {
        table.compare("", Figure::Nanoseconds(ours), ("", Figure::Nanoseconds(theirs)), target);
        table.rows[0][6].clone()
    }

    #[test]
    fn each_target_is_met_up_to_its_limit_and_missed_beyond() {
        for (target, most) in [
            (Target::Ratio(1.5), 300.0),
            (Target::Faster(8.0), 25.0),
            (Target::Ahead, 199.0),
            (Target::Added(100.0), 300.0),
            (Target::AtMost(Figure::Nanoseconds(7.0)), 7.0),
        ] {
            assert_eq!(result(Table::new(""), most, 200.0, target), "met", "{target:?}");
            assert_eq!(result(Table::new(""), most + 1.0, 200.0, target), "MISSED", "{target:?}");
            assert_eq!(result(Table::new("").unjudged(), most, 200.0, target), "not judged");
        }
    }
}
