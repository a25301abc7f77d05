//! An operand: a register or a constant, with the modifiers that are written around it.

use super::Parsed;
use super::formula::{Type, Value};
use super::memory::{LDS_BASE, SCRATCH_BASE};
use super::wave::{self, FIRST_ACCUMULATOR, SCALAR_REGISTERS, VECTOR_REGISTERS, Wave};

/// Each also has the halves `_lo` and `_hi`.
const NAMED_PAIRS: [(&str, usize); 3] =
    [("vcc", wave::VCC), ("exec", wave::EXEC), ("flat_scratch", wave::FLAT_SCRATCH)];

/// A value that is the same in all lanes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Uniform {
    Register(usize),
    Pair(usize),
    Constant(u64),
    Scc,
}

impl Uniform {
    #[inline(always)]
    pub(super) fn read(self, wave: &Wave) -> u64 {
        match self {
            Self::Register(index) => wave.scalars[index].into(),
            Self::Pair(index) => wave.scalar_pair(index),
            Self::Constant(bits) => bits,
            Self::Scc => wave.scc.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Uniform(Uniform),
    /// The first of so many vector registers.
    Vector {
        index: usize,
        count: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Operand {
    pub(super) place: Place,
    pub(super) negates: bool,
    pub(super) is_absolute: bool,
    pub(super) extends_sign: bool,
}

impl From<Place> for Operand {
    fn from(place: Place) -> Self {
        Self { place, negates: false, is_absolute: false, extends_sign: false }
    }
}

impl Operand {
    /// Reads an operand. The type decides a constant's bits.
    pub(super) fn parse(text: &str, of: Type) -> Parsed<Self> {
        let mut rest = text;
        // In `-1.0` the sign is the constant's own, and the modifier is then written `neg(1.0)`.
        let is_negative_constant = rest.starts_with('-') && rest[1..].starts_with(char::is_numeric);
        let mut unwrap = |front: &str, back: &str| {
            let inner = rest.strip_prefix(front).and_then(|inner| inner.strip_suffix(back));
            inner.inspect(|inner| rest = inner).is_some()
        };
        let negates = !is_negative_constant && unwrap("-", "") || unwrap("neg(", ")");
        let (is_absolute, extends_sign) = (unwrap("|", "|"), unwrap("sext(", ")"));
        unwrap("lit(", ")"); // It says only how a constant is encoded.
        let uniform = || named(rest).or_else(|| constant(rest, of).map(Uniform::Constant));
        let place = registers(rest).or_else(|| uniform().map(Place::Uniform));
        Ok(Self { place: place.ok_or(text)?, negates, is_absolute, extends_sign })
    }

    pub(super) fn has_modifiers(self) -> bool {
        self != self.place.into()
    }

    /// Its place, for an instruction that takes no modifiers.
    pub(super) fn plain(self) -> Parsed<Place> {
        if self.has_modifiers() { Err("a modifier on this operand".into()) } else { Ok(self.place) }
    }

    pub(super) fn uniform(self) -> Parsed<Uniform> {
        match self.plain()? {
            Place::Uniform(uniform) => Ok(uniform),
            Place::Vector { .. } => Err("a vector register in place of a scalar".into()),
        }
    }

    /// The number of its first scalar register.
    pub(super) fn scalar(self) -> Parsed<usize> {
        match self.uniform()? {
            Uniform::Register(index) | Uniform::Pair(index) => Ok(index),
            _ => Err("a constant in place of a register".into()),
        }
    }

    /// The number of its first vector register.
    pub(super) fn vector(self) -> Parsed<usize> {
        match self.plain()? {
            Place::Vector { index, .. } => Ok(index),
            Place::Uniform(_) => Err("a scalar in place of a vector register".into()),
        }
    }
}

/// Reads `v7`, `a[0:3]` and the like. Of a longer range of scalar registers, it keeps the start.
fn registers(text: &str) -> Option<Place> {
    let (file, range) = text.split_at_checked(1)?;
    let range = range.trim_matches(['[', ']']);
    let (first, last) = range.split_once(':').unwrap_or((range, range));
    let (index, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
    let count = last.checked_sub(index)? + 1;
    match file {
        "s" if last >= SCALAR_REGISTERS => None,
        "s" if count == 1 => Some(Place::Uniform(Uniform::Register(index))),
        "s" => Some(Place::Uniform(Uniform::Pair(index))),
        "v" if last < FIRST_ACCUMULATOR => Some(Place::Vector { index, count }),
        "a" if FIRST_ACCUMULATOR + last < VECTOR_REGISTERS => {
            Some(Place::Vector { index: FIRST_ACCUMULATOR + index, count })
        }
        _ => None,
    }
}

fn named(text: &str) -> Option<Uniform> {
    match text {
        "m0" => Some(Uniform::Register(wave::M0)),
        "src_scc" => Some(Uniform::Scc),
        "src_shared_base" => Some(Uniform::Constant(LDS_BASE)),
        "src_private_base" => Some(Uniform::Constant(SCRATCH_BASE)),
        // A part of an address that is not used.
        "off" => Some(Uniform::Constant(0)),
        _ => NAMED_PAIRS.iter().find_map(|&(name, index)| match text.strip_prefix(name)? {
            "" => Some(Uniform::Pair(index)),
            "_lo" => Some(Uniform::Register(index)),
            "_hi" => Some(Uniform::Register(index + 1)),
            _ => None,
        }),
    }
}

/// A number with a point is a float of the operand's width, also in an integer instruction. One in
/// hexadecimal is a 32-bit literal, which is the high half of a double.
fn constant(text: &str, of: Type) -> Option<u64> {
    if text.contains('.') {
        return match of.bits {
            16 if of.is_float => text.parse().ok().map(half::f16::pack),
            32 => text.parse().ok().map(f32::pack),
            64 => text.parse().ok().map(f64::pack),
            _ => None,
        };
    }
    let bits = parse_integer(text)?;
    let is_high_half = of == f64::TYPE && text.starts_with("0x") && bits >> 32 == 0;
    Some(if is_high_half { bits << 32 } else { bits })
}

/// Reads a decimal or hexadecimal number, of either sign.
pub(super) fn parse_integer(text: &str) -> Option<u64> {
    if let Some(magnitude) = text.strip_prefix('-') {
        return parse_integer(magnitude).map(u64::wrapping_neg);
    }
    text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uniform<T: Value>(text: &str) -> Uniform {
        Operand::parse(text, T::TYPE).unwrap().uniform().unwrap()
    }

    #[test]
    fn registers_are_found_by_number_and_by_name() {
        let place = |text| Operand::parse(text, u32::TYPE).map(|operand| operand.place);
        assert_eq!(place("v255"), Ok(Place::Vector { index: 255, count: 1 }));
        assert_eq!(place("a[4:7]"), Ok(Place::Vector { index: 260, count: 4 }));
        assert_eq!(uniform::<u32>("s3"), Uniform::Register(3));
        assert_eq!(uniform::<u64>("s[4:5]"), Uniform::Pair(4));
        assert_eq!(uniform::<u64>("vcc"), Uniform::Pair(106));
        assert_eq!(uniform::<u32>("exec_hi"), Uniform::Register(127));
        for unknown in ["", "-", "v256", "s[5:4]", "s128", "ttmp0", "vccz", "hwreg(HW_REG_MODE)"] {
            assert_eq!(place(unknown), Err(unknown.into()));
        }
    }

    #[test]
    fn a_constants_bits_depend_on_the_operands_type() {
        assert_eq!(uniform::<u32>("-0.5"), Uniform::Constant(0xbf00_0000));
        assert_eq!(uniform::<f32>("0.15915494"), Uniform::Constant(0x3e22_f983));
        assert_eq!(uniform::<f64>("1.0"), Uniform::Constant(1f64.to_bits()));
        assert_eq!(uniform::<f64>("0x40090000"), Uniform::Constant(3.125f64.to_bits()));
        assert_eq!(uniform::<f64>("1"), Uniform::Constant(1));
        assert_eq!(uniform::<u64>("0xffffff00"), Uniform::Constant(0xffff_ff00));
        assert_eq!(uniform::<u32>("lit(0xffffffff)"), Uniform::Constant(0xffff_ffff));
        assert_eq!(uniform::<u64>("-16"), Uniform::Constant(-16i64 as u64));
    }

    #[test]
    fn modifiers_are_told_from_a_constants_sign() {
        let modifiers = |text| {
            let operand = Operand::parse(text, f32::TYPE).unwrap();
            [operand.negates, operand.is_absolute, operand.extends_sign]
        };
        assert_eq!(modifiers("-|v1|"), [true, true, false]);
        assert_eq!(modifiers("-s2"), [true, false, false]);
        assert_eq!(modifiers("neg(1.0)"), [true, false, false]);
        assert_eq!(modifiers("-1.0"), [false, false, false]);
        assert_eq!(modifiers("sext(v0)"), [false, false, true]);
        assert!(Operand::parse("-v0", u32::TYPE).unwrap().vector().is_err());
    }
}
