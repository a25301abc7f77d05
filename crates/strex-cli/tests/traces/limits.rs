//! The command under `ulimit -v`, and with outputs that are full or closed.

use std::fmt::Write;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{TRACE, command, folder};

/// The exit status and standard error, under a limit of that many MiB.
fn limited(folder: &Path, mib: usize, args: &str) -> (Option<i32>, String) {
    let script = format!(r#"ulimit -c 0 && ulimit -v {} && exec "$0" {args}"#, mib << 10);
    let mut shell = Command::new("sh");
    shell.current_dir(folder).args(["-c", &script, env!("CARGO_BIN_EXE_strex")]);
    let output = shell.output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// The lowest limit, in MiB, under which the system can start the command.
fn lowest_limit(folder: &Path) -> usize {
    (1..500).find(|&mib| limited(folder, mib, "--version").0 == Some(0)).unwrap()
}

#[test]
fn a_trace_too_large_for_the_host_is_an_error_at_every_stage() {
    let mut trace = String::new();
    (0..30_000).for_each(|id| writeln!(trace, "a {id} 256").unwrap());
    let folder = folder(trace);
    let lowest = lowest_limit(folder.path());
    for args in ["replay job.trace --min-fit", "report job.trace"] {
        let fits = (lowest + 1..lowest + 500).position(|mib| {
            let (status, error) = limited(folder.path(), mib, args);
            let is_refused = status == Some(2) && error.contains("out of host memory");
            assert!(status == Some(0) || is_refused, "{args} in {mib} MiB: {status:?}, {error}");
            !is_refused
        });
        assert!(fits.is_some_and(|refusals| refusals > 0), "{args}: {fits:?}");
    }
}

#[test]
fn a_report_with_no_room_for_threads_is_the_same_page() {
    let folder = folder(TRACE);
    let page = |mib| {
        assert_eq!(limited(folder.path(), mib, "report job.trace"), (Some(0), String::new()));
        fs::read_to_string(folder.path().join("report.html")).unwrap()
    };
    assert_eq!(page(lowest_limit(folder.path()) + 3), page(4096));
}

fn full() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

fn without_reader() -> Stdio {
    io::pipe().unwrap().1.into()
}

#[test]
fn a_standard_error_that_takes_nothing_leaves_the_exit_status_as_it_was() {
    let folder = folder(TRACE);
    fs::write(folder.path().join("cut.trace"), "#: strex-trace 1\na 1 256").unwrap();
    for (args, status) in [
        ("replay cut.trace", 0),
        ("replay job.trace --limit 4MiB", 1),
        ("replay missing.trace", 2),
        ("report missing.trace", 2),
        ("describe nothing", 1),
        ("run -- ./missing", 127),
        // Its cache cannot be written, which is a warning through `tracing`.
        ("check kernel/saxpy", 0),
    ] {
        for stderr in [full, without_reader] {
            let mut command = command(folder.path(), args);
            command.env("STREX_PLATFORM", "host").env("STREX_CACHE_DIR", "job.trace/cache");
            let output = command.stderr(stderr()).output().unwrap();
            assert_eq!(output.status.code(), Some(status), "{args}");
        }
    }
}

#[test]
fn a_full_standard_output_is_an_error() {
    let folder = folder(TRACE);
    for args in [
        "replay job.trace",
        "replay job.trace --placements",
        "report job.trace",
        "describe --json nothing",
        "devices",
        "check --list",
    ] {
        let mut command = command(folder.path(), args);
        let output = command.env("STREX_PLATFORM", "host").stdout(full()).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains("No space left"), "{args}: {error}");
        assert_eq!(output.status.code(), Some(2), "{args}");
    }
}
