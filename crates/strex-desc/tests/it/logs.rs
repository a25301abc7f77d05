use strex_desc::find;

const L4: &str = "device: 1, name: NVIDIA L4, pci bus id: 0000:4b:00.0, compute capability: 8.9";

/// Pasted text, and the lines that it describes.
const CASES: &[(&str, &[&str])] = &[
    (
        "Ignoring visible gpu device (device: 3, name: Quadro K2000 (rev 2), pci bus id: \
         0000:07:00.0) with Cuda compute capability 3.0. The minimum required Cuda capability is 3.5.",
        &[
            "device: 3, name: Quadro K2000 (rev 2), pci bus id: 0000:07:00.0, compute capability: 3.0",
        ],
    ),
    (
        "Ignoring gpu device (device: 0, name: NVS 510, pci bus id: 0000:07:00.0) \n  with Cuda \
         compute capability 3.0. The minimum required Cuda capability is 3.5.",
        &["device: 0, name: NVS 510, pci bus id: 0000:07:00.0, compute capability: 3.0"],
    ),
    (
        "Ignoring visible gpu device (device: 1, name: , pci bus id: 0000:13:00.0) with AMDGPU \
         version : gfx90c:xnack-. The supported AMDGPU versions are gfx1030gfx1100, gfx900.",
        &["device: 1, name: , pci bus id: 0000:13:00.0, gcn arch name: gfx90c:xnack-"],
    ),
    (
        "Ignoring visible gpu device (device: 1, name: Radeon, pci bus id: 0000:13:00.0) with core \
         count: 2. The minimum required count is 8. The supported versions are gfx900.",
        &["device: 1, name: Radeon, pci bus id: 0000:13:00.0"],
    ),
    (
        "(device: 0, name: GeForce GT 650M compute capability: 3.0) is too old",
        &["device: 0, name: GeForce GT 650M, compute capability: 3.0"],
    ),
    (
        "(device: 0, name: A (B)) and (device: 1, name: C)",
        &["device: 0, name: A (B)", "device: 1, name: C"],
    ),
    ("name: Tesla P4, compute capability: 6.1", &["name: Tesla P4, compute capability: 6.1"]),
    ("device: 0, gcn arch name: gfx1200", &["device: 0, gcn arch name: gfx1200"]),
    (
        "id: 2, type: GPU, name:   gfx803, vendor: Advanced Micro Devices, Inc., profile: FULL",
        &["device: 2, name: gfx803"],
    ),
    (
        r#"physical_device_desc: "{\"name\": \"Intel(R) UHD 630\", \"vendor_id\": 32902}""#,
        &["name: Intel(R) UHD 630"],
    ),
    (
        "{'compute_capability': (8, 6), 'device_name': 'NVIDIA A40'} {'device_name': 'METAL'}",
        &["name: NVIDIA A40, compute capability: 8.6", "name: METAL"],
    ),
    (
        "Found device 2 with properties: \nname: Tesla M60\nmajor: 5 minor: 2 memoryClockRate (GHz) \
         1.1\npciBusID 0000:08:00.0\nTotal memory: 8.00GiB",
        &["device: 2, name: Tesla M60, pci bus id: 0000:08:00.0, compute capability: 5.2"],
    ),
    (
        "[3] Found device 0 with properties:\n[3] name: Tesla P40 major: 6 minor: 1 \
         memoryClockRate(GHz): 1.5\n[3] pciBusID: 0000:09:00.0",
        &["device: 0, name: Tesla P40, pci bus id: 0000:09:00.0, compute capability: 6.1"],
    ),
    (
        "Found device 0 with properties:\npciBusID: 0000:1a:00.0 name: Vega 20 [Radeon VII]     \
         ROCm AMDGPU Arch: gfx906\ncoreClock: 1.8GHz coreCount: 60",
        &["device: 0, name: Vega 20 [Radeon VII], pci bus id: 0000:1a:00.0, gcn arch name: gfx906"],
    ),
    (
        "StreamExecutor device (0): Host, Default Version\n\
         StreamExecutor device (0): NVIDIA A10, Compute Capability 8.6\n\
         StreamExecutor device (1): AMD Instinct MI210, AMDGPU ISA version: gfx90a:sramecc+:xnack-",
        &[
            "device: 0, name: NVIDIA A10, compute capability: 8.6",
            "device: 1, name: AMD Instinct MI210, gcn arch name: gfx90a:sramecc+:xnack-",
        ],
    ),
    (
        "Found device 1 with properties:\npciBusID: 0000:4b:00.0 name: NVIDIA L4 computeCapability: \
         8.9\nStreamExecutor device (1): NVIDIA L4, Compute Capability 8.9\nCreated device -> \
         device: 1, name: NVIDIA L4, pci bus id: 0000:4b:00.0, compute capability: 8.9",
        &[L4],
    ),
    (
        "[name: \"/device:CPU:0\" device_type: \"CPU\" locality { } physical_device_desc: \"device: \
         XLA_CPU device\", name: \"/device:GPU:0\" locality { bus_id: 1 links { link { device_id: 1 \
         type: \"StreamExecutor\" } } } physical_device_desc: \"device: 1, name: NVIDIA L4, pci bus \
         id: 0000:4b:00.0, compute capability: 8.9\" xla_global_id: 7]",
        &[L4],
    ),
    (
        "device: 0, name: Radeon, pci bus id: 0000:03:00.0\nbuilt for gfx900, compute capability: 7.0",
        &["device: 0, name: Radeon, pci bus id: 0000:03:00.0"],
    ),
    ("PhysicalDevice(name='/physical_device:GPU:0', device_type='GPU')", &[]),
    ("hostname: node7\ndevice: 0, batch: 32\n{\"name\": \"stderr\"} name: conv1, device: 3", &[]),
];

fn lines(text: &str) -> Vec<String> {
    find(text).iter().map(ToString::to_string).collect()
}

#[test]
fn every_form_is_found_and_other_text_is_not() {
    for (text, expected) in CASES {
        assert_eq!(lines(text), *expected, "{text}");
        let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(lines(&windows), *expected, "{windows}");
    }
}

#[test]
fn what_surrounds_a_description_stays_out_of_it() {
    for line in [L4, "device: 0, name: Vega (a), pci bus id: 0000:03:00.0", "device: 0, name: Orin"]
    {
        for (before, after) in [
            ("(", ")."),
            ("`", "`"),
            ("['", "', '']"),
            ("“", "”"),
            ("\"desc: \\\"", "\\\"\\n\","),
            ("\x1b[32m", "\x1b[0m"),
            ("> ", "  \n> 2024-05-01 10:00:00.1: I next line"),
        ] {
            assert_eq!(lines(&format!("{before}{line}{after}")), [line]);
        }
    }
}

#[test]
fn letter_case_and_spacing_do_not_matter() {
    for text in [
        "Device: 1, Name: NVIDIA L4, PCI Bus ID: 0000:4b:00.0, Compute Capability: 8.9",
        "device:1,name:NVIDIA L4,pci bus id:0000:4b:00.0,compute capability:8.9",
        "device : 1 ,\tname :  NVIDIA\u{a0}L4 , pci\u{a0}bus id : 0000:4b:00.0 , compute  capability : 8.9.",
    ] {
        assert_eq!(lines(text), [L4], "{text}");
    }
}

#[test]
fn a_line_can_be_wrapped_anywhere() {
    let name = L4.find("NVIDIA").unwrap()..L4.find(", pci").unwrap();
    for at in 1..L4.len() {
        let found = lines(&format!("{}\n{}\n2024-05-01 next", &L4[..at], &L4[at..]));
        // Inside a name, a line break cannot be told from a space.
        if name.contains(&at) {
            assert_eq!(found.concat().replace(' ', ""), L4.replace(' ', ""), "at {at}");
        } else {
            assert_eq!(found, [L4], "at {at}");
        }
    }
    assert_eq!(lines(&format!("> {}", L4.replace(", ", ",\n> "))), [L4]);
}

#[test]
fn a_repeated_line_is_found_each_time() {
    assert_eq!(lines(&format!("{L4}\n").repeat(3000)), [L4; 3000]);
}

#[test]
fn mutated_logs_never_panic_and_never_hide_a_sound_line() {
    let mut random = fastrand::Rng::with_seed(6);
    let pieces = [",", ":", "(", ")", "\"", "\\", "\n", "é", "显", "\0", "gfx", "name:", "{'", "9"];
    for _ in 0..4000 {
        let mut text: Vec<char> = random.choice(CASES).unwrap().0.chars().collect();
        for _ in 0..random.usize(1..6) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..12));
            let piece = match random.u8(..3) {
                0 => String::new(),
                1 => random.choice(pieces).unwrap().to_owned(),
                _ => text[random.usize(..=start)..start].iter().collect(),
            };
            text.splice(start..end, piece.chars());
        }
        let text: String = text.into_iter().collect();
        let found = lines(&format!("{text}\n{L4}"));
        assert_eq!(found.last().unwrap(), L4, "{text:?}");
        assert!(!found.concat().contains(|c: char| c.is_control() && c != '\t'), "{text:?}");
    }
}

#[test]
#[ignore = "needs descriptions.jsonl in STREX_SHARED_DIR; run ci/descriptions.sh"]
fn descriptions_posted_in_public_come_out_right() {
    let shared = std::env::var("STREX_SHARED_DIR").expect("STREX_SHARED_DIR is not set");
    let rows = std::fs::read_to_string(format!("{shared}/data/descriptions.jsonl")).unwrap();
    assert!(rows.lines().count() > 50);
    for row in rows.lines() {
        let row: serde_json::Value = serde_json::from_str(row).unwrap();
        let found = find(row["input"].as_str().unwrap()).into_iter().next().unwrap_or_default();
        let capability = found.architecture().capability().map(|c| [c.major(), c.minor()]);
        let gfx = found.architecture().gfx();
        assert_eq!(
            serde_json::json!([found.index(), found.name(), found.pci_bus_id(), capability, gfx]),
            serde_json::json!(
                ["index", "name", "pci_bus_id", "compute_capability", "gfx"].map(|key| &row[key])
            ),
            "{row}"
        );
    }
}
