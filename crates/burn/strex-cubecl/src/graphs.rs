//! CubeCL's graphs, as strex's.
//!
//! CubeCL starts and ends a recording in separate calls, and other threads' calls may come between
//! them. So a recording only lists its work, and strex captures the whole list when the recording
//! ends.
//!
//! Buffers that are allocated during a recording get no memory until then. By that time their
//! lifetimes are known, so temporaries can share memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cubecl_server::memory_management::ManagedMemoryId;
use cubecl_server::server::ServerError;
use strex::Stream;

use crate::errors::{Convert, Outcome};
use crate::memory::{Memory, Place};
use crate::work::{Operand, Work};

#[derive(Debug, Default)]
pub(crate) struct Recording {
    pub(crate) work: Vec<Work>,
    /// The size of each allocation made during the recording. None has memory yet.
    pub(crate) allocations: HashMap<ManagedMemoryId, u64>,
    /// The first error, after which there will be no graph.
    pub(crate) failure: Option<ServerError>,
}

#[derive(Debug)]
pub(crate) struct Graph {
    pub(crate) captured: strex::Graph,
    /// What a replay writes, apart from temporaries.
    pub(crate) written: Vec<Place>,
    /// What it reads and never writes.
    pub(crate) inputs: Vec<Place>,
}

impl Recording {
    /// Makes the graph, and gives memory to the handles that are still alive.
    pub(crate) fn finish(mut self, stream: &Stream, memory: &mut Memory) -> Outcome<Graph> {
        memory.sweep();
        let places = |writes| {
            let is_wanted =
                |it: &&Operand| it.writes == writes && memory.slots.contains_key(&it.place.id);
            let operands = self.work.iter().flat_map(|work| &work.operands);
            Vec::from_iter(operands.filter(is_wanted).map(|operand| operand.place.clone()))
        };
        let (written, mut inputs) = (places(true), places(false));
        let outputs: HashSet<_> = written.iter().map(|place| place.id).collect();
        inputs.retain(|place| !outputs.contains(&place.id));
        let graph = self.keep_results(stream, memory).and_then(|()| match self.failure.take() {
            Some(failure) => Err(failure),
            None => stream.capture(|| self.queue_all(stream, memory)).convert(),
        });
        match graph {
            Ok((captured, ())) => Ok(Graph { captured, written, inputs }),
            Err(error) => {
                // The work that was to write them will never run.
                memory.settle(&written, &Err(error.clone()));
                Err(error)
            }
        }
    }

    /// Allocates the buffers whose handles outlive the recording. Doing so before the capture keeps
    /// them out of the graph's memory, which they would otherwise keep alive.
    fn keep_results(&self, stream: &Stream, memory: &mut Memory) -> Outcome {
        let mut alive =
            Vec::from_iter(self.allocations.iter().filter(|(id, _)| memory.slots.contains_key(id)));
        alive.sort_unstable();
        alive.into_iter().try_for_each(|(id, &size)| {
            let buffer = memory.allocate(stream, size)?;
            memory
                .slots
                .get_mut(id)
                .into_iter()
                .for_each(|slot| slot.buffer = Some(buffer.clone()));
            Ok(())
        })
    }

    /// Queues the listed work. Each temporary is allocated at its first use, and dropped after its
    /// last.
    fn queue_all(&mut self, stream: &Stream, memory: &Memory) -> strex::Result<()> {
        let mut last_uses = HashMap::new();
        for (index, work) in self.work.iter().enumerate() {
            last_uses.extend(work.operands.iter().map(|operand| (operand.place.id, index)));
        }
        let mut temporaries = HashMap::new();
        for (index, mut work) in self.work.drain(..).enumerate() {
            for Operand { place: Place { id, .. }, buffer, .. } in
                work.operands.iter_mut().filter(|it| it.buffer.is_none())
            {
                let known = memory
                    .slots
                    .get(id)
                    .and_then(|slot| slot.buffer.as_ref())
                    .or(temporaries.get(id));
                let found = known.cloned().map_or_else(
                    || stream.alloc(self.allocations[id] as usize).map(Arc::new),
                    Ok,
                )?;
                temporaries.insert(*id, buffer.insert(found).clone());
            }
            // SAFETY: whoever launched a kernel during the recording vouched for it, in every replay.
            unsafe { work.queue(stream) }?;
            for operand in
                work.operands.iter().filter(|operand| last_uses[&operand.place.id] == index)
            {
                temporaries.remove(&operand.place.id);
            }
        }
        Ok(())
    }
}
