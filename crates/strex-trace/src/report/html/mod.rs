//! Writes the page. Everything but the two charts is plain HTML, and reads without scripts.
//!
//! Text from the trace passes through [`text`] or `plot::script_safe`. The page's security policy
//! also forbids every request, so it works the same offline.

mod blocks;
mod changes;
mod charts;
mod failure;
mod settings;
mod timeline;

use strex_desc::ByteSize;

use super::analysis::Analysis;
use super::plot::{Plot, script_safe};
use crate::read::shortened;
use crate::trace::Trace;

/// The files share one scope, and each uses only those before it.
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/data.js"),
    include_str!("../page/view.js"),
    include_str!("../page/raster.js"),
    include_str!("../page/draw.js"),
    include_str!("../page/details.js"),
    include_str!("../page/input.js"),
);

pub(super) fn page(analysis: &Analysis<'_>, title: &str, answer: &str) -> String {
    let (trace, plot) = (analysis.replay.trace, Plot::new(analysis));
    let (title, answer) = (text(title, 200), text(answer, usize::MAX));
    let sections = analysis.main_moment().map(|moment| {
        let other_peak = analysis.peak.as_ref().filter(|peak| peak.event != moment.event);
        [
            changes::section(analysis),
            figures(analysis),
            failure::section(analysis).unwrap_or_default(),
            blocks::section(analysis, moment),
            charts::section(analysis, &plot),
            other_peak.map(|peak| blocks::section(analysis, peak)).unwrap_or_default(),
            settings::fits(analysis),
            settings::in_force(&analysis.replay),
            format!(r#"<script type="application/json" id="data">{}</script>"#, script_safe(&plot)),
            format!("<script>{SCRIPT}</script>"),
        ]
        .join("\n")
    });
    let body = format!(
        r#"<header><h1 id="answer">{answer}</h1>
<p class="faint">{title} has {events}, each a step such as an allocation or a free. This page replays them through strex's allocator.</p></header>
{sections}
{about}"#,
        events = counted(trace.events().len(), "event"),
        sections = sections.unwrap_or_default(),
        about = about(trace),
    );
    document(&format!("{title}: memory report"), &body)
}

/// A whole page. Both arguments are HTML.
fn document(title: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title>
<style>{css}</style>
</head>
<body>
<main>
{body}
</main>
</body>
</html>
"#,
        css = include_str!("../page/style.css"),
    )
}

fn figures(analysis: &Analysis<'_>) -> String {
    let (trace, layout) = (analysis.replay.trace, &analysis.layout);
    let (live, demand) = (trace.peak_live_bytes(), trace.peak_demand_bytes());
    let (peak, reserved) = match layout.failure {
        Some(_) => (
            ("Peak live, without a limit", "The most that the job would hold at once"),
            "The most taken from the device before the failure",
        ),
        None => (
            ("Peak live", "The most that the job holds at once"),
            "The most that the replay takes from the device",
        ),
    };
    let figures = [
        ("peak-live", peak, Some(live)),
        (
            "peak-demand",
            ("Peak needed", "Counting the request that the recorded run was refused"),
            (demand > live).then_some(demand),
        ),
        (
            "min-fit",
            ("Smallest limit", "The least that fits with this replay's settings"),
            analysis.own_fit().bytes,
        ),
        ("peak-reserved", ("Peak reserved", reserved), Some(layout.stats.peak_reserved_bytes)),
        (
            "recorded",
            ("PyTorch reserved", "The most taken from the device in the recorded run"),
            trace.recorded_peak_reserved_bytes(),
        ),
    ];
    let tiles = figures.into_iter().filter_map(|(id, (name, meaning), bytes)| {
        let bytes = bytes?;
        let size = if id == "min-fit" { ByteSize(bytes).rounded_up() } else { ByteSize(bytes) };
        let exact = format!(r#"data-bytes="{bytes}" title="{} bytes""#, grouped(bytes));
        Some(format!(
            r#"<div><dt>{name}</dt><dd id="{id}" {exact}>{size}</dd><dd class="faint">{meaning}</dd></div>"#
        ))
    });
    format!(r#"<dl class="figures">{}</dl>"#, tiles.collect::<String>())
}

fn about(trace: &Trace) -> String {
    let facts = trace.facts().map(|(key, value)| format!("{} {}", text(key, 40), text(value, 200)));
    let facts = facts.collect::<Vec<_>>().join(", ");
    let mut notes: Vec<_> = trace.notes().map(|note| text(note, 2000)).collect();
    if !facts.is_empty() {
        notes.push(format!("Recorded with: {facts}."));
    }
    if trace.streams.len() > 1 {
        notes.push(format!(
            "The trace has {} streams. The replay reuses a block as soon as it is freed, where a \
             device may rather grow than make one stream wait for another.",
            trace.streams.len()
        ));
    }
    notes.push(format!(
        "Addresses are those of the replay. Totals count each request rounded up to 256 bytes. \
         Written by strex {}.",
        env!("CARGO_PKG_VERSION")
    ));
    format!(r#"<footer class="faint"><p>{}</p></footer>"#, notes.join("</p><p>"))
}

/// An entry of a legend. `color` names a class in the style sheet.
fn key(color: &str, name: &str) -> String {
    format!(r#"<span class="key"><i class="{color}"></i>{name}</span>"#)
}

fn percent(part: u64, whole: u64) -> f64 {
    part as f64 * 100.0 / whole.max(1) as f64
}

/// At most `chars` characters of `raw`, as the content of an element.
fn text(raw: &str, chars: usize) -> String {
    shortened(raw, chars).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// With commas between the thousands.
fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// Such as `1 block` or `1,200 blocks`.
fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}
