//! The allocation ladder, and giving memory back.

use strex_device::{Device, ErrorKind, MemoryKind, Options, OutOfMemory, OutOfMemoryCause, Result};
use strex_sim::{Call, Card, Schedule, Sim};

use crate::support::*;

const KINDS: [MemoryKind; 2] = [MemoryKind::Regions, MemoryKind::Pages];

fn capped(kind: MemoryKind, cap: u64) -> Rig {
    rig_with(Options::new().memory_kind(kind).memory_cap(cap))
}

#[test]
fn an_emptied_pool_hands_out_its_whole_limit() -> Result<()> {
    for kind in KINDS {
        let rig = capped(kind, 8 * MIB);
        let stream = rig.device.stream();
        drop(stream.zeros::<u8>(256)?);
        assert_eq!(stream.zeros::<u8>(8 << 20)?.len(), 8 << 20);
        assert_eq!(rig.sim.resources().peak_device_bytes, 8 * MIB);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_block_that_awaits_another_stream_serves_the_first_call() -> Result<()> {
    for kind in KINDS {
        let rig = capped(kind, 2 * MIB);
        let (a, b) = rig.streams();
        let (_live, mut busy) = (a.alloc::<u8>(1 << 20)?, a.alloc::<u8>(1 << 20)?);
        b.fill(&mut busy, 1)?;
        drop(busy);
        assert_eq!(a.download(&a.zeros::<u8>(1 << 20)?)?, vec![0; 1 << 20]);
        rig.finish();
    }
    Ok(())
}

#[test]
fn blocks_freed_on_two_streams_merge_into_one() -> Result<()> {
    for (kind, finished) in
        [(MemoryKind::Regions, true), (MemoryKind::Regions, false), (MemoryKind::Pages, false)]
    {
        let rig = capped(kind, 2 * MIB);
        let (a, b) = rig.streams();
        let blocks =
            (0..16).map(|i| [&a, &b][i % 2].zeros::<u8>(128 << 10)).collect::<Result<Vec<_>>>()?;
        drop(blocks);
        if finished {
            rig.device.synchronize()?;
        }
        assert_eq!(a.zeros::<u8>(2 << 20)?.len(), 2 << 20);
        rig.finish();
    }
    Ok(())
}

#[test]
fn an_oversized_request_is_a_typed_error_and_harms_nothing() -> Result<()> {
    for kind in KINDS {
        let rig = capped(kind, 4 * MIB);
        let stream = rig.device.stream();
        let error = stream.alloc::<u8>((4 << 20) + 1).unwrap_err();
        let report = error.detail::<OutOfMemory>().unwrap();
        assert_eq!(
            (report.cause(), report.requested_bytes()),
            (OutOfMemoryCause::Exhausted, 4 * MIB + 1)
        );
        assert!(error.to_string().starts_with("/device:GPU:0: out of memory"), "{error}");
        assert_eq!(stream.alloc::<u8>(usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(stream.alloc::<u64>(usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(
            rig.device.alloc_pinned::<u8>(usize::MAX).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(rig.sim.count(Call::Allocate) + rig.sim.count(Call::Map), 0);
        assert_eq!(stream.download(&stream.upload(&[1u8])?)?, [1]);
        rig.finish();
    }
    Ok(())
}

#[test]
fn trim_gives_everything_back() -> Result<()> {
    for kind in KINDS {
        let rig = capped(kind, 64 * MIB);
        let (a, b) = rig.streams();
        let (mut x, y) = (a.upload(&[1u32; 1000])?, b.zeros::<u32>(1 << 20)?);
        rig.mix.run(&b, &mut x, &y)?;
        drop((x, y));
        let reserved = rig.device.memory_stats().reserved_bytes;
        assert_eq!(rig.device.trim()?, reserved);
        let (stats, held) = (rig.device.memory_stats(), rig.sim.resources());
        assert_eq!(
            (stats.in_use_bytes, stats.reserved_bytes, held.device_bytes, held.pinned_bytes),
            (0, 0, 0, 0)
        );
        assert_eq!(rig.sim.count(Call::Allocate), rig.sim.count(Call::Free));
        assert_eq!(rig.sim.count(Call::Map), rig.sim.count(Call::Unmap));
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_host_far_ahead_of_a_slow_stream_never_runs_out() -> Result<()> {
    let rig = rig_with(
        Options::new()
            .memory_kind(MemoryKind::Regions)
            .memory_cap(4 * KIB + 256)
            .pinned_limit(4 * KIB),
    );
    let (fast, slow) = rig.streams();
    let mut sum = slow.zeros::<u32>(1)?;
    rig.sim.hold(slow.handle());
    std::thread::scope(|scope| {
        let host = scope.spawn(|| {
            (0..100)
                .try_for_each(|round| rig.mix.run(&slow, &mut sum, &fast.upload(&[round; 256])?))
        });
        rig.sim.wait_until_blocked(1);
        assert!(
            rig.device.memory_stats().pending_bytes >= 3 * KIB,
            "{:?}",
            rig.device.memory_stats()
        );
        rig.sim.release(slow.handle());
        host.join().unwrap()
    })?;
    assert_eq!(slow.download(&sum)?, [(0..100).fold(0, mixed)]);
    rig.finish();
    Ok(())
}

#[test]
fn running_ahead_does_not_grow_the_pool_to_its_limit() -> Result<()> {
    let rig = capped(MemoryKind::Pages, 1024 * MIB);
    let (a, b) = rig.streams();
    let mut sum = b.zeros::<u32>(1)?;
    rig.sim.hold(b.handle());
    for _ in 0..200 {
        rig.mix.run(&b, &mut sum, &a.alloc::<u32>(2 << 20)?)?;
    }
    let reserved = rig.device.memory_stats().peak_reserved_bytes;
    assert!(reserved <= 160 * MIB, "{reserved} bytes, where an eighth of the limit is 128 MiB");
    rig.sim.release(b.handle());
    rig.finish();
    Ok(())
}

#[test]
fn collection_frees_nothing_before_its_work_is_complete() -> Result<()> {
    let rig = capped(MemoryKind::Regions, 8 * MIB);
    let (a, b) = rig.streams();
    rig.sim.hold(b.handle());
    drop(b.zeros::<u8>(4 << 20)?);
    std::thread::scope(|scope| {
        let big = scope.spawn(|| a.alloc::<u8>(8 << 20));
        rig.sim.wait_until_blocked(1);
        assert_eq!(rig.sim.count(Call::Free), 0);
        rig.sim.release(b.handle());
        big.join().unwrap()
    })?;
    assert_eq!(rig.sim.count(Call::Free), 1);
    rig.finish();
    Ok(())
}

#[test]
fn dropping_a_buffer_calls_no_driver() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let (mut x, y) = (a.upload(&[1u32])?, b.upload(&[1u32])?);
    rig.mix.run(&b, &mut x, &y)?;
    rig.sim.clear_calls();
    drop((x, y));
    assert_eq!(rig.sim.total_calls(), 0);
    let stats = rig.device.memory_stats();
    assert_eq!((stats.in_use_bytes, stats.requested_bytes, stats.live_blocks()), (0, 0, 0));
    assert!(stats.pending_bytes >= 512);
    rig.device.synchronize()?;
    assert_eq!(rig.device.memory_stats().pending_bytes, 0);
    Ok(())
}

#[test]
fn an_allocation_can_wait_for_another_threads_free() -> Result<()> {
    let patient = Options::new().memory_cap(2 * MIB).free_wait_ms(PATIENCE.as_millis() as u64);
    let rig = rig_with(patient);
    let (a, b) = rig.streams();
    let mut all = a.alloc::<u8>(2 << 20)?;
    b.fill(&mut all, 1)?;
    rig.sim.clear_calls();
    std::thread::scope(|scope| {
        let next = scope.spawn(|| a.zeros::<u8>(2 << 20));
        eventually("the allocation polls", || rig.sim.count(Call::QueryEvent) > 0);
        drop(all);
        next.join().unwrap()
    })?;
    rig.finish();
    Ok(())
}

#[test]
fn the_cap_binds_all_devices_of_a_card_together() -> Result<()> {
    let sim = Sim::builder().card(Card::mi300x()).build();
    let open = || Device::open_with(sim.platform(), 0, Options::new().memory_cap(8 * MIB));
    let (first, second) = (open()?, open()?);
    let held = first.stream().alloc::<u8>(6 << 20)?;
    assert_eq!(second.stream().alloc::<u8>(4 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop((held, first));
    second.stream().alloc::<u8>(4 << 20)?;
    assert!(sim.resources().peak_device_bytes <= 8 * MIB);
    assert!(sim.calls().iter().all(|call| call.error.is_none()), "the driver refused nothing");
    Ok(())
}

#[test]
fn devices_that_share_a_cap_or_a_full_card_give_each_other_their_idle_memory() -> Result<()> {
    for (kind, is_capped, is_finished) in KINDS
        .into_iter()
        .flat_map(|kind| [(kind, true, true), (kind, true, false), (kind, false, false)])
    {
        let card = Card::h100().with_memory(if is_capped { 1024 * MIB } else { 16 * MIB });
        let sim = Sim::builder().card(card).schedule(Schedule::Late).build();
        let options = Options::new().memory_kind(kind);
        let options = if is_capped { options.memory_cap(16 * MIB) } else { options };
        let open = || Device::open_with(sim.platform(), 0, options.clone());
        let (first, second) = (open()?, open()?);
        for (from, to) in [(&first, &second), (&second, &first)] {
            drop(from.stream().zeros::<u8>(10 << 20)?);
            if is_finished {
                from.synchronize()?;
            }
            assert_eq!(to.stream().zeros::<u8>(10 << 20)?.len(), 10 << 20);
        }
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn idle_memory_of_the_card_is_taken_before_busy_and_never_from_a_device_that_keeps_it() -> Result<()>
{
    let sim = Sim::builder().card(Card::h100()).schedule(Schedule::Late).build();
    let options = Options::new().memory_cap(12 * MIB);
    let open = |gc| Device::open_with(sim.platform(), 0, options.clone().garbage_collection(gc));
    let (keeper, busy, idle, asker) = (open(false)?, open(true)?, open(true)?, open(true)?);
    sim.hold(busy.stream().handle());
    drop(busy.stream().zeros::<u8>(4 << 20)?);
    drop([&keeper, &idle].map(|device| device.stream().alloc::<u8>(4 << 20).unwrap()));
    let stream = asker.stream();
    let _first = without_hanging(move || stream.alloc::<u8>(4 << 20))?;
    sim.release(busy.stream().handle());
    let _second = asker.stream().alloc::<u8>(4 << 20)?;
    assert_eq!(asker.stream().alloc::<u8>(1).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(keeper.memory_stats().reserved_bytes, 4 * MIB);
    Ok(())
}

#[test]
fn threads_that_open_devices_under_one_cap_never_run_out() {
    let sim = Sim::builder().card(Card::h100()).log_capacity(0).build();
    let job = |seed| {
        let device = Device::open_with(sim.platform(), 0, Options::new().memory_cap(32 * MIB))?;
        let mut rng = fastrand::Rng::with_seed(seed);
        // Each holds at most a quarter of the cap, but leaves idle memory in between.
        (0..5).try_for_each(|_| {
            let mut x = device.stream().alloc::<u8>(rng.usize(1..=4) << 21)?;
            device.stream().fill(x.view_mut(..1)?, 1)
        })
    };
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || (0..40).try_for_each(|round| job(thread * 40 + round)).unwrap());
        }
    });
}

#[test]
fn an_allocation_does_not_chase_another_threads_work() -> Result<()> {
    let rig = capped(MemoryKind::Pages, 12 * MIB);
    let (stream, gates) = (rig.device.stream(), [rig.streams().1, rig.streams().1]);
    let use_memory_behind = |gate: &strex_device::Stream| {
        rig.sim.hold(gate.handle());
        gate.raw((), |_, ()| ())?;
        stream.wait_for(&gate.mark()?)?;
        stream.zeros::<u8>(1 << 20).map(drop)
    };
    // The pool has to give its idle memory back, since no 6 MiB of it lie together.
    let [_, wall, _, last] = [2, 2, 4, 2].map(|n| stream.alloc::<u8>(n << 20));
    let _live = (wall?, last?);
    use_memory_behind(&gates[0])?;
    std::thread::scope(|scope| {
        let large = scope.spawn(|| stream.alloc::<u8>(6 << 20));
        rig.sim.wait_until_blocked(1);
        use_memory_behind(&gates[1])?;
        rig.sim.release(gates[0].handle());
        eventually("the allocation ends", || large.is_finished());
        rig.sim.release(gates[1].handle());
        large.join().unwrap().map(drop)
    })?;
    rig.finish();
    Ok(())
}

#[test]
fn another_threads_failures_do_not_keep_a_request_from_a_shared_cap() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(4 * MIB));
    let other = Device::open_with(rig.sim.platform(), 0, Options::new().memory_cap(4 * MIB))?;
    let (stream, _kept) = (rig.device.stream(), rig.device.stream().alloc::<u8>(2 << 20)?);
    std::thread::scope(|scope| {
        let takes_turns = scope.spawn(|| {
            (0..500).try_for_each(|_| {
                other.stream().alloc::<u8>(2 << 20)?;
                stream.alloc::<u8>(2 << 20).map(drop)
            })
        });
        while !takes_turns.is_finished() {
            stream.alloc::<u8>(3 << 20).unwrap_err();
        }
        takes_turns.join().unwrap()
    })
}

#[test]
fn a_wait_for_a_free_ends_with_an_error_if_none_comes() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB).free_wait_ms(20));
    let (stream, _all) = (rig.device.stream(), rig.device.stream().alloc::<u8>(2 << 20)?);
    let error = without_hanging(move || stream.alloc::<u8>(1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn a_request_that_the_live_buffers_leave_no_room_for_waits_for_nothing() -> Result<()> {
    let rig = capped(MemoryKind::Pages, 4 * MIB);
    let (stream, busy) = rig.streams();
    let _live = stream.alloc::<u8>(2 << 20)?;
    rig.sim.hold(busy.handle());
    busy.zeros::<u8>(2 << 20)?;
    let error = without_hanging(move || stream.alloc::<u8>(3 << 20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    rig.sim.release(busy.handle());
    Ok(())
}

#[test]
fn busy_blocks_are_reused_only_from_an_eighth_of_the_limit() -> Result<()> {
    let rig = capped(MemoryKind::Pages, 1024 * MIB);
    let (stream, other) = rig.streams();
    for _ in 0..20 {
        other.fill(stream.alloc::<u8>(16 << 20)?.view_mut(..4)?, 1)?;
    }
    assert_eq!(rig.device.memory_stats().peak_reserved_bytes, 128 * MIB);
    rig.finish();
    Ok(())
}

#[test]
fn growth_beside_a_busy_stream_does_not_wait_for_its_own_stream() -> Result<()> {
    let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions));
    let (stream, other) = rig.streams();
    other.raw((), |_, ()| ())?;
    stream.zeros::<u8>(1)?;
    let pending = rig.sim.pending();
    stream.alloc::<u8>(20 << 20)?;
    assert!(rig.sim.pending() >= pending, "nothing has run");
    rig.finish();
    Ok(())
}

#[test]
fn a_block_whose_work_is_known_to_be_complete_is_free_at_once() -> Result<()> {
    let rig = rig();
    let (stream, other) = rig.streams();
    let mut x = stream.alloc::<u8>(1 << 10)?;
    let address = x.address();
    other.fill(&mut x, 1).and_then(|()| other.synchronize())?;
    drop(x);
    assert_eq!(stream.alloc::<u8>(1 << 10)?.address(), address);
    assert_eq!(rig.device.memory_stats().peak_in_use_bytes, KIB);
    rig.device.reset_peaks();
    assert_eq!(rig.device.memory_stats().peak_in_use_bytes, 0);
    Ok(())
}

#[test]
fn a_large_request_looks_for_a_block_that_came_free_before_it_cuts_up_a_larger_hole() -> Result<()>
{
    let rig = rig();
    let (a, b) = rig.streams();
    let mut sent = a.alloc::<u8>(2 << 20)?;
    let (address, _between) = (sent.address(), a.alloc::<u8>(1)?);
    drop(a.alloc::<u8>(64 << 20)?);
    b.fill(&mut sent, 1)?;
    let _recorded = b.mark()?;
    drop(sent);
    rig.sim.run_all();

    rig.sim.clear_calls();
    assert_ne!(a.alloc::<u8>(1 << 10)?.address(), address);
    assert_eq!(rig.sim.total_calls(), 0, "a small request is not worth a query");
    assert_eq!(a.alloc::<u8>(2 << 20)?.address(), address);
    rig.finish();
    Ok(())
}
