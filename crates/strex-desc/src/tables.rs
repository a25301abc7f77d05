//! What each architecture is and has. Nothing here compares version numbers: their order is not
//! the order of features. AMD's rows follow LLVM's AMDGPU usage guide.

use crate::{Capability, Family};

/// The features that the members of one row share.
#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub(crate) wave_width: u32,
    pub(crate) matrix_units: bool,
}

const fn features(wave_width: u32, matrix_units: bool) -> Features {
    Features { wave_width, matrix_units }
}

/// A major version, its minor versions, their family, and whether they have tensor cores.
const NVIDIA: &[(u32, &[u32], Family, bool)] = &[
    (2, &[0, 1], Family::Fermi, false),
    (3, &[0, 2, 5, 7], Family::Kepler, false),
    (5, &[0, 2, 3], Family::Maxwell, false),
    (6, &[0, 1, 2], Family::Pascal, false),
    (7, &[0, 2], Family::Volta, true),
    (7, &[5], Family::Turing, true),
    (8, &[0, 6, 7, 8], Family::Ampere, true),
    (8, &[9], Family::Ada, true),
    (9, &[0], Family::Hopper, true),
    (10, &[0, 1, 3], Family::Blackwell, true),
    (11, &[0], Family::Blackwell, true),
    (12, &[0, 1], Family::Blackwell, true),
];

const AMD_FAMILIES: &[(u32, Family)] = &[
    (6, Family::Gfx6),
    (7, Family::Gfx7),
    (8, Family::Gfx8),
    (9, Family::Gfx9),
    (10, Family::Gfx10),
    (11, Family::Gfx11),
    (12, Family::Gfx12),
];

const AMD: &[(&[&str], Features)] = &[
    // GCN
    (&["gfx600", "gfx601", "gfx602"], features(64, false)),
    (&["gfx700", "gfx701", "gfx702", "gfx703", "gfx704", "gfx705"], features(64, false)),
    (&["gfx801", "gfx802", "gfx803", "gfx805", "gfx810"], features(64, false)),
    (&["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"], features(64, false)),
    (&["gfx9-generic"], features(64, false)),
    // CDNA
    (&["gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"], features(64, true)),
    (&["gfx9-4-generic"], features(64, true)),
    // RDNA 1 and 2
    (&["gfx1010", "gfx1011", "gfx1012", "gfx1013", "gfx10-1-generic"], features(32, false)),
    (&["gfx1030", "gfx1031", "gfx1032", "gfx1033"], features(32, false)),
    (&["gfx1034", "gfx1035", "gfx1036", "gfx10-3-generic"], features(32, false)),
    // RDNA 3 and later
    (&["gfx1100", "gfx1101", "gfx1102", "gfx1103"], features(32, true)),
    (&["gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx11-generic"], features(32, true)),
    (&["gfx1200", "gfx1201", "gfx1250", "gfx1251", "gfx12-generic"], features(32, true)),
];

/// The warp of every NVIDIA card.
pub(crate) const WARP: u32 = 32;

/// A capability's family, and whether it has tensor cores.
pub(crate) fn nvidia(capability: Capability) -> Option<(Family, bool)> {
    let (major, minor) = (capability.major(), capability.minor());
    NVIDIA.iter().find(|row| row.0 == major && row.1.contains(&minor)).map(|row| (row.2, row.3))
}

pub(crate) fn amd_family(major: u32) -> Option<Family> {
    AMD_FAMILIES.iter().find(|row| row.0 == major).map(|row| row.1)
}

pub(crate) fn amd(processor: &str) -> Option<Features> {
    AMD.iter().find(|row| row.0.contains(&processor)).map(|row| row.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Architecture;

    #[test]
    fn every_amd_entry_parses_with_and_without_features() {
        for name in AMD.iter().flat_map(|row| row.0) {
            for features in ["", ":xnack-", ":sramecc+:xnack-"] {
                let text = format!("{name}{features}");
                let architecture: Architecture = text.parse().unwrap();
                assert_eq!(architecture.to_string(), text);
                assert!(architecture.gfx().unwrap().is_known(), "{text}");
                assert!(architecture.family().is_some(), "{text}");
            }
        }
    }
}
