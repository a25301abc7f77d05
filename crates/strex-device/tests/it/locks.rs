//! An allocation that hits, and a drop, never wait for another thread's driver call or file write.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, mpsc};

use strex_device::{Device, Grid, MemoryKind, Options, Result};
use strex_sim::Call;

use crate::support::*;

/// Runs `during` while `slow` is inside a call to the driver that one of the pools has counted.
fn while_in_driver(
    device: &Device,
    slow: impl FnOnce() -> Result<()> + Send,
    during: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    // The simulator runs a kernel under its one lock, so every call waits for this one.
    let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel::<()>());
    let (stream, may_leave) = (device.new_stream()?, Mutex::new(may_leave));
    let block = device.rust_kernel("block", move |_, ()| {
        entered.send(()).unwrap();
        may_leave.lock().unwrap().recv().unwrap_err();
    })?;
    let calls =
        |device: &Device| device.memory_stats().source_calls + device.pinned_stats().source_calls;
    let (before, watched) = (calls(device), device.clone());
    // SAFETY: the kernel has no parameter, and touches no memory.
    unsafe { stream.launch(&block, Grid::new([1; 3], [1; 3]), ()) }?;
    std::thread::scope(|scope| {
        let leave = leave;
        scope.spawn(|| stream.synchronize().unwrap());
        has_entered.recv().unwrap();
        let slow = scope.spawn(slow);
        without_hanging(move || {
            eventually("the pool calls the driver", || calls(&watched) > before);
            during()
        })?;
        assert!(!slow.is_finished());
        drop(leave);
        slow.join().unwrap()
    })
}

#[test]
fn hits_and_drops_go_on_while_a_pool_shrinks() -> Result<()> {
    for kind in [MemoryKind::Regions, MemoryKind::Pages] {
        let rig = rig_with(Options::new().memory_kind(kind));
        let stream = rig.device.stream();
        let (_kept, dropped) = (stream.alloc::<u8>(256)?, stream.alloc::<u8>(256)?);
        drop(stream.alloc::<u8>(16 << 20)?);
        let during = move || stream.alloc::<u8>(256).map(|hit| drop((hit, dropped)));
        while_in_driver(&rig.device, || rig.device.trim().map(drop), during)?;
        rig.finish();
    }
    Ok(())
}

#[test]
fn hits_and_drops_go_on_while_the_pinned_pool_grows() -> Result<()> {
    let rig = rig();
    let (device, dropped) = (rig.device.clone(), rig.device.alloc_pinned::<u8>(256)?);
    let during = move || device.alloc_pinned::<u8>(256).map(|hit| drop((hit, dropped)));
    while_in_driver(&rig.device, || rig.device.alloc_pinned::<u8>(16 << 20).map(drop), during)?;
    rig.finish();
    Ok(())
}

#[test]
fn growth_frees_regions_only_while_no_other_stream_could_be_busy() -> Result<()> {
    for neighbour in ["idle stream", "busy stream", "adopted stream", "other device"] {
        let rig = rig_with(Options::new().memory_kind(MemoryKind::Regions));
        let (stream, other) = rig.streams();
        let mut neighbours: Vec<Box<dyn std::any::Any>> = Vec::new();
        match neighbour {
            "busy stream" => {
                rig.sim.hold(other.handle());
                other.raw((), |_, ()| ())?;
            }
            "adopted stream" => {
                // SAFETY: `other` outlives the adopted stream.
                neighbours.push(Box::new(unsafe { rig.device.adopt_stream(other.handle()) }?))
            }
            "other device" => {
                neighbours.push(Box::new(Device::open_with(rig.sim.platform(), 0, Options::new())?))
            }
            _ => {}
        }
        for len in [1 << 20, 9 << 20, 20 << 20] {
            stream.download_async(&stream.zeros::<u8>(len)?)?.wait()?;
            drop(stream.zeros::<u8>(len)?);
        }
        let calls = [Call::Allocate, Call::AllocatePinned, Call::Free, Call::FreePinned];
        let frees = if neighbour == "idle stream" { 2 } else { 0 };
        assert_eq!(calls.map(|call| rig.sim.count(call)), [3, 3, frees, 0], "{neighbour}");
        rig.sim.release(other.handle());
        drop(neighbours);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_recording_that_is_stuck_holds_up_one_thread_only_and_loses_nothing() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut options = std::fs::File::options();
    let mut pipe =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    let rig = rig_with(Options::new().record(&path));
    while pipe.write(b"\n").is_ok() {}
    let threads = [rig.device.stream(), rig.device.stream()].map(|stream| {
        std::thread::spawn(move || (0..100).try_for_each(|_| stream.alloc::<u8>(1).map(drop)))
    });
    eventually("one thread ends", || threads.iter().any(|thread| thread.is_finished()));
    let mut text = String::new();
    for thread in threads {
        while !thread.is_finished() {
            pipe.read_to_string(&mut text).unwrap_err();
        }
        thread.join().unwrap()?;
    }
    pipe.read_to_string(&mut text).unwrap_err();
    let count = |start| text.lines().filter(|line| line.starts_with(start)).count();
    assert_eq!((count("a "), count("f ")), (200, 200));
    Ok(())
}

#[test]
fn the_first_lookup_of_a_variable_does_not_deadlock_with_a_replay() -> strex_device::Result<()> {
    let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    let module = device.compile("__device__ int v; __global__ void k(unsigned* p) { *p = v; }")?;
    let (kernel, stream) = (module.kernel("k")?, device.stream());
    let (mut pinned, grid) =
        (device.alloc_pinned::<u32>(1)?, strex_device::Grid::new([1; 3], [1; 3]));
    // SAFETY: the kernel writes one element.
    let (graph, ()) = stream.capture(|| unsafe { stream.launch(&kernel, grid, (&mut pinned,)) })?;
    without_hanging(move || {
        let replay = pinned.read_with(|_| {
            let replay = std::thread::spawn(move || stream.replay(&graph));
            std::thread::sleep(std::time::Duration::from_millis(100));
            // It fails if the replay got to the variables first.
            module.variable::<i32>("v").ok();
            replay
        })?;
        replay.join().unwrap()?;
        assert_eq!(module.variable::<i32>("v")?.len(), 1);
        Ok(())
    })
}
