//! Recording work as a graph, and replaying it.
//!
//! The work goes to a private driver stream, so no timeline's stream is ever in a capture: marks,
//! polling and other threads carry on. The graph holds every storage that it uses, and a replay is
//! one operation on all of them. What was allocated in the capture is the graph's private pool: it
//! is reused, with its stamps, by later allocations of that capture alone.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use strex_event::{Hub, release};
use strex_platform::{
    Capture, Error, ErrorKind, Executor, GraphHandle, Priority, Result, StreamHandle, process,
};

use crate::kernel::Loaded;
use crate::operation::{Kind, UseList};
use crate::storage::{Access, Backing, Storage, Use};
use crate::view::Span;
use crate::{Stream, invalid, scope};

/// A capture in progress.
pub(crate) struct Recording {
    /// The id of the timeline whose work is recorded.
    timeline: u16,
    private: PrivateStream,
    /// Each storage by its serial, and whether the graph writes it.
    uses: BTreeMap<u64, (Arc<Storage>, bool)>,
    /// The storages that were allocated in the capture, with their addresses, by size and serial.
    pool: BTreeMap<(usize, u64), (Weak<Storage>, u64)>,
    modules: Vec<Arc<Loaded>>,
}

impl Recording {
    fn records(&self, stream: &Stream) -> bool {
        self.timeline == stream.timeline.id()
    }

    /// Lists an operation's buffers and gives the stream that records it, if it is to be recorded.
    pub(crate) fn admit(
        &mut self,
        stream: &Stream,
        uses: &[Use<'_>],
    ) -> Result<Option<StreamHandle>> {
        if self.records(stream) {
            for Use { storage, write } in uses {
                self.uses
                    .entry(storage.serial)
                    .or_insert_with(|| (Arc::clone(storage), false))
                    .1 |= write;
            }
            return Ok(Some(self.private.handle));
        }
        let conflicts = |used: &Use<'_>| {
            self.uses.get(&used.storage.serial).is_some_and(|held| held.1 || used.write)
        };
        if uses.iter().any(conflicts) {
            return Err(invalid(
                "this work is on another stream than the capture, so it would run before the captured work on the same buffer",
            ));
        }
        Ok(None)
    }

    /// The smallest dropped storage of the pool that holds `bytes` and is at most twice as large.
    pub(crate) fn reuse(&self, stream: &Stream, bytes: usize) -> Option<(Arc<Storage>, Span)> {
        let sizes = (bytes, 0)..=(bytes.saturating_mul(2), u64::MAX);
        let mut fitting = self.records(stream).then(|| self.pool.range(sizes))?;
        let (_, (storage, address)) =
            fitting.find(|(_, (storage, _))| storage.strong_count() == 1)?;
        Some((storage.upgrade()?, Span { address: *address, bytes }))
    }

    /// Adds a new allocation to the pool. It may come to share memory, so every replay writes it.
    pub(crate) fn own(
        &mut self,
        stream: &Stream,
        storage: &Arc<Storage>,
        span: Span,
    ) -> Option<()> {
        self.records(stream).then(|| {
            self.uses.insert(storage.serial, (storage.clone(), true));
            self.pool.insert((span.bytes, storage.serial), (Arc::downgrade(storage), span.address));
        })
    }

    pub(crate) fn keep(&mut self, stream: &Stream, module: &Arc<Loaded>) -> Option<()> {
        let new =
            self.records(stream) && !self.modules.iter().any(|kept| Arc::ptr_eq(kept, module));
        new.then(|| self.modules.push(module.clone()))
    }
}

fn capability(executor: &dyn Executor) -> Result<&dyn Capture> {
    executor
        .capture()
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "this device cannot capture graphs"))
}

/// A driver stream that exists for one capture.
struct PrivateStream {
    hub: Arc<Hub>,
    handle: StreamHandle,
    capturing: bool,
}

impl PrivateStream {
    fn begin(hub: &Arc<Hub>) -> Result<Self> {
        let capture = capability(&**hub.executor())?;
        let handle = hub.call(|executor| executor.create_stream(Priority::Normal))?;
        let mut stream = Self { hub: hub.clone(), handle, capturing: false };
        // SAFETY: the stream is new.
        hub.call(|_| unsafe { capture.begin_capture(handle) })?;
        stream.capturing = true;
        Ok(stream)
    }

    fn end(&mut self) -> Result<Executable> {
        process::check()?;
        self.capturing = false;
        // SAFETY: callers have seen `capturing` set. The capture ends even on a faulted device.
        let handle = unsafe { capability(&**self.hub.executor())?.end_capture(self.handle) }?;
        Ok(Executable { handle, hub: self.hub.clone(), modules: Vec::new() })
    }
}

impl Drop for PrivateStream {
    fn drop(&mut self) {
        if self.capturing {
            // The capture is abandoned for an error that is already on its way to the caller.
            self.end().ok();
        }
        // SAFETY: this owns the stream, and is going away.
        release("destroying a capture's stream", || unsafe {
            self.hub.executor().destroy_stream(self.handle)
        });
    }
}

/// A graph in the driver, with the modules that it needs.
struct Executable {
    handle: GraphHandle,
    hub: Arc<Hub>,
    modules: Vec<Arc<Loaded>>,
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: a graph's drop holds this until its replays are complete.
        release("destroying a graph", || unsafe {
            capability(&**self.hub.executor())?.destroy_graph(self.handle)
        });
    }
}

/// Captured work, for [`Stream::replay`]. It may be dropped while it runs.
///
/// It keeps every buffer that it uses, and the memory that was allocated while it was captured, so
/// their addresses stay valid.
pub struct Graph {
    executable: Arc<Executable>,
    /// Holds no memory. Every replay writes it, which orders them and dates the last.
    replays: Arc<Storage>,
    uses: Vec<(Arc<Storage>, bool)>,
}

impl Stream {
    /// Records the work that `body` queues on this stream, instead of running it.
    ///
    /// `body` may allocate, upload, copy within the card, fill, launch and open raw scopes. A buffer
    /// that it allocates and returns holds each replay's result. To give a replay new input, write to
    /// a buffer that was allocated before. Only this thread's work is recorded: other threads go on
    /// using the stream.
    pub fn capture<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(body)
    }

    /// As [`capture`](Self::capture), for a `body` that returns a framework's own error type.
    pub fn try_capture<R, E: From<Error>>(
        &self,
        body: impl FnOnce() -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        if scope::is_capturing() {
            return Err(invalid("this thread is already capturing").into());
        }
        self.check_live()?;
        self.device.work().reap();
        let private = PrivateStream::begin(self.device.hub())?;
        let recording = Recording {
            timeline: self.timeline.id(),
            private,
            uses: BTreeMap::new(),
            pool: BTreeMap::new(),
            modules: Vec::new(),
        };
        let (mut recording, result) = scope::in_capture(recording, body);
        let result = result?;
        let mut executable = self.device.hub().call(|_| recording.private.end())?;
        executable.modules = recording.modules;
        let replays = Storage::new(&self.device, Backing::None, Access::default());
        Ok((
            Graph {
                executable: Arc::new(executable),
                replays,
                uses: recording.uses.into_values().collect(),
            },
            result,
        ))
    }

    /// Whether this thread's work on the stream is being recorded by [`capture`](Self::capture).
    pub fn is_capturing(&self) -> bool {
        scope::with_recording(|recording| Some(recording.records(self))) == Some(true)
    }

    /// Queues a graph, as one operation on all of its buffers. Any stream of its device will do.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.check_live()?;
        if graph.replays.device != self.device {
            return Err(invalid(format_args!(
                "the graph was captured on another device, {}",
                graph.replays.device.name()
            )));
        }
        let mut uses: UseList<'_> =
            graph.uses.iter().map(|(storage, write)| Use { storage, write: *write }).collect();
        uses.push(Use { storage: &graph.replays, write: true });
        self.submit(&mut uses, Kind::Compute, |executor, stream| {
            // SAFETY: the graph keeps its buffers and modules, `submit` orders them and excludes other
            // replays, and each captured launch was vouched for in every replay.
            unsafe { capability(executor)?.launch_graph(graph.executable.handle, stream) }
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if process::check().is_ok() {
            let last = self.replays.access.lock().before(true).clone();
            self.replays.device.work().retire(last, self.executable.clone());
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph over {} buffers on {}", self.uses.len(), self.replays.device.name())
    }
}
