//! A card's memory, as the source of a device's pool.

use std::sync::Arc;

use strex_bfc::{GRANULE, Source, SourceError};
use strex_desc::ByteSize;
use strex_event::Hub;
use strex_platform::{Error, ErrorKind, Executor, Result, VirtualMemory};

use super::SharedCard;
use super::source::{Alias, Answer, DriverSource, free_in_driver, resolve};
use crate::setup::{Config, Notice, UnifiedMemory};

/// The first alias of a region. No device address is this high, so pages can lie beside regions.
const FIRST_ALIAS: u64 = 1 << 62;

/// A driver keeps some of its free memory back: at most this much, or a sixteenth of the card.
const DRIVER_RESERVE: u64 = 128 << 20;

/// The answers by which a driver refuses a region, and by which it refuses addresses or a mapping.
const NO_REGION: &[ErrorKind] = &[ErrorKind::OutOfMemory];
const NO_PAGES: &[ErrorKind] = &[ErrorKind::OutOfMemory, ErrorKind::Unsupported];

/// Why the last request for device memory was refused.
enum Refusal {
    /// The card has no more.
    Exhausted,
    /// The process's devices on this card have reached the cap that they share.
    Cap,
    /// The driver had room, or was asked only for addresses. This says what it answered.
    Driver(String),
}

/// Device memory, within its card's cap.
///
/// The allocator breaks ties by address, and drivers place regions anywhere. It therefore sees each
/// region at an alias above all earlier ones, so that placement depends on the requests alone and a
/// recording replays exactly.
pub(crate) struct DeviceSource {
    name: String,
    hub: Arc<Hub>,
    card: Arc<SharedCard>,
    cap: u64,
    unified: Option<UnifiedMemory>,
    refusal: Option<Refusal>,
    /// Why the driver refused pages, from that refusal until it gives pages or a region.
    refused_pages: Option<String>,
    regions: Vec<Alias>,
    next_alias: u64,
    leak: bool,
}

impl DeviceSource {
    pub(super) fn new(config: &Config, hub: &Arc<Hub>, card: &Arc<SharedCard>) -> Self {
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

    /// Whether the driver's last word on pages was that it will not give any.
    pub(super) fn refuses_pages(&self) -> bool {
        self.refused_pages.is_some()
    }

    /// Asks the driver for memory only if the card's cap has room for it.
    fn charge<T>(
        &mut self,
        bytes: u64,
        refusals: &[ErrorKind],
        call: impl FnOnce(&dyn Executor) -> Result<T>,
    ) -> Answer<T> {
        if !self.card.charge(bytes, self.cap) {
            return Err(self.refuse(Refusal::Cap));
        }
        self.hub.call(call).map_err(|error| {
            self.card.refund(bytes);
            if refusals.contains(&error.kind()) {
                self.refuse(self.diagnose(bytes, &error))
            } else {
                SourceError::Failed(error)
            }
        })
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

impl DriverSource for DeviceSource {
    fn aliases(&self) -> &[Alias] {
        &self.regions
    }

    fn driver_is_at_fault(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Driver(_)))
    }

    fn leak(&mut self) {
        self.leak = true;
    }
}

// The allocator undoes each call exactly once, with the same address and size, and only for memory
// whose tag is idle or, in its drop, after the pool has waited for all work.
impl Source for DeviceSource {
    type Error = Error;

    fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        let address = self.charge(bytes, NO_REGION, |executor| executor.allocate(bytes))?;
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
        let free = || unsafe { self.hub.executor().free(resolve(&self.regions, alias), bytes) };
        free_in_driver(self.leak, "freeing device memory", free)?;
        self.regions.retain(|region| region.0 != alias);
        self.card.refund(bytes);
        Ok(())
    }

    fn page_size(&self) -> Option<u64> {
        let pages = self.hub.executor().virtual_memory().filter(|_| self.refused_pages.is_none());
        pages.map(VirtualMemory::page_size)
    }

    fn reserve(&mut self, bytes: u64) -> Answer<u64> {
        let answer = self.hub.call(|executor| pages(executor).reserve(bytes)).map_err(|error| {
            if !NO_PAGES.contains(&error.kind()) {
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
        free_in_driver(self.leak, "freeing an address range", || unsafe {
            pages(&**self.hub.executor()).unreserve(address, bytes)
        })
    }

    fn map(&mut self, address: u64, bytes: u64) -> Answer<()> {
        // SAFETY: the allocator maps only unmapped pages of a range that it reserved.
        let answer =
            self.charge(bytes, NO_PAGES, |executor| unsafe { pages(executor).map(address, bytes) });
        self.note_paging(answer)
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: see the comment on this impl.
        let unmap = || unsafe { pages(&**self.hub.executor()).unmap(address, bytes) };
        free_in_driver(self.leak, "unmapping device memory", unmap)
            .map(|()| self.card.refund(bytes))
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
