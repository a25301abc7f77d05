//! The race detector's memory: the last write to each byte, and two reads and two atomics since.
//!
//! Of the accesses that may run side by side, it keeps the oldest and the newest. A later write that
//! follows those two nearly always follows the rest, because threads run in the order of their numbers.
//!
//! Records are kept only for the pages that a kernel touches. A page's cells are as wide as its
//! narrowest access, so an array of floats has one cell for each element.

use std::collections::HashMap;
use std::ops::Range;

use strex_platform::process;

use super::order::{Moment, Order};
use super::written::pieces;

const PAGE_BYTES: u64 = 256;
const TABLE_PAGES: usize = 256;
/// A cell has at most 2 to this power bytes.
const WIDEST: u32 = 4;
/// How many tables are found without hashing.
const RECENT: usize = 256;
/// How many tables' records fit in the memory that `process::check_headroom` finds.
const TABLES_PER_CHECK: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Read,
    /// It may poll a flag that others set atomically.
    VolatileRead,
    Write,
    /// A write that another thread has repeated with the same value.
    Repeated,
    Atomic,
    /// An atomic that is one only for its own block.
    BlockAtomic,
    /// `atomicCAS`. A loop around it starts with a plain read, whose value it then tests.
    Compare,
    /// A `volatile` store after a fence. Two of them race if their values differ.
    Signal,
}

impl Kind {
    const ALL: [Self; 8] = {
        use Kind::*;
        [Read, VolatileRead, Write, Repeated, Atomic, BlockAtomic, Compare, Signal]
    };

    #[inline]
    pub(super) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::VolatileRead)
    }
}

/// An access, packed into twelve bytes. The default is no access.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(super) struct Record {
    stamp: u64,
    /// The offset in the library of the code that made it.
    pub(super) place: u32,
}

impl Record {
    #[inline]
    pub(super) fn new(kind: Kind, at: Moment, place: u32) -> Self {
        Self { stamp: at.clock << 13 | (kind as u64) << 10 | u64::from(at.thread), place }
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        Kind::ALL[(self.stamp >> 10 & 7) as usize]
    }

    #[inline]
    pub(super) fn moment(self) -> Moment {
        Moment { clock: self.stamp >> 13, thread: self.stamp as u32 & 1023 }
    }
}

/// An earlier access that a new one does not follow.
#[derive(Clone, Copy)]
pub(super) enum Conflict {
    Race(Record),
    /// Both are writes, which is a race unless they write the same value.
    Overwrite(Record),
    /// The process has no memory for the access's record.
    NoRoom,
}

/// Each list is empty until the page has an access of its kind.
#[derive(Default)]
struct Page {
    /// A cell has 2 to the power `WIDEST - splits` bytes.
    splits: u32,
    writes: Vec<Record>,
    reads: Vec<[Record; 2]>,
    atomics: Vec<[Record; 2]>,
}

pub(super) struct History {
    tables: Vec<Box<[Page; TABLE_PAGES]>>,
    /// The index of each table, by its number.
    indices: HashMap<u64, usize>,
    recent: [(u64, usize); RECENT],
}

impl History {
    pub(super) fn new() -> Self {
        Self { tables: Vec::new(), indices: HashMap::new(), recent: [(u64::MAX, 0); RECENT] }
    }

    /// Adds an access, and gives one that it conflicts with.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        address: u64,
        bytes: u64,
        visitor: Visitor<'_>,
    ) -> Option<Conflict> {
        let Some(page) = self.page(address / PAGE_BYTES) else { return Some(Conflict::NoRoom) };
        let shift = WIDEST - page.splits;
        // Most accesses are exactly one cell.
        if bytes == 1 << shift && address & (bytes - 1) == 0 {
            return visitor.visit(page, (address % PAGE_BYTES) as usize >> shift);
        }
        self.add_by_cells(address..address + bytes, &Visitor { ..visitor })
    }

    #[inline(never)]
    fn add_by_cells(&mut self, range: Range<u64>, visitor: &Visitor<'_>) -> Option<Conflict> {
        let mut found = None;
        for (number, within) in pieces(range, PAGE_BYTES) {
            let Some(page) = self.page(number) else { return Some(Conflict::NoRoom) };
            let shift = page.fit(&within);
            for cell in within.start >> shift..within.end >> shift {
                match visitor.visit(page, cell as usize) {
                    None => {}
                    overwrite @ Some(Conflict::Overwrite(_)) => found = overwrite,
                    race => return race,
                }
            }
        }
        found
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> Option<&mut Page> {
        let table = number / TABLE_PAGES as u64;
        // Buffers are often a power of two apart.
        let slot = (table ^ table >> 8 ^ table >> 5) as usize % RECENT;
        if self.recent[slot].0 != table {
            self.recent[slot] = (table, self.index(table)?);
        }
        Some(&mut self.tables[self.recent[slot].1][number as usize % TABLE_PAGES])
    }

    #[inline(never)]
    fn index(&mut self, table: u64) -> Option<usize> {
        if let Some(&index) = self.indices.get(&table) {
            return Some(index);
        }
        let index = self.tables.len();
        if (index + 1).is_multiple_of(TABLES_PER_CHECK) {
            process::check_headroom().ok()?;
        }
        self.tables.push(Box::new(std::array::from_fn(|_| Page::default())));
        self.indices.insert(table, index);
        Some(index)
    }
}

impl Page {
    #[inline]
    fn cells(&self) -> usize {
        (PAGE_BYTES as usize >> WIDEST) << self.splits
    }

    /// Splits the cells until the range is whole cells, and gives the logarithm of their width.
    #[inline]
    fn fit(&mut self, range: &Range<u64>) -> u32 {
        let needed = WIDEST.saturating_sub((range.start | range.end).trailing_zeros());
        if needed > self.splits {
            self.split(needed);
        }
        WIDEST - self.splits
    }

    #[inline(never)]
    fn split(&mut self, splits: u32) {
        fn repeat<T: Copy>(cells: &mut Vec<T>, times: usize) {
            *cells = (0..cells.len() * times).map(|index| cells[index / times]).collect();
        }
        let times = 1 << (splits - self.splits);
        repeat(&mut self.writes, times);
        repeat(&mut self.reads, times);
        repeat(&mut self.atomics, times);
        self.splits = splits;
    }
}

#[inline(never)]
fn fill<T: Copy + Default>(list: &mut Vec<T>, cells: usize) {
    *list = vec![T::default(); cells];
}

/// The cell of a list that has `cells` once it is used.
#[inline(always)]
fn entry<T: Copy + Default>(list: &mut Vec<T>, cells: usize, cell: usize) -> &mut T {
    if list.is_empty() {
        fill(list, cells);
    }
    &mut list[cell]
}

/// A new access.
pub(super) struct Visitor<'a> {
    pub(super) kind: Kind,
    pub(super) at: Moment,
    pub(super) place: u32,
    /// Records from before this clock are of other memory.
    pub(super) since: u64,
    pub(super) order: &'a Order,
}

impl Visitor<'_> {
    #[inline(always)]
    fn record(&self) -> Record {
        Record::new(self.kind, self.at, self.place)
    }

    /// Whether the record is of an access that the new one does not follow.
    #[inline(always)]
    fn is_unordered(&self, old: Record) -> bool {
        old.moment().clock >= self.since && !self.order.follows(self.at.thread, old.moment())
    }

    #[inline(always)]
    fn find(
        &self,
        list: &[[Record; 2]],
        cell: usize,
        conflicts: impl Fn(Record) -> bool,
    ) -> Option<Record> {
        // An iterator's `find` is not inlined here.
        let [oldest, newest] = *list.get(cell)?;
        if conflicts(oldest) && self.is_unordered(oldest) {
            return Some(oldest);
        }
        (conflicts(newest) && self.is_unordered(newest)).then_some(newest)
    }

    /// Keeps a record in the first slot if that loses nothing, or else in the second.
    #[inline(always)]
    fn keep(&self, slots: &mut [Record; 2], record: Record) {
        let (oldest, thread) = (slots[0].moment(), record.moment().thread);
        let is_free = oldest.clock < self.since || self.order.follows_in_block(thread, oldest);
        slots[usize::from(!is_free)] = record;
    }

    #[inline(always)]
    fn visit(&self, page: &mut Page, cell: usize) -> Option<Conflict> {
        let (kind, cells) = (self.kind, page.cells());
        let write = page.writes.get(cell).copied().filter(|&old| self.is_unordered(old));
        let race = match kind {
            Kind::Write | Kind::Repeated => return self.write(page, cell, write),
            Kind::Read | Kind::VolatileRead => {
                self.keep(entry(&mut page.reads, cells, cell), self.record());
                let conflicts = |old: Record| kind == Kind::Read && old.kind() != Kind::Compare;
                self.find(&page.atomics, cell, conflicts)
            }
            Kind::Atomic | Kind::BlockAtomic | Kind::Compare | Kind::Signal => {
                let is_out_of_scope = |old: Record| {
                    [kind, old.kind()].contains(&Kind::BlockAtomic)
                        && old.moment().clock < self.order.block_start()
                };
                let conflicts = |old: Record| match old.kind() {
                    Kind::Read => kind != Kind::Compare,
                    other => other == Kind::Repeated,
                };
                let read = self.find(&page.reads, cell, conflicts);
                let race = read.or(self.find(&page.atomics, cell, is_out_of_scope));
                let is_rival = |old: Record| [kind, old.kind()] == [Kind::Signal; 2];
                let rival = self.find(&page.atomics, cell, is_rival);
                self.keep(entry(&mut page.atomics, cells, cell), self.record());
                if let (None, Some(rival)) = (write.or(race), rival) {
                    return Some(Conflict::Overwrite(rival));
                }
                race
            }
        };
        write.or(race).map(Conflict::Race)
    }

    /// `rival` is the last write, unless this one follows it.
    #[inline(always)]
    fn write(&self, page: &mut Page, cell: usize, rival: Option<Record>) -> Option<Conflict> {
        let cells = page.cells();
        *entry(&mut page.writes, cells, cell) = self.record();
        if let Some(atomic) = self.find(&page.atomics, cell, |_| true) {
            return Some(Conflict::Race(atomic));
        }
        // The reads since another thread's write saw the value that this write must repeat.
        if let Some(rival) = rival {
            let repeated = Record::new(Kind::Repeated, rival.moment(), rival.place);
            self.keep(entry(&mut page.reads, cells, cell), repeated);
            return Some(Conflict::Overwrite(rival));
        }
        if let Some(rival) = self.find(&page.reads, cell, |old| old.kind() == Kind::Repeated) {
            return Some(Conflict::Overwrite(rival));
        }
        let read = self.find(&page.reads, cell, |_| true);
        for list in [&mut page.reads, &mut page.atomics] {
            if let Some(slots) = list.get_mut(cell) {
                *slots = Default::default();
            }
        }
        read.map(Conflict::Race)
    }
}
