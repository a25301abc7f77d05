//! Where the allocator gets its memory.

/// A driver's memory, as plain regions and, optionally, as pages.
///
/// The allocator calls it only to grow, to give memory back, and when it is dropped. Each
/// `allocate`, `reserve` and `map` that succeeds is undone by one `release`, `unreserve` or `unmap`
/// with the same address and size. A call that returns an error must have changed nothing: after a
/// failed release the allocator still holds the memory, and may use it or release it again.
pub trait Source {
    /// What the driver reports when it fails.
    type Error;

    /// Gets a region, at an address that is a multiple of [`GRANULE`](crate::GRANULE).
    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Self::Error>>;

    /// Gives a region back.
    fn release(&mut self, address: u64, bytes: u64) -> Result<(), Self::Error>;

    /// The size of a page, if the source implements the four methods below: a power of two, at least
    /// [`GRANULE`](crate::GRANULE).
    ///
    /// It is asked at the start, and again when a refused reservation or mapping is about to fail an
    /// allocation. `None` then says that the driver refuses pages and not memory, so the allocator
    /// tries a region. If it gets one, it grows by regions from then on.
    fn page_size(&self) -> Option<u64> {
        None
    }

    /// Reserves a page-aligned range of addresses. After a refusal the allocator asks for less.
    fn reserve(&mut self, _bytes: u64) -> Result<u64, SourceError<Self::Error>> {
        Err(SourceError::Refused)
    }

    /// Gives back a range in which nothing is mapped.
    fn unreserve(&mut self, _address: u64, _bytes: u64) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Puts memory behind whole pages of a reserved range.
    fn map(&mut self, _address: u64, _bytes: u64) -> Result<(), SourceError<Self::Error>> {
        Err(SourceError::Refused)
    }

    /// Removes one whole mapping and frees its memory.
    fn unmap(&mut self, _address: u64, _bytes: u64) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Why the last request was refused, unless that was for lack of memory on the device. The report
    /// on a failed allocation prints this in place of blaming a full device.
    fn refusal(&self) -> Option<String> {
        None
    }
}

/// Why a [`Source`] gave no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError<E> {
    /// It does not have that much. The allocator asks for less, or gives memory back and asks again.
    #[error("the memory source does not have that much")]
    Refused,
    /// Anything else. The allocator passes it to its caller.
    #[error(transparent)]
    Failed(E),
}

/// A source's answer, with a refusal as `None`.
pub(crate) fn granted<V, E>(answer: Result<V, SourceError<E>>) -> Result<Option<V>, E> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(SourceError::Refused) => Ok(None),
        Err(SourceError::Failed(error)) => Err(error),
    }
}
