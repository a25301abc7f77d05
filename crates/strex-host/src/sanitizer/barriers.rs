//! Checking that the threads of a block meet at the same barrier, and its lanes in a warp function.

use super::report::{Bug, Calls};

/// How far a thread has come.
#[derive(Clone, Copy, Default)]
enum State {
    /// It has not started, is running or has ended.
    #[default]
    Away,
    AtBarrier(Calls),
    /// It is in a warp function with this mask, or was until it last ran.
    InWave(u64, Calls),
}

pub(super) struct Barriers {
    width: u32,
    states: Vec<State>,
    /// The first thread at the barrier that is now closed.
    first: Option<(u32, Calls)>,
    /// The first thread of the wave that is running.
    wave: u32,
    /// The lanes that are in a warp function, and those that have just left one.
    waiting: u64,
    released: u64,
}

impl Barriers {
    pub(super) fn new(threads: u32, width: u32) -> Self {
        let states = vec![State::Away; threads as usize];
        Self { width, states, first: None, wave: 0, waiting: 0, released: 0 }
    }

    pub(super) fn start_block(&mut self) {
        self.states.fill(State::Away);
        self.first = None;
    }

    pub(super) fn arrive(&mut self, thread: u32, calls: Calls) -> Result<(), Bug> {
        self.states[thread as usize] = State::AtBarrier(calls);
        match *self.first.get_or_insert((thread, calls)) {
            (other, there) if there != calls => Err(Bug::OtherBarrier { other, there }),
            _ => Ok(()),
        }
    }

    pub(super) fn open_barrier(&mut self) {
        self.first = None;
        let waiting = self.states.iter_mut().filter(|state| matches!(state, State::AtBarrier(_)));
        waiting.for_each(|state| *state = State::Away);
    }

    /// A mask of zero is that of `__activemask`, which waits for nobody.
    pub(super) fn enter(&mut self, thread: u32, mask: u64, calls: Calls) -> Result<(), Bug> {
        let lane = thread % self.width;
        self.states[thread as usize] = State::InWave(mask, calls);
        self.wave = thread - lane;
        self.waiting |= 1 << lane;
        if mask != 0 && mask >> lane & 1 == 0 { Err(Bug::NotInMask { mask }) } else { Ok(()) }
    }

    /// The threads of those lanes of the running wave.
    pub(super) fn threads(&self, mut lanes: u64) -> impl Iterator<Item = u32> + Clone + use<> {
        let (wave, count) = (self.wave, self.states.len() as u32);
        let next = move || {
            let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
            lanes &= lanes - 1;
            Some(wave + lane)
        };
        std::iter::from_fn(next).take_while(move |&thread| thread < count)
    }

    /// Those lanes leave their warp function. If there is none, no group of lanes can.
    ///
    /// Gives one of the threads, its mask and its place, and a bug if a lane of that mask is elsewhere.
    /// One that has `returned` and waits nowhere is excused.
    pub(super) fn release(
        &mut self,
        lanes: u64,
        returned: u64,
    ) -> Option<(u32, u64, Calls, Option<Bug>)> {
        let thread = self.threads(if lanes == 0 { self.waiting } else { lanes }).next()?;
        let State::InWave(mask, calls) = self.states[thread as usize] else { return None };
        self.waiting &= !lanes;
        self.released = lanes;
        let absence = |other: u32| {
            let there = match self.states[other as usize] {
                State::AtBarrier(there) => Some(there),
                State::InWave(own, there) if self.is_waiting(other) => {
                    Some((own != mask).then_some(there)?)
                }
                _ if returned >> (other - self.wave) & 1 == 1 => return None,
                _ => None,
            };
            Some(Bug::AbsentLane { mask, other, there })
        };
        Some((thread, mask, calls, self.threads(mask & !lanes).find_map(absence)))
    }

    /// Checks that a shuffle does not read a lane of its mask that has returned, or does not exist.
    pub(super) fn read_lane(&self, thread: u32, lane: u32) -> Result<(), Bug> {
        match self.states[thread as usize] {
            State::InWave(mask, _) if (mask & !self.released) >> lane & 1 == 1 => {
                Err(Bug::ReturnedLane { mask, lane })
            }
            _ => Ok(()),
        }
    }

    fn is_waiting(&self, thread: u32) -> bool {
        self.waiting >> (thread - self.wave) & 1 == 1
    }
}
