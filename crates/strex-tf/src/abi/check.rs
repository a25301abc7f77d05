//! Turns the declarations into C++ assertions, and compiles them against TensorFlow's headers.

use std::ffi::c_void;
use std::io::Write;
use std::mem::MaybeUninit;
use std::process::{Command, Stdio};

use super::{SE_MAJOR, Slot, Status, Text, Versioned, functions, structs};
use crate::executor::{Event, Timer};
use crate::plugin::Opened;

const PREAMBLE: &str = r#"
#include <type_traits>
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
template <class R, class... P> using Function = R (*)(P...);
"#;

/// A type with a counterpart in C.
pub(super) trait InC {
    fn spelling() -> String;
}

macro_rules! named {
    ($($type:ty = $name:expr),*) => {$(
        impl $crate::abi::check::InC for $type {
            fn spelling() -> String {
                $name.to_owned()
            }
        }
    )*};
}
pub(super) use named;

named!(() = "void", c_void = "void", bool = "bool", f64 = "double", usize = "size_t");
named!(u8 = "uint8_t", u32 = "uint32_t", u64 = "uint64_t");
named!(i8 = "int8_t", i32 = "int32_t", i64 = "int64_t");
named!(Text = "const char*", Status = "TF_Status*", Opened = "void");
// TensorFlow never looks into these, so it has no `const` for them.
named!(&strex::Stream = "SP_Stream", &Event = "SP_Event", &Timer = "SP_Timer");
named!(strex::Stream = "SP_Stream_st", Event = "SP_Event_st", Timer = "SP_Timer_st");

macro_rules! wrappers {
    ($($type:ty = $format:literal),*) => {$(
        impl<T: InC> InC for $type {
            fn spelling() -> String {
                format!($format, T::spelling())
            }
        }
    )*};
}

wrappers!(*const T = "{} const*", *mut T = "{}*", &mut T = "{}*", Box<T> = "{}*", Slot<T> = "{}*");
wrappers!(Option<T> = "{}", MaybeUninit<T> = "{}");

impl<T: InC + Versioned> InC for &T {
    fn spelling() -> String {
        <*const T>::spelling()
    }
}

macro_rules! functions_of {
    ($(($($parameter:ident)*))*) => {$(
        impl<R: InC, $($parameter: InC),*> InC for unsafe extern "C" fn($($parameter),*) -> R {
            fn spelling() -> String {
                format!("Function<{}>", [R::spelling(), $($parameter::spelling()),*].join(", "))
            }
        }
    )*};
}

functions_of!(() (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G));

pub(super) fn has_type<T: InC>(expression: &str) -> String {
    format!("std::is_same_v<decltype({expression}), {}>", T::spelling())
}

pub(super) fn layout<S: InC>() -> String {
    format!("sizeof({0}) == {1} && offsetof({0}, struct_size) == 0", S::spelling(), size_of::<S>())
}

pub(super) fn field<S: InC, T: InC>(name: &str, offset: usize) -> String {
    let (owner, name, size) = (S::spelling(), name.trim_start_matches("r#"), size_of::<T>());
    let typed = has_type::<T>(&format!("{owner}::{name}"));
    format!("{typed} && offsetof({owner}, {name}) == {offset} && sizeof({owner}::{name}) == {size}")
}

#[test]
#[ignore = "needs TensorFlow's headers in STREX_TENSORFLOW_INCLUDE"]
fn every_declaration_matches_the_headers() {
    let include = std::env::var("STREX_TENSORFLOW_INCLUDE").expect("STREX_TENSORFLOW_INCLUDE");
    let version = vec![format!("SE_MAJOR == {SE_MAJOR}")];
    let all = [version, super::assertions(), structs::assertions(), functions::assertions()];
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-I", &include, "-x", "c++", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    source.write_all(PREAMBLE.as_bytes()).unwrap();
    for assertion in all.concat() {
        writeln!(source, "static_assert({assertion}, {assertion:?});").unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success(), "the compiler named what differs");
    println!("{} assertions hold", all.concat().len());
}
