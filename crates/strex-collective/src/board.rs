//! The *board*, on which the ranks that share a process compare their calls before each operation.
//!
//! A rank posts what it is about to do to each rank that takes part, and waits for their posts. So
//! ranks that disagree get an error before any engine sees their calls. With NCCL that is a matter
//! of safety, since it writes straight into a neighbour's buffer. The model engine also passes its
//! data in these posts.
//!
//! Ranks in other processes are not members of the board, and are not waited for. After an error
//! every later call on the board fails, because the ranks' calls no longer line up.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use strex_device::{Buffer, Device, Error, ErrorKind, Result};

use crate::collective::{Kind, Signature};
use crate::{Id, invalid, timed_out};

/// A copy of what a rank gives to the others.
pub(crate) type Data = Option<Arc<Buffer<u8>>>;

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) rank: usize,
    pub(crate) signature: Signature,
}

/// The kind of a post. Sends, receives and collectives are each matched in their own order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    Collective,
    Send,
    Receive,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    from: usize,
    to: usize,
    channel: Channel,
}

/// A post that a call waits for.
struct Need {
    /// The call, and its place in its group.
    call: Call,
    index: usize,
    route: Route,
    /// How many earlier needs of the group are on the same route.
    position: usize,
}

#[derive(Default)]
struct State {
    /// The ranks that have joined. One that has left has no device.
    members: BTreeMap<usize, Option<Device>>,
    posts: HashMap<Route, VecDeque<(Signature, Data)>>,
    /// For each rank whose thread is blocked here, all that the thread waits for.
    blocked: BTreeMap<usize, Arc<[Need]>>,
    failure: Option<Error>,
}

pub(crate) struct Board {
    size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

impl Board {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, state: Mutex::default(), changed: Condvar::new() })
    }

    /// The board of the ranks that join with that id.
    pub(crate) fn of(id: &Id, size: usize) -> Result<Arc<Self>> {
        static BOARDS: Mutex<Vec<(Id, Weak<Board>)>> = Mutex::new(Vec::new());
        let mut boards = BOARDS.lock();
        boards.retain(|(_, board)| board.strong_count() > 0);
        let known =
            boards.iter().filter(|entry| entry.0 == *id).find_map(|entry| entry.1.upgrade());
        let board = known.unwrap_or_else(|| {
            let board = Self::new(size);
            boards.push((id.clone(), Arc::downgrade(&board)));
            board
        });
        if board.size != size {
            let other = board.size;
            return Err(invalid(format_args!(
                "another rank says that there are {other}, not {size}"
            )));
        }
        Ok(board)
    }

    /// Makes a rank a member, and gives the devices of the ranks that joined before it.
    pub(crate) fn join(
        self: &Arc<Self>,
        rank: usize,
        device: &Device,
    ) -> Result<(Membership, Vec<Device>)> {
        let mut state = self.state.lock();
        if state.members.contains_key(&rank) {
            return Err(invalid(format_args!("rank {rank} has already joined with this id")));
        }
        let others = Vec::from_iter(state.members.values().flatten().cloned());
        if let Some(other) = others.iter().find(|it| it.platform_name() != device.platform_name()) {
            return Err(invalid(format_args!("{other} and {device} are on different platforms")));
        }
        state.members.insert(rank, Some(device.clone()));
        self.changed.notify_all();
        Ok((Membership { board: self.clone(), rank }, others))
    }

    /// Waits until every rank has joined.
    pub(crate) fn await_everyone(&self, timeout: Duration) -> Result<()> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.members.len() < self.size, timeout);
        match (0..self.size).find(|rank| !state.members.contains_key(rank)) {
            Some(rank) => Err(timed_out(timeout, format_args!("rank {rank} has not joined"))),
            None => Ok(()),
        }
    }

    /// Tells the other ranks of a call.
    pub(crate) fn post(&self, call: Call, data: Data) {
        let mut state = self.state.lock();
        if state.failure.is_none() {
            for (to, channel, _) in state.partners(call) {
                let route = Route { from: call.rank, to, channel };
                state.posts.entry(route).or_default().push_back((call.signature, data.clone()));
            }
            self.changed.notify_all();
        }
    }

    /// Waits for the posts that answer these calls, which have been posted. For each call, it gives
    /// the data of its partners in the order of their ranks.
    ///
    /// No other thread may be making a call of one of these ranks.
    pub(crate) fn collect(&self, calls: &[Call], timeout: Duration) -> Result<Vec<Vec<Data>>> {
        let mut state = self.state.lock();
        let needs = state.needs(calls);
        state.blocked.extend(calls.iter().map(|call| (call.rank, needs.clone())));
        let outcome = self.wait(&mut state, &needs, timeout);
        calls.iter().for_each(|call| _ = state.blocked.remove(&call.rank));
        if let Err(error) = outcome {
            state.failure = Some(error.clone());
            let unread = std::mem::take(&mut state.posts);
            self.changed.notify_all();
            drop((state, unread));
            return Err(error);
        }
        let mut answers = vec![Vec::new(); calls.len()];
        for Need { index, route, .. } in &*needs {
            let post = state.posts.get_mut(route).and_then(VecDeque::pop_front);
            answers[*index].push(post.expect("every need is met").1);
        }
        Ok(answers)
    }

    fn wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        needs: &Arc<[Need]>,
        timeout: Duration,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            state.failure.clone().map_or(Ok(()), Err)?;
            needs.iter().try_for_each(|need| state.check(need))?;
            let Some(missing) = state.missing(needs).next() else { return Ok(()) };
            if let Some(cycle) = state.cycle(needs, needs, &mut BTreeSet::new()) {
                let waits = Vec::from_iter(cycle.into_iter().rev().map(Need::describe));
                return Err(invalid(format_args!(
                    "the ranks would wait for ever: {}; calls that need each other go in one `group`",
                    waits.join(", and ")
                )));
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                let hint =
                    "one thread that drives several ranks must put their calls in one `group`";
                return Err(timed_out(timeout, format_args!("{}; {hint}", missing.describe())));
            };
            self.changed.wait_for(state, left);
        }
    }
}

impl Need {
    fn describe(&self) -> String {
        let Call { rank, signature } = self.call;
        format!("rank {rank} waits in {signature} for rank {}", self.route.from)
    }
}

impl State {
    /// The members that take part in a call. Each comes with the channel to post to it on, and the
    /// channel of its answer.
    fn partners(&self, call: Call) -> Vec<(usize, Channel, Channel)> {
        let if_member =
            |rank, out, back| self.members.contains_key(&rank).then_some((rank, out, back));
        match call.signature.kind {
            Kind::Send { to } => Vec::from_iter(if_member(to, Channel::Send, Channel::Receive)),
            Kind::Receive { from } => {
                Vec::from_iter(if_member(from, Channel::Receive, Channel::Send))
            }
            _ => self
                .members
                .keys()
                .map(|&rank| (rank, Channel::Collective, Channel::Collective))
                .collect(),
        }
    }

    fn needs(&self, calls: &[Call]) -> Arc<[Need]> {
        let (mut needs, mut counts) = (Vec::new(), HashMap::new());
        for (index, &call) in calls.iter().enumerate() {
            for (from, _, channel) in self.partners(call) {
                let route = Route { from, to: call.rank, channel };
                let count = counts.entry(route).or_insert(0);
                needs.push(Need { call, index, route, position: *count });
                *count += 1;
            }
        }
        needs.into()
    }

    fn answer(&self, need: &Need) -> Option<Signature> {
        Some(self.posts.get(&need.route)?.get(need.position)?.0)
    }

    fn missing<'a>(&self, needs: &'a [Need]) -> impl Iterator<Item = &'a Need> {
        needs.iter().filter(|need| self.answer(need).is_none())
    }

    /// Fails if a need has the wrong answer, or can get none.
    fn check(&self, need: &Need) -> Result<()> {
        let (Call { rank, signature: own }, other) = (need.call, need.route.from);
        let agrees = |theirs: Signature| match need.route.channel {
            Channel::Collective => theirs == own,
            Channel::Send | Channel::Receive => {
                (theirs.element, theirs.count) == (own.element, own.count)
            }
        };
        match self.answer(need) {
            Some(theirs) if !agrees(theirs) => Err(invalid(format_args!(
                "the ranks disagree: rank {rank} calls {own}, and rank {other} calls {theirs}"
            ))),
            None if self.members[&other].is_none() => Err(Error::new(
                ErrorKind::Aborted,
                format_args!("{}, whose communicator was dropped", need.describe()),
            )),
            _ => Ok(()),
        }
    }

    /// Looks for a deadlock: a chain of blocked ranks that leads from `needs` back to the thread
    /// that waits for `own`. The chain's last link comes first.
    fn cycle<'a>(
        &'a self,
        needs: &'a [Need],
        own: &Arc<[Need]>,
        seen: &mut BTreeSet<usize>,
    ) -> Option<Vec<&'a Need>> {
        self.missing(needs).find_map(|need| {
            let next =
                self.blocked.get(&need.route.from).filter(|_| seen.insert(need.route.from))?;
            let mut chain =
                if Arc::ptr_eq(next, own) { Vec::new() } else { self.cycle(next, own, seen)? };
            chain.push(need);
            Some(chain)
        })
    }
}

/// A rank's place on a board. Once it is dropped, ranks that wait for it get an error.
pub(crate) struct Membership {
    pub(crate) board: Arc<Board>,
    pub(crate) rank: usize,
}

impl Membership {
    pub(crate) fn size(&self) -> usize {
        self.board.size
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // In a forked child, a thread that no longer exists may hold the lock.
        if strex_platform::process::check().is_ok() {
            let device = self.board.state.lock().members.insert(self.rank, None);
            self.board.changed.notify_all();
            drop(device);
        }
    }
}
