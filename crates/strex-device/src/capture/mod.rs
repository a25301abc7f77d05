//! What a thread collects while it captures a graph.
//!
//! The work goes to a private driver stream, so no timeline's stream is ever in a capture: marks,
//! polling and other threads carry on. A thread's capture is in a thread-local, because the code that
//! is captured passes the same [`Stream`](crate::Stream) as it does outside a capture.
//!
//! This folder is a leaf. Operations and allocations tell it what they use, and it calls neither.

mod driver;
mod temporaries;

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use strex_event::{Hub, Timeline};
use strex_platform::{Result, StreamHandle};

pub(crate) use self::driver::Executable;
use self::driver::PrivateStream;
pub(crate) use self::temporaries::Loan;
use self::temporaries::Temporaries;
use crate::invalid;
use crate::memory::{Storage, Use};
use crate::scope::{Flag, Scoped, Set, empty};

thread_local! {
    // The hot paths read only the flag.
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static CAPTURE: Scoped<Capture> = const { empty() };
}

/// A buffer of a graph, and whether the graph writes it.
pub(crate) type GraphUse = (Arc<Storage>, bool);

/// A capture in progress.
pub(crate) struct Capture {
    /// The id of the timeline whose work is captured.
    timeline: u16,
    private: PrivateStream,
    /// By each storage's serial.
    uses: BTreeMap<u64, GraphUse>,
    temporaries: Temporaries,
    /// The modules that its kernels are in, by their addresses.
    modules: BTreeMap<usize, Arc<dyn Any + Send + Sync>>,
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

/// The same, but only if the capture is of that timeline's work.
#[inline]
pub(crate) fn of<R>(timeline: &Timeline, visit: impl FnOnce(&mut Capture) -> R) -> Option<R> {
    with_current(|capture| (capture.timeline == timeline.id()).then(|| visit(capture)))
}

impl Capture {
    /// Runs `body` while this thread captures its work on a timeline.
    pub(crate) fn run<R>(
        hub: &Arc<Hub>,
        timeline: &Timeline,
        body: impl FnOnce() -> R,
    ) -> Result<(Self, R)> {
        let capture = Self {
            timeline: timeline.id(),
            private: PrivateStream::begin(hub)?,
            uses: BTreeMap::new(),
            temporaries: Temporaries::default(),
            modules: BTreeMap::new(),
        };
        let _current = Set::new(&CAPTURE, capture);
        let result = {
            let _flag = Flag::raise(&IS_CAPTURING);
            body()
        };
        Ok((CAPTURE.with(|held| held.take()).expect("captures do not nest"), result))
    }

    /// Makes the graph, and gives the buffers that a replay uses.
    pub(crate) fn finish(mut self) -> Result<(Executable, Vec<GraphUse>)> {
        let executable = self.private.end(self.modules.into_values().collect())?;
        Ok((executable, self.uses.into_values().collect()))
    }

    /// Lists an operation's buffers and gives the stream that captures it, if it is to be captured.
    pub(crate) fn admit(
        &mut self,
        on: &Timeline,
        uses: &[Use<'_>],
    ) -> Result<Option<StreamHandle>> {
        if self.timeline == on.id() {
            for &Use { storage, write } in uses {
                self.uses.entry(storage.serial).or_insert_with(|| (storage.clone(), false)).1 |=
                    write;
            }
            return Ok(Some(self.private.handle));
        }
        let conflicts = |used: &Use<'_>| {
            self.uses.get(&used.storage.serial).is_some_and(|held| held.1 || used.write)
        };
        if uses.iter().any(conflicts) {
            return Err(invalid(
                "this work is on another stream than the capture, so it would run before the \
                 captured work on the same buffer",
            ));
        }
        Ok(None)
    }

    /// Memory that a buffer of this capture has finished with, and its address, if any fits.
    pub(crate) fn reuse(&mut self, bytes: usize) -> Option<(Arc<Storage>, u64, Loan)> {
        self.temporaries.take(bytes)
    }

    /// Adds a new allocation. Later buffers may share its memory, so every replay writes it.
    pub(crate) fn own(&mut self, storage: &Arc<Storage>, address: u64, bytes: usize) -> Loan {
        self.uses.insert(storage.serial, (storage.clone(), true));
        self.temporaries.add(storage, address, bytes)
    }

    /// Keeps a module loaded for as long as the graph.
    pub(crate) fn keep(&mut self, module: &Arc<impl Any + Send + Sync>) {
        self.modules.entry(Arc::as_ptr(module).addr()).or_insert_with(|| module.clone());
    }
}
