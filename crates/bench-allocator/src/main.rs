//! Prints the allocator's figures beside its peers' and its targets.
//!
//! `cargo run --release -p bench-allocator [TRACE...]`; with no files, it takes those in `traces/`.

mod host_bytes;
mod report;
mod space;
mod subject;
mod table;
mod tensorflow;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use strex_bfc::{AddressSource, MemoryKind, Options};
use strex_event::{Hub, Stamp, Timeline};
use strex_platform::Priority;
use strex_trace::Trace;

use crate::subject::{Offset, Tagged, Untagged, throughput, time};
use crate::tensorflow::TensorFlow;
use crate::workload::Workload;

/// The allocators are timed in turn this many times, so that a noisy moment spoils no one's best.
const ROUNDS: usize = 3;

/// Nanoseconds per event.
struct Times {
    untagged: f64,
    tagged: f64,
    /// With the tag, once a second stream has been seen.
    apart: f64,
    offset: f64,
    tensorflow: Option<f64>,
}

/// Everything about one trace. Pairs are for regions and pages, and ratios are to its peak.
struct Figures {
    name: String,
    times: Times,
    /// Millions of events a second from two threads: strex, and offset-allocator.
    two_threads: [f64; 2],
    min_fit: [f64; 2],
    free: [space::Free; 2],
    /// At limits of 1.02 and 1.05.
    pressure: [Option<(u64, f64)>; 2],
    tensorflow_min_fit: Option<f64>,
    tensorflow_reserved: Option<f64>,
}

fn untagged() -> Untagged {
    Untagged::new(AddressSource::new(), Options::new())
}

/// The times, and TensorFlow's peak of reserved bytes.
fn time_all(
    workload: &Workload,
    peer: Option<&TensorFlow>,
    stamp: Stamp,
) -> Result<(Times, Option<f64>)> {
    let mut best = Times {
        untagged: f64::MAX,
        tagged: f64::MAX,
        apart: f64::MAX,
        offset: f64::MAX,
        tensorflow: None,
    };
    let mut reserved = None;
    for _ in 0..ROUNDS {
        best.untagged = best.untagged.min(time(&untagged(), workload));
        best.tagged = best.tagged.min(time(&Tagged::new(stamp, false), workload));
        best.apart = best.apart.min(time(&Tagged::new(stamp, true), workload));
        best.offset = best.offset.min(time(&Offset::new(workload, 1), workload));
        if let Some([ns, bytes]) = peer.map(TensorFlow::grow_freely).transpose()? {
            best.tensorflow = Some(best.tensorflow.map_or(ns, |best| best.min(ns)));
            reserved = Some(bytes);
        }
    }
    Ok((best, reserved))
}

fn measure(path: &Path, stamp: Stamp) -> Result<Figures> {
    let trace = Trace::open(path)?;
    let workload = &Workload::of_file(&trace, path)?;
    eprintln!("measuring {}", workload.name);
    let peer = TensorFlow::new(workload)?;
    let (times, reserved) = time_all(workload, peer.as_ref(), stamp)?;
    let memories = [MemoryKind::Regions, MemoryKind::Pages];
    Ok(Figures {
        name: workload.name.clone(),
        times,
        two_threads: [
            throughput(&untagged(), workload),
            throughput(&Offset::new(workload, 2), workload),
        ],
        min_fit: memories.map(|memory| space::min_fit(&trace, memory)),
        free: memories.map(|memory| space::grow_freely(workload, memory)),
        pressure: [1.02, 1.05].map(|ratio| space::under_pressure(workload, ratio)),
        tensorflow_min_fit: peer.as_ref().map(TensorFlow::min_fit).transpose()?,
        tensorflow_reserved: reserved.map(|bytes| bytes / workload.peak_live as f64),
    })
}

fn trace_paths() -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if paths.is_empty() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("traces");
        for entry in
            folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?
        {
            paths.push(entry?.path());
        }
        paths.sort();
    }
    Ok(paths)
}

/// A stamp, which only a stream can make. The stream ends here, so that no other thread runs.
fn stamp() -> Result<Stamp> {
    let platform = strex_host::platform()?;
    // SAFETY: the executor is this platform's.
    let hub = unsafe { Hub::new(platform.clone(), platform.open(0)?) };
    Ok(Timeline::new(&hub, Priority::Normal)?.advance())
}

fn main() -> Result<()> {
    let stamp = stamp()?;
    let traces =
        trace_paths()?.iter().map(|path| measure(path, stamp)).collect::<Result<Vec<_>>>()?;
    let [few, many] = [1_000, 100_000].map(|blocks| {
        let workload = Workload::equal_holes(blocks);
        anyhow::Ok(time_all(&workload, TensorFlow::new(&workload)?.as_ref(), stamp)?.0)
    });
    report::print(&traces, &[few?, many?]);
    Ok(())
}
