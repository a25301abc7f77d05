//! AMD's target names: `processor[:feature+|-]...`.
//!
//! A processor is read from the right: one hex digit of stepping, one digit of minor version, and
//! the rest is the major version. A generic target, `gfxMAJOR[-MINOR]-generic`, has no stepping.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{ParseError, decimal, tables};

/// An AMD target, such as `gfx90a:sramecc+:xnack-` or `gfx11-generic`.
///
/// Any well-formed name parses, also of a processor that is newer than this crate, and so does
/// `rocminfo`'s `amdgcn-amd-amdhsa--gfx900:xnack-`. Features print in alphabetical order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GfxTarget {
    processor: String,
    features: BTreeMap<String, bool>,
}

impl GfxTarget {
    /// The name without its features, such as `gfx90a`.
    pub fn processor(&self) -> &str {
        &self.processor
    }

    /// Major, minor and stepping: gfx90a is 9.0.10. A generic target has none.
    ///
    /// A later version does not imply more features: gfx1030 lacks the matrix units of gfx942.
    pub fn version(&self) -> Option<(u32, u32, u32)> {
        version(&self.processor)
    }

    /// Whether this is a target that compiles for a whole family, such as `gfx11-generic`.
    pub fn is_generic(&self) -> bool {
        generic_major(&self.processor).is_some()
    }

    /// Whether the processor is in this crate's tables.
    pub fn is_known(&self) -> bool {
        tables::amd(&self.processor).is_some()
    }

    /// Whether a feature, such as `xnack`, is on or off. `None` if the name leaves it open.
    pub fn feature(&self, name: &str) -> Option<bool> {
        self.features.get(name).copied()
    }

    pub(crate) fn major(&self) -> Option<u32> {
        self.version().map(|(major, ..)| major).or_else(|| generic_major(&self.processor))
    }

    fn read(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("amdgcn-amd-amdhsa--").unwrap_or(text).split(':');
        let mut target = Self { processor: parts.next()?.to_owned(), features: BTreeMap::new() };
        target.major()?;
        for part in parts {
            let name = part.strip_suffix(['+', '-'])?;
            let well_formed = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            if !well_formed || target.features.insert(name.into(), part.ends_with('+')).is_some() {
                return None;
            }
        }
        Some(target)
    }
}

/// A major version has no leading zero, which rules out `gfx000`, the tools' word for "none".
fn major(digits: &str) -> Option<u32> {
    decimal(digits).filter(|_| digits.len() <= 2 && !digits.starts_with('0'))
}

fn version(processor: &str) -> Option<(u32, u32, u32)> {
    let mut digits = processor.strip_prefix("gfx")?.chars();
    let stepping = digits.next_back()?.to_digit(16)?;
    let minor = digits.next_back()?.to_digit(10)?;
    Some((major(digits.as_str())?, minor, stepping))
}

fn generic_major(processor: &str) -> Option<u32> {
    let numbers = processor.strip_prefix("gfx")?.strip_suffix("-generic")?;
    match numbers.split_once('-') {
        Some((first, minor)) => decimal::<u8>(minor).and(major(first)),
        None => major(numbers),
    }
}

impl FromStr for GfxTarget {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::read(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
            ParseError::new(text, "an AMD target, such as gfx1100 or gfx90a:sramecc+:xnack-")
        })
    }
}

impl fmt::Display for GfxTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features
            .iter()
            .try_for_each(|(name, &on)| write!(f, ":{name}{}", if on { '+' } else { '-' }))
    }
}

serde_as_text!(GfxTarget);
