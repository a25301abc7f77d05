//! The edits that only a build for the sanitizer gets.

use std::collections::HashMap;

use super::{BOUNDS, Pass, Scope, is_word};

/// `include/hooks.h` defines this, which tells a lane that returned from one that went astray.
const NOTE_RETURN: &str = "__strex_note_return";

#[derive(Default)]
pub(super) struct Marks<'a> {
    can_note_returns: bool,
    /// The arguments of each kernel's `__launch_bounds__`, by its path.
    bounds: HashMap<String, String>,
    /// The shared arrays in scope: each name, the depth of its scope, and the end of its declaration.
    shared: Vec<(&'a str, usize, usize)>,
}

impl Marks<'_> {
    /// Forgets the names of the scopes that have ended.
    pub(super) fn leave(&mut self, depth: usize) {
        self.shared.retain(|&(_, own, _)| own <= depth);
    }
}

impl Pass<'_> {
    pub(super) fn mark(&mut self, index: usize) {
        match (self.at(index), self.at(index + 1)) {
            (BOUNDS, _) => {
                let end = self.after_group(index + 1).unwrap_or(index);
                self.edits.extend((index..end).map(|index| (index, String::new())));
            }
            (NOTE_RETURN, _) => self.marks.can_note_returns = true,
            ("return", ";") if self.marks.can_note_returns => {
                self.edits.push((index, format!("for (::__strex::{NOTE_RETURN}();;) return")));
            }
            (name, "[") if self.is_shared_array(name, index) => self.decay(name, index),
            _ => {}
        }
    }

    fn is_shared_array(&self, name: &str, index: usize) -> bool {
        let is_declared = |&(shared, _, end): &(&str, _, usize)| shared == name && end < index;
        self.marks.shared.iter().any(is_declared)
            && match (self.at(index - 2), self.at(index - 1)) {
                (_, ".") | ("-", ">") | (":", ":") => false,
                (_, "return" | "else" | "do") => true,
                // After a type, it declares something else of that name.
                (_, before) => !before.chars().all(is_word),
            }
    }

    /// Subscripts a pointer in place of a shared array, which the compiler then does not check. The
    /// sanitizer does, by its bytes, and can name it. `tile[0][i]` may run over all of the rows.
    fn decay(&mut self, name: &str, index: usize) {
        if [2, 3, 4].map(|step| self.at(index + step)) == ["0", "]", "["] {
            self.edits.extend([(index, format!("(+{name}")), (index + 3, "])".into())]);
        } else {
            self.edits.push((index, format!("(+{name})")));
        }
    }

    /// Notes the arrays that a function declares between those tokens.
    pub(super) fn note_shared(&mut self, marker: usize, end: usize) {
        if matches!(self.scopes.last(), Some(Scope::Other)) {
            let pairs = self.tokens[marker..end].windows(2);
            let arrays = pairs.filter(|pair| pair[1] == "[" && pair[0].chars().all(is_word));
            self.marks.shared.extend(arrays.map(|pair| (pair[0], self.scopes.len(), end)));
        }
    }

    /// Notes the launch bounds of the declaration that ends at `end`.
    pub(super) fn note_bounds(&mut self, end: usize, path: &str) {
        let arguments = |marker: usize| {
            let close = self.after_group(marker + 1)? - 1;
            let text = self.source.get(self.offset(marker + 1) + 1..self.offset(close))?;
            Some(Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))).join(" "))
        };
        if let Some(bounds) =
            (self.start..end).find(|&at| self.at(at) == BOUNDS).and_then(arguments)
        {
            self.marks.bounds.insert(path.into(), bounds);
        }
    }

    /// The start of a kernel's body, which gives its parameters' names and its launch bounds.
    pub(super) fn begin_kernel(&mut self, open: usize, path: &str) -> Option<String> {
        let (mut names, mut depth) = (vec![""], 0);
        for &token in &self.tokens[open + 1..self.after_group(open)? - 1] {
            match token {
                "(" | "[" | "<" => depth += 1,
                ")" | "]" | ">" => depth -= 1,
                "," if depth == 0 => names.push(""),
                _ if depth == 0 && token.chars().all(is_word) => *names.last_mut()? = token,
                _ => {}
            }
        }
        let bounds = self.marks.bounds.remove(path).unwrap_or("0".into());
        Some(format!("{{ ::__strex_begin_kernel(\"{}\", {bounds});", names.join(",")))
    }
}
