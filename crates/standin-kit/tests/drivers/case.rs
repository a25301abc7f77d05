//! One test on one vendor's stand-ins, and the child processes that it starts.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use standin_kit::{Standins, Vendor};

/// Set in a child, to the folder of its parent's case.
const CHILD: &str = "STANDIN_TEST_FOLDER";
const STARTED: &str = "the child has started";
/// A child that hangs is ended by `SIGALRM` after this long.
const PATIENCE_SECONDS: u32 = 300;

pub(crate) struct Case {
    pub(crate) vendor: Vendor,
    test: &'static str,
    standins: Standins,
    variables: Vec<(&'static str, OsString)>,
    /// Only the parent has one.
    scratch: Option<tempfile::TempDir>,
}

impl Case {
    pub(crate) fn new(vendor: Vendor, path: &'static str) -> Self {
        Self {
            vendor,
            test: path.split_once("::").unwrap().1,
            standins: Standins::built().unwrap().only(vendor),
            variables: Vec::new(),
            scratch: env::var_os(CHILD).is_none().then(|| tempfile::tempdir().unwrap()),
        }
    }

    /// The same test with a folder of its own, for a second child that runs beside the first.
    pub(crate) fn again(&self) -> Self {
        let scratch = self.scratch.as_ref().map(|_| tempfile::tempdir().unwrap());
        Self {
            standins: self.standins.clone(),
            variables: self.variables.clone(),
            scratch,
            ..*self
        }
    }

    pub(crate) fn pick<T>(&self, cuda: T, rocm: T) -> T {
        if self.vendor == Vendor::Cuda { cuda } else { rocm }
    }

    pub(crate) fn standins(&mut self, change: impl FnOnce(Standins) -> Standins) -> &mut Self {
        self.standins = change(self.standins.clone());
        self
    }

    pub(crate) fn env(&mut self, name: &'static str, value: impl Into<OsString>) -> &mut Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Gives the machine cards of this vendor's usual model, such as `*2` or `(memory=4GiB)`.
    pub(crate) fn cards(&mut self, suffix: &str) -> &mut Self {
        self.env("STANDIN_DEVICES", format!("{}{suffix}", self.pick("h100", "mi300x")))
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.scratch
            .as_ref()
            .map_or_else(|| env::var_os(CHILD).unwrap().into(), |s| s.path().into())
    }

    /// The folder that holds the stand-ins.
    pub(crate) fn library_folder(&self) -> PathBuf {
        self.standins.folder().unwrap()
    }

    /// Has every call written to a file, which [`calls`](Self::calls) reads.
    pub(crate) fn logged(&mut self) -> &mut Self {
        self.env("STANDIN_LOG", self.folder().join("calls"))
    }

    pub(crate) fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.folder().join("calls")).unwrap().lines().map(Into::into).collect()
    }

    /// Runs a program on the stand-ins, with none of this process's settings for GPUs.
    pub(crate) fn run<S: AsRef<OsStr>>(&self, program: impl AsRef<Path>, arguments: &[S]) -> Ended {
        let mut command = Command::new(program.as_ref());
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let is_setting = ["STREX_", "STANDIN_", "TF_"].iter().any(|s| name.starts_with(s));
            if is_setting || name.ends_with("_VISIBLE_DEVICES") {
                command.env_remove(name);
            }
        }
        command.args(arguments).envs(self.standins.env().unwrap());
        command.env(CHILD, self.folder()).env("STREX_LOCK_DIR", self.folder());
        let limit = || {
            // SAFETY: both calls are safe between `fork` and `exec`, and the pointer is to a local.
            unsafe {
                libc::alarm(PATIENCE_SECONDS);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            }
            Ok(())
        };
        // SAFETY: as above.
        let output =
            unsafe { command.pre_exec(limit) }.envs(self.variables.clone()).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ended { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub(crate) fn strex(&self, arguments: &[&str]) -> Ended {
        self.run(strex_program(), arguments)
    }

    /// Runs the body in a new process, which is this test again. There any panic aborts, even one
    /// that would be caught, as under `panic = "abort"`; and the process exits after the body.
    ///
    /// The child runs the first body that it reaches, so a test has only one.
    pub(crate) fn child(&self, body: impl FnOnce()) -> Ended {
        self.child_under(&[], body)
    }

    /// As [`child`](Self::child), as the command of `strex` with these arguments.
    pub(crate) fn child_under(&self, strex_arguments: &[&str], body: impl FnOnce()) -> Ended {
        if self.scratch.is_none() {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic);
                std::process::abort();
            }));
            println!("{STARTED}");
            body();
            std::process::exit(0);
        }
        let this = env::current_exe().unwrap();
        let again = [this.to_str().unwrap(), "--exact", self.test, "--nocapture"];
        let ended = match strex_arguments {
            [] => self.run(&this, &again[1..]),
            _ => self.strex(&[strex_arguments, &again].concat()),
        };
        assert!(ended.stdout.contains(STARTED), "{ended}");
        ended
    }
}

/// The `strex` command, which Cargo puts beside the `deps` folder that holds this program.
fn strex_program() -> PathBuf {
    let program = env::current_exe().unwrap().parent().unwrap().with_file_name("strex");
    assert!(program.exists(), "{} is not built; run `cargo build -p strex-cli`", program.display());
    program
}

/// How a child ended.
#[must_use]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn succeeds(&self) -> &Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// It succeeded, and had nothing to say on standard error.
    #[track_caller]
    pub(crate) fn is_clean(&self) -> &Self {
        assert_eq!(self.succeeds().stderr, "");
        self
    }

    /// Standard error has each of the phrases.
    #[track_caller]
    pub(crate) fn says(&self, phrases: &[&str]) -> &Self {
        assert_has(&self.stderr, phrases);
        self
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Ended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n--- stdout\n{}\n--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl std::fmt::Display, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
