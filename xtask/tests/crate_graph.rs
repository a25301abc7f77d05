//! Holds the workspace to the table of crates in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

const BACKENDS: [&str; 4] = ["strex-cuda", "strex-rocm", "strex-host", "strex-sim"];

fn metadata() -> Value {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Each published crate, with the workspace's crates that it needs to build.
fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let metadata = metadata();
    let name = |value: &Value| value["name"].as_str().unwrap().to_owned();
    let published = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|package| package["publish"].is_null());
    published
        .map(|package| {
            let all = package["dependencies"].as_array().unwrap().iter();
            (
                name(package),
                all.filter(|used| used["kind"] != "dev" && used["path"].is_string())
                    .map(name)
                    .collect(),
            )
        })
        .collect()
}

fn quoted(cell: &str) -> Vec<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

#[test]
fn crates_depend_only_on_rows_above_and_on_nothing_that_they_must_not_know() {
    let mut dependencies = dependencies();
    // For each crate so far, everything that it needs, directly or not.
    let mut above: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for row in include_str!("../../docs/architecture.md")
        .lines()
        .filter(|line| line.starts_with("| `strex"))
    {
        let cells: Vec<_> = row.split('|').collect();
        let mut forbidden = quoted(cells[3]);
        if cells[3].contains("Any backend") {
            forbidden.extend(BACKENDS);
        }
        let mut this_row = Vec::new();
        for name in quoted(cells[1]) {
            let mut all =
                dependencies.remove(name).unwrap_or_else(|| panic!("there is no crate {name}"));
            for used in all.clone() {
                all.extend(
                    above
                        .get(&*used)
                        .unwrap_or_else(|| {
                            panic!("{name} depends on {used}, which is not above it")
                        })
                        .clone(),
                );
            }
            assert!(
                forbidden.iter().all(|&unknown| !all.contains(unknown)),
                "{name} must not know {forbidden:?}, but needs {all:?}"
            );
            this_row.push((name, all));
        }
        above.extend(this_row);
    }
    assert!(dependencies.is_empty(), "the table lacks {:?}", dependencies.keys());
    assert!(above["strex-bfc"].is_empty() && above["strex-desc"].is_empty());
}

/// The tests and the lints run on the default members, which patterns in `Cargo.toml` choose.
#[test]
fn every_crate_but_the_chat_program_is_a_default_member() {
    let metadata = metadata();
    let defaults = metadata["workspace_default_members"].as_array().unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let others = packages.filter(|package| !defaults.contains(&package["id"]));
    assert_eq!(Vec::from_iter(others.map(|package| &package["name"])), ["strex-chat"]);
}
