//! What NVRTC and hipRTC share: programs, which the host's C++ compiler builds, and their images.
//!
//! A driver is given an image without its size, so an image is text that ends in a NUL: a header, a
//! `.target` line as in PTX, and the host's code in hexadecimal.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use strex_platform::{Architecture, Source};

use crate::Vendor;
use crate::status::{Fault, Result, unknown};

/// The capabilities that NVRTC lists, in ascending order.
pub(crate) const CAPABILITIES: [i32; 10] = [61, 70, 75, 80, 86, 89, 90, 100, 103, 120];

/// The instruction sets that comgr lists.
pub(crate) const ISAS: [&CStr; 5] = [
    c"amdgcn-amd-amdhsa--gfx90a",
    c"amdgcn-amd-amdhsa--gfx942",
    c"amdgcn-amd-amdhsa--gfx1030",
    c"amdgcn-amd-amdhsa--gfx1100",
    c"amdgcn-amd-amdhsa--gfx1201",
];

const HEADER: &str = "// strex stand-in image\n.version 8.0\n.target ";

// These statuses have the same numbers in `nvrtcResult` and `hiprtcResult`.
const INVALID_OPTION: Fault = Fault::Status(5);
const COMPILATION: Fault = Fault::Status(6);

static PROGRAMS: Mutex<BTreeMap<usize, Program>> = Mutex::new(BTreeMap::new());

pub(crate) struct Image {
    /// Such as `sm_90`, `compute_80` or `gfx942`.
    target: String,
    pub(crate) code: Vec<u8>,
}

impl Image {
    fn to_text(&self) -> Vec<u8> {
        let digits = self.code.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let mut text = format!("{HEADER}{}\n", self.target).into_bytes();
        text.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]).chain([0]));
        text
    }

    /// Reads an image, unless another compiler made it.
    ///
    /// # Safety
    ///
    /// The memory can be read up to a NUL or to the first byte that differs from the header.
    pub(crate) unsafe fn read(image: *const c_char) -> Option<Self> {
        // SAFETY: `all` stops at the first byte that differs.
        let is_ours =
            HEADER.bytes().zip(0..).all(|(byte, i)| unsafe { *image.add(i) } as u8 == byte);
        // SAFETY: an image with this header ends in a NUL.
        let text = is_ours.then(|| unsafe { CStr::from_ptr(image) })?.to_str().ok()?;
        let (target, digits) = text[HEADER.len()..].split_once('\n')?;
        let byte = |i| u8::from_str_radix(digits.get(i..i + 2)?, 16).ok();
        let code = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        Some(Self { target: target.to_owned(), code })
    }

    /// A cubin runs within its major version, PTX on anything newer, and AMD's code on one processor.
    pub(crate) fn runs_on(&self, architecture: &Architecture) -> bool {
        match (capability(&self.target), architecture.capability(), architecture.gfx()) {
            (Some(built), Some(device), _) => {
                let (major, minor) = (built as u32 / 10, built as u32 % 10);
                let is_portable = self.target.starts_with("compute_");
                device.is_at_least(major, minor)
                    && (is_portable || !device.is_at_least(major + 1, 0))
            }
            (None, _, Some(device)) => device.processor() == self.target,
            _ => false,
        }
    }
}

fn capability(target: &str) -> Option<i32> {
    let number = target.strip_prefix("sm_").or(target.strip_prefix("compute_"))?;
    number.trim_end_matches(['a', 'f']).parse().ok()
}

#[derive(Clone, Default)]
struct Program {
    source: String,
    /// Each name expression, with the name that the host's code has for it.
    kernels: Vec<(String, Arc<CString>)>,
    log: String,
    image: Vec<u8>,
    is_ptx_only: bool,
}

/// What can be read from a program. Text ends in a NUL.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    Log,
    Ptx,
    /// Empty for a virtual architecture.
    Binary,
}

pub(crate) fn create(source: &str) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x6_0000_0000);
    let handle = NEXT.fetch_add(16, Relaxed);
    PROGRAMS
        .lock()
        .unwrap()
        .insert(handle, Program { source: source.into(), ..Program::default() });
    handle
}

pub(crate) fn destroy(handle: usize) -> Result {
    PROGRAMS.lock().unwrap().remove(&handle).map(drop).ok_or_else(|| unknown("program", handle))
}

fn program(handle: usize) -> Result<Program> {
    PROGRAMS.lock().unwrap().get(&handle).cloned().ok_or_else(|| unknown("program", handle))
}

pub(crate) fn add_name(handle: usize, name: &str) -> Result {
    let mut program = program(handle)?;
    rule!(program.image.is_empty(), "a name expression is added after the compilation");
    let symbol = CString::new(name.replace(' ', "")).unwrap_or_default();
    program.kernels.push((name.into(), symbol.into()));
    PROGRAMS.lock().unwrap().insert(handle, program);
    Ok(())
}

/// The result lives as long as the program.
pub(crate) fn lowered_name(handle: usize, name: &str) -> Result<*const c_char> {
    let program = program(handle)?;
    rule!(!program.image.is_empty(), "the program is not compiled");
    let kernel = program.kernels.iter().find(|(expression, _)| expression == name);
    Ok(kernel.ok_or(Fault::Violation(format!("{name} is no name expression")))?.1.as_ptr())
}

pub(crate) fn output(handle: usize, output: Output) -> Result<Vec<u8>> {
    let program = program(handle)?;
    match output {
        Output::Log => Ok([program.log.as_bytes(), &[0]].concat()),
        _ if program.image.is_empty() => {
            Err(Fault::Violation("the program is not compiled".into()))
        }
        Output::Binary if program.is_ptx_only => Ok(Vec::new()),
        Output::Ptx | Output::Binary => Ok(program.image),
    }
}

pub(crate) fn compile(vendor: Vendor, handle: usize, options: &[&str]) -> Result {
    let mut program = program(handle)?;
    let outcome = program.compile(vendor, options);
    PROGRAMS.lock().unwrap().insert(handle, program);
    outcome
}

impl Program {
    fn compile(&mut self, vendor: Vendor, options: &[&str]) -> Result {
        let (target_flags, without_effect): (&[&str], &[&str]) = match vendor {
            Vendor::Nvidia => (
                &["--gpu-architecture=", "-arch="],
                &[
                    "--std=",
                    "-std=",
                    "--use_fast_math",
                    "--fmad=",
                    "-lineinfo",
                    "--device-",
                    "-default-device",
                ],
            ),
            Vendor::Amd => {
                (&["--offload-arch=", "--gpu-architecture="], &["-std=", "-O", "-f", "-m", "-W"])
            }
        };
        let (mut target, mut passed) = (None, Vec::new());
        for &option in options {
            if let Some(named) = target_flags.iter().find_map(|flag| option.strip_prefix(flag)) {
                target = named.split(':').next();
            } else if ["-D", "-U", "-I"].iter().any(|flag| option.starts_with(flag)) {
                passed.push(option);
            } else if !without_effect.iter().any(|flag| option.starts_with(flag)) {
                self.log = format!("error: unrecognized option {option} found");
                return Err(INVALID_OPTION);
            }
        }
        let target = target.ok_or(Fault::Violation("no option names the target".into()))?;
        let is_known = match vendor {
            Vendor::Nvidia => capability(target).is_some_and(|n| CAPABILITIES.contains(&n)),
            Vendor::Amd => {
                ISAS.iter().any(|isa| isa.to_bytes().ends_with(format!("--{target}").as_bytes()))
            }
        };
        if !is_known {
            rule!(vendor == Vendor::Nvidia, "hipRTC crashes on {target}, which it does not know");
            self.log = "error: invalid value for --gpu-architecture (-arch)".into();
            return Err(INVALID_OPTION);
        }
        let wave_width = if target.starts_with("gfx9") || options.contains(&"-mwavefrontsize64") {
            64
        } else {
            32
        };
        let source = Source::new(&self.source).with_options(passed);
        let source = self.kernels.iter().fold(source, |source, (name, _)| source.with_kernel(name));
        let code = strex_host::program::compile_source(&source, wave_width).map_err(|error| {
            self.log = error.to_string();
            COMPILATION
        })?;
        self.image = Image { target: target.to_owned(), code }.to_text();
        self.is_ptx_only = target.starts_with("compute_");
        Ok(())
    }
}
