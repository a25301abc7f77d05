//! What a serving engine needs to overlap: branches in a graph, parts of a cache, and a cache's growth.

use std::time::Duration;

use anyhow::Result;
use strex::{ErrorKind, Stream, ViewMut};

use super::{Bench, steps_for};
use crate::SINGLE;
use crate::table::{Table, Target};
use crate::timing::{Contestant, time};

const KERNELS: usize = 16;
const PAGE: usize = 2 << 20;

pub(super) fn compare(table: &mut Table, bench: &Bench, steps_per_second: f64) -> Result<()> {
    let (device, work) = (&bench.device, bench.module.kernel("work")?);
    let (a, b) = (device.new_stream()?, device.new_stream()?);
    let [input, shared, first, second] = [(); 4].map(|()| a.zeros::<f32>(2));
    let (input, shared, own) = (input?, shared?, [first?, second?]);
    let launch = |stream: &Stream, output: ViewMut<'_, f32>, length| {
        // SAFETY: the kernel reads one number and writes one.
        unsafe {
            stream.launch(&work, SINGLE, (&input, output, steps_for(length, steps_per_second)))
        }
    };
    let two_streams = |is_shared: bool| {
        (0..2 * KERNELS).try_for_each(|index| {
            let (turn, buffer) = (index % 2, if is_shared { &shared } else { &own[index % 2] });
            launch(
                [&a, &b][turn],
                buffer.shared_mut().view_mut(turn..=turn)?,
                Duration::from_micros(200),
            )
        })
    };
    let to_completion = |queue: &dyn Fn() -> strex::Result<()>| {
        time(|| Ok(queue().and_then(|()| device.synchronize())?))
    };
    let mut contestants: Vec<Contestant<'_>> = vec![
        Box::new(|| to_completion(&|| two_streams(false))),
        Box::new(|| to_completion(&|| two_streams(true))),
    ];
    match a.capture(|| two_streams(true)) {
        Ok((graph, ())) => {
            let a = &a;
            contestants.push(Box::new(move || to_completion(&|| a.replay(&graph))));
        }
        Err(error) if error.kind() == ErrorKind::Unsupported => table.skip("branches", error),
        Err(error) => return Err(error.into()),
    }
    let times = bench.budget.race(1, &mut contestants)?;
    for (&ours, measure) in
        times[1..].iter().zip(["Two streams on halves of one buffer", "The same as a graph"])
    {
        table.compare(measure, ours, ("two buffers", times[0]), Target::Ratio(1.05));
    }

    // Each change is timed on an idle card, and beside a kernel that has nothing to do with the cache.
    let change = |is_busy: bool, (from, to): (usize, usize)| -> Contestant<'_> {
        let (a, b, launch, own) = (&a, &b, &launch, &own);
        Box::new(move || {
            let mut cache = a.alloc_growable::<u8>(from * PAGE, 8 * PAGE)?;
            is_busy
                .then(|| launch(b, own[0].shared_mut(), Duration::from_millis(20)))
                .transpose()?;
            let took = time(|| Ok(a.resize(&mut cache, to * PAGE)?))?;
            Ok(device.synchronize().map(|()| took)?)
        })
    };
    for (verb, pages) in [("Growing", (1, 2)), ("Shrinking", (2, 1))] {
        let times = bench.budget.race(1, &mut [change(true, pages), change(false, pages)])?;
        let measure = format!("{verb} by 2 MiB beside a 20 ms kernel");
        table.compare(&measure, times[0], ("on an idle card", times[1]), Target::None);
    }
    Ok(())
}
