//! How a call ends. The statuses here have the same number in `CUresult` and `hipError_t`.

use std::ffi::{CStr, c_int};

use strex_platform::{Error, ErrorKind};

use crate::Vendor;

pub(crate) type Result<T = ()> = std::result::Result<T, Fault>;

#[derive(Debug, PartialEq)]
pub(crate) enum Fault {
    /// Returned to the caller.
    Status(c_int),
    /// A broken rule, which ends the process.
    Violation(String),
}

macro_rules! statuses {
    ($($name:ident = $code:literal, $cuda:literal, $hip:literal, $text:literal;)*) => {
        $(pub(crate) const $name: Fault = Fault::Status($code);)*

        /// A status's name and description, if the vendor has that status.
        pub(crate) fn describe(vendor: Vendor, code: c_int) -> Option<[&'static CStr; 2]> {
            let (cuda, hip, text) = match code {
                0 => (c"CUDA_SUCCESS", c"hipSuccess", c"no error"),
                4 => (c"CUDA_ERROR_DEINITIALIZED", c"hipErrorDeinitialized", c"shutting down"),
                $($code => ($cuda, $hip, $text),)*
                _ => return None,
            };
            Some([if vendor == Vendor::Nvidia { cuda } else { hip }, text])
        }
    };
}

statuses! {
    INVALID_VALUE = 1, c"CUDA_ERROR_INVALID_VALUE", c"hipErrorInvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"hipErrorOutOfMemory", c"out of memory";
    NO_DEVICE = 100, c"CUDA_ERROR_NO_DEVICE", c"hipErrorNoDevice", c"no device found";
    INVALID_DEVICE = 101, c"CUDA_ERROR_INVALID_DEVICE", c"hipErrorInvalidDevice", c"no such device";
    INVALID_IMAGE = 200, c"CUDA_ERROR_INVALID_IMAGE", c"hipErrorInvalidImage", c"invalid image";
    NO_BINARY = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"hipErrorNoBinaryForGpu", c"wrong target";
    NO_PEER_LINK = 217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"hipErrorPeerAccessUnsupported",
        c"no peer link";
    NOT_FOUND = 500, c"CUDA_ERROR_NOT_FOUND", c"hipErrorNotFound", c"no such symbol";
    NOT_READY = 600, c"CUDA_ERROR_NOT_READY", c"hipErrorNotReady", c"not ready";
    FAULTED = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"hipErrorIllegalAddress", c"a kernel faulted";
    PEER_ALREADY_ENABLED = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
        c"hipErrorPeerAccessAlreadyEnabled", c"peer access is already enabled";
    NOT_SUPPORTED = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"hipErrorNotSupported", c"not supported";
    CAPTURE_INVALIDATED = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        c"hipErrorStreamCaptureInvalidated", c"an earlier error ended the capture";
    CAPTURE_IMPLICIT = 906, c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"hipErrorStreamCaptureImplicit",
        c"the call would wait for a capture";
    UNKNOWN = 999, c"CUDA_ERROR_UNKNOWN", c"hipErrorUnknown", c"unknown error";
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::OutOfMemory => OUT_OF_MEMORY,
            ErrorKind::InvalidArgument => INVALID_VALUE,
            ErrorKind::NotFound => NOT_FOUND,
            ErrorKind::Unsupported => NOT_SUPPORTED,
            ErrorKind::DeviceLost => FAULTED,
            _ => UNKNOWN,
        }
    }
}

/// The violation of using a handle that is not live.
pub(crate) fn unknown(kind: &str, handle: impl std::fmt::LowerHex) -> Fault {
    Fault::Violation(format!("{handle:#x} is not a live {kind}"))
}
