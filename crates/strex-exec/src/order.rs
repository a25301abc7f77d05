//! Edge lists, and putting a graph in order without recursion.

use strex_device::{Error, Result};

use crate::{Op, Role, invalid};

/// A list for each node, in one array.
#[derive(Debug)]
pub(crate) struct Lists<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

#[cfg(test)]
thread_local! {
    /// The lists and items that this thread has been given. Every walk of a graph goes through them.
    pub(crate) static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl<T: Copy> Lists<T> {
    /// Files each item under its node, and keeps their order.
    pub(crate) fn new(nodes: usize, pairs: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut starts = vec![0; nodes + 1];
        pairs.clone().for_each(|(node, _)| starts[node + 1] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        let mut items: Vec<T> = pairs.clone().map(|(_, item)| item).collect();
        let mut next = starts.clone();
        for (node, item) in pairs {
            items[next[node]] = item;
            next[node] += 1;
        }
        Self { starts, items }
    }

    pub(crate) fn of(&self, node: usize) -> std::iter::Copied<std::slice::Iter<'_, T>> {
        let items = &self.items[self.starts[node]..self.starts[node + 1]];
        #[cfg(test)]
        STEPS.set(STEPS.get() + 1 + items.len());
        items.iter().copied()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    New,
    Open,
    Done,
}

/// The nodes as they were added, except that each comes after its producers, and a constant comes no
/// sooner than it is needed. The order that a framework gave is usually the one that needs least memory.
pub(crate) fn sort(ops: &[Op], producers: &Lists<usize>) -> Result<Vec<usize>> {
    let mut order = Vec::with_capacity(ops.len());
    let mut visits = vec![Visit::New; ops.len()];
    let mut path = Vec::new();
    let working = (0..ops.len()).filter(|&node| ops[node].signature.role != Role::Constant);
    for root in working.chain(0..ops.len()) {
        if visits[root] == Visit::Done {
            continue;
        }
        visits[root] = Visit::Open;
        path.push((root, producers.of(root)));
        while let Some((node, rest)) = path.last_mut() {
            match rest.find(|&producer| visits[producer] != Visit::Done) {
                Some(producer) if visits[producer] == Visit::Open => {
                    let nodes = path.iter().rev().map(|(node, _)| *node);
                    return Err(cycle(ops, producer, nodes));
                }
                Some(producer) => {
                    visits[producer] = Visit::Open;
                    path.push((producer, producers.of(producer)));
                }
                None => {
                    visits[*node] = Visit::Done;
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

/// `onward` follows the edges from `first`, and comes back to it.
fn cycle(ops: &[Op], first: usize, onward: impl Iterator<Item = usize>) -> Error {
    const SHOWN: usize = 8;
    let nodes: Vec<_> = [first].into_iter().chain(onward.take_while(|&n| n != first)).collect();
    let name = |&node: &usize| format!("`{}` -> ", ops[node].name());
    let names: String = nodes.iter().take(SHOWN).map(name).collect();
    let more = match nodes.len().saturating_sub(SHOWN) {
        0 => String::new(),
        hidden => format!("{hidden} more -> "),
    };
    invalid(format_args!("the graph has a cycle: {names}{more}`{}`", ops[first].name()))
}
