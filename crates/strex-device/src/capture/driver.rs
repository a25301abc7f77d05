//! A capture's objects in the driver: the stream that records it, and the graph that it becomes.

use std::any::Any;
use std::sync::Arc;

use strex_event::{Hub, release};
use strex_platform::{
    Capture, Error, ErrorKind, Executor, GraphHandle, Priority, Result, StreamHandle, process,
};

fn capability(executor: &dyn Executor) -> Result<&dyn Capture> {
    executor
        .capture()
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "this device cannot capture graphs"))
}

/// A driver stream that exists for one capture.
pub(super) struct PrivateStream {
    hub: Arc<Hub>,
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

    /// Ends the capture, even on a faulted device. Call it once.
    pub(super) fn end(&mut self, modules: Vec<Arc<dyn Any + Send + Sync>>) -> Result<Executable> {
        process::check()?;
        self.capturing = false;
        // SAFETY: the stream is being captured, since `begin` succeeded and this has not run before.
        let handle = unsafe { capability(&**self.hub.executor())?.end_capture(self.handle) }?;
        Ok(Executable { handle, hub: self.hub.clone(), _modules: modules })
    }
}

impl Drop for PrivateStream {
    fn drop(&mut self) {
        if self.capturing {
            // The capture is abandoned for an error that is already on its way to the caller.
            self.end(Vec::new()).ok();
        }
        // SAFETY: this owns the stream, and is going away.
        release("destroying a capture's stream", || unsafe {
            self.hub.executor().destroy_stream(self.handle)
        });
    }
}

/// A graph in the driver, with the modules that it needs.
pub(crate) struct Executable {
    handle: GraphHandle,
    hub: Arc<Hub>,
    _modules: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Executable {
    /// # Safety
    ///
    /// As for [`Capture::launch_graph`].
    pub(crate) unsafe fn launch(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { capability(&**self.hub.executor())?.launch_graph(self.handle, stream) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: a graph's drop holds this until its replays are complete.
        release("destroying a graph", || unsafe {
            capability(&**self.hub.executor())?.destroy_graph(self.handle)
        });
    }
}
