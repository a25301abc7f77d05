//! hipRTC.
//!
//! hipRTC crashes on a target that it does not know, so every target is first checked against the
//! list in comgr, the compiler behind it. Code is compiled for the bare processor, which loads under
//! any setting of `xnack` and `sramecc`.

use std::ffi::CStr;
use std::path::Path;
use std::sync::OnceLock;

use strex_desc::GfxTarget;
use strex_driver::gpu::rtc::{Backend, Rtc, split_target, with_options};
use strex_driver::{Library, installed, precompiled};
use strex_platform::{Architecture, DeviceInfo, Error, ErrorKind, Result, Source};

use crate::sys::{self, Comgr, ComgrVersion};
use crate::trial;

const TARGET_FLAGS: &[&str] = &["--offload-arch", "--gpu-architecture", "--cuda-gpu-arch", "-mcpu"];

/// The comgr of ROCm 6.2. A compiler that is older is tried in a child process before it is trusted.
const TRUSTED_COMGR: (usize, usize) = (2, 8);

struct Hiprtc {
    rtc: Rtc,
    processors: Vec<String>,
}

/// Compiles CUDA C++ to a code object with hipRTC, and needs no device.
///
/// The target is such as `gfx942`. Its features are ignored, and it overrides any in the options.
///
/// # Errors
///
/// - [`ErrorKind::Compile`] if the source does not compile. The message holds hipRTC's log.
/// - [`ErrorKind::InvalidArgument`] if the target is not the name of an AMD processor.
/// - [`ErrorKind::Unsupported`] if hipRTC is not installed, or does not know the target.
/// - [`ErrorKind::BrokenDriver`] if hipRTC is installed but cannot be used.
pub fn compile(source: &str, options: &[&str], target: &str) -> Result<Vec<u8>> {
    compile_source(&Source::new(source).with_options(options), target)
}

/// As [`compile`], for a source with headers in memory or template kernels.
pub fn compile_source(source: &Source, target: &str) -> Result<Vec<u8>> {
    Hiprtc::get(None)?.compile(
        source,
        &split_target(source.options(), TARGET_FLAGS).1,
        &parse(target)?,
        None,
    )
}

pub(crate) fn compile_for_device(
    source: &Source,
    device: &DeviceInfo,
    runtime_folder: &Path,
) -> Result<Vec<u8>> {
    let (asked, rest) = split_target(source.options(), TARGET_FLAGS);
    let target = match (asked, device.description.architecture().gfx()) {
        (Some(target), _) => parse(target)?,
        (None, Some(target)) => target.clone(),
        (None, None) => {
            let message = "HIP names no gfx target for this device; give one with --offload-arch";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    };
    let hiprtc = Hiprtc::get(Some(runtime_folder));
    match hiprtc.and_then(|hiprtc| hiprtc.compile(source, &rest, &target, Some(device.wave_width)))
    {
        Err(reason)
            if matches!(reason.kind(), ErrorKind::Unsupported | ErrorKind::BrokenDriver) =>
        {
            precompiled::instead(&reason, source, &[target.processor().to_owned()])
        }
        other => other,
    }
}

fn parse(target: &str) -> Result<GfxTarget> {
    target.parse().map_err(|error| Error::new(ErrorKind::InvalidArgument, error))
}

/// Looks first in one folder, so that the parts come from one release of ROCm.
///
/// # Safety
///
/// As for [`Library::find`].
unsafe fn find_near(files: &[&str], folder: Option<&Path>) -> Result<Library> {
    // SAFETY: the caller's promise.
    unsafe {
        let near = folder.and_then(|folder| Library::find_in(files, folder).ok());
        near.map_or_else(|| Library::find(files, &installed::rocm_libraries()), Ok)
    }
}

impl Hiprtc {
    fn get(runtime_folder: Option<&Path>) -> Result<&'static Self> {
        static HIPRTC: OnceLock<Result<Hiprtc>> = OnceLock::new();
        let loaded = HIPRTC.get_or_init(|| Self::load(runtime_folder));
        loaded.as_ref().map_err(|error| {
            let kind = match error.kind() {
                ErrorKind::Absent => ErrorKind::Unsupported,
                other => other,
            };
            let message = format!(
                "compiling a kernel needs hipRTC and comgr, but {error}; install ROCm's HIP runtime, \
                 set ROCM_PATH to its folder, or load a precompiled image"
            );
            Error::new(kind, message)
        })
    }

    fn load(runtime_folder: Option<&Path>) -> Result<Self> {
        let broken = |failure| Error::new(ErrorKind::BrokenDriver, failure);
        // SAFETY: libraries of these names are AMD's, whose signatures `sys` declares. The pointers are
        // to locals, and each name is a static string.
        unsafe {
            let library = find_near(sys::COMPILER_FILES, runtime_folder)?;
            let apart = match Comgr::load(&library) {
                Ok(_) => None,
                Err(_) => Some(find_near(sys::COMGR_FILES, Some(library.folder()))?),
            };
            let comgr_library = apart.as_ref().unwrap_or(&library);
            let (comgr, mut version) = (Comgr::load(comgr_library)?, (0, 0));
            comgr_library.symbol::<ComgrVersion>(sys::COMGR_VERSION)?(
                &mut version.0,
                &mut version.1,
            );
            let (mut count, mut name, mut processors) = (0, c"".as_ptr(), Vec::new());
            comgr.amd_comgr_get_isa_count(&mut count).map_err(broken)?;
            for index in 0..count {
                comgr.amd_comgr_get_isa_name(index, &mut name).map_err(broken)?;
                let target = parse(&CStr::from_ptr(name).to_string_lossy());
                // comgr also lists generic targets, and ROCm 6.3 then aborts on them.
                let target = target.ok().filter(|target| !target.is_generic());
                processors.extend(target.map(|target| target.processor().to_owned()));
            }
            let hiprtc = Self { rtc: Rtc::load(&library, &sys::RTC, Backend::Rocm)?, processors };
            if version < TRUSTED_COMGR {
                hiprtc.try_out(library.path())?;
            }
            Ok(hiprtc)
        }
    }

    /// Fails if compiling an empty kernel would end the process.
    fn try_out(&self, path: &Path) -> Result<()> {
        let options = [c"--offload-arch=gfx90a".to_owned()];
        // SAFETY: every ROCm 6 knows that target. strex has not used the compiler yet, so none of its
        // threads is inside it, and the child's time limit covers a foreign one that is.
        let ended = unsafe {
            trial::last_words(|| {
                _ = self.rtc.run(c"extern \"C\" __global__ void k() {}", &options, &[])
            })
        };
        let path = path.display();
        let cause = match ended {
            Ok(None) => return Ok(()),
            Ok(Some(words)) => format!("{path} ends the process whenever it compiles ({words})"),
            Err(error) => format!("{path} is old, and cannot be tried in a child process: {error}"),
        };
        Err(Error::new(ErrorKind::Unsupported, cause))
    }

    fn compile(
        &self,
        source: &Source,
        options: &[&str],
        target: &GfxTarget,
        native_wave: Option<u32>,
    ) -> Result<Vec<u8>> {
        let processor = target.processor();
        if !self.processors.iter().any(|known| known == processor) {
            let message = format!(
                "this hipRTC cannot compile for {processor}, only for {}; install a ROCm that can, or \
                 load a precompiled image",
                self.processors.join(", ")
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if options.iter().any(|option| option.starts_with("-mllvm")) {
            let message = "-mllvm is refused, because hipRTC ends the process if it does not know the \
                           option that follows; compile with hipcc, and load the code object";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let native_wave = native_wave.or_else(|| Architecture::from(target.clone()).wave_width());
        let wide = options.contains(&"-mwavefrontsize64");
        let wave_width = if wide { 64 } else { native_wave.unwrap_or(32) };
        // C++17 is NVRTC's default, and not every hipRTC's. A later `-std` overrides it.
        let flag = format!("--offload-arch={processor}");
        let options = [&[flag.as_str(), "-std=c++17"], options].concat();
        // SAFETY: the only target in the options is one that the compiler knows.
        unsafe { self.rtc.compile(&with_options(source, &options), processor, wave_width, &[]) }
    }
}
