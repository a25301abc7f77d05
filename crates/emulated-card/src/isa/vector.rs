//! Vector instructions: a formula, applied to each lane.
//!
//! Each source is first laid out as registers, with its modifiers applied. The formula then runs over
//! all 64 lanes in a loop that the compiler vectorises, and the active lanes' results are kept. So a
//! source modifier is a step of [`lay_out`], a result modifier is a step of [`Results::write`],
//! and neither concerns any formula.

use half::f16;

use super::formula::{Formula, MOST_ARGUMENTS, Role, Signature, Type, Value};
use super::operand::{Operand, Place, Uniform};
use super::set::Table;
use super::text::Text;
use super::wave::{EXEC, LANES, Pair, Register, Wave, compress, expand, join};
use super::{Parsed, Run, field, ones, signed_field};

/// Room for the sources and the results of one instruction.
#[repr(C, align(64))]
pub(super) struct Workspace {
    sources: [Pair; MOST_ARGUMENTS],
    output: Output,
}

impl Workspace {
    pub(super) const EMPTY: Self =
        Self { sources: [[[0; _]; _]; _], output: Output { values: [[0; _]; _], flags: [0; _] } };
}

struct Output {
    values: Pair,
    flags: Register,
}

/// A formula, compiled into a loop over the lanes.
#[derive(Clone, Copy)]
struct Operation {
    signature: Signature,
    each_lane: &'static (dyn Fn([&Pair; MOST_ARGUMENTS], &mut Output) + Sync),
}

impl Operation {
    fn new<Shape, F: Formula<Shape>>(formula: F) -> Self {
        let each_lane = move |inputs: [&Pair; MOST_ARGUMENTS], output: &mut Output| {
            #[allow(clippy::needless_range_loop, reason = "the lane indexes many registers")]
            for lane in 0..LANES {
                let (value, flag) =
                    formula.apply(|at| join(inputs[at][0][lane], inputs[at][1][lane]));
                if let Some(of) = F::SIGNATURE.value {
                    output.values[0][lane] = value as u32;
                    if of.is_wide() {
                        output.values[1][lane] = (value >> 32) as u32;
                    }
                }
                if F::SIGNATURE.has_flag {
                    output.flags[lane] = flag.into();
                }
            }
        };
        Self { signature: F::SIGNATURE, each_lane: Box::leak(Box::new(each_lane)) }
    }

    #[inline]
    fn compute<'a>(
        &self,
        sources: &[Source],
        wave: &Wave,
        room: &'a mut Workspace,
    ) -> &'a mut Output {
        let mut inputs = [wave.vector_pair(0); MOST_ARGUMENTS];
        for ((input, source), spare) in inputs.iter_mut().zip(sources).zip(&mut room.sources) {
            *input = source.read(wave, spare);
        }
        (self.each_lane)(inputs, &mut room.output);
        &mut room.output
    }
}

/// A byte or a half of a register, which the modifiers of the SDWA encoding select.
#[derive(Clone, Copy)]
struct Part {
    at: u32,
    bits: u32,
}

impl Part {
    /// Takes a modifier such as `src0_sel:BYTE_1`. A whole register is no part.
    fn take(text: &mut Text, modifier: &str) -> Parsed<Option<Self>> {
        let Some(name) = text.value(modifier).filter(|&name| name != "DWORD") else {
            return Ok(None);
        };
        let (bits, index) = match name.split_once('_') {
            Some(("BYTE", index)) => (8, index),
            Some(("WORD", index)) => (16, index),
            _ => return Err(name.into()),
        };
        Ok(Some(Self { at: bits * index.parse::<u32>().map_err(|_| name)?, bits }))
    }
}

enum Source {
    /// Registers that are used as they are. This is the common case, and copies nothing.
    Registers(usize),
    Operand(Operand, Type, Option<Part>),
    Mask(Uniform),
    LaneNumbers,
}

impl Source {
    fn new(operand: Operand, of: Type, part: Option<Part>) -> Self {
        match (operand.vector(), part) {
            (Ok(index), None) => Self::Registers(index),
            _ => Self::Operand(operand, of, part),
        }
    }

    #[inline]
    fn read<'a>(&self, wave: &'a Wave, spare: &'a mut Pair) -> &'a Pair {
        match *self {
            Self::Registers(index) => return wave.vector_pair(index),
            Self::Mask(mask) => spare[0] = expand(mask.read(wave)),
            Self::LaneNumbers => spare[0] = std::array::from_fn(|lane| lane as u32),
            Self::Operand(operand, of, part) => lay_out(operand, of, part, wave, spare),
        }
        spare
    }
}

/// Gives each lane its value of an operand, with the operand's modifiers applied in turn.
#[inline]
fn lay_out(operand: Operand, of: Type, part: Option<Part>, wave: &Wave, pair: &mut Pair) {
    let top = usize::from(of.is_wide());
    for (half, register) in pair[..=top].iter_mut().enumerate() {
        match operand.place {
            Place::Vector { index, .. } => *register = wave.vectors[index + half],
            Place::Uniform(value) => register.fill((value.read(wave) >> (32 * half)) as u32),
        }
    }
    match part {
        Some(Part { at, bits }) if operand.extends_sign => {
            change(&mut pair[0], |word| signed_field(word.into(), at, bits) as u32);
        }
        Some(Part { at, bits }) => change(&mut pair[0], |word| field(word, at, bits)),
        None => {}
    }
    if operand.is_absolute || operand.negates {
        let sign = |applies: bool| u32::from(applies) << ((of.bits - 1) % 32);
        let (cleared, flipped) = (sign(operand.is_absolute), sign(operand.negates));
        change(&mut pair[top], |word| word & !cleared ^ flipped);
    }
}

#[inline(always)]
fn change(register: &mut Register, function: impl Fn(u32) -> u32) {
    register.iter_mut().for_each(|word| *word = function(*word));
}

/// Where an instruction's results go, with the modifiers that apply to them.
struct Results {
    /// The value's first register.
    value: Option<(usize, Type)>,
    /// The pair of scalar registers that gets each lane's flag.
    mask: Option<usize>,
    sets_exec: bool,
    clamps: bool,
    part: Option<Part>,
    /// Whether the register keeps what is outside the part.
    preserves: bool,
}

impl Results {
    fn take(text: &mut Text, signature: Signature) -> Parsed<Self> {
        let value = signature.value.map(|of| Parsed::Ok((text.operand(of)?.vector()?, of)));
        let mask = signature.has_flag.then(|| text.operand(u64::TYPE)?.scalar());
        text.flag("dst_unused:UNUSED_PAD");
        Ok(Self {
            value: value.transpose()?,
            mask: mask.transpose()?,
            sets_exec: text.name.starts_with("v_cmpx_"),
            clamps: signature.value == Some(f32::TYPE) && text.flag("clamp"),
            part: Part::take(text, "dst_sel")?,
            preserves: text.flag("dst_unused:UNUSED_PRESERVE"),
        })
    }

    #[inline]
    fn write(&self, wave: &mut Wave, Output { values: [low, high], flags }: &mut Output) {
        if let Some((index, of)) = self.value {
            if self.clamps {
                let clamp = |x: f32| if x > 0.0 { x.min(1.0) } else { 0.0 };
                change(low, |word| clamp(f32::from_bits(word)).to_bits());
            }
            if let Some(Part { at, bits }) = self.part {
                let kept = if self.preserves { !(ones(bits) << at) } else { 0 };
                for (new, old) in low.iter_mut().zip(&wave.vectors[index]) {
                    *new = (*new & ones(bits)) << at | old & kept;
                }
            }
            wave.set_vector(index, low);
            if of.is_wide() {
                wave.set_vector(index + 1, high);
            }
        }
        if let Some(index) = self.mask {
            let mask = compress(flags) & wave.exec();
            wave.set_scalar_pair(index, mask);
            if self.sets_exec {
                wave.set_scalar_pair(EXEC, mask);
            }
        }
    }
}

fn build(text: &mut Text, operation: Operation) -> Parsed<Run> {
    let results = Results::take(text, operation.signature)?;
    let mut sources = Vec::new();
    for (position, role) in operation.signature.arguments.iter().enumerate() {
        sources.push(match *role {
            Role::Operand(of) => {
                let part = Part::take(text, &format!("src{position}_sel"))?;
                Source::new(text.operand(of)?, of, part)
            }
            Role::Old(_) => Source::Registers(results.value.ok_or("no result to read")?.0),
            Role::Flag => Source::Mask(text.operand(u64::TYPE)?.uniform()?),
            Role::Lane => Source::LaneNumbers,
        });
    }
    Ok(run(operation, sources, results))
}

fn run(operation: Operation, sources: Vec<Source>, results: Results) -> Run {
    Box::new(move |wave, group| {
        let output = operation.compute(&sources, wave, &mut group.workspace);
        results.write(wave, output);
        Ok(())
    })
}

/// The low or the high 32 bits of a packed instruction's operand.
fn half_of(place: Place, is_high: bool) -> Place {
    let step = usize::from(is_high);
    Place::Uniform(match place {
        Place::Vector { index, .. } => return Place::Vector { index: index + step, count: 1 },
        Place::Uniform(Uniform::Pair(index)) => Uniform::Register(index + step),
        Place::Uniform(Uniform::Constant(bits)) => Uniform::Constant(bits >> (32 * step)),
        Place::Uniform(other) => other,
    })
}

/// A packed instruction runs one operation for the result's low register, and one for its high one.
/// For each of them, modifiers choose a half of each source and may negate it.
fn build_packed(text: &mut Text, operations: [Operation; 2], is_move: bool) -> Parsed<Run> {
    let result = text.operand(u64::TYPE)?.vector()?;
    let for_low = text.bits("op_sel").unwrap_or(0);
    let for_high = if is_move { for_low } else { text.bits("op_sel_hi").unwrap_or(!0) };
    let negated = ["neg_lo", "neg_hi"].map(|modifier| text.bits(modifier).unwrap_or(0));
    let mut halves = [Vec::new(), Vec::new()];
    for at in 0..operations[0].signature.arguments.len() {
        let place = text.operand(u32::TYPE)?.plain()?;
        for (half, selected) in [for_low, for_high].into_iter().enumerate() {
            let mut operand = Operand::from(half_of(place, selected >> at & 1 == 1));
            operand.negates = negated[half] >> at & 1 == 1;
            halves[half].push(Source::new(operand, u32::TYPE, None));
        }
    }
    Ok(Box::new(move |wave, group| {
        let low = operations[0].compute(&halves[0], wave, &mut group.workspace).values[0];
        let high = &operations[1].compute(&halves[1], wave, &mut group.workspace).values[0];
        wave.set_vector(result, &low);
        wave.set_vector(result + 1, high);
        Ok(())
    }))
}

/// One half of a register, by its bit in a modifier such as `op_sel`.
fn half_part(selected: u32, at: usize) -> Part {
    Part { at: 16 * (selected >> at & 1), bits: 16 }
}

/// As [`build_packed`], for the two halves of one register.
fn build_packed_halves(text: &mut Text, operation: Operation) -> Parsed<Run> {
    let result = text.operand(u32::TYPE)?.vector()?;
    let selected = [text.bits("op_sel").unwrap_or(0), text.bits("op_sel_hi").unwrap_or(!0)];
    let negated = ["neg_lo", "neg_hi"].map(|modifier| text.bits(modifier).unwrap_or(0));
    let of = operation.signature.value.ok_or("no result")?;
    let mut halves = [Vec::new(), Vec::new()];
    for at in 0..operation.signature.arguments.len() {
        let mut operand = Operand::from(text.operand(of)?.plain()?);
        for (half, sources) in halves.iter_mut().enumerate() {
            operand.negates = negated[half] >> at & 1 == 1;
            sources.push(Source::new(operand, of, Some(half_part(selected[half], at))));
        }
    }
    Ok(Box::new(move |wave, group| {
        let [low, high] = (halves.each_ref())
            .map(|sources| operation.compute(sources, wave, &mut group.workspace).values[0]);
        wave.set_vector(result, &std::array::from_fn(|lane| high[lane] << 16 | low[lane]));
        Ok(())
    }))
}

/// A fused multiply-add in which `op_sel_hi` marks the sources that are 16-bit floats, and `op_sel`
/// their halves. A 16-bit result replaces only the low half of its register.
fn build_mixed<R: Value>(text: &mut Text, finish: fn(f32) -> R) -> Parsed<Run> {
    let (selected, narrow) =
        (text.bits("op_sel").unwrap_or(0), text.bits("op_sel_hi").unwrap_or(0));
    let is_narrow = move |at: usize| narrow >> at & 1 == 1;
    let widen = move |at, bits: u32| match is_narrow(at) {
        true => f16::from_bits(bits as u16).to_f32(),
        false => f32::from_bits(bits),
    };
    let operation =
        Operation::new(move |a, b, c| finish(widen(0, a).mul_add(widen(1, b), widen(2, c))));
    let part = (R::TYPE.bits == 16).then(|| half_part(0, 0));
    let results = Results { part, preserves: true, ..Results::take(text, operation.signature)? };
    let source = |at| {
        let of = if is_narrow(at) { f16::TYPE } else { f32::TYPE };
        Ok(Source::new(text.operand(of)?, of, is_narrow(at).then(|| half_part(selected, at))))
    };
    Ok(run(operation, (0..3).map(source).collect::<Parsed<_>>()?, results))
}

impl Table {
    /// Adds a vector instruction.
    pub(super) fn vector<Shape>(&mut self, names: &str, formula: impl Formula<Shape>) {
        self.add_operation(names, Operation::new(formula));
    }

    /// It is apart from [`vector`](Self::vector) so that it is compiled once, not for each formula.
    fn add_operation(&mut self, names: &str, operation: Operation) {
        self.add(names, move |text| build(text, operation));
    }

    /// Adds an instruction that applies a 32-bit formula to both registers of its pairs.
    pub(super) fn packed<Shape>(&mut self, name: &str, formula: impl Formula<Shape>) {
        let operation = Operation::new(formula);
        self.add(name, move |text| build_packed(text, [operation; 2], false));
    }

    /// Adds an instruction that applies a 16-bit formula to both halves of its registers.
    pub(super) fn packed_halves<Shape>(&mut self, name: &str, formula: impl Formula<Shape>) {
        let operation = Operation::new(formula);
        self.add(name, move |text| build_packed_halves(text, operation));
    }

    /// Adds a fused multiply-add of floats of mixed widths. `finish` converts its result.
    pub(super) fn mixed<R: Value>(&mut self, name: &str, finish: fn(f32) -> R) {
        self.add(name, move |text| build_mixed(text, finish));
    }

    /// Adds the instruction that makes a pair from one half of each of two others.
    pub(super) fn packed_move(&mut self, name: &str) {
        let operations = [Operation::new(|a: u32, _: u32| a), Operation::new(|_: u32, b: u32| b)];
        self.add(name, move |text| build_packed(text, operations, true));
    }
}
