//! `strex devices` and `strex describe`, run as a user runs them.

mod describe;
mod devices;

use std::io::Write;
use std::process::{Command, Stdio};

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Outcome {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }
}

/// Runs the command with these variables alone, on a machine with no vendor's driver.
fn strex(args: &[&str], variables: &[(&str, &str)], input: &[u8]) -> Outcome {
    let no_drivers = tempfile::tempdir().unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_strex"))
        .args(args)
        .env_clear()
        .env("STREX_DRIVER_PATH", no_drivers.path())
        .envs(variables.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}
