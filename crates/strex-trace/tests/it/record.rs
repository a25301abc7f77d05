use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use strex_trace::{Recorder, Trace};

use crate::outline;

#[test]
fn everything_recorded_reads_back() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recorder =
        Recorder::create(&file, &[("device", &"a\ncard"), ("limit", &4096)]).unwrap();
    recorder.alloc(4096, 100, 3, Some("layer 1 # matmul\nf 4096"));
    recorder.aligned(1024).alloc(8192, 300, 0, None);
    recorder.free(4096);
    recorder.trim();
    recorder.aligned(64).out_of_memory(5000, 1, Some(&"é".repeat(100_000)));
    recorder.alloc(4096, 1, 0, Some(""));

    let trace = Trace::open(&file).unwrap();
    assert_eq!(outline(&trace), "+4096:100 +8192:300 -4096 trim oom:5000 +4096:1");
    assert_eq!(trace.facts().collect::<Vec<_>>(), [("device", "a card"), ("limit", "4096")]);
    assert_eq!((trace.stream(0), trace.label(0)), ("3", Some("layer 1 # matmul f 4096")));
    assert_eq!((trace.label(1), trace.label(3)), (None, None));
    assert_eq!(trace.label(2), Some(&*"é".repeat(1000)));
    let alignments: Vec<_> = trace.requests().iter().map(|request| request.alignment()).collect();
    assert_eq!(alignments, [256, 1024, 256, 256]);
    assert_eq!(trace.event_count(), 4);
    assert_eq!((trace.peak_live_bytes(), trace.peak_demand_bytes()), (768, 512 + 5120));
}

#[test]
fn a_recording_with_no_events_is_readable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Recorder::create(&file, &[]).unwrap();
    assert_eq!(Trace::open(&file).unwrap().events(), []);
}

const CHILD_FILE: &str = "STREX_TEST_RECORDING";

/// Runs `test` again under `shell`, where it finds [`CHILD_FILE`] set and calls [`record_then_idle`].
/// Kills it once it is idle.
fn killed_recording(test: &str, shell: &str) -> Trace {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new("sh")
        .args(["-c", &format!("{shell} exec \"$0\" --exact --nocapture record::{test}")])
        .arg(std::env::current_exe().unwrap())
        .env(CHILD_FILE, file.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("now idle")));
    child.kill().unwrap();
    child.wait().unwrap();
    Trace::open(&file).unwrap()
}

fn record_then_idle(events: u64) {
    let Some(path) = std::env::var_os(CHILD_FILE) else { return };
    let mut recorder = Recorder::create(path, &[]).unwrap();
    (0..events).for_each(|id| recorder.alloc(id, 1_000_000, 0, Some("label")));
    println!("now idle");
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(1);
}

#[test]
fn a_killed_process_leaves_every_event() {
    record_then_idle(3);
    let trace = killed_recording("a_killed_process_leaves_every_event", "");
    assert_eq!(outline(&trace), "+0:1000000 +1:1000000 +2:1000000");
}

#[test]
fn a_full_disk_ends_the_recording_on_a_whole_line() {
    record_then_idle(1000);
    let shell = "trap '' XFSZ; ulimit -f 1;";
    let trace = killed_recording("a_full_disk_ends_the_recording_on_a_whole_line", shell);
    assert!((10..100).contains(&trace.event_count()), "{}", trace.event_count());
    assert_eq!(trace.notes().count(), 0);
}
