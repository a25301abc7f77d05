//! Graphs: recording their nodes, finding races between their branches, and launching them.
//!
//! A replay is one operation with all the accesses of its nodes, which are checked again at each launch.
//! Its nodes run in the order of their recording, but branches overlap in virtual time.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;
use strex_platform::{EventHandle, GraphHandle, NodeHandle, StreamHandle};

use crate::ViolationKind;
use crate::command::{Command, Name, Origin, Span};
use crate::frontier::{Frontier, Position};
use crate::queue::Operation;
use crate::shadow::{Access, Shadow, verb};
use crate::state::State;
use crate::time::Nanos;
use crate::violation::{Outcome, violate};

/// Some of a graph's nodes, by their indices.
type Nodes = SmallVec<[usize; 2]>;

pub(crate) enum Node {
    Command(Command),
    Graph(Arc<Graph>),
    Time(EventHandle),
}

/// Captured work.
#[derive(Default)]
pub(crate) struct Graph {
    /// Each with the earlier nodes that it follows directly.
    nodes: Vec<(Node, Nodes)>,
    /// What the nodes touch, each with its node. A finished graph has each span once.
    spans: Vec<(Name, Span)>,
}

impl Graph {
    /// Visits its work in order, that of inner graphs included.
    pub(crate) fn try_for_each<E>(
        &self,
        visit: &impl Fn(&Command) -> Result<(), E>,
    ) -> Result<(), E> {
        self.nodes.iter().try_for_each(|(node, _)| match node {
            Node::Command(work) => visit(work),
            Node::Graph(inner) => inner.try_for_each(visit),
            Node::Time(_) => Ok(()),
        })
    }
}

/// A graph that is being captured.
///
/// Its nodes are sorted into chains, in which each follows the one before. The race detector then
/// treats a chain as it does a stream.
#[derive(Default)]
pub(crate) struct CapturingGraph {
    graph: Graph,
    frontier: Nodes,
    /// For each node, its place in its chain, and all that it follows, itself included.
    places: Vec<(Position, Frontier)>,
    chain_lengths: Vec<u64>,
    shadow: Shadow,
}

impl CapturingGraph {
    /// Adds a node, or describes its race with another branch.
    fn push(
        &mut self,
        node: Node,
        origin: &Origin,
        spans: Vec<(Name, Span)>,
    ) -> Result<(), String> {
        let mut follows: Frontier = Frontier::default();
        for &earlier in self.frontier.iter().flat_map(|&index| self.places[index].1.iter()) {
            follows.add(earlier, |_| false);
        }
        for (name, Span { range, writes, .. }) in &spans {
            self.shadow.check(range, *writes, |earlier| follows.covers(earlier)).map_err(
                |other| {
                    let (this, verb) = (origin.of(name), verb(*writes));
                    format!("race: {this} {verb} {range:#x?}, and in another branch {other}")
                },
            )?;
        }
        let parent = self.frontier.first().map(|&index| self.places[index].0);
        let parent = parent.filter(|last| self.chain_lengths[last.stream.0] == last.count);
        let chain = parent.map_or(self.chain_lengths.len(), |last| last.stream.0);
        self.chain_lengths.resize(self.chain_lengths.len().max(chain + 1), 0);
        self.chain_lengths[chain] += 1;
        let position = Position { stream: StreamHandle(chain), count: self.chain_lengths[chain] };
        for (name, span) in &spans {
            let access = Access { position, origin: origin.of(name) };
            if span.writes {
                self.shadow.write(&span.range, access, 0);
            } else {
                self.shadow.read(&span.range, &access, 0, |_| false);
            }
        }
        follows.add(position, |_| false);
        let after = std::mem::replace(&mut self.frontier, Nodes::from_elem(self.places.len(), 1));
        self.places.push((position, follows));
        self.graph.nodes.push((node, after));
        self.graph.spans.extend(spans);
        Ok(())
    }
}

pub(crate) struct Executable {
    pub(crate) device: usize,
    graph: Arc<Graph>,
    /// Each stream's last launch of it.
    uses: Frontier,
}

impl State {
    pub(crate) fn begin_capture(&mut self, device: usize, stream: StreamHandle) -> Outcome {
        self.queues.running(device, stream)?.capture = Some(Box::default());
        Ok(())
    }

    fn capturing_graph(
        &mut self,
        device: usize,
        stream: StreamHandle,
    ) -> Outcome<&mut CapturingGraph> {
        match &mut self.queues.live(device, stream)?.capture {
            Some(recording) => Ok(recording),
            None => violate!(Capture, "stream {:#x} is not being captured", stream.0),
        }
    }

    /// Adds a node to a stream's capture, unless it races with another branch.
    pub(crate) fn add_node(
        &mut self,
        device: usize,
        stream: StreamHandle,
        node: Node,
        spans: Vec<(Name, Span)>,
    ) -> Outcome {
        let origin = Origin { name: Name::Replay, stream, call: self.log.latest(), graph: None };
        if let Err(race) = self.capturing_graph(device, stream)?.push(node, &origin, spans) {
            self.report(device, ViolationKind::Race, &race);
        }
        Ok(())
    }

    pub(crate) fn frontier(
        &mut self,
        device: usize,
        stream: StreamHandle,
    ) -> Outcome<Vec<NodeHandle>> {
        let frontier = &self.capturing_graph(device, stream)?.frontier;
        Ok(frontier.iter().map(|index| NodeHandle(index + 1)).collect())
    }

    pub(crate) fn set_frontier(
        &mut self,
        device: usize,
        stream: StreamHandle,
        nodes: &[NodeHandle],
    ) -> Outcome {
        let (recording, mut seen) = (self.capturing_graph(device, stream)?, HashSet::new());
        let known = 1..=recording.places.len();
        if let Some(node) =
            nodes.iter().find(|node| !known.contains(&node.0) || !seen.insert(node.0))
        {
            violate!(BadHandle, "{:#x} is listed twice, or is no node of this capture", node.0);
        }
        recording.frontier = nodes.iter().map(|node| node.0 - 1).collect();
        Ok(())
    }

    pub(crate) fn record_graph(
        &mut self,
        device: usize,
        stream: StreamHandle,
        handle: GraphHandle,
    ) -> Outcome {
        let inner = self.executable(device, handle)?.graph.clone();
        let spans = inner.spans.clone();
        self.add_node(device, stream, Node::Graph(inner), spans)
    }

    pub(crate) fn end_capture(
        &mut self,
        device: usize,
        stream: StreamHandle,
    ) -> Outcome<GraphHandle> {
        let mut graph = std::mem::take(&mut self.capturing_graph(device, stream)?.graph);
        self.queues.live(device, stream)?.capture = None;
        let mut seen = HashSet::new();
        graph.spans.retain(|(_, span)| seen.insert(span.clone()));
        let handle = GraphHandle(self.new_handle());
        let executable = Executable { device, graph: graph.into(), uses: Frontier::default() };
        self.graphs.insert(handle, executable);
        Ok(handle)
    }

    pub(crate) fn launch_graph(
        &mut self,
        device: usize,
        handle: GraphHandle,
        stream: StreamHandle,
    ) -> Outcome {
        self.queues.running(device, stream)?;
        let graph = self.executable(device, handle)?.graph.clone();
        let origin =
            Origin { name: Name::Replay, stream, call: self.log.latest(), graph: Some(handle) };
        let named = graph.spans.iter().map(|(name, span)| (name, span));
        self.check_spans(device, &origin, named.clone())?;
        let Some(start) = self.check_order(device, &origin, named.clone()) else { return Ok(()) };
        let mut times = Vec::new();
        let end = self.book_graph(device, &graph, start, &mut times);
        let position =
            self.queues.push(stream, Operation::Replay(graph.clone(), origin.clone()), end);
        let is_known = |old| self.queues.is_known(old);
        self.graphs.entry(handle).and_modify(|graph| graph.uses.add(position, is_known));
        let noted = times.into_iter().try_for_each(|noted| self.note_time(device, stream, noted));
        self.commit(position, &origin, named, end);
        noted
    }

    /// Gives the virtual time at which the graph ends, and adds that of each timing event to `times`.
    fn book_graph(
        &mut self,
        device: usize,
        graph: &Graph,
        start: Nanos,
        times: &mut Vec<(EventHandle, Nanos)>,
    ) -> Nanos {
        let mut ends = Vec::with_capacity(graph.nodes.len());
        for (node, after) in &graph.nodes {
            let start = after.iter().map(|&index| ends[index]).max().unwrap_or(start);
            ends.push(match node {
                Node::Command(work) => self.book(device, work, start),
                Node::Graph(inner) => self.book_graph(device, inner, start, times),
                Node::Time(event) => {
                    times.push((*event, start));
                    start
                }
            });
        }
        ends.into_iter().max().unwrap_or(start)
    }

    pub(crate) fn destroy_graph(&mut self, device: usize, handle: GraphHandle) -> Outcome {
        self.check_idle(&self.executable(device, handle)?.uses, "graph", handle.0)?;
        self.graphs.remove(&handle);
        Ok(())
    }

    fn executable(&self, device: usize, handle: GraphHandle) -> Outcome<&Executable> {
        match self.graphs.get(&handle) {
            Some(executable) if executable.device == device => Ok(executable),
            _ => violate!(BadHandle, "{:#x} is not a live graph of device {device}", handle.0),
        }
    }
}
