//! What can be learnt from C++ text without a preprocessor.
//!
//! Conditions are not evaluated, so every branch counts: a scan may see more than the compiler
//! will, and never less.

use std::collections::HashSet;

/// An `#include`, or a `__has_include`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Include {
    pub(crate) name: String,
    /// Whether it is written `"name"`, which is also looked for beside the file that includes it.
    pub(crate) is_quoted: bool,
}

/// What one or more files say.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    /// Every identifier outside comments and literals.
    pub(crate) words: HashSet<String>,
    /// The names after `#define`.
    pub(crate) macros: HashSet<String>,
    /// The types, namespaces and variables that the text seems to declare.
    pub(crate) declared: HashSet<String>,
    /// Whether the text defines `int64_t` or its kind as `long long`, where nvcc has `long`.
    pub(crate) has_long_long_integers: bool,
    /// Whether a header may be included that the scan cannot name, as by `#include MACRO`.
    pub(crate) hides_includes: bool,
    /// Whether some code is under a test of `__CUDA_ARCH__` that has no `#else`.
    pub(crate) needs_architecture: bool,
}

impl Facts {
    /// Adds what a file says, and gives its includes.
    pub(crate) fn read(&mut self, text: &str) -> Vec<Include> {
        let code = self.without_comments(text);
        let (mut includes, mut tokens) = (Vec::new(), Vec::new());
        // For each open `#if`, whether it tests the architecture and has had no `#else`.
        let mut conditions = Vec::new();
        for line in code.lines() {
            let Some(directive) = line.trim_start().strip_prefix('#') else {
                tokens.extend(split(line));
                continue;
            };
            let mut words = split(directive);
            let (name, tests) = (words.next().unwrap_or_default(), line.contains("__CUDA_ARCH__"));
            let mut operands: Vec<_> = directive.split("__has_include").skip(1).collect();
            match (name, conditions.last_mut()) {
                ("include" | "include_next" | "import", _) => {
                    let include = parse_include(&directive.trim_start()[name.len()..]);
                    self.hides_includes |= include.is_none();
                    includes.extend(include);
                    continue;
                }
                ("define", _) => self.macros.extend(words.clone().next().map(str::to_owned)),
                ("if" | "ifdef" | "ifndef", _) => conditions.push(tests),
                ("elif", Some(open)) => *open |= tests,
                ("else", Some(open)) => *open = false,
                ("endif", _) => self.needs_architecture |= conditions.pop().unwrap_or_default(),
                _ => {}
            }
            operands.retain_mut(|operand| {
                let inside = operand.trim_start_matches("_next").trim_start().strip_prefix('(');
                inside.map(|inside| *operand = inside).is_some()
            });
            for include in operands.into_iter().map(parse_include) {
                self.hides_includes |= include.is_none();
                includes.extend(include);
            }
            words.for_each(|word| self.mention(word));
        }
        self.find_declarations(&tokens);
        tokens.into_iter().for_each(|token| self.mention(token));
        includes
    }

    fn mention(&mut self, token: &str) {
        if token.starts_with(is_word) && !self.words.contains(token) {
            self.words.insert(token.to_owned());
        }
    }

    fn find_declarations(&mut self, tokens: &[&str]) {
        let defines_long_long = |statement: &[&str]| {
            let has = |words: &[&str]| statement.iter().any(|token| words.contains(token));
            has(&["typedef", "using"])
                && has(&["int64_t", "uint64_t", "intptr_t", "uintptr_t"])
                && statement.windows(2).any(|pair| pair == ["long", "long"])
        };
        self.has_long_long_integers |= tokens.split(|token| *token == ";").any(defines_long_long);
        let mut in_typedef = false;
        for window in tokens.windows(4) {
            in_typedef |= window[0] == "typedef";
            match *window {
                [_, _, name, ";"] if std::mem::take(&mut in_typedef) => self.declare(name),
                [_, "}", name, ";"]
                | [_, "struct" | "class" | "namespace" | ")", name, "{"]
                | ["struct" | "class" | "namespace", name, "{", _] => self.declare(name),
                [kind, name, "=", next] if kind.starts_with(is_word) && next != "=" => {
                    self.declare(name);
                }
                _ => {}
            }
        }
    }

    fn declare(&mut self, name: &str) {
        self.declared.extend(name.starts_with(is_word).then(|| name.to_owned()));
    }

    /// The text with its continued lines joined, and a space for each comment.
    fn without_comments(&mut self, text: &str) -> String {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let text = text.replace("\\\n", "");
        let (mut code, mut rest) = (String::with_capacity(text.len()), text.as_str());
        while let Some(start) = rest.find(['/', '"', '\'']) {
            code += &rest[..start];
            rest = &rest[start..];
            let length = if rest.starts_with("//") {
                rest.find('\n').unwrap_or(rest.len())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                code.push(' ');
                comment.find("*/").map_or(rest.len(), |end| end + 4)
            } else {
                // A raw string may span lines, and hold what looks like the start of a comment.
                self.hides_includes |= rest.starts_with('"') && code.ends_with('R');
                let length = literal_length(rest);
                code += &rest[..length];
                length
            };
            rest = &rest[length..];
        }
        code + rest
    }
}

fn parse_include(operand: &str) -> Option<Include> {
    let operand = operand.trim_start();
    let is_quoted = operand.starts_with('"');
    let (name, _) =
        operand.strip_prefix(['"', '<'])?.split_once(if is_quoted { '"' } else { '>' })?;
    Some(Include { name: name.to_owned(), is_quoted })
}

pub(crate) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The length of the string or character that the text starts with, or else of its first mark.
fn literal_length(text: &str) -> usize {
    let first = text.chars().next().unwrap_or_default();
    let mut escaped = false;
    let closes = |c| {
        let closes = c == '\n' || !escaped && c == first;
        escaped = !escaped && c == '\\';
        closes
    };
    let end = ['"', '\''].contains(&first).then(|| text[1..].find(closes)).flatten();
    end.filter(|end| text[end + 1..].starts_with(first)).map_or(first.len_utf8(), |end| end + 2)
}

/// The words, literals and single marks of a text that has no comments.
pub(crate) fn split(mut rest: &str) -> impl Iterator<Item = &str> + Clone {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match is_word(rest.chars().next()?) {
            true => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            false => literal_length(rest),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(text: &str) -> (Facts, Vec<String>) {
        let mut facts = Facts::default();
        let names = facts.read(text).into_iter().map(|include| include.name).collect();
        (facts, names)
    }

    #[test]
    fn includes_are_found_however_they_are_written() {
        let (facts, names) = scan(
            "\u{feff}#include<a>\r\n /* c\n */ # inc\\\r\nlude \"b c\" // d\n// #include <no>\n\
             auto s = \"/*\"; int n = 1'0;\n#if defined(__has_include) && __has_include (<e>)\n#endif",
        );
        assert_eq!(names, ["a", "b c", "e"]);
        assert!(!facts.hides_includes && facts.words.contains("n") && !facts.words.contains("no"));
    }

    #[test]
    fn an_include_that_cannot_be_named_is_noticed() {
        for text in ["#include NAME", "#if __has_include(NAME)", "auto s = R\"(\n/*)\";"] {
            assert!(scan(text).0.hides_includes, "{text}");
        }
    }

    #[test]
    fn declarations_are_told_from_uses() {
        let (facts, _) = scan(
            "namespace a { typedef long b; using c = int; const float d = 1; struct alignas(2) e {};
             enum E : f {}; g x; bool y() { return h == 1; } }",
        );
        let mut declared = Vec::from_iter(facts.declared);
        declared.sort();
        assert_eq!(declared, ["a", "b", "c", "d", "e"]);
    }

    #[test]
    fn a_test_of_the_architecture_is_optional_if_it_has_another_branch() {
        let needs = |text| scan(text).0.needs_architecture;
        assert!(needs("#if __CUDA_ARCH__ > 1\n#if A\n#else\n#endif\n#endif"));
        assert!(!needs("#if A\n#ifdef __CUDA_ARCH__\n#else\n#endif\n#endif"));
    }

    #[test]
    fn any_prefix_of_a_text_can_be_scanned() {
        let text = "#include \"é\"\n#endif\n'\\é' \"é\\\"\" /* é */ typedef é é; //\\\n#";
        let found = text.char_indices().map(|(end, _)| scan(&text[..end]).1.len());
        assert_eq!(found.max(), Some(1));
    }
}
