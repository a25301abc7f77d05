//! Real workloads, from the folder that `STREX_SHARED_DIR` names.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::strex;

fn data(name: &str) -> PathBuf {
    let shared = std::env::var_os("STREX_SHARED_DIR").expect("STREX_SHARED_DIR is set");
    Path::new(&shared).join("data").join(name)
}

#[test]
#[ignore = "needs STREX_SHARED_DIR"]
fn pytorchs_snapshots_give_their_known_figures() {
    let folder = data("snapshots");
    let expected = fs::read(folder.join("expected.json")).unwrap();
    let expected: HashMap<String, Map<String, Value>> = serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    for (name, figures) in expected {
        let json = strex(&folder, &format!("replay {name} --json")).json();
        for (key, figure) in figures {
            assert_eq!(json[&key], figure, "{name}: {key}");
        }
    }
}

#[test]
#[ignore = "needs STREX_SHARED_DIR"]
fn unversioned_traces_give_the_figures_of_a_plain_count() {
    let (folder, mut files) = (data("traces"), 0);
    for entry in fs::read_dir(&folder).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let text = fs::read_to_string(folder.join(&name)).unwrap();
        let (mut sizes, mut events, mut live, mut peak) = (HashMap::new(), 0, 0, 0);
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let words: Vec<_> = line.split(' ').collect();
            if words[0] == "a" {
                let size = words[2].parse::<u64>().unwrap().next_multiple_of(256);
                sizes.insert(words[1], size);
                live += size;
            } else {
                live -= sizes[words[1]];
            }
            (events, peak) = (events + 1, peak.max(live));
        }

        let json = strex(&folder, &format!("replay {name} --json --min-fit")).json();
        assert_eq!([&json["events"], &json["peak_live_bytes"]], [events, peak], "{name}");
        let fit = json["min_fit_bytes"].as_u64().unwrap();
        let status =
            |limit| strex(&folder, &format!("replay {name} --placements --limit {limit}")).status;
        assert_eq!([status(fit), status(peak - 1)], [0, 1], "{name}");
        files += 1;
    }
    assert!(files > 0);
}

#[test]
#[ignore = "needs STREX_SHARED_DIR"]
fn tensorflows_dump_gives_its_bytes_in_use_and_its_real_layout() {
    let folder = data("");
    let json = strex(&folder, "replay tensorflow-oom.log --json").json();
    let (in_use, request) = (40_106_093_568_u64, 125_960_192);
    assert_eq!([&json["peak_live_bytes"], &json["peak_demand_bytes"]], [in_use, in_use + request]);

    // The log has one region, so each block's offset is its address less that of the first.
    let output = strex(&folder, "replay tensorflow-oom.log --as-recorded --placements");
    let log = fs::read_to_string(folder.join("tensorflow-oom.log")).unwrap();
    let blocks = log.lines().filter_map(|line| line.split_once("InUse at ")).map(|(_, rest)| {
        let words: Vec<_> = rest.split(' ').collect();
        let address = u64::from_str_radix(words[0], 16).unwrap();
        format!("{address:#x} 0 {} {}\n", address - 0x7f2e_7200_0000, words[3])
    });
    assert_eq!((output.status, output.out), (1, blocks.collect::<String>() + "oom OOM\n"));
    assert!(output.err.contains("largest free block 118.75 MiB"), "{}", output.err);
}
