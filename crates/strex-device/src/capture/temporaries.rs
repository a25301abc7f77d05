//! The buffers that a capture allocates: where each goes, and how long it lives.
//!
//! An ordinary capture places them in an [`Arena`] as they come. A capture in a graph pool runs its
//! body twice. The first run, the *rehearsal*, uses an arena too. The lifetimes that it shows
//! become a [`Plan`], which the second run follows.
//!
//! Either way, memory passes to a new buffer only if that buffer's branch already follows all its
//! earlier uses. So saving memory never makes one branch wait for another.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use strex_platform::{Error, Result, process};

use super::arena::{Arena, Shortfall};
use super::branches::{BranchClock, Branches};
use super::layout::{Life, close_gaps, pack};
use crate::memory::{Storage, Use};
use crate::{Device, invalid};

/// The indices of the buffers that have been dropped since the last `Temporaries::collect`.
type Dropped = Mutex<Vec<usize>>;

/// A buffer's claim on memory of the capture that allocated it. Dropping the loan tells the capture
/// that the memory can be reused.
pub(crate) struct Loan(Box<LoanState>);

struct LoanState {
    dropped: Arc<Dropped>,
    index: usize,
    /// The device and the address by which a sanitizer knows the buffer, if one does.
    watched: Option<(Device, u64)>,
}

impl Loan {
    /// Has the sanitizer forget the buffer when the loan ends.
    pub(crate) fn unwatch_at_end(&mut self, device: &Device, address: u64) {
        self.0.watched = Some((device.clone(), address));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // In a forked child, a thread that no longer exists may hold the locks.
        if process::check().is_ok() {
            self.0.watched.iter().for_each(|(device, address)| device.unwatch(*address));
            self.0.dropped.lock().push(self.0.index);
        }
    }
}

/// The memory of a graph pool.
#[derive(Clone, Debug)]
pub(crate) struct PoolMemory {
    pub(crate) storage: Arc<Storage>,
    pub(crate) range: Range<u64>,
}

/// Where a buffer goes.
pub(crate) enum Place {
    /// In these blocks, which the graph owns, at that address.
    Blocks(Vec<Arc<Storage>>, u64, Loan),
    /// In the graph pool's memory, at that address.
    InPool(Arc<Storage>, u64, Loan),
    /// In memory of its own, because it outlives a capture in a pool.
    Apart,
    /// Nowhere yet: the arena needs more memory first.
    Missing(Shortfall),
}

struct Temporary {
    range: Range<u64>,
    branch: usize,
    /// The operations that its branch was already ordered after when it was allocated.
    follows: BranchClock,
    /// Set once it is dropped: how many buffers had been allocated by then, and the operations that
    /// used it.
    end: Option<(usize, BranchClock)>,
}

/// What a rehearsal did, and where each buffer goes when the same is done again.
pub(crate) struct Plan {
    /// The memory that the buffers need together.
    pub(crate) bytes: u64,
    steps: Vec<Step>,
    operations: usize,
    /// Every loan of the rehearsal holds a strong reference to this. So the count shows whether any
    /// of the rehearsal's buffers is still alive.
    loans: Weak<Dropped>,
}

impl Plan {
    /// Fails if a buffer of the rehearsal is still alive. The work that was to fill it will never run.
    pub(crate) fn check_nothing_is_kept(&self) -> Result<()> {
        if self.loans.strong_count() == 0 {
            return Ok(());
        }
        Err(invalid(
            "a capture in a pool runs its body twice, and a buffer of the first run was kept; the body \
             must return the buffers that outlive it",
        ))
    }
}

/// One allocation of a plan.
struct Step {
    size: u64,
    /// How many earlier buffers have been dropped by then.
    drops: usize,
    /// For a buffer that the capture drops: its offset in the pool, and how many buffers have been
    /// allocated when it is dropped.
    temporary: Option<(u64, usize)>,
}

#[derive(Default)]
pub(crate) struct Temporaries {
    pub(super) arena: Arena,
    /// The graph pool's memory, for a capture in a pool.
    pool: Option<PoolMemory>,
    plan: Option<Plan>,
    all: Vec<Temporary>,
    dropped: Arc<Dropped>,
    drops: usize,
    /// The storages of the buffers that were placed in the arena's blocks, by their serials.
    lent: BTreeMap<u64, (Weak<Storage>, Range<u64>)>,
}

fn second_run_differs() -> Error {
    invalid(
        "a capture in a pool runs its body twice, and the second run differed from the first; if the \
         body sets something up on its first call, call it once before the capture",
    )
}

impl Temporaries {
    /// For a rehearsal. Its work never runs, so its buffers may lie in memory that the pool's other
    /// graphs use.
    pub(crate) fn rehearsed(pool: Option<PoolMemory>) -> Self {
        let mut arena = Arena::default();
        if let Some(PoolMemory { storage, range }) = pool.clone() {
            arena.add(range, storage, None, false);
        }
        Self { arena, pool, ..Self::default() }
    }

    /// For the capture after a rehearsal. The pool has at least the plan's bytes.
    pub(crate) fn planned(plan: Plan, pool: Option<PoolMemory>) -> Self {
        Self { pool, plan: Some(plan), ..Self::default() }
    }

    pub(super) fn is_pool_memory(&self, storage: &Arc<Storage>) -> bool {
        self.pool.as_ref().is_some_and(|pool| Arc::ptr_eq(&pool.storage, storage))
    }

    /// Notes the storage of a buffer that was placed in blocks. The capture must not keep it alive.
    pub(super) fn lend(&mut self, storage: &Arc<Storage>, range: Range<u64>) {
        self.lent.insert(storage.serial, (Arc::downgrade(storage), range));
    }

    pub(super) fn has_lent(&self, storage: &Storage) -> bool {
        self.lent.contains_key(&storage.serial)
    }

    /// Takes back the memory of the buffers that have been dropped.
    fn collect(&mut self, branches: &Branches) {
        let now = self.all.len();
        for index in std::mem::take(&mut *self.dropped.lock()) {
            let Temporary { range, end, .. } = &mut self.all[index];
            *end = Some((now, branches.users(range.clone())));
            match &self.plan {
                None => self.arena.free(range.clone()),
                // A buffer that is dropped earlier or later than planned is not counted, so the
                // next check of `drops` fails.
                Some(plan) if plan.steps[index].temporary.is_none_or(|(_, at)| at != now) => {
                    continue;
                }
                Some(_) => {}
            }
            self.drops += 1;
        }
    }

    /// Finds a place for a buffer of a branch. Its size is a whole number of granules.
    pub(super) fn place(&mut self, size: u64, branch: usize, branches: &Branches) -> Result<Place> {
        self.collect(branches);
        let Some(plan) = &self.plan else {
            let ready = |range| branches.clock(branch).covers(&branches.users(range));
            return Ok(match self.arena.find(size, ready) {
                Ok(address) => self.place_at(address..address + size, branch, branches),
                Err(shortfall) => Place::Missing(shortfall),
            });
        };
        let step = plan.steps.get(self.all.len());
        let step = step
            .filter(|step| (step.size, step.drops) == (size, self.drops))
            .ok_or_else(second_run_differs)?;
        let Some(((offset, _), PoolMemory { storage, range })) =
            step.temporary.zip(self.pool.clone())
        else {
            self.add(0..0, branch, branches);
            return Ok(Place::Apart);
        };
        let address = range.start + offset;
        self.add(address..address + size, branch, branches);
        Ok(Place::InPool(storage, address, self.loan()))
    }

    /// Places a buffer in a free range of the arena.
    pub(super) fn place_at(
        &mut self,
        range: Range<u64>,
        branch: usize,
        branches: &Branches,
    ) -> Place {
        let (address, mut blocks) = (range.start, self.arena.take(range.clone()));
        self.add(range, branch, branches);
        match blocks.pop_if(|block| self.is_pool_memory(block)) {
            Some(storage) => Place::InPool(storage, address, self.loan()),
            None => Place::Blocks(blocks, address, self.loan()),
        }
    }

    fn add(&mut self, range: Range<u64>, branch: usize, branches: &Branches) {
        self.all.push(Temporary {
            range,
            branch,
            follows: branches.clock(branch).clone(),
            end: None,
        });
    }

    /// The loan of the newest buffer.
    fn loan(&self) -> Loan {
        Loan(Box::new(LoanState {
            dropped: self.dropped.clone(),
            index: self.all.len() - 1,
            watched: None,
        }))
    }

    /// Ends a capture, and gives `keep` the memory that each replay writes.
    pub(super) fn finish(
        mut self,
        branches: &Branches,
        mut keep: impl FnMut(Use<'_>),
    ) -> Result<()> {
        self.collect(branches);
        if let Some(Plan { steps, operations, .. }) = &self.plan {
            let temporaries = steps.iter().filter(|step| step.temporary.is_some()).count();
            let done = (self.all.len(), self.drops, branches.count());
            if done != (steps.len(), temporaries, *operations) {
                return Err(second_run_differs());
            }
            if let Some(PoolMemory { storage, range }) =
                self.pool.as_ref().filter(|_| temporaries > 0)
            {
                keep(Use::all_of(storage, range.clone()));
            }
        }
        self.arena.uses().for_each(&mut keep);
        let alive = |(storage, range): (Weak<Storage>, _)| Some((storage.upgrade()?, range));
        let alive = Vec::from_iter(self.lent.into_values().filter_map(alive));
        // Another thread may be in the middle of dropping a buffer. The drop first copies the
        // buffer's stamps to its blocks, and then ends the loan. So wait for the loan to end.
        while Arc::strong_count(&self.dropped) > 1 + alive.len() {
            std::thread::yield_now();
        }
        alive.into_iter().for_each(|(storage, range)| keep(Use::all_of(&storage, range)));
        Ok(())
    }

    /// Ends a rehearsal, and makes the plan. The buffers that the body returned must still be
    /// alive, which is how they are told from temporaries.
    pub(super) fn into_plan(mut self, branches: &Branches) -> Plan {
        self.collect(branches);
        let (mut by_branch, mut drops_at) =
            (BTreeMap::<_, Vec<usize>>::new(), vec![0; self.all.len() + 1]);
        for (index, Temporary { branch, end, .. }) in self.all.iter().enumerate() {
            by_branch.entry(branch).or_default().push(index);
            end.iter().for_each(|(at, _)| drops_at[*at] += 1);
        }
        // A dropped buffer's memory is not free for a branch until that branch is ordered after the
        // buffer's uses. So its life extends past its last *rival*: the last buffer that any branch
        // allocates before then.
        let life = |(index, Temporary { range, end, .. }): (usize, &Temporary)| {
            let (at, users) = end.as_ref()?;
            let last_rivals = by_branch.values().filter_map(|own| {
                own[..own.partition_point(|&other| !self.all[other].follows.covers(users))].last()
            });
            let end = last_rivals.fold(*at, |end, other| end.max(other + 1));
            Some(Life { size: range.end - range.start, times: index..end })
        };
        let lives = Vec::from_iter(self.all.iter().enumerate().filter_map(life));
        let packed = pack(&lives, |earlier, later| {
            let (end, later) =
                (&self.all[lives[earlier].times.start].end, lives[later].times.start);
            end.as_ref()
                .is_some_and(|(at, users)| *at <= later && self.all[later].follows.covers(users))
        });
        // The rehearsal's own layout is valid too. Use it unless packing beats it, since packing
        // gives up on very large graphs.
        let rehearsed =
            close_gaps(lives.iter().map(|life| self.all[life.times.start].range.clone()));
        let (bytes, offsets) = packed.filter(|packed| packed.0 < rehearsed.0).unwrap_or(rehearsed);
        let (mut offsets, mut drops) = (offsets.into_iter(), 0);
        let steps = self.all.iter().zip(drops_at).map(|(Temporary { range, end, .. }, dropped)| {
            drops += dropped;
            let temporary = end.as_ref().and_then(|(at, _)| Some((offsets.next()?, *at)));
            Step { size: range.end - range.start, drops, temporary }
        });
        let (operations, loans) = (branches.count(), Arc::downgrade(&self.dropped));
        Plan { bytes, steps: steps.collect(), operations, loans }
    }
}
