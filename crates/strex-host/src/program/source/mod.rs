//! Turning preprocessed CUDA C++ into plain C++: finding the kernels, and rewriting `__shared__`.
//!
//! The preprocessor has already removed comments and expanded macros. Edits add and remove no line
//! break, so the compiler's log keeps the user's line numbers. Text that is not understood is left
//! for the compiler to reject.

mod marks;
mod waits;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use strex_compile::names;

use super::checked;

/// The symbol of the table of kernels that [`translate`] appends.
pub(super) const TABLE: &str = "__strex_kernels";

/// The symbol of a checked build's second table, which has each kernel's parameter types.
pub(super) const SIGNATURES: &str = "__strex_signatures";

/// The symbol of a string with the names that several kernels share, separated by spaces.
pub(super) const OVERLOADED: &str = "__strex_overloaded";

/// Only a checked build still has this after preprocessing.
const BOUNDS: &str = "__launch_bounds__";

/// Identifiers whose parentheses are not a parameter list.
const SPECIFIERS: [&str; 5] = ["__attribute__", "__attribute", "alignas", "decltype", BOUNDS];

/// What follows a source to instantiate kernels by their names, in which macros are still expanded.
pub(super) fn instantiate(kernels: &[String]) -> String {
    let line = |(index, name): (usize, &String)| {
        let name = name.trim().trim_start_matches('&');
        format!("\n#line 1 \"{name}\"\nconstexpr auto __strex_instance{index} = &{name};\n")
    };
    kernels.iter().enumerate().map(line).collect()
}

/// Plain C++ for the same program, with a table of kernels: the `extern "C"` ones, those that were
/// given to [`instantiate`] and, `with_cpp`, each other one whose name is not overloaded.
pub(super) fn translate(
    source: &str,
    instances: &[String],
    with_cpp: bool,
    is_checked: bool,
) -> String {
    let mut pass = Pass { source, tokens: tokenize(source), is_checked, ..Pass::default() };
    pass.scan();
    pass.edits.sort_by_key(|&(index, _)| index);
    let (mut text, mut copied) = (String::new(), 0);
    for (index, replacement) in &pass.edits {
        let (token, start) = (pass.tokens[*index], pass.offset(*index));
        if start >= copied {
            text += &source[copied..start];
            let _ = write!(text, "{replacement:<0$}", token.len());
            copied = start + token.len();
        }
    }
    let (rest, mut entries) = (&source[copied..], pass.entries);
    for (index, name) in instances.iter().enumerate() {
        let address = format!("__strex_instance{index}");
        let template = name.split('<').next().unwrap_or_default().rsplit(':').next();
        let by_row = !pass.waiters.are_called_in(&[template.unwrap_or_default().trim(), "("]);
        entries.push(Entry { address, by_row, name: names::canonical(name) });
    }
    let mut overloaded = Vec::new();
    for definitions in pass.cpp_entries.into_values().filter(|_| with_cpp) {
        let is_alone = definitions.len() == 1;
        match definitions.into_iter().flatten().next() {
            Some(entry) if is_alone => entries.push(entry),
            entry => overloaded.extend(entry.map(|entry| entry.name)),
        }
    }
    let export = "extern \"C\" __attribute__((visibility(\"default\")))";
    let table = |element: &str, symbol: &str, row: &dyn Fn(&Entry) -> String| {
        let rows = String::from_iter(entries.iter().map(row));
        format!("{export} {element} const {symbol}[] = {{\n{rows}{{}}}};\n")
    };
    let mut tables = table("__strex::Entry", TABLE, &|Entry { address, by_row, name }| {
        format!("__strex::entry<{address}, {}>(\"{name}\"),\n", *by_row && !is_checked)
    });
    if is_checked {
        let signature = |entry: &Entry| format!("__strex::signature({}),\n", entry.address);
        tables += &table("const char* const*", SIGNATURES, &signature);
    }
    if !overloaded.is_empty() {
        tables += &format!("{export} const char {OVERLOADED}[] = \"{}\";\n", overloaded.join(" "));
    }
    format!("{text}{rest}\n# 1 \"strex_kernels\"\n{tables}")
}

/// A row of the table of kernels.
struct Entry {
    address: String,
    /// Whether it gets a loop over a row of its threads, which the compiler can vectorise. A kernel
    /// that waits for other threads gains nothing from that.
    by_row: bool,
    name: String,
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
    source: &'a str,
    is_checked: bool,
    marks: marks::Marks<'a>,
    waiters: waits::Waiters<'a>,
    tokens: Vec<&'a str>,
    scopes: Vec<Scope>,
    /// The first token of the declaration or statement that is being read.
    start: usize,
    c_names: HashSet<String>,
    edits: Vec<(usize, String)>,
    entries: Vec<Entry>,
    /// The definitions under each name of a C++ kernel. A template or a member has no entry.
    cpp_entries: BTreeMap<String, Vec<Option<Entry>>>,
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
                "{" => {
                    self.note_function(index);
                    self.scopes.push(self.scope(index));
                }
                "}" => {
                    self.scopes.pop();
                    self.marks.leave(self.scopes.len());
                }
                _ if self.is_checked => self.mark(index),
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

    /// Where a token starts in the source.
    fn offset(&self, index: usize) -> usize {
        self.tokens[index].as_ptr().addr() - self.source.as_ptr().addr()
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

    /// The `(` of the first parameter list at or after `from`.
    fn parameter_list(&self, from: usize) -> Option<usize> {
        let mut open = self.find(from, &["("])?;
        while SPECIFIERS.contains(&self.at(open.checked_sub(1)?)) {
            open = self.find(self.after_group(open)?, &["("])?;
        }
        Some(open)
    }

    /// If the brace opens the body of a function that is outside any class, notes whether it waits.
    fn note_function(&mut self, brace: usize) -> Option<()> {
        if self.at(brace.checked_sub(1)?) != ")" || matches!(self.scopes.last(), Some(Scope::Other))
        {
            return None;
        }
        let name = self.at(self.parameter_list(self.start)? - 1);
        let end = self.after_group(brace)?;
        self.waiters.define(name, &self.tokens[brace..end]);
        Some(())
    }

    /// Adds the kernel to the table if this is its definition. For an `extern "C"` one, it then gives
    /// the specifier that keeps the compiler from emitting a copy that nothing calls.
    fn kernel(&mut self, marker: usize) -> Option<&'static str> {
        let open = self.parameter_list(marker)?;
        let (name, head) = (self.at(open - 1), self.tokens[self.start..open].to_vec());
        let (mut path, mut is_c) = (String::new(), false);
        for scope in &self.scopes {
            match scope {
                Scope::Namespace(name) if !name.is_empty() => path += &format!("::{name}"),
                Scope::Linkage { is_c: inner } => is_c = *inner,
                _ => {}
            }
        }
        let mut first = open - 1;
        while first >= 3 && self.tokens[first - 2..first] == [":", ":"] {
            first -= 3;
        }
        let path = format!("{path}::{}", self.tokens[first..open].concat());
        if (is_c || head.contains(&"\"C\"")) && !head.contains(&"template") {
            self.c_names.insert(path.clone());
        }
        let body = self.find(self.after_group(open)?, &["{", ";"])?;
        self.note_bounds(body, &path);
        if self.at(body) != "{" {
            return None;
        }
        let by_row = !self.waiters.are_called_in(&self.tokens[body..self.after_group(body)?]);
        let entry = |name: &str| Entry { address: format!("&{path}"), by_row, name: name.into() };
        if self.is_checked {
            let begin = self.begin_kernel(open, &path)?;
            self.edits.push((body, begin));
        }
        if !self.c_names.remove(&path) {
            let is_member = self.scopes.iter().any(|scope| matches!(scope, Scope::Other));
            let is_plain = !is_member && !head.contains(&"template");
            let own = is_plain.then(|| entry(&path[2..]));
            self.cpp_entries.entry(path).or_default().push(own);
            return None;
        }
        self.entries.push(entry(name));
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
                let section = format!("__attribute__((section(\"{}\")))", checked::POINTER_SECTION);
                match (is_local, self.is_checked) {
                    (true, _) => String::new(),
                    (false, false) => "static thread_local".into(),
                    (false, true) => format!("{section} static thread_local"),
                }
            }
            None => {
                self.note_shared(marker, end);
                "thread_local".into()
            }
        };
        match aligned.flatten() {
            Some(after) => {
                self.edits.extend([(marker, String::new()), (after - 1, format!(") {storage} "))]);
            }
            None => self.edits.push((marker, storage)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels(source: &str) -> Vec<String> {
        let path =
            |line: &str| Some(line.strip_prefix("__strex::entry<&")?.split_once(',')?.0.into());
        translate(source, &[], true, false).lines().filter_map(path).collect()
    }

    #[test]
    fn definitions_are_kernels_unless_they_are_templates_or_overloaded() {
        let source = r#"
            extern "C" __global__ void later(int); __global__ void later(int) {}
            extern "C" __global__ void undefined(int);
            __global__ void mangled() {}
            template <class T> __global__ void generic(T) {}
            __global__ void twice(int) {} __global__ void twice(float) {}
            namespace n { __global__ void outside(); } __global__ void n::outside() {}
            namespace a::b { namespace { extern "C" { void __global__ __attribute__((x(1))) in() {} } } }
            extern "C" { extern "C++" { __global__ void nested() {} } }"#;
        assert_eq!(
            kernels(source),
            ["::later", "::a::b::in", "::mangled", "::n::outside", "::nested"]
        );
    }

    #[test]
    fn only_a_kernel_that_is_not_seen_to_wait_gets_a_loop_over_a_row() {
        let source = "template <int n> float sum(float x) { return __shfl_xor_sync(~0, x, n); }
            float outer(float x) { return sum<1>(x); }
            __global__ void a() { __syncthreads(); }
            __global__ void b() { outer(1); }
            __global__ void c(int sum) { sum = 1; }
            template <int> __global__ void d() { group.sync(); }";
        let text = translate(source, &["d<1>".into()], true, false);
        for entry in ["&::a, false", "&::b, false", "&::c, true", "__strex_instance0, false"] {
            assert!(text.contains(entry), "{entry}: {text}");
        }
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
                      __launch_bounds__(\n1 << 5) void k(int a) {\n__shared__ alignas(8) int b[2]; R\"(a)\"; '\\''; } }";
        for (end, is_checked) in source.char_indices().flat_map(|(i, _)| [(i, false), (i, true)]) {
            let text = translate(&source[..end], &[], true, is_checked);
            let (kept, _) = text.split_once("\n# 1 \"strex_kernels\"").unwrap();
            assert_eq!(kept.matches('\n').count(), source[..end].matches('\n').count());
        }
    }
}
