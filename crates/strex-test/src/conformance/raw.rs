//! Raw scopes and adoption. The backend's own calls play the part of a vendor's library.

use strex::{FunctionHandle, StreamHandle};
use strex_platform::{Argument, Executor};

use super::foreign;
use super::rig::{Check, Checked, LEN, Rig, Slow, equal, invalid, optional, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("raw/scope", scope),
    ("raw/scope-in-a-capture", scope_in_a_capture),
    ("raw/adopted-memory", adopted_memory),
    ("raw/adopted-stream", adopted_stream),
];

/// Queues `y = x + 1` behind strex's back.
///
/// # Safety
///
/// The function is [`Slow`]'s, both sides have [`LEN`] elements, and nothing races with the launch.
unsafe fn increment(
    executor: &dyn Executor,
    (stream, function): (StreamHandle, FunctionHandle),
    y: *mut u32,
    x: *const u32,
) -> strex::Result<()> {
    let (n, rounds, zero, bytes) = (LEN as u32, Slow::ROUNDS, 0u32, 4 * LEN as u64);
    let arguments = [
        Argument::of(&x).with_extent(bytes),
        Argument::of(&y).with_extent(bytes),
        Argument::of(&n),
        Argument::of(&rounds),
        Argument::of(&zero),
    ];
    // SAFETY: the arguments match the kernel, and the caller vouches for the memory.
    unsafe { executor.launch(stream, function, &Slow::GRID, &arguments) }
}

fn scope(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let (executor, slow) = (rig.executor()?, rig.slow()?);
    let (mut x, mut y) = (other.upload(&ramp(0))?, stream.zeros(LEN)?);
    slow.bump(&other, &x)?;
    stream.raw((&x, &mut y), |raw, (x, y)| {
        equal("the context", raw.context(), executor.make_current()?)?;
        equal("the stream", raw.stream(), stream.handle())?;
        let (target, scratch) = ((raw.stream(), raw.function(&slow.0)?), raw.scratch(LEN)?);
        // SAFETY: the scope orders the three buffers, which have `LEN` elements.
        unsafe {
            increment(&*executor, target, scratch, x)?;
            increment(&*executor, target, y, scratch)?;
        }
        invalid("a wait in a raw scope", stream.synchronize())
    })??;
    other.fill(&mut x, 0)?;
    let _would_reuse_the_scratch = other.zeros::<u32>(LEN)?;
    same("foreign work between two streams' own", &other.download(&y)?, &ramp(3))
}

fn scope_in_a_capture(rig: &Rig) -> Checked {
    let (stream, executor) = (&rig.stream, rig.executor()?);
    let mut x = stream.zeros::<u8>(5)?;
    let (graph, ()) = optional(stream.capture(|| {
        // SAFETY: the graph keeps and orders `x`, which has five bytes.
        stream.raw(&mut x, |raw, x| unsafe { executor.fill(raw.stream(), x as u64, &[7], 5) })?
    }))?;
    same("the buffer before any replay", &stream.download(&x)?, &[0; 5])?;
    stream.replay(&graph)?;
    same("the buffer after a replay", &stream.download(&x)?, &[7; 5])
}

fn adopted_memory(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let (executor, slow) = (rig.executor()?, rig.slow()?);
    let address = executor.allocate(4 * LEN as u64)?;
    // SAFETY: the memory has `LEN` elements. Foreign work on it is on `stream`, while no buffer holds
    // it, and it is freed once all work is complete.
    let got = unsafe {
        executor.fill(stream.handle(), address, &5u32.to_ne_bytes(), LEN as u64)?;
        slow.bump(&other, &stream.adopt_buffer(address, LEN)?)?;
        executor.fill(stream.handle(), address, &9u32.to_ne_bytes(), 1)?;
        let got = other.download(&stream.adopt_buffer::<u32>(address, LEN)?)?;
        executor.free(address, 4 * LEN as u64)?;
        got
    };
    same("memory that changed hands three times", &got, &[vec![9], vec![6; LEN - 1]].concat())
}

/// The owner destroys the stream while its work is pending, and while strex has events on it.
fn adopted_stream(rig: &Rig) -> Checked {
    let (executor, slow) = (rig.executor()?, rig.slow()?);
    let x = rig.stream.upload(&ramp(0))?;
    let (start, end) = foreign::with_stream(rig, |handle| {
        // SAFETY: the stream is this device's, and outlives the closure.
        let adopted = optional(unsafe { rig.device.adopt_stream(handle) })?;
        let start = adopted.timestamp()?;
        slow.bump(&adopted, &x)?;
        let function = adopted.raw((), |raw, ()| raw.function(&slow.0))??;
        let pointer = x.address() as *mut u32;
        // SAFETY: the launch follows the last use of `x`, and is recorded before the next.
        unsafe { increment(&*executor, (handle, function), pointer, pointer) }?;
        adopted.record_use(&x)?;
        Ok((start, adopted.timestamp()?))
    })?;
    same("work on a stream that its owner destroyed", &rig.stream.download(&x)?, &ramp(2))?;
    end.since(&start)?;
    if foreign::has_vendor_driver(rig) { default_stream(rig) } else { Ok(()) }
}

/// Both vendors give the legacy default stream, which is PyTorch's, the handles 0 and 1.
fn default_stream(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    for handle in [0, 1] {
        // SAFETY: the default stream is always alive, and cannot be captured.
        let default = unsafe { rig.device.adopt_stream(StreamHandle(handle)) }?;
        let (x, start) = (default.upload(&ramp(0))?, default.timestamp()?);
        [&default, stream, &default].into_iter().try_for_each(|stream| slow.bump(stream, &x))?;
        same("work on the default stream and another", &default.download(&x)?, &ramp(3))?;
        stream.timestamp()?.since(&start)?;
        default.synchronize()?;
    }
    Ok(())
}
