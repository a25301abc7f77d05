//! The search for GPUs, through the real backends on stand-in drivers.

use std::fs;

use standin_kit::Standins;

use crate::rig::{Job, REPORT, Rig, succeed};

#[test]
fn both_vendors_cards_are_found_and_shared_without_a_context() {
    let standins = Standins::built().unwrap().env().unwrap();
    for (platform, reports) in [
        ("", ["cuda=0 hip=-1 rocr=_ cap=2048", "cuda=1 hip=-1 rocr=_ cap=2048"]),
        ("rocm", ["cuda=-1 hip=0 rocr=_ cap=2048", "cuda=-1 hip=1 rocr=_ cap=2048"]),
    ] {
        let rig = Rig::new("none");
        let log = rig.folder().join("log");
        let runner = |words: &str| {
            let mut command = rig.shell(words, &format!("{REPORT}; read line; exit 0"));
            command.envs(standins.clone()).env("STREX_PLATFORM", platform).env("STANDIN_LOG", &log);
            command.env("STANDIN_DEVICES", "h100(memory=4GiB)*2,mi300x(memory=4GiB)*2");
            command
        };
        let mut first = Job::spawn(&mut runner(""));
        assert_eq!([first.line(), succeed(&mut runner(""))], reports);

        // Its memory fills the first card, also for a process that lists only that card.
        let list = if platform == "rocm" { "ROCR" } else { "CUDA" };
        let output = runner(&format!("--timeout 0 {list}_VISIBLE_DEVICES=0")).output().unwrap();
        assert_eq!(output.status.code(), Some(124), "{output:?}");

        let calls = fs::read_to_string(log).unwrap();
        assert!(calls.contains("Init") && !calls.contains("Ctx"), "{calls}");
        assert!(!calls.contains("hipSetDevice"), "{calls}");
    }
}
