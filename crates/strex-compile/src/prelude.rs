//! The prelude that lets one CUDA C++ source compile under NVRTC, hipRTC and the host's compiler.
//!
//! It defines `STREX_WAVE_WIDTH`, one of `STREX_CUDA`, `STREX_ROCM` and `STREX_HOST`, and the
//! `strex_*` shuffles and votes. It includes no header.

use strex_platform::{Error, ErrorKind, Result};

/// The name that the user's source has in a compiler's log.
pub const FILE_NAME: &str = "kernel.cu";

/// Puts the prelude in front of a source, which keeps its own line numbers.
///
/// A byte-order mark is dropped. The result has no NUL, so it can become a C string.
pub fn prepend(source: &str, wave_width: u32) -> Result<String> {
    check(source).map(|()| assemble("", source, wave_width))
}

/// Refuses a source that cannot become a C string.
pub(crate) fn check(source: &str) -> Result<()> {
    if let Some((before, _)) = source.split_once('\0') {
        let line = before.split('\n').count();
        let message =
            format!("{FILE_NAME}:{line}: the source has a NUL character; is it saved as UTF-16?");
        return Err(Error::new(ErrorKind::Compile, message));
    }
    Ok(())
}

/// The prelude, the lines `between`, and the source.
pub(crate) fn assemble(between: &str, source: &str, wave_width: u32) -> String {
    format!(
        "#define STREX_WAVE_WIDTH {wave_width}\n#line 1 \"strex_prelude.h\"\n{}\
         {between}#line 1 \"{FILE_NAME}\"\n{}\n",
        include_str!("prelude.h"),
        source.trim_start_matches('\u{feff}'),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_starts_at_line_one_without_its_byte_order_mark() {
        assert!(
            prepend("\u{feff}int x;", 32).unwrap().ends_with("\n#line 1 \"kernel.cu\"\nint x;\n")
        );
    }

    #[test]
    fn a_nul_is_an_error_that_names_its_line() {
        assert!(prepend("a\n\0", 32).unwrap_err().to_string().starts_with("kernel.cu:2:"));
    }
}
