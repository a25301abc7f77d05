use serde_json::json;

use crate::{Outcome, strex};

fn on_sim(args: &[&str], cards: &str, variables: &[(&str, &str)]) -> Outcome {
    let sim = [("STREX_PLATFORM", "sim"), ("STREX_SIM_DEVICES", cards)];
    strex(args, &[&sim, variables].concat(), b"")
}

#[test]
fn without_a_driver_the_cpu_is_listed_and_each_absence_is_explained() {
    let outcome = strex(&["devices", "--json"], &[], b"");
    let listing = outcome.json();
    assert_eq!((outcome.status, outcome.err.as_str()), (0, ""));
    assert_eq!(listing["devices"][0]["platform"], "host");
    for (index, (platform, library)) in
        [("cuda", "libcuda"), ("rocm", "libamdhip")].iter().enumerate()
    {
        let absent = &listing["unavailable"][index];
        assert_eq!((&absent["platform"], &absent["broken"]), (&json!(platform), &json!(false)));
        assert!(absent["reason"].as_str().unwrap().contains(library), "{absent}");
    }
}

#[test]
fn json_has_each_device_with_its_limit_and_what_was_left_out() {
    let cards = "t4(arch=3.0), t4(name=Card, bus=0000:3b:00.0)";
    let variables = [("TF_PER_DEVICE_MEMORY_LIMIT_MB", "1024"), ("TF_FORCE_GPU_ALLOW_GROWTH", "0")];
    let listing = on_sim(&["devices", "--json"], cards, &variables).json();
    let keys = [
        "name",
        "platform",
        "description",
        "memory_limit_bytes",
        "allow_growth",
        "garbage_collection",
    ];
    let description = "device: 1, name: Card, pci bus id: 0000:3b:00.0, compute capability: 7.5";
    assert_eq!(
        json!(keys.map(|key| &listing["devices"][0][key])),
        json!(["/device:GPU:0", "sim", description, 1 << 30, false, true])
    );
    assert!(listing["ignored"][0]["reason"].as_str().unwrap().contains("3.5"));
    let growth =
        json!({"name": "allow_growth", "value": "false", "origin": "TF_FORCE_GPU_ALLOW_GROWTH"});
    assert!(listing["settings"].as_array().unwrap().contains(&growth));
}

#[test]
fn the_text_has_every_section_and_an_invalid_value_goes_to_standard_error() {
    let cards = "mi300x(arch=gfx1310), mi300x(multiprocessors=2)";
    let outcome = on_sim(&["devices"], cards, &[("STREX_MEMORY_FRACTION", "half")]);
    assert_eq!(outcome.status, 0);
    for part in ["gfx1310 is not in", "count is 2", "cuda is absent", "STREX_PLATFORM"] {
        assert!(outcome.out.contains(part), "{part}: {}", outcome.out);
    }
    assert_eq!(outcome.err.lines().count(), 1);
    assert!(outcome.err.contains("STREX_MEMORY_FRACTION=\"half\""));
}

#[test]
fn a_full_card_is_listed_with_its_error_beside_the_others() {
    let outcome = on_sim(&["devices", "--json"], "t4(free=0), t4", &[]);
    let devices = &outcome.json()["devices"];
    assert_eq!(outcome.status, 0);
    assert!(devices[0]["memory_limit_bytes"].is_null() && devices[0]["error"].is_string());
    assert!(devices[1]["memory_limit_bytes"].is_u64());
}

#[test]
fn insisting_on_an_absent_or_unknown_platform_fails_with_the_reason() {
    let absent = strex(&["devices", "--json"], &[("STREX_PLATFORM", "cuda")], b"");
    assert_eq!((absent.status, &absent.json()["devices"]), (1, &json!([])));
    assert!(absent.err.contains("libcuda"), "{}", absent.err);
    let unknown = strex(&["devices"], &[("STREX_PLATFORM", "metal")], b"");
    assert_eq!(unknown.status, 2);
    assert!(unknown.err.contains("cuda, rocm, host, sim"), "{}", unknown.err);
}

#[test]
fn listing_devices_leaves_a_recording_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.trace");
    std::fs::write(&path, "a 1 256\n").unwrap();
    assert_eq!(on_sim(&["devices"], "t4", &[("STREX_RECORD", path.to_str().unwrap())]).status, 0);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "a 1 256\n");
}
