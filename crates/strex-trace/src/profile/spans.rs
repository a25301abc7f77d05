//! Labels an allocation with what its thread was running: operators, `record_function` blocks,
//! modules and Python functions.
//!
//! A label has the form of a snapshot's: a summary line, then one span a line, innermost first.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::event::Event;
use crate::read::{ReadError, printable, shortened};
use crate::trace::Interner;

const MAX_SPANS: usize = 50_000_000;
const MAX_LINES: usize = 32;
const MAX_CHARS: usize = 200;
/// Once the labels of a device hold this much text, further ones name the innermost span alone.
const LABEL_BUDGET: usize = 64 << 20;

/// A moment on one thread.
#[derive(Clone, Copy)]
pub(super) struct Instant {
    thread: u32,
    /// In microseconds.
    pub(super) time: f64,
}

#[derive(Clone, Copy)]
struct Span {
    start: Instant,
    end: f64,
    name: u32,
}

#[derive(Default)]
pub(super) struct Spans {
    spans: Vec<Span>,
    /// Each thread's number, by its `pid` and `tid`.
    threads: HashMap<[Value; 2], u32>,
    names: Interner,
    /// The contents of `names`, once the spans are sorted.
    texts: Vec<Arc<str>>,
}

impl Spans {
    pub(super) fn instant(&mut self, event: &Event, time: f64) -> Instant {
        let next = self.threads.len() as u32;
        let thread = *self.threads.entry([event.pid.clone(), event.tid.clone()]).or_insert(next);
        Instant { thread, time }
    }

    /// Keeps the event if it is a span that belongs in a label.
    pub(super) fn add(&mut self, event: &Event) -> Result<(), ReadError> {
        let (Some(name), Some(start), Some(length)) =
            (event.name.as_str(), event.ts.as_f64(), event.dur.as_f64())
        else {
            return Ok(());
        };
        let is_wanted = match event.cat.as_str().unwrap_or_default() {
            "cpu_op" | "Operator" | "user_annotation" => true,
            // PyTorch's own functions would crowd out those of the user.
            "python_function" => !name.starts_with("<built-in") && !name.starts_with("torch/"),
            _ => false,
        };
        if is_wanted {
            if self.spans.len() == MAX_SPANS {
                let limit = format!("a profile may have {MAX_SPANS} operators and calls at most");
                return Err(ReadError::invalid(limit));
            }
            let name = self.names.number(&printable(&shortened(name, MAX_CHARS)));
            let span = Span { start: self.instant(event, start), end: start + length, name };
            self.spans.try_reserve(1).map_err(ReadError::no_room)?;
            self.spans.push(span);
        }
        Ok(())
    }

    /// Orders the spans by their start, with each before those inside it. None is added after this.
    pub(super) fn sort(&mut self) {
        self.spans
            .sort_by(|a, b| a.start.time.total_cmp(&b.start.time).then(b.end.total_cmp(&a.end)));
        self.texts = std::mem::take(&mut self.names).into_texts();
    }

    pub(super) fn labeller(&self) -> Labeller<'_> {
        let (open, known) = (HashMap::new(), HashMap::new());
        Labeller { ahead: &self.spans, texts: &self.texts, open, known, spent: 0 }
    }
}

/// Walks through the spans once, so it must be asked for labels in order of time.
pub(super) struct Labeller<'a> {
    /// The spans that have not started yet.
    ahead: &'a [Span],
    texts: &'a [Arc<str>],
    /// The spans that are running on each thread, outermost first.
    open: HashMap<u32, Vec<Span>>,
    /// The label of each list of names so far.
    known: HashMap<Vec<u32>, u32>,
    spent: usize,
}

impl Labeller<'_> {
    /// The label for an allocation at `now`; 0 if nothing was running.
    pub(super) fn label(&mut self, now: Instant, labels: &mut Interner) -> u32 {
        while let [span, rest @ ..] = self.ahead
            && span.start.time <= now.time
        {
            let open = self.open.entry(span.start.thread).or_default();
            while open.pop_if(|earlier| earlier.end <= span.start.time).is_some() {}
            open.push(*span);
            self.ahead = rest;
        }
        let depth = if self.spent < LABEL_BUDGET { MAX_LINES } else { 1 };
        let open = self.open.entry(now.thread).or_default();
        while open.pop_if(|span| span.end < now.time).is_some() {}
        // A `record_function` block may end later than the function that opened it.
        let running = open.iter().rev().take(depth).filter(|span| span.end >= now.time);
        let names: Vec<u32> = running.map(|span| span.name).collect();
        *self.known.entry(names).or_insert_with_key(|names| {
            let text = describe(names.iter().map(|&name| &*self.texts[name as usize]).collect());
            self.spent += text.len();
            labels.number(&text)
        })
    }
}

/// The summary is the operator that the program called, and the span that it was called in.
fn describe(names: Vec<&str>) -> String {
    let operators = names.iter().take_while(|name| name.starts_with("aten::")).count();
    let summary = &names[operators.saturating_sub(1)..names.len().min(operators + 1)];
    let mut text = summary.join(" in ");
    if names.len() > 1 {
        text.extend(names.iter().flat_map(|name| ["\n", name]));
    }
    text
}
