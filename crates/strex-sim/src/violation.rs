//! Breaches of the backend contract.

use std::fmt;

use strex_platform::Error;

/// Which rule a call broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ViolationKind {
    /// Two operations share a byte, one of them writes it, and nothing orders them.
    Race,
    /// An operation or a release names memory that was freed, or is not mapped.
    UseAfterFree,
    /// A range runs past its allocation, or is not the kind of memory that the call needs.
    OutOfBounds,
    /// Memory, a module or a graph was released while work that uses it might still run.
    ReleasedInUse,
    /// An event was recorded again, or timed, while it might still be pending.
    PendingEvent,
    /// A call that a capture forbids, or the end of a capture that never began.
    Capture,
    /// A handle is unknown, released or another device's.
    BadHandle,
    /// The arguments break another rule, as in unmapping part of a mapping.
    BadCall,
    /// The host changed the source of an upload between the call and the copy.
    SourceChanged,
}

/// A breach of the contract. It prints the operations involved, the seed and the schedule.
#[derive(Clone, PartialEq, Eq)]
pub struct Violation {
    pub(crate) kind: ViolationKind,
    pub(crate) message: String,
}

impl Violation {
    /// Which rule was broken.
    pub fn kind(&self) -> ViolationKind {
        self.kind
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Violation {}

/// Why a call had no effect.
pub(crate) enum Refusal {
    /// An error that a correct program can meet.
    Error(Error),
    Violation(ViolationKind, String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

/// Returns a violation of that kind, with a formatted message.
macro_rules! violate {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::violation::Refusal::Violation(
            $crate::ViolationKind::$kind,
            format!($($message)*),
        ))
    };
}
pub(crate) use violate;
