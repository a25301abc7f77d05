//! The way from a [`Source`] to an image, which is the same for every compiler.
//!
//! A source can be read in more than one way, and the first reading that compiles gives the
//! image. Most sources need one. The last is without the dialect, so that a source which brings its
//! own definitions, or is written for one vendor's compiler, never collides with ours.

use std::path::{Path, PathBuf};

use strex_platform::{Error, Result, Source};

use crate::cache::{Cache, Key};
use crate::explain::{self, Feature};
use crate::includes::Reach;
use crate::options::Options;
use crate::tree::{self, Tree};
use crate::{dialect, names, prelude};

/// The kind of compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The system's C++ compiler.
    Host,
    /// NVRTC.
    Cuda,
    /// hipRTC.
    Rocm,
}

/// A compiler, and what it compiles for.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The kind of compiler.
    pub backend: Backend,
    /// What tells this compiler from another in the cache.
    pub compiler: &'a str,
    /// The architecture, and the kind of image if there are several.
    pub name: &'a str,
    /// 32 or 64.
    pub wave_width: u32,
    /// The folders of a CUDA toolkit's headers, to prefer to the dialect's.
    pub toolkit: &'a [PathBuf],
    /// Options that the compiler has of its own, which may name folders.
    pub settings: &'a [String],
}

/// What a compiler is given.
#[derive(Debug)]
pub struct Unit {
    /// The whole text, which has no NUL.
    pub text: String,
    /// The options.
    pub options: Vec<String>,
    /// Whether the text has the dialect, and not only the prelude.
    pub has_dialect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    /// `warpSize` is 64, and calling one of CUDA's 32-lane functions is an error.
    WholeWaves,
    /// The dialect, with the installed toolkit's headers in place of ours.
    Toolkit,
    Dialect,
    /// The dialect without `__CUDA_ARCH__`, for a source that has C++ to use in place of its PTX.
    NoArchitecture,
    /// The prelude alone.
    Plain,
}

impl Reading {
    /// In the order in which they are tried.
    const ALL: [Self; 5] =
        [Self::WholeWaves, Self::Toolkit, Self::Dialect, Self::NoArchitecture, Self::Plain];
}

const ARCHITECTURE: &str = "__CUDA_ARCH__";

/// What Clang says of a kernel that its pragma has made a device function too.
const CLASH: &str = "attributes are not compatible";

/// Compiles a source through the cache. `run` is the compiler, and may be called several times.
pub fn compile(
    source: &Source,
    target: &Target<'_>,
    run: impl Fn(&Unit) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    source.kernels().iter().try_for_each(|name| names::check(name))?;
    source.headers().try_for_each(|(name, _)| tree::check(name))?;
    prelude::check(source.text())?;
    let options = Options::parse(source.options());
    let scan = || Reach::of(source, &options, &Options::parse(target.settings).folders);
    let job = Job { source, target, options: &options, reach: scan() };
    if job.reach.facts.hides_includes {
        return job.compile(&run);
    }

    let headers = job.reach.exact_digest();
    let modified = |folder: &PathBuf| folder.metadata().and_then(|folder| folder.modified()).ok();
    let toolkit: Vec<_> = target.toolkit.iter().map(|folder| (folder, modified(folder))).collect();
    let rest = format!("{:?}", (&options.macros, &options.others, source.kernels(), toolkit));
    let key = Key {
        compiler: target.compiler,
        target: &format!("{} {}", target.name, target.wave_width),
        options: &[dialect::identity(), &headers, &rest],
        source: source.text(),
    };
    // A header that is edited during the compilation leaves an image that fits neither version.
    let is_current = || scan().exact_digest() == headers;
    Cache::from_env().get_or_store(&key, || job.compile(&run), is_current)
}

struct Job<'a> {
    source: &'a Source,
    target: &'a Target<'a>,
    options: &'a Options,
    reach: Reach,
}

impl Job<'_> {
    fn compile(&self, run: &dyn Fn(&Unit) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let Target { backend, wave_width, .. } = *self.target;
        let facts = &self.reach.facts;
        let has_headers = self.source.headers().next().is_some();
        let own = has_headers.then(|| Tree::write(self.source.headers())).transpose()?;
        let own = own.as_ref().map(|tree| tree.root.as_path());
        let attempt = |reading| {
            tracing::debug!(?reading, target = self.target.name, "compiling a kernel");
            match reading {
                Reading::Plain => run(&self.plain_unit(own)?),
                _ => {
                    let trees =
                        [Tree::write(dialect::common())?, Tree::write(dialect::stand_ins())?];
                    self.run_dialect(self.unit(reading, own, &trees), run)
                }
            }
        };

        let mut errors = Vec::new();
        for reading in Reading::ALL {
            let lacks_ptx = |(_, error): &(_, Error)| {
                let missing = explain::missing_features(&error.to_string(), backend);
                missing.iter().any(|(feature, _)| *feature == Feature::InlinePtx)
            };
            let applies = match reading {
                Reading::WholeWaves => wave_width == 64 && facts.words.contains("warpSize"),
                Reading::Toolkit => self.reads_toolkit(),
                Reading::NoArchitecture => {
                    let is_optional =
                        facts.words.contains(ARCHITECTURE) && !facts.needs_architecture;
                    is_optional && errors.last().is_some_and(lacks_ptx)
                }
                Reading::Dialect | Reading::Plain => true,
            };
            match applies.then(|| attempt(reading)) {
                Some(Ok(image)) => {
                    if reading == Reading::Plain
                        && backend != Backend::Cuda
                        && facts.needs_architecture
                    {
                        let error = self.explain(errors);
                        tracing::warn!(
                            "a source compiled only without {ARCHITECTURE}; with it, {error}"
                        );
                    }
                    return Ok(image);
                }
                Some(Err(error)) => errors.push((reading, error)),
                None => {}
            }
        }
        Err(self.explain(errors))
    }

    /// Lets a kernel call a function that has no `__device__`, as it can on the CPU.
    fn run_dialect(
        &self,
        mut unit: Unit,
        run: &dyn Fn(&Unit) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let is_given = |option: &String| {
            option.ends_with("-default-device") || option.ends_with("-default-execution-space")
        };
        match self.target.backend {
            Backend::Host => {}
            Backend::Cuda if unit.options.iter().any(is_given) => {}
            Backend::Cuda => unit.options.push("-default-device".into()),
            Backend::Rocm => {
                // Clang's way to do that rejects the explicit instantiation of a kernel.
                unit.options.push("-DSTREX_DEFAULT_DEVICE".into());
                match run(&unit) {
                    Err(error) if error.to_string().contains(CLASH) => unit.options.pop(),
                    other => return other,
                };
            }
        }
        run(&unit)
    }

    fn reads_toolkit(&self) -> bool {
        let implied = dialect::implied_headers(&self.reach);
        let mut names = self.reach.names.iter().map(String::as_str).chain(implied);
        names.any(|name| self.target.toolkit.iter().any(|folder| folder.join(name).is_file()))
    }

    /// The most telling of the readings' errors, after a line for each feature that is missing.
    fn explain(&self, mut errors: Vec<(Reading, Error)>) -> Error {
        // A toolkit may be incomplete, and the dialect has fewer headers than a toolkit.
        errors.sort_by_key(|(reading, error)| match reading {
            Reading::Toolkit | Reading::Dialect => {
                u8::from(explain::lacks_header(&error.to_string()))
            }
            _ => 2,
        });
        let ((_, error), backend) = (errors.swap_remove(0), self.target.backend);
        let log = error.to_string();
        let features = explain::missing_features(&log, backend).into_iter();
        let lines =
            features.map(|(feature, place)| format!("{place}: {}\n", feature.describe(backend)));
        Error::new(error.kind(), lines.collect::<String>() + &log)
    }

    fn plain_unit(&self, own: Option<&Path>) -> Result<Unit> {
        let text = prelude::prepend(self.source.text(), self.target.wave_width)?;
        let options = own.map(search).into_iter().chain(self.source.options().iter().cloned());
        Ok(Unit { text, options: options.collect(), has_dialect: false })
    }

    fn unit(&self, reading: Reading, own: Option<&Path>, trees: &[Tree; 2]) -> Unit {
        let (backend, Options { macros, others, .. }) = (self.target.backend, self.options);
        let mut options = self.folders(reading, own, trees);
        // The dialect needs C++17, which accepts the earlier standards' kernels.
        let is_older = |option: &&String| {
            let standard = option.trim_start_matches('-').strip_prefix("std=c++");
            matches!(standard, Some("03" | "11" | "14"))
        };
        options.extend(others.iter().filter(|option| !is_older(option)).cloned());
        options.extend(
            macros.iter().filter(|m| m.configures_the_compiler()).map(|m| m.option.clone()),
        );

        let mut before = "#line 1 \"strex_dialect.h\"\n".to_owned();
        if backend == Backend::Rocm {
            options.extend(dialect::HIP_GUARDS.map(str::to_owned));
            for name in dialect::taken_from_hip() {
                options.push(format!("-D{name}=__hip_own_{name}"));
                before += &format!("#undef {name}\n");
            }
        }
        before += match reading {
            Reading::WholeWaves => "#define STREX_WHOLE_WAVES\n",
            Reading::NoArchitecture => "#define STREX_NO_ARCHITECTURE\n",
            _ => "",
        };
        let names_toolkit = || self.options.folders.iter().any(|folder| is_toolkit(folder));
        if reading == Reading::Toolkit
            || backend == Backend::Cuda && names_toolkit()
            || self.reach.facts.has_long_long_integers
        {
            before += "#define STREX_LONG_LONG\n";
        }
        before += &dialect::preamble(&self.reach);
        // As text, the user's macros come after every header that they could garble.
        before.extend(macros.iter().map(|definition| definition.directive.as_str()));

        // NVRTC takes the type only if it is told to.
        if backend == Backend::Cuda
            && self.reach.facts.words.iter().any(|word| word.contains("int128"))
            && !options.iter().any(|option| option.ends_with("-device-int128"))
        {
            options.push("--device-int128".into());
        }
        let pragma = |edge| {
            format!(
                "\n#if defined(__HIP__) && defined(STREX_DEFAULT_DEVICE)\n\
                 #pragma clang force_cuda_host_device {edge}\n#endif\n"
            )
        };
        before += &pragma("begin");
        let text =
            prelude::assemble(&before, self.source.text(), self.target.wave_width) + &pragma("end");
        Unit { text, options, has_dialect: true }
    }

    /// The `-I` options, in the order of search.
    fn folders(&self, reading: Reading, own: Option<&Path>, trees: &[Tree; 2]) -> Vec<String> {
        let [common, stand_ins] = trees.each_ref().map(|tree| tree.root.as_path());
        let toolkit = if reading == Reading::Toolkit { self.target.toolkit } else { &[] };
        // Options that are meant for all backends may name a toolkit, which only NVRTC can read.
        let is_readable =
            |folder: &&Path| self.target.backend == Backend::Cuda || !is_toolkit(folder);
        let (readable, foreign): (Vec<_>, Vec<_>) =
            self.options.folders.iter().map(PathBuf::as_path).partition(is_readable);
        let first = own.into_iter().chain(readable).chain([common]);
        let last = toolkit.iter().map(PathBuf::as_path).chain([stand_ins]).chain(foreign);
        first.chain(last).map(search).collect()
    }
}

fn is_toolkit(folder: &Path) -> bool {
    folder.join("cuda_runtime_api.h").exists()
}

fn search(folder: &Path) -> String {
    format!("-I{}", folder.display())
}
