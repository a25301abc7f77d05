//! The process's MPI library: loading it, starting it, taking turns in it, and ending it.
//!
//! MPI starts once in a process, so it ends only when the process does. Every call is made under one
//! lock and does not block, so a wait can have a timeout and MPI need not be thread-safe. After a
//! failure MPI is never called again, since its unfinished operations cannot be cancelled.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use strex_device::{Error, ErrorKind, Result};
use strex_driver::{Failure, Library, Outcome};
use strex_platform::process;

use super::sys::{self, mpich, open_mpi};
use crate::element::Type;
use crate::{Reduction, timed_out, unsupported};

/// A handle of either interface. MPICH's are smaller, and MPI writes them to the low bytes.
pub(super) type Handle = usize;

pub(super) enum Calls {
    OpenMpi(open_mpi::Calls),
    Mpich(mpich::Calls),
}

/// Calls MPI through whichever interface it has, with each argument cast to that one's type.
macro_rules! call {
    ($mpi:expr, $name:ident($($argument:expr),*)) => {
        match &$mpi.calls {
            $crate::mpi::library::Calls::OpenMpi(calls) => calls.$name($($argument as _),*),
            $crate::mpi::library::Calls::Mpich(calls) => calls.$name($($argument as _),*),
        }
    };
}
pub(super) use call;

pub(super) struct Mpi {
    pub(super) calls: Calls,
    path: PathBuf,
    process: u32,
    pub(super) world: Handle,
    pub(super) errors_return: Handle,
    /// The unsigned integers of 1, 2, 4 and 8 bytes, which stand for any type of their size.
    pub(super) integers: [Handle; 4],
    pub(super) in_place: isize,
    pub(super) no_status: isize,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) reductions: HashMap<(Type, Reduction), Handle>,
    /// The operations that have started and not finished.
    pub(super) unfinished: usize,
    failure: Option<Error>,
}

static MPI: OnceLock<Result<&'static Mpi>> = OnceLock::new();

/// The thread that started MPI, and must end it. It does so when it gets a message.
static STARTER: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

impl Mpi {
    /// Starts MPI if it has not started, and checks that it gives this process that rank and size.
    pub(super) fn get(place: (usize, usize), timeout: Duration) -> Result<&'static Self> {
        let mpi = MPI.get_or_init(|| Self::load()?.start(timeout)).clone()?;
        let (mut rank, mut size): (c_int, c_int) = (0, 0);
        // SAFETY: MPI has started, and the pointers are to locals.
        mpi.with(|_| unsafe {
            call!(mpi, MPI_Comm_rank(mpi.world, &raw mut rank))?;
            call!(mpi, MPI_Comm_size(mpi.world, &raw mut size))
        })?;
        if (rank as usize, size as usize) != place {
            let (path, (own, many)) = (mpi.path.display(), place);
            let message = format!(
                "the launcher made this process rank {own} of {many}, but {path} makes it rank {rank} \
                 of {size}; put the launcher's own MPI first on LD_LIBRARY_PATH, or give srun its \
                 `--mpi` option"
            );
            return Err(Error::new(ErrorKind::BrokenDriver, message));
        }
        Ok(mpi)
    }

    fn load() -> Result<&'static Self> {
        if cfg!(target_endian = "big") {
            return Err(unsupported("strex calls MPI only on little-endian processors"));
        }
        let is_set = |name| std::env::var_os(name).is_some();
        let files = match (is_set("OMPI_COMM_WORLD_SIZE"), is_set("PMI_SIZE")) {
            (true, _) => sys::OPEN_MPI_FILES.to_vec(),
            (_, true) => [sys::MPICH_FILES, sys::OPEN_MPI_FILES].concat(),
            _ => [sys::OPEN_MPI_FILES, sys::MPICH_FILES].concat(),
        };
        // The library is usually installed beside the launcher.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let launchers =
            std::env::split_paths(&path).filter(|folder| folder.join("mpirun").exists());
        let folders = Vec::from_iter(launchers.map(|folder| folder.with_file_name("lib")));
        let advise = |error: Error| {
            let remedy =
                "install Open MPI or MPICH, and put its library's folder on LD_LIBRARY_PATH";
            Error::new(error.kind(), format_args!("{error}; {remedy}"))
        };
        // SAFETY: a library of these names is MPI, and one that has Open MPI's symbols has its
        // interface. The handles' addresses are never read here.
        let (library, calls, handles, [in_place, no_status]) = unsafe {
            let library = Library::find(&files, &folders).map_err(advise)?;
            let address = |name| {
                library.symbol::<std::ptr::NonNull<c_void>>(name).map(|it| it.as_ptr() as Handle)
            };
            if address(sys::HANDLES[0].1).is_ok() {
                let handles =
                    sys::HANDLES.iter().map(|it| address(it.1)).collect::<Result<Vec<_>>>()?;
                let calls = Calls::OpenMpi(open_mpi::Calls::load(&library)?);
                (library, calls, handles, sys::ADDRESSES.map(|it| it.1))
            } else {
                let (calls, handles) =
                    (mpich::Calls::load(&library)?, sys::HANDLES.map(|it| it.2 as Handle));
                (library, Calls::Mpich(calls), handles.to_vec(), sys::ADDRESSES.map(|it| it.2))
            }
        };
        Ok(Box::leak(Box::new(Self {
            calls,
            path: library.path().to_owned(),
            process: std::process::id(),
            world: handles[0],
            errors_return: handles[1],
            integers: std::array::from_fn(|index| handles[2 + index]),
            in_place,
            no_status,
            state: Mutex::default(),
        })))
    }

    fn start(&'static self, timeout: Duration) -> Result<&'static Self> {
        let (mut is_started, mut level): (c_int, c_int) = (0, 0);
        let explain = |failure| Error::new(ErrorKind::BrokenDriver, failure);
        // SAFETY: this may be called at any time, and the pointer is to a local.
        unsafe { call!(self, MPI_Initialized(&raw mut is_started)) }.map_err(explain)?;
        if is_started != 0 {
            // SAFETY: MPI has started, and the pointer is to a local.
            self.with(|_| unsafe { call!(self, MPI_Query_thread(&raw mut level)) })?;
            // The program's own calls do not take our lock.
            return match level {
                sys::MPI_THREAD_MULTIPLE => Ok(self),
                _ => {
                    Err(unsupported("the program started MPI itself, without MPI_THREAD_MULTIPLE"))
                }
            };
        }
        // Starting blocks until every rank does so, and has no timeout.
        let ((report, started), (end, ending)) = (mpsc::channel(), mpsc::channel());
        let starter = process::spawn("strex-mpi", move || {
            let wanted = sys::MPI_THREAD_SERIALIZED;
            // SAFETY: MPI has not started, and takes null for the program's arguments.
            let outcome = unsafe {
                call!(
                    self,
                    MPI_Init_thread(null_mut::<()>(), null_mut::<()>(), wanted, &raw mut level)
                )
            };
            if report.send(outcome.map(|()| level)).is_ok() && ending.recv().is_ok() {
                // SAFETY: this thread started MPI, and `end` has made sure that nothing else calls it.
                let _ = unsafe { call!(self, MPI_Finalize()) };
            }
        })?;
        let late = |_| timed_out(timeout, "MPI did not start, because another rank has not joined");
        if started.recv_timeout(timeout).map_err(late)?.map_err(explain)?
            < sys::MPI_THREAD_SERIALIZED
        {
            return Err(unsupported(format_args!("{} allows no threads", self.path.display())));
        }
        *STARTER.lock() = Some((end, starter));
        end_at_exit();
        Ok(self)
    }

    /// Makes calls under the lock, unless MPI has failed or ended. A call that fails is MPI's last.
    pub(super) fn with<T>(&self, calls: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        process::check()?;
        let mut state = self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        if self.has_ended() {
            return Err(Error::new(ErrorKind::Aborted, "the program has ended MPI"));
        }
        calls(&mut state).map_err(|failure| state.failure.insert(self.explain(failure)).clone())
    }

    fn has_ended(&self) -> bool {
        let mut has_ended: c_int = 0;
        // SAFETY: this may be called at any time, and the pointer is to a local.
        unsafe { call!(self, MPI_Finalized(&raw mut has_ended)) }.is_err() || has_ended != 0
    }

    /// Notes that MPI must not be called again.
    pub(super) fn give_up(&self, error: Error) -> Error {
        self.state.lock().failure.get_or_insert(error).clone()
    }

    fn explain(&self, Failure { call, status }: Failure) -> Error {
        let (mut text, mut len) = ([0u8; sys::LONGEST_ERROR], 0 as c_int);
        // SAFETY: the array has room for any message.
        let _ = unsafe { call!(self, MPI_Error_string(status, text.as_mut_ptr(), &raw mut len)) };
        Error::new(ErrorKind::Aborted, format_args!("{call} failed: {}", strex_driver::text(&text)))
    }
}

/// Ends MPI, which waits for the other ranks to do the same.
///
/// A rank that is failing must not wait for ranks that may be waiting for it. If it exits without
/// ending MPI, the launcher ends the job.
extern "C" fn end(status: c_int, _: *mut c_void) {
    let Some(Ok(mpi)) = MPI.get() else { return };
    // A forked child has this handler too, but not the thread.
    if mpi.process != std::process::id() {
        return;
    }
    let exiting = Error::new(ErrorKind::ProcessGone, "the process is exiting");
    let mut state = mpi.state.lock();
    let is_well = state.failure.replace(exiting).is_none() && state.unfinished == 0 && status == 0;
    if is_well
        && !mpi.has_ended()
        && let Some((end, starter)) = STARTER.lock().take()
        && end.send(()).is_ok()
    {
        let _ = starter.join();
    }
}

fn end_at_exit() {
    unsafe extern "C" {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    // SAFETY: the handler uses only statics.
    unsafe {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        on_exit(end, null_mut());
        // Other C libraries do not tell the status.
        #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
        {
            extern "C" fn end_well() {
                end(0, null_mut());
            }
            atexit(end_well);
        }
    }
}
