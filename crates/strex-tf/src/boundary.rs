//! Errors on their way to and from TensorFlow. Every function that it calls runs in [`attempt`].

use std::ffi::{CStr, CString};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use strex::{Error, ErrorKind, Result};

use crate::abi::*;

/// Runs `body`. An error or a panic goes to `status` or, if that is null, to standard error.
pub(crate) fn attempt<T>(status: Status, body: impl FnOnce() -> Result<T>) -> Option<T> {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => error,
        Err(_) => Error::new(ErrorKind::Driver, "the plugin panicked; see standard error"),
    };
    match api() {
        Ok(api) if !status.0.is_null() => {
            let message = c_string(&format!("strex: {error}"));
            // SAFETY: the status is valid, and the message is copied.
            unsafe { (api.TF_SetStatus)(status, code(error.kind()), (&*message).into()) };
        }
        _ if error.kind() == ErrorKind::ProcessGone => {}
        _ => drop(writeln!(std::io::stderr(), "strex: error: {error}")),
    }
    None
}

/// [`attempt`], where TensorFlow gives no status.
pub(crate) fn logged<T>(body: impl FnOnce() -> Result<T>) -> Option<T> {
    attempt(Status::default(), body)
}

fn code(kind: ErrorKind) -> TF_Code {
    match kind {
        ErrorKind::OutOfMemory => TF_RESOURCE_EXHAUSTED,
        ErrorKind::InvalidArgument => TF_INVALID_ARGUMENT,
        ErrorKind::NotFound => TF_NOT_FOUND,
        ErrorKind::Unsupported => TF_UNIMPLEMENTED,
        ErrorKind::Absent | ErrorKind::BrokenDriver => TF_FAILED_PRECONDITION,
        _ => TF_INTERNAL,
    }
}

/// Makes a call to TensorFlow with a new status, and gives what that holds afterwards.
pub(crate) fn with_status<T>(call: impl FnOnce(&Api, Status) -> T) -> Result<T> {
    let api = api()?;
    // SAFETY: the status lives from the first of these calls to the last, and owns its message.
    unsafe {
        let status = (api.TF_NewStatus)();
        let value = call(api, status);
        let message = || CStr::from_ptr((api.TF_Message)(status.0).0).to_string_lossy();
        let result = match (api.TF_GetCode)(status.0) {
            TF_OK => Ok(value),
            TF_RESOURCE_EXHAUSTED => Err(Error::new(ErrorKind::OutOfMemory, message())),
            _ => Err(invalid(message())),
        };
        (api.TF_DeleteStatus)(status);
        result
    }
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
