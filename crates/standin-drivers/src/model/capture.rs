//! Stream capture, its modes, and graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use strex_platform::{Capture, GraphHandle, StreamHandle};

use super::{Context, Driver};
use crate::status::{CAPTURE_IMPLICIT, CAPTURE_INVALIDATED, Fault, NOT_SUPPORTED, Result, unknown};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

#[derive(Default)]
pub(super) struct Tables {
    /// The mode and the thread of each stream's capture.
    running: BTreeMap<StreamHandle, (u32, libc::pthread_t)>,
    /// The captures that another call has invalidated.
    broken: BTreeSet<StreamHandle>,
    graphs: BTreeMap<usize, Arc<Graph>>,
    executables: BTreeMap<usize, Arc<Graph>>,
}

/// Captured work, which a graph shares with the executables made from it.
struct Graph {
    context: Context,
    handle: GraphHandle,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // The simulator keeps any violation for the end of the call.
        let _ = capture(&self.context).map(|capture| checked!(capture.destroy_graph(self.handle)));
    }
}

fn capture(context: &Context) -> Result<&dyn Capture> {
    context.executor.capture().ok_or(NOT_SUPPORTED)
}

pub(super) fn this_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

impl Driver {
    pub(super) fn is_capturing(&self, stream: StreamHandle) -> bool {
        self.captures.running.contains_key(&stream)
    }

    pub(crate) fn capture_status(&mut self, stream: usize) -> Result<u32> {
        let (_, stream) = self.resolve(stream)?;
        Ok(self.is_capturing(stream).into())
    }

    /// Allocating, freeing, querying and waiting are "potentially unsafe" calls. A capture that is
    /// not relaxed forbids them on its own thread, and a global one on every thread.
    pub(super) fn check_allowed_in_capture(&self) -> Result {
        for &(mode, thread) in self.captures.running.values() {
            let forbids = mode == GLOBAL || (mode != RELAXED && thread == this_thread());
            rule!(!forbids, "the call invalidates a capture in mode {mode}");
        }
        Ok(())
    }

    /// A call that waits for a whole device fails, and invalidates even the relaxed captures of other
    /// threads. On HIP a blocking copy or fill is such a call too.
    pub(crate) fn break_captures(&mut self) -> Result {
        self.captures.broken.extend(self.captures.running.keys());
        if self.captures.running.is_empty() { Ok(()) } else { Err(CAPTURE_IMPLICIT) }
    }

    pub(super) fn check_capture_is_whole(&self, stream: StreamHandle) -> Result {
        if self.captures.broken.contains(&stream) { Err(CAPTURE_INVALIDATED) } else { Ok(()) }
    }

    pub(crate) fn begin_capture(&mut self, stream: usize, mode: u32) -> Result {
        rule!(mode <= RELAXED, "{mode} is not a capture mode");
        let (context, stream) = self.stream(stream)?;
        rule!(!self.is_legacy(stream), "the legacy stream cannot be captured");
        checked!(capture(&context)?.begin_capture(stream))?;
        self.captures.running.insert(stream, (mode, this_thread()));
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: usize) -> Result<usize> {
        let (context, stream) = self.stream(stream)?;
        let running = self.captures.running.remove(&stream);
        let (mode, thread) = running.ok_or(Fault::Violation("no capture has begun".into()))?;
        rule!(
            mode == RELAXED || thread == this_thread(),
            "a capture that is not relaxed must end on the thread that began it"
        );
        let (handle, id) = (checked!(capture(&context)?.end_capture(stream))?, self.new_handle());
        let graph = Arc::new(Graph { context, handle });
        if self.captures.broken.remove(&stream) {
            return Err(CAPTURE_INVALIDATED);
        }
        self.captures.graphs.insert(id, graph);
        Ok(id)
    }

    pub(crate) fn instantiate(&mut self, id: usize, flags: u64) -> Result<usize> {
        // Flag 1 frees what a graph allocated, and no graph here allocates.
        rule!(flags <= 1, "the stand-in does not know the graph flags {flags:#x}");
        let graph = self.captures.graphs.get(&id).cloned().ok_or_else(|| unknown("graph", id))?;
        self.current_as(graph.context.id, "graph")?;
        let executable = self.new_handle();
        self.captures.executables.insert(executable, graph);
        Ok(executable)
    }

    pub(crate) fn destroy_graph(&mut self, id: usize) -> Result {
        let graph = self.captures.graphs.remove(&id).ok_or_else(|| unknown("graph", id))?;
        self.current_as(graph.context.id, "graph").map(drop)
    }

    fn executable(&mut self, id: usize) -> Result<GraphHandle> {
        let graph = self.captures.executables.get(&id).ok_or_else(|| unknown("executable", id))?;
        let (owner, handle) = (graph.context.id, graph.handle);
        self.current_as(owner, "graph").map(|_| handle)
    }

    pub(crate) fn launch_graph(&mut self, id: usize, stream: usize) -> Result {
        let (graph, (context, stream)) = (self.executable(id)?, self.queue(stream)?);
        Ok(checked!(capture(&context)?.launch_graph(graph, stream))?)
    }

    pub(crate) fn destroy_executable(&mut self, id: usize) -> Result {
        self.executable(id)?;
        self.captures.executables.remove(&id);
        Ok(())
    }
}
