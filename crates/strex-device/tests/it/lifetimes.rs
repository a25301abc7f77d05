//! Dropping every handle frees everything, and nothing is freed early.

use std::any::Any;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use strex_device::{Device, ErrorKind, Grid, Options, Result, Stream};

use crate::support::*;

/// Launches a kernel that owns `value`, and drops it while the launch is pending.
fn launch_owner(stream: &Stream, value: impl Any + Send + Sync) -> Result<()> {
    let kernel = stream.device().rust_kernel("owner", move |_, ()| _ = &value)?;
    // SAFETY: the kernel has no parameter, and does nothing.
    unsafe { stream.launch(&kernel, Grid::linear(1), ()) }
}

#[test]
fn a_kernel_that_owns_buffers_goes_with_the_last_handle() -> Result<()> {
    for is_lost in [false, true] {
        let Rig { sim, device, mix } = rig();
        let stream = device.new_stream()?;
        launch_owner(&stream, (stream.upload(&[1u32; 4])?, stream.zeros::<u8>(1)?))?;
        if is_lost {
            sim.lose_device(0);
        }
        drop((mix, device));
        assert!(sim.resources().modules > 0, "a stream is left, so no drop has waited");
        drop(stream);
        assert!(sim.resources().is_empty(), "{:?}", sim.resources());
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn a_kernel_that_owns_any_other_handle_goes_soon_after() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let stream = device.stream();
    let tail = stream.zeros::<u8>(2)?.split_off(1)?;
    launch_owner(&stream, (tail, device.alloc_pinned::<u8>(1)?, device.new_stream()?, mix))?;
    let (graph, ()) = stream.capture(|| launch_owner(&stream, device.clone()))?;
    stream.replay(&graph)?;
    drop((graph, stream, device));
    eventually("all is released", || sim.resources().is_empty());
    sim.assert_clean();
    Ok(())
}

#[test]
fn kernels_that_own_each_others_devices_go_too() -> Result<()> {
    let (sim, first, second) = two_cards(strex_sim::Card::h100(), Options::new());
    for _ in 0..2 {
        launch_owner(&first.stream(), second.stream())?;
        launch_owner(&second.stream(), first.stream())?;
        eventually("the kernels are released", || sim.resources().modules == 0);
    }
    drop((first, second));
    eventually("all is released", || sim.resources().is_empty());
    Ok(())
}

#[test]
fn a_dropped_kernels_buffer_serves_a_request_that_needs_it() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB));
    let stream = rig.device.stream();
    launch_owner(&stream, stream.alloc::<u8>(2 << 20)?)?;
    assert_eq!(stream.zeros::<u8>(2 << 20)?.len(), 2 << 20);
    rig.finish();
    Ok(())
}

#[test]
fn a_kernel_that_is_dropped_inside_a_raw_scope_stays_loaded() -> Result<()> {
    let rig = rig();
    let kernel = rig.device.rust_kernel("k", |_, ()| {})?;
    let before = rig.sim.resources().modules;
    rig.device.stream().raw((), |raw, ()| {
        raw.function(&kernel).unwrap();
        drop(kernel);
        assert_eq!(rig.sim.resources().modules, before);
    })?;
    rig.finish();
    Ok(())
}

#[test]
fn modules_and_streams_that_are_dropped_behind_work_do_not_pile_up() -> Result<()> {
    let sim = strex_sim::Sim::builder().schedule(strex_sim::Schedule::Eager).build();
    let device = Device::open_with(sim.platform(), 0, Options::new())?;
    let churn = |rounds| {
        (0..rounds).try_for_each(|_| {
            let (mix, stream) = (Mix::new(&device)?, device.new_stream()?);
            mix.run(&stream, &mut stream.zeros(1)?, &stream.zeros(1)?)
        })
    };
    // While this stream is held, every dropped module has to stay.
    let held = device.stream();
    sim.hold(held.handle());
    held.raw((), |_, ()| ())?;
    churn(200)?;
    assert_eq!(sim.resources().modules, 200);
    sim.release(held.handle());
    churn(20)?;
    let left = sim.resources();
    assert!(left.modules <= 2 && left.streams <= 3, "{left:?}");
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_drop_does_not_wait_for_ever_on_a_kernel_that_owns_nothing_of_ours() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let stream = device.stream();
    let (kept, handle) = (stream.alloc::<u8>(1)?, stream.handle());
    sim.hold(handle);
    launch_owner(&stream, vec![1u8])?;
    without_hanging(move || drop((mix, device, stream)));
    sim.release(handle);
    drop(kept);
    eventually("all is released", || sim.resources().is_empty());
    Ok(())
}

/// Runs a function when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_request_waits_for_a_kernel_that_another_thread_is_dropping() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB));
    let (stream, (started, starts)) = (rig.device.stream(), mpsc::channel());
    let slow = OnDrop(move || {
        started.send(()).unwrap();
        std::thread::sleep(Duration::from_millis(50));
    });
    launch_owner(&stream, (slow, stream.alloc::<u8>(2 << 20)?))?;
    starts.recv_timeout(PATIENCE).unwrap();
    assert_eq!(stream.alloc::<u8>(2 << 20)?.len(), 2 << 20);
    Ok(())
}

#[test]
fn another_devices_dropped_kernel_gives_up_its_part_of_a_shared_cap() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB));
    let other = Device::open_with(rig.sim.platform(), 0, Options::new().memory_cap(2 * MIB))?;
    launch_owner(&other.stream(), other.stream().alloc::<u8>(2 << 20)?)?;
    assert_eq!(rig.device.stream().alloc::<u8>(2 << 20)?.len(), 2 << 20);
    Ok(())
}

#[test]
fn a_kernels_drop_may_use_the_buffer_of_a_transfer_that_needs_its_memory() -> Result<()> {
    let rig = rig_with(Options::new().pinned_limit(8 * KIB));
    let stream = rig.device.stream();
    let x = Arc::new(stream.alloc::<u8>(4)?);
    let (its_stream, its_x) = (stream.clone(), x.clone());
    let scrub = OnDrop(move || its_stream.fill(its_x.shared_mut(), 0).unwrap());
    launch_owner(&stream, (scrub, rig.device.alloc_pinned::<u8>(8 << 10)?))?;
    let outcome = without_hanging(move || stream.upload_into(x.shared_mut(), &[1; 4]));
    assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::OutOfMemory));
    eventually("the kernel's memory is free", || rig.device.pinned_stats().in_use_bytes == 0);
    Ok(())
}

#[test]
fn a_kernel_that_owns_nothing_makes_no_drop_wait() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let stream = device.stream();
    let mut kept = stream.zeros::<u32>(1)?;
    mix.run(&stream, &mut kept, &stream.zeros(1)?)?;
    let pending = sim.pending();
    drop((mix, stream, device));
    assert_eq!(sim.pending(), pending);
    Ok(())
}
