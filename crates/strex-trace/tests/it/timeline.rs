//! Summing up strex's own profiles.

use serde_json::{Value, json};
use strex_trace::{Contents, ReadError, Reader, Timeline};

fn slice(pid: u32, tid: u32, category: &str, name: &str, start: u32, end: u32) -> Value {
    json!({ "ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start })
}

/// 1,000 µs: a copy that half overlaps a kernel, a wait for it, and three gaps with different causes.
fn events() -> Vec<Value> {
    let name = |kind, pid, tid, name| json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } });
    let mut wait = slice(2, 3, "wait", "wait for batch (4 KiB)", 100, 150);
    wait["args"] =
        json!({ "cause": "batch (4 KiB)", "work": "upload", "stream": 1, "late": false });
    vec![
        json!({ "ph": "M", "name": "strex_profile", "pid": 1, "args": { "version": 1 } }),
        name("process_name", 2, 0, "/device:GPU:0 (Card)"),
        name("thread_name", 2, 3, "stream 0"),
        slice(2, 3, "kernel", "dense", 0, 100),
        wait,
        slice(2, 3, "kernel", "dense", 150, 350),
        slice(2, 4, "copy", "upload", 50, 150),
        slice(1, 5, "blocked", "compiling kernels", 360, 640),
        slice(2, 3, "gemm", "gemm <b>", 650, 750),
        slice(1, 5, "blocked", "waiting for a download", 660, 755),
        slice(1, 5, "label", "load", 760, 840),
        slice(2, 3, "fill", "fill", 850, 900),
        slice(2, 3, "fill", "fill", 910, 1000),
    ]
}

const ANSWER: &str = "/device:GPU:0 (Card) was busy for 59% of 1.00 ms. \
    Costliest kernels: `dense` 300 µs (75%), `gemm <b>` 100 µs (25%). \
    Of 100 µs of copying, 50% overlapped other work. \
    Longest stalls: 300 µs as the device was idle while a thread was compiling kernels; \
    100 µs as the host queued no work in `load` after waiting for a download; \
    50.0 µs as stream 0 waited for batch (4 KiB), behind `upload` on stream 1.";

fn read(reader: Reader, text: &[u8]) -> Result<Timeline, ReadError> {
    match reader.read_any(text)? {
        Contents::Timeline(timeline) => Ok(timeline),
        other => panic!("{other:?}"),
    }
}

fn text() -> String {
    Value::from(events()).to_string()
}

#[test]
fn the_answer_has_the_figures_and_causes_however_the_file_was_saved() {
    let pretty =
        format!("\u{feff}\r\n{:#}", json!({ "traceEvents": events() })).replace('\n', "\r\n");
    for text in [text(), pretty] {
        assert_eq!(read(Reader::new(), text.as_bytes()).unwrap().answer(), ANSWER);
    }
}

#[test]
fn a_file_that_a_crash_cut_short_is_read_up_to_there() {
    let text = text();
    for length in text.find("strex_profile").unwrap() + 14..text.len() {
        let answer = read(Reader::new(), &text.as_bytes()[..length]).unwrap().answer();
        assert!(answer.ends_with("its last events are missing."), "{answer}");
        assert_eq!(answer.starts_with(ANSWER), length == text.len() - 1);
    }
}

#[test]
fn what_cannot_be_done_with_a_profile_is_said() {
    let (text, refusal) = (text(), |error: ReadError| error.to_string());
    assert!(refusal(Reader::new().read(text.as_bytes()).unwrap_err()).contains("STREX_RECORD"));
    assert!(read(Reader::new().device(0), text.as_bytes()).is_ok());
    assert!(
        refusal(read(Reader::new().device(1), text.as_bytes()).unwrap_err())
            .contains("no device 1")
    );
    let newer = text.replace(r#""version":1"#, r#""version":2"#);
    assert!(refusal(read(Reader::new(), newer.as_bytes()).unwrap_err()).contains("a newer strex"));
}

#[test]
fn no_times_or_names_make_it_panic_or_reach_the_page_as_markup() {
    let mut random = fastrand::Rng::with_seed(1);
    let odd = [json!(0), json!(-5), json!(1e300), json!(1.8e16), json!(0.0001), json!(77)];
    for _ in 0..500 {
        let mut events = events();
        for event in &mut events[1..] {
            for key in ["ts", "dur"].into_iter().filter(|_| random.u8(..3) == 0).collect::<Vec<_>>()
            {
                event[key] = odd[random.usize(..odd.len())].clone();
            }
        }
        events[1]["args"]["name"] = json!("<b>\u{1b}[2J");
        events[2]["args"]["name"] = json!("<b>");
        let timeline = read(Reader::new(), Value::from(events).to_string().as_bytes()).unwrap();
        assert!(!timeline.answer().contains('\u{1b}') && !timeline.html("<b>").contains("<b>"));
    }
}
