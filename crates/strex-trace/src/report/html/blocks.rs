//! The section on what holds the memory at one moment: sums by line of code, and the largest blocks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use strex_desc::ByteSize;

use super::{counted, grouped, percent, text};
use crate::report::analysis::{Analysis, Moment};
use crate::report::label::Label;
use crate::trace::{Request, Trace, saturate};

const TOP_HOLDERS: usize = 6;
const MORE_HOLDERS: usize = 14;
const TOP_BLOCKS: usize = 10;
/// How many operators or streams a sentence lists.
const TOP_PARTS: usize = 6;

/// Live blocks that have something in common.
struct Group {
    /// Never empty.
    blocks: Vec<u32>,
    bytes: u64,
}

/// Sorts `blocks` into groups with equal keys, the group with the most bytes first.
fn groups<K: Eq + Hash>(
    trace: &Trace,
    blocks: &[u32],
    mut key: impl FnMut(&Request) -> K,
) -> Vec<Group> {
    let mut groups = HashMap::new();
    for &index in blocks {
        let request = &trace.requests()[index as usize];
        let group = groups.entry(key(request)).or_insert(Group { blocks: Vec::new(), bytes: 0 });
        group.blocks.push(index);
        group.bytes = group.bytes.saturating_add(saturate(request.rounded()));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| (Reverse(group.bytes), group.blocks[0]));
    groups
}

/// Groups by one part of the label, and reads each distinct label once.
fn groups_by_label<'a>(
    trace: &'a Trace,
    blocks: &[u32],
    part: impl Fn(Label<'a>) -> Option<&'a str>,
) -> Vec<Group> {
    let (mut by_label, mut by_part) = (HashMap::new(), HashMap::new());
    groups(trace, blocks, |request| {
        *by_label.entry(request.label).or_insert_with(|| {
            let part = part(Label::new(&trace.labels[request.label as usize]));
            *by_part.entry(part).or_insert(request.label)
        })
    })
}

pub(super) fn section(analysis: &Analysis<'_>, moment: &Moment) -> String {
    let trace = analysis.replay.trace;
    let is_at = |other: &Option<Moment>| other.as_ref().is_some_and(|at| at.event == moment.event);
    let (id, when) = match (is_at(&analysis.failed), is_at(&analysis.peak)) {
        (true, true) => ("at-failure", "the failure, which is also the peak"),
        (true, false) => ("at-failure", "the failure"),
        (false, _) => ("at-peak", "the peak"),
    };
    let (event, bytes) = (grouped(moment.event as u64 + 1), ByteSize(moment.bytes));
    let count = counted(moment.live.len(), "block");
    let mut lead = if moment.event < analysis.layout.end {
        format!("At event {event}, {bytes} is live in {count}.")
    } else {
        format!(
            "The replay stops before event {event}. Without a limit, {bytes} would be live there in {count}."
        )
    };
    if trace.streams.len() > 1 && !moment.live.is_empty() {
        let streams = groups(trace, &moment.live, |request| request.stream);
        let name = |block| format!("on stream {}", text(trace.stream(block), 24));
        lead += &format!(" Of that, {}.", parts(&streams, name));
    }
    if moment.refused.is_some() {
        lead += " The request that was not granted is not counted.";
    }
    format!(
        r#"<section id="{id}"><h2>What holds the memory at {when}</h2><p class="faint">{lead}</p>
{}<details class="largest"><summary>The largest blocks</summary><ol class="rows">{}</ol></details></section>"#,
        holders(trace, moment),
        largest(trace, moment),
    )
}

/// The sums by line of code or by label. Blocks that have no labels are summed by size.
fn holders(trace: &Trace, moment: &Moment) -> String {
    let has_labels = moment.live.iter().any(|&block| trace.label(block).is_some());
    let groups = if has_labels {
        groups_by_label(trace, &moment.live, |label| Some(label.line_of_code()))
    } else {
        groups(trace, &moment.live, Request::bytes)
    };
    let holder = |group: &Group| {
        let (name, inside) = if has_labels {
            line_of_code(trace, group)
        } else {
            let size = ByteSize(trace.requests()[group.blocks[0] as usize].bytes());
            let each = if group.blocks.len() > 1 { " each" } else { "" };
            (format!("of {size}{each}"), String::new())
        };
        let count = counted(group.blocks.len(), "block");
        row(group.bytes, &share(group.bytes, moment), &count, &name, &inside)
    };
    let mut rows = groups.iter().map(holder);
    let mut list = |count| rows.by_ref().take(count).collect::<String>();
    let (top, more) = (list(TOP_HOLDERS), list(MORE_HOLDERS));
    let mut html = format!(r#"<ol class="rows holders">{top}</ol>"#);
    if !has_labels && !groups.is_empty() {
        html.insert_str(
            0,
            r#"<p class="faint">The blocks have no labels, so they are summed by size.</p>"#,
        );
    }
    if let Some(rest) = groups.get(TOP_HOLDERS..).filter(|rest| !rest.is_empty()) {
        let (bytes, count) = (ByteSize(total(rest)), grouped(rest.len() as u64));
        let cut = (rest.len() > MORE_HOLDERS).then(|| {
            format!(r#"<p class="faint">Only the largest {MORE_HOLDERS} are listed.</p>"#)
        });
        html += &format!(
            r#"<details class="more"><summary>{count} more, with {bytes} in all</summary><ol class="rows">{more}</ol>{}</details>"#,
            cut.unwrap_or_default(),
        );
    }
    html
}

/// The name of a group's line of code, and what its row opens to.
fn line_of_code(trace: &Trace, group: &Group) -> (String, String) {
    let stacks = groups(trace, &group.blocks, |request| request.label);
    let Some(label) = trace.label(stacks[0].blocks[0]).map(Label::new) else {
        return (NO_LABEL.into(), String::new());
    };
    let mut inside = String::new();
    let operators = groups_by_label(trace, &group.blocks, |label| label.operator);
    if operators.len() > 1 {
        let name = |block| {
            let operator = trace.label(block).and_then(|label| Label::new(label).operator);
            format!("from {}", text(operator.unwrap_or("no operator"), 100))
        };
        inside += &format!("Of this, {}. ", parts(&operators, name));
    }
    if stacks.len() > 1 && label.has_stack() {
        let (count, bytes) = (grouped(stacks.len() as u64), ByteSize(stacks[0].bytes));
        inside += &format!("{count} stacks lead here. This one holds the most, {bytes}:");
    }
    if !inside.is_empty() {
        inside = format!(r#"<p class="faint">{inside}</p>"#);
    }
    (text(label.place, 300), inside + &stack(label))
}

/// One row for each run of blocks that look alike, after the request that was not granted.
fn largest(trace: &Trace, moment: &Moment) -> String {
    let bytes = |block: u32| trace.requests()[block as usize].bytes();
    let block_row = |block: u32, share: &str, count: &str, id: Option<&str>| {
        let label = trace.label(block).map(Label::new);
        let stream = (trace.streams.len() > 1).then(|| trace.stream(block));
        let notes = [("id", id), ("stream", stream)].into_iter();
        let notes = notes.filter_map(|(what, name)| Some(format!("[{what} {}]", text(name?, 24))));
        let name = format!(
            r#"{} <span class="faint">{}</span>"#,
            label.map(|label| text(label.summary, 300)).unwrap_or_default(),
            notes.collect::<Vec<_>>().join(" "),
        );
        row(bytes(block), share, count, &name, &label.map(stack).unwrap_or_default())
    };
    let mut alike = groups(trace, &moment.live, |it| (it.bytes(), it.label, it.stream));
    alike.sort_by_key(|group| Reverse(bytes(group.blocks[0])));
    let rows = alike.iter().take(TOP_BLOCKS).map(|Group { blocks, bytes }| {
        let count = format!("× {}", grouped(blocks.len() as u64));
        let id = (blocks.len() == 1).then(|| trace.id(blocks[0]));
        block_row(blocks[0], &share(*bytes, moment), &count, id)
    });
    let mark = r#"<b class="bad">not granted</b>"#;
    let refused = moment.refused.map(|request| block_row(request, mark, "", None));
    refused.into_iter().chain(rows).collect()
}

const NO_LABEL: &str = r#"<span class="faint">no label</span>"#;

/// A row that opens to `inside`, unless that is empty. All its texts are HTML already.
fn row(bytes: u64, share: &str, count: &str, name: &str, inside: &str) -> String {
    let cells = format!(
        r#"<b class="size">{}</b> <span class="count">{count}</span> <span class="name">{name}</span> <span class="share">{share}</span>"#,
        ByteSize(bytes)
    );
    match inside {
        "" => format!(r#"<li><div class="row">{cells}</div>"#),
        _ => format!(r#"<li><details><summary class="row">{cells}</summary>{inside}</details>"#),
    }
}

fn share(bytes: u64, moment: &Moment) -> String {
    let share = percent(bytes, moment.bytes);
    format!(
        r#"<span class="meter"><i class="live" style="width:{share:.1}%"></i></span>{share:.1}%"#
    )
}

/// The frames of a label, innermost first, with the user's own in bold.
pub(super) fn stack(label: Label<'_>) -> String {
    let frames = label.frames().map(|(frame, is_own)| {
        format!("<li{}>{}", if is_own { r#" class="own""# } else { "" }, text(&frame, usize::MAX))
    });
    match frames.collect::<String>() {
        frames if frames.is_empty() => frames,
        frames => format!(r#"<ol class="stack">{frames}</ol>"#),
    }
}

/// Such as `3 GiB is on stream 0, 1 GiB on stream 7`. `name` gets one block of each group.
fn parts(groups: &[Group], name: impl Fn(u32) -> String) -> String {
    let (top, rest) = groups.split_at(groups.len().min(TOP_PARTS));
    let parts = top.iter().enumerate().map(|(index, group)| {
        let verb = if index == 0 { " is" } else { "" };
        format!("{}{verb} {}", ByteSize(group.bytes), name(group.blocks[0]))
    });
    let rest = (!rest.is_empty()).then(|| format!("{} elsewhere", ByteSize(total(rest))));
    parts.chain(rest).collect::<Vec<_>>().join(", ")
}

fn total(groups: &[Group]) -> u64 {
    groups.iter().fold(0, |sum, group| sum.saturating_add(group.bytes))
}
