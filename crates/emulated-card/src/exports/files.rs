//! The C library's functions through which ROCr reaches the device nodes and sysfs.
//!
//! Any other call goes on to an equivalent function of another name. Looking up the C library's own
//! would allocate, which neither an allocator that opens a file nor a signal handler can afford.

use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use crate::driver::{Driver, ioctls};
use crate::topology::SYSFS;

/// A path's text, unless it is null or not UTF-8.
///
/// # Safety
///
/// The path is null or a C string that outlives the result.
unsafe fn text<'a>(path: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?.to_str().ok()
}

/// The file that stands in for one of the driver's in sysfs.
fn redirected(path: Option<&str>) -> Option<CString> {
    let (driver, rest) = (Driver::running()?, path?.strip_prefix(SYSFS)?);
    CString::new([driver.topology.as_os_str().as_bytes(), rest.as_bytes()].concat()).ok()
}

/// Opens the path, if it is the driver's device node or an emulated card's.
fn open_device(path: &str) -> Option<c_int> {
    if path == "/dev/kfd" {
        return Some(Driver::start().open_kfd());
    }
    let number = path.strip_prefix("/dev/dri/renderD")?.parse().ok()?;
    Driver::running()?.open_render_node(number)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: `open` takes a C string.
    let node = unsafe { text(path) }.and_then(open_device);
    // SAFETY: the arguments are the caller's. The mode is read only if the flags say that it has one.
    node.unwrap_or_else(|| unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: `fopen` takes C strings.
    unsafe { libc::fopen64(redirected(text(path)).as_deref().map_or(path, CStr::as_ptr), mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    const FLAGS: c_int = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC;
    // SAFETY: `opendir` takes a C string, and the stream becomes the descriptor's one owner.
    unsafe {
        let other = redirected(text(path));
        let fd = libc::openat(libc::AT_FDCWD, other.as_deref().map_or(path, CStr::as_ptr), FLAGS);
        if fd < 0 { null_mut() } else { libc::fdopendir(fd) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let driver = Driver::running().filter(|driver| ioctls::is_kfd(request) && driver.is_kfd(fd));
    // SAFETY: the caller gives the argument that the request needs, and `errno` is this thread's.
    unsafe {
        match driver.map(|driver| ioctls::answer(driver, request, argument)) {
            None => libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int,
            Some(Ok(())) => 0,
            Some(Err(code)) => {
                *libc::__errno_location() = code;
                -1
            }
        }
    }
}
