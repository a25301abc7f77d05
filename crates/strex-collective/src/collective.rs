//! One rank's part in an operation among ranks, and the checks that need no other rank.

use std::fmt;
use std::ops::Range;

use strex_device::{Result, View, ViewMut};

use crate::element::Type;
use crate::{Element, Reduction, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce(Reduction),
    ReduceScatter(Reduction),
    AllGather,
    Broadcast { root: usize },
    Send { to: usize },
    Receive { from: usize },
}

/// What ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) kind: Kind,
    pub(crate) element: Type,
    /// The elements in one rank's share: the smaller of the input and the output.
    pub(crate) count: usize,
}

impl Signature {
    pub(crate) fn name(&self) -> &'static str {
        match self.kind {
            Kind::AllReduce(_) => "all_reduce",
            Kind::ReduceScatter(_) => "reduce_scatter",
            Kind::AllGather => "all_gather",
            Kind::Broadcast { .. } => "broadcast",
            Kind::Send { .. } => "send",
            Kind::Receive { .. } => "receive",
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.count * self.element.size()
    }
}

/// Prints it as in `all_reduce(1024 × f32, Sum)`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} × {}", self.name(), self.count, self.element)?;
        match self.kind {
            Kind::AllReduce(how) | Kind::ReduceScatter(how) => write!(f, ", {how:?})"),
            Kind::AllGather => f.write_str(")"),
            Kind::Broadcast { root: from } | Kind::Receive { from } => {
                write!(f, ", from rank {from})")
            }
            Kind::Send { to } => write!(f, ", to rank {to})"),
        }
    }
}

/// One rank's part in an operation among ranks: what to do, and with which buffers.
///
/// Pass it to [`Communicator::queue`](crate::Communicator::queue), or with others to
/// [`group`](crate::group). As in a copy, the buffer that is written comes first.
///
/// # Examples
///
/// Gather a layer's weights, of which each rank stores one shard:
///
/// ```
/// use strex_collective::{Collective, Job};
/// # let device = strex::Device::open(strex::sim::Sim::builder().build().platform(), 0)?;
/// # let (rank, stream) = (Job::alone().join(&device)?, device.stream());
///
/// let shard = stream.upload(&[0.5f32, 1.5])?;
/// let mut weights = stream.alloc::<f32>(shard.len() * rank.size())?;
/// rank.queue(&stream, Collective::all_gather(&mut weights, &shard))?;
/// assert_eq!(stream.download(weights.view(2 * rank.rank()..)?)?[..2], [0.5, 1.5]);
///
/// // Lengths are checked when the collective is queued.
/// let refused = rank.queue(&stream, Collective::all_gather(weights.view_mut(1..)?, &shard));
/// assert_eq!(refused.unwrap_err().kind(), strex::ErrorKind::InvalidArgument);
/// # Ok::<(), strex::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a collective does nothing until it is queued"]
pub struct Collective<'a> {
    pub(crate) signature: Signature,
    /// `None` if it reads nothing, or works in place.
    pub(crate) input: Option<View<'a, u8>>,
    pub(crate) output: Option<ViewMut<'a, u8>>,
}

impl<'a> Collective<'a> {
    fn new<T: Element>(
        kind: Kind,
        output: Option<ViewMut<'a, T>>,
        input: Option<View<'a, T>>,
    ) -> Self {
        let count = match kind {
            Kind::AllGather | Kind::Send { .. } => input.map(|view| view.len()),
            _ => output.as_ref().map(ViewMut::len),
        };
        Self {
            signature: Signature { kind, element: T::TYPE, count: count.unwrap_or(0) },
            input: input.map(|view| view.cast().expect("any elements are bytes")),
            output: output.map(|view| view.cast().expect("any elements are bytes")),
        }
    }

    /// Combines the ranks' inputs element by element, and gives every rank the result.
    pub fn all_reduce<T: Element>(
        output: impl Into<ViewMut<'a, T>>,
        input: impl Into<View<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::AllReduce(reduction), Some(output.into()), Some(input.into()))
    }

    /// As [`all_reduce`](Self::all_reduce), where the result replaces the input.
    pub fn all_reduce_in_place<T: Element>(
        data: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::AllReduce(reduction), Some(data.into()), None)
    }

    /// Combines the ranks' inputs element by element, and gives each rank its share of the result.
    ///
    /// The input has one share for each rank, in their order. A share is as long as the output.
    pub fn reduce_scatter<T: Element>(
        output: impl Into<ViewMut<'a, T>>,
        input: impl Into<View<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::ReduceScatter(reduction), Some(output.into()), Some(input.into()))
    }

    /// Gives every rank all the ranks' inputs, one after another in the order of the ranks.
    ///
    /// The input may be this rank's own share of the output. Write the output as
    /// [`shared_mut`](strex_device::Buffer::shared_mut) then.
    pub fn all_gather<T: Element>(
        output: impl Into<ViewMut<'a, T>>,
        input: impl Into<View<'a, T>>,
    ) -> Self {
        Self::new(Kind::AllGather, Some(output.into()), Some(input.into()))
    }

    /// Copies the data of the rank `root` over that of every other rank.
    pub fn broadcast<T: Element>(data: impl Into<ViewMut<'a, T>>, root: usize) -> Self {
        Self::new(Kind::Broadcast { root }, Some(data.into()), None)
    }

    /// Sends data to a rank, which must [`receive`](Self::receive) as many elements of the same type.
    ///
    /// A send may wait for its receive. So two ranks that send to each other must each put the send
    /// and the receive in one [`group`](crate::group).
    pub fn send<T: Element>(input: impl Into<View<'a, T>>, to: usize) -> Self {
        Self::new(Kind::Send { to }, None, Some(input.into()))
    }

    /// Receives what a rank [sends](Self::send). Messages from one rank arrive in order.
    pub fn receive<T: Element>(output: impl Into<ViewMut<'a, T>>, from: usize) -> Self {
        Self::new(Kind::Receive { from }, Some(output.into()), None)
    }

    pub(crate) fn read(&self) -> Option<Range<u64>> {
        self.input.map(|view| view.address()..view.address() + view.len() as u64)
    }

    pub(crate) fn written(&self) -> Option<Range<u64>> {
        self.output.as_ref().map(|view| view.address()..view.address() + view.len() as u64)
    }

    /// Checks the collective for one rank out of `size`. If the input already lies at its place in
    /// the output, the collective is in place, and `input` becomes `None`.
    pub(crate) fn check(&mut self, rank: usize, size: usize) -> Result<()> {
        let Signature { kind, element, count } = self.signature;
        if let Kind::Broadcast { root: other }
        | Kind::Send { to: other }
        | Kind::Receive { from: other } = kind
            && other >= size
        {
            return Err(invalid(format_args!(
                "there is no rank {other}: the last is {}",
                size - 1
            )));
        }
        let (Some(read), Some(written)) = (self.read(), self.written()) else { return Ok(()) };
        let (name, range, shares) = match kind {
            Kind::AllGather => ("output", &written, size),
            Kind::ReduceScatter(_) => ("input", &read, size),
            _ => ("input", &read, 1),
        };
        let len = (range.end - range.start) as usize / element.size();
        if count.checked_mul(shares) != Some(len) {
            let wanted =
                if shares == 1 { String::new() } else { format!(" for each of {size} ranks") };
            return Err(invalid(format_args!(
                "the {name} has {len} elements, not {count}{wanted}"
            )));
        }
        let place = match kind {
            Kind::AllReduce(_) => Some(written.start),
            Kind::AllGather => Some(written.start + (rank * self.signature.bytes()) as u64),
            _ => None,
        };
        // Empty buffers all have one address, so for them an equal address does not mean in place.
        self.input.take_if(|_| count > 0 && place == Some(read.start));
        Ok(())
    }

    /// The data that this rank contributes. Call it after [`check`](Self::check).
    pub(crate) fn given(&self, rank: usize) -> Result<Option<View<'_, u8>>> {
        let (output, bytes) = (self.output.as_ref().map(View::from), self.signature.bytes());
        Ok(match self.signature.kind {
            _ if self.input.is_some() => self.input,
            Kind::Broadcast { root } if root != rank => None,
            Kind::Receive { .. } => None,
            Kind::AllGather => {
                output.map(|all| all.view(rank * bytes..(rank + 1) * bytes)).transpose()?
            }
            _ => output,
        })
    }
}
