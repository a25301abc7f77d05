//! The format of a compiled image: a line that names the format and the CPU, then a shared library.
//!
//! A library gets that line only if it has nothing that the loader would run.

use strex_platform::{Error, ErrorKind, Result};

use super::elf::Elf;

/// Raise it with any change to `Entry` or `Call`, other than new fields at the end of `Call`.
const VERSION: u32 = 1;
const MAGIC: &str = "strex-host ";

/// The instruction sets that this CPU runs, the best first: each one's name and compiler flags.
fn levels() -> Vec<(&'static str, &'static [&'static str])> {
    let mut levels = Vec::<(_, &[_])>::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512vl") && has!("avx512bw") && has!("avx512dq") && has!("fma") {
            let flags =
                &["-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma", "-mprefer-vector-width=256"];
            levels.push(("x86_64-avx512", flags));
        }
        // Not AVX2: `if (i < n)` becomes its masked stores, which on AMD are slower than no vectors.
        if has!("sse4.2") && has!("popcnt") {
            levels.push(("x86_64-sse4.2", &["-msse4.2", "-mpopcnt"]));
        }
    }
    // Outlined atomics would bring an initialiser with them.
    let base: &[_] = if cfg!(target_arch = "aarch64") { &["-mno-outline-atomics"] } else { &[] };
    levels.push((std::env::consts::ARCH, base));
    levels
}

pub(super) fn cpu_flags() -> &'static [&'static str] {
    levels()[0].1
}

fn header_for(level: &str) -> String {
    format!("{MAGIC}{VERSION} {level}\n")
}

pub(super) fn header() -> String {
    header_for(levels()[0].0)
}

/// The names of the precompiled images that this CPU runs, the best first.
pub(super) fn targets(wave_width: u32) -> Vec<String> {
    levels().iter().map(|(level, _)| format!("host{VERSION}-{level}-wave{wave_width}")).collect()
}

pub(super) fn wrap(library: &[u8]) -> Result<Vec<u8>> {
    let message = match Elf::parse(library).and_then(|elf| elf.runs_code_when_loaded()) {
        Some(false) => return Ok([header().as_bytes(), library].concat()),
        Some(true) => {
            "the source has code that would run when it is loaded or unloaded, which a device does \
             not allow: give each global variable a constant initialiser and no destructor"
        }
        None => "the C++ compiler did not make a 64-bit ELF library",
    };
    Err(Error::new(ErrorKind::Compile, message))
}

/// The library inside an image.
pub(super) fn unwrap(image: &[u8]) -> Result<&[u8]> {
    let fits = |(level, _)| image.strip_prefix(header_for(level).as_bytes());
    levels().into_iter().find_map(fits).ok_or_else(|| {
        let line = image.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let start = String::from_utf8_lossy(&line[..line.len().min(48)]);
        let message = if start.starts_with(MAGIC) {
            format!(
                "the image is for `{start}`, but this is `{}`; compile it again",
                header().trim()
            )
        } else {
            "the image was not compiled for the CPU, which cannot load PTX, a cubin or an AMD code \
             object; compile the kernel's source on this device"
                .into()
        };
        Error::new(ErrorKind::InvalidArgument, message)
    })
}
