//! What a piece of work is called in a profile.

use std::sync::Arc;

use strex_platform::{Direction, Grid, Transfer};

use crate::Stream;
use crate::memory::Use;
use crate::scope::{self, Scoped, Set};

thread_local! {
    /// The library call, such as a matrix product, that this thread's work belongs to.
    static LIBRARY_CALL: Scoped<Task> = const { scope::empty() };
}

#[derive(Clone)]
pub(crate) struct Task {
    pub(super) category: &'static str,
    pub(super) name: Arc<str>,
    pub(super) label: Option<Arc<str>>,
    pub(super) bytes: u64,
    pub(super) grid: Option<Grid>,
}

impl Task {
    pub(crate) fn new(category: &'static str, name: impl Into<Arc<str>>, bytes: u64) -> Self {
        Self { category, name: name.into(), label: None, bytes, grid: None }
    }

    /// Work whose size is that of the buffers that it was given.
    pub(crate) fn on(category: &'static str, name: impl Into<Arc<str>>, uses: &[Use<'_>]) -> Self {
        let bytes = uses.iter().fold(0, |sum: u64, used| sum.saturating_add(used.end - used.start));
        Self::new(category, name, bytes)
    }

    pub(crate) fn kernel(name: &Arc<str>, grid: &Grid, uses: &[Use<'_>]) -> Self {
        Self { grid: Some(*grid), ..Self::on("kernel", name.clone(), uses) }
    }

    pub(crate) fn copy(transfer: &Transfer) -> Self {
        let name = match transfer.direction {
            Direction::HostToDevice => "upload",
            Direction::DeviceToHost => "download",
            Direction::DeviceToDevice => "copy",
        };
        Self::new("copy", name, transfer.row_bytes * transfer.rows)
    }

    /// Adds what the calling thread's scopes say about its work.
    pub(super) fn in_scope(self) -> Self {
        let whole = LIBRARY_CALL.with(|whole| whole.borrow().clone());
        Self { label: scope::label(), ..whole.unwrap_or(self) }
    }
}

impl Stream {
    /// Runs `body`. In a profile, its work gets this category, and the name and size in bytes that
    /// `describe` gives.
    #[doc(hidden)] // For `strex-blas` and `strex-collective`.
    #[inline]
    pub fn profiled_as<R>(
        &self,
        category: &'static str,
        describe: impl FnOnce() -> (String, u64),
        body: impl FnOnce() -> R,
    ) -> R {
        let _whole = self.device.profiler().map(|_| {
            let (name, bytes) = describe();
            Set::new(&LIBRARY_CALL, Task::new(category, name, bytes))
        });
        body()
    }
}
