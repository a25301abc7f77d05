//! Errors on their way to C. Every exported function does its work in [`attempt`].

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use strex::{Error, ErrorKind, Result};

/// `strex_status`: how a call ended. After a failure, [`strex_last_error`] says more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Status {
    /// It succeeded.
    Ok = 0,
    /// Device memory ran out. The device is still usable.
    OutOfMemory = 1,
    /// An argument is wrong, such as a pointer that is not a live allocation.
    InvalidArgument = 2,
    /// There is no such device, or no usable driver.
    NoDevice = 3,
    /// The driver failed, the device is lost, or the process has forked or is exiting.
    Failed = 4,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs `body`, and turns a panic into an error.
pub(crate) fn attempt<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(|| {
        // After a fork, a thread that no longer exists may hold any of the locks.
        strex_platform::process::check()?;
        body()
    }))
    .unwrap_or_else(|_| Err(Error::new(ErrorKind::Driver, "strex panicked; see standard error")))
}

/// [`attempt`], for a function that returns a status.
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = attempt(body) else { return Status::Ok };
    // A thread that is ending has nowhere to keep the message.
    LAST_ERROR.try_with(|last| last.replace(c_string(&error.to_string()))).ok();
    match error.kind() {
        ErrorKind::OutOfMemory => Status::OutOfMemory,
        ErrorKind::InvalidArgument => Status::InvalidArgument,
        ErrorKind::Absent | ErrorKind::BrokenDriver | ErrorKind::NotFound => Status::NoDevice,
        _ => Status::Failed,
    }
}

/// The message of this thread's last failure, valid until its next one. It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn strex_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn message() -> String {
        // SAFETY: the message is a C string, and is copied at once.
        unsafe { CStr::from_ptr(strex_last_error()) }.to_string_lossy().into_owned()
    }

    #[test]
    fn a_panic_becomes_a_status_and_a_message_for_its_own_thread() {
        assert_eq!(status(|| panic!("on purpose")), Status::Failed);
        assert!(message().contains("panicked"));
        assert_eq!(std::thread::spawn(message).join().unwrap(), "");
    }
}
