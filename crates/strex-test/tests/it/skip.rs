//! Skips are seen from outside: this binary runs one of its own tests in another environment.

use std::env;
use std::process::Command;

use strex_test::{Gpu, gpu_available, require_gpu};

const SUBJECT: &str = "skip::subject";

#[test]
#[ignore = "the other tests of this module run it"]
fn subject() -> Result<(), String> {
    if env::var_os("SKIP_SUBJECT").is_some() {
        let index = require_gpu!(Gpu::cuda());
        return Err(format!("went on with device {index}, available: {}", gpu_available()));
    }
    Ok(())
}

/// Whether the subject passed, and all its output.
fn run(cards: &str, fail_on_skip: &str) -> (bool, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--exact", SUBJECT]).env_clear().env("SKIP_SUBJECT", "");
    command.env("STREX_PLATFORM", "sim").env("STREX_SIM_DEVICES", cards);
    let output = command.env("STREX_FAIL_ON_SKIP", fail_on_skip).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_skip_shows_its_test_and_reason_although_output_is_captured() {
    for off in ["", "0", " False "] {
        let (passed, output) = run("rx7900xtx(name=Radeon)", off);
        let line = format!("SKIPPED {SUBJECT}: needs a CUDA GPU; found Radeon (gfx1100)");
        assert!(passed && output.lines().any(|other| other == line), "{output}");
    }
}

#[test]
fn a_variable_turns_a_skip_into_a_failure() {
    let (passed, output) = run("none", "1");
    assert!(!passed && output.contains("STREX_FAIL_ON_SKIP is set: needs a CUDA GPU"), "{output}");
}

#[test]
fn a_test_that_has_its_gpu_goes_on() {
    let (_, output) = run("mi300x,h100", "1");
    assert!(output.contains("went on with device 1, available: true"), "{output}");
}
