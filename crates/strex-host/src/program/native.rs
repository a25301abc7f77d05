//! Loading a compiled library, and calling into the runtime that it carries (`include/entry.h`).

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use libloading::Library;
use parking_lot::Mutex;
use strex_compile::debug;
use strex_platform::{Error, ErrorKind, Grid, Parameter, Result, process};

use super::elf::{Elf, Symbol};
use super::{Layout, Listening, coroutine, image, scratch_error, source};

/// A library that has this symbol is loaded from a file that stays, for a debugger or a profiler.
pub(super) const KEEP: &str = "__strex_keep";

#[repr(C)]
#[derive(Clone, Copy, Debug)]
struct Entry {
    name: *const c_char,
    parameters: *const isize,
    run: Option<Run>,
    thread: *const c_void,
    row: *const c_void,
}

#[repr(C)]
struct Call<'a> {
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
    // Only a checked library reads the rest.
    listening: Listening<'a>,
    own_offset: u64,
    own_bytes: u64,
}

type Run = unsafe extern "C" fn(*mut Call<'_>);

/// A compiled kernel, which keeps its library loaded.
#[derive(Clone, Debug)]
pub(super) struct Native {
    entry: Entry,
    run: Run,
    /// For a checked kernel, its library's layout and the C++ type of each parameter.
    pub(super) checked: Option<(Arc<Layout>, Vec<String>)>,
    _library: Arc<Library>,
}

// SAFETY: the entry points to the library's code and constants, and its runtime is thread-local.
unsafe impl Send for Native {}
// SAFETY: as for `Send`.
unsafe impl Sync for Native {}

/// A library's global names, other than those in its table of kernels. They keep it loaded.
#[derive(Debug)]
pub(super) struct Globals {
    /// The addresses of each writable variable, by its symbol.
    pub(super) places: HashMap<Vec<u8>, Range<u64>>,
    /// The names that several kernels share.
    pub(super) overloaded: Vec<String>,
    _library: Arc<Library>,
}

/// The kernels and variables of an image. Each load has its own copy of the variables.
///
/// # Safety
///
/// An image that starts as this crate's do is whole and unchanged.
pub(super) unsafe fn load(image: &[u8]) -> Result<(Vec<Native>, Globals)> {
    let bytes = image::unwrap(image)?;
    let symbols = Elf::parse(bytes).and_then(|elf| elf.symbols()).unwrap_or_default();
    let find = |name: &str| symbols.iter().find(|symbol| symbol.name == name.as_bytes());
    // SAFETY: `image::wrap` saw that the library has no initialiser or finaliser.
    let library = Arc::new(unsafe {
        find(KEEP).and_then(|_| open_kept(bytes)).map_or_else(|| open_temporary(bytes), Ok)
    }?);
    process::check_headroom()?;
    // SAFETY: the symbol is an array of entries.
    let table = *unsafe { library.get::<*const Entry>(source::TABLE) }.map_err(refused)?;
    // Hidden symbols are found by their distance from the table, which is exported.
    let base = find(source::TABLE).map(|anchor| (table.expose_provenance() - anchor.offset) as u64);
    let layout = base.and_then(|base| Layout::read(bytes, base)).map(Arc::new);
    let kernel = |index| {
        // SAFETY: the array ends with a zeroed entry, where this stops.
        let entry = unsafe { *table.add(index) };
        let run = entry.run?;
        // SAFETY: a library that has a layout is checked, and has a kernel of this index.
        let checked = layout.clone().map(|layout| (layout, unsafe { signature(&library, index) }));
        Some(Native { entry, run, checked, _library: library.clone() })
    };
    let kernels = (0..).map_while(kernel).collect();
    let place = |symbol: &Symbol<'_>| {
        let start = base? + symbol.offset as u64;
        Some((symbol.name.to_vec(), start..start + symbol.size as u64))
    };
    let variables = symbols.iter().filter(|symbol| symbol.is_writable_variable());
    let places = variables.filter_map(place).collect();
    // SAFETY: where the symbol exists, it is an array that a string literal filled.
    let overloaded = unsafe {
        let names = library.get::<*const c_char>(source::OVERLOADED);
        names.map(|names| CStr::from_ptr(*names).to_string_lossy()).unwrap_or_default()
    };
    let overloaded = overloaded.split_whitespace().map(String::from).collect();
    Ok((kernels, Globals { places, overloaded, _library: library }))
}

fn refused(error: libloading::Error) -> Error {
    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    let message = format!("cannot load a compiled kernel: {cause}; TMPDIR must allow executables");
    Error::new(ErrorKind::Driver, message)
}

/// # Safety
///
/// Loading and unloading the library runs none of its code.
unsafe fn open_temporary(library: &[u8]) -> Result<Library> {
    let mut file = tempfile::NamedTempFile::with_prefix("strex-kernel-").map_err(scratch_error)?;
    file.write_all(library).map_err(scratch_error)?;
    // SAFETY: the caller's promise.
    unsafe { Library::new(file.path()) }.map_err(refused)
}

/// Loads the first copy in the cache that is not loaded yet, since two loads of one file would share
/// their variables.
///
/// # Safety
///
/// As for [`open_temporary`].
unsafe fn open_kept(library: &[u8]) -> Option<Library> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let mut copies = (0..).map_while(|copy| debug::keep_library(library, copy));
    // SAFETY: the caller's promise, and only this user can write to the folder of the copies.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let path =
            copies.find(|path| libloading::os::unix::Library::open(Some(path), flags).is_err());
        Library::new(path?).ok()
    }
}

/// The C++ type of each of a kernel's parameters.
///
/// # Safety
///
/// The library is checked, and has a kernel of that index.
unsafe fn signature(library: &Library, index: usize) -> Vec<String> {
    let name = |position| {
        // SAFETY: the table has a list for each kernel, of literals that end with a null pointer.
        let text = unsafe {
            let table = *library.get::<*const *const *const c_char>(source::SIGNATURES).ok()?;
            CStr::from_ptr((*(*table.add(index)).add(position)).as_ref()?).to_string_lossy()
        };
        Some(text.split_once("T = ")?.1.strip_suffix(']')?.to_owned())
    };
    (0..).map_while(name).collect()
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
        listening: Listening<'_>,
    ) -> Result<(), String> {
        let own = self.checked.as_ref().map_or(0..0, |(layout, _)| layout.own.clone());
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
                listening,
                own_offset: own.start,
                own_bytes: own.end.wrapping_sub(own.start),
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
