//! With `-g` or `-lineinfo`, a debugger and a profiler can find a kernel's functions and lines.

use std::fs;
use std::process::Command;
use std::sync::Mutex;

use strex::{Module, Source};

use crate::{host, threads};

const SOURCE: &str = r#"#include "ops/twice.cuh"
__device__ int launches;
__global__ void debugged(int* y) {
  int before = *y;
  *y = twice(before) + launches++;
}"#;

/// One test counts the libraries that the process has loaded.
static TURN: Mutex<()> = Mutex::new(());

fn module(device: &strex::Device, option: &str) -> Module {
    let header = "__device__ int twice(int value) {\n  return 2 * value;\n}";
    let source = Source::new(SOURCE).with_header("ops/twice.cuh", header).with_option(option);
    device.compile_source(&source).unwrap()
}

fn run(device: &strex::Device, module: &Module) -> i32 {
    let (stream, kernel) = (device.stream(), module.kernel("debugged").unwrap());
    let mut y = stream.upload(&[21]).unwrap();
    // SAFETY: the kernel uses one element.
    unsafe { stream.launch(&kernel, threads(1), (&mut y,)) }.unwrap();
    stream.download(&y).unwrap()[0]
}

#[test]
fn each_load_has_a_file_that_stays_and_variables_of_its_own() {
    let _turn = TURN.lock();
    for (option, is_checked) in [("-g", false), ("-lineinfo", false), ("-G", true)] {
        let device = host(is_checked);
        let modules = [module(&device, option), module(&device, option)];
        assert_eq!([0, 0, 1].map(|index| run(&device, &modules[index])), [42, 43, 42]);
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let kept = |line: &&str| line.ends_with(".strex-kernel") && line.contains("r-xp");
        assert_eq!(maps.lines().filter(kept).count(), 2, "{option}: {maps}");
    }
}

#[test]
fn a_source_that_links_only_when_optimised_still_takes_the_option() {
    let source = "struct Shape { static const int rows = 3; };
        __device__ int by_reference(const int& value) { return value; }
        __global__ void debugged(int* y) { *y = by_reference(Shape::rows); }";
    let _turn = TURN.lock();
    let device = host(false);
    assert_eq!(run(&device, &device.compile_with(source, &["-g"]).unwrap()), 3);
}

#[test]
#[ignore = "the test that runs gdb starts it"]
fn under_gdb() {
    let device = host(false);
    assert_eq!(run(&device, &module(&device, &std::env::var("OPTION").unwrap())), 42);
}

#[test]
#[ignore = "it needs gdb; ci/sanitizer.sh runs it"]
fn gdb_stops_in_a_kernel_and_shows_its_source() {
    let session = |option: &str, commands: &[&str]| {
        let mut gdb = Command::new("gdb");
        gdb.env("OPTION", option).args(["-batch", "-nx", "-ex", "set breakpoint pending on"]);
        gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
        gdb.arg("--args").arg(std::env::current_exe().unwrap()).args(["--ignored", "under_gdb"]);
        String::from_utf8(gdb.output().unwrap().stdout).unwrap()
    };
    let full = session("-g", &["break twice", "run", "backtrace", "up", "print before"]);
    let lines = session("-lineinfo", &["break kernel.cu:5", "run"]);
    for (output, text) in [
        (&full, "twice (value=21) at ops/twice.cuh:2"),
        (&full, "return 2 * value;"),
        (&full, "kernel.cu:5"),
        (&full, "$1 = 21"),
        (&lines, "debugged"),
        (&lines, "*y = twice(before) + launches++;"),
    ] {
        assert!(output.contains(text), "no {text:?} in:\n{output}");
    }
}
