//! The *model* engine, for ranks that share a process on the simulator or the CPU.
//!
//! The model is made of strex's own copies and kernels, so the race detector and the virtual clock see
//! all that it does. Each rank copies what it gives, and posts the copy on the board. It then builds its
//! output from the copies of the others, in the order of their ranks, so every rank gets the same bits.

use std::sync::Arc;

use strex_device::{Device, Grid, Kernel, Result, Stream, View};

use crate::board::Data;
use crate::collective::{Kind, Signature};
use crate::element::Type;
use crate::{Collective, Reduction};

pub(crate) struct Rank {
    rank: usize,
    /// Combines one rank's share into the output.
    reduce: Kernel,
}

/// The output, a share, their length, the numbers of the type and the reduction, and a divisor.
type Arguments = (*mut u8, *const u8, usize, usize, usize, u32);

fn reduce((output, share, count, element, reduction, divisor): Arguments) {
    let element = Type::ALL[element];
    // SAFETY: `queue` launches this on one block, with two buffers of `count` such elements.
    unsafe {
        element.combine(Reduction::ALL[reduction], output, share, count);
        if divisor > 1 {
            element.divide(output, count, divisor);
        }
    }
}

/// Queues a copy of what the rank gives to the others.
pub(crate) fn copy_given(
    stream: &Stream,
    collective: &Collective<'_>,
    rank: usize,
) -> Result<Data> {
    let Some(given) = collective.given(rank)? else { return Ok(None) };
    let mut copy = stream.alloc(given.len())?;
    stream.copy(&mut copy, given)?;
    Ok(Some(Arc::new(copy)))
}

impl Rank {
    pub(crate) fn new(device: &Device, rank: usize) -> Result<Self> {
        Ok(Self { rank, reduce: device.rust_kernel("reduce", |_, arguments| reduce(arguments))? })
    }

    /// Builds the output from what the partners gave.
    pub(crate) fn queue(
        &self,
        stream: &Stream,
        collective: Collective<'_>,
        answers: &[Data],
    ) -> Result<()> {
        let Some(mut output) = collective.output else { return Ok(()) };
        let (Signature { kind, element, count }, bytes) =
            (collective.signature, collective.signature.bytes());
        let share = |index: usize| index * bytes..(index + 1) * bytes;
        let mut given = answers.iter().flatten().map(|data| View::from(&**data));
        let (reduction, own) = match kind {
            Kind::AllReduce(reduction) => (reduction, share(0)),
            Kind::ReduceScatter(reduction) => (reduction, share(self.rank)),
            _ => {
                // One rank gives data, or in an all-gather each does.
                return given.enumerate().try_for_each(|(index, data)| {
                    stream.copy(
                        strex_device::ViewMut::from(&mut output).view_mut(share(index))?,
                        data,
                    )
                });
            }
        };
        given
            .by_ref()
            .take(1)
            .try_for_each(|first| stream.copy(&mut output, first.view(own.clone())?))?;
        for (index, data) in given.enumerate() {
            let mut near = stream.alloc::<u8>(bytes)?;
            stream.copy(&mut near, data.view(own.clone())?)?;
            let is_last = index + 2 == answers.len();
            let divisor =
                if is_last && reduction == Reduction::Average { answers.len() } else { 1 };
            let arguments =
                (&mut output, &near, count, element as usize, reduction as usize, divisor as u32);
            // SAFETY: the arguments are the kernel's, and both buffers have `count` such elements.
            unsafe { stream.launch(&self.reduce, Grid::new([1; 3], [1; 3]), arguments) }?;
        }
        Ok(())
    }
}
