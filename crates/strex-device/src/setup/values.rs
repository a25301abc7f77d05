//! Reading the values of variables as people type them. An error is what was expected instead.

use std::str::FromStr;

use strex_desc::{ByteSize, Capability};

use super::options::Sanitize;
use super::{AllocatorPolicy, MemoryKind};

pub(super) type Parsed<T> = Result<T, &'static str>;

/// Drops the spaces, byte-order mark and quotation marks that env files and Windows leave in.
pub(super) fn bare(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map_or(text, str::trim)
}

pub(super) fn text<T: From<String>>(text: &str) -> Parsed<T> {
    Ok(text.to_owned().into())
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("true or false"),
    }
}

pub(super) fn count<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| "a whole number, 0 or more")
}

pub(super) fn capability(text: &str) -> Parsed<Capability> {
    let major_alone = || text.parse().map(|major| Capability::new(major, 0));
    text.parse().or_else(|_| major_alone()).map_err(|_| "a compute capability, such as 7.5")
}

pub(super) fn fraction(text: &str) -> Parsed<f64> {
    let number = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    number.ok().filter(is_fraction).ok_or("a number above 0 and at most 1, such as 0.5")
}

pub(super) fn is_fraction(number: &f64) -> bool {
    *number > 0.0 && *number <= 1.0
}

/// A size. A small number with no unit is refused: its writer may have meant bytes, MiB or GiB.
pub(super) fn size(text: &str) -> Parsed<ByteSize> {
    let is_clear = |size: &ByteSize| has_unit(text) || size.0 == 0 || size.0 >= 1 << 20;
    text.parse().ok().filter(is_clear).ok_or("a size with its unit, such as 512MiB or 4GiB")
}

/// The value of a variable whose name ends in `_MB`. A unit of its own is honoured.
pub(super) fn mebibytes(text: &str) -> Parsed<ByteSize> {
    let size = if has_unit(text) { text.parse() } else { format!("{text}MiB").parse() };
    size.map_err(|_| "a number of MiB, such as 2048")
}

fn has_unit(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_alphabetic())
}

pub(super) fn above_zero(size: ByteSize) -> Parsed<ByteSize> {
    if size.0 > 0 { Ok(size) } else { Err("a size above 0") }
}

/// `4GiB,4GiB;;1GiB`: semicolons part the cards, and commas the limits on one card.
pub(super) fn virtual_devices(text: &str) -> Parsed<Vec<Vec<ByteSize>>> {
    let limits = |card| list(card).map(|limit| size(limit).and_then(above_zero)).collect();
    let cards: Parsed<_> = text.trim_end_matches(';').split(';').map(limits).collect();
    cards.map_err(|_| "sizes with units, with semicolons between cards, such as 4GiB,4GiB;2GiB")
}

/// The entries between commas, less any that are blank.
pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

pub(super) fn policy(text: &str) -> Parsed<AllocatorPolicy> {
    one_of([AllocatorPolicy::Tight, AllocatorPolicy::TensorFlow], text).ok_or("tight or tensorflow")
}

pub(super) fn memory_kind(text: &str) -> Parsed<MemoryKind> {
    one_of([MemoryKind::Regions, MemoryKind::Pages], text).ok_or("regions or pages")
}

pub(super) fn checks(text: &str) -> Parsed<Sanitize> {
    text.parse().map(Sanitize).map_err(|_| {
        "1, 0 or a list of checks, such as no-races; they are bounds, declarations, races, \
         uninitialised, barriers and launches"
    })
}

fn one_of<T: ToString>(choices: [T; 2], text: &str) -> Option<T> {
    choices.into_iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text))
}

/// Prints a size without rounding, so that two settings are equal if they print alike.
pub(super) fn exact(size: &ByteSize) -> String {
    match size.to_string() {
        short if short.parse() == Ok(*size) => short,
        _ if size.0.is_multiple_of(1 << 20) => format!("{} MiB", size.0 >> 20),
        _ => format!("{} B", size.0),
    }
}
