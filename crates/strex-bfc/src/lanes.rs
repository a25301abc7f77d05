//! Holes whose tags are not idle: one set of bins for mixed tags, and one for each stream.
//!
//! While only one stream has been seen, every free neighbour merges, and its holes share the idle
//! ones' bins, so placement and speed are those of an untagged allocator.
//! From the second on, holes of different lanes stay *apart*, so that a busy
//! fragment does not make a large idle neighbour busy. They merge when their tags settle into one
//! lane, or when a request finds nothing else.

use std::ops::{Index, IndexMut};

use crate::bins::Bins;
use crate::heap::Heap;
use crate::nodes::{Id, State};
use crate::{Lane, Tag};

const MAX_STREAM: u32 = 65_535;

/// The lane of the first stream.
const FIRST: State = State(2);

/// With this many lanes, a new stream takes over an empty one if it can.
const LANES_KEPT: usize = 64;

/// How many holes `settle_if_due` may visit for each call or allocation.
const VISITS_EARNED: u64 = 64;

#[derive(Debug)]
pub(crate) struct BusyLane {
    pub(crate) bins: Box<Bins>,
    lane: Lane,
    /// `Lanes::seams` when its holes last merged with their idle neighbours.
    fused_at: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    /// The mixed lane, then the streams'; empty until a tag is not idle.
    busy: Vec<BusyLane>,
    /// By stream id; `IDLE` for a stream without a lane.
    of_stream: Vec<State>,
    pub(crate) apart: bool,
    /// The only stream so far, until lanes are kept apart.
    sole: Option<u32>,
    /// No block above this address has been freed with work pending since all holes were last idle.
    pub(crate) idle_from: u64,
    /// Counts the merges that were put off.
    seams: u64,
    /// `seams` when all holes last merged.
    fused_at: u64,
    /// Holes that the last sweep visited in vain, less what `settle_if_due` has earned since.
    debt: u64,
    /// The number of allocations when `debt` was last updated.
    debt_at: u64,
}

impl Lanes {
    /// Whether a merge of two lanes is put off.
    #[inline]
    pub(crate) fn keep_apart(&mut self) -> bool {
        self.seams += u64::from(self.apart);
        self.apart
    }

    fn add(&mut self, lane: Lane) -> State {
        self.busy.push(BusyLane { bins: Bins::new(), lane, fused_at: 0 });
        State(self.busy.len() as u64)
    }

    /// Finds a lane for a stream. `occupied` is not empty, though its bins may be.
    fn assign(&mut self, stream: u32, occupied: State) -> State {
        let reusable =
            |&index: &usize| self.busy[index].bins.is_empty() && index as u64 + 1 != occupied.0;
        let state = match (LANES_KEPT..self.busy.len()).find(reusable) {
            None => self.add(Lane::Stream(stream)),
            Some(index) => {
                let old = std::mem::replace(&mut self.busy[index].lane, Lane::Stream(stream));
                if let Lane::Stream(old) = old {
                    self.of_stream[old as usize] = State::IDLE;
                }
                State(index as u64 + 1)
            }
        };
        self.of_stream.resize(self.of_stream.len().max(stream as usize + 1), State::IDLE);
        self.of_stream[stream as usize] = state;
        state
    }

    pub(crate) fn name(&self, state: State) -> Lane {
        if state == State::IDLE { Lane::Idle } else { self[state].lane }
    }
}

impl Index<State> for Lanes {
    type Output = BusyLane;

    #[inline]
    fn index(&self, state: State) -> &BusyLane {
        &self.busy[state.0 as usize - 1]
    }
}

impl IndexMut<State> for Lanes {
    #[inline]
    fn index_mut(&mut self, state: State) -> &mut BusyLane {
        &mut self.busy[state.0 as usize - 1]
    }
}

impl<T: Tag> Heap<T> {
    /// Where holes of this lane are filed.
    #[inline(always)]
    pub(crate) fn lane_of(&mut self, lane: Lane) -> State {
        match lane {
            _ if !Self::TAGGED => State::IDLE,
            Lane::Stream(stream) if Some(stream) == self.lanes.sole => FIRST,
            Lane::Idle => State::IDLE,
            Lane::Stream(stream) => match self.lanes.of_stream.get(stream as usize) {
                Some(&state) if state != State::IDLE => state,
                _ => self.open_lane(lane),
            },
            Lane::Mixed if self.lanes.apart => State::MIXED,
            Lane::Mixed => self.open_lane(lane),
        }
    }

    /// Which holes, besides idle ones, a requester in this lane may use without waiting.
    #[inline(always)]
    pub(crate) fn ready_lane(&mut self, lane: Lane) -> State {
        match lane {
            _ if !Self::TAGGED => State::IDLE,
            Lane::Stream(0..=MAX_STREAM) => self.lane_of(lane),
            _ => {
                if self.lanes.sole.is_some() {
                    self.part_lanes();
                }
                State::IDLE
            }
        }
    }

    #[cold]
    fn open_lane(&mut self, lane: Lane) -> State {
        if self.lanes.busy.is_empty() {
            self.lanes.add(Lane::Mixed);
        }
        let state = match lane {
            Lane::Stream(stream @ 0..=MAX_STREAM) => {
                self.lanes.assign(stream, self.nodes[self.tail].state)
            }
            _ => State::MIXED,
        };
        match lane {
            _ if self.lanes.apart => {}
            Lane::Stream(stream) if state == FIRST => self.lanes.sole = Some(stream),
            _ => self.part_lanes(),
        }
        state
    }

    /// Moves the first stream's holes to bins of their own, and undoes the merges that put idle
    /// memory, such as a pool's untouched end, behind a busy hole.
    #[cold]
    fn part_lanes(&mut self) {
        let holes: Vec<Id> = self.pending().collect();
        for &id in &holes {
            self.unfile(id);
        }
        (self.lanes.apart, self.lanes.sole) = (true, None);
        for id in holes {
            let busy = self.lanes.idle_from.saturating_sub(self.nodes[id].address);
            if busy < self.nodes[id].size {
                let idle = if busy == 0 { id } else { self.split(id, busy) };
                self.nodes[idle].tag = T::default();
                self.file(idle, State::IDLE);
                self.lanes.seams += 1;
            }
            if busy > 0 {
                self.file(id, FIRST);
            }
        }
    }

    pub(crate) fn all_lanes(&self) -> impl Iterator<Item = State> + Clone + use<T> {
        (0..=self.lanes.busy.len() as u64).map(State)
    }

    /// The holes that are not idle.
    pub(crate) fn pending(&self) -> impl Iterator<Item = Id> {
        let first = if self.lanes.apart { State::MIXED } else { FIRST };
        let lanes = self.all_lanes().filter(move |&lane| lane >= first && self.lanes.idle_from > 0);
        lanes.flat_map(|lane| self.holes(lane))
    }

    pub(crate) fn settle(&mut self, mut prune: impl FnMut(&mut T)) {
        let mut holes: Vec<Id> = self.pending().collect();
        // With one stream, finding those meant passing the idle holes too.
        let shared = !self.lanes.apart && !holes.is_empty();
        let visited = holes.len() + if shared { self.holes(State::IDLE).count() } else { 0 };
        holes.retain(|&id| {
            prune(&mut self.nodes[id].tag);
            let lane = self.lane_of(self.nodes[id].tag.lane());
            let moved = lane != self.nodes[id].state;
            if moved {
                self.unfile(id);
                self.file(id, lane);
            }
            moved
        });
        self.lanes.debt = (visited - holes.len()) as u64;
        self.lanes.debt_at = self.stats.allocations;
        if self.pending().next().is_none() {
            self.lanes.idle_from = 0;
        }
        // Merging retires nodes, so it waits until each has been visited.
        for id in holes {
            if self.nodes[id].state.is_free() {
                let lane = self.nodes[id].state;
                let id = self.fuse(id, |other| other == lane);
                self.unfile(id);
                self.coalesce(id, lane);
            }
        }
    }

    /// Whether the calls and allocations since the last sweep have paid for another.
    pub(crate) fn settling_is_due(&mut self) -> bool {
        let lanes = &mut self.lanes;
        let earned = (self.stats.allocations - lanes.debt_at + 1).saturating_mul(VISITS_EARNED);
        (lanes.debt, lanes.debt_at) = (lanes.debt.saturating_sub(earned), self.stats.allocations);
        lanes.debt == 0
    }

    /// Merges a hole with the run of holes around it whose lanes `accept` allows.
    pub(crate) fn fuse(&mut self, mut id: Id, accept: impl Fn(State) -> bool) -> Id {
        let joins =
            |heap: &Self, id: Id| heap.nodes[id].state.is_free() && accept(heap.nodes[id].state);
        while joins(self, self.nodes[id].prev) {
            id = self.nodes[id].prev;
        }
        let mut lane = self.unfile(id);
        while joins(self, self.nodes[id].next) {
            let other = self.unfile(self.nodes[id].next);
            self.absorb_next(id);
            let alike = lane == other || lane.min(other) == State::IDLE;
            lane = if alike { lane.max(other) } else { State::MIXED };
        }
        self.file(id, lane);
        id
    }

    /// Merges a lane's holes with their idle neighbours. Says whether any might have merged.
    pub(crate) fn fuse_ready(&mut self, lane: State) -> bool {
        if lane == State::IDLE || self.lanes[lane].fused_at == self.lanes.seams {
            return false;
        }
        self.lanes[lane].fused_at = self.lanes.seams;
        let holes = self.holes(lane).collect();
        self.fuse_each(holes, |other| other == lane || other == State::IDLE);
        true
    }

    /// Does every merge that was put off. Says whether there might have been any.
    pub(crate) fn fuse_all(&mut self) -> bool {
        if self.lanes.fused_at == self.lanes.seams {
            return false;
        }
        self.lanes.fused_at = self.lanes.seams;
        self.fuse_each(self.pending().collect(), |_| true);
        true
    }

    fn fuse_each(&mut self, holes: Vec<Id>, accept: impl Fn(State) -> bool) {
        for id in holes {
            if self.nodes[id].state.is_free() {
                self.fuse(id, &accept);
            }
        }
    }
}
