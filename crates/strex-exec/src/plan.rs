//! A checked graph with its order, its streams, its marks and the uses of its values.
//!
//! Values are numbered: the feeds first, and then each node's outputs. Making a plan is linear in the
//! nodes and edges, and nothing here recurses.

use std::fmt;

use strex_device::{Error, Result};

use crate::graph::Source;
use crate::order::{Lists, sort};
use crate::{NodeId, Op, OpGraph, Output, Role, StreamPolicy, invalid};

/// A graph that is ready to [run](crate::OpExecutor::run), any number of times and from any number
/// of threads.
///
/// # Examples
///
/// Put a model's two independent heads on two streams:
///
/// ```
/// use strex_exec::{Op, OpGraph, Plan, StreamPolicy};
/// # let head = |name| Op::from_fn(name, "Head", |op| op.set_output(0, op.input(0)?.clone()).map(drop));
///
/// let mut graph = OpGraph::new();
/// let features = graph.feed("features");
/// let policy = graph.add(head("policy"), &[features]);
/// let value = graph.add(head("value"), &[features]);
/// graph.fetch(policy.output(0));
/// graph.fetch(value.output(0));
///
/// let plan = Plan::new(graph, &StreamPolicy::new().max_streams(2))?;
/// assert_ne!(plan.stream_of(policy), plan.stream_of(value));
/// # Ok::<(), strex::Error>(())
/// ```
pub struct Plan {
    graph: u64,
    pub(crate) ops: Vec<Op>,
    pub(crate) feeds: Vec<String>,
    pub(crate) fetches: Vec<usize>,
    pub(crate) order: Vec<usize>,
    /// For each node, its stream.
    pub(crate) streams: Vec<usize>,
    stream_count: usize,
    /// For each node, the number of its first output.
    pub(crate) first_outputs: Vec<usize>,
    /// For each node, the values that it takes.
    pub(crate) inputs: Lists<usize>,
    /// For each node, the node at the far end of each edge from it.
    pub(crate) consumers: Lists<usize>,
    /// For each node, the number of edges to it.
    pub(crate) edges_in: Vec<usize>,
    /// For each node, whether its stream is marked after it.
    pub(crate) marked: Vec<bool>,
    /// For each node, the nodes whose marks it waits for, besides what its buffers wait for.
    pub(crate) waits: Lists<usize>,
    /// For each node, how often it is in `waits`.
    pub(crate) waiters: Vec<usize>,
    /// For each value, how often it is an input or a fetch.
    pub(crate) uses: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Edge {
    from: usize,
    to: usize,
    is_control: bool,
}

/// Turns a graph's handles into numbers.
struct Numbering<'a> {
    graph: &'a OpGraph,
    first_outputs: Vec<usize>,
    values: usize,
}

impl<'a> Numbering<'a> {
    fn new(graph: &'a OpGraph) -> Result<Self> {
        let (mut first_outputs, mut values) = (Vec::new(), graph.feeds.len());
        for op in &graph.ops {
            op.signature.check()?;
            first_outputs.push(values);
            values += op.signature.outputs;
        }
        Ok(Self { graph, first_outputs, values })
    }

    fn own(&self, graph: u64, index: usize) -> Result<usize> {
        if graph != self.graph.id {
            return Err(invalid("a node or a feed of another graph is used"));
        }
        Ok(index)
    }

    fn node(&self, node: NodeId) -> Result<usize> {
        self.own(node.graph, node.index)
    }

    /// The value's number, and the node that makes it.
    fn value(&self, output: Output) -> Result<(usize, Option<usize>)> {
        let (node, index) = match output.0 {
            Source::Feed { graph, index } => return Ok((self.own(graph, index)?, None)),
            Source::Node(node, index) => (self.node(node)?, index),
        };
        let op = &self.graph.ops[node].signature;
        if index >= op.outputs {
            let count = op.outputs;
            return Err(invalid(format_args!("{op} has no output {index}: it declares {count}")));
        }
        Ok((self.first_outputs[node] + index, Some(node)))
    }
}

impl Plan {
    /// Orders a graph and assigns its streams.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) if the graph has a cycle, or
    /// uses an output that does not exist or a node of another graph. Also if a number in the
    /// policy, or an op's number of outputs, is out of range.
    pub fn new(graph: OpGraph, policy: &StreamPolicy) -> Result<Self> {
        policy.check()?;
        let (numbering, nodes) = (Numbering::new(&graph)?, graph.ops.len());
        let (mut inputs, mut edges) = (Vec::new(), Vec::new());
        for &(consumer, input) in &graph.inputs {
            let to = numbering.node(consumer)?;
            let place = |e: Error| e.context(format_args!("an input of {:?}", graph.ops[to]));
            let (value, from) = numbering.value(input).map_err(place)?;
            inputs.push((to, value));
            edges.extend(from.map(|from| Edge { from, to, is_control: false }));
        }
        for &(earlier, later) in &graph.controls {
            let (from, to) = (numbering.node(earlier)?, numbering.node(later)?);
            edges.push(Edge { from, to, is_control: true });
        }
        let fetched = |&output| Ok(numbering.value(output).map_err(|e| e.context("a fetch"))?.0);
        let fetches = graph.fetches.iter().map(fetched).collect::<Result<Vec<_>>>()?;

        let producers = Lists::new(nodes, edges.iter().map(|edge| (edge.to, edge.from)));
        let consumers = Lists::new(nodes, edges.iter().map(|edge| (edge.from, edge.to)));
        let order = sort(&graph.ops, &producers)?;
        let streams = policy.assign(&graph.ops, &order, &producers);
        let edges_in = tally(nodes, edges.iter().map(|edge| edge.to));

        // Buffers order only the work that shares them, and an op such as an identity queues none.
        // So on every path through a control edge, each edge between two streams gets an explicit
        // wait. The exception is the output of a constant that has no inputs.
        let controls = edges.iter().filter(|edge| edge.is_control);
        let before = spread(controls.clone().map(|e| e.from), order.iter().rev(), &producers);
        let after = spread(controls.map(|edge| edge.to), order.iter(), &consumers);
        let is_given = |n: usize| edges_in[n] == 0 && graph.ops[n].signature.role == Role::Constant;
        let crossing = edges.iter().filter(|edge| streams[edge.from] != streams[edge.to]);
        let waited = crossing.clone().filter(|&&Edge { from, to, is_control }| {
            is_control || after[from] || (before[to] && !is_given(from))
        });
        let mut marked = vec![false; nodes];
        crossing.for_each(|edge| marked[edge.from] = true);

        let used = inputs.iter().map(|&(_, value)| value).chain(fetches.iter().copied());
        Ok(Self {
            uses: tally(numbering.values, used),
            waiters: tally(nodes, waited.clone().map(|edge| edge.from)),
            waits: Lists::new(nodes, waited.map(|edge| (edge.to, edge.from))),
            inputs: Lists::new(nodes, inputs.iter().copied()),
            stream_count: streams.iter().max().map_or(1, |last| last + 1),
            first_outputs: numbering.first_outputs,
            graph: graph.id,
            ops: graph.ops,
            feeds: graph.feeds,
            fetches,
            order,
            streams,
            consumers,
            edges_in,
            marked,
        })
    }

    /// One more than the highest stream that it uses.
    pub fn stream_count(&self) -> usize {
        self.stream_count
    }

    /// A node's stream, where 0 is the device's main stream. A node of another graph has none.
    pub fn stream_of(&self, node: NodeId) -> Option<usize> {
        (node.graph == self.graph).then(|| self.streams[node.index])
    }
}

/// How often each number below `len` occurs.
fn tally(len: usize, numbers: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut counts = vec![0; len];
    numbers.for_each(|number| counts[number] += 1);
    counts
}

/// Which nodes are `seeds`, or are reached from one along `next`, which `order` follows.
fn spread<'a>(
    seeds: impl Iterator<Item = usize>,
    order: impl ExactSizeIterator<Item = &'a usize>,
    next: &Lists<usize>,
) -> Vec<bool> {
    let mut reached = vec![false; order.len()];
    seeds.for_each(|node| reached[node] = true);
    for &node in order {
        if reached[node] {
            next.of(node).for_each(|other| reached[other] = true);
        }
    }
    reached
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan of {} ops on {} streams", self.ops.len(), self.stream_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::STEPS;

    /// The steps of planning, for each node and edge. `producers` gives those of a node.
    fn steps_each(nodes: usize, producers: fn(usize, usize) -> Vec<usize>) -> f64 {
        let (mut graph, op) = (OpGraph::new(), Op::from_fn("n", "NoOp", |_| Ok(())));
        let ids: Vec<_> = (0..nodes).map(|_| graph.add(op.clone(), &[])).collect();
        for node in 0..nodes {
            for producer in producers(node, nodes) {
                graph.add_input(ids[node], ids[producer].output(0));
                if node % 7 == 0 {
                    graph.add_control_edge(ids[producer], ids[node]);
                }
            }
        }
        let size = nodes + graph.inputs.len() + graph.controls.len();
        STEPS.set(0);
        Plan::new(graph, &StreamPolicy::new().max_streams(4)).unwrap();
        STEPS.get() as f64 / size as f64
    }

    #[test]
    fn planning_100_000_nodes_takes_linear_steps_and_a_small_stack() {
        let shapes: [fn(usize, usize) -> Vec<usize>; 4] = [
            // A chain that was added last node first, so the search is as deep as the graph.
            |node, nodes| (node + 1..nodes).take(1).collect(),
            // A ladder, with exponentially many paths.
            |node, nodes| (node + 1..nodes).take(2).collect(),
            // One node that takes all the others, and one that all the others take.
            |node, nodes| if node == 0 { (1..nodes).collect() } else { vec![] },
            |node, _| if node == 0 { vec![] } else { vec![0] },
        ];
        let check = move || {
            for shape in shapes {
                let (small, large) = (steps_each(1_000, shape), steps_each(100_000, shape));
                assert!((1.0..=6.0).contains(&large) && large < small * 1.01, "{small}, {large}");
            }
        };
        std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap();
    }
}
