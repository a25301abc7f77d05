//! The state that AMD's kernel driver, KFD, keeps for a process: memory, events and queues.

mod abi;
pub(crate) mod events;
pub(crate) mod ioctls;
pub(crate) mod memory;

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use self::events::Events;
use self::memory::Memory;
use crate::give_up;
use crate::queue::Running;
use crate::settings::SETTINGS;
use crate::topology::{FIRST_RENDER_NODE, Topology};

/// An error's number, as in `errno`.
pub(crate) type Errno = c_int;

pub(crate) const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// The rate of the cards' clock.
pub(crate) const TICKS_PER_SECOND: u64 = 100_000_000;

static DRIVER: OnceLock<Driver> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Kfd,
    Render { card: usize },
}

pub(crate) struct Driver {
    /// The folder that stands in for the driver's in sysfs.
    pub(crate) topology: PathBuf,
    pub(crate) memory: Memory,
    events: Arc<Events>,
    /// Each queue of every card, by its id.
    queues: Mutex<HashMap<u32, Running>>,
    /// The device node behind each descriptor that was given out.
    nodes: Mutex<HashMap<c_int, Node>>,
}

impl Driver {
    /// The process's driver, which the first call starts.
    pub(crate) fn start() -> &'static Self {
        DRIVER.get_or_init(|| {
            let parent = own_file().with_file_name("emulated-card-topology");
            let topology = Topology::new(&SETTINGS).write(&parent).unwrap_or_else(|error| {
                give_up(format_args!("cannot write to {}: {error}", parent.display()))
            });
            let memory = Memory::new(SETTINGS.cards).unwrap_or_else(|error| {
                give_up(format_args!("cannot reserve addresses for the cards' memory: {error}"))
            });
            let (events, queues, nodes) = Default::default();
            Self { topology, memory, events, queues, nodes }
        })
    }

    /// The driver, if the process has opened it.
    pub(crate) fn running() -> Option<&'static Self> {
        DRIVER.get()
    }

    pub(crate) fn open_kfd(&self) -> c_int {
        self.open(Node::Kfd)
    }

    /// Opens the render node with that number, if it is an emulated card's.
    pub(crate) fn open_render_node(&self, number: usize) -> Option<c_int> {
        let card = number.checked_sub(FIRST_RENDER_NODE).filter(|&card| card < SETTINGS.cards)?;
        Some(self.open(Node::Render { card }))
    }

    fn open(&self, node: Node) -> c_int {
        let fd = self.memory.new_descriptor();
        if fd >= 0 {
            self.nodes.lock().unwrap().insert(fd, node);
        }
        fd
    }

    pub(crate) fn is_kfd(&self, fd: c_int) -> bool {
        self.nodes.lock().unwrap().get(&fd) == Some(&Node::Kfd)
    }

    pub(crate) fn card_of_render_node(&self, fd: c_int) -> Option<usize> {
        match self.nodes.lock().unwrap().get(&fd)? {
            Node::Render { card } => Some(*card),
            Node::Kfd => None,
        }
    }
}

/// The host's monotonic clock.
fn nanoseconds() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * NANOSECONDS_PER_SECOND + time.tv_nsec as u64
}

/// The cards' clock.
pub(crate) fn ticks() -> u64 {
    nanoseconds() / (NANOSECONDS_PER_SECOND / TICKS_PER_SECOND)
}

/// The path of this library.
fn own_file() -> &'static Path {
    // SAFETY: zeros are a `Dl_info`. The address is in this library, so the loader fills in its
    // name, and keeps that for as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr((&raw const DRIVER).cast(), &mut info);
        CStr::from_ptr(info.dli_fname)
    };
    Path::new(OsStr::from_bytes(name.to_bytes()))
}
