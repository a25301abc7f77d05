//! The unmapped parts of reserved ranges, and the search for the cheapest place to map.
//!
//! Addresses without memory are *gaps*. A *window* is a stretch of holes and gaps where a request could
//! go. No two gaps are neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::heap::Heap;
use crate::nodes::{Id, State};
use crate::{Request, Tag, round_down, round_up};

/// With more gaps than this, a quick search tries only some of them.
const FEW_GAPS: usize = 128;

/// A quick search tries this many gaps that are just too small for the request, and as many that
/// are just large enough.
const NEAREST: usize = 8;

/// A place where a request could go. Windows sort best first: by cost, and then by address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Window {
    /// The bytes to map.
    pub(crate) cost: u64,
    pub(crate) start: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    by_address: BTreeMap<u64, Id>,
    /// The size and address of each.
    by_size: BTreeSet<(u64, u64)>,
}

impl Gaps {
    /// Makes a held node a gap, merged with those beside it.
    pub(crate) fn add<T: Tag>(&mut self, heap: &mut Heap<T>, mut id: Id) {
        let (prev, next) = (heap.nodes[id].prev, heap.nodes[id].next);
        if heap.nodes[next].state == State::GAP {
            self.remove(heap, next);
            heap.absorb_next(id);
        }
        if heap.nodes[prev].state == State::GAP {
            self.remove(heap, prev);
            heap.absorb_next(prev);
            id = prev;
        }
        let node = &mut heap.nodes[id];
        (node.state, node.tag) = (State::GAP, T::default());
        self.by_address.insert(node.address, id);
        self.by_size.insert((node.size, node.address));
    }

    pub(crate) fn remove<T>(&mut self, heap: &Heap<T>, id: Id) {
        let node = &heap.nodes[id];
        self.by_address.remove(&node.address);
        self.by_size.remove(&(node.size, node.address));
    }

    /// The first gap that reaches into a range, and the part of the range that it covers.
    pub(crate) fn first<T>(&self, heap: &Heap<T>, within: &Range<u64>) -> Option<(Id, Range<u64>)> {
        let before = self.by_address.range(..within.start).next_back();
        let gaps = before.into_iter().chain(self.by_address.range(within.clone()));
        gaps.map(|(&start, &id)| {
            (id, start.max(within.start)..heap.nodes[id].end().min(within.end))
        })
        .find(|(_, stretch)| !stretch.is_empty())
    }

    /// The last gap that starts in a range.
    pub(crate) fn last(&self, within: Range<u64>) -> Option<Id> {
        self.by_address.range(within).next_back().map(|(_, &id)| id)
    }

    /// Whether a quick search can miss the cheapest window.
    pub(crate) fn are_many(&self) -> bool {
        self.by_address.len() > FEW_GAPS
    }

    /// The cheapest window that includes a gap, and only holes that are `usable`.
    ///
    /// A quick search among many gaps looks only around those nearest to the request in size, so its
    /// cost does not grow with the pool.
    pub(crate) fn best_window<T>(
        &self,
        heap: &Heap<T>,
        (request, page): (Request, u64),
        usable: impl Fn(State) -> bool,
        is_quick: bool,
    ) -> Option<Window> {
        let mut search = Search { heap, request, page, usable, run: Vec::new(), best: None };
        if is_quick && self.are_many() {
            let size = (request.padded(), 0);
            let smaller = self.by_size.range(..size).rev().take(NEAREST);
            for (_, address) in smaller.chain(self.by_size.range(size..).take(NEAREST)) {
                search.around(self.by_address[address], request.padded());
            }
        } else {
            let mut searched_to = 0;
            for (&address, &gap) in &self.by_address {
                if address >= searched_to {
                    searched_to = search.around(gap, u64::MAX);
                }
            }
        }
        search.best
    }
}

struct Search<'a, T, F> {
    heap: &'a Heap<T>,
    request: Request,
    page: u64,
    usable: F,
    /// Neighbouring gaps and usable holes, each with the unmapped bytes before it in this run.
    run: Vec<(Id, u64)>,
    best: Option<Window>,
}

impl<T, F: Fn(State) -> bool> Search<'_, T, F> {
    /// Tries the windows in the run of gaps and usable holes around `gap`, up to `reach` bytes to
    /// each side. Only windows that start or end where a node does are tried. Gives the end of the
    /// run.
    fn around(&mut self, gap: Id, reach: u64) -> u64 {
        let Self { heap: Heap { nodes, .. }, request, page, usable, run, best } = self;
        let open = |id: Id| nodes[id].state == State::GAP || usable(nodes[id].state);
        let mut id = gap;
        while open(nodes[id].prev) && nodes[gap].address - nodes[id].address < reach {
            id = nodes[id].prev;
        }
        let (begin, mut end, mut unmapped) = (nodes[id].address, 0, 0);
        run.clear();
        while open(id) && end < nodes[gap].end().saturating_add(reach) {
            run.push((id, unmapped));
            unmapped += if nodes[id].state == State::GAP { nodes[id].size } else { 0 };
            (end, id) = (nodes[id].end(), nodes[id].next);
        }
        if !request.fits(begin, end - begin) {
            return end;
        }
        let unmapped_below = |address: u64| {
            let index = run.partition_point(|&(id, _)| nodes[id].address <= address);
            index.checked_sub(1).map_or(0, |index| {
                let (node, before) = (&nodes[run[index].0], run[index].1);
                let inside = address.min(node.end()) - node.address;
                before + if node.state == State::GAP { inside } else { 0 }
            })
        };
        let starts = run.iter().flat_map(|&(id, _)| {
            let flush_with_end = nodes[id].end().saturating_sub(request.need());
            [request.start_from(nodes[id].address), round_down(flush_with_end, request.align)]
        });
        let windows = starts.filter(|start| (begin..=end - request.need()).contains(start));
        let windows = windows.map(|start| {
            let high = unmapped_below(round_up(start + request.need(), *page));
            Window { cost: high - unmapped_below(round_down(start, *page)), start }
        });
        *best = windows.filter(|window| window.cost > 0).chain(*best).min();
        end
    }
}
