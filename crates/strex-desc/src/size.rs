//! Sizes of memory, as people type and read them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{ParseError, decimal};

/// A number of bytes.
///
/// It parses from a whole number of bytes, or from a decimal number and a unit in any letter case:
/// `12GiB`, `12 gib`, `1.5G`, `500MB`. **Every unit is a power of 1024**, `MB` and `GB` too, as in
/// TensorFlow's settings and on a card's box. Part of a byte is dropped.
///
/// It prints rounded to two decimals, in B, KiB, MiB or GiB, and honours a width. With serde it is
/// written as a number, and read from a number or from text.
///
/// # Examples
///
/// Read a limit from the command line, and print it back:
///
/// ```
/// use strex_desc::ByteSize;
///
/// let limit: ByteSize = "1.5G".parse()?;
/// assert_eq!((limit.0, limit.to_string().as_str()), (3 << 29, "1.5 GiB"));
/// assert!("plenty".parse::<ByteSize>().is_err());
/// # Ok::<(), strex_desc::ParseError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct ByteSize(pub u64);

impl ByteSize {
    /// Rounds up to the digits that are printed, so that the text is enough when typed as a limit.
    #[must_use]
    pub fn rounded_up(self) -> Self {
        let unit = 1u128 << (10 * (self.0.max(1).ilog2() / 10).min(3));
        let hundredths = (u128::from(self.0) * 100).div_ceil(unit);
        Self(u64::try_from(hundredths * unit / 100).unwrap_or(u64::MAX))
    }
}

const EXPECTED: &str = "a size, such as 4096, 512MiB or 1.5G";

impl FromStr for ByteSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let error = |expected| ParseError::new(text, expected);
        let lower = text.trim().to_ascii_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let shift = match &lower[number.len()..] {
            "" | "b" | "byte" | "bytes" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(error(EXPECTED)),
        };
        let number = number.trim_end();
        let (whole, part) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = decimal(&format!("{whole}{part}")).ok_or_else(|| error(EXPECTED))?;
        if shift == 0 && part.bytes().any(|digit| digit != b'0') {
            return Err(error("a whole number of bytes; add a unit, as in 1.5GiB"));
        }
        let scale = u32::try_from(part.len()).ok().and_then(|places| 10u128.checked_pow(places));
        let scaled = digits.checked_mul(1 << shift).zip(scale);
        let bytes = scaled.and_then(|(scaled, scale)| u64::try_from(scaled / scale).ok());
        bytes.map(Self).ok_or_else(|| error("a size that fits in 64 bits"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, mut unit) = (self.0 as f64, "B");
        for larger in ["KiB", "MiB", "GiB"] {
            // What would round to 1024.00 belongs to the next unit.
            if number >= 1023.995 {
                (number, unit) = (number / 1024.0, larger);
            }
        }
        // Printing a float with fixed decimals is slow, and a profile prints a size for each wait.
        if number.fract() == 0.0 {
            return f.pad(&format!("{} {unit}", number as u64));
        }
        let number = format!("{number:.2}");
        f.pad(&format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.')))
    }
}

impl From<u64> for ByteSize {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl From<ByteSize> for u64 {
    fn from(size: ByteSize) -> Self {
        size.0
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrText;

        impl de::Visitor<'_> for NumberOrText {
            type Value = ByteSize;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(EXPECTED)
            }

            fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<ByteSize, E> {
                Ok(ByteSize(bytes))
            }

            fn visit_i64<E: de::Error>(self, bytes: i64) -> Result<ByteSize, E> {
                self.visit_str(&bytes.to_string())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ByteSize, E> {
                text.parse().map_err(E::custom)
            }
        }

        if deserializer.is_human_readable() {
            deserializer.deserialize_any(NumberOrText)
        } else {
            deserializer.deserialize_u64(NumberOrText)
        }
    }
}
