//! The lock file, which records who holds and who awaits each card.
//!
//! Each request gets a *ticket*: a number that is its name and its place in the queue. A waiter
//! sleeps on a *bell*: a word of the file that others change to wake it.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..16 | [`MAGIC`] |
//! | 16..24 | The last ticket given out |
//! | 64..4064 | Bells: words that waiters sleep on, chosen by ticket |
//! | 4096.. | Records of 64 bytes: one for a holder, one for each card that a waiter could take |
//!
//! - A record counts only while the byte at the offset of its ticket is locked. The kernel drops
//!   that lock when its owner dies, so nothing is ever cleaned up; dead records are overwritten.
//! - Tickets are issued, records claimed and cards taken under a write lock on byte 0.
//! - No record crosses a page, so a process that is killed cannot leave half of one.
//! - Every user can write the file, in a folder where others may have put anything. So it appears
//!   whole and with its final mode, and nothing is written through a symbolic link or to a file
//!   that lacks the magic.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{array, process, thread};

use super::sys::{self, Lock, Page};
use super::{Error, policy};

const FILE_NAME: &str = "strex-gpu-slots-1.lock";
const MAGIC: &[u8; 16] = b"strex gpu slots\n";
const COUNTER: u64 = 16;
const BELLS: u64 = 64;
const BELL_COUNT: u64 = 1000;
const RECORDS: u64 = sys::PAGE as u64;
const RECORD: usize = 64;
const MAX_RECORDS: usize = 1 << 16;
/// Tickets are offsets into the file, and a lock's offset is signed.
const MAX_TICKET: u64 = 1 << 62;

/// A waiter that has been silent for this long is passed over until it runs again, so that one
/// Ctrl-Z does not stop everybody's queue.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    Suspended,
    Holding,
}

/// One record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) ticket: u64,
    pub(super) state: State,
    pub(super) card: u64,
    /// The process's cap, or 0 for none.
    pub(super) cap: u64,
    /// Its share of the card: the cap and the allowance.
    pub(super) bytes: u64,
    /// The ticket of the live slot that it runs inside, or 0.
    pub(super) parent: u64,
    pub(super) pid: u64,
}

impl Entry {
    /// An entry of this process that has no ticket yet.
    pub(super) fn claim(card: u64, cap: u64, bytes: u64, parent: u64) -> Self {
        let pid = process::id().into();
        Self { ticket: 0, state: State::Waiting, card, cap, bytes, parent, pid }
    }

    fn encode(&self) -> Vec<u8> {
        let Self { ticket, state, card, cap, bytes, parent, pid } = *self;
        let held = u64::from(state == State::Holding);
        [ticket, held, card, cap, bytes, parent, pid, now()].map(u64::to_le_bytes).concat()
    }

    fn decode(record: &[u8; RECORD], now: u64) -> Self {
        let words = record.as_chunks().0;
        let [ticket, held, card, cap, bytes, parent, pid, written] =
            array::from_fn(|index| u64::from_le_bytes(words[index]));
        let state = match held {
            0 if now.abs_diff(written) > PATIENCE.as_secs() => State::Suspended,
            0 => State::Waiting,
            _ => State::Holding,
        };
        Self { ticket, state, card, cap, bytes, parent, pid }
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// One request's handle on the lock file.
#[derive(Debug)]
pub(super) struct Ledger {
    path: PathBuf,
    file: File,
    id: u64,
    header: Page,
    deadline: Option<Instant>,
    /// 0 until the request is in the queue.
    ticket: u64,
    /// The request's records, with their positions.
    own: Vec<(usize, Entry)>,
}

impl Ledger {
    pub(super) fn open(folder: &Path, deadline: Option<Instant>) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        let open = || {
            let file = sys::move_out_of_the_way(open_or_create(folder, &path)?)?;
            let (id, header) = (file.metadata()?.ino(), Page::map(&file)?);
            Ok(Self { path: path.clone(), file, id, header, deadline, ticket: 0, own: Vec::new() })
        };
        open().map_err(|source| Error::LockFile { path: path.clone(), source })
    }

    /// Tells this file from those in other folders.
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The live entries. Without the file's lock they may be out of date.
    pub(super) fn entries(&self) -> Result<Vec<Entry>, Error> {
        self.live_entries().map_err(|source| self.error(source))
    }

    /// Takes the next ticket, and joins the queue of each claim's card.
    pub(super) fn enqueue(&mut self, claims: &[Entry]) -> Result<(), Error> {
        self.locked(|this| {
            let records = this.records()?;
            let ticket = u64::from_le_bytes(this.read(COUNTER)?) % MAX_TICKET + 1;
            this.file.write_all_at(&ticket.to_le_bytes(), COUNTER)?;
            if sys::is_locked(&this.file, ticket)? {
                return Err(damaged());
            }
            sys::lock(&this.file, ticket, Lock::Shared)?;
            this.ticket = ticket;
            let free = (0..MAX_RECORDS).filter(|&at| records.get(at).is_none_or(Option::is_none));
            this.own = free.zip(claims.iter().map(|&claim| Entry { ticket, ..claim })).collect();
            if this.own.len() < claims.len() {
                return Err(io::Error::other(format!("all its {MAX_RECORDS} records are in use")));
            }
            this.write_own()
        })
    }

    /// Under the file's lock, takes the card that `choose` picks and leaves the other queues.
    pub(super) fn take(
        &mut self,
        choose: impl FnOnce(&[Entry]) -> Option<u64>,
    ) -> Result<Option<u64>, Error> {
        self.locked(|this| {
            let Some(card) = choose(&this.live_entries()?) else { return Ok(None) };
            let chosen = this.own.iter().position(|(_, entry)| entry.card == card);
            for (index, (_, entry)) in this.own.iter_mut().enumerate() {
                if Some(index) == chosen {
                    entry.state = State::Holding;
                } else {
                    entry.ticket = 0;
                }
            }
            this.write_own()?;
            this.own.retain(|(_, entry)| entry.ticket != 0);
            Ok(Some(card))
        })
    }

    /// Rewrites the waiter's records with the present time, to show that it is not suspended.
    pub(super) fn heartbeat(&self) -> Result<(), Error> {
        self.write_own().map_err(|source| self.error(source))
    }

    /// The value of this waiter's bell. Read it before the entries, so that no wake-up is lost.
    pub(super) fn bell(&self) -> Result<u32, Error> {
        self.read(bell_of(self.ticket)).map(u32::from_ne_bytes).map_err(|source| self.error(source))
    }

    /// Sleeps for `time`, or until the bell no longer has the value `bell`.
    pub(super) fn sleep(&self, bell: u32, time: Duration) {
        self.header.wait(bell_of(self.ticket), bell, time);
    }

    /// Leaves the queue if no card was taken, and wakes those who are now first. Errors are
    /// dropped, because those waiters wake by themselves within a second.
    pub(super) fn wake_successors(&self) {
        if self.own.iter().any(|(_, entry)| entry.state != State::Holding) {
            let _ = sys::lock(&self.file, self.ticket, Lock::None);
        }
        let mut entries = self.live_entries().unwrap_or_default();
        entries.retain(|entry| entry.ticket != self.ticket);
        for bell in policy::first_waiters(&entries).map(bell_of) {
            let _ = self.file.write_all_at(&(self.ticket as u32).to_ne_bytes(), bell);
            self.header.wake(bell);
        }
    }

    /// Makes the slot last through `exec`, and end with the process.
    pub(super) fn bind_to_process(&self) -> io::Result<()> {
        sys::lock_for_process(&self.file, self.ticket)?;
        sys::lock(&self.file, self.ticket, Lock::None).map(drop)
    }

    fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T, Error> {
        // The lock is held for microseconds, so even a timeout of zero waits for it. It is polled
        // because its holder may be suspended, and the kernel's wait has no timeout.
        let start = Instant::now();
        let run = |this: &mut Self| {
            while !sys::lock(&this.file, 0, Lock::Exclusive)? {
                if start.elapsed() > PATIENCE && this.deadline.is_some_and(|d| d < Instant::now()) {
                    return Err(io::Error::new(ErrorKind::TimedOut, "a process keeps it locked"));
                }
                thread::sleep(Duration::from_micros(200) + start.elapsed().min(PATIENCE) / 8);
            }
            let outcome = work(this);
            sys::lock(&this.file, 0, Lock::None).and(outcome)
        };
        run(self).map_err(|source| self.error(source))
    }

    fn live_entries(&self) -> io::Result<Vec<Entry>> {
        let entries: Vec<_> = self.records()?.into_iter().flatten().collect();
        let own = entries.iter().filter(|entry| entry.ticket == self.ticket);
        if own.count() != self.own.len() {
            return Err(damaged());
        }
        Ok(entries)
    }

    /// Every record, with `None` for the dead ones.
    fn records(&self) -> io::Result<Vec<Option<Entry>>> {
        let length = self.file.metadata()?.len().saturating_sub(RECORDS);
        let mut bytes = vec![0; length.min((MAX_RECORDS * RECORD) as u64) as usize];
        self.file.read_exact_at(&mut bytes, RECORDS)?;
        // A handle does not see its own lock.
        let mut known = HashMap::from([(self.ticket, true), (0, false)]);
        let mut lives = |ticket| -> io::Result<bool> {
            if let Some(&lives) = known.get(&ticket) {
                return Ok(lives);
            }
            let lives = ticket <= MAX_TICKET && sys::is_locked(&self.file, ticket)?;
            known.insert(ticket, lives);
            Ok(lives)
        };
        let now = now();
        let entries = bytes.as_chunks().0.iter().map(|record| {
            let mut entry = Entry::decode(record, now);
            if !lives(entry.parent)? {
                entry.parent = 0;
            }
            Ok(lives(entry.ticket)?.then_some(entry))
        });
        entries.collect()
    }

    fn write_own(&self) -> io::Result<()> {
        self.own.iter().try_for_each(|(at, entry)| {
            self.file.write_all_at(&entry.encode(), RECORDS + (at * RECORD) as u64)
        })
    }

    fn read<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    fn error(&self, source: io::Error) -> Error {
        Error::LockFile { path: self.path.clone(), source }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting shares the handle.
        let _ = sys::lock(&self.file, self.ticket, Lock::None);
    }
}

fn bell_of(ticket: u64) -> u64 {
    BELLS + ticket % BELL_COUNT * 4
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "another program has written to it; remove it")
}

fn open_or_create(folder: &Path, path: &Path) -> io::Result<File> {
    // Never with `O_CREAT`, which Linux may refuse on another user's file in a folder like /tmp.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let open = || OpenOptions::new().read(true).write(true).custom_flags(flags).open(path);
    let file = match open() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            create(folder, path).and_then(|()| open())
        }
        Err(_) if path.is_symlink() => Err(io::Error::other("it is a symbolic link")),
        file => file,
    }?;
    let mut header = [0; sys::PAGE];
    if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(MAGIC) {
        return Err(damaged());
    }
    Ok(file)
}

fn create(folder: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut header = MAGIC.to_vec();
    header.resize(sys::PAGE, 0);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&header)?;
    file.as_file().set_permissions(Permissions::from_mode(0o666))?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
