use strex_desc::ByteSize;

#[test]
fn sizes_are_read_as_people_type_them() {
    for (text, bytes) in [
        ("0", 0),
        (" 4096\r\n", 4096),
        ("17 bytes", 17),
        ("12GiB", 12 << 30),
        ("12 gib", 12 << 30),
        ("12Gi", 12 << 30),
        ("1.5G", 3 << 29),
        (".5 k", 512),
        ("500MB", 500 << 20),
        ("2TB", 2 << 40),
        ("0.1KiB", 102),
        ("18446744073709551615", u64::MAX),
    ] {
        assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text:?}");
    }
}

#[test]
fn what_is_not_clearly_a_size_is_refused_and_quoted() {
    let long = "9".repeat(60);
    for text in
        ["", "G", "-1", "+1", "1.5", "1,5G", "1,024", "1e9", "1 2", "1.2.3G", "4 gigs", "½G"]
            .into_iter()
            .chain(["16777216T", &long])
    {
        let message = text.parse::<ByteSize>().unwrap_err().to_string();
        assert!(message.starts_with(&format!("{text:?} is not ")), "{message}");
    }
}

#[test]
fn sizes_print_in_the_largest_unit_that_they_fill() {
    for (bytes, text) in [
        (0, "0 B"),
        (1000, "1000 B"),
        (1024, "1 KiB"),
        (100 << 20, "100 MiB"),
        ((1 << 30) - 1, "1 GiB"),
        (3 << 29, "1.5 GiB"),
        (1 << 42, "4096 GiB"),
    ] {
        assert_eq!(ByteSize(bytes).to_string(), text);
    }
    assert_eq!(format!("{:>7}", ByteSize(2048)), "  2 KiB");
}

#[test]
fn serde_writes_a_number_and_also_reads_text() {
    let sizes: Vec<ByteSize> = serde_json::from_str(r#"[1025, "2 KiB"]"#).unwrap();
    assert_eq!(serde_json::to_string(&sizes).unwrap(), "[1025,2048]");
    assert!(serde_json::from_str::<ByteSize>("-1").is_err());
}

#[test]
fn a_size_that_is_rounded_up_never_prints_as_less() {
    let print = |bytes| ByteSize(bytes).rounded_up().to_string();
    assert_eq!([1 << 30, (1 << 30) + 1, 1000].map(print), ["1 GiB", "1.01 GiB", "1000 B"]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let bytes = random.u64(..) >> random.u32(16..64);
        let printed: ByteSize = print(bytes).parse().unwrap();
        assert!((bytes..=bytes + bytes / 100).contains(&printed.0), "{bytes}");
    }
}
