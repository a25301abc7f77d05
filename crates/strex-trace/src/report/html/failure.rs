//! The section on the request that found no room, with the holes that it did not fit in.

use std::cmp::Reverse;
use std::ops::Range;

use strex_bfc::Stats;
use strex_desc::ByteSize;

use super::blocks::stack;
use super::{grouped, key, percent, text};
use crate::report::analysis::Analysis;
use crate::report::label::Label;
use crate::report::layout::Layout;

const TOP_HOLES: usize = 3;
const MAX_STRIPES: usize = 1000;

pub(super) fn section(analysis: &Analysis<'_>) -> Option<String> {
    let (layout, moment) = (&analysis.layout, analysis.failed.as_ref()?);
    let (asked, live) = analysis.failed_sizes()?;
    let label = analysis.replay.trace.label(moment.refused?).map(Label::new);
    let mut body = format!(
        "<p>At event {}, a request for <b>{}</b>{} found no room, with {} live.",
        grouped(moment.event as u64 + 1),
        ByteSize(asked),
        label.map(|label| format!(" ({})", text(label.summary, 200))).unwrap_or_default(),
        ByteSize(live),
    );
    if let Some(failure) = &layout.failure {
        body += &free_memory(failure.report().stats(), &layout.holes, live);
        body += "</p>";
        body += &strip(layout, asked).unwrap_or_default();
    } else {
        if let Some(held) = analysis.recorded_at_failure() {
            let (held, idle) = (ByteSize(held), ByteSize(held.saturating_sub(live)));
            body += &format!(" PyTorch had reserved {held}, so {idle} of that was not in use.");
        }
        body += " That was in the recorded run; the replay below grants the request. To see the holes \
                 under a limit, pass <code>--limit</code>.</p>";
    }
    if let Some(label) = label.filter(Label::has_stack) {
        body +=
            &format!("<details><summary>The request's stack</summary>{}</details>", stack(label));
    }
    if analysis.is_cut_short {
        body += r#"<p class="faint">The recorded run ran out of memory, so the rest of the job may need more than this trace shows.</p>"#;
    }
    Some(format!(r#"<section id="failure"><h2>The moment of failure</h2>{body}</section>"#))
}

fn free_memory(stats: &Stats, holes: &[Range<u64>], live: u64) -> String {
    let largest = holes.iter().take(TOP_HOLES).map(|hole| ByteSize(hole.end - hole.start));
    let largest: Vec<_> = largest.map(|size| size.to_string()).collect();
    let (reserved, free) = (ByteSize(stats.reserved_bytes), ByteSize(stats.free_bytes()));
    let mut sentences = match holes.len() {
        0 if reserved.0 == 0 => String::new(),
        0 => format!(" Of the {reserved} reserved, none was free."),
        1 => format!(" Of the {reserved} reserved, {free} was free, in one hole."),
        count => format!(
            " Of the {reserved} reserved, {free} was free, in {} holes (largest first: {}).",
            grouped(count as u64),
            largest.join(", "),
        ),
    };
    let padding = ByteSize(stats.in_use_bytes.saturating_sub(live));
    if padding.0 > 0 {
        sentences +=
            &format!(" Another {padding} was lost inside blocks larger than their requests.");
    }
    sentences
}

/// The addresses at the failure from left to right, and below them the request to the same scale.
fn strip(layout: &Layout, asked: u64) -> Option<String> {
    let mut held: Vec<_> = layout.held_at_end().collect();
    held.sort_by_key(|range| range.start);
    held.dedup_by(|next, range| {
        let joins = next.start == range.end;
        range.end = if joins { next.end } else { range.end };
        joins
    });
    let extent = held.last()?.end.max(asked);
    held.sort_by_key(|range| Reverse(range.end - range.start));
    let start = layout.holes.first().map_or(0, |hole| hole.start).min(extent - asked);

    let stripe = |range: &Range<u64>, class: &str, what: &str| {
        let (x, bytes) = (percent(range.start, extent), range.end - range.start);
        let (width, bytes) = (percent(bytes, extent).max(0.1), ByteSize(bytes));
        let (y, height) = if class == "request" { (33, 9) } else { (0, 30) };
        format!(
            r#"<rect class="{class}" x="{x:.3}%" width="{width:.3}%" y="{y}" height="{height}"><title>{bytes} {what}</title></rect>"#
        )
    };
    let stripes = |ranges: &[Range<u64>], class, what| -> String {
        ranges.iter().take(MAX_STRIPES).map(|range| stripe(range, class, what)).collect()
    };
    Some(format!(
        r#"<svg id="strip" role="img" aria-label="Used memory and holes by address, beside the request">{}{}{}</svg>
<p class="legend"><span class="faint">By address, from 0 to {}</span>{}{}{}</p>"#,
        stripes(&held, "live", "reserved"),
        stripes(&layout.holes, "hole", "free"),
        stripe(&(start..start + asked), "request", "not granted"),
        ByteSize(extent),
        key("live", "In use"),
        key("hole", "Hole: reserved but free"),
        key("request", "The request, to scale"),
    ))
}
