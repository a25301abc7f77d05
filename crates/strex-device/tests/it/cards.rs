//! A busy or lost card neither blocks nor fails the work of another.

use std::sync::Arc;
use std::time::Duration;

use strex_device::{Device, ErrorKind, MemoryKind, Options, Result};
use strex_sim::{Call, Card, Sim};

use crate::support::*;

fn tight_cards() -> (Sim, Device, Device) {
    two_cards(Card::h100(), Options::new().memory_cap(2 * MIB))
}

#[test]
fn memory_that_a_lost_card_was_to_read_still_waits_for_its_writer() -> Result<()> {
    for drop_the_lost_device in [false, true] {
        let (sim, healthy, lost) = tight_cards();
        let (writer, next) = (healthy.new_stream()?, healthy.new_stream()?);
        let x = writer.zeros::<u8>(2 << 20)?;
        lost.stream().copy(&mut lost.stream().alloc(x.len())?, &x)?;
        sim.lose_device(1);
        drop(x);
        let _lost = (!drop_the_lost_device).then_some(lost);
        next.zeros::<u8>(2 << 20)?;
        healthy.synchronize()?;
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn a_card_that_is_known_to_be_lost_takes_no_other_with_it() -> Result<()> {
    let (sim, lost, healthy) = tight_cards();
    // The first card to open has made the pinned pool, which has no memory yet.
    let mark = lost.stream().zeros::<u8>(1).and_then(|_| lost.stream().mark())?;
    sim.lose_device(0);
    assert_eq!(mark.wait().unwrap_err().kind(), ErrorKind::DeviceLost);
    let stream = healthy.stream();
    assert_eq!(stream.wait_for(&mark).unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(stream.download(&stream.upload(&[7u8])?)?, [7]);
    drop((mark, stream, lost, healthy));
    sim.assert_clean();
    assert!(sim.resources().is_empty(), "{:?}", sim.resources());
    Ok(())
}

#[test]
fn new_buffers_do_not_fail_for_a_lost_card_that_read_their_memory() -> Result<()> {
    for is_known in [false, true] {
        let (sim, healthy, lost) = tight_cards();
        let (a, b) = (healthy.stream(), lost.stream());
        let x = a.zeros::<u8>(2 << 20)?;
        b.copy(&mut b.alloc(x.len())?, &x)?;
        drop(x);
        // Memory is tight, so this splits the busy block, and each part has the other card's stamp.
        let mut early = a.alloc::<u8>(256)?;
        sim.lose_device(1);
        if is_known {
            b.synchronize().unwrap_err();
        }
        let other = healthy.new_stream()?;
        other.fill(&mut early, 1)?;
        other.raw((), |raw, ()| raw.scratch::<u8>(1 << 10).map(drop))??;
        assert_eq!(other.download(&other.upload(&[7u8; 1000])?)?, [7; 1000]);
        healthy.synchronize()?;
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn what_a_lost_card_was_to_read_can_be_written_again() -> Result<()> {
    let (sim, healthy, lost) = tight_cards();
    let (a, b) = (healthy.new_stream()?, lost.stream());
    let (mut x, mut pinned) = (healthy.stream().zeros::<u8>(4)?, healthy.alloc_pinned::<u8>(4)?);
    b.copy(&mut b.alloc(4)?, &x)?;
    b.copy(&mut b.alloc(4)?, &pinned)?;
    sim.lose_device(1);
    a.fill(&mut x, 1)?;
    pinned.write()?.fill(2);
    a.copy(pinned.view_mut(..2)?, x.view(..2)?)?;
    assert_eq!(pinned.read()?, [1, 1, 2, 2]);
    sim.assert_clean();
    Ok(())
}

#[test]
fn what_a_lost_card_held_or_was_to_write_cannot_be_read() -> Result<()> {
    let (sim, healthy, lost) = tight_cards();
    let (a, b) = (healthy.stream(), lost.stream());
    let (mut x, theirs, mut pinned) = (a.alloc::<u8>(4)?, b.zeros(4)?, healthy.alloc_pinned(4)?);
    b.copy(&mut pinned, &theirs)?;
    sim.lose_device(1);
    let outcomes = [a.copy(&mut x, &theirs), a.copy(&mut x, &pinned), pinned.read().map(drop)];
    assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::DeviceLost; 3]);
    assert_eq!(pinned.write().unwrap_err().kind(), ErrorKind::DeviceLost);
    a.synchronize()
}

#[test]
fn a_lost_cards_staging_comes_back() -> Result<()> {
    let (sim, healthy, lost) = two_cards(Card::h100(), Options::new().pinned_limit(8 * KIB));
    lost.stream().upload(&[1u8; 2048])?;
    sim.lose_device(1);
    assert_eq!(healthy.alloc_pinned::<u8>(8 << 10)?.len(), 8 << 10);
    Ok(())
}

#[test]
fn transfers_do_not_wait_for_another_cards_or_streams_staging() -> Result<()> {
    for (pinned_limit, held, large) in [(1024 * MIB, 4, 72 * MIB), (64 * KIB, 8 << 10, MIB)] {
        for is_same_card in [false, true] {
            let (sim, first, second) =
                two_cards(Card::h100(), Options::new().pinned_limit(pinned_limit));
            let busy = first.stream();
            let idle = if is_same_card { first.new_stream()? } else { second.stream() };
            sim.hold(busy.handle());
            let _pending = [busy.upload(&vec![1u8; held])?, busy.upload(&vec![1u8; held])?];
            let data = vec![2u8; large as usize];
            assert!(without_hanging(move || idle
                .download(&idle.upload(&data)?)
                .map(|back| back == data))?);
            let peak = first.pinned_stats().peak_reserved_bytes;
            assert!(peak <= 96 * MIB, "{peak} bytes were pinned");
            sim.release(busy.handle());
            sim.assert_clean();
        }
    }
    Ok(())
}

#[test]
fn a_stream_that_is_stuck_leaves_pinned_memory_for_the_others() -> Result<()> {
    let (sim, first, second) = two_cards(Card::h100(), Options::new().pinned_limit(64 * KIB));
    let (stuck, idle) = (first.stream(), second.stream());
    sim.hold(stuck.handle());
    let handle = stuck.handle();
    let upload = std::thread::spawn(move || stuck.upload(&vec![1u8; 1 << 20]).map(drop));
    sim.wait_until_blocked(1);
    assert!(first.pinned_stats().pending_bytes <= 48 * KIB, "{:?}", first.pinned_stats());
    without_hanging(move || idle.download(&idle.upload(&vec![2u8; 1 << 20])?))?;
    sim.release(handle);
    upload.join().unwrap()
}

#[test]
fn memory_that_a_busy_card_reads_is_taken_last() -> Result<()> {
    let options = Options::new().memory_cap(6 * MIB).memory_kind(MemoryKind::Pages);
    let (sim, first, second) = two_cards(Card::h100(), options);
    let (a, other, b) = (first.stream(), first.new_stream()?, second.stream());
    let [theirs, _wall, mut ours] = [(); 3].map(|()| a.alloc::<u8>(2 << 20).unwrap());
    sim.hold(b.handle());
    b.copy(&mut b.alloc(theirs.len())?, &theirs)?;
    other.fill(&mut ours, 1)?;
    let (older, newer) = (theirs.address(), ours.address());
    drop((theirs, ours));
    let kept = a.zeros::<u8>(2 << 20)?;
    assert_eq!(kept.address(), newer);
    let stream = a.clone();
    without_hanging(move || stream.synchronize())?;
    sim.clear_calls();
    assert_eq!(a.zeros::<u8>(2 << 20)?.address(), older);
    assert_eq!(sim.count(Call::SynchronizeEvent), 0, "the wait is on the device");
    sim.release(b.handle());
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_long_download_from_a_busy_card_lets_another_read_the_buffer() -> Result<()> {
    let limited = |limit| Options::new().pinned_limit(limit);
    let (plain, tight, roomy) = (Options::new(), limited(MIB), limited(128 * MIB));
    for (options, len) in [(&plain, 4), (&plain, 12 << 20), (&tight, 512 << 10), (&roomy, 9 << 20)]
    {
        let (sim, first, second) = two_cards(Card::h100(), options.clone());
        let x = Arc::new(first.stream().zeros::<u8>(len)?);
        let (busy, other, shared) = (first.new_stream()?, second.stream(), x.clone());
        let handle = busy.handle();
        sim.hold(handle);
        busy.raw((), |_, ()| ())?;
        let download = std::thread::spawn(move || busy.download(&*shared).map(drop));
        sim.wait_until_blocked(1);
        without_hanging(move || {
            other.copy(&mut other.alloc(len)?, &*x).and_then(|()| other.synchronize())
        })?;
        sim.release(handle);
        download.join().unwrap()?;
    }
    Ok(())
}

#[test]
fn a_pinned_buffer_that_waits_for_a_busy_cards_staging_lets_another_card_transfer() -> Result<()> {
    for is_download in [false, true] {
        let (sim, first, second) = two_cards(Card::h100(), Options::new().pinned_limit(16 * MIB));
        let (busy, idle) = (first.stream(), second.stream());
        let (mut x, handle) = (busy.zeros::<u8>(4)?, busy.handle());
        sim.hold(handle);
        let transfer = std::thread::spawn(move || match is_download {
            true => busy.download(&x).map(drop),
            false => busy.upload_into(&mut x, &[1; 4]),
        });
        eventually("staging is out", || first.pinned_stats().allocations > 0);
        let whole = std::thread::spawn(move || first.alloc_pinned::<u8>(16 << 20).map(drop));
        for _ in 0..20 {
            let idle = idle.clone();
            assert_eq!(without_hanging(move || idle.download(&idle.upload(&[7u8])?))?, [7]);
            std::thread::sleep(Duration::from_millis(2));
        }
        sim.release(handle);
        transfer.join().unwrap().and(whole.join().unwrap())?;
    }
    Ok(())
}

#[test]
fn copies_to_a_busy_card_do_not_keep_their_source_locked() -> Result<()> {
    let (sim, first, second) = two_cards(Card::mi300x(), Options::new().pinned_limit(MIB));
    let (idle, busy) = (first.stream(), second.stream());
    let (x, handle) = (Arc::new(idle.zeros::<u8>(200 << 10)?), busy.handle());
    sim.hold(handle);
    let shared = x.clone();
    let copy = move |_| busy.copy(&mut busy.alloc(shared.len())?, &*shared);
    let copies = std::thread::spawn(move || (0..8).try_for_each(copy));
    sim.wait_until_blocked(1);
    without_hanging(move || idle.copy(&mut idle.alloc(4)?, x.view(..4)?))?;
    sim.release(handle);
    copies.join().unwrap()
}

#[test]
fn the_rest_of_a_block_that_a_busy_card_reads_is_the_last_resort_too() -> Result<()> {
    // The card's own memory waits in a queue, or is a hole of another stream.
    for is_queued in [true, false] {
        let options = Options::new().memory_cap(8 * MIB).memory_kind(MemoryKind::Pages);
        let (sim, first, second) = two_cards(Card::h100(), options);
        let (a, other, b) = (first.stream(), first.new_stream()?, second.stream());
        let (theirs, _wall) = (a.alloc::<u8>(2 << 20)?, a.alloc::<u8>(2 << 20)?);
        let mut ours = if is_queued { &a } else { &other }.alloc::<u8>(4 << 20)?;
        sim.hold(b.handle());
        b.copy(&mut b.alloc(theirs.len())?, &theirs)?;
        other.fill(&mut ours, 1)?;
        drop(theirs);
        let _splits_theirs = first.new_stream()?.alloc::<u8>(256)?;
        drop(ours);
        let _kept = a.zeros::<u8>(1 << 20)?;
        without_hanging(move || a.synchronize())?;
        assert_eq!(first.memory_stats().in_use_bytes, 3 * MIB + 256);
        sim.release(b.handle());
    }
    Ok(())
}

#[test]
fn a_kernel_of_a_device_that_was_opened_twice_says_so() -> Result<()> {
    let (sim, first, second) = two_cards(Card::h100(), Options::new());
    let (mix, twin) = (Mix::new(&first)?, Device::open_with(sim.platform(), 0, Options::new())?);
    for (device, is_twin) in [(second, false), (twin, true)] {
        let stream = device.stream();
        let error = mix.run(&stream, &mut stream.zeros(1)?, &stream.zeros(1)?).unwrap_err();
        assert_eq!(error.to_string().contains("open it once"), is_twin, "{error}");
    }
    Ok(())
}
