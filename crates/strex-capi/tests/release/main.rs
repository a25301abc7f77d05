//! Builds `symbols.cpp`, which pins the C interface of the releases, against today's library.

#![cfg(target_os = "linux")]

use std::env;
use std::process::Command;

#[test]
fn the_header_and_the_library_have_every_released_symbol() {
    // Cargo builds the library beside this test.
    let library = env::current_exe().unwrap().with_file_name("libstrex_capi.so");
    let output = Command::new("c++")
        .args(["-std=c++17", "-Iinclude", "tests/release/symbols.cpp"])
        .arg(library)
        .args(["-o", concat!(env!("CARGO_TARGET_TMPDIR"), "/released-symbols")])
        .output()
        .expect("this test needs a C++ compiler called c++");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
