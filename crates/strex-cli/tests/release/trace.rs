//! `version-1.trace`, which release 0.1.0 recorded on a simulated card with a cap of 64 MiB.

use strex_trace::{Event, Trace};

use crate::{FILES, Machine};

#[test]
fn a_version_1_trace_opens_whole() {
    let trace = Trace::open(format!("{FILES}/version-1.trace")).unwrap();
    assert_eq!(trace.notes().next(), None);

    let request = |index: u32| {
        let (bytes, stream) = (trace.requests()[index as usize].bytes(), trace.stream(index));
        format!("{bytes} bytes on {stream} for {}", trace.label(index).unwrap_or("no label"))
    };
    let events = trace.events().iter().map(|&event| match event {
        Event::Alloc(index) => format!("{index}: {}", request(index)),
        Event::Free(index) => format!("free {index}"),
        Event::Refused(index) => format!("refuse {}", request(index)),
        Event::Trim => "trim".into(),
        other => panic!("the trace has no {other:?}"),
    });
    let expected = [
        "0: 16777216 bytes on 0 for weights",
        "1: 3000000 bytes on 1 for input batch",
        "2: 25165824 bytes on 2 for encoder.matmul",
        "3: 100 bytes on 1 for no label",
        "free 1",
        "free 2",
        "trim",
        "4: 8388608 bytes on 2 for größe",
        "refuse 50331648 bytes on 1 for decoder.softmax",
        "free 4",
        "free 3",
        "6: 1048576 bytes on 0 for no label",
        "free 6",
    ];
    assert_eq!(events.collect::<Vec<_>>(), expected);

    let card = "device: 0, name: NVIDIA H100 80GB HBM3, pci bus id: 0000:10:00.0, \
                compute capability: 9.0";
    for fact in [
        ("device", card),
        ("policy", "tight"),
        ("memory", "pages"),
        ("limit", "67108864"),
        ("page-size", "2097152"),
        ("growth", "on"),
        ("gc", "on"),
    ] {
        assert!(trace.facts().any(|other| other == fact), "{fact:?}");
    }
}

#[test]
fn a_version_1_trace_replays_and_fails_where_it_did() {
    let machine = Machine::new();
    let figures = machine.json("replay version-1.trace --json");
    let keys = ["events", "peak_live_bytes", "peak_demand_bytes"];
    assert_eq!(keys.map(|key| &figures[key]), [11, 44_943_360, 75_497_728]);

    let output = machine.run("replay version-1.trace --as-recorded --placements");
    let lines = String::from_utf8_lossy(&output.stdout);
    let refused: Vec<_> = lines.lines().map(|line| line.ends_with(" OOM")).collect();
    assert_eq!(refused, [false, false, false, false, false, true, false], "{output:?}");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("decoder.softmax"), "{output:?}");
}
