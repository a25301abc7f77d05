//! What a thread collects while it captures a graph.
//!
//! The work goes to a private driver stream, so no timeline's stream is ever in a capture: marks,
//! polling and other threads carry on. A thread's capture is in a thread-local, because the code that
//! is captured passes the same [`Stream`] as it does outside a capture.
//!
//! Operations and allocations call this module to say what they use. It never calls them back.
//!
//! | File | Its job |
//! |---|---|
//! | `driver.rs` | The private stream, and the graph that it becomes |
//! | `branches.rs` | The order among the operations of several streams |
//! | `uses.rs` | The buffers that a replay uses |
//! | `temporaries.rs` | The buffers that the capture allocates |
//! | `arena.rs`, `layout.rs` | Placing those as they come, or with all their lifetimes known |

mod arena;
mod branches;
mod driver;
mod layout;
mod temporaries;
mod uses;

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use strex_bfc::Block;
use strex_event::Timeline;
use strex_platform::{Result, StreamHandle};

pub(crate) use self::arena::Shortfall;
use self::branches::Branches;
use self::driver::PrivateStream;
pub(crate) use self::driver::{Executable, nodes};
pub(crate) use self::temporaries::{Loan, Place, Plan, PoolMemory, Temporaries};
use self::uses::GraphUses;
pub(crate) use self::uses::HeldUse;
use crate::memory::{Operations, Storage, Use};
use crate::scope::{Flag, Scoped, Set, empty};
use crate::{Stream, invalid};

/// How many graphs may be inside one another.
const MAX_DEPTH: u32 = 32;

thread_local! {
    // The hot paths read only the flag.
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
    static CAPTURE: Scoped<Capture> = const { empty() };
}

/// A capture in progress.
pub(crate) struct Capture {
    private: PrivateStream,
    branches: Branches,
    uses: GraphUses,
    temporaries: Temporaries,
    /// The modules, events and graphs that its work needs. The set has their addresses, so that
    /// each is kept once.
    kept: (Vec<Arc<dyn Any + Send + Sync>>, BTreeSet<usize>),
    /// The greatest `depth` of the graphs that are replayed inside it.
    depth: u32,
}

/// Whether this thread is capturing any stream.
#[inline]
pub(crate) fn is_active() -> bool {
    IS_CAPTURING.get()
}

/// Gives this thread's capture to `visit`, which must run no user code.
#[inline]
pub(crate) fn with_current<R>(visit: impl FnOnce(&mut Capture) -> Option<R>) -> Option<R> {
    if is_active() { CAPTURE.with(|held| visit(held.borrow_mut().as_mut()?)) } else { None }
}

/// As `with_current`, but only if work that this thread queues on `stream` now would be recorded.
#[inline]
pub(crate) fn of<R>(stream: &Stream, visit: impl FnOnce(&mut Capture) -> R) -> Option<R> {
    with_current(|capture| capture.records(stream).then(|| visit(capture)))
}

/// Runs `body` while this thread's capture, if it has one, records nothing.
#[inline]
pub(crate) fn paused<R>(body: impl FnOnce() -> R) -> R {
    let _flag = (is_active() && !IS_PAUSED.get()).then(|| Flag::raise(&IS_PAUSED));
    body()
}

impl Capture {
    /// Runs `body` while this thread captures its work on the stream's device.
    pub(crate) fn run<R>(
        stream: &Stream,
        temporaries: Temporaries,
        body: impl FnOnce() -> R,
    ) -> Result<(Self, R)> {
        let capture = Self {
            private: PrivateStream::begin(stream.device.hub())?,
            branches: Branches::new(stream.timeline.id()),
            uses: GraphUses::default(),
            temporaries,
            kept: Default::default(),
            depth: 0,
        };
        let _current = Set::new(&CAPTURE, capture);
        let result = {
            let _flag = Flag::raise(&IS_CAPTURING);
            body()
        };
        Ok((CAPTURE.with(|held| held.take()).expect("captures do not nest"), result))
    }

    /// Makes the graph, and gives the buffers that a replay uses.
    pub(crate) fn finish(self) -> Result<(Executable, Vec<HeldUse>)> {
        let Self { mut private, mut branches, mut uses, temporaries, kept, depth } = self;
        temporaries.finish(&branches, |used| uses.add(used))?;
        branches.end(&private)?;
        Ok((private.end(kept.0, depth + 1)?, uses.merged()))
    }

    /// Ends a [rehearsal](temporaries) without making a graph, and gives the plan for the real
    /// capture's buffers.
    pub(crate) fn into_plan(mut self) -> Result<Plan> {
        self.branches.end(&self.private)?;
        Ok(self.temporaries.into_plan(&self.branches))
    }

    fn records(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(&self.private.hub, stream.device.hub()) && !IS_PAUSED.get()
    }

    /// Whether the stream is part of the capture: it is the captured stream, or some of its work
    /// has been recorded.
    pub(crate) fn has_taken(&self, stream: &Stream) -> bool {
        self.branches.has_taken(stream.timeline.id())
    }

    /// Whether any stream other than the captured one has recorded work.
    pub(crate) fn has_branches(&self) -> bool {
        self.branches.are_several()
    }

    /// Starts to record an operation, and gives the driver stream to queue it on. Gives `None` if
    /// the operation is outside the capture, and is to run now.
    pub(crate) fn admit(&mut self, on: &Stream, uses: &[Use<'_>]) -> Result<Option<StreamHandle>> {
        if !self.records(on) {
            return self.check_apart(uses).map(|()| None);
        }
        let branch = self.branches.of(on.timeline.id());
        self.branches.begin(branch, uses, &self.private)?;
        uses.iter().for_each(|&used| self.hold(used));
        Ok(Some(self.private.handle))
    }

    /// Adds a use to the operation that is being recorded.
    pub(crate) fn add_to_last(&mut self, used: Use<'_>) -> Result<()> {
        self.branches.add_to_last(used, &self.private).map(|()| self.hold(used))
    }

    /// Makes the graph keep a buffer alive, and declare this use of it at every replay.
    pub(crate) fn hold(&mut self, used: Use<'_>) {
        if !self.temporaries.has_lent(used.storage) {
            self.uses.add(used);
        }
    }

    /// Checks uses that happen now, outside the graph. Fails if one conflicts with recorded work,
    /// because it would run before that work instead of after it.
    pub(crate) fn check_apart(&self, uses: &[Use<'_>]) -> Result<()> {
        if uses.iter().all(|used| self.branches.before(used).is_empty()) {
            return Ok(());
        }
        Err(invalid(
            "this cannot be part of the capture, so it would happen before the captured work on the \
             same buffer; do it before or after a replay",
        ))
    }

    /// Keeps a value, such as a loaded module, for as long as the graph.
    pub(crate) fn keep(&mut self, value: &Arc<impl Any + Send + Sync>) {
        if self.kept.1.insert(Arc::as_ptr(value).addr()) {
            self.kept.0.push(value.clone());
        }
    }

    /// Gets ready to record a replay of another graph, which has these uses.
    pub(crate) fn nest(&mut self, inner: &Arc<Executable>, uses: &[Use<'_>]) -> Result<()> {
        if uses.iter().any(|used| self.temporaries.is_pool_memory(used.storage)) {
            return Err(invalid(
                "a graph of a pool cannot be replayed inside a capture in the same pool, whose \
                 temporaries it would overwrite",
            ));
        }
        if inner.depth >= MAX_DEPTH {
            return Err(invalid(format_args!(
                "at most {MAX_DEPTH} graphs can be inside one another"
            )));
        }
        self.depth = self.depth.max(inner.depth);
        self.keep(inner);
        Ok(())
    }

    /// Finds a place for a new buffer of a stream. Its size is a whole number of granules.
    pub(crate) fn place(&mut self, on: &Timeline, size: u64) -> Result<Place> {
        let branch = self.branches.of(on.id());
        self.temporaries.place(size, branch, &self.branches)
    }

    /// Adds a new block at `address` to the arena, and places a buffer of `size` bytes.
    ///
    /// The last `missing` bytes of the buffer lie in the block. Any others lie in the hole directly
    /// before it.
    pub(crate) fn place_with(
        &mut self,
        (on, size): (&Timeline, u64),
        (block, address, storage): (Block, u64, Arc<Storage>),
        missing: u64,
    ) -> Place {
        let arena = &mut self.temporaries.arena;
        let is_next = |last| storage.device.pool().are_neighbours(last, block);
        let continues = arena.block_before(address).is_some_and(is_next);
        arena.add(address..address + block.size(), storage, Some(block), continues);
        let (branch, end) = (self.branches.of(on.id()), address + missing);
        self.temporaries.place_at(end - size..end, branch, &self.branches)
    }

    /// Notes that the memory after the hole at that address is taken, so the hole cannot be
    /// extended.
    pub(crate) fn close_run(&mut self, hole: u64) {
        self.temporaries.arena.close(hole);
    }

    /// Notes the storage of a buffer that was placed in the capture's blocks.
    pub(crate) fn lend(&mut self, storage: &Arc<Storage>, range: Range<u64>) {
        self.temporaries.lend(storage, range);
    }
}
