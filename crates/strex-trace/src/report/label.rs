//! Reads a block's label, to find the line of code that it stands for.
//!
//! A label is one line, or a summary and then a stack with one frame a line. The summary of a stack
//! is `OPERATOR in PLACE` or only `PLACE`, where `PLACE` is one of the frames without its folders.

use crate::read::shortened;

/// The bytes of a stack that the page shows, apart from the frame that the summary names.
const STACK_BUDGET: usize = 4000;
const MAX_CHARS: usize = 500;

#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    pub(super) summary: &'a str,
    pub(super) operator: Option<&'a str>,
    /// The summary without its operator.
    pub(super) place: &'a str,
    stack: &'a str,
    /// The index and the text of the frame that `place` stands for.
    own: Option<(usize, &'a str)>,
}

impl<'a> Label<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let (summary, stack) = text.split_once('\n').unwrap_or((text, ""));
        let parts = summary.split_once(" in ").filter(|_| !stack.is_empty());
        let place = parts.map_or(summary, |(_, place)| place);
        let is_own = |frame: &str| {
            let folders = place.rsplit_once(" (").and_then(|(function, file)| {
                frame.strip_prefix(function)?.strip_prefix(" (")?.strip_suffix(file)
            });
            frame == place || folders.is_some_and(|folders| folders.ends_with(['/', '\\']))
        };
        let own = stack.lines().enumerate().find(|(_, frame)| is_own(frame));
        Self { summary, operator: parts.map(|(operator, _)| operator), place, stack, own }
    }

    /// The same for all labels of one line of code. It tells apart files that share a name.
    pub(super) fn line_of_code(&self) -> &'a str {
        self.own.map_or(self.place, |(_, frame)| frame)
    }

    pub(super) fn has_stack(&self) -> bool {
        !self.stack.is_empty()
    }

    /// Each frame as the page shows it, and whether it is the one that the summary names. That one
    /// is kept however deep it lies.
    pub(super) fn frames(&self) -> impl Iterator<Item = (String, bool)> {
        let own = self.own.map(|(index, _)| index);
        let mut spent = 0;
        self.stack.lines().enumerate().filter_map(move |(index, frame)| {
            let (frame, was_cut) = (brief(frame), spent > STACK_BUDGET);
            spent += frame.len() + 1;
            match (own == Some(index), spent > STACK_BUDGET) {
                (true, _) => Some((frame, true)),
                (false, false) => Some((frame, false)),
                (false, true) => (!was_cut).then(|| ("…".into(), false)),
            }
        })
    }
}

/// Leaves out where Python's packages are installed, which is most of a library frame's length.
fn brief(frame: &str) -> String {
    let short = frame.split_once(" (").and_then(|(function, path)| {
        let (_, file) = path.rsplit_once("-packages")?;
        Some(format!("{function} ({}", file.strip_prefix(['/', '\\'])?))
    });
    shortened(short.as_deref().unwrap_or(frame), MAX_CHARS).into()
}
