//! The figures as tables: each trace, and then each target with its verdict.

use crate::{Figures, Times, table, tensorflow};

const REGIONS: usize = 0;
const PAGES: usize = 1;

/// Host bytes that count as proportional: this much for each block and mapping, and a fixed part.
const BYTES_PER_ENTRY: usize = 256;
const FIXED_BYTES: usize = 32 << 10;

pub(crate) fn print(traces: &[Figures], scaling: &[Times; 2]) {
    if cfg!(debug_assertions) {
        println!("This is a debug build, so its times mean nothing: pass --release.\n");
    }
    if scaling[0].tensorflow.is_none() {
        let variable = tensorflow::VARIABLE;
        println!("TensorFlow was skipped: set {variable} to what ci/tensorflow-peer.sh prints.\n");
    }
    print_traces(traces, scaling);
    let rows = [speed(traces, scaling), space(traces)].concat();
    table::print("Targets", &["Measure", "strex", "Peers", "Target", "Result"], rows);
}

fn print_traces(traces: &[Figures], scaling: &[Times; 2]) {
    let times = |name: &str, times: &Times, two_threads: [Option<f64>; 2]| {
        let times = [
            Some(times.untagged),
            Some(times.tagged),
            Some(times.apart),
            Some(times.offset),
            times.tensorflow,
        ];
        let cells = times.into_iter().chain(two_threads).map(|value| number(value, 1));
        std::iter::once(name.to_owned()).chain(cells).collect()
    };
    let synthetic = ["1,000 equal blocks", "100,000 equal blocks"].into_iter().zip(scaling);
    table::print(
        "Nanoseconds per event, and millions of events a second from two threads",
        &[
            "Trace",
            "strex",
            "With tag",
            "Lanes apart",
            "offset-allocator",
            "TensorFlow",
            "Two: strex",
            "Two: offset",
        ],
        (traces.iter().map(|t| times(&t.name, &t.times, t.two_threads.map(Some))))
            .chain(synthetic.map(|(name, t)| times(name, t, [None; 2]))),
    );
    table::print(
        "Smallest limit, and reserved when growing freely, over peak live",
        &[
            "Trace",
            "Fit: regions",
            "pages",
            "TensorFlow",
            "Reserved: regions",
            "pages",
            "TensorFlow",
        ],
        traces.iter().map(|t| {
            let fit = [Some(t.min_fit[REGIONS]), Some(t.min_fit[PAGES]), t.tensorflow_min_fit];
            let [regions, pages] = t.free.each_ref().map(|free| Some(free.reserved));
            let cells = fit.into_iter().chain([regions, pages, t.tensorflow_reserved]);
            std::iter::once(t.name.clone()).chain(cells.map(|value| number(value, 3))).collect()
        }),
    );
    table::print(
        "Driver calls, and bytes remapped over peak live",
        &[
            "Trace",
            "No limit: regions",
            "pages",
            "Pages at 1.02",
            "remapped",
            "At 1.05",
            "remapped",
        ],
        traces.iter().map(|t| {
            let pressure = t.pressure.iter().flat_map(|run| match run {
                Some((calls, remapped)) => [calls.to_string(), format!("{remapped:.3}")],
                None => ["out of memory".into(), "-".into()],
            });
            let free = t.free.iter().map(|free| free.calls.to_string());
            std::iter::once(t.name.clone()).chain(free).chain(pressure).collect()
        }),
    );
}

fn speed(traces: &[Figures], [few, many]: &[Times; 2]) -> Vec<Vec<String>> {
    let mean = |time: fn(&Times) -> Option<f64>| {
        let logs = traces.iter().map(|t| time(&t.times).map(f64::ln));
        logs.sum::<Option<f64>>().map(|sum| (sum / traces.len() as f64).exp())
    };
    let peers = [
        ("TensorFlow", mean(|t| t.tensorflow), 5.0),
        ("offset-allocator", mean(|t| Some(t.offset)), 1.3),
    ];
    let mut rows = Vec::new();
    for (variant, ours) in
        [("", mean(|t| Some(t.untagged))), (", with tag", mean(|t| Some(t.tagged)))]
    {
        for (peer, theirs, target) in peers {
            let ratio = theirs.zip(ours).map(|(theirs, ours)| theirs / ours);
            rows.push(row(
                &format!("Time per event, geometric mean{variant}"),
                format!("{} ns", number(ours, 1)),
                format!("{peer} {} ns: {}×", number(theirs, 1), number(ratio, 2)),
                &format!("At least {target}×"),
                ratio.map(|ratio| ratio >= target),
            ));
        }
    }
    let theirs = many.tensorflow.zip(few.tensorflow).map(|(many, few)| many / few);
    for (variant, ratio) in
        [("", many.untagged / few.untagged), (", with tag", many.tagged / few.tagged)]
    {
        rows.push(row(
            &format!("100,000 blocks against 1,000{variant}"),
            format!("{ratio:.2}×"),
            format!("TensorFlow {}×", number(theirs, 2)),
            "At most 5×",
            Some(ratio <= 5.0),
        ));
    }
    rows
}

fn space(traces: &[Figures]) -> Vec<Vec<String>> {
    let spread = |value: &dyn Fn(&Figures) -> Option<f64>| Spread::of(traces.iter().map(value));
    let peer = |spread: Option<Spread>| format!("TensorFlow {}", Spread::text(spread));
    let ours = |measure, ours: Option<Spread>, theirs, target, met: fn(Spread) -> bool| {
        row(measure, Spread::text(ours), peer(theirs), target, ours.map(met))
    };
    let their_fit = spread(&|t| t.tensorflow_min_fit);
    let their_reserved = spread(&|t| t.tensorflow_reserved);
    let [fit_regions, fit_pages] = [REGIONS, PAGES].map(|m| spread(&|t| Some(t.min_fit[m])));
    let [regions, pages] = [REGIONS, PAGES].map(|m| spread(&|t| Some(t.free[m].reserved)));
    let relative = spread(&|t| Some(t.min_fit[REGIONS] / t.tensorflow_min_fit?));
    let mut rows = vec![
        ours("Smallest limit, regions", fit_regions, their_fit, "Median at most 1.015", |s| {
            s.median <= 1.015
        }),
        row(
            "The same, over TensorFlow's",
            Spread::text(relative),
            "-".into(),
            "Worst at most 1.005",
            relative.map(|s| s.worst <= 1.005),
        ),
        ours("Smallest limit, pages", fit_pages, their_fit, "Worst at most 1.02", |s| {
            s.worst <= 1.02
        }),
        ours("Reserved, pages", pages, their_reserved, "Median at most 1.05", |s| s.median <= 1.05),
        ours("Reserved, regions", regions, their_reserved, "Median 1.2, worst 1.5", |s| {
            s.median <= 1.2 && s.worst <= 1.5
        }),
    ];

    let runs = || traces.iter().flat_map(|t| &t.free);
    let calls = runs().filter_map(|free| free.repeated_calls).reduce(|a, b| a + b);
    let repeating = traces.iter().filter(|t| t.free[PAGES].repeated_calls.is_some()).count();
    rows.push(row(
        "Driver calls in repeated steps",
        calls.map_or("no trace repeats".into(), |calls| format!("{calls} on {repeating} traces")),
        "-".into(),
        "None",
        calls.map(|calls| calls == 0),
    ));

    let per_entry =
        runs().map(|free| free.host_bytes.saturating_sub(FIXED_BYTES) / free.entries).max();
    let most = runs().map(|free| free.host_bytes).max();
    rows.push(row(
        "Host bookkeeping, worst",
        format!("{} KiB; {} B an entry", most.unwrap_or(0) >> 10, per_entry.unwrap_or(0)),
        "-".into(),
        &format!("{} KiB + {BYTES_PER_ENTRY} B an entry", FIXED_BYTES >> 10),
        per_entry.map(|bytes| bytes <= BYTES_PER_ENTRY),
    ));
    rows
}

#[derive(Clone, Copy)]
struct Spread {
    median: f64,
    worst: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = Option<f64>>) -> Option<Self> {
        let mut values: Vec<f64> = values.collect::<Option<_>>()?;
        values.sort_by(f64::total_cmp);
        let worst = *values.last()?;
        Some(Self {
            median: values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]),
            worst,
        })
    }

    fn text(spread: Option<Self>) -> String {
        spread.map_or("-".into(), |s| format!("median {:.3}, worst {:.3}", s.median, s.worst))
    }
}

fn row(measure: &str, ours: String, peers: String, target: &str, met: Option<bool>) -> Vec<String> {
    let result = met.map_or("skipped", |met| if met { "met" } else { "MISSED" });
    vec![measure.into(), ours, peers, target.into(), result.into()]
}

fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}
