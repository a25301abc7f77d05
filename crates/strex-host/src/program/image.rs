//! The format of a compiled image: a line that names the format and the CPU, then a shared library.
//!
//! A library gets that line only if it has nothing that the loader would run.

use strex_platform::{Error, ErrorKind, Result};

use super::elf::Elf;
use super::level::Level;

/// Raise it with any change to `Entry` or `Call`, other than new fields at the end of `Call`.
const VERSION: u32 = 1;
const MAGIC: &str = "strex-host ";

pub(super) fn header(level: Level) -> String {
    format!("{MAGIC}{VERSION} {}\n", level.name)
}

/// The name of a level's image in a folder of precompiled kernels.
pub(super) fn target(level: Level, wave_width: u32) -> String {
    format!("host{VERSION}-{}-wave{wave_width}", level.name)
}

pub(super) fn wrap(library: &[u8], level: Level) -> Result<Vec<u8>> {
    let message = match Elf::parse(library).and_then(|elf| elf.runs_code_when_loaded()) {
        Some(false) => return Ok([header(level).as_bytes(), library].concat()),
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
    let fits = |level| image.strip_prefix(header(level).as_bytes());
    Level::supported().into_iter().find_map(fits).ok_or_else(|| {
        let line = image.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let start = String::from_utf8_lossy(&line[..line.len().min(48)]);
        let message = if start.starts_with(MAGIC) {
            format!(
                "the image is for `{start}`, but this is `{}`; compile it again",
                header(Level::best()).trim()
            )
        } else {
            "the image was not compiled for the CPU, which cannot load PTX, a cubin or an AMD code \
             object; compile the kernel's source on this device"
                .into()
        };
        Error::new(ErrorKind::InvalidArgument, message)
    })
}
