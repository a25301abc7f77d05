//! Every subcommand and flag, with each kind of value that it took.

use crate::Machine;

#[test]
fn every_subcommand_takes_its_flags() {
    let machine = Machine::new();
    for words in [
        "--help",
        "-h",
        "--version",
        "-V",
        "help replay",
        "devices",
        "devices --json",
        "check --list",
        "check --device 0 --json copy/fills buffer",
        "run true",
        "run --memory 1GiB --memory-for a=2GiB --memory-for b=3GiB -- true",
        "run --gpu-count 1 --tests-per-gpu 2 --context-allowance 256MiB -- true",
        "run --gpus 1 --memory 0 --timeout 10m --lock-dir . -- true",
        "replay version-1.trace --min-fit --json",
        "replay version-1.trace --as-recorded --limit none --placements",
        "report version-1.trace -o short.html",
        "report version-1.trace --output long.html",
        "report version-1.trace",
    ] {
        machine.succeeds(words);
    }
    for page in ["short.html", "long.html", "report.html"] {
        assert!(machine.0.path().join(page).exists(), "{page}");
    }
}

#[test]
fn replay_and_report_take_the_allocators_flags() {
    let machine = Machine::new();
    for command in ["replay", "report"] {
        for words in [
            "version-1.trace --policy tight --memory pages --page-size 1MiB --limit none",
            "version-1.trace --policy tensorflow --memory regions --growth on --gc on",
            "version-1.trace --limit 1GiB --growth off --gc off",
            "snapshot.pickle --device 0",
        ] {
            machine.succeeds(&format!("{command} {words}"));
        }
    }
}

#[test]
fn text_comes_from_an_argument_or_standard_input() {
    let machine = Machine::new();
    let described = machine.command("describe").arg("device: 0, name: Tesla T4").output().unwrap();
    assert!(described.status.success(), "{described:?}");
    // The trace's header describes its device.
    for words in ["describe", "describe -", "replay -", "report -"] {
        let trace = std::fs::File::open(machine.0.path().join("version-1.trace")).unwrap();
        let output = machine.command(words).stdin(trace).output().unwrap();
        assert!(output.status.success(), "strex {words}: {output:?}");
    }
}
