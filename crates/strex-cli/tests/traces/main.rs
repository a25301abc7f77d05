//! `strex replay` and `strex report`, run as commands. `ci/traces.sh` runs the ignored tests, and
//! `page.py` beside this file.

mod device;
mod limits;
mod shared;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// Three blocks of 2 MiB, and then 4 MiB that fits between none of them.
const TRACE: &str = "a 1 2097152\na 2 2097152\na 3 2097152\nf 1\nf 3\na 4 4194304 0 matmul\n";

struct Output {
    status: i32,
    out: String,
    err: String,
}

impl Output {
    fn json(&self) -> Value {
        assert_eq!(self.status, 0, "{}", self.err);
        serde_json::from_str(&self.out).unwrap()
    }
}

fn command(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strex"));
    command.current_dir(folder).args(args.split(' '));
    command
}

fn strex(folder: impl AsRef<Path>, args: &str) -> Output {
    let output = command(folder.as_ref(), args).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Output { status: output.status.code().unwrap(), out, err }
}

/// A folder that holds `job.trace`.
fn folder(contents: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("job.trace"), contents).unwrap();
    folder
}

#[test]
fn json_has_the_documented_keys() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(TRACE.as_bytes()).unwrap();
    let output = strex(folder(gzip.finish().unwrap()), "replay job.trace --json --min-fit");
    let json = output.json();
    let keys: Vec<_> = json.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(keys.len(), 6, "{keys:?}");
    assert_eq!(json["events"], 6);
    assert_eq!(json["peak_live_bytes"], 6 << 20);
    assert_eq!(json["min_fit_bytes"], 6 << 20);
    assert!(json["peak_reserved_bytes"].as_u64().unwrap() >= 6 << 20);
    assert!(json["driver_calls"].as_u64().unwrap() > 0);
    assert!(json["ns_per_event"].as_f64().unwrap() > 0.0);
    assert_eq!(output.err, "");
}

#[test]
fn the_table_is_aligned_and_in_readable_units() {
    let args = "replay job.trace --policy TensorFlow --growth off --gc OFF --limit 1.5G --min-fit";
    let expected = "\
Replayed with the tensorflow policy, regions, a limit of 1.5 GiB, growth off, collection off.

Events 6
Peak live 6 MiB
Peak reserved 1.5 GiB 256.000 × peak live
Smallest limit 8.01 MiB";
    let out = strex(folder(TRACE), args).out;
    let squeezed = out.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    assert!(squeezed.starts_with(expected), "{out}");
    let ends: Vec<_> = out.lines().filter_map(|line| line.find("iB")).skip(1).collect();
    assert_eq!(ends, [ends[0]; 3]);
}

#[test]
fn running_out_exits_1_with_the_report_and_what_would_fit() {
    let output =
        strex(folder(TRACE), "replay job.trace --json --memory regions --growth off --limit 7MiB");
    assert_eq!((output.status, &*output.out), (1, ""));
    for part in ["job.trace: event 6 (id `4`, `matmul`)", "fragmented", "completes with --limit 83"]
    {
        assert!(output.err.contains(part), "{}", output.err);
    }
    let flags = output.err.split_once("completes with ").unwrap().1.split(" (").next().unwrap();
    assert_eq!(strex(folder(TRACE), &format!("replay job.trace {flags}")).status, 0);
}

#[test]
fn placements_go_on_after_running_out() {
    let folder = folder(format!("{TRACE}a 5 100\n"));
    let output = strex(
        &folder,
        "replay job.trace --placements --policy tensorflow --growth off --limit 7340032",
    );
    let expected = "1 0 0 2097152\n2 0 2097152 2097152\n3 0 4194304 3145728\n4 OOM\n5 0 0 256\n";
    assert_eq!((output.status, &*output.out), (1, expected));
    assert_eq!(strex(&folder, "replay job.trace --placements").status, 0);
}

#[test]
fn recorded_options_apply_when_asked_for_and_in_reports() {
    let folder =
        folder("#: strex-trace 1\n#: fact limit 4194304\na 1 4194304 0\n#: oom 2097152 0\n");
    let json = strex(&folder, "replay job.trace --json").json();
    assert_eq!([&json["peak_live_bytes"], &json["peak_demand_bytes"]], [4 << 20, 6 << 20]);
    assert_eq!(strex(&folder, "replay job.trace --as-recorded").status, 1);
    assert_eq!(strex(&folder, "replay job.trace --as-recorded --limit none").status, 0);

    let output = strex(&folder, "report job.trace -o job.html");
    let answer = "This job runs out of memory under a limit of 4 MiB because it needs 6 MiB at once; \
                  the run so far fits in 6 MiB.";
    assert_eq!((output.status, output.out), (0, format!("{answer}\nWrote job.html.\n")));
    assert!(fs::read_to_string(folder.path().join("job.html")).unwrap().contains(answer));
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    let folder = folder("a 1 8\n\nf 2\n");
    fs::write(folder.path().join("good"), TRACE).unwrap();
    for (args, message) in [
        ("replay job.trace", "strex: job.trace:3: `2` is freed but is not live\n"),
        ("report job.trace", "strex: job.trace:3: "),
        ("replay absent", "strex: absent: No such file"),
        ("replay .", "strex: .: Is a directory"),
        ("replay good --limit 12XB", "a size, such as"),
        ("replay good --page-size 3MiB", "a power of two"),
        ("replay good --device 1", "holds one device"),
        ("report good -o absent/page.html", "cannot write absent/page.html"),
        ("report good -o ./good", "would overwrite the trace"),
    ] {
        let output = strex(&folder, args);
        assert_eq!((output.status, &*output.out), (2, ""), "{args}");
        assert!(output.err.contains(message), "{args}: {}", output.err);
    }
    assert!(!folder.path().join("report.html").exists());
}

#[test]
fn it_works_in_a_pipe_whose_reader_leaves() {
    let mut command = command(Path::new("."), "replay - --placements");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(TRACE.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}
