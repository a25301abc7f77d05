//! One call is one operation on its buffers, whatever its size or element type.
//!
//! A small pinned limit cuts small transfers into as many pieces as large ones have.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use strex_device::{Buffer, Device, Options, Result, Stream};
use strex_sim::{Card, Schedule, Sim};

use crate::support::*;

const LEN: usize = 4096;

fn in_pieces() -> Options {
    Options::new().pinned_limit(8 * KIB)
}

/// Repeats `disturb` on another thread for as long as `check` runs its rounds.
fn race(
    rounds: u64,
    disturb: impl Fn(u64) -> Result<()> + Sync,
    check: impl Fn(u64) -> Result<()>,
) -> Result<()> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let other =
            scope.spawn(|| (0..).take_while(|_| !stop.load(Relaxed)).try_for_each(&disturb));
        let stop = Stop(&stop);
        (0..rounds).try_for_each(check)?;
        drop(stop);
        other.join().unwrap()
    })
}

#[track_caller]
fn assert_uniform(values: &[u64]) {
    let other = values.iter().position(|&value| value != values[0]);
    assert_eq!(other.map(|index| (index, values[index])), None, "the first is {}", values[0]);
}

fn overwrite(stream: &Stream, x: &Buffer<u64>, round: u64) -> Result<()> {
    stream.fill(x.shared_mut().cast::<u32>()?, round as u32)?;
    stream.synchronize()
}

fn devices(options: Options) -> [Device; 2] {
    let sim = Sim::builder().card(Card::h100()).log_capacity(0).build();
    [strex_host::new_platform(), sim.platform()]
        .map(|platform| Device::open_with(platform, 0, options.clone()).unwrap())
}

#[test]
fn a_wide_fill_does_not_spread_another_threads_write() -> Result<()> {
    for device in devices(Options::new()) {
        let (a, b) = (device.stream(), device.new_stream()?);
        let x = a.zeros::<u64>(2 * LEN)?;
        let write_first =
            |_| b.upload_into(x.shared_mut().view_mut(..1)?, &[7]).and(b.synchronize());
        race(300, write_first, |round| {
            a.fill(x.shared_mut(), round << 32 | 1)?;
            assert_uniform(&a.download(x.view(1..)?)?);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn downloads_and_uploads_do_not_tear() -> Result<()> {
    let cases = devices(in_pieces()).map(|device| (device, LEN, 100));
    let [host, _] = devices(Options::new());
    for (device, len, rounds) in cases.into_iter().chain([(host, 3 << 19, 4)]) {
        let (a, b) = (device.stream(), device.new_stream()?);
        let x = a.zeros::<u64>(len)?;
        race(
            rounds,
            |round| overwrite(&b, &x, round),
            |round| {
                a.upload_into(x.shared_mut(), &vec![round; len])?;
                assert_uniform(&a.download_async(x.view(len - 64..)?)?.wait()?);
                assert_uniform(&a.download(&x)?);
                Ok(())
            },
        )?;
    }
    Ok(())
}

#[test]
fn copies_through_the_host_do_not_tear_or_deadlock() -> Result<()> {
    let (_sim, first, unlinked) = two_cards(Card::h100().without_peer_access(), in_pieces());
    let [host, _] = devices(in_pieces());
    for second in [unlinked, host] {
        let (a, b) = (first.stream(), second.stream());
        without_hanging(move || {
            let (x, y) = (a.zeros::<u64>(LEN)?, b.zeros::<u64>(LEN)?);
            let back = |round| overwrite(&b, &y, round).and(b.copy(x.shared_mut(), &y));
            race(60, back, |round| {
                overwrite(&a, &x, !round)?;
                a.copy(y.shared_mut(), &x)?;
                assert_uniform(&b.download(&y)?);
                assert_uniform(&a.download(&x)?);
                Ok(())
            })
        })?;
    }
    Ok(())
}

#[test]
fn pinned_buffers_copy_to_and_from_other_platforms() -> Result<()> {
    let [host, sim] = devices(Options::new());
    let (mut here, mut there) = (host.alloc_pinned::<u8>(3)?, sim.alloc_pinned::<u8>(3)?);
    let (stream, mut x) = (sim.stream(), sim.stream().alloc::<u8>(3)?);
    here.write()?.copy_from_slice(&[1, 2, 3]);
    stream.copy(&mut x, &here)?;
    stream.copy(here.view_mut(1..)?, x.view(..2)?)?;
    stream.copy(&mut there, &here)?;
    assert_eq!(there.read()?, [1, 1, 2]);
    Ok(())
}

#[test]
fn threads_use_the_same_buffers_in_any_order_with_no_lock_of_their_own() {
    without_hanging(|| (0..4).try_for_each(share_buffers)).unwrap();
}

fn share_buffers(seed: u64) -> Result<()> {
    let far = if seed < 2 { Card::h100() } else { Card::h100().without_peer_access() };
    let schedule = [Schedule::Late, Schedule::Random][seed as usize % 2];
    let sim =
        Sim::builder().card(Card::h100()).card(far).schedule(schedule).log_capacity(0).build();
    let open = |index| Device::open_with(sim.platform(), index, Options::new().pinned_limit(KIB));
    let (near, far) = (open(0)?, open(1)?);
    let x = [&near, &near, &near, &far].map(|device| device.stream().zeros::<u64>(64).unwrap());
    let streams = [near.stream(), near.new_stream()?, near.new_stream()?];
    let (graph, ()) = streams[0].capture(|| {
        streams[0].copy(x[0].shared_mut(), &x[1])?;
        streams[0].copy(x[2].shared_mut(), &x[0])
    })?;
    let step = |rng: &mut Rng| {
        let (stream, i, j) = (&streams[rng.usize(..3)], rng.usize(..4), rng.usize(..4));
        match rng.u8(..12) {
            0 => stream.replay(&graph),
            1 => stream.fill(x[i % 3].shared_mut(), rng.u64(..)),
            2 => stream.upload_into(x[i % 3].shared_mut(), &[rng.u64(..); 64]),
            3 => stream.raw((&x[i % 3], x[j % 3].shared_mut()), |_, _| ()),
            4 => stream.download(&x[i % 3]).map(|values| assert_uniform(&values)),
            _ if i != j => stream.copy(x[i].shared_mut(), &x[j]),
            _ => Ok(()),
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let mut rng = Rng::with_seed(seed * 6 + thread);
            scope.spawn(move || (0..800).try_for_each(|_| step(&mut rng)).unwrap());
        }
    });
    sim.assert_clean();
    Ok(())
}
