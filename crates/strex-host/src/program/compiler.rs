//! Finding the system's C++ compiler, and compiling with it through the cache.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use strex_compile::pipeline::{self, Backend, Target};
use strex_compile::precompiled;
use strex_platform::{Error, ErrorKind, Result, Source};

use super::build::Build;
use super::level::Level;
use super::{coroutine, image};

/// Compiles CUDA C++ to an image for [`Program::load`](super::Program::load), through the cache.
///
/// The compiler is `CXX`, or else `c++`. The options may be `-D`, `-U`, `-I`, `-std`, `-g` and
/// `-lineinfo`; those that only tune a GPU's code are ignored. The wave width is 32 or 64.
pub fn compile(source: &str, options: &[&str], wave_width: u32) -> Result<Vec<u8>> {
    compile_source(&Source::new(source).with_options(options), wave_width)
}

/// As [`compile`], for a source with headers in memory or template kernels.
pub fn compile_source(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    compile_as(source, Level::portable(), wave_width, false)
}

/// As [`compile_source`], with the sanitizer's checks.
pub(crate) fn compile_checked(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    compile_as(source, Level::portable(), wave_width, true)
}

pub(super) fn compile_as(
    source: &Source,
    level: Level,
    wave_width: u32,
    is_checked: bool,
) -> Result<Vec<u8>> {
    if !coroutine::IS_SUPPORTED {
        let message = "the CPU runs C++ kernels only on Linux, on x86-64 and AArch64";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if ![32, 64].contains(&wave_width) {
        let message = format!("a wave has 32 or 64 threads, not {wave_width}");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let compiler = Compiler::system()?;
    let build = Build::new(compiler, source, level, wave_width, is_checked);
    let target = Target {
        backend: Backend::Host,
        compiler: &format!("{compiler:?}{}", build.recipe()),
        name: &image::header(level),
        wave_width,
        toolkit: &[],
        settings: &compiler.arguments,
    };
    pipeline::compile(source, &target, |unit| image::wrap(&build.run(unit)?, level))
}

/// Compiles for all that this processor has. With no compiler, looks in `STREX_PRECOMPILED_DIR`.
pub(crate) fn compile_for_device(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    compile_as(source, Level::best(), wave_width, false).or_else(|error| match error.kind() {
        ErrorKind::Unsupported => {
            let levels = Level::supported().into_iter().filter(|level| level.is_portable);
            let targets = Vec::from_iter(levels.map(|level| image::target(level, wave_width)));
            precompiled::instead(&error, source, &targets)
        }
        _ => Err(error),
    })
}

/// The target under which an image for this CPU is stored in a folder of precompiled kernels.
pub fn target(wave_width: u32) -> String {
    image::target(Level::portable(), wave_width)
}

#[derive(Debug)]
pub(super) struct Compiler {
    program: PathBuf,
    arguments: Vec<String>,
    version: String,
}

impl Compiler {
    fn system() -> Result<&'static Self> {
        static FOUND: OnceLock<Compiler> = OnceLock::new();
        if let Some(compiler) = FOUND.get() {
            return Ok(compiler);
        }
        let setting = std::env::var("CXX").unwrap_or_default();
        // As in make, the setting may hold a wrapper or flags.
        let is_path = Path::new(setting.trim()).is_file();
        let mut words = setting.trim().split(|c: char| !is_path && c.is_whitespace());
        let program = match words.next().unwrap_or_default() {
            "" => "c++".into(),
            path if path.contains('/') => std::path::absolute(path).unwrap_or(path.into()),
            name => name.into(),
        };
        let arguments = words.filter(|word| !word.is_empty()).map(Into::into).collect();
        let mut compiler = Self { program, arguments, version: String::new() };
        compiler.version = compiler.run(|command| command.arg("--version"))?.0;
        Ok(FOUND.get_or_init(|| compiler))
    }

    pub(super) fn is_clang(&self) -> bool {
        self.version.contains("clang")
    }

    /// Gives the compiler's output and its log.
    pub(super) fn run(
        &self,
        set_up: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(String, String)> {
        let program = self.program.display();
        let mut command = Command::new(&self.program);
        let output = set_up(command.args(&self.arguments).env("LC_ALL", "C")).output();
        let output = output.map_err(|error| {
            let message = format!(
                "cannot run the C++ compiler `{program}`, which kernels need on the CPU: {error}; \
                 install g++ or clang++, or name one in CXX"
            );
            Error::new(ErrorKind::Unsupported, message)
        })?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let message = format!("`{program}` failed ({}):\n{}", output.status, log.trim_end());
            return Err(Error::new(ErrorKind::Compile, message));
        }
        Ok((String::from_utf8_lossy(&output.stdout).into_owned(), log))
    }
}
