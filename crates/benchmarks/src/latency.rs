//! The time from a kernel's completion to its callback, against the [poller].

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use strex::Stream;

use crate::poller::{self, Callback, Poller};
use crate::table::{Table, Target};
use crate::timing::{Budget, each};

/// When a callback ran, or why it failed.
pub(crate) type Called = strex::Result<Instant>;

/// A kernel of a chosen length whose end can be dated.
pub(crate) trait TimedKernel {
    fn launch(&mut self, stream: &Stream, length: Duration) -> Result<()>;

    /// Waits for the callback, and gives the time to it from the kernel's end.
    fn delay(&mut self, called: &Receiver<Called>) -> Result<Duration>;
}

/// A callback that reports when it ran.
pub(crate) fn reporter() -> (Callback, Receiver<Called>) {
    let (report, called) = channel();
    (Box::new(move |outcome| drop(report.send(outcome.map(|()| Instant::now())))), called)
}

pub(crate) fn compare(
    table: &mut Table,
    budget: Budget,
    stream: &Stream,
    kernel: &mut dyn TimedKernel,
) -> Result<()> {
    let poller = Poller::new(stream)?;
    for (name, micros, most) in
        [("20 µs", 20, 1.0 / 3.0), ("1 ms", 1000, 1.0), ("100 ms", 100_000, 1.0)]
    {
        // Long kernels give few samples, so they get more of the time.
        let budget = Budget(budget.0 * if micros > 1000 { 8 } else { 2 });
        let run = if micros > 1000 { 1 } else { 25 };
        let mut delays = [Vec::new(), Vec::new()];
        budget.repeat(1, || {
            for (is_ours, delays) in [true, false].into_iter().zip(&mut delays) {
                for _ in 0..run {
                    let (callback, called) = reporter();
                    kernel.launch(stream, Duration::from_micros(micros))?;
                    if is_ours {
                        stream.then(callback)?
                    } else {
                        poller.then(callback)?
                    }
                    delays.push(kernel.delay(&called)?);
                }
                stream.synchronize()?;
                // Neither contestant's threads may still be busy in the other's turn.
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })?;
        let [ours, theirs] = delays.map(|mut delays| {
            delays.sort_unstable();
            each(delays[delays.len() / 2], 1)
        });
        let measure = format!("Completion to callback, median, {name} kernel");
        table.compare(&measure, ours, (poller::NAME, theirs), Target::Ratio(most));
    }
    Ok(())
}
