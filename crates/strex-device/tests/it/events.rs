//! The event manager.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};

use strex_device::{ErrorKind, Result};
use strex_sim::Call;

use crate::support::*;

#[test]
fn callbacks_run_in_order_and_a_panic_stops_none() -> Result<()> {
    let rig = rig();
    let (stream, (report, order)) = (rig.device.stream(), mpsc::channel());
    for index in 0..20 {
        stream.zeros::<u8>(1)?;
        let report = report.clone();
        stream.then(move |outcome| {
            report.send((index, outcome.is_ok())).unwrap();
            assert!(index != 7, "a deliberate panic");
        })?;
    }
    stream.synchronize()?;
    assert_eq!(
        Vec::from_iter(order.try_iter()),
        Vec::from_iter((0..20).map(|index| (index, true)))
    );
    rig.finish();
    Ok(())
}

#[test]
fn a_held_stream_delays_no_other_streams_callback() -> Result<()> {
    let rig = rig();
    let ((slow, fast), (report, order)) = (rig.streams(), mpsc::channel());
    rig.sim.hold(slow.handle());
    for (stream, name) in [(&slow, "slow"), (&fast, "fast")] {
        stream.zeros::<u8>(1)?;
        let report = report.clone();
        stream.then(move |_| report.send(name).unwrap())?;
    }
    assert_eq!(order.recv_timeout(PATIENCE), Ok("fast"));
    rig.sim.release(slow.handle());
    assert_eq!(order.recv_timeout(PATIENCE), Ok("slow"));
    Ok(())
}

#[test]
fn waiting_costs_a_bounded_number_of_queries_of_the_oldest_event() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    rig.sim.hold(stream.handle());
    for _ in 0..5 {
        stream.zeros::<u8>(1)?;
        stream.then(drop)?;
    }
    // From here the manager sleeps in the driver, however long the work takes.
    rig.sim.wait_until_blocked(1);
    let calls = rig.sim.calls();
    let oldest = calls.iter().find(|call| call.call == Call::RecordEvent).unwrap().handle;
    let queries: Vec<_> = calls.iter().filter(|call| call.call == Call::QueryEvent).collect();
    assert!(
        (1..5000).contains(&queries.len()) && queries.iter().all(|query| query.handle == oldest)
    );
    rig.sim.release(stream.handle());
    stream.synchronize()?;
    // With nothing awaited it makes no call, even while work is pending.
    stream.zeros::<u8>(1)?;
    rig.sim.clear_calls();
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert_eq!(rig.sim.total_calls(), 0);
    Ok(())
}

#[test]
fn events_are_pooled() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    for round in 0..200u32 {
        assert_eq!(b.download(&a.upload(&[round])?)?, [round]);
    }
    assert!(rig.sim.count(Call::CreateEvent) <= 6, "{}", rig.sim.count(Call::CreateEvent));
    rig.finish();
    Ok(())
}

#[test]
fn ten_thousand_callbacks_each_register_another_and_free_a_buffer() -> Result<()> {
    let rig = rig();
    let (stream, ran) = (rig.device.stream(), Arc::new(AtomicUsize::new(0)));
    rig.sim.hold(stream.handle());
    for _ in 0..10_000 {
        let (buffer, inner, ran) = (stream.zeros::<u8>(1)?, stream.clone(), ran.clone());
        stream.then(move |_| {
            drop(buffer);
            ran.fetch_add(1, SeqCst);
            inner.then(move |_| _ = ran.fetch_add(1, SeqCst)).unwrap();
        })?;
    }
    rig.sim.release(stream.handle());
    stream.synchronize()?;
    stream.synchronize()?;
    assert_eq!((ran.load(SeqCst), rig.device.memory_stats().in_use_bytes), (20_000, 0));
    rig.finish();
    Ok(())
}

#[test]
fn a_callback_may_synchronize_and_drop_the_last_handles() -> Result<()> {
    let Rig { sim, device, mix } = rig();
    let (stream, (report, done)) = (device.new_stream()?, mpsc::channel());
    let handle = stream.handle();
    sim.hold(handle);
    let handles = (stream.zeros::<u8>(1)?, mix, stream.clone(), device);
    stream.then(move |_| {
        handles.2.zeros::<u8>(1).unwrap();
        handles.3.synchronize().unwrap();
        handles.2.zeros::<u8>(1).unwrap();
        drop(handles);
        report.send(()).unwrap();
    })?;
    drop(stream);
    sim.release(handle);
    done.recv_timeout(PATIENCE).unwrap();
    assert!(sim.resources().is_empty(), "{:?}", sim.resources());
    sim.assert_clean();
    Ok(())
}

#[test]
fn a_value_is_dropped_only_after_the_work() -> Result<()> {
    let rig = rig();
    let (stream, value) = (rig.device.stream(), Arc::new(()));
    rig.sim.hold(stream.handle());
    stream.zeros::<u8>(1)?;
    stream.drop_after(value.clone())?;
    rig.sim.wait_until_blocked(1);
    assert_eq!(Arc::strong_count(&value), 2);
    rig.sim.release(stream.handle());
    stream.synchronize()?;
    assert_eq!(Arc::strong_count(&value), 1);
    Ok(())
}

#[test]
fn marks_and_downloads_are_awaited_on_any_executor() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    rig.sim.hold(stream.handle());
    let download = stream.download_async(&stream.upload(&[3u32, 4])?)?;
    let mark = stream.mark()?;
    assert!(!mark.is_complete()?);
    // A future that moves to another executor wakes that one.
    let mut future = mark.clone().into_future();
    assert!(
        std::pin::Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    );
    let waiter = std::thread::spawn(|| block_on(async { future.await.and(download.await) }));
    rig.sim.release(stream.handle());
    assert_eq!(waiter.join().unwrap()?, [3, 4]);
    assert!(mark.is_complete()?);
    Ok(())
}

#[test]
fn a_fault_reaches_every_waiter() -> Result<()> {
    let rig = rig();
    let ((a, b), (report, outcomes)) = (rig.streams(), mpsc::channel());
    let (x, mut y) = (a.zeros::<u32>(1)?, a.zeros::<u32>(1)?);
    rig.sim.fault_on_kernel("mix");
    rig.sim.hold(a.handle());
    rig.mix.run(&a, &mut y, &x)?;
    let (mark, download) = (a.mark()?, b.download_async(&y)?);
    for stream in [&a, &a, &b] {
        let report = report.clone();
        stream.then(move |outcome| report.send(outcome).unwrap())?;
    }
    let awaited = mark.clone();
    let waiters =
        [std::thread::spawn(move || mark.wait()), std::thread::spawn(|| block_on(awaited))];
    rig.sim.release(a.handle());
    let mut all: Vec<_> = (0..3).map(|_| outcomes.recv_timeout(PATIENCE).unwrap()).collect();
    all.extend(waiters.map(|waiter| waiter.join().unwrap()));
    all.extend([
        download.wait().map(drop),
        a.synchronize(),
        rig.device.synchronize(),
        b.alloc::<u8>(1).map(drop),
    ]);
    assert_eq!(
        Vec::from_iter(all.into_iter().map(|outcome| outcome.unwrap_err().kind())),
        [ErrorKind::DeviceLost; 9]
    );
    Ok(())
}

#[test]
fn an_unknown_status_reaches_each_callback_as_an_error() -> Result<()> {
    let rig = rig();
    let (stream, (report, outcomes)) = (rig.device.stream(), mpsc::channel());
    rig.sim.fail_every(Call::QueryEvent, ErrorKind::Driver);
    for _ in 0..3 {
        stream.zeros::<u8>(1)?;
        let report = report.clone();
        stream.then(move |outcome| report.send(outcome).unwrap())?;
    }
    for _ in 0..3 {
        assert_eq!(outcomes.recv_timeout(PATIENCE).unwrap().unwrap_err().kind(), ErrorKind::Driver);
    }
    rig.sim.clear_faults();
    rig.finish();
    Ok(())
}

#[test]
fn a_callback_may_block_on_a_future_of_its_own_stream() -> Result<()> {
    let rig = rig();
    let (stream, (report, outcome)) = (rig.device.stream(), std::sync::mpsc::channel());
    rig.device.stream().then(move |_| {
        let download = stream.upload(&[5u8]).and_then(|x| stream.download_async(&x));
        report.send(download.and_then(block_on)).unwrap();
    })?;
    assert_eq!(outcome.recv_timeout(PATIENCE).unwrap()?, [5]);
    rig.finish();
    Ok(())
}

#[test]
fn a_device_synchronizes_with_the_callbacks_of_dropped_streams() -> Result<()> {
    let rig = rig();
    let (report, outcome) = std::sync::mpsc::channel();
    rig.device.new_stream()?.then(move |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        report.send(()).unwrap();
    })?;
    rig.device.synchronize()?;
    assert_eq!(outcome.try_recv(), Ok(()));
    Ok(())
}

#[test]
fn short_lived_streams_leave_nothing_behind() -> Result<()> {
    let rig = rig();
    let x = rig.device.stream().zeros::<u32>(1)?;
    for _ in 0..300 {
        let stream = rig.device.new_stream()?;
        stream.fill(x.shared_mut(), 1)?;
        stream.then(drop)?;
    }
    eventually("only the main stream is left", || {
        rig.device.synchronize().is_ok() && rig.sim.resources().streams == 1
    });
    rig.finish();
    Ok(())
}

#[test]
fn a_dropped_timeline_waits_for_the_work_behind_its_last_mark() -> Result<()> {
    let sim = strex_sim::Sim::builder().schedule(strex_sim::Schedule::Late).build();
    let executor = sim.platform().open(0)?;
    // SAFETY: the executor is this platform's.
    let hub = unsafe { strex_event::Hub::new(sim.platform(), executor.clone()) };
    let timeline = strex_event::Timeline::new(&hub, strex_device::Priority::Normal)?;
    assert!(format!("{timeline:?}").contains(&format!("{:?}", timeline.last())));
    let address = executor.allocate(4)?;
    for is_marked in [true, false] {
        // SAFETY: the four bytes are allocated, and only this stream uses them.
        unsafe { executor.fill(timeline.handle(), address, &[1], 4) }?;
        timeline.advance();
        if is_marked {
            timeline.mark()?;
        }
    }
    drop(timeline);
    assert_eq!(sim.pending(), 0);
    Ok(())
}
