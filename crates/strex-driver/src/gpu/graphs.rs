//! Capturing graphs, always in the driver's relaxed mode, and adding nodes and edges during a
//! capture.

use strex_platform::{
    Capture, EventHandle, GraphHandle, GraphNodes, NodeHandle, Result, StreamHandle,
};

use super::Vendor;
use super::api::{self, Graph, Graphs, Nodes};
use super::device::GpuExecutor;
use super::streams::for_driver;
use crate::{Failure, Outcome};

impl<V: Vendor> GpuExecutor<V> {
    fn graphs(&self) -> &Graphs {
        self.binding.driver.graphs.as_ref().expect("capture is offered only with its calls")
    }

    fn nodes(&self) -> &Nodes {
        self.binding.driver.nodes.as_ref().expect("nodes are offered only with their calls")
    }

    /// # Safety
    ///
    /// The description is live, and is not used again.
    unsafe fn discard(&self, description: Graph) {
        // SAFETY: the caller's promise.
        if let Err(failure) = unsafe { self.graphs().destroy(description) } {
            tracing::warn!(%failure, "a captured graph's description stays allocated");
        }
    }

    /// The graph that a stream is capturing, and its *frontier*: the nodes that its next work will
    /// depend on.
    ///
    /// # Safety
    ///
    /// The stream is live, and no other thread is using it.
    unsafe fn graph_and_frontier(&self, stream: StreamHandle) -> Outcome<(Graph, Vec<NodeHandle>)> {
        let (mut status, mut id, mut graph, mut first, mut count) = (0, 0, 0, std::ptr::null(), 0);
        // SAFETY: every pointer is to a local. The driver's list lasts until the stream's next call.
        unsafe {
            self.nodes().capture_info(
                stream,
                &mut status,
                &mut id,
                &mut graph,
                &mut first,
                &mut count,
            )?;
            if status != api::CAPTURE_ACTIVE {
                let call = V::NODES.capture_info;
                return Err(Failure { call, status: api::CAPTURE_INVALIDATED });
            }
            Ok((graph, (0..count).map(|index| *first.add(index)).collect()))
        }
    }

    /// Calls `add` to make a node that depends on the frontier, and makes that node the new
    /// frontier.
    ///
    /// # Safety
    ///
    /// As for `graph_and_frontier`.
    unsafe fn append(
        &self,
        stream: StreamHandle,
        add: impl FnOnce(&mut NodeHandle, Graph, &[NodeHandle]) -> Outcome,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the node is of this capture.
        self.binding.run(|_| unsafe {
            let ((graph, frontier), mut node) = (self.graph_and_frontier(stream)?, NodeHandle(0));
            add(&mut node, graph, &frontier)?;
            self.nodes().set_frontier(stream, &mut node, 1, api::FRONTIER_REPLACE)
        })
    }
}

impl<V: Vendor> Capture for GpuExecutor<V> {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller gives a live stream.
        self.binding.run(|_| unsafe { self.graphs().begin_capture(stream, api::CAPTURE_RELAXED) })
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let (calls, mut graph, mut ready) = (self.graphs(), 0, GraphHandle(0));
        // SAFETY: the caller gives a capturing stream, and a description that failed is not kept.
        self.binding.run(|_| unsafe {
            calls.end_capture(stream, &mut graph)?;
            calls.instantiate(&mut ready, graph, 0).inspect_err(|_| self.discard(graph))
        })?;
        self.descriptions.lock().insert(ready, graph);
        Ok(ready)
    }

    unsafe fn launch_graph(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller vouches for the graph's work.
        self.binding.run(|_| unsafe { self.graphs().launch(graph, for_driver(stream)) })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the caller gives an idle graph, which is the only owner of its description.
        self.binding.release("a graph", |_| unsafe {
            // Locked across the call, since another thread may get the same handle after it.
            let mut descriptions = self.descriptions.lock();
            self.graphs().destroy_ready(graph)?;
            descriptions.remove(&graph).into_iter().for_each(|own| self.discard(own));
            Ok(())
        })
    }
}

/// A list as the drivers take it: an empty one is a null pointer.
fn list(nodes: &[NodeHandle]) -> *const NodeHandle {
    if nodes.is_empty() { std::ptr::null() } else { nodes.as_ptr() }
}

impl<V: Vendor> GraphNodes for GpuExecutor<V> {
    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>> {
        // SAFETY: the caller gives a capturing stream.
        Ok(self.binding.run(|_| unsafe { self.graph_and_frontier(stream) })?.1)
    }

    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()> {
        if !self.quirks().graphs_branch {
            return Ok(());
        }
        let (first, count) = (list(nodes).cast_mut(), nodes.len());
        // SAFETY: the caller vouches for the nodes, which the driver only reads.
        self.binding.run(|_| unsafe {
            self.nodes().set_frontier(stream, first, count, api::FRONTIER_REPLACE)
        })
    }

    unsafe fn record_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()> {
        let inner = self.descriptions.lock()[&graph];
        // SAFETY: the caller gives a capturing stream and a live graph, whose description is copied.
        unsafe {
            self.append(stream, |node, outer, after| {
                self.nodes().add_graph(node, outer, list(after), after.len(), inner)
            })
        }
    }

    unsafe fn record_time(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the caller gives a capturing stream, and an event that outlives the graph.
        unsafe {
            self.append(stream, |node, graph, after| {
                self.nodes().add_record(node, graph, list(after), after.len(), event)
            })
        }
    }
}
