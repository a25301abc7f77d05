//! Capturing work as a graph, and replaying it.

use std::thread;

use super::rig::{Check, Checked, LEN, MIB, Rig, ensure, invalid, optional, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("capture/replay", replay),
    ("capture/allocations-and-uploads", allocations_and_uploads),
    ("capture/other-threads-go-on", other_threads_go_on),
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

fn other_threads_go_on(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let mut x = stream.upload(&ramp(0))?;
    let meanwhile = || {
        let _growth = stream.alloc::<u8>(40 * MIB)?;
        rig.device.new_stream()?.download(&stream.upload(&ramp(7))?)
    };
    let (graph, data) = optional(stream.capture(|| {
        stream.fill(&mut x, 3)?;
        let joined = thread::scope(|scope| scope.spawn(meanwhile).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }))?;
    same("another thread's data", &data, &ramp(7))?;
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
