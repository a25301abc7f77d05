//! The order among a capture's operations. Each stream that queues some becomes a *branch* of the
//! graph.
//!
//! All operations are recorded on one driver stream. Its *frontier* is the set of graph nodes that
//! its next work will depend on. Before each operation, the frontier is set to just what the
//! operation must follow: the last operation of its own branch, and those whose memory it conflicts
//! with.
//!
//! Conflicts are found by address. That also orders two temporaries that use the same memory in
//! turn.

use std::collections::HashSet;
use std::ops::Range;

use smallvec::SmallVec;
use strex_platform::{NodeHandle, Result};

use super::driver::PrivateStream;
use crate::memory::{Backing, Operations, Ranges, Use};

/// A vector clock over branches: for each branch, the number of one of its operations, or zero for
/// none.
#[derive(Clone, Debug, Default)]
pub(super) struct BranchClock(SmallVec<[usize; 2]>);

impl BranchClock {
    fn of(branch: usize, number: usize) -> Self {
        let mut clock = Self(SmallVec::from_elem(0, branch + 1));
        clock.0[branch] = number;
        clock
    }

    fn at(&self, branch: usize) -> usize {
        self.0.get(branch).copied().unwrap_or(0)
    }

    /// Whether it has each of the other's operations, or a later one of the same branch.
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(branch, &number)| number <= self.at(branch))
    }
}

impl Operations for BranchClock {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }
}

#[derive(Default)]
struct RecordedOperation {
    branch: usize,
    /// This operation, and all those that it is ordered after.
    clock: BranchClock,
    /// The graph nodes that end it: the frontier after its work was recorded. The newest
    /// operation's are not known yet.
    ends: Vec<NodeHandle>,
}

pub(super) struct Branches {
    /// For each branch, its timeline's id and its last operation. The first is the captured stream's.
    streams: Vec<(u16, usize)>,
    /// The operations, indexed by their numbers. Number zero stands for the start of the graph.
    operations: Vec<RecordedOperation>,
    memory: Ranges<BranchClock>,
}

/// The addresses that decide which other uses this one conflicts with.
fn footprint(used: &Use<'_>) -> Range<u64> {
    // A storage without memory gets a made-up address. No real address is this high.
    let token = 1 << 63 | used.storage.serial;
    match &used.storage.backing {
        Backing::None => token..token + 1,
        Backing::Growable(growable) if used.is_whole => growable.reach.clone(),
        _ => used.start..used.end,
    }
}

impl Branches {
    pub(super) fn new(timeline: u16) -> Self {
        let memory = Ranges::default();
        Self {
            streams: vec![(timeline, 0)],
            operations: vec![RecordedOperation::default()],
            memory,
        }
    }

    /// How many operations there are.
    pub(super) fn count(&self) -> usize {
        self.operations.len() - 1
    }

    /// A timeline's branch, which is made if it has none.
    pub(super) fn of(&mut self, timeline: u16) -> usize {
        self.streams.iter().position(|stream| stream.0 == timeline).unwrap_or_else(|| {
            self.streams.push((timeline, 0));
            self.streams.len() - 1
        })
    }

    /// Whether a timeline is the captured one, or has an operation.
    pub(super) fn has_taken(&self, timeline: u16) -> bool {
        self.streams[0].0 == timeline
            || self.streams.iter().any(|&(id, last)| id == timeline && last > 0)
    }

    /// Whether any branch but the captured stream's has an operation.
    pub(super) fn are_several(&self) -> bool {
        self.streams[1..].iter().any(|&(_, last)| last > 0)
    }

    /// The operations that a branch's next operation follows, whatever buffers it uses.
    pub(super) fn clock(&self, branch: usize) -> &BranchClock {
        &self.operations[self.streams[branch].1].clock
    }

    /// What a use has to follow.
    pub(super) fn before(&self, used: &Use<'_>) -> BranchClock {
        self.memory.before(footprint(used), used.write)
    }

    /// What the next owner of some addresses has to follow.
    pub(super) fn users(&self, range: Range<u64>) -> BranchClock {
        self.memory.before(range, true)
    }

    /// Starts an operation, and gets the driver's stream ready to record it.
    pub(super) fn begin(
        &mut self,
        branch: usize,
        uses: &[Use<'_>],
        stream: &PrivateStream,
    ) -> Result<()> {
        let mut needed = BranchClock::default();
        uses.iter().for_each(|used| needed.join(&self.before(used)));
        let clock = self.follow(self.streams[branch].1, needed, stream)?;
        self.operations.push(RecordedOperation { branch, clock, ends: Vec::new() });
        self.streams[branch].1 = self.count();
        self.note(uses);
        Ok(())
    }

    /// Adds a use to the newest operation, for the work that it records from now on.
    pub(super) fn add_to_last(&mut self, used: Use<'_>, stream: &PrivateStream) -> Result<()> {
        let last = self.count();
        self.operations[last].clock = self.follow(last, self.before(&used), stream)?;
        self.note(&[used]);
        Ok(())
    }

    /// Brings all branches together, as drivers want them to be at the end of a capture.
    pub(super) fn end(&mut self, stream: &PrivateStream) -> Result<()> {
        let ends = BranchClock(self.streams.iter().map(|&(_, last)| last).collect());
        self.follow(self.count(), ends, stream).map(drop)
    }

    /// Makes the driver's next work depend on operation `first` and on those in `needed`. Gives all
    /// the operations that the work is then ordered after.
    fn follow(
        &mut self,
        first: usize,
        mut needed: BranchClock,
        stream: &PrivateStream,
    ) -> Result<BranchClock> {
        let last = self.count();
        self.operations[last].ends = stream.frontier()?;
        // Take the newest first. It may already follow the older ones, which then need no edge.
        needed.0.sort_unstable_by(|a, b| b.cmp(a));
        let (mut clock, mut after) = (self.operations[first].clock.clone(), vec![first]);
        for number in needed.0 {
            let earlier = &self.operations[number];
            if clock.at(earlier.branch) < number {
                clock.join(&earlier.clock);
                after.push(number);
            }
        }
        if after != [last] {
            let (nodes, mut seen) =
                (after.iter().flat_map(|&n| &self.operations[n].ends), HashSet::new());
            stream
                .set_frontier(&Vec::from_iter(nodes.copied().filter(|&node| seen.insert(node))))?;
        }
        Ok(clock)
    }

    /// Notes the newest operation in its own clock, and as a user of this memory.
    fn note(&mut self, uses: &[Use<'_>]) {
        let number = self.count();
        let last = &mut self.operations[number];
        let own = BranchClock::of(last.branch, number);
        last.clock.join(&own);
        uses.iter().for_each(|used| self.memory.note(footprint(used), used.write, &own));
    }
}
