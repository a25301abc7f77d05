use std::ops::ControlFlow;

use strex_trace::{Reader, Replay, Report, Trace};

use crate::{assert_saving_makes_no_difference, error, outline, read};

/// The regions adjoin, and so do their holes: 1 KiB ends the first and 2 KiB starts the second.
pub(crate) const LOG: &str = "\
[2026-01-01] Epoch 1/10
W bfc_allocator.cc:1] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.5KiB (rounded to 2560)requested by op net/Relu
I bfc_allocator.cc:2] Bin (256): \tTotal Chunks: 1, Chunks in use: 1. 256B allocated for chunks.
I bfc_allocator.cc:3] Next region of size 4096
I bfc_allocator.cc:4] InUse at 7f0000 of size 256 next 1
I bfc_allocator.cc:4] Free  at 7f0100 of size 512 next 2
I bfc_allocator.cc:4] InUse at 7f0300 of size 2304 by op net/Conv action_count 3 step 0 next 3
I bfc_allocator.cc:4] Free  at 7f0c00 of size 1024 next 18446744073709551615
I bfc_allocator.cc:3] Next region of size 8192
I bfc_allocator.cc:4] Free  at 7f1000 of size 2048 next 5
I bfc_allocator.cc:4] InUse at 7f1800 of size 6144 next 18446744073709551615
I bfc_allocator.cc:5] 1 Chunks of size 256 totalling 256B
I bfc_allocator.cc:6] Stats:
Limit:                     12800
InUse:                      8704
MaxInUse:                  12288
";

/// Each request's line of `--placements`, and the failure's message.
fn placements(replay: Replay<'_>) -> (Vec<String>, Option<String>) {
    let mut lines = Vec::new();
    let outcome = replay.placements(|placement| {
        lines.push(placement.to_string());
        ControlFlow::Continue(())
    });
    (lines, outcome.err().map(|failure| failure.to_string()))
}

fn has_note(trace: &Trace, part: &str) -> bool {
    trace.notes().any(|note| note.contains(part))
}

#[test]
fn a_dump_gives_its_blocks_and_the_request_that_failed() {
    let trace = read(LOG);
    assert_eq!(outline(&trace), "+0x7f0000:256 +0x7f0300:2304 +0x7f1800:6144 oom:2560");
    assert_eq!([0, 1, 3].map(|n| trace.label(n)), [None, Some("net/Conv"), Some("net/Relu")]);
    assert_eq!(trace.peak_live_bytes(), 8704);
}

#[test]
fn as_recorded_it_has_tensorflows_own_layout_until_an_option_changes() {
    let trace = read(LOG);
    let replay = Replay::as_recorded(&trace);
    let (lines, failure) = placements(replay);
    assert_eq!(
        lines,
        ["0x7f0000 0 0 256", "0x7f0300 0 768 2304", "0x7f1800 1 2048 6144", "oom OOM"]
    );
    let failure = failure.unwrap();
    assert!(failure.contains("free 3.5 KiB, largest free block 2 KiB"), "{failure}");

    assert_eq!(placements(replay.limit(12800)).1, None);
    assert_eq!(replay.min_fit(), Some(8704 + 2560));
}

#[test]
fn a_report_says_whether_fragmentation_was_to_blame() {
    let answer =
        |log: &str| Report::new(&Replay::as_recorded(&read(log)), "", |_| {}).answer().to_owned();
    let fragmented = "TensorFlow ran out of memory asking for 2.5 KiB with 8.5 KiB in use; 4 KiB was \
                      left, but fragmentation kept the largest hole to 2 KiB.";
    assert_eq!(answer(LOG), fragmented);
    assert!(answer(&LOG.replace("2560", "5120")).ends_with("it was 1 KiB short."));
}

#[test]
fn the_way_a_log_was_saved_makes_no_difference() {
    assert_saving_makes_no_difference(LOG);
    let progress_bar = format!("{}{LOG}", "1/9 [=>..]\r".repeat(7000));
    let collected: String = LOG.lines().map(|line| format!("worker-0 | {line}\n")).collect();
    for variant in [progress_bar, collected, LOG.to_uppercase().replace(' ', "  ")] {
        assert_eq!(outline(&read(variant)), outline(&read(LOG)));
    }
}

#[test]
fn an_old_log_lists_its_holes_last_and_rounds_the_request() {
    let trace = read(
        "Ran out of memory trying to allocate 1.50MiB.  See logs for memory state.\n\
         Chunk at 0x1000 of size 256\nChunk at 0x1300 of size 256\nChunk at 0x9000 of size 4096\n\
         Free at 0x1100 of size 512\n",
    );
    let lines = ["0x1000 0 0 256", "0x1300 0 768 256", "0x9000 1 0 4096", "oom OOM"];
    assert_eq!(placements(Replay::as_recorded(&trace)).0, lines);
    assert_eq!(trace.requests()[3].bytes(), 3 << 19);
}

#[test]
fn a_new_log_rounds_its_closing_figures() {
    // A limit that may be exactly what the regions hold, 12 KiB, is taken to be that.
    for (stated, limit) in [("12.5KiB", "12800"), ("0.01MiB", "12288"), ("0.012MiB", "12288")] {
        let log = LOG.replace("12800", stated).replace("8704", "0.01MiB");
        let trace = read(format!("{log}Limit: 5\nInUse at 100 of size 256 tag lower next 1\n"));
        assert_eq!(outline(&trace), outline(&read(LOG)));
        assert!(trace.facts().any(|fact| fact == ("limit", limit)), "{stated}");
        assert!(has_note(&trace, "has 2 dumps"));
    }
    assert!(error(LOG.replace("8704", "8.6KiB")).contains("lacks some lines"));
}

#[test]
fn of_several_dumps_the_first_of_the_device_is_read() {
    let log = format!("{LOG}{}{LOG}", LOG.replace("GPU_0", "GPU_1").replace("2560", "3072"));
    let request = |reader: Reader| reader.read(log.as_bytes()).map(|t| t.requests()[3].bytes());
    assert_eq!(request(Reader::new()).unwrap(), 2560);
    assert_eq!(request(Reader::new().device(1)).unwrap(), 3072);
    assert!(request(Reader::new().device(2)).unwrap_err().to_string().contains("no dump of that"));
    assert!(has_note(&read(&log), "has 3 dumps"));
}

#[test]
fn a_limit_that_the_driver_did_not_honour_is_lowered() {
    let trace = read(LOG.replace("12800", "99999"));
    assert!(has_note(&trace, "the driver would not add to the 12 KiB"));
    assert!(Replay::as_recorded(&trace).run().is_err());
}

#[test]
fn a_bad_log_names_the_cause() {
    let without =
        |part| -> String { LOG.split_inclusive('\n').filter(|l| !l.contains(part)).collect() };
    let scattered: String = (1..20).map(|n| format!("InUse at {n}0000 of size 256\n")).collect();
    for (text, message) in [
        (without("7f0100"), "lacks some lines: TensorFlow had 12288 bytes in regions"),
        (LOG.replace("8704", "9000"), "lacks some lines: TensorFlow had 9000 bytes in use"),
        (without(" at "), "TF_CPP_MIN_LOG_LEVEL=0"),
        (LOG.replace("7f0100", "7f0000"), "the chunk at 0x7f0000 overlaps"),
        (LOG.replace("6144", "61"), "not a multiple of 256"),
        (LOG.replace("6144", "6k"), "line 11: the size `6k` is not"),
        (LOG.replace("7f1800", "ffffffffffffff00"), "larger than any memory"),
        (scattered, "do not form regions"),
    ] {
        assert!(error(&text).contains(message), "{message}: {}", error(&text));
    }
}
