//! Stream capture, its modes, and graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use strex_platform::{Capture, GraphHandle, GraphNodes, NodeHandle, StreamHandle};

use super::{Context, Driver};
use crate::status::{CAPTURE_IMPLICIT, CAPTURE_INVALIDATED, Fault, NOT_SUPPORTED, Result, unknown};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

#[derive(Default)]
pub(super) struct Tables {
    running: BTreeMap<StreamHandle, Running>,
    /// The captures that another call has invalidated.
    broken: BTreeSet<StreamHandle>,
    graphs: BTreeMap<usize, Arc<Graph>>,
    executables: BTreeMap<usize, Arc<Graph>>,
}

/// A stream's capture.
struct Running {
    mode: u32,
    thread: libc::pthread_t,
    /// The graph that it is building.
    graph: usize,
    /// The nodes that the next node will depend on (the frontier), as last reported. The caller has
    /// a pointer to this list, so it must stay alive.
    shown: Vec<NodeHandle>,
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

fn nodes(context: &Context) -> Result<&dyn GraphNodes> {
    context.executor.graph_nodes().ok_or(NOT_SUPPORTED)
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
        for &Running { mode, thread, .. } in self.captures.running.values() {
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
        let (thread, graph) = (this_thread(), self.new_handle());
        self.captures.running.insert(stream, Running { mode, thread, graph, shown: Vec::new() });
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: usize) -> Result<usize> {
        let (context, stream) = self.stream(stream)?;
        let running = self.captures.running.remove(&stream);
        let Running { mode, thread, graph: id, .. } =
            running.ok_or(Fault::Violation("no capture has begun".into()))?;
        rule!(
            mode == RELAXED || thread == this_thread(),
            "a capture that is not relaxed must end on the thread that began it"
        );
        let handle = checked!(capture(&context)?.end_capture(stream))?;
        let graph = Arc::new(Graph { context, handle });
        if self.captures.broken.remove(&stream) {
            return Err(CAPTURE_INVALIDATED);
        }
        self.captures.graphs.insert(id, graph);
        Ok(id)
    }

    /// The capture's status, its graph and its frontier. Only an active capture has the last two.
    pub(crate) fn capture_info(&mut self, stream: usize) -> Result<(u32, usize, &[NodeHandle])> {
        let (context, stream) = self.stream(stream)?;
        match self.captures.running.get_mut(&stream) {
            None => Ok((0, 0, &[])),
            Some(_) if self.captures.broken.contains(&stream) => Ok((2, 0, &[])),
            Some(running) => {
                running.shown = checked!(nodes(&context)?.frontier(stream))?;
                Ok((1, running.graph, &running.shown))
            }
        }
    }

    pub(crate) fn set_frontier(
        &mut self,
        stream: usize,
        list: &[NodeHandle],
        flags: u32,
    ) -> Result {
        rule!(flags == 1, "the stand-in can replace a capture's dependencies, but not add to them");
        let (context, stream) = self.queue(stream)?;
        Ok(checked!(nodes(&context)?.set_frontier(stream, list))?)
    }

    /// Has `record` add a node to a graph that is being captured. The stream's frontier stays as it was.
    fn add_node(
        &mut self,
        graph: usize,
        after: &[NodeHandle],
        record: impl FnOnce(&mut Self, &Context, StreamHandle) -> Result,
    ) -> Result<NodeHandle> {
        let found = self.captures.running.iter().find(|(_, running)| running.graph == graph);
        let stream = found.ok_or_else(|| unknown("graph under capture", graph))?.0.0;
        let (context, stream) = self.queue(stream)?;
        let nodes = nodes(&context)?;
        let before = checked!(nodes.frontier(stream))?;
        checked!(nodes.set_frontier(stream, after))?;
        record(self, &context, stream)?;
        let added = checked!(nodes.frontier(stream))?;
        checked!(nodes.set_frontier(stream, &before))?;
        Ok(added[0])
    }

    pub(crate) fn add_graph(
        &mut self,
        graph: usize,
        after: &[NodeHandle],
        inner: usize,
    ) -> Result<NodeHandle> {
        let inner = self.captures.graphs.get(&inner).ok_or_else(|| unknown("graph", inner))?.handle;
        self.add_node(graph, after, |_, context, stream| {
            Ok(checked!(nodes(context)?.record_graph(stream, inner))?)
        })
    }

    pub(crate) fn add_record(
        &mut self,
        graph: usize,
        after: &[NodeHandle],
        event: usize,
    ) -> Result<NodeHandle> {
        self.add_node(graph, after, |driver, context, stream| {
            let event = driver.record_by_graph(context, event)?;
            Ok(checked!(nodes(context)?.record_time(stream, event))?)
        })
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
