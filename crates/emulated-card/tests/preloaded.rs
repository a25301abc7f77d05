//! The library, preloaded into programs that have no HIP.

#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

use std::process::{Command, Output};
use std::{env, fs};

fn preloaded(command: &mut Command) -> Output {
    let this = env::current_exe().unwrap();
    // The loader would split a path at its spaces.
    command.env("LD_LIBRARY_PATH", this.parent().unwrap()).env("LD_PRELOAD", "libemulated_card.so");
    command.output().unwrap()
}

#[test]
fn a_program_that_opens_no_card_behaves_as_without_it() {
    let script = r#"
        echo 'int main() { return 3; }' >a.cpp && ${CXX:-c++} a.cpp -o a; ./a; echo $?
        umask 027; : >made; ls -l made | cut -c1-10; echo *; ls missing; sed -n p a.cpp
        cat /sys/devices/virtual/kfd/kfd/topology/nodes/1/gpu_id; stty; rm a a.cpp made"#;
    let folder = tempfile::tempdir().unwrap();
    let mut sh = Command::new("sh");
    // It does not even read its settings.
    sh.args(["-c", script]).current_dir(&folder).env("EMULATED_CARD_COUNT", "many");
    let plain = sh.output().unwrap();
    assert!(plain.stdout.starts_with(b"3\n-rw-r-----\na a.cpp made\n"), "{plain:?}");
    assert_eq!(preloaded(&mut sh), plain);
}

/// Makes one ioctl in a child that runs the named test, and gives its exit status and error stream.
fn in_a_child(test: &str, number: u8, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    const IS_CHILD: &str = "IS_EMULATED_CARD_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        // Without the library, this could be a real card's driver.
        assert!(fs::read_to_string("/proc/self/maps").unwrap().contains("libemulated_card.so"));
        let (request, mut argument) = (0xc040_4b00 | u64::from(number), [0u32; 16]);
        // SAFETY: the path is a C string, and the argument is as large as the request says.
        let status =
            unsafe { libc::ioctl(libc::open(c"/dev/kfd".as_ptr(), 0), request, &raw mut argument) };
        std::process::exit(match status {
            0 => 0,
            _ => std::io::Error::last_os_error().raw_os_error().unwrap(),
        });
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", test]).env(IS_CHILD, "1").envs(variables.iter().copied());
    let output = preloaded(&mut child);
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn an_unknown_ioctl_ends_the_process_and_is_named() {
    let outcome = in_a_child("an_unknown_ioctl_ends_the_process_and_is_named", 0x7f, &[]);
    assert_eq!(outcome, (Some(86), "emulated card: not emulated: ioctl 0x7f of /dev/kfd\n".into()));
}

#[test]
fn an_ioctl_is_traced_and_can_be_made_to_fail() {
    let get_version = |failing| {
        let variables = [("EMULATED_CARD_TRACE", "calls"), ("EMULATED_CARD_FAIL", failing)];
        in_a_child("an_ioctl_is_traced_and_can_be_made_to_fail", 0x01, &variables)
    };
    assert_eq!(get_version("mappings"), (Some(0), "emulated card: get_version = 0\n".into()));
    assert_eq!(get_version("get_version"), (Some(12), "emulated card: get_version = 12\n".into()));
    let (status, message) = get_version("everything");
    assert!(status == Some(86) && message.contains("EMULATED_CARD_FAIL"), "{message}");
}
