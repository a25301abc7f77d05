//! `cargo xtask on-emulator`, as its user sees it. `ci/backends.sh` runs the ignored tests.

#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::{env, fs};

fn on_emulator(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg("on-emulator").args(arguments);
    command
}

/// Gives the exit status and both streams.
fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[test]
fn bad_input_is_named_and_runs_nothing() {
    let no_hip = env!("CARGO_MANIFEST_DIR");
    for (arguments, cause) in [
        (&["--cards", "0", "--", "echo", "ran"][..], "1..=8"),
        (&["--cards", "9", "--", "echo", "ran"], "1..=8"),
        (&["--"], "COMMAND"),
        (&["--", "echo", "ran"], &format!("{no_hip:?} has no HIP")),
    ] {
        let (status, stdout, stderr) = outcome(on_emulator(arguments).env("ROCM_PATH", no_hip));
        assert!(status != Some(0) && stdout.is_empty() && stderr.contains(cause), "{stderr}");
    }
}

#[test]
#[ignore = "builds the card, and installs HIP"]
fn the_streams_the_folder_and_the_status_are_the_commands_own() {
    let folder = fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.join("on-emulator-input"), "typed\n").unwrap();
    let mut command =
        on_emulator(&["--", "sh", "-c", "cat; pwd -P; echo $0 >&2; exit 7", "--help"]);
    command.current_dir(&folder).stdin(fs::File::open(folder.join("on-emulator-input")).unwrap());
    let (status, stdout, stderr) = outcome(&mut command);
    assert_eq!((status, stdout), (Some(7), format!("typed\n{}\n", folder.display())));
    assert!(stderr.ends_with("--help\n"), "{stderr}");

    let killed = on_emulator(&["--", "sh", "-c", "kill -TERM $$"]).status().unwrap();
    assert_eq!(killed.signal(), Some(15));
    assert_eq!(outcome(&mut on_emulator(&["--", "./no-such-program"])).0, Some(127));
}

#[test]
#[ignore = "builds the card"]
fn a_named_rocm_is_used_and_settings_pass_unless_they_say_where_to_run() {
    let folder = fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::create_dir_all(folder.join("a rocm/lib64")).unwrap();
    fs::write(folder.join("a rocm/lib64/libamdhip64.so.7"), "").unwrap();
    let cargos = env::var("LD_LIBRARY_PATH").unwrap();
    let mut command = on_emulator(&["--cards", "3", "--", "env"]);
    command.current_dir(&folder).envs([
        ("ROCM_PATH", "a rocm"),
        ("STREX_VENDOR_DIR", "not-made"),
        ("STREX_PLATFORM", "cuda"),
        ("STREX_MEMORY_KIND", "pages"),
        ("STREX_LOCK_DIR", "/real-cards"),
        ("LD_LIBRARY_PATH", &format!("{cargos}:/mine")),
    ]);
    let (_, stdout, stderr) = outcome(&mut command);
    assert_eq!(stderr, "xtask: on-emulator replaces STREX_PLATFORM=cuda\n");
    let value =
        |name: &str| stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    assert_eq!(value("STREX_DRIVER_PATH"), folder.join("a rocm/lib64").to_str());
    assert_eq!(value("STREX_PLATFORM"), Some("rocm"));
    assert_eq!(value("STREX_MEMORY_KIND"), Some("pages"));
    assert_eq!(value("EMULATED_CARD_COUNT"), Some("3"));
    assert_eq!(value("CARGO_MANIFEST_DIR"), None);
    assert!(value("STREX_LOCK_DIR").unwrap().ends_with("release"));
    let search = value("LD_LIBRARY_PATH").unwrap();
    assert!(search.contains("/mine") && !search.contains("/deps") && !search.contains("rustlib"));
    assert!(!folder.join("not-made").exists());
}
