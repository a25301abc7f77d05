//! Skipping a test so that it shows, although Rust's harness knows only passes and failures.

use std::io::{self, Write};
use std::{env, fmt, thread};

/// Returns from the test, after writing `SKIPPED <test>: <reason>` to standard error in a way that
/// `cargo test` does not capture. It takes the arguments of [`format!`].
///
/// The test may return `()` or `Result<(), E>`.
///
/// # Panics
///
/// If `STREX_FAIL_ON_SKIP` is set to anything but `0`, `false`, `no`, `off` or nothing. Set it on
/// machines that should be able to run every test.
///
/// ```no_run
/// # let cards = 1;
/// if cards < 2 {
///     strex_test::skip!("needs two GPUs, found {cards}");
/// }
/// ```
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return $crate::skipped(::std::format_args!($($reason)+))
    };
}

/// What a skipped test returns.
#[doc(hidden)]
pub trait Skipped {
    fn value() -> Self;
}

impl Skipped for () {
    fn value() {}
}

impl<T: Skipped, E> Skipped for Result<T, E> {
    fn value() -> Self {
        Ok(T::value())
    }
}

#[doc(hidden)]
#[track_caller]
pub fn skipped<T: Skipped>(reason: fmt::Arguments<'_>) -> T {
    let setting = env::var_os("STREX_FAIL_ON_SKIP").unwrap_or_default().to_ascii_lowercase();
    if !matches!(setting.to_string_lossy().trim(), "" | "0" | "false" | "no" | "off") {
        panic!("this test would be skipped, and STREX_FAIL_ON_SKIP is set: {reason}");
    }
    // The harness names a test's thread after the test. It captures only the printing macros, so a
    // direct write is shown. The text starts with a newline, because the harness may be in the
    // middle of a line.
    let line = format!("\nSKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    let _ = io::stderr().write_all(line.as_bytes());
    T::value()
}
