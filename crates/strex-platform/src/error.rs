//! The one error type of the runtime and its backends.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// The result of a call to strex.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The platform's driver is not installed, or it sees no device. This is ordinary.
    Absent,
    /// The driver is installed but unusable: it is too old, lacks a symbol or fails to start.
    BrokenDriver,
    /// There is no platform, device or kernel of that name or number.
    NotFound,
    /// The call cannot be made with these arguments, or in this state.
    InvalidArgument,
    /// The backend or the device lacks the capability.
    Unsupported,
    /// Device or pinned memory ran out. The device is still usable.
    OutOfMemory,
    /// A kernel did not compile. The message holds the compiler's log.
    Compile,
    /// A driver call failed, and had no effect. The device is still usable.
    Driver,
    /// The device has faulted, and every later call on it fails.
    DeviceLost,
    /// The process was forked after strex had started, or it is exiting.
    ProcessGone,
    /// The program's own code, which strex was running, panicked, gave up or ran out of time. A
    /// collective whose other ranks are gone or late gives this too.
    Aborted,
}

/// An [`ErrorKind`] with a message that names the cause.
///
/// Clones are cheap, so that one fault can reach every waiter. `Debug` prints the message as it is,
/// so a compiler's log stays readable when `main` returns the error.
///
/// # Examples
///
/// Add what your own code was doing, and still let the caller act on the kind:
///
/// ```
/// # use strex_platform::{Error, ErrorKind};
/// # let error = Error::new(ErrorKind::OutOfMemory, "the card is full");
/// let error = error.context("loading layer 7");
/// assert_eq!(error.to_string(), "loading layer 7: the card is full");
/// assert_eq!(error.kind(), ErrorKind::OutOfMemory);
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    detail: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// Makes an error from its message.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Inner { kind, message: message.to_string(), detail: None }))
    }

    /// Attaches a typed value, which [`detail`](Self::detail) gives back.
    #[must_use]
    pub fn with_detail(self, detail: impl StdError + Send + Sync + 'static) -> Self {
        let (kind, message) = (self.kind(), self.0.message.clone());
        Self(Arc::new(Inner { kind, message, detail: Some(Arc::new(detail)) }))
    }

    /// Puts what was being done in front of the message, and keeps the kind and the detail.
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        let (kind, detail) = (self.kind(), self.0.detail.clone());
        Self(Arc::new(Inner { kind, message: format!("{doing}: {self}"), detail }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The typed value behind the message, such as the figures of an allocation that failed.
    pub fn detail<T: StdError + 'static>(&self) -> Option<&T> {
        self.0.detail.as_deref()?.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_detail() {
        let error =
            Error::new(ErrorKind::Driver, "refused").with_detail(fmt::Error).context("mapping");
        assert_eq!(format!("{error:?}"), "Driver: mapping: refused");
        assert_eq!(error.detail(), Some(&fmt::Error));
        assert!(error.detail::<std::io::Error>().is_none());
    }
}
