//! The section "What to change", which puts the advice into words.

use strex_desc::ByteSize;

use super::settings::explained;
use crate::report::advice::{self, Remedy};
use crate::report::analysis::{Analysis, Moment};

pub(super) fn section(analysis: &Analysis<'_>) -> String {
    let (lead, options) = match analysis.failed {
        Some(_) => after_failure(analysis),
        None if analysis.frees_nothing() => (
            "No request in this trace fails. It frees nothing, so it may show only one moment, and \
             the whole job may need more.",
            Vec::new(),
        ),
        None => {
            ("No request in this trace fails, so nothing has to change.", after_success(analysis))
        }
    };
    let options: String = options.into_iter().flatten().collect();
    let mut scope = String::new();
    if options.contains("STREX_") {
        scope += "These are environment variables, for a job that runs on strex's allocator.";
        if analysis.replay.trace.recorded_peak_reserved.is_some() {
            scope += " A PyTorch job does once it calls <code>strex_torch.install()</code>.";
        }
        scope += " Each limit is the least for this trace; other inputs may need more.";
        if analysis.failed.is_some() {
            scope += " A cap only lowers the limit, so loosen <code>STREX_MEMORY_FRACTION</code> too \
                      if you set it.";
        }
    }
    format!(
        r#"<section id="changes"><h2>What to change</h2><p>{lead}</p><ul>{options}</ul><p class="faint">{scope}</p></section>"#
    )
}

fn after_failure(analysis: &Analysis<'_>) -> (&'static str, Vec<Option<String>>) {
    let replay = &analysis.replay;
    let Some(own) = advice::smallest(replay, analysis.own_fit()) else {
        return (
            "No device has this much memory. Check the sizes of the largest requests.",
            vec![],
        );
    };
    let same_limit = advice::within_the_limit(analysis);
    let demand = replay.trace.peak_demand_bytes();
    let excess = replay.limit.and_then(|limit| demand.checked_sub(limit)).filter(|&over| over > 0);
    let lead = match (&analysis.layout.failure, excess) {
        (None, _) if replay.limit.is_some() => {
            "The recorded run was refused a request that this replay grants. If the settings were \
             the same, the trace does not show the cause: it may be another program on the device, \
             a wait between streams, or holes."
        }
        (None, _) => "The recorded run was refused a request. These are ways to make room for it.",
        (_, Some(_)) => "The job needs more than the limit, however its blocks are placed.",
        (_, None) => {
            "The limit is large enough for the job's blocks, but some of it is lost between or \
             inside them."
        }
    };
    let less = same_limit.is_none().then(|| {
        let amount = excess.map(|bytes| format!("at least {} ", ByteSize(bytes).rounded_up()));
        // The peak has a section of its own unless it is the failure.
        let event = |moment: &Option<Moment>| moment.as_ref().map(|at| at.event);
        let is_apart = excess.is_some() && event(&analysis.peak) != event(&analysis.failed);
        format!(
            r##"<li><b>Keep {}less memory live,</b> for example with a smaller batch. See <a href="#at-{}">what holds the memory</a>."##,
            amount.unwrap_or_default(),
            if is_apart { "peak" } else { "failure" },
        )
    });
    let is_more = replay.limit.is_none_or(|limit| own.limit > limit);
    let raise = (is_more || same_limit.is_none()).then(|| {
        let heading = match is_more {
            true => format!("Or give the job {}, if the device has that much free.", limit(&own)),
            false => {
                format!("Or use these settings, with which the trace fits in {}.", limit(&own))
            }
        };
        option(&heading, &own)
    });
    let keep = same_limit.map(|remedy| option("Keep the limit, and change the settings.", &remedy));
    (lead, vec![keep, pytorch_fragmented(analysis), less, raise])
}

/// PyTorch's own remedy, if it had enough unused memory for the request that it refused.
fn pytorch_fragmented(analysis: &Analysis<'_>) -> Option<String> {
    let (asked, live) = analysis.failed_sizes().filter(|_| analysis.layout.failure.is_none())?;
    let idle = analysis.recorded_at_failure()?.checked_sub(live).filter(|&idle| idle >= asked)?;
    Some(format!(
        "<li><b>Let PyTorch use its free memory.</b> It had {} reserved but unused, which is enough \
         for the request if it were in one piece. Try \
         <code>PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True</code>.",
        ByteSize(idle)
    ))
}

fn after_success(analysis: &Analysis<'_>) -> Vec<Option<String>> {
    let (own, best) = (analysis.own_fit(), analysis.best_fit());
    // Other settings are worth the trouble only if they save more than 1%.
    let saves = best.bytes.zip(own.bytes).is_some_and(|(best, own)| best < own - own / 100);
    let remedy = advice::smallest(&analysis.replay, if saves { best } else { own });
    let remedy = remedy.filter(|remedy| analysis.replay.limit.is_none_or(|now| remedy.limit < now));
    vec![remedy.map(|remedy| {
        option(&format!("To leave room for other work, limit it to {}.", limit(&remedy)), &remedy)
    })]
}

fn limit(remedy: &Remedy) -> ByteSize {
    ByteSize(remedy.limit).rounded_up()
}

fn option(heading: &str, remedy: &Remedy) -> String {
    let settings: String = remedy.changes.iter().map(|&setting| explained(setting)).collect();
    format!(r#"<li class="remedy"><b>{heading}</b><dl class="settings">{settings}</dl>"#)
}
