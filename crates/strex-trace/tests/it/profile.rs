use serde_json::{Value, json};
use strex_trace::Reader;

use crate::{assert_saving_makes_no_difference, error, outline, read};

/// A `[memory]` event on thread 1. Device -1 is the CPU.
fn memory(ts: f64, device: i32, address: u64, bytes: i64) -> Value {
    let kind = i32::from(device >= 0);
    let args = json!({"Device Type": kind, "Device Id": device, "Addr": address, "Bytes": bytes});
    json!({"ph": "i", "name": "[memory]", "pid": 9, "tid": 1, "ts": ts, "args": args})
}

fn with_totals(mut event: Value, allocated: u64, reserved: u64) -> Value {
    event["args"]["Total Allocated"] = allocated.into();
    event["args"]["Total Reserved"] = reserved.into();
    event
}

fn out_of_memory(ts: f64, device: i32, bytes: i64) -> Value {
    let args = json!({"Device Type": 1, "Device Id": device, "Bytes": bytes});
    json!({"ph": "i", "name": "[OutOfMemory]", "pid": 9, "tid": 1, "ts": ts, "args": args})
}

fn span(cat: &str, name: &str, tid: u32, ts: f64, dur: f64) -> Value {
    json!({"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": tid, "ts": ts, "dur": dur})
}

fn profile(events: &[Value]) -> String {
    format!("{:#}", json!({"schemaVersion": 1, "traceEvents": events, "traceName": "job"}))
}

/// A step that starts with 9 KiB live, of which it frees 1 KiB. The events are not in order of time.
pub(crate) fn step() -> String {
    profile(&[
        json!({"ph": "M", "name": "process_name", "pid": "Spans", "args": {"Bytes": "many"}}),
        with_totals(memory(30.0, 0, 0x100, -1024), 8192 + 2048, 1 << 21),
        with_totals(memory(12.5, 0, 0x900, 2048), 9216 + 2048, 1 << 21),
        with_totals(memory(41.0, 0, 0x100, 512), 8192 + 2560, 1 << 22),
        memory(13.0, -1, 0x900, 1 << 30),
        out_of_memory(99.0, 0, 1 << 23),
        span("cpu_op", "aten::empty", 1, 12.0, 1.0),
        span("cpu_op", "aten::linear", 1, 11.0, 5.0),
        span("python_function", "<built-in function linear>", 1, 10.5, 6.0),
        span("user_annotation", "forward", 1, 10.0, 40.0),
        span("cpu_op", "aten::on_another_thread", 2, 12.2, 90.0),
        span("kernel", "gemm", 1, 40.0, 2.0),
    ])
}

#[test]
fn a_profile_gives_the_gpus_history_with_what_was_live_before_it() {
    let trace = read(step());
    let events = "+earlier:8192 +0x100:1024 +0x900:2048 -0x100 +0x100:512 oom:8388608";
    assert_eq!(outline(&trace), events);
    assert_eq!(trace.peak_live_bytes(), 9216 + 2048);
    assert_eq!(trace.recorded_peak_reserved_bytes(), Some(1 << 22));
}

#[test]
fn labels_come_from_the_spans_around_an_allocation_on_its_thread() {
    let trace = read(step());
    let labels = [
        Some("allocated before the history began"),
        Some("aten::linear in forward\naten::empty\naten::linear\nforward"),
        Some("forward"),
        None,
    ];
    assert_eq!([1, 2, 3, 4].map(|request| trace.label(request)), labels);
}

#[test]
fn the_way_a_profile_was_saved_makes_no_difference() {
    assert_saving_makes_no_difference(&step());
    let list = serde_json::from_str::<Value>(&step()).unwrap()["traceEvents"].to_string();
    let (before, after) = list.split_once("forward").unwrap();
    let not_utf8 = [before.as_bytes(), b"\xff", after.as_bytes()].concat();
    assert_eq!(outline(&read(not_utf8)), outline(&read(step())));
}

#[test]
fn of_several_gpus_the_one_that_failed_or_else_the_fullest_is_read() {
    let mut events = vec![memory(1.0, 0, 16, 300), memory(1.0, 3, 16, 600)];
    let trace = read(profile(&events));
    assert_eq!(outline(&trace), "+0x10:600");
    assert!(trace.notes().any(|note| note.contains("devices 0, 3; this is 3")));
    let pick = |device| Reader::new().device(device).read(profile(&events).as_bytes());
    assert_eq!(outline(&pick(0).unwrap()), "+0x10:300");
    assert!(pick(1).unwrap_err().to_string().contains("only on 0, 3"));

    events.push(out_of_memory(2.0, 0, 9000));
    assert_eq!(outline(&read(profile(&events))), "+0x10:300 oom:9000");
}

#[test]
fn a_profile_without_a_gpu_gives_the_cpus_memory() {
    let events = [memory(1.0, -1, 16, 300), memory(1.0, -1, 16, -300)];
    let trace = read(profile(&events.map(|event| with_totals(event, 300, 0))));
    assert_eq!(outline(&trace), "+0x10:300 -0x10");
    assert_eq!(trace.recorded_peak_reserved_bytes(), None);
    assert!(trace.notes().any(|note| note.contains("the CPU's")));
}

#[test]
fn a_bad_profile_names_the_cause() {
    let nested = format!("\"name\": {}", "[".repeat(200));
    for (text, message) in [
        (step().replace("Addr", "Other"), "no addresses until late 2021"),
        (step().replace("[memory]", "x").replace("[OutOfMemory]", "x"), "profile_memory=True"),
        (
            step().replace("-1024", "1.5"),
            "near line 27: a `[memory]` event has no valid number under `B",
        ),
        (step()[..700].into(), "the JSON is truncated"),
        (step().replace("\"gemm\"", "gemm"), "the profile is damaged: expected value at line"),
        (step().replace("\"name\": \"gemm\"", &nested), "recursion limit exceeded"),
        (step().repeat(2), "trailing characters"),
    ] {
        assert!(error(&text).contains(message), "{message}: {}", error(&text));
    }
}
