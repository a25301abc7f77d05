//! The executor's table, and its streams, events and timers. An `SP_Stream` is a boxed [`Stream`].

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use strex::{Mark, Priority, Result, Stream, Timestamp};

use crate::abi::*;
use crate::boundary::{attempt, invalid, logged, with_status};
use crate::{memory, stats};

/// The mark of the last record. An event that was never recorded is complete.
#[derive(Default)]
pub(crate) struct Event(Mutex<Option<Mark>>);

impl Event {
    fn mark(&self) -> Option<Mark> {
        self.0.lock().clone()
    }
}

/// A start and a stop.
#[derive(Default)]
pub(crate) struct Timer(Mutex<[Option<Timestamp>; 2]>);

pub(crate) fn callbacks() -> SP_StreamExecutor {
    SP_StreamExecutor {
        allocate: Some(memory::allocate),
        deallocate: Some(memory::deallocate),
        host_memory_allocate: Some(memory::allocate_pinned),
        host_memory_deallocate: Some(memory::deallocate_pinned),
        get_allocator_stats: Some(stats::get_allocator_stats),
        device_memory_usage: Some(stats::device_memory_usage),
        create_stream: Some(create_stream),
        create_stream_with_options: Some(create_stream_with_options),
        destroy_stream: Some(destroy),
        create_stream_dependency: Some(create_stream_dependency),
        get_stream_status: Some(get_stream_status),
        create_event: Some(create),
        destroy_event: Some(destroy),
        get_event_status: Some(get_event_status),
        record_event: Some(record_event),
        wait_for_event: Some(wait_for_event),
        create_timer: Some(create),
        destroy_timer: Some(destroy),
        start_timer: Some(set_timer::<0>),
        stop_timer: Some(set_timer::<1>),
        memcpy_dtoh: Some(memory::download),
        memcpy_htod: Some(memory::upload),
        memcpy_dtod: Some(memory::copy),
        sync_memcpy_dtoh: Some(memory::download_now),
        sync_memcpy_htod: Some(memory::upload_now),
        sync_memcpy_dtod: Some(memory::copy_now),
        block_host_for_event: Some(block_host_for_event),
        block_host_until_done: Some(block_host_until_done),
        synchronize_all_activity: Some(synchronize_all_activity),
        mem_zero: Some(memory::zero),
        memset: Some(memory::fill::<u8>),
        memset32: Some(memory::fill::<u32>),
        host_callback: Some(host_callback),
        ..Default::default()
    }
}

pub(crate) extern "C" fn create<T: Default>(
    _: &SP_Device,
    out: &mut MaybeUninit<Box<T>>,
    _: Status,
) {
    out.write(Box::default());
}

pub(crate) extern "C" fn destroy<T>(_: &SP_Device, object: Option<Box<T>>) {
    logged(|| {
        drop(object);
        Ok(())
    });
}

extern "C" fn create_stream(
    device: &SP_Device,
    out: &mut MaybeUninit<Box<Stream>>,
    status: Status,
) {
    create_stream_with_options(device, None, out, status);
}

extern "C" fn create_stream_with_options(
    device: &SP_Device,
    options: Option<&SP_StreamOptions>,
    out: &mut MaybeUninit<Box<Stream>>,
    status: Status,
) {
    attempt(status, || {
        let opened = device.opened()?;
        let priority = options.filter(|options| options.has_priority != 0);
        let stream = match priority.map_or(0, |options| options.priority) {
            // Tensors are allocated for the main stream, and TensorFlow computes on its first one.
            0 if !opened.main_stream_is_taken.swap(true, Relaxed) => opened.device.stream(),
            0 => opened.device.new_stream()?,
            // As on CUDA, a lower number goes first.
            ..0 => opened.device.new_stream_with_priority(Priority::High)?,
            1.. => opened.device.new_stream_with_priority(Priority::Low)?,
        };
        out.write(Box::new(stream));
        Ok(())
    });
}

extern "C" fn create_stream_dependency(
    _: &SP_Device,
    later: &Stream,
    first: &Stream,
    status: Status,
) {
    attempt(status, || later.wait_for(&first.mark()?));
}

extern "C" fn get_stream_status(_: &SP_Device, stream: &Stream, status: Status) {
    attempt(status, || stream.mark()?.is_complete());
}

pub(crate) extern "C" fn get_event_status(_: &SP_Device, event: &Event) -> SE_EventStatus {
    match logged(|| event.mark().map_or(Ok(true), |mark| mark.is_complete())) {
        Some(true) => SE_EVENT_COMPLETE,
        Some(false) => SE_EVENT_PENDING,
        None => SE_EVENT_ERROR,
    }
}

pub(crate) extern "C" fn record_event(
    _: &SP_Device,
    stream: &Stream,
    event: &Event,
    status: Status,
) {
    attempt(status, || stream.mark().map(|mark| *event.0.lock() = Some(mark)));
}

extern "C" fn wait_for_event(_: &SP_Device, stream: &Stream, event: &Event, status: Status) {
    attempt(status, || event.mark().map_or(Ok(()), |mark| stream.wait_for(&mark)));
}

pub(crate) extern "C" fn block_host_for_event(_: &SP_Device, event: &Event, status: Status) {
    attempt(status, || event.mark().map_or(Ok(()), |mark| mark.wait()));
}

extern "C" fn block_host_until_done(_: &SP_Device, stream: &Stream, status: Status) {
    attempt(status, || stream.synchronize());
}

extern "C" fn synchronize_all_activity(device: &SP_Device, status: Status) {
    attempt(status, || device.get()?.synchronize());
}

pub(crate) extern "C" fn set_timer<const END: usize>(
    _: &SP_Device,
    stream: &Stream,
    timer: &Timer,
    status: Status,
) {
    attempt(status, || stream.timestamp().map(|now| timer.0.lock()[END] = Some(now)));
}

pub(crate) extern "C" fn nanoseconds(timer: &Timer) -> u64 {
    let elapsed = logged(|| match &*timer.0.lock() {
        [Some(start), Some(stop)] => stop.since(start),
        _ => Err(invalid("a timer was read before it was started and stopped")),
    });
    elapsed.map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// # Safety
///
/// `callback` may be called once with `argument`, on any thread.
unsafe extern "C" fn host_callback(
    _: &SP_Device,
    stream: &Stream,
    callback: StatusCallback,
    argument: *mut c_void,
) -> u8 {
    let argument = argument as usize;
    let call = move |reached: Result<()>| {
        logged(|| {
            // Skip the callback after a fault. TensorFlow would take the call to mean that the work
            // before it succeeded.
            reached?;
            // SAFETY: this is the one call, with a valid status.
            with_status(|_, status| unsafe { callback(argument as _, status) })
        });
    };
    logged(|| stream.then(call)).is_some().into()
}
