//! Turns a snapshot's stack frames into labels: a summary line, then one frame a line.
//!
//! Most of a real stack is the dispatcher and the interpreter. What people look for is their Python
//! code, the operator, and the autograd node, so only those are kept where there are any.
//! A stack that is still too long is cut, but never loses the innermost frame of the user's code.

use std::collections::HashMap;

use super::pickle::{Pickle, Value};
use crate::read::{ReadError, printable, shortened};
use crate::trace::Interner;

const MAX_FRAMES: usize = 32;
const MAX_CHARS: usize = 200;
/// A Python file with one of these in its path belongs to a package or to Python itself.
const LIBRARY_PATHS: [&str; 4] = ["site-packages", "dist-packages", "/lib/python3", "<frozen "];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    UserPython,
    LibraryPython,
    Operator,
    AutogradNode,
    Other,
}

struct Frame {
    kind: Kind,
    summary: String,
    line: String,
}

/// Remembers what it has seen, since a snapshot repeats few frames and stacks very many times.
#[derive(Default)]
pub(super) struct Stacks {
    frames: HashMap<Value, Frame>,
    by_list: HashMap<Value, u32>,
    by_frames: HashMap<Vec<Value>, u32>,
}

impl Stacks {
    /// The label for a list of frames, innermost first; 0 if it is empty.
    pub(super) fn label(
        &mut self,
        pickle: &Pickle,
        list: Value,
        labels: &mut Interner,
    ) -> Result<u32, ReadError> {
        if let Some(&label) = self.by_list.get(&list) {
            return Ok(label);
        }
        let values = pickle.list(list)?.unwrap_or_default();
        let label = match self.by_frames.get(values) {
            Some(&label) => label,
            None => {
                let text = self.describe(pickle, values)?;
                pickle.spend(text.len() / 8)?;
                *self.by_frames.entry(values.to_vec()).or_insert(labels.number(&text))
            }
        };
        self.by_list.insert(list, label);
        Ok(label)
    }

    fn describe(&mut self, pickle: &Pickle, values: &[Value]) -> Result<String, ReadError> {
        for &value in values {
            if let std::collections::hash_map::Entry::Vacant(entry) = self.frames.entry(value) {
                entry.insert(Frame::read(pickle, value)?);
            }
        }
        let mut frames: Vec<&Frame> = values.iter().map(|value| &self.frames[value]).collect();
        if frames.iter().any(|frame| frame.kind != Kind::Other) {
            frames.retain(|frame| frame.kind != Kind::Other);
        }
        let first = |kind| frames.iter().find(|frame| frame.kind == kind);
        let operator = frames.iter().take_while(|frame| frame.kind == Kind::Operator).last();
        let place = (first(Kind::AutogradNode).or(first(Kind::UserPython)))
            .or(first(Kind::LibraryPython))
            .or(first(Kind::Other));
        let summary: Vec<_> = operator.iter().chain(&place).map(|frame| &*frame.summary).collect();
        let mut text = summary.join(" in ");
        for frame in frames.iter().take(MAX_FRAMES) {
            text.extend(["\n", &frame.line]);
        }
        if frames.len() > MAX_FRAMES {
            text += "\n…";
            let own = frames.iter().position(|frame| frame.kind == Kind::UserPython);
            if let Some(own) = own.filter(|&own| own >= MAX_FRAMES) {
                text.extend(["\n", &frames[own].line]);
            }
        }
        Ok(text)
    }
}

impl Frame {
    fn read(pickle: &Pickle, frame: Value) -> Result<Self, ReadError> {
        let text = |key| {
            let text = pickle.get(frame, key)?.and_then(|value| pickle.text(value)).unwrap_or("?");
            pickle.spend(text.len().min(4 * MAX_CHARS) / 64).map(|()| text)
        };
        let (name, file) = (text("name")?, text("filename")?);
        let name = printable(&shortened(name, MAX_CHARS));
        let number = pickle.get(frame, "line")?.and_then(|value| pickle.int(value)).unwrap_or(0);
        let function = name.split('(').next().unwrap_or_default();
        let between = |start, end| function.strip_prefix(start)?.strip_suffix(end);

        if file.ends_with(".py") || file.starts_with('<') {
            let tail = file.char_indices().nth_back(MAX_CHARS).map_or(0, |(start, _)| start);
            let file = printable(&file[tail..]);
            let base = file.rsplit(['/', '\\']).next().unwrap_or_default();
            let library = LIBRARY_PATHS.iter().any(|part| file.contains(part));
            return Ok(Self {
                kind: if library { Kind::LibraryPython } else { Kind::UserPython },
                summary: format!("{name} ({base}:{number})"),
                line: format!("{name} ({file}:{number})"),
            });
        }
        let (kind, line) = if let Some(operator) = between("at::_ops::", "::call") {
            (Kind::Operator, format!("aten::{operator}"))
        } else if let Some(node) = between("torch::autograd::generated::", "::apply") {
            (Kind::AutogradNode, node.to_owned())
        } else {
            (Kind::Other, name.clone())
        };
        Ok(Self { kind, summary: line.clone(), line })
    }
}
