//! Comparing the Rust types of a launch's arguments with the C++ types of the kernel's parameters.
//!
//! Only numbers and pointers to numbers are compared. A struct on either side fits anything.

use strex_platform::{Argument, ArgumentType, Declarations, Grid};

use crate::program::Head;

#[derive(Clone, Copy, PartialEq)]
enum Number {
    /// Of this many bytes. Its sign is not compared.
    Integer(u8),
    Half,
    Bfloat,
    Float,
    Double,
}

impl Number {
    fn of_rust(name: &str) -> Option<Self> {
        Some(match name.rsplit("::").next()? {
            "u8" | "i8" => Self::Integer(1),
            "u16" | "i16" => Self::Integer(2),
            "u32" | "i32" => Self::Integer(4),
            "u64" | "i64" | "usize" | "isize" => Self::Integer(8),
            "f16" => Self::Half,
            "bf16" => Self::Bfloat,
            "f32" => Self::Float,
            "f64" => Self::Double,
            _ => return None,
        })
    }

    fn of_cpp(name: &str) -> Option<Self> {
        let is_telling =
            |word: &&str| !["const", "volatile", "signed", "unsigned", "int"].contains(word);
        Some(match Vec::from_iter(name.split_whitespace().filter(is_telling))[..] {
            ["char" | "bool"] => Self::Integer(1),
            ["short"] => Self::Integer(2),
            [] => Self::Integer(4),
            ["long"] | ["long", "long"] => Self::Integer(8),
            ["__half"] => Self::Half,
            ["__nv_bfloat16"] => Self::Bfloat,
            ["float"] => Self::Float,
            ["double"] => Self::Double,
            _ => return None,
        })
    }

    /// A 16-bit float is often kept as its bits.
    fn fits(self, other: Self) -> bool {
        let is_bits = |a, b| a == Self::Integer(2) && matches!(b, Self::Half | Self::Bfloat);
        self == other || is_bits(self, other) || is_bits(other, self)
    }
}

/// Says what is wrong with the block, or with the first argument that does not fit its parameter.
///
/// # Safety
///
/// Each argument's value is readable for its size.
pub(super) unsafe fn check(
    head: &Head,
    parameters: &[String],
    grid: &Grid,
    arguments: &[Argument],
    declarations: &Declarations,
) -> Result<(), String> {
    let threads = grid.threads.into_iter().fold(1, u32::saturating_mul);
    if let Some(most) = head.most_threads.filter(|&most| threads > most) {
        return Err(format!(
            "a block has {threads} threads, but the kernel has __launch_bounds__({most})"
        ));
    }
    let given = arguments.iter().zip(&declarations.arguments);
    for (number, (parameter, (argument, &given))) in (1..).zip(parameters.iter().zip(given)) {
        let pointee = parameter.strip_suffix('*');
        let wanted = Number::of_cpp(pointee.unwrap_or(parameter));
        let is_declared_address = || {
            // SAFETY: the value is readable, and is a number of eight bytes.
            let address = unsafe { argument.value.cast::<u64>().read_unaligned() };
            let mut ranges = declarations.buffers.iter().map(|buffer| &buffer.range);
            address == 0 || ranges.any(|range| (range.start..=range.end).contains(&address))
        };
        let fits = match (given, pointee) {
            (ArgumentType::Value(name), None) => {
                Number::of_rust(name).zip(wanted).is_none_or(|(a, b)| a.fits(b))
            }
            (ArgumentType::Value(name), Some(_)) => Number::of_rust(name).is_none_or(|given| {
                given == Number::Integer(8) && argument.size == 8 && is_declared_address()
            }),
            (ArgumentType::Buffer(_) | ArgumentType::Null, None) => wanted.is_none(),
            // Bytes are how programs keep memory that has no type.
            (ArgumentType::Buffer(name), Some(_)) => Number::of_rust(name)
                .zip(wanted)
                .is_none_or(|(a, b)| a.fits(b) || [a, b].contains(&Number::Integer(1))),
            _ => true,
        };
        let given = match given {
            _ if fits => continue,
            ArgumentType::Value(name) => format!("a number of type `{name}`"),
            ArgumentType::Buffer(name) => format!("a buffer of `{name}`"),
            _ => "a null pointer".into(),
        };
        let name = head.parameter(number - 1);
        return Err(format!(
            "argument {number} (`{name}`) is {given}, but its parameter is `{parameter}`"
        ));
    }
    Ok(())
}
