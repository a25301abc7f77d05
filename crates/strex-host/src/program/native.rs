//! Loading a compiled library, and calling into the runtime that it carries (`include/runtime.h`).

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use libloading::Library;
use strex_platform::{Error, ErrorKind, Grid, Parameter, Result, process};

use super::elf::{Elf, Symbol};
use super::{coroutine, image, scratch_error, source};

#[repr(C)]
#[derive(Clone, Copy, Debug)]
struct Entry {
    name: *const c_char,
    parameters: *const isize,
    run: Option<unsafe extern "C" fn(*mut Call)>,
    thread: *const c_void,
    row: *const c_void,
}

#[repr(C)]
struct Call {
    entry: *const Entry,
    values: *const *const c_void,
    blocks: [u32; 3],
    threads: [u32; 3],
    first_block: u64,
    end_block: u64,
    stacks_top: *mut u8,
    stack_stride: usize,
    resume: unsafe extern "C" fn(*mut *mut c_void, *mut c_void),
    start: unsafe extern "C" fn(*mut *mut c_void, *mut u8, *const c_void),
    fault: [u8; 512],
}

/// A compiled kernel, which keeps its library loaded.
#[derive(Clone, Debug)]
pub(super) struct Native {
    entry: Entry,
    run: unsafe extern "C" fn(*mut Call),
    _library: Arc<Library>,
}

// SAFETY: the entry points to the library's code and constants, and its runtime is thread-local.
unsafe impl Send for Native {}
// SAFETY: as for `Send`.
unsafe impl Sync for Native {}

/// A library's writable global variables, which keep it loaded.
#[derive(Debug)]
pub(super) struct Globals {
    /// The addresses of each, by its symbol.
    pub(super) places: HashMap<Vec<u8>, Range<u64>>,
    _library: Arc<Library>,
}

/// Finds the variables by their distance from the table of kernels, the one symbol that is exported.
fn places(file: &[u8], table: *const Entry) -> Option<HashMap<Vec<u8>, Range<u64>>> {
    let symbols = Elf::parse(file)?.symbols()?;
    let anchor = symbols.iter().find(|symbol| symbol.name == source::TABLE.as_bytes())?;
    let base = table.expose_provenance() - anchor.offset;
    let place = |symbol: Symbol<'_>| {
        let start = (base + symbol.offset) as u64;
        (symbol.name.to_vec(), start..start + symbol.size as u64)
    };
    Some(symbols.into_iter().filter(Symbol::is_writable_variable).map(place).collect())
}

/// The kernels and variables of an image. Each load has its own copy of the variables.
///
/// # Safety
///
/// An image that starts as this crate's do is whole and unchanged.
pub(super) unsafe fn load(image: &[u8]) -> Result<(Vec<Native>, Globals)> {
    let bytes = image::unwrap(image)?;
    let mut file = tempfile::NamedTempFile::with_prefix("strex-kernel-").map_err(scratch_error)?;
    file.write_all(bytes).map_err(scratch_error)?;
    let refused = |error: libloading::Error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        let message =
            format!("cannot load a compiled kernel: {cause}; TMPDIR must allow executables");
        Error::new(ErrorKind::Driver, message)
    };
    // SAFETY: `image::wrap` saw that the library has no initialiser or finaliser.
    let library = Arc::new(unsafe { Library::new(file.path()) }.map_err(refused)?);
    process::check_headroom()?;
    // SAFETY: the symbol is an array of entries.
    let table = *unsafe { library.get::<*const Entry>(source::TABLE) }.map_err(refused)?;
    let kernel = |index| {
        // SAFETY: the array ends with a zeroed entry, where this stops.
        let entry = unsafe { *table.add(index) };
        Some(Native { entry, run: entry.run?, _library: library.clone() })
    };
    let kernels = (0..).map_while(kernel).collect();
    Ok((kernels, Globals { places: places(bytes, table).unwrap_or_default(), _library: library }))
}

impl Native {
    pub(super) fn name(&self) -> String {
        // SAFETY: the name is a string literal in the library.
        unsafe { CStr::from_ptr(self.entry.name) }.to_string_lossy().into_owned()
    }

    pub(super) fn parameters(&self) -> Vec<Parameter> {
        // SAFETY: the list ends with a zero, where this stops.
        let parameter = |index| match unsafe { *self.entry.parameters.add(index) } {
            0 => None,
            -1 => Some(Parameter::ConstPointer),
            -2 => Some(Parameter::MutPointer),
            size => Some(Parameter::Value(size as usize)),
        };
        (0..).map_while(parameter).collect()
    }

    /// Runs some blocks, or says what stopped them.
    ///
    /// # Safety
    ///
    /// As for `Kernel::run_blocks`.
    pub(super) unsafe fn run(
        &self,
        grid: &Grid,
        values: &[*const c_void],
        blocks: Range<u64>,
    ) -> Result<(), String> {
        let run = |stacks_top| {
            let mut call = Call {
                entry: &self.entry,
                values: values.as_ptr(),
                blocks: grid.blocks,
                threads: grid.threads,
                first_block: blocks.start,
                end_block: blocks.end,
                stacks_top,
                stack_stride: coroutine::STRIDE,
                resume: coroutine::resume,
                start: coroutine::start,
                fault: [0; 512],
            };
            // SAFETY: there is a stack for each thread, and the caller vouches for the rest.
            unsafe { (self.run)(&mut call) };
            match CStr::from_bytes_until_nul(&call.fault).unwrap_or_default() {
                fault if fault.is_empty() => Ok(()),
                fault => Err(fault.to_string_lossy().into_owned()),
            }
        };
        let threads = grid.threads.iter().product::<u32>() as usize;
        coroutine::with_stacks(threads, run).map_err(|error| error.to_string())?
    }
}
