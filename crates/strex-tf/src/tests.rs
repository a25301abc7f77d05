//! The callbacks, driven without TensorFlow, above all those that its own programs seldom reach.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use strex::Stream;

use crate::abi::*;
use crate::boundary::logged;
use crate::executor::{self, Event, Timer};
use crate::{memory, stats};

const UNSEEN: Status = Status(std::ptr::null_mut());

fn open() -> (SP_Device, Stream) {
    let device = SP_Device::open(0).unwrap();
    let stream = device.get().unwrap().new_stream().unwrap();
    (device, stream)
}

fn allocate(device: &SP_Device, bytes: u64) -> SP_DeviceMemoryBase {
    let mut memory =
        SP_DeviceMemoryBase { struct_size: SP_DeviceMemoryBase::SIZE, ..Default::default() };
    memory::allocate(device, bytes, 0, Slot::of(&mut memory));
    memory
}

fn inside(memory: &SP_DeviceMemoryBase, offset: usize) -> SP_DeviceMemoryBase {
    SP_DeviceMemoryBase { opaque: memory.opaque.wrapping_byte_add(offset), ..Default::default() }
}

fn read<const N: usize>(device: &SP_Device, memory: &SP_DeviceMemoryBase) -> [u8; N] {
    let mut bytes = [0xEE; N];
    // SAFETY: the array has that many bytes.
    unsafe { memory::download_now(device, bytes.as_mut_ptr().cast(), memory, N as u64, UNSEEN) };
    bytes
}

#[test]
fn fills_and_copies_reach_inside_an_allocation_in_order() {
    let (device, stream) = open();
    let mut all = allocate(&device, 12);
    memory::fill(&device, &stream, &mut all, 7u8, 12, UNSEEN);
    memory::fill(&device, &stream, &mut inside(&all, 4), 0x0403_0201u32.to_le(), 4, UNSEEN);
    memory::zero(&device, &stream, &mut inside(&all, 1), 2, UNSEEN);
    memory::copy_now(&device, &mut inside(&all, 9), &inside(&all, 5), 2, UNSEEN);
    // SAFETY: the array has one byte.
    unsafe { memory::upload_now(&device, &mut all, [9u8].as_ptr().cast(), 1, UNSEEN) };
    assert_eq!(read(&device, &all), [9, 0, 0, 7, 1, 2, 3, 4, 7, 2, 3, 7]);
    memory::deallocate(&device, &mut all);
}

#[test]
fn work_beyond_an_allocation_and_frees_inside_it_are_refused() {
    let (device, stream) = open();
    let mut all = allocate(&device, 4);
    memory::fill(&device, &stream, &mut all, 1u8, 4, UNSEEN);
    memory::zero(&device, &stream, &mut inside(&all, 1), 4, UNSEEN);
    memory::deallocate(&device, &mut inside(&all, 1));
    assert_eq!(read(&device, &all), [1; 4]);
    assert!(allocate(&device, u64::MAX).opaque.is_null());
}

#[test]
fn pinned_memory_is_filled_once_its_event_is_complete() {
    let (device, stream) = open();
    let (mut all, event, timer) = (allocate(&device, 8), Event::default(), Timer::default());
    assert_eq!(executor::get_event_status(&device, &event), SE_EVENT_COMPLETE);
    let host: *mut c_void = memory::allocate_pinned(&device, 16);
    executor::set_timer::<0>(&device, &stream, &timer, UNSEEN);
    // SAFETY: both halves are in the pinned block, and the second is read after the event.
    let back = unsafe {
        host.cast::<u64>().write(0x1234_5678);
        memory::upload(&device, &stream, &mut all, host, 8, UNSEEN);
        memory::download(&device, &stream, host.byte_add(8), &all, 8, UNSEEN);
        executor::record_event(&device, &stream, &event, UNSEEN);
        executor::block_host_for_event(&device, &event, UNSEEN);
        host.cast::<u64>().add(1).read()
    };
    executor::set_timer::<1>(&device, &stream, &timer, UNSEEN);
    assert_eq!(back, 0x1234_5678);
    assert!(executor::nanoseconds(&timer) > 0);
    memory::deallocate_pinned(&device, host);
}

#[test]
fn an_older_tensorflow_gets_only_the_fields_that_it_has() {
    let (device, _) = open();
    allocate(&device, 1000);
    let struct_size = std::mem::offset_of!(SP_AllocatorStats, bytes_limit);
    let mut figures = SP_AllocatorStats { struct_size, bytes_limit: -1, ..Default::default() };
    assert_eq!(stats::get_allocator_stats(&device, Slot::of(&mut figures)), 1);
    assert!(figures.bytes_in_use >= 1000);
    assert_eq!((figures.struct_size, figures.bytes_limit), (struct_size, -1));

    let (mut free, mut total) = (MaybeUninit::new(0), MaybeUninit::new(0));
    assert_eq!(stats::device_memory_usage(&device, &mut free, &mut total), 1);
    // SAFETY: both were made with a value.
    assert!(unsafe { total.assume_init() - free.assume_init() } >= 1000);
}

#[test]
fn a_panic_stops_at_the_boundary() {
    assert_eq!(logged::<()>(|| panic!("on purpose")), None);
}
