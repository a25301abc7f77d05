//! The HTML report.
//!
//! `analysis` finds the facts, and `advice` the changes that would make the job fit. `layout`,
//! `series` and `plot` prepare the charts' data. `html` writes the page, with the style and the
//! scripts in `page/`.

mod advice;
mod analysis;
mod html;
mod label;
mod layout;
mod plot;
mod series;

use std::sync::atomic::{AtomicUsize, Ordering};

use self::analysis::Analysis;
use crate::replay::Replay;

/// One self-contained page on where a trace's memory went, and what limit would have fitted.
///
/// # Examples
///
/// Explain a job's memory in a sentence and a page:
///
/// ```
/// use strex_trace::{Reader, Replay, Report};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("report.html");
///
/// let trace = Reader::new().read("a 1 4194304 0 weights\nf 1\n".as_bytes())?;
/// let report = Report::new(&Replay::new(&trace), "my job", |_| {});
/// println!("{}", report.answer());
/// std::fs::write(path, report.html())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    answer: String,
    html: String,
}

impl Report {
    /// Replays the trace as `replay` says, and finds the smallest limit under each policy and kind
    /// of memory. Each search gets a thread, if the process can start one.
    ///
    /// `title` heads the page. `progress` is called with the share of the work that is done.
    pub fn new(replay: &Replay<'_>, title: &str, progress: impl Fn(f64) + Sync) -> Self {
        let done = AtomicUsize::new(0);
        let advance = || {
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            progress(done as f64 / (Analysis::STEPS + 1) as f64);
        };
        let analysis = Analysis::new(replay, &advance);
        let answer = crate::dump::answer(replay).unwrap_or_else(|| advice::answer(&analysis));
        let html = html::page(&analysis, title, &answer);
        advance();
        Self { answer, html }
    }

    /// The sentence that the page opens with.
    pub fn answer(&self) -> &str {
        &self.answer
    }

    /// The page.
    pub fn html(&self) -> &str {
        &self.html
    }
}
