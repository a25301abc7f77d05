//! strex's errors as CubeCL's.

use cubecl_environment::backtrace::BackTrace;
use cubecl_server::compiler::CompilationError;
use cubecl_server::driver::DevicePoison;
use cubecl_server::server::{IoError, LaunchError, ServerError};
use strex::{Error, ErrorKind, OutOfMemory};

pub(crate) type Outcome<T = ()> = Result<T, ServerError>;

/// Turns the error of a strex call into the one that CubeCL's callers test for.
pub(crate) trait Convert<T> {
    fn convert(self) -> Outcome<T>;
}

impl<T> Convert<T> for strex::Result<T> {
    fn convert(self) -> Outcome<T> {
        self.map_err(|error| convert(&error))
    }
}

fn convert(error: &Error) -> ServerError {
    let (reason, backtrace) = (error.to_string(), BackTrace::capture());
    match (error.kind(), error.detail::<OutOfMemory>()) {
        (ErrorKind::DeviceLost | ErrorKind::Aborted | ErrorKind::ProcessGone, _) => {
            DevicePoison { reason, backtrace }.into()
        }
        (ErrorKind::Compile, _) => {
            LaunchError::from(CompilationError::Generic { reason, backtrace }).into()
        }
        // CubeCL's out-of-memory error has no field for strex's figures and remedy, so those go in
        // a second error.
        (_, Some(report)) => {
            let own = IoError::OutOfMemory {
                size: report.requested_bytes(),
                backtrace: backtrace.clone(),
            };
            ServerError::Several { errors: vec![own.into(), generic(reason)], backtrace }
        }
        (ErrorKind::OutOfMemory, None) => LaunchError::OutOfMemory { reason, backtrace }.into(),
        _ => ServerError::Generic { reason, backtrace },
    }
}

pub(crate) fn generic(reason: impl Into<String>) -> ServerError {
    ServerError::Generic { reason: reason.into(), backtrace: BackTrace::capture() }
}

pub(crate) fn invalid(message: impl Into<String>) -> ServerError {
    ServerError::Validation { message: message.into(), backtrace: BackTrace::capture() }
}
