//! The layouts of the ioctls' arguments, which Linux fixes in `kfd_ioctl.h`.
//!
//! Linux only ever adds to the end of an argument, so each layout stops after the last field that
//! is used here.

#[repr(C)]
pub(super) struct Clocks {
    pub(super) card: u64,
    pub(super) cpu: u64,
    pub(super) system: u64,
    pub(super) system_rate: u64,
}

#[repr(C)]
pub(super) struct ApertureList {
    /// Null when the caller only asks how many there are.
    pub(super) entries: *mut Apertures,
    pub(super) count: u32,
}

/// The first and last address of each kind of memory on one card.
#[repr(C)]
pub(super) struct Apertures {
    pub(super) lds: [u64; 2],
    pub(super) scratch: [u64; 2],
    pub(super) global: [u64; 2],
    pub(super) gpu_id: u32,
}

#[repr(C)]
pub(super) struct Tiling {
    _tables: [u64; 2],
    pub(super) table_lengths: [u32; 2],
}

#[repr(C)]
pub(super) struct Available {
    pub(super) bytes: u64,
    pub(super) gpu_id: u32,
}

#[repr(C)]
pub(super) struct Allocation {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) handle: u64,
    /// The caller's own pointer, or else the answer: where to map the memory from the render node.
    pub(super) offset: u64,
    pub(super) gpu_id: u32,
    pub(super) flags: u32,
}

impl Allocation {
    pub(super) const ON_CARD: u32 = 1 << 0;
    pub(super) const CALLERS_OWN: u32 = 1 << 2;
    pub(super) const DOORBELLS: u32 = 1 << 3;
}

#[repr(C)]
pub(super) struct Mapping {
    pub(super) handle: u64,
    pub(super) gpu_ids: *const u32,
    pub(super) count: u32,
    /// How many of the cards are done. A repeated call goes on from there.
    pub(super) done: u32,
}

#[repr(C)]
pub(super) struct Export {
    pub(super) handle: u64,
    _flags: u32,
    pub(super) fd: i32,
}

#[repr(C)]
pub(super) struct NewEvent {
    pub(super) page_offset: u64,
    pub(super) trigger: u32,
    pub(super) kind: u32,
    pub(super) auto_reset: u32,
    _node: u32,
    pub(super) id: u32,
    pub(super) slot: u32,
}

#[repr(C)]
pub(super) struct Wait {
    pub(super) events: *mut Awaited,
    pub(super) count: u32,
    pub(super) for_all: u32,
    pub(super) milliseconds: u32,
    pub(super) timed_out: u32,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Awaited {
    /// For a signal event, the last age that the caller saw, or 0. For a memory event, the cause.
    pub(super) age_or_cause: u64,
    _more_causes: u64,
    pub(super) fault_address: u64,
    pub(super) fault_gpu_id: u32,
    _error_type: u32,
    _extension: u64,
    pub(super) id: u32,
}

impl Awaited {
    pub(super) const PAGE_NOT_PRESENT: u64 = 1;
}

#[repr(C)]
pub(super) struct NewQueue {
    pub(super) ring: u64,
    _write_pointer: u64,
    pub(super) read_pointer: u64,
    pub(super) doorbell_offset: u64,
    pub(super) ring_bytes: u32,
    pub(super) gpu_id: u32,
    pub(super) kind: u32,
    _share_and_priority: [u32; 2],
    pub(super) id: u32,
}

impl NewQueue {
    pub(super) const COPY: u32 = 1;
    pub(super) const COMPUTE: u32 = 2;
    pub(super) const PEER_COPY: u32 = 3;
}
