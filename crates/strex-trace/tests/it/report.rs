use serde_json::Value;
use strex_trace::{MemoryKind, Replay, Report};

use crate::snapshot::{mid_run, pickle};
use crate::{CHOICES, random_trace, read};

const MIB: u64 = 1 << 20;

fn report(replay: Replay<'_>) -> Report {
    Report::new(&replay, "job", |_| {})
}

fn data(report: &Report) -> Value {
    let (_, rest) = report.html().split_once(r#"id="data">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn numbers(value: &Value) -> Vec<u64> {
    value.as_array().unwrap().iter().map(|number| number.as_u64().unwrap()).collect()
}

#[test]
fn the_page_opens_with_the_answer() {
    let (two, four) = (2 * MIB, 4 * MIB);
    let trace = read(format!("a 1 {two}\na 2 {two}\na 3 {two}\nf 1\nf 3\na 4 {four}\n"));
    let recording = read(format!("#: strex-trace 1\na 1 {two}\n#: oom {four}\n"));
    let (snapshot, empty) = (read(pickle(&mid_run())), read("#: strex-trace 1\n"));
    let replay = Replay::new(&trace);
    for (replay, answer) in [
        (replay, "This job has 6 MiB live at its peak and fits in a limit of 6 MiB."),
        (
            replay.limit(8 * MIB),
            "This job fits in its limit of 8 MiB: it has 6 MiB live at its peak, and the smallest \
             limit that fits is 6 MiB.",
        ),
        (
            replay.limit(four),
            "This job runs out of memory under a limit of 4 MiB because it needs 6 MiB at once; it \
             fits in 6 MiB.",
        ),
        (
            replay.memory(MemoryKind::Regions).growth(false).limit(7 * MIB),
            "This job needs only 6 MiB at once, but fragmentation makes it run out of memory under \
             a limit of 7 MiB; it fits in 6 MiB with the tight policy and pages.",
        ),
        (
            Replay::new(&recording),
            "This job ran out of memory asking for 4 MiB with 2 MiB already live; the run so far \
             fits in a limit of 6 MiB.",
        ),
        (
            Replay::new(&snapshot).memory(MemoryKind::Regions),
            "This job has 5.5 KiB live at its peak and fits in a limit of 5.5 KiB (preallocated), \
             where PyTorch reserved 12 KiB.",
        ),
        (Replay::new(&empty), "This job allocates no memory."),
    ] {
        let report = report(replay);
        assert_eq!(report.answer(), answer);
        assert!(report.html().contains(&format!(r#"<h1 id="answer">{answer}</h1>"#)));
    }
}

#[test]
fn a_failure_shows_its_moment_and_its_holes() {
    let trace = read("a 1 1024\na 2 1024\na 3 512\na 4 512\nf 1\nf 3\na 5 1536 0 matmul\n");
    let report = report(Replay::new(&trace).memory(MemoryKind::Regions).limit(3072));
    assert_eq!(data(&report)["failure"], 6);
    for part in [
        "At event 7, a request for <b>1.5 KiB</b> (matmul) found no room, with 1.5 KiB live.",
        "1.5 KiB was free, in 2 holes (largest first: 1 KiB, 512 B)",
        r#"<rect class="hole" x="0.000%" width="33.333%""#,
        r#"<rect class="hole" x="66.667%" width="16.667%""#,
    ] {
        assert!(report.html().contains(part), "{part}");
    }
}

#[test]
fn on_the_map_blocks_never_overlap_and_lie_in_reserved_memory() {
    for (seed, (policy, memory)) in CHOICES.into_iter().enumerate() {
        let text = random_trace(seed as u64, 600).replace("0\nf", "0\n#: trim\nf");
        let trace = read(format!("#: strex-trace 1\n{text}"));
        let data = data(&report(Replay::new(&trace).policy(policy).memory(memory)));
        let [start, life, offset, bytes] =
            ["start", "life", "offset", "bytes"].map(|column| numbers(&data["blocks"][column]));
        assert_eq!(start.len(), trace.requests().len());
        let reserved: Vec<_> = data["reserved"].as_array().unwrap().iter().map(numbers).collect();
        let area =
            |i: usize| [start[i], start[i] + life[i], offset[i] * 256, offset[i] * 256 + bytes[i]];
        let shared = |a: [u64; 4], b: &[u64]| {
            a[1].min(b[1]).saturating_sub(a[0].max(b[0]))
                * a[3].min(b[3]).saturating_sub(a[2].max(b[2]))
        };
        for i in 0..start.len() {
            assert!((0..i).all(|j| shared(area(i), &area(j)) == 0));
            let covered: u64 = reserved.iter().map(|other| shared(area(i), other)).sum();
            assert_eq!(covered, life[i] * bytes[i]);
        }
    }
}

#[test]
fn text_from_the_file_stays_text() {
    let markup = "</script><!--<b/onclick=x>&amp;";
    let trace = read(format!(
        "#: strex-trace 1\n#: fact {markup} {markup}\na <i> 8 <u> {markup}\n#: oom 8 0 {markup}\n"
    ));
    let report = Report::new(&Replay::new(&trace), markup, |_| {});
    for raw in ["<!--", "<b/", "<i>", "<u>"] {
        assert!(!report.html().contains(raw), "{raw}");
    }
    assert!(report.html().contains("&lt;/script&gt;&lt;!--&lt;b/onclick=x&gt;&amp;amp;"));
    assert_eq!(data(&report)["lines"][0], markup);
}

#[test]
fn blocks_that_the_page_omits_still_cover_the_map() {
    // Each block lives for one event in two, at the same address, with a label of its own.
    let label = "<".repeat(40);
    let text: String = (0..210_000).map(|id| format!("a 1 4096 0 {id}{label}\nf 1\n")).collect();
    let report = report(Replay::new(&read(text)).page_size(4096));
    assert!(report.html().len() < 10_000_000);
    let data = data(&report);
    let (shown, grid) =
        (numbers(&data["blocks"]["start"]).len(), numbers(&data["merged"]["percents"]));
    let merged = grid.iter().sum::<u64>() as f64 / grid.len() as f64 / 100.0;
    let covered = merged + shown as f64 / 420_000.0;
    assert!(shown < 210_000 && (covered - 0.5).abs() < 0.001, "{shown} blocks, {covered}");
}
