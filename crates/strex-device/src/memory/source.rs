//! What a pool needs of the driver memory behind it.

use strex_bfc::{Source, SourceError};
use strex_event::{Hub, release};
use strex_platform::{Error, Result, process};

pub(super) type Answer<T> = Result<T, SourceError<Error>>;

/// A region's address in the allocator, and its real one.
pub(super) type Alias = (u64, u64);

pub(crate) trait DriverSource: Source<Error = Error> {
    /// The regions that the allocator knows by another address than their own, in order.
    fn aliases(&self) -> &[Alias] {
        &[]
    }

    /// Names the device on whose behalf the next calls are made.
    fn serve(&mut self, _hub: &Hub) {}

    /// Whether the last refusal has nothing to do with any limit, or with how full the card is.
    fn driver_is_at_fault(&self) -> bool {
        false
    }

    /// Keeps all memory from the driver from now on, because work may still be using it.
    fn leak(&mut self);
}

/// The real address for one of the allocator's.
#[inline]
pub(super) fn resolve(aliases: &[Alias], address: u64) -> u64 {
    let below = &aliases[..aliases.partition_point(|alias| alias.0 <= address)];
    below.last().map_or(address, |&(start, real)| real + (address - start))
}

/// Frees memory in the driver, unless `leak` is set. As in a drop, a failed call is tried again and logged.
pub(super) fn free_in_driver(
    leak: bool,
    doing: &str,
    mut call: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut last = Ok(());
    let attempt = || {
        last = call();
        last.clone()
    };
    if leak || release(doing, attempt) {
        return Ok(());
    }
    last.and(process::check()).map_err(|error| error.context(doing))
}
