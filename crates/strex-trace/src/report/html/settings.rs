//! Names and explains the allocator's settings, and compares the limits that they need.

use strex_bfc::{MemoryKind, Policy};
use strex_desc::ByteSize;

use super::{grouped, percent};
use crate::replay::Replay;
use crate::report::advice::Setting;
use crate::report::analysis::Analysis;

/// A setting as its environment variable, and what it does, for a description list.
pub(super) fn explained(setting: Setting) -> String {
    let (variable, meaning) = match setting {
        Setting::Limit(None) => {
            return "<dt>No limit<dd>The replay may reserve any amount. Set one with \
                    <code>--limit</code>."
                .into();
        }
        Setting::Limit(Some(bytes)) => (
            format!("MEMORY_CAP={}", exact(bytes)),
            "The limit: the most that the allocator may take from the device.",
        ),
        Setting::Policy(policy) => (
            format!("ALLOCATOR_POLICY={policy}"),
            match policy {
                Policy::TensorFlow => {
                    "Places blocks as TensorFlow does, so a block may be up to twice its request."
                }
                _ => {
                    "The tight policy cuts each block to its size from the smallest hole that fits."
                }
            },
        ),
        Setting::Memory(memory) => (
            format!("MEMORY_KIND={memory}"),
            match memory {
                MemoryKind::Pages => {
                    "Takes memory in small pages, which can move from holes to where they are needed."
                }
                _ => {
                    "Takes memory in large regions, which cannot move. A block must fit in one hole."
                }
            },
        ),
        Setting::Growth(on) => (
            format!("ALLOW_GROWTH={on}"),
            match on {
                true => "Takes memory from the device as the job needs it.",
                false => "Preallocates: takes the whole limit from the device at the start.",
            },
        ),
        Setting::Collection(on) => (
            format!("GARBAGE_COLLECTION={on}"),
            match on {
                true => {
                    "Gives unused memory back to the device when that makes room for a request."
                }
                false => "Keeps unused memory, even when giving it back would make room.",
            },
        ),
    };
    format!("<dt><code>STREX_{variable}</code><dd>{meaning}")
}

/// A size that reads back to the same bytes, because a slightly larger region may not fit.
fn exact(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = units.into_iter().find(|&(shift, _)| bytes.trailing_zeros() >= shift);
    let (shift, unit) = whole.unwrap_or((0, "B"));
    format!("{}{unit}", bytes >> shift)
}

pub(super) fn in_force(replay: &Replay<'_>) -> String {
    let settings = [
        Setting::Limit(replay.limit),
        Setting::Policy(replay.policy),
        Setting::Memory(replay.memory_in_use()),
        Setting::Growth(replay.growth),
        Setting::Collection(replay.garbage_collection),
    ];
    format!(
        r#"<section id="settings"><h2>The settings of this replay</h2><dl class="settings">{}</dl>
<p class="faint">This replay: {replay}. To try others, run <code>strex report</code> again with <code>--limit</code>, <code>--policy</code>, <code>--memory</code>, <code>--growth</code> or <code>--gc</code>.</p></section>"#,
        settings.map(explained).concat()
    )
}

pub(super) fn fits(analysis: &Analysis<'_>) -> String {
    let (trace, own) = (analysis.replay.trace, analysis.own_fit());
    let (recorded, peak) = (trace.recorded_peak_reserved_bytes(), trace.peak_demand_bytes());
    let most = analysis.fits.iter().filter_map(|fit| fit.bytes).chain(recorded).fold(1, u64::max);
    let cells = |size: ByteSize, bytes: u64, color: &str| {
        format!(
            r#"<td class="number"><b>{size}</b> <span class="faint">{}&nbsp;bytes</span><td class="number">{:+.1}%<td class="wide"><span class="meter"><i class="{color}" style="width:{:.1}%"></i></span>"#,
            grouped(bytes),
            percent(bytes, peak) - 100.0,
            percent(bytes, most),
        )
    };
    let mut rows = String::new();
    for fit in &analysis.fits {
        let (policy, memory) = (fit.policy, fit.memory);
        let is_own = (policy, memory) == (own.policy, own.memory);
        let mark = if is_own { r#" <span class="faint">this&nbsp;replay</span>"# } else { "" };
        let cells = fit.bytes.map(|bytes| cells(ByteSize(bytes).rounded_up(), bytes, "live"));
        let cells = cells.unwrap_or_else(|| r#"<td colspan="3">No limit is large enough"#.into());
        rows += &format!(r#"<tr id="fit-{policy}-{memory}"><td>{policy}, {memory}{mark}{cells}"#);
    }
    let mut remark = String::from(
        "The policy decides where blocks go: tight cuts each to its size, and tensorflow copies \
         TensorFlow. Pages are small pieces of memory that can move, and regions are large ones that \
         cannot. Limits are found to 0.1%, with regions preallocated as one. A slightly larger region \
         places blocks differently and may not fit, so use the exact figure or leave a margin.",
    );
    if let Some(bytes) = recorded {
        rows += &format!("<tr><td>PyTorch reserved{}", cells(ByteSize(bytes), bytes, "recorded"));
        remark += " What PyTorch reserved may include memory that it cached for earlier work, and it \
                   may have managed with less under a limit.";
    }
    format!(
        r#"<section id="fits"><h2>The smallest limit that fits</h2>
<table><tr><th>Policy, memory<th class="number">Limit<th class="number">Over the peak<td class="wide">{rows}</table>
<p class="faint">{remark}</p></section>"#
    )
}
