//! The benchmarks run, and label what they measured. No test looks at a time.

#![cfg(target_os = "linux")]

use std::process::Command;

use standin_kit::{Standins, Vendor};

fn bench(parts: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_benchmarks"));
    command.args(parts.split(' ')).args(["--sample-ms", "0"]);
    command.env_remove("STANDIN_FOLDER").env_remove("STREX_PLATFORM");
    command
}

/// The output of a command that succeeds, and prints each of the texts.
fn prints(command: &mut Command, texts: &[&str]) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    for text in texts {
        assert!(printed.contains(text), "no {text:?} in:\n{printed}");
    }
    printed
}

fn driver_over(vendor: Vendor, peers: &[&str]) {
    let standins = Standins::built().unwrap().only(vendor).env().unwrap();
    let rows = [
        "Launch, two",
        "Pinned download",
        "overlapped",
        "graph of",
        "halves",
        "Growing",
        "100 ms kernel",
    ];
    let libraries = ["Product of 1×", "All-reduce of 4"];
    let texts = [&["### Stand-in driver", "not judged"][..], &rows, &libraries, peers].concat();
    // A smaller card has room for one trace, and skips the others.
    let printed = prints(bench("driver").envs(standins).env("STREX_MEMORY_CAP", "8GiB"), &texts);
    assert!(!printed.contains("| met") && !printed.contains("MISSED"), "{printed}");
}

#[test]
fn every_driver_comparison_runs_on_the_cuda_stand_in_and_none_is_judged() {
    driver_over(Vendor::Cuda, &["cudarc, tracking on", "| cuMemAllocAsync"]);
}

#[test]
fn every_driver_comparison_runs_on_the_hip_stand_in_and_none_is_judged() {
    driver_over(Vendor::Rocm, &["Skipped cudarc", "| hipMallocAsync"]);
}

#[test]
fn launches_run_over_both_idle_stand_ins() {
    let folder = Standins::built().unwrap().folder().unwrap();
    let texts = ["does nothing, on cuda", "does nothing, on rocm", "adds ≤ 50 ns"];
    prints(bench("launch").env("STANDIN_FOLDER", folder), &texts);
}

#[test]
fn a_missing_peer_is_reported_as_skipped() {
    let texts = ["STANDIN_FOLDER is not set", "not CUDA or ROCm", "recording off"];
    prints(bench("launch driver allocate").env("STREX_PLATFORM", "host"), &texts);
}

#[test]
fn the_simulators_exact_targets_are_met() {
    let printed = prints(&mut bench("simulator"), &[]);
    assert_eq!(printed.matches("| met").count(), 4, "{printed}");
}

#[test]
fn callbacks_are_timed_on_the_host() {
    prints(&mut bench("callbacks"), &["20 µs kernel", "1 ms kernel", "100 ms kernel"]);
}

#[test]
fn each_scaling_case_runs_at_both_sizes() {
    let printed = prints(&mut bench("scaling"), &["capture", "trimmed", "module", "streams"]);
    assert_eq!(printed.matches("| of ").count(), 4, "{printed}");
}

#[test]
fn products_on_the_host_agree_with_their_peers() {
    let printed = prints(&mut bench("blas"), &["bf16", "OpenBLAS"]);
    assert_eq!(printed.matches("ratio ≤ 1.10").count(), 6, "{printed}");
}

#[test]
fn graphs_are_weighed_alone_and_in_a_pool() {
    let printed = prints(&mut bench("graphs"), &["capture_in", "35 graphs"]);
    assert_eq!(printed.matches("live peak").count(), 6, "{printed}");
}

#[test]
fn allocators_are_compared_on_a_users_trace_and_missing_peers_are_named() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, "a 1 4194304\na 2 4194304\nf 1\na 3 8388608\n").unwrap();
    let mut command = bench(&format!("--allocator {}", trace.path().display()));
    command.envs(["TF", "TORCH", "RMM"].map(|peer| (format!("STREX_{peer}_REPLAY"), "")));
    let texts = ["Skipped RMM's pool: STREX_RMM_REPLAY is not set", "Uploads and communication"];
    let printed = prints(&mut command, &texts);
    // The hole is too small for the third block, but its pages can move. Eight pages take 25 calls.
    let strex = printed.lines().find(|line| line.starts_with("| strex ")).unwrap();
    let cells = Vec::from_iter(strex.split('|').map(str::trim));
    assert_eq!(cells[4..7], ["1.333 (1.333)", "1.000 (1.000)", "25"]);
}
