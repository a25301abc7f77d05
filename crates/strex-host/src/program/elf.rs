//! Reading the sections and symbols of a 64-bit, little-endian ELF library.

use std::ops::Range;

const SHT_SYMTAB: usize = 2;
const SHT_DYNAMIC: usize = 6;
const STT_OBJECT: u8 = 1;
const STT_TLS: u8 = 6;
const STT_GNU_IFUNC: u8 = 10;

/// `DT_INIT`, `DT_FINI`, `DT_INIT_ARRAY`, `DT_FINI_ARRAY` and `DT_PREINIT_ARRAY`.
const LOADER_TAGS: [usize; 5] = [12, 13, 25, 26, 32];

/// The sections that stay writable. The loader protects others, such as `.data.rel.ro`.
const WRITABLE: [&[u8]; 2] = [b".data", b".bss"];

/// A library's sections. Each method gives `None` if the file is malformed.
pub(super) struct Elf<'a>(Vec<Section<'a>>);

struct Section<'a> {
    name: &'a [u8],
    kind: usize,
    /// For a table of symbols, the index of the section that has their names.
    link: usize,
    /// Empty or meaningless for a section that takes no room in the file.
    contents: &'a [u8],
    /// Its distances from the address at which the library is loaded.
    offsets: Range<usize>,
}

/// A symbol that the library defines.
pub(super) struct Symbol<'a> {
    pub(super) name: &'a [u8],
    /// Its distance from the address at which the library is loaded, or from the start of the
    /// library's thread-local variables.
    pub(super) offset: usize,
    pub(super) size: usize,
    kind: u8,
    pub(super) section: &'a [u8],
}

fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..at + size)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

fn string(table: &[u8], at: usize) -> Option<&[u8]> {
    table.get(at..)?.split(|&byte| byte == 0).next()
}

impl<'a> Elf<'a> {
    pub(super) fn parse(file: &'a [u8]) -> Option<Self> {
        file.strip_prefix(b"\x7fELF\x02\x01")?;
        let headers = file.get(number(file, 0x28, 8)?..)?.chunks_exact(64);
        let headers = headers.take(number(file, 0x3c, 2)?);
        let contents = |header| file.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
        let names = contents(headers.clone().nth(number(file, 0x3e, 2)?)?)?;
        let section = |header| {
            let start = number(header, 16, 8)?;
            Some(Section {
                offsets: start..start + number(header, 32, 8)?,
                name: string(names, number(header, 0, 4)?)?,
                kind: number(header, 4, 4)?,
                link: number(header, 40, 4)?,
                contents: contents(header).unwrap_or_default(),
            })
        };
        headers.map(section).collect::<Option<_>>().map(Self)
    }

    fn sections(&self, kind: usize) -> impl Iterator<Item = &Section<'a>> {
        self.0.iter().filter(move |section| section.kind == kind)
    }

    /// The contents of the section of that name, and its place in the loaded library.
    pub(super) fn section(&self, name: &str) -> Option<(&'a [u8], Range<usize>)> {
        let section = self.0.iter().find(|section| section.name == name.as_bytes())?;
        Some((section.contents, section.offsets.clone()))
    }

    pub(super) fn symbols(&self) -> Option<Vec<Symbol<'a>>> {
        let mut symbols = Vec::new();
        for table in self.sections(SHT_SYMTAB) {
            let names = self.0.get(table.link)?.contents;
            for entry in table.contents.chunks_exact(24) {
                let index = number(entry, 6, 2)?;
                if index != 0 {
                    symbols.push(Symbol {
                        name: string(names, number(entry, 0, 4)?)?,
                        offset: number(entry, 8, 8)?,
                        size: number(entry, 16, 8)?,
                        kind: entry[4] & 15,
                        section: self.0.get(index).map_or(&[], |section| section.name),
                    });
                }
            }
        }
        Some(symbols)
    }

    /// Whether it has an initialiser, a finaliser or an indirect function's resolver.
    pub(super) fn runs_code_when_loaded(&self) -> Option<bool> {
        let entries = self.sections(SHT_DYNAMIC).flat_map(|table| table.contents.chunks_exact(16));
        let mut tags = entries.filter_map(|entry| number(entry, 0, 8));
        let has_resolver = self.symbols()?.iter().any(|symbol| symbol.kind == STT_GNU_IFUNC);
        Some(has_resolver || tags.any(|tag| LOADER_TAGS.contains(&tag)))
    }
}

impl Symbol<'_> {
    pub(super) fn is_writable_variable(&self) -> bool {
        self.kind == STT_OBJECT && self.size > 0 && WRITABLE.contains(&self.section)
    }

    pub(super) fn is_thread_local(&self) -> bool {
        self.kind == STT_TLS && self.size > 0
    }
}
