//! Driver calls that fail.

use std::collections::BTreeSet;

use strex_device::{Device, ErrorKind, GraphPool, MemoryKind, Options, Result};
use strex_sim::{Call, Sim};

use crate::random;
use crate::support::*;

/// Fails each call of a program in turn, and gives the kinds of call that were failed.
fn fail_each_call(
    machine: impl Fn() -> Sim,
    program: impl Fn(&Sim) -> Result<()>,
) -> BTreeSet<Call> {
    let mut failed = BTreeSet::new();
    for kind in [ErrorKind::Driver, ErrorKind::DeviceLost] {
        for nth in 0.. {
            let sim = machine();
            sim.fail_call(nth, kind);
            let outcome = program(&sim);
            let Some(&call) = sim.injected().first() else {
                outcome.unwrap();
                break;
            };
            eventually(&format!("all is released after {kind:?} in call {nth}, {call:?}"), || {
                sim.resources().is_empty()
            });
            assert_eq!(
                Vec::from_iter(sim.violations().iter().map(ToString::to_string)),
                [""; 0],
                "{kind:?} in call {nth}, {call:?}"
            );
            failed.insert(call);
        }
    }
    failed
}

#[test]
fn failing_each_call_of_random_programs_leaks_nothing() {
    let failed: BTreeSet<_> = [1, 2, 4, 5]
        .into_iter()
        .flat_map(|seed| {
            fail_each_call(|| random::machine(seed), |sim| random::run(sim, seed, 40, 1))
        })
        .collect();
    for call in [
        Call::Map,
        Call::Unmap,
        Call::Allocate,
        Call::Free,
        Call::WaitEvent,
        Call::EndCapture,
        Call::DestroyGraph,
    ] {
        assert!(failed.contains(&call), "{call:?} is not among {failed:?}");
    }
}

#[test]
fn failing_each_call_around_callbacks_hangs_nothing() {
    let failed = fail_each_call(
        || Sim::builder().build(),
        |sim| {
            let stream = Device::open_with(sim.platform(), 0, Options::new())?.new_stream()?;
            let start = stream.timestamp()?;
            let x = stream.upload(&[[1u32, 2, 3]; 1000])?;
            stream.fill(x.shared_mut(), [4, 5, 6])?;
            let (report, outcome) = std::sync::mpsc::channel();
            stream.download_async(&x)?.then(move |data| report.send(data).unwrap())?;
            stream.drop_after(x)?;
            block_on(stream.mark()?)?;
            assert_eq!(outcome.recv_timeout(PATIENCE).unwrap()?, [[4, 5, 6]; 1000]);
            stream.timestamp()?.since(&start)?;
            stream.synchronize()
        },
    );
    // Threads vary the calls' numbers, so a call that is made only once may be passed over.
    assert!(failed.contains(&Call::QueryEvent) && failed.contains(&Call::Copy), "{failed:?}");
}

#[test]
fn failing_each_call_around_a_graph_of_graphs_leaks_nothing() {
    let failed = fail_each_call(
        || Sim::builder().build(),
        |sim| {
            let device = Device::open_with(sim.platform(), 0, Options::new())?;
            let (a, b, pool) = (device.stream(), device.new_stream()?, GraphPool::new(&device));
            let mut cache = a.alloc_growable::<u8>(1, 8 << 20)?;
            let (inner, ()) = a.capture_in(&pool, || a.copy(&mut cache, &b.zeros(1)?))?;
            let (outer, (start, end)) = a.capture(|| {
                let start = b.timestamp()?;
                a.replay(&inner).and_then(|()| Ok((start, a.timestamp()?)))
            })?;
            a.resize(&mut cache, 5 << 20)?;
            b.replay(&outer)?;
            a.resize(&mut cache, 1)?;
            end.since(&start).map(drop)
        },
    );
    let wanted =
        [Call::SetFrontier, Call::RecordGraph, Call::RecordTime, Call::Unmap, Call::Elapsed];
    assert!(failed.is_superset(&wanted.into()), "{failed:?}");
}

#[test]
fn a_release_that_fails_in_a_drop_is_logged_by_name_and_reaches_no_other_call() -> Result<()> {
    let Rig { sim, device, mix } = rig_with(Options::new().memory_kind(MemoryKind::Regions));
    let log = tempfile::NamedTempFile::new().unwrap();
    // Whether an event is on is cached for the process, so a subscriber for this thread would race.
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    sim.fail_every(Call::UnloadModule, ErrorKind::Driver);
    sim.fail_every(Call::Free, ErrorKind::Driver);
    drop(mix);
    assert_eq!(device.stream().download(&device.stream().upload(&[1u8])?)?, [1]);
    assert!(device.trim().unwrap_err().to_string().starts_with("freeing device memory: "));
    drop(device);
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(
        log.contains("unloading a module failed") && log.contains("freeing device memory failed"),
        "{log}"
    );
    Ok(())
}

#[test]
fn a_device_whose_work_cannot_be_waited_for_keeps_its_memory() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    device.stream().upload(&[1u8])?;
    for call in [Call::QueryEvent, Call::SynchronizeEvent, Call::SynchronizeStream] {
        sim.fail_every(call, ErrorKind::Driver);
    }
    drop((mix, device));
    sim.assert_clean();
    assert!(sim.resources().device_bytes > 0 && sim.resources().pinned_bytes > 0);
    Ok(())
}
