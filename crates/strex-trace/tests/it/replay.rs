use std::ops::ControlFlow;

use strex_bfc::{AddressSource, Allocator, Cause, Options};
use strex_trace::{MemoryKind, Policy, Recorder, Replay, Trace};

use crate::{CHOICES, random_trace, read};

const MIB: u64 = 1 << 20;

fn lines(replay: Replay<'_>) -> (Vec<String>, Option<usize>) {
    let mut lines = Vec::new();
    let outcome = replay.placements(|placement| {
        lines.push(placement.to_string());
        ControlFlow::Continue(())
    });
    (lines, outcome.err().map(|failure| failure.event()))
}

#[test]
fn placements_go_on_after_running_out() {
    let trace = read("a x 100\na zero 0\na big 2000\nf big\nf zero\na y 300\nf x\na z 1\n");
    let replay = Replay::new(&trace).memory(MemoryKind::Regions).limit(1024);
    let expected = ["x 0 0 256", "zero OOM", "big OOM", "y 0 256 512", "z 0 0 256"];
    assert_eq!(lines(replay), (expected.map(String::from).to_vec(), Some(2)));
    assert_eq!(replay.run().unwrap_err().report().cause(), Cause::Exhausted);
}

#[test]
fn zero_bytes_is_no_failure() {
    let trace = read("a 1 0\nf 1\n");
    assert_eq!(Replay::new(&trace).run().unwrap().peak_reserved_bytes, 0);
    assert_eq!(Replay::new(&trace).min_fit(), Some(0));
}

#[test]
fn the_smallest_limit_fits_and_just_below_it_does_not() {
    for seed in 0..8 {
        let trace = read(random_trace(seed, 400));
        for (policy, memory) in CHOICES {
            let replay = Replay::new(&trace).policy(policy).memory(memory);
            let fit = replay.min_fit().unwrap();
            let replay = replay.growth(memory == MemoryKind::Pages);
            assert!(fit >= trace.peak_live_bytes());
            assert!(replay.limit(fit).run().is_ok(), "seed {seed}: {replay}");
            assert!(replay.limit(fit).nanoseconds_per_event().unwrap() > 0.0);
            let below = (1..=4).map(|quarters| fit - (fit / 4000 * quarters).max(1));
            let fails = below.map(|limit| replay.limit(limit).run()).any(|run| run.is_err());
            assert!(fails, "seed {seed}: {replay}");
        }
    }
}

#[test]
fn a_request_beyond_any_allocator_has_no_smallest_limit() {
    let trace = read(format!("a 1 {}\n", u64::MAX));
    assert!(Replay::new(&trace).run().is_err());
    assert_eq!(Replay::new(&trace).min_fit(), None);
}

#[test]
fn a_refused_request_counts_towards_the_smallest_limit() {
    let trace = read(format!("#: strex-trace 1\na 1 {}\n#: oom {}\na 2 8\n", 4 * MIB, 6 * MIB));
    assert_eq!(Replay::new(&trace).min_fit(), Some(10 * MIB));
    assert_eq!(Replay::new(&trace).run().unwrap().live_blocks(), 2);
}

#[test]
fn a_recording_replays_to_the_same_placements() {
    for (seed, (policy, memory)) in CHOICES.into_iter().enumerate() {
        let (file, limit, page) = (tempfile::NamedTempFile::new().unwrap(), 48 * MIB, 64 << 10);
        let facts: [(_, &dyn std::fmt::Display); 4] =
            [("policy", &policy), ("memory", &memory), ("limit", &limit), ("page-size", &page)];
        let mut recorder = Recorder::create(&file, &facts).unwrap();
        let source = AddressSource::new().with_page_size(Some(page));
        let options = Options::new().policy(policy).memory(memory).limit(limit);
        let mut allocator = Allocator::new(source, options);

        let mut random = fastrand::Rng::with_seed(seed as u64);
        let (mut live, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..2000 {
            let (bytes, alignment) = (random.u64(1..4 * MIB), 1 << random.u32(0..18));
            match random.u32(0..100) {
                0..55 => match allocator.allocate_aligned(bytes, alignment) {
                    Ok(block) => {
                        recorder.aligned(alignment).alloc(block.address(), bytes, 0, None);
                        let (region, offset) = allocator.source().locate(block.address()).unwrap();
                        expected.push(format!(
                            "{} {region} {offset} {}",
                            block.address(),
                            block.size()
                        ));
                        live.push(block);
                    }
                    Err(_) => {
                        recorder.aligned(alignment).out_of_memory(bytes, 0, None);
                        expected.push("oom OOM".into());
                    }
                },
                55..97 if !live.is_empty() => {
                    let block = live.swap_remove(random.usize(..live.len()));
                    allocator.free(block).unwrap();
                    recorder.free(block.address());
                }
                _ => {
                    allocator.trim().unwrap();
                    recorder.trim();
                }
            }
        }
        let trace = Trace::open(&file).unwrap();
        let (lines, failure) = lines(Replay::as_recorded(&trace));
        assert_eq!(lines, expected);
        assert!(failure.is_some());
    }
}

#[test]
fn tensorflows_policy_has_regions_unless_told_otherwise() {
    let trace = read("a 1 8\n");
    let replay = Replay::new(&trace).policy(Policy::TensorFlow);
    assert_eq!(
        replay.to_string(),
        "tensorflow policy, regions, no limit, growth on, collection on"
    );
}
