//! One run of a plan.
//!
//! Nodes are called in the plan's order. One that waits for an asynchronous op is passed over, and is
//! called once its last producer is complete, so a receive never holds up the send that it needs. The
//! run owns every live value, so returning at a failure frees them all.

use std::collections::{HashMap, VecDeque};

use strex_device::{Mark, Result, Stream};

use crate::context::{Report, Tensors};
use crate::executor::Inbox;
use crate::{OpContext, OpExecutor, Plan, Tensor, invalid};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ahead,
    PassedOver,
    Started,
    Complete,
}

pub(crate) struct Run<'a> {
    executor: &'a OpExecutor,
    plan: &'a Plan,
    streams: &'a [Stream],
    states: Vec<State>,
    /// For each node, the edges to it from nodes that are not complete.
    blockers: Vec<usize>,
    /// For each value, the uses that are still to come.
    uses: Vec<usize>,
    values: Vec<Option<Tensor>>,
    /// The marks that nodes will wait for, and how many will.
    marks: HashMap<usize, (Mark, usize)>,
    /// Nodes that were passed over, and can now be called.
    ready: VecDeque<usize>,
    in_flight: usize,
    inbox: Option<Inbox>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        executor: &'a OpExecutor,
        plan: &'a Plan,
        streams: &'a [Stream],
        feeds: Vec<Tensor>,
    ) -> Result<Self> {
        let (wanted, given) = (plan.feeds.len(), feeds.len());
        if wanted != given {
            let lacking = plan.feeds.get(given).map(|name| format!(", so `{name}` has no value"));
            return Err(invalid(format_args!(
                "the plan takes {wanted} feeds, but was given {given}{}",
                lacking.unwrap_or_default()
            )));
        }
        let mut run = Self {
            executor,
            plan,
            streams,
            states: vec![State::Ahead; plan.ops.len()],
            blockers: plan.edges_in.clone(),
            uses: plan.uses.clone(),
            values: vec![None; plan.uses.len()],
            marks: HashMap::new(),
            ready: VecDeque::new(),
            in_flight: 0,
            inbox: None,
        };
        run.store(0, feeds);
        Ok(run)
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Tensor>> {
        let mut ahead = self.plan.order.iter();
        loop {
            if let Some(report) = self.inbox.as_ref().and_then(Inbox::poll) {
                self.receive(report)?;
            } else if let Some(node) = self.ready.pop_front() {
                self.call(node)?;
            } else if let Some(&node) = ahead.next() {
                if self.blockers[node] == 0 {
                    self.call(node)?;
                } else {
                    self.states[node] = State::PassedOver;
                }
            } else if let Some(inbox) = self.inbox.as_ref().filter(|_| self.in_flight > 0) {
                let report = inbox.wait(self.executor.async_timeout).map_err(|error| {
                    let late = self.states.iter().position(|&state| state == State::Started);
                    error.context(&self.plan.ops[late.expect("one is in flight")].signature)
                })?;
                self.receive(report)?;
            } else {
                return Ok(self.plan.fetches.iter().map(|&value| self.take(value)).collect());
            }
        }
    }

    fn call(&mut self, node: usize) -> Result<()> {
        let (plan, number) = (self.plan, self.plan.streams[node]);
        let (op, stream) = (&plan.ops[node], &self.streams[number]);
        self.follow(node, stream).map_err(|error| self.executor.blame(&op.signature, error))?;
        let inputs = plan.inputs.of(node).map(|value| self.take(value)).collect();
        let called = OpContext::new(op, stream, number, inputs)
            .call(&op.body, || self.inbox.get_or_insert_with(Inbox::new).reply(node));
        match self.executor.finish_op(&op.signature, stream, called)? {
            Some(outputs) => self.complete(node, outputs),
            None => {
                self.states[node] = State::Started;
                self.in_flight += 1;
                Ok(())
            }
        }
    }

    /// Queues the waits that control edges need. A node's buffers bring all the others.
    fn follow(&mut self, node: usize, stream: &Stream) -> Result<()> {
        for producer in self.plan.waits.of(node) {
            let (mark, waiters) = self.marks.get_mut(&producer).expect("the producer is complete");
            stream.wait_for(mark)?;
            *waiters -= 1;
            if *waiters == 0 {
                self.marks.remove(&producer);
            }
        }
        Ok(())
    }

    fn receive(&mut self, (node, outcome): Report) -> Result<()> {
        self.in_flight -= 1;
        let (op, stream) = (&self.plan.ops[node], &self.streams[self.plan.streams[node]]);
        let outputs = self.executor.finish_op(&op.signature, stream, outcome)?;
        self.complete(node, outputs)
    }

    fn complete(&mut self, node: usize, outputs: Tensors) -> Result<()> {
        let plan = self.plan;
        if plan.marked[node] {
            let blame = |error| self.executor.blame(&plan.ops[node].signature, error);
            let mark = self.streams[plan.streams[node]].mark().map_err(blame)?;
            if plan.waiters[node] > 0 {
                self.marks.insert(node, (mark, plan.waiters[node]));
            }
        }
        self.store(plan.first_outputs[node], outputs);
        self.states[node] = State::Complete;
        for consumer in plan.consumers.of(node) {
            self.blockers[consumer] -= 1;
            if self.blockers[consumer] == 0 && self.states[consumer] == State::PassedOver {
                self.ready.push_back(consumer);
            }
        }
        Ok(())
    }

    /// Keeps the values from `first` on, and drops those that nothing uses.
    fn store(&mut self, first: usize, tensors: impl IntoIterator<Item = Tensor>) {
        for (value, tensor) in (first..).zip(tensors) {
            self.values[value] = Some(tensor).filter(|_| self.uses[value] > 0);
        }
    }

    /// One use of a value. The last one takes it from the run.
    fn take(&mut self, value: usize) -> Tensor {
        self.uses[value] -= 1;
        let slot = &mut self.values[value];
        let tensor = if self.uses[value] == 0 { slot.take() } else { slot.clone() };
        tensor.expect("a value is stored before its first use")
    }
}
