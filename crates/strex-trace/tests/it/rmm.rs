use strex_trace::Reader;

use crate::{assert_saving_makes_no_difference, error, outline, read};

pub(crate) const LOG: &str = "\
Thread,Time,Action,Pointer,Size,Stream
7,23:59:59.999998,allocate,0x7f00,4096,0
8,23:59:59.999999,allocate,0x9f00,1000,0x55aa
7,00:00:00.000001,allocate,(nil),0,0
7,00:00:00.000002,free,(nil),0,0
8,00:00:00.000003,free,0x7f00,4096,0x55aa
8,00:00:00.000004,allocate failure,(nil),90000,0x55aa
7,00:00:00.000005,allocate,0x7f00,8,0x0
";

const EVENTS: &str = "+0x7f00:4096 +0x9f00:1000 -0x7f00 oom:90000 +0x7f00:8";

#[test]
fn a_log_gives_its_streams_and_failures_in_the_order_of_its_rows() {
    let trace = read(LOG);
    assert_eq!((&*outline(&trace), trace.notes().count()), (EVENTS, 0));
    assert_eq!([0, 1, 2, 3].map(|request| trace.stream(request)), ["0", "0x55aa", "0x55aa", "0"]);
    assert_eq!((trace.peak_live_bytes(), trace.peak_demand_bytes()), (5120, 1024 + 90112));
}

#[test]
fn the_way_a_log_was_saved_makes_no_difference() {
    assert_saving_makes_no_difference(LOG);
    let quoted = LOG.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\"")));
    let no_thread = LOG.lines().map(|line| format!("{}\n", line.split_once(',').unwrap().1));
    for variant in [quoted.collect(), no_thread.collect(), LOG.to_uppercase().replace(',', " , ")] {
        assert_eq!(outline(&read(&variant)), EVENTS, "{variant}");
    }
}

#[test]
fn the_oldest_layout_has_devices_and_locations() {
    let log = "\
Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,Start,End,Elapsed,Location
Alloc,0,0x100,0,80,0,0,1,1.1,1.2,0.1,join.cu:12
Alloc,1,0x100,0,800,0,0,2,1.2,1.3,0.1,sort.cu:34
Free,1,0x100,0,0,0,0,1,1.3,1.4,0.1,column.cu:56
";
    let trace = read(log);
    assert_eq!((&*outline(&trace), trace.label(0)), ("+0x100:800 -0x100", Some("sort.cu:34")));
    assert_eq!(outline(&Reader::new().device(0).read(log.as_bytes()).unwrap()), "+0x100:80");
    let error = Reader::new().device(0).read(LOG.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("holds one device"), "{error}");
}

#[test]
fn a_block_that_is_only_freed_was_live_from_the_start() {
    let trace = read(format!("{LOG}7,0,free,0x100,512,0\n7,0,free,0x100,512,0\n"));
    assert_eq!(outline(&trace), format!("+0x100:512 {EVENTS} -0x100"));
    let notes: String = trace.notes().collect();
    assert!(notes.contains("starts mid-run") && notes.contains("has gaps: 1"), "{notes}");
}

#[test]
fn a_last_row_that_is_cut_short_is_left_out_with_a_note() {
    let last = "7,00:00:00.000006,allocate,0xaf00,4096";
    for cut in 1..=last.len() {
        let trace = read(format!("{LOG}{}", &last[..cut]));
        assert_eq!(outline(&trace), EVENTS);
        assert!(trace.notes().any(|note| note.contains("cut short: line 9")), "{cut}");
    }
}

#[test]
fn a_bad_log_names_its_line_and_cause() {
    for (from, to, message) in [
        (",free,0x7f", ",grow,0x7f", "line 6: the action `grow` is not"),
        ("0x9f00", "1.4E+14", "line 3: the pointer `1.4E+14` is not"),
        (",1000,", ",1e3,", "line 3: the size `1e3` is not"),
        (",1000,0x55aa", "", "line 3: the row has fewer fields"),
        (",1000,", ",1,000,", "line 3: the row has more fields"),
        ("\n8,23:59:59.999999,a", "\n\n\n8,0,re", "line 5: the action"),
        (",", ";", "line 1: RMM's log must start with its header, with commas"),
        ("Thread", "My job\nThread", "line 1: RMM's log must start with its header"),
    ] {
        for end in ["\n", "\r\n"] {
            let error = error(LOG.replace(from, to).replace('\n', end));
            assert!(error.contains(message), "{error}");
        }
    }
    assert!(error(LOG.replace('\n', "\r")).contains("bare carriage return"));
    assert!(error(LOG.lines().next().unwrap()).contains("has no rows"));
}
