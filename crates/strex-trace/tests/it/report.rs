use serde_json::{Value, json};
use strex_desc::ByteSize;
use strex_trace::{Event, MemoryKind, Policy, Replay, Report, Trace};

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

/// The part of `html` from `start` to the next `end`.
fn between<'a>(html: &'a str, start: &str, end: &str) -> &'a str {
    html.split_once(start).unwrap().1.split(end).next().unwrap()
}

/// The words of a section, without its tags.
fn section(report: &Report, id: &str) -> String {
    let html = between(report.html(), &format!(r#"<section id="{id}">"#), "</section>");
    let texts = html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

/// A function, its file and a line.
type Frame<'a> = (&'a str, &'a str, u32);

/// A snapshot with one live block for each size and stack.
fn snapshot(blocks: &[(u64, Vec<Frame<'_>>)]) -> Trace {
    let blocks = blocks.iter().map(|(size, frames)| {
        let frame = |&(name, file, line)| json!({"name": name, "filename": file, "line": line});
        let frames: Vec<_> = frames.iter().map(frame).collect();
        json!({"size": size, "state": "active_allocated", "frames": frames})
    });
    let blocks: Vec<_> = blocks.collect();
    read(pickle(&json!([{"address": 0, "total_size": 64 * MIB, "blocks": blocks}])))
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
            replay.limit(6 * MIB - 256),
            "This job runs out of memory under a limit of 6 MiB because it needs 256 B more than \
             that at once; it fits in 6 MiB.",
        ),
        (
            replay.memory(MemoryKind::Regions).growth(false).limit(7 * MIB),
            "This job needs only 6 MiB at once, but fragmentation makes it run out of memory under \
             a limit of 7 MiB; with other settings it fits in 6 MiB.",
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
        r#"<rect class="request" x="0.000%" width="50.000%""#,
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
    assert_eq!(data(&report)["lines"][1], markup);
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
    assert_eq!(data["complete_at"], json!([0]), "only at the peak is a gap sure to be a hole");
}

#[test]
fn a_request_that_found_no_room_is_not_counted_as_held() {
    let replayed = read("a 1 1024 0 kept\na big 3072 0 asked\n");
    let recorded = read("#: strex-trace 1\na 1 1024 0 kept\n#: oom 3072 0 asked\n");
    for replay in [
        Replay::new(&replayed).limit(2048),
        Replay::new(&recorded).limit(2048),
        Replay::new(&recorded),
    ] {
        let report = report(replay);
        assert_eq!(
            section(&report, "at-failure"),
            "What holds the memory at the failure, which is also the peak At event 2, 1 KiB is \
             live in 1 block. The request that was not granted is not counted. 1 KiB 1 block kept \
             100.0% The largest blocks 3 KiB asked not granted 1 KiB × 1 kept [id 1] 100.0%"
        );
        let series = &data(&report)["series"];
        assert_eq!((&series["live"], &series["refused"]), (&json!([4, 4]), &json!([[1, 3072]])));
    }
}

#[test]
fn a_peak_that_the_replay_never_reaches_says_so() {
    let trace = read("a 1 1024\na 2 2048\na 3 4096\n");
    let peak = section(&report(Replay::new(&trace).limit(2048)), "at-peak");
    let lead = "The replay stops before event 3. Without a limit, 7 KiB would be live there";
    assert!(peak.contains(lead), "{peak}");
}

#[test]
fn every_sample_has_the_figures_of_its_own_event() {
    // With a trim after each free, the reserved bytes follow the live ones page by page.
    let cycle = |n: u64| format!("a 1 {}\nf 1\n#: trim\n", 4096 * (1 + n % 3));
    for (cycles, is_sampled) in [(100, false), (44_000, true)] {
        let text: String = (0..cycles).map(cycle).collect();
        let trace = read(format!("#: strex-trace 1\n{text}"));
        let data = data(&report(Replay::new(&trace).page_size(4096)));
        let series = &data["series"];
        let steps: Vec<_> = series["reserved"].as_array().unwrap().iter().map(numbers).collect();
        let (gaps, live) = (numbers(&series["gaps"]), numbers(&series["live"]));
        assert_eq!(gaps.len() < trace.events().len(), is_sampled);

        let mut event = 0;
        for (gap, live) in gaps.into_iter().zip(live) {
            event += gap;
            let reserved = steps[steps.partition_point(|step| step[0] <= event) - 1][1];
            let bytes = |request: u32| trace.requests()[request as usize].bytes();
            match trace.events()[event as usize] {
                Event::Alloc(request) => {
                    assert!(live * 256 == bytes(request) && reserved >= bytes(request), "{event}");
                }
                Event::Free(request) => assert!(live == 0 && reserved >= bytes(request), "{event}"),
                _ => assert_eq!((live, reserved), (0, 0), "{event}"),
            }
        }
        assert_eq!(event as usize, trace.events().len() - 1);
    }
}

#[test]
fn the_settings_that_the_page_advises_fit() {
    let mut kept_limits = 0;
    for seed in 0..16 {
        let trace = read(random_trace(seed, 300));
        let (policy, memory) = CHOICES[seed as usize % 4];
        let replay = Replay::new(&trace).policy(policy).memory(memory);
        let replay = replay.growth(seed & 4 == 0).garbage_collection(seed & 8 == 0);
        for percent in [80, 115, 400] {
            let replay = replay.limit(trace.peak_live_bytes() * percent / 100);
            let report = report(replay);
            let changes = between(report.html(), r#"id="changes">"#, "</ul>");
            let remedies: Vec<_> = changes.split(r#"class="remedy""#).skip(1).collect();
            assert!(!remedies.is_empty(), "{changes}");
            for remedy in remedies {
                let settings = remedy.split("<code>STREX_").skip(1);
                let changed = settings.fold(replay, |replay, setting| {
                    match setting.split('<').next().unwrap().split_once('=').unwrap() {
                        ("MEMORY_CAP", size) => replay.limit(size.parse::<ByteSize>().unwrap().0),
                        ("ALLOCATOR_POLICY", "tight") => replay.policy(Policy::Tight),
                        ("ALLOCATOR_POLICY", "tensorflow") => replay.policy(Policy::TensorFlow),
                        ("MEMORY_KIND", "pages") => replay.memory(MemoryKind::Pages),
                        ("MEMORY_KIND", "regions") => replay.memory(MemoryKind::Regions),
                        ("ALLOW_GROWTH", on) => replay.growth(on.parse().unwrap()),
                        ("GARBAGE_COLLECTION", on) => {
                            replay.garbage_collection(on.parse().unwrap())
                        }
                        other => panic!("{other:?}"),
                    }
                });
                assert!(changed.run().is_ok(), "{replay}: {remedy}");
                kept_limits += usize::from(!remedy.contains("MEMORY_CAP"));
            }
        }
    }
    assert!(kept_limits > 0);
}

#[test]
fn pytorch_is_advised_to_use_its_free_memory_only_if_that_is_enough() {
    for (asked, is_advised) in [(8 * MIB, true), (9 * MIB, false)] {
        let block = json!({"size": 2 * MIB, "state": "active_allocated"});
        let trace = read(pickle(&json!({
            "segments": [{"address": 0, "total_size": 10 * MIB, "blocks": [block]}],
            "device_traces": [[{"action": "oom", "size": asked}]],
        })));
        let changes = section(&report(Replay::new(&trace)), "changes");
        assert_eq!(changes.contains("It had 8 MiB reserved but unused"), is_advised, "{changes}");
    }
}

#[test]
fn memory_is_summed_by_line_of_code_whatever_the_operator() {
    let (add, mul) = (("at::_ops::add::call()", "??", 0), ("at::_ops::mul::call()", "??", 0));
    let (here, namesake) = (("forward", "/a/model.py", 7), ("forward", "/b/model.py", 7));
    let trace = snapshot(&[
        (4 * MIB, vec![add, namesake]),
        (3 * MIB, vec![mul, here]),
        (2 * MIB, vec![add, here]),
        (MIB, vec![add, ("main", "/a/train.py", 1)]),
    ]);
    let peak = section(&report(Replay::new(&trace)), "at-peak");
    let rows = "5 MiB 2 blocks forward (model.py:7) 50.0% Of this, 3 MiB is from aten::mul, 2 MiB \
                from aten::add. 2 stacks lead here. This one holds the most, 3 MiB: aten::mul \
                forward (/a/model.py:7) 4 MiB 1 block forward (model.py:7) 40.0% aten::add forward \
                (/b/model.py:7) 1 MiB 1 block main (train.py:1) 10.0%";
    assert!(peak.contains(rows), "{peak}");
}

#[test]
fn a_deep_stack_keeps_the_users_own_frame() {
    let library = format!("/{}/site-packages/torch/module.py", "venv".repeat(40));
    let mut frames = vec![("_call_impl", &*library, 1); 100];
    frames.push(("inner", "/usr/lib/python3.12/contextlib.py", 81));
    frames.push(("step", "/home/train.py", 42));
    let report = report(Replay::new(&snapshot(&[(MIB, frames)])));
    let end =
        r#"<li>_call_impl (torch/module.py:1)<li>…<li class="own">step (/home/train.py:42)</ol>"#;
    assert!(report.html().contains(end));

    let data = data(&report);
    let label = &data["labels"][numbers(&data["blocks"]["label"])[0] as usize];
    let own = numbers(&label[0])[label[1].as_u64().unwrap() as usize];
    assert_eq!(data["lines"][own as usize], "step (/home/train.py:42)");
}

#[test]
fn a_stack_of_long_lines_keeps_the_users_own_frame() {
    let name = "wrapper".repeat(25);
    let mut frames = vec![(&*name, "/site-packages/torch/module.py", 1); 30];
    frames.push(("step", "/home/train.py", 42));
    let report = report(Replay::new(&snapshot(&[(MIB, frames)])));
    assert!(report.html().contains(r#"<li>…<li class="own">step (/home/train.py:42)</ol>"#));
}

#[test]
fn blocks_without_labels_are_summed_by_size() {
    let trace = read("a 1 2048\na 2 1024\na 3 1024\na 4 1024\n");
    let report = report(Replay::new(&trace));
    let rows = "3 KiB 3 blocks of 1 KiB each 60.0% 2 KiB 1 block of 2 KiB 40.0% The largest blocks \
                2 KiB × 1 [id 1] 40.0% 1 KiB × 3 60.0%";
    assert!(section(&report, "at-peak").ends_with(rows), "{}", section(&report, "at-peak"));
    assert!(section(&report, "charts").contains("This trace frees nothing."));
    assert!(section(&report, "changes").ends_with("the whole job may need more."));
}
