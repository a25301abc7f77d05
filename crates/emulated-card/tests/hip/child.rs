//! Running a part of a test in a process of its own, for what needs other settings or ends the process.

use std::process::{Command, ExitStatus};
use std::{env, thread};

const IS_CHILD: &str = "IS_EMULATED_CARD_CHILD";

/// A child that hangs is ended by `SIGALRM` after this long.
const PATIENCE_SECONDS: u32 = 120;

/// Starts the current test again with these variables, and gives that process's exit status and error
/// stream. There the test runs the first `body` that it reaches, and then exits.
pub(crate) fn in_a_child(variables: &[(&str, &str)], body: impl FnOnce()) -> (ExitStatus, String) {
    if env::var_os(IS_CHILD).is_some() {
        // SAFETY: the one pointer is to a temporary.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::alarm(PATIENCE_SECONDS);
        }
        println!("{IS_CHILD}");
        body();
        std::process::exit(0);
    }
    // The harness names a test's thread after the test.
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--ignored", "--nocapture"]);
    let output = child.env(IS_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(IS_CHILD), "no test ran: {output:?}");
    (output.status, String::from_utf8_lossy(&output.stderr).into())
}
