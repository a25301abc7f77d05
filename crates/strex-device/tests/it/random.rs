//! Seeded random programs, against a model that runs them in program order.
//!
//! A program has up to three devices on up to three cards, with up to eight streams each. One in four
//! has several threads, which share the devices and the streams but keep their own buffers. Most have
//! little memory, so that allocations climb the whole ladder and small transfers go in pieces. A few
//! have buffers of several megabytes instead.
//!
//! `STREX_RANDOM_PROGRAMS` sets how many run.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use strex_device::{
    AllocatorPolicy, Buffer, Device, Download, ErrorKind, Graph, GraphPool, MemoryKind, Options,
    PinnedBuffer, Result, Stream,
};
use strex_sim::{Call, Card, Schedule, Sim};

use crate::support::*;

/// What an operation does to the model, whose arrays are named by their index.
#[derive(Clone)]
enum Effect {
    Set(usize, usize, Vec<u32>),
    Combine { into: (usize, usize), from: (usize, Range<usize>), by: fn(u32, u32) -> u32 },
}

/// One device, with what a thread holds on it.
struct Side {
    device: Device,
    mix: Mix,
    streams: Vec<Stream>,
    /// A capture in a pool has each of its two runs start from a copy of this list.
    buffers: Vec<(usize, Arc<Buffer<u32>>)>,
    pinned: Option<(usize, PinnedBuffer<u32>)>,
    graphs: Vec<(Graph, Vec<Effect>)>,
    pool: Arc<GraphPool>,
}

/// One thread's part of a program.
struct Program {
    seed: u64,
    rng: Rng,
    /// The most elements in a buffer.
    longest: usize,
    sides: Vec<Side>,
    /// A growable buffer's array does not shrink, since graphs may go on using the rest.
    model: Vec<Vec<u32>>,
    downloads: Vec<(Download<u32>, Vec<u32>)>,
}

/// How many times the usual size a program's buffers and limits are.
fn scale(seed: u64) -> u64 {
    if seed % 1000 == 99 { 4096 } else { 1 }
}

pub(crate) fn machine(seed: u64) -> Sim {
    let card = Card::h100().with_page_size(KIB * scale(seed));
    let second =
        if seed.is_multiple_of(2) { card.clone() } else { card.clone().without_peer_access() };
    let schedule = [Schedule::Late, Schedule::Random, Schedule::Random][seed as usize % 3];
    let cards = Sim::builder().card(card.clone()).card(second).card(card);
    cards.seed(seed).schedule(schedule).log_capacity(0).build()
}

/// Runs a program. Running out of memory skips a step; any other error ends the program.
pub(crate) fn run(sim: &Sim, seed: u64, steps: usize, threads: usize) -> Result<()> {
    let (mut rng, unit) = (Rng::with_seed(seed), KIB * scale(seed));
    // Another thread could take the last pinned memory in the middle of an upload, which the model
    // cannot follow.
    let pinned = if threads == 1 { rng.u64(1..64) } else { 1024 };
    let options = Options::new()
        .memory_cap(rng.u64(6..24) * unit * threads as u64)
        .pinned_limit(pinned * unit)
        .allow_growth(rng.u8(..4) > 0)
        .memory_kind(if rng.bool() { MemoryKind::Pages } else { MemoryKind::Regions })
        .allocator_policy(if rng.u8(..4) > 0 {
            AllocatorPolicy::Tight
        } else {
            AllocatorPolicy::TensorFlow
        });
    let mut devices = Vec::new();
    for index in 0..[1, 1, 2, 2, 3][rng.usize(..5)] {
        let card = if rng.u8(..5) == 0 { 0 } else { index };
        let device = Device::open_with(sim.platform(), card, options.clone())?;
        let mut streams =
            (0..rng.usize(1..8)).map(|_| device.new_stream()).collect::<Result<Vec<_>>>()?;
        streams.push(device.stream());
        devices.push((Mix::new(&device)?, Arc::new(GraphPool::new(&device)), device, streams));
    }
    let mut programs = Vec::from_iter((0..threads).map(|_| {
        let sides = devices.iter().cloned().map(|(mix, pool, device, streams)| Side {
            device,
            mix,
            streams,
            buffers: Vec::new(),
            pinned: None,
            graphs: Vec::new(),
            pool,
        });
        let (longest, model, downloads) = (600 * scale(seed) as usize, Vec::new(), Vec::new());
        Program { seed, rng: rng.fork(), longest, sides: sides.collect(), model, downloads }
    }));
    drop(devices);
    let steps = if scale(seed) == 1 { steps / threads } else { 20 };
    std::thread::scope(|scope| {
        let (first, others) = programs.split_first_mut().unwrap();
        let others =
            Vec::from_iter(others.iter_mut().map(|other| scope.spawn(|| other.run(steps))));
        first.run(steps)?;
        others.into_iter().try_for_each(|other| other.join().unwrap())
    })?;
    programs.into_iter().try_for_each(Program::check)
}

impl Program {
    fn run(&mut self, steps: usize) -> Result<()> {
        (0..steps).try_for_each(|_| match self.step() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(()),
            outcome => outcome,
        })
    }

    fn check(mut self) -> Result<()> {
        for (download, expected) in self.downloads.drain(..) {
            assert!(download.wait()? == expected, "seed {}", self.seed);
        }
        for side in &mut self.sides {
            side.graphs.clear();
            if let Some((name, pinned)) = side.pinned.take() {
                assert!(pinned.read()? == self.model[name], "seed {}", self.seed);
            }
        }
        for side in &self.sides {
            for (name, buffer) in &side.buffers {
                let stream = self.rng.choice(&side.streams).unwrap();
                assert!(
                    stream.download(&**buffer)? == self.model[*name][..buffer.len()],
                    "seed {}",
                    self.seed
                );
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let at = self.rng.usize(..self.sides.len());
        let pick = self.rng.usize(..self.sides[at].streams.len());
        let stream = self.sides[at].streams[pick].clone();
        let (choice, which) = (self.rng.u8(..100), self.rng.usize(..1000));
        let effects = match choice {
            0..51 => Vec::from_iter(self.capturable(at, &stream)?),
            51..57 => Vec::from_iter(self.grow_or_shrink(at, &stream)?),
            57..60 => Vec::from_iter(self.use_pinned_on_the_host(at)?),
            60..67 => self.capture(at, &stream)?,
            67..75 => Vec::from_iter(self.copy_between_cards(&stream)?),
            _ => {
                let Side { device, streams, buffers, graphs, .. } = &mut self.sides[at];
                let buffer = which % buffers.len().max(1);
                match choice {
                    75..78 if !buffers.is_empty() => {
                        let (name, buffer) = &buffers[buffer];
                        assert!(
                            stream.download(&**buffer)? == self.model[*name][..buffer.len()],
                            "seed {}",
                            self.seed
                        );
                        Vec::new()
                    }
                    78..85 if !graphs.is_empty() => {
                        let (graph, effects) = &graphs[which % graphs.len()];
                        stream.replay(graph)?;
                        effects.clone()
                    }
                    85..88 if !graphs.is_empty() => {
                        drop_and_none(graphs.swap_remove(which % graphs.len()))
                    }
                    88..92 if !buffers.is_empty() && self.downloads.len() < 4 => {
                        let (name, buffer) = &buffers[buffer];
                        self.downloads.push((
                            stream.download_async(&**buffer)?,
                            self.model[*name][..buffer.len()].to_vec(),
                        ));
                        Vec::new()
                    }
                    92..95
                        if !buffers.is_empty()
                            && graphs.is_empty()
                            && buffers[buffer].1.len() > 1
                            && buffers[buffer].1.len() == buffers[buffer].1.capacity() =>
                    {
                        let (name, head) = &mut buffers[buffer];
                        let cut = self.rng.usize(1..head.len());
                        let (tail, values) = (
                            Arc::get_mut(head).unwrap().split_off(cut)?,
                            self.model[*name].split_off(cut),
                        );
                        buffers.push((self.model.len(), tail.into()));
                        self.model.push(values);
                        Vec::new()
                    }
                    95..97 => {
                        drop_and_none(std::mem::replace(&mut streams[pick], device.new_stream()?))
                    }
                    97 => drop_and_none(device.trim()?),
                    98 => drop_and_none(stream.mark()?.is_complete()?),
                    99 => drop_and_none(stream.synchronize()),
                    _ => Vec::new(),
                }
            }
        };
        effects.into_iter().for_each(|effect| self.apply(effect));
        Ok(())
    }

    fn apply(&mut self, effect: Effect) {
        let (name, start, values, by): (_, _, _, fn(u32, u32) -> u32) = match effect {
            Effect::Set(name, start, values) => (name, start, values, |_, new| new),
            Effect::Combine { into, from, by } => {
                (into.0, into.1, self.model[from.0][from.1].to_vec(), by)
            }
        };
        self.model[name][start..]
            .iter_mut()
            .zip(values)
            .for_each(|(old, new)| *old = by(*old, new));
    }

    fn capturable(&mut self, at: usize, stream: &Stream) -> Result<Option<Effect>> {
        let (rng, Side { mix, buffers, pinned, .. }) = (&mut self.rng, &mut self.sides[at]);
        let choice = rng.u8(..16);
        if buffers.len() < 2 || choice < 3 {
            let values = Vec::from_iter(
                (0..rng.usize(1..self.longest)).map(|i| i as u32 ^ self.model.len() as u32),
            );
            buffers.push((self.model.len(), stream.upload(&values)?.into()));
            self.model.push(vec![0; values.len()]);
            return Ok(Some(Effect::Set(self.model.len() - 1, 0, values)));
        }
        rng.shuffle(buffers);
        let [(into, y), (from, x), ..] = &mut buffers[..] else { unreachable!("there are two") };
        let ((into, y), (from, x)) = match pinned {
            Some((name, pinned)) if choice == 14 => {
                ((*name, pinned.view_mut(..)?), (*from, x.view(..)?))
            }
            Some((name, pinned)) if choice == 15 => {
                ((*into, y.shared_mut()), (*name, pinned.view(..)?))
            }
            _ => ((*into, y.shared_mut()), (*from, x.view(..)?)),
        };
        let most = y.len().min(x.len());
        let len = if rng.u8(..4) == 0 { most } else { rng.usize(1..=most) };
        let (to, source) = (rng.usize(..=y.len() - len), rng.usize(..=x.len() - len));
        let (y, x) = (y.view_mut(to..to + len)?, x.view(source..source + len)?);
        let combine =
            |by| Some(Effect::Combine { into: (into, to), from: (from, source..source + len), by });
        match choice {
            3..6 => {
                buffers.swap_remove(0);
                Ok(None)
            }
            6 => stream
                .fill(y, len as u32)
                .map(|()| Some(Effect::Set(into, to, vec![len as u32; len]))),
            8 if len >= 3 => {
                let (value, y) = ([rng.u32(..), rng.u32(..), 3], y);
                stream.fill(y.view_mut(..len / 3 * 3)?.cast()?, value)?;
                Ok(Some(Effect::Set(into, to, value.repeat(len / 3))))
            }
            9 => {
                let first = rng.u32(..1 << 31);
                let values = Vec::from_iter(first..first + len as u32);
                stream.upload_into(y, &values).map(|()| Some(Effect::Set(into, to, values)))
            }
            7 | 14 | 15 if rng.bool() => stream.copy(y, x).map(|()| combine(|_, new| new)),
            _ => mix.run(stream, y, x).map(|()| combine(mixed)),
        }
    }

    /// Makes a growable buffer, or resizes one, and fills what it gains.
    fn grow_or_shrink(&mut self, at: usize, stream: &Stream) -> Result<Option<Effect>> {
        let (buffers, capacity) = (&mut self.sides[at].buffers, 2 * self.longest);
        let (len, value) = (self.rng.usize(1..capacity), self.rng.u32(..));
        let found = buffers.iter().position(|(_, buffer)| buffer.capacity() > buffer.len());
        let (index, kept) = match found.filter(|_| self.rng.u8(..5) > 0) {
            Some(index) => (index, buffers[index].1.len().min(len)),
            None => {
                buffers.push((self.model.len(), stream.alloc_growable(len, capacity)?.into()));
                self.model.push(vec![0; capacity]);
                (buffers.len() - 1, 0)
            }
        };
        let (name, buffer) = (buffers[index].0, Arc::get_mut(&mut buffers[index].1).unwrap());
        stream.resize(buffer, len)?;
        stream.fill(buffer.view_mut(kept..)?, value)?;
        Ok(Some(Effect::Set(name, kept, vec![value; len - kept])))
    }

    /// Checks the pinned buffer, which is made if there is none, and overwrites it.
    fn use_pinned_on_the_host(&mut self, at: usize) -> Result<Option<Effect>> {
        let (Side { device, pinned, .. }, value) = (&mut self.sides[at], self.rng.u32(..));
        if let Some((name, held)) = pinned {
            assert!(held.read_with(|got| got == self.model[*name])?, "seed {}", self.seed);
        } else {
            *pinned = Some((self.model.len(), device.alloc_pinned(50)?));
            self.model.push(vec![0; 50]);
        }
        let (name, held) = pinned.as_mut().unwrap();
        held.write_with(|all| all.fill(value))?;
        Ok(Some(Effect::Set(*name, 0, vec![value; 50])))
    }

    /// Some steps for a capture, on one stream or several. A step may replay another graph if it `nests`.
    fn captured_steps(&mut self, at: usize, stream: &Stream, nests: bool) -> Result<Vec<Effect>> {
        let (forks, mut effects) = (self.rng.bool(), Vec::new());
        for _ in 0..self.rng.usize(..12) {
            let Side { streams, graphs, .. } = &self.sides[at];
            let stream = self.rng.choice(streams).filter(|_| forks).unwrap_or(stream).clone();
            match self
                .rng
                .choice(graphs)
                .filter(|inner| nests && inner.1.len() < 30 && self.rng.u8(..4) == 0)
            {
                Some((graph, inner)) => {
                    stream.replay(graph).map(|()| effects.extend_from_slice(inner))?
                }
                None => effects.extend(self.capturable(at, &stream)?),
            }
        }
        Ok(effects)
    }

    /// Captures some steps, and replays them at once, which gives their new buffers contents.
    fn capture(&mut self, at: usize, stream: &Stream) -> Result<Vec<Effect>> {
        let first_new = self.model.len();
        let captured = if self.rng.bool() {
            stream.capture(|| self.captured_steps(at, stream, true))
        } else {
            let (rng, Side { pool, buffers, .. }) = (self.rng.clone(), &self.sides[at]);
            let (pool, buffers) = (pool.clone(), buffers.clone());
            let captured = stream.capture_in(&pool, || {
                (self.rng, self.sides[at].buffers) = (rng.clone(), buffers.clone());
                self.model.truncate(first_new);
                let effects = self.captured_steps(at, stream, false);
                let left = std::mem::replace(&mut self.sides[at].buffers, buffers.clone());
                effects.map(|effects| (effects, left))
            });
            captured.map(|(graph, (effects, left))| {
                self.sides[at].buffers = left;
                (graph, effects)
            })
        };
        let replayed =
            captured.and_then(|(graph, effects)| stream.replay(&graph).map(|()| (graph, effects)));
        let (graph, effects) = replayed
            .inspect_err(|_| self.sides[at].buffers.retain(|(name, _)| *name < first_new))?;
        self.sides[at].graphs.push((graph, effects.clone()));
        Ok(effects)
    }

    fn copy_between_cards(&mut self, stream: &Stream) -> Result<Option<Effect>> {
        let (from, into) = (self.rng.usize(..self.sides.len()), self.rng.usize(..self.sides.len()));
        let (Some((into, y)), Some((from, x))) =
            (self.sides[into].buffers.first(), self.sides[from].buffers.last())
        else {
            return Ok(None);
        };
        if into == from {
            return Ok(None);
        }
        let len = y.len().min(x.len());
        stream.copy(y.shared_mut().view_mut(..len)?, x.view(..len)?)?;
        Ok(Some(Effect::Combine { into: (*into, 0), from: (*from, 0..len), by: |_, new| new }))
    }
}

fn drop_and_none<T>(_: T) -> Vec<Effect> {
    Vec::new()
}

#[test]
fn random_programs_have_no_race_and_match_the_model() {
    let count = std::env::var("STREX_RANDOM_PROGRAMS").map_or(300, |count| count.parse().unwrap());
    let seen = [
        Call::WaitEvent,
        Call::LaunchGraph,
        Call::Unmap,
        Call::Free,
        Call::CopyFromPeer,
        Call::SetFrontier,
        Call::RecordGraph,
    ]
    .map(|call| (call, AtomicU64::new(0)));
    let check = |seed: u64| {
        let sim = machine(seed);
        let threads = if seed % 8 < 6 { 1 } else { 2 + seed as usize / 8 % 3 };
        let outcome = run(&sim, seed, 120, threads);
        sim.assert_clean();
        outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(sim.resources().is_empty(), "seed {seed}: {:?}", sim.resources());
        seen.iter().for_each(|(call, total)| _ = total.fetch_add(sim.count(*call), Relaxed));
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let next = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..cores {
            let seeds = || std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            scope.spawn(move || seeds().take_while(|&seed| seed < count).for_each(check));
        }
    });
    let is_common = |(_, total): &(Call, AtomicU64)| total.load(Relaxed) >= count / 4;
    assert!(seen.iter().all(is_common), "the programs are too tame: {seen:?}");
}

#[test]
fn a_seed_gives_the_same_calls_every_time() {
    let calls = |seed| {
        let sim = machine(seed);
        run(&sim, seed, 120, 1).unwrap();
        sim.counts()
    };
    (0..20).for_each(|seed| assert_eq!(calls(seed), calls(seed), "seed {seed}"));
}
