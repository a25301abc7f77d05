//! The commands and flags that releases have offered. Add to the list, and never change it.

use std::process::Command;

/// The help text. The arguments before `--help` are parsed, and nothing is run.
fn help(words: &str) -> String {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = xtask.args(words.split(' ')).arg("--help").output().unwrap();
    assert!(output.status.success(), "cargo xtask {words}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_command_takes_its_flags() {
    for words in [
        "test",
        "test-cuda --require-gpu",
        "test-rocm --require-gpu",
        "build --backend cuda --release",
        "build --backend rocm",
        "build --backend host",
        "build --backend sim",
        "bench allocator",
        "bench runtime",
        "bundle --output bundle.tar.gz --targets compute_70,gfx942 --debug",
        "bundle -o bundle.tar.gz",
        "standins --only cuda",
        "standins --only rocm",
    ] {
        help(words);
    }
}

#[test]
fn test_and_bench_take_arguments_to_pass_on() {
    assert!(help("test").contains("[ARGUMENTS]..."));
    assert!(help("bench").contains("[-- <ARGUMENTS>...]"));
}
