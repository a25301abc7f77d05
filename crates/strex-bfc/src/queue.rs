//! Freed blocks that wait in their lane's queue, oldest first, instead of merging.
//!
//! A merged hole takes the newest work of its parts. A pipeline that frees one batch after another
//! would then always find its memory behind its very last kernel. In a queue each block keeps its own
//! tag, so the oldest comes back first.

use std::collections::VecDeque;

use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::{Block, FreeError, Lane, Request, Tag};

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Held nodes, each with the number of the free that brought it.
    entries: VecDeque<(u64, Id)>,
    bytes: u64,
}

impl Queue {
    pub(crate) fn nodes(&self) -> impl ExactSizeIterator<Item = Id> {
        self.entries.iter().map(|entry| entry.1)
    }
}

impl<T: Tag> Heap<T> {
    /// Frees a block into the queue of its tag's lane.
    pub fn free_in_order(&mut self, block: Block, tag: T) -> Result<(), FreeError> {
        let id = self.end_life(block)?;
        let node = &mut self.nodes[id];
        (node.state, node.size, node.tag) = (State::HELD, block.size, tag);
        self.enqueue(self.stats.frees, id);
        Ok(())
    }

    /// Whether any block waits in a queue.
    #[inline]
    pub fn has_queued_blocks(&self) -> bool {
        self.lanes.queued_bytes > 0
    }

    /// Puts a held node in the queue that its tag names, or among the holes if that is idle.
    fn enqueue(&mut self, arrival: u64, id: Id) {
        match self.lane_of(self.nodes[id].tag.lane()) {
            State::IDLE => _ = self.restore(id),
            lane => {
                let size = self.nodes[id].size;
                self.lanes.queued_bytes += size;
                self.lanes[lane].queue.bytes += size;
                self.lanes[lane].queue.entries.push_back((arrival, id));
            }
        }
    }

    fn dequeue(&mut self, lane: State) -> Option<(u64, Id)> {
        let (arrival, id) = self.lanes[lane].queue.entries.pop_front()?;
        let size = self.nodes[id].size;
        self.lanes.queued_bytes -= size;
        self.lanes[lane].queue.bytes -= size;
        Some((arrival, id))
    }

    /// Prunes every queued block's tag and moves the block to its new lane. Says how many still wait.
    pub(crate) fn settle_queues(&mut self, mut prune: impl FnMut(&mut T)) -> usize {
        for lane in self.all_lanes().skip(1) {
            for _ in 0..self.lanes[lane].queue.entries.len() {
                let Some((arrival, id)) = self.dequeue(lane) else { break };
                prune(&mut self.nodes[id].tag);
                self.enqueue(arrival, id);
            }
        }
        self.lanes.queues().map(|queue| queue.entries.len()).sum()
    }

    /// Frees the queued blocks whose work is over. Call it after polling the device.
    ///
    /// It [settles](Self::settle) all busy memory if that is due, and in any case takes the finished
    /// blocks off the front of each queue. Amortised, it costs a step for each lane.
    pub fn collect(&mut self, mut prune: impl FnMut(&mut T)) {
        self.settle_if_due(&mut prune);
        for lane in self.all_lanes().skip(1) {
            while let Some(&(arrival, id)) = self.lanes[lane].queue.entries.front() {
                prune(&mut self.nodes[id].tag);
                if self.nodes[id].tag.lane() == self.lanes.name(lane) {
                    break;
                }
                self.dequeue(lane);
                self.enqueue(arrival, id);
            }
        }
    }

    /// As [`take`](Self::take). If that finds nothing, the lane's own queue is emptied for a second try.
    ///
    /// A stream needs no wait for its own work. But the blocks in its queue came from other streams, which
    /// will want them again, and would have to grow the pool if this stream kept them busy.
    pub fn take_or_dequeue(&mut self, request: Request, lane: Lane) -> Option<(Block, T)> {
        self.take(request, lane).or_else(|| {
            let own = Some(self.ready_lane(lane)).filter(|&own| own != State::IDLE)?;
            while let Some((_, id)) = self.dequeue(own) {
                self.restore(id);
            }
            self.take(request, lane)
        })
    }

    /// Each queue whose oldest tag `accept` allows: when that block came, its node and its lane.
    fn fronts(&self, accept: impl Fn(&T) -> bool) -> impl Iterator<Item = (u64, Id, State)> {
        self.all_lanes().skip(1).filter_map(move |lane| {
            let &(arrival, id) = self.lanes[lane].queue.entries.front()?;
            accept(&self.nodes[id].tag).then_some((arrival, id, lane))
        })
    }

    /// The bytes in the queues whose oldest tag `accept` allows.
    pub fn backlog(&self, accept: impl Fn(&T) -> bool) -> u64 {
        self.fronts(accept).map(|(.., lane)| self.lanes[lane].queue.bytes).sum()
    }

    /// The oldest tag in those queues.
    pub fn oldest(&self, accept: impl Fn(&T) -> bool) -> Option<&T> {
        self.fronts(accept).min_by_key(|front| front.0).map(|(_, id, _)| &self.nodes[id].tag)
    }

    /// Takes the best fit of any lane, if `accept` allows its tag. Otherwise it takes blocks out of
    /// those queues, oldest first, until something fits.
    pub fn take_oldest(
        &mut self,
        request: Request,
        accept: impl Fn(&T) -> bool,
    ) -> Option<(Block, T)> {
        let suits = |heap: &Self, id: Id| {
            let node = &heap.nodes[id];
            request.fits(node.address, node.size) && accept(&node.tag)
        };
        let mut hole = self.any_hole(request);
        while hole == NIL || !suits(self, hole) {
            let (_, id, lane) = self.fronts(&accept).min_by_key(|front| front.0)?;
            self.dequeue(lane);
            hole = self.restore(id);
            if !suits(self, hole) {
                hole = self.merge_run(hole, |_| true);
            }
        }
        Some(self.carve(hole, request))
    }
}
