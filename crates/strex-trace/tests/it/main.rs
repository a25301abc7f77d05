//! The library as its users see it. `strex-cli` tests the commands.

mod dump;
mod fuzz;
mod limits;
mod profile;
mod record;
mod replay;
mod report;
mod rmm;
mod snapshot;
mod text;
mod timeline;

use std::io::Write;

use strex_trace::{Event, MemoryKind, Policy, Reader, Trace};

const CHOICES: [(Policy, MemoryKind); 4] = [
    (Policy::Tight, MemoryKind::Pages),
    (Policy::Tight, MemoryKind::Regions),
    (Policy::TensorFlow, MemoryKind::Pages),
    (Policy::TensorFlow, MemoryKind::Regions),
];

/// Sizes of every order of magnitude up to 32 MiB, freed in random order.
fn random_trace(seed: u64, events: u32) -> String {
    let (mut random, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
    let line = |id| {
        if live.len() > random.usize(..40) {
            return format!("f {}\n", live.swap_remove(random.usize(..live.len())));
        }
        live.push(id);
        format!("a {id} {}\n", 1 + (random.u64(..32 << 20) >> random.u32(..16)))
    };
    (0..events).map(line).collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Trace {
    Reader::new().read(bytes.as_ref()).unwrap()
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    Reader::new().read(bytes.as_ref()).map(|_| ()).unwrap_err().to_string()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Checks the changes that editors, shells and compression make to any text file.
fn assert_saving_makes_no_difference(clean: &str) {
    let marked = format!("\u{feff}{clean}");
    let variants: [Vec<u8>; 6] = [
        clean.replace('\n', "\r\n").into(),
        format!("\n \n{}", clean.replace('\n', " \n\n\t")).into(),
        clean.trim_end().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
        gzip(clean),
    ];
    for variant in variants {
        assert_eq!(outline(&read(&variant)), outline(&read(clean)), "{}", variant.escape_ascii());
    }
}

/// The events in one line, such as `+1:100 -1 trim`.
fn outline(trace: &Trace) -> String {
    let bytes = |request: u32| trace.requests()[request as usize].bytes();
    let words = trace.events().iter().map(|&event| match event {
        Event::Alloc(request) => format!("+{}:{}", trace.id(request), bytes(request)),
        Event::Free(request) => format!("-{}", trace.id(request)),
        Event::Refused(request) => format!("oom:{}", bytes(request)),
        other => format!("{other:?}").to_lowercase(),
    });
    words.collect::<Vec<_>>().join(" ")
}
