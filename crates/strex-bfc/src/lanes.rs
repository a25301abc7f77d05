//! Busy memory, which is free but has a tag that is not idle. There is one *lane* for each stream, and
//! one for tags of several streams. A lane keeps merged holes in bins, and unmerged blocks in a
//! [queue](crate::queue).
//!
//! While only one stream has been seen, every free neighbour merges, and its holes share the idle
//! ones' bins, so placement and speed are those of an untagged allocator.
//! From the second on, holes of different lanes stay *apart*, so that a busy
//! fragment does not make a large idle neighbour busy. They merge when their tags settle into one
//! lane, or when a request finds nothing else.

use std::ops::{Index, IndexMut};

use crate::bins::Bins;
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::queue::Queue;
use crate::{Block, GRANULE, Lane, Request, Tag};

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
    pub(crate) queue: Queue,
    lane: Lane,
    /// `Lanes::merges_put_off` when its holes last merged with their idle neighbours.
    merged_at: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    /// The mixed lane, then the streams'; empty until a tag is not idle.
    busy: Vec<BusyLane>,
    /// By stream id; `IDLE` for a stream without a lane.
    of_stream: Vec<State>,
    pub(crate) queued_bytes: u64,
    pub(crate) apart: bool,
    /// The only stream so far, until lanes are kept apart.
    sole: Option<u32>,
    /// No block above this address has been freed with work pending since all holes were last idle.
    pub(crate) idle_from: u64,
    /// Counts the merges that were put off.
    merges_put_off: u64,
    /// `merges_put_off` when all holes last merged.
    merged_at: u64,
    /// Spaces out the runs of `settle_if_due`, which goes ahead only when this is zero. A run sets it
    /// to the number of holes that stayed busy, and each later call or allocation lowers it.
    debt: u64,
    /// The number of allocations when `debt` was last updated.
    debt_at: u64,
}

impl Lanes {
    /// Whether a merge of two lanes is put off.
    #[inline]
    pub(crate) fn keep_apart(&mut self) -> bool {
        self.merges_put_off += u64::from(self.apart);
        self.apart
    }

    fn add(&mut self, lane: Lane) -> State {
        self.busy.push(BusyLane { bins: Bins::new(), queue: Queue::default(), lane, merged_at: 0 });
        State(self.busy.len() as u64)
    }

    /// Finds a lane for a stream. `occupied` is not empty, though its bins may be.
    fn assign(&mut self, stream: u32, occupied: State) -> State {
        let reusable = |&index: &usize| {
            let BusyLane { bins, queue, .. } = &self.busy[index];
            bins.is_empty() && queue.nodes().len() == 0 && index as u64 + 1 != occupied.0
        };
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

    pub(crate) fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.busy.iter().map(|lane| &lane.queue)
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
        let holes: Vec<Id> = self.busy_holes().collect();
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
                self.lanes.merges_put_off += 1;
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
    pub(crate) fn busy_holes(&self) -> impl Iterator<Item = Id> {
        let first = if self.lanes.apart { State::MIXED } else { FIRST };
        let lanes = self.all_lanes().filter(move |&lane| lane >= first && self.lanes.idle_from > 0);
        lanes.flat_map(|lane| self.holes(lane))
    }

    /// The join of the tags of all busy memory, if there is any.
    pub fn pending(&self) -> Option<T> {
        let queued = self.lanes.queues().flat_map(Queue::nodes);
        let mut tags = self.busy_holes().chain(queued).map(|id| &self.nodes[id].tag);
        let mut joined = tags.next()?.clone();
        tags.for_each(|tag| joined.join(tag));
        Some(joined)
    }

    /// As [`Allocator::settle`](crate::Allocator::settle).
    pub fn settle(&mut self, mut prune: impl FnMut(&mut T)) {
        let still_queued = self.settle_queues(&mut prune);
        let mut holes: Vec<Id> = self.busy_holes().collect();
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
        self.lanes.debt = (visited - holes.len() + still_queued) as u64;
        self.lanes.debt_at = self.stats.allocations;
        if self.busy_holes().next().is_none() {
            self.lanes.idle_from = 0;
        }
        // Merging retires nodes, so it waits until each has been visited.
        for id in holes {
            if self.nodes[id].state.is_free() {
                let lane = self.nodes[id].state;
                let id = self.merge_run(id, |other| other == lane);
                self.unfile(id);
                self.coalesce(id, lane);
            }
        }
    }

    pub(crate) fn settle_if_due(&mut self, prune: impl FnMut(&mut T)) -> bool {
        let lanes = &mut self.lanes;
        let earned = (self.stats.allocations - lanes.debt_at + 1).saturating_mul(VISITS_EARNED);
        (lanes.debt, lanes.debt_at) = (lanes.debt.saturating_sub(earned), self.stats.allocations);
        let is_due = lanes.debt == 0;
        if is_due {
            self.settle(prune);
        }
        is_due
    }

    pub(crate) fn take_any(&mut self, request: Request) -> Option<(Block, T)> {
        let hole = self.any_hole(request);
        self.carve_if_any(hole, request)
    }

    /// The best hole of any lane, or `NIL`.
    pub(crate) fn any_hole(&mut self, request: Request) -> Id {
        let hole = self.search(request, self.all_lanes(), self.probes);
        if hole == NIL && (self.merge_all() || request.align > GRANULE) {
            return self.search(request, self.all_lanes(), usize::MAX);
        }
        hole
    }

    /// Merges a hole, of any lane, with the run of holes around it whose lanes `accept` allows.
    pub(crate) fn merge_run(&mut self, hole: Id, accept: impl Fn(State) -> bool) -> Id {
        let joins = |heap: &Self, id: Id| {
            id == hole || heap.nodes[id].state.is_free() && accept(heap.nodes[id].state)
        };
        let mut id = hole;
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

    /// As [`take`](Self::take), after merging the lane's holes with their idle neighbours.
    pub fn take_merged(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        let own = self.ready_lane(lane);
        if own != State::IDLE && self.lanes[own].merged_at != self.lanes.merges_put_off {
            self.lanes[own].merged_at = self.lanes.merges_put_off;
            let holes = self.holes(own).collect();
            self.merge_each(holes, |other| other == own || other == State::IDLE);
        }
        self.take(request, lane)
    }

    /// Does every merge that was put off. Says whether there might have been any.
    pub(crate) fn merge_all(&mut self) -> bool {
        if self.lanes.merged_at == self.lanes.merges_put_off {
            return false;
        }
        self.lanes.merged_at = self.lanes.merges_put_off;
        self.merge_each(self.busy_holes().collect(), |_| true);
        true
    }

    fn merge_each(&mut self, holes: Vec<Id>, accept: impl Fn(State) -> bool) {
        for id in holes {
            if self.nodes[id].state.is_free() {
                self.merge_run(id, &accept);
            }
        }
    }
}
