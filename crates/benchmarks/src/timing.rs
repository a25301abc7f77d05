//! Timing contestants in turn, so that a change in the machine's speed reaches all of them.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::table::Figure;

/// How long each comparison samples for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub(crate) Duration);

/// Does one batch, and gives the time of the part that counts.
pub(crate) type Contestant<'a> = Box<dyn FnMut() -> Result<Duration> + 'a>;

impl Budget {
    /// Runs rounds until the time is spent, and at least `least` of them.
    pub(crate) fn repeat(self, least: usize, mut round: impl FnMut() -> Result<()>) -> Result<()> {
        let (start, mut rounds) = (Instant::now(), 0);
        while rounds < least || start.elapsed() < self.0 {
            round()?;
            rounds += 1;
        }
        Ok(())
    }

    /// Each contestant's best batch after a warm-up, divided by the `items` in a batch.
    pub(crate) fn race(self, items: usize, contestants: &mut [Contestant]) -> Result<Vec<Figure>> {
        contestants.iter_mut().try_for_each(|contestant| contestant().map(drop))?;
        let mut best = vec![Duration::MAX; contestants.len()];
        self.repeat(2, || {
            for (best, contestant) in best.iter_mut().zip(&mut *contestants) {
                *best = contestant()?.min(*best);
            }
            Ok(())
        })?;
        Ok(best.into_iter().map(|time| each(time, items)).collect())
    }
}

/// The time of one of `items`.
pub(crate) fn each(time: Duration, items: usize) -> Figure {
    Figure::Nanoseconds(time.as_nanos() as f64 / items as f64)
}

/// How long `body` takes.
pub(crate) fn time(body: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    body()?;
    Ok(start.elapsed())
}
