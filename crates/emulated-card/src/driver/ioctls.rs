//! The ioctls of `/dev/kfd`: their numbers and names, and the answer to each.

use std::ffi::{c_ulong, c_void};
use std::sync::Arc;
use std::time::Duration;

use libc::{EINVAL, ENOMEM, EPERM};

use super::abi::{self, Apertures, NewQueue};
use super::memory::{Buffer, DOORBELLS_PER_CARD, PAGE_BYTES};
use super::{Driver, Errno, NANOSECONDS_PER_SECOND, events, nanoseconds, ticks};
use crate::isa::{LDS_BASE, SCRATCH_BASE};
use crate::pages::PageTable;
use crate::queue::{Engine, Queue};
use crate::settings::{SETTINGS, Trace};
use crate::topology::FIRST_GPU_ID;
use crate::{log, missing};

/// The version of KFD's interface that is claimed. It has the ages of events, and exporting memory.
const VERSION: [u32; 2] = [1, 16];

/// The first and last address at which a card can map memory.
const GLOBAL_ADDRESSES: [u64; 2] = [0x1_0000, (1 << 47) - 1];

type Answer = Result<(), Errno>;

/// # Safety
///
/// The argument is null or points to a `T`.
unsafe fn with<T>(
    function: fn(&Driver, &mut T) -> Answer,
    driver: &Driver,
    argument: *mut c_void,
) -> Answer {
    // SAFETY: the caller's promise.
    function(driver, unsafe { argument.cast::<T>().as_mut() }.ok_or(libc::EFAULT)?)
}

/// Defines the table of ioctls, and the call of each one's function on its own type of argument.
macro_rules! ioctls {
    ($($number:literal $name:ident => $function:expr,)*) => {
        const NAMES: &[(u8, &str)] = &[$(($number, stringify!($name))),*];

        /// # Safety
        ///
        /// The argument is the one that Linux defines for that ioctl.
        unsafe fn call(driver: &Driver, number: u8, argument: *mut c_void) -> Answer {
            match number {
                // SAFETY: the function's argument has the layout of the start of Linux's.
                $($number => unsafe { with($function, driver, argument) },)*
                _ => missing(format_args!("ioctl {number:#04x} of /dev/kfd")),
            }
        }
    };
}

ioctls! {
    0x01 get_version => get_version,
    0x02 create_queue => create_queue,
    0x03 destroy_queue => destroy_queue,
    0x04 set_memory_policy => accept,
    0x05 get_clock_counters => get_clock_counters,
    0x07 update_queue => accept,
    0x08 create_event => create_event,
    0x09 destroy_event => |driver, id: &mut u32| driver.events.destroy(*id),
    0x0a set_event => |driver, id: &mut u32| driver.events.set(*id),
    0x0b reset_event => |driver, id: &mut u32| driver.events.reset(*id),
    0x0c wait_events => wait_events,
    0x11 set_scratch_backing_va => accept,
    0x12 get_tile_config => get_tile_config,
    0x13 set_trap_handler => accept,
    0x14 get_process_apertures_new => get_apertures,
    0x15 acquire_vm => accept,
    0x16 alloc_memory_of_gpu => |driver, request| driver.memory.allocate(request),
    0x17 free_memory_of_gpu => |driver, handle: &mut u64| driver.memory.free(*handle),
    0x18 map_memory_to_gpu => map_memory,
    0x19 unmap_memory_from_gpu => unmap_memory,
    0x1a set_cu_mask => accept,
    0x1e alloc_queue_gws => decline,
    0x1f smi_events => decline,
    0x20 svm => decline,
    0x21 set_xnack_mode => set_xnack_mode,
    0x23 available_memory => available_memory,
    0x24 export_dmabuf => export_dmabuf,
    0x25 runtime_enable => accept,
    0x26 dbg_trap => decline,
    0x27 pc_sample => decline,
}

/// Whether a request is of KFD's type. Its low byte is then its number.
pub(crate) fn is_kfd(request: c_ulong) -> bool {
    (request >> 8) as u8 == b'K'
}

pub(crate) fn number(name: &str) -> Option<u8> {
    NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
}

/// # Safety
///
/// The argument is the one that Linux defines for the request, and its pointers are valid.
pub(crate) unsafe fn answer(driver: &Driver, request: c_ulong, argument: *mut c_void) -> Answer {
    let number = request as u8;
    let outcome = match SETTINGS.failing_ioctl == Some(number) {
        true => Err(ENOMEM),
        // SAFETY: the caller's promise.
        false => unsafe { call(driver, number, argument) },
    };
    if SETTINGS.trace >= Trace::Calls {
        // Idle threads wait again and again, which would hide everything else.
        let shown = NAMES.iter().find(|entry| entry.0 == number && entry.1 != "wait_events");
        shown.inspect(|(_, name)| log(format_args!("{name} = {}", outcome.err().unwrap_or(0))));
    }
    outcome
}

/// For a setting that changes nothing on this card.
fn accept(_: &Driver, _: &mut ()) -> Answer {
    Ok(())
}

/// For a feature that a real driver may lack too. ROCr asks, and then does without it.
fn decline(_: &Driver, _: &mut ()) -> Answer {
    Err(EINVAL)
}

fn get_version(_: &Driver, version: &mut [u32; 2]) -> Answer {
    *version = VERSION;
    Ok(())
}

fn get_clock_counters(_: &Driver, clocks: &mut abi::Clocks) -> Answer {
    let (card, now) = (ticks(), nanoseconds());
    *clocks = abi::Clocks { card, cpu: now, system: now, system_rate: NANOSECONDS_PER_SECOND };
    Ok(())
}

fn get_tile_config(_: &Driver, tiling: &mut abi::Tiling) -> Answer {
    tiling.table_lengths = [0, 0];
    Ok(())
}

/// A negative mode asks for the present one. The card cannot retry after a fault, so that is off.
fn set_xnack_mode(_: &Driver, mode: &mut i32) -> Answer {
    if *mode > 0 {
        return Err(EPERM);
    }
    *mode = 0;
    Ok(())
}

fn get_apertures(_: &Driver, list: &mut abi::ApertureList) -> Answer {
    let room = if list.entries.is_null() { 0 } else { list.count };
    list.count = SETTINGS.cards as u32;
    let [lds, scratch] = [LDS_BASE, SCRATCH_BASE].map(|base| [base, base + u64::from(u32::MAX)]);
    for card in 0..list.count.min(room) {
        let entry =
            Apertures { lds, scratch, global: GLOBAL_ADDRESSES, gpu_id: FIRST_GPU_ID + card };
        // SAFETY: the caller's array has room for it.
        unsafe { list.entries.add(card as usize).write(entry) };
    }
    Ok(())
}

fn available_memory(driver: &Driver, available: &mut abi::Available) -> Answer {
    available.bytes = driver.memory.card(available.gpu_id)?.free_bytes();
    Ok(())
}

fn map_memory(driver: &Driver, mapping: &mut abi::Mapping) -> Answer {
    on_each_card(driver, mapping, |pages, buffer| {
        buffer.map(pages, buffer.address, 0, buffer.bytes)
    })
}

fn unmap_memory(driver: &Driver, mapping: &mut abi::Mapping) -> Answer {
    on_each_card(driver, mapping, |pages, buffer| pages.unmap(buffer.address, buffer.clone()))
}

fn on_each_card(
    driver: &Driver,
    mapping: &mut abi::Mapping,
    action: fn(&PageTable, &Arc<Buffer>) -> bool,
) -> Answer {
    let buffer = driver.memory.buffer(mapping.handle)?;
    while mapping.done < mapping.count {
        // SAFETY: the caller's array has `count` ids.
        let gpu_id = unsafe { *mapping.gpu_ids.add(mapping.done as usize) };
        action(&driver.memory.card(gpu_id)?.pages, &buffer);
        mapping.done += 1;
    }
    Ok(())
}

fn export_dmabuf(driver: &Driver, export: &mut abi::Export) -> Answer {
    export.fd = driver.memory.export(export.handle)?;
    Ok(())
}

fn create_event(driver: &Driver, event: &mut abi::NewEvent) -> Answer {
    let id = driver.events.create(event.kind, event.auto_reset != 0)?;
    (event.id, event.slot, event.trigger) = (id, id, id);
    // ROCr brings its own page of mailboxes, and needs only to hear that a signal event has one.
    event.page_offset = if event.kind == events::SIGNAL { PAGE_BYTES } else { 0 };
    Ok(())
}

fn wait_events(driver: &Driver, wait: &mut abi::Wait) -> Answer {
    // SAFETY: the caller's array has `count` entries.
    let entries = unsafe { std::slice::from_raw_parts_mut(wait.events, wait.count as usize) };
    let limit = Duration::from_millis(wait.milliseconds.into());
    wait.timed_out = u32::from(!driver.events.wait(entries, wait.for_all != 0, limit)?);
    Ok(())
}

fn create_queue(driver: &Driver, request: &mut NewQueue) -> Answer {
    let engine = match request.kind {
        NewQueue::COMPUTE => Engine::Compute,
        NewQueue::COPY | NewQueue::PEER_COPY => Engine::Copy,
        kind => missing(format_args!("a queue of type {kind}")),
    };
    let pages = driver.memory.card(request.gpu_id)?.pages.clone();
    let mut queues = driver.queues.lock().unwrap();
    let id = (1..DOORBELLS_PER_CARD).find(|id| !queues.contains_key(id)).ok_or(ENOMEM)?;
    let (doorbell, doorbell_offset) = driver.memory.doorbell(request.gpu_id, id);
    let &mut NewQueue { gpu_id, ring, read_pointer, .. } = request;
    let (ring_bytes, events) = (request.ring_bytes.into(), driver.events.clone());
    let is_destroyed = false.into();
    let queue =
        Queue { id, gpu_id, ring, ring_bytes, read_pointer, doorbell, pages, events, is_destroyed };
    queues.insert(id, queue.start(engine).map_err(|_| ENOMEM)?);
    (request.id, request.doorbell_offset) = (id, doorbell_offset);
    Ok(())
}

/// The lock is held until the queue's thread has ended, so that its doorbell is not given out yet.
fn destroy_queue(driver: &Driver, id: &mut u32) -> Answer {
    let mut queues = driver.queues.lock().unwrap();
    queues.remove(id).ok_or(EINVAL)?.stop();
    Ok(())
}
