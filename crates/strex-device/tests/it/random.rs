//! Seeded random programs, against a model that runs them in program order.
//!
//! `STREX_RANDOM_PROGRAMS` sets how many run.

use std::ops::Range;

use fastrand::Rng;
use strex_device::{
    AllocatorPolicy, Buffer, Device, Download, ErrorKind, Graph, MemoryKind, Options, Result,
    Stream,
};
use strex_sim::{Call, Card, Schedule, Sim};

use crate::support::*;

/// What an operation does to the model, whose arrays are named by their index.
#[derive(Clone)]
enum Effect {
    Set(usize, usize, Vec<u32>),
    Combine { into: (usize, usize), from: (usize, Range<usize>), by: fn(u32, u32) -> u32 },
}

/// One card, with what the program holds on it.
struct Side {
    device: Device,
    mix: Mix,
    streams: Vec<Stream>,
    buffers: Vec<(usize, Buffer<u32>)>,
    graphs: Vec<(Graph, Vec<Effect>)>,
}

struct Program {
    rng: Rng,
    sides: Vec<Side>,
    model: Vec<Vec<u32>>,
    downloads: Vec<(Download<u32>, Vec<u32>)>,
}

pub(crate) fn machine(seed: u64) -> Sim {
    let card = Card::h100().with_page_size(KIB);
    let second =
        if seed.is_multiple_of(2) { card.clone() } else { card.clone().without_peer_access() };
    let schedule = [Schedule::Late, Schedule::Random, Schedule::Random][seed as usize % 3];
    Sim::builder().card(card).card(second).seed(seed).schedule(schedule).log_capacity(0).build()
}

/// Runs a program. Running out of memory skips a step; any other error ends the program.
pub(crate) fn run(sim: &Sim, seed: u64, steps: usize) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let options = Options::new()
        .memory_cap(rng.u64(6..24) * KIB)
        .pinned_limit(rng.u64(16..64) * KIB)
        .allow_growth(rng.u8(..4) > 0)
        .memory_kind(if rng.bool() { MemoryKind::Pages } else { MemoryKind::Regions })
        .allocator_policy(if rng.u8(..4) > 0 {
            AllocatorPolicy::Tight
        } else {
            AllocatorPolicy::TensorFlow
        });
    let mut program =
        Program { sides: Vec::new(), model: Vec::new(), downloads: Vec::new(), rng: rng.fork() };
    for index in 0..[1, 1, 2][rng.usize(..3)] {
        let device = Device::open_with(sim.platform(), index, options.clone())?;
        let mut streams =
            (0..rng.usize(1..4)).map(|_| device.new_stream()).collect::<Result<Vec<_>>>()?;
        streams.push(device.stream());
        program.sides.push(Side {
            mix: Mix::new(&device)?,
            device,
            streams,
            buffers: Vec::new(),
            graphs: Vec::new(),
        });
    }
    for _ in 0..steps {
        program.step().or_else(|error| {
            if error.kind() == ErrorKind::OutOfMemory { Ok(()) } else { Err(error) }
        })?;
    }
    for (download, expected) in program.downloads.drain(..) {
        assert_eq!(download.wait()?, expected, "seed {seed}");
    }
    for side in &mut program.sides {
        side.graphs.clear();
    }
    for side in &program.sides {
        for (name, buffer) in &side.buffers {
            assert_eq!(side.streams[0].download(buffer)?, program.model[*name], "seed {seed}");
        }
    }
    Ok(())
}

impl Program {
    fn step(&mut self) -> Result<()> {
        let at = self.rng.usize(..self.sides.len());
        let pick = self.rng.usize(..self.sides[at].streams.len());
        let stream = self.sides[at].streams[pick].clone();
        let (choice, which) = (self.rng.u8(..100), self.rng.usize(..1000));
        let effects = match choice {
            0..68 => Vec::from_iter(self.capturable(at, &stream)?),
            68..73 => self.capture(at, &stream)?,
            73..78 => Vec::from_iter(self.copy_between_cards(at, &stream)?),
            _ => {
                let Side { device, streams, buffers, graphs, .. } = &mut self.sides[at];
                let buffer = which % buffers.len().max(1);
                match choice {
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
                        self.downloads
                            .push((stream.download_async(buffer)?, self.model[*name].clone()));
                        Vec::new()
                    }
                    92..95
                        if !buffers.is_empty()
                            && graphs.is_empty()
                            && buffers[buffer].1.len() > 1 =>
                    {
                        let (name, head) = &mut buffers[buffer];
                        let cut = self.rng.usize(1..head.len());
                        let (tail, values) =
                            (head.split_off(cut)?, self.model[*name].split_off(cut));
                        buffers.push((self.model.len(), tail));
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
        let (rng, Side { mix, buffers, .. }) = (&mut self.rng, &mut self.sides[at]);
        let choice = rng.u8(..12);
        if buffers.len() < 2 || choice < 3 {
            let values =
                Vec::from_iter((0..rng.usize(1..600)).map(|i| i as u32 ^ self.model.len() as u32));
            buffers.push((self.model.len(), stream.upload(&values)?));
            self.model.push(vec![0; values.len()]);
            return Ok(Some(Effect::Set(self.model.len() - 1, 0, values)));
        }
        rng.shuffle(buffers);
        let [(into, y), (from, x), ..] = &mut buffers[..] else { unreachable!("there are two") };
        let len = rng.usize(1..=y.len().min(x.len()));
        let (to, source) = (rng.usize(..=y.len() - len), rng.usize(..=x.len() - len));
        let (y, x) = (y.view_mut(to..to + len)?, x.view(source..source + len)?);
        let combine = |by| {
            Some(Effect::Combine { into: (*into, to), from: (*from, source..source + len), by })
        };
        match choice {
            3..6 => {
                buffers.swap_remove(0);
                Ok(None)
            }
            6 => stream
                .fill(y, len as u32)
                .map(|()| Some(Effect::Set(*into, to, vec![len as u32; len]))),
            7 => stream.copy(y, x).map(|()| combine(|_, new| new)),
            _ => mix.run(stream, y, x).map(|()| combine(mixed)),
        }
    }

    /// Captures some steps, and replays them at once, which gives their new buffers contents.
    fn capture(&mut self, at: usize, stream: &Stream) -> Result<Vec<Effect>> {
        let (steps, first_new) = (self.rng.usize(..8), self.model.len());
        let captured = stream.capture(|| {
            (0..steps)
                .filter_map(|_| self.capturable(at, stream).transpose())
                .collect::<Result<Vec<_>>>()
        });
        let replayed =
            captured.and_then(|(graph, effects)| stream.replay(&graph).map(|()| (graph, effects)));
        let (graph, effects) = replayed
            .inspect_err(|_| self.sides[at].buffers.retain(|(name, _)| *name < first_new))?;
        self.sides[at].graphs.push((graph, effects.clone()));
        Ok(effects)
    }

    fn copy_between_cards(&mut self, at: usize, stream: &Stream) -> Result<Option<Effect>> {
        let from = if self.rng.bool() { at } else { self.sides.len() - 1 - at };
        let into = self.sides.len() - 1 - from;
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
    let mut seen = [
        (Call::WaitEvent, 0),
        (Call::LaunchGraph, 0),
        (Call::Unmap, 0),
        (Call::Free, 0),
        (Call::CopyFromPeer, 0),
    ];
    for seed in 0..count {
        let sim = machine(seed);
        let outcome = run(&sim, seed, 120);
        sim.assert_clean();
        outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(sim.resources().is_empty(), "seed {seed}: {:?}", sim.resources());
        seen.iter_mut().for_each(|(call, total)| *total += sim.count(*call));
    }
    assert!(
        seen.iter().all(|&(_, total)| total >= count / 4),
        "the programs are too tame: {seen:?}"
    );
}

#[test]
fn a_seed_gives_the_same_calls_every_time() {
    let calls = |seed| {
        let sim = machine(seed);
        run(&sim, seed, 120).unwrap();
        sim.counts()
    };
    (0..20).for_each(|seed| assert_eq!(calls(seed), calls(seed), "seed {seed}"));
}
