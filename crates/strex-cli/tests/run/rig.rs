//! A private lock folder and environment, and commands that hold a slot until they are told to end.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

pub(crate) const STREX: &str = env!("CARGO_BIN_EXE_strex");
pub(crate) const LOCK_FILE: &str = "strex-gpu-slots-1.lock";

/// Prints the three visibility variables and the cap, with `_` for one that is not set.
pub(crate) const REPORT: &str = "echo cuda=${CUDA_VISIBLE_DEVICES-_} hip=${HIP_VISIBLE_DEVICES-_} \
    rocr=${ROCR_VISIBLE_DEVICES-_} cap=${TF_PER_DEVICE_MEMORY_LIMIT_MB-_}";

pub(crate) struct Rig {
    folder: TempDir,
    cards: String,
}

impl Rig {
    /// A machine with these simulated cards.
    pub(crate) fn new(cards: &str) -> Self {
        Self { folder: TempDir::new().unwrap(), cards: cards.into() }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `strex run` with `words`: variables as `NAME=value`, and flags.
    pub(crate) fn runner(&self, words: &str) -> Command {
        let mut command = Command::new(STREX);
        command.arg("run").env_clear().env("PATH", env::var_os("PATH").unwrap());
        command.env("STREX", STREX).env("STREX_LOCK_DIR", self.folder());
        command.env("STREX_PLATFORM", "sim").env("STREX_SIM_DEVICES", &self.cards);
        for word in words.split_whitespace() {
            match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command
    }

    pub(crate) fn shell(&self, words: &str, script: &str) -> Command {
        let mut command = self.runner(words);
        command.args(["--", "sh", "-c", script]);
        command
    }

    /// What a command that must succeed sees.
    #[track_caller]
    pub(crate) fn report(&self, words: &str) -> String {
        succeed(&mut self.shell(words, REPORT))
    }

    /// The status and the message of a runner that must not start its command.
    #[track_caller]
    pub(crate) fn refusal(&self, words: &str) -> (i32, String) {
        let output = self.shell(words, "echo started").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "", "{words}");
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// Asserts that there is no slot for this request now.
    #[track_caller]
    pub(crate) fn assert_full(&self, words: &str) {
        let (status, message) = self.refusal(&format!("--timeout 0 {words}"));
        assert_eq!(status, 124, "{message}");
    }

    /// Starts a command that reports, then keeps its slot until the `Job` is ended or dropped.
    pub(crate) fn start(&self, words: &str) -> Job {
        Job::spawn(&mut self.shell(words, &format!("{REPORT}; read line; exit 0")))
    }

    /// Like `start`, for a request that must fit at once. Gives the report too.
    #[track_caller]
    pub(crate) fn hold(&self, words: &str) -> (Job, String) {
        let mut job = self.start(&format!("--timeout 0 {words}"));
        let report = job.line();
        (job, report)
    }

    /// Waits until `count` requests are in the queue of a machine that is full.
    #[track_caller]
    pub(crate) fn await_queue(&self, count: usize) {
        let phrase = format!(", {count} ahead");
        eventually(|| self.refusal("--timeout 0 --memory 0").1.contains(&phrase));
    }
}

pub(crate) struct Job(Child);

impl Job {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Waits for the next line of output.
    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the command did not start");
        line.trim_end().into()
    }

    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes integers. The pid is our child's until `self` waits for it.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    /// Waits for the process, and leaves its input open for any children that it has.
    pub(crate) fn wait(&mut self) -> ExitStatus {
        let input = self.0.stdin.take();
        let status = self.0.wait().unwrap();
        self.0.stdin = input;
        status
    }

    /// Closes the input, which ends the command.
    pub(crate) fn end(mut self) -> ExitStatus {
        self.0.wait().unwrap()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The output of a command that must succeed with nothing on standard error.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}
