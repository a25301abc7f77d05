//! Which waits are inserted, and that none is missing.

use std::sync::Arc;
use std::time::Duration;

use strex_device::{
    Buffer, Device, ErrorKind, Graph, Grid, Indirect, Kernel, Mark, MemoryKind, Options,
    PinnedBuffer, Result, Stream,
};
use strex_sim::{Call, Card, Schedule, Sim, ViolationKind};

use crate::support::*;

#[test]
fn handles_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Device, Stream, Buffer<f32>, PinnedBuffer<u8>, Kernel, Graph, Mark)>();
    let rig = rig();
    let buffer = rig.device.stream().upload(&[7u32]).unwrap();
    let other = rig.device.new_stream().unwrap();
    assert_eq!(std::thread::spawn(move || other.download(&buffer)).join().unwrap().unwrap(), [7]);
    rig.finish();
}

#[test]
fn a_warm_step_on_one_stream_is_one_driver_call() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.zeros::<u32>(1000)?;
    let step = || rig.mix.run(&stream, &mut stream.alloc(1000)?, &x);
    step()?;
    rig.sim.clear_calls();
    (0..100).try_for_each(|_| step())?;
    assert_eq!(Vec::from_iter(rig.sim.counts()), [(Call::Launch, 100)]);
    rig.finish();
    Ok(())
}

#[test]
fn readers_wait_once_for_the_writer_and_never_for_each_other() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let c = rig.device.new_stream()?;
    let (mut on_b, mut on_c) = (b.zeros::<u32>(4)?, c.zeros::<u32>(4)?);
    let mut x = a.upload(&[1u32; 4])?;
    rig.sim.clear_calls();
    for _ in 0..3 {
        rig.mix.run(&b, &mut on_b, &x)?;
        rig.mix.run(&c, &mut on_c, &x)?;
    }
    assert_eq!(rig.sim.count(Call::WaitEvent), 2);
    // The next write follows both readers, and not just the last.
    a.fill(&mut x, 9)?;
    assert_eq!(rig.sim.count(Call::WaitEvent), 4);
    assert_eq!((a.download(&on_b)?, a.download(&on_c)?), (vec![13; 4], vec![13; 4]));
    rig.finish();
    Ok(())
}

#[test]
fn order_that_is_already_implied_takes_no_wait() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let c = rig.device.new_stream()?;
    let (mut y, mut z) = (b.zeros::<u32>(4)?, c.zeros::<u32>(4)?);
    let x = a.upload(&[1u32; 4])?;
    rig.mix.run(&b, &mut y, &x)?;
    rig.mix.run(&c, &mut z, &y)?;
    rig.sim.clear_calls();
    rig.mix.run(&c, &mut z, &x)?;
    assert_eq!(rig.sim.count(Call::WaitEvent), 0, "through b, c follows a");
    let done = a.upload(&[5u32; 4])?;
    a.synchronize()?;
    rig.mix.run(&c, &mut z, &done)?;
    assert_eq!(rig.sim.count(Call::WaitEvent), 0, "the upload is known to be complete");
    assert_eq!(c.download(&z)?, [17; 4]);
    rig.finish();
    Ok(())
}

#[test]
fn a_dropped_buffer_is_not_overwritten_under_a_held_reader() -> Result<()> {
    let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions).memory_cap(2048));
    let (a, b) = rig.streams();
    let (x, mut kept) = (a.upload(&[1u32; 256])?, b.alloc::<u32>(256)?);
    rig.sim.hold(b.handle());
    b.copy(&mut kept, &x)?;
    let address = x.address();
    drop(x);
    let next = a.upload(&[2u32; 256])?;
    assert_eq!(next.address(), address);
    rig.sim.run_all();
    rig.sim.release(b.handle());
    assert_eq!((b.download(&kept)?, a.download(&next)?), (vec![1; 256], vec![2; 256]));
    rig.finish();
    Ok(())
}

#[test]
fn the_halves_of_a_split_do_not_wait_for_each_other() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let mut head = a.alloc::<u32>(512)?;
    let mut tail = head.split_off(128)?;
    a.fill(&mut head, 1)?;
    b.fill(&mut tail, 2)?;
    assert_eq!(rig.sim.count(Call::WaitEvent), 0);
    assert_eq!((head.len(), tail.len(), tail.address() - head.address()), (128, 384, 512));
    drop(head);
    assert_eq!(rig.device.memory_stats().in_use_bytes, 2048);
    drop(tail);
    assert_eq!(rig.device.memory_stats().in_use_bytes, 0);
    rig.device.trim()?;
    rig.finish();
    Ok(())
}

#[test]
fn splitting_many_times_does_not_nest() -> Result<()> {
    let rig = rig();
    let mut buffer = rig.device.stream().alloc::<u8>(100_000)?;
    while buffer.len() > 1 {
        buffer = buffer.split_off(1)?;
    }
    drop(buffer);
    assert_eq!(rig.device.memory_stats().in_use_bytes, 0);
    Ok(())
}

#[test]
fn a_buffer_behind_a_pointer_table_is_ordered_once_declared() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let fetch =
        rig.device.rust_kernel("fetch", |_, (out, table): (*mut u32, *const *const u32)| {
            // SAFETY: the table holds the address of one element, and `out` has room for one.
            unsafe { *out = **table };
        })?;
    let x = a.upload(&[42u32])?;
    let (table, mut out) = (b.upload(&[x.address()])?, b.alloc::<u32>(1)?);
    // SAFETY: the arguments match the kernel, and `x` is declared.
    unsafe { b.launch(&fetch, Grid::linear(1), (&mut out, &table, Indirect(&x)))? };
    assert_eq!(b.download(&out)?, [42]);
    rig.finish();
    Ok(())
}

#[test]
fn threads_write_one_buffer_through_shared_handles() -> Result<()> {
    let sim = Sim::builder().seed(3).build();
    for platform in [sim.platform(), strex_host::platform()?] {
        let device = Device::open_with(platform, 0, Options::new())?;
        let add =
            device.rust_kernel("add", |_, (a, b, one): (*mut u32, *mut u32, *const u32)| {
                // SAFETY: each has one element.
                unsafe { (*a, *b) = (*a + *one, *b + *one) };
            })?;
        let counters =
            Arc::new([device.stream().zeros::<u32>(1)?, device.stream().zeros::<u32>(1)?]);
        let threads: Vec<_> = (0..6usize)
            .map(|thread| {
                let (device, add, counters) = (device.clone(), add.clone(), counters.clone());
                std::thread::spawn(move || {
                    let stream = if thread < 2 { device.stream() } else { device.new_stream()? };
                    // Half of the threads name the two buffers in the opposite order.
                    let (a, b) = (&counters[thread % 2], &counters[1 - thread % 2]);
                    (0..200).try_for_each(|_| {
                        let arguments = (a.shared_mut(), b.shared_mut(), &stream.upload(&[1u32])?);
                        // SAFETY: the arguments match the kernel.
                        unsafe { stream.launch(&add, Grid::linear(1), arguments) }
                    })
                })
            })
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())?;
        for counter in counters.iter() {
            assert_eq!(device.stream().download(counter)?, [1200]);
        }
    }
    sim.assert_clean();
    Ok(())
}

#[test]
fn copies_cross_cards_and_platforms() -> Result<()> {
    let data: Vec<u32> = (0..3000).collect();
    for (card, direct) in [(Card::h100(), true), (Card::h100().without_peer_access(), false)] {
        let sim = Sim::builder().card(card.clone()).card(card).schedule(Schedule::Late).build();
        let open =
            |index| Device::open_with(sim.platform(), index, Options::new().pinned_limit(16 * KIB));
        let (first, second) = (open(0)?.stream(), open(1)?.stream());
        let host = Device::open_with(strex_host::platform()?, 0, Options::new())?.stream();
        let source = first.upload(&data)?;
        let (mut pulled, mut pushed, mut away) =
            (second.alloc(3000)?, first.alloc(3000)?, host.alloc(3000)?);
        second.copy(&mut pulled, &source)?;
        drop(source);
        second.copy(&mut pushed, &pulled)?;
        second.synchronize()?;
        assert_eq!(sim.pending(), 0, "the stream that was given a copy covers it");
        assert_eq!(sim.count(Call::CopyFromPeer), if direct { 2 } else { 0 });
        first.copy(&mut away, &pushed)?;
        assert_eq!(host.download(&away)?, data);
        sim.assert_clean();
    }
    Ok(())
}

/// The time of a pipeline whose uploads and kernels each take about a millisecond, over the ideal.
fn pipeline_over_ideal(options: Options) -> Result<f64> {
    const STEPS: u32 = 60;
    let sim = Sim::builder()
        .card(Card::h100().with_bandwidth(64 * KIB * 1000))
        .schedule(Schedule::Late)
        .build();
    sim.set_kernel_time("mix", Duration::from_millis(1));
    let device = Device::open_with(sim.platform(), 0, options)?;
    let (mix, copy, compute) = (Mix::new(&device)?, device.new_stream()?, device.stream());
    let (batch, mut sum) = (vec![1u32; 16 << 10], compute.zeros::<u32>(1)?);
    for _ in 0..STEPS {
        mix.run(&compute, &mut sum, &copy.upload(&batch)?)?;
    }
    device.synchronize()?;
    sim.assert_clean();
    Ok(sim.now().as_secs_f64() / (f64::from(STEPS + 1) * 1e-3))
}

#[test]
fn uploads_overlap_compute_even_with_room_for_just_two_batches() -> Result<()> {
    let tight = Options::new().memory_kind(MemoryKind::Regions).memory_cap(129 * KIB);
    for options in [Options::new(), tight] {
        let ratio = pipeline_over_ideal(options)?;
        assert!((0.99..1.05).contains(&ratio), "{ratio} of perfect overlap, in virtual time");
    }
    Ok(())
}

#[test]
fn an_explicit_mark_keeps_a_consumer_from_waiting_for_later_work() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let x = a.zeros::<u32>(4)?;
    a.mark()?;
    let _later = a.zeros::<u32>(4)?;
    assert_eq!(b.download(&x)?, [0; 4]);
    assert_eq!(rig.sim.pending(), 1, "the later fill has not run");
    rig.finish();
    Ok(())
}

#[test]
fn the_detector_catches_each_removed_wait() -> Result<()> {
    type Program = fn(&Rig, &Stream, &Stream) -> Result<()>;
    let programs: [(&str, Program); 5] = [
        ("read after write", |rig, a, b| rig.mix.run(b, &mut b.alloc(64)?, &a.zeros(64)?)),
        ("write after write", |_, a, b| b.fill(&mut a.zeros::<u32>(64)?, 1)),
        ("write after read", |rig, a, b| {
            let (mut x, mut y) = (a.alloc(64)?, a.alloc(64)?);
            rig.mix.run(a, &mut y, &x)?;
            b.fill(&mut x, 1)
        }),
        ("reuse of freed memory", |_, a, b| {
            drop(a.zeros::<u32>(256)?);
            b.zeros::<u32>(256).map(drop)
        }),
        ("replay after write", |rig, a, b| {
            let (x, mut y) = (a.zeros(64)?, b.alloc(64)?);
            b.replay(&b.capture(|| rig.mix.run(b, &mut y, &x))?.0)
        }),
    ];
    for (name, program) in programs {
        for removed in [false, true] {
            let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions).memory_cap(1024));
            let (a, b) = rig.streams();
            if removed {
                rig.sim.drop_wait(0);
            }
            program(&rig, &a, &b)?;
            assert_eq!(rig.sim.count(Call::WaitEvent), 1, "{name}");
            let races = rig
                .sim
                .violations()
                .iter()
                .filter(|found| found.kind() == ViolationKind::Race)
                .count();
            assert_eq!(races, usize::from(removed), "{name}");
        }
    }
    Ok(())
}

#[test]
fn streams_and_modules_may_be_dropped_with_work_in_flight() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let stream = device.new_stream()?;
    let (x, mut y) = (stream.upload(&[2u32])?, stream.upload(&[1u32])?);
    sim.hold(stream.handle());
    mix.run(&stream, &mut y, &x)?;
    let handle = stream.handle();
    drop((stream, mix, x));
    assert_eq!((sim.resources().modules, sim.resources().streams), (1, 2));
    sim.release(handle);
    assert_eq!(device.stream().download(&y)?, [5]);
    device.synchronize()?;
    assert_eq!((sim.resources().modules, sim.resources().streams), (0, 1));
    drop((y, device));
    assert!(sim.resources().is_empty(), "{:?}", sim.resources());
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_copy_between_pinned_memory_and_another_card_does_not_block() -> Result<()> {
    let sim = Sim::builder().card(Card::h100()).card(Card::h100()).schedule(Schedule::Late).build();
    let open = |index| Device::open_with(sim.platform(), index, Options::new());
    let (here, there) = (open(0)?.stream(), open(1)?.stream());
    let (x, mut y) = (there.upload(&[9u32])?, there.alloc::<u32>(1)?);
    let mut pinned = here.device().alloc_pinned::<u32>(1)?;
    here.copy(&mut pinned, &x)?;
    here.copy(&mut y, &pinned)?;
    assert_eq!(sim.count(Call::SynchronizeEvent), 0);
    assert_eq!(there.download(&y)?, [9]);
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_retry_after_a_failed_wait_still_waits() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let mut x = a.zeros::<u32>(4)?;
    rig.sim.fail_next(Call::WaitEvent, ErrorKind::Driver);
    assert_eq!(b.fill(&mut x, 1).unwrap_err().kind(), ErrorKind::Driver);
    b.fill(&mut x, 1)?;
    rig.finish();
    Ok(())
}

#[test]
fn a_stream_of_another_platform_waits_for_a_mark() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let _x = stream.zeros::<u32>(4)?;
    let host = Device::open_with(strex_host::new_platform(), 0, Options::new())?.stream();
    host.wait_for(&stream.mark()?)?;
    host.synchronize()?;
    assert_eq!(rig.sim.pending(), 0);
    Ok(())
}

#[test]
fn a_write_follows_the_reads_of_many_streams() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let mut x = stream.zeros::<u32>(4)?;
    let readers = (0..20).map(|_| rig.device.new_stream()).collect::<Result<Vec<_>>>()?;
    let copies =
        readers.iter().map(|reader| reader.download_async(&x)).collect::<Result<Vec<_>>>()?;
    stream.fill(&mut x, 1)?;
    stream.synchronize()?;
    for copy in copies {
        assert_eq!(copy.wait()?, [0; 4]);
    }
    rig.finish();
    Ok(())
}

#[test]
fn a_block_that_changes_stream_inside_a_raw_scope_stays_behind_its_work() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB));
    let ((a, b), c) = (rig.streams(), rig.device.new_stream()?);
    drop(b.zeros::<u8>(2 << 20)?);
    let mut y = a.raw((), |raw, ()| {
        // This queues a wait for `b` that no operation's number covers yet, and the miss uses it.
        raw.scratch::<u8>(256).unwrap();
        a.alloc::<u8>(4 << 20).unwrap_err();
        c.alloc::<u8>(1 << 20)
    })??;
    c.fill(&mut y, 1)?;
    rig.finish();
    Ok(())
}

#[test]
fn copies_are_marked_only_once_there_is_a_second_stream() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (mut y, x) = (stream.alloc::<u8>(4)?, stream.zeros::<u8>(4)?);
    stream.copy(&mut y, &x)?;
    assert_eq!(rig.sim.count(Call::RecordEvent), 0);
    let _other = rig.device.new_stream()?;
    stream.copy(&mut y, &x)?;
    assert_eq!(rig.sim.count(Call::RecordEvent), 1);
    Ok(())
}
