//! NVRTC, and the choice of an image that the driver can load.
//!
//! A driver loads machine code from any NVRTC up to its own major version. It compiles PTX only up to
//! its own minor version, which it judges by the `.version` line, so that line is lowered to match.
//! The driver then still refuses, with a log, any instruction that it does not know.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::OnceLock;

use strex_driver::gpu::rtc::{Backend, Rtc, split_target, with_options};
use strex_driver::{Library, installed, precompiled};
use strex_platform::{Error, ErrorKind, Result, Source};

use crate::sys::{self, OwnRtc};
use crate::toolkit;

/// A CUDA release's major and minor version.
pub(crate) type Release = (c_int, c_int);

const TARGET_FLAGS: &[&str] = &["--gpu-architecture", "-arch"];
const WARP: u32 = 32;
/// The oldest capability that CUDA 12 supports.
const OLDEST_CAPABILITY: u32 = 50;

struct Nvrtc {
    cubin: Rtc,
    ptx: Rtc,
    release: Release,
    folder: PathBuf,
    /// The folders of a toolkit's headers that fit it.
    headers: Vec<PathBuf>,
    /// What it compiles for, as in `sm_90`.
    capabilities: Vec<u32>,
}

/// Compiles CUDA C++ with NVRTC, and needs no device or driver.
///
/// The target is such as `sm_90` or `sm_90a`, for a cubin, or `compute_75`, for PTX that runs on that
/// capability and every later one. It overrides any in the options.
///
/// # Errors
///
/// - [`ErrorKind::Compile`] if the source does not compile. The message holds NVRTC's log.
/// - [`ErrorKind::Unsupported`] if NVRTC is not installed, or does not know the target.
/// - [`ErrorKind::BrokenDriver`] if NVRTC is installed but cannot be used.
pub fn compile(source: &str, options: &[&str], target: &str) -> Result<Vec<u8>> {
    compile_source(&Source::new(source).with_options(options), target)
}

/// As [`compile`], for a source with headers in memory or template kernels.
pub fn compile_source(source: &Source, target: &str) -> Result<Vec<u8>> {
    let nvrtc = Nvrtc::best(None, |nvrtc| nvrtc.knows(target))?;
    nvrtc.compile(source, &split_target(source.options(), TARGET_FLAGS).1, target)
}

pub(crate) fn compile_for_device(
    source: &Source,
    capability: u32,
    driver: Release,
) -> Result<Vec<u8>> {
    let (asked, rest) = split_target(source.options(), TARGET_FLAGS);
    let serves = |nvrtc: &Nvrtc| match asked {
        Some(target) => nvrtc.knows(target),
        None => best_target(&nvrtc.capabilities, capability).is_some(),
    };
    let compiled = Nvrtc::best(Some(driver), serves).and_then(|nvrtc| {
        let target = match asked {
            Some(target) => target.to_owned(),
            None => best_target(&nvrtc.capabilities, capability)
                .ok_or_else(|| nvrtc.unknown(&format!("sm_{capability}")))?,
        };
        let too_new = nvrtc.release.0 > driver.0;
        nvrtc.compile(
            source,
            &rest,
            &if too_new { target.replace("sm_", "compute_") } else { target },
        )
    });
    let image = match compiled {
        Err(reason)
            if matches!(reason.kind(), ErrorKind::Unsupported | ErrorKind::BrokenDriver) =>
        {
            let ptx = (OLDEST_CAPABILITY..=capability).rev().map(|c| format!("compute_{c}"));
            let targets: Vec<_> = ["", "a"]
                .map(|suffix| format!("sm_{capability}{suffix}"))
                .into_iter()
                .chain(ptx)
                .collect();
            precompiled::instead(&reason, source, &targets)
        }
        other => other,
    };
    Ok(lower_ptx(image?, driver))
}

/// Machine code if NVRTC knows the device, and otherwise the newest PTX that the device can run.
fn best_target(known: &[u32], device: u32) -> Option<String> {
    let best = known.iter().copied().filter(|&capability| capability <= device).max()?;
    Some(format!("{}_{best}", if best == device { "sm" } else { "compute" }))
}

/// Makes PTX claim no newer a version than the driver reads. Machine code is left as it is.
fn lower_ptx(image: Vec<u8>, (major, minor): Release) -> Vec<u8> {
    // CUDA 12.6 brought no new PTX, so the later 12.x are one behind.
    let newest = (major - 4, if major == 12 && minor > 5 { minor - 1 } else { minor });
    let lowered = || {
        let text = std::str::from_utf8(&image).ok().filter(|text| !text.starts_with("\x7fELF"))?;
        let (before, rest) = text.split_once("\n.version ")?;
        let (version, after) = rest.split_once('\n')?;
        let (major, minor) = version.trim().split_once('.')?;
        let too_new = (major.parse().ok()?, minor.parse().ok()?) > newest;
        too_new.then(|| format!("{before}\n.version {}.{}\n{after}", newest.0, newest.1))
    };
    lowered().map_or(image, String::into_bytes)
}

impl Nvrtc {
    /// Chooses an NVRTC that `serves` accepts: the preferred one, or else one of another major
    /// version. NVRTC 13 has dropped Pascal and Volta, which a CUDA 13 driver still runs. If none
    /// is accepted, this gives the preferred one.
    fn best(driver: Option<Release>, serves: impl Fn(&Self) -> bool) -> Result<&'static Self> {
        static OTHERS: OnceLock<Vec<Nvrtc>> = OnceLock::new();
        let preferred = Self::preferred(driver)?;
        if serves(preferred) {
            return Ok(preferred);
        }
        let others = OTHERS.get_or_init(|| {
            let folders = [vec![preferred.folder.clone()], installed::cuda_libraries()].concat();
            sys::COMPILER_FILES
                .iter()
                .filter_map(|file| Self::load(&[file], &folders).ok())
                .collect()
        });
        Ok(others.iter().find(|other| serves(other)).unwrap_or(preferred))
    }

    /// The NVRTC that the process has loaded already, or else one of the driver's major version.
    fn preferred(driver: Option<Release>) -> Result<&'static Self> {
        static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
        let load = || {
            let mut files = sys::COMPILER_FILES.to_vec();
            if let Some((major, _)) = driver {
                files.sort_by_key(|file| !file.ends_with(&format!(".{major}")));
            }
            Self::load(&files, &installed::cuda_libraries()).map_err(|error| {
                let absent = error.kind() == ErrorKind::Absent;
                let message = format!(
                    "compiling a kernel needs NVRTC, but {error}; install the CUDA toolkit or pip's \
                     nvidia-cuda-nvrtc and add its folder to LD_LIBRARY_PATH, or load a precompiled \
                     image"
                );
                Error::new(if absent { ErrorKind::Unsupported } else { error.kind() }, message)
            })
        };
        NVRTC.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn load(files: &[&str], folders: &[PathBuf]) -> Result<Self> {
        let broken = |failure| Error::new(ErrorKind::BrokenDriver, failure);
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: libraries of these names are NVRTC, whose signatures `sys` declares. The pointers are
        // to locals, and the list is as long as NVRTC says.
        unsafe {
            let library = Library::find(files, folders)?;
            let calls = OwnRtc::load(&library)?;
            calls.nvrtcVersion(&mut major, &mut minor).map_err(broken)?;
            calls.nvrtcGetNumSupportedArchs(&mut count).map_err(broken)?;
            let mut capabilities = vec![0u32; count.try_into().unwrap_or(0)];
            calls.nvrtcGetSupportedArchs(capabilities.as_mut_ptr().cast()).map_err(broken)?;
            // NVRTC loads its builtins library by bare name. Outside the search path, that works
            // only if the library is loaded already, so load it here. If it is missing, the
            // compiler's log says so.
            let builtins = format!("libnvrtc-builtins.so.{major}.{minor}");
            let _ = Library::find_in(&[&builtins], library.folder());
            let load = |names| Rtc::load(&library, names, Backend::Cuda);
            let (cubin, ptx) = (load(&sys::CUBIN)?, load(&sys::PTX)?);
            let folder = library.folder().to_owned();
            let headers = toolkit::headers(&folder, &installed::cuda_roots(), major);
            Ok(Self { cubin, ptx, release: (major, minor), folder, headers, capabilities })
        }
    }

    /// Whether it compiles for a target such as `sm_90a` or `compute_75`.
    fn knows(&self, target: &str) -> bool {
        let target = target.trim().to_ascii_lowercase();
        let Some(("sm" | "compute", number)) = target.split_once('_') else { return false };
        let number = number.strip_suffix(['a', 'f']).unwrap_or(number).parse();
        number.is_ok_and(|number| self.capabilities.contains(&number))
    }

    fn compile(&self, source: &Source, options: &[&str], target: &str) -> Result<Vec<u8>> {
        let target = target.trim().to_ascii_lowercase();
        if !self.knows(&target) {
            return Err(self.unknown(&target));
        }
        let rtc = if target.starts_with("sm_") { &self.cubin } else { &self.ptx };
        let flag = format!("--gpu-architecture={target}");
        let source = with_options(source, &[&[flag.as_str()], options].concat());
        // SAFETY: NVRTC reports options that it does not take.
        unsafe { rtc.compile(&source, &target, WARP, &self.headers) }
    }

    fn unknown(&self, target: &str) -> Error {
        let known: Vec<_> = self.capabilities.iter().map(|c| format!("sm_{c}")).collect();
        let ((major, minor), known) = (self.release, known.join(", "));
        let message = format!(
            "NVRTC {major}.{minor} cannot compile for {target:?}, only for {known}; install an NVRTC \
             that can, or load a precompiled image"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_the_compiler_does_not_know_gets_older_ptx() {
        let target = |device| best_target(&[75, 80, 90], device);
        assert_eq!(target(80).unwrap(), "sm_80");
        assert_eq!(target(86).unwrap(), "compute_80");
        assert_eq!(target(120).unwrap(), "compute_90");
        assert_eq!(target(70), None);
    }

    #[test]
    fn ptx_is_lowered_to_the_drivers_version_and_never_raised() {
        let ptx =
            |version| format!("// by NVRTC\n.version {version}\n.target sm_90\n\0").into_bytes();
        for (driver, version) in [
            ((12, 0), "8.0"),
            ((12, 5), "8.5"),
            ((12, 6), "8.5"),
            ((12, 9), "8.8"),
            ((13, 0), "9.0"),
            ((13, 2), "9.1"),
        ] {
            assert_eq!(lower_ptx(ptx("9.1"), driver), ptx(version), "{driver:?}");
        }
        let cubin = [b"\x7fELF", &ptx("9.1")[..]].concat();
        assert_eq!(lower_ptx(cubin.clone(), (12, 0)), cubin);
    }
}
