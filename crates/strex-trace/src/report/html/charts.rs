//! The section that holds the two charts, with their legends, buttons and instructions.

use super::{grouped, key};
use crate::report::analysis::Analysis;
use crate::report::plot::Plot;

pub(super) fn section(analysis: &Analysis<'_>, plot: &Plot) -> String {
    let (trace, layout) = (analysis.replay.trace, &analysis.layout);
    let (events, shown) = (trace.events().len(), plot.blocks.start.len());
    let (has_failed, has_omitted) = (analysis.failed.is_some(), shown < layout.blocks.len());
    let legend = |keys: &[(bool, &str, &str)]| -> String {
        keys.iter().filter(|key| key.0).map(|&(_, color, name)| key(color, name)).collect()
    };
    let timeline_keys = legend(&[
        (true, "live", "Live"),
        (layout.end < events, "unreached", "Live, without a limit"),
        (true, "reserved line", "Reserved in the replay"),
        (!trace.recorded_reserved.is_empty(), "recorded line", "Reserved by PyTorch"),
        (plot.series.shows_limit(), "limit line", "Limit"),
        (has_failed, "request", "Not granted"),
    ]);
    let has_labels = layout.blocks.iter().any(|&(request, _)| trace.label(request).is_some());
    let by = if has_labels { "label" } else { "size" };
    let map_keys = legend(&[
        (true, "blocks", &format!("Blocks, coloured by {by}")),
        (has_omitted, "merged", "Small blocks"),
        (true, "idle", "Hole: reserved but free"),
        (has_failed, "request", "Not granted"),
    ]);

    let mut remarks = String::from(
        "Each rectangle is a block: its height is its size, and its width is how long it lives.",
    );
    if layout.failure.is_some() {
        remarks += " The map ends at the failure. The two narrow columns after it repeat that \
                    moment: the blocks and holes, and the request.";
    }
    if analysis.frees_nothing() {
        remarks += " This trace frees nothing. If it lists the blocks of one moment, the events are \
                    only the order of that list.";
    }
    if has_omitted {
        remarks += &format!(
            " The {} largest and longest-lived of {} blocks are drawn one by one, and the rest together in grey.",
            grouped(shown as u64),
            grouped(layout.blocks.len() as u64),
        );
    }
    if plot.series.len() < events {
        remarks += &format!(
            " Memory over time has the figures of {} of the events: all near the peak or a failure, \
             and the highs and lows elsewhere.",
            grouped(plot.series.len() as u64),
        );
    }
    let failure = if has_failed { r#"<button id="zoom-failure">Failure</button>"# } else { "" };
    format!(
        r#"<section id="charts">
<div class="legend"><h2>Memory over time</h2>{timeline_keys}</div>
<noscript><p>The two charts need JavaScript.</p></noscript>
<canvas id="timeline" tabindex="0" role="application" aria-label="Live and reserved bytes at each event" aria-describedby="keys"></canvas>
<div class="buttons"><span id="range" class="faint" role="status"></span>
<span><button id="earlier" aria-label="Earlier">←</button><button id="later" aria-label="Later">→</button><button id="zoom-in">Zoom in</button><button id="zoom-out">Zoom out</button></span>
<span><button id="zoom-peak">Peak</button>{failure}<button id="zoom-all">All</button></span></div>
<div class="legend"><h2>Address map</h2>{map_keys}</div>
<canvas id="map" tabindex="0" role="application" aria-label="Each block's addresses and lifetime" aria-describedby="keys"></canvas>
<p class="faint">{remarks}</p>
<p class="faint"><b>Pointer:</b> click or tap to pin the details. Drag, or scroll with <kbd>Ctrl</kbd> held, to zoom. Double-click for all.</p>
<p class="faint" id="keys"><b>Keys, on a chart:</b> <kbd>←</kbd> <kbd>→</kbd> move through the events, one by one with <kbd>Shift</kbd>. <kbd>↑</kbd> <kbd>↓</kbd> move through the map's blocks and holes. <kbd>+</kbd> <kbd>−</kbd> zoom, <kbd>0</kbd> shows all, and <kbd>Esc</kbd> closes the details.</p>
<div id="selection" hidden></div><div id="outline" hidden></div>
<div id="tip" hidden><button id="unpin" aria-label="Close the details">×</button><div id="tip-text" aria-live="polite"></div></div>
</section>"#
    )
}
