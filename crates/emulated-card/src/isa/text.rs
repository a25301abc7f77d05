//! An instruction as the disassembler prints it: `name operand, operand modifier modifier:value`.
//!
//! An instruction takes the parts that it understands. Any that is left over is an error, so a
//! modifier is never ignored by accident.

use std::collections::VecDeque;

use super::Parsed;
use super::formula::Type;
use super::operand::{Operand, parse_integer};

/// These tell encodings of one instruction apart. Its operands and modifiers show the difference.
const ENCODINGS: [&str; 3] = ["_e32", "_e64", "_sdwa"];

pub(super) struct Text<'a> {
    pub(super) name: &'a str,
    operands: VecDeque<&'a str>,
    modifiers: Vec<&'a str>,
}

impl<'a> Text<'a> {
    pub(super) fn new(line: &'a str) -> Self {
        let line = line.split("//").next().unwrap_or(line).trim();
        let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let name = ENCODINGS.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
        let mut operands: VecDeque<_> = rest.trim().split(", ").collect();
        let mut last_words = operands.pop_back().unwrap_or("").split_whitespace();
        operands.extend(last_words.next());
        Self { name, operands, modifiers: last_words.collect() }
    }

    /// Takes the first operand that is left.
    pub(super) fn operand(&mut self, of: Type) -> Parsed<Operand> {
        self.operand_at(0, of)
    }

    pub(super) fn operand_at(&mut self, position: usize, of: Type) -> Parsed<Operand> {
        Operand::parse(self.operands.remove(position).ok_or("so few operands")?, of)
    }

    /// Takes a modifier that has no value, and says whether it was there.
    pub(super) fn flag(&mut self, name: &str) -> bool {
        self.take(|modifier| (modifier == name).then_some(())).is_some()
    }

    /// Takes a modifier of the form `name:value`, and gives the value.
    pub(super) fn value(&mut self, name: &str) -> Option<&'a str> {
        self.take(|modifier| modifier.strip_prefix(name)?.strip_prefix(':'))
    }

    /// Takes a modifier such as `offset:-8`. One that is absent is 0.
    pub(super) fn number(&mut self, name: &str) -> Parsed<u64> {
        let Some(value) = self.value(name) else { return Ok(0) };
        parse_integer(value).ok_or_else(|| format!("{name}:{value}"))
    }

    /// Takes a modifier such as `op_sel:[0,1]`, which has a bit for each source.
    pub(super) fn bits(&mut self, name: &str) -> Option<u32> {
        let digits = self.value(name)?.trim_matches(['[', ']']).rsplit(',');
        Some(digits.fold(0, |bits, digit| bits << 1 | u32::from(digit == "1")))
    }

    fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let position = self.modifiers.iter().position(|modifier| read(modifier).is_some())?;
        read(self.modifiers.remove(position))
    }

    /// Takes everything, for an instruction on whose parts nothing depends.
    pub(super) fn ignore_rest(&mut self) {
        self.operands.clear();
        self.modifiers.clear();
    }

    /// Fails if a part has not been taken.
    pub(super) fn finish(self) -> Parsed<()> {
        self.operands.iter().chain(&self.modifiers).next().map_or(Ok(()), |&part| Err(part.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::formula::Value;
    use super::*;

    #[test]
    fn a_line_gives_its_parts_and_names_one_that_is_left_over() {
        let mut text = Text::new("\tv_x_e64 v1, v2 op_sel:[1,1,0] offset:-8 offset1:2 glc // 0A");
        assert_eq!(text.name, "v_x");
        assert_eq!(text.operand_at(1, u32::TYPE).unwrap().vector(), Ok(2));
        assert_eq!(text.operand(u32::TYPE).unwrap().vector(), Ok(1));
        assert!(text.operand(u32::TYPE).is_err());
        assert_eq!((text.bits("op_sel"), text.bits("op_sel_hi")), (Some(0b011), None));
        assert_eq!((text.number("offset"), text.number("offset0")), (Ok(-8i64 as u64), Ok(0)));
        assert_eq!((text.flag("glc"), text.flag("glc")), (true, false));
        assert_eq!(text.finish(), Err("offset1:2".into()));
        assert_eq!(Text::new("s_endpgm").finish(), Ok(()));
    }
}
