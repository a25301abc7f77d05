#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

/// Stores a type with serde as its printed form.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod architecture;
mod capability;
mod description;
mod find;
mod gfx;
mod size;
mod tables;

pub use architecture::{Architecture, Family};
pub use capability::Capability;
pub use description::Description;
pub use find::{Found, find};
pub use gfx::GfxTarget;
pub use size::ByteSize;

/// Text that is not what it was read as. The message quotes it and gives the form expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    fn new(text: &str, expected: &'static str) -> Self {
        const MOST_QUOTED: usize = 120;
        let text = match text.char_indices().nth(MOST_QUOTED) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.to_owned(),
        };
        Self { text, expected }
    }
}

/// Reads decimal digits and nothing else; `str::parse` would also take a sign.
fn decimal<T: std::str::FromStr>(digits: &str) -> Option<T> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}
