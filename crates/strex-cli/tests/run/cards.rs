//! Which card a command sees.

use serde_json::Value;

use crate::rig::{Rig, STREX, succeed};

/// Fills every card with one command, and gives the variables that each saw, in order.
#[track_caller]
fn offered(cards: &str, words: &str) -> Vec<String> {
    let (rig, words) = (Rig::new(cards), format!("TF_TESTS_PER_GPU=1 {words}"));
    let (mut jobs, mut reports) = (Vec::new(), Vec::new());
    while rig.shell(&format!("--timeout 0 {words}"), "").output().unwrap().status.success() {
        assert!(jobs.len() < 8, "there is no end to the cards: {reports:?}");
        let (job, report) = rig.hold(&words);
        let set = report.split(' ').filter(|word| !word.ends_with('_') && !word.starts_with("cap"));
        reports.push(set.collect::<Vec<_>>().join(" "));
        jobs.push(job);
    }
    reports
}

/// The names of the devices that strex finds inside a slot.
#[track_caller]
fn seen(rig: &Rig, words: &str) -> Vec<String> {
    let json = succeed(rig.runner(words).args(["--", STREX, "devices", "--json"]));
    let devices = serde_json::from_str::<Value>(&json).unwrap()["devices"].take();
    let name = |device: &Value| {
        let description = device["description"].as_str().unwrap();
        description.parse::<strex_desc::Description>().unwrap().name().to_owned()
    };
    devices.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn cards_are_selected_through_their_vendors_variables() {
    assert_eq!(offered("h100*2", ""), ["cuda=0", "cuda=1"]);
    assert_eq!(offered("mi300x*2", ""), ["hip=0", "hip=1"]);
    assert_eq!(offered("h100,mi300x,t4", ""), ["cuda=0 hip=-1", "cuda=-1 hip=0", "cuda=1 hip=-1"]);
}

#[test]
fn only_inherited_entries_are_offered() {
    assert_eq!(offered("h100*4", "CUDA_VISIBLE_DEVICES=1,3"), ["cuda=1", "cuda=3"]);
    assert_eq!(offered("h100*4", "CUDA_VISIBLE_DEVICES=2,9,3"), ["cuda=2"]);
    assert_eq!(offered("mi300x*4", "HIP_VISIBLE_DEVICES=3,1"), ["hip=3", "hip=1"]);
    assert_eq!(offered("mi300x*4", "CUDA_VISIBLE_DEVICES=1,2"), ["cuda=1 hip=1", "cuda=2 hip=2"]);
    assert_eq!(offered("mi300x*4", "ROCR_VISIBLE_DEVICES=2,3"), ["hip=0 rocr=2", "hip=0 rocr=3"]);
    assert_eq!(offered("h100*4", "STREX_VISIBLE_DEVICES=2 TF_GPU_COUNT=4"), ["cuda=2"]);
}

#[test]
fn hip_indexes_what_rocr_leaves() {
    let rig = Rig::new("mi300x(name=a),mi300x(name=b),mi300x(name=c),mi300x(name=d)");
    assert_eq!(seen(&rig, "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1"), ["d"]);
    for (cards, count) in [("mi300x*4", ""), ("mi300x*4", "--gpus 2"), ("none", "--gpus 2")] {
        let words = format!("ROCR_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0,1 {count}");
        assert_eq!(offered(cards, &words).len(), 1, "{cards} {count}");
    }
}

#[test]
fn a_command_sees_exactly_one_card() {
    let rig = Rig::new("h100(name=a),mi300x(name=b),t4(name=c)");
    let mut jobs = Vec::new();
    for name in ["a", "b", "c"] {
        assert_eq!(seen(&rig, ""), [name]);
        jobs.push(rig.hold(""));
    }
    drop(jobs);
    assert_eq!(seen(&rig, "STREX_VISIBLE_DEVICES=2"), ["c"]);

    // AMD has no card 1, so this list hides its card 0, which the entry `0` alone would not.
    let _first = rig.hold("CUDA_VISIBLE_DEVICES=1,0");
    assert_eq!(seen(&rig, "CUDA_VISIBLE_DEVICES=1,0"), ["a"]);
}

#[test]
fn a_card_that_discovery_leaves_out_is_not_offered() {
    assert_eq!(offered("t4(multiprocessors=2),h100", ""), ["cuda=1"]);
}

#[test]
fn a_count_is_trusted_and_takes_entries_in_order() {
    assert_eq!(offered("none", "TF_GPU_COUNT=2"), ["cuda=0 hip=0", "cuda=1 hip=1"]);
    assert_eq!(offered("h100*4", "TF_GPU_COUNT=4 --gpu-count 1"), ["cuda=0"]);
    assert_eq!(offered("h100", "TF_GPU_COUNT=2"), ["cuda=0", "cuda=1"]);
    assert_eq!(
        offered("none", "TF_GPU_COUNT=2 CUDA_VISIBLE_DEVICES=GPU-8f6e,MIG-GPU-1/2/0,7"),
        ["cuda=GPU-8f6e hip=GPU-8f6e", "cuda=MIG-GPU-1/2/0 hip=MIG-GPU-1/2/0"]
    );
    assert_eq!(
        offered("none", "TF_GPU_COUNT=2 ROCR_VISIBLE_DEVICES=GPU-ab,5"),
        ["cuda=0 hip=0 rocr=GPU-ab", "cuda=0 hip=0 rocr=5"]
    );
}

#[test]
fn a_count_never_reaches_past_the_inherited_list() {
    assert_eq!(offered("none", "TF_GPU_COUNT=4 CUDA_VISIBLE_DEVICES=5,-1,6"), ["cuda=5 hip=5"]);
    assert_eq!(offered("h100*4", "TF_GPU_COUNT=4 CUDA_VISIBLE_DEVICES=3"), ["cuda=3"]);
}

#[test]
fn a_card_is_the_same_card_under_every_name() {
    let sim = strex::sim::Builder::from_vars(|name| {
        (name == "STREX_SIM_DEVICES").then(|| "h100*2".into())
    });
    let uuid = sim.unwrap().build().platform().describe(1).unwrap().uuid.unwrap();
    let rig = Rig::new("h100*2");
    let (_job, report) = rig.hold(&format!("CUDA_VISIBLE_DEVICES={uuid}"));
    assert!(report.starts_with(&format!("cuda={uuid} ")), "{report}");
    for list in ["1", &uuid[..12], "1,0 --gpus 1"] {
        rig.assert_full(&format!("--tests-per-gpu 1 CUDA_VISIBLE_DEVICES={list}"));
    }
    assert!(rig.report("--tests-per-gpu 1 --timeout 0").starts_with("cuda=0 "));

    for (cards, count) in [("mi300x*4", ""), ("none", "--gpus 1")] {
        let rig = Rig::new(cards);
        let _job = rig.hold(&format!("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1 {count}"));
        rig.assert_full(&format!("--tests-per-gpu 1 HIP_VISIBLE_DEVICES=3 {count}"));
        rig.assert_full(&format!("--tests-per-gpu 1 ROCR_VISIBLE_DEVICES=3 {count}"));
    }
}
