//! The page for a profile: its answer, with longer lists.

use strex_desc::ByteSize;

use super::{document, grouped, percent, text};
use crate::timeline::{DeviceSums, Share, Time, Timeline, Total};

/// The most rows in a list.
const ROWS: usize = 20;

impl Timeline {
    /// One self-contained page with the [`answer`](Self::answer) and longer lists. `title` heads it.
    pub fn html(&self, title: &str) -> String {
        let title = text(title, 200);
        let mut parts = Vec::from_iter(self.notes().map(|note| format!("<h1>{note}</h1>")));
        parts.extend(self.devices.iter().map(device));
        parts.push(totals("Where threads blocked", &self.blocked));
        parts.push(format!(
            r#"<footer class="faint"><p>To see the timeline itself, open {title} in Perfetto (ui.perfetto.dev).</p></footer>"#
        ));
        document(&format!("{title}: time report"), &parts.join("\n"))
    }
}

fn device(sums: &DeviceSums) -> String {
    let memory = sums.peak_memory.map(|peaks| peaks.map(ByteSize)).map(|[in_use, reserved]| {
        format!("At most {in_use} of memory was in use, and {reserved} reserved.")
    });
    let facts = Vec::from_iter([sums.overlap(), memory, sums.unfinished()].into_iter().flatten());
    let stalls = sums.stalls.iter().map(|stall| {
        let (length, start) = (Time(stall.time.end - stall.time.start), Time(stall.time.start));
        row(length, &format!("at {start}"), &stall.cause, "")
    });
    format!(
        "<header><h1>{}</h1><p>{}</p></header>\n{}\n{}",
        text(&sums.headline(), 500),
        text(&facts.join(" "), 1000),
        totals("The costliest kernels", &sums.kernels),
        list("The longest stall of each cause", stalls),
    )
}

fn totals(heading: &str, totals: &[Total]) -> String {
    let all = Total::sum(totals);
    let rows = totals.iter().map(|Total { name, count, time }| {
        let (width, share) = (percent(*time, all), Share(*time, all));
        let meter = format!(
            r#"<span class="meter"><i class="live" style="width:{width:.1}%"></i></span>{share}"#
        );
        row(Time(*time), &format!("× {}", grouped(*count as u64)), name, &meter)
    });
    list(heading, rows)
}

/// `name` is text, and `share` is HTML.
fn row(time: Time, detail: &str, name: &str, share: &str) -> String {
    let name = text(name, 500);
    format!(
        r#"<li class="row"><span class="size">{time}</span><span class="count faint">{detail}</span><span class="name">{name}</span><span class="share">{share}</span>"#
    )
}

/// Nothing, if there are no rows.
fn list(heading: &str, rows: impl Iterator<Item = String>) -> String {
    match String::from_iter(rows.take(ROWS)) {
        rows if rows.is_empty() => rows,
        rows => format!(r#"<section><h2>{heading}</h2><ul class="rows">{rows}</ul></section>"#),
    }
}
