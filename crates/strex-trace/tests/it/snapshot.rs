use std::collections::HashMap;

use serde_json::{Value, json};
use strex_trace::Reader;

use crate::{error, gzip, outline, read};

/// Pickles as Python does: containers are memoized while empty, and equal values are shared.
pub(crate) fn pickle(value: &Value) -> Vec<u8> {
    fn write(value: &Value, out: &mut Vec<u8>, memo: &mut HashMap<String, u32>) {
        let key = value.to_string();
        if let Some(index) = memo.get(&key) {
            return out.extend([&b"j"[..], &index.to_le_bytes()].concat());
        }
        if value.is_string() || value.is_array() || value.is_object() {
            memo.insert(key, memo.len() as u32);
        }
        match value {
            Value::Null => out.push(b'N'),
            Value::Bool(flag) => out.push(0x89 - u8::from(*flag)),
            Value::Number(number) => match number.as_i128() {
                Some(int) => out.extend([&[0x8a, 9], &int.to_le_bytes()[..9]].concat()),
                None => out.extend([&b"G"[..], &number.as_f64().unwrap().to_be_bytes()].concat()),
            },
            Value::String(text) => {
                let length = (text.len() as u32).to_le_bytes();
                out.extend([b"X", &length[..], text.as_bytes(), b"\x94"].concat());
            }
            Value::Array(items) => {
                out.extend(b"]\x94(");
                items.iter().for_each(|item| write(item, out, memo));
                out.push(b'e');
            }
            Value::Object(entries) => {
                out.extend(b"}\x94(");
                for (key, item) in entries {
                    write(&json!(key), out, memo);
                    write(item, out, memo);
                }
                out.push(b'u');
            }
        }
    }
    let mut out = b"\x80\x04".to_vec();
    write(value, &mut out, &mut HashMap::new());
    out.push(b'.');
    out
}

fn event(action: &str, address: u64, size: u64) -> Value {
    json!({"action": action, "addr": address, "size": size, "stream": 0})
}

fn block(address: u64, requested: u64, state: &str) -> Value {
    json!({"address": address, "size": 1024, "requested_size": requested, "state": state})
}

fn segment(device: u32, size: u64, blocks: &[Value]) -> Value {
    json!({"device": device, "address": 0x1000, "total_size": size, "stream": 0, "blocks": blocks})
}

fn frame(name: &str, filename: &str, line: u32) -> Value {
    json!({"name": name, "filename": filename, "line": line})
}

pub(crate) fn mid_run() -> Value {
    let frames = [
        frame("torch::unwind::unwind()", "??", 0),
        frame("at::_ops::empty::call(int)", "??", 0),
        frame("at::_ops::linear::call(at::Tensor const&)", "??", 0),
        frame("forward", "/venv/site-packages/torch/linear.py", 9),
        frame("step", "/home/train.py", 42),
    ];
    json!({
        "segments": [segment(0, 8192, &[
            block(0x1000, 1000, "active_allocated"),
            block(0x1400, 999, "inactive"),
            block(0x1800, 700, "active_pending_free"),
        ])],
        "device_traces": [[
            event("segment_free", 0x9000, 1 << 20),
            event("free_requested", 0x1400, 500),
            event("segment_alloc", 0x5000, 4096),
            {"action": "alloc", "addr": 0x5000, "size": 4000, "stream": u64::MAX, "frames": frames},
            event("free_completed", 0x1400, 500),
            event("free_completed", 0x5000, 4000),
            event("segment_free", 0x5000, 4096),
            event("alloc", 0x1800, 700),
            event("free_requested", 0x1800, 700),
            event("snapshot", 0, 123),
            {"action": "from_the_future", "new": [null, true, 0.5, -1]},
        ]],
        "allocator_settings": {"max_split_size": -1, "garbage_collection_threshold": 0.0},
    })
}

#[test]
fn a_history_that_starts_mid_run_is_rewound() {
    let bytes = pickle(&mid_run());
    for trace in [read(&bytes), read(gzip(&bytes))] {
        assert_eq!(
            outline(&trace),
            "+0x1000:1000 +0x1400:500 +0x5000:4000 -0x1400 -0x5000 +0x1800:700"
        );
        assert_eq!(trace.peak_live_bytes(), 1024 + 512 + 4096);
        assert_eq!(trace.recorded_peak_reserved_bytes(), Some(8192 + 4096));
        assert_eq!(trace.stream(2), u64::MAX.to_string());
        assert!(trace.notes().any(|note| note.contains("starts mid-run")));
    }
}

#[test]
fn a_stack_is_cut_down_to_operators_and_python() {
    let label = "aten::linear in step (train.py:42)\naten::empty\naten::linear\n\
                 forward (/venv/site-packages/torch/linear.py:9)\nstep (/home/train.py:42)";
    assert_eq!(read(pickle(&mid_run())).label(2), Some(label));
}

#[test]
fn expandable_segments_count_as_reserved() {
    let history = [
        event("segment_map", 0x1000, 6000),
        event("alloc", 0x1000, 5000),
        event("free_completed", 0x1000, 5000),
        event("segment_unmap", 0x2000, 4000),
    ];
    let trace =
        read(pickle(&json!({"segments": [segment(0, 2000, &[])], "device_traces": [history]})));
    assert_eq!(trace.recorded_peak_reserved_bytes(), Some(6000));
}

#[test]
fn a_snapshot_with_no_history_gives_its_live_blocks() {
    let old_block = json!({"size": 512, "state": "active_allocated"});
    let segments = [segment(0, 4096, &[old_block.clone(), old_block])];
    for snapshot in [
        json!({"segments": segments, "device_traces": [[], []]}),
        json!({"segments": segments, "device_traces": [[event("snapshot", 0, 1024)]]}),
        json!({"segments": segments}),
        json!(segments),
    ] {
        let trace = read(pickle(&snapshot));
        assert_eq!(outline(&trace), "+0x1000:512 +0x1200:512");
        assert_eq!(trace.recorded_peak_reserved_bytes(), Some(4096));
        assert!(trace.notes().any(|note| note.contains("no history")));
    }
}

#[test]
fn of_several_devices_the_one_that_failed_or_else_the_fullest_is_read() {
    let segments = [1, 2].map(|n| segment(n, 4096, &[block(0x1000, 300 * u64::from(n), "active")]));
    let alloc = |size| event("alloc", 0x1000, size);
    let mut snapshot =
        json!({"segments": segments, "device_traces": [[], [alloc(300)], [alloc(600)]]});
    let trace = read(pickle(&snapshot));
    assert_eq!(outline(&trace), "+0x1000:600");
    assert_eq!(trace.recorded_peak_reserved_bytes(), Some(4096));
    assert!(trace.notes().any(|note| note.contains("devices 1, 2; this is 2")));

    let pick = |device| Reader::new().device(device).read(&*pickle(&snapshot));
    assert_eq!(outline(&pick(1).unwrap()), "+0x1000:300");
    assert!(pick(0).unwrap_err().to_string().contains("only on 1, 2"));

    snapshot["device_traces"][1] =
        json!([alloc(300), {"action": "oom", "size": 9000, "stream": 0}]);
    let trace = read(pickle(&snapshot));
    assert_eq!((outline(&trace).as_str(), trace.event_count()), ("+0x1000:300 oom:9000", 1));
}

#[test]
fn gaps_in_a_history_are_bridged_and_reported() {
    let history = ["alloc", "alloc", "free_completed", "free_completed"].map(|a| event(a, 16, 8));
    let trace = read(pickle(&json!({"segments": [], "device_traces": [history]})));
    assert_eq!(outline(&trace), "+0x10:8 -0x10 +0x10:8 -0x10");
    assert!(trace.notes().any(|note| note.contains("has gaps: 2")));
}

#[test]
fn a_memo_entry_sees_what_is_appended_after_it_was_fetched() {
    // {"segments": s, "other": s}, where `s` is filled through its second reference.
    let item = pickle(&segment(0, 4096, &[block(0x1000, 7, "active")]));
    let item_memo_size = item.iter().filter(|&&byte| byte == 0x94).count() as u8;
    let bytes = [
        &item[..item.len() - 1],
        b"0}(\x8c\x08segments]\x94\x8c\x05otherh",
        &[item_memo_size],
        b"h\0au.",
    ];
    assert_eq!(outline(&read(bytes.concat())), "+0x1000:7");
}

#[test]
fn a_pickle_that_is_cut_anywhere_is_called_truncated() {
    let bytes = pickle(&mid_run());
    for length in 1..bytes.len() {
        assert!(error(&bytes[..length]).contains("truncated"), "{length}");
    }
}

#[test]
fn unrelated_and_malformed_pickles_name_the_cause() {
    let negative =
        json!({"segments": [], "device_traces": [[{"action": "alloc", "addr": 1, "size": -1}]]});
    for (bytes, message) in [
        (pickle(&json!({"weights": [1, 2]})), "not a PyTorch memory snapshot"),
        (pickle(&json!([1, 2])), "segment 0: a PyTorch memory snapshot has a whole number"),
        (pickle(&negative), "event 0 of device 0: a PyTorch memory snapshot has a whole number"),
        (b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R.".into(), "refers to Python's `os.system`"),
        (b"\x80\x04\x8c\x02os\x8c\x06system\x93.".into(), "refers to Python's `os.system`"),
        (b"\x80\x04\xff".into(), "unknown opcode (at byte 2)"),
        (b"\x80\x04h\x05.".into(), "unknown memo index"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.".into(), "memo index out of order"),
        (b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\xff".into(), "truncated"),
        (b"\x80\x04N(0t.".into(), "empty stack"),
    ] {
        assert!(error(&bytes).contains(message), "{} gave {}", bytes.escape_ascii(), error(&bytes));
    }
}

#[test]
fn nesting_and_sharing_bombs_are_errors() {
    let wrap = |body: Vec<u8>| [b"\x80\x04", &body[..], b"."].concat();
    assert!(error(wrap(b"(".repeat(200_000))).contains("nests too deeply"));
    assert!(error(wrap(b"]".repeat(200_000))).contains("nests too deeply"));
    for flood in [b"\x85", b"\x94"] {
        let body = [&b"N"[..], &flood.repeat(200_000)].concat();
        assert!(error(wrap(body)).contains("far more values"));
    }
    // A tuple 100,000 deep, a tree of 2^200 leaves, and a list that holds itself.
    let doubled = (0..200).flat_map(|index| [0x94, b'h', index, 0x86]);
    for body in [
        [&b"N"[..], &b"\x85".repeat(100_000)].concat(),
        b"]".iter().copied().chain(doubled).collect(),
        b"]\x94h\0a".into(),
    ] {
        assert!(error(wrap(body)).contains("segment 0"));
    }
    let repeated = json!({"segments": vec![segment(0, 1, &vec![block(0, 1, "active"); 300]); 300]});
    assert!(error(pickle(&repeated)).contains("repeats its shared values"));
}
