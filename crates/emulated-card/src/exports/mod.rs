//! The C functions that this library defines in place of the system's.
//!
//! The library is preloaded into shells, compilers and every other child of a command. So until a
//! process opens `/dev/kfd`, each function here does only what the system's does.

mod drm;
mod files;

use std::ffi::{CStr, c_void};

/// A function of a library that the process has loaded already.
pub(crate) fn loaded_symbol(libraries: &[&CStr], name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the names are C strings, and with `RTLD_NOLOAD` no initialiser runs.
    let open =
        |file: &&CStr| unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let handles = libraries.iter().map(open).filter(|handle| !handle.is_null());
    // SAFETY: the handle is never closed.
    handles.map(|handle| unsafe { libc::dlsym(handle, name.as_ptr()) }).find(|at| !at.is_null())
}
