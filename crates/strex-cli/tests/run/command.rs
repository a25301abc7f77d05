//! The command runs as if the runner were not there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use crate::rig::{Job, REPORT, Rig, succeed};

#[test]
fn arguments_pass_through_untouched() {
    let arguments: [&[u8]; 7] = [b"--memory", b"--", b"", b"a b", b"$HOME *", b"--help", b"\xff\n"];
    let rig = Rig::new("h100");
    for separator in ["--", ""] {
        let mut command = rig.runner(separator);
        command.args(["printf", "[%s]"]).args(arguments.map(OsStr::from_bytes));
        let output = command.output().unwrap();
        assert_eq!(output.stdout, b"[--memory][--][][a b][$HOME *][--help][\xff\n]");
        assert_eq!(output.stderr, b"");
    }
}

#[test]
fn the_exit_status_is_the_commands() {
    let rig = Rig::new("h100");
    assert_eq!(rig.shell("", "exit 37").status().unwrap().code(), Some(37));
    assert_eq!(rig.shell("", "kill -USR1 $$").status().unwrap().signal(), Some(libc::SIGUSR1));
}

#[test]
fn signals_reach_the_command() {
    let rig = Rig::new("h100");
    let mut job = Job::spawn(&mut rig.shell("", "trap 'exit 9' TERM; echo ready; read line"));
    job.line();
    job.signal(libc::SIGTERM);
    assert_eq!(job.end().code(), Some(9));
}

#[test]
fn a_closed_pipe_still_ends_the_command() {
    let rig = Rig::new("h100");
    assert_eq!(succeed(&mut rig.shell("", "yes | head -n 1")), "y");
}

#[test]
fn a_command_that_cannot_start_is_named() {
    let rig = Rig::new("h100");
    for (program, status) in [("no-such-program", 127), ("/", 126)] {
        let output = rig.runner("--").arg(program).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with(&format!("strex: cannot run {program}: ")), "{message}");
    }
}

#[test]
fn with_no_gpu_the_command_simply_runs() {
    let untouched = "cuda=_ hip=_ rocr=_ cap=_";
    let rig = Rig::new("none");
    assert_eq!(rig.report(""), untouched);
    assert_eq!(rig.report("--memory 1GiB"), "cuda=_ hip=_ rocr=_ cap=1024");
    assert_eq!(rig.folder().read_dir().unwrap().count(), 0);

    let rig = Rig::new("h100");
    assert_eq!(rig.report("STREX_PLATFORM=host"), untouched);
    assert_eq!(rig.report("TF_GPU_COUNT=0"), untouched);
    assert_eq!(rig.report("CUDA_VISIBLE_DEVICES= TF_GPU_COUNT=2"), "cuda= hip=_ rocr=_ cap=_");
}

#[test]
fn the_cap_comes_from_the_flag_then_the_variables_then_the_default() {
    for card in ["h100", "mi300x"] {
        let rig = Rig::new(card);
        let script = "echo $TF_PER_DEVICE_MEMORY_LIMIT_MB ${STREX_MEMORY_CAP-}";
        let cap = |words| succeed(&mut rig.shell(words, script));
        assert_eq!(cap(""), "2048");
        assert_eq!(cap("TF_PER_DEVICE_MEMORY_LIMIT_MB=1000"), "1000");
        assert_eq!(cap("TF_PER_DEVICE_MEMORY_LIMIT_MB=1000 STREX_MEMORY_CAP=3g"), "3072");
        assert_eq!(cap("STREX_MEMORY_CAP=3g --memory 3.35GiB"), "3431");
        assert_eq!(cap("--memory 1GiB --memory-for sh=4GiB --memory-for other=8GiB"), "4096");
    }
}

#[test]
fn variables_are_read_as_people_type_them() {
    let rig = Rig::new("none");
    let mut command = rig.shell("", REPORT);
    command.env("TF_GPU_COUNT", " 2\r").env("TF_TESTS_PER_GPU", " ");
    command.env("TF_PER_DEVICE_MEMORY_LIMIT_MB", "512 ").env("CUDA_VISIBLE_DEVICES", " 3 , 4,");
    assert_eq!(succeed(&mut command), "cuda=3 hip=3 rocr=_ cap=512");
}

#[test]
fn bad_input_is_named_and_nothing_runs() {
    let rig = Rig::new("h100");
    for (words, cause) in [
        ("TF_GPU_COUNT=two", r#"TF_GPU_COUNT="two": expected a whole number"#),
        ("TF_TESTS_PER_GPU=0", r#"TF_TESTS_PER_GPU="0": expected a whole number, 1 or more"#),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB=-1", "expected a whole number of MiB"),
        ("--memory 2048", "add a unit"),
        ("--memory lots", "lots"),
        ("--memory-for 4GiB", "expected NAME=SIZE"),
        ("--timeout soon", "expected seconds"),
        ("STREX_PLATFORM=vulkan", "vulkan"),
        ("STREX_SIM_DEVICES=h1000", "h1000"),
    ] {
        let (status, message) = rig.refusal(words);
        assert!(status == 2 && message.contains(cause), "{words}: {status}, {message}");
    }
    assert_eq!(rig.runner("").output().unwrap().status.code(), Some(2));
}
