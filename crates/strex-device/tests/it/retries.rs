//! An allocation starts again when other threads change what is free, and only so often.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use strex_device::{Device, ErrorKind, Grid, MemoryKind, Options, Result, Stream};
use strex_sim::{Card, Sim};

use crate::support::*;

#[test]
fn a_busy_block_that_is_dropped_during_the_last_wait_is_waited_for_too() -> Result<()> {
    let options = Options::new().memory_cap(6 * MIB).memory_kind(MemoryKind::Pages);
    let (sim, first, second) = two_cards(Card::h100(), options);
    let (stream, other, reader) = (first.stream(), first.new_stream()?, second.stream());
    let [low, _wall, high] = [(); 3].map(|()| stream.alloc::<u8>(2 << 20).unwrap());
    drop(low);
    let mut in_first_page = other.alloc::<u8>(256)?;
    sim.hold(reader.handle());
    reader.copy(&mut reader.alloc(high.len())?, &high)?;
    drop(high);
    // This needs the first page and the last.
    let request = std::thread::spawn(move || stream.alloc::<u8>(3 << 20).map(drop));
    sim.wait_until_blocked(1);
    other.fill(&mut in_first_page, 1)?;
    drop(in_first_page);
    sim.release(reader.handle());
    request.join().unwrap()
}

#[test]
fn a_device_that_takes_its_memory_back_is_asked_for_it_again() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(8 * MIB));
    let open = || Device::open_with(rig.sim.platform(), 0, Options::new().memory_cap(8 * MIB));
    let (greedy, slow) = (open()?.stream(), open()?.stream());
    // One page is idle, and goes in the first pass. The other is busy, and goes in the second.
    let (idle, mut busy) = (greedy.alloc::<u8>(2 << 20)?, greedy.alloc::<u8>(2 << 20)?);
    greedy.device().new_stream()?.fill(&mut busy, 1)?;
    drop((idle, busy));
    rig.sim.hold(slow.handle());
    slow.zeros::<u8>(4 << 20)?;
    let stream = rig.device.stream();
    let request = std::thread::spawn(move || stream.alloc::<u8>(6 << 20).map(drop));
    rig.sim.wait_until_blocked(1);
    assert_eq!(greedy.device().memory_stats().reserved_bytes, 0);
    greedy.alloc::<u8>(4 << 20)?;
    rig.sim.release(slow.handle());
    request.join().unwrap()
}

#[test]
fn other_devices_keep_their_memory_when_only_the_limit_is_in_the_way() -> Result<()> {
    let sim = Sim::builder().card(Card::h100().with_memory(64 * MIB)).build();
    let open = || Device::open_with(sim.platform(), 0, Options::new().memory_fraction(1.0 / 16.0));
    let (stream, other) = (open()?.stream(), open()?);
    other.stream().alloc::<u8>(1)?;
    // A small block at each end of the limit's two pages leaves too little between them.
    let [_first, middle, _last] =
        [1 << 20, 2 << 20, 256].map(|len| stream.alloc::<u8>(len).unwrap());
    drop(middle);
    assert!(stream.alloc::<u8>(5 << 19).unwrap_err().to_string().contains("fragmented"));
    assert_eq!(other.memory_stats().reserved_bytes, 2 * MIB);
    Ok(())
}

/// Owned by a kernel. When that is released, it launches another such kernel.
struct Relaunch(Stream, Arc<AtomicBool>);

impl Drop for Relaunch {
    fn drop(&mut self) {
        if self.1.load(SeqCst) {
            let next = Self(self.0.clone(), self.1.clone());
            let kernel = self.0.device().rust_kernel("again", move |_, ()| _ = &next).unwrap();
            // SAFETY: the kernel has no parameter, and does nothing.
            unsafe { self.0.launch(&kernel, Grid::linear(1), ()) }.unwrap();
        }
    }
}

#[test]
fn a_request_gives_up_although_something_is_released_in_every_round() -> Result<()> {
    let rig = rig_with(Options::new().memory_cap(2 * MIB));
    let (stream, goes_on) = (rig.device.stream(), Arc::new(AtomicBool::new(true)));
    let _all = stream.alloc::<u8>(2 << 20)?;
    drop(Relaunch(stream.clone(), goes_on.clone()));
    let outcome = without_hanging(move || stream.alloc::<u8>(1));
    goes_on.store(false, SeqCst);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}
