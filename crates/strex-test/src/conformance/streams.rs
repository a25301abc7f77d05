//! Order within and between streams.
//!
//! Each check puts a slow kernel where a missing wait would let quick work overtake it. A device that
//! is right passes at any speed.

use std::thread;

use strex::Priority;
use strex_platform::process::spawn_scoped;

use super::rig::{Check, Checked, LEN, MIB, Rig, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("stream/read-after-write", read_after_write),
    ("stream/write-after-reads", write_after_reads),
    ("stream/write-after-write", write_after_write),
    ("stream/host-takes-its-turn", host_takes_its_turn),
    ("stream/reuse-under-load", reuse_under_load),
    ("stream/priorities", priorities),
    ("stream/dropped-with-work", dropped_with_work),
    ("stream/threads", threads),
    ("stream/order-between-cards", order_between_cards),
];

fn read_after_write(rig: &Rig) -> Checked {
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    for round in 1..=4 {
        slow.bump(stream, &x)?;
        same("a read on another stream", &other.download(&x)?, &ramp(round))?;
    }
    Ok(())
}

fn write_after_reads(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let (first, second) = (rig.device.new_stream()?, rig.device.new_stream()?);
    let mut x = stream.upload(&ramp(0))?;
    let readings = [slow.next(&first, &x)?, slow.next(&second, &x)?];
    stream.fill(&mut x, 0)?;
    readings.iter().try_for_each(|y| same("an earlier read", &stream.download(y)?, &ramp(1)))
}

fn write_after_write(rig: &Rig) -> Checked {
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let mut y = slow.next(stream, &stream.upload(&ramp(0))?)?;
    other.fill(&mut y, 7)?;
    rig.device.synchronize()?;
    same("the later write", &stream.download(&y)?, &[7; LEN])
}

fn host_takes_its_turn(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let (mut pinned, mut x) = (rig.device.alloc_pinned(LEN)?, stream.zeros(LEN)?);
    pinned.write()?.copy_from_slice(&ramp(0));
    slow.bump(stream, &x)?;
    stream.copy(&mut x, &pinned)?;
    pinned.write()?.fill(0);
    slow.bump(stream, &x)?;
    stream.copy(&mut pinned, &x)?;
    same("pinned memory behind a kernel", pinned.read()?, &ramp(1))
}

/// The host allocates six times the limit without waiting, so each buffer gets memory that another
/// stream has yet to read.
fn reuse_under_load(rig: &Rig) -> Checked {
    let device = rig.open(16 * MIB, rig.options())?;
    let (streams, slow) = ([device.stream(), device.new_stream()?], rig.slow_on(&device)?);
    let rounds = 0..16;
    let results = rounds.clone().map(|_| streams[0].alloc(LEN));
    let results = results.collect::<strex::Result<Vec<_>>>()?;
    for (round, result) in rounds.clone().zip(&results) {
        let (writer, reader) = (&streams[round as usize / 2 % 2], &streams[round as usize % 2]);
        let mut large = writer.alloc(6 * MIB / 4)?;
        writer.fill(large.view_mut(..LEN)?, round * 10)?;
        slow.increment(reader, result.shared_mut(), large.view(..LEN)?)?;
    }
    rounds.zip(&results).try_for_each(|(round, result)| {
        same("a read of a dropped buffer", &streams[0].download(result)?, &[round * 10 + 1; LEN])
    })
}

fn priorities(rig: &Rig) -> Checked {
    let (x, slow) = (rig.stream.upload(&ramp(0))?, rig.slow()?);
    let priorities = [Priority::Low, Priority::High, Priority::Normal, Priority::High];
    for stream in priorities.map(|priority| rig.device.new_stream_with_priority(priority)) {
        slow.bump(&stream?, &x)?;
    }
    same("work at each priority", &rig.stream.download(&x)?, &ramp(4))
}

fn dropped_with_work(rig: &Rig) -> Checked {
    let y = {
        let stream = rig.device.new_stream()?;
        rig.slow()?.next(&stream, &stream.upload(&ramp(0))?)?
    };
    let _would_reuse_the_input = rig.stream.zeros::<u32>(LEN)?;
    same("work whose stream, module and input are gone", &rig.stream.download(&y)?, &ramp(1))
}

/// The threads are new to the driver, and share one buffer and the main stream.
fn threads(rig: &Rig) -> Checked {
    let (shared, slow) = (rig.stream.upload(&ramp(0))?, rig.slow()?);
    let work = |number: u32| -> Checked {
        let stream = rig.device.new_stream()?;
        for round in 0..3 {
            slow.bump(&stream, &shared)?;
            let data = ramp(number * 100 + round);
            same("a thread's own data", &rig.stream.download(&stream.upload(&data)?)?, &data)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| spawn_scoped(scope, "check", move || work(number)));
        let join = |thread: thread::ScopedJoinHandle<'_, Checked>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().try_for_each(|thread| join(thread?))
    })?;
    same("the shared buffer", &rig.stream.download(&shared)?, &ramp(12))
}

fn order_between_cards(rig: &Rig) -> Checked {
    let (here, there, slow) = (&rig.stream, rig.open_peer()?.stream(), rig.slow()?);
    let (mut x, mut abroad) = (here.upload(&ramp(0))?, there.zeros(LEN)?);
    slow.bump(here, &x)?;
    there.copy(&mut abroad, &x)?;
    here.fill(&mut x, 0)?;
    same("a copy behind another card's kernel", &there.download(&abroad)?, &ramp(1))
}
