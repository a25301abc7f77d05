//! Kernels that cannot finish. Each runs in a child, since it may end the process.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use strex::{ErrorKind, Grid};

use crate::child::in_a_child;
use crate::{card, hip_release};

/// Runs a statement on the first of two cards. If the process survives, both cards must be lost.
fn run(statement: &str) -> (ExitStatus, String) {
    in_a_child(&[("EMULATED_CARD_COUNT", "2")], || {
        let (device, other) = (card(), strex::open(1).unwrap());
        let source = format!("extern \"C\" __global__ void kernel(int* x) {{ {statement} }}");
        let kernel = device.compile(&source).unwrap().kernel("kernel").unwrap();
        let stream = device.stream();
        let mut x = stream.upload(&[0x1230]).unwrap();
        // SAFETY: the argument matches. A kernel that leaves its buffer does so on the emulated card,
        // at an address where that has no memory.
        let launched = unsafe { stream.launch(&kernel, Grid::new([1; 3], [1; 3]), (&mut x,)) };
        for error in [
            launched.and_then(|()| stream.synchronize()).unwrap_err(),
            stream.download(&x).unwrap_err(),
            device.new_stream().unwrap_err(),
            other.stream().upload(&[1]).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
            eprintln!("{error}");
        }
    })
}

/// ROCm 6 aborts the process, with these words. ROCm 7 returns this error, and the process goes on.
fn assert_reported(statement: &str, last_words: &str, error: &str) {
    let (status, errors) = run(statement);
    let is_right = match hip_release() < (7, 0) {
        true => status.signal() == Some(libc::SIGABRT) && errors.contains(last_words),
        false => status.success() && errors.contains(error),
    };
    assert!(is_right, "{status}: {errors}");
}

#[test]
#[ignore = "needs the emulated card"]
fn a_missing_instruction_is_named() {
    let (status, errors) = run(r#"asm("s_sethalt 0");"#);
    assert!(errors.contains("not emulated: the instruction `s_sethalt 0`"), "{errors}");
    assert_eq!(status.code(), Some(86));
}

#[test]
#[ignore = "needs the emulated card"]
fn a_wild_pointer_is_reported_by_the_runtime() {
    let statement = "*x = *(int*)((size_t)*x << 16);";
    assert_reported(statement, "on address 0x12300000", "hipErrorIllegalAddress");
}

#[test]
#[ignore = "needs the emulated card"]
fn a_trap_is_reported_by_the_runtime() {
    assert_reported("__trap();", "HSA_STATUS_ERROR_EXCEPTION", "hipErrorLaunchFailure");
}
