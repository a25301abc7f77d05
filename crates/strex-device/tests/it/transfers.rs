//! Copies and fills touch exactly the bytes that they are given.

use strex_device::{Device, ErrorKind, Options, Result, Rows};
use strex_sim::Card;

use crate::support::*;

#[test]
fn rows_land_at_their_pitch_and_must_fit() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (mut y, x) = (stream.zeros::<u32>(10)?, stream.upload(&Vec::from_iter(1..=8u32))?);
    let rows = |count| Rows::new(count, 2).source_pitch(3).destination_pitch(4);
    stream.copy_rows(&mut y, &x, rows(3))?;
    assert_eq!(stream.download(&y)?, [1, 2, 0, 0, 4, 5, 0, 0, 7, 8]);
    for empty in [Rows::new(0, 99), Rows::new(99, 0)] {
        stream.copy_rows(&mut y, &x, empty)?;
    }
    // One row has no pitch, so the driver never sees this one.
    stream.copy_rows(&mut y, &x, Rows::new(1, 3).source_pitch(usize::MAX))?;
    assert_eq!(stream.download(y.view(..5)?)?, [1, 2, 3, 0, 4]);
    for bad in [rows(4), rows(2).source_pitch(1)] {
        assert_eq!(
            stream.copy_rows(&mut y, &x, bad).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    rig.finish();
    Ok(())
}

#[test]
fn a_copy_within_a_buffer_may_touch_but_not_overlap() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.upload(&[1u8, 2, 3, 4])?;
    let copy =
        |to, from| stream.copy(x.shared_mut().view_mut(to..to + 2)?, x.view(from..from + 2)?);
    for (to, from) in [(0, 1), (1, 0), (1, 1)] {
        assert!(copy(to, from).unwrap_err().to_string().contains("of a copy overlap"));
    }
    copy(2, 0)?;
    assert_eq!(stream.download(&x)?, [1, 2, 1, 2]);
    rig.finish();
    Ok(())
}

#[test]
fn a_wide_fill_stops_at_the_end_of_its_view() -> Result<()> {
    let rig = rig();
    let (stream, value) = (rig.device.stream(), 0x0102_0304_0506_0708u64);
    let mut x = stream.zeros::<u64>(3000)?;
    stream.fill(x.view_mut(1..1500)?, value)?;
    let expected = (0..3000).map(|at| if (1..1500).contains(&at) { value } else { 0 });
    assert_eq!(stream.download(&x)?, Vec::from_iter(expected));
    rig.finish();
    Ok(())
}

#[test]
fn the_last_piece_of_a_copy_through_the_host_stops_at_the_end_of_its_view() -> Result<()> {
    let (sim, first, second) = two_cards(Card::mi300x(), Options::new().pinned_limit(4 * KIB));
    let (a, b) = (first.stream(), second.stream());
    let (mut y, x) = (b.zeros::<u8>(8000)?, a.upload(&[7u8; 8000])?);
    b.copy(y.view_mut(..3001)?, x.view(..3001)?)?;
    assert_eq!(b.download(&y)?, Vec::from_iter((0..8000).map(|at| 7 * u8::from(at < 3001))));
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_short_copy_through_the_host_does_not_wait_for_either_card() -> Result<()> {
    let (sim, first, second) = two_cards(Card::mi300x(), Options::new().pinned_limit(MIB));
    let (a, b) = (first.stream(), second.stream());
    let x = a.zeros::<u8>(128 << 10)?;
    let mut y = b.zeros::<u8>(x.len())?;
    let pending = sim.pending();
    (0..2).try_for_each(|_| b.copy(&mut y, &x))?;
    assert!(sim.pending() >= pending + 4, "nothing has run");
    Ok(())
}

#[test]
fn a_copy_to_another_platform_does_not_lock_its_source_while_that_is_busy() -> Result<()> {
    let rig = rig();
    let host = Device::open(strex_host::new_platform(), 0)?.stream();
    let (busy, other) = rig.streams();
    let (x, handle) = (std::sync::Arc::new(other.zeros::<u8>(4)?), busy.handle());
    rig.sim.hold(handle);
    busy.raw((), |_, ()| ())?;
    let shared = x.clone();
    let copy = std::thread::spawn(move || busy.copy(&mut host.alloc(4)?, &*shared));
    rig.sim.wait_until_blocked(1);
    assert_eq!(without_hanging(move || other.download(&*x))?, [0; 4]);
    rig.sim.release(handle);
    copy.join().unwrap()
}

#[test]
fn a_pinned_buffer_tells_its_size() -> Result<()> {
    let device = rig().device;
    let (none, some) = (device.alloc_pinned::<u32>(0)?, device.alloc_pinned::<u32>(3)?);
    assert!(none.is_empty() && !some.is_empty());
    assert!(format!("{some:?}").starts_with("PinnedBuffer<u32>[3]"), "{some:?}");
    Ok(())
}

#[test]
fn a_kernel_or_a_fill_cannot_reach_pinned_memory_or_another_card() -> Result<()> {
    let (sim, first, second) = two_cards(Card::h100(), Options::new());
    let (stream, mix) = (first.stream(), Mix::new(&first)?);
    let error = stream.fill(&mut first.alloc_pinned::<u32>(1)?, 1).unwrap_err();
    assert!(error.to_string().contains("is in pinned host memory"), "{error}");
    let error = mix.run(&stream, &mut stream.zeros(1)?, &second.stream().zeros(1)?).unwrap_err();
    assert!(error.to_string().contains(second.name()), "{error}");
    sim.assert_clean();
    Ok(())
}
