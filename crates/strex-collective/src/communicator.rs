//! One rank, and the engine behind it.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use strex_device::{Device, Result, Stream};

use crate::board::Membership;
use crate::{Collective, model, mpi, nccl};

pub(crate) enum Engine {
    Model(model::Rank),
    Mpi(mpi::Rank),
    Nccl(nccl::Rank),
}

/// One device's connection to the other devices of a job, like an `ncclComm_t`. Each such device is
/// a *rank*. [`Job::join`](crate::Job::join) makes one.
///
/// Every rank must queue the same collectives in the same order. Dropping a communicator waits for
/// those that it has queued. A graph that has captured some may outlive it.
pub struct Communicator {
    pub(crate) engine: Engine,
    pub(crate) membership: Membership,
    pub(crate) device: Device,
    pub(crate) timeout: Duration,
    /// Held through each call, so that threads take turns.
    pub(crate) calling: Mutex<()>,
}

impl Communicator {
    /// Its number among the ranks, from 0.
    pub fn rank(&self) -> usize {
        self.membership.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.membership.size()
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Queues a collective on a stream of its device, behind the work that its buffers wait for.
    ///
    /// This does not wait for the device, but it may wait until the other ranks make their calls. So a
    /// thread that drives several ranks uses [`group`](crate::group) instead.
    ///
    /// # Errors
    ///
    /// As for [`group`](crate::group).
    pub fn queue(&self, stream: &Stream, collective: Collective<'_>) -> Result<()> {
        crate::group([(self, stream, collective)])
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rank {} of {} on {}", self.rank(), self.size(), self.device.name())
    }
}
