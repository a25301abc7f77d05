use serde_json::json;

use crate::strex;

const NVIDIA: &str = "device: 0, name: L4, pci bus id: 0000:4b:00.0, compute capability: 8.9";
const AMD: &str = "device: 1, name: , gcn arch name: gfx90a:xnack-";

#[test]
fn json_has_every_key_with_null_where_absent() {
    let outcome = strex(&["describe", &format!("-> {NVIDIA}\n({AMD})"), "--json"], &[], b"");
    let expected = json!([
        {"index": 0, "name": "L4", "pci_bus_id": "0000:4b:00.0", "compute_capability": [8, 9], "gfx": null},
        {"index": 1, "name": "", "pci_bus_id": null, "compute_capability": null, "gfx": "gfx90a:xnack-"},
    ]);
    assert_eq!((outcome.status, outcome.json()), (0, expected));
}

#[test]
fn standard_input_may_hold_stray_bytes_and_windows_line_ends() {
    let input = [b"\xef\xbb\xbf", NVIDIA.as_bytes(), b"\r\n\xff\0\r\n", AMD.as_bytes()].concat();
    let outcome = strex(&["describe"], &[], &input);
    assert_eq!((outcome.status, outcome.out), (0, format!("{NVIDIA}\n{AMD}\n")));
}

#[test]
fn finding_nothing_is_status_1_and_a_misspelt_option_is_status_2() {
    let outcome = strex(&["describe", "--json"], &[], b"device: XLA_CPU device");
    assert_eq!((outcome.status, outcome.json()), (1, json!([])));
    for part in ["found no description", "list_local_devices()", "StreamExecutor device"] {
        assert!(outcome.err.contains(part), "{}", outcome.err);
    }
    assert_eq!(strex(&["describe", "--jsno"], &[], b"").status, 2);
}
