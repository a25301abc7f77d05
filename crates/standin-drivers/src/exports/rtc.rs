//! NVRTC, hipRTC, and the part of comgr that lists targets.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{Out, Text, array};
use crate::Vendor;
use crate::compiler::{self, CAPABILITIES, ISAS, Output};
use crate::flaws::Flaw;
use crate::status::{Fault, Result};

fn create(program: &Out<usize>, source: &Text, headers: c_int) -> Result {
    rule!(headers == 0, "the stand-in takes no headers");
    program.set(compiler::create(source.get()?))
}

/// # Safety
///
/// That many options are there.
unsafe fn compile(vendor: Vendor, program: usize, count: c_int, options: *const Text) -> Result {
    rule!(count >= 0, "the number of options is negative");
    // SAFETY: as the caller promises.
    let options = unsafe { array(options, count as usize) };
    compiler::compile(vendor, program, &options.iter().map(Text::get).collect::<Result<Vec<_>>>()?)
}

/// Exports pairs of calls: one gives an output's size, and the other fills that much room.
macro_rules! outputs {
    ($($size:ident, $get:ident: $output:ident;)*) => {
        exports! {
            None;
            $(
                fn $size(program: usize, bytes: Out<usize>) {
                    bytes.set(compiler::output(program, Output::$output)?.len())
                }
                fn $get(program: usize, room: Out<u8>) {
                    let bytes = compiler::output(program, Output::$output)?;
                    // SAFETY: the caller asked for the size first.
                    unsafe { room.write(&bytes) }
                }
            )*
        }
    };
}

outputs! {
    nvrtcGetProgramLogSize, nvrtcGetProgramLog: Log;
    nvrtcGetPTXSize, nvrtcGetPTX: Ptx;
    nvrtcGetCUBINSize, nvrtcGetCUBIN: Binary;
    hiprtcGetProgramLogSize, hiprtcGetProgramLog: Log;
    hiprtcGetCodeSize, hiprtcGetCode: Binary;
}

/// This call returns no status, so it skips the checks in `gate.rs`.
#[unsafe(no_mangle)]
extern "C" fn amd_comgr_get_version(major: &mut usize, minor: &mut usize) {
    (*major, *minor) = (2, if Flaw::FatalCompiler.is_on() { 7 } else { 8 });
}

/// Whether this copy of the library was loaded as NVRTC 13, which has dropped the older targets.
fn is_nvrtc_13() -> bool {
    // SAFETY: the struct is all pointers, which may be null. The address is in this library, so the
    // loader fills in its file's name, which lives as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(is_nvrtc_13 as *const c_void, &mut info) != 0
            && CStr::from_ptr(info.dli_fname).to_bytes().ends_with(b"libnvrtc.so.13")
    }
}

fn capabilities() -> &'static [c_int] {
    let dropped = CAPABILITIES.iter().take_while(|&&capability| capability < 75 && is_nvrtc_13());
    &CAPABILITIES[dropped.count()..]
}

exports! {
    None;

    // No real compiler has these versions, so no cache takes a stand-in's image for a real one.
    fn nvrtcVersion(major: Out<c_int>, minor: Out<c_int>) {
        major.set(if is_nvrtc_13() { 13 } else { 12 }).and(minor.set(99))
    }
    fn hiprtcVersion(major: Out<c_int>, minor: Out<c_int>) { major.set(6).and(minor.set(99)) }

    fn nvrtcGetNumSupportedArchs(count: Out<c_int>) { count.set(capabilities().len() as c_int) }
    fn nvrtcGetSupportedArchs(list: Out<u8>) {
        let bytes = Vec::from_iter(capabilities().iter().flat_map(|number| number.to_ne_bytes()));
        // SAFETY: the caller asked for the count first.
        unsafe { list.write(&bytes) }
    }
    fn amd_comgr_get_isa_count(count: Out<usize>) { count.set(ISAS.len()) }
    fn amd_comgr_get_isa_name(index: usize, name: Out<*const c_char>) {
        name.set(ISAS.get(index).ok_or(Fault::Status(2))?.as_ptr())
    }

    fn nvrtcCreateProgram(
        program: Out<usize>, source: Text, name: Text, count: c_int, headers: *const Text,
        names: *const Text
    ) {
        create(&program, &source, count)
    }
    fn hiprtcCreateProgram(
        program: Out<usize>, source: Text, name: Text, count: c_int, headers: *const Text,
        names: *const Text
    ) {
        create(&program, &source, count)
    }
    fn nvrtcCompileProgram(program: usize, count: c_int, options: *const Text) {
        // SAFETY: the caller gives that many options.
        unsafe { compile(Vendor::Nvidia, program, count, options) }
    }
    fn hiprtcCompileProgram(program: usize, count: c_int, options: *const Text) {
        rule!(!Flaw::FatalCompiler.is_on(), "this build of hipRTC cannot compile anything");
        // SAFETY: the caller gives that many options.
        unsafe { compile(Vendor::Amd, program, count, options) }
    }
    fn nvrtcAddNameExpression(program: usize, name: Text) { compiler::add_name(program, name.get()?) }
    fn nvrtcGetLoweredName(program: usize, name: Text, symbol: Out<*const c_char>) {
        symbol.set(compiler::lowered_name(program, name.get()?)?)
    }
    fn hiprtcAddNameExpression(program: usize, name: Text) { compiler::add_name(program, name.get()?) }
    fn hiprtcGetLoweredName(program: usize, name: Text, symbol: Out<*const c_char>) {
        symbol.set(compiler::lowered_name(program, name.get()?)?)
    }
    fn nvrtcDestroyProgram(program: &usize) { compiler::destroy(*program) }
    fn hiprtcDestroyProgram(program: &usize) { compiler::destroy(*program) }
}
