//! Ops: a kernel with a name, a type, a number of outputs and a role.

use std::fmt;
use std::sync::Arc;

use strex_device::Result;

use crate::{AsyncContext, OpContext, Tensor, invalid};

const MOST_OUTPUTS: usize = 1 << 20;

/// An op that queues its work and sets its outputs before it returns. The work need not be done.
///
/// # Examples
///
/// A kernel with an attribute:
///
/// ```
/// use strex_exec::{Op, OpContext, OpKernel};
///
/// struct Fill(f32);
///
/// impl OpKernel for Fill {
///     fn compute(&self, op: &OpContext) -> strex::Result<()> {
///         op.stream().fill(op.alloc_output::<f32>(0, &[4])?.view_mut()?, self.0)
///     }
/// }
///
/// let bias = Op::new("bias", "Fill", Fill(0.1));
/// # let outputs = strex_exec::OpExecutor::new(&strex::open(0)?).compute(&bias, [])?;
/// # assert_eq!(outputs[0].to_vec::<f32>()?, [0.1; 4]);
/// # Ok::<(), strex::Error>(())
/// ```
pub trait OpKernel: Send + Sync + 'static {
    /// Queues the work on the context's stream, and sets every output.
    fn compute(&self, context: &OpContext) -> Result<()>;
}

/// An op that has to wait for something on the host, as a receive does.
pub trait AsyncOpKernel: Send + Sync + 'static {
    /// Starts the op without blocking. Any thread may complete the context later.
    fn start(&self, context: AsyncContext);
}

struct Closure<F>(F);

impl<F: Fn(&OpContext) -> Result<()> + Send + Sync + 'static> OpKernel for Closure<F> {
    fn compute(&self, context: &OpContext) -> Result<()> {
        self.0(context)
    }
}

impl<F: Fn(AsyncContext) + Send + Sync + 'static> AsyncOpKernel for Closure<F> {
    fn start(&self, context: AsyncContext) {
        self.0(context);
    }
}

/// The kinds of op that a [`StreamPolicy`](crate::StreamPolicy) can pin to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Any op that has no other role.
    Compute,
    /// A value that takes little work or none. It runs just before its first consumer.
    Constant,
    /// An op that hands a tensor to another graph or device.
    Send,
    /// An op that takes a tensor from another graph or device.
    Receive,
}

/// Everything about an op except its kernel. A context holds only this, so a kernel that keeps a
/// context makes no reference cycle.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) type_name: String,
    pub(crate) outputs: usize,
    pub(crate) role: Role,
}

impl Signature {
    pub(crate) fn check(&self) -> Result<()> {
        let outputs = self.outputs;
        if outputs > MOST_OUTPUTS {
            return Err(invalid(format_args!(
                "{self} has {outputs} outputs, but the limit is {MOST_OUTPUTS}"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "op `{}` ({})", self.name, self.type_name)
    }
}

#[derive(Clone)]
pub(crate) enum Body {
    Sync(Arc<dyn OpKernel>),
    Async(Arc<dyn AsyncOpKernel>),
}

/// One step of a computation: a kernel, with a name and a type that errors, spans and traces show.
///
/// Here a *kernel* is the host code that queues the op's work, as in TensorFlow. Clones share it.
/// [`OpExecutor`](crate::OpExecutor) and [`AsyncContext`] have examples.
///
/// It has one output and the role [`Compute`](Role::Compute) unless it is told otherwise.
#[derive(Clone)]
pub struct Op {
    pub(crate) signature: Arc<Signature>,
    pub(crate) body: Body,
}

impl Op {
    /// A synchronous op.
    pub fn new(name: &str, type_name: &str, kernel: impl OpKernel) -> Self {
        Self::with_body(name, type_name, Body::Sync(Arc::new(kernel)))
    }

    /// A synchronous op whose kernel is a closure.
    pub fn from_fn(
        name: &str,
        type_name: &str,
        compute: impl Fn(&OpContext) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, type_name, Closure(compute))
    }

    /// An op that can only be asynchronous.
    pub fn new_async(name: &str, type_name: &str, kernel: impl AsyncOpKernel) -> Self {
        Self::with_body(name, type_name, Body::Async(Arc::new(kernel)))
    }

    /// An asynchronous op whose kernel is a closure.
    pub fn from_async_fn(
        name: &str,
        type_name: &str,
        start: impl Fn(AsyncContext) + Send + Sync + 'static,
    ) -> Self {
        Self::new_async(name, type_name, Closure(start))
    }

    /// An op of the type `Const` and the role [`Constant`](Role::Constant) that gives `value`.
    pub fn constant(name: &str, value: Tensor) -> Self {
        Self::from_fn(name, "Const", move |op| op.set_output(0, value.clone()).map(drop))
            .role(Role::Constant)
    }

    fn with_body(name: &str, type_name: &str, body: Body) -> Self {
        let (name, type_name) = (name.to_owned(), type_name.to_owned());
        let signature = Signature { name, type_name, outputs: 1, role: Role::Compute };
        Self { signature: Arc::new(signature), body }
    }

    /// Sets the number of outputs, from 0 to 1,048,576.
    #[must_use]
    pub fn outputs(mut self, outputs: usize) -> Self {
        Arc::make_mut(&mut self.signature).outputs = outputs;
        self
    }

    /// Sets the role.
    #[must_use]
    pub fn role(mut self, role: Role) -> Self {
        Arc::make_mut(&mut self.signature).role = role;
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Its type, such as `MatMul`.
    pub fn type_name(&self) -> &str {
        &self.signature.type_name
    }

    /// Whether it can only be asynchronous.
    pub fn is_async(&self) -> bool {
        matches!(self.body, Body::Async(_))
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.signature)
    }
}
