//! Capturing work as a graph, and replaying it.

use std::thread;

use strex::{ErrorKind, Rows};
use strex_platform::process::spawn_scoped;

use super::foreign::synchronize_device;
use super::rig::{
    Check, Checked, LEN, MIB, Rig, Slow, ensure, equal, invalid, optional, ramp, same,
};

pub(super) const CHECKS: &[Check] = &[
    ("capture/replay", replay),
    ("capture/many-replays", many_replays),
    ("capture/allocations-and-uploads", allocations_and_uploads),
    ("capture/rows-and-fills", rows_and_fills),
    ("capture/other-threads-go-on", other_threads_go_on),
    ("capture/foreign-wait-on-another-thread", foreign_wait_on_another_thread),
    ("capture/empty-and-abandoned", empty_and_abandoned),
];

fn replay(rig: &Rig) -> Checked {
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    let (graph, ()) = optional(stream.capture(|| {
        slow.bump(stream, &x)?;
        slow.bump(stream, &x)
    }))?;
    drop(slow);
    same("the buffer before any replay", &stream.download(&x)?, &ramp(0))?;
    [stream, &other, stream].into_iter().try_for_each(|stream| stream.replay(&graph))?;
    drop(graph);
    same("the buffer after three replays", &other.download(&x)?, &ramp(6))
}

/// Many replays of one graph are in flight at once, and it is dropped with its kernel before they end.
fn many_replays(rig: &Rig) -> Checked {
    const LAUNCHES: u32 = 20;
    const REPLAYS: u32 = 40;
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = stream.zeros::<u32>(1)?;
    let (len, rounds) = (1u32, Slow::ROUNDS / 200);
    // SAFETY: the arguments match the kernel, whose one thread adds 1 to the one element.
    let bump =
        |_| unsafe { stream.launch(&slow.0, Slow::GRID, (&x, x.shared_mut(), len, rounds, 0u32)) };
    let (graph, ()) = optional(stream.capture(|| (0..LAUNCHES).try_for_each(bump)))?;
    let turns = [stream, &other, stream].into_iter().cycle();
    turns.take(REPLAYS as usize).try_for_each(|stream| stream.replay(&graph))?;
    drop((graph, slow, other));
    same("the number of launches that ran", &stream.download(&x)?, &[LAUNCHES * REPLAYS])
}

fn allocations_and_uploads(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let mut input = stream.zeros::<u32>(LEN)?;
    let (graph, output) = optional(stream.capture(|| {
        // This is large enough that the pool grows in the capture.
        let mut scratch = stream.alloc(10 * MIB)?;
        stream.copy(scratch.view_mut(..LEN)?, &input)?;
        let mut output = stream.zeros(LEN + 3)?;
        stream.copy(output.view_mut(..LEN)?, scratch.view(..LEN)?)?;
        stream.copy(output.view_mut(LEN + 1..)?, &stream.upload(&[5, 6])?)?;
        Ok(output)
    }))?;
    for round in 1..=3 {
        rig.device.trim()?;
        let bystander = stream.upload(&[9u32; LEN])?;
        stream.upload_into(&mut input, &ramp(round))?;
        stream.fill(output.shared_mut(), 1)?;
        stream.replay(&graph)?;
        let wanted = [ramp(round), vec![0, 5, 6]].concat();
        same("a replay's result", &stream.download(&output)?, &wanted)?;
        same("a buffer from after the capture", &stream.download(&bystander)?, &[9; LEN])?;
    }
    Ok(())
}

fn rows_and_fills(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let (source, mut wide) = (stream.upload(&ramp(0))?, stream.zeros::<u64>(999)?);
    let (mut spread, mut packed) = (stream.zeros::<u32>(2 * LEN)?, stream.zeros::<u32>(8 * 100)?);
    let (graph, ()) = optional(stream.capture(|| {
        let rows = Rows::new(8, 100);
        let apart = rows.destination_pitch(256).source_pitch(120);
        stream.copy_rows(spread.view_mut(3..)?, source.view(5..)?, apart)?;
        stream.copy_rows(&mut packed, spread.view(3..)?, rows.source_pitch(256))?;
        stream.fill(wide.view_mut(1..)?, 0x1122_3344_5566_7788)
    }))?;
    stream.replay(&graph)?;
    let wanted = Vec::from_iter((0..800).map(|i| 5 + i / 100 * 120 + i % 100));
    same("rows that were spread and packed again", &stream.download(&packed)?, &wanted)?;
    let wanted = [vec![0], vec![0x1122_3344_5566_7788; 998]].concat();
    same("a fill of 64 bits", &stream.download(&wide)?, &wanted)
}

fn on_another_thread<T: Send>(body: impl FnOnce() -> T + Send) -> strex::Result<T> {
    let joined = thread::scope(|scope| spawn_scoped(scope, "check", body).map(|it| it.join()))?;
    Ok(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// The driver may end the capture for this. Either way none of its work runs before a replay.
fn foreign_wait_on_another_thread(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let mut x = stream.upload(&ramp(0))?;
    let captured = stream.capture(|| {
        stream.fill(x.view_mut(..1)?, 3)?;
        let waited = on_another_thread(|| synchronize_device(rig))?;
        stream.fill(x.view_mut(1..)?, 3).map(|()| waited)
    });
    synchronize_device(rig)?;
    same("the buffer before any replay", &stream.download(&x)?, &ramp(0))?;
    let graph = match captured {
        Ok((graph, waited)) => waited.map(|()| graph)?,
        Err(error) if error.kind() == ErrorKind::Unsupported => return optional(Err(error)),
        Err(error) => {
            equal(&format!("the kind of \"{error}\""), error.kind(), ErrorKind::Driver)?;
            stream.capture(|| stream.fill(&mut x, 3))?.0
        }
    };
    stream.replay(&graph)?;
    same("the replay's result", &stream.download(&x)?, &[3; LEN])
}

fn other_threads_go_on(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let mut x = stream.upload(&ramp(0))?;
    let meanwhile = || -> Checked<Vec<u32>> {
        drop(stream.alloc::<u8>(40 * MIB)?);
        let y = stream.upload(&ramp(7))?;
        // This loads a module and unloads it, unless the backend runs no kernel.
        drop(rig.slow());
        let data = rig.device.new_stream()?.download(&y)?;
        rig.device.synchronize()?;
        rig.device.trim()?;
        Ok(data)
    };
    let (graph, data) = optional(stream.capture(|| {
        stream.fill(&mut x, 3)?;
        on_another_thread(meanwhile)
    }))?;
    same("another thread's data", &data?, &ramp(7))?;
    stream.replay(&graph)?;
    same("the replay's result", &stream.download(&x)?, &[3; LEN])
}

fn empty_and_abandoned(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let (empty, capturing) = optional(stream.capture(|| Ok(stream.is_capturing())))?;
    ensure(capturing && !stream.is_capturing(), "`is_capturing` is wrong")?;
    stream.replay(&empty)?;
    let mut x = stream.upload(&ramp(0))?;
    let abandoned = stream.capture(|| {
        stream.fill(&mut x, 3)?;
        stream.download(&x)
    });
    invalid("a download in a capture", abandoned)?;
    same("the buffer of an abandoned capture", &stream.download(&x)?, &ramp(0))
}
