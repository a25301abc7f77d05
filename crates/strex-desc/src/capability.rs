//! NVIDIA's compute capabilities.

use std::fmt;
use std::str::FromStr;

use crate::{ParseError, decimal};

/// A CUDA compute capability, such as `8.6` or `12.0a`.
///
/// It also parses from a compiler's spelling: `sm_86`, `compute_120a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capability {
    major: u32,
    minor: u32,
    suffix: Option<char>,
}

impl Capability {
    /// The capability `major.minor`, with no suffix.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, suffix: None }
    }

    /// The number before the dot.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// The number after the dot.
    pub const fn minor(self) -> u32 {
        self.minor
    }

    /// `a` for the features of this one architecture, `f` for those of its family.
    pub const fn suffix(self) -> Option<char> {
        self.suffix
    }

    /// Whether this is `major.minor` or later. The suffix plays no part.
    pub fn is_at_least(self, major: u32, minor: u32) -> bool {
        (self.major, self.minor) >= (major, minor)
    }

    fn read(text: &str) -> Option<Self> {
        let suffix = text.chars().next_back().filter(|last| matches!(last, 'a' | 'f'));
        let number = &text[..text.len() - usize::from(suffix.is_some())];
        let (major, minor) = match number.strip_prefix("sm_").or(number.strip_prefix("compute_")) {
            Some(digits) => digits.split_at_checked(digits.len().checked_sub(1)?)?,
            None => number.split_once('.')?,
        };
        Some(Self { major: decimal(major)?, minor: decimal(minor)?, suffix })
    }
}

impl FromStr for Capability {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::read(&text.trim().to_ascii_lowercase())
            .ok_or_else(|| ParseError::new(text, "a compute capability, such as 8.6 or 9.0a"))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

serde_as_text!(Capability);
