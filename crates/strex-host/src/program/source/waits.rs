//! Guessing from a function's text whether it waits for other threads, at a barrier or a wave function.
//!
//! The guess only chooses how a kernel is optimised. A wrong one costs speed, and changes no result.

use std::collections::HashSet;

/// Whether the name is that of a built-in function that waits, or of such a cooperative group's method.
fn is_built_in(name: &str) -> bool {
    let is_wave_function = name.starts_with("__") && name.ends_with("_sync");
    let starts = ["__syncthreads", "__syncwarp", "shfl"];
    is_wave_function || name == "sync" || starts.iter().any(|start| name.starts_with(start))
}

/// The functions that have been defined so far and that wait.
#[derive(Default)]
pub(super) struct Waiters<'a>(HashSet<&'a str>);

impl<'a> Waiters<'a> {
    /// Whether a function's body calls one that waits.
    pub(super) fn are_called_in(&self, body: &[&str]) -> bool {
        let waits = |name| is_built_in(name) || self.0.contains(name);
        body.windows(2).any(|pair| matches!(pair[1], "(" | "<") && waits(pair[0]))
    }

    /// Takes note of a function's definition.
    pub(super) fn define(&mut self, name: &'a str, body: &[&str]) {
        // An operator's name is a mark, which most functions have.
        if name.starts_with(super::is_word) && self.are_called_in(body) {
            self.0.insert(name);
        }
    }
}
