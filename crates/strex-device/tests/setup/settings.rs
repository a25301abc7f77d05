use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use strex_device::{AllocatorPolicy, ErrorKind, Origin};

use crate::*;

const GROWTH: &str = "TF_FORCE_GPU_ALLOW_GROWTH";

fn with(options: Options, variables: &[(&str, &str)]) -> Runtime {
    runtime(&sim([Card::h100()]), options, variables).unwrap()
}

fn setting(runtime: &Runtime, name: &str) -> (String, Origin) {
    let setting = runtime.settings().get(name).unwrap();
    (setting.value().to_owned(), setting.origin())
}

#[test]
fn by_default_memory_grows_and_is_collected() {
    let runtime = with(Options::new(), &[]);
    let settings = runtime.settings();
    assert!(settings.allow_growth() && settings.garbage_collection());
    assert_eq!((settings.memory_cap(), settings.pinned_limit()), (None, 128 * GIB));
    assert_eq!(settings.allocator_policy(), AllocatorPolicy::Tight);
    assert!(settings.iter().all(|s| s.origin() == Origin::Default || s.name() == "platform"));
    assert_quiet();
}

#[test]
fn switches_are_read_as_people_type_them() {
    for (on, off) in [
        ("True", "False"),
        ("1", "0"),
        ("\"true\"", "'false'"),
        ("true ", " FALSE\r"),
        ("yes", "Off"),
    ] {
        assert!(with(Options::new(), &[(GROWTH, on)]).settings().allow_growth());
        assert!(!with(Options::new(), &[(GROWTH, off)]).settings().allow_growth());
    }
    assert_quiet();
}

#[test]
fn every_variable_and_alias_sets_its_setting() {
    for (variable, text, name, value) in [
        ("STREX_VISIBLE_DEVICES", " 0 ", "visible_devices", "0"),
        ("STREX_DEVICE_COUNT", "2", "device_count", "2"),
        ("STREX_VIRTUAL_DEVICES", "1g, 512 MB;", "virtual_devices", "1 GiB, 512 MiB"),
        ("STREX_NAME_PREFIX", "/job:a", "name_prefix", "/job:a"),
        ("STREX_MIN_CAPABILITY", "7", "min_capability", "7.0"),
        ("STREX_MIN_MULTIPROCESSORS", "4", "min_multiprocessors", "4"),
        ("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "0", "min_multiprocessors", "0"),
        ("STREX_MEMORY_FRACTION", ".5", "memory_fraction", "0.5"),
        ("STREX_MEMORY_FRACTION", "25 %", "memory_fraction", "0.25"),
        ("STREX_MEMORY_RESERVE", "1.5GiB", "memory_reserve", "1.5 GiB"),
        ("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "0", "memory_reserve", "0 B"),
        ("STREX_MEMORY_CAP", "1073741825", "memory_cap", "1073741825 B"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", " 4200 ", "memory_cap", "4200 MiB"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", "2GiB", "memory_cap", "2 GiB"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", "0", "memory_cap", "none"),
        ("STREX_PINNED_LIMIT", "64m", "pinned_limit", "64 MiB"),
        ("TF_GPU_HOST_MEM_LIMIT_IN_MB", "64", "pinned_limit", "64 MiB"),
        ("STREX_ALLOW_GROWTH", "no", "allow_growth", "false"),
        (GROWTH, "false", "allow_growth", "false"),
        ("STREX_GARBAGE_COLLECTION", "0", "garbage_collection", "false"),
        ("TF_ENABLE_GPU_GARBAGE_COLLECTION", "False", "garbage_collection", "false"),
        ("STREX_ALLOCATOR_POLICY", "TensorFlow", "allocator_policy", "tensorflow"),
        ("STREX_MEMORY_KIND", "Regions", "memory_kind", "regions"),
        ("STREX_FREE_WAIT_MS", "250", "free_wait_ms", "250"),
        ("STREX_SANITIZE", "Races, Bounds", "sanitize", "bounds,races"),
        ("STREX_RECORD", "\"my job.trace\"", "record", "my job.trace"),
        ("STREX_PROFILE", " my job.json\r", "profile", "my job.json"),
    ] {
        let runtime = with(Options::new(), &[(variable, text)]);
        assert_eq!(setting(&runtime, name), (value.into(), Origin::Variable(variable)));
        assert!(
            variable.starts_with("TF_") || variable == format!("STREX_{}", name.to_uppercase())
        );
    }
    assert_quiet();
}

#[test]
fn an_invalid_value_is_logged_with_the_value_used_instead() {
    for (variable, text, used) in [
        (GROWTH, "", "allow_growth = true (default)"),
        (GROWTH, "tru\n", "allow_growth = true (default)"),
        ("STREX_MEMORY_FRACTION", "0", "memory_fraction = none"),
        ("STREX_MEMORY_FRACTION", "1.01", "memory_fraction = none"),
        ("STREX_MEMORY_FRACTION", "NaN", "memory_fraction = none"),
        ("STREX_MEMORY_FRACTION", "0,5", "memory_fraction = none"),
        ("STREX_MEMORY_CAP", "2048", "memory_cap = none"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", "-1", "memory_cap = none"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", "99999999999999999999", "memory_cap = none"),
        ("TF_GPU_HOST_MEM_LIMIT_IN_MB", "0", "pinned_limit = 128 GiB"),
        ("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "-3", "min_multiprocessors = automatic"),
        ("STREX_VIRTUAL_DEVICES", "1024,1024", "virtual_devices = none"),
        ("STREX_ALLOCATOR_POLICY", "platform", "allocator_policy = tight"),
    ] {
        with(Options::new(), &[(variable, text)]);
        assert_logged_once(&["ERROR", &format!("{variable}={text:?}"), used]);
    }
}

#[test]
fn a_value_that_is_not_text_is_logged_with_its_bytes() {
    start_logging();
    let environment = Environment::empty().with("STREX_RECORD", OsStr::from_bytes(b"a\xff"));
    Runtime::on_platform(sim([]).platform(), Options::new(), &environment).unwrap();
    assert_logged_once(&["ERROR", r#"STREX_RECORD="a\xFF""#, "record = none"]);
}

#[test]
fn an_invalid_variable_leaves_the_next_source_in_force() {
    with(Options::new(), &[("STREX_ALLOW_GROWTH", "maybe"), (GROWTH, "0")]);
    assert_logged_once(&["ERROR", "maybe", "using allow_growth = false (TF_FORCE"]);
    with(Options::tensorflow(), &[(GROWTH, "maybe")]);
    assert_logged_once(&["ERROR", "maybe", "using allow_growth = false (code)"]);
}

#[test]
fn the_environment_overrides_code_with_one_warning_if_that_is_a_change() {
    let runtime = with(Options::tensorflow(), &[(GROWTH, "true")]);
    assert!(runtime.open(0).unwrap().settings().allow_growth());
    assert_logged_once(&["WARN", GROWTH, "= true", "overrides false", "code"]);
    with(Options::tensorflow(), &[(GROWTH, "false")]);
    assert_quiet();
}

#[test]
fn a_strex_variable_wins_over_its_alias_and_the_conflict_is_reported() {
    let cap = "TF_PER_DEVICE_MEMORY_LIMIT_MB";
    let runtime = with(Options::new(), &[("STREX_MEMORY_CAP", "1GiB"), (cap, "2048")]);
    assert_eq!(runtime.settings().memory_cap(), Some(GIB));
    assert_logged_once(&["WARN", "STREX_MEMORY_CAP", cap, "1 GiB", "2 GiB"]);
    with(Options::new(), &[("STREX_MEMORY_CAP", "1GiB"), (cap, "1024")]);
    assert_quiet();
}

#[test]
fn options_that_come_too_late_are_an_error_that_names_what_is_in_force() {
    let runtime = with(Options::new(), &[(GROWTH, "false")]);
    let (same, none) = (Options::new().platform("SIM"), Environment::empty());
    runtime.confirm(same.clone().allow_growth(false).garbage_collection(true), &none).unwrap();
    let error = runtime.confirm(same.allow_growth(true), &none).unwrap_err();
    assert_has(&error.to_string(), &["allow_growth = true (code)", "= false (TF_FORCE"]);
}

#[test]
fn a_value_out_of_range_in_code_is_an_error() {
    let fractions = [0.0, -1.0, 1.5, f64::NAN].map(|value| Options::new().memory_fraction(value));
    let zeros = [Options::new().pinned_limit(0), Options::new().virtual_devices([[0]])];
    for options in fractions.into_iter().chain(zeros) {
        let error = runtime(&sim([]), options, &[]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn options_round_trip_through_serde_and_a_misspelt_key_is_refused() {
    let text = r#"{"memory_cap": "2GiB", "min_capability": "7.5", "allow_growth": false,
        "allocator_policy": "tensorflow", "virtual_devices": [[1048576, "1G"]], "sanitize": true}"#;
    let options = Options::tensorflow().memory_cap(2 * GIB).min_capability(7, 5);
    let options = options.virtual_devices([[MIB, GIB]]).sanitize(true);
    assert_eq!(serde_json::from_str::<Options>(text).unwrap(), options);
    let written = serde_json::to_string(&options).unwrap();
    assert_eq!(serde_json::from_str::<Options>(&written).unwrap(), options);
    let error = serde_json::from_str::<Options>(r#"{"alow_growth": true}"#).unwrap_err();
    assert_has(&error.to_string(), &["alow_growth", "allow_growth"]);
}
