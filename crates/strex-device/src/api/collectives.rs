//! What `strex-collective` needs besides the public API. All of it is hidden, and may change.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use strex_platform::{Result, process};

use crate::api::device::WeakDevice;
use crate::memory::UseList;
use crate::order::{Kind, Operation};
use crate::{Buffer, Device, Raw, Stream, Uses, capture, invalid, scope};

/// Stops a device whose queued work has gone wrong, without keeping it open until then.
#[derive(Clone)]
pub struct Stopper(WeakDevice);

impl Stopper {
    /// Makes every wait and every later call on the device fail with that message.
    ///
    /// The device is then never closed, since a library may go on writing to its memory.
    pub fn stop(&self, message: impl fmt::Display) {
        if let Some(device) = self.0.upgrade() {
            device.hub().stop(message);
            std::mem::forget(device);
        }
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stopper")
    }
}

impl Device {
    #[doc(hidden)]
    pub fn stopper(&self) -> Stopper {
        Stopper(self.downgrade())
    }
}

impl<T: Pod> Buffer<T> {
    /// Blocks until the work that has written the buffer so far is complete, replays included.
    #[doc(hidden)]
    pub fn wait_for_writes(&self) -> Result<()> {
        process::check()?;
        scope::forbid_raw()?;
        let writes = self.storage.access.lock().before(false).clone();
        let _blocked = self.storage.device.blocked("waiting for a collective");
        writes.iter().try_for_each(|stamp| stamp.wait())
    }
}

impl Stream {
    /// Fails if a raw scope on these buffers would be refused. This queues nothing.
    #[doc(hidden)]
    pub fn check_uses(&self, uses: &impl Uses) -> Result<()> {
        self.device.hub().check()?;
        scope::forbid_raw()?;
        let mut list = UseList::new();
        uses.declare(&mut list);
        self.check_reach(&list)
    }

    /// Has the graph that this thread is capturing here, if any, hold a value for as long as it lives.
    #[doc(hidden)]
    pub fn keep_in_capture(&self, value: &Arc<impl Any + Send + Sync>) {
        capture::of(self, |capture| capture.keep(value));
    }

    /// Runs `body` in a raw scope on each of several streams at once. No two of them may share a
    /// buffer. The last one's device is current.
    #[doc(hidden)]
    pub fn raw_together<U: Uses, R>(
        parts: &[(&Self, U)],
        body: impl FnOnce(&[Raw<'_>]) -> R,
    ) -> Result<R> {
        let (mut lists, mut storages) = (Vec::new(), BTreeMap::new());
        for (index, (stream, uses)) in parts.iter().enumerate() {
            stream.check_uses(uses)?;
            let mut list = UseList::new();
            uses.declare(&mut list);
            for used in &list {
                if storages.entry(used.storage.serial).or_insert((index, used.storage)).0 != index {
                    return Err(invalid("two streams of one group use the same buffer"));
                }
            }
            lists.push(list);
        }
        // As in any operation, all the buffers are locked in the order of their serials.
        let mut locks = BTreeMap::from_iter(
            storages.into_iter().map(|(serial, (_, storage))| (serial, storage.access.lock())),
        );
        let mut scopes = Vec::new();
        for ((stream, uses), list) in parts.iter().zip(&mut lists) {
            let mut operation = Operation::new(stream, Kind::Compute);
            operation.prepare_with(list, |storage| {
                locks.remove(&storage.serial).expect("each buffer is in one list")
            })?;
            scopes.push(Raw::new(operation, uses, list)?);
        }
        // A captured operation takes no lock.
        drop(locks);
        Ok(scope::in_raw(|| body(&scopes)))
    }
}
