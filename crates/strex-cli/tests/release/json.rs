//! The keys of every `--json` output, and their types. An output may have more keys.

use serde_json::{Value, json};

use crate::{Machine, parse};

/// In a shape, a string names a type, and an array gives the shapes of the first elements.
#[track_caller]
fn assert_shape(value: &Value, shape: &Value) {
    fn check(value: Option<&Value>, shape: &Value, path: &str) -> Result<(), String> {
        let value = value.ok_or(format!("{path} is missing"))?;
        let found = match value {
            Value::Null => "null",
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_u64() => "integer",
            Value::Number(_) => "float",
            Value::String(_) => "string",
            Value::Array(_) | Value::Object(_) => "container",
        };
        match shape {
            Value::Object(keys) => keys.iter().try_for_each(|(key, shape)| {
                check(value.get(key), shape, &format!("{path}.{key}"))
            }),
            Value::Array(shapes) => (0..)
                .zip(shapes)
                .try_for_each(|(i, shape)| check(value.get(i), shape, &format!("{path}[{i}]"))),
            _ if shape == found => Ok(()),
            _ => Err(format!("{path} is {value}, and was of type {shape}")),
        }
    }
    check(Some(value), shape, "").unwrap_or_else(|problem| panic!("{problem}, in {value:#}"));
}

#[test]
fn devices() {
    let cards = "mi300x(arch=gfx9999),mi300x(free=0),mi300x(multiprocessors=2)";
    let shape = json!({
        "devices": [
            {
                "name": "string", "platform": "string", "description": "string",
                "memory_limit_bytes": "integer", "total_memory_bytes": "integer",
                "multiprocessors": "integer", "bus_adjacency": "string", "allow_growth": "bool",
                "garbage_collection": "bool", "note": "string",
            },
            {"memory_limit_bytes": "null", "error": "string"},
        ],
        "ignored": [{"platform": "string", "description": "string", "reason": "string"}],
        "unavailable": [{"platform": "string", "reason": "string", "broken": "bool"}],
        "settings": [{"name": "string", "value": "string", "origin": "string"}],
    });
    assert_shape(
        &Machine::new().json(&format!("devices --json STREX_SIM_DEVICES={cards}")),
        &shape,
    );
}

#[test]
fn check() {
    let report = Machine::new().json("check --json copy/fills copy/between-cards");
    let shape = json!({
        "device": {"name": "string", "platform": "string", "description": "string", "is_gpu": "bool"},
        "passed": "integer", "failed": "integer", "skipped": "integer",
        "checks": [{"name": "string"}, {"name": "string", "reason": "string"}],
    });
    assert_shape(&report, &shape);
    assert_eq!([0, 1].map(|i| &report["checks"][i]["outcome"]), ["passed", "skipped"]);

    let report = Machine::new().json("check --json --device 9");
    assert_shape(&report, &json!({"device": "null", "checks": [{"reason": "string"}]}));
    assert_eq!(report["checks"][0]["outcome"], "failed");
}

#[test]
fn describe() {
    let text = "device: 0, name: Tesla T4, pci bus id: 0000:00:04.0, compute capability: 7.5\n\
                device: 1, name: MI300X, pci bus id: 0000:0d:00.0, gcn arch name: gfx942";
    let shape = json!([
        {
            "index": "integer", "name": "string", "pci_bus_id": "string",
            "compute_capability": ["integer", "integer"], "gfx": "null",
        },
        {"compute_capability": "null", "gfx": "string"},
    ]);
    let output = Machine::new().command("describe --json").arg(text).output().unwrap();
    assert_shape(&parse(&output), &shape);
}

#[test]
fn replay() {
    let machine = Machine::new();
    let shape = json!({
        "events": "integer", "peak_live_bytes": "integer", "peak_demand_bytes": "integer",
        "peak_reserved_bytes": "integer", "driver_calls": "integer", "ns_per_event": "float",
        "min_fit_bytes": "integer",
    });
    assert_shape(&machine.json("replay version-1.trace --min-fit --json"), &shape);
    let shape = json!({"recorded_peak_reserved_bytes": "integer"});
    assert_shape(&machine.json("replay snapshot.pickle --json"), &shape);
}
