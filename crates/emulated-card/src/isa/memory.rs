//! The memory that a wave reaches, as one range of 64-bit addresses.
//!
//! The 4 GiB from [`LDS_BASE`] are the workgroup's shared memory. The 4 GiB from [`SCRATCH_BASE`] are
//! each thread's own scratch memory, which holds its stack. All else goes through the page table.

use std::sync::Arc;

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use crate::Stop;
use crate::pages::{PageTable, Span};

pub(crate) const LDS_BASE: u64 = 1 << 48;
pub(crate) const SCRATCH_BASE: u64 = 2 << 48;

/// Shared memory is given out in multiples of this.
const LDS_GRANULE: usize = 512;

/// Shared and scratch memory start as this, so that a kernel which counts on zeros goes wrong.
const GARBAGE: Chunk = Chunk::from_ne_bytes([0xcd; 16]);

/// The unit in which they are allocated, which is aligned for any atomic.
type Chunk = u128;

pub(super) struct Memory {
    pub(super) pages: Arc<PageTable>,
    lds: Vec<Chunk>,
    scratch: Vec<Chunk>,
    scratch_chunks_per_thread: usize,
    /// What an access beyond the shared memory reaches. As on a card, it reads zeros.
    nowhere: Chunk,
}

impl Memory {
    pub(super) fn new(pages: Arc<PageTable>) -> Self {
        Self {
            pages,
            lds: Vec::new(),
            scratch: Vec::new(),
            scratch_chunks_per_thread: 0,
            nowhere: 0,
        }
    }

    /// Sets the sizes for a launch.
    pub(super) fn prepare(&mut self, lds_bytes: usize, threads: usize, scratch_bytes: usize) {
        self.scratch_chunks_per_thread = scratch_bytes.div_ceil(size_of::<Chunk>());
        self.scratch = vec![GARBAGE; threads * self.scratch_chunks_per_thread];
        self.lds = vec![GARBAGE; lds_bytes.next_multiple_of(LDS_GRANULE) / size_of::<Chunk>()];
    }

    pub(super) fn cursor(&mut self) -> Cursor<'_> {
        Cursor { memory: self, last: Span::default() }
    }
}

/// One instruction's access to memory. It keeps the last span, which the next lane mostly shares.
pub(super) struct Cursor<'a> {
    memory: &'a mut Memory,
    last: Span,
}

impl Cursor<'_> {
    /// The span that has the address, for that thread.
    #[inline(never)]
    fn span(&mut self, address: u64, thread: usize) -> Result<Span, Stop> {
        let Memory { pages, lds, scratch, scratch_chunks_per_thread: chunks, nowhere } =
            self.memory;
        let of = |start, chunks: &mut [Chunk]| Span {
            start,
            bytes: size_of_val(chunks) as u64,
            host: chunks.as_mut_ptr() as usize,
        };
        let has_address = |span: &Span| span.find(address, 1).is_some();
        match address & !u64::from(u32::MAX) {
            SCRATCH_BASE => {
                let own = of(SCRATCH_BASE, &mut scratch[thread * *chunks..][..*chunks]);
                Some(own).filter(has_address).ok_or(Stop::Fault(address))
            }
            LDS_BASE => {
                (self.last, *nowhere) = (of(LDS_BASE, lds), 0);
                let beyond = || of(address, std::slice::from_mut(nowhere));
                Ok(Some(self.last).filter(has_address).unwrap_or_else(beyond))
            }
            _ => pages.span(address).inspect(|&span| self.last = span),
        }
    }

    /// The host's pointer to that many bytes, unless they cross the end of a span.
    #[inline(always)]
    fn find(&mut self, address: u64, bytes: usize, thread: usize) -> Result<Option<*mut u8>, Stop> {
        match self.last.find(address, bytes) {
            None => Ok(self.span(address, thread)?.find(address, bytes)),
            found => Ok(found),
        }
    }

    #[inline(always)]
    pub(super) fn read<T: Pod>(&mut self, address: u64, thread: usize) -> Result<T, Stop> {
        if let Some(host) = self.find(address, size_of::<T>(), thread)? {
            // SAFETY: the bytes are in a span, and any bytes are a `T`.
            return Ok(unsafe { host.cast::<T>().read_unaligned() });
        }
        let mut value = T::zeroed();
        for (address, byte) in (address..).zip(bytes_of_mut(&mut value)) {
            // SAFETY: the byte is in the span.
            *byte = unsafe { *self.span(address, thread)?.rest(address).0 };
        }
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn write<T: Pod>(
        &mut self,
        address: u64,
        thread: usize,
        value: T,
    ) -> Result<(), Stop> {
        if let Some(host) = self.find(address, size_of::<T>(), thread)? {
            // SAFETY: the bytes are in a span.
            unsafe { host.cast::<T>().write_unaligned(value) };
            return Ok(());
        }
        for (address, &byte) in (address..).zip(bytes_of(&value)) {
            // SAFETY: the byte is in the span.
            unsafe { *self.span(address, thread)?.rest(address).0 = byte };
        }
        Ok(())
    }

    /// Changes a value of 4 or 8 bytes, atomically also for other queues and for the host. Gives the
    /// old value. An address that is not aligned faults.
    pub(super) fn update(
        &mut self,
        (address, bytes): (u64, usize),
        thread: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Stop> {
        use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
        let host = self.find(address, bytes, thread)?.filter(|host| host.addr() % bytes == 0);
        let host = host.ok_or(Stop::Fault(address))?;
        // SAFETY: the bytes are in a span, and are aligned.
        let (Ok(old) | Err(old)) = unsafe {
            match bytes {
                8 => AtomicU64::from_ptr(host.cast())
                    .fetch_update(SeqCst, SeqCst, |old| Some(change(old))),
                _ => AtomicU32::from_ptr(host.cast())
                    .fetch_update(SeqCst, SeqCst, |old| Some(change(old.into()) as u32))
                    .map(u64::from)
                    .map_err(u64::from),
            }
        };
        Ok(old)
    }
}
