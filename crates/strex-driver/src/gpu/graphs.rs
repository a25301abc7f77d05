//! Capture, always in relaxed mode.

use strex_platform::{Capture, GraphHandle, Result, StreamHandle};

use super::Vendor;
use super::api::{self, Graphs};
use super::device::Device;
use super::streams::for_driver;

impl<V: Vendor> Device<V> {
    fn graphs(&self) -> &Graphs {
        self.binding.driver.graphs.as_ref().expect("capture is offered only with its calls")
    }
}

impl<V: Vendor> Capture for Device<V> {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller gives a live stream.
        self.binding.run(|_| unsafe { self.graphs().begin_capture(stream, api::CAPTURE_RELAXED) })
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let (calls, mut graph, mut ready) = (self.graphs(), 0, GraphHandle(0));
        // SAFETY: the caller gives a capturing stream, and an instance does not need its graph.
        self.binding.run(|_| unsafe {
            calls.end_capture(stream, &mut graph)?;
            let instantiated = calls.instantiate(&mut ready, graph, 0);
            if let Err(failure) = calls.destroy(graph) {
                tracing::warn!(%failure, "a captured graph's description stays allocated");
            }
            instantiated
        })?;
        Ok(ready)
    }

    unsafe fn launch_graph(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller vouches for the graph's work.
        self.binding.run(|_| unsafe { self.graphs().launch(graph, for_driver(stream)) })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the caller gives an idle graph.
        self.binding.release("a graph", |_| unsafe { self.graphs().destroy_ready(graph) })
    }
}
