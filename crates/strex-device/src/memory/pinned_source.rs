//! Page-locked host memory, as the source of a pinned pool.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use strex_bfc::{Source, SourceError};
use strex_event::Hub;
use strex_platform::{Error, ErrorKind, Executor, Result};

use super::source::{Answer, DriverSource, free_in_driver};

/// Each region comes from the device that needs it, so a lost device stops no other.
pub(crate) struct PinnedSource {
    /// The device that is allocating.
    executor: Arc<dyn Executor>,
    /// The device that each region came from, by its address.
    owners: BTreeMap<u64, Arc<dyn Executor>>,
    /// The driver's last refusal.
    refusal: Option<Error>,
    leak: bool,
}

impl PinnedSource {
    pub(super) fn new(executor: &Arc<dyn Executor>) -> Self {
        Self { executor: executor.clone(), owners: BTreeMap::new(), refusal: None, leak: false }
    }
}

impl DriverSource for PinnedSource {
    fn serve(&mut self, hub: &Hub) {
        self.executor = hub.executor().clone();
    }

    fn leak(&mut self) {
        self.leak = true;
    }
}

impl Source for PinnedSource {
    type Error = Error;

    fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        let pointer = self.executor.allocate_pinned(bytes as usize).map_err(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return SourceError::Failed(error);
            }
            self.refusal = Some(error);
            SourceError::Refused
        })?;
        let address = pointer.as_ptr().expose_provenance() as u64;
        self.owners.insert(address, self.executor.clone());
        Ok(address)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<()> {
        let pointer = NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
            .expect("it came from `allocate`");
        // SAFETY: the region is one `allocate`, and the pool frees a block only after its work.
        free_in_driver(self.leak, "freeing pinned memory", || unsafe {
            self.owners[&address].free_pinned(pointer, bytes as usize)
        })?;
        self.owners.remove(&address);
        Ok(())
    }

    fn refusal(&self) -> Option<String> {
        Some(format!(
            "the driver refused to pin more of the host's memory: {}",
            self.refusal.as_ref()?
        ))
    }
}
