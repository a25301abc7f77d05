//! A driver's memory, as the allocator's source.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use strex_bfc::{GRANULE, Source, SourceError};
use strex_desc::ByteSize;
use strex_event::{Hub, release};
use strex_platform::{Error, ErrorKind, Executor, Result, VirtualMemory};

use super::PerPlatform;
use crate::setup::{Config, Notice, UnifiedMemory};

type Answer<T> = Result<T, SourceError<Error>>;

/// The first alias of a region. No device address is this high, so pages can lie beside regions.
const FIRST_ALIAS: u64 = 1 << 62;

/// A driver keeps some of its free memory back: at most this much, or a sixteenth of the card.
const DRIVER_RESERVE: u64 = 128 << 20;

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported)
}

/// Why the last request for device memory was refused.
enum Refusal {
    /// The card has no more.
    Exhausted,
    /// The process's devices on this card have reached the cap that they share.
    Cap,
    /// The driver had room, or was asked only for addresses. This says what it answered.
    Driver(String),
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
    name: String,
    hub: Arc<Hub>,
    card: Arc<Card>,
    cap: u64,
    unified: Option<UnifiedMemory>,
    refusal: Option<Refusal>,
    /// Why the driver refused pages, from that refusal until it gives pages or a region.
    refused_pages: Option<String>,
    /// Each region's alias and address, in order.
    regions: Vec<(u64, u64)>,
    next_alias: u64,
    /// Set when the end of the work on the memory cannot be established.
    pub(super) leak: bool,
}

impl DeviceSource {
    pub(super) fn new(config: &Config, hub: &Arc<Hub>, card: &Arc<Card>) -> Self {
        Self {
            name: config.name.clone(),
            hub: hub.clone(),
            card: card.clone(),
            cap: config.cap.unwrap_or(u64::MAX),
            unified: config.unified.clone(),
            refusal: None,
            refused_pages: None,
            regions: Vec::new(),
            next_alias: FIRST_ALIAS,
            leak: false,
        }
    }

    /// Whether the last refusal has nothing to do with any limit, or with how full the card is.
    pub(super) fn driver_is_at_fault(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Driver(_)))
    }

    /// The device address of one of the allocator's.
    #[inline]
    pub(super) fn resolve(&self, alias: u64) -> u64 {
        let below = &self.regions[..self.regions.partition_point(|region| region.0 <= alias)];
        below.last().map_or(alias, |&(start, address)| address + (alias - start))
    }

    /// Asks the driver for memory only if the card's cap has room for it.
    fn charge<T>(
        &mut self,
        bytes: u64,
        call: impl FnOnce(&dyn Executor) -> Result<T>,
    ) -> Answer<T> {
        let within_cap = |held: u64| held.checked_add(bytes).filter(|&held| held <= self.cap);
        if self.card.held.fetch_update(Relaxed, Relaxed, within_cap).is_err() {
            return Err(self.refuse(Refusal::Cap));
        }
        self.hub.call(call).map_err(|error| {
            self.refund(bytes);
            if is_refusal(&error) {
                self.refuse(self.diagnose(bytes, &error))
            } else {
                SourceError::Failed(error)
            }
        })
    }

    fn refund(&self, bytes: u64) {
        self.card.held.fetch_sub(bytes, Relaxed);
    }

    /// Tells a full card from a driver that refuses for a reason of its own.
    fn diagnose(&self, bytes: u64, error: &Error) -> Refusal {
        let size = ByteSize(bytes);
        if error.kind() == ErrorKind::Unsupported {
            return Refusal::Driver(format!("the driver refused to map {size}: {error}"));
        }
        let Ok(memory) = self.hub.executor().memory_info() else { return Refusal::Exhausted };
        let memory = self.unified.as_ref().map_or(memory, |unified| unified.correct(memory));
        // Drivers that take a card for unified memory report more free than there is.
        let believable = memory.free <= memory.total;
        if believable && memory.free >= bytes + DRIVER_RESERVE.min(memory.total / 16) {
            let free = ByteSize(memory.free);
            Refusal::Driver(format!(
                "the driver refused {size}, although {free} is available: {error}"
            ))
        } else {
            Refusal::Exhausted
        }
    }

    fn refuse(&mut self, refusal: Refusal) -> SourceError<Error> {
        self.refusal = Some(refusal);
        SourceError::Refused
    }

    /// Passes on the answer to a reservation or a mapping, and keeps what it says about pages.
    fn note_paging<T>(&mut self, answer: Answer<T>) -> Answer<T> {
        self.refused_pages = match (&answer, &self.refusal) {
            (Err(SourceError::Refused), Some(Refusal::Driver(reason))) => Some(reason.clone()),
            _ => None,
        };
        answer
    }
}

fn pages(executor: &dyn Executor) -> &dyn VirtualMemory {
    executor.virtual_memory().expect("the allocator uses pages only if there is a page size")
}

// The allocator undoes each call exactly once, with the same address and size, and only for memory
// whose tag is idle or, in its drop, after the pool has waited for all work.
impl Source for DeviceSource {
    type Error = Error;

    fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        let address = self.charge(bytes, |executor| executor.allocate(bytes))?;
        if let Some(reason) = self.refused_pages.take() {
            Notice::Warning(format!("{}: {reason}; using regions instead of pages", self.name))
                .report();
        }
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
        let pages = self.hub.executor().virtual_memory().filter(|_| self.refused_pages.is_none());
        pages.map(VirtualMemory::page_size)
    }

    fn reserve(&mut self, bytes: u64) -> Answer<u64> {
        let answer = self.hub.call(|executor| pages(executor).reserve(bytes)).map_err(|error| {
            if !is_refusal(&error) {
                return SourceError::Failed(error);
            }
            let size = ByteSize(bytes);
            self.refuse(Refusal::Driver(format!(
                "the driver refused to reserve {size} of addresses: {error}"
            )))
        });
        self.note_paging(answer)
    }

    fn unreserve(&mut self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl; the allocator has unmapped the range.
        give_back(self.leak, "freeing an address range", || unsafe {
            pages(&**self.hub.executor()).unreserve(address, bytes)
        })
    }

    fn map(&mut self, address: u64, bytes: u64) -> Answer<()> {
        // SAFETY: the allocator maps only unmapped pages of a range that it reserved.
        let answer = self.charge(bytes, |executor| unsafe { pages(executor).map(address, bytes) });
        self.note_paging(answer)
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl.
        let unmap = || unsafe { pages(&**self.hub.executor()).unmap(address, bytes) };
        give_back(self.leak, "unmapping device memory", unmap).map(|()| self.refund(bytes))
    }

    fn refusal(&self) -> Option<String> {
        match self.refusal.as_ref()? {
            Refusal::Exhausted => None,
            Refusal::Cap => {
                Some("this process's devices on the card have reached their cap".into())
            }
            Refusal::Driver(reason) => Some(reason.clone()),
        }
    }
}

/// Pinned memory. Each region comes from the device that needs it, so a lost one stops no other.
pub(super) struct PinnedSource {
    /// The device that is allocating.
    pub(super) executor: Arc<dyn Executor>,
    /// The device that each region came from, by its address.
    pub(super) owners: BTreeMap<u64, Arc<dyn Executor>>,
    /// The driver's last refusal.
    pub(super) refusal: Option<Error>,
    /// As in [`DeviceSource`].
    pub(super) leak: bool,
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
        give_back(self.leak, "freeing pinned memory", || unsafe {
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
