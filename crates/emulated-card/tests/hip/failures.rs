//! Kernels that cannot finish. Each runs in a child, since it may end the process.

use std::env;
use std::process::Command;

use strex::Grid;

use crate::{card, launch};

/// Runs a statement on the card in a child that runs the named test, which must fail. Gives the
/// child's exit status and its error stream.
fn in_a_child(test: &str, statement: &str) -> (Option<i32>, String) {
    const IS_CHILD: &str = "IS_EMULATED_CARD_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        // SAFETY: the pointer is to a temporary.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        let source =
            format!("extern \"C\" __global__ void kernel(int* in, int* out) {{ {statement} }}");
        launch::<i32, i32>(&card(), &source, Grid::new([1; 3], [1; 3]), &[0x1230], 1);
        std::process::exit(0);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &format!("failures::{test}"), "--ignored", "--nocapture"]);
    let output = child.env(IS_CHILD, "1").output().unwrap();
    assert!(!output.status.success(), "the kernel ran to its end");
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "needs the emulated card"]
fn a_missing_instruction_is_named() {
    let (status, errors) = in_a_child("a_missing_instruction_is_named", r#"asm("s_sethalt 0");"#);
    assert!(errors.contains("not emulated: the instruction `s_sethalt 0`"), "{errors}");
    assert_eq!(status, Some(86));
}

#[test]
#[ignore = "needs the emulated card"]
fn a_wild_pointer_is_reported_by_the_runtime() {
    let test = "a_wild_pointer_is_reported_by_the_runtime";
    let (_, errors) = in_a_child(test, "*out = *(int*)((size_t)*in << 16);");
    assert!(errors.contains("on address 0x12300000") || errors.contains("DeviceLost"), "{errors}");
}

#[test]
#[ignore = "needs the emulated card"]
fn a_trap_is_reported_by_the_runtime() {
    let (_, errors) = in_a_child("a_trap_is_reported_by_the_runtime", "__trap();");
    assert!(
        errors.contains("HSA_STATUS_ERROR_EXCEPTION") || errors.contains("DeviceLost"),
        "{errors}"
    );
}
