//! What needs a process of its own: the environment, the exit and a fork.

use std::ffi::OsStr;
use std::process::Command;

use strex_host::program::compile;
use strex_platform::{ErrorKind, Grid};

use crate::rig::Rig;

const SOURCE: &str = r#"extern "C" __global__ void greets() { if (!threadIdx.x) printf("hello %d\n", 7); }
    extern "C" __global__ void spins() { for (volatile int go = 1; go;) __syncthreads(); }"#;

fn is_child() -> bool {
    std::env::var_os("STREX_TEST_CHILD").is_some()
}

/// Runs the calling test again in a child, and gives its output.
fn run_child(variables: &[(&str, &OsStr)]) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--test-threads=2"])
        .env("STREX_TEST_CHILD", "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{output:?}");
    text
}

#[test]
fn a_missing_compiler_is_named_with_the_remedy() {
    if !is_child() {
        run_child(&[("CXX", "no-such-compiler -m64".as_ref())]);
    } else {
        let error = compile(SOURCE, &[], 32).unwrap_err().to_string();
        assert!(error.contains("`no-such-compiler`") && error.contains("CXX"), "{error}");
    }
}

#[test]
fn a_second_process_takes_the_image_from_the_cache() {
    if is_child() {
        compile(SOURCE, &[], 32).unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let cache = ("STREX_CACHE_DIR", folder.path().as_os_str());
    run_child(&[cache]);
    // With no folder for its files, the compiler cannot run.
    run_child(&[cache, ("TMPDIR", folder.path().join("none").as_os_str())]);
}

#[test]
fn printed_text_is_out_and_the_exit_is_clean_with_work_pending() {
    if !is_child() {
        let output = run_child(&[]);
        return assert!(output.contains("hello 7\n"), "{output}");
    }
    let rig = Rig::new();
    let (greets, spins) = (rig.compile(SOURCE, "greets"), rig.compile(SOURCE, "spins"));
    rig.launch(greets, Grid::linear(1), &[]);
    rig.synchronize().unwrap();
    (0..10).for_each(|_| rig.launch(spins, Grid::linear(1000), &[]));
}

#[test]
fn a_forked_child_gets_an_error_instead_of_waiting_for_a_thread_that_it_lacks() {
    if !is_child() {
        run_child(&[]);
    } else {
        let (rig, mut status) = (Rig::new(), -1);
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_gone = rig.synchronize().is_err_and(|e| e.kind() == ErrorKind::ProcessGone);
            unsafe { libc::_exit(i32::from(!is_gone)) };
        }
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    }
}
