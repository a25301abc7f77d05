//! What releases have offered: flags, JSON keys, variables, and the files that they wrote.
//!
//! Add to these tests at each release. Never change or remove what they pin, and never make the
//! files beside them again: users have such files too. `snapshot.pickle` is only an input, a made-up
//! PyTorch snapshot with one block.

mod flags;
mod json;
mod kernels;
mod settings;
mod trace;

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release");

/// A folder in which `strex` runs with a simulated card, no driver and no inherited setting.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["version-1.trace", "snapshot.pickle"] {
            fs::copy(Path::new(FILES).join(name), folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    /// `strex` with `words`: arguments, and variables as `NAME=value`.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_strex"));
        let kept = env::vars_os().filter(|(name, _)| name == "PATH" || name == "CXX");
        command.current_dir(&self.0).env_clear().envs(kept).env("STREX_PLATFORM", "sim");
        for name in ["STREX_DRIVER_PATH", "STREX_LOCK_DIR", "STREX_CACHE_DIR"] {
            command.env(name, self.0.path());
        }
        for word in words.split_whitespace() {
            match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command
    }

    fn run(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    #[track_caller]
    fn succeeds(&self, words: &str) {
        let output = self.run(words);
        assert!(output.status.success(), "strex {words}: {output:?}");
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        parse(&self.run(words))
    }
}

#[track_caller]
fn parse(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

/// Runs one of this binary's ignored tests in a new process, with these variables alone.
fn child(test: &str, variables: Vec<(&str, std::ffi::OsString)>) -> (bool, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--ignored", "--exact", test]).env_clear().envs(variables).output();
    let Output { status, stdout, stderr } = output.unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(text.contains("running 1 test"), "{text}");
    (status.success(), text)
}
