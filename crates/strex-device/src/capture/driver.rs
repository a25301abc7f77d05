//! A capture's objects in the driver: the stream that records it, and the graph that it becomes.

use std::any::Any;
use std::sync::Arc;

use strex_event::{Hub, release};
use strex_platform::{
    Capture, Error, ErrorKind, Executor, GraphHandle, GraphNodes, NodeHandle, Priority, Result,
    StreamHandle, process,
};

fn capability(executor: &dyn Executor) -> Result<&dyn Capture> {
    executor
        .capture()
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "this device cannot capture graphs"))
}

/// The backend's calls for graph nodes. If it has none, the error says that `what` cannot be
/// captured.
pub(crate) fn nodes<'a>(executor: &'a dyn Executor, what: &str) -> Result<&'a dyn GraphNodes> {
    let lack = || Error::new(ErrorKind::Unsupported, format!("this device cannot capture {what}"));
    executor.graph_nodes().ok_or_else(lack)
}

/// A driver stream that exists for one capture.
pub(super) struct PrivateStream {
    pub(super) hub: Arc<Hub>,
    pub(super) handle: StreamHandle,
    capturing: bool,
}

impl PrivateStream {
    pub(super) fn begin(hub: &Arc<Hub>) -> Result<Self> {
        let capture = capability(&**hub.executor())?;
        let handle = hub.call(|executor| executor.create_stream(Priority::Normal))?;
        let mut stream = Self { hub: hub.clone(), handle, capturing: false };
        // SAFETY: the stream is new.
        hub.call(|_| unsafe { capture.begin_capture(handle) })?;
        stream.capturing = true;
        Ok(stream)
    }

    /// The nodes that its next work will follow. A backend with no branches has none, and records all
    /// work in one line.
    pub(super) fn frontier(&self) -> Result<Vec<NodeHandle>> {
        // SAFETY: the stream is being captured.
        let ask = |nodes: &dyn GraphNodes| unsafe { nodes.frontier(self.handle) };
        self.hub.call(|executor| executor.graph_nodes().map_or(Ok(Vec::new()), ask))
    }

    /// Makes its next work follow these nodes, which came from `frontier` and are distinct.
    pub(super) fn set_frontier(&self, list: &[NodeHandle]) -> Result<()> {
        // SAFETY: the stream is being captured, and the nodes are its own.
        let set = |nodes: &dyn GraphNodes| unsafe { nodes.set_frontier(self.handle, list) };
        self.hub.call(|executor| executor.graph_nodes().map_or(Ok(()), set))
    }

    /// Ends the capture, even on a faulted device. Call it once.
    pub(super) fn end(
        &mut self,
        kept: Vec<Arc<dyn Any + Send + Sync>>,
        depth: u32,
    ) -> Result<Executable> {
        process::check()?;
        self.capturing = false;
        // SAFETY: the stream is being captured, since `begin` succeeded and this has not run before.
        let handle = unsafe { capability(&**self.hub.executor())?.end_capture(self.handle) }?;
        Ok(Executable { handle, hub: self.hub.clone(), depth, _kept: kept })
    }
}

impl Drop for PrivateStream {
    fn drop(&mut self) {
        if self.capturing {
            // The capture is abandoned for an error that is already on its way to the caller.
            self.end(Vec::new(), 1).ok();
        }
        // SAFETY: this owns the stream, and is going away.
        release("destroying a capture's stream", || unsafe {
            self.hub.executor().destroy_stream(self.handle)
        });
    }
}

/// A graph in the driver, with the modules, events and other graphs that it needs.
pub(crate) struct Executable {
    handle: GraphHandle,
    hub: Arc<Hub>,
    /// How deeply graphs are nested here: 1 if it has no graph inside it.
    pub(super) depth: u32,
    _kept: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Executable {
    /// # Safety
    ///
    /// As for [`Capture::launch_graph`].
    pub(crate) unsafe fn launch(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { capability(&**self.hub.executor())?.launch_graph(self.handle, stream) }
    }

    /// # Safety
    ///
    /// As for [`GraphNodes::record_graph`].
    pub(crate) unsafe fn record(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { nodes(&**self.hub.executor(), "a replay")?.record_graph(stream, self.handle) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: no replay is in flight, because a dropped graph keeps this until its replays are
        // complete.
        release("destroying a graph", || unsafe {
            capability(&**self.hub.executor())?.destroy_graph(self.handle)
        });
    }
}
