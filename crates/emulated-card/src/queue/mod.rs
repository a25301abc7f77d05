//! Queues: rings of packets that ROCr writes, each with a thread that runs them one at a time.
//!
//! ROCr rings a queue's doorbell by writing to memory, which wakes nobody, so the thread polls.

mod compute;
mod copy;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::driver::events::Events;
use crate::pages::PageTable;
use crate::settings::{SETTINGS, Trace};
use crate::{Stop, give_up, log, missing};

/// A waiting queue naps for the first of these at first, and for longer up to the second.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// What a doorbell holds until it is first rung.
const SILENT: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(crate) enum Engine {
    Compute,
    Copy,
}

pub(crate) struct Queue {
    pub(crate) id: u32,
    pub(crate) gpu_id: u32,
    pub(crate) ring: u64,
    pub(crate) ring_bytes: u64,
    /// The address of the word in which the card tells how far it has come.
    pub(crate) read_pointer: u64,
    pub(crate) doorbell: &'static AtomicU64,
    pub(crate) pages: Arc<PageTable>,
    pub(crate) events: Arc<Events>,
    pub(crate) is_destroyed: AtomicBool,
}

/// A queue with its thread.
pub(crate) struct Running(Arc<Queue>, JoinHandle<()>);

impl Running {
    /// Lets the thread finish the work that is ready, and waits for it.
    pub(crate) fn stop(self) {
        self.0.is_destroyed.store(true, Relaxed);
        self.1.thread().unpark();
        let _ = self.1.join();
    }
}

impl Queue {
    pub(crate) fn start(self, engine: Engine) -> io::Result<Running> {
        self.doorbell.store(SILENT, Relaxed);
        let queue = Arc::new(self);
        let served = queue.clone();
        let thread =
            thread::Builder::new().name(format!("card queue {}", queue.id)).spawn(move || {
                // The program would otherwise wait for this queue for ever.
                if catch_unwind(AssertUnwindSafe(|| served.serve(engine))).is_err() {
                    give_up("a queue's thread panicked");
                }
            })?;
        Ok(Running(queue, thread))
    }

    /// As on a card, a queue runs nothing more after a fault or a trap.
    fn serve(&self, engine: Engine) {
        let Err(stop) = match engine {
            Engine::Compute => compute::serve(self),
            Engine::Copy => copy::serve(self),
        };
        match stop {
            Stop::Fault(address) => self.events.report_fault(self.gpu_id, address),
            Stop::Missing(what) => missing(what),
            Stop::Ended | Stop::Barrier | Stop::Trap => {}
        }
    }

    /// Polls until the condition holds, or the queue is destroyed.
    fn wait_until(&self, mut holds: impl FnMut() -> Result<bool, Stop>) -> Result<(), Stop> {
        let mut nap = SHORTEST_NAP;
        while !holds()? {
            if self.is_destroyed.load(Relaxed) {
                return Err(Stop::Ended);
            }
            thread::park_timeout(nap);
            nap = LONGEST_NAP.min(nap + nap / 8);
        }
        Ok(())
    }

    /// Raises an interrupt. Like the driver, it ignores one for an event that is gone.
    fn interrupt(&self, event: u32) {
        let _ = self.events.set(event);
    }

    fn trace(&self, packet: std::fmt::Arguments) {
        if SETTINGS.trace >= Trace::Calls {
            log(format_args!("queue {}: {packet}", self.id));
        }
    }
}

#[cfg(test)]
impl Queue {
    /// A queue that has been given these words and then destroyed, so it stops where it would wait.
    fn with_packets(words: &[u32], doorbell: u64) -> Self {
        let (ring, read_pointer, pages) = (0x10_0000, 0x20_0000, Arc::<PageTable>::default());
        pages.map_words(ring, &[words, &[0; 16]].concat());
        pages.map_words(read_pointer, &[0; 2]);
        let (ring_bytes, doorbell) = (1 << 16, Box::leak(Box::new(doorbell.into())));
        let (id, gpu_id, events, is_destroyed) = (1, 0, Arc::default(), true.into());
        Self { id, gpu_id, ring, ring_bytes, read_pointer, doorbell, pages, events, is_destroyed }
    }
}
