use crate::{assert_saving_makes_no_difference, error, gzip, outline, read};

const CLEAN: &str = "# a comment\na 1 100\na two 300 7\nf 1\na 1 0\n";

#[test]
fn an_unversioned_trace_reads_with_reused_ids_and_blocks_left_live() {
    let trace = read(CLEAN);
    assert_eq!(outline(&trace), "+1:100 +two:300 -1 +1:0");
    assert_eq!((trace.event_count(), trace.peak_live_bytes(), trace.slots()), (4, 768, 2));
    assert_eq!((trace.stream(0), trace.stream(1), trace.label(1)), ("0", "7", None));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    assert_saving_makes_no_difference(CLEAN);
    let (first, second) = CLEAN.split_at(15);
    let variants: [Vec<u8>; 5] = [
        CLEAN.replace('\n', " \n\n\t").replace(' ', " \t").into(),
        CLEAN.replace("a ", "A ").replace("f ", "F ").into(),
        CLEAN.replace("100\n", "100 # weights\n").trim_end().into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        [gzip(first), gzip(second)].concat(),
    ];
    for variant in variants {
        let trace = read(&variant);
        assert_eq!(outline(&trace), outline(&read(CLEAN)), "{}", variant.escape_ascii());
        assert_eq!(trace.label(0), None);
    }
}

#[test]
fn bad_input_names_its_line_and_cause() {
    for (text, message) in [
        ("a 1 8\n\nf 2\n", "line 3: `2` is freed but is not live"),
        ("a 1 8\na 1 8\n", "line 2: `1` is allocated again"),
        ("a 1\n", "line 1: the size is missing"),
        ("a 1 8\nf\n", "line 2: the id is missing"),
        ("a 1 -8\n", "line 1: the size `-8` is not"),
        ("a 1 1.5\n", "line 1: the size `1.5` is not"),
        ("a 1 1,024\n", "line 1: the size `1,024` is not"),
        ("a 1 18446744073709551616\n", "below 2^64"),
        ("a 1 8\rf 1\r", "line 1: lines end in a bare carriage return"),
        ("# comment\ra 1 8\rf 1\r", "line 1: lines end in a bare carriage return"),
        ("a 1 8\nb 2\n", "line 2: expected `a ID BYTES` or `f ID`, found `b 2`"),
        ("a 1 8\n\u{1b}[2J\n", "found ` [2J`"),
        ("a 1 8\n\0\0", "line 2: this line of the trace is binary data"),
        ("#: strex-trace 2\n", "line 1: the format's version is `2`"),
        ("#: strex-trace 1\n#: align 3\n", "line 2: the alignment `3` is no power of two"),
        ("#: strex-trace 1\n#: grow\n", "line 2: unknown directive `grow`"),
    ] {
        assert!(error(text).contains(message), "{text:?} gave {}", error(text));
    }
}

#[test]
fn any_other_file_gets_the_list_of_what_is_read() {
    for (text, cause) in [
        ("{\"json\": 1}\n", "this JSON has no `traceEvents`"),
        ("[{\"args\": 1}]\n", "this is not the JSON of a profile"),
        ("name,size\nweights,8\n", "no kind of file that strex knows"),
        ("# Notes\n\nA few words.\n", "no kind of file that strex knows"),
        ("\u{7f}ELF\0\0", "binary data"),
        ("PK\u{3}\u{4}", "zip archive"),
        ("", "nothing is allocated"),
    ] {
        for part in [cause, "traces", "snapshots", "torch.profiler", "RMM", "TensorFlow"] {
            assert!(error(text).contains(part), "{text:?} gave {}", error(text));
        }
    }
}

#[test]
fn directives_are_comments_in_an_unversioned_trace() {
    assert_eq!(outline(&read("#: trim\n#: anything\na 1 8\n")), "+1:8");
}

#[test]
fn a_recording_that_is_cut_anywhere_in_its_last_line_says_so() {
    let (head, last) = ("#: strex-trace 1\na 1 100 0\n", "a 2 4096 0 label\n");
    for cut in 1..last.len() {
        let trace = read(format!("{head}{}", &last[..cut]));
        assert!(outline(&trace).starts_with("+1:100"));
        assert!(trace.notes().any(|note| note.contains("cut short")), "{:?}", &last[..cut]);
    }
    assert_eq!(read(format!("{head}{last}")).notes().count(), 0);
}

#[test]
fn truncated_gzip_is_an_error_and_not_a_shorter_trace() {
    let bytes = gzip((0..5000).map(|id| format!("a {id} {id}\n")).collect::<String>());
    for length in [3, bytes.len() / 2, bytes.len() - 1] {
        assert!(error(&bytes[..length]).contains("gzip data is truncated"));
    }
}

#[test]
fn endless_input_without_events_is_refused() {
    for (start, byte, message) in [
        ("", 0, "binary data"),
        ("a 1 8\n", 0, "longer than 64 KiB"),
        ("Action,Pointer,Size\n\"", b'x', "16 MiB of text has no event"),
        ("{\"", b'x', "16 MiB of text has no event"),
    ] {
        let endless = std::io::Read::chain(start.as_bytes(), std::io::repeat(byte));
        let error = strex_trace::Reader::new().read(endless).unwrap_err().to_string();
        assert!(error.contains(message), "{start:?} gave {error}");
    }
    let comments = gzip(format!("#{}\n", "x".repeat(60_000))).repeat(300);
    assert!(error(comments).contains("16 MiB of text has no event"));
}

#[test]
fn a_compression_bomb_is_refused() {
    let value = [&b"B"[..], &(1u32 << 17).to_le_bytes(), &[0; 1 << 17], b"0"].concat();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, &value).unwrap();
    let bomb = [gzip(b"\x80\x04"), encoder.finish().unwrap().repeat(30_000)].concat();
    assert!(error(bomb).contains("expands over 200 times"));
}

#[test]
fn the_largest_sizes_do_not_overflow_the_peak() {
    let trace = read(format!("a 1 {0}\na 2 {0}\nf 1\nf 2\n", u64::MAX));
    assert_eq!(trace.peak_live_bytes(), u64::MAX);
}
