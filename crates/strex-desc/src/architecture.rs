//! One type for both vendors' architectures. A question that does not apply gives `None`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Capability, GfxTarget, ParseError, tables};

/// A device's instruction set. It prints and parses as `9.0`, `gfx90a:xnack-` or `unknown`.
///
/// Parsing any other text gives a [`ParseError`].
///
/// # Examples
///
/// Choose a kernel and its tile for either vendor's card:
///
/// ```
/// use strex_desc::Architecture;
///
/// let choose = |card: Architecture| (card.has_matrix_units() == Some(true), card.wave_width());
/// assert_eq!(choose("6.1".parse()?), (false, Some(32)));
/// assert_eq!(choose("gfx942".parse()?), (true, Some(64)));
/// # Ok::<(), strex_desc::ParseError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// An NVIDIA card.
    Cuda(Capability),
    /// An AMD card.
    Amd(GfxTarget),
    /// Not stated, or of neither vendor.
    #[default]
    Unknown,
}

impl Architecture {
    /// An NVIDIA card of capability `major.minor`.
    pub const fn cuda(major: u32, minor: u32) -> Self {
        Self::Cuda(Capability::new(major, minor))
    }

    /// The CUDA compute capability, if this is an NVIDIA card.
    pub fn capability(&self) -> Option<Capability> {
        match self {
            Self::Cuda(capability) => Some(*capability),
            _ => None,
        }
    }

    /// The target, if this is an AMD card.
    pub fn gfx(&self) -> Option<&GfxTarget> {
        match self {
            Self::Amd(target) => Some(target),
            _ => None,
        }
    }

    /// Whether this is an NVIDIA card of capability `major.minor` or later.
    pub fn is_cuda_at_least(&self, major: u32, minor: u32) -> bool {
        self.capability().is_some_and(|capability| capability.is_at_least(major, minor))
    }

    /// The generation, if it is in the tables. A new AMD processor is in its major version's.
    pub fn family(&self) -> Option<Family> {
        match self {
            Self::Cuda(capability) => tables::nvidia(*capability).map(|(family, _)| family),
            Self::Amd(target) => tables::amd_family(target.major()?),
            Self::Unknown => None,
        }
    }

    /// The threads in a warp or native wave, if the tables have it.
    pub fn wave_width(&self) -> Option<u32> {
        match self {
            Self::Cuda(_) => Some(tables::WARP),
            Self::Amd(target) => Some(tables::amd(target.processor())?.wave_width),
            Self::Unknown => None,
        }
    }

    /// Whether there are matrix instructions (tensor cores, MFMA or WMMA), if the tables say.
    pub fn has_matrix_units(&self) -> Option<bool> {
        match self {
            Self::Cuda(capability) => tables::nvidia(*capability).map(|(_, matrix)| matrix),
            Self::Amd(target) => Some(tables::amd(target.processor())?.matrix_units),
            Self::Unknown => None,
        }
    }
}

impl From<Capability> for Architecture {
    fn from(capability: Capability) -> Self {
        Self::Cuda(capability)
    }
}

impl From<GfxTarget> for Architecture {
    fn from(target: GfxTarget) -> Self {
        Self::Amd(target)
    }
}

impl FromStr for Architecture {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().eq_ignore_ascii_case("unknown") {
            return Ok(Self::Unknown);
        }
        let known = text.parse().map(Self::Cuda).or_else(|_| text.parse().map(Self::Amd));
        known.map_err(|_| ParseError::new(text, "an architecture, such as 9.0 or gfx1100"))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(capability) => capability.fmt(f),
            Self::Amd(target) => target.fmt(f),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

serde_as_text!(Architecture);

/// A generation of one vendor's cards. It prints in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Family {
    /// Capability 2.x.
    Fermi,
    /// Capability 3.x.
    Kepler,
    /// Capability 5.x.
    Maxwell,
    /// Capability 6.x.
    Pascal,
    /// Capabilities 7.0 and 7.2.
    Volta,
    /// Capability 7.5.
    Turing,
    /// Capabilities 8.0 to 8.8.
    Ampere,
    /// Capability 8.9.
    Ada,
    /// Capability 9.0.
    Hopper,
    /// Capabilities 10.x to 12.x.
    Blackwell,
    /// GCN 1.
    Gfx6,
    /// GCN 2.
    Gfx7,
    /// GCN 3 and 4: Fiji, Polaris.
    Gfx8,
    /// Vega, and the Instinct cards (CDNA).
    Gfx9,
    /// RDNA 1 and 2.
    Gfx10,
    /// RDNA 3 and 3.5.
    Gfx11,
    /// RDNA 4, and gfx125x.
    Gfx12,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_lowercase())
    }
}
