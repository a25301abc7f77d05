//! Reading keys and values out of text that people have pasted.
//!
//! A key is given in lower case. It matches in any letter case and across a line break, and each of
//! its spaces matches any run of spaces and underscores, or none: `pci bus id` matches `pciBusID`.

use crate::{Architecture, Capability, decimal};

/// Quotation marks, and the backslash that escapes one in a notebook or a device list.
const QUOTES: [char; 3] = ['"', '\'', '\\'];

/// The keys that can follow a name with no comma before them.
const AFTER_NAME: &[&str] =
    &["pci bus id", "compute capability", "major :", "rocm amd", "amdgpu isa"];

/// What follows `key`, if `text` starts with it.
pub(super) fn strip<'a>(mut text: &'a str, key: &str) -> Option<&'a str> {
    for (position, wanted) in key.char_indices() {
        if wanted == ' ' {
            text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '_');
        } else {
            if position > 0 {
                text = text.trim_start_matches(['\r', '\n']);
            }
            text = text.strip_prefix(|c: char| c.to_ascii_lowercase() == wanted)?;
        }
    }
    Some(text)
}

/// What precedes the first `key` in `text`, and what follows it.
pub(super) fn split<'a>(text: &'a str, key: &str) -> Option<(&'a str, &'a str)> {
    text.char_indices().find_map(|(at, _)| Some((&text[..at], strip(&text[at..], key)?)))
}

/// The text from the value of `key` on, past any colon, equals sign and quotation marks.
pub(super) fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let between = |c: char| c.is_whitespace() || QUOTES.contains(&c) || matches!(c, ':' | '=');
    Some(split(text, key)?.1.trim_start_matches(between))
}

/// The number at the start of `text`, and what follows it.
pub(super) fn number<T: std::str::FromStr>(text: &str) -> Option<(T, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((decimal(&text[..text.len() - rest.len()])?, rest))
}

/// The run of letters, digits and `also` at the start of `text`, less a sentence's punctuation.
fn word<'a>(text: &'a str, also: &str) -> &'a str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !also.contains(c));
    text[..end.unwrap_or(text.len())].trim_end_matches(['.', ':'])
}

/// Splits `text` where the quotation, bracket or line that it starts in ends.
pub(super) fn enclosed(text: &str) -> (&str, &str) {
    let mut depth = 0;
    let end = text.char_indices().find(|&(at, c)| {
        if text[at..].starts_with("'s ") {
            return false;
        }
        depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        depth < 0 || QUOTES.contains(&c) || matches!(c, '`' | '”') || is_unprintable(c)
    });
    text.split_at(end.map_or(text.len(), |(at, _)| at))
}

pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control() && c != '\t'
}

/// The name at the start of `text`, and what follows it. A name can hold commas and brackets.
pub(super) fn name(text: &str) -> (&str, &str) {
    let starts_field = |rest: &str| {
        let in_key = |c: char| c.is_ascii_alphabetic() || c.is_whitespace() || c == '_';
        rest.strip_prefix(',').is_some_and(|key| key.trim_start_matches(in_key).starts_with(':'))
    };
    let ends_name = |&at: &usize| {
        let rest = &text[at..];
        let after_space = rest.strip_prefix(char::is_whitespace).filter(|_| at > 0);
        rest.starts_with(is_unprintable)
            || starts_field(rest)
            || after_space.is_some_and(|key| AFTER_NAME.iter().any(|k| strip(key, k).is_some()))
    };
    let end = text.char_indices().map(|(at, _)| at).find(ends_name);
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (name.trim().trim_end_matches(',').trim_end(), rest)
}

/// Cuts `text` after the value of its bus id, unless another field follows that.
pub(super) fn fields(text: &str) -> &str {
    let Some(id) = value(text, "pci bus id") else { return text };
    let rest = id.trim_start_matches(|c: char| c != ',' && !c.is_whitespace()).trim_start();
    let goes_on = rest.starts_with(',') || AFTER_NAME.iter().any(|key| strip(rest, key).is_some());
    if goes_on { text } else { &text[..text.len() - rest.len()] }
}

/// The `[DOMAIN:]BUS:DEVICE.FUNCTION` at the start of `text`.
pub(super) fn bus_id(text: &str) -> Option<&str> {
    let id = word(text, ":.");
    let (address, function) = id.split_once('.')?;
    let hex = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    (address.contains(':') && address.split(':').all(hex) && hex(function)).then_some(id)
}

/// The first architecture in `text`. A gfx target counts under any key, and before a capability,
/// since HIP makes one up for AMD cards.
pub(super) fn architecture(text: &str) -> Option<Architecture> {
    let target = split(text, "gfx").and_then(|(before, _)| {
        word(&text[before.len()..], ":+-").parse().ok().map(Architecture::Amd)
    });
    target.or_else(|| capability(text).map(Architecture::Cuda))
}

fn capability(text: &str) -> Option<Capability> {
    let Some(stated) = value(text, "compute capability") else {
        let part = |key| Some(number(value(text, key)?)?.0);
        return Some(Capability::new(part("major")?, part("minor")?));
    };
    let Some(pair) = stated.strip_prefix(['(', '[']) else {
        return word(stated, "._").parse().ok();
    };
    let (major, rest) = number(pair)?;
    Some(Capability::new(major, number(strip(rest, ", ")?)?.0))
}
