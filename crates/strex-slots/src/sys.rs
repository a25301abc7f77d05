//! The system calls behind the ledger: locks on single bytes, and futexes in a shared file.
//!
//! Linux has two kinds of byte lock, and each sees the other. One belongs to an open file, so
//! threads can each have their own, but children inherit it. The other belongs to a process: it
//! lasts through `exec`, no child inherits it, and closing *any* descriptor of the file drops it.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use libc::{c_int, c_long};

/// The size of the mapped header.
pub(super) const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Lock {
    None = libc::F_UNLCK as isize,
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

/// Sets this open file's lock on a byte. False if another's lock is in the way.
pub(super) fn lock(file: &File, byte: u64, lock: Lock) -> io::Result<bool> {
    match control(file, libc::F_OFD_SETLK, byte, lock) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}

/// Whether anyone but this open file has a lock on the byte.
pub(super) fn is_locked(file: &File, byte: u64) -> io::Result<bool> {
    let found = control(file, libc::F_OFD_GETLK, byte, Lock::Exclusive)?;
    Ok(c_int::from(found.l_type) != libc::F_UNLCK)
}

/// Gives the process a shared lock on a byte, and keeps the file open through `exec`.
pub(super) fn lock_for_process(file: &File, byte: u64) -> io::Result<()> {
    control(file, libc::F_SETLK, byte, Lock::Shared)?;
    // SAFETY: the descriptor is open, and `F_SETFD` takes an integer.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) }).map(drop)
}

/// Moves a file to a descriptor that no script's `exec 3>log` will close. This closes the first
/// descriptor, which drops any lock on the file that the process had before an `exec`.
pub(super) fn move_out_of_the_way(file: File) -> io::Result<File> {
    // SAFETY: the descriptor is open, and `F_DUPFD_CLOEXEC` takes an integer.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 211) } {
        // The limit on open files is lower than that.
        -1 => file.try_clone(),
        // SAFETY: the descriptor is new, so nothing else owns it.
        high => Ok(unsafe { File::from_raw_fd(high) }),
    }
}

fn control(file: &File, command: c_int, byte: u64, lock: Lock) -> io::Result<libc::flock> {
    // SAFETY: `flock` holds only integers. Zero is `SEEK_SET`, and the pid that OFD locks require.
    let mut range: libc::flock = unsafe { mem::zeroed() };
    (range.l_type, range.l_start, range.l_len) = (lock as _, byte as _, 1);
    // SAFETY: the descriptor is open, and every command used here takes a pointer to a `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) }).map(|_| range)
}

fn check(status: c_int) -> io::Result<c_int> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// A file's first page, mapped only so that its words can be futexes. Nothing but the kernel reads
/// the mapping, so a file that someone truncates cannot raise `SIGBUS`.
#[derive(Debug)]
pub(super) struct Page {
    address: usize,
}

impl Page {
    pub(super) fn map(file: &File) -> io::Result<Self> {
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks an unused address, and no reference into the mapping is made.
        match unsafe { libc::mmap(ptr::null_mut(), PAGE, access, libc::MAP_SHARED, file, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self { address: address as usize }),
        }
    }

    /// Sleeps for up to `time`, unless the word at `offset` differs from `value` or is woken.
    pub(super) fn wait(&self, offset: u64, value: u32, time: Duration) {
        let time_left =
            libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
        if self.futex(offset, libc::FUTEX_WAIT, value, &time_left) == -1 {
            let error = io::Error::last_os_error().raw_os_error();
            if !matches!(error, Some(libc::ETIMEDOUT | libc::EAGAIN | libc::EINTR)) {
                thread::sleep(time);
            }
        }
    }

    /// Wakes every process that waits on the word at `offset`.
    pub(super) fn wake(&self, offset: u64) {
        self.futex(offset, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    fn futex(&self, offset: u64, op: c_int, value: u32, time: *const libc::timespec) -> c_long {
        // SAFETY: waiting and waking write no memory, and the kernel checks both addresses.
        unsafe { libc::syscall(libc::SYS_futex, self.address + offset as usize, op, value, time) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing refers into it.
        unsafe { libc::munmap(self.address as *mut _, PAGE) };
    }
}
