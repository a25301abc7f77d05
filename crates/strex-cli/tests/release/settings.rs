//! The environment variables, and the keys of `Options` in a configuration file.

use std::fs;

use serde_json::json;
use strex::{AllocatorPolicy, MemoryKind, Options};

use crate::{Machine, child};

#[test]
fn each_variable_sets_its_option() {
    for (option, variable, text, value) in [
        ("platform", "STREX_PLATFORM", "host", "host"),
        ("visible_devices", "STREX_VISIBLE_DEVICES", "0", "0"),
        ("device_count", "STREX_DEVICE_COUNT", "1", "1"),
        ("virtual_devices", "STREX_VIRTUAL_DEVICES", "1GiB,2GiB", "1 GiB, 2 GiB"),
        ("name_prefix", "STREX_NAME_PREFIX", "/job:a", "/job:a"),
        ("min_capability", "STREX_MIN_CAPABILITY", "7.5", "7.5"),
        ("min_multiprocessors", "STREX_MIN_MULTIPROCESSORS", "4", "4"),
        ("min_multiprocessors", "TF_MIN_GPU_MULTIPROCESSOR_COUNT", "4", "4"),
        ("memory_fraction", "STREX_MEMORY_FRACTION", "50%", "0.5"),
        ("memory_reserve", "STREX_MEMORY_RESERVE", "1GiB", "1 GiB"),
        ("memory_reserve", "TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "1024", "1 GiB"),
        ("memory_cap", "STREX_MEMORY_CAP", "1GiB", "1 GiB"),
        ("memory_cap", "TF_PER_DEVICE_MEMORY_LIMIT_MB", "1024", "1 GiB"),
        ("pinned_limit", "STREX_PINNED_LIMIT", "1GiB", "1 GiB"),
        ("pinned_limit", "TF_GPU_HOST_MEM_LIMIT_IN_MB", "1024", "1 GiB"),
        ("allow_growth", "STREX_ALLOW_GROWTH", "off", "false"),
        ("allow_growth", "TF_FORCE_GPU_ALLOW_GROWTH", "false", "false"),
        ("garbage_collection", "STREX_GARBAGE_COLLECTION", "0", "false"),
        ("garbage_collection", "TF_ENABLE_GPU_GARBAGE_COLLECTION", "false", "false"),
        ("allocator_policy", "STREX_ALLOCATOR_POLICY", "tight", "tight"),
        ("allocator_policy", "STREX_ALLOCATOR_POLICY", "tensorflow", "tensorflow"),
        ("memory_kind", "STREX_MEMORY_KIND", "regions", "regions"),
        ("memory_kind", "STREX_MEMORY_KIND", "pages", "pages"),
        ("free_wait_ms", "STREX_FREE_WAIT_MS", "20", "20"),
        ("record", "STREX_RECORD", "job.trace", "job.trace"),
    ] {
        let listing = Machine::new().json(&format!("devices --json {variable}={text}"));
        let mut settings = listing["settings"].as_array().unwrap().iter();
        let setting = settings.find(|setting| setting["name"] == option).expect(option);
        assert_eq!([&setting["origin"], &setting["value"]], [variable, value]);
    }
}

/// No listing shows these. A variable is still read if a bad value is refused under its name.
#[test]
fn the_runner_and_the_simulator_read_their_variables() {
    let machine = Machine::new();
    for (command, variable, value) in [
        ("run true", "STREX_MEMORY_CAP", "1GiB"),
        ("run true", "TF_PER_DEVICE_MEMORY_LIMIT_MB", "1024"),
        ("run true", "STREX_GPU_COUNT", "1"),
        ("run true", "TF_GPU_COUNT", "1"),
        ("run true", "STREX_TESTS_PER_GPU", "2"),
        ("run true", "TF_TESTS_PER_GPU", "2"),
        ("run true", "STREX_CONTEXT_ALLOWANCE", "256MiB"),
        ("run true", "STREX_SLOT_TIMEOUT", "10m"),
        ("devices", "STREX_SIM_DEVICES", "h100*2,t4(memory=4GiB),mi300x"),
        ("devices", "STREX_SIM_SEED", "0x2a"),
        ("devices", "STREX_SIM_SCHEDULE", "random"),
        ("devices", "STREX_SIM_SCHEDULE", "late"),
        ("devices", "STREX_SIM_SCHEDULE", "eager"),
    ] {
        machine.succeeds(&format!("{command} {variable}={value}"));
        let refused = machine.run(&format!("{command} {variable}=nonsense"));
        let is_named = String::from_utf8_lossy(&refused.stderr).contains(variable);
        assert!(is_named && !refused.status.success(), "{variable}: {refused:?}");
    }
}

#[test]
fn files_go_to_the_folders_that_variables_name() {
    for words in
        ["run true STREX_LOCK_DIR", "check kernel/saxpy STREX_PLATFORM=host STREX_CACHE_DIR"]
    {
        let machine = Machine::new();
        let folder = machine.0.path().join("chosen");
        fs::create_dir(&folder).unwrap();
        machine.succeeds(&format!("{words}=chosen"));
        assert!(folder.read_dir().unwrap().next().is_some(), "{words}");
    }
}

#[test]
#[ignore = "a_variable_makes_a_skip_fail runs it"]
fn skips() {
    strex_test::skip!("this test always skips");
}

#[test]
fn a_variable_makes_a_skip_fail() {
    for (value, passes) in [("0", true), ("1", false)] {
        let (passed, output) = child("settings::skips", vec![("STREX_FAIL_ON_SKIP", value.into())]);
        assert_eq!(passed, passes, "{output}");
    }
}

#[test]
fn options_are_read_and_written_with_their_keys() {
    let options = Options::new()
        .platform("cuda")
        .visible_devices("1,0")
        .device_count(2)
        .virtual_devices([[1 << 30, 2 << 30]])
        .name_prefix("/job:a")
        .min_capability(7, 5)
        .min_multiprocessors(4)
        .memory_fraction(0.5)
        .memory_reserve(3 << 30)
        .memory_cap(4 << 30)
        .pinned_limit(5 << 30)
        .allow_growth(false)
        .garbage_collection(true)
        .allocator_policy(AllocatorPolicy::TensorFlow)
        .memory_kind(MemoryKind::Pages)
        .free_wait_ms(20)
        .record("job.trace");
    let file = json!({
        "platform": "cuda", "visible_devices": "1,0", "device_count": 2,
        "virtual_devices": [[1u64 << 30, 2u64 << 30]], "name_prefix": "/job:a",
        "min_capability": "7.5", "min_multiprocessors": 4, "memory_fraction": 0.5,
        "memory_reserve": 3u64 << 30, "memory_cap": 4u64 << 30, "pinned_limit": 5u64 << 30,
        "allow_growth": false, "garbage_collection": true, "allocator_policy": "tensorflow",
        "memory_kind": "pages", "free_wait_ms": 20, "record": "job.trace",
    });
    let written = serde_json::to_value(&options).unwrap();
    for (key, value) in file.as_object().unwrap() {
        assert_eq!(&written[key], value, "{key}");
        // An option that was not set was written as null.
        assert_eq!(serde_json::from_value::<Options>(json!({key: null})).unwrap(), Options::new());
    }
    assert_eq!(serde_json::from_value::<Options>(file).unwrap(), options);

    let file = json!({"memory_cap": "4GiB", "allocator_policy": "tight", "memory_kind": "regions"});
    let options = Options::new().memory_cap(4 << 30).allocator_policy(AllocatorPolicy::Tight);
    let read = serde_json::from_value::<Options>(file).unwrap();
    assert_eq!(read, options.memory_kind(MemoryKind::Regions));
}
