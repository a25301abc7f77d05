//! Scalar instructions: a formula, applied once for the whole wave.

use super::Parsed;
use super::formula::{Formula, MOST_ARGUMENTS, Role, Signature, Type};
use super::operand::Uniform;
use super::set::Table;
use super::text::Text;

/// The result's register, if there is one, and where each argument comes from.
fn operands(text: &mut Text, signature: Signature) -> Parsed<(usize, [Uniform; MOST_ARGUMENTS])> {
    let result = signature.value.map_or(Ok(0), |of| text.operand(of)?.scalar())?;
    let mut sources = [Uniform::Scc; MOST_ARGUMENTS];
    for (source, role) in sources.iter_mut().zip(signature.arguments) {
        *source = match *role {
            Role::Operand(of) => text.operand(of)?.uniform()?,
            Role::Old(of) if of.is_wide() => Uniform::Pair(result),
            Role::Old(_) => Uniform::Register(result),
            Role::Flag => Uniform::Scc,
            Role::Lane => return Err("a lane's number in a scalar instruction".into()),
        };
    }
    Ok((result, sources))
}

impl Table {
    /// Adds a scalar instruction. It changes the condition code only if the formula gives a flag.
    pub(super) fn scalar<Shape, F: Formula<Shape>>(&mut self, names: &str, formula: F) {
        self.add(names, move |text| {
            let (result, sources) = operands(text, F::SIGNATURE)?;
            Ok(Box::new(move |wave, _| {
                let (value, flag) = formula.apply(|position| sources[position].read(wave));
                match F::SIGNATURE.value.map(Type::is_wide) {
                    Some(true) => wave.set_scalar_pair(result, value),
                    Some(false) => wave.scalars[result] = value as u32,
                    None => {}
                }
                if F::SIGNATURE.has_flag {
                    wave.scc = flag;
                }
                Ok(())
            }))
        });
    }
}
