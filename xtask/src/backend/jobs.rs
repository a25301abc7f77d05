//! Running tests, each in a process of its own under `strex run`, and judging how they ended.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use super::Variables;
use super::table::Tally;

/// The least accuracy, in percent, at which the digits example has worked.
const ACCURACY: f32 = 95.0;

/// What a job must do to pass.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    /// Succeed, and say in libtest's words that one test passed.
    OneTest,
    /// Succeed, and report in `strex check`'s JSON that one check passed.
    OneCheck,
    /// Succeed, and end with the digits example's accuracy.
    Accuracy,
    /// Exit with status 1, and an error that has these words.
    Refusal(&'static str),
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    Skipped(String),
    Failed,
}

pub(super) struct Job {
    pub(super) name: String,
    command: Vec<OsString>,
    variables: Variables,
    folder: PathBuf,
    expect: Expect,
    takes_a_slot: bool,
}

impl Job {
    pub(super) fn new(name: &str, program: &Path, arguments: &[&str], expect: Expect) -> Self {
        let command =
            [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
        Self {
            name: name.into(),
            command,
            variables: Vec::new(),
            folder: ".".into(),
            expect,
            takes_a_slot: true,
        }
    }

    pub(super) fn with(self, variables: &Variables) -> Self {
        Self { variables: variables.clone(), ..self }
    }

    pub(super) fn within(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    /// Runs it without `strex run`, which would show it only one card.
    pub(super) fn on_every_card(self) -> Self {
        Self { takes_a_slot: false, ..self }
    }

    /// Gives the verdict and all that the job printed.
    fn run(&self, strex: &Path) -> (Verdict, String) {
        let runner = [strex.into(), "run".into(), "--".into()];
        let words = [if self.takes_a_slot { &runner[..] } else { &[] }, &self.command].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.variables.clone());
        match command.current_dir(&self.folder).output() {
            Ok(output) => {
                let [stdout, stderr] =
                    [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
                let verdict = self.expect.judge(output.status.code(), &stdout, &stderr);
                (verdict, format!("{stdout}{stderr}{}", output.status))
            }
            Err(error) => (Verdict::Failed, format!("cannot start {}: {error}", strex.display())),
        }
    }
}

impl Expect {
    fn judge(self, code: Option<i32>, stdout: &str, stderr: &str) -> Verdict {
        let report: Value = serde_json::from_str(stdout).unwrap_or_default();
        let skipped_test =
            || stderr.lines().find_map(|line| line.split_once("SKIPPED ")?.1.split_once(": "));
        let skip = match report["skipped"] == 1 {
            true => report["checks"][0]["reason"].as_str(),
            false => skipped_test().map(|(_, reason)| reason),
        };
        if let (Some(0), Some(reason)) = (code, skip) {
            return Verdict::Skipped(reason.into());
        }
        let passed = match self {
            Self::OneTest => code == Some(0) && stdout.contains(" 1 passed;"),
            Self::OneCheck => code == Some(0) && report["passed"] == 1,
            Self::Accuracy => code == Some(0) && accuracy(stdout).is_some_and(|n| n >= ACCURACY),
            Self::Refusal(words) => code == Some(1) && stderr.contains(words),
        };
        if passed { Verdict::Passed } else { Verdict::Failed }
    }
}

fn accuracy(stdout: &str) -> Option<f32> {
    stdout.trim_end().rsplit_once("accuracy ")?.1.strip_suffix('%')?.parse().ok()
}

/// Runs as many jobs at once as there are cores; `strex run` holds back those that no GPU has room for.
pub(super) fn run_all(strex: &Path, tier: &str, jobs: &[Job]) -> Tally {
    let (queue, tally) = (Mutex::new(jobs.iter()), Mutex::new(Tally::default()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(job) = next() {
            let ((verdict, printed), name) = (job.run(strex), job.name.clone());
            let mut tally = tally.lock().unwrap();
            match verdict {
                Verdict::Passed => {
                    println!("{tier}: {name} ... ok");
                    tally.passed += 1;
                }
                Verdict::Skipped(reason) => {
                    println!("{tier}: {name} ... skipped");
                    tally.skipped.push((name, reason));
                }
                Verdict::Failed => {
                    println!("{tier}: {name} ... FAILED\n{printed}\n");
                    tally.failed.push(name);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    tally.into_inner().unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSED: &str = "test result: ok. 1 passed; 0 failed";

    #[test]
    fn a_skip_or_a_run_of_no_test_is_not_a_pass() {
        let judge = |code, stdout, stderr| Expect::OneTest.judge(code, stdout, stderr);
        assert_eq!(judge(Some(0), PASSED, ""), Verdict::Passed);
        assert_eq!(
            judge(Some(0), PASSED, "SKIPPED a::b: no GPU\n"),
            Verdict::Skipped("no GPU".into())
        );
        assert_eq!(judge(Some(0), "test result: ok. 0 passed; 0 failed", ""), Verdict::Failed);
        assert_eq!(judge(None, PASSED, "SKIPPED a: no GPU\n"), Verdict::Failed);
    }

    #[test]
    fn a_skipped_check_is_not_a_pass() {
        let judge = |stdout| Expect::OneCheck.judge(Some(0), stdout, "");
        assert_eq!(judge(r#"{"passed": 1, "skipped": 0}"#), Verdict::Passed);
        let skipped = r#"{"passed": 0, "skipped": 1, "checks": [{"reason": "one card"}]}"#;
        assert_eq!(judge(skipped), Verdict::Skipped("one card".into()));
        assert_eq!(judge(""), Verdict::Failed);
    }

    #[test]
    fn a_program_must_do_more_than_exit() {
        assert_eq!(Expect::Accuracy.judge(Some(0), "accuracy 97.2%\n", ""), Verdict::Passed);
        assert_eq!(Expect::Accuracy.judge(Some(0), "accuracy 10.0%\n", ""), Verdict::Failed);
        assert_eq!(Expect::Refusal("lib").judge(Some(1), "", "no lib"), Verdict::Passed);
        assert_eq!(Expect::Refusal("lib").judge(None, "", "no lib"), Verdict::Failed);
    }
}
