//! The name under which ranks find each other.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use strex_device::{Device, Result};

use crate::{invalid, nccl};

pub(crate) const BYTES: usize = 128;

/// The start of an id that is known only in the process that made it.
const LOCAL: &[u8] = b"strex, in process ";

/// Names one group of ranks, for a program that starts its processes or threads itself.
///
/// One rank makes it, and passes it to the others in any way that it likes. Each then joins with
/// [`Job::with_id`](crate::Job::with_id). An id serves one join of each rank. On cards it is NCCL's
/// unique id. On the CPU and the simulator, it joins only threads of the process that made it.
///
/// # Examples
///
/// Give each card a thread, and average the threads' gradients:
///
/// ```
/// use strex_collective::{Collective, Id, Job, Reduction};
/// # use strex::{Device, sim::{Card, Sim}};
/// # let sim = Sim::builder().card(Card::h100()).card(Card::h100()).build();
/// # let devices = [Device::open(sim.platform(), 0)?, Device::open(sim.platform(), 1)?];
///
/// let id = Id::new(&devices[0])?;
/// let train = |index: usize| -> strex::Result<Vec<f32>> {
///     let rank = Job::with_id(id.clone(), index, 2).join(&devices[index])?;
///     let stream = devices[index].stream();
///     let mut gradient = stream.upload(&[index as f32])?;
///     rank.queue(&stream, Collective::all_reduce_in_place(&mut gradient, Reduction::Average))?;
///     stream.download(&gradient)
/// };
/// let (first, second) = std::thread::scope(|scope| {
///     let second = scope.spawn(|| train(1));
///     (train(0), second.join().unwrap())
/// });
/// assert_eq!([first?, second?], [[0.5], [0.5]]);
/// # Ok::<(), strex::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Id(pub(crate) [u8; BYTES]);

impl Id {
    /// Makes an id for ranks on devices of this one's platform.
    ///
    /// # Errors
    ///
    /// On a card, [`Absent`](strex_device::ErrorKind::Absent) if NCCL or RCCL is not installed,
    /// [`BrokenDriver`](strex_device::ErrorKind::BrokenDriver) if it is unusable, and
    /// [`Driver`](strex_device::ErrorKind::Driver) if it finds no network interface.
    pub fn new(device: &Device) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        if let Some(library) = nccl::Library::of(device) {
            return library?.new_id(device);
        }
        let text = [local_prefix(), MADE.fetch_add(1, Relaxed).to_le_bytes().to_vec()].concat();
        Ok(Self(std::array::from_fn(|i| text.get(i).copied().unwrap_or(0))))
    }

    /// The id that [`as_bytes`](Self::as_bytes) gave.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](strex_device::ErrorKind::InvalidArgument) if the number of bytes is
    /// wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wrong = |_| invalid(format_args!("an id has {BYTES} bytes, not {}", bytes.len()));
        bytes.try_into().map(Self).map_err(wrong)
    }

    /// Its bytes, to send to another process.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it was made for the CPU or the simulator.
    pub(crate) fn is_local(&self) -> bool {
        self.0.starts_with(LOCAL)
    }

    pub(crate) fn is_of_this_process(&self) -> bool {
        self.0.starts_with(&local_prefix())
    }
}

fn local_prefix() -> Vec<u8> {
    [LOCAL, &std::process::id().to_le_bytes()].concat()
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Id").finish_non_exhaustive()
    }
}
