//! Running tests, each in a process of its own under `strex run`, and judging how they ended.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use super::table::Tally;
use crate::shell::Variables;

/// The least accuracy, in percent, at which the digits example has worked.
const ACCURACY: f32 = 95.0;

/// What a job must do to pass.
#[derive(Clone)]
pub(super) enum Expect {
    /// Succeed, and say in libtest's words that one test passed.
    OneTest,
    /// Succeed, and report in `strex check`'s JSON that one check passed.
    OneCheck,
    /// Succeed, and end with the digits example's accuracy.
    Accuracy,
    /// As `Accuracy`, and print the same losses as this output of another run.
    Training(String),
    /// Give a line for each of these checks, as `strex check` does. Each is judged on its own, and
    /// one that is skipped has failed, unless its name has one of the parts in `may_skip`.
    Checks { names: Vec<String>, may_skip: Vec<&'static str> },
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
    unset: &'static [&'static str],
    folder: PathBuf,
    expect: Expect,
    takes_a_slot: bool,
    /// Why it is not to be run.
    skip: Option<String>,
}

impl Job {
    pub(super) fn new(name: &str, program: &Path, arguments: &[&str], expect: Expect) -> Self {
        let command =
            [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
        Self {
            name: name.into(),
            command,
            variables: Vec::new(),
            unset: &[],
            folder: ".".into(),
            expect,
            takes_a_slot: true,
            skip: None,
        }
    }

    pub(super) fn with(self, variables: &Variables) -> Self {
        Self { variables: variables.clone(), ..self }
    }

    /// Keeps these variables of this process from it.
    pub(super) fn without(self, unset: &'static [&'static str]) -> Self {
        Self { unset, ..self }
    }

    /// Skips it, if there is a reason.
    pub(super) fn skipped(self, skip: Option<String>) -> Self {
        Self { skip, ..self }
    }

    pub(super) fn within(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    /// Runs it without `strex run`, which would show it only one card.
    pub(super) fn on_every_card(self) -> Self {
        Self { takes_a_slot: false, ..self }
    }

    /// Runs it now, and gives the reason if it skips itself.
    pub(super) fn why_skipped(&self, strex: &Path) -> Option<String> {
        self.run(strex).0.into_iter().find_map(|(_, verdict)| match verdict {
            Verdict::Skipped(reason) => Some(reason),
            _ => None,
        })
    }

    /// Gives each verdict with its name, and all that the job printed.
    fn run(&self, strex: &Path) -> (Vec<(String, Verdict)>, String) {
        let only = |verdict| vec![(self.name.clone(), verdict)];
        if let Some(reason) = &self.skip {
            return (only(Verdict::Skipped(reason.clone())), String::new());
        }
        let runner = [strex.into(), "run".into(), "--".into()];
        let words = [if self.takes_a_slot { &runner[..] } else { &[] }, &self.command].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.variables.clone());
        for name in self.unset {
            command.env_remove(name);
        }
        let output = match command.current_dir(&self.folder).output() {
            Ok(output) => output,
            Err(error) => {
                return (
                    only(Verdict::Failed),
                    format!("cannot start {}: {error}", words[0].display()),
                );
            }
        };
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        let verdicts = self.expect.judge_each(&self.name, output.status.code(), &stdout, &stderr);
        (verdicts, format!("{stdout}{stderr}{}", output.status))
    }
}

impl Expect {
    /// One verdict for the job, or else one for each of its checks.
    fn judge_each(
        &self,
        job: &str,
        code: Option<i32>,
        stdout: &str,
        stderr: &str,
    ) -> Vec<(String, Verdict)> {
        let whole = (job.to_owned(), self.judge(code, stdout, stderr));
        let Self::Checks { names, may_skip } = self else { return vec![whole] };
        let mut verdicts = Vec::new();
        for name in names {
            let must_run = !may_skip.iter().any(|part| name.contains(part));
            let verdict = reported(stdout, name).map(|verdict| match verdict {
                Verdict::Skipped(_) if must_run => Verdict::Failed,
                other => other,
            });
            let has_ended = verdict.is_none();
            verdicts.push((format!("{job}: check {name}"), verdict.unwrap_or(Verdict::Failed)));
            // The process ended in this check, and the later ones never began.
            if has_ended {
                break;
            }
        }
        // A crash after the last check is a failure too.
        if whole.1 == Verdict::Failed && verdicts.iter().all(|(_, of)| *of != Verdict::Failed) {
            verdicts.push(whole);
        }
        verdicts
    }

    fn judge(&self, code: Option<i32>, stdout: &str, stderr: &str) -> Verdict {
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
            Self::Training(other) => {
                let is_same = losses(other).next().is_some() && losses(stdout).eq(losses(other));
                is_same && Self::Accuracy.judge(code, stdout, stderr) == Verdict::Passed
            }
            Self::Checks { .. } => code == Some(0),
            Self::Refusal(words) => code == Some(1) && stderr.contains(words),
        };
        if passed { Verdict::Passed } else { Verdict::Failed }
    }
}

/// The verdict on a check, if `strex check` printed one.
fn reported(stdout: &str, check: &str) -> Option<Verdict> {
    stdout.lines().find_map(|line| {
        let (outcome, rest) = line.split_once(' ')?;
        let (name, reason) = rest.split_once(": ").unwrap_or((rest, ""));
        (name.trim() == check).then(|| match outcome {
            "passed" => Verdict::Passed,
            "skipped" => Verdict::Skipped(reason.into()),
            _ => Verdict::Failed,
        })
    })
}

fn losses(stdout: &str) -> impl Iterator<Item = &str> {
    stdout.lines().filter(|line| line.contains(": loss "))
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
            let (verdicts, printed) = job.run(strex);
            let mut tally = tally.lock().unwrap();
            let failures_before = tally.failed.len();
            for (name, verdict) in verdicts {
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
                        println!("{tier}: {name} ... FAILED");
                        tally.failed.push(name);
                    }
                }
            }
            if tally.failed.len() > failures_before {
                println!("{printed}\n");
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
    fn each_check_of_a_suite_is_judged_and_a_crash_fails_the_one_that_was_running() {
        use Verdict::{Failed, Passed, Skipped};
        let names = ["a/x", "a/xy", "b/z"].map(Into::into).into();
        let suite = Expect::Checks { names, may_skip: vec!["xy"] };
        let judge = |code, stdout: &str| -> Vec<_> {
            suite.judge_each("job", code, stdout, "").into_iter().map(|(_, of)| of).collect()
        };
        let (all, skipped) = ("passed  a/x\nskipped a/xy: why: so\npassed  b/z\n", "why: so");
        assert_eq!(judge(Some(0), all), [Passed, Skipped(skipped.into()), Passed]);
        assert_eq!(judge(None, all), [Passed, Skipped(skipped.into()), Passed, Failed]);
        assert_eq!(
            judge(Some(1), "failed  a/x: no\npassed  a/xy\npassed  b/z"),
            [Failed, Passed, Passed]
        );
        let unexpected = "skipped a/x: why\npassed  a/xy\npassed  b/z";
        assert_eq!(judge(Some(0), unexpected), [Failed, Passed, Passed]);
        assert_eq!(judge(Some(86), "passed  a/x\n"), [Passed, Failed]);
        assert_eq!(judge(Some(0), ""), [Failed]);
    }

    #[test]
    fn training_must_give_every_loss_of_the_other_run() {
        let judge = |other: &str, own| Expect::Training(other.into()).judge(Some(0), own, "");
        let run = "epoch  1: loss 0.5000\naccuracy 96.0%\n";
        assert_eq!(judge(&format!("on the CPU\n{run}"), run), Verdict::Passed);
        assert_eq!(judge(&run.replace("5000", "5001"), run), Verdict::Failed);
        assert_eq!(judge(run, "epoch  1: loss 0.5000\naccuracy 94.9%\n"), Verdict::Failed);
        assert_eq!(judge("", "accuracy 96.0%\n"), Verdict::Failed);
    }

    #[test]
    fn a_program_must_do_more_than_exit() {
        assert_eq!(Expect::Accuracy.judge(Some(0), "accuracy 97.2%\n", ""), Verdict::Passed);
        assert_eq!(Expect::Accuracy.judge(Some(0), "accuracy 10.0%\n", ""), Verdict::Failed);
        assert_eq!(Expect::Refusal("lib").judge(Some(1), "", "no lib"), Verdict::Passed);
        assert_eq!(Expect::Refusal("lib").judge(None, "", "no lib"), Verdict::Failed);
    }
}
