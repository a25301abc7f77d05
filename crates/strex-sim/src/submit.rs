//! Queueing work: checking what it touches, looking for races, and giving it its virtual time.
//!
//! An operation that fails a check is not queued and leaves no trace.

use strex_host::sanitizer::{self, Card, Effect, Plan};
use strex_platform::{
    Argument, Checks, Declarations, Direction, FunctionHandle, Grid, Result, StreamHandle, Transfer,
};

use crate::ViolationKind;
use crate::card::invalid;
use crate::command::{Command, Name, Origin, Route, Span, Spans, fingerprint};
use crate::frontier::Position;
use crate::graph::Node;
use crate::queue::Operation;
use crate::shadow::{Access, verb};
use crate::state::State;
use crate::time::{Nanos, transfer_time};
use crate::violation::{Outcome, Refusal, violate};

impl State {
    pub(crate) fn copy(
        &mut self,
        device: usize,
        stream: StreamHandle,
        transfer: Transfer,
        route: Route,
    ) -> Outcome {
        if let Route::FromPeer(peer) = route
            && !self.devices[device].peers.contains(&peer)
        {
            violate!(BadCall, "device {device} has not enabled access to device {peer}");
        }
        let (work, spans) =
            Command::copy(device, transfer, route, |all| self.space.find(all).map(drop))?;
        self.submit(device, stream, work, spans)?;
        self.note(device, stream, Effect::of_copy(&transfer))
    }

    /// Queues a note for the sanitizer, if there is one.
    pub(crate) fn note(
        &mut self,
        device: usize,
        stream: StreamHandle,
        effect: Option<Box<Effect>>,
    ) -> Outcome {
        // The work before this note may have had a race that lost the device. A lost device's
        // queues stay empty.
        match effect.filter(|_| self.devices[device].lost.is_none()) {
            Some(effect) => self.submit(device, stream, Command::Effect(effect), Spans::new()),
            None => Ok(()),
        }
    }

    pub(crate) fn enable_peer(&mut self, device: usize, peer: usize) -> Result<bool> {
        let (own, other) = (&self.devices[device].card, &self.device(peer)?.card);
        let is_linked = peer != device
            && own.peer_access
            && other.peer_access
            && own.is_amd() == other.is_amd();
        if is_linked {
            self.devices[device].peers.insert(peer);
        }
        Ok(is_linked)
    }

    /// # Safety
    ///
    /// Each argument's value is readable for its size.
    pub(crate) unsafe fn launch(
        &mut self,
        device: usize,
        stream: StreamHandle,
        handle: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
        checking: Option<(Declarations, Checks)>,
    ) -> Outcome {
        let function = self.function(device, handle)?.clone();
        self.log.note(|record| record.kernel = Some(function.name.clone()));
        self.check_grid(device, grid)?;
        // Get the kernel ready on this thread, where it will most likely run, though it may run on
        // another.
        function.kernel.prepare(grid)?;
        let module = &self.modules[&function.module];
        let plan = checking.map(|(declarations, checks)| {
            let card = Card::from(&self.devices[device].info);
            // SAFETY: the caller vouches for the values.
            unsafe { Plan::new(&function.kernel, grid, arguments, declarations, checks, card) }
        });
        let plan = plan.transpose()?.map(Box::new);
        // SAFETY: the caller vouches for the values.
        let (work, mut spans) = unsafe { Command::launch(function, *grid, arguments, plan)? };
        spans.extend(module.spans());
        self.submit(device, stream, work, spans)
    }

    pub(crate) fn submit(
        &mut self,
        device: usize,
        stream: StreamHandle,
        mut work: Command,
        spans: Spans,
    ) -> Outcome {
        let name = work.name();
        let origin = Origin { name: name.clone(), stream, call: self.log.latest(), graph: None };
        let named = spans.iter().map(|span| (&name, span));
        self.check_spans(device, &origin, named.clone())?;
        if self.queues.live(device, stream)?.capture.is_some() {
            let spans = spans.iter().map(|span| (name.clone(), span.clone())).collect();
            return self.add_node(device, stream, Node::Command(work), spans);
        }
        let Some(start) = self.check_order(device, &origin, named.clone()) else { return Ok(()) };
        let end = self.book(device, &work, start);
        let module = match &mut work {
            Command::Launch { function, .. } => Some(function.module),
            Command::Copy {
                transfer,
                route: Route::Local(Direction::HostToDevice),
                fingerprint,
            } => {
                *fingerprint = self.source_fingerprint(transfer);
                None
            }
            _ => None,
        };
        let position = self.queues.push(stream, Operation::Command(work, origin.clone()), end);
        if let Some(module) = module.and_then(|module| self.modules.get_mut(&module)) {
            module.uses.add(position, |old| self.queues.is_known(old));
        }
        self.commit(position, &origin, named, end);
        Ok(())
    }

    pub(crate) fn check_spans<'a>(
        &mut self,
        device: usize,
        origin: &Origin,
        mut spans: impl Iterator<Item = (&'a Name, &'a Span)>,
    ) -> Outcome {
        spans.try_for_each(|(name, span)| match self.check_span(device, span) {
            Err(Refusal::Violation(kind, problem)) => {
                Err(Refusal::Violation(kind, format!("{}: {problem}", origin.of(name))))
            }
            other => other,
        })
    }

    /// Gives the earliest virtual time at which the operation can start, or reports a race.
    ///
    /// It starts after the accesses that it conflicts with, even where only a query orders the two.
    pub(crate) fn check_order<'a>(
        &mut self,
        device: usize,
        origin: &Origin,
        spans: impl Iterator<Item = (&'a Name, &'a Span)>,
    ) -> Option<Nanos> {
        let free = self.queues.streams[&origin.stream].time.max(*self.time.host());
        let mut start = free;
        for (name, Span { range, writes, .. }) in spans {
            let follows = |earlier| self.queues.follows(origin.stream, earlier);
            match self.shadow.check(range, *writes, follows) {
                Ok(ready) => start = start.max(ready),
                Err(conflict) => {
                    let (this, verb) = (origin.of(name), verb(*writes));
                    let label = sanitizer::label_at(range.start);
                    let label = label.map(|label| format!(" of the buffer labelled {label:?}"));
                    let label = label.unwrap_or_default();
                    let message =
                        format!("race: {this} {verb} {range:#x?}{label}, and earlier {conflict}");
                    self.report(device, ViolationKind::Race, &message);
                    return None;
                }
            }
        }
        if start > free {
            self.queues.streams.entry(origin.stream).and_modify(|stream| stream.held_until = start);
        }
        Some(start)
    }

    pub(crate) fn commit<'a>(
        &mut self,
        position: Position,
        origin: &Origin,
        spans: impl Iterator<Item = (&'a Name, &'a Span)>,
        end: Nanos,
    ) {
        let is_known = |position| self.queues.is_known(position);
        for (name, span) in spans {
            let access = Access { position, origin: origin.of(name) };
            if span.writes {
                self.shadow.write(&span.range, access, end);
            } else {
                self.shadow.read(&span.range, &access, end, is_known);
            }
        }
        self.shadow.sweep(is_known);
        self.time.makespan = self.time.makespan.max(end);
        self.limit_queue(position.stream);
    }

    /// Gives the virtual time at which the work ends.
    pub(crate) fn book(&mut self, device: usize, work: &Command, start: Nanos) -> Nanos {
        let device = &mut self.devices[device];
        let (bytes, engine) = match work {
            Command::Launch { function, .. } => {
                return start.saturating_add(self.time.kernel(&function.name));
            }
            Command::Effect(_) => return start,
            Command::Fill { range, .. } => (range.end - range.start, None),
            Command::Copy { transfer, route, .. } => {
                let engine = match route {
                    Route::Local(Direction::HostToDevice) => Some(&mut device.uploads),
                    Route::Local(Direction::DeviceToHost) => Some(&mut device.downloads),
                    Route::Local(Direction::DeviceToDevice) => None,
                    Route::FromPeer(_) => Some(&mut device.peer_copies),
                };
                (transfer.rows * transfer.row_bytes, engine)
            }
        };
        match engine {
            Some(engine) => engine.book(start, transfer_time(bytes, device.card.link_bandwidth)),
            None => start.saturating_add(transfer_time(bytes, device.card.memory_bandwidth)),
        }
    }

    /// The fingerprint of a checked upload's source, unless a device may still write there.
    fn source_fingerprint(&mut self, transfer: &Transfer) -> Option<u64> {
        let bytes = (transfer.rows - 1) * transfer.source_pitch + transfer.row_bytes;
        let source = transfer.source..transfer.source + bytes;
        self.space.find(&source).ok().filter(|region| !region.has_unseen_writes)?;
        self.shadow.check(&source, false, |position| self.queues.is_known(position)).ok()?;
        // SAFETY: `find` showed that the source is inside a live region.
        Some(unsafe { fingerprint(transfer) })
    }

    /// Refuses what a driver refuses.
    fn check_grid(&self, device: usize, grid: &Grid) -> Outcome {
        let Grid { blocks, threads, shared_bytes, .. } = *grid;
        if blocks.contains(&0) || threads.contains(&0) {
            violate!(BadCall, "a grid of {blocks:?} blocks of {threads:?} threads is empty");
        }
        let device = &self.devices[device];
        let (most_threads, most_shared) =
            (device.info.max_threads_per_block, device.info.max_shared_bytes);
        let problem = if threads.into_iter().fold(1, u32::saturating_mul) > most_threads {
            format!("a block has at most {most_threads} threads, not {threads:?}")
        } else if shared_bytes > most_shared {
            format!("a block has at most {most_shared} bytes of shared memory, not {shared_bytes}")
        } else if blocks[0] > i32::MAX as u32 || blocks[1].max(blocks[2]) > u16::MAX.into() {
            format!("a grid has at most [2147483647, 65535, 65535] blocks, not {blocks:?}")
        } else if device.card.is_amd() && blocks[0].checked_mul(threads[0]).is_none() {
            format!("{} blocks of {} threads are 2^32 threads or more", blocks[0], threads[0])
        } else {
            return Ok(());
        };
        Err(invalid(problem).into())
    }
}
