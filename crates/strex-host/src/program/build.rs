//! The steps from a source to a library: preprocess, [translate](source::translate), compile and link.

use std::fs;
use std::iter::zip;
use std::path::{Path, PathBuf};

use strex_compile::pipeline::Unit;
use strex_compile::{debug, prelude};
use strex_platform::{Error, ErrorKind, Result, Source};

use super::compiler::Compiler;
use super::level::Level;
use super::options::{debug_flags, is_for_preprocessor, translate_options};
use super::{MAX_SHARED_BYTES, checked, clang, coroutine, native, source};

/// What runs a launch.
const RUNTIME: [(&str, &str); 4] = [
    ("strex_runtime.h", include_str!("include/runtime.h")),
    ("strex_switch.h", include_str!("include/switch.h")),
    ("strex_block.h", include_str!("include/block.h")),
    ("strex_entry.h", include_str!("include/entry.h")),
];

/// What a kernel can call.
const BUILT_INS: [(&str, &str); 4] = [
    ("strex_vectors.h", strex_compile::VECTORS),
    ("strex_device.h", include_str!("include/device.h")),
    ("strex_math.h", include_str!("include/math.h")),
    ("strex_binary16.h", include_str!("include/binary16.h")),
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
const FLAGS: [&str; 15] = [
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
    "-fno-plt",
    "-ftls-model=local-dynamic",
    "-pipe",
];

const GCC_FLAGS: &[&str] = &[
    // This analysis ignores the "memory" clobber of a switch between threads. It would conclude that a
    // call to a function with a barrier cannot change a `__shared__` variable.
    "-fno-ipa-reference",
    // By default GCC calls `__tls_get_addr` again after each barrier.
    #[cfg(target_arch = "x86_64")]
    "-mtls-dialect=gnu2",
    // These passes add to the time of a compilation, and make none of the benchmarks faster.
    #[cfg(target_arch = "x86_64")]
    "-fno-schedule-insns2",
    "-fno-gcse-after-reload",
    "-fno-split-paths",
];

/// Without start files a library has no initialiser of its own, so any that it has is the source's.
const LINK_FLAGS: [&str; 5] =
    ["-shared", "-nostartfiles", "-Wl,-z,defs", "-Wl,-Bsymbolic", "-Wl,--as-needed"];

fn headers(is_checked: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let checked = |header| is_checked.then_some(header).into_iter();
    checked(checked::EVENTS).chain(RUNTIME).chain(checked(checked::HOOKS)).chain(BUILT_INS)
}

/// One source on its way to a library.
pub(super) struct Build<'a> {
    compiler: &'a Compiler,
    source: &'a Source,
    level: Level,
    wave_width: u32,
    is_checked: bool,
    /// Where a debugger finds the source, if the options ask for one.
    kept_sources: Option<PathBuf>,
}

impl<'a> Build<'a> {
    pub(super) fn new(
        compiler: &'a Compiler,
        source: &'a Source,
        level: Level,
        wave_width: u32,
        is_checked: bool,
    ) -> Self {
        let wants_debugger = source.options().iter().any(|option| debug_flags(option).is_some());
        let kept_sources = wants_debugger.then(|| debug::keep_sources(source)).flatten();
        Self { compiler, source, level, wave_width, is_checked, kept_sources }
    }

    /// The code that shapes the library. It is part of the cache's key, so that no change to it can
    /// meet a stale entry.
    pub(super) fn recipe(&self) -> String {
        let code = [
            include_str!("build.rs"),
            include_str!("level.rs"),
            include_str!("options.rs"),
            include_str!("source/mod.rs"),
            include_str!("source/waits.rs"),
        ];
        let checking =
            [include_str!("checked.rs"), include_str!("clang.rs"), include_str!("source/marks.rs")];
        let checking = checking.into_iter().filter(|_| self.is_checked);
        let headers = headers(self.is_checked).chain(INCLUDABLE).map(|(_, header)| header);
        String::from_iter(code.into_iter().chain(checking).chain(headers))
    }

    pub(super) fn run(&self, unit: &Unit) -> Result<Vec<u8>> {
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
            let (mut input, mut back_end) = ("plain.ii", &["-S"][..]);
            if self.compiler.is_clang() {
                for ((more, change), output) in zip(clang::STEPS, ["plain.ll", "hooked.ll"]) {
                    step(&flags, more, &[input, "-o", output])?;
                    edit(output, change)?;
                    input = output;
                }
                back_end = clang::BACK_END;
            }
            step(&flags, back_end, &[input, "-o", "plain.s"])?;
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
        let mut flags = Vec::from_iter(FLAGS.iter().chain(self.level.flags).map(|&f| f.into()));
        flags.push(format!("-Wframe-larger-than={}", coroutine::STACK_BYTES / 2));
        flags.extend(translate_options(&Vec::from_iter(unit.options.iter().map(String::as_str)))?);
        if self.is_checked {
            let lines_only = self.kept_sources.is_none().then_some("-g1");
            let checking = checked::flags(self.compiler.is_clang());
            flags.extend(checking.chain(lines_only).map(String::from));
        }
        if !self.compiler.is_clang() {
            flags.extend(GCC_FLAGS.iter().map(|&flag| flag.into()));
        }
        if self.kept_sources.is_some() && !self.compiler.is_clang() {
            // Otherwise some lines of an optimised kernel can have no breakpoint.
            flags.push("-gno-statement-frontiers".into());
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
