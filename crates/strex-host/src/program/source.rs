//! Turning preprocessed CUDA C++ into plain C++: finding the kernels, and rewriting `__shared__`.
//!
//! The preprocessor has already removed comments and expanded macros. Edits add and remove no line
//! break, so the compiler's log keeps the user's line numbers. Text that is not understood is left
//! for the compiler to reject.

use std::collections::HashSet;
use std::fmt::Write;

/// The symbol of the table of kernels that [`translate`] appends.
pub(super) const TABLE: &str = "__strex_kernels";

/// Identifiers whose parentheses are not a parameter list.
const SPECIFIERS: [&str; 4] = ["__attribute__", "__attribute", "alignas", "decltype"];

/// A kernel that names one of these never gains from an inlined loop over its threads.
const COOPERATIVE: [&str; 4] = ["__sync", "__shfl", "strex_shfl", "strex_wave"];

/// Plain C++ for the same program, with a table of its `extern "C"` kernels.
pub(super) fn translate(source: &str) -> String {
    let mut pass = Pass { tokens: tokenize(source), ..Pass::default() };
    pass.scan();
    pass.edits.sort_by_key(|&(index, _)| index);
    let (mut text, mut copied) = (String::new(), 0);
    for (index, replacement) in &pass.edits {
        let token = pass.tokens[*index];
        let start = token.as_ptr().addr() - source.as_ptr().addr();
        if start >= copied {
            text += &source[copied..start];
            let _ = write!(text, "{replacement:<0$}", token.len());
            copied = start + token.len();
        }
    }
    let (rest, entries) = (&source[copied..], pass.entries);
    format!(
        "{text}{rest}\n# 1 \"strex_kernels\"\nextern \"C\" __attribute__((visibility(\"default\"))) \
         const __strex::Entry {TABLE}[] = {{\n{entries}{{}}}};\n"
    )
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// Words, literals and single marks, without line markers and pragmas.
fn tokenize(source: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find('\n'),
            '"' | '\'' => quoted_length(rest, first),
            '0'..='9' => rest.find(|c| !is_word(c) && c != '\'' && c != '.'),
            _ if is_word(first) => rest.find(|c| !is_word(c)).map(|end| raw_length(rest, end)),
            _ => Some(1),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        if first != '#' {
            tokens.push(token);
        }
        rest = after.trim_start();
    }
    tokens
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    let end = text[1..].find(|c| {
        let ends = !escaped && (c == quote || c == '\n');
        escaped = !escaped && c == '\\';
        ends
    });
    end.map(|end| end + 2)
}

/// The length of the raw string that a word of `word` bytes opens, or else of the word.
fn raw_length(text: &str, word: usize) -> usize {
    let raw = || {
        let (delimiter, _) = text[word..].strip_prefix('"')?.split_once('(')?;
        let close = format!("){delimiter}\"");
        Some(text.find(&close)? + close.len())
    };
    ["R", "LR", "uR", "UR", "u8R"].contains(&&text[..word]).then(raw).flatten().unwrap_or(word)
}

/// What a pair of braces encloses.
enum Scope {
    Namespace(String),
    Linkage { is_c: bool },
    Other,
}

#[derive(Default)]
struct Pass<'a> {
    tokens: Vec<&'a str>,
    scopes: Vec<Scope>,
    /// The first token of the declaration or statement that is being read.
    start: usize,
    c_names: HashSet<String>,
    edits: Vec<(usize, String)>,
    entries: String,
}

impl<'a> Pass<'a> {
    fn scan(&mut self) {
        for index in 0..self.tokens.len() {
            match self.tokens[index] {
                "__global__" => {
                    let specifier = self.kernel(index).unwrap_or_default();
                    self.edits.push((index, specifier.into()));
                }
                "__shared__" => self.shared(index),
                "{" => self.scopes.push(self.scope(index)),
                "}" => drop(self.scopes.pop()),
                _ => {}
            }
            if matches!(self.tokens[index], "{" | "}" | ";") {
                self.start = index + 1;
            }
        }
    }

    fn at(&self, index: usize) -> &'a str {
        self.tokens.get(index).copied().unwrap_or_default()
    }

    fn find(&self, from: usize, wanted: &[&str]) -> Option<usize> {
        (from..self.tokens.len()).find(|&index| wanted.contains(&self.tokens[index]))
    }

    /// The index after the bracket that closes the one at `open`.
    fn after_group(&self, open: usize) -> Option<usize> {
        let mut depth = 0;
        let length = self.tokens.get(open..)?.iter().position(|token| {
            depth += i32::from(matches!(*token, "(" | "[" | "{"));
            depth -= i32::from(matches!(*token, ")" | "]" | "}"));
            depth == 0
        });
        length.map(|length| open + length + 1)
    }

    fn scope(&self, brace: usize) -> Scope {
        match &self.tokens[self.start..brace] {
            ["extern", language] => Scope::Linkage { is_c: *language == "\"C\"" },
            ["namespace", name @ ..] | ["inline", "namespace", name @ ..] => Scope::Namespace(
                name.iter().take_while(|token| !SPECIFIERS.contains(token)).copied().collect(),
            ),
            _ => Scope::Other,
        }
    }

    /// Adds the kernel to the table if this is the definition of an `extern "C"` one, and then gives
    /// the specifier that keeps the compiler from emitting a copy that nothing calls.
    fn kernel(&mut self, marker: usize) -> Option<&'static str> {
        let mut open = self.find(marker, &["("])?;
        while SPECIFIERS.contains(&self.at(open - 1)) {
            open = self.find(self.after_group(open)?, &["("])?;
        }
        let (name, head) = (self.at(open - 1), &self.tokens[self.start..open]);
        let (mut path, mut is_c) = (String::new(), false);
        for scope in &self.scopes {
            match scope {
                Scope::Namespace(name) if !name.is_empty() => path += &format!("::{name}"),
                Scope::Linkage { is_c: inner } => is_c = *inner,
                _ => {}
            }
        }
        let path = format!("{path}::{name}");
        if (is_c || head.contains(&"\"C\"")) && !head.contains(&"template") {
            self.c_names.insert(path.clone());
        }
        let body = self.find(self.after_group(open)?, &["{", ";"])?;
        if self.at(body) != "{" || !self.c_names.remove(&path) {
            return None;
        }
        let cooperates = |token: &&str| COOPERATIVE.iter().any(|start| token.starts_with(start));
        let by_row = !self.tokens[body..self.after_group(body)?].iter().any(cooperates);
        let _ = writeln!(self.entries, "__strex::entry<&{path}, {by_row}>(\"{name}\"),");
        (!head.contains(&"inline")).then_some("inline")
    }

    /// A CPU thread runs one block at a time, so shared memory is thread-local memory.
    fn shared(&mut self, marker: usize) {
        let end = self.find(marker, &[";"]).unwrap_or(marker);
        let external = (self.start..end).find(|&index| self.at(index) == "extern");
        let array = (marker..end).find(|&index| self.at(index) == "[" && self.at(index + 1) == "]");
        // `alignas` may follow `__shared__`, but not a storage class.
        let aligned = (self.at(marker + 1) == "alignas").then(|| self.after_group(marker + 2));
        let storage = match external.zip(array) {
            Some((external, array)) => {
                self.edits.extend([
                    (external, String::new()),
                    (array - 1, format!("(*const {})", self.at(array - 1))),
                    (array, String::new()),
                    (array + 1, String::new()),
                    (end, " = ::__strex::DynamicShared();".into()),
                ]);
                let is_local = matches!(self.scopes.last(), Some(Scope::Other));
                if is_local { "" } else { "static thread_local" }
            }
            None => "thread_local",
        };
        match aligned.flatten() {
            Some(after) => {
                self.edits.extend([(marker, String::new()), (after - 1, format!(") {storage} "))]);
            }
            None => self.edits.push((marker, storage.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels(source: &str) -> Vec<String> {
        let path =
            |line: &str| Some(line.strip_prefix("__strex::entry<&")?.split_once(',')?.0.into());
        translate(source).lines().filter_map(path).collect()
    }

    #[test]
    fn only_definitions_with_c_linkage_are_kernels() {
        let source = r#"
            extern "C" __global__ void later(int); __global__ void later(int) {}
            extern "C" __global__ void undefined(int);
            __global__ void mangled() {}
            template <class T> __global__ void generic(T) {}
            namespace a::b { namespace { extern "C" { void __global__ __attribute__((x(1))) in() {} } } }
            extern "C" { extern "C++" { __global__ void nested() {} } }"#;
        assert_eq!(kernels(source), ["::later", "::a::b::in"]);
    }

    #[test]
    fn literals_hide_their_text() {
        let source = r#"char a = '"', b = '\\'; int c = 1'0; auto d = "\" { __global__ void d() {}";
            auto e = R"x( " )" extern "C" __global__ void e() { )x";
            extern "C" __global__ void real() {}"#;
        assert_eq!(kernels(source), ["::real"]);
    }

    #[test]
    fn any_prefix_of_a_source_translates_and_keeps_its_lines() {
        let source = "namespace é {\nextern __shared__ alignas(16) float\ns[][2];\nextern \"C\" __global__ \
                      void k(int a) {\n__shared__ alignas(8) int b[2]; R\"(a)\"; '\\''; } }";
        for (end, _) in source.char_indices() {
            let text = translate(&source[..end]);
            let (kept, _) = text.split_once("\n# 1 \"strex_kernels\"").unwrap();
            assert_eq!(kept.matches('\n').count(), source[..end].matches('\n').count());
        }
    }
}
