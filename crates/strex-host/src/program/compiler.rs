//! Running the system's C++ compiler: preprocess, [translate](source::translate), then build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use strex_compile::pipeline::{self, Backend, Target, Unit};
use strex_compile::{debug, precompiled, prelude};
use strex_platform::{Error, ErrorKind, Result, Source};

use super::{MAX_SHARED_BYTES, checked, coroutine, image, native, source};

const HEADERS: [(&str, &str); 4] = [
    ("strex_runtime.h", include_str!("include/runtime.h")),
    ("strex_vectors.h", strex_compile::VECTORS),
    ("strex_device.h", include_str!("include/device.h")),
    ("strex_math.h", include_str!("include/math.h")),
];

/// What a source may include if it compiles only without the dialect. The empty ones name what is always there.
const INCLUDABLE: [(&str, &str); 6] = [
    ("cuda_fp16.h", include_str!("include/half.h")),
    ("cuda_bf16.h", "#include <cuda_fp16.h>\n"),
    ("cuda_runtime.h", ""),
    ("device_launch_parameters.h", ""),
    ("assert.h", ""),
    ("cassert", ""),
];

/// No flag changes a result: nothing is contracted or reassociated, on any CPU.
const FLAGS: [&str; 13] = [
    "-std=c++17",
    "-O3",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fsigned-char",
    "-fno-exceptions",
    "-fno-stack-protector",
    "-fno-builtin-printf",
    "-fvisibility=hidden",
    "-fPIC",
    "-pipe",
];

/// Without start files a library has no initialiser of its own, so any that it has is the source's.
const LINK_FLAGS: [&str; 5] =
    ["-shared", "-nostartfiles", "-Wl,-z,defs", "-Wl,-Bsymbolic", "-Wl,--as-needed"];

/// Options that only tune the code for a GPU, without their dashes and values.
const IGNORED: &str = "O O0 O1 O2 O3 Ofast w arch gpu-architecture offload-arch default-device \
    device-as-default-execution-space dopt extra-device-vectorization fast-math \
    ffast-math ffp-contract fmad ftz maxrregcount munsafe-fp-atomics \
    prec-div prec-sqrt ptxas-options Xptxas restrict use_fast_math disable-warnings";

/// Compiles CUDA C++ to an image for [`Program::load`](super::Program::load), through the cache.
///
/// The compiler is `CXX`, or else `c++`. The options may be `-D`, `-U`, `-I`, `-std`, `-g` and
/// `-lineinfo`; those that only tune a GPU's code are ignored. The wave width is 32 or 64.
pub fn compile(source: &str, options: &[&str], wave_width: u32) -> Result<Vec<u8>> {
    compile_source(&Source::new(source).with_options(options), wave_width)
}

/// As [`compile`], for a source with headers in memory or template kernels.
pub fn compile_source(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    compile_as(source, wave_width, false)
}

/// As [`compile_source`], and with `is_checked` for the sanitizer.
pub(crate) fn compile_as(source: &Source, wave_width: u32, is_checked: bool) -> Result<Vec<u8>> {
    if !coroutine::IS_SUPPORTED {
        let message = "the CPU runs C++ kernels only on Linux, on x86-64 and AArch64";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if ![32, 64].contains(&wave_width) {
        let message = format!("a wave has 32 or 64 threads, not {wave_width}");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let compiler = Compiler::system()?;
    // The code that shapes an image is part of the key, so no change to it can meet a stale entry.
    let code = [include_str!("compiler.rs"), include_str!("source/mod.rs"), INCLUDABLE[0].1];
    let checking =
        is_checked.then_some([include_str!("checked.rs"), include_str!("source/marks.rs")]);
    let headers = headers(is_checked).map(|(_, header)| header);
    let recipe =
        String::from_iter(code.into_iter().chain(checking.into_iter().flatten()).chain(headers));
    let wants_debugger = source.options().iter().any(|option| debug_flags(option).is_some());
    let kept_sources = wants_debugger.then(|| debug::keep_sources(source)).flatten();
    let build = Build { compiler, source, wave_width, is_checked, kept_sources };
    let target = Target {
        backend: Backend::Host,
        compiler: &format!("{compiler:?}{recipe}"),
        name: &image::header(),
        wave_width,
        toolkit: &[],
        settings: &compiler.arguments,
    };
    pipeline::compile(source, &target, |unit| image::wrap(&build.run(unit)?))
}

fn headers(is_checked: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let [runtime, rest @ ..] = HEADERS;
    let checked = |header| is_checked.then_some(header);
    [checked(checked::EVENTS), Some(runtime), checked(checked::HOOKS)]
        .into_iter()
        .flatten()
        .chain(rest)
}

/// The compiler's flags for an option that asks for debug information.
fn debug_flags(option: &str) -> Option<&'static [&'static str]> {
    match option.trim().strip_prefix('-')?.trim_start_matches('-') {
        "g" | "G" | "device-debug" => Some(&["-g", "-O0"]),
        "lineinfo" | "generate-line-info" | "gline-tables-only" => Some(&["-g"]),
        _ => None,
    }
}

/// As [`compile_source`], or with no compiler the image in `STREX_PRECOMPILED_DIR`.
pub(crate) fn compile_for_device(source: &Source, wave_width: u32) -> Result<Vec<u8>> {
    compile_source(source, wave_width).or_else(|error| match error.kind() {
        ErrorKind::Unsupported => precompiled::instead(&error, source, &image::targets(wave_width)),
        _ => Err(error),
    })
}

/// The target under which an image for this CPU is stored in a folder of precompiled kernels.
pub fn target(wave_width: u32) -> String {
    image::targets(wave_width).swap_remove(0)
}

fn is_for_preprocessor(option: &str) -> bool {
    ["-D", "-U", "-I"].iter().any(|start| option.starts_with(start))
}

fn translate_options(options: &[&str]) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    let mut options = options.iter().map(|option| option.trim()).filter(|o| !o.is_empty());
    while let Some(option) = options.next() {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        if let Some(debug) = debug_flags(name) {
            flags.extend(debug.iter().map(|&flag| flag.to_owned()));
            continue;
        }
        let flag = match name.trim_start_matches('-') {
            _ if !option.starts_with('-') => None,
            _ if is_for_preprocessor(option) && option.len() == 2 => {
                options.next().map(|v| [option, v].concat())
            }
            _ if is_for_preprocessor(option) => {
                Some([&option[..2], option[2..].trim_start()].concat())
            }
            "define-macro" => Some(format!("-D{value}")),
            "undefine-macro" => Some(format!("-U{value}")),
            "include-path" => Some(format!("-I{value}")),
            // The headers need C++17, which accepts the earlier dialects' kernels.
            "std" if ["c++03", "c++11", "c++14"].contains(&value) => continue,
            "std" => Some(format!("-std={value}")),
            name if IGNORED.split(' ').any(|ignored| ignored == name) => continue,
            _ => None,
        };
        flags.push(flag.filter(|flag| flag.len() > 2 && !flag.contains('\0')).ok_or_else(
            || {
                let message = format!(
                    "the CPU's compiler cannot take the option {option:?}; it takes -DNAME=VALUE, \
                 -UNAME, -IFOLDER, -std=c++NN, -g and -lineinfo"
                );
                Error::new(ErrorKind::Compile, message)
            },
        )?);
    }
    Ok(flags)
}

#[derive(Debug)]
struct Compiler {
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

    fn is_clang(&self) -> bool {
        self.version.contains("clang")
    }

    /// Gives the compiler's output and its log.
    fn run(&self, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Result<(String, String)> {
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

/// One source on its way to a library.
struct Build<'a> {
    compiler: &'a Compiler,
    source: &'a Source,
    wave_width: u32,
    is_checked: bool,
    /// Where a debugger finds the source, if the options ask for one.
    kept_sources: Option<PathBuf>,
}

impl Build<'_> {
    fn run(&self, unit: &Unit) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir().map_err(super::scratch_error)?;
        let folder = scratch.path().canonicalize().map_err(super::scratch_error)?;
        let read = |name: &str| fs::read(folder.join(name)).map_err(super::scratch_error);
        let write = |name: &str, text: &str| {
            fs::write(folder.join(name), text).map_err(super::scratch_error)
        };
        if !unit.has_dialect {
            INCLUDABLE.iter().try_for_each(|(name, header)| write(name, header))?;
        }
        write("whole.cc", &self.text(unit))?;
        let flags = self.flags(unit, &folder)?;
        // This step stays in the caller's folder, which `-I` paths are relative to.
        let (preprocessed, _) = self.compiler.run(|command| {
            let whole = folder.join("whole.cc");
            command.arg("-I").arg(&folder).args(&flags).args(["-g0", "-E"]).arg(whole)
        })?;
        let kernels = self.source.kernels();
        let plain = source::translate(&preprocessed, kernels, unit.has_dialect, self.is_checked);
        write("plain.ii", &plain)?;
        // The log quotes lines from the file that the line markers name.
        write(prelude::FILE_NAME, self.source.text())?;

        let flags =
            Vec::from_iter(flags.iter().map(String::as_str).filter(|f| !is_for_preprocessor(f)));
        let step = |flags: &[&str], more: &[&str], files: &[&str]| {
            let (_, log) = self
                .compiler
                .run(|command| command.current_dir(&folder).args(flags).args(more).args(files))?;
            check_frames(&log)
        };
        if self.is_checked {
            let edit = |name, edit: fn(&str) -> String| {
                write(name, &edit(&String::from_utf8_lossy(&read(name)?)))
            };
            let mut input = "plain.ii";
            if self.compiler.is_clang() {
                step(&flags, &checked::CLANG_FRONT_END, &[input, "-o", "plain.ll"])?;
                input = "plain.ll";
                edit(input, checked::edit_intermediate)?;
            }
            step(&flags, &["-S"], &[input, "-o", "plain.s"])?;
            edit("plain.s", checked::edit_assembly)?;
            step(&LINK_FLAGS, &[checked::LINK_FLAG], &["plain.s", "-o", "out"])?;
        } else {
            let link = |level: &[&str]| {
                step(&flags, &LINK_FLAGS, &[level, &["plain.ii", "-o", "out"]].concat())
            };
            // Some sources link only once the optimiser has removed a reference, as nvcc's does.
            link(&[]).or_else(
                |error| if flags.contains(&"-O0") { link(&["-O2"]) } else { Err(error) },
            )?;
        }
        read("out")
    }

    fn text(&self, unit: &Unit) -> String {
        let mut text = format!(
            "#undef _FORTIFY_SOURCE\n#define STREX_WAVE_WIDTH {}\n\
             #define STREX_MAX_SHARED_BYTES {MAX_SHARED_BYTES}\n",
            self.wave_width
        );
        if self.kept_sources.is_some() {
            text +=
                &format!("extern \"C\" __attribute__((used)) const char {} = 0;\n", native::KEEP);
        }
        let named = |(name, header)| format!("#line 1 \"{name}\"\n{header}");
        text.extend(headers(self.is_checked).map(named));
        text + &unit.text + &source::instantiate(self.source.kernels())
    }

    fn flags(&self, unit: &Unit, folder: &Path) -> Result<Vec<String>> {
        let mut flags = Vec::from_iter(FLAGS.iter().chain(image::cpu_flags()).map(|&f| f.into()));
        flags.push(format!("-Wframe-larger-than={}", coroutine::STACK_BYTES / 2));
        flags.extend(translate_options(&Vec::from_iter(unit.options.iter().map(String::as_str)))?);
        if self.is_checked {
            let lines_only = self.kept_sources.is_none().then_some("-g1");
            let checking = checked::flags(self.compiler.is_clang());
            flags.extend(checking.chain(lines_only).map(String::from));
        }
        let sources = self.kept_sources.as_deref().unwrap_or(Path::new("."));
        flags.push(format!("-fdebug-prefix-map={}={}", folder.display(), sources.display()));
        Ok(flags)
    }
}

/// Fails if the compiler warned that a function's variables would not fit a thread's stack.
fn check_frames(log: &str) -> Result<()> {
    if log.contains("[-Wframe-larger-than") {
        let limit = coroutine::STACK_BYTES / 2048;
        let message = format!("a thread's variables can take at most {limit} KiB:\n{log}");
        return Err(Error::new(ErrorKind::Compile, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_taken_in_either_vendors_spelling() {
        let options = [
            " -DA=1",
            "-D",
            "B",
            "",
            "--define-macro=C=2",
            "-I a b",
            "--use_fast_math",
            "--std=c++20",
        ];
        let flags = ["-DA=1", "-DB", "-DC=2", "-Ia b", "-std=c++20"];
        assert_eq!(translate_options(&options).unwrap(), flags);
    }

    #[test]
    fn any_other_option_is_named_in_an_error() {
        for option in ["-Wl,-init=k", "-o", "file.cc", "-D", "--include-path=", "O3"] {
            assert!(translate_options(&[option]).unwrap_err().to_string().contains(option));
        }
    }
}
