//! The pinned pool, and its limit.

use strex_device::{Device, ErrorKind, Options, Result};
use strex_sim::Call;

use crate::support::*;

#[test]
fn transfers_larger_than_the_pinned_limit_go_in_pieces() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(8 * KIB));
    let (stream, data) = (rig.device.stream(), Vec::from_iter(0..50_001u32));
    assert_eq!(stream.download(&stream.upload(&data)?)?, data);
    assert_eq!(rig.device.pinned_stats().peak_reserved_bytes, 8 * KIB);
    let error = rig.device.alloc_pinned::<u8>(9 << 10).unwrap_err();
    assert!(error.to_string().contains("TF_GPU_HOST_MEM_LIMIT_IN_MB"), "{error}");
    rig.finish();
    Ok(())
}

#[test]
fn the_host_waits_its_turn_at_a_pinned_buffer() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let (mut pinned, mut first) = (rig.device.alloc_pinned::<u32>(4)?, stream.alloc::<u32>(4)?);
    pinned.write()?.fill(1);
    stream.copy(&mut first, &pinned)?;
    pinned.write()?.fill(2);
    stream.copy(pinned.view_mut(..2)?, first.view(2..)?)?;
    assert_eq!(pinned.read()?, [1, 1, 2, 2]);
    rig.finish();
    Ok(())
}

#[test]
fn transfers_never_run_out_for_each_others_staging() -> Result<()> {
    for (limit, len, threads) in
        [(16 * MIB, 16 << 20, 4), (256, 4 << 10, 8), (4 * KIB, 64 << 10, 24)]
    {
        let device =
            Device::open_with(strex_host::new_platform(), 0, Options::new().pinned_limit(limit))?;
        let data = vec![7u8; len];
        let round_trip = || {
            let stream = device.new_stream()?;
            stream.download(&stream.upload(&data)?).map(|back| assert!(back == data))
        };
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (0..3).try_for_each(|_| round_trip()).unwrap());
            }
        });
    }
    Ok(())
}

#[test]
fn a_buffer_of_the_whole_limit_waits_for_staging_and_a_larger_one_does_not() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(8 * KIB));
    let (device, stream) = (rig.device.clone(), rig.device.stream());
    let (x, kept) = (stream.zeros::<u8>(256)?, device.alloc_pinned::<u8>(1 << 10)?);
    rig.sim.hold(stream.handle());
    std::thread::scope(|scope| {
        let download = scope.spawn(|| stream.download(&x));
        rig.sim.wait_until_blocked(1);
        let too_much = without_hanging(move || device.alloc_pinned::<u8>((7 << 10) + 1).map(drop));
        assert_eq!(too_much.unwrap_err().kind(), ErrorKind::OutOfMemory);
        drop(kept);
        rig.sim.clear_calls();
        let whole = scope.spawn(|| rig.device.alloc_pinned::<u8>(8 << 10).map(drop));
        // The request is right whenever it comes. It tests the most if it comes before the release.
        std::thread::sleep(std::time::Duration::from_millis(50));
        rig.sim.release(stream.handle());
        download.join().unwrap().and(whole.join().unwrap())
    })?;
    rig.finish();
    Ok(())
}

#[test]
fn a_transfer_needs_one_granule_and_says_so_when_there_is_none() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(8 * KIB));
    let (stream, data) = (rig.device.stream(), Vec::from_iter(0..1001u32));
    let [most, _hole, last] = [7 << 10, 256, 768].map(|len| rig.device.alloc_pinned::<u8>(len));
    let error = stream.upload(&data).unwrap_err();
    assert!(error.to_string().starts_with("pinned host memory: out of memory"), "{error}");
    drop(_hole);
    assert_eq!(stream.download(&stream.upload(&data)?)?, data);
    drop((most?, last?));
    rig.finish();
    Ok(())
}

#[test]
fn a_transfer_makes_do_with_scattered_holes() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(16 * KIB));
    let (stream, data) = (rig.device.stream(), Vec::from_iter(0..3001u32));
    let blocks = (0..32).map(|_| rig.device.alloc_pinned::<u8>(512)).collect::<Result<Vec<_>>>()?;
    let _every_other = Vec::from_iter(blocks.into_iter().step_by(2));
    assert_eq!(stream.download(&stream.upload(&data)?)?, data);
    rig.finish();
    Ok(())
}

#[test]
fn a_host_far_ahead_waits_instead_of_pinning_ever_more() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let mut x = stream.alloc::<u8>(16 << 20)?;
    for _ in 0..12 {
        stream.copy(&mut x, &rig.device.alloc_pinned(16 << 20)?)?;
    }
    assert_eq!(rig.device.pinned_stats().peak_reserved_bytes, 64 * MIB);
    rig.finish();
    Ok(())
}

#[test]
fn a_small_buffer_leaves_the_rest_of_a_small_limit_in_one_piece() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(16 * MIB));
    let _small = rig.device.alloc_pinned::<u8>(1)?;
    assert_eq!(rig.device.alloc_pinned::<u8>(15 << 20)?.len(), 15 << 20);
    Ok(())
}

#[test]
fn outgrown_regions_are_freed_only_while_no_card_has_work() -> Result<()> {
    let rig = rig();
    let grow_to = |mib: usize| {
        rig.device.alloc_pinned::<u8>(mib << 20)?;
        Result::Ok(rig.device.pinned_stats().reserved_bytes / MIB)
    };
    assert_eq!([grow_to(8)?, grow_to(16)?], [8, 16]);
    rig.device.stream().raw((), |_, ()| ())?;
    assert_eq!(grow_to(24)?, 16 + 24);
    rig.device.synchronize()?;
    assert_eq!(grow_to(32)?, 32);
    let _other = Device::open_with(rig.sim.platform(), 0, Options::new())?;
    assert_eq!(grow_to(40)?, 32 + 40);
    Ok(())
}

#[test]
fn limits_and_sizes_at_the_edges_give_data_or_errors() -> Result<()> {
    for limit in [1, 255, 256, 257, 511] {
        let rig = rig_with(Options::new().pinned_limit(limit));
        let stream = rig.device.stream();
        for len in [0, 1, 255, 256, 257, 513, 5000] {
            let data = vec![3u8; len];
            let back = stream.upload(&data).and_then(|x| stream.download(&x));
            assert_eq!(back.ok(), (limit >= 256 || len == 0).then_some(data));
        }
        for len in [usize::MAX, usize::MAX - 255, 1 << 63, 1 << 62, 1 << 56, 1 << 48] {
            assert!(
                rig.device.alloc_pinned::<u8>(len).is_err() && stream.alloc::<u8>(len).is_err()
            );
        }
    }
    Ok(())
}

#[test]
fn a_transfer_takes_a_small_hole_rather_than_wait_for_another_stream() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(16 * KIB));
    let (stream, busy) = rig.streams();
    let large = rig.device.alloc_pinned::<u8>(4 << 10)?;
    let blocks = (0..24).map(|_| rig.device.alloc_pinned::<u8>(512)).collect::<Result<Vec<_>>>()?;
    let _every_other = Vec::from_iter(blocks.into_iter().step_by(2));
    rig.sim.hold(busy.handle());
    busy.copy(&mut busy.alloc(large.len())?, &large)?;
    drop(large);
    rig.sim.clear_calls();
    without_hanging(move || stream.upload(&[1u8; 1024]))?;
    assert_eq!(rig.sim.count(Call::Copy), 2);
    rig.sim.release(busy.handle());
    Ok(())
}

#[test]
fn a_transfer_that_waits_for_staging_goes_on_when_a_buffer_is_dropped() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(512));
    let (stream, busy) = rig.streams();
    let (x, kept, handle) =
        (busy.zeros::<u8>(4)?, rig.device.alloc_pinned::<u8>(1)?, busy.handle());
    rig.sim.hold(handle);
    let download = std::thread::spawn(move || busy.download(&x).map(drop));
    rig.sim.wait_until_blocked(1);
    let upload = std::thread::spawn(move || stream.upload(&[1u8]).map(drop));
    // The upload is right whenever it comes. It tests the most if it comes before the drop.
    std::thread::sleep(std::time::Duration::from_millis(50));
    drop(kept);
    without_hanging(move || upload.join().unwrap())?;
    rig.sim.release(handle);
    download.join().unwrap()
}

#[test]
fn a_piece_takes_a_quarter_of_what_is_spare() -> Result<()> {
    for (len, pieces) in [(256 << 10, 1), (257 << 10, 2)] {
        let rig = rig_with(Options::new().pinned_limit(MIB));
        rig.device.stream().upload(&vec![1u8; len])?;
        assert_eq!(rig.sim.count(Call::Copy), pieces);
    }
    Ok(())
}
