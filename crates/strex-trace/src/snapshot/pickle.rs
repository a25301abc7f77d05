//! Links a pickle's opcodes, as `repugnant-pickle` decodes them, into a graph of plain data.
//!
//! A file may be hostile, so:
//!
//! - Values are indices into one flat table. A memo entry is then a reference: it sees what is
//!   appended to its container later, and costs four bytes however large the container is.
//! - Nothing recurses, neither here nor when the graph is dropped.
//! - Opcodes that name or build an object are refused.
//! - Shared values let a small file describe a vast walk. So every look at the graph is charged to
//!   a budget that is proportional to the file's size.
//!
//! No library does this. `repugnant-pickle`'s own evaluator copies shared values and recurses,
//! which lets a small file exhaust memory or stack. `serde-pickle`, `pickled` and `pickler`
//! overflow the stack on a deeply nested list, and none of them gives out its opcodes.

use std::cell::Cell;
use std::collections::TryReserveError;
use std::io::Read;
use std::ops::Range;

use repugnant_pickle::ops::PickleOp;
use repugnant_pickle::parsers::parse_op;

use crate::read::{ReadError, quoted};

const MAX_OPCODES: u64 = 500_000_000;
const MAX_VALUES: usize = 50_000_000;
/// The most values and marks that wait for their container, which bounds nesting too.
const MAX_STACK: usize = 100_000;
/// A file must have at least this many bytes for each value, on average. A bare event in a snapshot
/// has five.
const BYTES_PER_VALUE: usize = 3;
const MAX_OPCODE_BYTES: usize = 16 << 20;
/// Each opcode adds this many steps to the budget for walking the graph.
const STEPS_PER_OPCODE: u64 = 32;

type Result<T> = std::result::Result<T, ReadError>;

/// A value in a [`Pickle`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value(u32);

/// Stands for `None`, booleans, floats, bytes and huge integers, none of which a replay needs.
const OTHER: Value = Value(0);

enum Node {
    Other,
    Int(i128),
    Text(Range<usize>),
    /// A list, tuple or set.
    List(Vec<Value>),
    /// Keys and values, alternately.
    Dict(Vec<Value>),
}

pub(super) struct Pickle {
    nodes: Vec<Node>,
    text: String,
    budget: Cell<u64>,
}

impl Pickle {
    /// Returns the graph and its root.
    pub(super) fn read(mut input: impl Read) -> Result<(Self, Value)> {
        let pickle = Self { nodes: vec![Node::Other], text: String::new(), budget: Cell::new(0) };
        let mut linker = Linker { pickle, stack: Vec::new(), marks: Vec::new(), memo: Vec::new() };
        let (mut buffer, mut used, mut offset) = (Vec::new(), 0, 0);
        let mut opcodes = 0;
        while opcodes < MAX_OPCODES {
            let position = offset + used;
            let damaged = |cause| ReadError::invalid(format!("{cause} (at byte {position})"));
            match parse_op::<()>(&buffer[used..]) {
                Ok((_, PickleOp::STOP)) => {
                    linker.pickle.budget.set(STEPS_PER_OPCODE * opcodes + 10_000);
                    let root = linker.pop(1).map_err(damaged)?[0];
                    return Ok((linker.pickle, root));
                }
                Ok((rest, opcode)) => {
                    linker.reserve(buffer.len() - used - rest.len()).map_err(ReadError::no_room)?;
                    linker.step(opcode).map_err(damaged)?;
                    linker.check_limits(position).map_err(damaged)?;
                    used = buffer.len() - rest.len();
                    opcodes += 1;
                }
                Err(nom::Err::Failure(_)) => return Err(damaged(broken("an unknown opcode"))),
                Err(nom::Err::Error(error)) if error.code == nom::error::ErrorKind::MapRes => {
                    return Err(damaged(broken("text that is not UTF-8")));
                }
                Err(_) if buffer.len() - used > MAX_OPCODE_BYTES => {
                    return Err(damaged(
                        "a value in the pickle is over the limit of 16 MiB".into(),
                    ));
                }
                Err(_) => {
                    buffer.drain(..used);
                    (offset, used) = (position, 0);
                    if input.by_ref().take(1 << 18).read_to_end(&mut buffer)? == 0 {
                        return Err(damaged("the pickle is truncated".into()));
                    }
                }
            }
        }
        Err(ReadError::invalid(format!("a snapshot may have {MAX_OPCODES} opcodes at most")))
    }

    /// Charges `steps` of work to the budget.
    pub(super) fn spend(&self, steps: usize) -> Result<()> {
        let left = self.budget.get().checked_sub(steps as u64).ok_or_else(|| {
            ReadError::invalid("the pickle repeats its shared values far beyond any real snapshot")
        })?;
        self.budget.set(left);
        Ok(())
    }

    /// The entry of a dict, or `None` if it is absent or `dict` is something else.
    pub(super) fn get(&self, dict: Value, key: &str) -> Result<Option<Value>> {
        let Node::Dict(items) = self.node(dict) else { return Ok(None) };
        self.spend(items.len() / 2)?;
        Ok(items.chunks_exact(2).rfind(|pair| self.text(pair[0]) == Some(key)).map(|pair| pair[1]))
    }

    pub(super) fn list(&self, value: Value) -> Result<Option<&[Value]>> {
        let Node::List(items) = self.node(value) else { return Ok(None) };
        self.spend(items.len())?;
        Ok(Some(items))
    }

    pub(super) fn int(&self, value: Value) -> Option<i128> {
        if let Node::Int(number) = self.node(value) { Some(*number) } else { None }
    }

    pub(super) fn text(&self, value: Value) -> Option<&str> {
        if let Node::Text(range) = self.node(value) { self.text.get(range.clone()) } else { None }
    }

    fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0 as usize]
    }
}

struct Linker {
    pickle: Pickle,
    stack: Vec<Value>,
    /// Heights of `stack`.
    marks: Vec<usize>,
    memo: Vec<Value>,
}

type Step<T = ()> = std::result::Result<T, String>;

impl Linker {
    /// Makes room in the tables for an opcode of that length.
    fn reserve(&mut self, bytes: usize) -> std::result::Result<(), TryReserveError> {
        self.pickle.nodes.try_reserve(1)?;
        self.pickle.text.try_reserve(bytes)?;
        self.memo.try_reserve(1)
    }

    fn step(&mut self, opcode: PickleOp<'_>) -> Step {
        use PickleOp::*;
        match opcode {
            PROTO(_) | FRAME(_) => {}
            MARK => self.marks.push(self.stack.len()),
            POP => drop(self.pop(1)?),
            POP_MARK => drop(self.pop_to_mark()?),

            MEMOIZE => self.put(self.memo.len())?,
            BINPUT(index) => self.put(index.into())?,
            LONG_BINPUT(index) => self.put(index as usize)?,
            BINGET(index) => self.recall(index.into())?,
            LONG_BINGET(index) => self.recall(index as usize)?,

            BININT(number) => self.push(Node::Int(number.into())),
            BININT1(number) => self.push(Node::Int(number.into())),
            BININT2(number) => self.push(Node::Int(number.into())),
            LONG1(bytes) if bytes.len() <= 16 => {
                let mut wide = [if bytes.last() >= Some(&0x80) { 0xff } else { 0 }; 16];
                wide[..bytes.len()].copy_from_slice(bytes);
                self.push(Node::Int(i128::from_le_bytes(wide)));
            }
            SHORT_BINUNICODE(text) | BINUNICODE(text) | BINUNICODE8(text) => {
                let start = self.pickle.text.len();
                self.pickle.text.push_str(text);
                self.push(Node::Text(start..start + text.len()));
            }
            NONE | NEWTRUE | NEWFALSE | BINFLOAT(_) | LONG1(_) | LONG4(_) | BINBYTES(_)
            | SHORT_BINBYTES(_) | BINBYTES8(_) | BYTEARRAY8(_) => self.stack.push(OTHER),

            EMPTY_DICT => self.push(Node::Dict(Vec::new())),
            EMPTY_LIST | EMPTY_TUPLE | EMPTY_SET => self.push(Node::List(Vec::new())),
            TUPLE1 => self.pop(1).map(|items| self.push(Node::List(items)))?,
            TUPLE2 => self.pop(2).map(|items| self.push(Node::List(items)))?,
            TUPLE3 => self.pop(3).map(|items| self.push(Node::List(items)))?,
            TUPLE | FROZENSET => self.pop_to_mark().map(|items| self.push(Node::List(items)))?,
            APPEND => self.pop(1).and_then(|items| self.extend(items, false))?,
            APPENDS | ADDITEMS => self.pop_to_mark().and_then(|items| self.extend(items, false))?,
            SETITEM => self.pop(2).and_then(|items| self.extend(items, true))?,
            SETITEMS => self.pop_to_mark().and_then(|items| self.extend(items, true))?,

            GLOBAL(module, name) | INST(module, name) => return Err(refers_to(module, name)),
            STACK_GLOBAL => {
                let names = self.pop(2)?;
                let text = |index: usize| self.pickle.text(names[index]).unwrap_or("?");
                return Err(refers_to(text(0), text(1)));
            }
            other => {
                let opcode = quoted(&format!("{other:?}"));
                return Err(format!("the pickle has the opcode {opcode}, which no snapshot uses"));
            }
        }
        Ok(())
    }

    /// `position` is the number of bytes read so far.
    fn check_limits(&self, position: usize) -> Step {
        if self.stack.len() + self.marks.len() > MAX_STACK {
            return Err(format!("the pickle nests too deeply: over {MAX_STACK} values are open"));
        }
        let values = self.pickle.nodes.len().max(self.memo.len());
        if values > MAX_STACK + position / BYTES_PER_VALUE {
            return Err("the pickle has far more values than any snapshot of its size".into());
        }
        if values > MAX_VALUES {
            return Err(format!("a snapshot may have {MAX_VALUES} values at most"));
        }
        Ok(())
    }

    fn push(&mut self, node: Node) {
        self.stack.push(Value(self.pickle.nodes.len() as u32));
        self.pickle.nodes.push(node);
    }

    fn top(&self) -> Step<Value> {
        self.stack.last().copied().ok_or_else(|| broken("an empty stack"))
    }

    fn pop(&mut self, count: usize) -> Step<Vec<Value>> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let height = self.stack.len().checked_sub(count).filter(|&height| height >= floor);
        Ok(self.stack.drain(height.ok_or_else(|| broken("an empty stack"))?..).collect())
    }

    fn pop_to_mark(&mut self) -> Step<Vec<Value>> {
        let height = self.marks.pop().ok_or_else(|| broken("a missing mark"))?;
        Ok(self.stack.drain(height..).collect())
    }

    fn extend(&mut self, new: Vec<Value>, pairs: bool) -> Step {
        let top = self.top()?;
        let items = match &mut self.pickle.nodes[top.0 as usize] {
            Node::List(items) if !pairs => items,
            Node::Dict(items) if pairs && new.len().is_multiple_of(2) => items,
            _ => return Err(broken("items for the wrong kind of container")),
        };
        if items.is_empty() {
            *items = new;
        } else {
            items.try_reserve(new.len()).map_err(|e| ReadError::no_room(e).to_string())?;
            items.extend(new);
        }
        Ok(())
    }

    fn put(&mut self, index: usize) -> Step {
        let top = self.top()?;
        match self.memo.len() {
            length if index < length => self.memo[index] = top,
            length if index == length => self.memo.push(top),
            _ => return Err(broken("a memo index out of order")),
        }
        Ok(())
    }

    fn recall(&mut self, index: usize) -> Step {
        self.stack.push(*self.memo.get(index).ok_or_else(|| broken("an unknown memo index"))?);
        Ok(())
    }
}

fn broken(what: &str) -> String {
    format!("the pickle is damaged: it has {what}")
}

fn refers_to(module: &str, name: &str) -> String {
    let name = quoted(&format!("{module}.{name}"));
    format!("the pickle refers to Python's {name}, but a snapshot holds only plain data")
}
