//! `strex check`, run as a user runs it.

use std::process::Command;

use serde_json::{Value, json};

/// The exit status, standard output and standard error, on a machine with no vendor's driver.
fn check(args: &[&str], variables: &[(&str, &str)]) -> (i32, String, String) {
    let no_drivers = tempfile::tempdir().unwrap();
    let kept = ["PATH", "HOME", "XDG_CACHE_HOME", "CXX"];
    let output = Command::new(env!("CARGO_BIN_EXE_strex"))
        .arg("check")
        .args(args)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)))
        .env("STREX_DRIVER_PATH", no_drivers.path())
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn report(args: &[&str], variables: &[(&str, &str)]) -> (i32, Value) {
    let (status, out, err) = check(&[&["--json"], args].concat(), variables);
    (status, serde_json::from_str(&out).unwrap_or_else(|_| panic!("{out}{err}")))
}

fn counts(report: &Value) -> [u64; 3] {
    ["passed", "failed", "skipped"].map(|key| report[key].as_u64().unwrap())
}

fn sim(cards: &str) -> [(&str, &str); 2] {
    [("STREX_PLATFORM", "sim"), ("STREX_SIM_DEVICES", cards)]
}

#[test]
fn every_listed_check_runs_on_the_cpu_of_a_machine_with_no_gpu() {
    let ((status, report), (_, list, _)) = (report(&[], &[]), check(&["--list"], &[]));
    let listed: Vec<_> = list.lines().collect();
    let skips = listed.iter().filter(|name| name.ends_with("between-cards")).count() as u64;
    assert_eq!(
        (status, counts(&report)),
        (0, [listed.len() as u64 - skips, 0, skips]),
        "{report:#}"
    );
    let checks = report["checks"].as_array().unwrap();
    let run: Vec<_> = checks.iter().map(|check| check["name"].as_str().unwrap()).collect();
    assert_eq!(run, listed);
    let reason = "it needs a second card";
    let skip = json!({"name": "copy/between-cards", "outcome": "skipped", "reason": reason});
    assert!(checks.contains(&skip));
    assert_eq!(report["device"]["platform"], "host");
    assert_eq!(report["device"]["is_gpu"], false);
}

#[test]
fn the_text_names_the_device_each_check_and_the_totals() {
    let (status, out, err) = check(&[" Copy/Fills", "copy/between-cards"], &sim("t4"));
    let lines: Vec<_> = out.lines().collect();
    assert!(lines[0].starts_with("/device:GPU:0 on sim (") && lines[0].contains("T4"), "{out}");
    let rest = [
        "passed  copy/fills",
        "skipped copy/between-cards: it needs a second card",
        "1 passed, 0 failed, 1 skipped",
    ];
    assert_eq!((status, &lines[1..], &*err), (0, &rest[..], ""));
}

#[test]
fn a_device_is_chosen_by_its_index_and_hidden_cards_are_left_alone() {
    let [platform, cards] = sim("h100,mi300x");
    let args = ["kernel/waves", "copy/between-cards"];
    let (_, second) = report(&[&args[..], &["--device", "1"]].concat(), &[platform, cards]);
    let (_, alone) = report(&args, &[platform, cards, ("STREX_VISIBLE_DEVICES", "1")]);
    assert_eq!((counts(&second), counts(&alone)), ([2, 0, 0], [1, 0, 1]));
    for report in [second, alone] {
        assert!(report["device"]["description"].as_str().unwrap().contains("MI300X"), "{report}");
    }
}

#[test]
fn a_failure_exits_1_with_its_cause_and_the_other_checks_run() {
    let (status, report) = report(&["memory/trim", "buffer"], &sim("t4(memory=48MiB)"));
    assert_eq!((status, counts(&report)), (1, [5, 1, 0]), "{report:#}");
    assert!(report["checks"][5]["reason"].as_str().unwrap().starts_with("OutOfMemory"));
}

#[test]
fn without_a_compiler_the_checks_that_need_one_are_skipped() {
    let cache = tempfile::tempdir().unwrap();
    let variables =
        [("CXX", "no-such-compiler"), ("XDG_CACHE_HOME", cache.path().to_str().unwrap())];
    let (status, report) = report(&["kernel", "stream/read-after-write"], &variables);
    assert_eq!((status, &counts(&report)[..2]), (0, &[3, 0][..]), "{report:#}");
    assert!(report["checks"][0]["reason"].as_str().unwrap().contains("no-such-compiler"));
}

#[test]
fn a_missing_device_is_a_failure_that_says_why() {
    for (args, platform, cause) in [(&[][..], "cuda", "libcuda"), (&["--device", "3"], "sim", "3")]
    {
        let (status, report) = report(args, &[("STREX_PLATFORM", platform)]);
        assert_eq!((status, counts(&report), &report["device"]), (1, [0, 1, 0], &Value::Null));
        assert!(report["checks"][0]["reason"].as_str().unwrap().contains(cause), "{report}");
    }
}

#[test]
fn an_unknown_check_is_bad_input() {
    let (status, out, err) = check(&["copy/fill"], &[]);
    assert_eq!((status, &*out), (2, ""));
    assert!(err.contains("no check \"copy/fill\"") && err.contains("--list"), "{err}");
}

#[test]
fn the_checks_that_take_the_whole_card_run_only_when_they_are_named() {
    assert!(!check(&["--list"], &[]).1.contains("whole-card"));
    let (status, ran) = report(&["whole-card"], &sim("t4(memory=1GiB)"));
    assert_eq!((status, counts(&ran)), (0, [2, 0, 0]), "{ran:#}");
    let (status, on_the_cpu) = report(&["whole-card"], &[]);
    assert_eq!((status, counts(&on_the_cpu)), (0, [0, 0, 2]), "{on_the_cpu:#}");
}

#[test]
fn pages_that_are_asked_for_and_missing_give_one_warning_and_a_check_of_regions() {
    let variables = [&sim("t4(no-pages)")[..], &[("STREX_MEMORY_KIND", "pages")]].concat();
    let (status, out, err) = check(&["copy/fills", "copy/pinned"], &variables);
    assert_eq!((status, out.lines().last()), (0, Some("2 passed, 0 failed, 0 skipped")));
    assert_eq!(
        err,
        "strex: warning: checking regions instead of pages: the device cannot map pages\n"
    );
}
