//! Which earlier accesses a thread follows, through barriers, warp functions, fences and atomics.
//!
//! Threads run one at a time, so one clock dates every access of a launch. It ticks at each event
//! that orders threads. An access that ran earlier is *ordered* before a thread's only if such events
//! lead from the one to the other, so the answer does not depend on which thread ran first.
//!
//! An atomic write that follows a fence is a *release*. It publishes what its thread followed, up to
//! the fence, to each thread that later makes an atomic access to the same address.

use std::collections::HashMap;
use std::rc::Rc;

/// A thread keeps the releases on this many addresses apart. It follows all that came before those.
const MOST_ADDRESSES: usize = 32;

/// When an access ran, and the number of its thread in its block.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) clock: u64,
    pub(super) thread: u32,
}

/// The releases that a thread has seen.
#[derive(Clone, Default, PartialEq)]
struct Seen {
    /// For each address, by its id, the clock of the last. The oldest comes first.
    latest: Vec<(u64, u64)>,
    /// Every access before this counts as ordered.
    floor: u64,
}

impl Seen {
    fn add(&mut self, id: u64, clock: u64) {
        match self.latest.iter().position(|&(known, _)| known == id) {
            Some(index) if self.latest[index].1 >= clock => return,
            Some(index) => drop(self.latest.remove(index)),
            None => {}
        }
        self.latest.insert(self.latest.partition_point(|&(_, at)| at < clock), (id, clock));
        if self.latest.len() > MOST_ADDRESSES {
            self.floor = self.floor.max(self.latest.remove(0).1 + 1);
        }
    }

    fn join(own: &mut Option<Rc<Self>>, other: &Option<Rc<Self>>) {
        match (own.as_mut(), other) {
            (Some(own), Some(other)) if !Rc::ptr_eq(own, other) => {
                let own = Rc::make_mut(own);
                own.floor = own.floor.max(other.floor);
                other.latest.iter().for_each(|&(id, clock)| own.add(id, clock));
            }
            (None, _) => own.clone_from(other),
            _ => {}
        }
    }
}

/// What a thread follows, besides its own accesses and those before its block's last barrier.
#[derive(Clone, Default)]
struct View {
    /// For each lane of its wave, the clock before which that lane's accesses are ordered.
    lanes: Option<Rc<[u64; 64]>>,
    /// The clock after the last fence that it follows: of any scope, and for the whole device.
    fence: u64,
    device_fence: u64,
    seen: Option<Rc<Seen>>,
}

impl View {
    /// Takes all but the lanes from another thread's view.
    fn learn(&mut self, other: &Self) {
        self.fence = self.fence.max(other.fence);
        self.device_fence = self.device_fence.max(other.device_fence);
        Seen::join(&mut self.seen, &other.seen);
    }
}

struct Release {
    id: u64,
    at: Moment,
    barrier: u64,
    view: View,
}

#[derive(Default)]
struct Address {
    /// The clock of its first release.
    id: u64,
    /// The index of its last.
    last: usize,
    /// What a thread sees when it makes an atomic access here.
    seen: Option<Rc<Seen>>,
}

pub(super) struct Order {
    clock: u64,
    /// The wave's width is 2 to this power.
    wave_shift: u32,
    /// The clock at the start of each block so far, of the running one, and at its last barrier.
    block_starts: Vec<u64>,
    block_start: u64,
    barrier: u64,
    views: Vec<View>,
    /// Whether any view has changed since the last barrier, or since the block started.
    changed_since_barrier: bool,
    changed_in_block: bool,
    /// In the order of their clocks.
    releases: Vec<Release>,
    /// Those with a release.
    addresses: HashMap<u64, Address>,
}

impl Order {
    pub(super) fn new(threads: u32, wave_width: u32) -> Self {
        Self {
            clock: 0,
            wave_shift: wave_width.trailing_zeros(),
            block_starts: Vec::new(),
            block_start: 0,
            barrier: 0,
            views: vec![View::default(); threads as usize],
            changed_since_barrier: false,
            changed_in_block: false,
            releases: Vec::new(),
            addresses: HashMap::new(),
        }
    }

    #[inline]
    pub(super) fn now(&self, thread: u32) -> Moment {
        Moment { clock: self.clock, thread }
    }

    #[inline]
    pub(super) fn block_start(&self) -> u64 {
        self.block_start
    }

    /// The number of the block that was running at that moment.
    pub(super) fn block_of(&self, moment: Moment) -> usize {
        self.block_starts.partition_point(|&start| start <= moment.clock).saturating_sub(1)
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn change(&mut self, thread: u32) -> &mut View {
        (self.changed_since_barrier, self.changed_in_block) = (true, true);
        &mut self.views[thread as usize]
    }

    pub(super) fn start_block(&mut self) {
        self.block_start = self.tick();
        self.barrier = self.block_start;
        self.block_starts.push(self.block_start);
        if std::mem::take(&mut self.changed_in_block) {
            self.views.fill(View::default());
        }
    }

    /// Every thread of the block is at the barrier, or has returned.
    pub(super) fn open_barrier(&mut self) {
        self.barrier = self.tick();
        if std::mem::take(&mut self.changed_since_barrier) {
            let mut all = View::default();
            self.views.iter().for_each(|view| all.learn(view));
            self.views.fill(all);
        }
    }

    /// Those threads, all of one wave, have met in a warp function.
    pub(super) fn meet(&mut self, threads: impl Iterator<Item = u32> + Clone) {
        let (mut all, mut lanes, now) = (View::default(), [0; 64], self.tick());
        let mut last = None;
        for thread in threads.clone() {
            let view = &self.views[thread as usize];
            all.learn(view);
            if let Some(known) = &view.lanes
                && last.replace(Rc::as_ptr(known)) != Some(Rc::as_ptr(known))
            {
                lanes.iter_mut().zip(**known).for_each(|(own, other)| *own = other.max(*own));
            }
            lanes[self.lane(thread)] = now;
        }
        all.lanes = Some(Rc::new(lanes));
        threads.for_each(|thread| self.change(thread).clone_from(&all));
    }

    pub(super) fn fence(&mut self, thread: u32, is_for_device: bool) {
        let now = self.tick();
        let view = self.change(thread);
        view.fence = now;
        if is_for_device {
            view.device_fence = now;
        }
    }

    #[inline]
    pub(super) fn has_fenced(&self, thread: u32) -> bool {
        self.views[thread as usize].fence != 0
    }

    /// The thread sees the releases on an address. Those before `since` were on other memory.
    #[inline]
    pub(super) fn acquire(&mut self, thread: u32, address: u64, since: u64) {
        if !self.releases.is_empty()
            && let Some(Address { seen, .. }) =
                self.addresses.get(&address).filter(|known| known.id >= since)
        {
            let seen = seen.clone();
            Seen::join(&mut self.change(thread).seen, &seen);
        }
    }

    /// Dates an atomic write, which is a release if its thread follows a fence.
    pub(super) fn release(&mut self, thread: u32, address: u64, since: u64) -> Moment {
        if !self.has_fenced(thread) {
            return self.now(thread);
        }
        let view = &self.views[thread as usize];
        let known = self.addresses.entry(address).or_default();
        if known.id < since {
            *known = Address { id: self.clock + 1, last: usize::MAX, seen: None };
        }
        Seen::join(&mut known.seen, &view.seen);
        // A thread that repeats its release publishes nothing new.
        if let Some(last) = self.releases.get(known.last)
            && (last.at.thread, last.barrier, last.view.fence) == (thread, self.barrier, view.fence)
            && last.view.lanes.as_ref().map(Rc::as_ptr) == view.lanes.as_ref().map(Rc::as_ptr)
        {
            return last.at;
        }
        // No other access has this clock.
        let at = Moment { clock: self.clock + 1, thread };
        self.clock += 2;
        Rc::make_mut(known.seen.get_or_insert_default()).add(known.id, at.clock);
        known.last = self.releases.len();
        let view = View { seen: None, ..view.clone() };
        self.releases.push(Release { id: known.id, at, barrier: self.barrier, view });
        at
    }

    /// Whether the thread follows an access, by barriers and warp functions alone.
    #[inline(always)]
    pub(super) fn follows_in_block(&self, thread: u32, earlier: Moment) -> bool {
        earlier.clock >= self.block_start
            && (earlier.clock < self.barrier
                || self.follows_lane(thread, &self.views[thread as usize], earlier))
    }

    #[inline(always)]
    pub(super) fn follows(&self, thread: u32, earlier: Moment) -> bool {
        self.follows_in_block(thread, earlier)
            || !self.releases.is_empty() && self.follows_release(thread, earlier)
    }

    #[inline]
    fn lane(&self, thread: u32) -> usize {
        thread as usize & ((1 << self.wave_shift) - 1)
    }

    #[inline]
    fn follows_lane(&self, thread: u32, view: &View, earlier: Moment) -> bool {
        let has_met = |lanes: &Rc<[u64; 64]>| earlier.clock < lanes[self.lane(earlier.thread)];
        earlier.thread == thread
            || (earlier.thread ^ thread) >> self.wave_shift == 0
                && view.lanes.as_ref().is_some_and(has_met)
    }

    /// Whether the thread has seen a release that publishes the access, or that is the access.
    #[inline(never)]
    fn follows_release(&self, thread: u32, earlier: Moment) -> bool {
        let Some(seen) = &self.views[thread as usize].seen else { return false };
        let next_block = self.block_starts.get(self.block_of(earlier) + 1).copied();
        let publishes = |Release { at, barrier, view, .. }: &Release| {
            let fence = if next_block.is_some() { view.device_fence } else { view.fence };
            let is_followed =
                earlier.clock < *barrier || self.follows_lane(at.thread, view, earlier);
            at.clock == earlier.clock || earlier.clock < fence && is_followed
        };
        let is_seen = |release: &Release| {
            seen.latest.iter().any(|&(id, clock)| id == release.id && clock >= release.at.clock)
        };
        let first = self.releases.partition_point(|release| release.at.clock < earlier.clock);
        let is_of_block = |release: &&Release| release.at.clock < next_block.unwrap_or(u64::MAX);
        let mut releases = self.releases[first..].iter().take_while(is_of_block);
        earlier.clock < seen.floor || releases.any(|release| publishes(release) && is_seen(release))
    }
}
