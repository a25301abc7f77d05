//! Recording a device's allocations.

use strex_device::{AllocatorPolicy, MemoryKind, Options, Result};
use strex_sim::Call;
use strex_trace::{Replay, Trace};

use crate::support::*;

#[test]
fn a_recording_has_streams_labels_and_the_request_that_failed() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rig = rig_with(Options::new().record(file.path()).memory_cap(2 * MIB));
    let (a, b) = rig.streams();
    let x = rig.device.with_label("conv 1", || b.alloc::<u8>(1000))?;
    let first = x.address();
    let second = a.alloc::<u8>(5)?.address();
    assert!(rig.device.with_label("big", || a.alloc::<u8>(2 << 20)).is_err());
    let text = std::fs::read_to_string(file.path()).unwrap();
    let events: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(
        events,
        [format!("a {first} 1000 1 conv 1"), format!("a {second} 5 0"), format!("f {second}")]
    );
    assert!(text.ends_with("#: oom 2097152 0 big\n"), "{text}");
    Ok(())
}

#[test]
fn a_recording_of_one_stream_replays_to_the_same_placements() -> Result<()> {
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let file = tempfile::NamedTempFile::new().unwrap();
        let options = Options::new()
            .record(file.path())
            .memory_cap(rng.u64(24..64) * MIB)
            .memory_kind([MemoryKind::Regions, MemoryKind::Pages][seed as usize % 2])
            .allocator_policy(
                [AllocatorPolicy::Tight, AllocatorPolicy::TensorFlow][seed as usize / 2 % 2],
            );
        let rig = rig_with(options);
        let (stream, mut live, mut offsets) = (rig.device.stream(), Vec::new(), Vec::new());
        for _ in 0..300 {
            match rng.u8(..40) {
                0 => drop(rig.device.trim()?),
                1..4 => stream.synchronize()?,
                4..21 if !live.is_empty() => drop(live.swap_remove(rng.usize(..live.len()))),
                _ => {
                    let most = 256 << rng.u8(..16);
                    let Ok(mut buffer) = stream.alloc::<u8>(rng.usize(1..most)) else {
                        offsets.push(None);
                        continue;
                    };
                    stream.fill(buffer.view_mut(..1)?, 1)?;
                    let calls = rig.sim.calls();
                    let segments = calls
                        .iter()
                        .filter(|call| matches!(call.call, Call::Allocate | Call::Reserve));
                    let segments: Vec<_> = segments
                        .filter_map(|call| call.address.map(|start| start..start + call.bytes))
                        .collect();
                    let index = segments
                        .iter()
                        .rposition(|segment| segment.contains(&buffer.address()))
                        .unwrap();
                    offsets.push(Some((index, buffer.address() - segments[index].start)));
                    live.push(buffer);
                }
            }
        }
        let (trace, mut replayed) = (Trace::open(file.path()).unwrap(), Vec::new());
        let _ = Replay::as_recorded(&trace).placements(|placement| {
            replayed.push(placement.place.map(|place| (place.region, place.offset)));
            std::ops::ControlFlow::Continue(())
        });
        assert_eq!(replayed.len(), offsets.len());
        for (index, (replayed, recorded)) in replayed.iter().zip(&offsets).enumerate() {
            assert_eq!(replayed, recorded, "seed {seed}, request {index}");
        }
    }
    Ok(())
}

#[test]
fn a_recording_follows_a_growable_buffers_pages() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let stream = rig_with(Options::new().record(file.path())).device.stream();
    let mut cache = stream.alloc_growable::<u8>(0, 1 << 30)?;
    [1, 2, 5 << 20, 1].into_iter().try_for_each(|len| stream.resize(&mut cache, len))?;
    let at = cache.address();
    drop(cache);
    let text = std::fs::read_to_string(file.path()).unwrap();
    let events = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    assert_eq!(
        events,
        [2, 6, 2].map(|size| [format!("a {at} {} 0", size * MIB), format!("f {at}")]).concat()
    );
    Ok(())
}
