//! Several threads that share streams, buffers and too little memory.
//!
//! A seed fixes what each thread does, but not how the threads interleave. `STREX_STRESS_ROUNDS` sets
//! how many seeds run.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use strex_device::{Buffer, Device, ErrorKind, Grid, Kernel, MemoryKind, Options, Result, Stream};

use crate::random::machine;
use crate::support::*;

const THREADS: u64 = 4;
const STEPS: usize = 150;

/// A buffer, with what it must hold.
type Known = (Buffer<u32>, Vec<u32>);

struct Shared {
    device: Device,
    mix: Mix,
    increment: Kernel,
    streams: Mutex<Vec<Stream>>,
    /// Whoever takes a buffer out has it alone, so its contents stay known.
    buffers: Mutex<Vec<Known>>,
    /// Every thread writes this at once, and counts its writes in `increments`.
    counter: Buffer<u32>,
    increments: AtomicU32,
    unfinished_callbacks: AtomicU32,
}

impl Shared {
    fn stream(&self, rng: &mut Rng) -> Stream {
        rng.choice(self.streams.lock().unwrap().iter()).unwrap().clone()
    }

    /// One of the buffers, or a new one.
    fn take(&self, rng: &mut Rng) -> Result<Known> {
        let mut buffers = self.buffers.lock().unwrap();
        if let Some(index) = rng.choice(0..buffers.len()).filter(|_| rng.bool()) {
            return Ok(buffers.swap_remove(index));
        }
        drop(buffers);
        let values = Vec::from_iter((0..rng.usize(2..600)).map(|_| rng.u32(..)));
        Ok((self.stream(rng).upload(&values)?, values))
    }

    fn put(&self, known: Known) {
        let mut buffers = self.buffers.lock().unwrap();
        buffers.push(known);
        let _oldest = (buffers.len() > 4).then(|| buffers.remove(0));
    }

    fn queue_increment(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the kernel writes the counter's one element.
        unsafe { stream.launch(&self.increment, Grid::linear(1), (self.counter.shared_mut(),)) }
    }

    fn step(self: &Arc<Self>, rng: &mut Rng) -> Result<()> {
        let (stream, (mut y, mut values)) = (self.stream(rng), self.take(rng)?);
        let mix_in = |values: &mut [u32], x: &[u32]| {
            values.iter_mut().zip(x).for_each(|(y, &x)| *y = mixed(*y, x))
        };
        match rng.u8(..20) {
            0..6 => {
                let (x, read) = self.take(rng)?;
                let mix = if rng.u8(..8) == 0 { Mix::new(&self.device)? } else { self.mix.clone() };
                mix.run(&stream, &mut y, &x)?;
                mix_in(&mut values, &read);
            }
            6..9 => {
                self.queue_increment(&stream)?;
                self.increments.fetch_add(1, Relaxed);
            }
            9 | 10 => {
                let constant = values.clone();
                let (graph, ()) = stream.capture(|| {
                    drop(stream.zeros::<u32>(constant.len())?);
                    self.mix.run(&stream, &mut y, &stream.upload(&constant)?)?;
                    self.queue_increment(&stream)
                })?;
                for _ in 0..rng.u8(..3) {
                    self.stream(rng).replay(&graph)?;
                    self.increments.fetch_add(1, Relaxed);
                    mix_in(&mut values, &constant);
                }
            }
            11 | 12 => {
                let (download, shared, mut rng) =
                    (stream.download_async(&y)?, self.clone(), rng.fork());
                self.unfinished_callbacks.fetch_add(1, Relaxed);
                return download.then(move |data| {
                    assert_eq!(data.unwrap(), values);
                    shared.put((y, values));
                    shared.step_unless_full(&mut rng);
                    shared.unfinished_callbacks.fetch_sub(1, Relaxed);
                });
            }
            13 => {
                let mut pinned = self.device.alloc_pinned(y.len())?;
                stream.copy(&mut pinned, &y)?;
                assert_eq!(pinned.read()?, values);
                values.reverse();
                pinned.write()?.reverse();
                self.stream(rng).copy(&mut y, &pinned)?;
            }
            14 if y.len() > 1 => {
                let cut = rng.usize(1..y.len());
                self.put((y.split_off(cut)?, values.split_off(cut)));
            }
            15 => stream.raw(&mut y, |raw, _| raw.scratch::<u32>(100).map(drop))??,
            16 => {
                let new = self.device.new_stream()?;
                let mut streams = self.streams.lock().unwrap();
                streams.push(new);
                streams.remove(1);
            }
            17 => drop(self.device.trim()?),
            18 => assert_eq!(block_on(stream.download_async(&y)?)?, values),
            _ => assert_eq!(stream.download(&y)?, values),
        }
        self.put((y, values));
        Ok(())
    }

    fn step_unless_full(self: &Arc<Self>, rng: &mut Rng) {
        if let Err(error) = self.step(rng) {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        }
    }
}

fn stress(device: Device, seed: u64) -> Result<()> {
    let shared = Arc::new(Shared {
        mix: Mix::new(&device)?,
        // SAFETY: `queue_increment` gives it one element.
        increment: device.rust_kernel("increment", |_, (n,): (*mut u32,)| unsafe { *n += 1 })?,
        streams: Mutex::new(vec![device.stream(), device.new_stream()?, device.new_stream()?]),
        buffers: Mutex::default(),
        counter: device.stream().zeros(1)?,
        increments: AtomicU32::new(0),
        unfinished_callbacks: AtomicU32::new(0),
        device,
    });
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let (shared, mut rng) = (&shared, Rng::with_seed(seed * THREADS + thread));
            scope.spawn(move || (0..STEPS).for_each(|_| shared.step_unless_full(&mut rng)));
        }
    });
    eventually("every callback has let go", || Arc::strong_count(&shared) == 1);
    let shared = Arc::into_inner(shared).unwrap();
    assert_eq!(shared.unfinished_callbacks.into_inner(), 0, "a callback failed, seed {seed}");
    let stream = shared.device.stream();
    assert_eq!(stream.download(&shared.counter)?, [shared.increments.into_inner()], "seed {seed}");
    for (buffer, values) in shared.buffers.into_inner().unwrap() {
        assert_eq!(stream.download(&buffer)?, values, "seed {seed}");
    }
    drop(shared.counter);
    shared.device.trim()?;
    assert_eq!(shared.device.memory_stats().reserved_bytes, 0, "seed {seed}");
    Ok(())
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("STREX_STRESS_ROUNDS").map_or(6, |count| count.parse().unwrap())
}

fn tight(seed: u64) -> Options {
    let kind = if seed.is_multiple_of(2) { MemoryKind::Pages } else { MemoryKind::Regions };
    Options::new().memory_cap((12 + seed % 5 * 4) * KIB).memory_kind(kind)
}

#[test]
fn threads_that_share_everything_never_race_on_the_simulator() -> Result<()> {
    for seed in seeds() {
        let sim = machine(seed);
        let outcome = stress(Device::open_with(sim.platform(), 0, tight(seed))?, seed);
        sim.assert_clean();
        outcome?;
        eventually("all is released", || sim.resources().is_empty());
    }
    Ok(())
}

#[test]
fn threads_that_share_everything_get_the_right_results_on_the_host() -> Result<()> {
    for seed in seeds() {
        let options = tight(seed).memory_kind(MemoryKind::Regions);
        stress(Device::open_with(strex_host::new_platform(), 0, options)?, seed)?;
    }
    Ok(())
}

#[test]
fn threads_never_run_out_while_their_live_buffers_fit() -> Result<()> {
    for seed in seeds() {
        let sim = machine(seed);
        // Each thread holds one buffer of up to 4 KiB, which can touch five pages of 1 KiB.
        let options = Options::new().memory_cap(THREADS * 5 * KIB).memory_kind(MemoryKind::Pages);
        let device = Device::open_with(sim.platform(), 0, options)?;
        let streams = [device.stream(), device.new_stream()?];
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                let (streams, mut rng) = (&streams, Rng::with_seed(seed * THREADS + thread));
                scope.spawn(move || {
                    for _ in 0..STEPS {
                        let mut x = streams[rng.usize(..2)].alloc(rng.usize(1..=1024)).unwrap();
                        streams[rng.usize(..2)].fill(&mut x, 1u32).unwrap();
                        std::thread::yield_now();
                    }
                });
            }
        });
        sim.assert_clean();
    }
    Ok(())
}
