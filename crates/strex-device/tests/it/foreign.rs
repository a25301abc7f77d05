//! Raw scopes, and adopted streams and memory. The simulator's executor plays the foreign code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use strex_device::{ErrorKind, MemoryKind, Options, Priority, Result, StreamHandle};
use strex_sim::Call;

use crate::support::*;

/// Fills one `u32` behind strex's back.
fn foreign_fill(rig: &Rig, stream: StreamHandle, address: u64, value: u32) {
    // SAFETY: the simulator checks the handle and the address, and reports any race.
    unsafe { rig.sim.platform().open(0).unwrap().fill(stream, address, &value.to_ne_bytes(), 1) }
        .unwrap();
}

#[test]
fn a_raw_scope_is_ordered_even_if_it_panics() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let mut x = a.zeros::<u32>(1)?;
    let scope = || {
        b.raw(&mut x, |raw, x| {
            foreign_fill(&rig, raw.stream(), x as u64, 5);
            panic!("a deliberate panic");
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(scope)).is_err());
    assert_eq!(a.download(&x)?, [5]);
    rig.finish();
    Ok(())
}

#[test]
fn queueing_inside_a_raw_scope_is_an_error_and_not_a_deadlock() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.zeros::<u32>(1)?;
    let inside = stream.raw(&x, |_, _| {
        [
            stream.fill(x.shared_mut(), 1),
            stream.download(&x).map(drop),
            stream.synchronize(),
            stream.raw((), |_, ()| ()),
        ]
    })?;
    assert_eq!(inside.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::InvalidArgument; 4]);
    assert_eq!(stream.download(&x)?, [0]);
    Ok(())
}

#[test]
fn scratch_follows_its_last_user_and_is_followed_by_its_next() -> Result<()> {
    let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions).memory_cap(256));
    let (a, b) = rig.streams();
    drop(a.zeros::<u32>(1)?);
    b.raw((), |raw, ()| {
        raw.scratch::<u32>(1).map(|scratch| foreign_fill(&rig, raw.stream(), scratch as u64, 5))
    })??;
    assert_eq!(a.download(&a.zeros::<u32>(1)?)?, [0]);
    assert_eq!(rig.sim.count(Call::WaitEvent), 2);
    rig.finish();
    Ok(())
}

#[test]
fn a_raw_scope_can_be_captured() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let mut x = stream.zeros::<u32>(1)?;
    let (graph, ()) = stream
        .capture(|| stream.raw(&mut x, |raw, x| foreign_fill(&rig, raw.stream(), x as u64, 5)))?;
    assert_eq!(stream.download(&x)?, [0]);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&x)?, [5]);
    rig.finish();
    Ok(())
}

#[test]
fn adopted_streams_and_memory_are_ordered_and_never_released() -> Result<()> {
    let rig = rig();
    let executor = rig.sim.platform().open(0)?;
    let (handle, address) = (executor.create_stream(Priority::Normal)?, executor.allocate(256)?);
    foreign_fill(&rig, handle, address, 1);
    // SAFETY: both outlive their use, and no other buffer holds the memory.
    let (theirs, mut x) = unsafe {
        let theirs = rig.device.adopt_stream(handle)?;
        (theirs.clone(), theirs.adopt_buffer::<u32>(address, 1)?)
    };
    let ours = rig.device.stream();
    rig.mix.run(&ours, &mut x, &ours.upload(&[4u32])?)?;
    let seen = ours.download_async(&x)?;
    drop(x);
    foreign_fill(&rig, handle, address, 2);
    theirs.synchronize()?;
    assert_eq!((seen.wait()?, rig.sim.pending()), (vec![7], 0));

    let y = theirs.alloc::<u32>(1)?;
    theirs.raw(&y, |_, _| ())?;
    foreign_fill(&rig, handle, y.address(), 9);
    theirs.record_use(&y)?;
    drop(theirs);
    // SAFETY: strex has let go of both, and the memory's work is complete.
    unsafe { executor.destroy_stream(handle).and(executor.free(address, 256))? };
    assert_eq!(ours.download(&y)?, [9]);
    rig.finish();
    Ok(())
}

#[test]
fn a_stream_is_never_used_after_its_last_handle_even_if_no_event_can_be_recorded() -> Result<()> {
    let cases: [&[Call]; 3] =
        [&[], &[Call::RecordEvent], &[Call::RecordEvent, Call::SynchronizeStream]];
    for failing in cases {
        let Rig { sim, device, mix } = rig();
        let executor = sim.platform().open(0)?;
        let handle = executor.create_stream(Priority::Normal)?;
        // SAFETY: the stream outlives strex's handle to it.
        let theirs = unsafe { device.adopt_stream(handle)? };
        let x = theirs.zeros::<u32>(1)?;
        // With two failing calls, the retry fails too. With none, the device is lost.
        for &call in failing {
            (0..failing.len() as u64).for_each(|nth| sim.fail_nth(call, nth, ErrorKind::Driver));
        }
        if failing.is_empty() {
            sim.lose_device(0);
            device.synchronize().unwrap_err();
        }
        drop(theirs);
        // SAFETY: strex has let go of the stream.
        _ = unsafe { executor.destroy_stream(handle) };

        sim.clear_calls();
        let seen = device.stream().download(&x).ok();
        assert_eq!(seen, (failing.len() == 1).then(|| vec![0]));
        drop((x, mix, device));
        assert_eq!(sim.count(Call::SynchronizeStream), 0, "{failing:?}");
        sim.assert_clean();
    }
    Ok(())
}
