//! Capturing work as a graph, and replaying it.
//!
//! A graph holds every storage that it uses, and a replay is one operation on all of them.

use std::fmt;
use std::sync::Arc;

use strex_platform::{Error, Result, process};

use crate::capture::{self, Capture, Executable, HeldUse, Temporaries};
use crate::memory::{Storage, Use, UseList};
use crate::order::Kind;
use crate::profile::Task;
use crate::{Stream, invalid};

/// Work that was recorded once and can be queued many times: a CUDA or HIP graph.
///
/// Replaying a graph costs the host far less than launching its kernels one by one. Get one from
/// [`Stream::capture`], which has an example, and queue it with [`Stream::replay`].
///
/// A graph keeps every buffer that it uses, and the memory that was allocated while it was
/// captured, so their addresses stay valid. It may be dropped while it runs.
pub struct Graph {
    executable: Arc<Executable>,
    /// A storage without memory, which every replay writes. That makes the replays run in order,
    /// and its stamp is that of the last replay.
    replays: Arc<Storage>,
    uses: Vec<HeldUse>,
}

impl Stream {
    /// Records the work that `body` queues, instead of running it.
    ///
    /// `body` may allocate, upload, fill, copy within the card or with pinned memory, launch, take
    /// timestamps, replay other graphs and open raw scopes. A buffer that it allocates and returns holds
    /// each replay's result. To give a replay new input, write to a buffer that was allocated before.
    ///
    /// What it queues on the device's other streams is recorded too, as branches that may overlap. Only
    /// this thread's work is recorded: other threads go on using the streams.
    ///
    /// # Examples
    ///
    /// Record a model's step once, and replay it for each token:
    ///
    /// ```
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    /// let mut input = stream.alloc::<u32>(1)?;
    /// let (step, output) = stream.capture(|| {
    ///     let mut output = stream.alloc(1)?;
    ///     stream.copy(&mut output, &input)?; // A model would launch its kernels here.
    ///     Ok(output)
    /// })?;
    /// for token in [7, 8, 9] {
    ///     stream.upload_into(&mut input, &[token])?;
    ///     stream.replay(&step)?;
    ///     assert_eq!(stream.download(&output)?, [token]);
    /// }
    ///
    /// // Recorded work has not run, so the host cannot wait for it.
    /// let refused = stream.capture(|| stream.download(&input));
    /// assert_eq!(refused.unwrap_err().kind(), strex_device::ErrorKind::InvalidArgument);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - The error that `body` returns. The recorded work is then discarded.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this thread is capturing
    ///   already.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the backend has no graphs.
    pub fn capture<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(body)
    }

    /// As [`capture`](Self::capture), for a `body` that returns a framework's own error type.
    pub fn try_capture<R, E: From<Error>>(
        &self,
        body: impl FnOnce() -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let (capture, result) = self.record(Temporaries::default(), body)?;
        Ok((self.finish(capture)?, result))
    }

    /// Runs `body` under a new capture.
    pub(super) fn record<R, E: From<Error>>(
        &self,
        temporaries: Temporaries,
        body: impl FnOnce() -> Result<R, E>,
    ) -> Result<(Capture, R), E> {
        if capture::is_active() {
            return Err(invalid("this thread is already capturing").into());
        }
        self.check_live()?;
        self.device.timelines().sweep_if_due();
        let (capture, result) = Capture::run(self, temporaries, body)?;
        Ok((capture, result?))
    }

    pub(super) fn finish(&self, capture: Capture) -> Result<Graph> {
        let _blocked = self.device.blocked("building a graph");
        let (executable, uses) = self.device.hub().call(|_| capture.finish())?;
        let replays = Storage::empty(&self.device);
        Ok(Graph { executable: Arc::new(executable), replays, uses })
    }

    /// Whether this thread's work on the stream is being recorded, by a [`capture`](Self::capture) of any
    /// stream of its device.
    pub fn is_capturing(&self) -> bool {
        capture::of(self, |_| ()).is_some()
    }

    /// Runs `body` outside this thread's capture of another stream, so that its work runs once,
    /// now.
    ///
    /// Use it for what a captured function sets up on the way, such as weights that it loads on first use.
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// let (compute, loader) = (device.stream(), device.new_stream()?);
    /// let (graph, weights) = compute.capture(|| loader.outside_capture(|| loader.upload(&[1u32, 2])))?;
    /// assert_eq!(loader.download(&weights)?, [1, 2]); // No replay was needed.
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this is the captured stream, or
    /// one whose work has been recorded. Work in `body` gives the same error if it conflicts with
    /// recorded work on the same memory.
    pub fn outside_capture<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        self.check_live()?;
        capture::paused(body)
    }

    /// Queues a graph, as one operation on all of its buffers. Any stream of its device will do.
    ///
    /// Inside a capture, the new graph gets all of this one's work.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the graph was captured on another
    /// device. Inside a capture, there are two more:
    ///
    /// - `InvalidArgument` if graphs would be more than 32 deep, or if both graphs use one
    ///   [`GraphPool`](crate::GraphPool).
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the backend cannot put one graph inside
    ///   another.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.device.hub().check()?;
        self.check_device("the graph was captured", &graph.replays.device)?;
        let mut uses: UseList<'_> = graph.uses.iter().map(HeldUse::borrow).collect();
        let task = |uses: &[Use<'_>]| Task::on("replay", "replay", uses);
        if let Some(nested) = capture::of(self, |capture| capture.nest(&graph.executable, &uses)) {
            nested?;
            return self.submit(&mut uses, Kind::Compute, task, |_, stream| {
                let _alone = graph.replays.access.lock();
                // SAFETY: the capture keeps the graph and its buffers, and the lock excludes its replays.
                unsafe { graph.executable.record(stream) }
            });
        }
        uses.push(Use::token(&graph.replays, true));
        self.submit(&mut uses, Kind::Compute, task, |_, stream| {
            // SAFETY: the graph keeps its buffers and modules, `submit` orders them and excludes other
            // replays, and each captured launch was vouched for in every replay.
            unsafe { graph.executable.launch(stream) }
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if process::check().is_ok() {
            let last = self.replays.access.lock().before(true).clone();
            self.replays.device.retire(last, self.executable.clone());
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph over {} buffers on {}", self.uses.len(), self.replays.device.name())
    }
}
