//! The operations that a capture can record: all but waits.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use strex_platform::{Error, ErrorKind, Result, Transfer};

use crate::health::Health;
use crate::pool::Launch;
use crate::sanitizer::Effect;

/// When a stream last got to a timing event.
pub(crate) type Time = Arc<Mutex<Option<Instant>>>;

#[derive(Debug)]
pub(crate) enum Work {
    Copy(Transfer),
    /// The pattern is repeated to four bytes.
    Fill {
        address: u64,
        bytes: usize,
        pattern: [u8; 4],
    },
    Launch(Arc<Launch>),
    Graph(Arc<Graph>),
    NoteTime(Time),
    /// A note for the sanitizer.
    Effect(Box<Effect>),
}

/// Captured work.
#[derive(Debug)]
pub(crate) struct Graph {
    nodes: Vec<Work>,
    stacks: usize,
}

impl Graph {
    pub(crate) fn new(nodes: Vec<Work>) -> Self {
        Self { stacks: nodes.iter().map(Work::stacks).max().unwrap_or(0), nodes }
    }
}

impl Work {
    pub(crate) fn fill(address: u64, pattern: &[u8], count: u64) -> Result<Self> {
        let bytes = count as usize * pattern.len();
        let pattern = match *pattern {
            [a] => [a; 4],
            [a, b] => [a, b, a, b],
            [a, b, c, d] => [a, b, c, d],
            _ => {
                let message =
                    format!("a fill's pattern has 1, 2 or 4 bytes, not {}", pattern.len());
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        };
        Ok(Self::Fill { address, bytes, pattern })
    }

    /// How many coroutine stacks the thread that runs it needs.
    pub(crate) fn stacks(&self) -> usize {
        match self {
            Self::Copy(_) | Self::Fill { .. } | Self::NoteTime(_) | Self::Effect(_) => 0,
            Self::Launch(launch) => launch.stacks(),
            Self::Graph(graph) => graph.stacks,
        }
    }

    /// # Safety
    ///
    /// The contract of the call that queued the work holds now.
    pub(crate) unsafe fn run(&self, health: &Arc<Health>) {
        match self {
            Self::Copy(transfer) => {
                let bytes = transfer.row_bytes as usize;
                for (to, from) in transfer.row_addresses() {
                    // SAFETY: both rows are in bounds, and share no byte.
                    unsafe {
                        std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes)
                    };
                }
            }
            &Self::Fill { address, bytes, pattern } => {
                // SAFETY: the range is in bounds, and nothing else uses it.
                fill(unsafe { std::slice::from_raw_parts_mut(address as *mut _, bytes) }, pattern);
            }
            // SAFETY: the caller's promise is the same.
            Self::Launch(launch) => unsafe { launch.run(health) },
            Self::NoteTime(time) => *time.lock() = Some(Instant::now()),
            Self::Effect(effect) => effect.apply(),
            Self::Graph(graph) => {
                for work in graph.nodes.iter().take_while(|_| !health.has_faulted()) {
                    // SAFETY: the promise for a graph covers each of its operations.
                    unsafe { work.run(health) };
                }
            }
        }
    }
}

/// Doubles the filled part up to a size that stays in the cache, so it is fast in a debug build too.
fn fill(memory: &mut [MaybeUninit<u8>], pattern: [u8; 4]) {
    let mut filled = memory.len().min(4);
    memory[..filled].copy_from_slice(&pattern.map(MaybeUninit::new)[..filled]);
    while filled < memory.len() {
        let step = filled.min(memory.len() - filled).min(16 << 10);
        memory.copy_within(..step, filled);
        filled += step;
    }
}
