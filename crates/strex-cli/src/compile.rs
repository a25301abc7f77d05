//! `strex compile`: checks a kernel source with each target's real compiler.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, ensure};
use serde::Serialize;
use strex::{ErrorKind, GfxTarget, Source};
use strex_compile::precompiled;

use crate::BAD_INPUT;

/// The width of the CPU device's waves.
const HOST_WAVE: u32 = 32;

/// Compile CUDA C++ with the real compiler of each target. No GPU is needed.
///
/// The exit status is 1 if a target rejects the source, and 2 if a compiler is missing.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The source. Its own folder is searched for headers.
    file: PathBuf,

    /// `host`, or a GPU such as `sm_90`, `compute_75` or `gfx942`. Repeat it, or give a list.
    #[arg(long = "target", value_name = "TARGET", required = true, value_delimiter = ',')]
    targets: Vec<Target>,

    /// Search a folder for headers.
    #[arg(short = 'I', value_name = "FOLDER")]
    folders: Vec<String>,

    /// Define a macro.
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    macros: Vec<String>,

    /// Instantiate a template kernel, such as 'scale<float, 4>'.
    #[arg(long = "kernel", value_name = "NAME")]
    kernels: Vec<String>,

    /// Store the images in a folder, for STREX_PRECOMPILED_DIR.
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,

    /// Print an object whose `targets` each have `target`, `ok` and `log`.
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum Target {
    Host,
    Nvidia(String),
    Amd(GfxTarget),
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        Ok(match name.split_once('_') {
            None if name == "host" => Self::Host,
            Some(("sm" | "compute", _)) => Self::Nvidia(name),
            _ => {
                ensure!(name.starts_with("gfx"), "a target is `host`, or such as sm_90 or gfx942");
                Self::Amd(name.parse()?)
            }
        })
    }
}

impl Target {
    fn name(&self) -> &str {
        match self {
            Self::Host => "host",
            Self::Nvidia(name) => name,
            Self::Amd(target) => target.processor(),
        }
    }

    fn compile(&self, source: &Source) -> strex::Result<Vec<u8>> {
        match self {
            Self::Host => strex::host::program::compile_source(source, HOST_WAVE),
            Self::Nvidia(name) => strex::cuda::compile_source(source, name),
            Self::Amd(target) => strex::rocm::compile_source(source, target.processor()),
        }
    }

    /// Its name in a folder of precompiled kernels.
    fn stored_name(&self) -> String {
        match self {
            Self::Host => strex::host::program::target(HOST_WAVE),
            gpu => gpu.name().to_owned(),
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    targets: Vec<Outcome<'a>>,
}

#[derive(Serialize)]
struct Outcome<'a> {
    target: &'a str,
    ok: bool,
    log: String,
}

impl Args {
    fn source(&self) -> anyhow::Result<Source> {
        let bytes = std::fs::read(&self.file)
            .with_context(|| format!("reading {}", self.file.display()))?;
        let beside = self.file.parent().filter(|folder| !folder.as_os_str().is_empty());
        let beside = beside.map_or(".".into(), |folder| folder.to_string_lossy());
        // Old sources have comments in Latin-1, which no compiler minds.
        let source = Source::new(String::from_utf8_lossy(&bytes))
            .with_option(format!("-I{beside}"))
            .with_options(self.folders.iter().map(|folder| format!("-I{folder}")))
            .with_options(self.macros.iter().map(|definition| format!("-D{definition}")));
        Ok(self.kernels.iter().fold(source, Source::with_kernel))
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = args.source()?;
    let (mut report, mut status) = (Report { targets: Vec::new() }, 0);
    for target in &args.targets {
        let (name, compiled) = (target.name(), target.compile(&source));
        if let (Ok(image), Some(folder)) = (&compiled, &args.output) {
            precompiled::store_source(folder, &source, &target.stored_name(), image)
                .with_context(|| format!("storing an image in {}", folder.display()))?;
        }
        let (own_status, verdict) = match &compiled {
            Ok(_) => (0, "ok"),
            Err(error) if error.kind() == ErrorKind::Compile => (1, "rejected"),
            Err(_) => (BAD_INPUT, "not compiled"),
        };
        status = status.max(own_status);
        let log = compiled.err().map(|error| error.to_string()).unwrap_or_default();
        if !args.json {
            // The exit status is the result, so a reader that has left must not end the run.
            let _ = writeln!(io::stdout(), "{}: {name}: {verdict}", args.file.display());
            if own_status != 0 {
                let _ = writeln!(io::stderr(), "{log}");
            }
        }
        report.targets.push(Outcome { target: name, ok: own_status == 0, log });
    }
    if args.json {
        let _ = writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?);
    }
    Ok(ExitCode::from(status))
}
