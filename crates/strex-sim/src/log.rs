//! The log of calls: a count of every kind, and the latest calls in full.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use strex_platform::{ErrorKind, StreamHandle};

macro_rules! calls {
    ($($name:ident $method:literal)*) => {
        /// A method of the backend traits. Those that only give a constant, such as `page_size`,
        /// are not calls.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Call {
            $(#[doc = concat!("`", $method, "`.")] $name,)*
        }

        impl Call {
            const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn method(self) -> &'static str {
                match self {
                    $(Self::$name => $method,)*
                }
            }
        }
    };
}

calls! {
    DeviceCount "device_count" Describe "describe" Open "open" MakeCurrent "make_current"
    MemoryInfo "memory_info" Allocate "allocate" Free "free"
    AllocatePinned "allocate_pinned" FreePinned "free_pinned"
    Reserve "reserve" Unreserve "unreserve" Map "map" Unmap "unmap"
    CreateStream "create_stream" CheckForeignStream "check_foreign_stream"
    DestroyStream "destroy_stream" SynchronizeStream "synchronize_stream" Copy "copy" Fill "fill"
    CreateEvent "create_event" DestroyEvent "destroy_event" RecordEvent "record_event"
    WaitEvent "wait_event" QueryEvent "query_event" SynchronizeEvent "synchronize_event"
    Elapsed "elapsed"
    Compile "compile" LoadModule "load_module" LoadRustKernel "load_rust_kernel"
    UnloadModule "unload_module" Function "function" Launch "launch"
    BeginCapture "begin_capture" EndCapture "end_capture" LaunchGraph "launch_graph"
    DestroyGraph "destroy_graph"
    EnablePeer "enable_peer" CopyFromPeer "copy_from_peer"
    Variable "variable" Limits "limits" BlocksPerMultiprocessor "blocks_per_multiprocessor"
    Frontier "frontier" SetFrontier "set_frontier" RecordGraph "record_graph"
    RecordTime "record_time"
}

impl Call {
    /// Whether it gives a resource back. When such a call fails, the resource stays live.
    pub fn is_release(self) -> bool {
        use Call::*;
        matches!(
            self,
            Free | FreePinned
                | Unreserve
                | Unmap
                | DestroyStream
                | DestroyEvent
                | UnloadModule
                | DestroyGraph
        )
    }
}

/// One call in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place among all the machine's calls, from 0. Violations name calls by this number.
    pub number: u64,
    /// The method.
    pub call: Call,
    /// The ordinal of the device; 0 for [`Call::DeviceCount`].
    pub device: usize,
    /// The stream that it used or made.
    pub stream: Option<StreamHandle>,
    /// The event, module, function or graph that it used or made, or the ordinal of a peer.
    pub handle: Option<usize>,
    /// The memory that it got, gave back or wrote.
    pub address: Option<u64>,
    /// The bytes that it asked for, gave back or wrote; otherwise 0.
    pub bytes: u64,
    /// The kernel that it found or launched.
    pub kernel: Option<Arc<str>>,
    /// How it failed, if it did.
    pub error: Option<ErrorKind>,
}

impl Record {
    pub(crate) fn new(call: Call, device: usize) -> Self {
        let (stream, handle, address, kernel, error) = Default::default();
        Self { number: 0, call, device, stream, handle, address, bytes: 0, kernel, error }
    }

    pub(crate) fn on(self, stream: StreamHandle) -> Self {
        Self { stream: Some(stream), ..self }
    }

    pub(crate) fn of(self, handle: usize) -> Self {
        Self { handle: Some(handle), ..self }
    }

    pub(crate) fn sized(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    pub(crate) fn at(self, address: u64, bytes: u64) -> Self {
        Self { address: Some(address), bytes, ..self }
    }
}

/// `records` holds consecutive calls, and ends with the latest.
pub(crate) struct Log {
    records: VecDeque<Record>,
    capacity: usize,
    counts: [u64; Call::ALL.len()],
    next: u64,
}

impl Log {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { records: VecDeque::new(), capacity, counts: [0; Call::ALL.len()], next: 0 }
    }

    /// Adds a call that is starting, and gives its number.
    pub(crate) fn begin(&mut self, record: Record) -> u64 {
        self.counts[record.call as usize] += 1;
        if self.capacity != 0 {
            if self.records.len() == self.capacity {
                self.records.pop_front();
            }
            self.records.push_back(Record { number: self.next, ..record });
        }
        self.next += 1;
        self.latest()
    }

    /// The number of the call in progress, as long as it has not blocked.
    pub(crate) fn latest(&self) -> u64 {
        self.next - 1
    }

    /// Adds what the call in progress has found out.
    pub(crate) fn note(&mut self, change: impl FnOnce(&mut Record)) {
        self.records.back_mut().map(change);
    }

    pub(crate) fn fail(&mut self, number: u64, kind: ErrorKind) {
        if let Some(index) = self.records.len().checked_sub((self.next - number) as usize) {
            self.records[index].error = Some(kind);
        }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.records.iter().cloned().collect()
    }

    pub(crate) fn counts(&self) -> BTreeMap<Call, u64> {
        Call::ALL.iter().copied().zip(self.counts).filter(|&(_, count)| count != 0).collect()
    }

    pub(crate) fn clear(&mut self) {
        self.records.clear();
        self.counts.fill(0);
    }
}
