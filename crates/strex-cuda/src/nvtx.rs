//! Attaching to NVIDIA's profilers, so that they show labels as NVTX ranges.
//!
//! NVTX has no library of its own. A profiler names its library in `NVTX_INJECTION64_PATH`. Each user of
//! NVTX in the process loads that, and hands it tables of empty slots, which it fills with its functions.
//! It may do that at any time, as CUPTI leaves them empty at first. So each call reads its slot anew.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::transmute;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use strex_driver::Library;
use strex_driver::gpu::{PopRange, PushRange, Ranges};
use strex_platform::{Error, ErrorKind, Result};

const VARIABLE: &str = "NVTX_INJECTION64_PATH";

pub(crate) const VERSION: u32 = 3;
pub(crate) const CALLBACKS_TABLE: u32 = 1;
pub(crate) const VERSION_TABLE: u32 = 3;

/// How many functions each module of NVTX has. Modules count from 1, and the first has the ranges.
pub(crate) const MODULE_SIZES: [usize; 6] = [16, 9, 15, 7, 16, 7];
const LARGEST_MODULE: usize = 16;
pub(crate) const PUSH: usize = 9;
pub(crate) const POP: usize = 11;

type Slot = AtomicPtr<c_void>;

static SLOTS: [[Slot; LARGEST_MODULE]; 6] =
    [const { [const { AtomicPtr::new(null_mut()) }; LARGEST_MODULE] }; 6];

/// For each module, the addresses of its slots, and then a null. The profiler may keep these.
static TABLES: [[AtomicPtr<Slot>; LARGEST_MODULE + 1]; 6] =
    [const { [const { AtomicPtr::new(null_mut()) }; LARGEST_MODULE + 1] }; 6];

#[repr(C)]
pub(crate) struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_uint, *mut *const AtomicPtr<Slot>, *mut c_uint) -> c_int,
}

#[repr(C)]
pub(crate) struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_profiler_version: extern "C" fn(u32),
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION,
        reserved: 0,
        set_profiler_version: ignore,
    };
    match id {
        CALLBACKS_TABLE => (&raw const CALLBACKS).cast(),
        VERSION_TABLE => (&raw const VERSION_INFO).cast(),
        _ => null(),
    }
}

/// # Safety
///
/// Each pointer is null, or can be written.
unsafe extern "C" fn module_table(
    module: c_uint,
    table: *mut *const AtomicPtr<Slot>,
    size: *mut c_uint,
) -> c_int {
    let index = (module as usize).wrapping_sub(1);
    let Some(&count) = MODULE_SIZES.get(index) else { return 0 };
    // No function has the number 0.
    for (entry, slot) in TABLES[index].iter().zip(&SLOTS[index]).take(count).skip(1) {
        entry.store(std::ptr::from_ref(slot).cast_mut(), SeqCst);
    }
    // SAFETY: the caller's promise.
    unsafe {
        table.as_mut().into_iter().for_each(|table| *table = TABLES[index].as_ptr());
        size.as_mut().into_iter().for_each(|size| *size = count as c_uint);
    }
    1
}

/// The calls of the profiler that the environment names, if any. Call it once.
pub(crate) fn attach() -> Option<Ranges> {
    let path = std::env::var(VARIABLE).ok().filter(|path| !path.is_empty())?;
    let warn =
        |error: &Error| tracing::warn!("labels will not be NVTX ranges: {VARIABLE}: {error}");
    start(&path).inspect_err(warn).ok()
}

fn start(path: &str) -> Result<Ranges> {
    type Start = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    // SAFETY: the variable names a profiler's library for NVTX, which has this function and is never
    // unloaded. `push` and `pop` call that profiler's functions, or do nothing.
    unsafe {
        match Library::find(&[path], &[])?.symbol::<Start>("InitializeInjectionNvtx2")?(
            export_table,
        ) {
            0 => Err(Error::new(ErrorKind::Unsupported, "the profiler did not start")),
            _ => Ok(Ranges::new(push, pop)),
        }
    }
}

/// # Safety
///
/// The name ends in a NUL.
unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: the slot is null, or has a function of the type that NVTX gives it.
    unsafe {
        transmute::<*mut c_void, Option<PushRange>>(SLOTS[0][PUSH].load(SeqCst))
            .map_or(0, |push| push(name))
    }
}

extern "C" fn pop() -> c_int {
    // SAFETY: as in `push`.
    unsafe {
        transmute::<*mut c_void, Option<PopRange>>(SLOTS[0][POP].load(SeqCst))
            .map_or(0, |pop| pop())
    }
}
