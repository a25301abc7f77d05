//! Growth and collection over plain driver allocations.
//!
//! Under TensorFlow's policy every size and every call here is the one that TensorFlow makes.

use crate::heap::Heap;
use crate::nodes::{Id, NIL, State};
use crate::supply::{Holder, Outcome, Terms, counted};
use crate::{GRANULE, MAX_BYTES, Policy, Request, Source, Tag, round_up};

/// The tight policy grows by at least the bytes that it holds divided by this.
const GROWTH_DIVISOR: u64 = 8;

#[derive(Clone, Copy, Debug)]
struct Region {
    address: u64,
    size: u64,
    edge: Id,
}

impl Region {
    /// The region's only hole, if the region is wholly free and that hole is idle or in `lane`.
    fn hole<T: Tag>(&self, heap: &Heap<T>, lane: State) -> Option<Id> {
        let first = heap.nodes[self.edge].next;
        let node = &heap.nodes[first];
        (node.next == NIL && [State::IDLE, lane].contains(&node.state)).then_some(first)
    }
}

#[derive(Debug)]
pub(crate) struct Regions {
    held: Vec<Region>,
    /// The least to ask for next. TensorFlow's policy doubles it.
    step: u64,
}

impl Regions {
    pub(crate) fn new(terms: &Terms) -> Self {
        let least = if terms.preallocates() { MAX_BYTES } else { terms.options.min_region };
        let step = least.min(terms.options.limit).clamp(GRANULE, MAX_BYTES);
        Self { held: Vec::new(), step: round_up(step, GRANULE) }
    }

    /// The joined tags of the regions that are wholly free, and idle or in `lane`. Gives `None` if
    /// there are no such regions.
    pub(crate) fn work_on_free<T: Tag>(&self, heap: &Heap<T>, lane: State) -> Option<T> {
        let holes = self.held.iter().filter_map(|region| region.hole(heap, lane));
        holes.map(|id| heap.nodes[id].tag.clone()).reduce(|mut all, tag| {
            all.join(&tag);
            all
        })
    }

    /// Adds a region, and gives its hole if the request fits there, or `NIL`.
    pub(crate) fn grow<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        request: Request,
    ) -> Outcome<Id, H> {
        let (room, is_tight) = (holder.heap().room(), terms.options.policy == Policy::Tight);
        if request.need() > room {
            return Ok(NIL);
        }
        let padded = request.padded().min(MAX_BYTES);
        let step_sufficed = self.step >= padded;
        let wanted = if is_tight {
            let share = holder.heap().stats.reserved_bytes / GROWTH_DIVISOR;
            padded.max(share).next_multiple_of(self.step)
        } else {
            while self.step < padded {
                self.step *= 2;
            }
            self.step
        };
        let mut size = wanted.min(room);
        let address = loop {
            if let Some(address) = terms.ask(holder, |source| source.allocate(size))? {
                break address;
            }
            // Unlike TensorFlow, the tight policy ends by asking for exactly what it needs.
            let least = if is_tight && size > request.need() { request.need() } else { 0 };
            size = nine_tenths(size).max(least);
            if size < request.need() {
                return Ok(NIL);
            }
        };
        if !is_tight && step_sufficed {
            self.step = (self.step * 2).min(2 * MAX_BYTES);
        }
        let heap = holder.heap();
        let (edge, hole) = heap.add_span(address, size);
        heap.file(hole, State::IDLE);
        heap.acquired(size);
        self.held.push(Region { address, size, edge });
        Ok(if request.fits(address, size) { hole } else { NIL })
    }

    /// Gives back the idle regions, if that makes room for the request, and grows again.
    pub(crate) fn reclaim<H: Holder>(
        &mut self,
        terms: &mut Terms,
        holder: &mut H,
        request: Request,
    ) -> Outcome<Id, H> {
        let heap = holder.heap();
        let idle = self.held.iter().filter(|region| region.hole(heap, State::IDLE).is_some());
        let idle: u64 = idle.map(|region| region.size).sum();
        if idle == 0 || request.need() > heap.room() + idle {
            return Ok(NIL);
        }
        self.trim(holder)?;
        self.grow(terms, holder, request)
    }

    pub(crate) fn trim<H: Holder>(&mut self, holder: &mut H) -> Outcome<(), H> {
        for index in (0..self.held.len()).rev() {
            let region @ Region { address, size, edge } = self.held[index];
            let Some(hole) = region.hole(holder.heap(), State::IDLE) else { continue };
            holder.heap().hold(hole, address, size);
            let released = counted(holder, |source| source.release(address, size));
            let heap = holder.heap();
            released.inspect_err(|_| _ = heap.restore(hole))?;
            heap.remove_span(edge);
            heap.released(size);
            self.held.swap_remove(index);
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
fn nine_tenths(size: u64) -> u64 {
    round_up((size as f32 * 0.9) as u64, GRANULE).min(size - GRANULE)
}
