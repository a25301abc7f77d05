//! An interpreter for the kernels of gfx90a and gfx942.
//!
//! AMD's disassembler turns each instruction into text, so no encoding is known here. The table in
//! [`set`] turns the text into a function, once. An instruction takes effect at once and in order:
//! there are no caches, no hazards and no timing.

mod access;
mod decoder;
mod formula;
mod launch;
mod memory;
mod operand;
mod scalar;
mod set;
#[cfg(test)]
mod tests;
mod text;
mod vector;
mod wave;

pub(crate) use self::launch::{Interpreter, Launch};
pub(crate) use self::memory::{LDS_BASE, SCRATCH_BASE};
use self::wave::Wave;
use crate::Stop;

/// What the waves of a workgroup share.
struct Group {
    memory: memory::Memory,
    workspace: vector::Workspace,
}

/// One instruction, with its operands.
type Run = Box<dyn Fn(&mut Wave, &mut Group) -> Result<(), Stop> + Send + Sync>;

/// The result of reading an instruction's text. The error names the part that is not emulated.
type Parsed<T> = Result<T, String>;

/// A word whose lowest `bits` bits are set.
const fn ones(bits: u32) -> u32 {
    if bits >= u32::BITS { u32::MAX } else { (1 << bits) - 1 }
}

/// That many bits of a word, from the bit `at` up.
pub(crate) const fn field(word: u32, at: u32, bits: u32) -> u32 {
    word >> at & ones(bits)
}

/// As [`field`], with the sign extended.
const fn signed_field(word: i64, at: u32, bits: u32) -> i64 {
    let unused = i64::BITS.saturating_sub(bits);
    if bits == 0 { 0 } else { word >> at << unused >> unused }
}
