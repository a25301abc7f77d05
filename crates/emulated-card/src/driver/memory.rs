//! The cards' memory, which is all one sparse file.
//!
//! Every device node is a descriptor of that file, so ROCr's `mmap` calls work with no help. The
//! file starts with the doorbells. Each buffer then takes the next range, and no range is used twice.

use std::collections::HashMap;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use libc::{EINVAL, ENOMEM};

use super::Errno;
use super::abi::Allocation;
use crate::pages::{PageTable, Span};
use crate::topology::{CARD_BYTES, FIRST_GPU_ID};

pub(crate) const PAGE_BYTES: u64 = 4096;
pub(super) const DOORBELLS_PER_CARD: u32 = 1024;
const DOORBELL_BYTES: u64 = 8;
const FIRST_BUFFER_OFFSET: u64 = 1 << 20;
const FILE_BYTES: u64 = 1 << 43;

#[derive(Default)]
pub(crate) struct Card {
    pub(crate) pages: Arc<PageTable>,
    used_bytes: Arc<AtomicU64>,
}

impl Card {
    pub(super) fn free_bytes(&self) -> u64 {
        CARD_BYTES - self.used_bytes.load(Relaxed)
    }
}

/// An allocation. Its memory goes back when it has been freed, and no card maps or imports it.
pub(crate) struct Buffer {
    /// Where the driver maps it. libdrm can map it anywhere.
    pub(super) address: u64,
    pub(crate) bytes: u64,
    /// Its own range of the file, if it has one.
    pub(crate) offset: Option<u64>,
    host: usize,
    file: RawFd,
    /// The card's count that includes it.
    counted_in: Option<Arc<AtomicU64>>,
}

impl Buffer {
    /// Maps a part of the buffer at an address. Says whether the buffer has such a part.
    pub(crate) fn map(self: &Arc<Self>, pages: &PageTable, at: u64, from: u64, bytes: u64) -> bool {
        let is_inside = from.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        if is_inside {
            let span = Span { start: at, bytes, host: self.host + from as usize };
            // SAFETY: the file stays mapped. A program keeps its own memory while a card uses it.
            unsafe { pages.map(span, self.clone()) };
        }
        is_inside
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        const DISCARD: c_int = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        if let Some(offset) = self.offset {
            // SAFETY: it takes no pointer, and the range is this buffer's alone.
            unsafe { libc::fallocate(self.file, DISCARD, offset as i64, self.bytes as i64) };
        }
        if let Some(used_bytes) = &self.counted_in {
            used_bytes.fetch_sub(self.bytes, Relaxed);
        }
    }
}

pub(crate) struct Memory {
    pub(crate) cards: Vec<Card>,
    file: File,
    /// Where the whole file is mapped, until the process ends.
    host: usize,
    next_offset: AtomicU64,
    next_handle: AtomicU64,
    buffers: Mutex<HashMap<u64, Arc<Buffer>>>,
    /// The buffer behind each exported descriptor. Closing one is not seen, so it holds nothing.
    exported: Mutex<HashMap<c_int, Weak<Buffer>>>,
}

impl Memory {
    pub(super) fn new(cards: usize) -> io::Result<Self> {
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let file = match unsafe { libc::memfd_create(c"emulated-card".as_ptr(), libc::MFD_CLOEXEC) }
        {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        file.set_len(FILE_BYTES)?;
        let (bytes, access) = (FILE_BYTES as usize, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        // SAFETY: the system chooses the addresses, and the advice is for them alone.
        let host = unsafe {
            let host = libc::mmap(std::ptr::null_mut(), bytes, access, flags, file.as_raw_fd(), 0);
            if host == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(host, bytes, libc::MADV_DONTDUMP);
            libc::madvise(host, bytes, libc::MADV_DONTFORK);
            host as usize
        };
        Ok(Self {
            cards: (0..cards).map(|_| Card::default()).collect(),
            file,
            host,
            next_offset: FIRST_BUFFER_OFFSET.into(),
            next_handle: 1.into(),
            buffers: Mutex::default(),
            exported: Mutex::default(),
        })
    }

    /// Another descriptor of the file, or -1 with `errno` set.
    pub(crate) fn new_descriptor(&self) -> c_int {
        // SAFETY: it takes no pointer.
        unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 0) }
    }

    pub(super) fn card(&self, gpu_id: u32) -> Result<&Card, Errno> {
        self.cards.get(gpu_id.wrapping_sub(FIRST_GPU_ID) as usize).ok_or(EINVAL)
    }

    /// A queue's doorbell, with its offset in the file.
    pub(super) fn doorbell(&self, gpu_id: u32, queue: u32) -> (&'static AtomicU64, u64) {
        let index = (gpu_id - FIRST_GPU_ID + 1) * DOORBELLS_PER_CARD + queue;
        let offset = u64::from(index) * DOORBELL_BYTES;
        // SAFETY: the file stays mapped, and the word is aligned.
        (unsafe { AtomicU64::from_ptr((self.host + offset as usize) as *mut u64) }, offset)
    }

    pub(super) fn allocate(&self, request: &mut Allocation) -> Result<(), Errno> {
        let &mut Allocation { address, bytes, gpu_id, flags, .. } = request;
        let used_bytes = &self.card(gpu_id)?.used_bytes;
        let counted_in = (flags & Allocation::ON_CARD != 0).then(|| used_bytes.clone());
        if counted_in.is_some() {
            let grown = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= CARD_BYTES);
            used_bytes.fetch_update(Relaxed, Relaxed, grown).map_err(|_| ENOMEM)?;
        }
        let (host, offset) = if flags & Allocation::CALLERS_OWN != 0 {
            (request.offset as usize, None)
        } else if flags & Allocation::DOORBELLS != 0 {
            (self.doorbell(gpu_id, 0).0.as_ptr() as usize, None)
        } else {
            request.offset =
                self.next_offset.fetch_add(bytes.next_multiple_of(PAGE_BYTES), Relaxed);
            if request.offset + bytes > FILE_BYTES {
                crate::missing("allocations of over 8 TiB in the life of one process");
            }
            (self.host + request.offset as usize, Some(request.offset))
        };
        let buffer =
            Buffer { address, bytes, offset, host, file: self.file.as_raw_fd(), counted_in };
        request.handle = self.next_handle.fetch_add(1, Relaxed);
        self.buffers.lock().unwrap().insert(request.handle, Arc::new(buffer));
        Ok(())
    }

    pub(super) fn buffer(&self, handle: u64) -> Result<Arc<Buffer>, Errno> {
        self.buffers.lock().unwrap().get(&handle).cloned().ok_or(EINVAL)
    }

    pub(super) fn free(&self, handle: u64) -> Result<(), Errno> {
        let buffer = self.buffers.lock().unwrap().remove(&handle).ok_or(EINVAL)?;
        for card in &self.cards {
            card.pages.unmap(buffer.address, buffer.clone());
        }
        Ok(())
    }

    /// Gives a new descriptor, by which libdrm can import the buffer.
    pub(super) fn export(&self, handle: u64) -> Result<c_int, Errno> {
        let (buffer, fd) = (self.buffer(handle)?, self.new_descriptor());
        if fd < 0 {
            return Err(libc::EMFILE);
        }
        self.exported.lock().unwrap().insert(fd, Arc::downgrade(&buffer));
        Ok(fd)
    }

    pub(crate) fn import(&self, fd: c_int) -> Option<Arc<Buffer>> {
        self.exported.lock().unwrap().get(&fd)?.upgrade()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stop;

    const ADDRESS: u64 = 1 << 40;

    fn allocate(memory: &Memory, bytes: u64) -> Result<u64, Errno> {
        let (gpu_id, flags) = (FIRST_GPU_ID, Allocation::ON_CARD);
        let mut request =
            Allocation { address: ADDRESS, bytes, handle: 0, offset: 0, gpu_id, flags };
        memory.allocate(&mut request).map(|()| request.handle)
    }

    #[test]
    fn a_card_runs_out_and_gets_memory_back_when_the_last_mapping_goes() {
        let memory = Memory::new(2).unwrap();
        let handle = allocate(&memory, CARD_BYTES).unwrap();
        assert_eq!(allocate(&memory, 1), Err(ENOMEM));
        assert_eq!(memory.cards[1].free_bytes(), CARD_BYTES);

        let (buffer, peer) = (memory.buffer(handle).unwrap(), &memory.cards[1].pages);
        assert!(buffer.map(&memory.cards[0].pages, ADDRESS, 0, CARD_BYTES));
        assert!(buffer.map(peer, 2 * ADDRESS, PAGE_BYTES, PAGE_BYTES));
        assert!(!buffer.map(peer, 3 * ADDRESS, PAGE_BYTES, CARD_BYTES));
        memory.cards[0].pages.word(ADDRESS + PAGE_BYTES).unwrap().store(7, Relaxed);
        memory.free(handle).unwrap();
        assert_eq!(memory.cards[0].pages.read::<u32>(ADDRESS), Err(Stop::Fault(ADDRESS)));
        assert_eq!((peer.read::<u32>(2 * ADDRESS), memory.cards[0].free_bytes()), (Ok(7), 0));

        assert!(peer.unmap(2 * ADDRESS, buffer));
        assert_eq!(memory.cards[0].free_bytes(), CARD_BYTES);
        assert_eq!(memory.free(handle), Err(EINVAL));
    }
}
