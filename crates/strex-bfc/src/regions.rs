//! Growth and collection over plain driver allocations.
//!
//! Under TensorFlow's policy every size and every call here is the one that TensorFlow makes.

use crate::allocator::Pool;
use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::{GRANULE, MAX_BYTES, Policy, Request, Source, Tag, round_up};

/// The tight policy grows by at least this part of what it holds.
const GROWTH_DIVISOR: u64 = 8;

struct Region {
    address: u64,
    size: u64,
    edge: Id,
}

impl Region {
    /// Whether it is wholly free, and every part is idle or in `lane`.
    fn is_free<T: Tag>(&self, heap: &Heap<T>, lane: State) -> bool {
        heap.nodes.after(self.edge).all(|id| [State::IDLE, lane].contains(&heap.nodes[id].state))
    }
}

pub(crate) struct Regions {
    held: Vec<Region>,
    /// The least to ask for next. TensorFlow's policy doubles it.
    step: u64,
}

impl Regions {
    pub(crate) fn new<S: Source, T: Tag>(pool: &Pool<S, T>) -> Self {
        let least = if pool.preallocates() { MAX_BYTES } else { pool.options.min_region };
        let step = least.min(pool.options.limit).clamp(GRANULE, MAX_BYTES);
        Self { held: Vec::new(), step: round_up(step, GRANULE) }
    }

    /// Whether growth starts by giving back the free regions, none of which was large enough.
    fn returns_first<S: Source, T: Tag>(pool: &Pool<S, T>, request: Request) -> bool {
        pool.options.policy == Policy::Tight
            && pool.options.garbage_collection
            && pool.heap.stats.in_use_bytes + request.need() <= pool.ceiling
    }

    /// The work in `lane` that keeps `grow` from giving back a free region.
    pub(crate) fn in_the_way<S: Source, T: Tag>(
        &self,
        pool: &Pool<S, T>,
        request: Request,
        lane: State,
    ) -> Option<T> {
        if lane == State::IDLE || !Self::returns_first(pool, request) {
            return None;
        }
        let nodes = &pool.heap.nodes;
        let free = self.held.iter().filter(|region| region.is_free(&pool.heap, lane));
        let busy = free.flat_map(|region| nodes.after(region.edge));
        let mut tags = busy.filter(|&id| nodes[id].state == lane).map(|id| &nodes[id].tag);
        let mut joined = tags.next()?.clone();
        tags.for_each(|tag| joined.join(tag));
        Some(joined)
    }

    /// Adds a region, and gives its hole if the request fits there, or `NIL`.
    pub(crate) fn grow<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        request: Request,
    ) -> Result<Id, S::Error> {
        if Self::returns_first(pool, request) {
            self.trim(pool)?;
        }
        let room = pool.room();
        if request.need() > room {
            return Ok(NIL);
        }
        let padded = request.padded().min(MAX_BYTES);
        let step_sufficed = self.step >= padded;
        let wanted = match pool.options.policy {
            Policy::TensorFlow => {
                while self.step < padded {
                    self.step *= 2;
                }
                self.step
            }
            Policy::Tight => {
                let share = pool.heap.stats.reserved_bytes / GROWTH_DIVISOR;
                padded.max(share).next_multiple_of(self.step)
            }
        };
        let mut size = wanted.min(room);
        let address = loop {
            if let Some(address) = pool.ask(|source| source.allocate(size))? {
                break address;
            }
            // Unlike TensorFlow, the tight policy ends by asking for exactly what it needs.
            let tight = pool.options.policy == Policy::Tight && size > request.need();
            size = back_pedal(size).max(if tight { request.need() } else { 0 });
            if size < request.need() {
                return Ok(NIL);
            }
        };
        if pool.options.policy == Policy::TensorFlow && step_sufficed {
            self.step = (self.step * 2).min(2 * MAX_BYTES);
        }
        let (edge, hole) = pool.heap.add_span(address, size);
        pool.heap.file(hole, State::IDLE);
        pool.heap.acquired(size);
        self.held.push(Region { address, size, edge });
        Ok(if request.fits(address, size) { hole } else { NIL })
    }

    /// Gives back the idle regions, if that makes room for the request, and grows again.
    pub(crate) fn reclaim<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
        request: Request,
    ) -> Result<Id, S::Error> {
        let idle = self.held.iter().filter(|region| region.is_free(&pool.heap, State::IDLE));
        let idle: u64 = idle.map(|region| region.size).sum();
        if idle == 0 || request.need() > pool.room() + idle {
            return Ok(NIL);
        }
        self.trim(pool)?;
        self.grow(pool, request)
    }

    pub(crate) fn trim<S: Source, T: Tag>(
        &mut self,
        pool: &mut Pool<S, T>,
    ) -> Result<(), S::Error> {
        for index in (0..self.held.len()).rev() {
            let region = &self.held[index];
            if region.is_free(&pool.heap, State::IDLE) {
                pool.call().release(region.address, region.size)?;
                pool.heap.remove_span(region.edge);
                pool.heap.released(region.size);
                self.held.swap_remove(index);
            }
        }
        Ok(())
    }

    /// Releases everything, for an allocator that is being dropped.
    pub(crate) fn abandon(&self, source: &mut impl Source) {
        for region in &self.held {
            let _ = source.release(region.address, region.size);
        }
    }
}

/// Nine tenths of a refused size, in TensorFlow's arithmetic.
fn back_pedal(size: u64) -> u64 {
    round_up((size as f32 * 0.9) as u64, GRANULE).min(size - GRANULE)
}
