//! Choosing a stream for each node.
//!
//! A node passes its stream to one consumer, the first that asks, so a chain of nodes stays on one
//! stream. Any other node starts a new chain. It takes the stream that would be idle soonest if all
//! ops took equally long.
//!
//! Constants and pinned nodes pass their stream to nobody, or all branches would follow them onto
//! one stream.

use strex_device::Result;

use crate::order::Lists;
use crate::{Op, Role, invalid};

const MOST_STREAMS: usize = 256;

/// How many streams a [`Plan`](crate::Plan) may use, and which ops are pinned to one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamPolicy {
    max_streams: usize,
    pins: Vec<(Role, usize)>,
}

impl StreamPolicy {
    /// One stream.
    pub fn new() -> Self {
        Self { max_streams: 1, pins: Vec::new() }
    }

    /// Sets the most streams, from 1 to 256.
    #[must_use]
    pub fn max_streams(self, max_streams: usize) -> Self {
        Self { max_streams, ..self }
    }

    /// Puts every op of a role on one stream, whose number is below the most streams.
    #[must_use]
    pub fn pin(mut self, role: Role, stream: usize) -> Self {
        self.pins.retain(|&(other, _)| other != role);
        self.pins.push((role, stream));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let most = self.max_streams;
        if !(1..=MOST_STREAMS).contains(&most) {
            return Err(invalid(format_args!(
                "max_streams is {most}, but must be from 1 to {MOST_STREAMS}"
            )));
        }
        match self.pins.iter().find(|&&(_, stream)| stream >= most) {
            Some((role, stream)) => Err(invalid(format_args!(
                "{role:?} ops are pinned to stream {stream}, which is not below max_streams, {most}"
            ))),
            None => Ok(()),
        }
    }

    fn pinned(&self, role: Role) -> Option<usize> {
        self.pins.iter().find(|&&(other, _)| other == role).map(|&(_, stream)| stream)
    }

    /// Each node's stream.
    pub(crate) fn assign(
        &self,
        ops: &[Op],
        order: &[usize],
        producers: &Lists<usize>,
    ) -> Vec<usize> {
        let mut streams = vec![None; ops.len()];
        let mut hands_on = vec![false; ops.len()];
        // Times are counted in ops.
        let mut ends = vec![0usize; ops.len()];
        let mut idle_at = vec![0; self.max_streams];
        for &node in order {
            let role = ops[node].signature.role;
            let ready = producers.of(node).map(|producer| ends[producer]).max().unwrap_or(0);
            streams[node] = self.pinned(role);
            if role == Role::Constant {
                ends[node] = ready;
                continue;
            }
            let stream = streams[node].unwrap_or_else(|| {
                hands_on[node] = true;
                let offers = producers.of(node).filter(|&producer| hands_on[producer]);
                let inherited =
                    offers.rev().max_by_key(|&producer| ends[producer]).and_then(|from| {
                        hands_on[from] = false;
                        streams[from]
                    });
                inherited.or_else(|| (0..idle_at.len()).min_by_key(|&s| idle_at[s])).unwrap_or(0)
            });
            streams[node] = Some(stream);
            ends[node] = ready.max(idle_at[stream]) + 1;
            idle_at[stream] = ends[node];
            // A constant joins its first consumer.
            for producer in producers.of(node) {
                streams[producer].get_or_insert(stream);
            }
        }
        streams.into_iter().map(|stream| stream.unwrap_or(0)).collect()
    }
}

impl Default for StreamPolicy {
    fn default() -> Self {
        Self::new()
    }
}
