//! The instruction set: a table from each instruction's name to what it does.
//!
//! Most instructions are one line, a name and a [formula](super::formula). One that no test reaches
//! does not belong here.

mod control;
mod float;
mod integer;
mod memory;
mod narrow;
mod scalar;

use std::collections::HashMap;
use std::sync::Arc;

use super::text::Text;
use super::{Parsed, Run};

/// Takes an instruction's operands and modifiers from its text.
type Builder = dyn Fn(&mut Text) -> Parsed<Run> + Send + Sync;

pub(super) struct Table(HashMap<String, Arc<Builder>>);

impl Table {
    pub(super) fn new() -> Self {
        let mut table = Self(HashMap::new());
        for add in [control::add, float::add, integer::add, memory::add, narrow::add, scalar::add] {
            add(&mut table);
        }
        table
    }

    /// Adds an instruction under each of its names, which are separated by spaces.
    pub(super) fn add(
        &mut self,
        names: &str,
        builder: impl Fn(&mut Text) -> Parsed<Run> + Send + Sync + 'static,
    ) {
        self.insert(names, &(Arc::new(builder) as _));
    }

    fn insert(&mut self, names: &str, builder: &Arc<Builder>) {
        for name in names.split_whitespace() {
            assert!(self.0.insert(name.into(), builder.clone()).is_none(), "{name} is there twice");
        }
    }

    /// The instruction that a line of assembly stands for.
    pub(super) fn build(&self, line: &str) -> Parsed<Run> {
        let mut text = Text::new(line);
        // On an integer instruction, `clamp` asks for another formula, which has its own entry.
        let saturating = self.0.get(&format!("{}:clamp", text.name)).filter(|_| text.flag("clamp"));
        let builder = saturating.or(self.0.get(text.name));
        let builder = builder.ok_or_else(|| format!("the instruction `{line}`"))?;
        let run = builder(&mut text).and_then(|run| text.finish().map(|()| run));
        run.map_err(|part| format!("{part} in the instruction `{line}`"))
    }
}

/// The place of the highest set bit, counted from the top, or all ones if there is none.
fn first_from_top(bits: u32) -> u32 {
    if bits == 0 { u32::MAX } else { bits.leading_zeros() }
}

/// As [`first_from_top`], for the highest bit that differs from the sign.
fn first_unlike_sign(number: i32) -> u32 {
    first_from_top((number ^ number >> 31) as u32)
}

/// The place of the lowest set bit, or all ones if there is none.
fn first_from_bottom(bits: u64) -> u32 {
    if bits == 0 { u32::MAX } else { bits.trailing_zeros() }
}

fn high_product(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

fn signed_high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b)) >> 32) as i32
}

fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let (sum, first) = a.overflowing_add(b);
    let (sum, second) = sum.overflowing_add(carry.into());
    (sum, first | second)
}

fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = add_with_carry(a, !b, !borrow);
    (difference, !carry)
}
