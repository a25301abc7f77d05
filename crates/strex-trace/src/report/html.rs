//! Writes the page. Everything but the two charts is plain HTML, and reads without scripts.
//!
//! Text from the trace passes through [`text`] or `plot::script_safe`. The page's security policy
//! also forbids every request, so it works the same offline.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use strex_desc::ByteSize;

use super::plot::{Plot, script_safe};
use super::{Analysis, Moment};
use crate::read::shortened;
use crate::trace::{Event, Trace};

const TOP_BLOCKS: usize = 15;
const TOP_LABELS: usize = 10;
const TOP_HOLES: usize = 5;
const MAX_STRIPES: usize = 1000;
const MAX_LABEL_CHARS: usize = 2500;

pub(super) fn page(analysis: &Analysis<'_>, title: &str, answer: &str) -> String {
    let (trace, plot) = (analysis.replay.trace, Plot::new(analysis));
    let (title, answer) = (text(title, 200), text(answer, usize::MAX));
    let options = analysis.replay.to_string();
    let events = grouped(trace.event_count() as u64);
    let peak = analysis.peak.as_ref().filter(|peak| peak.bytes > 0).map(|peak| {
        format!(
            r#"<section id="peak"><h2>The largest blocks at the peak</h2>
<p class="faint">At event {}, {} blocks hold {}.</p>{}</section>"#,
            grouped(peak.event as u64 + 1),
            grouped(peak.live.len() as u64),
            ByteSize(peak.bytes),
            blocks(trace, peak),
        )
    });
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}: memory report</title>
<style>{css}</style>
</head>
<body>
<main>
<header><h1 id="answer">{answer}</h1>
<p class="faint">{title} · {events} events · replayed with the {options}</p></header>
{figures}
{failure}
{charts}
{fits}
{peak}
{about}
</main>
<div id="selection" hidden></div><div id="outline" hidden></div><div id="tip" role="tooltip" hidden></div>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"#,
        css = include_str!("page.css"),
        figures = figures(analysis),
        failure = failure(analysis).unwrap_or_default(),
        charts = charts(analysis, plot.blocks.start.len()),
        fits = fits(analysis),
        peak = peak.unwrap_or_default(),
        about = about(trace),
        data = script_safe(&plot),
        script = include_str!("page.js"),
    )
}

fn figures(analysis: &Analysis<'_>) -> String {
    let trace = analysis.replay.trace;
    let (live, demand) = (trace.peak_live_bytes(), trace.peak_demand_bytes());
    let reserved = if analysis.layout.failure.is_some() {
        "Reserved until the failure"
    } else {
        "Peak reserved"
    };
    let own = analysis.own_fit();
    let fit = format!("Smallest limit ({}, {})", own.policy, own.memory);
    let figures = [
        ("peak-live", "Peak live", Some(live)),
        ("peak-demand", "With the failed request", (demand > live).then_some(demand)),
        ("min-fit", &fit, own.bytes),
        ("peak-reserved", reserved, Some(analysis.layout.stats.peak_reserved_bytes)),
        ("recorded", "PyTorch reserved", trace.recorded_peak_reserved_bytes()),
    ];
    let tiles = figures.into_iter().filter_map(|(id, name, bytes)| {
        let bytes = bytes?;
        let size = if id == "min-fit" { ByteSize(bytes).rounded_up() } else { ByteSize(bytes) };
        let exact = format!(r#"data-bytes="{bytes}" title="{} bytes""#, grouped(bytes));
        Some(format!(r#"<div><dt>{name}</dt><dd id="{id}" {exact}>{size}</dd></div>"#))
    });
    format!(r#"<dl class="figures">{}</dl>"#, tiles.collect::<String>())
}

fn failure(analysis: &Analysis<'_>) -> Option<String> {
    let (trace, layout, moment) =
        (analysis.replay.trace, &analysis.layout, analysis.failed.as_ref()?);
    let (asked, live) = analysis.failed_sizes()?;
    let label = trace.label(moment.request?).and_then(|label| label.lines().next());
    let mut body = format!(
        "<p>At event {}, a request for <b>{}</b>{} found no room, with {} live.",
        grouped(moment.event as u64 + 1),
        ByteSize(asked),
        label.map(|label| format!(" ({})", text(label, 200))).unwrap_or_default(),
        ByteSize(live),
    );
    if let Some(failure) = &layout.failure {
        let (report, mut holes) = (failure.report(), layout.holes.clone());
        holes.sort_by_key(|hole| Reverse(hole.end - hole.start));
        let largest = holes.iter().take(TOP_HOLES).map(|hole| ByteSize(hole.end - hole.start));
        let largest: Vec<_> = largest.map(|size| size.to_string()).collect();
        let reserved = ByteSize(report.stats().reserved_bytes);
        let free = ByteSize(report.stats().free_bytes());
        body += &match holes.len() {
            0 => format!(" Of the {reserved} reserved, none was free."),
            1 => format!(" Of the {reserved} reserved, {free} was free, in one hole."),
            count => format!(
                " Of the {reserved} reserved, {free} was free, in {} holes (largest first: {}).",
                grouped(count as u64),
                largest.join(", "),
            ),
        };
        let padding = ByteSize(report.stats().in_use_bytes.saturating_sub(live));
        if padding.0 > 0 {
            body +=
                &format!(" Another {padding} was lost inside blocks larger than their requests.");
        }
        body += &format!(" Remedy: {}.</p>{}", report.remedy(), strip(analysis, &holes));
    } else {
        let held = trace.recorded_reserved.iter().rfind(|&&(event, _)| event <= moment.event);
        if let Some(&(_, held)) = held {
            let idle = ByteSize(held.saturating_sub(live));
            body += &format!(
                " PyTorch had reserved {}, so {idle} of that was not in use.",
                ByteSize(held)
            );
        }
        body += " That was in the recorded run; the replay below grants the request. To see the holes \
                 under a limit, pass --limit.</p>";
    }
    if analysis.is_cut_short {
        body += r#"<p class="faint">The recorded run ran out of memory, so the rest of the job may need more than this trace shows.</p>"#;
    }
    if analysis.peak.as_ref().is_some_and(|peak| peak.event != moment.event) {
        let blocks = blocks(trace, moment);
        body += &format!(
            "<details><summary>The largest blocks at that moment</summary>{blocks}</details>"
        );
    }
    Some(format!(r#"<section id="failure"><h2>The moment of failure</h2>{body}</section>"#))
}

/// The address range at the failure, from left to right. `holes` has the largest first.
fn strip(analysis: &Analysis<'_>, holes: &[Range<u64>]) -> String {
    let layout = &analysis.layout;
    let held = layout.reserved.iter().filter(|area| area.events.end == layout.end);
    let mut held: Vec<_> = held.map(|area| area.addresses.clone()).collect();
    held.sort_by_key(|range| range.start);
    held.dedup_by(|next, range| {
        let joins = next.start == range.end;
        range.end = if joins { next.end } else { range.end };
        joins
    });
    held.sort_by_key(|range| Reverse(range.end - range.start));
    let Some(extent) = held.iter().map(|range| range.end).max() else { return String::new() };

    let stripes = |ranges: &[Range<u64>], class: &str, what: &str| -> String {
        let percent = |bytes: u64| bytes as f64 * 100.0 / extent as f64;
        let stripe = |range: &Range<u64>| {
            let (x, bytes) = (percent(range.start), range.end - range.start);
            let width = percent(bytes).max(0.1);
            format!(
                r#"<rect class="{class}" x="{x:.3}%" width="{width:.3}%" height="100%"><title>{} {what}</title></rect>"#,
                ByteSize(bytes)
            )
        };
        ranges.iter().take(MAX_STRIPES).map(stripe).collect()
    };
    format!(
        r#"<svg id="strip" role="img" aria-label="Used memory and holes, by address">{}{}</svg>
<p class="heading"><span class="faint">By address, from 0 to {}</span>{}{}{}</p>"#,
        stripes(&held, "held", "reserved"),
        stripes(holes, "hole", "free"),
        ByteSize(extent),
        key("live", "In use"),
        key("hole", "Hole"),
        key("idle", "Not reserved"),
    )
}

fn charts(analysis: &Analysis<'_>, shown: usize) -> String {
    let (replay, layout) = (&analysis.replay, &analysis.layout);
    let recorded =
        replay.trace.recorded_peak_reserved.map(|_| key("recorded", "Reserved by PyTorch"));
    let limit = replay.limit.map(|_| key("bad", "Limit"));
    let moment = if layout.failure.is_some() { "Failure" } else { "Peak" };
    let mut remarks = String::new();
    if layout.failure.is_some() {
        remarks += " The map ends at the failure.";
    }
    if shown < layout.blocks.len() {
        remarks += &format!(
            " The {} largest and longest-lived of {} blocks are drawn one by one, and the rest together in grey.",
            grouped(shown as u64),
            grouped(layout.blocks.len() as u64),
        );
    }
    format!(
        r#"<section id="charts">
<div class="heading"><h2>Memory over time</h2>{live}{reserved}{recorded}{limit}</div>
<canvas id="timeline" tabindex="0" role="img" aria-label="Live and reserved bytes at each event"></canvas>
<div class="heading"><h2>Address map</h2>{idle}<span>
<button id="zoom-in">Zoom in</button> <button id="zoom-out">Zoom out</button>
<button id="zoom-moment">{moment}</button> <button id="zoom-all">All</button></span></div>
<canvas id="map" tabindex="0" role="img" aria-label="Each block's addresses and lifetime"></canvas>
<p class="faint"><span id="range"></span> Each rectangle is a block. Drag or scroll to zoom, hover for details, double-click for all.{remarks}</p>
</section>"#,
        live = key("live", "Live"),
        reserved = key("reserved", "Reserved in the replay"),
        recorded = recorded.unwrap_or_default(),
        limit = limit.unwrap_or_default(),
        idle = key("idle", "Reserved but free"),
    )
}

fn fits(analysis: &Analysis<'_>) -> String {
    let trace = analysis.replay.trace;
    let (recorded, peak) = (trace.recorded_peak_reserved_bytes(), trace.peak_demand_bytes().max(1));
    let most = analysis.fits.iter().filter_map(|fit| fit.bytes).chain(recorded).fold(1, u64::max);
    let cells = |size: String, bytes: u64, class: &str| {
        let (exact, ratio) = (grouped(bytes), bytes as f64 / peak as f64);
        format!(
            r#"<td class="number"><b>{size}</b><td class="number">{exact}<td class="number">{ratio:.3}<td class="wide">{}"#,
            bar(bytes, most, class)
        )
    };
    let mut rows = String::new();
    for fit in &analysis.fits {
        let (policy, memory) = (fit.policy, fit.memory);
        let cells =
            fit.bytes.map(|bytes| cells(ByteSize(bytes).rounded_up().to_string(), bytes, "bar"));
        let cells = cells.unwrap_or_else(|| r#"<td colspan="4">No limit is large enough"#.into());
        rows += &format!(r#"<tr id="fit-{policy}-{memory}"><td>{policy}<td>{memory}{cells}"#);
    }
    let mut remark = String::from(
        "Found to 0.1%. Regions are preallocated as one; a slightly larger region places blocks \
         differently and may not fit, so use the exact figure or leave a margin.",
    );
    if let Some(bytes) = recorded {
        let cells = cells(ByteSize(bytes).to_string(), bytes, "bar recorded");
        rows += &format!(r#"<tr><td colspan="2">PyTorch reserved{cells}"#);
        remark += " What PyTorch reserved may include memory that it cached for earlier work, and it \
                   may have managed with less under a limit.";
    }
    format!(
        r#"<section id="fits"><h2>The smallest limit that fits</h2>
<table><tr><th>Policy<th>Memory<th class="number">Limit<th class="number">Bytes<th class="number">÷ peak<th>{rows}</table>
<p class="faint">{remark}</p></section>"#
    )
}

/// The largest blocks of a moment and, if they have labels, the labels that hold the most.
fn blocks(trace: &Trace, moment: &Moment) -> String {
    let request = |index: u32| &trace.requests()[index as usize];
    let share = |bytes: u64| format!("{:.1}%", bytes as f64 * 100.0 / moment.bytes.max(1) as f64);
    let row = |&index: &u32| {
        let bytes = request(index).bytes();
        let refused = trace.events()[moment.event] == Event::Refused(index);
        format!(
            r#"<tr><td class="number"><b>{}</b><td class="number">{}<td>{}<td>{}<td class="wide">{}"#,
            ByteSize(bytes),
            share(bytes),
            if refused { "not granted".into() } else { text(trace.id(index), 24) },
            text(trace.stream(index), 24),
            label(trace.label(index)),
        )
    };
    let rows: String = moment.live.iter().take(TOP_BLOCKS).map(row).collect();
    let mut html = format!(
        r#"<table class="blocks"><tr><th class="number">Size<th class="number">Share<th>Id<th>Stream<th>Label{rows}</table>"#
    );

    let mut totals = HashMap::<Option<&str>, (u64, u64)>::new();
    for &index in &moment.live {
        let summary = trace.label(index).and_then(|label| label.lines().next());
        let (bytes, count) = totals.entry(summary).or_default();
        (*bytes, *count) = (bytes.saturating_add(request(index).bytes()), *count + 1);
    }
    if totals.keys().any(Option::is_some) {
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_unstable_by_key(|&(summary, total)| (Reverse(total), summary));
        html += r#"<h3>Summed by label</h3><table><tr><th class="number">Size<th class="number">Share<th class="number">Blocks<th>Label"#;
        for (summary, (bytes, count)) in totals.into_iter().take(TOP_LABELS) {
            html += &format!(
                r#"<tr><td class="number"><b>{}</b><td class="number">{}<td class="number">{}<td class="wide">{}"#,
                ByteSize(bytes),
                share(bytes),
                grouped(count),
                label(summary),
            );
        }
        html += "</table>";
    }
    html
}

fn label(label: Option<&str>) -> String {
    let Some(label) = label else { return r#"<span class="faint">none</span>"#.into() };
    let Some((summary, stack)) = label.split_once('\n') else { return text(label, 1000) };
    let (summary, stack) = (text(summary, 500), text(stack, MAX_LABEL_CHARS));
    format!("<details><summary>{summary}</summary><pre>{stack}</pre></details>")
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
        "Addresses are those of the replay. Live sizes count each request rounded up to 256 bytes. \
         Written by strex {}.",
        env!("CARGO_PKG_VERSION")
    ));
    format!(r#"<footer class="faint"><p>{}</p></footer>"#, notes.join("</p><p>"))
}

fn key(color: &str, name: &str) -> String {
    format!(r#"<span class="key" style="--key:var(--{color})">{name}</span>"#)
}

fn bar(bytes: u64, most: u64, class: &str) -> String {
    format!(
        r#"<div class="{class}" style="width:{:.1}%"></div>"#,
        bytes as f64 * 100.0 / most as f64
    )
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
