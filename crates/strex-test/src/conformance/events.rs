//! Marks, timestamps, callbacks and futures.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::rig::{Check, Checked, Rig, ensure, equal, fail, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("event/marks", marks),
    ("event/mark-that-a-thread-sleeps-on", mark_that_a_thread_sleeps_on),
    ("event/timestamps", timestamps),
    ("event/callbacks", callbacks),
    ("event/callbacks-that-use-strex", callbacks_that_use_strex),
    ("event/drop-after", drop_after),
    ("event/futures", futures),
];

fn marks(rig: &Rig) -> Checked {
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    slow.bump(stream, &x)?;
    let mark = stream.mark()?;
    other.wait_for(&mark)?;
    other.mark()?.wait()?;
    ensure(mark.is_complete()?, "a stream got past a mark that is pending")?;
    slow.bump(stream, &x)?;
    // Queries alone must see it complete.
    let mark = stream.mark()?;
    while !mark.is_complete()? {
        thread::sleep(Duration::from_micros(100));
    }
    same("work before a complete mark", &other.download(&x)?, &ramp(2))
}

/// HIP locks an event while a thread sleeps on it, which must not keep others from the mark.
fn mark_that_a_thread_sleeps_on(rig: &Rig) -> Checked {
    let (stream, other, slow) = (&rig.stream, rig.device.new_stream()?, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    (0..4).try_for_each(|_| slow.bump(stream, &x))?;
    let mark = stream.mark()?;
    let (send, woken) = mpsc::channel();
    mark.then(move |outcome| _ = send.send(outcome))?;
    // Long enough for the callback's thread to stop spinning.
    thread::sleep(Duration::from_millis(1));
    mark.is_complete()?;
    slow.bump(&other, &x)?;
    woken.recv().map_err(fail)??;
    ensure(mark.is_complete()?, "a mark is pending after its callback")?;
    same("work that followed the mark", &other.download(&x)?, &ramp(5))
}

fn timestamps(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    let (wall, start) = (Instant::now(), stream.timestamp()?);
    slow.bump(stream, &x)?;
    let middle = stream.timestamp()?;
    slow.bump(stream, &x)?;
    let end = stream.timestamp()?;
    let (part, whole, wall) = (middle.since(&start)?, end.since(&start)?, wall.elapsed());
    ensure(
        !part.is_zero() && part < whole && whole < 2 * wall + Duration::from_millis(10),
        format_args!("one kernel took {part:?} and two took {whole:?}, in {wall:?} on the host"),
    )?;
    equal("the time back to an earlier point", start.since(&end)?, Duration::ZERO)
}

fn callbacks(rig: &Rig) -> Checked {
    let (stream, slow, (sender, results)) = (&rig.stream, rig.slow()?, mpsc::channel());
    let x = stream.upload(&ramp(0))?;
    for _ in 0..3 {
        let (data, done) = (sender.clone(), sender.clone());
        slow.bump(stream, &x)?;
        stream.download_async(&x)?.then(move |x| _ = data.send(x.map(|x| x[0])))?;
        stream.then(move |outcome| _ = done.send(outcome.map(|()| 0)))?;
    }
    stream.synchronize()?;
    let results = results.try_iter().collect::<strex::Result<Vec<_>>>()?;
    same("the callbacks before a synchronize", &results, &[1, 0, 2, 0, 3, 0])
}

fn callbacks_that_use_strex(rig: &Rig) -> Checked {
    let (stream, (sender, result)) = (rig.stream.clone(), mpsc::channel());
    let x = stream.upload(&ramp(0))?;
    stream.mark()?.then(move |outcome| {
        let again = sender.clone();
        let nested = outcome.and_then(|()| {
            let copy = stream.upload(&stream.download(&x)?)?;
            stream.download_async(&copy)?.then(move |data| _ = again.send(data))
        });
        nested.unwrap_or_else(|error| _ = sender.send(Err(error)));
    })?;
    let data = result.recv().map_err(|_| fail("a callback was dropped and never run"))?;
    same("a callback's callback's data", &data?, &ramp(0))
}

fn drop_after(rig: &Rig) -> Checked {
    let (_pending, value) = (rig.stream.upload(&ramp(0))?, Arc::new(()));
    rig.stream.drop_after(value.clone())?;
    rig.stream.synchronize()?;
    equal("the number of owners after a synchronize", Arc::strong_count(&value), 1)
}

fn futures(rig: &Rig) -> Checked {
    let (stream, slow) = (&rig.stream, rig.slow()?);
    let x = stream.upload(&ramp(0))?;
    block_on(async {
        slow.bump(stream, &x)?;
        let mark = stream.mark()?;
        mark.clone().await?;
        ensure(mark.is_complete()?, "an awaited mark is pending")?;
        slow.bump(stream, &x)?;
        same("an awaited download", &stream.download_async(&x)?.await?, &ramp(2))
    })
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}
