//! Starting: which process this is, and connecting its devices to the others'.

mod launcher;
mod rendezvous;

use std::time::Duration;

use parking_lot::Mutex;
use strex_device::{Device, Result};

use self::launcher::Launch;
use crate::board::{Board, Membership};
use crate::communicator::Engine;
use crate::{Communicator, Id, invalid, model, mpi, nccl, unsupported};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// Longer than any job, and short enough to add to a clock's time.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1 << 32);

/// This process's place in a job, and how it finds the others.
///
/// | The job is started | Use |
/// |---|---|
/// | By `mpirun`, `srun` or torchrun, or perhaps by none of them | [`from_env`](Self::from_env) |
/// | As one process, which drives all the devices | [`alone`](Self::alone) |
/// | By the program, as processes or threads of its own | [`with_id`](Self::with_id) |
///
/// The examples for these are on [the crate's page](crate), [`group`](crate::group) and [`Id`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    launch: Launch,
    id: Option<Id>,
    timeout: Duration,
}

impl Job {
    /// A job of this process alone, whatever the environment says.
    pub fn alone() -> Self {
        Self { launch: Launch::new(0, 1), id: None, timeout: DEFAULT_TIMEOUT }
    }

    /// The job that the launcher's variables describe, or else this process [`alone`](Self::alone).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) if a variable is not a number,
    /// or a rank is not below the size.
    pub fn from_env() -> Result<Self> {
        Ok(Self { launch: Launch::read(&variable)?, ..Self::alone() })
    }

    /// Member `rank` of the `size` processes or threads that were all given that id.
    pub fn with_id(id: Id, rank: usize, size: usize) -> Self {
        Self { launch: Launch::new(rank, size), id: Some(id), ..Self::alone() }
    }

    /// Sets how long a rank waits for the others, to join and in each collective. The default is ten
    /// minutes. The variable `STREX_COLLECTIVE_TIMEOUT`, in seconds, overrides it.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// This process's number in the job, from 0.
    pub fn rank(&self) -> usize {
        self.launch.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.launch.size
    }

    /// This process's number among those on its machine, by which it can choose a card. Where the
    /// launcher does not say, it is the same as [`rank`](Self::rank).
    pub fn local_rank(&self) -> usize {
        self.launch.local_rank
    }

    /// Makes a device this process's rank. It blocks until every process has done the same.
    ///
    /// # Errors
    ///
    /// - [`Absent`](strex_device::ErrorKind::Absent) if the library is not installed, with advice
    ///   on what to install.
    /// - [`BrokenDriver`](strex_device::ErrorKind::BrokenDriver) if it is installed but unusable.
    /// - [`Aborted`](strex_device::ErrorKind::Aborted) if a rank does not come in time.
    /// - [`Unsupported`](strex_device::ErrorKind::Unsupported) if this backend cannot join
    ///   processes that were started in this way.
    /// - [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) if the job is inconsistent,
    ///   as when a rank joins twice or two ranks share a real card.
    /// - [`Driver`](strex_device::ErrorKind::Driver) if the library or the network fails.
    pub fn join(&self, device: &Device) -> Result<Communicator> {
        Ok(self.join_all(std::slice::from_ref(device))?.remove(0))
    }

    /// As [`join`](Self::join), with a rank for each of several devices.
    ///
    /// Every process gives the same number of devices. With `n` of them, process `p` has the ranks
    /// from `p * n` on.
    pub fn join_all(&self, devices: &[Device]) -> Result<Vec<Communicator>> {
        let Launch { rank, size, .. } = self.launch;
        self.connect(devices)
            .map_err(|error| error.context(format_args!("joining as member {rank} of {size}")))
    }

    fn connect(&self, devices: &[Device]) -> Result<Vec<Communicator>> {
        strex_platform::process::check()?;
        let timeout = launcher::timeout(&variable)?.unwrap_or(self.timeout).min(LONGEST_TIMEOUT);
        let first = devices.first().ok_or_else(|| invalid("there is no device to join with"))?;
        let size = self.size().checked_mul(devices.len()).filter(|&size| size <= i32::MAX as usize);
        let size = size.ok_or_else(|| invalid("there are more ranks than a library can count"))?;
        if self.rank() >= self.size() {
            return Err(invalid("a member's number must be less than the number of members"));
        }
        let library = nccl::Library::of(first).transpose()?;
        let is_over_mpi = library.is_none() && self.size() > 1 && self.id.is_none();
        let id = match &self.id {
            Some(id) if library.is_none() && !id.is_of_this_process() => {
                return Err(needs_mpi(first));
            }
            Some(id) if library.is_some() && id.is_local() => {
                return Err(invalid(
                    "the id was made for the CPU or the simulator, not for a card",
                ));
            }
            Some(id) => id.clone(),
            None if self.size() == 1 || is_over_mpi => Id::new(first)?,
            None => self.share_id(first, timeout)?,
        };

        let (board, mut members) = (Board::of(&id, size)?, Vec::<Membership>::new());
        for (rank, device) in (self.rank() * devices.len()..).zip(devices) {
            let (membership, neighbours) = board.join(rank, device)?;
            if library.is_some() {
                nccl::open_to_neighbours(device, &neighbours)?;
            }
            members.push(membership);
        }
        let ranks =
            || devices.iter().zip(&members).map(|(device, membership)| (device, membership.rank));
        let engines = if let Some(library) = library {
            let joined = nccl::join(library, &id, ranks(), size, timeout)?;
            joined.into_iter().map(Engine::Nccl).collect()
        } else if is_over_mpi {
            if !self.launch.has_mpi || first.info().is_gpu || devices.len() > 1 {
                return Err(needs_mpi(first));
            }
            vec![Engine::Mpi(mpi::Rank::join(first, (self.rank(), size), timeout)?)]
        } else {
            board.await_everyone(timeout)?;
            let engine = |(device, rank)| model::Rank::new(device, rank).map(Engine::Model);
            ranks().map(engine).collect::<Result<_>>()?
        };
        let parts = engines.into_iter().zip(members).zip(devices.iter().cloned());
        let calling = || Mutex::new(());
        Ok(Vec::from_iter(parts.map(|((engine, membership), device)| Communicator {
            engine,
            membership,
            device,
            timeout,
            calling: calling(),
        })))
    }

    /// Has the first process make NCCL's id, and hands it to the others.
    fn share_id(&self, device: &Device, timeout: Duration) -> Result<Id> {
        let Launch { rank, size, has_mpi, .. } = self.launch;
        let own = (rank == 0).then(|| Id::new(device)).transpose()?;
        match &self.launch.master {
            Some(master) => rendezvous::share(master, own, (rank, size), timeout),
            None if has_mpi => mpi::share(own, (rank, size), timeout).map_err(|error| {
                error.context("sharing an id through MPI, since MASTER_ADDR is not set")
            }),
            None => Err(invalid("RANK and WORLD_SIZE are set, but MASTER_ADDR is not")),
        }
    }
}

fn needs_mpi(device: &Device) -> strex_device::Error {
    unsupported(match device.info().is_gpu {
        true => {
            "simulated cards can be joined only within one process; give them all to `join_all`"
        }
        false => {
            "on the CPU, only MPI joins processes: start them with `mpirun` or `srun`, and have each \
             join with one device and `Job::from_env`"
        }
    })
}

/// A variable that is set and not blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
