//! Work on parts of one buffer, and on the host's pinned memory.

use super::rig::{Check, Checked, LEN, Rig, ensure, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("stream/parts-of-one-buffer", parts_of_one_buffer),
    ("kernel/pinned-memory", kernel_on_pinned_memory),
    ("copy/polled-download", polled_download),
];

/// Two streams keep to their own halves, then swap them, and then one uses the whole.
fn parts_of_one_buffer(rig: &Rig) -> Checked {
    let (a, b, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = a.upload(&ramp(0))?;
    let bump = |stream, range: std::ops::Range<usize>| {
        slow.increment(stream, x.shared_mut().view_mut(range.clone())?, x.view(range)?)
    };
    for (low, high) in [(a, &b), (a, &b), (&b, a)] {
        bump(low, 0..LEN / 2)?;
        bump(high, LEN / 2..LEN)?;
    }
    slow.bump(a, &x)?;
    bump(&b, 0..LEN - 1)?;
    bump(a, LEN - 1..LEN)?;
    same("a buffer that two streams wrote in parts", &a.download(&x)?, &ramp(5))
}

fn kernel_on_pinned_memory(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let (mut x, mut y) = (rig.device.alloc_pinned(LEN)?, rig.device.alloc_pinned(LEN)?);
    x.write()?.copy_from_slice(&ramp(0));
    slow.increment(stream, &mut y, &x)?;
    x.write()?.fill(0);
    same("what a kernel wrote to the host", y.read()?, &ramp(1))
}

fn polled_download(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let download = stream.download_async(&slow.next(stream, &stream.upload(&ramp(0))?)?)?;
    while !download.is_complete()? {
        std::thread::yield_now();
    }
    ensure(stream.mark()?.is_complete()?, "the download is complete before its stream is")?;
    same("the data", &download.wait()?, &ramp(1))
}
