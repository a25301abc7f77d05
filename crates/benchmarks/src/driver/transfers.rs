//! Pinned copies, alone and overlapped with kernels. Each batch is timed to its completion.

use std::time::Duration;

use anyhow::Result;
use strex::ByteSize;

use super::raw::checked;
use super::{Bench, is_standin, steps_for};
use crate::SINGLE;
use crate::table::{Table, Target};
use crate::timing::time;

const WITHIN: Target = Target::Ratio(1.05);

/// A stand-in copies with the CPU, so it gets less.
fn large(bench: &Bench) -> usize {
    if is_standin(&bench.device) { 1 << 20 } else { 64 << 20 }
}

pub(super) fn copies(table: &mut Table, bench: &Bench) -> Result<()> {
    let (raw, stream) = (&bench.raw, bench.device.new_stream()?);
    for (bytes, batch) in [(large(bench), 8), (64 << 10, 128)] {
        let mut host = bench.device.alloc_pinned::<u8>(bytes)?;
        host.write()?.fill(0);
        let mut card = stream.zeros::<u8>(bytes)?;
        let (raw_host, raw_card) = (raw.pinned(bytes)?, raw.zeros(bytes)?);
        for (direction, is_upload) in [("upload", true), ("download", false)] {
            let ours = || {
                time(|| {
                    for _ in 0..batch {
                        match is_upload {
                            true => stream.copy(&mut card, &host)?,
                            false => stream.copy(&mut host, &card)?,
                        }
                    }
                    Ok(stream.synchronize()?)
                })
            };
            let theirs = || {
                time(|| {
                    for _ in 0..batch {
                        // SAFETY: both sides have `bytes`, and only this stream uses them.
                        checked(unsafe {
                            match is_upload {
                                true => raw.calls.upload(raw_card, raw_host, bytes, raw.streams[0]),
                                false => {
                                    raw.calls.download(raw_host, raw_card, bytes, raw.streams[0])
                                }
                            }
                        })?;
                    }
                    raw.synchronize()
                })
            };
            let times = bench.budget.race(batch, &mut [Box::new(ours), Box::new(theirs)])?;
            let measure = format!("Pinned {direction} of {}", ByteSize(bytes as u64));
            table.compare(&measure, times[0], ("raw calls", times[1]), WITHIN);
        }
    }
    Ok(())
}

/// One stream uploads into two buffers in turn, and another runs a kernel as long as the copy on each.
pub(super) fn overlap(table: &mut Table, bench: &Bench, steps_per_second: f64) -> Result<()> {
    const BATCHES: usize = 16;
    let (device, raw, bytes) = (&bench.device, &bench.raw, large(bench));
    let (upload, compute) = (device.new_stream()?, device.new_stream()?);
    let mut host = device.alloc_pinned::<f32>(bytes / 4)?;
    host.write()?.fill(0.0);
    let mut inputs = [upload.zeros::<f32>(bytes / 4)?, upload.zeros::<f32>(bytes / 4)?];
    let (mut output, work) = (compute.zeros::<f32>(1)?, bench.module.kernel("work")?);

    let copy = || time(|| Ok(upload.copy(&mut inputs[0], &host).and(upload.synchronize())?));
    let copy_time = bench.budget.race(1, &mut [Box::new(copy)])?[0];
    let steps = steps_for(Duration::from_nanos(copy_time.value() as u64), steps_per_second);

    let ours = || {
        time(|| {
            for batch in 0..BATCHES {
                let input = &mut inputs[batch % 2];
                upload.copy(&mut *input, &host)?;
                // SAFETY: the kernel reads one number and writes one.
                unsafe { compute.launch(&work, SINGLE, (&*input, &mut output, steps)) }?;
            }
            Ok(compute.synchronize()?)
        })
    };

    let (host, inputs) = (raw.pinned(bytes)?, [raw.zeros(bytes)?, raw.zeros(bytes)?]);
    let (output, work) = (raw.zeros(4)?, raw.function(c"work")?);
    let (copied, used) = (raw.events(BATCHES)?, raw.events(BATCHES)?);
    let (calls, [upload, compute]) = (&raw.calls, raw.streams);
    let theirs = || {
        time(|| {
            for batch in 0..BATCHES {
                let input = inputs[batch % 2];
                // SAFETY: as above. The events order each buffer's uses, and none is pending when it
                // is recorded.
                unsafe {
                    if batch >= 2 {
                        checked(calls.wait(upload, used[batch - 2], 0))?;
                    }
                    checked(calls.upload(input, host, bytes, upload))?;
                    checked(calls.record(copied[batch], upload))?;
                    checked(calls.wait(compute, copied[batch], 0))?;
                    raw.launch(work, 1, compute, ([input, output], steps))?;
                    checked(calls.record(used[batch], compute))?;
                }
            }
            raw.synchronize()
        })
    };
    let times = bench.budget.race(BATCHES, &mut [Box::new(ours), Box::new(theirs)])?;
    let measure = format!("Upload of {} overlapped with a kernel", ByteSize(bytes as u64));
    table.compare(&measure, times[0], ("raw calls", times[1]), WITHIN);
    Ok(())
}
