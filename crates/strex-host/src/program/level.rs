//! The instruction sets that kernels are compiled for.
//!
//! A level's name is in its image, and in the key of the compile cache. Levels come from the features
//! that this process detects. `-march=native` would describe the real processor, which may have
//! instructions that an emulator such as Valgrind cannot run.

/// A set of instructions, and the compiler's flags that allow them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub(super) name: &'static str,
    pub(super) flags: &'static [&'static str],
    /// Whether images that go to other machines may have it. The other levels would make such an image
    /// useless on processors that run the next portable level.
    pub(super) is_portable: bool,
}

impl Level {
    /// The levels that this processor runs, the best first.
    pub(super) fn supported() -> Vec<Self> {
        // Outlined atomics would bring an initialiser with them.
        let flags: &[_] =
            if cfg!(target_arch = "aarch64") { &["-mno-outline-atomics"] } else { &[] };
        let mut levels = extensions();
        levels.push(Self { name: std::env::consts::ARCH, flags, is_portable: true });
        levels
    }

    /// The level for an image that this process will run.
    pub(super) fn best() -> Self {
        Self::supported()[0]
    }

    /// The level for an image that may be stored in a folder of precompiled kernels.
    pub(super) fn portable() -> Self {
        let level = Self::supported().into_iter().find(|level| level.is_portable);
        level.expect("the base level is portable")
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn extensions() -> Vec<Level> {
    Vec::new()
}

#[cfg(target_arch = "x86_64")]
fn extensions() -> Vec<Level> {
    use std::arch::is_x86_feature_detected as has;

    let sse = has!("sse4.2") && has!("popcnt");
    let f16c = sse && has!("f16c");
    let avx2 = f16c && has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2");
    // Every processor that has AVX-512 has all of the above.
    let avx512 = avx2 && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
    let level = |name, is_portable, flags| Level { name, flags, is_portable };
    #[rustfmt::skip]
    let levels = [
        (avx512, level("x86_64-avx512", true, &[
            "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=256",
            "-mfma", "-mbmi", "-mbmi2", "-DSTREX_F16C",
        ])),
        // With AVX, `if (i < n)` becomes a masked store, which on AMD is slower than no vectors at all.
        (avx2 && *IS_INTEL, level("x86_64-avx2", false, &[
            "-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-DSTREX_F16C",
        ])),
        // `-mf16c` would turn AVX on, so binary16.h writes the two instructions itself.
        (f16c, level("x86_64-f16c", false, &["-msse4.2", "-mpopcnt", "-DSTREX_F16C"])),
        (sse, level("x86_64-sse4.2", true, &["-msse4.2", "-mpopcnt"])),
    ];
    levels.into_iter().filter_map(|(is_supported, level)| is_supported.then_some(level)).collect()
}

/// It is asked once, because `cpuid` takes microseconds in a virtual machine.
#[cfg(target_arch = "x86_64")]
static IS_INTEL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    #[allow(unused_unsafe, reason = "newer versions of Rust make the function safe")]
    // SAFETY: every x86-64 processor has `cpuid`, and its first leaf.
    let vendor = unsafe { std::arch::x86_64::__cpuid(0) };
    vendor.ebx.to_le_bytes() == *b"Genu"
});

#[cfg(test)]
mod tests {
    use super::super::image;
    use super::*;

    /// Images that release 0.1 wrote have these names, and they mean the same on every processor.
    const PORTABLE: [&str; 4] = ["x86_64-avx512", "x86_64-sse4.2", "x86_64", "aarch64"];

    #[test]
    fn only_the_levels_of_the_first_release_are_portable() {
        for level in Level::supported() {
            assert_eq!(level.is_portable, PORTABLE.contains(&level.name), "{level:?}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn each_level_has_its_own_entry_in_the_cache_and_its_image_loads() {
        let source = strex_platform::Source::new("__global__ void k() { __syncthreads(); }");
        for level in Level::supported() {
            let image = super::super::compiler::compile_as(&source, level, 32, false).unwrap();
            assert!(image.starts_with(format!("strex-host 1 {}\n", level.name).as_bytes()));
            image::unwrap(&image).unwrap();
        }
    }
}
