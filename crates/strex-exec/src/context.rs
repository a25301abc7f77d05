//! What an op's kernel sees, and the one path by which a kernel is called.
//!
//! A context owns all that it holds, so however the op ends, dropping the context releases it. An
//! asynchronous context reports exactly once, and only after it has released its inputs.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use strex_device::{Buffer, Pod, Raw, Result, Stream, Uses};
use tracing::Span;

use crate::dtype::type_of;
use crate::op::{Body, Signature};
use crate::{Element, Op, Tensor, aborted, invalid};

pub(crate) type Tensors = SmallVec<[Tensor; 2]>;

/// What an op's kernel is given for one call: its inputs, its outputs and its stream.
///
/// An op never has to wait for its work, or keep its buffers alive. Launches, copies and
/// [`with_scratch`](Self::with_scratch) name their buffers, so strex keeps that memory until the
/// work is done.
///
/// # Errors
///
/// The methods give [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) for an input or
/// output that does not exist, and for an output that is set twice. Those that allocate can also
/// give [`OutOfMemory`](strex_device::ErrorKind::OutOfMemory).
pub struct OpContext {
    signature: Arc<Signature>,
    stream: Stream,
    inputs: Tensors,
    outputs: SmallVec<[OnceCell<Tensor>; 1]>,
    kept: RefCell<Vec<Box<dyn Send>>>,
    span: Span,
}

impl OpContext {
    /// The op's name.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// The stream to queue the work on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// All of the inputs.
    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// One input.
    pub fn input(&self, index: usize) -> Result<&Tensor> {
        let count = self.inputs.len();
        let missing = || invalid(format_args!("there is no input {index}: it was given {count}"));
        self.inputs.get(index).ok_or_else(missing)
    }

    /// Allocates an output, with unspecified contents.
    pub fn alloc_output<T: Element>(&self, index: usize, shape: &[usize]) -> Result<&Tensor> {
        let tensor = self.labelled(|| Tensor::alloc(&self.stream, type_of::<T>(), shape))?;
        self.set_output(index, tensor)
    }

    /// Makes any tensor an output, an input too. Each output is set once.
    pub fn set_output(&self, index: usize, tensor: Tensor) -> Result<&Tensor> {
        let count = self.outputs.len();
        match self.outputs.get(index) {
            Some(slot) if slot.get().is_none() => Ok(slot.get_or_init(|| tensor)),
            Some(_) => Err(invalid(format_args!("output {index} is set twice"))),
            None => Err(invalid(format_args!("there is no output {index}: it declares {count}"))),
        }
    }

    /// Allocates a temporary, with unspecified contents. It may be dropped while work uses it.
    pub fn temporary<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.labelled(|| self.stream.alloc(len))
    }

    /// Calls a library such as cuDNN, with a scratch allocator whose frees wait for the stream.
    ///
    /// `body` runs as in [`Stream::raw`]. It may call [`Raw::scratch`] as often as the library asks
    /// for memory, and all of that is freed behind the work that it queues, even if it then fails.
    pub fn with_scratch<U: Uses, R>(
        &self,
        uses: U,
        body: impl FnOnce(&Raw<'_>, U::Pointers) -> Result<R>,
    ) -> Result<R> {
        self.labelled(|| self.stream.raw(uses, body))?
    }

    /// Holds a value, such as a library's plan, until all of the op's work is done.
    pub fn keep(&self, value: impl Send + 'static) {
        self.kept.borrow_mut().push(Box::new(value));
    }

    fn labelled<R>(&self, body: impl FnOnce() -> R) -> R {
        self.stream.device().with_label(self.name(), body)
    }

    pub(crate) fn new(op: &Op, stream: &Stream, stream_number: usize, inputs: Tensors) -> Self {
        let signature = op.signature.clone();
        let (name, type_name) = (&*signature.name, &*signature.type_name);
        Self {
            span: tracing::debug_span!("op", name, "type" = type_name, stream = stream_number),
            outputs: (0..signature.outputs).map(|_| OnceCell::new()).collect(),
            stream: stream.clone(),
            kept: RefCell::default(),
            signature,
            inputs,
        }
    }

    /// Runs the rest of the op, and gives its outputs.
    pub(crate) fn finish(mut self, body: impl FnOnce(&Self) -> Result<()>) -> Result<Tensors> {
        in_op(&self.span, &self.stream, self.name(), || body(&self))??;
        let unset = |index| invalid(format_args!("it did not set output {index}"));
        let slots = self.outputs.iter_mut().enumerate();
        slots.map(|(index, slot)| slot.take().ok_or_else(|| unset(index))).collect()
    }

    /// Calls the kernel. An asynchronous one gives `None`, and reports to what `reply` makes.
    pub(crate) fn call(
        self,
        body: &Body,
        reply: impl FnOnce() -> Reply,
    ) -> Result<Option<Tensors>> {
        match body {
            Body::Sync(kernel) => self.finish(|context| kernel.compute(context)).map(Some),
            Body::Async(kernel) => {
                let (span, stream) = (self.span.clone(), self.stream.clone());
                let signature = self.signature.clone();
                let context = AsyncContext { context: self, reply: reply() };
                in_op(&span, &stream, &signature.name, || kernel.start(context)).map(|()| None)
            }
        }
    }
}

/// Runs an op's code in its span and under its label, and makes an error of a panic.
fn in_op<R>(span: &Span, stream: &Stream, name: &str, body: impl FnOnce() -> R) -> Result<R> {
    let _entered = span.enter();
    // A panic cannot expose broken state: after an error, the executor only drops what it shared
    // with the op.
    let body = AssertUnwindSafe(|| stream.device().with_label(name, body));
    catch_unwind(body).map_err(|panic| aborted(format_args!("it panicked: {}", message(&*panic))))
}

fn message(panic: &dyn Any) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message")
}

impl Drop for OpContext {
    fn drop(&mut self) {
        let kept = self.kept.take();
        if !kept.is_empty() {
            // The values outlive the work even if this fails, and a fault reaches the next call.
            self.stream.drop_after(kept).ok();
        }
    }
}

impl fmt::Debug for OpContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}, with inputs {:?}", self.signature, self.stream, self.inputs())
    }
}

/// A node's number, and how its asynchronous op ended.
pub(crate) type Report = (usize, Result<Tensors>);

/// Where an asynchronous op reports. Dropping it unused reports a failure.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) node: usize,
    pub(crate) sender: Option<Sender<Report>>,
    /// Alive for as long as someone waits for the report.
    pub(crate) waiter: Weak<()>,
}

impl Reply {
    fn send(&mut self, outcome: impl FnOnce() -> Result<Tensors>) {
        if let Some(sender) = self.sender.take() {
            // If nobody waits any more, this frees the outputs.
            sender.send((self.node, outcome())).ok();
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let how = if std::thread::panicking() { "panicked" } else { "dropped its context" };
        self.send(|| Err(aborted(format_args!("it {how} before it was complete"))));
    }
}

/// The context of an asynchronous op, which may move to any thread.
///
/// Dropping it without [`complete`](Self::complete) fails the op.
///
/// # Examples
///
/// An op that reads its value on another thread:
///
/// ```
/// use strex_exec::{Op, OpExecutor, Tensor};
///
/// let read = Op::from_async_fn("batch", "ReadBatch", |context| {
///     std::thread::spawn(move || {
///         let batch = [1.0f32, 2.0]; // From a file or the network.
///         context.complete(|op| op.set_output(0, Tensor::upload(op.stream(), &[2], &batch)?).map(drop));
///     });
/// });
/// let outputs = OpExecutor::new(&strex::open(0)?).start(&read, [])?.wait()?;
/// assert_eq!(outputs[0].to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), strex::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the op fails unless its context is completed"]
pub struct AsyncContext {
    // The fields drop in this order, so the inputs go before a failure is reported.
    context: OpContext,
    reply: Reply,
}

impl AsyncContext {
    /// Runs `rest` at once, as if it were a synchronous kernel, and ends the op with its result.
    ///
    /// When `rest` returns, the op must have queued all of its work and set every output.
    pub fn complete(self, rest: impl FnOnce(&OpContext) -> Result<()>) {
        let Self { context, mut reply } = self;
        let outcome = context.finish(rest);
        reply.send(|| outcome);
    }

    /// Whether nobody waits for the op any more, as when its run has failed. It may then be dropped.
    pub fn is_cancelled(&self) -> bool {
        self.reply.waiter.strong_count() == 0
    }
}

impl Deref for AsyncContext {
    type Target = OpContext;

    fn deref(&self) -> &OpContext {
        &self.context
    }
}
