//! A graph as a framework builds it. Nothing is checked until it is planned.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Op;

/// A node of an [`OpGraph`], and of the [`Plan`](crate::Plan) that is made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId {
    pub(crate) graph: u64,
    pub(crate) index: usize,
}

impl NodeId {
    /// One of its outputs.
    pub fn output(self, index: usize) -> Output {
        Output(Source::Node(self, index))
    }
}

/// A value in a graph: a node's output, or a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Output(pub(crate) Source);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Node(NodeId, usize),
    Feed { graph: u64, index: usize },
}

/// Ops and the edges between them. Nothing is checked until a [`Plan`](crate::Plan) is made of it.
///
/// A *feed* is a value that each run is given, and a *fetch* is one that it returns.
#[derive(Debug)]
pub struct OpGraph {
    pub(crate) id: u64,
    pub(crate) ops: Vec<Op>,
    pub(crate) feeds: Vec<String>,
    /// Each with its consumer. A node's inputs are in the order in which they come here.
    pub(crate) inputs: Vec<(NodeId, Output)>,
    /// The earlier node, and the later.
    pub(crate) controls: Vec<(NodeId, NodeId)>,
    pub(crate) fetches: Vec<Output>,
}

impl OpGraph {
    /// An empty graph.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Relaxed),
            ops: Vec::new(),
            feeds: Vec::new(),
            inputs: Vec::new(),
            controls: Vec::new(),
            fetches: Vec::new(),
        }
    }

    /// Adds a value that each run is given, after those added so far.
    pub fn feed(&mut self, name: &str) -> Output {
        self.feeds.push(name.to_owned());
        Output(Source::Feed { graph: self.id, index: self.feeds.len() - 1 })
    }

    /// Adds a node. Every node runs, whether or not a fetch needs it.
    pub fn add(&mut self, op: Op, inputs: &[Output]) -> NodeId {
        let node = NodeId { graph: self.id, index: self.ops.len() };
        self.ops.push(op);
        self.inputs.extend(inputs.iter().map(|&input| (node, input)));
        node
    }

    /// Gives a node one more input, for a graph that is not built in the order in which it runs.
    pub fn add_input(&mut self, node: NodeId, input: Output) {
        self.inputs.push((node, input));
    }

    /// Makes `later` and its descendants follow `earlier` and its ancestors, on the device too.
    pub fn add_control_edge(&mut self, earlier: NodeId, later: NodeId) {
        self.controls.push((earlier, later));
    }

    /// Adds a value that each run gives back, after those added so far.
    pub fn fetch(&mut self, output: Output) {
        self.fetches.push(output);
    }
}

impl Default for OpGraph {
    fn default() -> Self {
        Self::new()
    }
}
