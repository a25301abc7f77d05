#![cfg_attr(target_os = "linux", doc = include_str!("../README.md"))]
#![cfg(target_os = "linux")]

mod ledger;
mod policy;
mod sys;

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fmt};

use strex_desc::ByteSize;

use self::ledger::{Entry, Ledger};
use self::policy::{Choice, Turn};

/// Tells descendants which slots they run in: the lock file's id, then tickets, outermost first.
const LINEAGE: &str = "STREX_SLOT";

/// Names the lock file's folder.
const LOCK_DIR: &str = "STREX_LOCK_DIR";

/// The first waiter in a queue polls. It pauses for an eighth of the time that it has been first,
/// within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(50);

/// How long the other waiters sleep unless they are woken.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A GPU that processes share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    key: u64,
    memory: Option<u64>,
}

impl Card {
    /// A card of unknown size, on which only slots are counted. Every process must give the same
    /// card the same `id`: its PCI bus id will do, and its position in a list will not.
    pub fn new(id: &str) -> Self {
        // FNV-1a, because the key must not change with the compiler's version.
        let mix = |key: u64, byte| (key ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        Self { key: id.bytes().fold(0xcbf2_9ce4_8422_2325, mix), memory: None }
    }

    /// Gives the size of the card's memory, in bytes.
    #[must_use]
    pub fn with_memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }
}

/// What a process asks for: a share of one card's memory. [`acquire`](Self::acquire) waits until a
/// card has room for it.
///
/// # Examples
///
/// Take a whole card for a benchmark, and give up if another job has it:
///
/// ```
/// use std::time::Duration;
/// use strex_slots::{Card, Error, Request};
/// # let folder = tempfile::tempdir()?;
///
/// let cards = [Card::new("0000:3b:00.0").with_memory(16 << 30)];
/// let request = Request::new().cap(0).timeout(Duration::ZERO).lock_dir(folder.path());
/// let slot = request.acquire(&cards)?;
/// assert!(matches!(request.acquire(&cards), Err(Error::TimedOut(_))));
/// drop(slot);
/// assert!(request.acquire(&cards).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    cap: u64,
    context_allowance: u64,
    slots_per_card: usize,
    timeout: Option<Duration>,
    lock_dir: PathBuf,
}

impl Default for Request {
    fn default() -> Self {
        let lock_dir = env::var_os(LOCK_DIR).filter(|dir| !dir.is_empty());
        Self {
            cap: Self::DEFAULT_CAP,
            context_allowance: 512 << 20,
            slots_per_card: 8,
            timeout: None,
            // Not `temp_dir()`, which differs between users and between jobs.
            lock_dir: lock_dir.unwrap_or_else(|| "/tmp".into()).into(),
        }
    }
}

impl Request {
    /// The cap of a request that names none: 2 GiB.
    pub const DEFAULT_CAP: u64 = 2 << 30;

    /// A request with the defaults that its methods state.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes that the process will allocate. Zero is no cap, and takes a whole card.
    #[must_use]
    pub fn cap(mut self, bytes: u64) -> Self {
        self.cap = bytes;
        self
    }

    /// The bytes set aside, beyond the cap, for the driver's context. The default is 512 MiB.
    #[must_use]
    pub fn context_allowance(mut self, bytes: u64) -> Self {
        self.context_allowance = bytes;
        self
    }

    /// The most processes on a card, this one included: 8 by default, and at least 1.
    #[must_use]
    pub fn slots_per_card(mut self, slots: usize) -> Self {
        self.slots_per_card = slots.max(1);
        self
    }

    /// How long to wait for a slot. By default there is no limit.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The lock file's folder, which is made if need be. The default is `STREX_LOCK_DIR`, or `/tmp`.
    #[must_use]
    pub fn lock_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.lock_dir = folder.into();
        self
    }

    /// Waits for a slot on the least busy of `cards` that has room.
    ///
    /// If [`Slot::exec`] started this very process, asking for another slot gives up that one.
    ///
    /// # Errors
    ///
    /// - [`Error::TooLarge`] if no card could hold the request, even when empty.
    /// - [`Error::LargerThanParent`] if the process runs inside a slot with a lower cap.
    /// - [`Error::TimedOut`] if the [timeout](Self::timeout) passes.
    /// - [`Error::LockFile`] if the lock file cannot be used.
    pub fn acquire(&self, cards: &[Card]) -> Result<Slot, Error> {
        self.acquire_with(cards, |_| {})
    }

    /// Like [`acquire`](Self::acquire), and calls `waiting` about once a second while it waits.
    pub fn acquire_with(
        &self,
        cards: &[Card],
        waiting: impl FnMut(&Waiting),
    ) -> Result<Slot, Error> {
        let start = Instant::now();
        let deadline = self.timeout.and_then(|timeout| start.checked_add(timeout));
        let ledger = Ledger::open(&self.lock_dir, deadline)?;

        let entries = ledger.entries()?;
        let mut lineage = inherited_lineage(ledger.id());
        let on_a_card = |entry: &&Entry| cards.iter().any(|card| card.key == entry.card);
        let holder = |ticket| entries.iter().filter(on_a_card).find(|e| e.ticket == ticket);
        lineage.retain(|&ticket| holder(ticket).is_some());
        let parent = lineage.last().and_then(|&ticket| holder(ticket));

        let mut slot = Slot { ledger, card: 0, lineage };
        slot.ledger.enqueue(&self.claims(cards, parent)?)?;
        let outcome = self.wait(&mut slot.ledger, cards, start, waiting);
        slot.ledger.wake_successors();
        let key = outcome?;
        slot.card = cards.iter().position(|card| card.key == key).unwrap_or_default();
        Ok(slot)
    }

    /// What the request would take of each card that can ever hold it.
    fn claims(&self, cards: &[Card], parent: Option<&Entry>) -> Result<Vec<Entry>, Error> {
        let (cap, allowance) = (self.cap, self.context_allowance);
        let claim = |card, bytes| Entry::claim(card, cap, bytes, parent.map_or(0, |p| p.ticket));
        let need = cap.saturating_add(allowance);
        if let Some(parent) = parent.filter(|parent| parent.cap != 0) {
            if cap == 0 || cap > parent.cap {
                return Err(Error::LargerThanParent { cap, parent_cap: parent.cap });
            }
            return Ok(vec![claim(parent.card, need.min(parent.bytes))]);
        }
        let usable = || cards.iter().filter(|card| parent.is_none_or(|p| p.card == card.key));
        let claims: Vec<_> = usable()
            .filter_map(|card| match card.memory {
                Some(memory) if cap == 0 => Some(claim(card.key, memory)),
                Some(memory) if memory < need => None,
                _ => Some(claim(card.key, need)),
            })
            .collect();
        if claims.is_empty() {
            let largest = usable().filter_map(|card| card.memory).max().unwrap_or(0);
            return Err(Error::TooLarge { cap, allowance, largest });
        }
        Ok(claims)
    }

    /// Waits in the queue, and returns the key of the card that was taken.
    fn wait(
        &self,
        ledger: &mut Ledger,
        cards: &[Card],
        start: Instant,
        mut report: impl FnMut(&Waiting),
    ) -> Result<u64, Error> {
        let choice = Choice { ticket: ledger.ticket(), cards, slots: self.slots_per_card };
        let (mut last_beat, mut first_since) = (start, None);
        loop {
            let bell = ledger.bell()?;
            let entries = ledger.entries()?;
            let turn = choice.turn(&entries);
            if let Turn::Take(_) = turn {
                // That was read without the file's lock, so it is only a hint.
                match ledger.take(|entries| choice.turn(entries).card())? {
                    Some(card) => return Ok(card),
                    None => continue,
                }
            }
            let state = || choice.waiting(&entries, start.elapsed());
            let left = self.timeout.map_or(HEARTBEAT, |t| t.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return Err(Error::TimedOut(state()));
            }
            if last_beat.elapsed() >= HEARTBEAT {
                last_beat = Instant::now();
                ledger.heartbeat()?;
                report(&state());
            }
            let pause = if turn == Turn::First {
                let waited = first_since.get_or_insert_with(Instant::now).elapsed();
                (waited / 8).clamp(SHORTEST_POLL, LONGEST_POLL)
            } else {
                HEARTBEAT
            };
            ledger.sleep(bell, pause.min(left));
        }
    }
}

/// The tickets in [`LINEAGE`], if they belong to the lock file `id`.
fn inherited_lineage(id: u64) -> Vec<u64> {
    let text = env::var(LINEAGE).unwrap_or_default();
    let mut numbers = text.split(':').map_while(|number| number.parse().ok());
    if numbers.next() == Some(id) { numbers.collect() } else { Vec::new() }
}

/// A share of a card, held until it is dropped or the process ends, in whatever way.
#[derive(Debug)]
pub struct Slot {
    ledger: Ledger,
    card: usize,
    lineage: Vec<u64>,
}

impl Slot {
    /// The card's position among those that were offered.
    pub fn card(&self) -> usize {
        self.card
    }

    /// Replaces this process with `command`, and returns only if that fails.
    ///
    /// The slot is then held for exactly as long as that process lives, and not by its children. A
    /// program that closes file descriptors that it did not open gives the slot up. Before Linux
    /// 5.11 the caller must have only one thread, or the kernel drops the lock.
    pub fn exec(self, command: &mut Command) -> io::Error {
        let (id, ticket) = ([self.ledger.id()], [self.ledger.ticket()]);
        let numbers = id.iter().chain(&self.lineage).chain(&ticket);
        command.env(LINEAGE, numbers.map(u64::to_string).collect::<Vec<_>>().join(":"));
        if let Ok(folder) = path::absolute(self.ledger.folder()) {
            command.env(LOCK_DIR, folder);
        }
        self.ledger.bind_to_process().err().unwrap_or_else(|| command.exec())
    }
}

/// What a request is waiting for. It prints as a phrase that names the processes in its way.
#[derive(Clone, Debug)]
pub struct Waiting {
    elapsed: Duration,
    holders: Vec<u64>,
    ahead: usize,
}

impl Waiting {
    /// How long it has waited.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "{} running", self.holders.len())?;
        if !self.holders.is_empty() {
            let pids: Vec<_> = self.holders.iter().take(SHOWN).map(u64::to_string).collect();
            let more = if self.holders.len() > SHOWN { ", ..." } else { "" };
            write!(f, " (pid {}{more})", pids.join(", "))?;
        }
        write!(f, ", {} ahead in the queue", self.ahead)
    }
}

/// Why a request got no slot.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No card could hold the request, even with nothing else on it.
    #[error(
        "no GPU can hold a cap of {} and {} for the context: the largest has {}",
        ByteSize(*.cap), ByteSize(*.allowance), ByteSize(*.largest)
    )]
    #[non_exhaustive]
    TooLarge {
        /// The cap that was asked for, in bytes.
        cap: u64,
        /// The allowance for the context, in bytes.
        allowance: u64,
        /// The memory of the largest card, in bytes; 0 if there is no card.
        largest: u64,
    },
    /// The process runs inside a slot whose cap is lower than the one that it asks for.
    #[error(
        "{} does not fit in the enclosing slot, whose cap is {}",
        if *.cap == 0 { "a whole card".into() } else { format!("a cap of {}", ByteSize(*.cap)) },
        ByteSize(*.parent_cap)
    )]
    #[non_exhaustive]
    LargerThanParent {
        /// The cap that was asked for, in bytes.
        cap: u64,
        /// The cap of the enclosing slot, in bytes.
        parent_cap: u64,
    },
    /// The timeout passed.
    #[error("timed out after {:.1} s waiting for a GPU slot: {}", .0.elapsed.as_secs_f64(), .0)]
    TimedOut(Waiting),
    /// The lock file cannot be used.
    #[error("cannot use the lock file {}", .path.display())]
    #[non_exhaustive]
    LockFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        source: io::Error,
    },
}
