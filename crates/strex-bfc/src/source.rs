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
    /// The allocator asks at the start. It asks again when an allocation is about to fail because a
    /// reservation or a mapping was refused. Return `None` then if the driver has memory but will
    /// not map it. The allocator tries a region, and if it gets one, grows by regions from then on.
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

    /// Why the last request was refused, if the reason was not a full device. The out-of-memory
    /// report prints this text instead of saying that the device is full.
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
