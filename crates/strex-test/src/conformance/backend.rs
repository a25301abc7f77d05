//! The parts of the backend's contract that the safe API hides or seldom reaches.
//!
//! A check that fails here leaks what it made, since releasing it might not be sound.

use strex::{ErrorKind, MemoryKind, Priority};
use strex_platform::{Direction, EventKind, Transfer};

use super::rig::{Check, Checked, LEN, Rig, ensure, equal, fail, ramp, refused, same};

pub(super) const CHECKS: &[Check] = &[
    ("backend/description", description),
    ("backend/allocation", allocation),
    ("backend/pages", pages),
    ("backend/events", events),
];

fn description(rig: &Rig) -> Checked {
    let (platform, info) = (&rig.suite.platform, rig.device.info());
    equal("the platform's name", platform.name(), &platform.name().to_lowercase())?;
    ensure(!info.description.name().is_empty(), "the device has no name")?;
    let counts = [info.multiprocessors, info.wave_width, info.max_threads_per_block];
    ensure(!counts.contains(&0), format_args!("a count is zero in {info:?}"))?;
    equal("a second description", &platform.describe(rig.suite.ordinal)?, info)?;
    let memory = rig.device.memory_info()?;
    ensure(memory.total > 0, format_args!("the device reports {memory:?}"))?;
    let count = platform.device_count()?;
    ensure(platform.describe(count).is_err(), "a device past the last has a description")
}

fn allocation(rig: &Rig) -> Checked {
    let executor = rig.executor()?;
    refused("allocating a pebibyte", executor.allocate(1 << 50), ErrorKind::OutOfMemory)?;
    let (address, pinned) = (executor.allocate(1000)?, executor.allocate_pinned(1000)?);
    let host = pinned.as_ptr().expose_provenance() as u64;
    equal("the addresses modulo 256", (address % 256, host % 256), (0, 0))?;
    let stream = executor.create_stream(Priority::Normal)?;
    // SAFETY: both sides have 1,000 bytes, and are read and released only once the work is complete.
    unsafe {
        executor.fill(stream, address, &[1, 2], 500)?;
        executor.copy(stream, &Transfer::new(Direction::DeviceToHost, host, address, 1000))?;
        executor.synchronize_stream(stream)?;
        let got = std::slice::from_raw_parts(pinned.as_ptr(), 1000);
        same("pinned memory after a synchronize", got, &[1, 2].repeat(500))?;
        executor.destroy_stream(stream)?;
        executor.free(address, 1000)?;
        Ok(executor.free_pinned(pinned, 1000)?)
    }
}

fn pages(rig: &Rig) -> Checked {
    let (executor, stream) = (rig.executor()?, &rig.stream);
    rig.require(rig.suite.ordinal, MemoryKind::Pages)?;
    let pages = executor.virtual_memory().ok_or_else(|| fail("the pages are gone"))?;
    let page = pages.page_size();
    ensure(page.is_power_of_two(), format_args!("a page has {page} bytes"))?;
    let base = pages.reserve(4 * page)?;
    let (first, second) = (base + page, base + 2 * page);
    // SAFETY: the two pages are reserved. The buffer across the two is dropped, and its work is
    // complete, before either is unmapped.
    unsafe {
        pages.map(first, page)?;
        pages.map(second, page)?;
        let mut straddling = stream.adopt_buffer::<u32>(second - 256, 128)?;
        stream.upload_into(&mut straddling, &ramp(0)[..128])?;
        same("data across two mappings", &stream.download(&straddling)?, &ramp(0)[..128])?;
        drop(straddling);
        pages.unmap(second, page)?;
        pages.map(second, page)?;
        let mut straddling = stream.adopt_buffer::<u32>(second - 256, 128)?;
        stream.upload_into(straddling.view_mut(64..)?, &ramp(64)[..64])?;
        same("data after one was mapped again", &stream.download(&straddling)?, &ramp(0)[..128])?;
        drop(straddling);
        pages.unmap(first, page)?;
        pages.unmap(second, page)?;
        Ok(pages.unreserve(base, 4 * page)?)
    }
}

fn events(rig: &Rig) -> Checked {
    let (executor, slow) = (rig.executor()?, rig.slow()?);
    let (x, other) = (rig.stream.upload(&ramp(0))?, rig.device.new_stream()?);
    let copy = other.zeros::<u32>(LEN)?;
    let event = executor.create_event(EventKind::Order)?;
    // SAFETY: the event is this thread's, and is complete whenever it is recorded. The copy of `x`
    // follows its last write through the event, and is complete before `x` is dropped.
    unsafe {
        ensure(executor.query_event(event)?, "an event that was never recorded is pending")?;
        for _ in 0..2 {
            slow.bump(&rig.stream, &x)?;
            executor.record_event(event, rig.stream.handle())?;
            executor.synchronize_event(event)?;
            ensure(executor.query_event(event)?, "an event is pending after a wait for it")?;
        }
        slow.bump(&rig.stream, &x)?;
        executor.record_event(event, rig.stream.handle())?;
        executor.wait_event(other.handle(), event)?;
        executor.destroy_event(event)?;
        other.raw(copy.shared_mut(), |raw, to| {
            let (to, bytes) = (to as u64, 4 * LEN as u64);
            let transfer = Transfer::new(Direction::DeviceToDevice, to, x.address(), bytes);
            executor.copy(raw.stream(), &transfer)
        })??;
    }
    same("a copy behind an event that was destroyed", &other.download(&copy)?, &ramp(3))
}
