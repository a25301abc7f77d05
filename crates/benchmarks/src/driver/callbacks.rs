//! Dating a kernel's end on a GPU: it sets a flag in pinned memory, and this thread spins on it.
//!
//! The delay so includes the driver's own time to complete the event, for both contestants.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use strex::{Buffer, Kernel, PinnedBuffer, Stream};

use super::{Bench, steps_for};
use crate::SINGLE;
use crate::latency::{self, Called, TimedKernel};
use crate::table::Table;

struct Signalling {
    kernel: Kernel,
    steps_per_second: f64,
    value: Buffer<f32>,
    flag: PinnedBuffer<u32>,
}

impl Signalling {
    fn flag(&self) -> Result<&AtomicU32> {
        let address = self.flag.view(..)?.address();
        // SAFETY: the memory is live and aligned, and the host reaches it in no other way.
        Ok(unsafe { AtomicU32::from_ptr(address as *mut u32) })
    }
}

impl TimedKernel for Signalling {
    fn launch(&mut self, stream: &Stream, length: Duration) -> Result<()> {
        let flag = self.flag()?;
        flag.store(0, SeqCst);
        let (flag, steps) = (flag.as_ptr() as u64, steps_for(length, self.steps_per_second));
        // SAFETY: the arguments are the kernel's. Pinned memory is mapped on the card at the same
        // address, and `compare` waits for the stream before it frees the flag.
        Ok(unsafe { stream.launch(&self.kernel, SINGLE, (&mut self.value, steps, flag)) }?)
    }

    fn delay(&mut self, called: &Receiver<Called>) -> Result<Duration> {
        let flag = self.flag()?;
        while flag.load(SeqCst) == 0 {
            match called.try_recv() {
                Err(TryRecvError::Empty) => std::hint::spin_loop(),
                // The kernel failed, or this thread was not running when it ended.
                early => return Ok(early??).map(|_| Duration::ZERO),
            }
        }
        let end = Instant::now();
        Ok(called.recv()??.saturating_duration_since(end))
    }
}

pub(super) fn compare(table: &mut Table, bench: &Bench, steps_per_second: f64) -> Result<()> {
    let stream = bench.device.new_stream()?;
    let mut kernel = Signalling {
        kernel: bench.module.kernel("work_then_signal")?,
        steps_per_second,
        value: stream.zeros(1)?,
        flag: bench.device.alloc_pinned(1)?,
    };
    let outcome = latency::compare(table, bench.budget, &stream, &mut kernel);
    outcome.and(stream.synchronize().map_err(Into::into))
}
