//! Tables of C functions that return a status, in which zero is success.

use std::ffi::c_int;
use std::fmt;

/// A call that did not succeed. The status may be any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The symbol that was called.
    pub call: &'static str,
    /// What it returned.
    pub status: c_int,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with status {}", self.call, self.status)
    }
}

/// The result of raw calls.
pub type Outcome<T = ()> = Result<T, Failure>;

/// A function as a table declares it, for tests to check against a vendor's header.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The symbol.
    pub name: &'static str,
    /// Each parameter's type, as it is written in Rust.
    pub parameters: &'static [&'static str],
}

/// The text in a buffer that C code filled, up to its first NUL.
pub fn text(buffer: &[u8]) -> String {
    let bytes = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim().to_owned()
}

/// Declares tables of functions, each with `load`, `declarations` and a method for each function.
///
/// In `struct Table { fn f(x: T); }` the symbol is `f`. `struct Table(Names) { … }` also declares
/// `Names`, through which the caller of `load` names each symbol.
#[doc(hidden)]
#[macro_export]
macro_rules! symbols {
    ($($(#[$doc:meta])* $vis:vis struct $table:ident $(($names:ident))? { $($calls:tt)* })*) => {$(
        $crate::symbols!(@table [$(#[$doc])*] $vis $table $($calls)*);
        $crate::symbols!(@load $vis $table [$($names)?] $($calls)*);
    )*};

    (@table [$($doc:tt)*] $vis:vis $table:ident $(fn $f:ident($($a:ident: $t:ty),*);)*) => {
        $($doc)*
        #[derive(Debug)]
        #[allow(non_snake_case)]
        $vis struct $table {
            $($f: (unsafe extern "C" fn($($t),*) -> ::std::ffi::c_int, &'static str),)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {$(
            /// Calls the symbol.
            ///
            /// # Safety
            ///
            /// The arguments meet the vendor's rules for it.
            #[inline]
            $vis unsafe fn $f(&self, $($a: $t),*) -> $crate::Outcome {
                // SAFETY: `load` vouched for the signature, and the caller does for the arguments.
                match unsafe { (self.$f.0)($($a),*) } {
                    0 => Ok(()),
                    status => Err($crate::Failure { call: self.$f.1, status }),
                }
            }
        )*}
    };

    (@load $vis:vis $table:ident [] $(fn $f:ident($($a:ident: $t:ty),*);)*) => {
        $crate::symbols!(@impl $vis $table [] $($f stringify!($f), [$($t),*])*);
    };

    (@load $vis:vis $table:ident [$names:ident] $(fn $f:ident($($a:ident: $t:ty),*);)*) => {
        #[doc = concat!("A vendor's symbol for each function of [`", stringify!($table), "`].")]
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs)]
        $vis struct $names { $($vis $f: &'static str,)* }

        $crate::symbols!(@impl $vis $table [names: &$names] $($f names.$f, [$($t),*])*);
    };

    (@impl $vis:vis $table:ident [$($names:tt)*] $($f:ident $name:expr, [$($t:ty),*])*) => {
        impl $table {
            /// Finds every symbol, or names one that is missing.
            ///
            /// # Safety
            ///
            /// The library's symbols have the declared signatures.
            $vis unsafe fn load(library: &$crate::Library, $($names)*) -> $crate::__Result<Self> {
                // SAFETY: the caller vouches for the signatures.
                unsafe { Ok(Self { $($f: (library.symbol($name)?, $name),)* }) }
            }

            /// Each symbol, with its signature.
            #[allow(dead_code)]
            $vis fn declarations($($names)*) -> Vec<$crate::Declaration> {
                vec![$($crate::Declaration { name: $name, parameters: &[$(stringify!($t)),*] }),*]
            }
        }
    };
}

/// Declares constants, and a list of their names and values for tests to check against a header.
#[doc(hidden)]
#[macro_export]
macro_rules! constants {
    ($(#[$doc:meta])* $vis:vis const $list:ident; $($name:ident: $t:ty = $value:expr;)*) => {
        $(#[allow(missing_docs, non_upper_case_globals)] $vis const $name: $t = $value;)*
        $(#[$doc])*
        #[allow(dead_code)]
        $vis const $list: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}
