//! A driver's memory, as the allocator's source.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use strex_bfc::{GRANULE, Source, SourceError};
use strex_event::{Hub, release};
use strex_platform::{Error, ErrorKind, Executor, Result, VirtualMemory};

use super::PerPlatform;
use crate::setup::Config;

type Answer<T> = Result<T, SourceError<Error>>;

fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => SourceError::Refused,
        _ => SourceError::Failed(error),
    })
}

/// Gives memory back, with the retry and the log of a drop, unless work may still be using it.
fn give_back(leak: bool, doing: &str, mut call: impl FnMut() -> Result<()>) -> Result<()> {
    let mut last = Ok(());
    let attempt = || {
        last = call();
        last.clone()
    };
    if leak || release(doing, attempt) {
        return Ok(());
    }
    last.and(strex_platform::process::check()).map_err(|error| error.context(doing))
}

/// One physical card, which any number of devices in the process may share.
#[derive(Debug, Default)]
pub(crate) struct Card {
    /// The bytes that all of its devices hold from the driver.
    held: AtomicU64,
}

impl Card {
    pub(crate) fn of(config: &Config) -> Arc<Self> {
        static CARDS: PerPlatform<usize, Card> = PerPlatform::new();
        CARDS.get(&config.platform, config.ordinal, Self::default)
    }
}

/// Device memory, within its card's cap.
///
/// The allocator breaks ties by address, and drivers place regions anywhere. It therefore sees each
/// region at an alias above all earlier ones, so that placement depends on the requests alone and a
/// recording replays exactly.
pub(super) struct DeviceSource {
    hub: Arc<Hub>,
    card: Arc<Card>,
    cap: u64,
    /// Each region's alias and address, in order. There are none with pages.
    regions: Vec<(u64, u64)>,
    next_alias: u64,
    /// Set when the end of the work on the memory cannot be established.
    pub(super) leak: bool,
}

impl DeviceSource {
    pub(super) fn new(hub: &Arc<Hub>, card: &Arc<Card>, cap: Option<u64>) -> Self {
        let (hub, card, cap) = (hub.clone(), card.clone(), cap.unwrap_or(u64::MAX));
        Self { hub, card, cap, regions: Vec::new(), next_alias: GRANULE, leak: false }
    }

    /// The device address of one of the allocator's.
    #[inline]
    pub(super) fn resolve(&self, alias: u64) -> u64 {
        let below = &self.regions[..self.regions.partition_point(|region| region.0 <= alias)];
        below.last().map_or(alias, |&(start, address)| address + (alias - start))
    }

    /// Asks the driver for memory only if the card's cap has room for it.
    fn charge<T>(&self, bytes: u64, call: impl FnOnce(&dyn Executor) -> Result<T>) -> Answer<T> {
        let within_cap = |held: u64| held.checked_add(bytes).filter(|&held| held <= self.cap);
        self.card
            .held
            .fetch_update(Relaxed, Relaxed, within_cap)
            .map_err(|_| SourceError::Refused)?;
        answer(self.hub.call(call)).inspect_err(|_| self.refund(bytes))
    }

    fn refund(&self, bytes: u64) {
        self.card.held.fetch_sub(bytes, Relaxed);
    }

    fn pages(&self) -> &dyn VirtualMemory {
        self.hub
            .executor()
            .virtual_memory()
            .expect("the allocator uses pages only if there is a page size")
    }
}

// The allocator undoes each call exactly once, with the same address and size, and only for memory
// whose tag is idle or, in its drop, after the pool has waited for all work.
impl Source for DeviceSource {
    type Error = Error;

    fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        let address = self.charge(bytes, |executor| executor.allocate(bytes))?;
        let alias = self.next_alias;
        self.next_alias += bytes + GRANULE;
        self.regions.push((alias, address));
        Ok(alias)
    }

    fn release(&mut self, alias: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl.
        let free = || unsafe { self.hub.executor().free(self.resolve(alias), bytes) };
        give_back(self.leak, "freeing device memory", free)?;
        self.regions.retain(|region| region.0 != alias);
        self.refund(bytes);
        Ok(())
    }

    fn page_size(&self) -> Option<u64> {
        self.hub.executor().virtual_memory().map(VirtualMemory::page_size)
    }

    fn reserve(&mut self, bytes: u64) -> Answer<u64> {
        answer(self.hub.call(|_| self.pages().reserve(bytes)))
    }

    fn unreserve(&mut self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl; the allocator has unmapped the range.
        give_back(self.leak, "freeing an address range", || unsafe {
            self.pages().unreserve(address, bytes)
        })
    }

    fn map(&mut self, address: u64, bytes: u64) -> Answer<()> {
        // SAFETY: the allocator maps only unmapped pages of a range that it reserved.
        self.charge(bytes, |_| unsafe { self.pages().map(address, bytes) })
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl.
        let unmap = || unsafe { self.pages().unmap(address, bytes) };
        give_back(self.leak, "unmapping device memory", unmap).map(|()| self.refund(bytes))
    }
}

/// Pinned memory. Each region comes from the device that needs it, so a lost one stops no other.
pub(super) struct PinnedSource {
    /// The device that is allocating.
    pub(super) executor: Arc<dyn Executor>,
    /// The device that each region came from, by its address.
    pub(super) owners: BTreeMap<u64, Arc<dyn Executor>>,
    /// As in [`DeviceSource`].
    pub(super) leak: bool,
}

impl Source for PinnedSource {
    type Error = Error;

    fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        let pointer = answer(self.executor.allocate_pinned(bytes as usize))?;
        let address = pointer.as_ptr().expose_provenance() as u64;
        self.owners.insert(address, self.executor.clone());
        Ok(address)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<()> {
        let pointer = NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
            .expect("it came from `allocate`");
        // SAFETY: the region is one `allocate`, and the pool frees a block only after its work.
        give_back(self.leak, "freeing pinned memory", || unsafe {
            self.owners[&address].free_pinned(pointer, bytes as usize)
        })?;
        self.owners.remove(&address);
        Ok(())
    }
}
