//! From a simulated device's recording, or its profile, to the commands.

use std::collections::HashMap;

use strex::sim::Sim;
use strex::{AllocatorPolicy, Device, MemoryKind, Options};

use crate::strex;

#[test]
fn a_devices_recording_replays_to_its_placements_and_explains_its_failure() {
    for policy in [AllocatorPolicy::Tight, AllocatorPolicy::TensorFlow] {
        for memory in [MemoryKind::Pages, MemoryKind::Regions] {
            let folder = tempfile::tempdir().unwrap();
            let options = Options::new().allocator_policy(policy).memory_kind(memory);
            let options = options.allow_growth(true).memory_fraction(0.001).free_wait_ms(0);
            let options = options.record(folder.path().join("job.trace"));
            let device = Device::open_with(Sim::builder().build().platform(), 0, options).unwrap();

            let (mut random, mut live) = (fastrand::Rng::with_seed(7), Vec::new());
            let mut addresses = Vec::new();
            for step in 0..600 {
                if live.len() > random.usize(..40) {
                    drop(live.swap_remove(random.usize(..live.len())));
                } else if step % 50 == 0 {
                    device.trim().unwrap();
                } else {
                    let alloc = || device.stream().alloc::<u8>(random.usize(1..10 << 20));
                    let buffer = device.with_label("my op", alloc).ok();
                    addresses.push(buffer.as_ref().map(|buffer| buffer.address()));
                    live.extend(buffer);
                }
            }

            let output = strex(&folder, "replay job.trace --as-recorded --placements");
            assert_eq!((output.status, output.out.lines().count()), (1, addresses.len()));
            let mut bases = HashMap::new();
            for (line, address) in output.out.lines().zip(addresses) {
                let context = format!("{policy:?} {memory:?}: {line}");
                match (&line.split(' ').collect::<Vec<_>>()[..], address) {
                    (&[_, region, offset, _], Some(address)) => {
                        let base = address - offset.parse::<u64>().unwrap();
                        assert_eq!(*bases.entry(region).or_insert(base), base, "{context}");
                    }
                    _ => assert_eq!((line, address), ("oom OOM", None), "{context}"),
                }
            }
            assert!(output.err.contains("`my op`"), "{}", output.err);
            let answer = strex(&folder, "report job.trace").out;
            assert!(answer.contains("out of memory under a limit"), "{answer}");
        }
    }
}

#[test]
fn a_devices_profile_is_summed_up_by_report_and_refused_by_replay() -> strex::Result<()> {
    let (folder, sim) = (tempfile::tempdir().unwrap(), Sim::builder().build());
    let options = Options::new().profile(folder.path().join("job.json"));
    {
        let device = Device::open_with(sim.platform(), 0, options)?;
        let (copy, compute) = (device.new_stream()?, device.stream());
        let kernel = device.rust_kernel("layer", |_, (_,): (*const u8,)| {})?;
        // Each upload takes 20 µs and each kernel 10, so only the first kernel overlaps one.
        let upload = || device.with_label("batch", || copy.upload(&vec![0u8; 1_000_000]));
        for batch in [upload()?, upload()?] {
            // SAFETY: the kernel takes one buffer, and touches nothing.
            unsafe { compute.launch(&kernel, strex::Grid::linear(1), (&batch,)) }?;
        }
    }
    let wanted = "was busy for 100% of 50.0 µs of virtual time. Costliest kernels: `layer` 20.0 µs (100%). \
        Of 40.0 µs of copying, 25% overlapped other work. Longest stalls: 20.0 µs as stream 0 waited for \
        batch (976.56 KiB), behind `upload` on stream 1.\nWrote report.html.\n";
    let report = strex(&folder, "report job.json");
    assert!(report.out.ends_with(wanted), "{}{}", report.out, report.err);
    assert!(std::fs::read_to_string(folder.path().join("report.html")).unwrap().contains("layer"));
    for (refused, cause) in
        [("replay job.json", "STREX_RECORD"), ("report job.json --gc off", "flags")]
    {
        let output = strex(&folder, refused);
        assert!(output.status == 2 && output.err.contains(cause), "{}", output.err);
    }
    Ok(())
}
