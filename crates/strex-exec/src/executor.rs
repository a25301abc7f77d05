//! The executor: a device's streams, and running one op on them. `run.rs` runs a plan.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use strex_device::{Device, Error, ErrorKind, Result, Stream};

use crate::context::{Reply, Report, Tensors};
use crate::op::Signature;
use crate::run::Run;
use crate::{Op, OpContext, Plan, Tensor, aborted, invalid};

/// Runs ops and plans on one device, from any number of threads. Clones share its streams.
///
/// Its stream 0 is the device's main stream, and it creates the others when a plan first needs them.
///
/// # Examples
///
/// Run one op at once, as a framework's eager mode does. [The crate's page](crate) runs a graph.
///
/// ```
/// use strex_exec::{Op, OpExecutor, Tensor};
///
/// let device = strex::open(0)?;
/// let ones_like = Op::from_fn("ones", "OnesLike", |op| {
///     let output = op.alloc_output::<f32>(0, op.input(0)?.shape())?;
///     op.stream().fill(output.view_mut()?, 1.0f32)
/// });
/// let executor = OpExecutor::new(&device);
/// let x = Tensor::upload(&device.stream(), &[2], &[7.0f32, 8.0])?;
/// assert_eq!(executor.compute(&ones_like, [x])?[0].to_vec::<f32>()?, [1.0, 1.0]);
///
/// let error = executor.compute(&ones_like, []).unwrap_err();
/// assert_eq!(error.to_string(), "op `ones` (OnesLike): there is no input 0: it was given 0");
/// # Ok::<(), strex::Error>(())
/// ```
///
/// # Errors
///
/// Running an op gives these errors, with the op's name in the message:
///
/// - The error that the op returns, whose kind is kept.
/// - [`ErrorKind::InvalidArgument`] if the op leaves an output unset.
/// - [`ErrorKind::Aborted`] if the op panics. Also if an asynchronous op drops its context, or
///   exceeds the [timeout](Self::async_timeout).
/// - [The errors of the device](Device#errors). A fault may belong to an earlier op, unless
///   [`sync_every_op`](Self::sync_every_op) is on.
#[derive(Clone, Debug)]
pub struct OpExecutor {
    device: Device,
    streams: Arc<Mutex<Vec<Stream>>>,
    sync_every_op: bool,
    pub(crate) async_timeout: Duration,
}

impl OpExecutor {
    /// An executor that never waits for the device, and waits for asynchronous ops without a limit.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            streams: Arc::new(Mutex::new(vec![device.stream()])),
            sync_every_op: false,
            async_timeout: Duration::MAX,
        }
    }

    /// Waits for each op's work before the next, so that a fault is blamed on the op that caused it.
    #[must_use]
    pub fn sync_every_op(self, sync_every_op: bool) -> Self {
        Self { sync_every_op, ..self }
    }

    /// Fails a run that has waited this long with only asynchronous ops left, and none completing.
    #[must_use]
    pub fn async_timeout(self, async_timeout: Duration) -> Self {
        Self { async_timeout, ..self }
    }

    /// Calls every op of a plan on this thread, and gives the fetches.
    ///
    /// It returns when all work is queued and all asynchronous ops are complete, or at the first
    /// failure. The fetches can be used at once, on any stream.
    ///
    /// # Errors
    ///
    /// [Those of any op](Self#errors). Also [`ErrorKind::InvalidArgument`] if the number of feeds
    /// is not the plan's.
    pub fn run(&self, plan: &Plan, feeds: impl IntoIterator<Item = Tensor>) -> Result<Vec<Tensor>> {
        let streams = self.streams(plan.stream_count())?;
        let run = Run::new(self, plan, &streams, feeds.into_iter().collect())?;
        self.sync_before_first_op()?;
        if streams.len() > 1 {
            // Mark the earlier work, which made the feeds and weights, before this run queues any
            // behind it. A stream that needs them then does not wait for this run's work too.
            streams.iter().try_for_each(|stream| stream.mark().map(drop))?;
        }
        run.finish()
    }

    /// Runs one synchronous op on the main stream.
    ///
    /// # Errors
    ///
    /// [Those of any op](Self#errors). Also [`ErrorKind::InvalidArgument`] for an asynchronous op,
    /// which is not started.
    pub fn compute(
        &self,
        op: &Op,
        inputs: impl IntoIterator<Item = Tensor>,
    ) -> Result<Vec<Tensor>> {
        if op.is_async() {
            return Err(invalid(format_args!(
                "{} can only be asynchronous; use `OpExecutor::start` or a graph",
                op.signature
            )));
        }
        self.start(op, inputs)?.wait()
    }

    /// Starts one op of either kind on the main stream.
    ///
    /// # Errors
    ///
    /// [Those of any op](Self#errors). An asynchronous op's come from [`Pending::wait`].
    pub fn start(&self, op: &Op, inputs: impl IntoIterator<Item = Tensor>) -> Result<Pending> {
        op.signature.check()?;
        self.sync_before_first_op()?;
        let (stream, mut inbox) = (self.device.stream(), None);
        let context = OpContext::new(op, &stream, 0, inputs.into_iter().collect());
        let called = context.call(&op.body, || inbox.insert(Inbox::new()).reply(0));
        let outputs = self.finish_op(&op.signature, &stream, called)?;
        let awaited = inbox.map(|inbox| (inbox, self.clone(), op.signature.clone()));
        Ok(Pending { outputs: outputs.unwrap_or_default(), awaited })
    }

    fn streams(&self, count: usize) -> Result<Vec<Stream>> {
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        while streams.len() < count {
            streams.push(self.device.new_stream()?);
        }
        Ok(streams[..count].to_vec())
    }

    /// Keeps an earlier fault from being blamed on the first op.
    fn sync_before_first_op(&self) -> Result<()> {
        if self.sync_every_op {
            self.device.synchronize().map_err(|error| error.context("before the first op"))?;
        }
        Ok(())
    }

    /// Waits for an op's work if `sync_every_op` is on, and puts the op's name in any error.
    pub(crate) fn finish_op<T>(
        &self,
        op: &Signature,
        stream: &Stream,
        done: Result<T>,
    ) -> Result<T> {
        let wait = || if self.sync_every_op { stream.synchronize() } else { Ok(()) };
        done.and_then(|value| wait().map(|()| value)).map_err(|error| self.blame(op, error))
    }

    pub(crate) fn blame(&self, op: &Signature, error: Error) -> Error {
        if error.kind() == ErrorKind::DeviceLost && !self.sync_every_op {
            return error.context(format_args!("at or before {op} (`sync_every_op` finds which)"));
        }
        error.context(op)
    }
}

/// Where asynchronous ops report. Dropping it cancels those that have not.
#[derive(Debug)]
pub(crate) struct Inbox {
    sender: Sender<Report>,
    receiver: Receiver<Report>,
    waiter: Arc<()>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = channel();
        Self { sender, receiver, waiter: Arc::new(()) }
    }

    pub(crate) fn reply(&self, node: usize) -> Reply {
        Reply { node, sender: Some(self.sender.clone()), waiter: Arc::downgrade(&self.waiter) }
    }

    pub(crate) fn poll(&self) -> Option<Report> {
        self.receiver.try_recv().ok()
    }

    pub(crate) fn wait(&self, timeout: Duration) -> Result<Report> {
        let late = |_| aborted(format_args!("it was not complete after a wait of {timeout:?}"));
        self.receiver.recv_timeout(timeout).map_err(late)
    }
}

/// An op that [`OpExecutor::start`] has started. Dropping this cancels it.
#[derive(Debug)]
#[must_use = "dropping this cancels the op"]
pub struct Pending {
    /// A synchronous op's.
    outputs: Tensors,
    awaited: Option<(Inbox, OpExecutor, Arc<Signature>)>,
}

impl Pending {
    /// Blocks until the op is complete, and gives its outputs. Its work may still be queued.
    pub fn wait(self) -> Result<Vec<Tensor>> {
        let Some((inbox, executor, op)) = self.awaited else { return Ok(self.outputs.into_vec()) };
        let outcome = inbox.wait(executor.async_timeout).and_then(|(_, outcome)| outcome);
        executor.finish_op(&op, &executor.device.stream(), outcome).map(Tensors::into_vec)
    }
}
