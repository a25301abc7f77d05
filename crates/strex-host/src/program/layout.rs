//! What the sanitizer knows of a checked library: where its variables are, and its source lines.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use strex_compile::prelude::FILE_NAME;

use super::checked::{OWN_SECTION, SOURCE_SECTION};
use super::elf::{Elf, Symbol};

/// The thread-local array from which the others are measured.
const DYNAMIC_SHARED: &[u8] = b"_ZN7__strexL14dynamic_sharedE";

/// A variable's name in the source, and its bytes.
pub(crate) type Variable = (Arc<str>, Range<u64>);

pub(crate) struct Layout {
    /// The address at which the library is loaded.
    pub(crate) base: u64,
    /// The `__device__` and `__constant__` variables.
    pub(crate) variables: Vec<Variable>,
    /// The addresses of literals and `const` tables.
    pub(crate) constants: Vec<Range<u64>>,
    /// The `__shared__` variables. Adding the address of the dynamic shared memory, with wrapping,
    /// gives their addresses.
    pub(crate) shared: Vec<Variable>,
    /// The runtime's thread-local variables, measured as `shared` is.
    pub(crate) own: Range<u64>,
    file: Vec<u8>,
}

/// A line of a source file.
pub(crate) struct Line {
    file: String,
    number: u32,
    /// The line itself, if it is in the main source.
    pub(crate) text: Option<String>,
}

impl Layout {
    /// Reads a library that is loaded at `base`. One that is not checked gives `None`.
    pub(super) fn read(file: &[u8], base: u64) -> Option<Self> {
        let elf = Elf::parse(file)?;
        elf.section(SOURCE_SECTION)?;
        let symbols = elf.symbols()?;
        let anchor = symbols.iter().find(|symbol| symbol.name == DYNAMIC_SHARED)?;
        let from_anchor = (anchor.offset as u64).wrapping_neg();
        let variables = |base: u64, is_wanted: &dyn Fn(&Symbol<'_>) -> bool| {
            let variable = |symbol: &Symbol<'_>| {
                let start = base.wrapping_add(symbol.offset as u64);
                let name = last_name(&String::from_utf8_lossy(symbol.name)).into();
                (name, start..start.wrapping_add(symbol.size as u64))
            };
            symbols.iter().filter(|symbol| is_wanted(symbol)).map(variable).collect()
        };
        let is_shared = |symbol: &Symbol<'_>| {
            symbol.is_thread_local()
                && symbol.section != OWN_SECTION.as_bytes()
                && symbol.name != DYNAMIC_SHARED
        };
        let constants =
            [".rodata", ".data.rel.ro"].into_iter().filter_map(|name| elf.section(name));
        // That section is the first of the thread-local ones.
        let own_bytes = elf.section(OWN_SECTION)?.1.len() as u64;
        Some(Self {
            base,
            variables: variables(base, &|symbol| symbol.is_writable_variable()),
            constants: constants
                .map(|(_, at)| base + at.start as u64..base + at.end as u64)
                .collect(),
            shared: variables(from_anchor, &is_shared),
            own: from_anchor..from_anchor.wrapping_add(own_bytes),
            file: file.to_vec(),
        })
    }

    /// The first line that is the user's, among the calls that return to these offsets.
    pub(crate) fn line(&self, returns: impl IntoIterator<Item = u64>) -> Option<Line> {
        let elf = Elf::parse(&self.file)?;
        let contents = |name: &str| elf.section(name).unwrap_or_default().0;
        let section =
            |id: SectionId| Ok::<_, ()>(EndianSlice::new(contents(id.name()), LittleEndian));
        let context = addr2line::Context::from_dwarf(Dwarf::load(section).ok()?).ok()?;
        for offset in returns {
            let probe = offset.saturating_sub(1);
            // The directory of the compilation comes before each name that is not absolute.
            let unit = context.find_dwarf_and_unit(probe).skip_all_loads()?;
            let folder = unit.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default();
            let mut frames = context.find_frames(probe).skip_all_loads().ok()?;
            while let Some(frame) = frames.next().ok()? {
                let location = frame.location.and_then(|at| at.file.zip(at.line));
                let Some((file, number)) = location else { continue };
                let file = file.trim_start_matches(&*folder).trim_start_matches(['.', '/']);
                if !strex_compile::is_own_header(file) {
                    let source = String::from_utf8_lossy(contents(SOURCE_SECTION));
                    let text =
                        source.lines().nth(number as usize - 1).filter(|_| file == FILE_NAME);
                    return Some(Line { file: file.into(), number, text: text.map(Into::into) });
                }
            }
        }
        None
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").field("base", &self.base).finish_non_exhaustive()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}

/// The variable's own name in a C++ symbol: its last word, which follows that word's length.
fn last_name(symbol: &str) -> &str {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return symbol };
    let word_at = |(at, _): (usize, char)| {
        let rest = &mangled[at..];
        let digits = rest.find(|c: char| !c.is_ascii_digit())?;
        let (word, after) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        // An `E` ends a namespace, and a number tells apart two variables of one name.
        let is_end = after == "E" || after.chars().all(|c| c == '_' || c.is_ascii_digit());
        (is_end && word.contains(char::is_alphabetic)).then_some(word)
    };
    mangled.char_indices().rev().find_map(word_at).unwrap_or(symbol)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_gives_its_variables_name() {
        let names = [
            ("table", "table"),
            ("_ZZ4scanE1s", "s"),
            ("_ZZ1kIfLi16EEvPT_E5tile2_0", "tile2"),
            ("_ZN3opsL12partial_sumsE", "partial_sums"),
        ];
        for (symbol, name) in names {
            assert_eq!(last_name(symbol), name);
        }
    }
}
