//! Checking what kernels do, on a backend that runs them on the CPU.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::{Argument, Error, ErrorKind, FunctionHandle, Grid, Result, Source, StreamHandle};

/// A kind of bug that the sanitizer looks for. It prints as its name in `STREX_SANITIZE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Check {
    /// An access outside a buffer, a view or an array, or one that is misaligned.
    Bounds,
    /// A write to a buffer that was declared as read, or an access to one that was not declared.
    Declarations,
    /// Two threads use the same bytes, one of them writes, and nothing orders them.
    Races,
    /// A read of memory that nothing has written.
    Uninitialised,
    /// Threads wait at different barriers, or a lane does not reach a warp function.
    Barriers,
    /// An argument of the wrong kind, or a block that the kernel or the card cannot have.
    Launches,
}

impl Check {
    const NAMES: [(Self, &str); 6] = [
        (Self::Bounds, "bounds"),
        (Self::Declarations, "declarations"),
        (Self::Races, "races"),
        (Self::Uninitialised, "uninitialised"),
        (Self::Barriers, "barriers"),
        (Self::Launches, "launches"),
    ];

    const fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

/// The checks that are turned on. `true` converts to all of them, and `false` to none.
///
/// ```
/// use strex_platform::{Check, Checks};
///
/// let checks = Checks::all().without(Check::Races);
/// assert_eq!("no-races".parse::<Checks>()?, checks);
/// assert_eq!("bounds".parse::<Checks>()?, Checks::none().with(Check::Bounds));
/// # Ok::<(), strex_platform::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Checks(u32);

impl Checks {
    /// Every check.
    pub const fn all() -> Self {
        Self((1 << Check::NAMES.len()) - 1)
    }

    /// No check, which turns the sanitizer off.
    pub const fn none() -> Self {
        Self(0)
    }

    /// Turns one check on.
    pub const fn with(self, check: Check) -> Self {
        Self(self.0 | check.bit())
    }

    /// Turns one check off.
    pub const fn without(self, check: Check) -> Self {
        Self(self.0 & !check.bit())
    }

    /// Whether that check is on.
    #[inline]
    pub const fn contains(self, check: Check) -> bool {
        self.0 & check.bit() != 0
    }
}

impl From<bool> for Checks {
    fn from(is_on: bool) -> Self {
        if is_on { Self::all() } else { Self::none() }
    }
}

/// Reads `1` or `0`, a list of the checks to turn on, or a list of those to turn off, each after
/// `no-`. Letter case and spaces do not matter.
impl FromStr for Checks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase().replace('_', "-").replace("ized", "ised");
        let mut checks = None;
        for word in text.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty()) {
            let name = word.strip_prefix("no-").unwrap_or(word);
            let named = Check::NAMES.iter().find(|(_, known)| *known == name);
            checks = Some(match (word, named) {
                ("1" | "true" | "yes" | "on" | "all", _) => Self::all(),
                ("0" | "false" | "no" | "off" | "none", _) => Self::none(),
                (_, Some(&(check, _))) if name == word => checks.unwrap_or(Self(0)).with(check),
                (_, Some(&(check, _))) => checks.unwrap_or(Self::all()).without(check),
                (_, None) => {
                    let known = Check::NAMES.map(|(_, name)| name).join(", ");
                    let message = format!("{name:?} is not a check; the checks are {known}");
                    return Err(Error::new(ErrorKind::InvalidArgument, message));
                }
            });
        }
        Ok(checks.unwrap_or_default())
    }
}

/// Prints `all`, `none` or a list, each of which parses again.
impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = Check::NAMES.iter().filter(|(check, _)| self.contains(*check));
        match Vec::from_iter(on.map(|(_, name)| *name)) {
            names if names.is_empty() => f.pad("none"),
            _ if *self == Self::all() => f.pad("all"),
            names => f.pad(&names.join(",")),
        }
    }
}

/// A bug that the sanitizer found. It is the [`detail`](Error::detail) of the error that reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    check: Check,
    message: String,
}

impl Finding {
    /// Describes a bug.
    pub fn new(check: Check, message: impl Into<String>) -> Self {
        Self { check, message: message.into() }
    }

    /// The check that found it.
    pub fn check(&self) -> Check {
        self.check
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Finding {}

/// What a program says of a launch: the types of its arguments, and the buffers that it uses.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Declarations {
    /// The type of each argument.
    pub arguments: Vec<ArgumentType>,
    /// The buffers and views, whether they are arguments or are reached through one.
    pub buffers: Vec<DeclaredBuffer>,
}

/// The type of an argument in the program. Names are those of [`std::any::type_name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentType {
    /// A value of the type with this name.
    Value(&'static str),
    /// A pointer to elements of the type with this name.
    Buffer(&'static str),
    /// A null pointer.
    Null,
    /// Bytes whose type is not known.
    Bytes,
}

/// Memory that a launch may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeclaredBuffer {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether the kernel may write it.
    pub writes: bool,
    /// The index of the argument that points to it, if one does.
    pub argument: Option<usize>,
    /// Whether it is a whole buffer whose length can [change](Sanitizer::set_length). The kernel may
    /// then also use what the buffer has gained by the time that it runs.
    pub grows: bool,
}

impl DeclaredBuffer {
    /// Declares memory that no argument points to.
    pub fn new(range: Range<u64>, writes: bool) -> Self {
        Self { range, writes, argument: None, grows: false }
    }
}

/// Checking every access of a kernel. The rules of [`Executor`](crate::Executor) hold here.
///
/// The backend follows which bytes of the watched buffers have been written, through its own copies
/// and fills too. All other memory counts as written.
pub trait Sanitizer {
    /// As [`Compiler::compile_source`](crate::Compiler::compile_source), for
    /// [`launch_checked`](Self::launch_checked).
    fn compile_checked(&self, source: &Source) -> Result<Vec<u8>>;

    /// Whether the backend's own reports name buffers, so that it wants their labels even when no
    /// kernel is checked.
    fn wants_labels(&self) -> bool {
        false
    }

    /// Notes a new buffer, in place of any that starts at the same address. If it is `unwritten`, a
    /// kernel may not read a byte of it until that byte is written.
    fn watch(&self, range: Range<u64>, label: Option<String>, unwritten: bool);

    /// Notes that the buffer which starts at this address is dropped. Queued work may still use it.
    fn unwatch(&self, address: u64);

    /// Queues a note that memory has been written by work that the backend cannot follow.
    ///
    /// # Safety
    ///
    /// The stream is live.
    unsafe fn assume_written(&self, stream: StreamHandle, range: Range<u64>) -> Result<()>;

    /// Queues a note that a watched buffer was resized. `range` is its new extent, within the range
    /// that [`watch`](Self::watch) was given. The bytes beyond it count as unwritten.
    ///
    /// # Safety
    ///
    /// The stream is live.
    unsafe fn set_length(&self, stream: StreamHandle, range: Range<u64>) -> Result<()> {
        let _ = (stream, range);
        Ok(())
    }

    /// As [`Modules::launch`](crate::Modules::launch), for a kernel from
    /// [`compile_checked`](Self::compile_checked).
    ///
    /// A bug is an error with a [`Finding`]. One in the arguments fails this call. One in the kernel
    /// stops it before the access, and loses the device.
    ///
    /// # Safety
    ///
    /// As for `Modules::launch`. The declared buffers are memory that the kernel may use.
    unsafe fn launch_checked(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
        declarations: Declarations,
        checks: Checks,
    ) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Checks>().unwrap();
        let fewer = Checks::all().without(Check::Races).without(Check::Uninitialised);
        for text in ["no-races,no-uninitialised", "1, NO_RACES no-uninitialized\r\n"] {
            assert_eq!(read(text), fewer, "{text}");
        }
        for checks in [fewer, Checks::all(), Checks::none()] {
            assert_eq!(read(&checks.to_string()), checks);
        }
        assert_eq!([read("On"), read("0"), read(" ")], [true, false, false].map(Checks::from));
        let error = "bounds,racing".parse::<Checks>().unwrap_err().to_string();
        assert!(error.starts_with("\"racing\" is not a check; the checks are bounds, "), "{error}");
    }
}
